"""The analyst's tables, on simulated people whose true coefficients are known."""

import itertools
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy.special import expit, softmax

import popl
from popl.population import Members, select_slate

ITEMS = pl.DataFrame(
    itertools.product([0, 1], [0, 1], [100, 200, 300], range(3)), ["wifi", "large", "price", "maker"], orient="row"
).with_columns((pl.col("maker") == index).cast(int).alias(name) for index, name in enumerate("pqr"))
ITEMS = ITEMS.drop("maker").with_row_index("item")
FEATURES = ITEMS.drop("item").to_numpy()
CAMPS = np.array([[1, 3, -0.01, 0.6, 0, -0.6], [1, -3, -0.01, 0.6, 0, -0.6]])


def simulate_answers(rewards, answer_count, seed=0):
    rng, annotators = np.random.default_rng(seed), np.arange(len(rewards)).repeat(answer_count)
    first, second = np.array([rng.permutation(rewards.shape[1])[:2] for _ in annotators]).T
    wins = rewards[annotators, first] - rewards[annotators, second] > rng.logistic(size=len(annotators))
    sides = {"chosen": np.where(wins, first, second), "rejected": np.where(wins, second, first)}
    return pl.DataFrame({"annotator": annotators, **sides})


@pytest.fixture(scope="module")
def coefficients():
    return CAMPS.repeat([140, 60], axis=0) + np.random.default_rng(0).normal(0, [0.6, 0, 0, 0, 0, 0], (200, 6))


@pytest.fixture(scope="module")
def prefs(coefficients):
    pairs = simulate_answers(coefficients @ FEATURES.T, 30).with_columns(
        town=pl.col("annotator") < 140, age=pl.col("annotator") % 2
    )
    return popl.read_preferences(pairs, ITEMS, columns={"profile": ["town", "age"]})


@pytest.fixture(scope="module")
def crowd(prefs):
    return popl.fit(prefs)


def test_willingness_to_pay_intervals_cover_true_values(crowd, coefficients):
    table, expected = crowd.effects(per="Price"), coefficients.mean(axis=0) / 0.01
    assert table["attribute"].to_list() == ["wifi", "large", "price", *["p / q / r"] * 3]
    assert table["level"].to_list() == [None, None, None, "p", "q", "r"]
    assert ((table["low"].to_numpy() - 1e-3 <= expected) & (expected <= table["high"].to_numpy() + 1e-3)).all()
    assert table["spread"][1] == pytest.approx(275, rel=0.2)
    # The three makers always sum to 1, which must not make each one's effect unknown.
    assert (table["high"] - table["low"])[3:].max() < 30
    with pytest.raises(popl.InputError, match="The numbers are: wifi"):
        crowd.effects(per="colour")


def test_camp_effects_have_intervals(crowd):
    table = crowd.camps().effects().filter(attribute="large")
    assert table["effect"].to_numpy() == pytest.approx([3, -3], abs=0.5)
    assert ((table["low"] < table["effect"]) & (table["high"] - table["low"] < 1.2)).all()


def test_gap_between_sides_matches_true_half_means():
    coefficients = np.outer(np.random.default_rng(0).normal(0, 1.5, 250), np.eye(6)[1]) + CAMPS.mean(axis=0)
    sides = popl.fit(popl.read_preferences(simulate_answers(coefficients @ FEATURES.T, 30), ITEMS)).camps(count=2)
    gap = np.ptp(sides.effects().filter(attribute="large")["effect"].to_numpy())
    assert gap == pytest.approx(2 * abs(coefficients[:, 1]).mean(), rel=0.2)


def test_zero_price_collinear_with_a_flag_gets_no_curve():
    items = pl.DataFrame(itertools.product([0, 7, 9], range(4)), ["price", "term"], orient="row")
    items = items.with_columns(metered=(pl.col("price") == 0).cast(int))
    rewards = np.tile(items.to_numpy() @ [-0.8, -0.3, -7], (150, 1))
    table = popl.fit(popl.read_preferences(simulate_answers(rewards, 20), items.with_row_index("item"))).effects(
        "price"
    )
    assert table.filter(attribute="metered")["effect"].item() == pytest.approx(-7 / 0.8, rel=0.1)


def test_shares_average_individual_logit_probabilities(crowd, coefficients):
    market = [0, 9, 27, 28]
    expected = softmax(coefficients @ FEATURES[market].T, axis=1).mean(axis=0)
    assert crowd.shares(ITEMS[market]) == pytest.approx(expected, abs=0.04)
    assert abs(softmax(crowd.score(ITEMS[market])) - expected).max() > 0.1


def test_slate_includes_minority_optimum(crowd):
    slate = crowd.slate(ITEMS, 2)
    assert ITEMS[slate["row"]]["wifi", "large", "price", "p"].rows() == [(1, 1, 100, 1), (1, 0, 100, 1)]
    assert slate["share"].to_numpy() == pytest.approx([0.7, 0.3], abs=0.04)


def test_slate_swaps_out_redundant_greedy_item():
    rewards = np.array([[3.0, 3], [4, 0], [0, 4]], np.float32)
    assert sorted(select_slate(rewards, 2)[0]) == [1, 2]


def test_person_utilities_correlate_with_true_coefficients(crowd, prefs, coefficients):
    people = crowd.people(prefs)
    table, scores = people.utilities(), people.score(ITEMS)
    assert (np.sign(table["utility of large"].to_numpy()) == np.sign(coefficients[:, 1])).mean() > 0.98
    assert np.corrcoef(table["utility of wifi"], coefficients[:, 0])[0, 1] > 0.45
    for row in 0, 170:
        assert abs(scores[row] - people[row].score(ITEMS)).mean() < 0.25


def test_profile_columns_are_tabulated_and_are_not_features(crowd, prefs):
    table = crowd.camps().profile(prefs)
    assert table["column", "value"].rows() == [("town", "false"), ("town", "true"), ("age", "0"), ("age", "1")]
    assert table["camp 2 share"].to_numpy() == pytest.approx([1, 0, 0.5, 0.5], abs=0.04)
    assert crowd.recipe.attributes.numbers == ITEMS.columns[1:]


def test_ranking_is_robust_to_prolific_biased_annotators():
    true_scores = np.array([1.5, 1, 0.3, -0.3, -1, -1.5])
    unbiased_answers = simulate_answers(np.tile(true_scores, (65, 1)), 30)
    table = popl.fit(popl.read_preferences(unbiased_answers)).ranking()
    assert table["item"].to_list() == list("012345")
    half_widths = (table["high"] - table["score"]).to_numpy()
    assert (abs(table["score"].to_numpy() - true_scores) < 1.5 * half_widths).all()
    assert half_widths.max() < 0.3
    expected = (expit(true_scores[:, None] - true_scores).sum(axis=1) - 0.5) / 5
    assert table["win_rate"].to_numpy() == pytest.approx(expected, abs=0.05)
    biased_answers = simulate_answers(np.tile(true_scores + 30 * np.eye(6)[4], (5, 1)), 200, 1).with_columns(
        pl.col("annotator") + 100
    )
    biased_table = popl.fit(popl.read_preferences(pl.concat([unbiased_answers, biased_answers]))).ranking()
    assert biased_table["item"].to_list() == list("012345")
    assert biased_table["win_rate"][4] - table["win_rate"][4] < 0.08


def test_ranking_controls_for_length():
    """Judges prefer long answers, and the model with the longest answers has the lowest true score."""
    rng = np.random.default_rng(0)
    models = np.array([rng.permutation(3)[:2] for _ in range(1500)])
    lengths = rng.normal(np.take([200, 300, 500], models), 80).round()
    rewards = np.take([0.6, 0, -0.6], models) + lengths / 100 + rng.gumbel(size=models.shape)
    battles = {"judge": np.arange(1500) // 15, "choice": np.take(["a", "b"], rewards.argmax(axis=1))}
    for index, side in enumerate("ab"):
        battles |= {
            f"model_{side}": np.take(["terse", "usual", "wordy"], models[:, index]),
            f"length_{side}": lengths[:, index],
        }
    crowd, names = popl.fit(popl.read_preferences(battles, layout="wide")), ["terse", "usual", "wordy"]
    assert crowd.ranking(pl.DataFrame({"item": names, "model": names, "length": 300}))["item"].to_list() == names


def test_with_a_known_price_slope_willingness_to_pay_has_the_skewed_interval_of_the_effect(crowd):
    heads = np.tile(crowd.members.mean_head, (400, 1))
    heads[:, 0] += np.random.default_rng(0).exponential(0.3, 400) - 0.3
    crowd = replace(crowd, mean_draws=Members.from_heads(heads))
    effects = crowd.effects()
    price_slope = effects.filter(attribute="price")["effect"].item()
    effect, low, high = effects["effect", "low", "high"].row(0)
    assert high - effect > 1.5 * (effect - low)
    assert crowd.effects(per="price")["low", "high"].row(0) == pytest.approx(
        np.divide([low, high], -price_slope), rel=1e-3
    )
