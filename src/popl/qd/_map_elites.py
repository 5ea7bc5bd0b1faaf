"""QDAIF's emitter: mutation operators on the archive's elites, and a bandit that chooses among them."""

import re
from collections import Counter, defaultdict, deque
from dataclasses import replace
from functools import cached_property
from itertools import chain

import numpy as np

from popl.qd._archive import get_sort_key
from popl.qd._emitters import Emitter, Plan
from popl.qd._keywords import Keywords, KeywordScorer, optimize_keywords, sample_keywords
from popl.qd._run import Cell, Text
from popl.qd._task import Task


class OperatorBandit:
    """Thompson sampling on each operator's gain in QD score per evaluation, over the last `window_size` evaluations.

    In units of the mean positive gain, an operator's total gain is modelled as a Poisson count. The prior on its rate
    is a gamma distribution, whose mean is its prior weight times the mean rate of all operators.
    """

    def __init__(self, window_size: int = 200) -> None:
        self._history: deque[tuple[str, float]] = deque(maxlen=window_size)

    def update(self, operator: str, gain: float) -> None:
        self._history.append((operator, gain))
        vars(self).pop("_statistics", None)

    @cached_property
    def _statistics(self) -> tuple[float, float, dict[str, list[float]]]:
        """The mean positive gain, the prior's number of evaluations, and each operator's gains."""
        positive_gains, gains = [gain for _, gain in self._history if gain > 0] or [1.0], defaultdict(list)
        for operator, gain in self._history:
            gains[operator].append(gain)
        return float(np.mean(positive_gains)), (len(self._history) + 1) / len(positive_gains), gains

    def choose_operator(self, prior_weights: dict[str, float], rng: np.random.Generator) -> str:
        unit, prior_count, gains = self._statistics

        def sample_rate(operator: str) -> float:
            operator_gains = gains[operator]
            return rng.gamma(prior_weights[operator] + sum(operator_gains) / unit) / (prior_count + len(operator_gains))

        return max(prior_weights, key=sample_rate)


class MapElites(Emitter):
    def __init__(self, task: Task, keyword_scorer: KeywordScorer | None = None) -> None:
        super().__init__(task, keyword_scorer)
        self._bandit, self._bin_counts = OperatorBandit(), [axis.count for axis in task.axes]
        self._max_offsets = np.array([1 if axis.is_categorical else np.inf for axis in task.axes])
        self._offspring_counts: Counter[int] = Counter()
        self._failures: deque[Text] = deque(maxlen=20)
        self._keywords: list[Keywords] | None = None
        self._operators = {
            "splice": self._plan_splice,
            "crossover": self._plan_crossover,
            "improve": self._plan_improvement,
            "repair": lambda elites, rng: Plan((_choose(self._list_failures(), rng),), is_rewrite=True),
            "near": self._plan_near,
            "aim": self._plan_aimed,
            "replace": self._plan_replacement,
            "rewrite": lambda elites, rng: Plan((_choose(elites, rng),), is_rewrite=True),
            "rewrite-to-target": lambda elites, rng: Plan((_choose(elites, rng),), True, self._sample_cell(rng)),
            "keywords": self._plan_keywords,
        }

    def observe(self, text: Text) -> None:
        if text.operator:
            previous_quality = self.archive.get_quality(text.cell) if text.cell in self.archive.cells else 0
            self._bandit.update(text.operator, max((text.quality or 0) - previous_quality, 0) * text.admitted)
        if text.text and text.feedback and text.quality is None and text.rejected != "refused":
            self._failures.append(text)
        self._offspring_counts.update(text.parents)
        self._keywords = None
        super().observe(text)

    def _mutate(self, rng: np.random.Generator) -> Plan:
        is_focused = bool(self.task.focus and rng.random() < self.task.focus)
        elites = self.archive.get_best_texts(2 * self.task.examples) if is_focused else self.archive.get_elites()
        operator: str = self.task.mutation or ("near" if self.task.is_prose else "adaptive")
        if operator in ("adaptive", "near") and is_focused and self._get_keywords(elites):
            operator = "keywords"
        elif operator == "adaptive":
            # A splice of prose would be rejected as a near-duplicate of its parent.
            weights = {"crossover": 1.0, "improve": 1.0} | ({} if self.task.is_prose else {"splice": 3.0})
            operator = self._bandit.choose_operator(weights | ({"repair": 0.5} if self._list_failures() else {}), rng)
        elif operator == "near" and not is_focused and self.task.aim and rng.random() < self.task.aim:
            operator = "aim"
        return replace(self._operators[operator](elites, rng), operator=operator)

    def _list_failures(self) -> list[Text]:
        """Return the recent texts that the evaluator failed, and that no prompt has used yet."""
        return [text for text in self._failures if not self._offspring_counts[text.id]]

    def _sample_cell(self, rng: np.random.Generator) -> Cell:
        return tuple(int(rng.integers(bin_count)) for bin_count in self._bin_counts)

    def _sample_target(self, rng: np.random.Generator) -> Cell:
        """Return the worst of three random cells, where an empty cell is worse than any filled one."""
        return min((self._sample_cell(rng) for _ in range(3)), key=self.archive.get_quality)

    def _compute_distances(self, texts: list[Text], cell: Cell | None) -> np.ndarray:
        """The Euclidean distances in bins from `cell`, where different categories are 1 apart."""
        cells = np.fromiter(chain.from_iterable(text.cell or () for text in texts), int).reshape(len(texts), -1)
        return np.sqrt(np.square(np.minimum(abs(cells - np.array(cell)), self._max_offsets)).sum(axis=1))

    def _sample_parents(self, elites: list[Text], target: Cell, count: int, rng: np.random.Generator) -> list[Text]:
        """Draw up to `count` elites with weight `r^2 / ((1 + d^3) * (1 + n))`.

        r is an elite's rank by quality from the worst, d is its distance from `target` less the nearest elite's, and n
        is the number of prompts that have used it.
        """
        qualities = np.array([elite.quality for elite in elites])
        ranks = np.sort(qualities).searchsorted(qualities, side="right")
        distances = self._compute_distances(elites, target)
        offspring_counts = np.array([self._offspring_counts.get(elite.id, 0) for elite in elites])
        return _sample(elites, ranks**2 / (1 + (distances - distances.min()) ** 3) / (1 + offspring_counts), count, rng)

    def _plan_crossover(self, elites: list[Text], rng: np.random.Generator) -> Plan:
        """Language model crossover (Meyerson and others 2023), with one example fewer than usual and the best last."""
        parents = self._sample_parents(elites, self._sample_target(rng), max(self.task.examples - 1, 1), rng)
        return Plan(tuple(sorted(parents, key=get_sort_key, reverse=True)))

    def _plan_splice(self, elites: list[Text], rng: np.random.Generator) -> Plan:
        """Keep at least half of one elite, up to some whitespace, and have the writer continue it beside the others."""
        parents = self._sample_parents(elites, self._sample_target(rng), self.task.examples, rng)
        source = parents[0].text
        ends = [match.start() for match in re.finditer(r"(?<=\S)\s", source) if match.start() >= len(source) / 2]
        return Plan(tuple(parents[::-1]), prefix=source[: _choose(ends, rng)] if ends else "")

    def _plan_improvement(self, elites: list[Text], rng: np.random.Generator) -> Plan:
        """Ask for a better version of one elite, and half of the time for one in the target cell."""
        target = self._sample_target(rng)
        return Plan(tuple(self._sample_parents(elites, target, 1, rng)), True, target if rng.random() < 0.5 else None)

    def _plan_near(self, elites: list[Text], rng: np.random.Generator) -> Plan:
        """LMX-Near: draw elites with weight 1 / (1 + d^3), where d is their distance from a random filled cell."""
        weights = 1 / (1 + self._compute_distances(elites, _choose(elites, rng).cell) ** 3)
        examples = _sample(elites, weights, self.task.examples, rng)
        seeds = self._sample_examples([seed for seed in self.seed_ids if self.texts[seed] not in examples], rng)
        return Plan((*seeds[: self.task.examples - len(examples)], *examples))

    def _plan_replacement(self, elites: list[Text], rng: np.random.Generator) -> Plan:
        """LMX-Replace: take an elite's parents, and replace one by a seed or by one of a cell's best three texts."""
        parent_ids = _choose(elites, rng).parents
        examples = [self.texts[text_id] for text_id in parent_ids] or [*self._sample_examples(self.seed_ids, rng)]
        pool = dict.fromkeys([*(self.texts[seed] for seed in self.seed_ids), *self.archive.get_elites(3)])
        if candidates := [text for text in pool if text not in examples]:
            index = rng.integers(len(examples)) if len(examples) == self.task.examples else len(examples)
            examples[index : index + 1] = [_choose(candidates, rng)]
        return Plan(tuple(examples))

    def _plan_aimed(self, elites: list[Text], rng: np.random.Generator) -> Plan:
        """Ask for a target cell. The examples are the nearest texts, labelled with their cells, the nearest last."""
        target, count = self._sample_target(rng), self.task.examples
        is_filled = target in self.archive.cells
        seeds = [self.texts[seed] for seed in self.seed_ids if seed < 0 and self.texts[seed].cell]
        pool = elites if is_filled else [*seeds, *elites]
        order = np.argsort(self._compute_distances(pool, target) + 1.5 * rng.random(len(pool)))
        candidates = [pool[index] for index in order]
        if is_filled:  # the cell has been reached, so the examples should demonstrate quality
            candidates = [*sorted(candidates[: 2 * count], key=get_sort_key), *seeds]
        # A small writer copies an opening that it sees twice, so a text that repeats one has the lowest priority.
        first_by_opening = {tuple(text.text.casefold().split()[:3]): text.id for text in reversed(candidates)}
        first_ids = set(first_by_opening.values())
        candidates.sort(key=lambda text: text.id not in first_ids)
        return Plan(tuple(candidates[:count][::-1]), target=target)

    def _get_keywords(self, best_texts: list[Text]) -> list[Keywords]:
        if self.keyword_scorer and self._keywords is None:
            other_texts = [text.text for text in self.texts.values() if not text.rejected]
            rng = np.random.default_rng(len(other_texts))
            self._keywords = optimize_keywords(
                [text.text for text in best_texts], other_texts, self.keyword_scorer, rng
            )
        return self._keywords or []

    def _plan_keywords(self, best_texts: list[Text], rng: np.random.Generator) -> Plan:
        """The examples include seeds, since with only the best texts the new ones shrink to their keywords."""
        examples = (*self._sample_examples(self.seed_ids, rng)[1:], _choose(best_texts, rng))
        sources = [*(text.text for text in examples), " ".join(_choose(self._get_keywords(best_texts), rng))]
        return Plan(examples, keywords=tuple(sample_keywords(source, rng) for source in sources))


def _choose[Item](items: list[Item], rng: np.random.Generator) -> Item:
    return items[rng.integers(len(items))]


def _sample(texts: list[Text], weights: np.ndarray, count: int, rng: np.random.Generator) -> list[Text]:
    indices = rng.choice(len(texts), min(count, len(texts)), replace=False, p=weights / weights.sum())
    return [texts[index] for index in indices]
