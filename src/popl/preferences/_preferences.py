"""The Preferences type, with its cross-validation folds and comparison graph."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
import polars as pl

from popl.preferences import _annotators
from popl.preferences._items import Items, Matrix, StackedRows, validate_matrix
from popl.preferences.io.cells import UNKNOWN
from popl.preferences.io.frames import convert_column
from popl.preferences.io.numbers import require_flags
from popl.preferences.io.roles import Conventions
from popl.preferences.io.table import Table
from popl.support import InputError
from popl.support.arrays import encode_rows

if TYPE_CHECKING:
    from popl.likelihood import Choices

OUTSIDE = -1  # the item index of the outside option, which a "no" or "none of these" chooses
_MAX_POSITION_WIN_RATE = 0.85  # a higher rate means that the file is sorted by outcome, not by display position
_ARRAY_COLUMNS = "annotator", "task", "tie", "weight", "group"


class Positions(NamedTuple):
    """The display positions of each comparison's items."""

    chosen: np.ndarray
    rejected: np.ndarray
    win_counts: np.ndarray  # by position
    baseline_rate: float = 0.5  # one position's win rate if the order has no effect


@dataclass(frozen=True)
class Reading:
    """How a source was interpreted."""

    source: str = "preferences"  # the name in error messages
    layout: str = "plain"
    notes: tuple[str, ...] = ()
    left_out: dict[str, int] = field(default_factory=dict)  # counts by reason
    warnings: tuple[str, ...] = ()
    columns: dict[str, str] = field(default_factory=dict)  # roles by column name
    unused: tuple[str, ...] = ()  # column names
    wins_by_position: tuple[int, ...] = ()  # empty if the source does not record the display order
    position_baseline_rate: float = 0.5  # Positions.baseline_rate
    conventions: Conventions = field(default_factory=Conventions)

    @classmethod
    def from_table(cls, table: Table, positions: Positions | None) -> Reading:
        """Describe the columns of the source table, also if `table` was reshaped from it."""
        layout, roles = table.layout or "plain", table.roles
        while table.parent is not None:
            table = table.parent
            roles = table.roles | roles
        names = [name for name in table.columns if not (name.startswith("(") and name.endswith(")"))]
        columns = {name: roles[name] for name in names if name in roles}
        messages = tuple(dict.fromkeys(table.notes)), dict(table.left_out), tuple(dict.fromkeys(table.warnings))
        reading = cls(table.source, layout, *messages, columns, tuple(name for name in names if name not in roles))
        if positions is None:
            return reading
        win_counts = tuple(positions.win_counts.tolist())
        return replace(reading, wins_by_position=win_counts, position_baseline_rate=positions.baseline_rate)


@dataclass(frozen=True, eq=False)
class Preferences:
    """Comparisons between items. Every array has one entry for each comparison, in the order of the source.

    A yes is an item chosen over the outside option, and a no is the reverse.
    """

    items: Items
    chosen: np.ndarray  # indices into `items`, or OUTSIDE
    rejected: np.ndarray
    annotator: np.ndarray  # indices into `annotator_ids`, or UNKNOWN
    task: np.ndarray  # integer codes, or UNKNOWN
    tie: np.ndarray  # bool
    weight: np.ndarray  # the frequency weight, or the survey weight if `weighs_people`
    annotator_ids: pl.Series
    group: pl.Series | None = None  # for evaluation and reports; never reaches a fit
    reading: Reading = field(default_factory=Reading)
    weighs_people: bool = False  # whether `weight` is a survey weight
    side: np.ndarray | None = None  # the display position of the winner, from 0, or UNKNOWN
    passes: np.ndarray = field(default_factory=lambda: np.zeros((0, 2), int))  # rows of annotator and item
    about: pl.DataFrame | None = None  # a row for each of `annotator_ids`; like `group`, it never reaches a fit
    # The display position of `rejected`, from 0. UNKNOWN for the outside option, and None if `side` is None. Where it
    # is known, `side` is the position of `chosen`, which is UNKNOWN only if `chosen` is the outside option.
    rejected_side: np.ndarray | None = None
    holdout: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))  # a mask of the rows that `fit` excludes

    def __post_init__(self) -> None:
        if len(self.holdout) != len(self) and not self.holdout.any():
            object.__setattr__(self, "holdout", np.zeros(len(self), bool))

    @classmethod
    def from_table(
        cls,
        table: Table,
        items: Items,
        chosen: np.ndarray,
        rejected: np.ndarray,
        rows: np.ndarray | slice = slice(None),
        tie: np.ndarray | None = None,
        task: np.ndarray | str | None = None,
        positions: Positions | None = None,
        weight: np.ndarray | float = 1,
    ) -> Preferences:
        """Add the annotators, weights, groups and `Reading` of `table`. This is every reader's last step.

        `rows` is each comparison's row in `table`, and `weight` multiplies that row's weight.
        """
        if not len(chosen):
            table.drop_rows(np.ones(len(table), bool))
        annotators, group = _annotators.read_annotators(table), table.claim_column("group")
        row_weights, weighs_people = _annotators.read_weights(table, annotators.codes)
        if count := np.count_nonzero(chosen == rejected):
            table.notes.append(f"Comparisons of an item with itself, which carry no information: {count:,}.")
        _annotators.warn_of_similar_ids(table, annotators.levels, "people")
        if len(annotators.levels) and (count := np.count_nonzero(annotators.is_blank[rows])):
            table.warnings.append(f"Comparisons with no annotator, each read as a separate person: {count:,}.")
        table.claim_user_columns("profile")
        profiles = _annotators.read_profiles(table, annotators, table.get_role_columns("profile"))
        task = table.factorize(task).codes if isinstance(task, str) else task
        task = np.full(len(chosen), UNKNOWN) if task is None else task
        tie = np.zeros(len(chosen), bool) if tie is None else tie
        groups = table.factorize(group).to_series()[rows] if group else None
        arrays = chosen, rejected, annotators.codes[rows], task, tie, row_weights[rows] * weight
        prefs = cls(items, *arrays, annotators.levels, groups, Reading.from_table(table, positions), weighs_people)
        for name in table.get_role_columns("holdout"):
            prefs = replace(prefs, holdout=require_flags(table, name)[rows])
        if positions and max(positions.win_counts) <= _MAX_POSITION_WIN_RATE * sum(positions.win_counts):
            prefs = replace(prefs, side=positions.chosen, rejected_side=positions.rejected)
        return replace(prefs, about=profiles if profiles.width else None)

    @classmethod
    def from_arrays(cls, chosen: Any, rejected: Any, annotator: Any = None, **columns: Any) -> Preferences:
        """Create comparisons of feature vectors.

        Args:
            chosen: A (pairs, features) array. It is not copied, and may be memory-mapped.
            rejected: The other item of each pair, in an array of the same shape.
            annotator: An id for each pair.
            columns: `task`, `tie`, `weight` and `group`, with an entry for each pair.

        Returns:
            The `Preferences`.
        """
        matrices = validate_matrix(chosen, "chosen"), validate_matrix(rejected, "rejected")
        if matrices[0].shape != matrices[1].shape:
            raise InputError(f"chosen has shape {matrices[0].shape} and rejected {matrices[1].shape}. They must match.")
        table = Table("the arrays", {}, range(matrices[0].shape[0]), "pair {} (from 0)", layout="arrays")
        for name, cells in (columns | {"annotator": annotator}).items():
            if name not in _ARRAY_COLUMNS:
                raise InputError(f"from_arrays has no parameter {name}, only {', '.join(_ARRAY_COLUMNS)}.")
            if cells is not None:
                if np.isscalar(cells) or len(cells) != len(table):
                    raise InputError(f"{name} must have one entry for each of the {len(table):,} pairs.")
                table.columns[name] = convert_column(cells)
        return cls.from_vectors(table, *matrices)

    @classmethod
    def from_vectors(cls, table: Table, chosen: Matrix, rejected: Matrix) -> Preferences:
        """Compare the rows of two matrices of equal shape. `table` has one row per pair."""
        items, rows = Items(vectors=StackedRows(chosen, rejected), source=table.source), np.arange(len(table))
        tie = require_flags(table, name) if (name := table.claim_column("tie")) else None
        return cls.from_table(table, items, rows, rows + len(rows), tie=tie, task=table.claim_column("task"))

    def __len__(self) -> int:
        return len(self.chosen)

    def __repr__(self) -> str:
        return f"Preferences({len(self):,} comparisons, {len(self.items):,} items, {self.people:,} named people)"

    @property
    def people(self) -> int:
        """The number of named annotators."""
        return int(np.count_nonzero(np.bincount(self.annotator[self.annotator != UNKNOWN])))

    @property
    def informative(self) -> np.ndarray:
        """A mask of the comparisons that carry information."""
        return (self.chosen != self.rejected) & (self.weight > 0)

    @property
    def with_outside(self) -> np.ndarray:
        """A mask of the comparisons with the outside option."""
        return (self.chosen == OUTSIDE) | (self.rejected == OUTSIDE)

    @property
    def positions(self) -> np.ndarray:
        """(2, comparisons): the display positions of both items. The outside option has UNKNOWN.

        A row with one item's position unknown has neither, since knowing only the winner's would reveal the answer.
        """
        if self.side is None or self.rejected_side is None:
            return np.full((2, len(self)), UNKNOWN)
        positions = np.array([self.side, self.rejected_side])
        is_outside = np.array([self.chosen, self.rejected]) == OUTSIDE
        return np.where(((positions != UNKNOWN) | is_outside).all(axis=0) & ~is_outside, positions, UNKNOWN)

    @property
    def are_votes(self) -> np.ndarray:
        """A mask of the answers that are a yes or no to one item, and not part of a larger choice."""
        if (self.task == UNKNOWN).all():
            return self.with_outside
        tasks = encode_rows(self.annotator, self.task)
        return self.with_outside & ((self.task == UNKNOWN) | (np.bincount(tasks)[tasks] == 1))

    @property
    def compared(self) -> np.ndarray:
        """The sorted indices of the items that occur in a comparison."""
        is_compared = np.zeros(len(self.items) + 1, bool)
        is_compared[self.chosen] = is_compared[self.rejected] = True
        return np.flatnonzero(is_compared[:OUTSIDE])

    def get_profiles(self) -> pl.DataFrame:
        """Return one row per annotator: the id, the `group`, and the columns with the role `profile`."""
        columns = [self.annotator_ids.alias("(annotator)"), *(() if self.about is None else self.about)]
        if self.group is not None and not any(column.name == "group" for column in columns):
            groups = _annotators.get_first_values(self.group, self.annotator, len(self.annotator_ids))
            columns.insert(1, groups.alias("group"))
        return pl.DataFrame(columns)

    def require_informative(self) -> None:
        if not self.informative.any():
            raise InputError(f"{self.reading.source} has no comparison of two different items with a weight above 0.")

    def to_choices(self) -> Choices:
        """Convert the informative comparisons to the `Choices` that the likelihood evaluates."""
        from popl.likelihood import Choices  # numba is slow to import, and reading does not need it

        columns = {name: getattr(self, name) for name in ("annotator", "task", "tie", "weight", "side")}
        if not self.weighs_people:
            return Choices.from_comparisons(self.chosen, self.rejected, **columns)
        # Survey weights apply to the population level only, not to a person's own likelihood. They are scaled to sum
        # to Kish's effective sample size, so that uneven weights widen the intervals.
        choices = Choices.from_comparisons(self.chosen, self.rejected, **columns | {"weight": np.sign(self.weight)})
        weights = self.weight[choices.rows[choices.row_starts[:-1]]]
        if not choices.person_count:
            return choices
        return replace(choices, person_weights=weights * weights.sum() / (weights @ weights))

    def take(self, rows: Any) -> Preferences:
        """Select comparisons.

        Args:
            rows: Indices, a mask or a slice.

        Returns:
            The selected comparisons, with the same `items`.
        """
        try:
            if not isinstance(rows, slice) and np.ndim(rows) != 1:
                raise ValueError(f"this {type(rows).__name__} has {np.ndim(rows)} dimensions")
            rows = np.arange(len(self))[rows if isinstance(rows, slice) else np.asarray(rows) if len(rows) else []]
        except (IndexError, TypeError, ValueError) as error:
            expected = f"a slice, a mask of length {len(self):,}, or a list of integer indices below that"
            raise InputError(f"rows must be {expected}: {error}.") from None
        names = "chosen", "rejected", "side", "rejected_side", "holdout", *_ARRAY_COLUMNS
        arrays = {name: column[rows] for name in names if (column := getattr(self, name)) is not None}
        if self.side is None:
            arrays["rejected_side"] = None
        passes = self.passes[np.isin(self.passes[:, 0], arrays["annotator"])] if len(self.passes) else self.passes
        return replace(self, passes=passes, **arrays)

    def without_holdouts(self) -> Preferences:
        """Return the comparisons outside holdout tasks. Raises InputError if there are none."""
        if len(self) and self.holdout.all():
            raise InputError(f"{self.reading.source} has only holdout tasks. To use them, add --column ignore=holdout.")
        return self.take(~self.holdout) if self.holdout.any() else self

    def without_ids(self) -> Preferences:
        annotator, passes = np.full(len(self), UNKNOWN), np.where([True, False], UNKNOWN, self.passes)
        return replace(self, annotator=annotator, annotator_ids=self.annotator_ids.clear(), passes=passes, about=None)

    def without_unused_items(self) -> Preferences:
        if len(used_indices := self.compared) == len(self.items):
            return self
        indices = np.full(len(self.items) + 1, OUTSIDE)
        indices[used_indices] = np.arange(len(used_indices))
        passes = np.column_stack([self.passes[:, 0], indices[self.passes[:, 1]]])
        sides = {"chosen": indices[self.chosen], "rejected": indices[self.rejected]}
        return replace(self, items=self.items.take(used_indices), passes=passes[passes[:, 1] != OUTSIDE], **sides)


class TextFolds(NamedTuple):
    """Cross-validation folds whose test texts do not occur in training.

    The unit is the prompt, or the text if there are fewer prompts than folds. A row that spans two folds is not tested.
    """

    unit: Literal["prompts", "texts"]
    owner: np.ndarray  # each row's prompt, or one of its texts
    sides: np.ndarray  # (2, rows): the fold of each side

    @classmethod
    def from_preferences(cls, prefs: Preferences, fold_count: int, rng: np.random.Generator) -> TextFolds:
        assert prefs.items.texts is not None
        sides = np.stack([prefs.chosen, prefs.rejected])
        sides = np.where(sides == OUTSIDE, sides[::-1], sides)
        units = prefs.items.contexts[sides]
        by_prompt = len(np.unique(units)) >= fold_count
        if not by_prompt:
            units = prefs.items.texts.rank("dense").to_numpy()[sides]
        distinct_units, units = np.unique(units, return_inverse=True)
        # With k folds of texts only 1 / k**2 of the pairs are in a test set, so k is at most 3.
        folds = rng.permutation(len(distinct_units)) % (fold_count if by_prompt else min(fold_count, 3))
        return cls("prompts" if by_prompt else "texts", units.min(axis=0), folds[units])

    def list_masks(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return the training mask and the test mask of each fold in which neither is empty."""
        masks = (((self.sides != fold).all(axis=0), (self.sides == fold).all(axis=0)) for fold in np.unique(self.sides))
        return [(training, test) for training, test in masks if training.any() and test.any()]


def require_preferences(prefs: object) -> None:
    if hasattr(type(prefs), "for_rewards"):
        raise InputError("Expected Preferences, not SegmentPreferences. Call .for_rewards(), or use fit_policies.")
    if not isinstance(prefs, Preferences):
        raise InputError(f"Expected Preferences, not {type(prefs).__name__}. Read it with popl.read_preferences first.")


def label_components(prefs: Preferences) -> np.ndarray:
    """Label each item with its connected component in the comparison graph, in descending order of size from 0."""
    from scipy.sparse import coo_array, csgraph

    has_weight, node_count = prefs.weight > 0, len(prefs.items) + 1  # the last node is the outside option
    edges = prefs.chosen[has_weight] % node_count, prefs.rejected[has_weight] % node_count
    graph = coo_array((np.ones(len(edges[0]), bool), edges), shape=(node_count, node_count))
    labels = csgraph.connected_components(graph, directed=False)[1][:-1]
    return np.argsort(np.argsort(-np.bincount(labels), kind="stable"))[labels]
