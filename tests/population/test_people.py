import stat

import numpy as np
import polars as pl
import pytest

import popl
from popl.evaluation.simulated import SimulatedCrowd
from popl.support.model_file import read_model, write_model


def simulate_answers(kind, rng, person_count=40, answer_count=14):
    """Two camps' answers about wide arrays, a table with a category, or bare names."""
    numbers, colours = rng.normal(size=(60, 150 if kind == "arrays" else 3)), rng.integers(3, size=60)
    utilities = numbers[:, :3] @ rng.normal(size=(3, 2)) + rng.normal(size=(3, 2))[colours]
    annotators, pairs = (
        np.arange(person_count).repeat(answer_count),
        rng.integers(60, size=(2, person_count * answer_count)),
    )
    chosen, rejected = np.where(
        utilities[pairs[0], annotators % 2] - utilities[pairs[1], annotators % 2] > rng.logistic(size=len(annotators)),
        pairs,
        pairs[::-1],
    )
    if kind == "arrays":
        return popl.Preferences.from_arrays(
            numbers[chosen], numbers[rejected], annotators, tie=rng.random(len(annotators)) < 0.05
        ), numbers
    table = pl.from_numpy(numbers, ["a", "b", "c"]).with_columns(
        item=np.arange(60), colour=np.array(list("rgb"))[colours]
    )
    rows = {"chosen": chosen, "rejected": rejected, "annotator": annotators}
    if kind == "table":
        return popl.read_preferences(rows, items=table), table
    return popl.read_preferences(rows), list(range(60))


@pytest.fixture(scope="module", params=["arrays", "table", "names"])
def fitted_case(request):
    prefs, items = simulate_answers(request.param, np.random.default_rng(0))
    return popl.fit(prefs, size=400, generations=20), prefs, items


def compute_relative_error(first, second):
    return np.linalg.norm(first - second) / np.linalg.norm(second)


def test_batch_scores_approximate_individual_personalization(fitted_case):
    crowd, prefs, items = fitted_case
    people = crowd.people(prefs.take(np.random.default_rng(0).random(len(prefs)) < 0.8))
    individual_scores = np.array([people[name].score(items) for name in people.annotators])
    assert (
        compute_relative_error(people.score(items), individual_scores)
        < 0.2
        < compute_relative_error(crowd.score(items), individual_scores)
    )


def test_scores_of_many_items_equal_those_of_two(fitted_case):
    crowd, prefs, items = fitted_case
    people = crowd.people(prefs)
    assert people.score(items)[:, :2] == pytest.approx(people.score(items[:2]), abs=1e-4)


def test_people_round_trip_through_owner_only_file(fitted_case, tmp_path):
    crowd, prefs, items = fitted_case
    (people := crowd.people(prefs)).save(path := tmp_path / "people.popl")
    loaded = popl.load(path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert loaded.table.equals(people.table)
    assert compute_relative_error(loaded.score(items), people.score(items)) < 1e-3
    assert compute_relative_error(loaded[7].score(items), people.score(items)[people.find_indices([7])[0]]) < 0.01


def test_update_changes_only_annotators_with_new_answers(fitted_case, tmp_path):
    crowd, prefs, items = fitted_case
    names = prefs.annotator_ids.gather(prefs.annotator).cast(int).to_numpy()
    is_new_answer = ((names % 5 == 1) & (np.arange(len(prefs)) % 2 == 0)) | (names == 4)
    crowd.people(prefs.take(~is_new_answer)).save(tmp_path / "people.popl")
    before, all_people = popl.load(tmp_path / "people.popl"), crowd.people(prefs)
    after = before.update(prefs.take(is_new_answer))
    assert after.annotators.to_list() == [*before.annotators, "4"]
    assert after.table.sort("annotator")["answers"].equals(all_people.table.sort("annotator")["answers"])
    is_updated = before.annotators.cast(int).to_numpy() % 5 == 1
    assert np.allclose(after.score(items)[:-1][~is_updated], before.score(items)[~is_updated], atol=1e-4)
    expected = all_people.score(items)[all_people.find_indices(before.annotators)][is_updated]
    assert (
        compute_relative_error(after.score(items)[:-1][is_updated], expected)
        < compute_relative_error(before.score(items)[is_updated], expected) / 4
    )


def test_score_each_uses_annotator_head_or_crowd_mean(crowd, prefs, items):
    people = crowd.people(prefs)
    scores = people.score_each(items[:3], [people.annotators[5], "nobody", people.annotators[0]])
    assert scores == pytest.approx(
        [people.score(items)[5, 0], crowd.score(items)[1], people.score(items)[0, 2]], abs=1e-4
    )
    assert np.allclose(np.diff(people.heads() @ items.T), np.diff(people.score(items)), atol=1e-3)
    assert np.allclose(np.diff(crowd.heads() @ items.T), np.diff(crowd.rewards(items).T), atol=1e-3)


def test_record_of_20_answers_and_384_features_is_under_4_kb(tmp_path):
    rng = np.random.default_rng(0)
    prefs = SimulatedCrowd.draw([1], rng, people=100, features=384).sample_answers(20, rng)
    (crowd := popl.fit(prefs, size=100, generations=4)).save(tmp_path / "crowd.popl")
    crowd.people(prefs).save(tmp_path / "people.popl")
    assert (tmp_path / "people.popl").stat().st_size - (tmp_path / "crowd.popl").stat().st_size < 100 * 4000


def test_batch_scores_match_with_many_answers_and_without_residual_prior(people, crowd, items):
    long_answers = people.sample_answers(300, np.random.default_rng(0)).take(slice(600))
    for model in crowd, popl.fit(long_answers, "paper", size=50, generations=5):
        fitted_people = model.people(long_answers)
        assert (
            compute_relative_error(
                fitted_people.score(items)[1], fitted_people[fitted_people.annotators[1]].score(items)
            )
            < 1e-3
        )


@pytest.mark.parametrize("part", ["choice_starts", "beaten", "rows", "places", "person_starts"])
def test_inconsistent_people_arrays_raise_input_error(crowd, prefs, part, tmp_path):
    crowd.people(prefs).save(path := tmp_path / "people.popl")
    stored = read_model(path)
    stored.arrays[f"people.{part}"] = stored.arrays[f"people.{part}"][1:]
    write_model(path, stored)
    with pytest.raises(popl.InputError, match="is damaged"):
        popl.load(path)
