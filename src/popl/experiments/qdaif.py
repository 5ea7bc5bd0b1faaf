"""QDAIF beside the paper's baselines, on equal budgets and identical bins.

Every result is read from files in one directory, so the comparison can be stopped, resumed and summarized at any time.
"""

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from popl import qd
from popl.experiments._figures import create_figure
from popl.support import PathLike, atomic_output

_log = logging.getLogger(__name__)

UNSEEN_JUDGE = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
MAIN_METHODS = ("qdaif", "fixed-few-shot", "novelty-search")
_QUESTION_ONLY_SUFFIX = ", question alone"
_CALIBRATION_TEXT_COUNT = 40
_CALIBRATION_SEED = 1_000_000  # distinct from every trial's seed


@dataclass(frozen=True)
class Trial:
    task: str
    method: str
    seed: int

    def get_path(self, output_directory: PathLike) -> Path:
        return Path(output_directory) / f"{Path(self.task).stem}-{self.method}-{self.seed}.run"


@dataclass
class Result:
    """One method on one task. Lists have an entry for each seed that has finished."""

    task: str
    method: str
    cells: int
    qd_scores: list[float] = field(default_factory=list)
    coverages: list[float] = field(default_factory=list)
    unseen_qd_scores: list[float] = field(default_factory=list)  # of the same elites, by the unseen judge's quality
    unseen_answers: list[float] = field(default_factory=list)  # likewise, by the quality question without fluency
    curves: list[list[float]] = field(default_factory=list)
    evaluations_to_match: int | None = None  # until its mean QD score reaches fixed few-shot's final one


def schedule_trials(tasks: Sequence[str], *, seeds: int, other_seeds: int) -> list[Trial]:
    """The main methods on every task, and then the other baselines on the first task."""
    main_trials = [Trial(task, method, seed) for task in tasks for seed in range(seeds) for method in MAIN_METHODS]
    other_methods = [method for method in qd.METHODS if method not in MAIN_METHODS]
    return main_trials + [Trial(tasks[0], method, seed) for seed in range(other_seeds) for method in other_methods]


def run_trials(
    trials: Sequence[Trial],
    output_directory: PathLike,
    *,
    evaluations: int,
    writer: qd.LanguageModel,
    judge: qd.LanguageModel,
    unseen: qd.LanguageModel,
) -> None:
    explore = partial(qd.explore, writer=writer, judge=judge)
    for trial_number, trial in enumerate(trials, 1):
        calibration_run = explore(
            trial.task,
            Path(output_directory) / f"{Path(trial.task).stem}-bins.run",
            method="shuffled-few-shot",
            evaluations=_CALIBRATION_TEXT_COUNT,
            batch=_CALIBRATION_TEXT_COUNT,
            seed=_CALIBRATION_SEED,
        )
        # All runs in the directory use the calibration run's quality settings, so their scores are comparable.
        quality_settings = {key: calibration_run.task[key] for key in ("fluency", "strict")}
        task = qd.read_task(trial.task).model_copy(update=quality_settings)
        path = trial.get_path(output_directory)
        finished_run = explore(
            task, path, method=trial.method, evaluations=evaluations, bins=calibration_run.axes, seed=trial.seed
        )
        _rescore_elites(_truncate_run(finished_run, evaluations), task, unseen, path)
        _log.info(f"{trial_number} of {len(trials)}: {path.name}, QD score {finished_run.qd_score:.2f}")


def _truncate_run(run: qd.Run, evaluations: int) -> qd.Run:
    return qd.Run(run.task, run.settings, run.axes, run.texts[:evaluations])


def _read_judge_scores(path: Path) -> dict[str, dict[str, float]]:
    """Qualities by judge and text. The key of a judge's name plus _QUESTION_ONLY_SUFFIX omits the fluency term."""
    scores_path = path.with_suffix(".json")
    return json.loads(scores_path.read_bytes()) if scores_path.exists() else {}


def _rescore_elites(run: qd.Run, task: qd.Task, unseen: qd.LanguageModel, path: Path) -> None:
    scores_by_judge = _read_judge_scores(path)
    qualities = scores_by_judge.setdefault(unseen.name, {})
    question_scores = scores_by_judge.setdefault(unseen.name + _QUESTION_ONLY_SUFFIX, {})
    if texts := [elite.text for elite in run.elites if elite.text not in qualities]:
        for text, text_scores in zip(texts, qd.second_opinions(task, texts, unseen), strict=True):
            qualities[text], question_scores[text] = text_scores
        with atomic_output(path.with_suffix(".json")) as temporary_path:
            temporary_path.write_text(json.dumps(scores_by_judge, indent=1))


def summarize_trials(
    trials: Sequence[Trial], output_directory: PathLike, *, evaluations: int, unseen: str
) -> list[Result]:
    """Summarize the trials that have reached `evaluations` and whose elites the judge `unseen` has rescored."""
    results: dict[tuple[str, str], Result] = {}
    for trial in trials:
        if not qd.is_run_file(path := trial.get_path(output_directory)):
            continue
        run, scores_by_judge = _truncate_run(qd.open_run(path), evaluations), _read_judge_scores(path)
        qualities = scores_by_judge.get(unseen, {})
        if run.evaluations == evaluations and all(elite.text in qualities for elite in run.elites):
            question_scores = qualities | scores_by_judge.get(unseen + _QUESTION_ONLY_SUFFIX, {})
            result = results.setdefault((trial.task, trial.method), Result(trial.task, trial.method, run.cell_count))
            result.qd_scores.append(run.qd_score)
            result.coverages.append(run.coverage)
            result.unseen_qd_scores.append(sum(qualities[elite.text] for elite in run.elites))
            result.unseen_answers.append(sum(question_scores[elite.text] for elite in run.elites))
            result.curves.append([point.qd_score for point in run.curve])
    for result in results.values():
        if baseline := results.get((result.task, "fixed-few-shot")):
            is_matched = np.mean(result.curves, axis=0) >= np.mean(baseline.qd_scores) - 1e-9
            result.evaluations_to_match = int(is_matched.argmax()) + 1 if is_matched.any() else None
    return sorted(results.values(), key=lambda result: [trial.task for trial in trials].index(result.task))


def plot_curves(results: Sequence[Result], path: PathLike) -> None:
    """Mean QD score by evaluations, with the range over seeds."""
    tasks = list(dict.fromkeys(result.task for result in results))
    with create_figure(path, 5.5 * len(tasks), 4) as figure:
        axes_by_task = dict(zip(tasks, figure.subplots(1, len(tasks), squeeze=False)[0], strict=True))
        for result in results:
            axes, curves = axes_by_task[result.task], np.array(result.curves)
            steps, colour = np.arange(1, curves.shape[1] + 1), f"C{list(qd.METHODS).index(result.method)}"
            axes.plot(steps, curves.mean(axis=0), color=colour, label=f"{result.method} ({len(curves)})")
            axes.fill_between(steps, curves.min(axis=0), curves.max(axis=0), color=colour, alpha=0.15, linewidth=0)
            axes.set(title=Path(result.task).stem, xlabel="Evaluations", ylabel=f"QD score, of {result.cells}")
            axes.legend(title="Method (seeds)", loc="lower right", frameon=False)
