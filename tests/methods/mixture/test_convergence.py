"""Adaptation, the convergence diagnostics, and the stopping rule with its messages."""

import logging
import re
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from scipy.signal import lfilter

import popl
from popl.evaluation.simulated import SimulatedCrowd
from popl.methods import TextOptions
from popl.methods._encoding import EncodedPreferences
from popl.methods.mixture import _config, _fit, _sampling
from popl.methods.mixture._config import MAX_R_HAT, MIN_ESS, SamplerConfig
from popl.methods.mixture._design import Design
from popl.methods.mixture._diagnostics import compute_ess, compute_r_hat
from popl.methods.mixture._model import MixtureModel


@pytest.fixture(scope="module")
def prefs():
    camps = (np.arange(80) % 3 == 0).astype(int)
    return SimulatedCrowd(np.array([[1, 1, 0], [-1, 1, 0]])[camps], camps, 1).sample_answers(
        15, np.random.default_rng(0)
    )


@pytest.fixture(scope="module")
def earlier_crowd(prefs):
    return popl.fit(prefs.take(range(1050)), generations=20)


@pytest.mark.parametrize("shape", [(2, 8), (2, 41), (2, 100), (4, 400)])
def test_r_hat_and_ess_agree_with_arviz(shape):
    arviz = pytest.importorskip("arviz")
    noise = np.random.default_rng(0).standard_normal((5, *shape))
    draws = np.concatenate([lfilter([1], [1, -correlation], noise) for correlation in (-0.6, 0, 0.5, 0.95)])
    chain_indices = np.arange(shape[0])[:, None]
    draws = np.concatenate([draws, noise + chain_indices, noise * (1 + 3 * chain_indices), noise.round(), noise**5])
    assert compute_r_hat(draws) == pytest.approx([float(arviz.rhat(chains)) for chains in draws], rel=1e-6)
    assert compute_ess(draws) == pytest.approx([float(arviz.ess(chains)) for chains in draws], rel=1e-6)


def test_chains_do_not_diverge_on_a_few_unanimous_answers(monkeypatch):
    """With steps three times as long, the between-person sd of a margin reaches hundreds of logits in some draws."""
    spreads, extract_draw = [], _sampling.extract_draw

    def record_spread(model, state):
        draw = extract_draw(model, state)
        variances = np.square(model.design.compute_margins(draw.loadings)) * np.square(draw.component_sds).max(axis=0)
        spreads.append(np.sqrt(variances[:, 1:].sum(axis=1)).max())
        return draw

    monkeypatch.setattr(_sampling, "extract_draw", record_spread)
    topics = ["tea", "chess", "rain", "maps", "bees", "trains", "jazz", "soup"] * 10
    chosen, rejected = ([f"I {verb} {topic}." for topic in topics] for verb in ("love", "hate"))
    answers = popl.read_preferences({"chosen": chosen, "rejected": rejected, "annotator": np.arange(80) // 8})
    popl.fit(answers, generations=400)
    assert max(spreads) < 50


def test_the_step_size_adapts_during_warmup_and_is_then_frozen(prefs, monkeypatch):
    rng, step_sizes, update_parameters = np.random.default_rng(0), [], _sampling.update_parameters

    def record_step_size(model, state, sds, step_size, *arguments):
        step_sizes.append(step_size)
        return update_parameters(model, state, sds, step_size, *arguments)

    monkeypatch.setattr(_sampling, "update_parameters", record_step_size)
    problem = EncodedPreferences.from_preferences(prefs, TextOptions(), curved=False, by_pairs=False).problem
    model = MixtureModel(Design.from_problem(problem, prefs.positions, rng), np.zeros((80, 0), np.float32))
    # On so small a problem, every step would be at the cap.
    config = replace(SamplerConfig.from_cost(model.gradient_cost), max_step_size=np.inf)
    draws = list(islice(_sampling.run_chain(model, model.initialize_state(rng), config, rng), config.warmup_count + 20))
    assert [draw is None for draw in draws] == [True] * config.warmup_count + [False] * 20
    assert len(set(step_sizes[: config.warmup_count])) > 1
    assert len(set(step_sizes[config.warmup_count :])) == 1


@pytest.mark.parametrize("is_warm", [False, True])
def test_a_default_fit_samples_until_convergence_and_logs_it(prefs, earlier_crowd, is_warm, caplog):
    with caplog.at_level(logging.INFO, "popl"):
        table = popl.fit(prefs, start=earlier_crowd if is_warm else None).diagnostics
    assert "Sampling converged after" in caplog.text
    assert all(record.levelno < logging.WARNING for record in caplog.records)
    assert table["r_hat"].max() <= MAX_R_HAT
    assert table["ess"].min() >= MIN_ESS
    for quantity in "effect of feature 2", "between-person variance", "fair score", "share of camp 2":
        assert table["quantity"].str.starts_with(quantity).any()


@pytest.mark.parametrize("is_warm", [False, True])
def test_a_spent_budget_is_reported_with_the_worst_quantities(prefs, earlier_crowd, is_warm, caplog, monkeypatch):
    monkeypatch.setattr(_config, "_MAX_DRAW_COUNT", 12)
    caplog.clear()
    table = popl.fit(prefs, start=earlier_crowd if is_warm else None).diagnostics
    (record,) = (record for record in caplog.records if record.levelno == logging.WARNING)
    assert re.search(r"ended at its budget of \d+ chains of 12 draws", record.message)
    assert f"{table['r_hat'].max():.2f} ({table['quantity'][table['r_hat'].arg_max()]})" in record.message
    assert f"{table['ess'].min():.0f} ({table['quantity'][table['ess'].arg_min()]})" in record.message


def test_too_few_draws_give_no_diagnostics(prefs, caplog):
    assert popl.fit(prefs, generations=3).diagnostics.is_empty()
    assert "too few to diagnose" in caplog.text


def test_chains_that_disagree_are_reported(prefs, caplog, monkeypatch):
    models = []

    def reverse_first_chain(model, *arguments):
        design = replace(model.design, winners=model.design.losers, losers=model.design.winners)
        models.append(model if models else replace(model, design=design))
        return _sampling.run_chain(models[-1], *arguments)

    monkeypatch.setattr(_fit, "run_chain", reverse_first_chain)
    assert popl.fit(prefs, generations=100).diagnostics["r_hat"].max() > 1.2
    assert "ended at its budget" in caplog.text
