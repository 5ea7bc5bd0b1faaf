"""Markets of items: their shares of choice and MaxDiff scores, as logit probabilities averaged over people."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from popl.features import AttributeLevels, Features, Recipe, find_attribute, generate_row_slices, list_values
from popl.population._person_sample import Estimate, PersonSample
from popl.preferences import Items, format_list, normalize_name
from popl.support import InputError, require_count

NONE_LABEL = "(none)"
_NAME_COLUMNS = "product", "productname", "productid", "label", "concept", "sku", "offer", "option", "alternative"


def compute_log_sums(sample: PersonSample, features: Features) -> np.ndarray:
    """Each person's log(sum(exp(reward))) over the items."""
    log_sums = np.full(len(sample.members), -np.inf, np.float32)
    for rewards in generate_rewards(sample, features):
        peaks = np.maximum(log_sums, rewards.max(axis=0))
        log_sums = peaks + np.log(np.exp(log_sums - peaks) + _exponentiate_in_place(rewards - peaks).sum(axis=0))
    return log_sums


def estimate_shares(sample: PersonSample, features: Features) -> Estimate:
    """The shares of items that are offered together."""
    log_sums = compute_log_sums(sample := sample.subsample_people(len(features)), features)
    means = np.concatenate(
        [sample.compute_means(_exponentiate_in_place(batch - log_sums)) for batch in generate_rewards(sample, features)]
    )
    return sample.estimate_fractions(means / means.sum(axis=0))


def compute_entry_shares(sample: PersonSample, entrants: Features, competitors: Features) -> np.ndarray:
    """The (entrants, draws, replicates) shares of each entrant, when it alone is offered beside `competitors`."""
    log_sums, batches = compute_log_sums(sample, competitors), generate_rewards(sample, entrants)
    return np.concatenate([sample.compute_means(_compute_choice_probabilities(batch, log_sums)) for batch in batches])


def _compute_choice_probabilities(rewards: np.ndarray, log_sums: np.ndarray) -> np.ndarray:
    """exp(rewards) / (exp(rewards) + exp(log_sums)), in the memory of `rewards`. scipy's expit is not vectorized."""
    odds = _exponentiate_in_place(np.subtract(log_sums, rewards, out=rewards))
    return np.reciprocal(np.add(odds, 1, out=odds), out=odds)


def generate_rewards(sample: PersonSample, features: Features) -> Iterator[np.ndarray]:
    for rows in generate_row_slices(len(features), 2 * len(sample.members)):
        yield sample.compute_rewards(features.take(np.r_[rows]))


def _exponentiate_in_place(values: np.ndarray) -> np.ndarray:
    """In place. The limits avoid overflow, and denormal numbers, which are slow."""
    return np.exp(values.clip(-60, 60, out=values), out=values)


def encode_market(recipe: Recipe, items: Items, *, none: bool) -> Features:
    """The features of products, and last of the outside option if `none`. An untested level is refused."""
    if none:
        recipe.require_outside("A share for none")
    features = recipe.encode(items)
    if (table := items.attributes) is not None:
        for attribute in recipe.tested_levels:
            if attribute.table.columns in recipe.attributes.dummies or _is_constant(recipe, attribute.name):
                _require_tested_levels(attribute, table, items)
    return features.with_outside if none else features


def _is_constant(recipe: Recipe, name: str) -> bool:
    numbers = recipe.attributes.numbers
    return recipe.ranges is not None and name in numbers and not np.ptp(recipe.ranges[:, numbers.index(name)])


def _require_tested_levels(attribute: AttributeLevels, table: pl.DataFrame, items: Items) -> None:
    if len(rows := np.flatnonzero(attribute.encode(table) < 0)):
        cells = table.select(attribute.table.columns).row(int(rows[0]), named=True)
        rule = f"Only {attribute.labels[0]:g} was tested" if attribute.is_number else "Set exactly one of them to 1"
        raise InputError(
            f"{items.source}, item {get_product_names(items)[int(rows[0])]!r}: the study never had "
            f"{', '.join(f'{name} = {value:g}' for name, value in cells.items())}. {rule}."
        )


def find_name_column(items: Items) -> pl.Series | None:
    """A column that the model does not read and that tells the rows apart: one such as `product`, or else of words."""
    attributes = set() if items.attributes is None else {name.casefold() for name in items.attributes.columns}
    cells = [] if items.cells is None else items.cells.get_columns()
    columns = [
        column.cast(pl.String)
        for column in cells
        if not (column.name.casefold() in attributes or column.dtype.is_nested() or column.has_nulls())
        and column.is_unique().all()
    ]
    matches = [column for column in columns if normalize_name(column.name) in _NAME_COLUMNS]
    return next(iter(matches or [column for column in columns if column.str.contains(r"\pL").all()]), None)


def get_product_names(items: Items) -> pl.Series:
    """Each item's id, else its entry in `find_name_column`, else its text or its row number from 0."""
    column = find_name_column(items) if items.ids is None else None
    return (items.get_name_columns()["item"] if column is None else column.str.strip_chars()).alias("item")


def find_products(items: Items, names: Any) -> list[int]:
    """The row of each of `names`, or of one name. Case is ignored unless it tells products apart."""
    labels, rows = get_product_names(items), []
    for name in (str(name).strip() for name in list_values(names)):
        is_match = labels == name if name in labels else labels.str.to_lowercase() == name.lower()
        if is_match.sum() != 1:
            count = is_match.sum() or "no"
            raise InputError(f"{items.source} has {count} items named {name!r}. Its items are: {format_list(labels)}.")
        rows.append(int(is_match.arg_true()[0]))
    return rows


def create_variants(recipe: Recipe, product: Items, name: str, values: Any) -> tuple[pl.Series, Items]:
    """The `values` of attribute `name`, by default its tested levels, and a copy of the one `product` for each."""
    attribute = recipe.tested_levels[find_attribute(recipe.tested_levels, name)]
    if product.attributes is None:
        raise InputError(f"{product.source} has no column {name!r}. Give a table with each product's attributes.")
    if not (values := attribute.labels if values is None else list_values(values)):
        raise InputError("values is empty. Give at least one, or omit it for the tested levels.")
    columns = [column for column in attribute.table.columns if column.casefold() == name.strip().casefold()]
    if attribute.table.width > 1 and columns and set(map(str, values)) <= {"0", "1", "0.0", "1.0"}:
        attribute = AttributeLevels.from_values(columns[0], [0.0, 1.0])
    if not attribute.is_number:
        attribute = attribute.take([attribute.find_level(value) for value in values])
    cells = pl.DataFrame({attribute.name: list(map(str, values))}) if attribute.is_number else attribute.table
    variants = product.take(np.zeros(len(values), int))
    assert variants.attributes is not None
    table = variants.attributes.drop(cells.columns)
    variants = recipe.read_items(
        replace(variants, attributes=table if table.width else None, cells=cells, source="values")
    )
    assert variants.attributes is not None
    return variants.attributes[attribute.name] if attribute.is_number else pl.Series(attribute.labels), variants


def create_estimate_columns(name: str, estimate: Estimate) -> list[pl.Series]:
    columns = zip((name, "low", "high"), estimate, strict=True)
    return [pl.Series(column, values, pl.Float64).fill_nan(None) for column, values in columns]


def resolve_set_size(recipe: Recipe, set_size: int | None) -> int:
    if (set_size := recipe.set_size if set_size is None else set_size) is None:
        raise InputError("The model does not record how many items a screen showed. Give set_size= or --set-size.")
    require_count("set_size", set_size, minimum=2)
    return set_size


def rescale_rewards(rewards: np.ndarray, set_size: int) -> np.ndarray:
    """The (people, items) `rewards` as scores, in proportion to exp(u) / (exp(u) + set_size - 1) for centred u."""
    rewards = rewards.astype(float)
    probabilities = _compute_choice_probabilities(rewards, rewards.mean(axis=1)[:, None] + np.log(set_size - 1))
    return 100 * probabilities / probabilities.sum(axis=1, keepdims=True)


def estimate_scores(sample: PersonSample, features: Features, set_size: int) -> Estimate:
    """The mean of `rescale_rewards` over people, in three passes over the items so that memory is bounded."""
    sample = sample.subsample_people(4 * len(features))
    centres = sum(rewards.sum(axis=0) for rewards in generate_rewards(sample, features)) / len(features)
    log_sums = np.asarray(centres + np.log(set_size - 1), np.float32)

    def generate_probabilities() -> Iterator[np.ndarray]:
        return (_compute_choice_probabilities(batch, log_sums) for batch in generate_rewards(sample, features))

    totals = sum(batch.sum(axis=0) for batch in generate_probabilities())
    means = np.concatenate([sample.compute_means(batch / totals) for batch in generate_probabilities()])
    return Estimate(*(100 * values for values in sample.estimate_fractions(means / means.sum(axis=0))))
