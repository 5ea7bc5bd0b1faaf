import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import popl
from popl.support import model_file


def test_a_new_process_scores_identically(crowd, items, tmp_path):
    crowd.save(tmp_path / "crowd.popl")
    np.save(tmp_path / "items.npy", items)
    program = "import numpy, popl; print(popl.load('crowd.popl').score(numpy.load('items.npy'), by='fair').tolist())"
    output = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path)
    assert json.loads(output) == crowd.score(items, by="fair").tolist()
    assert popl.load(tmp_path / "crowd.popl").camps().summary == crowd.camps().summary


def test_a_version_1_file_opens():
    crowd = popl.load(Path(__file__).parent / "version_1.popl")
    assert crowd.score(["tea", "coffee", "cocoa"]) == pytest.approx([0.2575, -0.275, -1.4874], abs=1e-3)
    assert [round(camp.share, 1) for camp in crowd.camps()] == [0.6, 0.4]


def test_a_version_1_table_model_gives_the_same_mean_scores(tmp_path):
    items = pl.DataFrame(
        {"item": list("abcdef"), "price": np.arange(1.0, 7), "size": [3, 1, 4, 1, 5, 9], "kind": list("xyxyxy")}
    )
    pairs = popl.read_preferences(pl.DataFrame({"chosen": ["a", "b"], "rejected": ["f", "c"]}))
    popl.load(Path(__file__).parent / "version_1_table.popl").save(tmp_path / "again.popl")
    crowd = popl.load(tmp_path / "again.popl")
    assert crowd.score(items) == pytest.approx([4.3164, 2.1817, -3.1011, 0.0402, 1.8735, -5.3513], abs=1e-4)
    assert crowd.score(items.with_columns(pl.col("price") + 0.01))[:2] == pytest.approx([0.8497, 1.2661], abs=1e-4)
    # These two are Monte Carlo estimates. Version 1 left the variance around each member out of the fair score,
    # so the expected values are those of the version 2 formula, which includes it.
    assert crowd.score(items, by="fair") == pytest.approx([-6.35, -1.58, -6.2, -2.95, -4.38, -9.29], rel=0.1)
    assert crowd.predict(pairs) == pytest.approx([0.79905, 0.79079], abs=0.01)
    assert (crowd.personalize(pairs).predict(pairs) > 0.85).all()
    assert crowd.effects()["low"].is_null().all()
    assert len(crowd.camps(count=2)) == 2


def test_a_version_1_personal_model_gives_the_same_mean_scores_and_can_be_personalized():
    items = np.column_stack([np.arange(1.0, 7), [3, 1, 4, 1, 5, 9]])
    person, pairs = (
        popl.load(Path(__file__).parent / "version_1_person.popl"),
        popl.Preferences.from_arrays(items[:2], items[2:4]),
    )
    assert person.score(items) == pytest.approx([1.5029, 1.2350, 0.2795, 0.1492, -0.9438, -2.0368], abs=1e-4)
    assert person.predict(pairs) == pytest.approx([0.75749, 0.73319], abs=0.01)  # a Monte Carlo estimate
    assert person.personalize(pairs.take([0, 1] * 20)).score(items, by="fair").argmin() == 5


def test_curves_limits_and_intervals_round_trip(tmp_path):
    rng = np.random.default_rng(0)
    items = pl.DataFrame({"item": range(60), "price": np.append(rng.uniform(1, 9, 59), 1e5), "brand": list("abc") * 20})
    pairs = pl.DataFrame(
        {"annotator": np.arange(400) // 10}
        | dict(zip(("chosen", "rejected"), rng.integers(60, size=(2, 400)), strict=True))
    )
    prefs = popl.read_preferences(pairs, items=items)
    (crowd := popl.fit(prefs, size=100, generations=20)).save(tmp_path / "crowd.popl")
    loaded = popl.load(tmp_path / "crowd.popl")
    assert loaded.effects().equals(crowd.effects())
    assert loaded.people(prefs).table.equals(crowd.people(prefs).table)
    assert (loaded.score(items.drop("item"), by="fair") == crowd.score(items.drop("item"), by="fair")).all()
    stored_model = model_file.read_model(tmp_path / "crowd.popl")
    for name in "recipe.knots.0", "recipe.ends.0", "recipe.lines.0", "recipe.limits", "recipe.connected_set":
        model_file.write_model(
            tmp_path / "crowd.popl",
            replace(stored_model, arrays=stored_model.arrays | {name: stored_model.arrays[name][1:]}),
        )
        with pytest.raises(popl.InputError, match="damaged"):
            popl.load(tmp_path / "crowd.popl")


def test_model_without_item_ids_stores_no_training_items(crowd, prefs):
    training, reference_rows = crowd.recipe.encode(prefs.items).dense[:], crowd.recipe.reference_items.dense[:]
    assert np.abs(training[:, None] - reference_rows).max(axis=2).min() > 0.02
    assert np.cov(reference_rows.T) == pytest.approx(np.cov(training.T), abs=0.2)


def test_file_contains_no_annotator_or_group_ids(tmp_path):
    pairs = {
        "chosen": ["a", "b"] * 9,
        "rejected": ["b", "c"] * 9,
        "annotator": ["secret-1", "secret-2", "secret-3"] * 6,
    }
    popl.fit(popl.read_preferences(pl.DataFrame(pairs | {"group": "secret"}))).save(tmp_path / "crowd.popl")
    assert b"secret" not in (tmp_path / "crowd.popl").read_bytes()


@pytest.mark.parametrize(
    "corrupt", [lambda data: b"", lambda data: data[:40], lambda data: data[:-9], lambda data: data[:-9] + b"123456789"]
)
def test_a_damaged_file_is_refused(crowd, tmp_path, corrupt):
    path = tmp_path / "crowd.popl"
    crowd.save(path)
    path.write_bytes(corrupt(path.read_bytes()))
    with pytest.raises(popl.InputError, match=r"crowd\.popl is truncated"):
        popl.load(path)


def test_newer_format_version_raises_upgrade_error(crowd, tmp_path):
    crowd.save(tmp_path / "crowd.popl")
    model_file.write_model(
        tmp_path / "crowd.popl",
        replace(model_file.read_model(tmp_path / "crowd.popl"), version=model_file.FORMAT_VERSION + 1),
    )
    with pytest.raises(popl.InputError, match="Upgrade popl"):
        popl.load(tmp_path / "crowd.popl")


def test_inconsistent_array_shapes_raise_input_error(crowd, tmp_path):
    path = tmp_path / "crowd.popl"
    crowd.save(path)
    stored_model = model_file.read_model(path)
    names = [
        name for name in stored_model.arrays if name.startswith(("members.", "posterior.", "loadings.", "mean_draws."))
    ]
    names += ["clustering.embedding", "clustering.responsibilities", "recipe.dense", "recipe.centre"]
    for name in (name for name in names if stored_model.arrays[name].size):
        arrays = stored_model.arrays | {name: stored_model.arrays[name][1:]}
        model_file.write_model(path, model_file.StoredModel(stored_model.kind, stored_model.settings, arrays))
        with pytest.raises(popl.InputError, match="damaged"):
            popl.load(path)
    stored_model.settings["recipe"]["vector_width"] = 10**12
    model_file.write_model(path, stored_model)
    with pytest.raises(popl.InputError, match="damaged"):
        popl.load(path)
