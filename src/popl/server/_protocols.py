"""The limits and the JSON bodies of the rerank API of Cohere and vLLM, and of OpenRLHF's remote reward."""

import uuid
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field
from starlette.exceptions import HTTPException

from popl.integrations import Sample, normalize_prompt
from popl.server._chat_templates import split_query
from popl.support import InputError

_STRING_OVERHEAD = 64  # characters charged for each text and message, so that empty ones also count


@dataclass(frozen=True, kw_only=True)
class ServerLimits:
    max_body_bytes: int = 16 * 2**20
    max_texts: int = 4096  # in one request
    max_rate: float = 5000  # requests each second, from all callers together
    burst_seconds: float = 10  # a burst may have this many seconds of requests at `max_rate`
    max_connections: int = 16_384
    max_text_characters: int = 1_000_000  # of one reply with its prompt
    body_timeout: float = 60  # seconds

    @property
    def max_burst(self) -> int:
        return max(int(self.burst_seconds * self.max_rate), 1)

    @property
    def max_request_characters(self) -> int:
        """A rerank request repeats its query for each document, so its body size does not bound this."""
        return 4 * self.max_body_bytes

    @property
    def max_queue_characters(self) -> int:
        return 8 * self.max_request_characters

    def check_text_count(self, text_count: int) -> None:
        if text_count > self.max_texts:
            raise HTTPException(413, f"The request has {text_count:,} texts; --max-texts is {self.max_texts:,}.")

    def check_text_length(self, length: int) -> None:
        if length > self.max_text_characters:
            raise HTTPException(413, f"A text and its prompt exceed {self.max_text_characters:,} characters.")

    def measure_samples(self, samples: Sequence[Sample]) -> int:
        """The total characters of `samples`. Raises HTTPException at the first limit that they exceed."""
        total = 0
        for prompt, reply, _ in samples:
            strings = [prompt] if isinstance(prompt, str) else [role + content for role, content in prompt]
            self.check_text_length(length := sum(len(text) + _STRING_OVERHEAD for text in [*strings, reply]))
            if (total := total + length) > self.max_request_characters:
                raise HTTPException(
                    413, f"The texts, each with its prompt, exceed {self.max_request_characters:,} characters in all."
                )
        return total


# Without fail_fast, a long list of invalid elements would build an error for each.
type Array[Element] = Annotated[list[Element], Field(fail_fast=True)]


class Scores(NamedTuple):
    reward_name: str
    samples: list[Sample]
    values: list[float]
    is_unknown_user: list[bool] | None  # None unless the reward is per-user


class ScoringRequest(BaseModel, ABC):
    """Other fields are ignored, since each client library adds some."""

    model_config = ConfigDict(strict=True)

    model: str | None = None  # the reward's name

    @abstractmethod
    def check_limits(self, limits: ServerLimits) -> None:
        """Refuse an oversized request before `create_samples` parses its prompts."""

    @abstractmethod
    def create_samples(self) -> list[Sample]: ...

    @abstractmethod
    def get_users(self) -> list[Any]:
        """Each text's user id, for the reward `user`."""

    @abstractmethod
    def format_response(self, scores: Scores) -> dict[str, Any]: ...


class RerankRequest(ScoringRequest):
    query: str | Array[dict[str, Any]]
    documents: Array[str | dict[str, Any]]
    top_n: int | None = Field(None, ge=0)  # vLLM's default, 0, means all
    rank_fields: Array[str] | None = Field(None, max_length=64)
    return_documents: bool | None = None

    def check_limits(self, limits: ServerLimits) -> None:
        limits.check_text_count(len(self.documents))
        limits.check_text_length(len(self.query))

    def create_samples(self) -> list[Sample]:
        prompt = normalize_prompt(self.query)
        return [Sample(prompt, self._get_text(index)) for index in range(len(self.documents))]

    def get_users(self) -> list[Any]:
        raise InputError('A rerank request names its user in model, as in "user:ann".')

    def format_response(self, scores: Scores) -> dict[str, Any]:
        indices = sorted(range(len(scores.values)), key=lambda index: -scores.values[index])[: self.top_n or None]
        results: list[dict[str, Any]] = [{"index": index, "relevance_score": scores.values[index]} for index in indices]
        if self.return_documents is not False:
            for result, index in zip(results, indices, strict=True):
                fields = document if isinstance(document := self.documents[index], dict) else {}
                result["document"] = {"text": scores.samples[index].reply} | fields
        is_unknown_user = any(scores.is_unknown_user or ())
        warnings = ["The user id is unknown, so these are the crowd's mean rewards."] if is_unknown_user else []
        return {
            "id": f"rerank-{uuid.uuid4().hex}",
            "model": scores.reward_name,
            "usage": {"text_count": len(scores.values)},
            "meta": {"warnings": warnings},
            "results": results,
        }

    def _get_text(self, index: int) -> str:
        if isinstance(document := self.documents[index], str):
            return document
        names = dict.fromkeys(self.rank_fields or ["text"])
        for name in names:
            if not isinstance(document.get(name), str):
                raise InputError(f"documents[{index}] is an object without a string field {name!r:.80}.")
        return "\n".join(document[name] for name in names)


class RemoteRewardRequest(ScoringRequest):
    query: Array[str]
    prompts: Array[str] | None = None
    labels: list[Any] | None = None

    def check_limits(self, limits: ServerLimits) -> None:
        limits.check_text_count(len(self.query))
        limits.check_text_length(max(map(len, self.query + (self.prompts or [])), default=0))

    def create_samples(self) -> list[Sample]:
        prompts = [None] * len(self.query) if self.prompts is None else self.prompts
        if len(prompts) != len(self.query):
            raise InputError(f"query has {len(self.query):,} entries, but prompts has {len(prompts):,}.")
        return [Sample(*split_query(query, prompt)) for query, prompt in zip(self.query, prompts, strict=True)]

    def get_users(self) -> list[Any]:
        labels = self.labels or []
        # OpenRLHF sends "" if it has no label column.
        if len(labels) != len(self.query) or any(label == "" or isinstance(label, list | dict) for label in labels):
            raise InputError("The reward user needs one user id in labels for each query. Set OpenRLHF's label_key.")
        return labels

    def format_response(self, scores: Scores) -> dict[str, Any]:
        logs = {} if scores.is_unknown_user is None else {"unknown_user": list(map(float, scores.is_unknown_user))}
        return {"rewards": scores.values, "scores": scores.values, "extra_logs": logs}
