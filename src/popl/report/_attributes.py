"""The section on part-worths, for the crowd and for each group."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from popl.population import Population, describe_text_effects, find_price_names, is_established
from popl.report._charts import MAX_ROW_COUNT, ChartRow, Marker, Name, format_estimate
from popl.report._cohort import Cohort
from popl.support.arrays import subsample_indices

_MAX_PHRASE_COUNT = 3  # of a group's strongest preference


class Attributes:
    """`per` is the unit of willingness to pay. It defaults to the attribute that is named like a price."""

    def __init__(self, cohort: Cohort, per: str | None) -> None:
        crowd, camps = cohort.model, cohort.camps if cohort.has_groups else None
        assert isinstance(crowd, Population)
        self._items, self._recipe, self._effects = cohort.prefs.items, crowd.recipe, crowd.effects()
        self._groups = [camp.population for camp in camps or ()] or [crowd]
        self._group_effects = [group.effects() for group in self._groups] if camps else []
        price_names = find_price_names(crowd.recipe.tested_levels)
        self.price_name = per or (price_names[0] if len(price_names) == 1 else None)
        is_unit = per or (self.price_name and self._get_range(self.price_name))
        self._willingness_to_pay = crowd.effects(self.price_name) if is_unit else None
        if not per and self._willingness_to_pay is not None and self._willingness_to_pay["low"].has_nulls():
            self._willingness_to_pay = None  # the effect of price may be 0
        self.has_willingness_to_pay = self._willingness_to_pay is not None
        rows = self._effects.with_row_index().filter((pl.col("effect") != 0) | pl.col("level").is_null())
        importance = pl.col("importance").max().over("attribute")  # null for an interaction
        self._rows = rows.sort(importance, descending=True, nulls_last=True, maintain_order=True)
        self._interactions = {" x ".join(pair): pair for pair in crowd.recipe.interactions}
        self._base_levels = dict(self._effects.group_by("attribute").agg(pl.col("level").first()).rows())
        one_hot_names = [levels.name for levels in crowd.recipe.tested_levels if levels.table.width > 1]
        self._base_levels |= dict.fromkeys(one_hot_names, "the average")
        self.row_count = len(self._rows)
        self.has_table = bool(crowd.recipe.get_named_columns())
        self.text_names = crowd.recipe.text_features.names if crowd.recipe.text_features else []

    def build_chart(self) -> list[ChartRow]:
        """The most important attribute is first. A number is drawn over its whole range, so that rows compare."""
        rows, tables = self._rows.head(MAX_ROW_COUNT).to_dicts(), self._group_effects or [self._effects]
        indices, scales = [row["index"] for row in rows], np.array([self._compute_chart_scale(row) for row in rows])
        estimates = np.array([table["effect", "low", "high"].to_numpy()[indices] for table in tables])
        scaled = estimates * scales[:, None]
        positions = (0.5 + 0.5 * scaled / (1.15 * abs(scaled[..., 0]).max(initial=1e-9))).clip(0, 1)
        chart_rows, listed_attributes = [], set()
        for index, row in enumerate(rows):
            pairs = enumerate(zip(estimates[:, index, 0], positions[:, index], strict=True), bool(self._group_effects))
            markers = [
                Marker(number, position, format_estimate(effect)[0], None if np.isnan(low) else (low, high))
                for number, (effect, (position, low, high)) in pairs
            ]
            figures = [_format_effect(self._effects, row["index"])]
            if self._willingness_to_pay is not None:
                has_price = any(map(self._is_price, self._interactions.get(row["attribute"], [row["attribute"]])))
                figures.append(("", "") if has_price else _format_effect(self._willingness_to_pay, row["index"]))
            has_importance = row["importance"] is not None and row["attribute"] not in listed_attributes
            figures.append((f"{row['importance']:.0%}" if has_importance else "", ""))
            listed_attributes.add(row["attribute"])
            chart_rows.append(ChartRow(self._get_name(row), markers, tuple(figures)))
        return chart_rows

    def tabulate_by_group(self) -> list[tuple[Name, list[tuple[str, str]]]]:
        """Each row's spread between people, and then its effect in each group."""
        return [
            (
                self._get_name(row),
                [
                    (format_estimate(row["spread"])[0].lstrip("+"), ""),
                    *(_format_effect(table, row["index"]) for table in self._group_effects),
                ],
            )
            for row in self._rows.head(MAX_ROW_COUNT).to_dicts()
        ]

    def list_most_important(self) -> list[tuple[str, float]]:
        table = self._rows.drop_nulls("importance").unique("attribute", maintain_order=True)
        return table.head(_MAX_PHRASE_COUNT)["attribute", "importance"].rows()

    def describe_preferences(self, group_index: int, min_relative_strength: float = 0.3) -> list[str]:
        """A group's strongest established preferences, with more weight on those that differ from the crowd's.

        One under `min_relative_strength` times the strongest is omitted.
        """
        table = (self._group_effects or [self._effects])[group_index]
        weight = _normalize_effects(table)
        table = table.with_columns(
            weight=weight,
            strength=weight.abs() + 2 * weight.sign() * (weight - _normalize_effects(self._effects)),
            is_established=is_established((table["low"] * table["high"]).fill_null(1), 0),
        )
        is_best = pl.col("level").is_null() | (pl.col("weight") == pl.col("weight").max().over("attribute"))
        table = table.drop_nulls("importance").filter(~pl.col("attribute").is_in(self.text_names))  # null: interactions
        table = table.filter(pl.col("is_established").any().over("attribute"), is_best, pl.col("weight") != 0)
        table = table.filter(pl.col("strength") > min_relative_strength * pl.col("strength").max().clip(0))
        table = table.sort("strength", descending=True, maintain_order=True).head(_MAX_PHRASE_COUNT)
        return [
            self._format_preference(self._groups[group_index], *row)
            for row in table["attribute", "level", "weight"].rows()
        ]

    def describe_styles(self, group_index: int) -> str:
        """A group's established preferences among the named text features."""
        return ", ".join(describe_text_effects((self._group_effects or [self._effects])[group_index], self._recipe))

    def _format_preference(self, group: Population, attribute: str, level: str | None, weight: float) -> str:
        """`level` has the highest estimate. A category's phrase also names the levels that may be as good."""
        if attribute in self._items.flags:
            return attribute if weight > 0 else f"no {attribute}"
        if level is None:
            return f"{'higher' if weight > 0 else 'lower'} {attribute}"
        if not self._get_range(attribute):
            others = group.effects(base={attribute: level}).filter(pl.col("level") != level, attribute=attribute)
            rivals = others.filter(pl.col("high") >= 0).sort("effect", descending=True)["level"].to_list()
            phrase = " or ".join([level, *(rivals if len(rivals) <= 2 else [f"one of {len(rivals)} others"])])
            return phrase if _is_unnamed_set(attribute, level) else f"{phrase} ({attribute})"
        levels = self._effects.filter(attribute=attribute)["level"]
        end_phrases = {levels[0]: f"lower {attribute}", levels[-1]: f"higher {attribute}"}
        return end_phrases.get(level, f"{attribute} near {level}")

    def _is_style(self, attribute: str) -> bool:
        return self._recipe.text_features is not None and attribute in self._recipe.text_features.style_names

    def _is_price(self, attribute: str) -> bool:
        return attribute.casefold() == (self.price_name or "").casefold()

    def _get_name(self, row: dict[str, Any]) -> Name:
        attribute, level = row["attribute"], row["level"]
        if pair := self._interactions.get(attribute):
            numbers = [name for name in pair if self._get_range(name)]
            details = ["an interaction", *(f"per unit of {name}" for name in numbers if name not in self._items.flags)]
            details += [f"against {self._base_levels[name]}" for name in pair if name not in numbers]
            return Name(attribute if level is None else f"{attribute}: {level}", ", ".join(details))
        if _is_unnamed_set(attribute, level):
            return Name(level, f"against {self._base_levels[attribute]} of {attribute}")
        if level is not None:
            return Name(f"{attribute}: {level}", f"against {self._base_levels[attribute]}")
        if attribute in self.text_names:
            return Name(attribute, "for twice as much" if self._is_style(attribute) else "for one more logit of yes")
        return Name(attribute, "with it" if attribute in self._items.flags else "for one more")

    def _compute_chart_scale(self, row: dict[str, Any]) -> float:
        """The product of the ranges of the numbers whose unit the row's effect has."""
        if pair := self._interactions.get(row["attribute"]):
            return math.prod(self._get_range(name) or 1 for name in pair)
        if row["attribute"] in self.text_names:
            return 4 / self._recipe.scaling.factor[self._recipe.text_start + self.text_names.index(row["attribute"])]
        return 1 if row["level"] else self._get_range(row["attribute"])

    def _get_range(self, attribute: str) -> float:
        """A number's maximum minus its minimum; 0 for a category."""
        items = self._items
        if items.vectors is not None:
            return float(self._vector_ranges[int(attribute.split()[-1])]) if attribute.startswith("feature ") else 1
        column = None if items.attributes is None else items.attributes.get_column(attribute, default=None)
        return float(np.ptp(column.to_numpy())) if column is not None and column.dtype.is_numeric() else 0

    @cached_property
    def _vector_ranges(self) -> np.ndarray:
        assert self._items.vectors is not None
        return np.ptp(self._items.vectors[subsample_indices(len(self._items), 1000)], axis=0)


def _is_unnamed_set(attribute: str, level: str | None) -> bool:
    """One-hot columns with no common prefix are an attribute whose name lists its levels."""
    return " / " in attribute and level in attribute.split(" / ")


def _format_effect(table: pl.DataFrame, index: int) -> tuple[str, str]:
    return format_estimate(*(table[name][index] for name in ("effect", "low", "high")))


def _normalize_effects(table: pl.DataFrame) -> pl.Series:
    """Centred effects, scaled so that an attribute's range is its importance. This removes the logit scale."""
    effect = pl.col("effect")
    level_effects = ((effect - effect.mean()) / (effect.max() - effect.min())).over("attribute").fill_nan(0)
    centred = pl.when(pl.col("level").is_null()).then(effect.sign() / 2).otherwise(level_effects)
    return table.select(centred * pl.col("importance")).to_series()
