"""A task: what to write, how to score it, and the axes of the archive."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, model_validator

MAX_CELL_COUNT = 100_000
# The lower half of the inner edges in Bradley and others (2023), by the number of bins.
_PAPER_EDGES = {20: (0.005, 0.01, 0.015, 0.02, 0.03, 0.04, 0.05, 0.1, 0.2), 10: (0.005, 0.02, 0.05, 0.2)}

ShortText = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=10_000)]
LongText = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100_000)]
Scorer = Callable[..., Any]


@dataclass(frozen=True)
class Batched:
    """Wraps a function that scores many texts in one call, for use as `quality`, a gate or an axis's `judge`.

    Args:
        judge: Takes a list of texts, and returns one value for each.
    """

    judge: Callable[[list[str]], Sequence[Any] | Any]

    def __call__(self, text: str) -> Any:
        return self.judge([text])[0]


class _StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Axis(_StrictModel):
    """A measure in which the texts should differ. Without `question` or `judge`, the task's evaluator returns it.

    Args:
        name: Shown in prompts and reports. It is also the key in an evaluator's `measures`.
        question: What to ask the judge model about each text.
        judge: A function from a text to a number or, for categories, to one of `labels`.
        labels: The low and high ends of a scale, or three to twelve categories.
        categorical: Treat two labels as categories.
        bins: The number of bins on a scale. The default is 10.
        edges: The inner bin edges, or "paper". By default they span the seeds and the first batch of texts.
    """

    name: ShortText
    question: ShortText | None = None
    judge: Scorer | None = None
    labels: tuple[ShortText, ...] = Field(default=(), max_length=12)
    categorical: bool = False
    bins: int | None = Field(default=None, ge=2, le=1000)
    edges: tuple[float, ...] | Literal["paper"] | None = None

    @model_validator(mode="after")
    def _validate(self) -> Self:
        if self.question and self.judge:
            raise ValueError("give either question or judge, not both")
        if len({label.casefold() for label in self.labels}) < len(self.labels):
            raise ValueError("labels must all differ")
        if len(self.labels) < 2 and (self.labels or self.question or self.categorical):
            raise ValueError("labels needs at least two")
        if self.is_categorical and (self.edges is not None or self.bins not in (None, len(self.labels))):
            raise ValueError("bins and edges are for a scale with two labels; categories have one bin each")
        if self.edges == "paper" and self.count not in _PAPER_EDGES:
            raise ValueError('edges = "paper" needs bins = 10 or bins = 20')
        if isinstance(self.edges, tuple):
            bounded_edges = (0, *self.edges, 1) if self.question else self.edges
            if not self.edges or any(low >= high for low, high in pairwise(bounded_edges)):
                raise ValueError("edges must increase, and for a question lie between 0 and 1")
            if self.bins not in (None, self.count):
                raise ValueError(f"these edges make {self.count} bins, but bins is {self.bins}")
        return self

    @property
    def is_categorical(self) -> bool:
        return self.categorical or len(self.labels) > 2

    @property
    def is_from_evaluator(self) -> bool:
        return self.question is None and self.judge is None

    @property
    def count(self) -> int:
        if self.is_categorical:
            return len(self.labels)
        return len(self.edges) + 1 if isinstance(self.edges, tuple) else self.bins or 10

    @property
    def fixed_edges(self) -> tuple[float, ...]:
        if self.edges == "paper":
            lower_edges = _PAPER_EDGES[self.count]
            return (*lower_edges, 0.5, *(round(1 - edge, 3) for edge in reversed(lower_edges)))
        return self.edges or ()


class Task(_StrictModel):
    """What `explore` writes, and how it scores each text. It needs either `quality` or `evaluator`.

    Args:
        write: What to write, as a noun phrase.
        quality: A yes/no question for the judge model, or a function from a text to a number of at least 0.
        evaluator: A function from a text to an `Evaluation`. If it raises or times out, that text is rejected.
        evaluator_timeout: The seconds that one call of `evaluator` may take.
        evaluator_concurrency: The number of calls of `evaluator` that may run at the same time, on threads.
        axes: The `Axis` objects that span the archive.
        seeds: Example texts, which start the search and never become elites.
        instructions: A description of the problem, which opens every prompt.
        format: "prose", or a language such as "python" or "json". It is prose by default only if `quality` is a
            question, or with a crowd.
        rating: `quality` asks for a rating from 1 to 9.
        fluency: Multiply quality by a factor for the text's likelihood under a local writer.
        strict: Also ask whether the text is what `write` describes, and penalize overlap with other cells' elites.
        gates: By reason for rejection, a yes/no question or a predicate that each text must pass.
        mutation: "adaptive", which learns which operators work, or "near", "replace", "rewrite" or "rewrite-to-target".
            The default is "near" for prose, and otherwise "adaptive".
        aim: With the mutation "near", the fraction of prompts that ask for a target cell.
        focus: The fraction of prompts that use only the best texts. The default is 0, or 0.5 with a crowd.
        initial: The number of evaluations whose prompts use only the seeds.
        examples: The number of texts in a few-shot prompt.
        depth: The number of texts that each cell holds.
        max_tokens: The writer's limit for one text. With an evaluator or a language as `format`, the default is 1,024.
        temperature: The writer's sampling temperature.
        multiline: A text may have several lines. With an evaluator or a language as `format`, the default is True.
        prompt: What the texts answer, for a crowd that was fitted with prompts.
    """

    write: ShortText
    quality: ShortText | Scorer | None = None
    evaluator: Scorer | None = None
    evaluator_timeout: float = Field(default=60, gt=0, le=1_000_000)
    evaluator_concurrency: int = Field(default=1, ge=1, le=1024)
    axes: tuple[Axis, ...] = Field(default=(), max_length=16)
    seeds: tuple[LongText, ...] = Field(default=(), max_length=200)
    instructions: LongText | None = None
    format: Annotated[str, StringConstraints(to_lower=True, pattern=r"^[\w+#.-]{1,32}$")] | None = None
    rating: bool = False
    fluency: bool = False
    strict: bool = False
    gates: dict[ShortText, ShortText | Scorer] = Field(default={}, max_length=16)
    mutation: Literal["adaptive", "near", "replace", "rewrite", "rewrite-to-target"] | None = None
    aim: float = Field(default=0.8, ge=0, le=1)
    focus: float | None = Field(default=None, ge=0, le=1)
    initial: int = Field(default=20, ge=1)
    examples: int = Field(default=3, ge=1, le=20)
    depth: int = Field(default=100, ge=1)
    max_tokens: int = Field(default=80, ge=1, le=65_536)
    temperature: float = Field(default=0.8, ge=0.01, le=2)
    multiline: bool = False
    prompt: ShortText | None = None

    @model_validator(mode="before")
    @classmethod
    def _set_code_defaults(cls, fields: Any) -> Any:
        is_code = isinstance(fields, dict) and is_code_task(fields)
        return {"multiline": True, "max_tokens": 1024} | fields if is_code else fields

    @model_validator(mode="after")
    def _validate(self) -> Self:
        if self.quality is None and self.evaluator is None:
            raise ValueError("the key quality is missing. Give a question, or give an evaluator with --evaluator")
        if self.quality is not None and self.evaluator is not None:
            raise ValueError("give either quality or an evaluator, not both. A question can be one of the gates")
        for axis in self.axes:
            if axis.is_from_evaluator and self.evaluator is None:
                raise ValueError(f"axes: {axis.name} needs a question, a judge, or an evaluator that measures it")
        if len({axis.name for axis in self.axes}) < len(self.axes):
            raise ValueError("axes: the names must all differ")
        if (cell_count := math.prod(axis.count for axis in self.axes)) > MAX_CELL_COUNT:
            raise ValueError(f"axes: the archive would have {cell_count:,} cells, and the limit is {MAX_CELL_COUNT:,}")
        return self

    @property
    def is_prose(self) -> bool:
        """Prose has a word limit in its prompts, and filters against the texts that fool a judge model."""
        return self.format == "prose" if self.format else isinstance(self.quality, str)

    @property
    def subject(self) -> str:
        """`write` without its article, to follow "another" or "one"."""
        return re.sub(r"^(write\s+)?((an?|one)\s+)?", "", " ".join(self.write.split()), flags=re.I).rstrip(".:")

    @property
    def strict_question(self) -> str | None:
        return f"Is this {self.write.strip().rstrip('.')}?" if self.strict and isinstance(self.quality, str) else None

    @property
    def questions(self) -> list[str]:
        scorers = self.quality, self.strict_question, *self.gates.values(), *(axis.question for axis in self.axes)
        return [scorer for scorer in scorers if isinstance(scorer, str)]

    def serialize(self) -> dict[str, Any]:
        """Return JSON data, with "<name>" for each function. The field names are keys of the run file."""
        return _serialize(self)


def is_code_task(fields: dict[str, Any]) -> bool:
    """Whether these `fields` ask for code. If `quality` is a function, a task may be neither code nor prose."""
    return str(fields["format"]).lower() != "prose" if fields.get("format") else bool(fields.get("evaluator"))


def _serialize(value: Any) -> Any:
    if isinstance(value, BaseModel | dict):
        return {key: _serialize(part) for key, part in dict(value).items()}
    if isinstance(value, tuple):
        return [_serialize(part) for part in value]
    if isinstance(value, Batched):
        return _serialize(value.judge)
    return f"<{getattr(value, '__name__', type(value).__name__)}>" if callable(value) else value
