"""Product columns of two table attributes."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import compress, product

import numpy as np

from popl.features._attributes import Attributes

MAX_INTERACTION_COLUMNS = 1024


def format_interaction_block(first: str, second: str) -> str:
    """Return the key of an interaction in `Recipe.blocks`."""
    return f"interaction {first} x {second}"


def multiply_columns(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the row-wise Kronecker product: column `i * second.shape[1] + j` is `first[:, i] * second[:, j]`."""
    return (first[:, :, None] * second[:, None, :]).reshape(len(first), first.shape[1] * second.shape[1])


@dataclass(frozen=True, eq=False)
class InteractionBasis:
    """The centred columns of one attribute: `clip(x, *bounds) - centre`, or level indicators minus `centre`.

    A number is clipped to its training range, so the slope of the attribute that it multiplies is bounded.
    """

    centre: np.ndarray  # the training mean of a number, or the training frequency of each level
    index: int  # among the numbers, or among the categories
    bounds: np.ndarray | None  # (2,) for a number, None for a category

    @classmethod
    def from_attribute(
        cls, name: str, centre: np.ndarray, attributes: Attributes, bounds: np.ndarray | None
    ) -> InteractionBasis:
        """`bounds` is the (2, numbers) training range without outliers."""
        if name in attributes.categories or bounds is None:
            return cls(centre, list(attributes.categories).index(name), None)
        return cls(centre, index := attributes.numbers.index(name), bounds[:, index])

    def encode(self, numbers: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """Return (items, len(centre)) columns. An unknown level, whose index is negative, gets zeros: the mean."""
        if self.bounds is not None:
            return numbers[:, [self.index]].clip(*self.bounds) - self.centre
        codes = levels[:, [self.index]]
        return ((codes == np.arange(len(self.centre))) - self.centre) * (codes >= 0)

    @property
    def vertices(self) -> np.ndarray:
        """The rows whose convex hull contains every row that `encode` can return."""
        return (np.eye(len(self.centre)) if self.bounds is None else self.bounds[:, None]) - self.centre


def compute_interaction_centre(
    name: str, attributes: Attributes, numbers: np.ndarray, levels: np.ndarray
) -> np.ndarray:
    """Return the level frequencies or the mean of attribute `name`. `numbers` must be winsorized."""
    if name in attributes.categories:
        codes = levels[:, list(attributes.categories).index(name)]
        return np.bincount(codes, minlength=len(attributes.categories[name])) / len(codes)
    values = numbers[:, attributes.numbers.index(name)]
    # Clipping removes the rounding error in the mean of a constant, which standardization would amplify.
    return values.mean(keepdims=True).clip(values.min(), values.max())


def compute_level_contrasts(attributes: Attributes, name: str, base_level: str | None) -> tuple[list[str], np.ndarray]:
    """Return the sorted levels, and for each the row `e[level] - e[base_level]`. The default base is the first."""
    labels, identity = attributes.list_sorted_levels(name), np.eye(len(attributes.categories[name]))
    indices = {level: index for index, level in enumerate(attributes.categories[name])}
    return labels, identity[[indices[label] for label in labels]] - identity[indices[base_level or labels[0]]]


def compute_interaction_contrasts(
    pair: tuple[str, str], attributes: Attributes, base_levels: Mapping[str, str]
) -> tuple[list[str | None], np.ndarray]:
    """Return labels, and contrasts of the unstandardized product columns: the Kronecker product of each attribute's.

    A number contributes one unit, and a category its `compute_level_contrasts`. Of two categories, the combinations
    that include a base level are identically 0 and are omitted.
    """
    names = [name for name in pair if name in attributes.categories]
    parts = [compute_level_contrasts(attributes, name, base_levels.get(name)) for name in names]
    if len(parts) < 2:
        return (list(parts[0][0]), parts[0][1]) if parts else ([None], np.ones((1, 1)))
    contrasts = np.kron(parts[0][1], parts[1][1])
    labels, is_used = [" x ".join(levels) for levels in product(parts[0][0], parts[1][0])], contrasts.any(axis=1)
    return list(compress(labels, is_used)), contrasts[is_used]
