"""Warm-starting a fit from a previously fitted crowd."""

import itertools
from dataclasses import dataclass, replace

import numpy as np
import scipy

from popl.features import Features, find_unknown_names
from popl.population import Population, Posterior, normalize_rows
from popl.preferences import Preferences
from popl.support.arrays import subsample_indices

_MAX_NEW_ROW_FRACTION = 0.3  # more new rows may contain a camp that only a cold start would find


@dataclass(frozen=True, eq=False)
class WarmStart:
    crowd: Population
    features: Features  # of the new items, as `crowd` encodes them
    can_resume_chains: bool  # whether chains can start at its draws

    @classmethod
    def from_crowd(cls, crowd: Population, prefs: Preferences) -> WarmStart:
        if crowd.recipe.reads_only_names and (names := find_unknown_names(crowd.recipe, prefs.items)):
            crowd = crowd.with_names(names)
        recipe = replace(crowd.recipe, attributes=replace(crowd.recipe.attributes, takes_new_levels=True))
        features = recipe.encode(prefs.items)
        can_resume_chains = (
            crowd.posterior is not None
            and crowd.training_summary is not None
            and 0 <= 1 - crowd.training_summary[0] / len(prefs) <= _MAX_NEW_ROW_FRACTION
            and recipe.outside == prefs.with_outside[prefs.informative].any()
        )
        return cls(crowd, features.with_outside if recipe.outside else features, bool(can_resume_chains))

    def select_draws(self, draw_count: int) -> list[Posterior]:
        """Return `draw_count` posteriors of one draw each, evenly spaced over the previous chains."""
        assert self.crowd.posterior is not None
        indices = np.flatnonzero(~self.crowd.posterior.is_newcomer)
        draw_indices = indices[np.arange(draw_count) * len(indices) // draw_count - 1]
        return [self.crowd.posterior.select_draws(index) for index in draw_indices[:, None]]

    def match_camp_names(
        self,
        crowd: Population,
        prefs: Preferences,
        features: Features,
        *,
        min_cosine: float = 0.5,
        max_row_count: int = 1024,
    ) -> Population:
        """Give each camp of `crowd` the number of the previous camp with the most similar margins, or a new number."""
        if crowd.clustering.verdict != "camps" or self.crowd.clustering.verdict != "camps":
            return crowd
        rows = np.flatnonzero(~prefs.with_outside | (crowd.recipe.outside and self.crowd.recipe.outside))
        pairs = np.array([prefs.chosen, prefs.rejected])[:, rows[subsample_indices(len(rows), max_row_count)]]
        new_margins = _compute_camp_margins(crowd, features.compute_differences(*pairs))
        old_margins = _compute_camp_margins(self.crowd, self.features.compute_differences(*pairs))
        cosines, old_numbers = new_margins @ old_margins.T, self.crowd.clustering.get_camp_numbers(len(old_margins))
        matches = zip(*scipy.optimize.linear_sum_assignment(cosines, maximize=True), strict=True)
        matched_numbers = {
            int(camp): old_numbers[match] for camp, match in matches if cosines[camp, match] > min_cosine
        }
        unused_numbers = itertools.count(max(old_numbers) + 1)
        numbers = tuple(matched_numbers.get(camp) or next(unused_numbers) for camp in range(len(new_margins)))
        names = {f"share of camp {rank}": f"share of camp {number}" for rank, number in enumerate(numbers, 1)}
        diagnostic_rows = tuple((names.get(name, name), r_hat, ess) for name, r_hat, ess in crowd.diagnostic_rows)
        return replace(
            crowd, clustering=replace(crowd.clustering, camp_numbers=numbers), diagnostic_rows=diagnostic_rows
        )


def _compute_camp_margins(crowd: Population, differences: Features) -> np.ndarray:
    """Return the (camps, rows) margins of each camp's mean head, scaled to unit norm."""
    heads = np.array([camp.population.members.mean_head for camp in crowd.camps()])
    return normalize_rows(differences.compute_rewards(heads).T)
