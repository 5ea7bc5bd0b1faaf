"""Personalization under a known mixture prior, against quadrature and against a long Metropolis chain."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse, stats
from scipy.special import expit, logsumexp, softmax

from popl.features import Features
from popl.likelihood import Choices
from popl.population import Answers, Members, Personalizer, ResidualPrior
from popl.population._personalization import create_personal_members

WEIGHTS, VARIANCES = np.array([0.7, 0.3]), np.array([0.3, 2.0])
LAPSE_RATE, CARELESS_PROBABILITY, MEMBER_COUNT = 0.02, 0.1, 2000


def create_features(rows):
    return Features(rows.astype(np.float32), sparse.csr_array((len(rows), 0), dtype=np.float32))


def sample_prior(means, components, rng):
    return means[components] + np.sqrt(VARIANCES[components, None]) * rng.normal(size=(len(components), len(means[0])))


def simulate_choices(true_coefficients, answer_count, alternative_count, rng):
    """(answers, alternatives, features), with the chosen alternative first."""
    alternatives = rng.normal(size=(answer_count, alternative_count, len(true_coefficients)))
    order = np.argsort(-alternatives @ true_coefficients - rng.gumbel(size=alternatives.shape[:2]), axis=1)
    return np.take_along_axis(alternatives, order[..., None], axis=1)


def compute_log_likelihoods(alternatives, heads):
    return np.log(
        (1 - LAPSE_RATE) * softmax(alternatives @ heads.T, axis=1)[:, 0] + LAPSE_RATE / alternatives.shape[1]
    ).sum(axis=0)


def compute_log_priors(means, heads):
    """(components, heads): each component's weight times its density, as logarithms."""
    squares = np.square(heads - means[:, None]).sum(axis=2) / VARIANCES[:, None]
    return (np.log(WEIGHTS) - means.shape[1] * np.log(2 * np.pi * VARIANCES) / 2)[:, None] - squares / 2


def compute_person_posterior(means, alternatives, careless_probability):
    """The person's members, and their probability of each component."""
    components, width = np.repeat([0, 1], (WEIGHTS * MEMBER_COUNT).round().astype(int)), means.shape[1]
    members = Members(
        np.float32(sample_prior(means, components, np.random.default_rng(0))),
        np.eye(width, dtype=np.float32),
        np.full(MEMBER_COUNT, 1 / MEMBER_COUNT),
        residual_prior=ResidualPrior(np.full(width, (2 * width) ** -0.5, np.float32), 0.01),
    )
    members = replace(members, lapse_rate=LAPSE_RATE, careless_probability=careless_probability)
    rejected = np.flatnonzero(np.arange(alternatives[..., 0].size) % alternatives.shape[1])
    chosen = rejected - rejected % alternatives.shape[1]
    choices = Choices.from_comparisons(chosen, rejected, task=chosen).as_one_person()
    features, offsets = create_features(alternatives.reshape(-1, width)), np.zeros(len(chosen), np.float32)
    posterior = Personalizer(members).infer_posteriors(
        Answers(features, chosen, rejected, choices, offsets, np.zeros((1, 0)))
    )
    return create_personal_members(members, posterior, None)[0], np.bincount(components, posterior.weights[0])


def predict_differences(person, differences):
    rows = np.arange(len(differences))
    return person.compute_win_probabilities(
        create_features(np.vstack([differences, 0 * differences[0]])), rows, 0 * rows - 1
    )


def sample_metropolis(means, alternatives, rng, chain_count=200, step_count=1200):
    """Random-walk Metropolis, with every fourth proposal from the prior so that chains move between components."""
    heads, draws = sample_prior(means, rng.choice(2, chain_count, p=WEIGHTS), rng), []
    log_likelihoods = compute_log_likelihoods(alternatives, heads)
    for step in range(step_count):
        if step < step_count // 2 and step % 25 == 0:
            # A robust scale, since a few chains converge late.
            step_size = stats.median_abs_deviation(heads, scale="normal") / heads.shape[1] ** 0.5
        if step % 4 == 0:
            proposals, log_ratios = sample_prior(means, rng.choice(2, chain_count, p=WEIGHTS), rng), 0
        else:
            proposals = heads + step_size * rng.normal(size=heads.shape)
            log_ratios = np.subtract(*(logsumexp(compute_log_priors(means, x), axis=0) for x in (proposals, heads)))
        proposed = compute_log_likelihoods(alternatives, proposals)
        is_accepted = np.log(rng.random(chain_count)) < log_ratios + proposed - log_likelihoods
        heads[is_accepted], log_likelihoods[is_accepted] = proposals[is_accepted], proposed[is_accepted]
        if step >= step_count // 2 and step % 20 == 0:
            draws.append(heads.copy())
    return np.vstack(draws)


@pytest.mark.parametrize(("answer_count", "alternative_count"), [(1, 2), (6, 2), (5, 4), (80, 2)])
def test_personalization_agrees_with_quadrature(answer_count, alternative_count):
    rng, means = np.random.default_rng(answer_count), np.array([[1.0, 0.5], [-1, 1]])
    alternatives = simulate_choices([0.2, 1.2], answer_count, alternative_count, rng)
    grid = np.stack(np.meshgrid(*[np.linspace(-8, 8, 161)] * 2), axis=-1).reshape(-1, 2)
    joint = np.exp(compute_log_priors(means, grid) + compute_log_likelihoods(alternatives, grid)) * 0.1**2
    careless_evidence = CARELESS_PROBABILITY * float(alternative_count) ** -answer_count
    careless = careless_evidence / (careless_evidence + (1 - CARELESS_PROBABILITY) * joint.sum())
    density = joint.sum(axis=0) / joint.sum()

    person, component_probabilities = compute_person_posterior(means, alternatives, CARELESS_PROBABILITY)

    assert component_probabilities == pytest.approx(joint.sum(axis=1) / joint.sum(), abs=0.03)
    assert person.careless_probability == pytest.approx(careless, rel=0.1)
    assert person.mean_head == pytest.approx(density @ grid, abs=0.1)
    differences = rng.normal(size=(20, 2))
    expected = 0.5 + (1 - LAPSE_RATE) * (1 - careless) * (expit(differences @ grid.T) @ density - 0.5)
    assert predict_differences(person, differences) == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize("component", [0, 1])
@pytest.mark.parametrize("answer_count", [5, 30, 300])
def test_personalization_agrees_with_a_long_metropolis_chain(answer_count, component):
    rng = np.random.default_rng([answer_count, component])
    means = rng.normal(0, 0.7, (2, 6))
    alternatives = simulate_choices(sample_prior(means, np.array([component]), rng)[0], answer_count, 2, rng)
    draws, person = (
        sample_metropolis(means, alternatives, rng, chain_count=100),
        compute_person_posterior(means, alternatives, 0.0)[0],
    )
    differences = rng.normal(0, 2**0.5, (500, 6))
    expected = LAPSE_RATE / 2 + (1 - LAPSE_RATE) * expit(differences @ draws.T).mean(axis=1)
    actual, heads = predict_differences(person, differences), person.get_heads(np.arange(len(person))).T
    divergence = stats.entropy([expected, 1 - expected], [actual, 1 - actual]).mean()
    mean_errors = abs(person.mean_head - draws.mean(axis=0)) / draws.std(axis=0)
    sd_ratios = np.sqrt(person.compute_covariance(heads, heads)) / draws.std(axis=0)
    # The approximation is coarsest where the weights have just degenerated and the posterior is not yet normal.
    assert divergence < (0.012 if answer_count == 30 else 0.003)  # nats per prediction
    assert mean_errors.max() < (0.75 if answer_count == 30 else 0.5)  # posterior standard deviations
    assert sd_ratios == pytest.approx(1, abs=0.4 if answer_count == 30 else 0.25)
