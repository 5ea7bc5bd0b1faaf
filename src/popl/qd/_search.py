"""The search loop: plan a batch of texts, generate them, score them, and commit them to the run file."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from pydantic import TypeAdapter

from popl.language_models import LanguageModel, Prompt
from popl.qd._calibration import Calibration, find_constant_axes, fit_calibration
from popl.qd._emitters import Emitter, Plan
from popl.qd._evaluator import Failure
from popl.qd._filters import DuplicateFilter, FilterReason, ProseFilter, compute_originality
from popl.qd._prompts import build_prompt, extract_text
from popl.qd._run import Run, Text
from popl.qd._scoring import Scores, TaskScorer
from popl.qd._store import ResponseCache, Store
from popl.support import escape_controls

_log = logging.getLogger(__name__)


class _Request(NamedTuple):
    text_id: int
    plan: Plan
    prompt: Prompt


class Search:
    """Each batch is planned from the archive at its start, and each text has a separate random stream.

    A resumed run therefore repeats the same requests, and finds the replies that it already has in the cache.
    """

    def __init__(
        self,
        emitter: Emitter,
        text_filter: DuplicateFilter | ProseFilter,
        store: Store,
        run: Run,
        writer: LanguageModel,
        judge: LanguageModel,
    ) -> None:
        self._task, self._emitter, self._filter = emitter.task, emitter, text_filter
        self._store, self._run, self._writer, self._judge = store, run, writer, judge
        self._seeds = {-1 - index: seed for index, seed in enumerate(self._task.seeds)}
        self._scored_seeds = TypeAdapter(list[Text]).validate_python(store.get_fact("placed_seeds", []))
        self._by_ratings: bool | None = store.get_fact("by_ratings")
        thresholds, mean_fluency = store.get_fact("floors"), store.get_fact("fluency", 0)
        self._calibration = None if thresholds is None else Calibration(run.axes, tuple(thresholds), mean_fluency)
        self._token_count = store.get_fact("setup_tokens", 0)
        self._token_count += sum(text.prompt_tokens + text.new_tokens for text in run.texts)

    def run(self, max_evaluations: int, max_tokens: int | None, advance: Callable[[int, str], None]) -> None:
        texts, batch_size = self._run.texts, self._run.settings["batch"]
        if len(texts) >= max_evaluations:
            return
        self._evaluate_seeds()
        # A local model's rounding depends on its batch. Completing each batch makes texts independent of the budget.
        completes_batches = max_tokens is None and self._writer.is_local and self._judge.is_local
        for start in range(0, max_evaluations, batch_size):
            # The seeds have had scores since the batch that filled the first cell.
            if self._emitter.archive.cells:
                self._emitter.texts |= {
                    seed.id: replace(seed, text=self._seeds[seed.id]) for seed in self._scored_seeds
                }
            end = start + batch_size if completes_batches else min(start + batch_size, max_evaluations)
            requests = [self._create_request(text_id) for text_id in range(max(start, len(texts)), end)]
            self._replay(texts[start : start + batch_size])
            advance(len(texts[start : start + batch_size]), self._format_status())
            while requests and len(texts) < max_evaluations:
                count = len(requests) if max_tokens is None else self._count_within_budget(requests, max_tokens)
                if not count:
                    _log.info(f"Stopped at {len(texts):,} evaluations: one more might exceed {max_tokens:,} tokens.")
                    return
                committed_count = self._evaluate(requests[:count], max_evaluations - len(texts))
                requests = requests[count:]
                advance(committed_count, self._format_status())

    def _evaluate_seeds(self) -> None:
        """Run the evaluator on the seeds before any text is written, so that the first prompts have its feedback."""
        if (stored_feedback := self._store.get_fact("seed_feedback")) is None:
            results = TaskScorer(self._task, self._judge).run_evaluator(self._seeds, ResponseCache(self._store))
            if results and all(isinstance(result, Failure) for result in results.values()):
                _log.warning(f"The evaluator fails on every seed: {escape_controls(results[-1].feedback)}")
            stored_feedback = [result.feedback for result in results.values()]
            self._store.commit(facts={"seed_feedback": stored_feedback})
        for (text_id, seed), feedback in zip(self._seeds.items(), stored_feedback, strict=False):
            self._emitter.texts[text_id] = Text(text_id, seed, feedback=feedback)

    def _replay(self, texts: Sequence[Text]) -> None:
        for text in texts:
            self._emitter.observe(text)
            if text.text and text.rejected not in FilterReason:
                self._filter.add(text.text)

    def _format_status(self) -> str:
        archive = self._emitter.archive
        return f"Coverage {len(archive.cells) / self._run.cell_count:.0%}, QD score {archive.qd_score:.2f}"

    def _create_request(self, text_id: int) -> _Request:
        rng = np.random.default_rng([self._run.settings["seed"], text_id])
        seed = int(rng.integers(2**31))
        plan = self._emitter.create_plan(text_id, rng)
        axes = self._calibration.axes if self._calibration else self._run.axes
        return _Request(text_id, plan, build_prompt(self._task, plan, axes, seed))

    def _count_within_budget(self, requests: Sequence[_Request], max_tokens: int) -> int:
        """Return how many of `requests` fit in the remaining tokens if every reply has its maximum length."""
        task = self._task

        def estimate_tokens(text: str) -> float:
            """A high estimate: 3 bytes a token, and 80 tokens for a chat template and the answer's format."""
            return len(text.encode()) / 3 + 80

        questions = task.questions + [axis.question for axis in task.axes if axis.question]  # axes are asked twice
        scoring_cost = sum(map(estimate_tokens, questions)) + (len(questions) + task.fluency) * task.max_tokens
        scoring_cost += len(questions) * getattr(self._judge, "thinking_tokens", 0)
        reply_cost = task.max_tokens + getattr(self._writer, "thinking_tokens", 0) + scoring_cost
        setup_cost = 0 if self._calibration else len(task.seeds) * scoring_cost
        prompts = [max(request.prompt.instruction, request.prompt.document or "", key=len) for request in requests]
        costs = [estimate_tokens(prompt) + reply_cost for prompt in prompts]
        return int(np.searchsorted(setup_cost + np.cumsum(costs), max_tokens - self._token_count, side="right"))

    def _create_scorer(self) -> TaskScorer:
        if self._by_ratings is None:
            self._by_ratings = bool(self._task.questions) and not self._judge.gives_log_probs()
            self._store.commit(facts={"by_ratings": self._by_ratings})
            if self._by_ratings:
                _log.warning(
                    f"{self._judge.name} gives no log-probabilities, so it is asked for ratings from 1 to 10. "
                    "They are coarser: expect ties, and empty bins on a fine axis."
                )
        return TaskScorer(self._task, self._judge, writer=self._writer, by_ratings=self._by_ratings)

    def _generate(self, requests: Sequence[_Request], cache: ResponseCache) -> list[Text]:
        replies = cache.fetch(self._writer.write, [(request.text_id, request.prompt) for request in requests])
        texts = []
        for (text_id, plan, prompt), reply in zip(requests, replies, strict=True):
            content, is_complete = ("", True) if reply.refusal else extract_text(self._task, prompt, reply)
            reason = "refused" if reply.refusal else self._filter.get_rejection_reason(content)
            if (reason := reason or (None if is_complete else FilterReason.CUT_OFF)) is None:
                self._filter.add(content)
            parents = tuple(parent.id for parent in plan.parents)
            texts.append(
                Text(text_id, content, parents, plan.target, reason, feedback=reply.refusal, operator=plan.operator)
            )
        return texts

    def _evaluate(self, requests: Sequence[_Request], max_text_count: int) -> int:
        """Generate and score a text for each request, commit up to `max_text_count`, and return their number."""
        scorer, cache, archive = self._create_scorer(), ResponseCache(self._store), self._emitter.archive
        drafts = self._generate(requests, cache)
        results = scorer.score({draft.id: draft.text for draft in drafts if not draft.rejected}, cache)
        if not self._calibration and (sample := [result for result in results.values() if isinstance(result, Scores)]):
            self._calibrate(scorer, sample)
        calibration = self._calibration or Calibration(self._run.axes)
        texts = []
        for draft in drafts[:max_text_count]:
            text = calibration.assign_cell(draft, results[draft.id], self._task) if draft.id in results else draft
            if self._task.strict and text.cell is not None and text.quality is not None:
                other_elites = (elite.text for elite in archive.get_elites() if elite.cell != text.cell)
                text = replace(text, quality=text.quality * compute_originality(text.text, other_elites))
            text = replace(
                text,
                admitted=archive.would_improve_cell(text),
                prompt_tokens=cache.prompt_tokens[text.id],
                new_tokens=cache.new_tokens[text.id],
            )
            self._emitter.observe(text)
            self._token_count += text.prompt_tokens + text.new_tokens
            texts.append(text)
        self._store.commit(texts)
        self._run.texts.extend(texts)
        return len(texts)

    def _calibrate(self, scorer: TaskScorer, sample: list[Scores]) -> None:
        """Score the seeds, and fix the bin edges and gate thresholds for the rest of the run."""
        cache = ResponseCache(self._store)
        results = scorer.score(self._seeds, cache)
        seed_scores = [result for result in results.values() if isinstance(result, Scores)]
        self._calibration = calibration = fit_calibration(
            self._task, self._run.axes, seed_scores, sample, by_ratings=bool(self._by_ratings)
        )
        for name in find_constant_axes(self._task, seed_scores):
            _log.warning(
                f"The judge gives every seed nearly the same {name}, so that axis's bins may be noise. "
                "Give seeds that span it, reword its question or labels, or name a larger judge."
            )
        seeds = (calibration.assign_cell(Text(text_id, ""), result, self._task) for text_id, result in results.items())
        self._scored_seeds = [seed for seed in seeds if seed.cell is not None]
        setup_tokens = cache.prompt_tokens.total() + cache.new_tokens.total()
        self._token_count += setup_tokens
        facts = {
            "axes": calibration.axes,
            "floors": calibration.gate_thresholds,
            "fluency": calibration.mean_fluency,
            "placed_seeds": self._scored_seeds,
            "setup_tokens": setup_tokens,
        }
        self._store.commit(facts=facts, seed_ids=self._seeds)
