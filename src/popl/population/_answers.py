"""People's answers, encoded for a fitted model."""

import logging
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from popl.features import Features, Recipe
from popl.likelihood import Choices
from popl.population._covariates import Covariates
from popl.preferences import Preferences, require_preferences
from popl.support import InputError

_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Answers:
    """The rows of `choices` index `chosen`, `rejected` and `offsets`. The first two index `features`."""

    features: Features
    chosen: np.ndarray
    rejected: np.ndarray
    choices: Choices
    offsets: np.ndarray  # what the two items' positions add to each margin
    profile_codes: np.ndarray  # (people, covariates)
    are_items: bool = True  # False if `features` are differences between items

    @classmethod
    def from_preferences(
        cls, prefs: Preferences, features: Features, choices: Choices, position_effects: np.ndarray, codes: np.ndarray
    ) -> Answers:
        effects = np.append(position_effects, 0)  # the last is for an unknown position
        offsets = np.subtract(*effects[prefs.positions.clip(max=len(position_effects))], dtype=np.float32)
        return cls(features, prefs.chosen, prefs.rejected, choices, offsets, codes)

    @classmethod
    def from_differences(
        cls, differences: Features, choices: Choices, offsets: np.ndarray, codes: np.ndarray
    ) -> Answers:
        row_count, features = len(differences), differences.concatenate(differences.create_zeros(1))
        return cls(features, np.arange(row_count), np.full(row_count, row_count), choices, offsets, codes, False)

    def select_people(self, indices: np.ndarray) -> Answers:
        return replace(self, choices=self.choices.select_people(indices), profile_codes=self.profile_codes[indices])

    def compute_differences(self) -> Features:
        """The chosen item's features minus the rejected one's, for each row of `choices`."""
        return self.features.compute_differences(self.chosen[self.choices.rows], self.rejected[self.choices.rows])


def encode_compared_items(
    recipe: Recipe, prefs: Preferences, features: Features | None = None
) -> tuple[Preferences, Features]:
    """`prefs` over only the items that it compares, and their features. Given `features`, no item is removed."""
    require_preferences(prefs)
    if features is None:
        prefs = prefs.without_unused_items()
        features = recipe.encode(prefs.items)
    if not (has_outside := prefs.with_outside).any():
        return prefs, features
    if recipe.outside:
        return prefs, features.with_outside
    if has_outside.all():
        recipe.require_outside(prefs.reading.source)
    _log.warning(f"The model has no outside option, so {has_outside.sum():,} comparisons with it are ignored.")
    chosen, rejected = np.where(has_outside, 0, [prefs.chosen, prefs.rejected])
    return replace(prefs, chosen=chosen, rejected=rejected), features


def encode_named_people(
    recipe: Recipe, prefs: Preferences, position_effects: np.ndarray, covariates: Covariates
) -> tuple[pl.Series, Answers, Preferences]:
    """The ids and the answers of the named people, and the comparisons that the answers index."""
    require_preferences(prefs)
    prefs, features = encode_compared_items(recipe, prefs.without_holdouts())
    choices = prefs.to_choices()
    choices = choices.select_people(np.flatnonzero(choices.annotators >= 0))
    if not choices.person_count:
        raise InputError(f"{prefs.reading.source} names no annotators. Add an annotator column.")
    codes = covariates.encode_people(prefs, choices.annotators)
    answers = Answers.from_preferences(prefs, features, choices, position_effects, codes)
    return prefs.annotator_ids.gather(choices.annotators), answers, prefs
