"""Calling the user's scoring functions, so that an exception or a timeout rejects only the text that caused it."""

import ctypes
import threading
import traceback
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from popl.qd._task import Axis, Batched, Scorer, Task
from popl.support import InputError

_MAX_FEEDBACK_LENGTH = 2000


@dataclass(frozen=True)
class Evaluation:
    """What an evaluator returns for one text. It may also return a dict with these keys, or the quality alone.

    Args:
        quality: A number of at least 0, where higher is better.
        measures: By axis name, a number or one of the axis's labels.
        feedback: Shown to the writer whenever this text is in a prompt. Beyond 2,000 characters, its middle is cut.
    """

    quality: float
    measures: Mapping[str, float | str] = field(default_factory=dict)
    feedback: str = ""


@dataclass(frozen=True)
class Failure:
    """Why a text has no scores. `reason` becomes `Text.rejected`."""

    reason: str
    feedback: str

    @classmethod
    def from_exception(cls, error: BaseException) -> Failure:
        return cls("evaluator error", truncate_feedback("".join(traceback.format_exception_only(error))))


def truncate_feedback(feedback: str) -> str:
    feedback, half_length = feedback.encode(errors="replace").decode().strip(), _MAX_FEEDBACK_LENGTH // 2
    if len(feedback) <= _MAX_FEEDBACK_LENGTH:
        return feedback
    return f"{feedback[:half_length]} ... {feedback[-half_length:]}"


def call_evaluator(task: Task, text: str) -> Evaluation | Failure:
    """Run `task.evaluator` on a daemon thread, for at most `task.evaluator_timeout` seconds.

    After the timeout, SystemExit is raised in that thread. It ends a loop in Python, but not a call into C.
    """
    outcomes: list[Any] = []

    def run_evaluator() -> None:
        assert task.evaluator is not None
        try:
            outcomes.append(task.evaluator(text))
        except BaseException as error:  # generated code may call sys.exit
            outcomes.append(Failure.from_exception(error))

    thread = threading.Thread(target=run_evaluator, name="popl-evaluator", daemon=True)
    thread.start()
    thread.join(task.evaluator_timeout)
    if not outcomes:
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread.ident or 0), ctypes.py_object(SystemExit))
        return Failure("timeout", f"Timed out after {task.evaluator_timeout:g} seconds.")
    return outcomes[0] if isinstance(outcomes[0], Failure) else _validate_evaluation(outcomes[0], task)


def _validate_evaluation(result: Any, task: Task) -> Evaluation | Failure:
    """A result of the wrong type is a bug in the evaluator, which stops the run."""
    try:
        if not isinstance(result, Evaluation):
            result = Evaluation(**result) if isinstance(result, Mapping) else Evaluation(result)
        quality, measures = float(result.quality), dict(result.measures)
    except TypeError, ValueError:
        raise InputError(
            "The evaluator must return a qd.Evaluation, a dict with the keys quality, measures and feedback, "
            f"or a number, but it returned {result!r:.120}."
        ) from None
    feedback = truncate_feedback(str(result.feedback or ""))
    axes = [axis for axis in task.axes if axis.is_from_evaluator]
    if missing_names := [axis.name for axis in axes if measures.get(axis.name) is None]:
        return Failure("no measure", feedback or f"The evaluator returned no measure {', '.join(missing_names)}.")
    values = {axis.name: _validate_value(measures[axis.name], axis, "The evaluator's measure") for axis in axes}
    return Evaluation(quality, values, feedback)


def call_scorer(scorer: Scorer, texts: list[str], axis: Axis | None) -> list[float | str | Failure]:
    """Score `texts` with a `quality`, gate or axis function. After an exception, a batch is retried text by text."""
    if len(texts) > 1 and not isinstance(scorer, Batched):
        return [call_scorer(scorer, [text], axis)[0] for text in texts]
    try:
        values = list(scorer.judge(texts)) if isinstance(scorer, Batched) else list(map(scorer, texts))
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        if len(texts) == 1:
            return [Failure.from_exception(error)]
        return [call_scorer(scorer, [text], axis)[0] for text in texts]
    if len(values) != len(texts):
        raise InputError(f"A Batched function returned {len(values)} values for {len(texts)} texts.")
    source = "The judge of" if axis else "A quality or gate function"
    return [_validate_value(value, axis, source) for value in values]


def _validate_value(value: Any, axis: Axis | None, source: str) -> float | str:
    labels = axis.labels if axis and axis.is_categorical else ()
    try:
        return labels[labels.index(value)] if labels else float(value)
    except TypeError, ValueError:
        name, expected = f"{source} {axis.name}" if axis else source, "one of its labels" if labels else "a number"
        raise InputError(f"{name} must return {expected} for each text, but returned {value!r:.80}.") from None
