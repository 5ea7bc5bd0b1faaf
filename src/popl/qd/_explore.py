"""`explore`, which starts a run or resumes it."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from popl.language_models import DEFAULT_JUDGE, DEFAULT_WRITER, LanguageModel
from popl.qd._calibration import create_bins
from popl.qd._crowd import CrowdReward
from popl.qd._emitters import Emitter, FixedFewShot, NoveltySearch, QualityOnly, RandomSearch
from popl.qd._filters import DuplicateFilter, FilterReason, ProseFilter
from popl.qd._map_elites import MapElites
from popl.qd._resume import ResumeState, describe_changes, format_model_name
from popl.qd._run import Bins, Run
from popl.qd._search import Search
from popl.qd._store import Store, is_run_file, lock_store
from popl.qd._task import Task
from popl.qd._task_file import read_task
from popl.support import InputError, PathLike, escape_controls, require_count, show_progress, validate_output_path

if TYPE_CHECKING:
    from popl.population import Population

_log = logging.getLogger(__name__)

DEFAULT_BATCH = 20
METHODS: dict[str, type[Emitter]] = {
    "qdaif": MapElites,
    "fixed-few-shot": FixedFewShot,
    "novelty-search": NoveltySearch,
    "shuffled-few-shot": Emitter,
    "random-search": RandomSearch,
    "quality-only": QualityOnly,
}


def explore(
    task: Task | PathLike,
    path: PathLike | None = None,
    *,
    evaluations: int | None = None,
    tokens: int | None = None,
    writer: LanguageModel | PathLike | None = None,
    judge: LanguageModel | PathLike | None = None,
    crowd: Population | None = None,
    by: str | None = None,
    camp_axes: bool | None = None,
    method: str | None = None,
    bins: Sequence[Bins] | None = None,
    batch: int | None = None,
    seed: int | None = None,
) -> Run:
    """Fill an archive with diverse, good texts. A resumed run restores every option except `crowd` and servers.

    Args:
        task: A `Task`, a preset's name, a TOML file, or a run file to resume.
        path: The run file, which is resumed if it exists.
        evaluations: The number of texts in the whole run. The default for a new run is 200.
        tokens: The maximum number of input and output tokens in the whole run.
        writer: The language model that generates texts, or the name of a local one.
        judge: The language model that answers the task's questions, or the name of a local one.
        crowd: A model fitted on texts, whose predicted reward is the quality.
        by: With a crowd, "fair" (the default) or "mean".
        camp_axes: With a crowd, whether its camps' rewards are the axes. The default is True.
        method: "qdaif" (the default), or a baseline: "fixed-few-shot", "shuffled-few-shot", "random-search",
            "quality-only" or "novelty-search".
        bins: The `axes` of another run of this task, whose bin edges this run then shares.
        batch: The number of texts that are generated together. The default for a new run is 20.
        seed: The random seed. The default for a new run is 0.

    Returns:
        The `Run`, with its `elites` and every other text.
    """
    if not isinstance(task, Task) and is_run_file(task):
        if path is not None:
            raise InputError(f"{task} is a run file, which is resumed in place, so path must be None.")
        state, path = ResumeState.from_file(task), task
        task = state.restore_task()
    else:
        validate_output_path(path, None if isinstance(task, Task) else task)
        state, task = ResumeState.from_file(path), task if isinstance(task, Task) else read_task(task)
    writer = writer or state.get_local_model_name("writer", DEFAULT_WRITER)
    judge = judge or state.get_local_model_name("judge", DEFAULT_JUDGE)
    method, seed = state.resolve_option("method", method, "qdaif"), state.resolve_option("seed", seed, 0)
    by, camp_axes = state.resolve_option("by", by, "fair"), state.resolve_option("camp_axes", camp_axes, True)
    batch, bins = state.resolve_option("batch", batch, DEFAULT_BATCH), bins or state.bins
    if crowd is None and state.options.get("crowd"):
        raise InputError(f"{path} writes for a crowd. Give the same one again, with --crowd.")
    if method not in METHODS:
        raise InputError(f"method must be one of {', '.join(METHODS)}, not {method!r}.")
    require_count("seed", seed, minimum=0)
    require_count("batch", batch, maximum=1024)
    limits = {name: limit for name, limit in [("evaluations", evaluations), ("tokens", tokens)] if limit is not None}
    for name, limit in limits.items():
        require_count(name, limit)
    writer = state.resolve_model("writer", writer)
    judge = writer if writer.is_local and writer.name == judge else state.resolve_model("judge", judge)
    user_options = {"task": task.serialize(), "by": by, "camp_axes": camp_axes}
    user_options |= {"exact writer": getattr(writer, "exact", False), "exact judge": getattr(judge, "exact", False)}
    reward = None if crowd is None else CrowdReward(crowd, by, task.prompt)
    task = reward.adapt_task(task, camp_axes=camp_axes) if reward else task
    if not task.axes:
        raise InputError("The key axes is missing. A task needs at least one [[axes]] table, unless it has a crowd.")
    axes = tuple(bins or create_bins(task))
    if [(axis.name, axis.count) for axis in axes] != [(axis.name, axis.count) for axis in task.axes]:
        raise InputError("bins must come from a run with the same axes as this task.")
    settings: dict[str, Any] = {
        "method": method,
        "seed": int(seed),
        "writer": format_model_name(writer),
        "crowd": reward and {"by": by, "fingerprint": reward.fingerprint},
        "judge": format_model_name(judge) if task.questions else None,
        "bins": bins and [[*axis.edges, *axis.priors] for axis in bins],
        "batch": int(batch),
    }
    facts = {"task": task.serialize(), "settings": settings, "axes": axes, "given": user_options}

    with ExitStack() as stack:
        path = path or Path(stack.enter_context(TemporaryDirectory())) / "run"
        store = stack.enter_context(lock_store(path, facts))
        task, run = _reconcile_with_store(task, facts, store, path)
        store.migrate()
        budget = store.get_fact("budget", {"evaluations": 200, "tokens": None})
        budget |= {name: int(limit) for name, limit in limits.items()}
        store.commit(facts={"budget": budget})
        if 0 < run.evaluations < budget["evaluations"]:
            _log.info(f"Resuming {path} at {run.evaluations:,} of {budget['evaluations']:,} evaluations.")
        emitter = METHODS[method](task, reward.score_texts if reward else None)
        is_compared = reward.is_compared if reward else None
        text_filter = ProseFilter(task, is_compared) if task.is_prose else DuplicateFilter(task)
        search = Search(emitter, text_filter, store, run, writer, judge)
        with show_progress("Writing the first texts", budget["evaluations"]) as advance:
            search.run(budget["evaluations"], budget["tokens"], advance)
        run = store.read_run()
    _warn_about_rejections(run)
    return run


def _reconcile_with_store(task: Task, facts: dict[str, Any], store: Store, path: PathLike) -> tuple[Task, Run]:
    """Return the stored run and the task that continues it, or raise if `facts` differ from those it began with."""
    run = store.read_run()
    if not (run.texts or run.tokens):  # nothing would be lost, and the first attempt may have misspelt a model
        seed_ids = range(-len(run.task["seeds"]), 0)
        store.commit(facts=facts | {"by_ratings": None, "seed_feedback": None}, seed_ids=seed_ids)
        return task, store.read_run()
    stored_values = store.get_implied_task_keys()
    if task.mutation is None:  # the run may have begun under another default
        stored_values["mutation"] = run.task["mutation"]
    task = task.model_copy(update=stored_values)
    current = facts["settings"] | task.serialize()
    # How the evaluator is called may change. A file of version 1 has no format.
    free_keys = {"evaluator_timeout", "evaluator_concurrency"} | ({"format"} - run.task.keys())
    stored = run.settings | run.task | {key: current[key] for key in free_keys}
    if changes := list(describe_changes(stored, current)):
        raise InputError(
            f"{path} was started differently: {'; '.join(changes[:4])}. "
            "To resume it, give the task and options that it began with. For a new run, name a file with -o."
        )
    return task, run


def _warn_about_rejections(run: Run) -> None:
    if (reasons := run.rejections).total() > run.evaluations / 2:
        counts = ", ".join(f"{reason}: {count}" for reason, count in reasons.most_common())
        errors = [text.feedback for text in run.texts if text.rejected and text.feedback]
        advice = f"The last error was: {errors[-1]:.300}" if errors else "Try more varied seeds, or other models."
        advice += " Raise max_tokens." * (FilterReason.CUT_OFF in reasons)
        _log.warning(escape_controls(f"Most texts were rejected ({counts}). {advice}"))
