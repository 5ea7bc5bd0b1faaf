"""The choices and table columns that screening reads: a bounded sample that does not depend on row order."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from popl.features import Features, generate_row_slices
from popl.methods._problem import Problem
from popl.support.arrays import concatenate_ranges, find_run_starts

_MAX_MATRIX_SIZE, _MIN_ROW_LIMIT, _MAX_ROW_LIMIT = 2**22, 8_000, 40_000
_MIN_SAMPLED_PEOPLE = 300
_MAX_LEVEL_COLUMNS = 256


@dataclass(frozen=True, eq=False)
class ScreeningData:
    """A choice has one row for each rejected item. Of a ranking, only the first pick is used."""

    table: np.ndarray  # (items, columns): the recipe's table columns, then level indicators and the outside option
    attribute_columns: dict[str, np.ndarray]  # into `table`; a category with omitted levels is absent
    linear_columns: np.ndarray  # into `table`: all but the curves and the interactions
    is_outside: np.ndarray  # (items,)
    chosen: np.ndarray  # (rows,) item indices
    rejected: np.ndarray
    position_signs: np.ndarray  # (rows,) in a choice of two, 1 if the second won and -1 if the first did; else 0
    choice_starts: np.ndarray  # into rows, followed by the total count
    choice_weights: np.ndarray
    person_starts: np.ndarray  # into choices, followed by the total count
    person_weights: np.ndarray
    is_named: np.ndarray  # (people,)

    @classmethod
    def from_problem(cls, problem: Problem) -> ScreeningData:
        recipe, choices = problem.recipe, problem.choices
        sides = problem.chosen[choices.rows], problem.rejected[choices.rows]
        chosen, rejected = np.where(choices.signs > 0, sides, sides[::-1])
        level_counts = list(map(len, recipe.attributes.categories.values()))
        width = recipe.table_width + min(sum(level_counts), _MAX_LEVEL_COLUMNS)
        row_limit = int(np.clip(_MAX_MATRIX_SIZE // width, _MIN_ROW_LIMIT, _MAX_ROW_LIMIT))
        row_counts = np.diff(choices.choice_starts)
        person_indices = choices.choice_person_indices
        selected_choices = np.arange(len(row_counts))
        if len(chosen) > row_limit:
            item_keys = _compute_item_keys(problem, sum(level_counts))
            keys = np.add.reduceat(item_keys[chosen] + np.pi * item_keys[rejected], choices.choice_starts[:-1])
            selected_choices = _subsample_choices(keys, person_indices, row_limit / len(chosen))
        rows = concatenate_ranges(choices.choice_starts[selected_choices], row_counts[selected_choices])
        items, indices = np.unique(np.append(chosen[rows], rejected[rows]), return_inverse=True)
        features = problem.features.take(items)
        levels = _select_levels(features, level_counts)
        is_outside = (items == len(problem.features) - 1) & recipe.outside
        dense = [
            features.dense[batch][:, : recipe.table_width]
            for batch in generate_row_slices(len(items), features.dense_width)
        ]
        table = np.hstack(
            [np.vstack(dense), features.indicators[:, levels].toarray(), is_outside[:, None]], dtype=float
        )
        columns = {name: np.array([index]) for index, name in enumerate(recipe.attributes.numbers)}
        category_indices = np.repeat(np.arange(len(level_counts)), level_counts)[levels]
        for index, name in enumerate(recipe.attributes.categories):
            if (category_indices == index).sum() == level_counts[index]:
                columns[name] = recipe.table_width + np.flatnonzero(category_indices == index)
        position_signs = np.where((row_counts == 1) & (choices.sides >= 0), 2 * np.sign(choices.sides) - 1, 0)
        person_starts = find_run_starts(person_indices[selected_choices])
        people = person_indices[selected_choices][person_starts[:-1]]
        return cls(
            table,
            columns,
            np.r_[: len(recipe.attributes.numbers), recipe.table_width : table.shape[1] - (not recipe.outside)],
            is_outside,
            indices[: len(rows)],
            indices[len(rows) :],
            np.repeat(position_signs, row_counts)[rows] * choices.signs[rows],
            np.append(0, np.cumsum(row_counts[selected_choices])),
            choices.choice_weights[selected_choices].astype(float),
            person_starts,
            choices.person_weights[people].astype(float),
            choices.annotators[people] >= 0,
        )

    @cached_property
    def choice_indices(self) -> np.ndarray:
        """The choice of each row."""
        return np.repeat(np.arange(len(self.choice_weights)), np.diff(self.choice_starts))

    @cached_property
    def total_weights(self) -> np.ndarray:
        """Each choice's weight times its person's."""
        return self.choice_weights * np.repeat(self.person_weights, np.diff(self.person_starts))

    @cached_property
    def person_sums(self) -> sparse.csr_array:
        """The (people, choices) matrix of sums weighted by `choice_weights`."""
        return sparse.csr_array((self.choice_weights, np.arange(len(self.choice_weights)), self.person_starts))

    @cached_property
    def incidence(self) -> sparse.csr_array:
        """The (rows, items) matrix with 1 at the rejected item and -1 at the chosen one."""
        items = np.column_stack([self.rejected, self.chosen]).ravel()
        entries = np.tile([1.0, -1.0], len(self.chosen)), items, np.arange(0, len(items) + 1, 2)
        return sparse.csr_array(entries, shape=(len(self.chosen), len(self.table)))

    def build_choice_sums(self, row_weights: np.ndarray) -> sparse.csr_array:
        """Return the (choices, rows) matrix of sums weighted by `row_weights`."""
        return sparse.csr_array((row_weights, np.arange(len(row_weights)), self.choice_starts))

    def compute_differences(self, columns: np.ndarray) -> np.ndarray:
        """Return (rows, columns) of `table`: the rejected item minus the chosen one."""
        return self.incidence @ self.table.take(columns, axis=1)

    def centre_attribute(self, name: str) -> np.ndarray:
        """Return the (items, columns) of an attribute minus their means, and 0 for the outside option."""
        values = self.table[:, self.attribute_columns[name]]
        return (values - values[~self.is_outside].mean(axis=0)) * ~self.is_outside[:, None]


def _compute_item_keys(problem: Problem, level_count: int) -> np.ndarray:
    """Return a fixed linear projection of each item's attributes."""
    head, dense_width = np.zeros(problem.features.width), problem.features.dense_width
    columns = np.r_[: len(problem.recipe.attributes.numbers), dense_width : dense_width + level_count]
    head[columns] = np.sqrt(np.arange(len(columns)) + np.e)
    return problem.features.compute_rewards(head[None])[:, 0].astype(float)


def _subsample_choices(keys: np.ndarray, person_indices: np.ndarray, fraction: float) -> np.ndarray:
    """Return sorted indices of a systematic sample in order of `keys`: of people, and of choices if people are few."""
    person_keys = np.bincount(person_indices, keys)
    person_fraction = min(1, max(fraction, _MIN_SAMPLED_PEOPLE / len(person_keys)))
    people = _sample_systematically(np.argsort(person_keys, kind="stable"), person_fraction)
    selected_choices = np.flatnonzero(np.isin(person_indices, people))
    order = np.lexsort((keys[selected_choices], person_keys[person_indices[selected_choices]]))
    return np.sort(_sample_systematically(selected_choices[order], fraction / person_fraction))


def _sample_systematically(values: np.ndarray, fraction: float) -> np.ndarray:
    sample_size = max(1, round(len(values) * fraction))
    return values[((np.arange(sample_size) + 0.5) * len(values) / sample_size).astype(int)]


def _select_levels(features: Features, level_counts: list[int]) -> np.ndarray:
    """Return the indicator columns to include: those of smaller categories first, then the more frequent levels."""
    frequencies = features.indicators[:, : sum(level_counts)].sum(axis=0)
    return np.sort(np.lexsort((-frequencies, np.repeat(level_counts, level_counts)))[:_MAX_LEVEL_COLUMNS])
