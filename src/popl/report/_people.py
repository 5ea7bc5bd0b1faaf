"""The sections about people: the map, the profiles and the private table of annotators."""

from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from popl.population import MIN_GROUP_SIZE, Population, tabulate_profiles
from popl.report._cohort import Cohort
from popl.support.arrays import subsample_indices

_MAX_DOT_COUNT = 10_000
_ASPECT_RATIO = 1.6  # the map's width over its height


class People:
    """`about` has annotator ids, and then profile columns."""

    def __init__(self, cohort: Cohort, about: pl.DataFrame) -> None:
        self._cohort, self._about = cohort, about

    @property
    def careless_count(self) -> int:
        """A private page includes careless people, in no group. A public one has excluded them."""
        return len(self._cohort.people) - len(self._attentive) if self._cohort.is_private else 0

    @property
    def confident_fraction(self) -> float:
        """The fraction of people with a probability of at least 0.9 for one group."""
        return np.count_nonzero(self._attentive["probability"] >= 0.9) / max(len(self._attentive), 1)

    def build_map(self) -> dict[str, Any] | None:
        if not self._cohort.has_groups or self._attentive.is_empty():
            return None
        people = self._attentive[subsample_indices(len(self._attentive), _MAX_DOT_COUNT)]
        x, y = _scale_to_unit_square(people.select("x", "y").to_numpy()).T
        # The order of the file would identify the dots.
        people = people.with_columns(x=x, y=1 - y).sort("group", "x", "y")
        label = pl.col("annotator") if self._cohort.is_private else pl.lit(None)
        groups = [
            {
                "number": index + 1,
                "centre": members.select(pl.col("x", "y").median()).row(0),
                "dots": members.select("x", "y", label).rows(),
            }
            for (index,), members in people.group_by("group", maintain_order=True)
        ]
        return {
            "groups": groups,
            "radius": round(float(np.clip(70 / np.sqrt(len(people)), 1.5, 5)), 1),
            "dot_count": len(people),
            "is_sample": len(people) < len(self._attentive),
        }

    def tabulate_profiles(self, max_value_count: int = 20) -> dict[str, list[tuple[str, list[str]]]]:
        """For each profile column, each value's number of people in each group.

        Rare values are pooled and counts are rounded, so that no difference of two cells is a small group's count.
        """
        if self._about.width < 2 or not self._cohort.has_groups:
            return {}
        group_names = list(map(str, range(len(self._cohort.camps or ()))))
        memberships = self._attentive.select("annotator", camp=pl.col("group").cast(pl.String))
        profiles, tables = tabulate_profiles(memberships, self._about, group_names), {}
        for (column,), table in profiles.group_by("column", maintain_order=True):
            sizes, counts = table["people"].to_numpy(), table[group_names].to_numpy()
            frequent_rows = np.argsort(-sizes, kind="stable")[: min(max_value_count, (sizes >= MIN_GROUP_SIZE).sum())]
            if 0 < sizes.sum() - sizes[frequent_rows].sum() < MIN_GROUP_SIZE:
                frequent_rows = frequent_rows[:-1]
            rows = [(table["value"][int(row)], counts[row]) for row in sorted(frequent_rows)]
            if (remainder := counts.sum(axis=0) - counts[frequent_rows].sum(axis=0)).any():
                rows.append(("All others", remainder))
            if len(frequent_rows):
                tables[str(column)] = [(value, list(map(_format_person_count, cells))) for value, cells in rows]
        return tables

    def tabulate_annotators(self, max_utility_count: int = 20_000) -> pl.DataFrame:
        """Each annotator's group, its probability, that of being careless and, up to a size limit, utilities."""
        crowd, prefs = self._cohort.model, self._cohort.prefs
        assert isinstance(crowd, Population)
        table = self._cohort.people.drop("x", "y")
        if len(table) * (len(crowd.recipe.get_named_columns()) or len(prefs.items)) > max_utility_count:
            return table
        return table.hstack(crowd.people(prefs).utilities().drop("annotator", "answers", "camp", "careless"))

    @cached_property
    def _attentive(self) -> pl.DataFrame:
        return self._cohort.people.filter(pl.col("careless") <= 0.5)


def _format_person_count(count: int) -> str:
    return (
        f"under {MIN_GROUP_SIZE}"
        if 0 < count < MIN_GROUP_SIZE
        else f"{round(count / MIN_GROUP_SIZE) * MIN_GROUP_SIZE:,}"
    )


def _scale_to_unit_square(points: np.ndarray, jitter_sd: float = 0.012, max_stretch: int = 3) -> np.ndarray:
    """Outliers are clipped to the edge, so that they do not compress the other points.

    Jitter separates equal points. The minor axis may be mostly noise, so it is magnified by at most `max_stretch`.
    """
    low, high = np.quantile(points, [0.01, 0.99], axis=0)
    ranges = high - low + 1e-9
    ranges[1] = max(ranges[1], ranges[0] / _ASPECT_RATIO / max_stretch)
    jitter = np.random.default_rng(0).normal(0, jitter_sd, points.shape) * [1, _ASPECT_RATIO]
    return (0.5 + 0.74 * (points - (low + high) / 2) / ranges + jitter).clip(0.02, 0.98)
