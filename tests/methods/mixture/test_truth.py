"""Estimates of the default method on simulated crowds with known coefficients."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import popl
from popl.methods.mixture import _subsampling

COEFFICIENTS, OTHER_COEFFICIENTS = np.array([1.5, -1.0, 0.5]), np.array([-1.5, 1.0, 0.5])
DRAW_COUNT = 40


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def create_item_table(features):
    return pl.DataFrame({"item": np.arange(len(features)), **dict(zip("abc", features.T, strict=True))})


def simulate_answers(utilities, answer_count, rng):
    """Logit answers to random pairs, with the sides as shown. `utilities` is (people, items)."""
    annotators, count = np.repeat(np.arange(len(utilities)), answer_count), utilities.shape[1]
    left = rng.integers(count, size=len(annotators))
    right = (left + rng.integers(1, count, size=len(annotators))) % count
    winner = np.where(
        rng.random(len(annotators)) < expit(utilities[annotators, left] - utilities[annotators, right]), "left", "right"
    )
    return pl.DataFrame({"annotator": annotators, "left": left, "right": right, "winner": winner})


def fit_simulated(coefficients, answer_count, rng, transform=lambda answers: answers, generations=DRAW_COUNT):
    features = rng.normal(size=(50, 3))
    prefs = popl.read_preferences(
        transform(simulate_answers(coefficients @ features.T, answer_count, rng)), items=create_item_table(features)
    )
    return popl.fit(prefs, generations=generations), prefs, features


def compute_slope(crowd, features, true_coefficients):
    return np.polyfit(features @ true_coefficients, crowd.score(create_item_table(features)), 1)[0]


def get_people_table(crowd, prefs):
    return crowd.people(prefs).table.sort(pl.col("annotator").cast(int))


@pytest.mark.parametrize(("spread", "verdict"), [(0, "one"), (0.7, "spread")])
def test_scores_effects_and_spread_have_their_true_size(rng, spread, verdict):
    crowd, _, features = fit_simulated(COEFFICIENTS + spread * rng.normal(size=(400, 3)), 20, rng)
    effects = crowd.effects()
    assert crowd.camps().verdict == verdict
    assert compute_slope(crowd, features, COEFFICIENTS) == pytest.approx(1, abs=0.1)
    assert effects.select("attribute", "level").rows() == [(name, None) for name in "abc"]
    errors = (effects["high"] - effects["low"]).to_numpy() / 3.92
    assert (abs(effects["effect"].to_numpy() - COEFFICIENTS) < 3 * errors).all()
    assert errors.max() < 0.13
    assert effects["spread"].to_numpy() == pytest.approx(spread, abs=0.25)
    assert effects["importance"].sum() == pytest.approx(1)
    assert effects["importance"].arg_max() == 0


def test_guessers_and_straightliners_are_careless_and_a_minority_is_not(rng):
    kind = np.repeat([0, 1, 2, 3], [90, 20, 20, 20])
    one_sided = pl.when(pl.col("annotator") >= 130).then(pl.lit("right")).otherwise("winner").alias("winner")
    coefficients = 2 * np.array([COEFFICIENTS, OTHER_COEFFICIENTS, 0 * COEFFICIENTS, COEFFICIENTS])[kind]
    crowd, prefs, features = fit_simulated(coefficients, 30, rng, lambda answers: answers.with_columns(one_sided))
    people = get_people_table(crowd, prefs)
    assert ((people["careless"].to_numpy() > 0.5) == (kind > 1)).mean() > 0.98
    assert people["careless"][130:].min() > 0.999
    assert (people["camp"].is_null() == (people["careless"] > 0.5)).all()
    assert people["answers"].unique().to_list() == [30]
    assert [camp.share for camp in crowd.camps()] == pytest.approx([90 / 110, 20 / 110], abs=0.03)
    slope = compute_slope(crowd, features, coefficients[kind < 2].mean(axis=0))
    assert slope == pytest.approx(1, abs=0.25)  # it would be 0.73 if the careless counted


def test_ten_answers_on_one_side_identify_a_straightliner(rng):
    one_sided = pl.when(pl.col("annotator") < 30).then(pl.lit("left")).otherwise("winner").alias("winner")
    crowd, prefs, _ = fit_simulated(
        np.tile(COEFFICIENTS / 2, (150, 1)), 10, rng, lambda answers: answers.with_columns(one_sided)
    )
    assert (get_people_table(crowd, prefs)["careless"][:30] > 0.5).sum() >= 28


def test_a_file_that_lists_winners_first_makes_nobody_careless(rng):
    def sort_sides(answers):
        left_won = pl.col("winner") == "left"
        left, right = (
            pl.when(left_won).then(first).otherwise(second) for first, second in (("left", "right"), ("right", "left"))
        )
        return answers.with_columns(left=left, right=right, winner=pl.lit("left"))

    crowd, prefs, _ = fit_simulated(np.tile(2 * COEFFICIENTS, (40, 1)), 20, rng, sort_sides)
    assert get_people_table(crowd, prefs)["careless"].max() < 0.1


def test_guessers_do_not_lower_the_fair_score(rng):
    crowd, _, features = fit_simulated(2 * np.outer(np.arange(120) >= 30, COEFFICIENTS), 30, rng)
    assert crowd.camps().verdict == "one"
    assert np.corrcoef(crowd.score(create_item_table(features), by="fair"), features @ COEFFICIENTS)[0, 1] > 0.98


def test_a_consistent_outlier_is_not_careless(rng):
    crowd, _, features = fit_simulated(np.tile(COEFFICIENTS, (60, 1)), 15, rng)
    answers = simulate_answers(np.array([3 * rng.normal(size=50), np.zeros(50)]), 400, rng)
    people = crowd.people(popl.read_preferences(answers, items=create_item_table(features)))
    assert people.table.sort("annotator")["careless"].to_list() == pytest.approx([0, 1], abs=0.01)
    assert people[0].members.careless_probability < 0.01
    with pytest.raises(popl.InputError, match="nobody"):
        people["nobody"]


@pytest.mark.parametrize("dissent", [[-COEFFICIENTS] * 3, [-COEFFICIENTS, [-1, -1, 1], [0, 1.5, -1]]])
def test_three_dissenters_among_forty_prevent_the_verdict_one(rng, dissent):
    crowd, _, _ = fit_simulated(1.5 * np.array([COEFFICIENTS] * 40 + dissent), 20, rng)
    assert crowd.camps().verdict != "one"
    assert crowd.camps().sides()[1].share == pytest.approx(3 / 43, abs=0.04)


def test_camps_returns_the_requested_group_count(rng):
    coefficients = np.array([COEFFICIENTS, OTHER_COEFFICIENTS])[np.arange(90) // 60] + 0.2 * rng.normal(size=(90, 3))
    crowd, prefs, _ = fit_simulated(coefficients, 20, rng, generations=None)
    assert [len(crowd.camps(count=count)) for count in (1, 2, 5)] == [1, 2, 5]
    assert sum(camp.share for camp in crowd.camps(count=5)) == pytest.approx(1)
    assert crowd.camps(count=5).summary == crowd.camps().summary
    people = crowd.people(prefs)
    minority_shares = [people[annotator].camps(count=2)[1].share for annotator in range(60, 90)]
    assert np.mean(minority_shares) > 0.98
    assert min(minority_shares) > 0.8  # an outlier may be a newcomer, who can be in either group
    assert crowd.camps().evidence[2][0] > crowd.camps().evidence[1][0] > 1
    with pytest.raises(popl.InputError, match="count"):
        crowd.camps(count=0)


def test_a_person_with_many_answers_does_not_dominate_the_mean(rng):
    crowd, _, features = fit_simulated(np.array([COEFFICIENTS] * 200 + [-COEFFICIENTS]), [2] * 200 + [600], rng)
    assert np.corrcoef(crowd.score(create_item_table(features)), features @ COEFFICIENTS)[0, 1] > 0.97


def test_survey_weights_set_the_shares(rng):
    coefficients = np.array([COEFFICIENTS, OTHER_COEFFICIENTS])[np.arange(200) % 2]
    weights = pl.when(pl.col("annotator") % 2 == 0).then(9).otherwise(1).alias("survey_weight")
    crowd, _, features = fit_simulated(coefficients, 20, rng, lambda answers: answers.with_columns(weights))
    assert [camp.share for camp in crowd.camps()] == pytest.approx([0.9, 0.1], abs=0.03)
    assert compute_slope(crowd, features, 0.9 * COEFFICIENTS + 0.1 * OTHER_COEFFICIENTS) == pytest.approx(1, abs=0.15)


def test_a_row_weight_without_ids_counts_as_that_many_people():
    pairs = pl.DataFrame({"chosen": ["a", "b"], "rejected": ["b", "a"], "weight": [70_000, 30_000]})
    for counts in pairs, pairs.with_columns(pl.col("weight") / 100):
        prefs = popl.read_preferences(counts)
        assert popl.fit(prefs).predict(prefs) == pytest.approx([0.7, 0.3], abs=0.035)


def test_subsampling_people_preserves_shares_and_scores(rng, monkeypatch):
    monkeypatch.setattr(_subsampling, "_MAX_PERSON_COUNT", 150)
    monkeypatch.setattr(_subsampling, "_MIN_ROWS_PER_FEATURE", 1)
    crowd, _, features = fit_simulated(
        np.array([COEFFICIENTS, COEFFICIENTS, OTHER_COEFFICIENTS])[np.arange(900) % 3], 15, rng
    )
    assert [camp.share for camp in crowd.camps()] == pytest.approx([2 / 3, 1 / 3], abs=0.08)
    assert (
        np.corrcoef(crowd.score(create_item_table(features)), features @ (2 * COEFFICIENTS + OTHER_COEFFICIENTS))[0, 1]
        > 0.95
    )


def test_best_worst_answers_of_identical_people_give_the_verdict_one(rng):
    utilities, rows = rng.normal(size=10), []
    for person, task in np.ndindex(150, 8):
        shown = rng.choice(10, 5, replace=False)
        best = np.argmax(utilities[shown] + rng.gumbel(size=5))
        worst = np.argmin(utilities[shown] - rng.gumbel(size=5) + 99 * (np.arange(5) == best))
        rows += [(person, task, item, (index == best) * 1 - (index == worst)) for index, item in enumerate(shown)]
    crowd = popl.fit(popl.read_preferences(pl.DataFrame(rows, ["respondent", "task", "item", "choice"], orient="row")))
    assert crowd.camps().verdict == "one"
    assert np.polyfit(utilities, crowd.score(list(range(10))), 1)[0] == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("method", ["popl", "bradley-terry"])
def test_long_rankings_give_the_true_scale(rng, method):
    utilities = 1.5 * rng.normal(size=120)
    prefs = popl.read_preferences(
        pl.DataFrame({"ranking": np.argsort(-utilities - rng.gumbel(size=(30, 120))).tolist()})
    )
    assert len(prefs.to_choices().rows) == 30 * 119
    assert np.polyfit(utilities, popl.fit(prefs, method).score(list(range(120))), 1)[0] == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    "compute_utility",
    [lambda x: -0.15 * (x - 6) ** 2, lambda x: 2.0 * (x > 4.5), lambda x: np.take([0, 2, -1, 1], x.astype(int) % 4)],
    ids=["ideal point", "threshold", "codes"],
)
def test_a_nonlinear_attribute_gets_a_curve_and_the_others_stay_linear(rng, compute_utility):
    features = np.column_stack([rng.integers(1, 11, 800), rng.normal(size=(800, 2))])
    answers = simulate_answers(np.tile(compute_utility(features[:, 0]) + features[:, 1], (250, 1)), 20, rng)
    effects = popl.fit(
        popl.read_preferences(answers, items=create_item_table(features)), generations=DRAW_COUNT
    ).effects()
    curve = effects.filter(attribute="a")
    assert curve["level"].cast(int).to_list() == list(range(1, 11))
    assert curve["effect"].to_numpy() == pytest.approx(
        compute_utility(np.arange(1, 11)) - compute_utility(np.ones(1)), abs=0.6
    )
    assert effects.filter(pl.col("attribute") != "a")["effect"].to_list() == pytest.approx([1, 0], abs=0.15)


def test_camps_differ_in_their_curves(rng):
    features = np.column_stack([rng.uniform(0, 10, 800), rng.normal(size=(800, 2))])
    answers = simulate_answers(-abs(features[:, 0] - np.repeat([3, 7], [90, 60])[:, None]), 20, rng)
    grid = pl.DataFrame({"a": np.arange(11), "b": 0, "c": 0})
    camps = popl.fit(popl.read_preferences(answers, items=create_item_table(features)), generations=DRAW_COUNT).camps()
    assert [camp.population.score(grid).argmax() for camp in camps] == pytest.approx([3, 7], abs=1)


@pytest.mark.parametrize("as_arrays", [False, True])
def test_an_outlier_in_a_feature_hardly_changes_scores(rng, as_arrays):
    features, new_features = rng.normal(size=(2, 200, 3))
    answers = simulate_answers(np.tile(features @ COEFFICIENTS, (100, 1)), 20, rng)
    features[0, 0] = -1e6
    prefs = popl.read_preferences(answers, items=create_item_table(features))
    if as_arrays:
        prefs = popl.Preferences.from_arrays(features[prefs.chosen], features[prefs.rejected], prefs.annotator)
    crowd = popl.fit(prefs, generations=DRAW_COUNT)
    for by in "mean", "fair":
        assert np.corrcoef(crowd.score(new_features, by=by), new_features @ COEFFICIENTS)[0, 1] > 0.98


def test_the_fair_score_is_the_stated_quantile_of_the_people(rng):
    coefficients = COEFFICIENTS + 0.8 * rng.normal(size=(500, 3))
    crowd, _, features = fit_simulated(coefficients, 20, rng)
    rewards = coefficients @ features.T
    normalized = (rewards - np.median(rewards, axis=1, keepdims=True)) / rewards.std(axis=1, keepdims=True)
    for quantile in 0.1, 0.5:
        fair = crowd.score(create_item_table(features), by="fair", quantile=quantile)
        assert (normalized * rewards.std(axis=1).mean() < fair).mean() == pytest.approx(quantile, abs=0.04)


@pytest.mark.parametrize("with_ids", [True, False])
def test_a_persons_fair_score_converges_to_their_mean_score(rng, with_ids):
    features = rng.normal(size=(300, 3))

    def read_answers(coefficients, answer_count):
        prefs = popl.read_preferences(
            simulate_answers(coefficients @ features.T, answer_count, rng), items=create_item_table(features)
        )
        return (
            prefs
            if with_ids
            else popl.Preferences.from_arrays(features[prefs.chosen], features[prefs.rejected], prefs.annotator)
        )

    person = popl.fit(read_answers(np.array([COEFFICIENTS, OTHER_COEFFICIENTS] * 40), 15)).personalize(
        read_answers(np.array([[0, 2, -3]]), 3000)
    )
    mean = person.score(features)
    assert np.std(person.score(features, by="fair") - mean) < 0.06 * mean.std()
    assert np.median(person.score(features, by="fair", quantile=0.5)) == pytest.approx(0, abs=0.15 * mean.std())


def test_a_constraint_flattens_no_segment_that_is_unidentified(rng):
    """Two markets have interleaved prices, so that no answer compares a price of one with a price of the other."""
    prices, market = np.array([[10.0, 20, 30, 40], [11, 28, 33, 50]]), np.arange(200).repeat(10) % 2
    shown, size = prices[market, rng.integers(4, size=(2, 2000))], rng.normal(size=(2, 2000))
    is_first = np.subtract(*(size - 0.03 * shown - 2 * (shown > 25))) > rng.logistic(size=2000)
    rows = np.arange(4000).reshape(2, 2000)
    chosen, rejected = np.where(is_first, rows, rows[::-1])
    items = {"item": rows.ravel(), "price": shown.ravel(), "size": size.ravel()}
    prefs = popl.read_preferences({"chosen": chosen, "rejected": rejected, "annotator": np.arange(2000) // 10}, items)
    scores = popl.fit(prefs, generations=DRAW_COUNT).score({"price": [10, 11, 28, 30], "size": [0] * 4})
    assert (np.diff(scores)[::2] / [1, 2] < -0.015).all()  # the true slope is -0.03
