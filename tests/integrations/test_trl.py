import pickle
import runpy

import numpy as np
import polars as pl
import pytest

import popl
from popl.integrations import reward_function

TASKS = (
    "swim knit bake draw juggle row sing skate cook sew run ski paint dance read write "
    "climb drive fish hike type sail surf spell"
)
TEXTS = ["Gladly, here is how.", "No.", "", '[{"role": "user", "cont', "Human: hi\n\nAssistant: hello"]


@pytest.fixture(scope="module", autouse=True)
def cache_directory(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("POPL_CACHE_DIR", str(directory := tmp_path_factory.mktemp("cache")))
        yield directory


@pytest.fixture(scope="module")
def prefs():
    rows = [
        {"prompt": f"How do I {task}?", "chosen": f"Gladly: {task} slowly.", "rejected": f"I will not {task}."}
        for task in TASKS.split()
    ]
    return popl.read_preferences(pl.DataFrame(rows))


@pytest.fixture(scope="module")
def crowd(prefs):
    return popl.fit(prefs)


@pytest.mark.parametrize("by", ["mean", "fair"])
def test_rewards_are_the_scores_of_a_crowd_a_person_or_dpl(crowd, prefs, by):
    prompts = ["How do I dive?", "How do I hum?"]
    for model in crowd, crowd.personalize(prefs.take(slice(3))), popl.fit(prefs, "dpl-mean-variance"):
        reward = pickle.loads(pickle.dumps(reward_function(model, by, quantile=0.2)))
        rewards = reward(prompts=prompts, completions=TEXTS[:2], completion_ids=[[1], [2]], trainer_state=None)
        assert rewards == pytest.approx(model.score(TEXTS[:2], by, quantile=0.2, prompts=prompts).tolist(), abs=0.02)
        # These pairs establish an order only for texts like theirs, under one prompt.
        friendly, refusing = reward(prompts=prompts[:1] * 2, completions=["Gladly: dive slowly.", "I will not dive."])
        assert friendly > refusing


def test_completions_are_literal_text_in_both_formats_and_bypass_the_cache(crowd, cache_directory):
    file_sizes = {path: path.stat().st_size for path in cache_directory.rglob("*")}
    reward, text_count = reward_function(crowd), len(TEXTS)
    plain = reward(prompts=["How do I fly?"] * text_count, completions=TEXTS)
    chat = reward(
        prompts=[[{"role": "user", "content": "How do I fly?"}]] * text_count,
        completions=[[{"role": "assistant", "content": text}] for text in TEXTS],
    )
    assert len(set(plain)) == text_count
    assert chat == pytest.approx(plain)
    assert file_sizes == {path: path.stat().st_size for path in cache_directory.rglob("*")}


def test_the_last_message_of_a_completion_is_the_reply(crowd):
    question, call = {"role": "user", "content": "Tea?"}, {"role": "assistant", "tool_calls": [{"name": "kettle"}]}
    result, answer = {"role": "tool", "content": "hot"}, {"role": "assistant", "content": "Gladly."}
    reward = reward_function(crowd)
    assert reward([[question]], [[call, result, answer]]) == reward([[question, call, result]], ["Gladly."])


def test_a_model_of_numbers_is_refused():
    numbers = popl.fit(popl.Preferences.from_arrays(*np.random.default_rng(0).normal(size=(2, 20, 3))), "bradley-terry")
    with pytest.raises(popl.InputError, match="texts alone"):
        reward_function(numbers)


@pytest.mark.parametrize("by", ["mean", "fair"])
def test_a_score_is_independent_of_other_kinds_of_prompt_in_its_batch(crowd, by):
    reward = reward_function(crowd, by)
    prompts = ["How do I swim?", [{"role": "user", "content": "Tea?"}], "", "Human: Hi\n\nAssistant:", TEXTS[3]]
    expected = [reward([prompt], ["Gladly: swim slowly."])[0] for prompt in prompts]
    assert reward(prompts, ["Gladly: swim slowly."] * 5) == pytest.approx(expected, abs=0.02)


def test_user_is_refused_for_a_pooled_reward(two_camps):
    with pytest.raises(popl.InputError, match=r"user='annotator' needs .* crowd\.people"):
        reward_function(two_camps.crowd, user="annotator")


def test_unknown_users_are_counted_logged_and_reported_to_trl(two_camps, caplog):
    reward, metrics = reward_function(two_camps.people, name="personal"), {}
    users = ["user0", "nobody", "user1", None]
    scores = reward(["Q?"] * 4, ["aaab"] * 4, annotator=users, log_metric=metrics.__setitem__)
    assert scores[1] == scores[3] == pytest.approx(two_camps.crowd.score(["aaab"], prompts="Q?")[0], abs=1e-5)
    assert scores[0] != scores[1] != scores[2]
    assert metrics == {"rewards/personal/unknown_user_fraction": 0.5}
    reward(["Q?"], ["ab"], annotator=["nobody"])
    assert reward.unknown_user_count == 3
    assert ["'nobody'" in message and "2 of 4 samples" in message for message in caplog.messages] == [True]
    with pytest.raises(popl.InputError, match="one id for each of 1"):
        reward(["Q?"], ["ab"], annotator=users)


def test_default_names_are_distinct_among_live_functions(crowd, two_camps):
    camps = two_camps.crowd.camps()
    models = crowd, two_camps.crowd, camps[0].population, *camps
    rewards = [reward_function(model) for model in models]
    expected = ["popl_mean", "popl_mean_2", "popl_mean_3", "popl_camp_1_mean", "popl_camp_2_mean"]
    assert [reward.__name__ for reward in rewards] == expected
    assert rewards[2](["Q?"], ["ab"]) == rewards[3](["Q?"], ["ab"]) != rewards[4](["Q?"], ["ab"])
    rewards.append(rewards)  # a reference cycle, as in a discarded trainer
    del rewards
    assert reward_function(crowd).__name__ == "popl_mean"


def test_the_example_takes_real_grpo_steps(request):
    namespace = runpy.run_path(request.config.rootpath / "examples" / "trl_reward.py")
    steps = [step for step in namespace["trainer"].state.log_history if "reward" in step]
    assert namespace["scores"].argmin() == 0
    assert len(steps) == 2
    for step in steps:
        assert step["rewards/popl_fair/std"] > 0
        assert 0 < step["grad_norm"] < np.inf
