"""The fair pick: the item that the posterior establishes to be the fairest, or nearly so."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl
from scipy.special import log_expit

from popl.features import Features
from popl.population._evidence import MAX_ERROR_PROBABILITY, MIN_CROWD_SIZE, has_enough_answers, is_established
from popl.population._fairness import compute_fair_draws
from popl.population._posterior import Z_95
from popl.population._ranking import compute_standard_errors
from popl.population._rewards import WeightedRewards
from popl.preferences import Items
from popl.support import InputError, format_count

type Reason = Literal["too early", "no ids", "no posterior", "several prompts"]

# An item is nearly the fairest in a draw if its support, the sigmoid of its fair score, is over this fraction of the
# highest. A ratio treats items that everybody accepts as equal, and still separates items that a camp rejects.
_MIN_SUPPORT_RATIO = 0.8
_MAX_CANDIDATE_COUNT = 256  # for each of two orders
_FIXED_SUMMARIES: dict[Reason, str] = {
    "no ids": "There is no fair pick: without several answers by named people, nothing shows who dislikes an item.",
    "no posterior": "There is no fair pick: only a whole crowd from the default method has the draws to establish one.",
    "several prompts": "There is no fair pick: these texts answer different prompts, so they are not alternatives.",
}


@dataclass(frozen=True, eq=False)
class FairPick:
    """What the answers establish about the fairest item. Made by `Population.find_fair_pick`.

    If `is_established`, the pick is `item`, at index `row` of the items, and `probability` is the posterior probability
    that it is the fairest or nearly so. Otherwise those three are None, and `reason` is "too early", "no ids",
    "no posterior" or "several prompts". `summary` says the same in words.

    `table` has every `item`, with its `probability`, its number of `answers` (null where the model tells items apart
    by their features only), whether those are `enough_answers` for a claim, its `row`, and whether it is `established`
    to be nearly the fairest, as several can be. Those come first, by fair score, and then the rest by `probability`,
    which is null unless the `reason` is None or "too early".
    """

    table: pl.DataFrame
    summary: str
    reason: Reason | None = None
    item: str | None = None
    row: int | None = None
    probability: float | None = None

    @property
    def is_established(self) -> bool:
        return self.reason is None

    @property
    def rivals(self) -> pl.DataFrame:
        """The rows of `table`, other than the pick's, with a `probability` of at least 5%."""
        return self.table.filter(pl.col("probability") >= MAX_ERROR_PROBABILITY, pl.col("row").ne_missing(self.row))


def find_fair_pick(crowd: WeightedRewards, items: Items, quantile: float) -> FairPick:
    """Items without enough answers compete with their prior variance, but cannot be the pick."""
    if not len(items):
        raise InputError(f"{items.source} has no items to pick from.")
    features, person_count = crowd.recipe.encode(items), crowd.clustering.person_count
    counts = crowd.count_answers(features)
    is_eligible = np.ones(len(items), bool) if counts is None else has_enough_answers(counts)
    table = pl.DataFrame(items.get_name_columns()).with_columns(
        probability=pl.lit(None, pl.Float64),
        answers=pl.lit(None, pl.Int64) if counts is None else counts.sum(axis=0).round().astype(int),
        enough_answers=is_eligible,
        row=np.arange(len(items)),
        established=False,
    )
    if reason := _get_inapplicable_reason(crowd, items):
        return FairPick(table, _FIXED_SUMMARIES[reason], reason)
    rows, log_ratios = _compute_log_support_ratios(crowd, items, features, quantile)
    threshold, probabilities = np.log(_MIN_SUPPORT_RATIO), np.zeros(len(items))
    probabilities[rows] = (log_ratios > threshold).mean(axis=0)
    lower_bounds = np.quantile(log_ratios, MAX_ERROR_PROBABILITY + 1e-9, axis=0, method="inverted_cdf")
    is_pick = is_established(lower_bounds, threshold, None if counts is None else counts[:, rows], person_count)
    pick_rows, other_rows = rows[is_pick], np.argsort(-probabilities, kind="stable")
    table = table.with_columns(probability=probabilities, established=np.isin(np.arange(len(items)), pick_rows))
    table = table[np.append(pick_rows, other_rows[~np.isin(other_rows, pick_rows)])]
    if not len(pick_rows):
        return FairPick(table, _describe_missing_evidence(table, person_count), "too early")
    row = int(pick_rows[0])
    item, probability = str(items.get_name_columns()["item"][row]), float(probabilities[row])
    summary = f"The fair pick is {item!r}: with a probability of {min(probability, 0.99):.0%}, none is clearly fairer."
    return FairPick(table, summary, None, item, row, probability)


def _get_inapplicable_reason(crowd: WeightedRewards, items: Items) -> Reason | None:
    if items.contexts.any():
        return "several prompts"
    if crowd.posterior is None:
        return "no posterior"
    return None if crowd.clustering.person_count else "no ids"


def _compute_log_support_ratios(
    crowd: WeightedRewards, items: Items, features: Features, quantile: float
) -> tuple[np.ndarray, np.ndarray]:
    """The candidates' rows, by descending fair score, and the (draws, candidates) log of support over the highest.

    Candidates lead in the fair score, or in the upper end of the mean score, where items without answers lead.
    """
    assert crowd.posterior is not None
    order = np.argsort(-crowd.compute_fair_scores(items, features, quantile), kind="stable")
    upper_ends = crowd.compute_mean_scores(features) + Z_95 * compute_standard_errors(crowd, features)
    is_candidate = np.isin(order, np.argsort(-upper_ends)[:_MAX_CANDIDATE_COUNT])
    is_candidate[:_MAX_CANDIDATE_COUNT] = True
    rows, recipe = order[is_candidate], crowd.recipe
    baseline = None if recipe.outside else recipe.encode_prompt_baselines(items.take(rows[:1]))
    draws = compute_fair_draws(crowd.posterior.sample_by_draw(), recipe, features.take(rows), quantile, baseline)
    log_support = log_expit(draws)
    return rows, log_support - log_support.max(axis=1, keepdims=True)


def _describe_missing_evidence(table: pl.DataFrame, person_count: int) -> str:
    if person_count < MIN_CROWD_SIZE:
        return (
            f"It is too early for a fair pick: {person_count} of the {MIN_CROWD_SIZE} people that it needs have "
            "answered, so a whole camp may be missing."
        )
    unasked_count = int((~table["enough_answers"]).sum())
    note = f" There are too few answers on {format_count(unasked_count, 'item')}." if unasked_count else ""
    return f"It is too early for a fair pick: the answers so far do not establish which item is the fairest.{note}"
