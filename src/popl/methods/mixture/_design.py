"""The design matrix, in the form that the sampler reads."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from popl.features import ATTRIBUTES, ITEM_OFFSETS, Recipe
from popl.likelihood import Choices
from popl.methods._problem import Problem
from popl.methods.mixture._blocks import create_blocks
from popl.support.arrays import subsample_indices

_MAX_FACTORED_COUNT = 4  # with at most this many attribute columns, the factors need no residuals
_PROBE_ROW_COUNT = 256


class Overlap(NamedTuple):
    """A change c to the axes' weights preserves every margin if the weights of `columns` change by -features @ c."""

    columns: np.ndarray  # the item weights
    features: np.ndarray  # (columns, axes)
    gram: np.ndarray


@dataclass(frozen=True, eq=False)
class Design:
    """A row's signed margin is its winner entry's reward, minus its loser entry's, plus its `row_values` term.

    An entry is an item or, if items outnumber rows, a row's difference. The first columns are the `dense` axes.
    """

    dense: np.ndarray  # (entries, axes)
    indicators: sparse.csr_array  # (entries, columns)
    corrections: np.ndarray  # (entries, constrained slopes): the reward of each constraint's correction
    winners: np.ndarray
    losers: np.ndarray
    row_values: sparse.csr_array  # (rows, columns)
    choices: Choices  # its `rows` index `winners`, `losers` and `row_values`
    heads: sparse.csr_array  # (columns, features)
    block_names: list[str]
    block_indices: np.ndarray  # for each column
    prior_means: np.ndarray  # for each column, of the shared reward
    units: np.ndarray  # for each column
    spreads: np.ndarray  # for each block: the prior scale of the factors, divided by that of the shared reward
    has_relevance: np.ndarray  # for each block
    overlap: Overlap | None
    # One answer per person identifies the between-person variances, but not the loadings. People then also have
    # independent residuals in these columns, which are the attributes of a table.
    residual_columns: np.ndarray

    @classmethod
    def from_problem(cls, problem: Problem, positions: np.ndarray, rng: np.random.Generator) -> Design:
        """`positions` are those of each comparison's chosen and rejected item, or negative where they are unknown."""
        recipe, choices, (blocks, axes) = problem.recipe, problem.choices, create_blocks(problem, positions, rng)
        block_heads, units, spreads, row_values, prior_means, has_relevance = zip(*blocks.values(), strict=True)
        block_indices = np.repeat(np.arange(len(blocks)), [len(block_units) for block_units in units])
        heads, names = sparse.vstack(block_heads, format="csr", dtype=np.float32), np.array(list(blocks))[block_indices]
        projections, indicators, pairs = _create_entries(problem, np.vstack([axes, _get_correction_heads(recipe)]))
        is_sparse = np.isin(names, list(recipe.blocks)) & (np.arange(len(names)) >= len(axes))
        indicators = sparse.csr_array(indicators @ (heads[:, problem.features.dense_width :].T * is_sparse))
        indicators.eliminate_zeros()
        padding = sparse.csr_array((problem.row_count, len(axes) + is_sparse.sum()))
        is_wide_table = bool(recipe.attributes.kinds) and (names == ATTRIBUTES).sum() > _MAX_FACTORED_COUNT
        has_residuals = is_wide_table and not choices.identifies_covariance
        winners, losers = np.where(choices.signs > 0, pairs, pairs[::-1])
        return cls(
            dense=np.ascontiguousarray(projections[:, : len(axes)]),
            indicators=indicators,
            corrections=projections[:, len(axes) :],
            winners=winners,
            losers=losers,
            row_values=sparse.hstack(
                [padding, *(part for part in row_values if part is not None)], format="csr", dtype=np.float32
            ),
            choices=choices.renumber_rows(),
            heads=heads,
            block_names=list(blocks),
            block_indices=block_indices,
            prior_means=np.array(prior_means, np.float32)[block_indices],
            units=np.concatenate(units, dtype=np.float32),
            spreads=np.array(spreads, np.float32),
            has_relevance=np.array(has_relevance),
            overlap=_find_overlap(problem, axes, names == ITEM_OFFSETS) if recipe.offsets and len(axes) else None,
            residual_columns=np.flatnonzero((names == ATTRIBUTES) & has_residuals),
        )

    def get_columns(self, block_name: str) -> np.ndarray:
        """The indices of a block's columns. There are none if there is no such block."""
        return np.flatnonzero(np.array(self.block_names)[self.block_indices] == block_name)

    def select_people(self, indices: np.ndarray) -> Design:
        return self._select_rows((choices := self.choices.select_people(indices)).rows, choices.renumber_rows())

    @cached_property
    def probe(self) -> Design:
        """A subsample of the rows, for estimating the moments of margins."""
        return self._select_rows(subsample_indices(len(self.winners), _PROBE_ROW_COUNT), self.choices)

    def compute_margins(self, weights: np.ndarray) -> np.ndarray:
        """The (rows, vectors) signed margins of (columns, vectors) `weights`, without the constraints."""
        return self._incidence @ (self.dense @ weights[: self.dense.shape[1]]) + self._sparse_rows @ weights

    def compute_gradients(self, residuals: np.ndarray) -> np.ndarray:
        """The transpose of `compute_margins`."""
        gradients = self._sparse_rows.T @ residuals
        gradients[: self.dense.shape[1]] += self.dense.T @ (self._incidence.T @ residuals)
        return gradients

    @cached_property
    def mean_squares(self) -> np.ndarray:
        """Each column's mean squared value over the rows."""
        weights, rows = self.choices.row_weights, subsample_indices(len(self.winners), 64 * _PROBE_ROW_COUNT)
        squares = self._sparse_rows.power(2).T @ (weights / weights.sum())
        differences = self.dense[self.winners[rows]] - self.dense[self.losers[rows]]
        squares[: self.dense.shape[1]] = weights[rows] @ np.square(differences) / weights[rows].sum()
        return squares.astype(np.float32)

    @cached_property
    def _incidence(self) -> sparse.csr_array:
        """(rows, entries): 1 for the winner, and -1 for the loser."""
        indices = np.column_stack([self.winners, self.losers]).ravel()
        values = np.tile(np.asarray([1, -1], np.float32), len(self.winners))
        return sparse.csr_array(
            (values, indices, np.arange(0, len(values) + 1, 2)), (len(self.winners), len(self.dense))
        )

    @cached_property
    def _sparse_rows(self) -> sparse.csr_array:
        return self._incidence @ self.indicators + self.row_values

    def _select_rows(self, rows: np.ndarray, choices: Choices) -> Design:
        entries, (winners, losers) = np.unique([self.winners[rows], self.losers[rows]], return_inverse=True)
        selected = {name: getattr(self, name)[entries] for name in ("dense", "indicators", "corrections")}
        return replace(
            self, winners=winners, losers=losers, row_values=self.row_values[rows], choices=choices, **selected
        )


def _create_entries(
    problem: Problem, heads: np.ndarray, copy_count: int = 8
) -> tuple[np.ndarray, sparse.csr_array, np.ndarray]:
    """The entries' rewards under `heads`, their indicators, and the (2, rows) chosen and rejected entries.

    The outside option has `copy_count` entries, since successive additions to one entry's gradient cannot be pipelined.
    """
    features, rows = problem.features, np.arange(problem.row_count)
    pairs = np.array([problem.chosen, problem.rejected])[:, problem.choices.rows]
    if problem.recipe.outside:
        pairs += (pairs == len(features) - 1) * (rows % copy_count)
    items, pairs = np.unique(pairs, return_inverse=True)
    if len(items) < len(rows):
        entries = features.take(items.clip(max=len(features) - 1))
        return entries.compute_rewards(heads), entries.indicators, pairs
    batches = (batch.compute_rewards(heads) for batch in problem.iterate_differences())
    indicators = sparse.vstack([problem.winner_minus_loser @ features.indicators, features.create_zeros(1).indicators])
    return np.vstack([*batches, 0 * heads[:, 0]]), indicators, np.array([rows, np.full_like(rows, len(rows))])


def _get_correction_heads(recipe: Recipe) -> np.ndarray:
    heads = np.zeros((len(recipe.constraints.corrections) if recipe.constraints else 0, recipe.width), np.float32)
    if recipe.constraints:
        heads[:, recipe.constraints.columns] = recipe.constraints.corrections
    return heads


def _find_overlap(problem: Problem, axes: np.ndarray, is_item_column: np.ndarray) -> Overlap | None:
    """No answer identifies the mean of a set of items that are compared only with each other, so it is removed."""
    recipe, pairs = problem.recipe, problem.winner_minus_loser
    rewards = problem.features.take(items := np.unique(pairs.indices)).compute_rewards(axes)
    if not recipe.outside:
        sets = np.unique(sparse.csgraph.connected_components(pairs.T @ pairs)[1][items], return_inverse=True)[1]
        membership = sparse.csr_array((np.ones(len(items), np.float32), (sets, np.arange(len(items)))))
        rewards -= _compute_group_means(membership, rewards)[sets]
    owners = problem.features.indicators[items][:, recipe.blocks[ITEM_OFFSETS] - problem.features.dense_width]
    features = _compute_group_means(sparse.csr_array(owners[:, np.unique(owners.indices)].T), rewards)
    if len(features) != is_item_column.sum():
        return None
    return Overlap(np.flatnonzero(is_item_column), features, features.T.astype(float) @ features)


def _compute_group_means(membership: sparse.csr_array, values: np.ndarray) -> np.ndarray:
    return membership @ values / membership.sum(axis=1)[:, None]
