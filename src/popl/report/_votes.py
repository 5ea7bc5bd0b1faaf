"""The sections about approval: what each group accepts and rejects, with its vote counts."""

from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from popl.population import MIN_GROUP_SIZE
from popl.preferences import UNKNOWN
from popl.report._charts import MAX_ROW_COUNT, ChartRow, Marker, Names
from popl.report._cohort import Cohort


class Votes:
    """Each `list_` method returns the number of items that qualify, and the chart rows of the first of them.

    Claims are decided on exact approvals. Figures and orders come from the approvals as displayed.
    """

    def __init__(self, cohort: Cohort) -> None:
        assert cohort.camps is not None
        self._cohort, self._camps = cohort, cohort.camps
        self._names = Names(cohort.prefs.items, cohort.embedder)
        self._table, self._columns = cohort.camps.approvals(cohort.prefs), [camp.name for camp in cohort.camps]
        self.has_counts = bool(cohort.prefs.are_votes.any()) and cohort.count_precision != "omitted"

    def list_common_ground(self) -> tuple[int, list[ChartRow]]:
        lowest = pl.min_horizontal(f"{name} low" for name in self._columns)
        return self._create_rows(self._camps.common_ground(self._table), lowest)

    def list_dividing(self) -> tuple[int, list[ChartRow]]:
        gap = pl.max_horizontal(self._columns) - pl.min_horizontal(self._columns)
        return self._create_rows(self._camps.dividing(self._table), gap)

    def list_evenly_split(self, max_margin: float = 0.15) -> tuple[int, list[ChartRow]]:
        """For a crowd without groups: the items whose estimated approval is within `max_margin` of one half."""
        margin = (pl.col(self._columns[0]) - 0.5).abs()
        rows = self._round_table(self._table).filter("enough_votes", margin <= max_margin)["row"]
        return self._create_rows(self._table[rows], -margin)

    def list_representative(self, group_index: int, item_count: int = 3) -> tuple[int, list[ChartRow]]:
        table, name = self._camps.representative(self._table, count=item_count), self._columns[group_index]
        return self._create_rows(table.filter(camp=name), pl.col(name))

    def list_by_approval(self) -> tuple[int, list[ChartRow]]:
        prefs = self._cohort.prefs
        approval = pl.sum_horizontal(pl.col(camp.name) * camp.share for camp in self._camps)
        table = self._table[np.union1d(prefs.compared, prefs.passes[:, 1])]
        return self._create_rows(table, approval, caption="overall" * self._cohort.has_groups)

    @cached_property
    def _has_small_cell(self) -> np.ndarray:
        """A mask of the items on which some group has a few voters, but fewer than `MIN_GROUP_SIZE`.

        Such an item gets no counts in any group, since its published total would give the suppressed ones. Voters who
        are in no group form one more cell. A row without an id counts as one voter.
        """
        prefs, votes = self._cohort.prefs, self._cohort.prefs.take(self._cohort.prefs.are_votes)
        pairs = np.vstack([np.column_stack([votes.annotator, np.maximum(votes.chosen, votes.rejected)]), prefs.passes])
        is_named = pairs[:, 0] != UNKNOWN
        annotators, items = np.vstack(
            [pl.from_numpy(pairs[is_named], orient="row").unique().to_numpy(), pairs[~is_named]]
        ).T
        groups = np.append(self._cohort.group_indices, UNKNOWN)[annotators] * self._cohort.has_groups
        voter_counts = np.zeros((len(self._camps) + 1, len(prefs.items)), int)
        np.add.at(voter_counts, (groups, items), 1)
        return ((voter_counts > 0) & (voter_counts < MIN_GROUP_SIZE)).any(axis=0) & (not self._cohort.is_private)

    def _round_table(self, table: pl.DataFrame) -> pl.DataFrame:
        if not (step := self._cohort.approval_step):
            return table
        return table.with_columns(column for name in self._columns for column in _round_approval(name, step))

    def _create_rows(self, table: pl.DataFrame, sort_key: pl.Expr, caption: str = "") -> tuple[int, list[ChartRow]]:
        """With a `caption`, each row also shows its `sort_key`."""
        table = self._round_table(table).with_columns(sort_key=sort_key).sort(-pl.col("sort_key").round(9), "row")
        return len(table), [
            ChartRow(
                self._names.get_name(row["row"]),
                [self._create_marker(row, index) for index in range(len(self._camps))],
                ((f"{row['sort_key']:.0%}", caption),) * bool(caption),
            )
            for row in table.head(MAX_ROW_COUNT).to_dicts()
        ]

    def _create_marker(self, row: dict[str, Any], group_index: int) -> Marker:
        name, number = self._camps[group_index].name, group_index + self._cohort.has_groups
        interval = row[f"{name} low"], row[f"{name} high"]
        return Marker(number, row[name], f"{row[name]:.0%} say yes", interval, self._format_counts(row, name))

    def _format_counts(self, row: dict[str, Any], group_name: str) -> str:
        if not self.has_counts:
            return ""
        counts = {kind: row[f"{group_name} {kind}"] for kind in ("agree", "disagree", "pass")}
        if self._has_small_cell[row["row"]]:
            return "too few voters for counts"
        if self._cohort.count_precision == "exact":
            return " · ".join(f"{count:,} {kind}" for kind, count in counts.items())
        return " · ".join(
            f"<{MIN_GROUP_SIZE} {kind}"
            if count < MIN_GROUP_SIZE
            else f"≈{round(count / MIN_GROUP_SIZE) * MIN_GROUP_SIZE:,} {kind}"
            for kind, count in counts.items()
        )


def _round_approval(name: str, step: float) -> list[pl.Expr]:
    """The group's approval and interval. Rounding each end on its own would locate the approval within its step."""
    approval = (pl.col(name) / step).round() * step
    half_width = ((pl.col(f"{name} high") - pl.col(f"{name} low")) / 2 / step).ceil() * step
    ends = {"low": approval - half_width, "high": approval + half_width}
    return [approval, *(end.clip(0, 1).alias(f"{name} {suffix}") for suffix, end in ends.items())]
