"""A model on an OpenAI-compatible server, with concurrent requests."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any

import openai

from popl.language_models._client import (
    OPENAI_URL,
    convert_error,
    create_client,
    normalize_url,
    read_api_key,
    sanitize_message,
)
from popl.language_models._interface import TOP_P, Prompt, Question, Replies, Reply
from popl.language_models._requests import PROBE, REQUEST_ERRORS, RequestSender
from popl.support import InputError, require_count

_log = logging.getLogger(__name__)


class ServerModel:
    """Uses chat completions or, for a model without a chat template, plain completions."""

    is_local = False

    def __init__(
        self,
        name: str | None,
        url: str,
        *,
        key_variable: str | None,
        concurrency: int,
        timeout: float,
        fields: Mapping[str, Any],
    ) -> None:
        require_count("concurrency", concurrency, maximum=1024)
        self._url, self._concurrency = normalize_url(url), concurrency
        self._key = read_api_key(self._url, key_variable)
        self._client = create_client(self._url, self._key, timeout)
        self.name, self._has_refused = name or self._find_model_name(), False
        self._working_request_types: set[type] = set()
        limit_field = "max_completion_tokens" if self._url == OPENAI_URL else "max_tokens"
        self._sender = RequestSender(self._client, self.name, fields, limit_field)

    @property
    def cache_identity(self) -> list[Any]:
        """What determines its replies, besides `name`."""
        return [self._url, dict(self._sender.user_fields)]

    @property
    def thinking_tokens(self) -> int:
        """The tokens that reasoning may add to each reply."""
        return self._sender.thinking_tokens if self._uses_chat else 0

    def tells_apart(self, labels: Sequence[str]) -> bool:
        return all(map(str.isascii, labels)) and len({label[:2].lower() for label in labels}) == len(labels)

    def gives_log_probs(self) -> bool:
        return self._top_token_count > 0

    def write(self, prompts: Sequence[Prompt]) -> Replies:
        return self._send_concurrently(self._send_prompt, prompts)

    def weigh(self, questions: Sequence[Question]) -> Replies:
        self.gives_log_probs()  # cached before the threads start
        return self._send_concurrently(self._send_question, questions)

    @contextmanager
    def _convert_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except (openai.OpenAIError, AttributeError, TypeError, ValueError) as error:  # the SDK validates no response
            raise convert_error(error, self._url, self._key) from None

    def _find_model_name(self) -> str:
        with self._convert_errors():
            names = [] if self._url == OPENAI_URL else [model.id for model in self._client.models.list().data]
        if len(names) != 1:
            listing = f" It has {', '.join(names[:10])}." if names else ""
            raise InputError(f"Name the model to use at {self._url}, with --writer or --judge.{listing}")
        return names[0]

    @cached_property
    def _uses_chat(self) -> bool:
        with self._convert_errors():
            try:
                self._sender.disable_thinking()
            except REQUEST_ERRORS as chat_error:
                try:
                    self._send(PROBE, 1, chat=False)
                except REQUEST_ERRORS:
                    raise chat_error from None
                return False
        if token_count := self._sender.thinking_tokens:
            _log.warning(
                f"Reasoning cannot be disabled for {self.name}, so a reply may take {token_count:,} more tokens."
            )
        return True

    @cached_property
    def _top_token_count(self) -> int:
        """The number of top log-probabilities that the server returns. Some refuse the request, and some ignore it."""
        chat = self._uses_chat
        with self._convert_errors():
            for count in () if self.thinking_tokens else (20, 5):  # the first token would be reasoning
                try:
                    if any(len(self._fetch_top_tokens(PROBE, count, chat=chat)[0]) > 1 for _ in range(2)):
                        return count
                    break
                except (*REQUEST_ERRORS, openai.PermissionDeniedError):
                    continue
        return 0

    def _send(self, text: str, max_tokens: int, *, chat: bool, **options: Any) -> tuple[Any, Reply]:
        """Return the first choice, or None, and the reply."""
        choice, reply, _ = self._sender.send(text, max_tokens, chat=chat, **options)
        if reply.refusal:  # the run file stores it, so it must hold neither the key nor the address
            refusal = sanitize_message(reply.refusal.replace(self._url, ""), self._key)
            reply = replace(reply, refusal=refusal or "refused")
            if not self._has_refused:
                self._has_refused = True
                _log.warning(f"{self.name} refused a request: {reply.refusal}. The other requests continue.")
        return choice, reply

    def _fetch_top_tokens(self, text: str, count: int, *, chat: bool) -> tuple[list[tuple[str, float]], Reply]:
        options: dict[str, Any] = {"logprobs": True, "top_logprobs": count} if chat else {"logprobs": count}
        text = text if chat else f"{text}\nAnswer:"
        choice, reply = self._send(text, 1, chat=chat, temperature=1, **options)
        log_probs = choice.logprobs.to_dict(warnings=False) if choice and choice.logprobs else {}
        if log_probs.get("content"):  # llama-server uses this shape for plain completions too
            top_tokens = [(top["token"], top["logprob"]) for top in log_probs["content"][0].get("top_logprobs") or ()]
        else:
            top_tokens = list(((log_probs.get("top_logprobs") or [None])[0] or {}).items())
        return [(token, log_prob) for token, log_prob in top_tokens if log_prob is not None], replace(reply, text="")

    def _send_prompt(self, prompt: Prompt, attempt: int) -> Reply:
        options: dict[str, Any] = {"temperature": prompt.temperature, "top_p": TOP_P, "seed": prompt.seed ^ attempt}
        if self._uses_chat:  # without `stop`, which could occur before the fenced block
            return self._send(prompt.instruction, prompt.max_tokens, chat=True, **options)[1]
        text = f"{prompt.instruction}\n{prompt.prefill or 'Answer:'}"
        reply = self._send(prompt.document or text, prompt.max_tokens, chat=False, stop=[prompt.stop], **options)[1]
        return reply if _is_empty(reply) else replace(reply, text=prompt.prefill + reply.text)

    def _send_question(self, question: Question, attempt: int) -> Reply:
        top_tokens, reply = self._fetch_top_tokens(question.text, self._top_token_count, chat=self._uses_chat)
        return replace(reply, log_probs=compute_label_log_probs(top_tokens, question.labels))

    def _send_with_retry[Request](self, send_request: Callable[[Request, int], Reply], request: Request) -> Reply:
        """Retry once after an empty reply."""
        with self._convert_errors():
            first = send_request(request, 0)
            if not _is_empty(first):
                return first
            second = send_request(request, 1)
        prompt_tokens, new_tokens = first.prompt_tokens + second.prompt_tokens, first.new_tokens + second.new_tokens
        return replace(second, prompt_tokens=prompt_tokens, new_tokens=new_tokens)

    def _send_concurrently[Request](
        self, send_request: Callable[[Request, int], Reply], requests: Sequence[Request]
    ) -> Replies:
        """A request starts only after an earlier reply has been yielded, so a crash loses at most `concurrency`.

        After a failure, no further request starts, and the replies to those in flight are still yielded.
        """
        _ = self._uses_chat  # cached before the threads start
        pending, pool = iter(enumerate(requests)), ThreadPoolExecutor(self._concurrency)
        running: dict[Future[Reply], int] = {}
        empty_replies: dict[int, Reply] = {}
        failure = None
        try:
            while True:
                for index, request in islice(pending, 0 if failure else self._concurrency - len(running)):
                    running[pool.submit(self._send_with_retry, send_request, request)] = index
                if not running:
                    break
                replies: dict[int, Reply] = {}
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    index = running.pop(future)
                    if future.exception():
                        failure = failure or future.exception()
                    else:
                        (empty_replies if _is_empty(future.result()) else replies)[index] = future.result()
                yield replies
        finally:
            pool.shutdown(wait=False)
        if failure:
            raise failure
        # Empty replies indicate a misconfiguration only if this type of request has never worked.
        if len(empty_replies) < len(requests):
            self._working_request_types.add(type(requests[0]))
        elif len(requests) >= 4 and type(requests[0]) not in self._working_request_types:
            raise InputError(
                f"{self.name} at {self._url} gives only empty replies, or none of the expected answers. "
                "If it is a reasoning model, disable reasoning with --request-field."
            )
        yield empty_replies


def _is_empty(reply: Reply) -> bool:
    return not (reply.text.strip() or reply.log_probs or reply.refusal)


def compute_label_log_probs(top_tokens: Sequence[tuple[str, float]], labels: Sequence[str]) -> list[float]:
    """Sum the probabilities of the `top_tokens` that start each label. The result is empty if none starts any label.

    A label without such a token gets the upper bound on its probability, which is more than zero.
    """
    probabilities = [0.0] * len(labels)
    for token, log_prob in top_tokens:
        prefix = token.strip(" \t\n*\"'.,\u2581\u0120").lower()
        matches = [index for index, label in enumerate(labels) if prefix and label.lower().startswith(prefix)]
        if len(matches) == 1 and (len(prefix) > 1 or len(labels[matches[0]]) == 1 or token.strip().isupper()):
            probabilities[matches[0]] += math.exp(min(log_prob, 0))
    if not any(probabilities):
        return []
    token_probabilities = [math.exp(min(log_prob, 0)) for _, log_prob in top_tokens]
    upper_bound = max(min(*token_probabilities, 1 - sum(token_probabilities)), 1e-9)
    return [math.log(probability or upper_bound) for probability in probabilities]
