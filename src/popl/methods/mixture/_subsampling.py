"""Subsampling of large crowds, with a correction of the mean reward that uses all answers."""

from dataclasses import replace

import numpy as np
from scipy.special import expit, logit

from popl.evolution import resample_indices
from popl.features import ATTRIBUTES, Features, format_curve_block
from popl.methods._pooled import fit_pooled
from popl.methods._problem import Problem
from popl.population import Posterior

_MAX_PERSON_COUNT, _MIN_ROWS_PER_FEATURE = 2**13, 200
_PRIOR_ROW_COUNT = 4  # the information in the prior of an indicator's weight, in rows


def select_people(problem: Problem, rng: np.random.Generator) -> tuple[Problem, bool]:
    """The problem of the people whom the chains model, and whether they are a subsample.

    A choice of weight n without an id is n people. The subsample of people with ids keeps `_MIN_ROWS_PER_FEATURE`.
    """
    choices, weights = problem.choices, problem.choices.person_weights
    named, unnamed = (
        rng.permutation(np.flatnonzero(mask)) for mask in (choices.annotators >= 0, choices.annotators < 0)
    )
    needed_count = _MIN_ROWS_PER_FEATURE * problem.features.width * choices.person_count // problem.row_count
    named_sample, copies = named[: max(_MAX_PERSON_COUNT, needed_count)], np.ceil(weights[unnamed] - 1e-9).clip(1)
    if is_sample := bool(copies.sum() > _MAX_PERSON_COUNT):
        unnamed_sample, fractions = (
            unnamed[resample_indices(weights[unnamed], _MAX_PERSON_COUNT, rng)],
            np.ones(_MAX_PERSON_COUNT),
        )
    else:
        unnamed_sample, fractions = (
            unnamed.repeat(copies.astype(int)),
            (weights[unnamed] / copies).repeat(copies.astype(int)),
        )
    choices = replace(
        choices.select_people(np.append(named_sample, unnamed_sample)),
        person_weights=np.append(weights[named_sample], fractions),
    )
    return replace(problem, choices=choices), is_sample or len(named_sample) < len(named)


def correct_for_sampling(
    posterior: Posterior, sample: Problem, full_problem: Problem, probe: Features, rng: np.random.Generator
) -> Posterior:
    """Shift the mean by a difference estimator, and remove the variance that subsampling added.

    The pooled reward is the mean reward, attenuated by the between-person variance. The shift is
    attenuation * (pooled(`full_problem`) - pooled(`sample`)). The uncertainty of the attenuation is preserved.
    """
    means, margins = (
        posterior.compute_mean_draws(),
        posterior.sample_by_draw(32).compute_rewards(probe, adds_item_prior=False),
    )
    mean_margins, pooled_margins = margins.mean(axis=1), logit(expit(margins).mean(axis=1).clip(1e-3, 1 - 1e-3))
    attenuation = np.median((abs(mean_margins) + 1e-6) / (abs(pooled_margins) + 1e-6))
    full_head, sample_head = (fit_pooled(problem, rng, fold_count=0).head for problem in (full_problem, sample))
    shift = attenuation * _remove_curves(full_head - sample_head, sample)
    totals = [problem.choices.row_weights.sum() for problem in (sample, full_problem)]
    counts = [
        problem.compute_indicator_usage() * total for problem, total in zip((sample, full_problem), totals, strict=True)
    ]
    fraction, loadings = totals[0] / totals[1], posterior.loadings
    ratios = np.append(np.full(len(loadings.axes), fraction), np.divide(*np.add(counts, _PRIOR_ROW_COUNT))).clip(max=1)
    # A draw's deviation from the mean is a multiple of the mean, plus a residual.
    deviations = means.get_heads(np.arange(len(means))) - means.mean_head
    mean_margins = probe.compute_rewards(means.mean_head[None])[:, 0]
    multiples = mean_margins @ probe.compute_rewards(deviations) / (mean_margins @ mean_margins + 1e-12)
    information = totals[0] * np.mean(expit(pooled_margins) * expit(-pooled_margins) * pooled_margins**2)
    variance_fraction = max(1 - (1 - fraction) / (information * multiples.var() + 1e-12), fraction)
    along_mean = loadings.reduce_heads(np.outer(multiples, means.mean_head))
    changes = (variance_fraction**0.5 - 1) * along_mean + (ratios**0.5 - 1) * (
        loadings.reduce_heads(deviations) - along_mean
    )
    values = loadings.values.copy()
    values[..., 0] += changes.T / means.scores[:, 0]
    correction = (posterior.mean_correction + shift).astype(np.float32)
    return replace(posterior, loadings=replace(loadings, values=values), mean_correction=correction)


def _remove_curves(head: np.ndarray, problem: Problem) -> np.ndarray:
    """`head` with its curves replaced by their regression on the attributes.

    The pooled fit has spline terms that cancel against other attributes, but not after a monotone constraint.
    """
    recipe, sample, columns = problem.recipe, problem.sample_differences, np.arange(len(head))
    if not recipe.curves:
        return head
    curves = head * np.isin(
        columns, np.concatenate([recipe.blocks[format_curve_block(name)] for name in recipe.curves])
    )
    attributes = recipe.blocks[ATTRIBUTES][:, None] == columns
    return (
        head
        - curves
        + np.linalg.lstsq(sample.compute_rewards(attributes), sample.compute_rewards(curves[None]), 1e-4)[0][:, 0]
        @ attributes
    )
