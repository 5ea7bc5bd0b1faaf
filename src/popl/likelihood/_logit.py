"""The multinomial logit with lapses.

An item of reward u is picked from n with probability (1 - lapse_rate) exp(u) / sum(exp(u)) + lapse_rate / n. A ranking
is a sequence of such picks (Plackett 1975; Luce 1959), which share their sums, so its cost is linear in its length.
"""

from typing import Any, NamedTuple

import numpy as np

from popl.kernels import inlined, kernel, non_allocating
from popl.kernels.lanes import broadcast, exp, load, log
from popl.likelihood._choices import Choices

_MAX_MARGIN = 300.0  # logits; the square of its odds is finite in float64
_MIN_LAPSE_RATE = 1e-6
_MIN_LOG_WEIGHT = -60  # denormal float32 numbers are slow


class ChoiceLayout(NamedTuple):
    """The arrays of `Choices` that kernels read. Unsigned indices avoid numba's checks for negative ones."""

    person_starts: np.ndarray
    choice_starts: np.ndarray
    choice_weights: np.ndarray
    beaten: np.ndarray
    row_starts: np.ndarray  # of each person
    row_weights: np.ndarray  # the weight of each row's choice, without its person's weight

    @classmethod
    def from_choices(cls, choices: Choices) -> ChoiceLayout:
        return cls(
            choices.person_starts.astype(np.uint64),
            choices.choice_starts.astype(np.uint64),
            choices.choice_weights.astype(float),
            choices.beaten.astype(np.uint64),
            choices.row_starts.astype(np.uint64),
            np.repeat(choices.choice_weights, np.diff(choices.choice_starts)).astype(np.float32),
        )


def compute_log_likelihoods(
    margins: np.ndarray, choices: Choices, lapse_rate: float = 0
) -> tuple[np.ndarray, np.ndarray]:
    """The (people, members) log-likelihoods and the (rows, members) residuals.

    `margins` has shape (rows, members), and is chosen minus rejected for each of `choices.rows`. A residual is the
    derivative of a choice's log-likelihood by the row's signed margin.
    """
    signed = np.multiply(margins.T, choices.signs, order="C", dtype=np.result_type(margins, np.float32))
    log_likelihoods = np.empty((len(signed), choices.person_count), signed.dtype)
    _evaluate_members(signed, ChoiceLayout.from_choices(choices), float(lapse_rate), log_likelihoods)
    return log_likelihoods.T, signed.T


def compute_posteriors(
    log_likelihoods: np.ndarray, prior_weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Bayes' rule: the (people, members) posterior weights and the (people,) log evidence. The default is uniform."""
    with np.errstate(divide="ignore"):
        log_prior = -np.log(log_likelihoods.shape[1]) if prior_weights is None else np.log(prior_weights)
    joint = np.add(log_likelihoods, log_prior, dtype=log_likelihoods.dtype)
    maxima = joint.max(axis=1, keepdims=True)
    joint -= maxima
    np.exp(np.maximum(joint, _MIN_LOG_WEIGHT, out=joint), out=joint)
    totals = joint.sum(axis=1, keepdims=True)
    joint /= totals
    return joint, (maxima + np.log(totals))[:, 0].astype(float)


def compute_log_losses(probabilities: np.ndarray, tie: np.ndarray) -> np.ndarray:
    """-log p for each comparison, where p is the probability of its chosen item. A tie is half a win for each item."""
    probabilities = np.clip(probabilities, 1e-6, 1 - 1e-6)
    return -np.where(tie, (np.log(probabilities) + np.log1p(-probabilities)) / 2, np.log(probabilities))


@kernel
def compute_odds(margins: np.ndarray, odds: np.ndarray) -> None:
    """odds = exp(-margins) in float64, as a Taylor series squared ten times, which vectorises."""
    for row in range(len(margins)):
        x = min(max(-margins[row], -_MAX_MARGIN), _MAX_MARGIN) / 1024
        y = 1 + x * (1 + x / 2 * (1 + x / 3 * (1 + x / 4 * (1 + x / 5 * (1 + x / 6 * (1 + x / 7))))))
        for _ in range(10):
            y *= y
        odds[row] = y


@inlined
def compute_pick_probability(odds: Any, rival_odds: Any, rival_count: int, lapse_rate: float) -> tuple[Any, Any, Any]:
    """A pick's probability p, -d log p / d rival_odds, and d log p / d logit(lapse_rate), for scalars or lanes."""
    inverse = 1 / (odds + rival_odds)
    deliberate = (1 - lapse_rate) * odds * inverse
    probability = deliberate + lapse_rate / (1.0 + rival_count)
    deliberate_fraction = deliberate / probability
    return probability, deliberate_fraction * inverse, 1 - deliberate_fraction - lapse_rate


@inlined
def evaluate_person(
    odds: np.ndarray, layout: ChoiceLayout, person: int, lapse_rate: float, needs_value: bool
) -> tuple[float, float]:
    """One person's log-likelihood, or 0 unless `needs_value`, and its derivative by logit(lapse_rate).

    `odds[0]` has exp(-margin) for each row of `layout`, and the person's entries are overwritten with their residuals.
    `odds[1]` is a buffer.
    """
    total, product, lapse_gradient = 0.0, 1.0, 0.0
    for choice in range(layout.person_starts[person], layout.person_starts[person + 1]):
        start, stop = layout.choice_starts[choice], layout.choice_starts[choice + np.uint64(1)]
        weight = layout.choice_weights[choice]
        if layout.beaten[start]:
            value, derivative = _evaluate_ranking(odds, layout.beaten, start, stop, lapse_rate)
            total, factor = total + weight * value, 1.0
        else:
            rival_odds = 0.0
            for row in range(start, stop):
                rival_odds += odds[0, row]
            probability, factor, derivative = compute_pick_probability(1.0, rival_odds, stop - start, lapse_rate)
            if needs_value:  # one logarithm serves many choices
                product *= probability if weight == 1 else 1.0
                if weight != 1 or product < 1e-150:
                    total, product = total + np.log(product) + (weight != 1) * weight * np.log(probability), 1.0
        lapse_gradient += weight * derivative
        for row in range(start, stop):
            odds[0, row] *= factor
    return total + np.log(product) if needs_value else 0.0, lapse_gradient


@non_allocating
def _evaluate_ranking(
    buffers: np.ndarray, all_beaten: np.ndarray, start: int, stop: int, lapse_rate: float
) -> tuple[float, float]:
    """Accumulates the odds from the last item up, and then each pick's derivatives from the first item down."""
    odds, lower_odds, beaten = buffers[0, start:stop], buffers[1, start:stop], all_beaten[start:stop]
    row_count, product, tied_sum, lower_sum = len(odds), 1.0, 0.0, 0.0
    for row in range(row_count - 1, -1, -1):
        if row < row_count - 1 and beaten[row] != beaten[row + 1]:
            lower_sum, tied_sum = lower_sum + tied_sum, 0.0
        tied_sum += odds[row]
        lower_odds[row] = lower_sum
    probability, higher_factor, lapse_gradient = compute_pick_probability(
        1.0, lower_sum + tied_sum, row_count, lapse_rate
    )
    total, tied_factor = np.log(probability), 0.0
    for row in range(row_count):
        if row and beaten[row] != beaten[row - 1]:
            higher_factor, tied_factor = higher_factor + tied_factor, 0.0
        item_odds = np.float64(odds[row])
        odds[row] *= higher_factor
        if beaten[row]:
            probability, factor, derivative = compute_pick_probability(
                item_odds, lower_odds[row], beaten[row], lapse_rate
            )
            odds[row] -= factor * lower_odds[row]
            tied_factor, lapse_gradient = tied_factor + factor, lapse_gradient + derivative
            product *= probability
            if product < 1e-40:
                total, product = total + np.log(product), 1.0
    return total + np.log(product), lapse_gradient


@inlined
def compute_lane_log_likelihoods(
    margins: np.ndarray, first_row: int, layout: ChoiceLayout, person: int, lapse_rate: float
) -> Any:
    """One person's log-likelihood under LANES hypotheses. Row 0 of the table `margins` is `first_row` of `layout`."""
    total, product, factor_count, one = broadcast(0), broadcast(1), 0, np.uint64(1)
    for choice in range(layout.person_starts[person], layout.person_starts[person + 1]):
        start, stop, weight = (
            layout.choice_starts[choice],
            layout.choice_starts[choice + one],
            layout.choice_weights[choice],
        )
        lower_sum, tied_sum = broadcast(0), broadcast(0)
        for offset in range(stop - start):
            row = stop - one - offset
            odds = exp(0 - load(margins, np.intp(row) - first_row))
            if layout.beaten[row]:
                if layout.beaten[row] != layout.beaten[row + one]:
                    lower_sum, tied_sum = lower_sum + tied_sum, broadcast(0)
                total = total + weight * log(
                    compute_pick_probability(odds, lower_sum, layout.beaten[row], lapse_rate)[0]
                )
            tied_sum = tied_sum + odds
        probability = compute_pick_probability(1.0, lower_sum + tied_sum, stop - start, lapse_rate)[0]
        if weight != 1 or lapse_rate < _MIN_LAPSE_RATE:
            total = total + weight * log(probability)
            continue
        product, factor_count = product * probability, factor_count + 1
        if factor_count == 4:  # lapses keep so short a product from underflowing
            total, product, factor_count = total + log(product), broadcast(1), 0
    return total + log(product)


@kernel
def _evaluate_members(
    margins: np.ndarray, layout: ChoiceLayout, lapse_rate: float, log_likelihoods: np.ndarray
) -> None:
    odds = np.empty((2, margins.shape[1]))
    for member in range(len(margins)):
        compute_odds(margins[member], odds[0])
        for person in range(log_likelihoods.shape[1]):
            log_likelihoods[member, person] = evaluate_person(odds, layout, person, lapse_rate, True)[0]
        for row in range(margins.shape[1]):
            margins[member, row] = odds[0, row] if abs(odds[0, row]) > 1e-25 else 0
