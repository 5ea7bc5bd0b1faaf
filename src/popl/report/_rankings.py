"""The sections that rank items, for the crowd and for each group."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import polars as pl

from popl.population import FairPick, Population
from popl.preferences import OUTSIDE
from popl.report._charts import MAX_ROW_COUNT, ChartRow, Marker, Name, Names, format_estimate
from popl.report._cohort import Cohort

_MAX_ITEM_COUNT, _LIST_LENGTH, _FAVOURITE_COUNT = 20_000, 5, 3


class Rankings:
    """Ranks the compared items in the largest connected set. An `index` refers to those, and a `row` to all items."""

    def __init__(self, cohort: Cohort, quantile: float) -> None:
        self._cohort, self._model, self._quantile, prefs = cohort, cohort.model, quantile, cohort.prefs
        self.names = Names(prefs.items, cohort.embedder)
        sets, compared = self._model.recipe.connected_sets(prefs.items), prefs.compared
        offered = np.append(prefs.chosen, prefs.rejected)
        comparison_counts = np.bincount(offered[offered != OUTSIDE], minlength=len(prefs.items))
        is_connected = sets[compared] == np.bincount(sets[compared]).argmax()
        candidates, self._unconnected_rows = compared[is_connected], compared[~is_connected]
        self._rows = np.sort(candidates[np.argsort(-comparison_counts[candidates], kind="stable")[:_MAX_ITEM_COUNT]])
        self._items = prefs.items.take(self._rows)
        self.ranked_count, self.truncated_count = len(self._rows), len(candidates) - len(self._rows)
        self.median_comparison_count = int(np.median(comparison_counts[self._rows]))

    def list_unconnected(self) -> tuple[int, list[Name]]:
        return self._list_examples(self._unconnected_rows)

    def list_unasked(self) -> tuple[int, list[Name]]:
        prefs = self._cohort.prefs
        asked_rows = np.append(prefs.compared, prefs.passes[:, 1])
        return self._list_examples(np.setdiff1d(np.arange(len(prefs.items)), asked_rows))

    def find_fair_pick(self) -> tuple[FairPick | None, Name | None]:
        """The model's decision, and the pick's name if it is established. Unasked items compete too."""
        if not isinstance(self._model, Population) or self._cohort.is_conjoint:
            return None, None
        items = self._cohort.prefs.items
        items = self._items if len(items) > _MAX_ITEM_COUNT else items
        pick = self._model.find_fair_pick(items, quantile=self._quantile)
        return pick, None if pick.row is None else replace(self.names, items=items).get_name(pick.row)

    def list_best(self, by: str) -> list[ChartRow]:
        return [self._create_item_row(index) for index in np.argsort(-self._scores[by], kind="stable")[:_LIST_LENGTH]]

    @property
    def rate_headings(self) -> dict[str, str]:
        """The headings of the leaderboard's percentages, by their columns in `Population.ranking`."""
        recipe = self._model.recipe
        win_rate = {} if recipe.only_votes else {"win_rate": "Win rate"}
        return win_rate | ({"approval": "Approval"} if recipe.outside and not self._cohort.approval_step else {})

    def build_leaderboard(self) -> list[ChartRow]:
        if (table := self._ranking) is None:
            return []
        values = table["score", "low", "high"].to_numpy()
        positions = (values - np.nanmin(values)) / (np.nanmax(values) - np.nanmin(values) or 1)
        chart_rows = []
        for row, (position, low, high) in zip(table.head(MAX_ROW_COUNT).to_dicts(), positions, strict=False):
            rates = [(f"{row[column]:.0%}", "") for column in self.rate_headings]
            figures = format_estimate(row["score"], row["low"], row["high"]), *rates
            marker = Marker(0, position, figures[0][0], None if np.isnan(low) else (low, high))
            chart_rows.append(ChartRow(self._get_name(row["row"]), [marker], figures))
        return chart_rows

    @property
    def is_maxdiff(self) -> bool:
        """Whether tasks show three or more named items. Best-only tasks and rankings have the same likelihood."""
        is_list = isinstance(self._model, Population) and not self._cohort.is_conjoint
        return is_list and (self._model.recipe.set_size or 2) > 2 and not self.names.has_several_prompts

    @property
    def turf_top_count(self) -> int | None:
        """How many items each person accepts. None if the outside option decides that."""
        return None if self._model.recipe.outside else int(np.clip(self.ranked_count // 4, 1, _FAVOURITE_COUNT))

    def build_maxdiff_chart(self) -> list[ChartRow]:
        assert isinstance(self._model, Population)
        table = self._model.compute_maxdiff_scores(replace(self._items, cells=None))
        return self._create_estimate_rows(table, table["score", "high"].max_horizontal().to_numpy().max(), "{:.1f}")

    def build_turf_chart(self) -> list[ChartRow]:
        assert isinstance(self._model, Population)
        count = int(np.clip(self.ranked_count // 3, 1, _LIST_LENGTH))
        table = self._model.compute_turf(replace(self._items, cells=None), count, top=self.turf_top_count)
        return self._create_estimate_rows(table, 1, "{:.0%}")

    def select_slate(self) -> list[tuple[Name, float]]:
        """A few items and their shares of choice, with the outside option last if there is one."""
        crowd, count = self._model, min(max(len(self._cohort.camps or ()), 3), self.ranked_count - 1)
        if count < 2 or not self._cohort.has_groups or self.names.has_several_prompts or self.is_maxdiff:
            return []
        assert isinstance(crowd, Population)
        indices, has_none = crowd.slate(self._items, count)["row"].to_numpy(), crowd.recipe.outside
        shares = crowd.shares(self._items.take(indices), none=has_none)
        return list(zip([*map(self._get_name, indices), *[Name("None of these")] * has_none], shares, strict=True))

    def list_favourites(self, group_index: int) -> list[Name]:
        order = np.argsort(-self._percentiles[:, group_index], kind="stable")
        return list(map(self._get_name, order[:_FAVOURITE_COUNT]))

    def list_contested_pairs(self) -> list[ChartRow]:
        """The pairs are disjoint, or one polarizing item would fill the list."""
        camps, prefs = self._cohort.camps, self._cohort.prefs
        assert camps is not None
        table = camps.comparisons(prefs, count=40 * _LIST_LENGTH)
        table = table.filter(pl.col("gap") >= pl.col("gap").max() / 2)
        pairs = prefs.compared[table.select("first_row", "second_row").to_numpy()]
        chart_rows: list[ChartRow] = []
        listed_rows: set[int] = set()
        for pair, probabilities in zip(pairs, table.select(camp.name for camp in camps).to_numpy(), strict=True):
            if len(chart_rows) < _LIST_LENGTH and listed_rows.isdisjoint(pair):
                listed_rows.update(pair)
                chart_row = self._create_row(self.names.get_name(pair[1]), probabilities, "{:.0%} choose the second")
                chart_rows.append(replace(chart_row, second_name=self.names.get_name(pair[0])))
        return chart_rows

    def list_common_ground(self) -> tuple[int, list[ChartRow]] | None:
        """None without groups, unless the items are alternatives and a posterior can speak for the whole crowd."""
        has_posterior = isinstance(self._model, Population) and self._model.posterior is not None
        is_applicable = self._cohort.has_groups or (has_posterior and not self.names.has_several_prompts)
        if self._cohort.camps is None or not is_applicable:
            return None
        indices = self._cohort.camps.common_ground(self._items)["row"]
        return len(indices), list(map(self._create_item_row, indices[:MAX_ROW_COUNT]))

    @cached_property
    def _ranking(self) -> pl.DataFrame | None:
        if not isinstance(self._model, Population):
            return None
        return self._model.ranking(self._items, quantile=self._quantile)

    @cached_property
    def _scores(self) -> dict[str, np.ndarray]:
        if self._ranking is None:
            return {by: self._model.score(self._items, by=by, quantile=self._quantile) for by in ("mean", "fair")}
        table = self._ranking.sort("row")
        return {"mean": table["score"].to_numpy(), "fair": table["fair"].to_numpy()}

    @cached_property
    def _percentiles(self) -> np.ndarray:
        """(items, groups): the fraction of the items that each group ranks lower."""
        if (camps := self._cohort.camps) is None or not self._cohort.has_groups:
            return np.argsort(np.argsort(self._scores["mean"]))[:, None] / max(self.ranked_count - 1, 1)
        return camps.standings(self._items).select(camp.name for camp in camps).to_numpy()

    def _create_estimate_rows(self, table: pl.DataFrame, axis_end: float, number_format: str) -> list[ChartRow]:
        """`table` has an item's label, an estimate and the ends of its interval. The axis starts at 0."""
        chart_rows, names = [], replace(self.names, items=self._items)
        for label, value, low, high in table.head(MAX_ROW_COUNT).rows():
            interval = None if low is None else (low / axis_end, high / axis_end)
            figure = (
                number_format.format(value),
                " to ".join(map(number_format.format, (low, high) if interval else ())),
            )
            marker = Marker(0, value / axis_end, figure[0], interval)
            chart_rows.append(ChartRow(names.find_name(label), [marker], (figure,)))
        return chart_rows

    def _list_examples(self, rows: np.ndarray, max_example_count: int = 20) -> tuple[int, list[Name]]:
        return len(rows), list(map(self.names.get_name, rows[:max_example_count]))

    def _get_name(self, index: int) -> Name:
        return self.names.get_name(self._rows[index])

    def _create_item_row(self, index: int) -> ChartRow:
        return self._create_row(self._get_name(index), self._percentiles[index], "above {:.0%} of the items")

    def _create_row(self, name: Name, values: np.ndarray, label_format: str) -> ChartRow:
        numbered_values = enumerate(values.tolist(), self._cohort.has_groups)
        return ChartRow(name, [Marker(number, value, label_format.format(value)) for number, value in numbered_values])
