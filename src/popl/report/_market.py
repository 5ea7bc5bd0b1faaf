"""The market sections: the what-if simulator, and a demand curve in an example market."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from popl.features import AttributeLevels, find_attribute
from popl.population import Population, ProductSpace, export_market
from popl.preferences import Items
from popl.report._page import format_label

_MAX_LEVEL_COUNT = 500  # over all attributes. Each level adds about 2 kB to the page
_PRODUCT_NAMES = "Product A", "Product B", "Product C"
_CANDIDATE_COUNT, _SHORTLIST_SIZE = 512, 32


class Market:
    """`export` is from `export_market`, so its people are synthetic. A product is a level index for each attribute."""

    def __init__(self, crowd: Population, export: dict[str, Any], price_name: str | None) -> None:
        self._crowd, self._export, self._attributes = crowd, export, crowd.recipe.tested_levels
        self._price_index = find_attribute(self._attributes, price_name) if price_name else None
        self._space, self.has_none = ProductSpace.from_recipe(crowd.recipe), crowd.recipe.outside

    @classmethod
    def from_crowd(cls, crowd: Population, price_name: str | None) -> Market | None:
        if sum(len(attribute.labels) for attribute in crowd.recipe.tested_levels) > _MAX_LEVEL_COUNT:
            return None
        export = export_market(crowd)
        return None if export is None else cls(crowd, export, price_name)

    def serialize(self) -> dict[str, Any]:
        """The data of market.js. An attribute has `values` if a product may lie between its levels."""
        attributes = [
            {
                "name": format_label(attribute.name),
                "labels": _format_levels(attribute),
                "values": attribute.labels if _is_continuous(attribute) else None,
                "utilities": entry["utilities"],
            }
            for attribute, entry in zip(self._attributes, self._export["attributes"], strict=True)
        ]
        return {
            "attributes": attributes,
            "interactions": self._export["interactions"],
            "noneUtilities": self._export["none"],
            "absentPairs": self._export["absent_pairs"],
            "products": self._products.tolist(),
        }

    def tabulate_example(self) -> dict[str, Any]:
        """The example market's level `rows` by attribute, and its `shares` from `simulate_market`."""
        rows = [
            (attribute.name, np.take(_format_levels(attribute), indices).tolist())
            for attribute, indices in zip(self._attributes, self._products.T, strict=True)
        ]
        return {"rows": rows, "shares": self._crowd.simulate_market(self._items, self.has_none).to_dicts()}

    def build_demand_curve(self, min_tick_gap: float = 0.16) -> dict[str, Any] | None:
        """The first product's share at each tested price. `x`, `y`, `y_low` and `y_high` are SVG unit coordinates.

        `min_tick_gap` is a fraction of the axis.
        """
        if self._price_index is None or len((price := self._attributes[self._price_index]).labels) < 2:
            return None
        table = self._crowd.sweep_attribute(self._items, _PRODUCT_NAMES[0], price.name, none=self.has_none)
        values = np.array(price.labels if price.is_number else range(len(table)), float)
        y_max = math.ceil(10 * table["share", "high"].max_horizontal().to_numpy().max() + 1e-9) / 10
        table = table.with_columns(
            label=pl.Series(_format_levels(price)),
            x=0.05 + 0.9 * (values - values[0]) / np.ptp(values),
            y=1 - pl.col("share") / y_max,
            **{f"y_{end}": 1 - pl.col(end).fill_null(pl.col("share")) / y_max for end in ("low", "high")},
        )
        points, ticks = table.to_dicts(), table.head(1).to_dicts()
        for point in points:
            ticks += [point] * (point["x"] - ticks[-1]["x"] >= min_tick_gap)
        return {"attribute": price.name, "points": points, "ticks": ticks, "y_max": y_max}

    @cached_property
    def _products(self) -> np.ndarray:
        """Up to three products of near-median mean utility, so that none dominates, and with few levels in common."""
        products = self._space.sample_products(_CANDIDATE_COUNT, np.random.default_rng(0))
        violation_counts = self._space.count_violations(products)
        products = np.unique(products[violation_counts == violation_counts.min()], axis=0)
        means = [np.mean(attribute["utilities"], axis=1) for attribute in self._export["attributes"]]
        utilities = np.sum([mean[indices] for mean, indices in zip(means, products.T, strict=True)], axis=0)
        order = np.argsort(abs(utilities - np.median(utilities)), kind="stable")
        shortlist = products[order[: np.clip(len(products) // 4, len(_PRODUCT_NAMES), _SHORTLIST_SIZE)]]
        selected = [0]
        while len(selected) < min(len(_PRODUCT_NAMES), len(shortlist)):
            distances = (shortlist[:, None] != shortlist[selected]).sum(axis=2).min(axis=1)
            selected.append(int(distances.argmax()))
        return shortlist[selected]

    @cached_property
    def _items(self) -> Items:
        attributes = self._space.tabulate_products(self._products)
        return Items(ids=pl.Series(_PRODUCT_NAMES[: len(attributes)]), attributes=attributes)


def _is_continuous(attribute: AttributeLevels) -> bool:
    return attribute.is_number and len(attribute.labels) > 1 and attribute.labels != [0, 1]


def _format_levels(attribute: AttributeLevels) -> list[str]:
    if attribute.labels == [0, 1]:
        return ["no", "yes"]
    return [f"{label:,.10g}" if attribute.is_number else format_label(label) for label in attribute.labels]
