"""The search for the products with the greatest objective against given competitors."""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import isfinite
from numbers import Real
from typing import Any

import numpy as np
import polars as pl

from popl.features import AttributeLevels, Features, find_attribute, match_levels, parse_quantity
from popl.population._market import compute_entry_shares, create_estimate_columns
from popl.population._person_sample import Estimate, PersonSample
from popl.population._posterior import Z_95
from popl.population._product_space import ProductSpace
from popl.population._rewards import WeightedRewards
from popl.preferences import format_list
from popl.support import InputError

_log = logging.getLogger(__name__)

_MAX_COMBINATION_COUNT, _MAX_ENUMERATED_COUNT = 2**18, 2**14  # with and without the prohibited products
_ROUND_REWARD_COUNT = 2**23  # products times people in each round of `_eliminate_products`
_START_COUNT = 48
_MAX_RELATIVE_ERROR = 2  # times the median tested item's standard error; a greater one is penalized


@dataclass(frozen=True, eq=False)
class UnitValues:
    """The value of one unit of a product is `constant` plus a term for each of its levels."""

    constant: float
    by_level: list[np.ndarray]

    @classmethod
    def from_objective(
        cls, attributes: list[AttributeLevels], objective: str, price: str | None, unit_cost: float, costs: Any
    ) -> UnitValues:
        """The value is 1 for "share", the price for "revenue", and the price less the costs for "profit"."""
        if objective not in ("share", "revenue", "profit"):
            raise InputError(f'objective must be "share", "revenue" or "profit", not {objective!r}.')
        if objective != "profit" and (unit_cost or costs):
            raise InputError(f'costs and unit_cost apply only to the objective "profit", and it is {objective!r}.')
        by_level = [np.zeros(len(attribute.labels)) for attribute in attributes]
        if objective == "share":
            return cls(1, by_level)
        index = _find_price(attributes) if price is None else find_attribute(attributes, price)
        by_level[index] += _parse_prices(attributes[index])
        if not isinstance(costs := costs or {}, Mapping):
            raise InputError(f"costs must map attributes to costs, as in {{'size': {{'large': 2}}}}, not {costs!r}.")
        for name, cost in costs.items():
            attribute = attributes[index := find_attribute(attributes, name)]
            columns = [column for column in attribute.table if column.name.casefold() == name.strip().casefold()]
            if isinstance(cost, Mapping):
                for level, amount in cost.items():
                    mask = match_levels(attributes, {name: level})[index]
                    by_level[index] -= mask * _require_number(f"The cost of {name} = {level}", amount)
            elif columns and columns[0].dtype.is_numeric():
                by_level[index] -= columns[0].to_numpy() * _require_number(f"The cost of {name}", cost)
            else:
                example = {name: {attribute.labels[-1]: cost}}
                raise InputError(f"{name} has levels, so its cost must be given for each, as in {example}.")
        return cls(-_require_number("unit_cost", unit_cost), by_level)

    def compute_values(self, products: np.ndarray) -> np.ndarray:
        return (
            np.sum([terms[levels] for terms, levels in zip(self.by_level, products.T, strict=True)], 0) + self.constant
        )


def find_price_names(attributes: list[AttributeLevels]) -> list[str]:
    """The attributes named "price", else those whose name contains it, else the amounts named like "cost" or "fee"."""
    names = [attribute.name for attribute in attributes]
    amounts = [a.name for a in attributes if a.labels != [0, 1] and None not in _parse_levels(a)]
    pattern = r"(?i)(?:cost|(?<!wel)fare|(?<![a-z])(?:fee|premium|rent))s?(?![a-z])"
    return (
        [name for name in names if name.casefold() == "price"]
        or [name for name in names if "price" in name.casefold()]
        or [name for name in amounts if re.search(pattern, re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))]
    )


def _find_price(attributes: list[AttributeLevels]) -> int:
    if len(candidates := find_price_names(attributes)) != 1:
        raise InputError(
            f"Revenue and profit need the price. Name it with price= or --price, one of: "
            f'{format_list(candidates or [attribute.name for attribute in attributes])}. Or use the objective "share".'
        )
    return find_attribute(attributes, candidates[0])


def _parse_levels(attribute: AttributeLevels) -> list[Any]:
    """Each level as a number, or None. A category's levels may be amounts such as "$10 a month" or "free"."""
    return attribute.labels if attribute.is_number else list(map(parse_quantity, attribute.labels))


def _parse_prices(attribute: AttributeLevels) -> np.ndarray:
    if None in (prices := _parse_levels(attribute)):
        level = attribute.labels[prices.index(None)]
        raise InputError(f"The price, {attribute.name}, has the level {level!r}, which is not an amount.")
    return np.array(prices, float)


def _require_number(name: str, value: Any) -> float:
    if not (isinstance(value, Real) and isfinite(value)):
        raise InputError(f"{name} must be a finite number, not {value!r}.")
    return float(value)


@dataclass(frozen=True, eq=False)
class ProductSearch:
    crowd: WeightedRewards
    space: ProductSpace
    competitors: Features
    unit_values: UnitValues

    def find_best(self, count: int, objective: str) -> pl.DataFrame:
        products = self.space.enumerate_products() if self.space.combination_count <= _MAX_COMBINATION_COUNT else None
        if products is None or len(products) > _MAX_ENUMERATED_COUNT:
            _log.info(f"There are {self.space.combination_count:,} combinations, so the search is not exhaustive.")
            products = self._search_locally(count)
        if not len(products := products[self.space.count_violations(products) == 0]):
            raise InputError(
                "Every product within the allowed levels is prohibited, or has two levels never shown together."
            )
        sample = self.crowd.person_sample.subsample_people(len(self.competitors) + 1)
        features = self.space.encode_products(products := self._eliminate_products(sample, products, count))
        shares = sample.estimate_fractions(compute_entry_shares(sample, features, self.competitors))
        columns = create_estimate_columns("share", shares)
        if objective != "share":
            mean, *ends = np.array(shares) * self.unit_values.compute_values(products)
            values = create_estimate_columns(objective, Estimate(mean, *np.sort(ends, axis=0)))
            columns += [values[0], *(end.alias(f"{objective}_{end.name}") for end in values[1:])]
        columns.append(pl.Series("penalty", self._compute_penalties(features), pl.Float64))
        table = self.space.tabulate_products(products)
        return table.hstack([column.alias(column.name + " (result)" * (column.name in table)) for column in columns])

    def _evaluate_objective(self, sample: PersonSample, products: np.ndarray) -> np.ndarray:
        """The objective of each product, after its penalty."""
        features = self.space.encode_products(products)
        penalties = self._compute_penalties(features).astype(np.float32)
        means = compute_entry_shares(
            sample, replace(features, penalties=penalties if penalties.any() else None), self.competitors
        )
        return sample.pool_means(means) * self.unit_values.compute_values(products)

    def _eliminate_products(self, sample: PersonSample, products: np.ndarray, count: int) -> np.ndarray:
        """The best `count`, in order. Each round keeps a quarter of the products, and takes four times the people."""
        while True:
            people = (
                sample if len(products) <= 4 * count else sample.subsample_people(len(products), _ROUND_REWARD_COUNT)
            )
            products = products[np.argsort(-self._evaluate_objective(people, products), kind="stable")]
            if people is sample:
                return products[:count]
            products = products[: max(len(products) // 4, 4 * count)]

    def _search_locally(self, count: int, max_step_count: int = 200) -> np.ndarray:
        """The products that are visited by steepest ascent from random starts, and then by best-first search.

        A step changes one attribute. The search ends when the best products have no neighbour that was not visited.
        """
        sample, space = self.crowd.person_sample.subsample_people(1, 0), self.space
        scores: dict[tuple[int, ...], tuple[int, float]] = {}  # fewer violations come first

        def visit_neighbours(products: set[tuple[int, ...]]) -> list[list[tuple[int, ...]]]:
            groups = [list(map(tuple, rows)) for rows in space.list_neighbours(np.array(sorted(products))).tolist()]
            if keys := list(dict.fromkeys(key for group in groups for key in group if key not in scores)):
                violations, values = (
                    space.count_violations(np.array(keys)),
                    self._evaluate_objective(sample, np.array(keys)),
                )
                scores.update(zip(keys, zip((-violations).tolist(), values.tolist(), strict=True), strict=True))
            expanded.update(products)
            return groups

        starts = space.sample_products(64 * _START_COUNT, np.random.default_rng(0))
        order = np.lexsort((-self._evaluate_objective(sample, starts), space.count_violations(starts)))
        expanded: set[tuple[int, ...]] = set()
        frontier = set(map(tuple, starts[order[:_START_COUNT]].tolist()))
        for _ in range(max_step_count):
            frontier = {max(group, key=scores.__getitem__) for group in visit_neighbours(frontier)} - expanded
            frontier = frontier or set(sorted(scores, key=scores.__getitem__)[-_START_COUNT - count :]) - expanded
            if not frontier:
                break
        return np.array(sorted(scores, key=scores.__getitem__)[-_MAX_ENUMERATED_COUNT // 4 - count :])

    def _compute_penalties(self, features: Features) -> np.ndarray:
        """In logits: Z_95 * sqrt(v - limit) where the variance v of a product's mean utility is over the limit."""
        if not (self.crowd.mean_draws and self.crowd.recipe.reference_items):
            return np.zeros(len(features))
        return Z_95 * np.sqrt((self._compute_variances(features) - self._max_variance).clip(0))

    @cached_property
    def _max_variance(self) -> float:
        assert self.crowd.recipe.reference_items is not None
        return _MAX_RELATIVE_ERROR**2 * float(np.median(self._compute_variances(self.crowd.recipe.reference_items)))

    def _compute_variances(self, features: Features) -> np.ndarray:
        """The posterior variances of mean utilities, apart from the logit scale's, which grows with the utility."""
        draws = self.crowd.mean_draws
        assert draws is not None
        centres, scales = self._standardization
        rewards = draws.compute_rewards(features, adds_item_prior=False) - centres
        residuals = rewards - np.outer(rewards @ draws.weights, scales)
        return draws.compute_covariance(residuals, residuals)

    @cached_property
    def _standardization(self) -> tuple[np.ndarray, np.ndarray]:
        """Each draw's mean reward on the tested items, and its slope on their posterior mean rewards."""
        draws, items = self.crowd.mean_draws, self.crowd.recipe.reference_items
        assert draws is not None
        assert items is not None
        rewards = draws.compute_rewards(items, adds_item_prior=False)
        deviations = rewards - rewards.mean(axis=0)
        means = deviations @ draws.weights
        return rewards.mean(axis=0), means @ deviations / (means @ means + 1e-30)
