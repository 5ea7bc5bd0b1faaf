"""The feature recipe: the mapping from items to feature columns, which is saved with a model."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from scipy import sparse

from popl.features._attributes import Attributes
from popl.features._constraints import VIOLATION_SIGNS, MonotoneConstraints, TableLayout
from popl.features._features import Features
from popl.features._interactions import (
    InteractionBasis,
    compute_interaction_contrasts,
    format_interaction_block,
    multiply_columns,
)
from popl.features._item_index import ItemIndex, KeyIndex, compute_digest, compute_text_keys, match_offset_columns
from popl.features._item_summaries import Centroids, generate_synthetic_items
from popl.features._levels import AttributeLevels, TrainingLevels, list_levels
from popl.features._numbers import Curve, format_curve_block, select_knots
from popl.features._prompt_baselines import PromptBaselines
from popl.features._scaling import Scaling
from popl.features._text_features import RUBRIC, STYLE, EncodedTexts, NamedDirections, TextFeatures
from popl.preferences import OUTSIDE, Conventions, Items, Matrix, Preferences, read_items, read_preferences
from popl.support import InputError, format_count
from popl.support.arrays import subsample_indices

if TYPE_CHECKING:
    from popl.features.text import Encoder

ATTRIBUTES, ITEM_OFFSETS, OUTSIDE_OPTION = "attributes", "item", "outside option"
_MAX_SHARED_BLOCK_LEVELS = 30  # a category with more levels has a separate block
MAX_TABLE_NUMBERS = 64  # more columns are treated as an embedding, whose columns have no individual meaning
_MAX_REFERENCE_ITEM_COUNT = 2048


@dataclass(frozen=True, eq=False)
class Recipe:
    """Column order: array features or numbers, curves, interactions, texts, levels, item offsets, outside option."""

    vector_width: int = 0
    attributes: Attributes = field(default_factory=Attributes)
    encoder: Encoder | None = None
    scaling: Scaling = field(default_factory=lambda: Scaling(np.zeros(0), np.zeros(0)))
    offsets: KeyIndex = field(default_factory=lambda: KeyIndex([]))
    item_index: ItemIndex | None = None
    centroids: Centroids | None = None
    limits: np.ndarray | None = None  # (2, numbers): the lower and upper winsorization limits
    curves: dict[str, Curve] = field(default_factory=dict)
    synthetic_items: Features | None = None
    tolerant: bool = True  # whether a slightly changed item keeps its offset
    outside: bool = False  # whether the data has an outside option
    only_votes: bool = False  # whether every answer was a yes or a no
    pooling: str | None = None  # as in Items
    conventions: Conventions = field(default_factory=Conventions)
    ranges: np.ndarray | None = None  # (2, numbers): the minimum and maximum over the compared items
    interactions: list[tuple[str, str]] = field(default_factory=list)
    interaction_centres: dict[str, np.ndarray] = field(default_factory=dict)  # by attribute; see InteractionBasis
    directions: dict[str, str] = field(default_factory=dict)  # "increasing" or "decreasing", by constrained number
    nonlinear_numbers: list[str] = field(default_factory=list)  # those with an established curve
    prompt_baselines: PromptBaselines | None = None
    text_features: TextFeatures | None = None  # the text columns before the encoder's
    named_directions: NamedDirections | None = None  # of those that have names
    is_compared: np.ndarray | None = None  # for each of `offsets`, if texts have penalties
    training_levels: TrainingLevels | None = None
    set_size: int | None = None  # the median number of items in a task, and at least 2

    @property
    def reads_only_names(self) -> bool:
        return not (self.vector_width or self.attributes.kinds or self.encoder)

    @property
    def reads_only_texts(self) -> bool:
        return self.encoder is not None and not self.attributes.kinds

    @property
    def is_exportable(self) -> bool:
        """Whether the text columns are exactly the input of the last layer of a transformers sequence classifier."""
        return self.encoder is not None and self.encoder.is_exportable and self.text_features is None

    @property
    def text_blocks(self) -> dict[str, int]:
        """The widths of the last dense blocks."""
        return (self.text_features.blocks if self.text_features else {}) | (self.encoder.blocks if self.encoder else {})

    @property
    def text_start(self) -> int:
        """The index of the first text column."""
        return len(self.scaling.factor) - sum(self.text_blocks.values())

    @property
    def has_trained_head(self) -> bool:
        return self.encoder is not None and self.encoder.head is not None

    @cached_property
    def blocks(self) -> dict[str, np.ndarray]:
        """The column indices of each block, by name. A block's columns share a prior scale."""
        widths = [(ATTRIBUTES, self.vector_width + len(self.attributes.numbers))]
        widths += [(format_curve_block(name), len(curve)) for name, curve in self.curves.items()]
        for first, second in self.interactions:
            column_count = len(self.interaction_centres[first]) * len(self.interaction_centres[second])
            widths.append((format_interaction_block(first, second), column_count))
        widths += self.text_blocks.items()
        for name, levels in self.attributes.categories.items():
            widths.append((f"category {name}" if len(levels) > _MAX_SHARED_BLOCK_LEVELS else ATTRIBUTES, len(levels)))
        blocks: dict[str, np.ndarray] = {}
        start = 0
        for name, width in [*widths, (ITEM_OFFSETS, len(self.offsets)), (OUTSIDE_OPTION, self.outside)]:
            if width:
                blocks[name] = np.append(blocks.get(name, np.zeros(0, int)), np.arange(start, start + width))
            start += width
        return blocks

    @property
    def width(self) -> int:
        return sum(map(len, self.blocks.values()))

    @property
    def table_width(self) -> int:
        """The count of leading dense columns that are a table's numbers, curves and interactions."""
        if len(self.attributes.numbers) > MAX_TABLE_NUMBERS:
            return 0
        names = [
            *map(format_curve_block, self.curves),
            *(format_interaction_block(*pair) for pair in self.interactions),
        ]
        return len(self.attributes.numbers) + sum(len(self.blocks[name]) for name in names)

    @cached_property
    def constraints(self) -> MonotoneConstraints | None:
        if not self.directions:
            return None
        numbers, factor = self.attributes.numbers, self.scaling.factor[: self.table_width]
        layout = TableLayout(numbers, self.curves, self.interactions, self.interaction_bases, self.blocks, factor)
        return MonotoneConstraints.from_layout(layout, self.directions)

    @cached_property
    def interaction_bases(self) -> dict[str, InteractionBasis]:
        bounds = None if self.ranges is None or self.limits is None else self.ranges.clip(*self.limits)
        centres = self.interaction_centres.items()
        return {
            name: InteractionBasis.from_attribute(name, centre, self.attributes, bounds) for name, centre in centres
        }

    @cached_property
    def tested_levels(self) -> list[AttributeLevels]:
        """Each table attribute's levels. Without `training_levels`, a number's are recovered where possible."""
        if self.training_levels:
            return list_levels(self.attributes, self.training_levels)
        names, values = self.attributes.numbers, {name: curve.knots for name, curve in self.curves.items()}
        if self.item_index and 0 < len(names) <= MAX_TABLE_NUMBERS:
            numbers = self._restore_numbers(self.item_index.features.dense[:])
            decimals = 4 + np.log10(self.scaling.factor[: len(names)].clip(1e-4)).round().astype(int)
            for name, column, decimal_count in zip(names, numbers.T, decimals, strict=True):
                values.setdefault(name, select_knots(column.round(decimal_count) + 0.0, np.array([-np.inf, np.inf])))
        return list_levels(self.attributes, TrainingLevels({name: knots.tolist() for name, knots in values.items()}))

    def get_interaction_contrasts(
        self, pair: tuple[str, str], base_levels: Mapping[str, str] | None = None
    ) -> tuple[list[str | None], np.ndarray]:
        """Return level labels, and the matrix from the coefficients of `pair`'s block to unstandardized effects."""
        labels, contrasts = compute_interaction_contrasts(pair, self.attributes, base_levels or {})
        return labels, contrasts * self.scaling.factor[self.blocks[format_interaction_block(*pair)]]

    @cached_property
    def origin(self) -> Features:
        """The item with reward 0: the outside option, else the mean item or, for a head with no bias, zero features."""
        dense = -self.scaling.centre * self.scaling.factor * self.is_exportable
        origin = Features.from_array(dense[None], self.width)
        return origin.with_outside.take(np.array([OUTSIDE])) if self.outside else origin

    @cached_property
    def reference_items(self) -> Features | None:
        """A sample of the compared items in `item_index` or, without one, `synthetic_items`."""
        if self.item_index is None:
            return self.synthetic_items
        sets = self.item_index.connected_set
        compared = np.flatnonzero(np.bincount(sets)[sets] >= min(2, np.bincount(sets).max()))
        sample = self.item_index.features.take(compared[subsample_indices(len(compared), _MAX_REFERENCE_ITEM_COUNT)])
        return Features(sample.dense[:], sample.indicators)

    def with_reference_items(self, compared: Features) -> Recipe:
        """Return a copy with synthetic items generated from `compared`, unless there is an `item_index`."""
        return self if self.item_index else replace(self, synthetic_items=generate_synthetic_items(compared))

    def rescale(self, factor: np.ndarray) -> Recipe:
        """Return a copy whose dense columns have this `factor`, including those of the stored items."""
        ratios = np.divide(factor, self.scaling.factor, out=np.zeros(len(factor)), where=factor != 0).astype(np.float32)

        def rescale_items(items: Features) -> Features:
            return replace(items, dense=items.dense[:] * ratios)

        directions = self.named_directions
        return replace(
            self,
            scaling=replace(self.scaling, factor=factor),
            named_directions=directions and replace(directions, slopes=directions.slopes * ratios[self.text_start :]),
            item_index=self.item_index and replace(self.item_index, features=rescale_items(self.item_index.features)),
            synthetic_items=self.synthetic_items and rescale_items(self.synthetic_items),
            centroids=self.centroids and self.centroids.rescale(ratios),
        )

    def with_penalty_scale(self, scale: float) -> Recipe:
        """Return a copy with penalties in units of `scale` logits, including those of the stored items."""
        if not (self.text_features and self.text_features.lexical):
            return self
        recipe = replace(self, text_features=replace(self.text_features, penalty_scale=scale))
        if self.item_index is None or (items := self.item_index.features).penalties is None:
            return recipe
        items = replace(items, penalties=items.penalties * np.float32(scale / self.text_features.penalty_scale))
        return replace(recipe, item_index=replace(self.item_index, features=items))

    def without_cache(self) -> Recipe:
        """Return a copy that caches no features, for texts that are encoded only once."""
        text_features = self.text_features and self.text_features.without_cache()
        return replace(self, encoder=self.encoder and self.encoder.without_cache(), text_features=text_features)

    def without_known_texts(self) -> Recipe:
        """Return a copy in which no text matches an offset. A key is a digest, so it never equals an index."""
        return replace(self, offsets=KeyIndex(list(map(str, range(len(self.offsets))))))

    def has_offset(self, texts: Items) -> np.ndarray:
        """Return a mask of the `texts` that have an offset."""
        return self.offsets.find_indices(self.compute_offset_keys(texts)) >= 0

    def get_named_columns(self) -> dict[str, int]:
        """Return the index of each interpretable column: numbers, and category levels as `name = level`."""
        numbers = self.attributes.numbers or [f"feature {column}" for column in range(self.vector_width)]
        levels = [f"{name} = {level}" for name, levels in self.attributes.categories.items() for level in levels]
        return {name: index for index, name in [*enumerate(numbers), *enumerate(levels, len(self.scaling.centre))]}

    def describe(self) -> str:
        parts = {
            format_count(self.vector_width, "array column"): self.vector_width,
            format_count(len(self.attributes.numbers), "number"): self.attributes.numbers,
            format_count(len(self.attributes.categories), "category", "categories"): self.attributes.categories,
            f"texts encoded by {self.encoder and self.encoder.name}": self.encoder,
            "style and n-grams": STYLE in self.blocks,
            format_count(len(self.blocks.get(RUBRIC, ())), "rubric question"): RUBRIC in self.blocks,
            f"a weight for each of {len(self.offsets):,} items": self.offsets,
            "an outside option": self.outside,
        }
        return ", ".join(text for text, is_present in parts.items() if is_present)

    def read_items(self, items: Any, *, prompts: Any = None, columns: Any = None) -> Items:
        """Read `items` as `read_items` does, with each column's kind fixed to that in training."""
        kinds = self._attribute_kinds
        parsed = read_items(items, prompts=prompts, attributes=kinds, columns=columns, conventions=self.conventions)
        if self.encoder is None and parsed.ids is None and parsed.attributes is None and parsed.texts is not None:
            return Items(ids=parsed.texts, source=parsed.source)  # names that were detected as texts
        return parsed

    def get_training_items(self) -> Items:
        """Return the training items by id. Raises InputError for a model of texts or one without ids."""
        if self.item_index is None or self.encoder:
            reason = "holds no texts" if self.encoder else "was fitted on items that have no ids"
            raise InputError(f"The model {reason}, so give it the items.")
        return Items(ids=pl.Series(self.item_index.ids.keys, dtype=pl.String), source="the model's items")

    def read_preferences(self, source: Any, items: Any = None, **options: Any) -> Preferences:
        """As `popl.read_preferences`, with the column names and number formats of the training data."""
        return read_preferences(
            source, items, attributes=self._attribute_kinds, conventions=self.conventions, **options
        )

    def require_outside(self, purpose: str) -> None:
        if not self.outside:
            raise InputError(f'{purpose} needs a model that was fitted on yes/no or "none of these" answers.')

    def encode(self, items: Any, *, prompts: Any = None) -> Features:
        """Return the features of an array, a table or its path, item ids or texts."""
        items = self.read_items(items, prompts=prompts)
        if items.vectors is None and items.ids is not None and (items.are_bare_names or self.reads_only_names):
            if not self._are_texts(items):
                rows = self.find_item_indices(items)
                assert self.item_index is not None
                return self.item_index.features.take(rows)
            items = convert_names_to_texts(items)
        features = self.build_features(items, *self.encode_parts(items))
        return replace(features, extrapolation=self._measure_adverse_extrapolation(items))

    def _measure_adverse_extrapolation(self, items: Items) -> np.ndarray | None:
        """Return `Features.extrapolation`, or None if it is 0 for every item."""
        if self.ranges is None or not self.directions:
            return None
        names, numbers = self.attributes.numbers, self.read_numbers(items)
        signs = [VIOLATION_SIGNS.get(self.directions.get(name, ""), 0) for name in names]
        if not ((numbers - (clipped := numbers.clip(*self.ranges))) * signs > 0).any():
            return None
        values = np.array([numbers, clipped])
        winsorized = values if self.limits is None else values.clip(*self.limits)
        distances = np.array([values[0] - values[1], winsorized[0] - winsorized[1]])
        return (distances * signs * self.scaling.factor[: len(names)]).clip(0)

    def encode_prompt_baselines(self, items: Items) -> Features | None:
        """For each item, the expected features of a training answer to its prompt. Table columns and indicators are 0.

        None if the model has no `prompt_baselines` or `items` has no prompts.
        """
        if self.encoder is None or self.prompt_baselines is None or items.prompts is None:
            return None
        columns = self.prompt_baselines.predict(self.encoder, items.prompts)
        dense, start = np.zeros((len(items), len(self.scaling.centre)), np.float32), -columns.shape[1]
        scaling = Scaling(self.scaling.centre[start:], self.scaling.factor[start:])
        dense[:, start:] = scaling.apply([columns], len(items), items.source)[:]
        return Features.from_array(dense, self.width)

    def find_item_indices(self, items: Items) -> np.ndarray:
        """Return the index of each item's id in `item_index`. Raises InputError if one is missing."""
        if self.item_index is None or items.ids is None:
            raise InputError(f"{items.source} gives only names, but the model needs {self._describe_required_input()}.")
        rows = self.item_index.ids.find_indices(self.compute_id_keys(items))
        if (rows < 0).any():
            remedy = "fit again with it" if self.reads_only_names else "give an items table that describes it"
            name = items.ids[int(rows.argmin())]
            hint = " To score texts, fit with an encoder." * (self.reads_only_names and self.only_votes)
            raise InputError(f"{items.source}: the model has no item {name!r}. Check its spelling, or {remedy}.{hint}")
        return rows

    def connected_sets(self, items: Any) -> np.ndarray:
        """Return each item's connected set. Items in different sets cannot be ranked against each other.

        That happens only if the model reads only names and the comparison graph is disconnected.
        """
        items = self.read_items(items)
        if self.item_index is None or not self.reads_only_names:
            return np.zeros(len(items), int)
        return self.item_index.connected_set[self.find_item_indices(items)]

    @property
    def _attribute_kinds(self) -> dict[str, str] | None:
        """The readers' `attributes`. None for a model of arrays, so that they can detect a column of embeddings."""
        return None if self.vector_width else self.attributes.kinds

    def _are_texts(self, names: Items) -> bool:
        if self.encoder is None or self.item_index is None:
            return self.encoder is not None
        assert names.ids is not None
        match_id_pattern = names.ids.str.contains(r"^\S*[\d_]\S*$").all()
        return not match_id_pattern and (self.item_index.ids.find_indices(self.compute_id_keys(names)) < 0).all().item()

    def _describe_required_input(self) -> str:
        if self.vector_width:
            return f"an array with {self.vector_width} columns"
        columns = [*self.attributes.kinds, *["text"] * bool(self.encoder)] or ["item"]
        return f"a table of items with the columns {', '.join(columns)}"

    def _validate_vectors(self, items: Items) -> Matrix:
        assert items.vectors is not None
        if items.pooling and self.pooling and items.pooling != self.pooling:
            raise InputError(
                f"The model was fitted on the {self.pooling} of each segment's steps, but these are the "
                f"{items.pooling}. Give for_rewards summed={self.pooling == 'sum'}."
            )
        # A table of plain numbers may be passed as an array with its columns in the same order.
        only_numbers = not (self.attributes.categories or self.encoder)
        if items.vectors.shape[1] != (self.vector_width or only_numbers * len(self.attributes.numbers)):
            raise InputError(
                f"{items.source} has {items.vectors.shape[1]} columns; "
                f"the model needs {self._describe_required_input()}."
            )
        return items.vectors

    def encode_parts(self, items: Items, texts: EncodedTexts | None = None) -> tuple[list[Matrix], np.ndarray | None]:
        """Return the unstandardized dense columns and any penalties. `texts` are those of `items`, if precomputed."""
        if items.vectors is not None:
            vectors = self._validate_vectors(items)
            if self.limits is None:
                return [vectors], None
            return self._encode_numbers(vectors[:]) + self._encode_interactions(items), None
        if self.vector_width or (self.encoder and items.texts is None) or (self.reads_only_names and items.ids is None):
            raise InputError(f"{items.source} does not fit the model, which needs {self._describe_required_input()}.")
        parts = self._encode_numbers(self.attributes.read_numbers(items)) if self.attributes.numbers else []
        parts += self._encode_interactions(items)
        if self.encoder is None or items.texts is None:
            return parts, None
        if self.text_features is None:
            return [*parts, self.encoder.encode(items.texts, items.prompts)], None
        texts = texts or self.text_features.encode(items, self.encoder)
        return parts + texts.parts, texts.penalties

    def _encode_numbers(self, numbers: np.ndarray) -> list[Matrix]:
        curves = (curve.encode(numbers[:, self.attributes.numbers.index(name)]) for name, curve in self.curves.items())
        return [numbers if self.limits is None else numbers.clip(*self.limits), *curves]

    def read_numbers(self, items: Items) -> np.ndarray:
        """Return the (items, numbers) values of a table or an array, or from `item_index` if `items` has only ids."""
        if items.vectors is not None:
            return self._validate_vectors(items)[:].astype(float)
        if not (items.are_bare_names and self.item_index):
            return self.attributes.read_numbers(items)
        return self._restore_numbers(self.item_index.features.dense[self.find_item_indices(items)])

    def _restore_numbers(self, dense: np.ndarray) -> np.ndarray:
        """Undo the standardization of the table's numbers."""
        number_count = len(self.attributes.numbers)
        centre, factor = self.scaling.centre[:number_count], self.scaling.factor[:number_count]
        return dense[:, :number_count] / np.where(factor, factor, 1) + centre

    def _encode_interactions(self, items: Items) -> list[Matrix]:
        if not self.interactions:
            return []
        numbers, levels = self.read_numbers(items), self.attributes.read_levels(items)
        columns = {name: basis.encode(numbers, levels) for name, basis in self.interaction_bases.items()}
        return [multiply_columns(columns[first], columns[second]) for first, second in self.interactions]

    def build_features(self, items: Items, parts: list[Matrix], penalties: np.ndarray | None = None) -> Features:
        """Standardize the result of `encode_parts`, and add the indicators of levels and offsets."""
        dense = self.scaling.apply(parts, len(items), items.source)
        starts = np.cumsum([0, *map(len, self.attributes.categories.values())])
        columns = self.attributes.read_levels(items) + starts[:-1]
        if self.offsets:
            if self.item_index and items.ids is not None and not self.encoder:
                rows = self.item_index.ids.find_indices(items.ids.to_list())
                numbers = dense[:][:, : len(self.attributes.numbers)]
                is_constrained = np.array([name in self.directions for name in self.attributes.numbers], bool)
                training_items = self.item_index.features.take(rows)
                offset_columns = match_offset_columns(
                    training_items, numbers, columns, is_constrained, tolerant=self.tolerant
                )
            else:
                offset_columns = starts[-1] + (rows := self.offsets.find_indices(self.compute_offset_keys(items)))
            columns = np.column_stack([columns, np.where(rows < 0, -1, offset_columns)])
            if self.is_compared is not None:  # a compared text has an offset instead of a penalty
                penalties = penalties * ~np.append(self.is_compared, False)[rows]
        if self.text_features and penalties is not None:
            penalties = penalties * np.float32(self.text_features.penalty_scale)
        rows, entry_indices = np.nonzero(columns >= 0)
        entries = np.ones(len(rows), np.float32), (rows, columns[rows, entry_indices])
        shape = len(items), starts[-1] + len(self.offsets) + self.outside
        return Features(dense, sparse.csr_array(entries, shape=shape), penalties)

    def compute_id_keys(self, items: Items) -> list[str]:
        assert items.ids is not None
        return [compute_digest(name) for name in items.ids] if self.encoder else items.ids.to_list()

    def compute_offset_keys(self, items: Items) -> list[str]:
        if self.encoder:
            return compute_text_keys(items, tolerant=self.tolerant)
        return [""] * len(items) if items.ids is None else items.ids.to_list()


def convert_names_to_texts(items: Items) -> Items:
    if items.media is not None:
        raise InputError(f"An encoder reads texts, and {items.source} has media but no text column.")
    return replace(items, ids=None, texts=items.ids)
