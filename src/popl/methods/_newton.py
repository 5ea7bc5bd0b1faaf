"""Matrix-free Newton steps for a batch of ridge-penalized heads."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from popl.features import Features
from popl.likelihood import Curvature
from popl.methods._problem import Problem

_MAX_AXIS_COUNT, _MAX_ITERATIONS = 128, 12


@dataclass(frozen=True, eq=False)
class FeatureCovariance:
    """The covariance of feature differences, approximated by principal axes per dense block plus a diagonal."""

    blocks: np.ndarray  # (features,) the block of each column
    axes: np.ndarray  # (axes, dense features) orthonormal, each within one block
    axis_variances: np.ndarray
    axis_blocks: np.ndarray
    variances: np.ndarray  # (features,) the residual variance outside `axes`
    prior_variances: np.ndarray  # (blocks,) the coefficient variance that gives margins a variance of 1

    @classmethod
    def from_problem(cls, problem: Problem, rng: np.random.Generator) -> FeatureCovariance:
        dense_width, block_columns = problem.features.dense_width, problem.recipe.blocks.values()
        sample = problem.sample_differences
        sample = Features(sample.dense, sample.indicators[:, :0])
        variances = np.concatenate([np.square(sample.dense[:]).mean(axis=0), problem.compute_indicator_usage()])
        block_variances = np.array([variances[columns].sum() for columns in block_columns])
        blocks = np.zeros(len(variances), int)
        axes, axis_variances, axis_blocks = [np.zeros((0, dense_width), np.float32)], [np.zeros(0)], []
        for block, columns in enumerate(block_columns):
            blocks[columns] = block
            if not len(columns := columns[columns < dense_width]):
                continue
            mask = np.isin(np.arange(dense_width), columns)
            eigenvalues, principal_axes = compute_principal_axes(sample, mask, _MAX_AXIS_COUNT, rng)
            axes.append(principal_axes)
            axis_variances.append(eigenvalues)
            axis_blocks += [block] * len(principal_axes)
            residual_rank = len(columns) - len(principal_axes)
            residual_variance = (variances[columns].sum() - eigenvalues.sum()) / max(residual_rank, 1)
            min_variance = max(eigenvalues.min() * (residual_rank == 0), 1e-6 * eigenvalues.max())
            variances[columns] = max(residual_variance, min_variance)
        prior_variances = 1 / np.where(block_variances > 0, block_variances, 1)
        return cls(
            blocks,
            np.vstack(axes),
            np.concatenate(axis_variances),
            np.array(axis_blocks, int),
            variances,
            prior_variances,
        )

    def sum_by_block(self, values: np.ndarray) -> np.ndarray:
        """Sum (heads, features) `values` to (heads, blocks)."""
        return values @ np.eye(len(self.prior_variances), dtype=values.dtype)[self.blocks]

    def apply_preconditioner(self, heads: np.ndarray, curvature_sums: np.ndarray, ridges: np.ndarray) -> np.ndarray:
        """Return about `(curvature_sums[h] * covariance + ridges)^-1 heads[h]`. `ridges` has one for each block."""
        dense_columns = slice(self.axes.shape[1])
        projections, result = heads[:, dense_columns] @ self.axes.T, heads.copy()
        result[:, dense_columns] -= projections @ self.axes
        result /= np.outer(curvature_sums, self.variances) + ridges[self.blocks]
        projections /= np.outer(curvature_sums, self.axis_variances) + ridges[self.axis_blocks]
        result[:, dense_columns] += projections @ self.axes
        return result


def compute_principal_axes(
    sample: Features, scale: np.ndarray, max_axis_count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the largest eigenvalues of X'X / n and their orthonormal axes, where X is `sample` times `scale`.

    Exact if `scale` has at most `max_axis_count` nonzero entries, and otherwise by randomized subspace iteration.
    """
    active_columns = np.flatnonzero(scale)
    basis = np.zeros((min(max_axis_count, len(active_columns)), len(scale)), np.float32)
    is_exact, shape = len(active_columns) <= max_axis_count, (len(basis), len(active_columns))
    basis[:, active_columns] = np.eye(*shape) if is_exact else rng.standard_normal(shape)
    for _ in range(0 if is_exact else 2):
        products = sample.multiply_transposed(sample.compute_rewards(basis * scale)) * scale
        basis[:, active_columns] = np.linalg.qr(products[:, active_columns].T)[0].T
    projections = sample.compute_rewards(basis * scale).astype(float)
    eigenvalues, eigenvectors = np.linalg.eigh(projections.T @ projections / len(sample))
    return eigenvalues[::-1].clip(0), eigenvectors[:, ::-1].T.astype(np.float32) @ basis


@dataclass(frozen=True, eq=False)
class Hessians:
    """For each head, the negative Hessian of its log-likelihood, from (heads, rows) residuals and row weights."""

    problem: Problem
    residuals: np.ndarray
    weights: np.ndarray

    def select_heads(self, head_indices: np.ndarray) -> Hessians:
        return Hessians(self.problem, self.residuals.T[:, head_indices].T, self.weights.T[:, head_indices].T)

    @cached_property
    def curvature(self) -> Curvature:
        return Curvature.from_residuals(self.residuals, self.problem.choices)

    def multiply(self, heads: np.ndarray) -> np.ndarray:
        margin_gradients = self.curvature.multiply(self.problem.compute_margins(heads).T) * self.weights
        return self.problem.compute_gradients(margin_gradients.T)


def _solve_conjugate_gradient(
    hessians: Hessians, covariance: FeatureCovariance, targets: np.ndarray, ridges: np.ndarray
) -> np.ndarray:
    """Solve (hessians[h] + ridges) x = targets[h] for each head h by preconditioned conjugate gradients."""
    curvature_sums = (hessians.curvature.diagonal * hessians.weights).sum(axis=1)
    penalties = ridges.astype(np.float32)[covariance.blocks]
    solution, residual = np.zeros(targets.shape, np.float32), targets.astype(np.float32)
    direction = covariance.apply_preconditioner(residual, curvature_sums, ridges)
    residual_norm = initial_norm = _compute_row_dots(residual, direction)
    for _ in range(_MAX_ITERATIONS):
        product = hessians.multiply(direction) + penalties * direction
        step_size = residual_norm / (_compute_row_dots(direction, product) + 1e-30)
        solution += step_size * direction
        residual -= step_size * product
        preconditioned = covariance.apply_preconditioner(residual, curvature_sums, ridges)
        residual_norm, previous_norm = _compute_row_dots(residual, preconditioned), residual_norm
        if (residual_norm <= 0.01 * initial_norm).all():
            break
        direction = preconditioned + residual_norm / (previous_norm + 1e-30) * direction
    return solution


def compute_newton_steps(
    hessians: Hessians, covariance: FeatureCovariance, gradients: np.ndarray, ridges: np.ndarray, probes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each head's Newton step, and each block's effective number of parameters (MacKay's gamma).

    Gamma is the block's trace of (H + ridges)^-1 H for the first head. It is estimated by Hutchinson's method, from
    the (probes, features) random signs in `probes`.
    """
    head_count, probe_indices = len(gradients), np.zeros(len(probes), int)
    # This scaling makes the probed matrix symmetric with eigenvalues in [0, 1], which bounds the estimator's variance.
    ridge_roots = np.sqrt(ridges, dtype=np.float32)[covariance.blocks]
    targets = np.vstack([gradients, hessians.select_heads(probe_indices).multiply(probes / ridge_roots)])
    hessians = hessians.select_heads(np.r_[:head_count, probe_indices])
    solutions, probed = np.split(_solve_conjugate_gradient(hessians, covariance, targets, ridges), [head_count])
    return solutions, covariance.sum_by_block(probes * ridge_roots * probed).mean(axis=0).clip(0)


def _compute_row_dots(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", first, second)[:, None]
