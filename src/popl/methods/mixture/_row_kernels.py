"""The passes over people and their rows, which take most of a fit's time.

Each loop over rows touches few arrays, so that their addresses stay in registers.
"""

from typing import Any

import numpy as np

from popl.kernels import inlined, non_allocating
from popl.kernels.lanes import LANES, broadcast, exp, get_first, load, maximum, set_first, store, sum_lanes
from popl.likelihood import (
    compute_excess_slopes,
    compute_factor_scores,
    compute_lane_log_likelihoods,
    compute_pick_probability,
    evaluate_person,
)
from popl.methods.mixture._config import COMPONENT_COUNT, SATURATED_MARGIN, SATURATED_SLOPE
from popl.methods.mixture._model import RESIDUAL_SD, SCALARS, Buffers, ModelData, Parameters

_TINY = np.float32(1e-15)  # added to residuals, since denormal numbers are slow


@inlined
def add_to_row(table: np.ndarray, row: int, value: Any) -> None:
    store(table, row, load(table, row) + value)


@non_allocating
def compute_component_log_likelihoods(
    data: ModelData, parameters: Parameters, buffers: Buffers, lapse_rate: float, people: np.ndarray, out: np.ndarray
) -> None:
    """`out[i, k]` is the log-likelihood of the standardized latents of `people[i]` in component k."""
    row_starts, margins, component_margins = data.layout.row_starts, buffers.margins, buffers.component_margins
    for index in range(len(people)):
        person = people[index]
        start, stop = row_starts[person], row_starts[person + 1]
        _gather_differences(data, buffers, start, stop)
        for component in range(COMPONENT_COUNT):
            out[index, component] = _compute_margins(data, parameters, buffers, person, component, 0, start)
            for row in range(start, stop):
                component_margins[row - start, component] = margins[row]
        penalties = broadcast(0)
        for row in range(stop - start):
            lanes = load(component_margins, row)
            excess = maximum(maximum(lanes, 0 - lanes) - SATURATED_MARGIN, broadcast(0))
            penalties = penalties + excess * excess
        values = compute_lane_log_likelihoods(component_margins, np.intp(start), data.layout, person, lapse_rate)
        store(out, index, values - (penalties / (stop - start) + load(out, index)) * (data.saturation_precision / 2))


@non_allocating
def accumulate_people(
    data: ModelData,
    parameters: Parameters,
    assignments: np.ndarray,
    buffers: Buffers,
    lapse_rate: float,
    out: np.ndarray,
) -> tuple[float, float]:
    """Adds to `buffers.gradient`, and writes the gradient along the latents to `out`.

    Returns the derivative by logit(lapse_rate), and the sum of the squared residuals.
    """
    odds, spare, layout = buffers.odds[0], buffers.odds[1], data.layout
    lapse_gradient, square_sum = np.float64(0), np.float64(0)
    for batch in range(len(data.batch_starts) - 1):
        first_person, last_person = data.batch_starts[batch], data.batch_starts[batch + 1]
        first_row, last_row = layout.row_starts[first_person], layout.row_starts[last_person]
        _gather_differences(data, buffers, first_row, last_row)
        for person in range(first_person, last_person):
            component = min(assignments[person], COMPONENT_COUNT - 1)
            _compute_margins(data, parameters, buffers, person, component, person - first_person, first_row)
        for start in range(np.intp(first_row), np.intp(last_row), LANES):
            lanes = exp(0 - load(buffers.margins, start))
            if data.is_pairwise:
                _, factors, lapse_derivatives = compute_pick_probability(1.0, lanes, 1, lapse_rate)
                store(spare, start, lapse_derivatives)
                lanes = lanes * factors
            store(odds, start, lanes)
        for person in range(first_person, last_person):
            if assignments[person] >= COMPONENT_COUNT:
                store(out, person, broadcast(0))
                continue
            derivative = squares = np.float32(0)
            rows = range(layout.row_starts[person], layout.row_starts[person + 1])
            if data.is_pairwise:
                for row in rows:
                    derivative += spare[row] * layout.row_weights[row]
            else:
                derivative = np.float32(evaluate_person(buffers.odds, layout, person, lapse_rate, False)[1])
            precision, limit = np.float32(data.saturation_precision / len(rows)), np.float32(SATURATED_MARGIN)
            for row in rows:
                residual, margin = odds[row] + _TINY, buffers.margins[row]
                excess = margin - min(max(margin, -limit), limit)
                odds[row], squares = residual * layout.row_weights[row] - precision * excess, squares + residual**2
            lapse_gradient, square_sum = lapse_gradient + derivative * data.person_weights[person], square_sum + squares
            slot = person - first_person
            store(out, person, _backpropagate(data, parameters, buffers, person, assignments[person], slot, first_row))
    return lapse_gradient, square_sum


@inlined
def _integrate_residuals(data: ModelData, parameters: Parameters, person: int) -> tuple[float, float]:
    """The change in a person's log scale that approximates their residuals, and its derivative by the residual sd.

    Averaging a choice over normal residuals of sd s is close to dividing its margins by sqrt(1 + size * s^2).
    """
    sd, size = (
        data.prior_sds[SCALARS, RESIDUAL_SD] * parameters.hyperparameters[SCALARS, RESIDUAL_SD],
        data.residual_sizes[person],
    )
    variance_ratio = np.float32(1) + size * sd * sd
    return np.float32(-0.5) * np.log(variance_ratio), -size * sd / variance_ratio


@inlined
def _gather_differences(data: ModelData, buffers: Buffers, start: int, stop: int) -> None:
    """Writes each row's signed margin along each factor to `buffers.differences`."""
    rewards, differences, (starts, columns, values) = (
        buffers.natural.entry_rewards,
        buffers.differences,
        data.row_values,
    )
    for row in range(start, stop):
        store(differences, row - start, load(rewards, data.winners[row]) - load(rewards, data.losers[row]))
    if len(values):
        for row in range(start, stop):
            for index in range(starts[row], starts[row + np.uint64(1)]):
                add_to_row(differences, row - start, load(buffers.natural.loadings, columns[index]) * values[index])


@inlined
def _compute_margins(
    data: ModelData, parameters: Parameters, buffers: Buffers, person: int, component: int, slot: int, first_row: int
) -> np.float32:
    """Writes a person's margins in `component` to `buffers.margins`, and what their gradient needs to `slot`.

    Returns the sum of the squared amounts by which their constrained slopes exceed SATURATED_SLOPE.
    """
    natural, margins, part_count = buffers.natural, buffers.margins, len(data.corrections)
    latents = load(natural.component_sds, component) * load(parameters.latents, person)
    latents = latents + load(natural.component_means, component)
    if data.residual_sizes[person]:
        latents = latents + set_first(broadcast(0), _integrate_residuals(data, parameters, person)[0])
    scores = compute_factor_scores(latents + load(natural.pattern_shifts, data.pattern_indices[person]))
    store(buffers.scores, slot, scores)
    rows = range(data.layout.row_starts[person], data.layout.row_starts[person + 1])
    for row in rows:
        margins[row] = sum_lanes(load(buffers.differences, row - first_row) * scores)
    penalty = np.float32(0)
    for part in range(part_count):
        slopes, corrections = broadcast(0), data.corrections[part]
        for factor in range(LANES):
            slopes = slopes + load(buffers.slopes_by_factor[part], factor) * buffers.scores[slot, factor]
        excess, derivatives = compute_excess_slopes(slopes)
        saturations = maximum(slopes - SATURATED_SLOPE, broadcast(0))
        store(buffers.excess_derivatives, slot * part_count + part, derivatives)
        store(buffers.slope_saturations, slot * part_count + part, saturations)
        penalty += sum_lanes(saturations * saturations)
        for row in rows:
            margins[row] -= sum_lanes(load(corrections, row) * excess)
    return penalty


@inlined
def _backpropagate(
    data: ModelData, parameters: Parameters, buffers: Buffers, person: int, component: int, slot: int, first_row: int
) -> Any:
    """From a person's weighted residuals, adds to `buffers.gradient` and returns the gradient along their latents."""
    natural, gradient, residuals, (starts, columns, values) = (
        buffers.natural,
        buffers.gradient,
        buffers.odds[0],
        data.row_values,
    )
    scores, weight, of_scores = load(buffers.scores, slot), data.person_weights[person], broadcast(0)
    weighted_scores, rows = scores * weight, range(data.layout.row_starts[person], data.layout.row_starts[person + 1])
    for row in rows:
        of_scores = of_scores + load(buffers.differences, row - first_row) * residuals[row]
        term = weighted_scores * residuals[row]
        add_to_row(gradient.entry_rewards, data.winners[row], term)
        store(gradient.entry_rewards, data.losers[row], load(gradient.entry_rewards, data.losers[row]) - term)
    if len(values):
        for row in rows:
            for index in range(starts[row], starts[row + np.uint64(1)]):
                add_to_row(gradient.loadings, columns[index], weighted_scores * (residuals[row] * values[index]))
    for part in range(len(data.corrections)):
        of_excess, corrections = broadcast(0), data.corrections[part]
        for row in rows:
            of_excess = of_excess - load(corrections, row) * residuals[row]
        index = slot * len(data.corrections) + part
        of_penalty = load(buffers.slope_saturations, index) * data.saturation_precision
        store(buffers.slope_gradients, 0, of_excess * load(buffers.excess_derivatives, index) - of_penalty)
        for slope in range(part * LANES, min((part + 1) * LANES, len(natural.slopes))):
            of_slope = buffers.slope_gradients[slope - part * LANES]
            of_scores = of_scores + load(natural.slopes, slope) * of_slope
            add_to_row(gradient.slopes, slope, weighted_scores * of_slope)
    of_latents = set_first(of_scores * get_first(scores), sum_lanes(of_scores * scores))
    if data.residual_sizes[person]:
        buffers.residual_gradient[0] += (
            get_first(of_latents) * weight * _integrate_residuals(data, parameters, person)[1]
        )
    add_to_row(gradient.component_means, component, of_latents * weight)
    add_to_row(gradient.pattern_shifts, data.pattern_indices[person], of_latents * weight)
    add_to_row(gradient.component_sds, component, of_latents * load(parameters.latents, person) * weight)
    return of_latents * load(natural.component_sds, component)
