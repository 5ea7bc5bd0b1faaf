"""The kernels against an independent float64 implementation of the model, and the sampler against its own prior."""

from dataclasses import replace
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
import polars as pl
import pytest
from scipy import stats
from scipy.special import expit

import popl
from popl.kernels import limit_blas_threads
from popl.kernels.lanes import LANES, allocate_table
from popl.likelihood import compute_log_likelihoods
from popl.methods import TextOptions
from popl.methods._encoding import EncodedPreferences
from popl.methods._problem import Problem
from popl.methods.mixture import _config, _sampling
from popl.methods.mixture._blocks import POSITIONS
from popl.methods.mixture._config import COMPONENT_COUNT, SamplerConfig
from popl.methods.mixture._design import Design
from popl.methods.mixture._gibbs import refresh_state
from popl.methods.mixture._log_density import compute_gradient
from popl.methods.mixture._model import (
    LAPSE,
    LOG_SCALE,
    LOG_WIDTHS,
    RESIDUAL_SD,
    SCALARS,
    ChainState,
    MixtureModel,
    Parameters,
)
from popl.methods.mixture._row_kernels import compute_component_log_likelihoods
from popl.methods.mixture._sampling import Draw, run_chain

PERSON_COUNT = 12
SOFTPLUS_WIDTH = 0.4


class Case(NamedTuple):
    problem: Problem
    model: MixtureModel
    positions: np.ndarray
    state: ChainState | None = None


def transform_reference(parameters, model):
    """The natural parameters in float64. The class probabilities are left to the caller."""
    design, (between, within, covariate, scalars) = model.design, parameters.hyperparameters
    decay = np.arange(1, LANES) ** -0.5 / np.linalg.norm(np.arange(1, LANES) ** -0.5)
    mean_scales, spread_scales, relevances = parameters.block_scales[:, :3].T
    scales = np.column_stack([mean_scales, np.outer(spread_scales * design.spreads, np.ones(LANES - 1))])
    loadings = parameters.loadings * (scales * relevances[:, None])[design.block_indices] * design.units[:, None]
    loadings[:, 0] += design.prior_means
    means = parameters.component_means * between * np.r_[_config.LOG_SCALE_BETWEEN, _config.FACTOR_BETWEEN * decay]
    log_scale_factor = 1 if design.choices.has_repeated_answers.any() else _config.UNIDENTIFIED_FACTOR
    means[:, 0] = log_scale_factor * means[:, 0] + _config.LOG_SCALE_SD * scalars[LOG_SCALE]
    widths = np.exp(_config.LOG_WIDTH_SD * scalars[LOG_WIDTHS:][:COMPONENT_COUNT])
    sds = within * np.array([[_config.LOG_SCALE_WITHIN, *(width * _config.FACTOR_WITHIN * decay)] for width in widths])
    sds[:, 0] *= log_scale_factor
    effect_sds = np.r_[0, _config.COVARIATE_SD * decay] / max(model.covariate_rows.var(axis=0).sum(), 1) ** 0.5
    lapse_rate = expit(_config.LAPSE_LOGIT_MEAN + _config.LAPSE_LOGIT_SD * scalars[LAPSE])
    residual_sds = abs(_config.RESIDUAL_SCALE * scalars[RESIDUAL_SD]) * design.units[design.residual_columns]
    effects = parameters.covariate_effects * covariate * effect_sds
    return Draw(loadings, None, means, sds, None, effects, residual_sds, 0, lapse_rate)


def compute_reference_margins(draw, latents, assignments, case):
    """The unsigned margins, and each person's squared slope saturations.

    They are computed from the features, so that the design matrix is checked too.
    """
    problem, design, components = case.problem, case.model.design, assignments % COMPONENT_COUNT
    latents = draw.component_means[components] + draw.component_sds[components] * latents
    latents += case.model.covariate_rows @ draw.covariate_effects
    if len(columns := design.residual_columns):
        variances = np.square(
            problem.compute_differences(problem.choices.rows).compute_rewards(design.heads[columns].toarray())
            * draw.residual_sds
        ).sum(axis=1)
        variances = np.bincount(problem.choices.row_person_indices, variances) / np.diff(problem.choices.row_starts)
        latents[:, 0] -= np.log1p(np.pi / 8 * variances) / 2
    coefficients = np.exp(latents[:, :1]) * (draw.loadings[:, 0] + latents[:, 1:] @ draw.loadings[:, 1:].T)
    heads, rows, people = coefficients @ design.heads, problem.choices.rows, problem.choices.row_person_indices
    saturations = 0
    if constraints := problem.recipe.constraints:
        # The sampler takes the interactions' worst case at the shared reward.
        slope_rows = constraints.select_slopes((draw.loadings[:, 0] @ design.heads)[constraints.columns])
        slopes = heads[:, constraints.columns] @ slope_rows.T
        excess = SOFTPLUS_WIDTH * np.logaddexp(0, slopes / SOFTPLUS_WIDTH)
        saturations = np.square((slopes - _config.SATURATED_SLOPE).clip(0)).sum(axis=1)
        heads[:, constraints.columns] -= excess @ constraints.corrections
    margins = np.vecdot(
        problem.compute_differences(rows).compute_rewards(np.eye(problem.features.width)), heads[people]
    )
    if (case.positions >= 0).all():
        margins += np.subtract(*coefficients[:, design.get_columns(POSITIONS)][people, case.positions[:, rows]])
    return margins, saturations


def compute_reference_log_densities(parameters, assignments, case):
    """Each person's log-likelihood, minus the saturation penalty averaged over their rows."""
    draw, choices = transform_reference(parameters, case.model), case.problem.choices
    margins, saturations = compute_reference_margins(draw, parameters.latents, assignments, case)
    precision = _config.SATURATION_PRECISION / (choices.person_weights.sum() + _config.SATURATION_PERSON_COUNT)
    squares = precision * np.square((abs(margins) - _config.SATURATED_MARGIN).clip(0))
    penalties = np.bincount(choices.row_person_indices, squares) / np.diff(choices.row_starts) / 2
    penalties += precision * saturations / 2
    return compute_log_likelihoods(margins[:, None], choices, draw.lapse_rate)[0][:, 0] - penalties


def convert_to_float64(parameters):
    return Parameters(*(array.astype(float) for array in parameters))


@pytest.fixture(scope="module", params=["pairs", "rankings", "unnamed", "all terms", "all terms, saturated"])
def case(request):
    """Ties, counts and survey weights, on items with curves, a category and offsets."""
    rng, rows, has_all_terms = np.random.default_rng(0), [], request.param.startswith("all terms")
    items = {"item": range(20), "age": rng.uniform(1, 9, 20), "size": rng.normal(size=20), "brand": list("abcd") * 5}
    for person, task in np.ndindex(PERSON_COUNT, 6):
        shown = rng.choice(20, 2 if request.param == "pairs" else [2, 2, 3, 4, 5, 2][task], replace=False)
        pairs = [(a, b) for index, a in enumerate(shown[: 1 if task < 3 else None]) for b in shown[index + 1 :]]
        rows += [(person, task, *pair, task == 1 and request.param != "unnamed", 1 + 2 * (task == 5)) for pair in pairs]
    table = pl.DataFrame(rows, ["annotator", "task", "chosen", "rejected", "tie", "weight"], orient="row")
    if request.param == "unnamed":
        table = table.filter(pl.col("task") == pl.col("annotator") % 3).with_columns(task="annotator").drop("annotator")
    options = {"interactions": [("age", "brand")], "constraints": {"age": "decreasing", "size": "increasing"}}
    problem = EncodedPreferences.from_preferences(
        popl.read_preferences(table, items=pl.DataFrame(items)),
        TextOptions(),
        curved=True,
        by_pairs=False,
        **options if has_all_terms else {},
    ).problem
    problem = replace(problem, choices=replace(problem.choices, person_weights=rng.uniform(0.5, 2, PERSON_COUNT)))
    positions = (
        rng.integers(3, size=(2, len(problem.chosen))) if has_all_terms else np.full((2, len(problem.chosen)), -1)
    )
    covariate_rows = np.float32(np.eye(3)[np.arange(PERSON_COUNT) % 3] - 1 / 3)[:, : 3 * has_all_terms]
    model = MixtureModel(Design.from_problem(problem, positions, rng), covariate_rows, problem.recipe.constraints)
    state = model.initialize_state(rng)
    state.parameters.table[:] = rng.standard_normal(state.parameters.table.shape)
    state.parameters.block_scales[:] = rng.uniform(0.7, 1.3, state.parameters.block_scales.shape)
    state.parameters.hyperparameters[SCALARS, LAPSE], state.assignments[3] = 2.5, COMPONENT_COUNT
    case = Case(problem, model, positions, state)
    if request.param.endswith("saturated"):
        state.parameters.loadings[:] *= 4
        draw = transform_reference(convert_to_float64(state.parameters), model)
        margins, saturations = compute_reference_margins(draw, state.parameters.latents, state.assignments, case)
        assert (abs(margins) > _config.SATURATED_MARGIN).mean() > 0.2
        assert (saturations > 0).mean() > 0.2
    assert bool(len(model.design.residual_columns)) == (request.param == "unnamed")
    assert model.data.is_pairwise == (request.param == "pairs")
    assert bool(model.constraints and model.constraints.interaction_slopes) == has_all_terms
    return case


@pytest.mark.parametrize("field", Parameters._fields[1:])
def test_the_gradient_agrees_with_finite_differences(case, field):
    model, state, gradient = case.model, case.state, case.model.allocate_parameters()
    refresh_state(model, state)
    compute_gradient(model.data, state.parameters, state.assignments, state.buffers, gradient)
    weights = (state.assignments < COMPONENT_COUNT) * (1 if field == "latents" else model.data.person_weights)
    parameters = convert_to_float64(state.parameters)
    values = getattr(parameters, field)
    for index in list(np.ndindex(values.shape))[:: 7 if values.size > 100 else 1]:
        totals = []
        for step in 1e-5, -2e-5, 1e-5:
            values[index] += step
            if len(totals) < 2:
                totals.append(compute_reference_log_densities(parameters, state.assignments, case) @ weights)
        expected = (totals[0] - totals[1]) / 2e-5
        assert getattr(gradient, field)[index] == pytest.approx(expected, rel=2e-3, abs=2e-3), index


def test_assignments_are_sampled_with_each_components_log_density(case):
    model, state, actual = case.model, case.state, allocate_table(PERSON_COUNT)
    lapse_rate, people = refresh_state(model, state), np.arange(PERSON_COUNT)[::-1].copy()
    compute_component_log_likelihoods(model.data, state.parameters, state.buffers, lapse_rate, people, actual)
    expected = [
        compute_reference_log_densities(convert_to_float64(state.parameters), np.full(PERSON_COUNT, component), case)
        for component in range(COMPONENT_COUNT)
    ]
    np.testing.assert_allclose(actual[::-1, :COMPONENT_COUNT].T, expected, rtol=1e-4)


def summarize_draw(draw):
    """The two mean coefficients, the mean squared coefficient, the lapse rate and the probability of carelessness."""
    means, variances = draw.component_means.copy(), draw.component_sds**2
    scales, squared_scales = (
        draw.component_weights * np.exp(power * means[:, 0] + power**2 * variances[:, 0] / 2) for power in (1, 2)
    )
    means[:, 0], variances[:, 0] = 1, 0
    squares = (np.square(means @ draw.loadings.T) + variances @ np.square(draw.loadings.T)).sum(axis=1)
    return [*draw.loadings @ (scales @ means), squared_scales @ squares, draw.lapse_rate, draw.careless_probability]


def test_the_sampler_is_calibrated_on_crowds_from_its_own_prior(monkeypatch):
    """Simulation-based calibration (Talts and others 2018): the true value's rank among the draws is uniform."""
    monkeypatch.setattr(_sampling, "extract_draw", partial(_sampling.extract_draw, idle_fraction=0))  # no relabelling
    monkeypatch.setattr(_config, "SATURATION_PRECISION", 0)  # the simulated prior has no such term
    rng, ranks, estimates = np.random.default_rng(0), [], []
    config = replace(SamplerConfig.from_cost(10_000, 60), search_count=15, warmup_count=30)  # 20 steps of full size
    for _ in range(120):
        prefs = popl.Preferences.from_arrays(*rng.normal(size=(2, 200, 2)), annotator=np.arange(200) // 10)
        problem = EncodedPreferences.from_preferences(prefs, TextOptions(), curved=False, by_pairs=False).problem
        design = Design.from_problem(problem, prefs.positions, rng)
        model = MixtureModel(design, np.zeros((20, 0), np.float32))
        parameters = Parameters(*(rng.standard_normal(array.shape) for array in model.allocate_parameters()))
        weights = rng.dirichlet(np.full(COMPONENT_COUNT, _config.CONCENTRATION))
        careless = rng.beta(*_config.CARELESS_PRIOR)
        assignments = rng.choice(COMPONENT_COUNT + 1, 20, p=np.append(weights * (1 - careless), careless))
        weights *= np.isin(range(COMPONENT_COUNT), assignments)
        truth = transform_reference(parameters, model)
        truth = truth._replace(component_weights=weights / weights.sum(), careless_probability=careless)
        margins, _ = compute_reference_margins(
            truth, parameters.latents, assignments, Case(problem, model, prefs.positions)
        )
        probabilities = (1 - truth.lapse_rate) * expit(margins) + truth.lapse_rate / 2
        is_chosen = rng.random(200) < np.where(assignments.repeat(10) == COMPONENT_COUNT, 0.5, probabilities)
        winners, losers = np.where(is_chosen, [design.winners, design.losers], [design.losers, design.winners])
        model = MixtureModel(replace(design, winners=winners, losers=losers), model.covariate_rows)
        chain_rng = rng.spawn(1)[0]  # so that the simulated data do not depend on the sampler
        with limit_blas_threads():
            chain = run_chain(model, model.initialize_state(chain_rng), config, chain_rng)
            draws = list(islice(filter(None, chain), 60))
        expected, summaries = summarize_draw(truth), np.array([summarize_draw(draw) for draw in draws])
        ranks.append(((summaries < expected).sum(axis=0) + rng.random(5)) / (len(draws) + 1))
        estimates.append([expected[0], summaries[:, 0].mean()])
    p_values, coverage = stats.kstest(ranks, "uniform").pvalue, (abs(np.array(ranks) - 0.5) < 0.45).mean(axis=0)
    assert p_values.min() > 0.002
    assert coverage.mean() == pytest.approx(0.9, abs=0.05)
    assert np.corrcoef(np.transpose(estimates))[0, 1] > 0.85  # the prior alone would be calibrated too
