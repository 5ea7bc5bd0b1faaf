"""The fitting methods by name, with the options that each accepts."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from popl.methods._encoding import EncodedPreferences
from popl.methods._paper import fit_b_rex, fit_paper
from popl.methods._pooled import fit_bradley_terry
from popl.methods._start import WarmStart
from popl.methods._text_options import TextOptions
from popl.methods.dpl import DistributionalReward, fit_dpl
from popl.methods.mixture import fit_mixture
from popl.population import Clustering, Covariates, Members, Population, RewardNormalization, normalize_rows
from popl.preferences import UNKNOWN, Preferences
from popl.support.arrays import subsample_indices

Model = Population | DistributionalReward
_EMBEDDED_ITEM_COUNT = 128


class Method(NamedTuple):
    fit: Callable[..., Model]  # from the preferences, the text options, a Generator and the options
    options: tuple[str, ...] = ()


def _fit_default(
    prefs: Preferences,
    text_options: TextOptions,
    rng: np.random.Generator,
    *,
    start: Population | None = None,
    interactions: Sequence[Sequence[str]] | None = None,
    constraints: Mapping[str, str] | None = None,
    covariates: Sequence[str] = (),
    **options: Any,
) -> Population:
    columns = Covariates.from_preferences(prefs, covariates)
    profile_codes = columns.encode_people(prefs, np.append(np.arange(len(prefs.annotator_ids)), UNKNOWN))
    encoded = EncodedPreferences.from_preferences(
        prefs, text_options, curved=True, by_pairs=False, interactions=interactions, constraints=constraints
    )
    previous = None if start is None else WarmStart.from_crowd(start, encoded.prefs)
    warm_start = previous if previous and previous.can_resume_chains else None
    crowd = fit_mixture(encoded, rng, covariates=columns, profile_codes=profile_codes, warm_start=warm_start, **options)
    crowd = previous.match_camp_names(crowd, encoded.prefs, encoded.problem.features) if previous else crowd
    return encoded.finalize(crowd)


def _fit_members(
    name: str,
    solve: Callable[..., Members],
    prefs: Preferences,
    text_options: TextOptions,
    rng: np.random.Generator,
    **options: Any,
) -> Population:
    encoded = EncodedPreferences.from_preferences(prefs, text_options, curved=False, by_pairs=name == "paper")
    members = solve(encoded.problem, rng, **options)
    rewards = members.compute_rewards(encoded.compared_sample)
    centred_rewards = (rewards - rewards.mean(axis=0))[subsample_indices(len(rewards), _EMBEDDED_ITEM_COUNT)]
    clustering = Clustering.from_points(normalize_rows(centred_rewards.T), members.weights)
    normalization = RewardNormalization.from_medians(rewards)
    return encoded.finalize(Population(encoded.problem.recipe, members, name, clustering, normalization))


def _fit_dpl(
    kind: str, prefs: Preferences, text_options: TextOptions, rng: np.random.Generator
) -> DistributionalReward:
    encoded = EncodedPreferences.from_preferences(prefs, text_options, curved=False, by_pairs=True)
    return fit_dpl(kind, encoded.problem, rng)


METHODS = {
    "popl": Method(
        _fit_default, ("size", "generations", "start", "tune", "lexical", "interactions", "constraints", "covariates")
    ),
    "paper": Method(partial(_fit_members, "paper", fit_paper), ("size", "generations", "beta")),
    "bradley-terry": Method(partial(_fit_members, "bradley-terry", fit_bradley_terry), ("lexical",)),
    "b-rex": Method(partial(_fit_members, "b-rex", fit_b_rex), ("size", "generations")),
    "dpl-mean-variance": Method(partial(_fit_dpl, "mean-variance")),
    "dpl-categorical": Method(partial(_fit_dpl, "categorical")),
}
