"""Select one of a model's rewards, and score replies with it. TRL, verl and the reward server share this code."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from popl.features.text import FunctionEncoder
from popl.population import Camp, People, Population, check_scoring
from popl.preferences import Content, ContentError, Items, build_prompt_series, parse_prompt
from popl.support import InputError, format_count

_log = logging.getLogger(__name__)

_STATISTICS = "mean", "fair"


class Sample(NamedTuple):
    prompt: Content  # from `normalize_prompt`
    reply: str  # always literal text, even if it resembles a transcript
    user: Any = None  # an annotator id, for a per-user reward


def normalize_prompt(prompt: Any) -> Content:
    """Parse a string, transcript or list of messages. Unlike in the readers, other rows have no influence."""
    try:
        return parse_prompt(prompt)
    except ContentError as error:
        if isinstance(prompt, str):  # it only resembles serialized messages
            return prompt
        raise InputError(f"The prompt is neither a string nor a list of messages: it {error}") from None


def unwrap_camp(model: Any) -> Any:
    """Return the population of a `Camp`, and any other model unchanged."""
    return model.population if isinstance(model, Camp) else model


class TextReward:
    """One reward of a fitted model, which bypasses the feature cache and counts unknown users."""

    def __init__(self, model: Any, by: str = "mean", quantile: float = 0.1, encoder: Any = None) -> None:
        check_scoring(by, quantile)
        self.is_per_user = isinstance(model, People)
        crowd = model.crowd if self.is_per_user else unwrap_camp(model)
        if (recipe := getattr(crowd, "recipe", None)) is None:
            raise InputError(f"Expected a reward model from popl.fit or popl.load, not {type(model).__name__}.")
        if self.is_per_user and by == "fair":
            raise InputError('by="fair" applies to a crowd, not to each user. Pass people.crowd, or use by="mean".')
        if not (recipe.reads_only_texts or recipe.vector_width):
            raise InputError("A trainer gives only prompts and replies, so the model must be fitted on texts alone.")
        if bool(recipe.vector_width) != (encoder is not None):
            raise InputError(
                "A model fitted on texts alone takes no encoder. One fitted on embeddings needs encoder= "
                "in reward_function, to compute them."
            )
        crowd = replace(crowd, recipe=recipe.without_cache())
        self._model = model.with_crowd(crowd) if self.is_per_user else crowd
        self._encoder = (
            None if encoder is None else FunctionEncoder.from_callable(encoder, recipe.vector_width).without_cache()
        )
        self._by, self._quantile = by, quantile
        self.sample_count = self.unknown_user_count = 0
        self._next_warning_count = 1

    def compute_scores(self, samples: Sequence[Sample]) -> list[float]:
        """Each sample's reward, which is independent of the other samples apart from rounding."""
        # A Series holds one kind of prompt, so scoring different kinds together would convert some of them.
        indices_by_kind: dict[type | None, list[int]] = defaultdict(list)
        for index, sample in enumerate(samples):
            indices_by_kind[type(sample.prompt) if sample.prompt else None].append(index)
        scores = np.empty(len(samples))
        for indices in indices_by_kind.values():
            scores[indices] = self._score_uniform_batch([samples[index] for index in indices])
        self._record_samples(samples)
        return scores.tolist()

    def warm_up(self) -> None:
        """Load the encoder and compile the kernels, without counting a sample."""
        self._score_uniform_batch([Sample("Hello?", "Hello.")])

    def find_unknown_users(self, samples: Sequence[Sample]) -> list[bool]:
        """For each sample, whether this reward is per-user but has no such user, and so gives the crowd's mean."""
        if not (self.is_per_user and samples):
            return [False] * len(samples)
        return (self._model.find_indices([sample.user for sample in samples]) < 0).tolist()

    def _score_uniform_batch(self, samples: Sequence[Sample]) -> np.ndarray:
        prompts, replies, users = zip(*samples, strict=True)
        texts = pl.Series(replies, dtype=pl.String)
        items = Items(texts=texts, prompts=build_prompt_series(prompts))
        if self._encoder:
            items = Items(vectors=self._encoder.encode(texts, items.prompts))
        if self.is_per_user:
            return self._model.score_each(items, users)
        return self._model.score(items, self._by, quantile=self._quantile)

    def _record_samples(self, samples: Sequence[Sample]) -> None:
        """Warn at the first unknown user, and again each time the count has grown tenfold."""
        is_unknown = self.find_unknown_users(samples)
        self.sample_count += len(samples)
        self.unknown_user_count += sum(is_unknown)
        if self.unknown_user_count >= self._next_warning_count:
            self._next_warning_count = 10 * self.unknown_user_count
            _log.warning(
                f"Unknown user ids, such as {samples[is_unknown.index(True)].user!r:.80}, got the crowd's mean reward "
                f"in {self.unknown_user_count:,} of {format_count(self.sample_count, 'sample')} so far."
            )


class UnknownRewardError(InputError):
    """The model has no reward of the requested name."""


class RewardSelector:
    """Names are `mean`, `fair`, `camp-1`, `camp-1:mean` and `camp-1:fair`, and for `People` also `user` and `user:ID`.

    `by` is the default reward, and the statistic of a camp whose name has none. `camp_count` is as in `camps`.
    """

    def __init__(self, model: Any, by: str = "mean", quantile: float = 0.1, camp_count: int | None = None) -> None:
        self.default_name = by
        crowd = model.crowd if isinstance(model, People) else model
        self.rewards = {name: TextReward(crowd, name, quantile) for name in (by, *_STATISTICS)}
        if isinstance(crowd, Population):
            for camp in crowd.camps().sides() if camp_count is None else crowd.camps(camp_count):
                name = camp.name.replace(" ", "-")
                rewards = {statistic: TextReward(camp.population, statistic, quantile) for statistic in _STATISTICS}
                self.rewards[name] = rewards[by]
                self.rewards |= {f"{name}:{statistic}": reward for statistic, reward in rewards.items()}
        elif camp_count is not None:
            raise InputError("A DPL model has no camps. Omit count.")
        if isinstance(model, People):
            self.rewards["user"] = TextReward(model)

    def select_reward(self, name: str) -> tuple[TextReward, str | None]:
        """The reward, and the user id if `name` has one."""
        prefix, _, user = name.partition(":")
        if prefix == "user":
            if "user" not in self.rewards:
                raise UnknownRewardError(
                    "Per-user rewards need a people file, but this model is a crowd. "
                    "Write one with crowd.people(prefs).save(path)."
                )
            return self.rewards["user"], user or None
        if (reward := self.rewards.get(name.replace(" ", "-"))) is None:
            raise UnknownRewardError(f"There is no reward {name!r:.80}. Use one of: {', '.join(self.rewards)}.")
        return reward, None
