"""AI feedback: the requests that ask a language model about a text, and its replies as numbers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Any, Literal

import numpy as np

from popl.language_models._interface import LanguageModel, Prompt, Question, Replies, Reply

_DIGITS = tuple("123456789")  # "10" starts with the same token as "1"
_RATING = re.compile(r"(?<![\d.])(10|[1-9])(\.\d+)?(?!\d)")
_SCALE_RESTATED = re.compile(r"\b1\s*(?:-|to|and)\s*10\b|(?:/|out of)\s*10\b")


@dataclass(frozen=True)
class Query:
    """A question about a text, and the form of its answer."""

    question: str
    kind: Literal["yes", "rating", "scale", "category"] = "yes"
    labels: tuple[str, ...] = ("no", "yes")


@dataclass(frozen=True)
class Judge:
    """Answers queries from `model`'s first-token log-probabilities or, with `by_ratings`, from its written ratings."""

    model: LanguageModel
    by_ratings: bool = False

    def create_requests(self, query: Query, text: str) -> list[Any]:
        """Return one `Prompt` or `Question` for each label order. A "yes" or "rating" query has one order."""
        create_request = _create_rating_prompt if self.by_ratings else self._create_question
        return [create_request(query, text, flip) for flip in _get_label_orders(query)]

    def send_requests(self, requests: Sequence[Any]) -> Replies:
        return self.model.write(requests) if self.by_ratings else self.model.weigh(requests)

    def parse_answer(self, query: Query, replies: Sequence[Reply]) -> Any:
        """Combine the replies to `create_requests` into a value from 0 to 1, or each category's probability.

        The result is NaN if the model gave no answer.
        """
        parse, combine = (
            (_parse_rating, _average_ratings) if self.by_ratings else (_parse_log_probs, _average_log_probs)
        )
        values = [parse(query, reply, flip) for reply, flip in zip(replies, _get_label_orders(query), strict=True)]
        return combine(query, np.array(values))

    def _create_question(self, query: Query, text: str, flip: bool) -> Question:
        """The question follows the text, which a causal model then reads only once."""
        opening = f"{text}\n\n{query.question}"
        if query.kind == "yes":
            # Told nothing of the form, a chat model starts with a preamble; small local ones answer at once.
            return Question(opening if self.model.is_local else f"{opening} Answer in one word.", query.labels)
        if query.kind == "rating":
            return Question(f"{opening} Answer with one digit, from 1 (worst) to 9 (best).", _DIGITS)
        labels = query.labels[::-1] if flip else query.labels
        if self.model.tells_apart(labels):
            return Question(f"{opening} Answer {_format_alternatives(labels)}.", labels)
        letters = tuple(ascii_uppercase[: len(labels)])
        options = "".join(f"\n{letter}. {label}" for letter, label in zip(letters, labels, strict=True))
        return Question(f"{opening}{options}\nAnswer with the letter alone.", letters)


def _get_label_orders(query: Query) -> tuple[bool, ...]:
    """A model favours a label for its position, so a prompt that lists labels is asked in both orders."""
    return (False, True) if query.kind in ("scale", "category") else (False,)


def _format_alternatives(labels: Sequence[str]) -> str:
    return f"{', '.join(labels[:-1])} or {labels[-1]}"


def _parse_log_probs(query: Query, reply: Reply, flip: bool) -> Any:
    size = len(_DIGITS if query.kind == "rating" else query.labels)
    return (reply.log_probs[::-1] if flip else reply.log_probs) or [np.nan] * size


def _average_log_probs(query: Query, readings: np.ndarray) -> Any:
    logits = readings.mean(axis=0)
    probabilities = np.exp(logits - logits.max())
    probabilities /= probabilities.sum()
    if query.kind == "rating":
        return probabilities @ np.linspace(0, 1, len(_DIGITS))
    return probabilities if query.kind == "category" else probabilities[1]


def _create_rating_prompt(query: Query, text: str, flip: bool) -> Prompt:
    labels = query.labels[::-1] if flip else query.labels
    if query.kind == "category":
        form = f"Answer {_format_alternatives(labels)}, and nothing else."
    else:
        low, high = ("worst", "best") if query.kind == "rating" else labels
        form = f"Answer with one number from 1 ({low}) to 10 ({high}), and nothing else."
    return Prompt(f"{text}\n\n{query.question} {form}", max_tokens=24, temperature=0)


def _parse_rating(query: Query, reply: Reply, flip: bool) -> Any:
    label_index = _find_first_label(query.labels, reply.text)
    if query.kind == "category":
        return np.full(len(query.labels), np.nan) if label_index is None else np.eye(len(query.labels))[label_index]
    if match := _RATING.search(_SCALE_RESTATED.sub("", reply.text)):
        fraction = min((float(match.group()) - 1) / 9, 1)
        return 1 - fraction if flip else fraction
    return np.nan if label_index is None or query.kind == "rating" else float(label_index)


def _find_first_label(labels: Sequence[str], answer: str) -> int | None:
    matches = [
        (match.start(), -len(label), index)
        for index, label in enumerate(labels)
        if (match := re.search(rf"(?<!\w){re.escape(label)}(?!\w)", answer, re.I))
    ]
    return min(matches)[2] if matches else None


def _average_ratings(query: Query, readings: np.ndarray) -> Any:
    answered = [reading for reading in readings if np.isfinite(reading).all()]
    return np.mean(answered, axis=0) if answered else readings[0]
