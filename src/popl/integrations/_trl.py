"""A fitted model as a reward function for TRL's GRPO and RLOO trainers."""

import gc
from collections.abc import Sequence
from itertools import count
from typing import Any
from weakref import WeakValueDictionary

from popl.integrations._scoring import Sample, TextReward, normalize_prompt
from popl.population import Camp
from popl.support import InputError

_functions_by_name: WeakValueDictionary[str, RewardFunction] = WeakValueDictionary()


def reward_function(
    model: Any,
    by: str = "mean",
    *,
    quantile: float = 0.1,
    user: str | None = None,
    encoder: Any = None,
    name: str | None = None,
) -> RewardFunction:
    """Create a reward function for the `reward_funcs` of TRL's GRPO and RLOO trainers.

    Args:
        model: A crowd, a camp or its population, a personalized model, a DPL model, or the `People` of a crowd.
        by: "mean" or "fair", as for `Population.score`.
        quantile: The quantile of the fair score.
        user: For `People` only, the data set's column of user ids: by default "annotator". An unknown id gets the
            crowd's mean reward, and is counted in the function's `unknown_user_count`.
        encoder: For a model fitted on embeddings, the function that computes them from a list of texts.
        name: Its name in TRL's log. The default is `popl_mean` or `popl_fair`, or for a camp `popl_camp_1_mean`. While
            another reward function has that name, `_2`, `_3` and so on is appended.

    Returns:
        A function from `prompts` and `completions` to a list of rewards.
    """
    reward = TextReward(model, by, quantile, encoder)
    if user is not None and not reward.is_per_user:
        raise InputError(
            f"user={user!r} needs a reward for each user, but this model has one reward for everybody. "
            "Pass crowd.people(prefs) as the model, or omit user."
        )
    prefix = f"popl_{model.name.replace(' ', '_')}" if isinstance(model, Camp) else "popl"
    function = RewardFunction(reward, user or "annotator", name or _find_unused_name(f"{prefix}_{by}"))
    _functions_by_name[function.__name__] = function
    return function


class RewardFunction:
    """Not a torch module, of which TRL would read only the first output. Unlike a closure, it can be pickled."""

    def __init__(self, reward: TextReward, user_column: str, name: str) -> None:
        self._reward, self._user_column = reward, user_column
        self.__name__ = name  # TRL logs the reward under this name

    @property
    def unknown_user_count(self) -> int:
        """The number of completions so far whose user id was unknown."""
        return self._reward.unknown_user_count

    def __call__(self, prompts: Sequence[Any], completions: Sequence[Any], **columns: Any) -> list[float]:
        if len(prompts) != len(completions):
            raise InputError(f"There are {len(completions):,} completions but {len(prompts):,} prompts.")
        if not len(completions):
            return []
        samples = list(map(_create_sample, prompts, completions, self._get_users(columns, len(prompts)), strict=True))
        if self._reward.is_per_user and callable(log_metric := columns.get("log_metric")):
            fraction = sum(self._reward.find_unknown_users(samples)) / len(samples)
            log_metric(f"rewards/{self.__name__}/unknown_user_fraction", fraction)
        return self._reward.compute_scores(samples)

    def _get_users(self, columns: dict[str, Any], row_count: int) -> Sequence[Any]:
        if not self._reward.is_per_user:
            return [None] * row_count
        if (users := columns.get(self._user_column)) is None:
            raise InputError(f"The data set has no column {self._user_column!r}. Set user= to the column of user ids.")
        if isinstance(users, str) or len(users) != row_count:
            raise InputError(f"{self._user_column} must be a list with one id for each of {row_count:,} completions.")
        return users


def _find_unused_name(base_name: str) -> str:
    if base_name in _functions_by_name:
        gc.collect()  # a discarded trainer holds its reward functions in a reference cycle
    names = (f"{base_name}_{number}" if number > 1 else base_name for number in count(1))
    return next(name for name in names if name not in _functions_by_name)


def _create_sample(prompt: Any, completion: Any, user: Any) -> Sample:
    """With tools, a completion is several messages. The last is the reply, and the others extend the prompt."""
    if isinstance(completion, str):
        return Sample(normalize_prompt(prompt), completion, user)
    history = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    *tool_messages, last_message = completion
    reply = last_message.get("content") or ""
    if not isinstance(reply, str):
        reply = "\n".join(part.get("text") or "" for part in reply)
    return Sample(normalize_prompt([*history, *tool_messages]), reply, user)
