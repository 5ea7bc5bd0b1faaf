"""The organiser's results, as plain data. Every claim comes from `popl.population` and its evidence rule."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from popl.methods import has_converged
from popl.population import MIN_CROWD_SIZE, Camp, Camps, FairPick, Population
from popl.preferences import OUTSIDE, Preferences
from popl.study._cards import Cards
from popl.study._items import ItemTable
from popl.study._predictor import OnlinePredictor

_MAX_RANKED_COUNT, _MAX_LISTED_COUNT, _MAX_FAVOURITE_COUNT = 200, 20, 3
_MIN_TIE_PROBABILITY = 0.5  # of being nearly the fairest, from which a rival is called about as fair as the pick

type Entry = dict[str, Any]


def analyze_fit(
    crowd: Population, prefs: Preferences, table: ItemTable, labels: Mapping[str, str]
) -> tuple[OnlinePredictor, dict[str, Any]]:
    """`prefs.items` are the rows of `table`, as `crowd` reads them."""
    offered_rows, groups = np.flatnonzero(table.offered), crowd.camps().sides()
    pick = crowd.find_fair_pick(prefs.items.take(offered_rows))
    # The items' prompts reach the fit only with an encoder.
    has_several_prompts = bool(np.ptp(table.contexts[offered_rows]))
    probabilities = np.zeros(len(table))
    if crowd.clustering.person_count >= MIN_CROWD_SIZE and not has_several_prompts:
        probabilities[offered_rows[pick.table["row"]]] = pick.table["probability"]
    predictor = OnlinePredictor(crowd, crowd.recipe.encode(prefs.items), table, probabilities)
    answer_counts = np.bincount(np.append(prefs.chosen, prefs.rejected) % (len(table) + 1), minlength=len(table) + 1)
    formatter = _EntryFormatter(Cards(table, labels), table.offered, answer_counts[:OUTSIDE])
    results = {
        "answers": len(prefs) + len(prefs.passes),
        "converged": has_converged(crowd.diagnostic_rows),
        "verdict": groups.verdict,
        "summary": groups.summary,
        "groups": [_describe_group(group, predictor, formatter) for group in groups],
        "fair_pick": None if has_several_prompts else formatter.describe_pick(pick),
        "unasked": formatter.list_unasked_items(prefs),
        "has_votes": crowd.recipe.outside,
    }
    describe_answers = _describe_votes if crowd.recipe.outside else _describe_comparisons
    return predictor, results | describe_answers(crowd, groups, prefs, formatter)


@dataclass(frozen=True, eq=False)
class _EntryFormatter:
    """Gives figures only to offered items with answers. `answer_counts` leave out passes."""

    cards: Cards
    offered: np.ndarray
    answer_counts: np.ndarray

    def describe_item(self, row: int) -> Entry:
        entry: Entry = {"label": self.cards.get_label(row)[0], "detail": self.cards.get_organiser_detail(row)}
        return entry | ({"media": media} if (media := self.cards.get_thumbnail(row)) else {})

    def list_items(self, table: pl.DataFrame, max_count: int, *columns: str | pl.Expr) -> Entry:
        """The `count` of the items in `table`, and the first `items`, each with its `columns`."""
        table = table.filter((self.offered & (self.answer_counts > 0))[table["row"]])
        entries = table.head(max_count).select("row", *columns).to_dicts()
        return {"count": len(table), "items": [self.describe_item(entry.pop("row")) | entry for entry in entries]}

    def list_unasked_items(self, prefs: Preferences) -> Entry:
        """The last rows come first, since they are the latest suggestions."""
        rows = np.flatnonzero(self.offered & (self.answer_counts == 0))[::-1]
        pass_counts = np.bincount(prefs.passes[:, 1], minlength=len(self.offered)).tolist()
        entries = [self.describe_item(row) | {"passes": pass_counts[row]} for row in rows[:_MAX_LISTED_COUNT].tolist()]
        return {"count": len(rows), "items": entries}

    def describe_pick(self, pick: FairPick) -> Entry:
        """The rows in `pick` index the offered items. One that leads by its attributes alone is passed over."""
        table = pick.table.with_columns(row=np.flatnonzero(self.offered)[pick.table["row"]])
        table = table.filter("enough_answers", self.answer_counts[table["row"]] > 0)
        if not table["established"].any():
            note = "It is too early for a fair pick: the leading item has not been asked yet."
            return {"item": None, "note": note if pick.is_established else pick.summary}
        ties = self.list_items(table[1:].filter(pl.col("probability") >= _MIN_TIE_PROBABILITY), _MAX_LISTED_COUNT)
        return {"item": self.describe_item(table["row"][0]), "probability": table["probability"][0], "ties": ties}


def _describe_group(group: Camp, predictor: OnlinePredictor, formatter: _EntryFormatter) -> Entry:
    head = group.population.members.mean_head
    rows = predictor.find_group_favourites(head, _MAX_FAVOURITE_COUNT, formatter.answer_counts > 0)
    return {"name": group.name, "share": group.share, "favourites": list(map(formatter.describe_item, rows))}


def _describe_comparisons(crowd: Population, groups: Camps, prefs: Preferences, formatter: _EntryFormatter) -> Entry:
    columns = "win_rate", "score", "low", "high", "fair"
    return {
        "common_ground": formatter.list_items(groups.common_ground(prefs, strict=True), _MAX_LISTED_COUNT),
        "ranking": formatter.list_items(crowd.ranking(prefs.items), _MAX_RANKED_COUNT, *columns),
    }


def _describe_votes(crowd: Population, groups: Camps, prefs: Preferences, formatter: _EntryFormatter) -> Entry:
    approvals, everybody = groups.approvals(prefs, strict=True), crowd.camps(count=1)
    by_group = pl.concat_list(_select_approval(group.name) for group in groups).alias("groups")
    ranking = everybody.approvals(prefs).select("row", _select_approval(everybody[0].name).struct.unnest())
    ranking = ranking.sort("approval", descending=True, maintain_order=True)
    return {
        "common_ground": formatter.list_items(groups.common_ground(approvals), _MAX_LISTED_COUNT, by_group),
        "dividing": formatter.list_items(groups.dividing(approvals), _MAX_LISTED_COUNT, by_group),
        "ranking": formatter.list_items(ranking, _MAX_RANKED_COUNT, pl.exclude("row")),
    }


def _select_approval(name: str) -> pl.Expr:
    """A struct of the columns of `Camps.approvals` for the group `name`."""
    suffixes = {"approval": "", "low": " low", "high": " high", "yes": " agree", "no": " disagree", "passes": " pass"}
    return pl.struct(pl.col(name + suffix).alias(key) for key, suffix in suffixes.items())
