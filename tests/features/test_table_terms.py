"""Interactions, monotone constraints and training ranges of a recipe."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import popl
from popl.features import (
    deserialize_recipe,
    format_interaction_block,
    learn_recipe,
    measure_extrapolation,
    serialize_recipe,
    warn_if_extrapolating,
)
from popl.support.model_file import StoredModel

ITEM_COUNT = 120
INTERACTIONS = [("brand", "price"), ("price", "size"), ("wifi", "size"), ("brand", "colour")]
DIRECTIONS = {"price": "decreasing", "size": "increasing", "wifi": "increasing", "stops": "decreasing"}


@pytest.fixture(scope="module")
def table():
    """`price` has outliers on both sides, and `stops` has two regular values and an outlier."""
    rng = np.random.default_rng(0)
    columns = {
        "item": [f"i{index}" for index in range(ITEM_COUNT)],
        "price": np.append(rng.uniform(10, 30, ITEM_COUNT - 3), [-400, 500, 900]),
        "size": rng.choice([1.0, 2, 4, 9], ITEM_COUNT),
        "wifi": rng.integers(2, size=ITEM_COUNT),
        "stops": np.append(70, rng.choice([0.1, 0.8], ITEM_COUNT - 1)),
        "brand": rng.choice(list("ABC"), ITEM_COUNT),
        "colour": rng.choice(["blue", "red"], ITEM_COUNT),
    }
    return pl.DataFrame(columns)


def create_recipe(table, interactions):
    chosen, rejected = np.random.default_rng(1).integers(ITEM_COUNT, size=(2, 1000))
    pairs = pl.DataFrame({"chosen": table["item"].gather(chosen), "rejected": table["item"].gather(rejected)})
    return learn_recipe(popl.read_preferences(pairs, items=table), None, curved=True, interactions=interactions)[0]


@pytest.fixture(scope="module")
def recipe(table):
    return replace(create_recipe(table, INTERACTIONS), directions=DIRECTIONS, nonlinear_numbers=["size"])


def set_columns(table, **values):
    return table.with_columns(pl.lit(value).alias(name) for name, value in values.items())


def test_interactions_follow_the_curves_and_are_standardized(table, recipe):
    columns = np.concatenate([recipe.blocks[format_interaction_block(*pair)] for pair in INTERACTIONS])
    assert columns.tolist() == list(range(recipe.table_width - 11, recipe.table_width))
    dense = recipe.encode(table).dense[:]
    assert dense.shape[1] == recipe.table_width
    assert dense[:, columns].std(axis=0) == pytest.approx(1, abs=1e-4)


def test_an_interaction_adds_nothing_to_the_average_slope(table, recipe):
    low, high = (recipe.encode(set_columns(table, price=price)).dense[:] for price in (15.0, 25.0))
    for pair in INTERACTIONS[:2]:
        assert (high - low)[:, recipe.blocks[format_interaction_block(*pair)]].mean(axis=0) == pytest.approx(
            0, abs=1e-5
        )


@pytest.mark.parametrize(
    ("pair", "label", "first_values", "second_values"),
    [
        (("brand", "price"), "C", ("A", "C"), (20.0, 21.0)),
        (("price", "size"), None, (20.0, 21.0), (2.0, 3.0)),
        (("brand", "colour"), "B x red", ("A", "B"), ("blue", "red")),
    ],
)
def test_contrasts_are_differences_in_differences(table, recipe, pair, label, first_values, second_values):
    rows = [
        set_columns(table[:1].drop("item"), **{pair[0]: first, pair[1]: second})
        for first in first_values
        for second in second_values
    ]
    expected = np.array([1, -1, -1, 1]) @ recipe.encode(pl.concat(rows)).dense[:]
    labels, contrasts = recipe.get_interaction_contrasts(pair)
    columns = recipe.blocks[format_interaction_block(*pair)]
    assert contrasts[labels.index(label)] == pytest.approx(expected[columns], abs=1e-5)


def test_an_array_of_numbers_gets_the_interactions_of_the_table(table):
    recipe = create_recipe(table.select("item", "price", "size"), [("price", "size")])
    numbers = table.select("price", "size")
    assert recipe.encode(numbers.to_numpy()).dense[:] == pytest.approx(recipe.encode(numbers).dense[:], abs=1e-4)


def test_a_correction_raises_one_slope_by_one(recipe):
    constraints = recipe.constraints
    coefficients = np.random.default_rng(0).normal(size=len(constraints.columns))
    slopes = constraints.compute_slopes(coefficients)
    assert constraints.select_slopes(coefficients) @ coefficients == pytest.approx(slopes)
    changes = constraints.compute_slopes(coefficients + constraints.corrections) - slopes
    assert changes == pytest.approx(np.eye(len(slopes)), abs=1e-9)


def test_slopes_are_the_worst_case_per_standard_deviation(table, recipe):
    constraints = replace(recipe, directions={"size": "increasing"}).constraints
    coefficients = np.random.default_rng(0).normal(size=len(constraints.columns))
    corners = pl.concat(set_columns(table[:1], price=price, wifi=wifi) for price in (-400.0, 900.0) for wifi in (0, 1))
    knots = recipe.curves["size"].knots
    utilities = [recipe.encode(set_columns(corners, size=knot)).dense[:, constraints.columns] for knot in knots]
    slopes = np.diff(utilities @ coefficients, axis=0) / np.diff(knots)[:, None] * table["size"].std(ddof=0)
    assert constraints.compute_slopes(coefficients) == pytest.approx(-slopes.min(axis=1), abs=1e-3)


@pytest.mark.parametrize("name", DIRECTIONS)
def test_corrected_heads_are_monotone_everywhere_with_their_offsets(table, recipe, name):
    rng, constraints = np.random.default_rng(0), recipe.constraints
    heads = rng.normal(size=(200, recipe.width))
    violations = np.maximum(constraints.compute_slopes(heads[:, constraints.columns]), 0)
    heads[:, constraints.columns] -= violations @ constraints.corrections
    changed = table[:20].with_columns(size=rng.uniform(-20, 30, 20)), table[:20].with_columns(colour=pl.lit("red"))
    items = pl.concat([table[:20], *changed, table[:20].with_columns(price=rng.uniform(-2000, 2000, 20))])
    grid = np.unique(np.r_[np.linspace(-2, 32, 69), -1000, -200, 50, 100, 600, 1000, table[name][:20]])
    features = recipe.encode(pl.concat(set_columns(items, **{name: float(value)}) for value in grid))
    assert recipe.offsets
    utilities = features.compute_rewards(heads).reshape(len(grid), len(items), -1)
    increments = np.diff(utilities, axis=0) * (1 if DIRECTIONS[name] == "decreasing" else -1)
    assert (increments <= 1e-4 + 1e-6 * abs(utilities[1:])).all()
    assert increments.min() < -0.1


def test_extrapolation_is_a_distance_in_standard_deviations(table, recipe):
    items = recipe.read_items(table[:3].with_columns(size=pl.Series([9.0, 12, -3]), wifi=pl.Series([1, 1, 3])))
    size_scale, wifi_scale = table["size"].std(ddof=0), table["wifi"].std(ddof=0)
    expected = [0, 3 / size_scale, np.hypot(4 / size_scale, 2 / wifi_scale)]
    assert measure_extrapolation(recipe, items) == pytest.approx(expected)
    assert not measure_extrapolation(replace(recipe, ranges=None), items).any()
    assert not measure_extrapolation(recipe, recipe.get_training_items()).any()


def test_only_a_value_far_outside_the_range_gives_a_warning(table, recipe, caplog):
    warn_if_extrapolating(recipe, recipe.read_items(set_columns(table, size=9.7)))
    warn_if_extrapolating(recipe, recipe.get_training_items())
    assert not caplog.records
    warn_if_extrapolating(recipe, recipe.read_items(set_columns(table, size=9.9)))
    assert len(caplog.records) == 1
    assert "size = 9.9 is outside the training range, 1 to 9" in caplog.text


def test_interactions_and_constraints_are_preserved_by_serialization(table, recipe):
    restored = deserialize_recipe(serialize_recipe(StoredModel("test", {}, {}), recipe))
    assert (restored.interactions, restored.directions) == (INTERACTIONS, DIRECTIONS)
    assert restored.nonlinear_numbers == ["size"]
    assert np.array_equal(restored.encode(table).dense[:], recipe.encode(table).dense[:])
    assert np.array_equal(restored.constraints.corrections, recipe.constraints.corrections)


@pytest.mark.parametrize(
    ("settings", "arrays"),
    [
        ({"directions": [["brand", "decreasing"]]}, {}),
        ({"directions": [["price", "up"]]}, {}),
        ({"nonlinear_numbers": ["wifi"]}, {}),
        ({"interactions": [["price", "price"]]}, {}),
        ({"interactions": []}, {}),
        ({}, {"recipe.ranges": np.zeros((2, 1))}),
        ({}, {"recipe.interaction_centre.0": np.zeros(2)}),
    ],
)
def test_inconsistent_fields_are_rejected(recipe, settings, arrays):
    model = serialize_recipe(StoredModel("test", {}, {}), recipe)
    with pytest.raises(ValueError, match="do not match"):
        deserialize_recipe(StoredModel("test", {"recipe": model.settings["recipe"] | settings}, model.arrays | arrays))
