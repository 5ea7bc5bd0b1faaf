"""The personalized rewards of all annotators, under one crowd's model."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from popl.features import Features, KeyIndex
from popl.population._answers import Answers
from popl.population._camps import Camps
from popl.population._market import get_product_names, rescale_rewards, resolve_set_size
from popl.population._posterior import apply_constraints
from popl.population._records import PersonHeads, Records
from popl.population._rewards import WeightedRewards
from popl.preferences import Preferences
from popl.support import InputError, PathLike
from popl.support.model_file import StoredModel, write_model


@dataclass(frozen=True, eq=False, repr=False)
class People[Crowd: WeightedRewards]:
    """Named people, each personalized. `people["ann"]` is that person's Population. Made by `Population.people`."""

    crowd: Crowd
    annotators: pl.Series
    _group_count: int | None
    _camps: Camps[Crowd]
    _source: Answers | Records  # Records after `save` or `update`
    _prefs: Preferences | None = None

    @classmethod
    def from_preferences(cls, crowd: Crowd, prefs: Preferences, count: int | None = None) -> People[Crowd]:
        camps, (annotators, answers, prefs) = _get_groups(crowd, count), crowd.encode_people(prefs)
        return cls(crowd, annotators, count, camps, answers, prefs)

    def __len__(self) -> int:
        return len(self.annotators)

    def __repr__(self) -> str:
        return f"People({len(self):,})"

    def __getitem__(self, annotator: Any) -> Crowd:
        if (index := int(self.find_indices([annotator])[0])) < 0:
            raise InputError(f"There are no answers by {annotator!r}. See the table's annotators.")
        if isinstance(source := self._source, Answers):
            assert self._prefs is not None
            return self.crowd.personalize(self._prefs.take(self._prefs.annotator == source.choices.annotators[index]))
        # Projected answers lead to nearly the same mean, which is then set to the one that was stored.
        record = source.select_people(np.array([index]))
        person = self.crowd.learn_person(record.restore_answers())
        shifted = person.members.add_heads(np.ones(1), record.heads.compute_heads() - person.members.mean_head)
        members = apply_constraints(shifted, person.recipe.constraints, self._origin.dense_width, is_smooth=False)
        return replace(person, members=members)

    def find_indices(self, annotators: Any) -> np.ndarray:
        """The index in `table` of each id in `annotators`, or -1 if it is unknown."""
        return self._index.find_indices([str(annotator) for annotator in annotators])

    @cached_property
    def table(self) -> pl.DataFrame:
        """Each `annotator`, their `answers`, most probable `camp` or side, and probability of being `careless`.

        `camp` is null where `careless` is over 0.5.
        """
        probabilities, careless = self._memberships[:, :-1], self._memberships[:, -1]
        names = pl.Series([camp.name for camp in self._camps]).gather(probabilities.argmax(axis=1))
        columns = {
            "answers": self._source.choices.answer_counts,
            "camp": names.scatter(np.flatnonzero(careless > 0.5), None),
        }
        return pl.DataFrame({"annotator": self.annotators, **columns, "careless": careless})

    def score(self, items: Any, *, prompts: Any = None) -> np.ndarray:
        """Each person's mean rewards. They approximate those of `people[annotator].score`.

        Args:
            items: As for `Population.score`.
            prompts: One prompt for all texts, or one prompt for each text.

        Returns:
            A float32 (people, items) array, in the order of `table`.
        """
        features = self.crowd.recipe.encode(items, prompts=prompts)
        return features.penalize(self._heads.compute_rewards(features, self._origin).T).T

    def score_each(self, items: Any, annotators: Any, *, prompts: Any = None) -> np.ndarray:
        """Each item's reward for the annotator at the same index.

        Args:
            items: As for `Population.score`.
            annotators: An id for each item. An unknown id gets the crowd's mean reward.
            prompts: One prompt for all texts, or one prompt for each text.

        Returns:
            An array with one reward for each item.
        """
        features, indices = self.crowd.recipe.encode(items, prompts=prompts), self.find_indices(annotators)
        if len(indices) != len(features):
            raise InputError(f"There are {len(features):,} items but {len(indices):,} annotators. Give one for each.")
        scores = self.crowd.compute_mean_scores(features)
        for rows in np.array_split(matched_rows := np.flatnonzero(indices >= 0), -(-len(matched_rows) // 256) or 1):
            heads = self._heads.select_people(indices[rows])
            batch = features.take(rows)
            scores[rows] = batch.penalize(heads.compute_rewards(batch, self._origin).diagonal())
        return scores

    def heads(self) -> np.ndarray:
        """Each person's mean reward as the weights of a linear layer.

        Returns:
            A (people, features) array, with the columns of `Population.mean_head`.
        """
        factor = self.crowd.recipe.scaling.factor
        return self._heads.compute_heads()[:, : len(factor)] * factor

    def utilities(self, items: Any = None, *, prompts: Any = None) -> pl.DataFrame:
        """Each person's part-worths or scores.

        Args:
            items: The items to score. Without them, part-worths are given if the model has attributes.
            prompts: One prompt for all texts, or one prompt for each text.

        Returns:
            `table`, and then a column `utility of ...` for each part-worth or item.
        """
        recipe, contrasts = self.crowd.recipe, self.crowd.contrasts
        if items is None and recipe.get_named_columns():
            names = contrasts.names
            values = self._heads.compute_rewards(contrasts.features, self._origin.create_zeros(1))
        else:
            items = self._prefs.items if self._prefs is not None and items is None else items
            items = recipe.get_training_items() if items is None else recipe.read_items(items, prompts=prompts)
            names, values = list(items.get_name_columns()["item"]), self.score(items)
        columns = {f"utility of {name}": column.astype(float) for name, column in zip(names, values.T, strict=True)}
        return self.table.hstack(pl.DataFrame(columns))

    def compute_maxdiff_scores(self, items: Any = None, *, set_size: int | None = None) -> pl.DataFrame:
        """Each person's scores on a ratio scale, rescaled from their mean utilities.

        Args:
            items: As for `Population.score`. The default is the training items.
            set_size: As for `Population.compute_maxdiff_scores`.

        Returns:
            `table`, and then a column `score of ...` for each item. Those of a row sum to 100.
        """
        recipe = self.crowd.recipe
        items = recipe.get_training_items() if items is None else recipe.read_items(items)
        scores = rescale_rewards(self.score(items), resolve_set_size(recipe, set_size))
        columns = zip(get_product_names(items), scores.T, strict=True)
        return self.table.hstack(pl.DataFrame({f"score of {name}": column for name, column in columns}))

    def update(self, prefs: Preferences) -> People[Crowd]:
        """Condition on further answers. Only the annotators in `prefs` are refitted.

        Args:
            prefs: Answers that were not given before, by known people or new ones.

        Returns:
            New `People`, with the new annotators last.
        """
        (annotators, answers, _), previous_records = self.crowd.encode_people(prefs), self._records
        indices = self.find_indices(annotators)
        is_new = indices < 0
        known_answers = previous_records.select_people(indices[~is_new]).restore_answers()
        indices[is_new] = len(self) + np.arange(is_new.sum())
        choices = replace(known_answers.choices, annotators=indices[~is_new])
        choices = choices.concatenate(replace(answers.choices.renumber_rows(), annotators=indices)).merge_by_annotator()
        codes = answers.profile_codes.copy()
        codes[~is_new] = np.where(codes[~is_new] < 0, known_answers.profile_codes, codes[~is_new])
        combined = Answers.from_differences(
            known_answers.compute_differences().concatenate(answers.compute_differences()),
            choices,
            np.append(known_answers.offsets, answers.offsets[answers.choices.rows]),
            codes[np.argsort(indices)],
        )
        order = np.arange(len(self) + is_new.sum())
        order[choices.annotators] = len(self) + np.arange(choices.person_count)
        updated = Records.from_answers(
            combined, *self._fit_heads(combined, previous_records.heads.directions), previous_records.scale
        )
        records = previous_records.concatenate(updated).select_people(order)
        all_annotators = pl.concat([self.annotators, annotators.filter(is_new)])
        return People(self.crowd, all_annotators, self._group_count, self._camps, records)

    def with_crowd(self, crowd: Crowd) -> People[Crowd]:
        """The same people without the source data, on a copy of their `crowd` that has another encoder or cache."""
        return People(crowd, self.annotators, self._group_count, self._camps, self._records)

    def save(self, path: PathLike) -> None:
        """Write one file that `popl.load` opens. It holds ids and a sketch of the answers, so it is private.

        Args:
            path: The file to write.
        """
        crowd, records = self.crowd.prepare_file(path), self._records.serialize() | {"ids": self._index.to_array()}
        arrays = crowd.arrays | {f"people.{name}": array for name, array in records.items()}
        write_model(path, StoredModel("people", crowd.settings | {"count": self._group_count}, arrays), private=True)

    @classmethod
    def deserialize(cls, stored: StoredModel, crowd: Crowd) -> People[Crowd]:
        arrays, count = stored.select_arrays("people."), stored.settings["count"]
        records, camps = Records.deserialize(arrays, crowd.recipe.origin, _get_scale(crowd)), _get_groups(crowd, count)
        annotators = pl.Series(KeyIndex.from_array(arrays["ids"]).keys, dtype=pl.String)
        expected_shapes = (len(annotators), len(camps) + 1), (len(annotators), len(crowd.covariates.names))
        if (records.memberships.shape, records.profile_codes.shape) != expected_shapes:
            raise ValueError("its people's arrays do not match its camps")
        return cls(crowd, annotators, count, camps, records)

    def _fit_heads(self, answers: Answers, directions: np.ndarray | None) -> tuple[PersonHeads, np.ndarray]:
        arguments = self.crowd.recipe, directions, self._camps.responsibilities
        return PersonHeads.from_answers(self.crowd.personalizer, answers, *arguments)

    @property
    def _origin(self) -> Features:
        return self.crowd.recipe.origin

    @cached_property
    def _index(self) -> KeyIndex:
        return KeyIndex(self.annotators.to_list())

    @cached_property
    def _heads_and_memberships(self) -> tuple[PersonHeads, np.ndarray]:
        """The heads, and each person's probability of each camp and then of being careless."""
        if isinstance(self._source, Records):
            return self._source.heads, self._source.memberships
        return self._fit_heads(self._source, None)

    @property
    def _heads(self) -> PersonHeads:
        return self._heads_and_memberships[0]

    @cached_property
    def _memberships(self) -> np.ndarray:
        if isinstance(self._source, Records) or "_heads_and_memberships" in vars(self):
            return self._heads_and_memberships[1]
        return np.column_stack(self.crowd.personalizer.compute_expectations(self._source, self._camps.responsibilities))

    @cached_property
    def _records(self) -> Records:
        if isinstance(self._source, Records):
            return self._source
        return Records.from_answers(self._source, self._heads, self._memberships, _get_scale(self.crowd))


def _get_groups[Crowd: WeightedRewards](crowd: Crowd, count: int | None) -> Camps[Crowd]:
    """People need only the groups' names and responsibilities, so their posterior draws are not computed."""
    crowd = replace(crowd, posterior=None)
    return Camps(crowd).sides() if count is None else Camps(crowd, count)


def _get_scale(crowd: WeightedRewards) -> np.ndarray:
    """The units of the dense features in which answers are projected."""
    prior, width = crowd.members.residual_prior, crowd.recipe.origin.dense_width
    return np.ones(width, np.float32) if prior is None else prior.scale[:width]
