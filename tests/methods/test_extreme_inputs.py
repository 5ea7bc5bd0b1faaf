"""Outliers, huge weights, subsampled data and small populations give usable models."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import popl
from popl.evaluation.simulated import SimulatedCrowd
from popl.methods.mixture import _subsampling


def test_an_outlier_of_9999_gives_the_same_camps_and_a_usable_file(tmp_path):
    rng, annotators = np.random.default_rng(0), np.arange(100).repeat(15)
    features, pairs = rng.uniform(1, 9, (3000, 2)), np.arange(3000).reshape(2, -1)
    coefficients = np.array([[-0.5, 1], [-0.5, -1]])[(annotators >= 65).astype(int)]
    is_first = np.vecdot(np.subtract(*features[pairs]), coefficients) > rng.logistic(size=1500)
    chosen, rejected = np.where(is_first, pairs, pairs[::-1])
    features[chosen[0], 0] = 9999
    items = pl.DataFrame({"item": range(3000), "cost": features[:, 0], "size": features[:, 1]})
    prefs = popl.read_preferences({"annotator": annotators, "chosen": chosen, "rejected": rejected}, items)
    popl.fit(prefs, generations=40).people(prefs).save(tmp_path / "people.popl")
    people = popl.load(tmp_path / "people.popl")
    people.crowd.save(tmp_path / "crowd.popl")
    crowd = popl.load(tmp_path / "crowd.popl")
    assert [camp.share for camp in crowd.camps()] == pytest.approx([0.65, 0.35], abs=0.05)
    assert np.diff(crowd.score({"cost": [2, 8], "size": [5, 5]})) == pytest.approx(-3, abs=0.6)
    assert np.isfinite([crowd.score(items, by="fair"), *people.score(items)]).all()


@pytest.mark.parametrize("is_named", [False, True])
@pytest.mark.parametrize("has_attributes", [False, True])
def test_weights_of_1e9_give_the_observed_frequencies(is_named, has_attributes, tmp_path):
    rows = pl.DataFrame({"chosen": list("abbcac") * 10, "rejected": list("bacbca") * 10})
    rows = rows.with_columns(weight=np.tile([3e9, 1e9, 3e9, 1e9, 9e9, 1e9], 10) * np.tile([1, 1, 1, 1, 0.4, 0.4], 10))
    rows = rows.with_columns(annotator=np.arange(60) // 6) if is_named else rows
    items = pl.DataFrame({"item": list("abc"), "price": [1, 2, 3]}) if has_attributes else None
    prefs = popl.read_preferences(rows, items)
    popl.fit(prefs, generations=20).save(tmp_path / "crowd.popl")
    crowd = popl.load(tmp_path / "crowd.popl")
    assert np.isfinite(crowd.personalize(prefs).score(list("abc"), by="fair")).all()
    assert not is_named or np.isfinite(crowd.people(prefs).score(list("abc"))).all()
    assert crowd.predict(prefs)[:6:2] == pytest.approx([0.75, 0.75, 0.9], abs=0.03)


@pytest.mark.parametrize(("is_named", "heavy_row_count"), [(True, 2000), (False, 2000), (True, 1)])
def test_weights_of_1e9_on_inconsistent_answers_give_a_usable_model(is_named, heavy_row_count):
    rng = np.random.default_rng(0)
    features, pairs = rng.normal(size=(4000, 3)), np.arange(4000).reshape(2, -1)
    utilities = features @ [1, -1, 0.5]
    chosen, rejected = np.where(np.subtract(*utilities[pairs]) > rng.logistic(size=2000), pairs, pairs[::-1])
    rows = {"chosen": chosen, "rejected": rejected, "weight": np.where(np.arange(2000) < heavy_row_count, 1e9, 1)}
    rows |= {"annotator": np.arange(2000) // 10} if is_named else {}
    items = pl.DataFrame(features, list("abc")).with_row_index("item")
    crowd = popl.fit(popl.read_preferences(rows, items), generations=20)
    assert np.corrcoef(crowd.score(items), utilities)[0, 1] > 0.97


def test_a_subsampled_anonymous_leaderboard_has_the_precision_of_all_rows(monkeypatch):
    monkeypatch.setattr(_subsampling, "_MAX_PERSON_COUNT", 1000)
    rng, true_scores, row_count = np.random.default_rng(0), np.linspace(-1, 1, 10), 30_000
    first = rng.integers(10, size=row_count)
    pairs = np.array([first, (first + rng.integers(1, 10, row_count)) % 10])
    chosen, rejected = np.where(np.subtract(*true_scores[pairs]) > rng.logistic(size=row_count), pairs, pairs[::-1])
    crowd = popl.fit(popl.read_preferences({"chosen": chosen, "rejected": rejected}), generations=50)
    table = crowd.ranking()
    assert table["item"].to_list() == list("9876543210")
    expected = (expit(true_scores[:, None] - true_scores).sum(axis=1) - 0.5) / 9
    assert table["win_rate"].to_numpy() == pytest.approx(expected[::-1], abs=0.02)
    # The 95% interval of an average item is 0.1 wide with all rows, and 0.55 wide with 1,000.
    assert (table["high"] - table["low"])[4:6].to_numpy() == pytest.approx(0.1, abs=0.06)


@pytest.mark.parametrize("size", [2, 3, 5, 17, 51, 130])
def test_a_small_population_supports_every_operation(size, tmp_path):
    rng = np.random.default_rng(0)
    prefs = SimulatedCrowd.draw([0.5, 0.5], rng, people=40, features=3, noise=0.5).sample_answers(15, rng)
    popl.fit(prefs, size=size, generations=20).save(tmp_path / "crowd.popl")
    crowd, items = popl.load(tmp_path / "crowd.popl"), rng.normal(size=(30, 3))
    assert crowd.rewards(items).shape == (30, size)
    assert crowd.score(items) == pytest.approx(crowd.rewards(items) @ crowd.weights, abs=1e-4)
    assert crowd.score(items) == pytest.approx(items @ crowd.mean_head() + crowd.score(0 * items), abs=1e-4)
    assert sum(camp.share for camp in crowd.camps()) == pytest.approx(1)
    assert crowd.camps().verdict != "camps" or len(crowd.camps()) > 1
    assert np.isfinite(crowd.ranking(items).drop("item").to_numpy()).all()
    assert np.isfinite(crowd.camps().effects()["effect", "low", "high"].to_numpy()).all()
    crowd.people(prefs).save(tmp_path / "people.popl")
    person = popl.load(tmp_path / "people.popl").update(prefs.take(range(15)))[0]
    assert np.log(person.predict(prefs.take(range(15)))).mean() > -0.6
    assert len(set(person.next_question(items))) == 2
    assert crowd.shares(items).sum() == pytest.approx(crowd.slate(items)["share"].sum())
