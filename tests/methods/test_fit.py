import numpy as np
import polars as pl
import pytest

import popl
from popl.evaluation.simulated import SimulatedCrowd
from popl.methods import refit, suppress_fit_logs


def compute_log_loss(model, prefs):
    return -np.log(model.predict(prefs)).mean()


def simulate_crowd(shares, seed=0, **options):
    rng = np.random.default_rng(seed)
    return SimulatedCrowd.draw(shares, rng, **options), rng


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("popl", {"size": 200, "generations": 8}),
        ("paper", {"size": 200, "generations": 40}),
        ("paper", {"size": 200, "generations": 40, "beta": 10}),
        ("bradley-terry", {}),
        ("b-rex", {"size": 50, "generations": 2000}),
    ],
)
def test_every_method_recovers_one_reward_and_is_deterministic_for_a_seed(method, options):
    people, rng = simulate_crowd([1], people=40, features=5, noise=0.3)
    prefs, items = people.sample_answers(25, rng), rng.normal(size=(100, 5))
    model = popl.fit(prefs, method, **options)
    assert np.corrcoef(model.score(items), items @ people.coefficients[0])[0, 1] > 0.95
    assert compute_log_loss(model, people.sample_answers(25, rng)) < 0.35
    assert (popl.fit(prefs, method, **options).rewards(items) == model.rewards(items)).all()


@pytest.mark.parametrize(
    ("shares", "spread", "verdict", "camp_count"),
    [([1], 0, "one", 1), ([1], 1, "spread", 1), ([0.9, 0.1], 0, "camps", 2), ([0.2] * 5, 0, "camps", 5)],
)
def test_the_number_of_camps_is_found(shares, spread, verdict, camp_count):
    people, rng = simulate_crowd(shares, spread=spread)
    camps = popl.fit(people.sample_answers(20, rng)).camps()
    assert (camps.verdict, len(camps)) == (verdict, camp_count)
    assert [camp.share for camp in camps] == pytest.approx(shares, abs=0.05)
    assert len(camps.sides()) == (2 if verdict == "spread" else camp_count)


@pytest.mark.parametrize("named_rows", ["all", "a quarter", "one row each", "none"])
def test_personal_models_beat_the_pooled_reward_with_any_fraction_of_annotator_ids(named_rows):
    people, rng = simulate_crowd([0.5, 0.5], people=160, features=6, noise=0.5)
    prefs = people.sample_answers(15, rng)
    annotator = {
        "all": prefs.annotator,
        "a quarter": [person if person % 4 == 0 else None for person in prefs.annotator],
        "one row each": np.arange(len(prefs)),
        "none": None,
    }[named_rows]
    sides = prefs.items.vectors[prefs.chosen], prefs.items.vectors[prefs.rejected]
    crowd = popl.fit(popl.Preferences.from_arrays(*sides, annotator=annotator), size=300, generations=12)
    pooled = popl.fit(prefs, "bradley-terry")
    losses = []
    for person in range(0, 160, 16):
        answers, test_prefs = (
            people.sample_answers(8, rng, people=[person]),
            people.sample_answers(100, rng, people=[person]),
        )
        losses.append(
            [
                compute_log_loss(model, test_prefs)
                for model in (crowd.personalize(answers), refit(pooled, answers, pull=0.3), pooled)
            ]
        )
    personalized_loss, refit_loss, pooled_loss = np.mean(losses, axis=0)
    assert refit_loss < pooled_loss - 0.03
    assert personalized_loss < refit_loss + (-0.03 if named_rows in ("all", "a quarter") else 0.02)


def test_a_few_annotators_with_many_answers_form_separate_camps():
    people, rng = simulate_crowd([0.5, 0.5], people=6, features=6, noise=1)
    assert [camp.share for camp in popl.fit(people.sample_answers(200, rng)).camps()] == pytest.approx(
        [0.5, 0.5], abs=0.05
    )


@pytest.mark.parametrize("method", popl.methods.METHODS)
@pytest.mark.parametrize(
    "pairs",
    [
        {"chosen": ["a"], "rejected": ["b"]},
        {"chosen": ["a", "b"], "rejected": ["b", "a"], "annotator": [1, 1]},
        {"chosen": ["a"] * 4, "rejected": ["b"] * 4, "annotator": [1, 1, 2, 2], "tie": [1] * 4},
        {"chosen": ["a"] * 400, "rejected": ["b"] * 400, "annotator": np.arange(400) // 4, "weight": [1e4] * 400},
        {"chosen": ["a", "b"] * 200, "rejected": ["b", "a"] * 200},
    ],
)
def test_degenerate_data_gives_finite_scores(method, pairs):
    prefs = popl.read_preferences(pl.DataFrame(pairs))
    model = popl.fit(
        prefs, method, **{"size": 20, "generations": 4} if "size" in popl.methods.METHODS[method].options else {}
    )
    assert np.isfinite([*model.score(["a", "b"], by="fair"), *model.predict(prefs)]).all()
    if isinstance(model, popl.Population):
        assert np.isfinite(model.personalize(prefs).score(["a", "b"])).all()


@pytest.mark.parametrize(
    ("rejected", "options", "message"),
    [
        (np.ones((3, 2)), {}, "same features"),
        (np.eye(3, 2), {"method": "magic"}, "bradley-terry"),
        (np.eye(3, 2), {"size": 0}, "size"),
        (np.eye(3, 2), {"beta": 1}, "paper"),
        (np.eye(3, 2), {"encoder": "any"}, "text"),
    ],
)
def test_invalid_data_or_options_raise_an_error_with_the_cause(rejected, options, message):
    with pytest.raises(popl.InputError, match=message):
        popl.fit(popl.Preferences.from_arrays(np.ones((3, 2)), rejected), **options)


def test_a_few_low_noise_people_with_opposite_coefficients_are_two_camps(tmp_path):
    camp = (np.arange(20) >= 14).astype(int)
    coefficients = np.array([[1.0, 0], [-1, 0]])[camp]
    popl.fit(SimulatedCrowd(coefficients, camp, 0.02).sample_answers(40, np.random.default_rng(0))).save(
        tmp_path / "a.popl"
    )
    camps = popl.load(tmp_path / "a.popl").camps()
    assert [camp.share for camp in camps] == pytest.approx([0.7, 0.3], abs=0.05)
    assert "2 camps" in camps.summary


def test_coefficients_on_a_circle_give_the_spread_verdict():
    angles = np.linspace(0, 2 * np.pi, 20, endpoint=False)
    crowd = SimulatedCrowd(np.column_stack([np.cos(angles), np.sin(angles)]), np.zeros(20, int), 0.02)
    assert popl.fit(crowd.sample_answers(40, np.random.default_rng(0))).camps().verdict == "spread"


@pytest.mark.parametrize(
    ("method", "option"), [("bradley-terry", "size"), ("popl", "beta"), ("dpl-categorical", "tune")]
)
def test_an_option_that_the_method_does_not_use_is_refused(method, option):
    with pytest.raises(popl.InputError, match=f"{method} does not use {option}"):
        popl.fit(popl.read_preferences({"chosen": ["a"], "rejected": ["b"]}), method, **{option: 2})


def fit_unconnected_items():
    popl.fit(popl.read_preferences(pl.DataFrame({"chosen": ["a", "c"], "rejected": ["b", "d"]})), "bradley-terry")


def score_outside_the_range():
    items = pl.DataFrame({"item": ["a", "b", "c"], "size": [1.0, 2.0, 3.0]})
    prefs = popl.read_preferences(pl.DataFrame({"chosen": ["a", "b"], "rejected": ["b", "c"]}), items=items)
    popl.fit(prefs, "bradley-terry").score(pl.DataFrame({"size": [100.0]}))


@pytest.mark.parametrize("function", [fit_unconnected_items, score_outside_the_range])
def test_internal_fits_do_not_repeat_warnings_about_features(function, caplog):
    def count_warnings():
        return sum(record.name.startswith("popl.features") for record in caplog.records)

    with suppress_fit_logs():
        function()
    assert count_warnings() == 0
    function()
    assert count_warnings() > 0


def test_sparse_votes_on_statements_are_fitted_without_the_text_extra(monkeypatch):
    monkeypatch.setattr("popl.support._errors.find_spec", lambda name: None)
    votes = {"annotator": [1, 1, 2, 2, 3], "item": ["a", "b", "a", "b", "c"], "approved": [1, 0, 1, 0, 1]}
    items = {"item": ["a", "b", "c"], "text": ["Plant more trees.", "Raise the tax.", "Open the pool."]}
    crowd = popl.fit(popl.read_preferences(votes, items=items), generations=20)
    assert crowd.recipe.encoder is None
    assert crowd.score(["a"]) > crowd.score(["b"])
