"""The default model's data, parameters and chain state, as the arrays that its kernels read.

Every parameter is standard normal under the prior, and all are rows of one table with LANES columns. In a row of
loadings, lane 0 is the shared reward and the others are the factors in which people differ. In a row of latents, lane
0 is the log logit scale and the others are the scores on those factors.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from popl.features import MonotoneConstraints
from popl.kernels.lanes import LANES, allocate_table
from popl.likelihood import ChoiceLayout, compute_careless_log_likelihoods
from popl.methods.mixture import _config
from popl.methods.mixture._config import COMPONENT_COUNT
from popl.methods.mixture._design import Design
from popl.population import PROBIT_FACTOR

MEAN, SPREAD, RELEVANCE = range(3)  # the lanes of a row of `block_scales`
BETWEEN, WITHIN, COVARIATE, SCALARS = range(4)  # the rows of `hyperparameters`
LOG_SCALE, LAPSE, RESIDUAL_SD, LOG_WIDTHS = range(4)  # the lanes of the SCALARS row, with a width for each component
_BATCH_ROW_COUNT = 256


class Parameters(NamedTuple):
    """The standardized parameters, or an array of their shape such as a gradient. The other fields view `table`."""

    table: np.ndarray
    loadings: np.ndarray  # a row for each column of the design
    latents: np.ndarray  # for each person, within their component
    block_scales: np.ndarray
    component_means: np.ndarray
    covariate_effects: np.ndarray
    hyperparameters: np.ndarray


class NaturalParameters(NamedTuple):
    """The parameters in natural units and the values derived from them, or the log-likelihood's gradient by those."""

    block_scales: np.ndarray
    loadings: np.ndarray
    entry_rewards: np.ndarray
    slopes: np.ndarray  # the constrained slopes of each factor
    component_means: np.ndarray
    component_sds: np.ndarray
    covariate_effects: np.ndarray
    pattern_shifts: np.ndarray


class SparseRows(NamedTuple):
    starts: np.ndarray
    columns: np.ndarray
    values: np.ndarray

    @classmethod
    def from_matrix(cls, matrix: sparse.csr_array) -> SparseRows:
        return cls(matrix.indptr.astype(np.uint64), matrix.indices.astype(np.uint32), matrix.data.astype(np.float32))


class ModelData(NamedTuple):
    """The design and the priors. All chains share it."""

    dense: np.ndarray
    indicators: SparseRows
    corrections: np.ndarray  # (parts, rows, LANES): the margin of each constraint's correction
    winners: np.ndarray
    losers: np.ndarray
    row_values: SparseRows
    layout: ChoiceLayout
    is_pairwise: bool
    batch_starts: np.ndarray  # offsets of batches of people whose rows fit in the CPU cache
    person_weights: np.ndarray
    residual_sizes: np.ndarray  # for each person
    pattern_indices: np.ndarray  # for each person
    pattern_rows: np.ndarray  # (covariate patterns, levels)
    block_indices: np.ndarray
    prior_means: np.ndarray
    units: np.ndarray
    spreads: np.ndarray
    prior_sds: np.ndarray  # of the hyperparameters
    saturation_precision: float


class Buffers(NamedTuple):
    """One chain's working memory. The tables are for one batch of people."""

    natural: NaturalParameters
    gradient: NaturalParameters
    slope_rows: np.ndarray  # (constrained slopes, axes)
    slopes_by_factor: np.ndarray  # (parts, factors, LANES slopes)
    slope_gradients: np.ndarray
    residual_gradient: np.ndarray  # (1,)
    differences: np.ndarray
    scores: np.ndarray
    excess_derivatives: np.ndarray
    slope_saturations: np.ndarray
    component_margins: np.ndarray
    margins: np.ndarray
    odds: np.ndarray  # (2, rows)


@dataclass(eq=False)
class ChainState:
    """Updated in place, since copying the parameters would cost as much as a gradient."""

    parameters: Parameters
    momentum: np.ndarray
    assignments: np.ndarray  # each person's component or, from COMPONENT_COUNT on, kind of carelessness
    class_weights: np.ndarray  # of those components and kinds
    buffers: Buffers


@dataclass(frozen=True, eq=False)
class MixtureModel:
    design: Design
    covariate_rows: np.ndarray  # (people, levels)
    constraints: MonotoneConstraints | None = None

    def select_people(self, indices: np.ndarray) -> MixtureModel:
        return MixtureModel(self.design.select_people(indices), self.covariate_rows[indices], self.constraints)

    @property
    def gradient_cost(self) -> float:
        """The time of one Langevin step, in units of the time that it takes for one row."""
        design = self.design
        person_cost = (3 + design.corrections.shape[1] / 2) * design.choices.person_count
        return len(design.winners) + person_cost + 3 * len(design.units) + design.dense.size / 12

    @cached_property
    def careless_log_likelihoods(self) -> np.ndarray:
        log_likelihoods = compute_careless_log_likelihoods(self.design.choices)
        return np.where(self.can_be_careless, log_likelihoods, -np.inf).T.astype(np.float32)

    @cached_property
    def residual_sizes(self) -> np.ndarray:
        """For each person, PROBIT_FACTOR times the mean variance that a unit residual sd adds to their margins."""
        design, columns = self.design, self.design.residual_columns
        differences = design.dense[:, columns][design.winners] - design.dense[:, columns][design.losers]
        sums = np.add.reduceat(
            np.square(differences) @ np.square(design.units[columns]), design.choices.row_starts[:-1]
        )
        return np.asarray(PROBIT_FACTOR * sums / np.diff(design.choices.row_starts), np.float32)

    @cached_property
    def can_be_careless(self) -> np.ndarray:
        """A mask of the people with several answers. One careless answer cannot be distinguished from a lapse."""
        return self.design.choices.answer_counts > 1

    @cached_property
    def constrained_heads(self) -> np.ndarray:
        """The dense axes, on the features that the constraints read."""
        assert self.constraints is not None
        return self.design.heads[: self.design.dense.shape[1]][:, self.constraints.columns].toarray()

    @cached_property
    def answer_weights(self) -> np.ndarray:
        """The sum of each person's row weights."""
        return np.add.reduceat(self.data.layout.row_weights, self.design.choices.row_starts[:-1])

    @cached_property
    def data(self) -> ModelData:
        design, choices = self.design, self.design.choices
        prior_sds, decay = allocate_table(SCALARS + 1), np.arange(1, LANES) ** -0.5
        decay /= np.linalg.norm(decay)
        prior_sds[BETWEEN] = _config.LOG_SCALE_BETWEEN, *(_config.FACTOR_BETWEEN * decay)
        prior_sds[WITHIN] = _config.LOG_SCALE_WITHIN, *(_config.FACTOR_WITHIN * decay)
        prior_sds[[BETWEEN, WITHIN], 0] *= 1 if choices.identifies_covariance else _config.UNIDENTIFIED_FACTOR
        prior_sds[COVARIATE, 1:] = _config.COVARIATE_SD * decay / max(self.covariate_rows.var(axis=0).sum(), 1) ** 0.5
        prior_sds[SCALARS] = _config.LOG_WIDTH_SD
        prior_sds[SCALARS, :LOG_WIDTHS] = _config.LOG_SCALE_SD, _config.LAPSE_LOGIT_SD, _config.RESIDUAL_SCALE
        corrections = design.corrections[design.winners] - design.corrections[design.losers]
        corrections = np.pad(corrections, ((0, 0), (0, -corrections.shape[1] % LANES)))
        pattern_rows, pattern_indices = np.unique(self.covariate_rows, axis=0, return_inverse=True)
        return ModelData(
            design.dense,
            SparseRows.from_matrix(design.indicators),
            np.ascontiguousarray(
                corrections.reshape(len(corrections), corrections.shape[1] // LANES, LANES).swapaxes(0, 1), np.float32
            ),
            design.winners.astype(np.uint32),
            design.losers.astype(np.uint32),
            SparseRows.from_matrix(design.row_values),
            ChoiceLayout.from_choices(choices),
            len(choices.choice_weights) == len(choices.rows),
            choices.split_people(_BATCH_ROW_COUNT).astype(np.int64),
            choices.person_weights.astype(np.float32),
            self.residual_sizes,
            pattern_indices.astype(np.uint32),
            np.ascontiguousarray(pattern_rows, np.float32),
            design.block_indices.astype(np.uint32),
            design.prior_means,
            design.units,
            design.spreads,
            prior_sds,
            _config.SATURATION_PRECISION / (float(choices.person_weights.sum()) + _config.SATURATION_PERSON_COUNT),
        )

    def allocate_parameters(self) -> Parameters:
        design, level_count = self.design, self.covariate_rows.shape[1]
        counts = len(design.units), design.choices.person_count, len(design.spreads), COMPONENT_COUNT, level_count
        table = allocate_table(sum(counts) + SCALARS + 1)
        return Parameters(table, *np.split(table, np.cumsum(counts)))

    def initialize_state(self, rng: np.random.Generator, spread: float = 0.3) -> ChainState:
        """A state with a shared reward of 0, and loadings at `spread` times their prior scale."""
        parameters = self.allocate_parameters()
        parameters.table[:] = rng.standard_normal(parameters.table.shape, np.float32)
        parameters.loadings[:] *= np.asarray([0, *[spread] * (LANES - 1)], np.float32)
        parameters.hyperparameters[:SCALARS], parameters.hyperparameters[SCALARS] = 0.7, 0
        parameters.block_scales[:], parameters.covariate_effects[:] = 1, 0
        parameters.hyperparameters[SCALARS, RESIDUAL_SD] = spread
        weights = np.append(np.ones(COMPONENT_COUNT), np.full(self.careless_log_likelihoods.shape[1], 0.1))
        assignments = rng.integers(COMPONENT_COUNT, size=len(parameters.latents))
        momentum = allocate_table(len(parameters.table))
        return ChainState(parameters, momentum, assignments, weights / weights.sum(), self._allocate_buffers())

    def compute_latents(self, state: ChainState) -> np.ndarray:
        """Each person's latents in natural units. The values for careless people are arbitrary."""
        natural, components = state.buffers.natural, state.assignments % COMPONENT_COUNT
        latents = natural.component_sds.take(components, axis=0) * state.parameters.latents
        return (
            latents
            + natural.component_means.take(components, axis=0)
            + natural.pattern_shifts[self.data.pattern_indices]
        )

    def _allocate_buffers(self) -> Buffers:
        data, design = self.data, self.design
        slope_count, (pattern_count, level_count) = design.corrections.shape[1], data.pattern_rows.shape
        counts = len(data.spreads), len(data.units), len(data.dense), slope_count, COMPONENT_COUNT, COMPONENT_COUNT
        natural, gradient = (
            NaturalParameters(*map(allocate_table, (*counts, level_count, pattern_count))) for _ in range(2)
        )
        row_count = int(np.diff(data.layout.row_starts[data.batch_starts]).max())
        person_count = int(np.diff(data.batch_starts).max())
        return Buffers(
            natural,
            gradient,
            slope_rows=np.zeros((slope_count, data.dense.shape[1]), np.float32),
            slopes_by_factor=np.zeros((len(data.corrections), LANES, LANES), np.float32),
            slope_gradients=np.zeros(LANES, np.float32),
            residual_gradient=np.zeros(1),
            differences=allocate_table(row_count),
            scores=allocate_table(person_count),
            excess_derivatives=allocate_table(person_count * len(data.corrections)),
            slope_saturations=allocate_table(person_count * len(data.corrections)),
            component_margins=allocate_table(row_count),
            margins=np.zeros(len(data.winners) + LANES, np.float32),
            odds=np.ones((2, len(data.winners) + LANES), np.float32),
        )
