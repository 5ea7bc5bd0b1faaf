"""The requests that a language model takes, and its replies."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

TOP_P = 0.95  # excludes the tail of the distribution, from which a small model samples nonsense


@dataclass(frozen=True)
class Prompt:
    """A request for one text. A model follows `instruction` or, if it can continue raw text, `document`.

    Attributes:
        instruction: A user message for a chat model.
        document: A few-shot prompt whose continuation is the text, or None.
        max_tokens: The limit on the reply's length.
        temperature: The sampling temperature.
        stop: Where a continuation of `document` or `prefill` ends.
        seed: The sampling seed.
        prefill: How the answer should start: an opening fence, and any text that `document` ends with. A model that
            continues either one prepends it to the reply.
        no_repeat_ngram_size: If not 0, a local model repeats no n-gram of this size, nor copies one from `document`.
    """

    instruction: str
    document: str | None = None
    max_tokens: int = 64
    temperature: float = 0.8
    stop: str = "\n"
    seed: int = 0
    prefill: str = ""
    no_repeat_ngram_size: int = 0


@dataclass(frozen=True)
class Question:
    """A request for the probabilities of a few answers.

    Attributes:
        text: A user message.
        labels: The possible answers.
    """

    text: str
    labels: tuple[str, ...]


@dataclass(frozen=True)
class Passage:
    """A request for the log-probability of each token of `text`."""

    text: str


@dataclass(frozen=True)
class Reply:
    """A model's reply to one request.

    Args:
        text: The answer to a `Prompt`.
        cut_off: Whether `max_tokens` ended it.
        log_probs: For a `Question`, the log-probability of each label.
        prompt_tokens: The number of input tokens.
        new_tokens: The number of output tokens.
        tokens: When fluency is measured, the token ids that `log_probs` belong to.
        refusal: The reason, if the model or a content filter refused this request.
    """

    text: str = ""
    cut_off: bool = False
    log_probs: Sequence[float] = ()
    prompt_tokens: int = 0
    new_tokens: int = 0
    tokens: Sequence[int] = ()
    refusal: str = ""


# Replies by the index of their request, in groups as they become ready. A run stores each group immediately.
Replies = Iterator[dict[int, Reply]]


class LanguageModel(Protocol):
    """The protocol of a writer or judge. A writer needs only `name`, `is_local` and `write`.

    Attributes:
        name: Identifies the model in a run file.
        is_local: Whether it runs in this process, where a reply may depend on the rest of its batch.
    """

    name: str
    is_local: bool

    def write(self, prompts: Sequence[Prompt]) -> Replies:
        """Generate texts.

        Args:
            prompts: `Prompt` objects.

        Returns:
            An iterator of dicts from an index in `prompts` to its `Reply`. A run stores each dict as it arrives.
        """

    def weigh(self, questions: Sequence[Question]) -> Replies:
        """Compute the log-probability that the answer starts with each label, summed over its spellings.

        Args:
            questions: `Question` objects.

        Returns:
            Replies with `log_probs`, grouped as for `write`.
        """

    def gives_log_probs(self) -> bool:
        """Check whether `weigh` works.

        Returns:
            False if the judge must instead be asked through `write` for ratings from 1 to 10.
        """

    def tells_apart(self, labels: Sequence[str]) -> bool:
        """Check whether an answer's first token identifies its label.

        Args:
            labels: The possible answers.

        Returns:
            False if the question must instead assign a letter to each label.
        """


@runtime_checkable
class Reader(Protocol):
    """A model that gives the token log-probabilities of an input text, which most servers do not."""

    def read(self, passages: Sequence[Passage]) -> Replies: ...


@runtime_checkable
class LocalCheckpoint(Protocol):
    """A model that `local_model` created, which has a tokenizer and can be loaded again from its name and revision."""

    exact: bool

    def resolve_revision(self) -> tuple[str, str]:
        """Return the full name, and the Hub commit or directory digest."""

    def count_tokens(self, text: str) -> int: ...

    def get_max_question_tokens(self) -> int:
        """Return the context length, less the chat template and the answer."""


def escape_control_tokens(text: str, pattern: re.Pattern[str]) -> str:
    """Insert a space into each match of `pattern`, so that it is tokenized as text and cannot end a chat turn."""
    return pattern.sub(lambda match: f"{match[0][0]} {match[0][1:]}", text)
