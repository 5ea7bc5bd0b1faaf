"""The products that a study's prohibitions allow. A product is a row of level indices, one for each attribute."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, permutations
from math import prod
from typing import NamedTuple

import numpy as np

from popl.preferences import format_list
from popl.support import InputError

Level = bool | int | float | str
_MAX_COMBINATION_COUNT = 10_000_000


def format_level(level: Level) -> str:
    return str(level).lower() if isinstance(level, bool) else str(level)


class _Component(NamedTuple):
    """Attributes that prohibitions connect."""

    attribute_indices: list[int]
    is_allowed: np.ndarray  # has an axis for each attribute
    allowed_indices: np.ndarray  # into the flattened mask


@dataclass(frozen=True)
class ProductSpace:
    level_counts: tuple[int, ...]
    components: list[_Component]

    @classmethod
    def from_levels(
        cls, levels: Mapping[str, Sequence[Level]], prohibitions: Sequence[Mapping[str, Sequence[Level]]]
    ) -> ProductSpace:
        """Raises InputError if `prohibitions` remove a level or confound attributes."""
        groups: list[set[str]] = []
        for rule in prohibitions:
            merged = set(rule).union(*(group for group in groups if group & rule.keys()))
            groups = [*(group for group in groups if not group & merged), merged]
        components = []
        for group in groups:
            group_levels = {name: values for name, values in levels.items() if name in group}
            is_allowed = _create_mask(group_levels, [rule for rule in prohibitions if rule.keys() <= group])
            _validate_mask(group_levels, is_allowed)
            indices = [list(levels).index(name) for name in group_levels]
            components.append(_Component(indices, is_allowed, np.flatnonzero(is_allowed)))
        return cls(tuple(map(len, levels.values())), components)

    def count_products(self) -> int:
        allowed_count = prod(len(component.allowed_indices) for component in self.components)
        return prod(self.level_counts) // prod(mask.size for _, mask, _ in self.components) * allowed_count

    def count_violations(self, products: np.ndarray) -> np.ndarray:
        """Return the number of components that prohibit each of the (..., attributes) `products`."""
        masks = (~mask[tuple(products[..., index] for index in indices)] for indices, mask, _ in self.components)
        return sum(masks, np.zeros(products.shape[:-1], int))

    def sample_products(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        """Draw allowed products uniformly."""
        products = rng.integers(self.level_counts, size=(*shape, len(self.level_counts)))
        for indices, mask, allowed in self.components:
            products[..., indices] = np.stack(np.unravel_index(rng.choice(allowed, shape), mask.shape), axis=-1)
        return products


def _create_mask(levels: Mapping[str, Sequence[Level]], rules: Sequence[Mapping[str, Sequence[Level]]]) -> np.ndarray:
    if (count := prod(shape := tuple(map(len, levels.values())))) > _MAX_COMBINATION_COUNT:
        raise InputError(
            f"prohibited connects {format_list(levels)}, which have {count:,} combinations. The limit is "
            f"{_MAX_COMBINATION_COUNT:,}."
        )
    is_allowed = np.ones(shape, bool)
    for rule in rules:
        axes = ([values.index(level) for level in rule.get(name, values)] for name, values in levels.items())
        is_allowed[np.ix_(*axes)] = False
    return is_allowed


def _validate_mask(levels: Mapping[str, Sequence[Level]], is_allowed: np.ndarray) -> None:
    """Effects are identified if the one-hot Gram matrix of the allowed products has rank 1 + sum(level count - 1)."""
    names, axes = list(levels), range(is_allowed.ndim)
    pairs = {pair: is_allowed.sum(tuple(set(axes) - set(pair))) for pair in combinations(axes, 2)}
    blocks = {(i, j): pairs[i, j] if i < j else pairs[j, i].T for i, j in permutations(axes, 2)}
    for axis, name in enumerate(names):
        counts = is_allowed.sum(tuple(set(axes) - {axis}))
        if not counts.all():
            raise InputError(
                f"prohibited excludes every product with {name} = {levels[name][int(counts.argmin())]!r}. Remove that "
                "level, or a prohibition."
            )
        blocks[axis, axis] = np.diag(counts)
    for subset in *pairs, axes:
        gram = np.block([[blocks[i, j] for j in subset] for i in subset])
        if np.linalg.matrix_rank(gram, hermitian=True) <= len(gram) - len(subset):
            raise InputError(
                f"prohibited confounds {' and '.join(names[axis] for axis in subset)}: the allowed products cannot "
                "separate their effects. Remove a prohibition, or merge these attributes into one."
            )
