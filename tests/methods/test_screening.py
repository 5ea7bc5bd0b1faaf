"""Screening for curves, interactions and constraints, on simulated choices with known utilities."""

import numpy as np
import polars as pl
import pytest

import popl
from popl.methods import TextOptions
from popl.methods._encoding import EncodedPreferences
from popl.methods.screening import _data

BRAND_SLOPES = np.array([-0.03, -0.12, -0.21])


def simulate_conjoint(compute_utility, person_count=200, seed=0):
    """Ten choices among three alternatives for each person. `compute_utility(person, brand, price, wifi)`."""
    rng, shape = np.random.default_rng(seed), (person_count, 10, 3)
    person, task, _ = np.indices(shape)
    brand, price, wifi = rng.integers(3, size=shape), 5 * rng.integers(2, 7, size=shape), rng.integers(2, size=shape)
    utilities = compute_utility(person, brand, price, wifi) + rng.gumbel(size=shape)
    columns = {"id": person, "task": task, "choice": (utilities == utilities.max(axis=2, keepdims=True)) * 1}
    columns |= {"brand": np.array(list("ABC"))[brand], "price": price, "wifi": wifi}
    return pl.DataFrame({name: values.ravel() for name, values in columns.items()})


def simulate_pairs(utilities, answer_count, rng):
    """`utilities` is (people, items)."""
    person = np.repeat(np.arange(len(utilities)), answer_count)
    first, second = rng.integers(utilities.shape[1], size=(2, len(person)))
    first_won = utilities[person, first] - utilities[person, second] > rng.logistic(size=len(person))
    chosen, rejected = np.where(first_won, [first, second], [second, first])
    return pl.DataFrame({"annotator": person, "chosen": chosen, "rejected": rejected})


def learn_recipe(answers, features=None, **options):
    items = None if features is None else pl.DataFrame(features).with_row_index("item")
    prefs = popl.read_preferences(answers, items=items)
    return EncodedPreferences.from_preferences(
        prefs, TextOptions(), curved=True, by_pairs=False, **options
    ).problem.recipe


@pytest.fixture(scope="module")
def additive_answers():
    return simulate_conjoint(lambda person, brand, price, wifi: 0.8 * wifi - 0.1 * price, 60)


@pytest.fixture(scope="module")
def interacting_answers():
    return simulate_conjoint(lambda person, brand, price, wifi: BRAND_SLOPES[brand] * (price - 20) + 0.8 * wifi, 300)


def test_brand_specific_price_slopes_are_found_once(interacting_answers):
    recipe = learn_recipe(interacting_answers)
    assert (recipe.interactions, recipe.nonlinear_numbers) == ([("brand", "price")], [])
    assert recipe.directions == {"price": "decreasing"}
    assert learn_recipe(interacting_answers, interactions=[("PRICE", "Brand")]).interactions == [("price", "brand")]
    assert learn_recipe(interacting_answers, interactions="none").interactions == []


def test_a_subsample_does_not_depend_on_row_order(interacting_answers, monkeypatch):
    monkeypatch.setattr(_data, "_MAX_ROW_LIMIT", 3000)
    monkeypatch.setattr(_data, "_MIN_SAMPLED_PEOPLE", 200)
    sums = []
    for answers in interacting_answers, interacting_answers.with_columns(id=-pl.col("id")).reverse():
        encoded = EncodedPreferences.from_preferences(
            popl.read_preferences(answers), TextOptions(), curved=True, by_pairs=False
        )
        data = _data.ScreeningData.from_problem(encoded.problem)
        assert len(data.chosen) == pytest.approx(3000, rel=0.05)
        assert encoded.problem.recipe.interactions == [("brand", "price")]
        sums.append(data.compute_differences(data.linear_columns).sum(axis=0))
    assert sums[0] == pytest.approx(sums[1], abs=1e-2)


@pytest.mark.parametrize("seed", range(3))
def test_correlated_heterogeneity_is_neither_curve_nor_interaction(seed):
    def compute_utility(person, brand, price, wifi):
        camp = np.where(person < 300, 1, -1)
        return 1.5 * camp * (wifi + (brand == 1)) - (0.12 + 0.1 * camp) * price

    recipe = learn_recipe(simulate_conjoint(compute_utility, 500, seed))
    assert (recipe.interactions, recipe.nonlinear_numbers) == ([], [])


@pytest.mark.parametrize("seed", range(3))
def test_item_offsets_are_neither_curve_nor_interaction(seed):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(40, 4))
    utilities = np.tile(features.sum(axis=1) + 1.5 * rng.normal(size=40), (200, 1))
    recipe = learn_recipe(simulate_pairs(utilities, 20, rng), features)
    assert (recipe.interactions, recipe.nonlinear_numbers) == ([], [])


@pytest.mark.parametrize("person_count", [1, 250])
@pytest.mark.parametrize(
    "compute_curve",
    [lambda x: -0.15 * (x - 6) ** 2, lambda x: 2.0 * (x > 4.5), lambda x: np.take([0, 2, -1, 1], x % 4)],
)
def test_only_the_curved_number_is_nonlinear(compute_curve, person_count):
    rng = np.random.default_rng(0)
    features = {"a": rng.integers(1, 11, 800), "b": rng.normal(size=800), "c": rng.normal(size=800)}
    utilities = np.tile(compute_curve(features["a"]) + features["b"], (person_count, 1))
    features["b"][0] = -1e6
    recipe = learn_recipe(simulate_pairs(utilities, 5000 // person_count, rng), features)
    assert (recipe.interactions, recipe.nonlinear_numbers) == ([], ["a"])


def test_products_of_exclusive_dummies_are_skipped():
    rng = np.random.default_rng(0)
    dummies = np.eye(3)[rng.integers(3, size=500)]
    answers = simulate_pairs(np.tile(dummies @ [0, 2, -2], (100, 1)), 20, rng)
    assert learn_recipe(answers, dummies).interactions == []


@pytest.mark.parametrize(
    ("name", "is_constrained"),
    [("opCost", True), ("FARE_2", True), ("monthly fees", True), ("USDPrice", True), ("coffee", False)],
)
def test_the_default_constraint_matches_words(additive_answers, name, is_constrained):
    recipe = learn_recipe(additive_answers.rename({"price": name, "wifi": "low_cost"}))
    assert recipe.directions == ({name: "decreasing"} if is_constrained else {})


@pytest.mark.parametrize(
    ("compute_utility", "scope"),
    [
        (lambda person, brand, price, wifi: 0.05 * price, "on average"),
        (lambda person, brand, price, wifi: -0.01 * (price - 18) ** 2, "from 10 to"),
        (lambda person, brand, price, wifi: np.where(person < 40, 0.1, -0.1) * price, "% of the people"),
    ],
)
def test_a_contradicted_constraint_is_dropped_unless_named(compute_utility, scope, caplog):
    answers = simulate_conjoint(compute_utility)
    assert learn_recipe(answers).constraints is None
    assert scope in caplog.text
    assert learn_recipe(answers, constraints={"price": "decreasing"}).directions == {"price": "decreasing"}
    assert "The constraint is kept" in caplog.text
    caplog.clear()
    assert learn_recipe(answers, constraints={"price": "none"}).directions == {}
    assert not caplog.records


def test_indifferent_people_do_not_contradict_the_default(caplog):
    answers = simulate_conjoint(lambda person, brand, price, wifi: np.where(person < 100, 0, -0.1) * price)
    assert learn_recipe(answers).directions == {"price": "decreasing"}
    assert not caplog.records


def test_named_constraints_match_in_any_case_and_skip_constants():
    rng = np.random.default_rng(0)
    features = {"price": rng.uniform(1, 5, 50), "wifi": rng.integers(2, size=50), "wheels": np.full(50, 4)}
    answers = simulate_pairs((features["wifi"] - features["price"])[None], 300, rng)
    recipe = learn_recipe(answers, features, constraints={"WIFI": "Increasing", "wheels": "increasing"})
    assert recipe.directions == {"price": "decreasing", "wifi": "increasing"}


@pytest.mark.parametrize("weight", [1e-9, 1, 1e9])
@pytest.mark.parametrize("answer_count", [1, 5, 500])
@pytest.mark.parametrize("has_ids", [False, True])
def test_separable_data_at_extreme_weights_is_screened(weight, answer_count, has_ids):
    rng = np.random.default_rng(0)
    price = rng.uniform(1, 9, 30)
    answers = simulate_pairs(-1e6 * price[None], answer_count, rng).with_columns(weight=weight)
    features = {"price": price, "copy": price, "kind": list("xyz") * 10}
    assert "copy" not in learn_recipe(answers if has_ids else answers.drop("annotator"), features).directions


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"interactions": "brand"}, "list of pairs"),
        ({"interactions": ("brand", "price")}, "contains 'brand'"),
        ({"interactions": [("brand", "prize")]}, "'prize'.*price, wifi, brand"),
        ({"interactions": [("price", "Price")]}, "with itself"),
        ({"constraints": ["price"]}, "map names to directions"),
        ({"constraints": {"brand": "increasing"}}, "category.*price, wifi"),
        ({"constraints": {"price": "down"}}, "not 'down'"),
        ({"constraints": {"price": "none", "Price": "increasing"}}, "two directions"),
    ],
)
def test_invalid_options_name_their_cause(additive_answers, options, message):
    with pytest.raises(popl.InputError, match=message):
        learn_recipe(additive_answers, **options)


def test_options_need_a_table():
    answers = pl.DataFrame({"chosen": ["a"], "rejected": ["b"]})
    assert learn_recipe(answers).table_width == 0
    with pytest.raises(popl.InputError, match="no table"):
        learn_recipe(answers, constraints={"price": "decreasing"})
