from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

import popl
from popl.features import _scaling
from popl.features._numbers import Curve, compute_winsor_limits


@pytest.fixture(scope="module")
def market():
    rng = np.random.default_rng(0)
    items = pl.DataFrame(
        {
            "item": [f"car {number}" for number in range(60)],
            "price": rng.integers(10, 40, 60) * 1000.0,
            "colour": rng.choice(["red", "blue", "green"], 60),
            "wheels": 4.0,
        }
    )
    utilities = -items["price"].to_numpy() / 8000 + 2 * (items["colour"] == "red").to_numpy()
    first, second = rng.integers(60, size=(2, 900))
    first_wins = utilities[first] - utilities[second] > rng.logistic(size=900)
    sides = {"chosen": np.where(first_wins, first, second), "rejected": np.where(first_wins, second, first)}
    pairs = pl.DataFrame({side: items["item"].gather(rows) for side, rows in sides.items()})
    return SimpleNamespace(pairs=pairs.with_columns(annotator=np.arange(900) // 15), items=items, utilities=utilities)


@pytest.fixture(scope="module")
def model(market):
    return popl.fit(popl.read_preferences(market.pairs, items=market.items), size=200, generations=6)


def test_numbers_and_categories_are_learned_beside_a_constant_column(market, model):
    assert np.corrcoef(model.score(market.items), market.utilities)[0, 1] > 0.98


def test_scores_are_invariant_to_units_and_origins(market, model):
    items = market.items.with_columns(price=pl.col("price") / 1000 + 1e6)
    rescaled_model = popl.fit(popl.read_preferences(market.pairs, items=items), size=200, generations=6)
    assert rescaled_model.score(items, by="fair") == pytest.approx(model.score(market.items, by="fair"), abs=1e-3)


def test_ids_rows_and_reordered_columns_give_the_same_scores(market, model):
    expected, subset = model.score(market.items)[[7, 2]], market.items[[7, 2]]
    assert model.score(["car 7", "car 2"]) == pytest.approx(expected, abs=1e-5)
    assert model.score(subset.select(subset.columns[::-1])) == pytest.approx(expected, abs=1e-5)
    assert model.score(subset.with_columns(pl.col("colour").str.to_uppercase())) == pytest.approx(expected, abs=1e-5)


def test_another_item_does_not_inherit_the_offset_of_its_id(market, model):
    changed = market.items.with_columns(
        pl.col("price") + 5000, pl.col("colour").replace(["red", "blue", "green"], ["blue", "green", "red"])
    )
    assert model.score(changed) == pytest.approx(model.score(changed.drop("item")), abs=1e-6)


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda items: items.drop("price"), "price"),
        (lambda items: items.with_columns(colour=pl.lit("mauve")), "mauve"),
        (lambda items: items.with_columns(price=1e300), "units"),
        (lambda items: items.with_columns(price=float("nan")), "price"),
        (lambda items: ["car 99"], "car 99"),
        (lambda items: np.zeros((2, 5)), "5 columns"),
    ],
)
def test_incompatible_items_raise_an_error_with_the_cause(market, model, transform, message):
    with pytest.raises(popl.InputError, match=message):
        model.score(transform(market.items))


@pytest.mark.parametrize(("method", "tolerance"), [("bradley-terry", 1e-3), ("popl", 0.1)])
def test_memory_mapped_features_give_the_same_model(tmp_path, monkeypatch, method, tolerance):
    """Rounding changes a Markov chain's trajectory, as a different seed would."""
    rng = np.random.default_rng(0)
    np.save(tmp_path / "sides.npy", rng.normal(size=(2, 400, 6)).astype(np.float32) + np.float32([[[1]], [[0]]]))
    prefs = popl.Preferences.from_arrays(*np.load(tmp_path / "sides.npy", mmap_mode="r"))
    in_memory = popl.fit(prefs, method).predict(prefs)
    monkeypatch.setattr(_scaling, "_MAX_IN_MEMORY_SIZE", 0)
    assert popl.fit(prefs, method).predict(prefs) == pytest.approx(in_memory, abs=tolerance)


def test_scoring_disconnected_names_logs_a_warning(caplog):
    pairs = pl.DataFrame({"chosen": [1, 2, 7], "rejected": [2, 3, 8]})
    crowd = popl.fit(popl.read_preferences(pairs))
    caplog.clear()
    assert crowd.score([1])[0] == crowd.score(["1", "3"])[0] > crowd.score([3])[0]
    assert not caplog.text
    crowd.score([1, 7])
    assert "no chain" in caplog.text
    first, second, third = crowd.recipe.connected_sets([1, 3, 7])
    assert first == second != third


@pytest.mark.parametrize("change", [0.01, 9000])
def test_an_item_keeps_its_offset_when_only_its_price_changes(market, model, change):
    changed = market.items.with_columns(pl.col("price") + change)
    offsets = [model.score(items) - model.score(items.drop("item")) for items in (market.items, changed)]
    assert offsets[0].std() > 1e-3
    assert offsets[1] == pytest.approx(offsets[0], abs=1e-5)


def test_a_curve_has_no_linear_trend_and_is_constant_beyond_its_knots():
    values = np.random.default_rng(0).gamma(2, size=500)
    curve = Curve.from_values(values, [-np.inf, np.inf])
    assert np.polyfit(values, curve.encode(values), 1) == pytest.approx(0, abs=1e-9)
    assert curve.encode(np.array([values.max() + 5])) == pytest.approx(curve.encode(values.max(keepdims=True)))
    assert Curve.from_values(np.array([0.0, 1, 1, 0]), [-np.inf, np.inf]) is None


def test_winsorization_clips_only_a_side_with_outliers_and_not_a_rare_flag():
    numbers = np.column_stack([np.r_[np.linspace(0, 1, 97), 2, 1e3, 1e6], np.arange(100) == 99])
    assert np.array([[-50, -50], [1e3, 50]]).clip(*compute_winsor_limits(numbers)).tolist() == [[-50, -50], [2, 50]]


def test_a_frequent_outlier_value_gets_a_separate_utility():
    rng = np.random.default_rng(0)
    size = np.where(np.arange(1000) < 35, 999, rng.integers(1, 6, 1000))
    utilities, (first, second) = np.where(size == 999, 0, 0.5 * size), rng.integers(1000, size=(2, 6000))
    first_wins = utilities[first] - utilities[second] > rng.logistic(size=6000)
    pairs = pl.DataFrame(
        {"chosen": np.where(first_wins, first, second), "rejected": np.where(first_wins, second, first)}
    )
    crowd = popl.fit(popl.read_preferences(pairs, items=pl.DataFrame({"item": range(1000), "size": size})))
    scores = crowd.score(pl.DataFrame({"size": [999, 1, 3, 5]}))
    assert scores - scores[0] == pytest.approx([0, 0.5, 1.5, 2.5], abs=0.5)
