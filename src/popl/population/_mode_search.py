"""The mode of each person's posterior under a normal prior, in the space of their answers.

The margins have the prior mean m and covariance K = A A' + v X X'. A is an ensemble's deviations, and X the rows'
differences in units of the residual prior. The mode is m + K a, where the duals a equal the log-likelihood's gradient
there (Rasmussen and Williams 2006, section 3.4). The residual variance v is the most probable of a few values.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from popl.kernels import kernel
from popl.likelihood import ChoiceLayout, compute_odds, evaluate_person
from popl.population._answers import Answers
from popl.population._members import Members

# As multiples of a typical margin's variance. The first two are for people like the crowd, the others for newcomers.
_RESIDUAL_VARIANCES = np.array([0.01, 0.1, 0.7, 4.0, 20.0])
_CROWD_WEIGHTS, _NEWCOMER_WEIGHTS = np.array([0.7, 0.3, 0, 0, 0]), np.array([0, 0, 0.4, 0.5, 0.1])
_ENSEMBLE_RANK = 16
_MAX_LAPSE_EXCESS = 1.5  # the number of lapses that a mode implies, less the expected number
_MAX_ITERATION_COUNT, _TOLERANCE = 200, 0.005  # nats


class _Covariance(NamedTuple):
    """The factors of K, with a row for each answer row."""

    deviations: np.ndarray
    dense: np.ndarray
    sparse_starts: np.ndarray
    sparse_columns: np.ndarray
    sparse_values: np.ndarray
    column_buffer: np.ndarray  # zeros, one for each sparse column


def find_modes(
    answers: Answers, members: Members, deviations: np.ndarray, margins: np.ndarray, powers: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows' duals, and each person's residual variance and log evidence, for their likelihood to `powers`."""
    assert members.residual_prior is not None
    (scale, newcomer_probability), differences = members.residual_prior, answers.compute_differences()
    signs, split = answers.choices.signs.astype(np.float32), differences.dense_width
    indicators = sparse.csr_array(differences.indicators)
    values = indicators.data * scale[split + indicators.indices] * signs.repeat(np.diff(indicators.indptr))
    covariance = _Covariance(
        deviations,
        np.ascontiguousarray(differences.dense[:] * scale[:split] * signs[:, None], np.float32),
        indicators.indptr.astype(np.int64),
        indicators.indices.astype(np.int64),
        values.astype(np.float32),
        np.zeros(indicators.shape[1]),
    )
    log_prior = np.log((1 - newcomer_probability) * _CROWD_WEIGHTS + newcomer_probability * _NEWCOMER_WEIGHTS + 1e-30)
    layout = ChoiceLayout.from_choices(answers.choices)
    return _find_modes(covariance, margins, powers, layout, members.lapse_rate, log_prior)


@kernel
def _find_modes(
    covariance: _Covariance,
    means: np.ndarray,
    powers: np.ndarray,
    layout: ChoiceLayout,
    lapse_rate: float,
    log_prior: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Tries the residual variances in ascending order, until their marginal likelihood decreases.

    Answers that count as lapses have no gradient, so a mode with too many may be only local. The search then restarts
    from the mode of the concave likelihood that has no lapses.
    """
    best_duals, odds = np.zeros(len(means), np.float32), np.empty((2, len(means)))
    variances, log_evidence = np.zeros(len(powers), np.float32), np.full(len(powers), -np.inf)
    for person in np.flatnonzero(powers):
        start, stop = np.intp(layout.row_starts[person]), np.intp(layout.row_starts[person + 1])
        duals, last_likelihood, lapse_excess = np.zeros(stop - start), -np.inf, 0.0
        for index, variance in enumerate(_RESIDUAL_VARIANCES):
            if lapse_excess > _MAX_LAPSE_EXCESS:
                _maximize_posterior(covariance, variance, means, duals, powers[person], layout, person, 0.0, odds)
            value, lapse_excess = _maximize_posterior(
                covariance, variance, means, duals, powers[person], layout, person, lapse_rate, odds
            )
            curvatures = np.zeros(stop - start)
            for row in range(start, stop):
                residual = min(abs(odds[0, row]), 1)
                curvatures[row - start] = powers[person] * layout.row_weights[row] * residual * (1 - residual)
            value += log_prior[index] - _bound_log_determinant(covariance, variance, curvatures, start) / 2
            if value > log_evidence[person]:
                log_evidence[person], variances[person] = value, variance
                for row in range(start, stop):
                    best_duals[row] = duals[row - start]
            if value - log_prior[index] < last_likelihood and lapse_excess <= _MAX_LAPSE_EXCESS:
                break
            last_likelihood = value - log_prior[index]
    return best_duals, variances, log_evidence


@kernel
def _maximize_posterior(
    covariance: _Covariance,
    variance: float,
    means: np.ndarray,
    duals: np.ndarray,
    power: float,
    layout: ChoiceLayout,
    person: int,
    lapse_rate: float,
    odds: np.ndarray,
) -> tuple[float, float]:
    """Maximises power * log L(m + K a) - a'K a / 2 over `duals` a, by Polak-Ribiere conjugate gradients.

    K is the preconditioner. Returns the maximum and the excess of lapses there, and leaves the residuals in `odds[0]`.
    """
    start, row_count = np.intp(layout.row_starts[person]), len(duals)
    margins, gradient, direction = np.empty(row_count), np.zeros(row_count), np.zeros(row_count)
    shift, image = _multiply_covariance(covariance, variance, duals, start), np.zeros(row_count)
    value, step, last_norm, last_product = -np.inf, 0.0, np.inf, np.zeros(row_count)
    lapse_excess = 0.0
    for _ in range(_MAX_ITERATION_COUNT):
        last_value = value
        for _ in range(30):  # backtracking line search
            penalty = 0.0
            for row in range(row_count):
                margins[row] = means[start + row] + shift[row] + step * image[row]
                penalty += (duals[row] + step * direction[row]) * (shift[row] + step * image[row]) / 2
            compute_odds(margins, odds[0, start : start + row_count])
            log_likelihood, lapse_excess = evaluate_person(odds, layout, person, lapse_rate, True)
            value = power * log_likelihood - penalty
            if value >= last_value:
                break
            step /= 3
        for row in range(row_count):
            duals[row] += step * direction[row]
            shift[row] += step * image[row]
            gradient[row] = power * layout.row_weights[start + row] * odds[0, start + row] - duals[row]
        product, norm, overlap = _multiply_covariance(covariance, variance, gradient, start), 0.0, 0.0
        for row in range(row_count):
            norm, overlap = norm + gradient[row] * product[row], overlap + gradient[row] * last_product[row]
        if not norm > _TOLERANCE:  # norm / 2 bounds the remaining gain
            break
        momentum, last_norm, last_product = max((norm - overlap) / last_norm, 0), norm, product
        slope, curvature = 0.0, 0.0
        for row in range(row_count):
            direction[row], image[row] = gradient[row] + momentum * direction[row], product[row] + momentum * image[row]
            residual = min(abs(odds[0, start + row]), 0.9)
            slope += gradient[row] * image[row]
            weight = power * layout.row_weights[start + row] * residual * (1 - residual)
            curvature += image[row] * (direction[row] + weight * image[row])
        step = slope / (curvature + 1e-300)
    return value, lapse_excess


@kernel
def _multiply_covariance(covariance: _Covariance, variance: float, vector: np.ndarray, start: int) -> np.ndarray:
    """K times `vector`, for the rows from `start` on."""
    result, buffer = np.zeros(len(vector)), covariance.column_buffer
    for matrix, factor in ((covariance.deviations, 1.0), (covariance.dense, variance)):
        sums = np.zeros(matrix.shape[1], np.float32)
        for row in range(len(vector)):
            values, weight = matrix[start + row], np.float32(vector[row])
            for column in range(len(sums)):
                sums[column] += weight * values[column]
        for row in range(len(vector)):
            values, total = matrix[start + row], np.float32(0)
            for column in range(len(sums)):
                total += sums[column] * values[column]
            result[row] += factor * total
    starts, columns, values = covariance.sparse_starts, covariance.sparse_columns, covariance.sparse_values
    for row in range(len(vector)):
        for entry in range(starts[start + row], starts[start + row + 1]):
            buffer[columns[entry]] += vector[row] * values[entry]
    for row in range(len(vector)):
        for entry in range(starts[start + row], starts[start + row + 1]):
            result[row] += variance * buffer[columns[entry]] * values[entry]
    for entry in range(starts[start], starts[start + len(vector)]):
        buffer[columns[entry]] = 0
    return result


@kernel
def _bound_log_determinant(covariance: _Covariance, variance: float, curvatures: np.ndarray, start: int) -> float:
    """log det(I + W K), with W = diag(`curvatures`): by Hadamard's inequality, or from the trace and rank."""
    buffer, columns, values = covariance.column_buffer, covariance.sparse_columns, covariance.sparse_values
    dense_sums, trace, by_columns = np.zeros(covariance.dense.shape[1]), 0.0, 0.0
    for index, curvature in enumerate(curvatures):
        row = start + index
        for value in covariance.deviations[row]:
            trace += curvature * value * value
        for column in range(len(dense_sums)):
            dense_sums[column] += curvature * covariance.dense[row, column] ** 2
        for entry in range(covariance.sparse_starts[row], covariance.sparse_starts[row + 1]):
            buffer[columns[entry]] += curvature * values[entry] ** 2
    column_count, residual_trace = len(dense_sums), dense_sums.sum()
    for total in dense_sums:
        by_columns += np.log1p(variance * total)
    for entry in range(covariance.sparse_starts[start], covariance.sparse_starts[start + len(curvatures)]):
        total = buffer[columns[entry]]
        by_columns += np.log1p(variance * total)
        column_count, residual_trace, buffer[columns[entry]] = column_count + (total > 0), residual_trace + total, 0
    rank = max(min(column_count, len(curvatures)), 1)
    separately = by_columns + _ENSEMBLE_RANK * np.log1p(trace / _ENSEMBLE_RANK)
    return min(separately, rank * np.log1p((trace + variance * residual_trace) / rank))
