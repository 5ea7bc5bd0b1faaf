"""The products that can be made from the tested levels. A product is a row of level indices, one for each attribute."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import polars as pl

from popl.features import AttributeLevels, Features, Recipe, find_attribute, list_values, match_levels
from popl.preferences import Items
from popl.support import InputError


@dataclass(frozen=True, eq=False)
class ProductSpace:
    recipe: Recipe
    attributes: list[AttributeLevels]
    allowed_levels: list[np.ndarray]  # the level indices of each attribute
    prohibitions: list[dict[int, np.ndarray]]  # from `match_levels`

    @classmethod
    def from_recipe(
        cls, recipe: Recipe, allowed: Mapping[str, Any] | None = None, prohibited: Sequence[Mapping[str, Any]] = ()
    ) -> ProductSpace:
        """The pairs of levels that the study never combined are prohibited too, unless `allowed` fixes both."""
        if not has_products(recipe):
            raise InputError(
                f"Products need a model of a table of attributes alone, and this one has {recipe.describe()}. If it is "
                "from an earlier release, which did not store the tested levels, fit it again."
            )
        allowed, prohibited = allowed or {}, list_values(prohibited)
        for name, conditions in ("allowed", [allowed]), ("prohibited", prohibited):
            for condition in conditions:
                if not isinstance(condition, Mapping) or (name == "prohibited" and not condition):
                    raise InputError(f"{name} must map attributes to a level or a list of levels, not {condition!r}.")
        attributes = list(recipe.tested_levels)
        for name, values in (entry for condition in (allowed, *prohibited) for entry in condition.items()):
            index = find_attribute(attributes, name)
            if attributes[index].is_number and attributes[index].labels != [0, 1]:
                attributes[index] = attributes[index].interpolate(list_values(values))
        masks = match_levels(attributes, allowed)
        allowed_levels = [
            np.flatnonzero(masks.get(index, np.ones(len(levels.labels)))) for index, levels in enumerate(attributes)
        ]
        for attribute, indices in zip(attributes, allowed_levels, strict=True):
            if not len(indices):
                raise InputError(f"allowed leaves no level of {attribute.name}.")
        absent_pairs = recipe.training_levels.absent_pairs if recipe.training_levels else []
        prohibitions = [match_levels(attributes, pair) for pair in absent_pairs]
        prohibitions = [rule for rule in prohibitions if any(len(allowed_levels[index]) > 1 for index in rule)]
        prohibitions += [match_levels(attributes, rule) for rule in prohibited]
        return cls(recipe, attributes, allowed_levels, prohibitions)

    @property
    def combination_count(self) -> int:
        """With the prohibited ones."""
        return prod(map(len, self.allowed_levels))

    def enumerate_products(self) -> np.ndarray:
        """Without the prohibited ones."""
        indices, columns = np.arange(self.combination_count), []
        for levels in self.allowed_levels[::-1]:
            indices, remainders = np.divmod(indices, len(levels))
            columns.append(levels[remainders])
        products = np.column_stack(columns[::-1])
        return products[self.count_violations(products) == 0]

    def sample_products(self, product_count: int, rng: np.random.Generator) -> np.ndarray:
        """Uniformly, with the prohibited ones."""
        return np.column_stack([rng.choice(levels, product_count) for levels in self.allowed_levels])

    def list_neighbours(self, products: np.ndarray) -> np.ndarray:
        """The (products, neighbours, attributes) results of setting one attribute to each of its allowed levels."""
        indices = np.repeat(np.arange(len(self.attributes)), list(map(len, self.allowed_levels)))
        neighbours = products[:, None].repeat(len(indices), axis=1)
        neighbours[:, np.arange(len(indices)), indices] = np.concatenate(self.allowed_levels)
        return neighbours

    def count_violations(self, products: np.ndarray) -> np.ndarray:
        counts = np.zeros(len(products), int)
        for rule in self.prohibitions:
            counts += np.all([mask[products[:, index]] for index, mask in rule.items()], axis=0)
        return counts

    def tabulate_products(self, products: np.ndarray) -> pl.DataFrame:
        """The columns that the model reads."""
        tables = (attribute.table[indices] for attribute, indices in zip(self.attributes, products.T, strict=True))
        return pl.DataFrame([column for table in tables for column in table])

    def encode_products(self, products: np.ndarray) -> Features:
        return self.recipe.encode(Items(attributes=self.tabulate_products(products)))


def has_products(recipe: Recipe) -> bool:
    """Whether a level of each attribute describes an item."""
    column_count = sum(attribute.table.width for attribute in recipe.tested_levels)
    return 0 < column_count == len(recipe.attributes.kinds) and recipe.encoder is None
