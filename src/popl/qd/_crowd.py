"""A fitted population's reward as the quality, and its camps' rewards as the axes."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from popl.qd._run import Run, Text
from popl.qd._task import Axis, Batched, Task
from popl.support import InputError

if TYPE_CHECKING:
    from popl.population import Population

_log = logging.getLogger(__name__)

# The penalty for degenerate text does not cover fluent texts on another topic, whose reward is an extrapolation.
_MAX_NOVELTY = 1.3
_CAMP_LABELS = "disliked", "liked"


class CrowdReward:
    """Scores new texts with `crowd.score`, which includes the penalty for repetition, word salad and extreme length."""

    def __init__(self, crowd: Population, by: str, prompt: str | None) -> None:
        from popl.population import Population, check_scoring

        check_scoring(by, 0.1)
        if not (isinstance(crowd, Population) and crowd.recipe.reads_only_texts and crowd.recipe.centroids):
            raise InputError(
                "The crowd must be a population fitted on texts alone: new texts have no other attributes."
            )
        # A search scores thousands of texts and word sets once each, which would only fill the feature cache.
        self._crowd, self._prompt = replace(crowd, recipe=crowd.recipe.without_cache()), prompt
        self.score_texts = self._create_scorer(self._crowd, by)
        self.fingerprint = crowd.fingerprint

    def adapt_task(self, task: Task, *, camp_axes: bool) -> Task:
        """Return `task` with sigmoid(reward) as its quality, and its `quality` as a gate.

        The names of the functions below are stored in the run file, and compared when it is resumed.
        """
        if task.quality is None:
            raise InputError("A crowd replaces the task's quality, so the task cannot have an evaluator.")

        def predicted_liking(texts: list[str]) -> np.ndarray:
            return 0.5 + np.tanh(self.score_texts(texts) / 2) / 2

        def is_familiar(texts: list[str]) -> np.ndarray:
            return self._crowd.novelty(_create_table(texts), prompts=self._prompt) <= _MAX_NOVELTY

        def create_camp_axis(name: str, population: Population) -> Axis:
            scorer = Batched(self._create_scorer(population, "mean"))
            return Axis(name=name, judge=scorer, labels=_CAMP_LABELS, bins=5 if len(camps) == 2 else 3)

        axes = task.axes
        if camp_axes and len(camps := self._crowd.camps().sides()[:4]) > 1:
            axes = tuple(create_camp_axis(camp.name, camp.population) for camp in camps)
        elif camp_axes:
            fallback_name = "the axes of the task" if axes else "length"
            _log.info(f"The crowd has no separate camps, so the archive uses {fallback_name}.")
        gates = {
            "off topic": f"Is this a {task.subject}?" if task.rating else task.quality,
            "unlike the compared texts": Batched(is_familiar),
        }
        changes = {
            "quality": Batched(predicted_liking),
            "format": task.format or "prose",
            "focus": 0.5 if task.focus is None else task.focus,  # common ground is one corner of the archive
            "gates": gates | task.gates,
            "axes": axes or (Axis(name="length", judge=len, labels=("short", "long"), bins=5),),
        }
        return task.model_copy(update=changes | dict.fromkeys(["rating", "strict", "fluency"], False))

    def is_compared(self, text: str) -> bool:
        """Whether `text` has an item weight in the crowd, as the texts of an earlier run with the same seed may."""
        recipe = self._crowd.recipe
        return bool(recipe.has_offset(recipe.read_items(_create_table([text]), prompts=self._prompt))[0])

    def _create_scorer(self, population: Population, by: str) -> Callable[[list[str]], np.ndarray]:
        """Its scores are in logits above the median training text. The fair score is already relative to that."""
        reference_items = population.recipe.reference_items
        median = np.median(population.compute_mean_scores(reference_items)) if by == "mean" and reference_items else 0
        return lambda texts: population.score(_create_table(texts), by, prompts=self._prompt) - median


def _create_table(texts: list[str]) -> pl.DataFrame:
    """A plain list of strings could be read as item ids."""
    return pl.DataFrame({"text": texts})


def crowd_picks(run: Run) -> dict[str, Text]:
    """Return the best texts of a search for a crowd.

    Args:
        run: A run with a crowd.

    Returns:
        By name, the best text overall and, where camps are the axes, each camp's favourite.
    """
    texts = [text for text in run.texts if text.cell is not None]
    if not (texts and run.settings.get("crowd")):
        return {}
    overall_name = "common ground" if run.settings["crowd"]["by"] == "fair" else "best on average"
    picks = {overall_name: max(texts, key=lambda text: text.quality or 0)}
    for index, axis in enumerate(run.axes):
        if axis.labels == _CAMP_LABELS:
            picks[axis.name] = texts[int(np.argmax([text.measures[index] for text in texts]))]
    return picks
