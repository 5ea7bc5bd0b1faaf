"""verl imports a function by module path and name, and calls it by keyword from a thread pool."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module

import numpy as np
import pytest

import popl
from popl.integrations import compute_score


def create_reward(model, **reward_kwargs):
    function = import_module("popl.integrations").compute_score
    function = partial(function, model=str(model), load_options={"precision": "float32"}, **reward_kwargs)
    return partial(pickle.loads(pickle.dumps(function)), data_source="chat", ground_truth=None)


@pytest.mark.parametrize(("name", "by"), [(None, "mean"), ("fair", "fair"), ("camp", "mean")])
def test_concurrent_calls_return_the_models_scores(model_files, name, by):
    model = model_files.people.crowd
    if name == "camp":
        camp = model.camps().sides()[1]
        name, model = camp.name.replace(" ", "-"), camp.population
    reward = create_reward(model_files.crowd_path, reward=name)
    extra_info = {"question": model_files.prompt, "num_turns": None}
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda reply: reward(solution_str=reply, extra_info=extra_info), model_files.replies))
    expected = model.score(model_files.replies, by, prompts=model_files.prompt)
    assert results == [{"score": pytest.approx(score, abs=1e-3)} for score in expected]


def test_a_people_file_scores_each_user_and_flags_unknown_ids(model_files, caplog):
    reward, users = create_reward(model_files.people_path, user_key="id"), ["user0", "user1", "nobody"]
    prompt = np.array([{"role": "user", "content": model_files.prompt}])  # as pandas reads a Parquet list
    reply = model_files.replies[0]
    results = [reward(solution_str=reply, extra_info={"prompt": prompt, "id": user}) for user in users]
    expected = model_files.people.score_each([reply] * 3, users, prompts=model_files.prompt)
    assert [result["score"] for result in results] == pytest.approx(expected.tolist(), abs=1e-3)
    assert [result["unknown_user"] for result in results] == [0, 0, 1]
    assert "'nobody'" in caplog.text


@pytest.mark.parametrize(
    ("file", "reward_kwargs", "extra_info", "message"),
    [
        ("crowd_path", {}, {"index": 0}, r"no key 'prompt' or 'question'; its keys are \['index'\]"),
        ("crowd_path", {}, None, "no key 'prompt'"),
        ("crowd_path", {"user_key": "id"}, {"prompt": "Q?", "id": 1}, "need a people file"),
        ("crowd_path", {"reward": "best"}, {"prompt": "Q?"}, "Use one of: mean, fair, "),
        ("people_path", {}, {"prompt": "Q?"}, "no key 'annotator'"),
        ("people_path", {"reward": "fair", "user_key": "id"}, {"prompt": "Q?", "id": 1}, "applies only to"),
    ],
)
def test_invalid_configuration_raises_input_error(model_files, file, reward_kwargs, extra_info, message):
    with pytest.raises(popl.InputError, match=message):
        create_reward(getattr(model_files, file), **reward_kwargs)(solution_str="Hi.", extra_info=extra_info)


def test_the_model_path_is_required():
    with pytest.raises(popl.InputError, match="reward_kwargs"):
        compute_score("chat", "Hi.", None, {"prompt": "Q?"})
