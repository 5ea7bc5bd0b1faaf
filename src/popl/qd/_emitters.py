"""Choosing the parents of the next prompt: the state that all methods share, and the baselines of the QDAIF paper."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from popl.qd._archive import Archive, get_sort_key
from popl.qd._keywords import Keywords, KeywordScorer
from popl.qd._run import Cell, Text
from popl.qd._task import Task


@dataclass(frozen=True)
class Plan:
    """`parents` are few-shot examples or, if `is_rewrite`, the one text to change. A zero-shot plan has none.

    `keywords` has a set of words for each parent, and then one for the new text. `prefix` is the start of the last
    parent, which the new text must keep.
    """

    parents: tuple[Text, ...] = ()
    is_rewrite: bool = False
    target: Cell | None = None
    keywords: tuple[Keywords, ...] = ()
    prefix: str = ""
    operator: str | None = None


class Emitter:
    """Its state depends only on the texts that it has observed, so replaying a run file restores it.

    This base class is the shuffled few-shot baseline, whose examples are a random sample of the seeds.
    """

    def __init__(self, task: Task, keyword_scorer: KeywordScorer | None = None) -> None:
        self.task, self.keyword_scorer = task, keyword_scorer
        self.archive = Archive(task.depth)
        self.seed_ids = [-1 - index for index in range(len(task.seeds))]
        self.texts = {text_id: Text(text_id, seed) for text_id, seed in zip(self.seed_ids, task.seeds, strict=True)}
        self.pool = list(self.seed_ids)

    def observe(self, text: Text) -> None:
        self.texts[text.id] = text
        if text.cell is None:
            return
        self.archive.add(text)
        if not self.task.seeds and not text.parents and len(self.seed_ids) < 10:
            self.seed_ids.append(text.id)  # a task without seeds adopts its first zero-shot texts
        self._update_pool(text)

    def create_plan(self, text_id: int, rng: np.random.Generator) -> Plan:
        if text_id >= self.task.initial and self.archive.cells:
            return self._mutate(rng)
        return Plan(self._sample_examples(self.seed_ids, rng))

    def _sample_examples(self, text_ids: Sequence[int], rng: np.random.Generator) -> tuple[Text, ...]:
        indices = rng.choice(len(text_ids), min(self.task.examples, len(text_ids)), replace=False)
        return tuple(self.texts[text_ids[index]] for index in indices)

    def _update_pool(self, text: Text) -> None:
        """Called for each text that was not rejected."""

    def _mutate(self, rng: np.random.Generator) -> Plan:
        return Plan(self._sample_examples(self.seed_ids, rng))


class FixedFewShot(Emitter):
    def _mutate(self, rng: np.random.Generator) -> Plan:
        return Plan(tuple(self.texts[text_id] for text_id in self.seed_ids[: self.task.examples]))


class RandomSearch(Emitter):
    """Every text joins the pool of examples."""

    def _update_pool(self, text: Text) -> None:
        self.pool.append(text.id)

    def _mutate(self, rng: np.random.Generator) -> Plan:
        return Plan(self._sample_examples(self.pool, rng))


class QualityOnly(RandomSearch):
    """The pool holds the best 100 texts. The seeds leave it first."""

    def _update_pool(self, text: Text) -> None:
        self.pool.append(text.id)
        self.pool.sort(key=lambda text_id: get_sort_key(self.texts[text_id]) if text_id >= 0 else np.inf)
        del self.pool[100:]


class NoveltySearch(RandomSearch):
    """A text joins the pool if its mean distance in measure space to the 15 nearest members exceeds a threshold.

    The threshold rises by 5% after 3 consecutive texts have joined, and falls by 5% after 21 have not.
    """

    _threshold, _streak = 0.05, 0

    def _update_pool(self, text: Text) -> None:
        distances = sorted(_compute_distance(text, self.texts[text_id]) for text_id in self.pool if text_id >= 0)
        if not distances or np.mean(distances[:15]) > self._threshold:
            self.pool.append(text.id)
            self._streak = max(self._streak, 0) + 1
        else:
            self._streak = min(self._streak, 0) - 1
        if self._streak in (3, -21):
            self._threshold *= 1.05 if self._streak > 0 else 0.95
            self._streak = 0


def _compute_distance(first: Text, second: Text) -> float:
    """The Euclidean distance between two texts' measures, where different categories are 1 apart."""
    pairs = zip(first.measures, second.measures, strict=True)
    return sum((a != b if isinstance(a, str) or isinstance(b, str) else a - b) ** 2 for a, b in pairs) ** 0.5
