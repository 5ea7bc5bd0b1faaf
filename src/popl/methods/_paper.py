"""The POPL paper's Algorithm 1 and its baseline B-REx, which both search over unit-norm heads."""

from collections.abc import Iterator

import numpy as np

from popl.evolution import LexicaseSelection, evolve_members, mutate_members, scale_to_unit_norm
from popl.kernels import kernel
from popl.kernels.lanes import LANES, load, store
from popl.likelihood import ChoiceLayout, compute_lane_log_likelihoods
from popl.methods._pooled import calibrate_logit_scale
from popl.methods._problem import Problem
from popl.population import Members
from popl.support import track_progress
from popl.support.arrays import subsample_indices

_MUTATION_NORM = 0.2  # the root mean square norm of the noise; members have norm 1
_PROPOSAL_NORM, _INVERSE_TEMPERATURE = 0.1, 10  # the POPL paper's Appendix C.1
_BURN_IN_FRACTION = 0.2


def fit_paper(
    problem: Problem, rng: np.random.Generator, *, size: int = 1000, generations: int = 100, beta: float | None = None
) -> Members:
    """Evolve `size` heads by lexicase selection on pass/fail cases, and Gaussian mutation."""
    feature_count = problem.features.width
    members = evolve_members(
        scale_to_unit_norm(2 * rng.random((size, feature_count), np.float32) - 1),
        select=LexicaseSelection(problem.compute_comparison_margins, problem.choices, beta=beta),
        vary=lambda parents, rng: scale_to_unit_norm(
            mutate_members(parents, rng, step=_MUTATION_NORM / feature_count**0.5)
        ),
        generations=generations,
        rng=rng,
    )
    return _calibrate_heads(problem, members)


def fit_b_rex(problem: Problem, rng: np.random.Generator, *, size: int = 1000, generations: int = 10_000) -> Members:
    """Bayesian reward extrapolation (Brown et al. 2020): `size` thinned draws of `generations` Metropolis steps.

    Most proposals are rejected, so those of LANES steps are evaluated together, and again after each acceptance.
    """
    choices = problem.choices.as_single_choices()
    layout, signs = ChoiceLayout.from_choices(choices), _INVERSE_TEMPERATURE * choices.signs
    head = scale_to_unit_norm(rng.standard_normal((1, problem.features.width)))[0]
    margins = problem.compute_margins(head[None])[:, 0].astype(float)

    def evaluate_proposals(changes: np.ndarray, norms: np.ndarray) -> np.ndarray:
        return _sum_log_likelihoods(margins, changes, np.float32(1 / norms), signs, layout, choices.person_weights)

    log_likelihood = evaluate_proposals(np.zeros((len(margins), LANES), np.float32), np.ones(LANES))[0]
    heads, steps = [head], [0]  # each accepted head, and its step
    for start, perturbations, changes in _generate_proposals(problem, generations, rng):
        log_uniforms, lane = -rng.exponential(size=LANES), -1
        while True:
            norms = np.linalg.norm(head + perturbations, axis=1).clip(1e-12)
            values = evaluate_proposals(changes, norms)
            if not (is_accepted := (values - log_likelihood > log_uniforms) & (np.arange(LANES) > lane)).any():
                break
            lane = int(is_accepted.argmax())
            head, margins = (head + perturbations[lane]) / norms[lane], (margins + changes[:, lane]) / norms[lane]
            log_likelihood = values[lane]
            heads.append(head)
            steps.append(start + lane + 1)
    draw_steps = np.linspace(_BURN_IN_FRACTION * generations, generations, size).astype(int)
    draw_indices = np.searchsorted(steps, draw_steps, side="right") - 1
    return _calibrate_heads(problem, np.array([heads[index] for index in draw_indices], np.float32))


def _generate_proposals(
    problem: Problem, step_count: int, rng: np.random.Generator
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """For every LANES steps, yield the first's index, their perturbations, and the (rows, LANES) changes in margins.

    Margins are linear in the head, so one pass over wide features covers several such groups.
    """
    feature_count = problem.features.width
    batch_size = LANES * int(np.clip(min(problem.features.dense_width // 64, 2**20 // problem.row_count), 1, 16))
    for start in track_progress(range(0, step_count, batch_size), "Sampling"):
        perturbations = rng.standard_normal((batch_size, feature_count), np.float32)
        perturbations *= _PROPOSAL_NORM / feature_count**0.5
        changes = problem.compute_margins(perturbations)
        for offset in range(0, min(batch_size, step_count - start), LANES):
            lanes = slice(offset, offset + LANES)
            yield start + offset, perturbations[lanes], np.ascontiguousarray(changes[:, lanes])


@kernel
def _sum_log_likelihoods(
    margins: np.ndarray,
    changes: np.ndarray,
    scales: np.ndarray,
    signs: np.ndarray,
    layout: ChoiceLayout,
    weights: np.ndarray,
) -> np.ndarray:
    """Return each lane's weighted log-likelihood, for the signed margins `(margins + changes) * scales * signs`."""
    table, values, totals = np.empty_like(changes), np.empty(LANES, np.float32), np.zeros(LANES)
    for person in range(len(weights)):
        start, stop = np.intp(layout.row_starts[person]), np.intp(layout.row_starts[person + 1])
        for row in range(start, stop):
            store(table, row - start, (load(changes, row) + margins[row]) * load(scales, 0) * signs[row])
        store(values, 0, compute_lane_log_likelihoods(table, start, layout, person, 0.0))
        for lane in range(LANES):
            totals[lane] += weights[person] * values[lane]
    return totals


def _calibrate_heads(problem: Problem, heads: np.ndarray) -> Members:
    """Scale unit-norm `heads` by the common factor that calibrates their mean probability."""
    single_choices = problem.choices.as_single_choices()
    sample = single_choices.select_people(subsample_indices(single_choices.person_count, 2048))
    margins = problem.compute_comparison_margins(heads[subsample_indices(len(heads), 256)], sample.rows)
    return Members.from_heads(heads * calibrate_logit_scale(margins, sample))
