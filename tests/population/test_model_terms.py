"""Position constants, interactions, monotone constraints, covariates and importance, on known true values."""

import itertools

import numpy as np
import polars as pl
import pytest

import popl

ITEMS = pl.DataFrame(
    itertools.product([1, 2, 3, 4], [0, 1], ["a", "b"], [0, 1]), ["price", "wifi", "brand", "large"], orient="row"
)
PRICE, WIFI, LARGE = ITEMS["price", "wifi", "large"].to_numpy().T
IS_BRAND_B = (ITEMS["brand"] == "b").to_numpy()


def simulate_answers(utilities, answer_count, seed=0, left_bias=0.0):
    rng, annotators = np.random.default_rng(seed), np.arange(len(utilities)).repeat(answer_count)
    left = rng.integers(len(ITEMS), size=len(annotators))
    right = (left + rng.integers(1, len(ITEMS), size=len(left))) % len(ITEMS)
    is_left = utilities[annotators, left] - utilities[annotators, right] + left_bias > rng.logistic(size=len(left))
    return pl.DataFrame(
        {"annotator": annotators, "left": left, "right": right, "winner": np.where(is_left, "left", "right")}
    )


def read_answers(rows, **options):
    return popl.read_preferences(rows, ITEMS.with_row_index("item"), **options)


def get_effect(table, attribute):
    return table.filter(attribute=attribute).row(-1, named=True)


def compute_max_price_steps(rewards):
    """For (items, people) `rewards`, each person's greatest change in reward from one price to the next."""
    return np.diff(rewards.reshape(4, 8, -1), axis=0).max(axis=(0, 1))


def test_position_effect_is_estimated_and_excluded_from_scores(tmp_path):
    prefs = read_answers(simulate_answers(np.tile(1.5 * WIFI - 0.7 * PRICE, (150, 1)), 20, left_bias=1))
    popl.fit(prefs, generations=40).save(tmp_path / "crowd.popl")
    crowd = popl.load(tmp_path / "crowd.popl")
    assert crowd.members.position_effects == pytest.approx([0.5, -0.5], abs=0.1)
    assert get_effect(crowd.effects(), "wifi")["effect"] == pytest.approx(1.5, abs=0.25)
    # Winning from the disfavoured position is stronger evidence.
    rows = [(person, *pair) for person, pair in enumerate([(4, 0, "left"), (0, 4, "right")]) for _ in range(3)]
    people = crowd.people(read_answers(pl.DataFrame(rows, ["annotator", "left", "right", "winner"], orient="row")))
    margins = np.subtract(*people.score(ITEMS[[4, 0]]).T)[people.find_indices([0, 1])]
    assert margins[1] > margins[0]


@pytest.fixture(scope="module")
def constrained_crowd():
    """The price slope is -0.8 for brand a and -0.2 for brand b, times a factor for each person."""
    factors = np.random.default_rng(0).uniform(0.5, 1.5, (150, 1))
    prefs = read_answers(simulate_answers(WIFI + factors * PRICE * (0.6 * IS_BRAND_B - 0.8), 20))
    options = {"interactions": [("price", "brand"), ("wifi", "large")], "constraints": {"large": "increasing"}}
    return popl.fit(prefs, generations=40, **options)


def test_specified_interactions_recover_true_effects(constrained_crowd):
    table = constrained_crowd.effects()
    for name, expected in ("price x brand", 0.6), ("wifi x large", 0):
        row = get_effect(table, name)
        assert abs(row["effect"] - expected) < 0.77 * (row["high"] - row["low"]) < 0.6  # three standard errors


def test_constraints_hold_for_every_member_at_every_level(constrained_crowd, tmp_path):
    constrained_crowd.save(tmp_path / "crowd.popl")
    rewards = popl.load(tmp_path / "crowd.popl").rewards(ITEMS)
    assert compute_max_price_steps(rewards).max() < 1e-4
    assert (rewards[LARGE == 1] - rewards[LARGE == 0]).min() > -1e-4


@pytest.mark.parametrize("answer_count", [3, 200])
def test_constraints_hold_for_people_whose_answers_contradict_them(constrained_crowd, answer_count, tmp_path):
    utilities = np.array([2 * PRICE, PRICE * IS_BRAND_B + 3 * WIFI - 2 * LARGE])
    prefs = read_answers(simulate_answers(utilities, answer_count))
    (people := constrained_crowd.people(prefs)).save(tmp_path / "people.popl")
    updated = popl.load(tmp_path / "people.popl").update(prefs)
    personal_rewards = [group[person].rewards(ITEMS) for group in (people, updated) for person in (0, 1)]
    for rewards in people.score(ITEMS).T, updated.score(ITEMS).T, *personal_rewards:
        assert compute_max_price_steps(rewards).max() < 2e-3
        assert (rewards[LARGE == 1] - rewards[LARGE == 0]).min() > -2e-3


def test_extrapolation_warns_widens_intervals_and_lowers_share(constrained_crowd, caplog):
    offers = pl.DataFrame({"price": [4, 16, 80], "wifi": 1, "brand": "a", "large": 1})
    caplog.clear()
    constrained_crowd.ranking(offers[:1])
    assert not caplog.text
    table = constrained_crowd.ranking(offers).sort("row")
    assert "price" in caplog.text
    widths, slope = (table["high"] - table["low"]).to_numpy(), get_effect(constrained_crowd.effects(), "price")
    assert widths[1] > widths[0] + 12 * (slope["high"] - slope["low"])  # more than the slope's uncertainty gives
    assert widths[2] > 4 * widths[1]
    shares = [constrained_crowd.shares(offers[[0, row]])[1] for row in range(3)]
    assert shares[0] == pytest.approx(0.5)
    assert shares[2] < shares[1] < 0.02


def test_price_insensitive_group_has_no_share_at_extrapolated_price():
    slopes = np.repeat([-1.5, 0], [100, 50])
    crowd = popl.fit(read_answers(simulate_answers(np.outer(slopes, PRICE) + WIFI, 25)), generations=40)
    offers = pl.DataFrame({"price": [1.0, 4, 4.1, 20], "wifi": 1, "brand": "a", "large": 1})
    shares = [crowd.shares(offers[[0, row]])[1] for row in (1, 2, 3)]
    assert shares[0] == pytest.approx(1 / 6, abs=0.04)
    assert shares[1] == pytest.approx(shares[0], abs=0.01)
    assert shares[2] < 0.005


def simulate_towns(person_count, answer_count, seed):
    """People in the north value wifi at 2, and people in the south at -1."""
    rng, is_north = np.random.default_rng(seed), np.arange(person_count) % 2 == 0
    utilities = np.outer(np.where(is_north, 2, -1) + rng.normal(0, 0.3, person_count), WIFI) - 0.7 * PRICE
    rows = simulate_answers(utilities, answer_count, seed)
    towns = np.where(is_north, "north", "south")[rows["annotator"]]
    return rows.with_columns(town=towns, age=pl.col("annotator") * 7 % 61 + 18)


def read_profiles(rows):
    return read_answers(rows, columns={"profile": ["town", "age"]})


@pytest.fixture(scope="module")
def town_crowd(tmp_path_factory):
    crowd = popl.fit(read_profiles(simulate_towns(200, 12, 0)), covariates=["Town", "age"], generations=60)
    crowd.save(path := tmp_path_factory.mktemp("covariates") / "crowd.popl")
    assert popl.load(path).effects(by="town").equals(crowd.effects(by="town"))
    return popl.load(path)


def test_effects_by_covariate_recover_true_values(town_crowd):
    table = town_crowd.effects(by="town").filter(attribute="wifi")
    assert table["town"].to_list() == ["north", "south"]
    assert table["effect"].to_numpy() == pytest.approx([2, -1], abs=0.4)
    assert (table["high"] - table["low"]).max() < 1
    by_age = town_crowd.effects(by="age").filter(attribute="wifi")
    assert by_age["effect"].to_list() == pytest.approx([0.5] * 4, abs=0.45)
    with pytest.raises(popl.InputError, match=r"covariates \(town, age\), not 'height'"):
        town_crowd.effects(by="height")


def test_a_covariate_improves_the_prior_of_a_new_person(town_crowd):
    rows = simulate_towns(40, 1, 1)
    expected = np.where(np.arange(40) % 2, -1, 2)
    errors = []
    for prefs in read_profiles(rows), read_answers(rows.drop("town", "age")):
        people = town_crowd.people(prefs)
        estimates = people.utilities()["utility of wifi"].to_numpy()[people.find_indices(range(40))]
        errors.append(abs(estimates - expected).mean())
        assert get_effect(people[1].effects(), "wifi")["effect"] == pytest.approx(estimates[1], abs=0.05)
    assert errors[0] < 0.5 < 1 < errors[1]


def test_stored_people_keep_their_covariates_when_updated(town_crowd, tmp_path):
    rows = simulate_towns(12, 2, 2)
    is_later = (np.arange(len(rows)) % 2 == 1) & (rows["annotator"] < 10).to_numpy()
    is_new = (rows["annotator"] >= 10).to_numpy()
    town_crowd.people(read_profiles(rows.filter(~is_later & ~is_new))).save(tmp_path / "people.popl")
    updated = popl.load(tmp_path / "people.popl").update(read_answers(rows.filter(is_later).drop("town", "age")))
    updated, expected = updated.update(read_profiles(rows.filter(is_new))), town_crowd.people(read_profiles(rows))
    np.testing.assert_allclose(
        updated.score(ITEMS), expected.score(ITEMS)[expected.find_indices(updated.annotators)], atol=0.05
    )


@pytest.mark.parametrize(("names", "message"), [(["height"], "'height' is not"), ("height", "'height' is not")])
def test_unknown_covariate_raises_input_error(names, message):
    with pytest.raises(popl.InputError, match=message):
        popl.fit(read_profiles(simulate_towns(20, 2, 0)), covariates=names)


def test_importance_is_mean_fraction_of_utility_ranges():
    """Two equal camps disagree on `large`. The ranges are 3 for price, 1 for wifi, 4 for large and 0 for brand."""
    utilities = np.outer(np.repeat([4, -4], 75), LARGE) + WIFI - PRICE
    table = popl.fit(read_answers(simulate_answers(utilities, 25)), generations=40).effects()
    importances = [get_effect(table, name)["importance"] for name in ("price", "wifi", "large", "brand")]
    assert importances == pytest.approx([3 / 8, 1 / 8, 4 / 8, 0], abs=0.04)
    assert sum(importances) == pytest.approx(1)


def test_people_table_has_side_labels_for_spread_verdict(tmp_path):
    coefficients = np.random.default_rng(0).normal(0, 2, 150)
    prefs = read_answers(simulate_answers(np.outer(coefficients, WIFI) - 0.5 * PRICE, 25))
    crowd = popl.fit(prefs)
    crowd.people(prefs).save(tmp_path / "people.popl")
    table, sides = popl.load(tmp_path / "people.popl").table, crowd.camps().sides()
    assert crowd.camps().verdict == "spread"
    assert set(table["camp"].drop_nulls()) == {side.name for side in sides} == {"side 1", "side 2"}
    assert (table["camp"] == sides.membership(prefs)["camp"]).all()
    assert (
        abs(np.corrcoef((table["camp"] == "side 1").fill_null(False), coefficients[table["annotator"].cast(int)])[0, 1])
        > 0.6
    )


def test_effects_have_the_same_rows_for_every_seed():
    """The curve is near the threshold of detection."""
    prefs = read_answers(simulate_answers(np.tile(WIFI - 0.5 * PRICE - 0.4 * (PRICE == 2), (60, 1)), 15))
    tables = [popl.fit(prefs, seed=seed, generations=5, size=100).effects() for seed in range(4)]
    assert len({tuple(table["attribute", "level"].rows()) for table in tables}) == 1
