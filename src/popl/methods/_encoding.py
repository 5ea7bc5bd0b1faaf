"""Encoding preferences as the `Problem` that a method solves."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from popl.features import Attributes, Features, Recipe, fit_prompt_baselines, learn_recipe, warn_if_unconnected
from popl.methods._problem import Problem
from popl.methods._text_options import TextOptions
from popl.methods.screening import excludes_interactions, resolve_constraints, resolve_interactions, screen_attributes
from popl.population import Population
from popl.preferences import UNKNOWN, Preferences
from popl.support import InputError
from popl.support.arrays import subsample_indices

_MAX_SAMPLE_SIZE = 2048
_MIN_PENALTY_SCALE = 0.1  # logits


@dataclass(frozen=True, eq=False)
class EncodedPreferences:
    prefs: Preferences
    features: Features  # of `prefs.items`; `problem.features` also has the outside option
    problem: Problem

    @classmethod
    def from_preferences(
        cls,
        prefs: Preferences,
        text_options: TextOptions,
        *,
        curved: bool,
        by_pairs: bool,
        interactions: Sequence[Sequence[str]] | None = None,
        constraints: Mapping[str, str] | None = None,
    ) -> EncodedPreferences:
        """Learn a recipe and encode the items.

        Args:
            prefs: The training data.
            text_options: How to encode texts.
            curved: Whether numbers have curves, the attributes are screened, and prompt baselines are fitted.
            by_pairs: Whether each comparison is a separate choice, whatever its task.
            interactions: Pairs of attribute names, included whatever the screening finds; or "none".
            constraints: "increasing", "decreasing" or "none", by the name of a number. Requires `curved`.
        """
        assert curved or not constraints
        prefs, encoder, text_features, texts = text_options.prepare(prefs)
        learn = partial(learn_recipe, prefs, encoder, text_features=text_features, encoded_texts=texts, curved=curved)
        attributes = Attributes.from_items(prefs.items)
        pairs, directions = resolve_interactions(interactions, attributes), resolve_constraints(constraints, attributes)
        choices = (replace(prefs, task=np.full(len(prefs), UNKNOWN)) if by_pairs else prefs).to_choices()

        def build_problem(recipe: Recipe, features: Features) -> Problem:
            alternatives = features.with_outside if recipe.outside else features
            chosen, rejected = prefs.chosen % len(alternatives), prefs.rejected % len(alternatives)
            return Problem(recipe, alternatives, chosen, rejected, choices)

        recipe, features = learn(interactions=pairs)
        warn_if_unconnected(recipe, prefs.items)
        problem = build_problem(recipe, features)
        if not (recipe.scaling.factor.any() or problem.compute_indicator_usage().any()):
            raise InputError(
                f"{prefs.reading.source}: all items have the same features, so no coefficient is identified. "
                "Add a feature that varies."
            )
        if not curved:
            return cls(prefs, features, problem)
        screening = screen_attributes(problem, directions, finds_interactions=not excludes_interactions(interactions))
        if screening.interactions:
            recipe, features = learn(interactions=pairs + screening.interactions)
        recipe = replace(recipe, directions=screening.directions, nonlinear_numbers=screening.nonlinear_numbers)
        return cls(prefs, features, build_problem(fit_prompt_baselines(recipe, prefs, features), features))

    @property
    def compared_sample(self) -> Features:
        """A sample of the items that were compared."""
        return self.features.take(self.prefs.compared[subsample_indices(len(self.prefs.compared), _MAX_SAMPLE_SIZE)])

    def finalize(self, crowd: Population, *, max_sample_size: int = 256) -> Population:
        """Return `crowd` with the training summary, and penalties scaled by its members' mean standard deviation."""
        recipe = crowd.recipe
        if recipe.text_features:
            sample = self.compared_sample
            rewards = crowd.members.compute_rewards(sample.take(subsample_indices(len(sample), max_sample_size)))
            recipe = recipe.with_penalty_scale(max(float(rewards.std(axis=0) @ crowd.weights), _MIN_PENALTY_SCALE))
        return replace(
            crowd, recipe=recipe, training_summary=crowd.summarize_answers(self.prefs, features=self.features)
        )
