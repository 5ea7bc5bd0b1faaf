import json

import numpy as np
import pytest
from minigrid.minigrid_env import MiniGridEnv
from typer.testing import CliRunner

import popl
from popl.cli import app
from popl.experiments.minigrid import (
    CONDITIONS,
    ExperimentConfig,
    create_two_doors_env,
    get_state_space,
    load_demonstrations_and_clone,
    simulate_annotations,
)
from popl.experiments.minigrid._environment import DOORS
from popl.policies import fit_policies

SEED = 100


@pytest.fixture(scope="module", autouse=True)
def cache_directory(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("POPL_CACHE_DIR", str(directory := tmp_path_factory.mktemp("cache")))
        yield directory


def test_state_space_matches_the_environment():
    env, state_space, rng = create_two_doors_env(), get_state_space(), np.random.default_rng(0)
    for seed in range(20):
        view, _ = env.reset(seed=seed)
        state, is_done = state_space.state_indices[env.unwrapped.state], False
        while not is_done:
            action = rng.integers(7) if rng.random() < 0.5 else state_space.advantages[seed % 2, state].argmax()
            view, _, *done_flags, _ = env.step(action)
            state, is_done = state_space.successors[state, action], any(done_flags)
            assert state == state_space.state_indices[env.unwrapped.state]
            assert np.array_equal(view, state_space.views[state])
            assert np.array_equal(view, MiniGridEnv.gen_obs(env.unwrapped)["image"])


@pytest.mark.parametrize("group", [0, 1])
def test_a_policy_with_no_regret_succeeds_for_its_group_only(group):
    optimal_probabilities = np.eye(7)[get_state_space().advantages[group].argmax(axis=1)]
    outcome = get_state_space().roll_out(optimal_probabilities, rollouts_per_start=1, rng=np.random.default_rng(0))
    assert (outcome.goal_rate, outcome.success_rates[group], outcome.success_rates[1 - group]) == (1, 1, 0)
    assert outcome.occupancy[DOORS[group][::-1]] == 1


def test_quick_run_has_higher_worst_group_success_than_the_baselines(tmp_path):
    figure_path = tmp_path / "maps.png"
    result = CliRunner().invoke(app, [*f"reproduce minigrid --quick --json --seed {SEED} -o".split(), str(figure_path)])
    assert result.exit_code == 0, result.output
    table = json.loads(result.stdout)
    assert set(table) == {"popl", "cpl", "multi-cpl"}
    assert min(table["popl"]["success"]) > 0.85
    assert min(table["popl"]["success"]) > max(min(table["cpl"]["success"]), min(table["multi-cpl"]["success"]))
    assert table["popl"]["fair_goal"] > 0.75
    assert table["multi-cpl"]["seconds"] >= table["popl"]["seconds"]
    assert figure_path.read_bytes().startswith(b"\x89PNG")


def test_saved_minority_policy_uses_its_door_in_the_environment(tmp_path):
    episodes, cloned = load_demonstrations_and_clone(SEED, ExperimentConfig(), cache=True)
    crowd, answers = simulate_annotations(episodes, CONDITIONS[1], ExperimentConfig(), SEED)
    assert crowd.pairs.people == 0
    fit_policies(crowd, cloned).personalize(answers[1]).save(tmp_path / "me.popl")
    policy, env, success_count = popl.load(tmp_path / "me.popl").policy(), create_two_doors_env(), 0
    for seed in range(40):
        (view, _), visited, terminated, truncated = env.reset(seed=seed), set(), False, False
        while not (terminated or truncated):
            view, _, terminated, truncated, _ = env.step(policy(view))
            visited.add(env.unwrapped.state[:2])
        success_count += terminated and visited & set(DOORS) == {DOORS[1]}
    assert success_count >= 32


def test_partial_return_labels_give_successful_policies():
    episodes, cloned = load_demonstrations_and_clone(SEED, ExperimentConfig(), cache=True)
    crowd, answers = simulate_annotations(episodes, CONDITIONS[2], ExperimentConfig(), SEED)
    policies, state_space = fit_policies(crowd, cloned), get_state_space()
    for group, group_answers in enumerate(answers):
        probabilities = policies.personalize(group_answers).probabilities(state_space.views)
        outcome = state_space.roll_out(probabilities, rollouts_per_start=4, rng=np.random.default_rng(0))
        assert outcome.success_rates[group] > 0.8


def test_stages_are_cached_and_a_damaged_one_is_recomputed(cache_directory, monkeypatch):
    config = ExperimentConfig(checkpoint_count=1, episode_count=3, cloning_iterations=2)
    episodes, cloned = load_demonstrations_and_clone(7, config, cache=True)
    monkeypatch.setattr("popl.experiments.minigrid._ppo.generate_demonstrations", None)
    next(cache_directory.glob("*/*-7-*.popl")).write_bytes(b"truncated")
    cached_episodes, recomputed_clone = load_demonstrations_and_clone(7, config, cache=True)
    assert [list(episode.actions) for episode in cached_episodes] == [list(episode.actions) for episode in episodes]
    assert np.array_equal(recomputed_clone.layers, cloned.layers)


def test_invalid_figure_path_is_rejected_before_the_run(tmp_path):
    def run_command(name):
        return CliRunner().invoke(app, ["reproduce", "minigrid", "-o", str(tmp_path / name)])

    assert run_command("maps.txt").exit_code == 2
    assert isinstance(run_command("missing/maps.png").exception, popl.InputError)
