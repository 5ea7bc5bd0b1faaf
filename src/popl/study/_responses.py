"""Stored pairs and votes as rows of an item table, and as Preferences."""

from collections.abc import Collection
from typing import NamedTuple, cast

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from popl.preferences import OUTSIDE, UNKNOWN, Items, Preferences, Reading
from popl.study._items import MISSING_ITEM, ItemTable
from popl.study._store import NO_ITEM, Choice


class Response(NamedTuple):
    """An answer or a skip. Each side is a row of the item table, OUTSIDE or MISSING_ITEM."""

    left: int
    right: int
    choice: Choice


def compute_outcomes(
    left: ArrayLike = (), right: ArrayLike = (), choices: ArrayLike = ()
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each response's chosen and rejected row, whether it is a tie, and whether it compares two different options."""
    sides, choices = np.array([left, right], int), np.asarray(choices, object)
    chosen, rejected = np.where(choices == "right", sides[::-1], sides)
    is_valid = (choices != "skip") & (sides.min(axis=0) != MISSING_ITEM) & (chosen != rejected)
    return chosen, rejected, choices == "tie", is_valid


def list_answered_items(answers: pl.DataFrame) -> list[str]:
    """The descriptions of the items in the stored `answers`. A skip does not count."""
    answers = answers.filter(pl.col("choice") != "skip")
    return [item for item in pl.concat(answers["left", "right"].get_columns()).unique().sort() if item != NO_ITEM]


def index_answers(answers: pl.DataFrame, items: ItemTable, excluded_names: Collection[str] = ()) -> pl.DataFrame:
    """The stored `answers` of people who are not excluded, with each side as in `Response`."""
    rows = pl.Series(map(items.get_row, cast(pl.Enum, answers.schema["left"]).categories), dtype=pl.Int64)
    answers = answers.filter(~pl.col("name").is_in(list(excluded_names)))
    return answers.with_columns(**{side: rows[answers[side].to_physical()] for side in ("left", "right")})


def count_occurrences(answers: pl.DataFrame, item_count: int) -> np.ndarray:
    """For each item, the number of the indexed `answers` that have it on either side."""
    rows = np.append(answers["left"], answers["right"])
    return np.bincount(rows[rows >= 0], minlength=item_count)


def select_answers(answers: pl.DataFrame, items: ItemTable, excluded_names: Collection[str] = ()) -> pl.DataFrame:
    """The rows of `index_answers` that count, for the fit and the export alike.

    Left out are skipped pairs, withdrawn items and a pair of two merged items. Of one person's votes on merged items,
    the last yes or no counts, at the position of the first.
    """
    left, right, choice = pl.col("left"), pl.col("right"), pl.col("choice")
    table = index_answers(answers, items, excluded_names).with_row_index()
    table = table.filter(left != MISSING_ITEM, right != MISSING_ITEM, left != right)
    last_vote = choice.replace("skip", None).last(ignore_nulls=True).fill_null("skip")
    votes = table.filter(right == OUTSIDE).group_by("name", "left", "right").agg(pl.first("index"), last_vote)
    pairs = table.filter(right != OUTSIDE, choice != "skip")
    return pl.concat([pairs, votes], how="diagonal").sort("index").drop("index")


def create_preferences(answers: pl.DataFrame, items: Items) -> Preferences:
    """From the result of `select_answers`. `items` has the rows of the item table."""
    chosen, rejected, is_tie, is_valid = compute_outcomes(*answers["left", "right", "choice"])
    annotator = answers["name"].rank("dense").cast(pl.Int64).to_numpy() - 1
    side = np.where((answers["right"] == OUTSIDE).to_numpy() | is_tie, UNKNOWN, answers["choice"] == "right")
    columns = chosen, rejected, annotator, np.full(len(answers), UNKNOWN), is_tie, np.ones(len(answers))
    prefs = Preferences(
        items,
        *columns,
        answers["name"].unique().sort().alias(""),
        reading=Reading("answers.csv"),
        side=side,
        passes=np.column_stack([annotator, chosen])[~is_valid],
        rejected_side=np.where(side == UNKNOWN, UNKNOWN, 1 - side),
    )
    return prefs.take(is_valid)
