"""The contents of a run file: its axes, texts, elites and progress."""

import math
from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from popl.qd._task import is_code_task

Cell = tuple[int, ...]


@dataclass(frozen=True)
class Bins:
    """One axis of the archive. `labels` name the low and high ends of a scale, or else each category.

    `edges` are a scale's inner bin edges, which are empty until the first texts have been scored. `priors` are the
    judge's mean probabilities of the categories.
    """

    name: str
    count: int
    labels: tuple[str, ...]
    categorical: bool = False
    edges: tuple[float, ...] = ()
    priors: tuple[float, ...] = ()

    def locate(self, measure: float | str) -> int:
        """Return the index of the bin of `measure`. A value on an edge belongs to the upper bin."""
        return self.labels.index(measure) if isinstance(measure, str) else bisect_right(self.edges, measure)

    def describe(self, index: int) -> str:
        """Return the category of the bin at `index`, or its position on the scale in words."""
        if self.categorical:
            return self.labels[index]
        position = (2 * index + 1) / self.count - 1
        if abs(position) < 0.12:
            return f"between {self.labels[0]} and {self.labels[1]}"
        modifier = "very " if abs(position) > 0.7 else "" if abs(position) > 0.35 else "slightly "
        return modifier + self.labels[position > 0]


@dataclass(frozen=True)
class Text:
    """One evaluation. The names of its fields are the columns of the run file.

    Attributes:
        id: Its index in the run, from 0.
        text: What the writer produced.
        parents: The ids of the texts in its prompt. -1 is the task's first seed, -2 its second, and so on.
        target: The cell that its prompt asked for, if any.
        rejected: The reason that it has no cell, or None.
        quality: Its score.
        measures: For each axis, a number or a category.
        cell: For each axis, the index of its bin.
        admitted: Whether it was the best of its cell when it was added.
        prompt_tokens: The input tokens of the writer and the judge.
        new_tokens: Their output tokens.
        feedback: The evaluator's feedback, or the error that caused its rejection.
        operator: The mutation operator that built its prompt, with the method "qdaif".
    """

    id: int
    text: str
    parents: tuple[int, ...] = ()
    target: Cell | None = None
    rejected: str | None = None
    quality: float | None = None
    measures: tuple[float | str, ...] = ()
    cell: Cell | None = None
    admitted: bool = False
    prompt_tokens: int = 0
    new_tokens: int = 0
    feedback: str = ""
    operator: str | None = None


class Point(NamedTuple):
    evaluations: int
    coverage: float
    qd_score: float


@dataclass(frozen=True, repr=False)
class Run:
    """The contents of a run file.

    Attributes:
        task: The `Task` as a dict.
        settings: The models' names, the method, the seed and the batch size.
        axes: Each axis with its bin edges.
        texts: Every `Text`, rejected ones included, in order.
        tokens: The input and output tokens of the whole run.
    """

    task: dict[str, Any]
    settings: dict[str, Any]
    axes: tuple[Bins, ...]
    texts: list[Text] = field(default_factory=list)
    tokens: int = 0

    def __repr__(self) -> str:
        return f"Run({self.evaluations} evaluations, coverage {self.coverage:.0%}, QD score {self.qd_score:.2f})"

    @property
    def evaluations(self) -> int:
        return len(self.texts)

    @property
    def is_code(self) -> bool:
        return is_code_task(self.task)

    @property
    def cell_count(self) -> int:
        return math.prod(axis.count for axis in self.axes)

    @cached_property
    def elites(self) -> list[Text]:
        """The best text of each filled cell, in the order of the cells."""
        elites = {text.cell: text for text in self.texts if text.admitted and text.cell is not None}
        return [elites[cell] for cell in sorted(elites)]

    @property
    def coverage(self) -> float:
        """The fraction of cells that are filled."""
        return len(self.elites) / self.cell_count

    @property
    def qd_score(self) -> float:
        """The sum of the elites' qualities."""
        return math.fsum(elite.quality or 0 for elite in self.elites)

    @property
    def rejections(self) -> Counter[str]:
        """The number of rejected texts, by reason."""
        return Counter(text.rejected for text in self.texts if text.rejected)

    @cached_property
    def curve(self) -> list[Point]:
        """The coverage and QD score after each evaluation."""
        qualities: dict[Cell | None, float] = {}
        points, qd_score, cell_count = [], 0.0, self.cell_count
        for evaluation_count, text in enumerate(self.texts, 1):
            if text.admitted and text.quality is not None:
                qd_score += text.quality - qualities.get(text.cell, 0)
                qualities[text.cell] = text.quality
            points.append(Point(evaluation_count, len(qualities) / cell_count, qd_score))
        return points
