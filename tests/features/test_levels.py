"""The order of levels, and the design that a recipe infers from the training items."""

import itertools

import numpy as np
import polars as pl
import pytest

import popl
from popl.features import (
    AttributeLevels,
    deserialize_recipe,
    learn_recipe,
    parse_quantity,
    serialize_recipe,
    sort_levels,
)
from popl.support.model_file import StoredModel


@pytest.mark.parametrize(
    "expected",
    [
        ["8h", "16h", "24h"],
        ["None", "6 months", "1 year", "2 years", "10 years", "Lifetime"],
        ["Free", "$5", "$9.99", "$10", "$1,200"],
        ["0,5 l", "750 ml", "1,5 l"],
        ["500 MB", "2 GB", "10GB", "1 TB", "Unlimited"],
        ["-10%", "-5%", "0%", "+5%"],
        ["under 18", "18-24", "25-34", "65+"],
        ["up to -2.5", "over -2.5, up to 9", "over 9, up to 1e+06", "over 1e+06"],
        ["900", "5k", "20k", "1M"],
        ["Low", "Medium", "High"],
        ["S", "M", "L", "XL"],
        ["Galaxy 9", "iPhone 8", "iPhone 12"],
        ["3M", "Canon", "Nikon", "Sony"],
        ["no", "yes", "(other)", "(blank)"],
    ],
)
def test_levels_are_sorted_naturally_from_any_order(expected):
    for seed in range(5):
        assert sort_levels(np.random.default_rng(seed).permutation(expected).tolist()) == expected


def test_quantities_are_parsed_from_levels():
    expected = {"$10 a month": 10, "Free": 0, "1,299.50 EUR": 1299.5, "€4,99": 4.99, "12k": 12_000, "2 for $5": None}
    assert {level: parse_quantity(level) for level in expected} == expected


def test_a_one_hot_set_is_named_by_its_prefix_or_its_columns():
    attribute = AttributeLevels.from_indicators(["battery_16h", "battery_8h"])
    assert (attribute.name, attribute.labels, attribute.table.rows()) == ("battery", ["8h", "16h"], [(0, 1), (1, 0)])
    assert attribute.find_level("16H") == attribute.find_level("battery_16h") == 1
    assert AttributeLevels.from_indicators(["sony", "sonos"]).name == "sony / sonos"


def test_a_recipe_stores_dummy_coding_and_the_pairs_that_were_never_shown():
    rows = itertools.product(["petrol", "hybrid", "electric"], [0, 1], [10, 20, 30], list("abcdefghijkl"))
    table = pl.DataFrame(rows, ["engine", "charger", "price", "maker"], orient="row")
    table = table.filter((pl.col("engine") != "petrol") | (pl.col("charger") == 0))
    table = table.select(
        *(pl.col("engine").eq(name).cast(int).alias(name) for name in ("hybrid", "electric")), pl.exclude("engine")
    )
    pairs = {"chosen": np.arange(len(table)), "rejected": np.roll(np.arange(len(table)), 1)}
    recipe = learn_recipe(popl.read_preferences(pairs, table.with_row_index("item")), None)[0]
    recipe = deserialize_recipe(serialize_recipe(StoredModel("population", {}, {}), recipe))
    assert [(attribute.name, attribute.labels) for attribute in recipe.tested_levels[:3]] == [
        ("hybrid / electric", ["hybrid", "electric", "(none of these)"]),
        ("charger", [0, 1]),
        ("price", [10, 20, 30]),
    ]
    assert recipe.training_levels.absent_pairs == [{"hybrid / electric": "(none of these)", "charger": 1}]


@pytest.mark.parametrize("level_counts", [(3, 4, 2), (3, 4, 3, 2), (3, 4, 3, 3, 3, 3), (3, 4, 4, 4, 4, 4, 4, 4)])
@pytest.mark.parametrize("prohibited", [[], [{"a": "level 0", "b": "level 3"}]])
def test_prohibited_pairs_are_recovered_from_a_design(level_counts, prohibited):
    levels = ([f"level {index}" for index in range(count)] for count in level_counts)
    attributes = dict(zip("abcdefgh", levels, strict=False))
    table = popl.design.generate_design({"attributes": attributes, "prohibited": prohibited}).select(*attributes)
    pairs = {"chosen": np.arange(len(table)), "rejected": np.roll(np.arange(len(table)), 1)}
    recipe = learn_recipe(popl.read_preferences(pairs, table.with_row_index("item")), None)[0]
    assert recipe.training_levels.absent_pairs == prohibited
