"""Files of format version 2, against the values that the release that wrote them computes."""

import json
from hashlib import sha256
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import popl
from popl.support.model_file import FORMAT_VERSION, read_model

FIXTURE_DIRECTORY = Path(__file__).parent / "version_2"
EXPECTED = json.loads((FIXTURE_DIRECTORY / "expected.json").read_text())
ITEMS, ANSWERS = pl.DataFrame(EXPECTED["items"]), pl.DataFrame(EXPECTED["answers"])
POPULATION_NAMES, PEOPLE_NAMES = ["crowd", "camp", "person", "paper"], ["people", "spread_people"]


def read_answers(rows):
    return popl.read_preferences(rows, ITEMS)


def assert_same_effects(actual, expected):
    """Importances are left out, since version 3 defines them differently."""
    assert actual["attribute", "level"].rows() == list(zip(expected["attribute"], expected["level"], strict=True))
    assert actual["effect"].to_list() == pytest.approx(expected["effect"], abs=1e-4)
    for column in "low", "high":
        assert actual[column].to_list() == pytest.approx(expected[column], abs=0.005)


@pytest.fixture(params=["opened", "saved again"])
def load_fixture(request, tmp_path):
    def load(name):
        path = FIXTURE_DIRECTORY / f"{name}.popl"
        assert read_model(path).version == 2
        if request.param == "saved again":
            popl.load(path).save(path := tmp_path / path.name)
            assert read_model(path).version == FORMAT_VERSION
        return popl.load(path)

    return load


@pytest.mark.parametrize("name", POPULATION_NAMES)
def test_mean_scores_camp_shares_and_intervals_are_the_same(load_fixture, name):
    model, expected = load_fixture(name), EXPECTED[name]
    assert model.score(ITEMS) == pytest.approx(expected["scores"], abs=1e-4)
    assert model.camps().verdict == expected["verdict"]
    assert [camp.share for camp in model.camps()] == pytest.approx(expected["shares"], abs=1e-4)
    assert_same_effects(model.effects(), expected["effects"])
    arrays = read_model(FIXTURE_DIRECTORY / f"{name}.popl").arrays
    assert model.fingerprint == sha256(arrays["coordinates"].tobytes() + arrays["weights"].tobytes()).hexdigest()[:12]
    assert model.diagnostics.is_empty()
    assert len(model.ranking()) == len(ITEMS)


@pytest.mark.parametrize("name", POPULATION_NAMES)
def test_monte_carlo_estimates_are_close(load_fixture, name):
    model, expected = load_fixture(name), EXPECTED[name]
    assert model.predict(read_answers(ANSWERS[:20])) == pytest.approx(expected["predictions"], abs=0.01)
    assert model.score(ITEMS, by="fair") == pytest.approx(expected["fair_scores"], abs=0.3)
    assert model.effects()["spread"].to_list() == pytest.approx(expected["effects"]["spread"], rel=0.1)


def test_camps_have_the_same_effects_with_recomputed_intervals(load_fixture):
    """Version 3 assigns the people of each stored draw to camps with a different classifier."""
    actual, expected = load_fixture("crowd").camps().effects(), pl.DataFrame(EXPECTED["crowd"]["camp_effects"])
    assert actual["effect"].to_numpy() == pytest.approx(expected["effect"].to_numpy(), abs=1e-4)
    ratios = ((actual["high"] - actual["low"]) / (expected["high"] - expected["low"])).drop_nans()
    assert ratios.median() == pytest.approx(1, abs=0.15)
    assert ratios.is_between(0.5, 2).all()


@pytest.mark.parametrize("name", POPULATION_NAMES)
def test_a_model_can_be_personalized_and_saved(load_fixture, name, tmp_path):
    model, answers = load_fixture(name), read_answers(ANSWERS.filter(annotator=3))
    (person := model.personalize(answers)).save(tmp_path / "me.popl")
    assert np.log(person.predict(answers)).mean() > np.log(model.predict(answers)).mean()
    assert (popl.load(tmp_path / "me.popl").score(ITEMS) == person.score(ITEMS)).all()
    assert len(model.people(read_answers(ANSWERS)).utilities()) == 4


def test_a_new_name_has_the_variance_of_the_other_items(load_fixture, tmp_path):
    original, names = load_fixture("names"), list(map(str, range(8)))
    original.with_names(["new"]).save(tmp_path / "extended.popl")
    crowd = popl.load(tmp_path / "extended.popl")
    assert crowd.score([*names, "new"]) == pytest.approx([*original.score(names), 0], abs=1e-4)
    expected_sd = np.sqrt(original.rewards(names).var(axis=0) @ original.weights)
    assert np.sqrt(np.cov(crowd.rewards(["new"])[0], aweights=crowd.weights)) == pytest.approx(expected_sd, rel=0.2)
    for model in crowd, crowd.camps()[0].population:
        table = model.ranking([*names, "new"]).sort("row")
        assert (table["high"] - table["low"])[-1] / 3.92 == pytest.approx(table["score"][:-1].std(), rel=0.5)


def test_a_crowd_can_be_a_warm_start(load_fixture):
    rng, original = np.random.default_rng(0), load_fixture("crowd")
    rows = pl.concat([ANSWERS.with_columns(pl.col("annotator") + 4 * copy) for copy in range(23)])
    crowd = popl.fit(read_answers(rows[rng.permutation(len(rows))]), start=original, generations=20)
    assert np.log(crowd.predict(read_answers(ANSWERS))).mean() > np.log(original.predict(read_answers(ANSWERS))).mean()


@pytest.mark.parametrize("name", PEOPLE_NAMES)
def test_people_have_the_same_scores_and_table(load_fixture, name):
    people, expected = load_fixture(name), EXPECTED[name]
    np.testing.assert_allclose(people.score(ITEMS), expected["scores"], atol=1e-4)
    assert people[people.annotators[2]].score(ITEMS) == pytest.approx(expected["scores"][2], abs=1e-4)
    assert people.table.drop("careless").equals(pl.DataFrame(expected["table"]).drop("careless"))
    assert people.table["careless"].to_list() == pytest.approx(expected["table"]["careless"], abs=1e-4)


@pytest.mark.parametrize("name", PEOPLE_NAMES)
def test_people_can_be_updated_and_saved(load_fixture, name, tmp_path):
    people = load_fixture(name)
    rows = pl.DataFrame({"annotator": [people.annotators[0]] * 20 + ["new"] * 20, "chosen": 7, "rejected": 2})
    people.update(read_answers(rows)).save(tmp_path / "updated.popl")
    updated = popl.load(tmp_path / "updated.popl")
    assert updated.table["answers"].to_list() == [40, 20, 20, 20, 20]
    np.testing.assert_allclose(updated.score(ITEMS)[1:4], people.score(ITEMS)[1:], atol=1e-4)
    margins, earlier_margins = (np.subtract(*group.score(ITEMS[[7, 2]]).T) for group in (updated, people))
    assert margins[0] > earlier_margins[0]
    assert margins[4] > 0


def test_the_tested_levels_are_recovered_from_the_stored_items(load_fixture):
    crowd = load_fixture("crowd")
    for attribute in crowd.recipe.tested_levels:
        assert attribute.labels == sorted(ITEMS[attribute.name].unique())
    assert len(crowd.optimize_product(ITEMS[:2], "share", count=2)) == 2
