"""A task's quality, gates and measures for each text, from a judge model, from functions or from an evaluator."""

import json
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from multiprocessing.pool import ThreadPool
from typing import Any, Literal, NamedTuple

import numpy as np

from popl.language_models import Judge, LanguageModel, Passage, Query, Reader, Replies, Reply
from popl.qd._evaluator import Evaluation, Failure, call_evaluator, call_scorer
from popl.qd._store import ResponseCache
from popl.qd._task import Axis, Scorer, Task


@dataclass(frozen=True)
class Scores:
    """A measure is a number on a scale, or each category's probability."""

    quality: float
    gates: tuple[float, ...]
    measures: tuple[np.ndarray, ...]
    fluency: float | None = None
    feedback: str = ""


class _EvaluatorRequest(NamedTuple):
    text: str


class TaskScorer:
    """Computes all of a task's scores. `by_ratings` is for a judge model that gives no log-probabilities."""

    def __init__(
        self, task: Task, model: LanguageModel, *, writer: LanguageModel | None = None, by_ratings: bool = False
    ) -> None:
        self._task, self._judge = task, Judge(model, by_ratings)
        self._reader = writer if task.fluency and isinstance(writer, Reader) else None
        self._strict_query = _create_query(task.strict_question)
        self._quality_scorer = _create_query(task.quality, "rating" if task.rating else "yes")
        self._gate_scorers = [_create_query(gate) for gate in task.gates.values()]
        self._axis_scorers = [
            Query(axis.question, "category" if axis.is_categorical else "scale", axis.labels)
            if axis.question
            else axis.judge
            for axis in task.axes
        ]

    def score(self, texts: Mapping[int, str], cache: ResponseCache) -> dict[int, Scores | Failure]:
        """Score `texts`, which are keyed by id. The judge model does not read a text that the evaluator failed."""
        evaluations = self.run_evaluator(texts, cache)
        results: dict[int, Scores | Failure] = {
            text_id: result for text_id, result in evaluations.items() if isinstance(result, Failure)
        }
        texts = {text_id: text for text_id, text in texts.items() if text_id not in results}
        if not texts:
            return results
        scorers = [self._quality_scorer, self._strict_query, *self._gate_scorers, *self._axis_scorers]
        axes = [*[None] * (2 + len(self._gate_scorers)), *self._task.axes]
        answers = self._ask_judge(texts, [scorer for scorer in scorers if isinstance(scorer, Query)], cache)
        columns = [
            answers[scorer]
            if isinstance(scorer, Query)
            else call_scorer(scorer, list(texts.values()), axis)
            if scorer
            else [None] * len(texts)
            for scorer, axis in zip(scorers, axes, strict=True)
        ]
        fluencies: dict[int, float] = compute_fluencies(texts, self._reader, cache) if self._reader else {}
        for text_id, values in zip(texts, zip(*columns, strict=True), strict=True):
            results[text_id] = self._combine_values(values, evaluations.get(text_id), fluencies.get(text_id))
        return results

    def run_evaluator(self, texts: Mapping[int, str], cache: ResponseCache) -> dict[int, Any]:
        """Return each text's `Evaluation` or `Failure`. They are cached, so a resumed run does not repeat one."""

        def send_requests(requests: list[_EvaluatorRequest]) -> Replies:
            """Yield at most one group a second, since storing one costs more than a fast evaluator does."""
            replies, last_yield_time = {}, time.monotonic()
            # Unlike those of concurrent.futures, this pool's threads do not delay the exit after Ctrl-C.
            with ThreadPool(self._task.evaluator_concurrency) as pool:
                results = pool.imap(lambda request: call_evaluator(self._task, request.text), requests)
                for index, result in enumerate(results):
                    replies[index] = Reply(json.dumps(vars(result)))
                    if index == len(requests) - 1 or time.monotonic() > last_yield_time + 1:
                        yield replies
                        replies, last_yield_time = {}, time.monotonic()

        if self._task.evaluator is None:
            return {}
        replies = cache.fetch(send_requests, [(text_id, _EvaluatorRequest(text)) for text_id, text in texts.items()])
        return {
            text_id: (Failure if "reason" in (fields := json.loads(reply.text)) else Evaluation)(**fields)
            for text_id, reply in zip(texts, replies, strict=True)
        }

    def _ask_judge(
        self, texts: Mapping[int, str], queries: list[Query], cache: ResponseCache
    ) -> dict[Query, list[Any]]:
        """All requests go in one call, so that a local model reads each text once for all its questions."""
        requests = {
            (query, text_id): self._judge.create_requests(query, text)
            for query in queries
            for text_id, text in texts.items()
        }
        requests_with_ids = [(text_id, request) for (_, text_id), group in requests.items() for request in group]
        replies = iter(cache.fetch(self._judge.send_requests, requests_with_ids))
        answers: dict[Query, list[Any]] = {query: [] for query in queries}
        for (query, _), group in requests.items():
            group_replies = [next(replies) for _ in group]
            refusal = max(reply.refusal for reply in group_replies)
            answer = Failure("refused", refusal) if refusal else self._judge.parse_answer(query, group_replies)
            answers[query].append(answer)
        return answers

    def _combine_values(
        self, values: Sequence[Any], evaluation: Evaluation | None, fluency: float | None
    ) -> Scores | Failure:
        if failures := [value for value in values if isinstance(value, Failure)]:
            return failures[0]
        quality, strict_answer, *other_values = values
        evaluation = evaluation or Evaluation(quality)
        # A text that exploits one question seldom passes the other, so their geometric mean is harder to exploit.
        quality = evaluation.quality if strict_answer is None else math.sqrt(quality * strict_answer)
        gates, measures = other_values[: len(self._gate_scorers)], other_values[len(self._gate_scorers) :]
        measures = [
            _encode_measure(evaluation.measures.get(axis.name, measure), axis)
            for axis, measure in zip(self._task.axes, measures, strict=True)
        ]
        if not np.isfinite(np.concatenate([quality, *gates, *measures], axis=None)).all():
            return Failure("no verdict", evaluation.feedback)
        return Scores(float(quality), tuple(map(float, gates)), tuple(measures), fluency, evaluation.feedback)


def _create_query(scorer: str | Scorer | None, kind: Literal["yes", "rating"] = "yes") -> Query | Scorer | None:
    return Query(scorer, kind) if isinstance(scorer, str) else scorer


def _encode_measure(measure: Any, axis: Axis) -> np.ndarray:
    return np.eye(axis.count)[axis.labels.index(measure)] if isinstance(measure, str) else np.asarray(measure)


def compute_fluencies(
    texts: Mapping[int, str], reader: Reader, cache: ResponseCache, repeat_penalty: float = 2.0
) -> dict[int, float]:
    """Return each text's mean token log-probability under `reader`, which detects nonsense that a small judge accepts.

    A language model finds repetition likely, so a repeated token has at most its earlier log-probability, less
    `repeat_penalty` nats.
    """
    replies = cache.fetch(reader.read, [(text_id, Passage(text)) for text_id, text in texts.items()])
    fluencies = {}
    for text_id, reply in zip(texts, replies, strict=True):
        min_log_probs: dict[int, float] = {}
        total = 0.0
        for token, log_prob in zip(reply.tokens, reply.log_probs, strict=True):
            total -= repeat_penalty * (token in min_log_probs)
            min_log_probs[token] = min(min_log_probs.get(token, 0), log_prob)
            total += min_log_probs[token]
        fluencies[text_id] = total / len(reply.tokens)
    return fluencies
