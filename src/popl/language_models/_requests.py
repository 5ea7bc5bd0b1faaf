"""Sending one request in the form that the server accepts, which short probe requests determine."""

import re
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import openai

from popl.language_models._client import get_error_message
from popl.language_models._interface import Reply, escape_control_tokens

PROBE = "Is water wet? Answer yes or no."
REQUEST_ERRORS = openai.BadRequestError, openai.NotFoundError, openai.UnprocessableEntityError

_OPTIONAL_FIELDS = "temperature", "top_p", "seed"
# The statuses with which servers refuse a field, or a prompt that is filtered or too long.
_REFUSAL_STATUSES = 400, 403, 413, 422
_PROBE_TOKENS, _THINKING_TOKENS = 16, 4096
_OUT_OF_TOKENS = "output limit was reached"  # in OpenAI's 400, when reasoning uses all the tokens
_REASONING = re.compile(r"\A(?:.*</think>|\s*<think>.*)", re.S)  # some chat templates write the opening tag themselves
# A server's tokenizer is unknown. These are the control tokens of the common chat templates.
_CONTROL_TOKENS = re.compile(r"<[|\uff5c][^\s<>]{1,40}>|</?s>|<[be]os>|<(?:start|end)_of_turn>|\[/?INST\]")
# For Ollama and OpenAI; for vLLM, SGLang and llama-server; for OpenAI's models that have no "none".
_NO_THINKING_FIELDS: tuple[dict[str, Any], ...] = (
    {"reasoning_effort": "none"},
    {"chat_template_kwargs": {"enable_thinking": False, "thinking": False}},
    {"reasoning_effort": "minimal"},
)


class Completion(NamedTuple):
    choice: Any  # the first choice, or None
    reply: Reply  # without any reasoning
    has_reasoning: bool = False


@dataclass
class RequestSender:
    client: openai.OpenAI
    model: str
    user_fields: Mapping[str, Any]
    limit_field: str
    no_thinking_fields: Mapping[str, Any] = field(default_factory=dict)
    thinking_tokens: int = 0  # added to every limit, for a model whose reasoning cannot be disabled
    omitted_fields: set[str] = field(default_factory=set)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def send(self, text: str, max_tokens: int, *, chat: bool, **options: Any) -> Completion:
        """Send `text`. If the server refuses it, the same request with PROBE as its text shows why.

        If that probe succeeds, the text itself was refused, and the reply has a `refusal`. If it succeeds only without
        some optional fields, those are omitted from now on. Otherwise the error is raised.
        """
        options = {name: value for name, value in options.items() if name not in self.omitted_fields}
        try:
            return self._post(text, max_tokens, chat, options)
        except openai.APIStatusError as error:
            if error.status_code not in _REFUSAL_STATUSES:
                raise
            with self.lock:  # one thread probes at a time, and the others reuse what it finds
                if self.omitted_fields.isdisjoint(options):
                    if text != PROBE and self._accepts_options(max_tokens, chat, options):
                        return Completion(None, Reply(refusal=get_error_message(error) or str(error.status_code)))
                    self.omitted_fields |= self._find_refused_fields(max_tokens, chat, options)
            if self.omitted_fields.isdisjoint(options):
                raise
        return self.send(text, max_tokens, chat=chat, **options)

    def _find_refused_fields(self, max_tokens: int, chat: bool, options: dict[str, Any]) -> set[str]:
        """Add the optional fields one at a time, since some servers refuse only a combination."""
        accepted = {name: value for name, value in options.items() if name not in _OPTIONAL_FIELDS}
        if accepted == options or not self._accepts_options(max_tokens, chat, accepted):
            return set()
        for name in _OPTIONAL_FIELDS:
            if name in options and self._accepts_options(max_tokens, chat, accepted | {name: options[name]}):
                accepted[name] = options[name]
        return options.keys() - accepted.keys()

    def _accepts_options(self, max_tokens: int, chat: bool, options: dict[str, Any]) -> bool:
        try:
            self._post(PROBE, max_tokens, chat, options)
        except openai.APIStatusError as error:
            if error.status_code not in _REFUSAL_STATUSES:
                raise
            return False
        return True

    def _post(self, text: str, max_tokens: int, chat: bool, options: dict[str, Any]) -> Completion:
        limit_field = self.limit_field if chat else "max_tokens"
        body = {"model": self.model, limit_field: max_tokens + self.thinking_tokens, **options}
        body |= {**self.no_thinking_fields, **self.user_fields}
        content = escape_control_tokens(text, _CONTROL_TOKENS)
        body |= {"messages": [{"role": "user", "content": content}]} if chat else {"prompt": content}
        try:
            # The SDK's method for plain completions is deprecated, but servers of base models still need them.
            response: Any = self.client.post(
                "/chat/completions" if chat else "/completions",
                body=body,
                cast_to=openai.types.chat.ChatCompletion if chat else openai.types.Completion,
                options={"security": {"bearer_auth": True}},
            )
        except openai.BadRequestError as error:
            if _OUT_OF_TOKENS in error.message:
                return Completion(None, Reply("", True, (), len(text) // 4, body[limit_field]), has_reasoning=True)
            if not (chat and limit_field == "max_tokens" and "max_completion_tokens" in error.message):
                raise
            self.limit_field = "max_completion_tokens"
            return self._post(text, max_tokens, chat, options)
        return _parse_response(response, text, chat=chat)

    def disable_thinking(self) -> None:
        """Find the fields that make the model answer immediately or, if there are none, allow tokens for reasoning."""
        if _is_immediate(default := self.send(PROBE, _PROBE_TOKENS, chat=True)):
            return
        for fields in _NO_THINKING_FIELDS:
            if (completion := replace(self, no_thinking_fields=fields)._send_probe()) and _is_immediate(completion):
                self.no_thinking_fields = fields
                return
        completion = default if default.has_reasoning else replace(self, thinking_tokens=_THINKING_TOKENS)._send_probe()
        self.thinking_tokens = _THINKING_TOKENS if completion and completion.has_reasoning else 0

    def _send_probe(self) -> Completion | None:
        try:
            return self.send(PROBE, _PROBE_TOKENS, chat=True)
        except REQUEST_ERRORS:
            return None


def _is_immediate(completion: Completion) -> bool:
    """Reasoning that was cut off may have no tag yet, so a reply that was cut off must start with the answer."""
    reply = completion.reply
    return not completion.has_reasoning and (not reply.cut_off or bool(re.match(r"\W*(yes|no)\b", reply.text, re.I)))


def _parse_response(response: Any, prompt: str, *, chat: bool) -> Completion:
    choice, usage = response.choices[0] if response.choices else None, response.usage
    message, finish_reason = choice.message if choice and chat else None, getattr(choice, "finish_reason", None)
    content = str(getattr(message if chat else choice, "content" if chat else "text", None) or "")
    answer, tag_count = _REASONING.subn("", content)
    reasoning = getattr(message, "reasoning", None) or getattr(message, "reasoning_content", None)
    reasoning_tokens = getattr(getattr(usage, "completion_tokens_details", None), "reasoning_tokens", None)
    is_filtered = finish_reason == "content_filter"
    reply = Reply(
        answer,
        cut_off=finish_reason == "length",
        # Without counts from the server, estimates keep the token budget working.
        prompt_tokens=int(getattr(usage, "prompt_tokens", None) or len(prompt) // 4),
        new_tokens=int(getattr(usage, "completion_tokens", None) or len(content) // 4),
        refusal=str(getattr(message, "refusal", None) or "A content filter stopped the reply" * is_filtered),
    )
    return Completion(choice, reply, bool(tag_count or reasoning or reasoning_tokens))
