"""Disclosure control: which people a report describes, and a model that has learned from them alone.

Every section of the page reads a `Cohort` and nothing else, so no section depends on an excluded person's answers.
"""

import logging
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import polars as pl

from popl.methods import Model, TextOptions, fit, suppress_fit_logs
from popl.population import MIN_GROUP_SIZE, Camps, Covariates, Population, is_large_group
from popl.preferences import OUTSIDE, UNKNOWN, Preferences
from popl.report._media import MediaEmbedder
from popl.support import InputError
from popl.support.arrays import encode_rows

_log = logging.getLogger(__name__)

_APPROVAL_STEPS = 0.01, 0.02, 0.05, 0.1, 0.2, 0.25


@dataclass(frozen=True, eq=False)
class Cohort:
    """The answers that a page describes, and the model that was fitted on exactly those."""

    model: Model
    answers: Preferences  # including holdout tasks
    group_count: int | None = None  # None for the model's camps, or the sides of a spread
    is_private: bool = False  # whether the page may identify people
    careless_count: int = 0  # of the excluded careless people, if they are a large group
    has_small_exclusion: bool = False  # whether any excluded group is small

    @cached_property
    def prefs(self) -> Preferences:
        """The training answers."""
        return self.answers.without_holdouts()

    @property
    def has_exclusions(self) -> bool:
        return self.has_small_exclusion or bool(self.careless_count)

    @property
    def count_precision(self) -> Literal["exact", "rounded", "omitted"]:
        """The precision at which vote counts are safe beside published totals and the output of `popl approval`.

        The totals minus exact counts are the excluded people's votes, and rounding does not mask a small group's.
        Where the groups differ from those of `popl approval`, the difference is the votes of whoever changed group.
        """
        if self.has_small_exclusion:
            return "omitted"
        is_regrouped = self.has_exclusions or self.has_custom_groups
        return "rounded" if is_regrouped and not self.is_private else "exact"

    @cached_property
    def approval_step(self) -> float:
        """The rounding step of approvals, or 0. A precise approval would disclose the omitted vote count.

        One step is at least a small group's share of the votes on a typical item.
        """
        if self.count_precision != "omitted" or not len(votes := self.prefs.take(self.prefs.are_votes)):
            return 0
        vote_count = np.median(np.unique(np.maximum(votes.chosen, votes.rejected), return_counts=True)[1])
        return next((step for step in _APPROVAL_STEPS if step * vote_count >= MIN_GROUP_SIZE - 1), _APPROVAL_STEPS[-1])

    @cached_property
    def camps(self) -> Camps | None:
        if not isinstance(self.model, Population):
            return None
        if self.group_count in (None, self.model.clustering.default_group_count):
            return self.model.camps().sides()  # these apply the evidence rule for unconfirmed camps
        return self.model.camps(self.group_count)

    @property
    def has_groups(self) -> bool:
        return self.camps is not None and len(self.camps) > 1

    @property
    def has_custom_groups(self) -> bool:
        """Whether the groups are neither the model's camps nor the sides of its spread."""
        clustering = self.model.clustering if isinstance(self.model, Population) else None
        return self.has_groups and clustering is not None and len(self.camps or ()) != clustering.default_group_count

    @cached_property
    def is_conjoint(self) -> bool:
        """Whether the items are combinations of attribute levels, and not named things that could be ranked."""
        recipe, ids = self.model.recipe, self.prefs.items.ids
        has_content = self.prefs.items.texts is not None or self.prefs.items.media is not None
        if not recipe.tested_levels or has_content or not isinstance(self.model, Population):
            return False
        return ids is None or not recipe.offsets or bool(ids.str.contains(r"^\S*\d\S*$").all())

    @cached_property
    def embedder(self) -> MediaEmbedder:
        return MediaEmbedder()

    @cached_property
    def people(self) -> pl.DataFrame:
        """Each `annotator`, their most probable `group` index, its `probability`, `careless`, and map coordinates."""
        assert self.camps is not None
        people, names = self.camps.membership(self.prefs), [camp.name for camp in self.camps]
        group = pl.col("camp").replace_strict(names, range(len(names)))
        people = people.select(
            "annotator", group.alias("group"), pl.max_horizontal(names).alias("probability"), "careless"
        )
        return people.hstack(self.camps.positions(self.prefs).drop("annotator"))

    @cached_property
    def group_indices(self) -> np.ndarray:
        """The group of each of `prefs.annotator_ids`. It is UNKNOWN for careless people and those with no answers."""
        ids = self.prefs.annotator_ids
        if not (isinstance(model := self.model, Population) and self.prefs.people):
            return np.zeros(len(ids), int)
        if not (self.has_groups or model.members.careless_probability):
            return np.zeros(len(ids), int)
        attentive = self.people.filter(pl.col("careless") <= 0.5)
        return ids.replace_strict(attentive["annotator"], attentive["group"], default=UNKNOWN).to_numpy()

    @cached_property
    def answer_counts(self) -> np.ndarray:
        """The number of informative rows by each of `prefs.annotator_ids`."""
        annotators = self.prefs.annotator[self.prefs.informative]
        return np.bincount(annotators[annotators != UNKNOWN], minlength=len(self.prefs.annotator_ids))

    def find_small_groups(self) -> list[int]:
        indices = range(len(self.camps or ())) if self.has_groups else ()
        return [index for index in indices if not is_large_group(self.answer_counts[self.group_indices == index])]


def select_cohort(
    model: Model, prefs: Preferences, group_count: int | None, *, is_private: bool, seed: int
) -> Cohort | None:
    """Exclude careless people and small camps, and refit without them. None if no large group remains."""
    if not prefs.people:
        return Cohort(model, prefs, 1, is_private)
    if is_private:
        return Cohort(model, prefs, group_count, is_private)
    cohort = Cohort(model, prefs)
    if not is_large_group(cohort.answer_counts):
        return None
    while (is_excluded := _find_excluded_people(cohort)).any():
        if not is_large_group(cohort.answer_counts[~is_excluded]):
            return None
        cohort = _exclude_people(cohort, is_excluded, seed)
    cohort = replace(cohort, group_count=group_count) if group_count else cohort
    while cohort.find_small_groups():
        cohort = replace(cohort, group_count=len(cohort.camps or ()) - 1)
    if cohort.has_exclusions:
        _log.warning(
            f"The report leaves out {prefs.people - cohort.prefs.people:,} of {prefs.people:,} people, who seem "
            f"careless or are in a camp of fewer than {MIN_GROUP_SIZE}. Its figures come from a fit without them, and "
            "differ from the model's. For a private page about everybody, add --ids."
        )
    return cohort


def _find_excluded_people(cohort: Cohort) -> np.ndarray:
    """A mask over `annotator_ids`.

    Any spread has two sides, so a small side is excluded only once, and only beside a large one. Otherwise the page
    shows no sides.
    """
    small_groups = cohort.find_small_groups()
    if cohort.camps and cohort.camps.verdict == "spread" and (cohort.has_exclusions or len(small_groups) > 1):
        small_groups = []
    return np.isin(cohort.group_indices, [UNKNOWN, *small_groups]) & (cohort.answer_counts > 0)


def _exclude_people(cohort: Cohort, is_excluded: np.ndarray, seed: int) -> Cohort:
    assert isinstance(cohort.model, Population)
    prefs, is_careless = cohort.answers, is_excluded & (cohort.group_indices == UNKNOWN)
    # Rows without an id may be an excluded person's. They stay only if they are most of the data.
    is_unnamed = prefs.annotator == UNKNOWN
    rows = ~np.append(is_excluded, is_unnamed.mean() < 0.5)[prefs.annotator]
    careless_count = int(is_careless.sum()) if is_large_group(cohort.answer_counts[is_careless]) else 0
    prefs = _select_rows(prefs, rows)
    model = refit_model(cohort.model, prefs, seed)
    return Cohort(
        # Carelessness is decided once. Borderline cases would otherwise cost a further fit each.
        replace(model, members=replace(model.members, careless_probability=0.0)),
        prefs,
        careless_count=cohort.careless_count + careless_count,
        has_small_exclusion=cohort.has_small_exclusion or bool(is_excluded.sum() > careless_count),
    )


def _select_rows(prefs: Preferences, rows: np.ndarray) -> Preferences:
    """`prefs.take(rows)`, renumbered so that no item, annotator or task index depends on the other rows."""
    subset = prefs.take(rows)
    unasked = np.setdiff1d(np.arange(len(prefs.items)), np.append(prefs.compared, prefs.passes[:, 1]))
    items = _list_first_occurrences(np.column_stack([subset.chosen, subset.rejected]), subset.passes[:, 1], unasked)
    annotators = _list_first_occurrences(subset.annotator)
    item_indices = np.full(len(prefs.items) + 1, OUTSIDE)
    annotator_indices = np.full(len(prefs.annotator_ids) + 1, UNKNOWN)
    item_indices[items], annotator_indices[annotators] = np.arange(len(items)), np.arange(len(annotators))
    _, first_rows, tasks = np.unique(subset.task, return_index=True, return_inverse=True)
    return replace(
        subset,
        items=prefs.items.take(items),
        chosen=item_indices[subset.chosen],
        rejected=item_indices[subset.rejected],
        annotator=annotator_indices[subset.annotator],
        annotator_ids=prefs.annotator_ids.gather(annotators),
        about=None if prefs.about is None else prefs.about[annotators],
        task=np.where(subset.task == UNKNOWN, UNKNOWN, encode_rows(first_rows[tasks])),
        passes=np.column_stack([annotator_indices[subset.passes[:, 0]], item_indices[subset.passes[:, 1]]]),
        reading=replace(prefs.reading, left_out={}),
    )


def _list_first_occurrences(*arrays: np.ndarray) -> np.ndarray:
    """The distinct non-negative indices in `arrays`, in order of first occurrence."""
    indices = np.concatenate([array.ravel() for array in arrays])
    return pl.Series(indices[indices >= 0]).unique(maintain_order=True).to_numpy()


def refit_model(model: Population, prefs: Preferences, seed: int) -> Population:
    """A fit from the prior. A warm start would carry over what `model` learned from other rows."""
    with suppress_fit_logs():
        result = fit(select_fit_inputs(model, prefs), model.method, seed=seed, **build_fit_options(model, prefs))
    assert isinstance(result, Population)
    return result


def select_fit_inputs(model: Model, prefs: Preferences) -> Preferences:
    """`prefs` without the texts that `model` does not encode, which are only labels."""
    return prefs if model.recipe.encoder else replace(prefs, items=replace(prefs.items, texts=None, prompts=None))


def build_fit_options(model: Model, prefs: Preferences) -> dict[str, Any]:
    """The model's text options, interactions and constraints, and those of its covariates that `prefs` supports."""
    recipe = model.recipe
    encoder: Any = recipe.encoder
    if encoder and encoder.is_tuned:
        _log.info("The tuned encoder has seen every answer, so the report's own fits use its base encoder.")
        encoder = encoder.get_base_encoder()
    options = vars(TextOptions(encoder).with_defaults(recipe))
    if not (isinstance(model, Population) and model.method == "popl"):
        return options
    covariates = []
    for name in model.covariates.names:
        with suppress(InputError):
            covariates += Covariates.from_preferences(prefs, [name]).names
    return options | {
        "interactions": recipe.interactions or "none",
        "constraints": dict.fromkeys(recipe.curves, "none") | recipe.directions,
        "covariates": covariates,
    }
