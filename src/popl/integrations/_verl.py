"""A model file as a custom reward function for verl."""

import os
import threading
from collections.abc import Mapping
from functools import cache
from typing import Any

import popl
from popl.integrations._batching import BatchScorer
from popl.integrations._scoring import RewardSelector, Sample, normalize_prompt
from popl.support import InputError, PathLike

_load_lock = threading.Lock()


def compute_score(
    data_source: Any,
    solution_str: str,
    ground_truth: Any = None,
    extra_info: Mapping[str, Any] | None = None,
    *,
    model: PathLike | None = None,
    reward: str | None = None,
    quantile: float = 0.1,
    prompt_key: str | None = None,
    user_key: str | None = None,
    load_options: Mapping[str, Any] | None = None,
    reward_router_address: Any = None,
    reward_model_tokenizer: Any = None,
) -> dict[str, float]:
    """verl's custom reward function. Set the keyword-only parameters in its `reward_kwargs`.

    Each process loads the model once, and calls from concurrent threads are scored in batches.

    Args:
        data_source: Not used.
        solution_str: The reply.
        ground_truth: Not used.
        extra_info: The data set's column of that name. verl passes no prompt, so this must hold it.
        model: The path of a model file or people file. It is required.
        reward: A name such as "fair", "camp-1" or "user:ann", as for `popl serve`. The default is "mean", or "user"
            for a people file or with `user_key`.
        quantile: The quantile of the fair score.
        prompt_key: The key of the prompt in `extra_info`: by default "prompt", or else "question".
        user_key: For the reward "user", the key of the user id in `extra_info`: by default "annotator".
        load_options: For `popl.load`, such as `device`.
        reward_router_address: Not used. verl passes it if it also runs a reward model.
        reward_model_tokenizer: Not used.

    Returns:
        `score` and, for a per-user reward, `unknown_user`, which is 1 if the id got the crowd's mean reward.
    """
    if model is None:
        raise InputError("compute_score needs model, the path of a popl model file. Set it in verl's reward_kwargs.")
    if not isinstance(solution_str, str):
        raise InputError(f"solution_str must be a string, not {type(solution_str).__name__}.")
    with _load_lock:
        selector, scorer = _load_scorer(os.getpid(), os.path.abspath(model), quantile, **(load_options or {}))
    name = reward or ("user" if user_key or "user" in selector.rewards else "mean")
    text_reward, user = selector.select_reward(name)
    if text_reward.is_per_user and user is None:
        user = _get_field(extra_info, [user_key or "annotator"], "user_key")
    elif user_key is not None:
        raise InputError(f'user_key={user_key!r} applies only to reward="user", not to {name!r}.')
    # verl's preprocessing scripts use the key "question".
    prompt = _get_field(extra_info, [prompt_key] if prompt_key else ["prompt", "question"], "prompt_key")
    samples = [Sample(normalize_prompt(prompt), solution_str, user)]
    result = {"score": scorer.submit(text_reward, samples).result()[0]}
    if text_reward.is_per_user:
        result["unknown_user"] = float(text_reward.find_unknown_users(samples)[0])
    return result


@cache
def _load_scorer(process_id: int, path: str, quantile: float, **options: Any) -> tuple[RewardSelector, BatchScorer]:
    """`process_id` is part of the cache key because a forked process does not inherit the scorer's thread."""
    return RewardSelector(popl.load(path, **options), quantile=quantile), BatchScorer()


def _get_field(extra_info: Mapping[str, Any] | None, keys: list[str], option: str) -> Any:
    """The value of the first of `keys` that is not None, or else of the first that is present."""
    if not (values := [extra_info[key] for key in keys if extra_info and key in extra_info]):
        raise InputError(
            f"extra_info has no key {' or '.join(map(repr, keys))}; its keys are {list(extra_info or ())}. "
            f"Add that to the data set's extra_info column, or set {option} in reward_kwargs."
        )
    return next((value for value in values if value is not None), None)
