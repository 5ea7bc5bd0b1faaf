"""The leaderboard, from the choices of a predictive sample of people."""

import numpy as np
import polars as pl

from popl.features import Features, generate_row_slices, measure_extrapolation
from popl.population._fairness import PredictiveSample
from popl.population._members import map_row_batches
from popl.population._posterior import Z_95
from popl.population._rewards import WeightedRewards
from popl.preferences import Items
from popl.support.arrays import subsample_indices

# Beyond a number's training range, its curve is unknown. For each standard deviation of distance, the score gets this
# fraction of the training items' standard deviation of scores as a further standard error.
_EXTRAPOLATION_ERROR = 0.5
_MAX_COMPARISON_COUNT = 2**22  # for many items, win rates use fewer opponents and people
MIN_PERSON_COUNT = 200


def create_ranking(crowd: WeightedRewards, items: Items, quantile: float) -> pl.DataFrame:
    recipe, features = crowd.recipe, crowd.recipe.encode(items)
    scores, errors = crowd.compute_mean_scores(features), compute_standard_errors(crowd, features)
    if recipe.reference_items and (distances := measure_extrapolation(recipe, items)).any():
        errors = np.hypot(
            errors, _EXTRAPOLATION_ERROR * distances * crowd.compute_mean_scores(recipe.reference_items).std()
        )
    columns = {
        "score": scores,
        "low": scores - Z_95 * errors,
        "high": scores + Z_95 * errors,
        "win_rate": compute_win_rates(crowd.fair_scorer.people, features),
        "fair": crowd.compute_fair_scores(items, features, quantile),
    }
    if recipe.outside:
        columns["approval"] = crowd.compute_approvals(features)
    if np.ptp(sets := recipe.connected_sets(items)):
        columns["connected_set"] = sets
    table = pl.DataFrame(items.get_name_columns() | columns | {"row": np.arange(len(items))}).fill_nan(None)
    return table.sort("approval" if recipe.only_votes else "win_rate", "score", descending=True, maintain_order=True)


def compute_standard_errors(crowd: WeightedRewards, features: Features) -> np.ndarray:
    """The posterior standard deviations of the mean scores, or NaN without draws.

    Comparisons identify rewards up to a constant, so 0 is the outside option or else the mean reference item.
    """
    errors, draws, recipe = np.full(len(features), np.nan), crowd.mean_draws, crowd.recipe
    if draws and recipe.reference_items:
        reference = draws.compute_rewards(recipe.origin if recipe.outside else recipe.reference_items).mean(axis=0)
        for rows in generate_row_slices(len(features), len(draws)):
            rewards = draws.compute_rewards(features.take(np.r_[rows])) - reference
            errors[rows] = np.sqrt(draws.compute_covariance(rewards, rewards))
    return errors


def compute_win_rates(
    people: PredictiveSample, features: Features, min_opponent_count: int = 8, max_sorted_count: int = 512
) -> np.ndarray:
    """Each item's probability of beating another of these items, averaged over people.

    A person's opponents are evenly spaced quantiles of their rewards, which for a few items are the items.
    """
    if (item_count := len(features)) < 2:
        return np.full(item_count, 0.5)
    opponent_count = min(item_count, max(_MAX_COMPARISON_COUNT // (item_count * len(people)), min_opponent_count))
    people = people.subsample_people(max(_MAX_COMPARISON_COUNT // (item_count * opponent_count), MIN_PERSON_COUNT))[0]
    ordered = (
        np.sort(people.compute_rewards(features.take(subsample_indices(item_count, max_sorted_count))), axis=0) / 2
    )
    opponents = ordered[((np.arange(opponent_count) + 0.5) * len(ordered) / opponent_count).astype(int)]

    def compute_signed_rates(rows: np.ndarray) -> np.ndarray:
        rewards = people.compute_rewards(features.take(rows)) / 2
        return np.mean([np.tanh(rewards - opponent).mean(axis=1) for opponent in opponents], axis=0, dtype=float)

    signed_rates = map_row_batches(compute_signed_rates, item_count, 16 * len(people))
    return (0.5 + 0.5 * signed_rates * item_count / (item_count - 1)).clip(0, 1)
