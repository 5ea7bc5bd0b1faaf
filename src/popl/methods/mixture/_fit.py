"""The default fit, from encoded answers to a crowd."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from popl.features import ITEM_OFFSETS, Features
from popl.kernels import limit_blas_threads
from popl.methods._encoding import EncodedPreferences
from popl.methods._problem import Problem
from popl.methods._start import WarmStart
from popl.methods.mixture._blocks import POSITIONS
from popl.methods.mixture._config import NEWCOMER_COUNT, SamplerConfig
from popl.methods.mixture._cross_validation import cross_validate_camp_counts
from popl.methods.mixture._design import Design
from popl.methods.mixture._heterogeneity import MIN_PERSON_COUNT, create_clustering, decide_verdict
from popl.methods.mixture._model import MixtureModel
from popl.methods.mixture._monitoring import (
    ChainTrace,
    Monitor,
    advance_chains,
    compute_diagnostics,
    has_converged,
    plan_draw_count,
    report_convergence,
)
from popl.methods.mixture._predictive import PosteriorBuilder, add_newcomers, set_newcomer_prior
from popl.methods.mixture._sampling import Draw, run_chain
from popl.methods.mixture._subsampling import correct_for_sampling, select_people
from popl.methods.mixture._warm_start import restore_state
from popl.population import Answers, Covariates, GroupClassifier, Population
from popl.support.arrays import subsample_indices

_log = logging.getLogger(__name__)

_MAX_DRAW_COUNT, _MIN_DRAW_COUNT, _MAX_STORED_VALUE_COUNT = 100, 8, 2**23
_PROBE_ROW_COUNT = 512
_INITIAL_SPREADS = 0.3, 1.0  # overdispersed initial states let R-hat detect a failure to mix


def fit_mixture(
    encoded: EncodedPreferences,
    rng: np.random.Generator,
    *,
    covariates: Covariates,
    profile_codes: np.ndarray,
    size: int = 2000,
    generations: int | None = None,
    warm_start: WarmStart | None = None,
    finds_camps: bool = True,
) -> Population:
    """Sample until the diagnostics are adequate or the budget is spent, or else for `generations` draws in each chain.

    `profile_codes` has a row of `covariates` for each annotator, and a last row for answers without an id.
    """
    recipe, prefs = encoded.problem.recipe.with_reference_items(encoded.compared_sample), encoded.prefs
    full_problem = replace(encoded.problem, recipe=recipe)
    problem, is_sample = select_people(full_problem, rng)
    if is_sample:
        _log.info(f"Sampling {problem.choices.person_count:,} people for the covariance. The mean uses all answers.")
    covariate_rows = covariates.encode_rows(profile_codes[problem.choices.annotators.clip(-1)])
    with limit_blas_threads():
        model = MixtureModel(Design.from_problem(problem, prefs.positions, rng), covariate_rows, recipe.constraints)
        config = SamplerConfig.from_cost(model.gradient_cost, generations, is_warm=warm_start is not None)
        states = [model.initialize_state(rng, spread) for spread in np.geomspace(*_INITIAL_SPREADS, config.chain_count)]
        if warm_start:
            for state, draw in zip(states, warm_start.select_draws(len(states)), strict=True):
                restore_state(model, state, problem, draw, warm_start.features)
        traces = [ChainTrace(run_chain(model, state, config, rng.spawn(1)[0])) for state in states]
        probe = problem.compute_differences(
            problem.choices.rows[subsample_indices(problem.row_count, _PROBE_ROW_COUNT)]
        )
        builder = PosteriorBuilder(recipe, model.design, covariates)
        summarizer = _Summarizer(
            problem, full_problem if is_sample else None, model.design, builder, probe, size, finds_camps
        )
        crowd = _sample_until_converged(traces, config, Monitor(recipe, builder, probe), summarizer, rng)
        if finds_camps and crowd.clustering.person_count >= MIN_PERSON_COUNT:
            max_count = crowd.clustering.camp_count + 1
            evidence = cross_validate_camp_counts(model, states, problem, builder, config, max_count, rng)
            crowd = replace(crowd, clustering=replace(crowd.clustering, evidence=evidence))
    if not (finds_camps and (recipe.offsets or (recipe.encoder and recipe.outside))):
        return crowd
    codes = profile_codes[full_problem.choices.annotators.clip(-1)]
    answers = Answers.from_preferences(
        prefs, full_problem.features, full_problem.choices, crowd.members.position_effects, codes
    )
    return replace(
        crowd, clustering=replace(crowd.clustering, answer_counts=_count_answers(crowd, full_problem, answers))
    )


@dataclass(frozen=True, eq=False)
class _Summarizer:
    """Turns the chains' draws into a crowd. `full_problem` is given if `problem` is only a sample of it."""

    problem: Problem
    full_problem: Problem | None
    design: Design
    builder: PosteriorBuilder
    probe: Features  # the feature differences of a subsample of rows
    size: int
    finds_camps: bool

    def create_crowd(self, traces: list[ChainTrace], rng: np.random.Generator) -> Population:
        recipe, draws = self.problem.recipe, [draw for trace in traces for draw in trace.draws]
        count = np.clip(_MAX_STORED_VALUE_COUNT // draws[0].loadings.size, _MIN_DRAW_COUNT, _MAX_DRAW_COUNT)
        posterior = self.builder.create_posterior(_thin_draws(draws, count), rng)
        mean_head = sum(trace.head_sum for trace in traces) / len(draws)
        posterior = replace(
            posterior, mean_correction=np.asarray(mean_head - posterior.compute_mean_draws().mean_head, np.float32)
        )
        if self.full_problem:
            posterior = correct_for_sampling(posterior, self.problem, self.full_problem, self.probe, rng)
        mean_head = posterior.compute_mean_draws().mean_head
        person_count = int((self.full_problem or self.problem).choices.has_repeated_answers.sum())
        newcomer_probability = NEWCOMER_COUNT / (NEWCOMER_COUNT + 1 + person_count)
        lapse_rate = float(np.mean([draw.lapse_rate for draw in draws]))
        posterior, scale = add_newcomers(
            posterior, mean_head, self.problem, self.probe, newcomer_probability, lapse_rate, rng
        )
        mean_draws, positions = posterior.compute_mean_draws(), self.design.get_columns(POSITIONS)
        members = replace(
            set_newcomer_prior(posterior.sample_members(self.size, rng, mean_head), scale, newcomer_probability),
            lapse_rate=lapse_rate,
            careless_probability=float(np.mean([draw.careless_probability for draw in draws])),
            position_effects=np.mean([_compute_position_effects(draw, positions) for draw in draws], axis=0),
        )
        clustering = create_clustering(members, self.probe, recipe.outside, person_count)
        if self.finds_camps:
            for_verdict = self.builder.create_posterior(_thin_draws(draws, 2 * count))
            clustering = decide_verdict(
                clustering,
                members,
                for_verdict,
                self.probe,
                recipe.outside,
                chain_count=len(traces),
                answer_counts=self.problem.choices.answer_counts,
            )
        return Population(recipe, members, "popl", clustering, posterior=posterior, mean_draws=mean_draws)


def _sample_until_converged(
    traces: list[ChainTrace], config: SamplerConfig, monitor: Monitor, summarizer: _Summarizer, rng: np.random.Generator
) -> Population:
    draw_count = config.min_draw_count
    while True:
        advance_chains(traces, draw_count, config, monitor)
        rows, is_last = compute_diagnostics([trace.quantities for trace in traces]), draw_count >= config.max_draw_count
        if is_last or has_converged(rows):
            crowd = summarizer.create_crowd(traces, rng)
            if (camp_count := crowd.clustering.camp_count) > 1 and crowd.recipe.reference_items:
                responsibilities = crowd.clustering.compute_responsibilities(camp_count)
                classifier = GroupClassifier(crowd.members, responsibilities, crowd.recipe.reference_items)
                shares = [enumerate(monitor.compute_shares(trace, classifier), 1) for trace in traces]
                rows += compute_diagnostics(
                    [{f"share of camp {number}": row for number, row in chain} for chain in shares]
                )
            if is_last or has_converged(rows):
                report_convergence(rows, draw_count, config)
                return replace(crowd, diagnostic_rows=rows)
        draw_count = plan_draw_count(rows, draw_count, config)


def _thin_draws(draws: Sequence[Draw], count: int) -> list[Draw]:
    return [draws[index] for index in np.unique(np.linspace(0, len(draws) - 1, count).round().astype(int))]


def _compute_position_effects(draw: Draw, columns: np.ndarray) -> np.ndarray:
    """The centred position constants, at the draw's median logit scale."""
    effects = draw.loadings[columns, 0] * np.exp(draw.component_weights @ draw.component_means[:, 0])
    return np.asarray(effects - effects.sum() / max(len(effects), 1), np.float32)


def _count_answers(crowd: Population, problem: Problem, answers: Answers, member_count: int = 500) -> np.ndarray:
    """The (default groups, item weights) numbers of answers that attentive people gave.

    People are assigned to groups with a subsample of `member_count` members.
    """
    clustering, choices = crowd.clustering, problem.choices
    responsibilities = clustering.compute_responsibilities(clustering.default_group_count)
    memberships = np.ones((choices.person_count, 1))
    if responsibilities.shape[1] > 1:
        members, indices = crowd.members.subsample_people(member_count)
        personalizer = replace(crowd.personalizer, members=members)
        probabilities, careless = personalizer.compute_expectations(answers, responsibilities[indices])
        memberships = np.eye(responsibilities.shape[1])[probabilities.argmax(axis=1)] * (careless <= 0.5)[:, None]
    rows = memberships[choices.row_person_indices] * choices.row_weights[:, None]
    columns = problem.recipe.blocks.get(ITEM_OFFSETS, np.zeros(0, int)) - problem.features.dense_width
    owners = sparse.csr_array(problem.features.indicators[:, columns])
    return (owners.T @ (abs(problem.winner_minus_loser).T @ rows)).T.astype(np.float32)
