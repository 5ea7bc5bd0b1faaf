"""Moderation changes what counts and what is asked, and never a stored answer."""

import random
from contextlib import suppress

import numpy as np
import polars as pl
import pytest

import popl
from popl.study import AdaptiveStudy
from popl.study._fitting import FitWorker
from popl.study._listings import list_items, tabulate_respondents

IDEAS = ["Busses", "More buses", "Trees", "Pools"]


def open_session(study, name):
    return study.open_session(study.store.get_or_create_person(name))


def answer_all(study, name, choice="left"):
    session, questions = open_session(study, name), []
    while question := session.question:
        questions.append({question.left, question.right} - {""})
        assert session.answer(session.ticket, choice)
    return questions


def get_rows(study, query=""):
    return {row["original_wording"]: row for row in list_items(study, query, slice(None))[0]}


def find_id(study, wording):
    return get_rows(study)[wording]["id"]


def read_export(study):
    export = study.export_tables()
    return pl.read_csv(export.answers_path, infer_schema=False), pl.read_csv(export.items_path), export


def add_suggestion(study, text, status="approved"):
    study.store.add_suggestion(study.store.get_or_create_person("author"), text)
    suggestion_id = study.store.get_suggestions()[-1].id
    study.set_suggestion_status(suggestion_id, status)
    return suggestion_id


@pytest.fixture
def study(directory):
    with AdaptiveStudy(None, IDEAS, directory) as study:
        answer_all(study, "first")
        yield study


def test_a_corrected_item_keeps_its_answers(study):
    study.set_wording(find_id(study, "Busses"), "Buses")
    answers, items, _ = read_export(study)
    assert items["item"].to_list() == ["Buses", *IDEAS[1:]]
    assert [*answers["chosen"], *answers["rejected"]].count("Buses") == 3
    assert answer_all(study, "first") == []
    assert set().union(*answer_all(study, "second")) == set(items["item"])
    assert list(get_rows(study, "BUSES")) == ["Busses", "More buses"]


@pytest.mark.parametrize("has_ids", [False, True])
def test_correcting_the_items_file_too_keeps_the_answers(directory, has_ids):
    def create_items(first):
        texts = [first, "Plant more trees.", "Open a pool."]
        return {"item": ["a", "b", "c"], "text": texts} if has_ids else texts

    with AdaptiveStudy(None, create_items("Run more busses."), directory) as study:
        answer_all(study, "first")
        study.set_wording(find_id(study, "Run more busses."), "Run more buses.")
        expected = read_export(study)[:2]
    with AdaptiveStudy(None, create_items("Run more buses."), directory) as study:
        assert all(before.equals(after) for before, after in zip(expected, read_export(study), strict=False))
        assert answer_all(study, "first") == []


def test_a_given_model_still_scores_a_corrected_name(directory):
    crowd = popl.fit(popl.read_preferences({"chosen": IDEAS[:3], "rejected": IDEAS[1:]}))
    with AdaptiveStudy(crowd, IDEAS, directory) as study:
        study.set_wording(find_id(study, "Busses"), "Buses")
        assert "Buses" in set().union(*answer_all(study, "first"))
        assert len(open_session(study, "first").create_personal_model(crowd).answered) == 6


def test_merged_items_pool_their_answers(study):
    study.set_merge_target(find_id(study, "Busses"), find_id(study, "More buses"))
    answers, items, export = read_export(study)
    assert items["item"].to_list() == IDEAS[1:]
    assert [*answers["chosen"], *answers["rejected"]].count("More buses") == 4
    assert (export.answer_count, export.moderated_count) == (5, 1)
    assert get_rows(study)["Busses"]["merged_into"]["label"] == "More buses"
    assert len(answer_all(study, "second")) == 3


def test_a_person_has_one_vote_on_merged_items(directory):
    with AdaptiveStudy(None, IDEAS, directory, votes=True) as study:
        session = open_session(study, "first")
        while question := session.question:
            session.answer(session.ticket, {"Busses": "right", "More buses": "skip"}.get(question.left, "left"))
        study.set_merge_target(find_id(study, "Busses"), find_id(study, "More buses"))
        answers = read_export(study)[0]
    assert sorted(answers.select("item", "approved").rows()) == [("More buses", "0"), ("Pools", "1"), ("Trees", "1")]


def test_a_withdrawn_item_leaves_open_questions_and_the_model(study):
    session = open_session(study, "second")
    withdrawn, ticket = session.question.left, session.ticket
    study.set_withdrawn(find_id(study, withdrawn), True)
    assert not open_session(study, "second").answer(ticket, "left")
    assert withdrawn not in set().union(*answer_all(study, "second"))
    refit = FitWorker(study.store.directory, study.dataset, study.settings, saves_model=True).refit()
    assert withdrawn not in str(refit.analysis.results)
    assert set(popl.load(study.store.directory / "crowd.popl").ranking()["item"]) == set(IDEAS) - {withdrawn}


def test_a_decision_can_be_reversed(study):
    suggestion_id = add_suggestion(study, "An insult")
    answer_all(study, "first")
    approved = read_export(study)
    for status in "declined", "waiting":
        study.set_suggestion_status(suggestion_id, status)
        answers, items, export = read_export(study)
        assert "An insult" not in answers.write_csv() + items.write_csv()
        assert (export.answer_count, export.moderated_count) == (6, 4)
    study.set_suggestion_status(suggestion_id, "approved")
    assert read_export(study)[0].equals(approved[0])


def test_an_excluded_person_is_listed_but_does_not_count(study, monkeypatch):
    times = iter([100, 102, 104, 106, 108, 500])
    with monkeypatch.context() as patch:
        patch.setattr("popl.study._store.time", type("Clock", (), {"time": lambda: next(times)}))
        answer_all(study, "second")
    study.set_excluded("second", True)
    assert read_export(study)[0]["annotator"].unique().to_list() == ["first"]
    refit = FitWorker(study.store.directory, study.dataset, study.settings, saves_model=True).refit()
    first, second = tabulate_respondents(study, refit.careless_probabilities).to_dicts()
    assert 0 <= first["careless"] <= 1
    expected = {"answers": 6, "started_at": 100, "seconds_per_answer": 2, "careless": None, "excluded": True}
    assert second == {"name": "second"} | expected
    study.set_excluded("first", True)
    assert FitWorker(study.store.directory, study.dataset, study.settings, saves_model=True).refit() is None
    assert not (study.store.directory / "crowd.popl").exists()


def test_show_counts_follow_merges_and_exclusions(study):
    answer_all(study, "second", "skip")
    study.set_merge_target(find_id(study, "Busses"), find_id(study, "More buses"))
    assert study.snapshot.selector.show_counts.tolist() == [12, 6, 6]
    study.set_excluded("first", True)
    assert study.snapshot.selector.show_counts.tolist() == [6, 3, 3]


def test_impossible_actions_are_refused_and_not_stored(study):
    first, second, third, _ = (find_id(study, idea) for idea in IDEAS)
    study.set_merge_target(first, second)
    study.set_withdrawn(third, True)
    for action, cause in [
        (lambda: study.set_wording(first, "TREES"), "Merge the two"),
        (lambda: study.set_merge_target(second, first), "into itself"),
        (lambda: study.set_merge_target(second, third), "still asked"),
        (lambda: study.set_withdrawn(second, True), "no question to ask"),
        (lambda: study.set_withdrawn("0", True), "no item with id '0'"),
        (lambda: study.set_excluded("nobody", True), "no respondent"),
        (lambda: study.set_suggestion_status(7, "approved"), "no suggestion"),
    ]:
        with pytest.raises(popl.InputError, match=cause):
            action()
    assert study.store.count_actions() == 2


@pytest.mark.parametrize("votes", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_any_actions_survive_a_restart_and_can_be_reversed(directory, seed, votes):
    rng, ideas = random.Random(seed), [f"idea {number}" for number in range(6)]
    with AdaptiveStudy(None, ideas, directory, votes=votes) as study:
        suggestion_id = add_suggestion(study, "idea 6")
        for name in "abc":
            answer_all(study, name, rng.choice(["left", "right"]))
        stored, original = study.store.read_answers().rows(), read_export(study)
        ids = [row["id"] for row in get_rows(study).values()]
        for step in range(25):
            action, *arguments = rng.choice(
                [
                    (study.set_wording, rng.choice(ids), rng.choice([f"wording {step}", None])),
                    (study.set_merge_target, rng.choice(ids), rng.choice([*ids, None])),
                    (study.set_withdrawn, rng.choice(ids), rng.random() < 0.5),
                    (study.set_excluded, rng.choice("ab"), rng.random() < 0.5),
                    (study.set_suggestion_status, suggestion_id, rng.choice(["approved", "declined"])),
                ]
            )
            with suppress(popl.InputError):
                action(*arguments)
            answers, items, export = read_export(study)
            assert export.answer_count + export.moderated_count == len(stored)
            assert set(np.ravel(answers.drop("annotator", "tie", "approved", strict=False))) == set(items["item"])
    with AdaptiveStudy(None, ideas, directory) as study:
        assert read_export(study)[0].equals(answers)
        assert study.store.read_answers().rows() == stored
        for item_id in ids:  # withdrawals first, since separating and approving can then never leave no question
            with suppress(popl.InputError):
                study.set_withdrawn(item_id, False)
        study.set_suggestion_status(suggestion_id, "approved")
        for item_id in ids:
            study.set_withdrawn(item_id, False)
            study.set_merge_target(item_id, None)
            study.set_wording(item_id, None)
        for name in "ab":
            study.set_excluded(name, False)
        assert all(before.equals(after) for before, after in zip(original[:2], read_export(study), strict=False))
