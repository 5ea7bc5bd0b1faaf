"""The MAP-Elites archive (Mouret and Clune 2015), with several texts in each cell."""

import math
from bisect import insort

from popl.qd._run import Cell, Text


class Archive:
    """Each cell holds its `depth` best texts in descending order of quality. Ties favour the earlier text."""

    def __init__(self, depth: int) -> None:
        self._depth = depth
        self.cells: dict[Cell, list[Text]] = {}

    def would_improve_cell(self, text: Text) -> bool:
        return text.cell is not None and (text.quality or 0) > self.get_quality(text.cell)

    def add(self, text: Text) -> None:
        if text.cell is not None:
            cell_texts = self.cells.setdefault(text.cell, [])
            insort(cell_texts, text, key=get_sort_key)
            del cell_texts[self._depth :]

    def get_quality(self, cell: Cell) -> float:
        """Return the quality of the elite of `cell`, or -inf if it is empty."""
        return -get_sort_key(self.cells[cell][0]) if cell in self.cells else -math.inf

    def get_elites(self, count_per_cell: int = 1) -> list[Text]:
        return [text for cell_texts in self.cells.values() for text in cell_texts[:count_per_cell]]

    def get_best_texts(self, count: int) -> list[Text]:
        """Return the `count` best texts, regardless of their cells."""
        return sorted(self.get_elites(count), key=get_sort_key)[:count]

    @property
    def qd_score(self) -> float:
        return sum(text.quality or 0 for text in self.get_elites())


def get_sort_key(text: Text) -> float:
    """Sorts texts in descending order of quality."""
    return -(text.quality or 0)
