"""How well each number of camps predicts held-out people. The verdict does not depend on it."""

from dataclasses import replace
from itertools import islice

import numpy as np

from popl.kernels import map_parallel
from popl.likelihood import Choices, compute_careless_log_likelihoods, compute_log_likelihoods, compute_posteriors
from popl.methods._problem import Problem
from popl.methods.mixture._config import SamplerConfig
from popl.methods.mixture._model import ChainState, MixtureModel
from popl.methods.mixture._predictive import PosteriorBuilder
from popl.methods.mixture._sampling import run_chain
from popl.population import cluster_points, compute_principal_components, normalize_rows

_DRAW_COUNT, _SAMPLE_SIZE = 4, 384
_MAX_TRAINING_ROW_COUNT, _MAX_TEST_ROW_COUNT, _MIN_TEST_PERSON_COUNT = 50_000, 2000, 4
_LOGIT_SCALES = np.geomspace(1 / 8, 8, 13, dtype=np.float32)


def cross_validate_camp_counts(
    model: MixtureModel,
    states: list[ChainState],
    problem: Problem,
    builder: PosteriorBuilder,
    config: SamplerConfig,
    max_camp_count: int,
    rng: np.random.Generator,
) -> dict[int, tuple[float, float]]:
    """For each number of camps, the mean and standard error of a person's log-likelihood gain over one reward.

    Two chains continue from `states` for a few iterations, each on half of the people, and predict the other half.
    """
    choices = problem.choices
    halves = np.array_split(rng.permutation(np.flatnonzero(choices.has_repeated_answers)), 2)
    rows_per_person = np.diff(choices.row_starts)[np.concatenate(halves)].mean()
    config = replace(config, search_count=0, warmup_count=8)

    def evaluate_fold(fold: tuple[int, np.random.Generator]) -> np.ndarray:
        index, fold_rng = fold
        training = halves[1 - index][: max(int(_MAX_TRAINING_ROW_COUNT / rows_per_person), _MIN_TEST_PERSON_COUNT)]
        test = choices.select_people(
            halves[index][: max(int(_MAX_TEST_ROW_COUNT / rows_per_person), _MIN_TEST_PERSON_COUNT)]
        )
        state, source = (part := model.select_people(training)).initialize_state(fold_rng), states[index]
        for name, values in list(source.parameters._asdict().items())[1:]:
            getattr(state.parameters, name)[:] = values[training] if name == "latents" else values
        state.class_weights[: len(state.class_weights)] = source.class_weights[: len(state.class_weights)]
        draws = list(filter(None, islice(run_chain(part, state, config, fold_rng), config.warmup_count + _DRAW_COUNT)))
        people = builder.create_posterior(draws).sample_by_draw(_SAMPLE_SIZE // _DRAW_COUNT)
        margins = people.compute_margins(problem.features, problem.chosen[test.rows], problem.rejected[test.rows])
        rates = np.mean([(draw.lapse_rate, draw.careless_probability) for draw in draws], axis=0)
        return _compute_gains(margins, people.scores[:, 0], test, *rates, max_camp_count=max_camp_count, rng=fold_rng)

    gains = np.hstack(map_parallel(evaluate_fold, list(enumerate(rng.spawn(2)))))
    return {count: (float(row.mean()), float(row.std(ddof=1) / len(row) ** 0.5)) for count, row in enumerate(gains, 1)}


def _compute_gains(
    margins: np.ndarray,
    scales: np.ndarray,
    choices: Choices,
    lapse_rate: float,
    careless_probability: float,
    *,
    max_camp_count: int,
    rng: np.random.Generator,
    clustered_row_count: int = 64,
) -> np.ndarray:
    """The (camp counts, people) log-likelihood ratios of normal clusters, fitted to the (rows, sample) `margins`.

    The baseline is the mean reward, with the maximum-likelihood mixture of logit scales and carelessness.
    """
    careless = compute_posteriors(compute_careless_log_likelihoods(choices).T)[1]

    def evaluate_hypotheses(hypotheses: np.ndarray) -> np.ndarray:
        return np.column_stack([compute_log_likelihoods(hypotheses, choices, lapse_rate)[0], careless])

    shared, weights = evaluate_hypotheses(np.outer(margins.mean(axis=1), _LOGIT_SCALES)), None
    for _ in range(30):  # expectation maximisation
        responsibilities, baseline = compute_posteriors(shared, weights)
        weights = responsibilities.mean(axis=0)
    margin_vectors, gains = (margins / scales).T, []
    points = compute_principal_components(normalize_rows(margin_vectors[:, :: -(-len(margins) // clustered_row_count)]))
    weights = np.append(
        np.full(len(margin_vectors), (1 - careless_probability) / len(margin_vectors)), careless_probability
    )
    for count in range(1, max_camp_count + 1):
        membership = np.eye(count, dtype=np.float32)[cluster_points(points, count)]
        centroids = membership @ (membership.T @ margin_vectors / membership.sum(axis=0).clip(1)[:, None])
        noise = (
            rng.standard_normal((len(margin_vectors),) * 2, np.float32)
            @ (margin_vectors - centroids)
            / len(margin_vectors) ** 0.5
        )
        gains.append(compute_posteriors(evaluate_hypotheses((centroids + noise).T * scales), weights)[1] - baseline)
    return np.array(gains)
