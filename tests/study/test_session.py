import itertools

import numpy as np
import polars as pl
import pytest

import popl
from popl.study import AdaptiveStudy, _adaptive_session, _predictor


def open_session(study, name=None):
    return study.open_session(study.store.get_or_create_person(name))


def infer_rewards(session):
    return session._posterior.rewards


def choose_smaller(session, count):
    for _ in range(count):
        size = next(row for row in session.question.attributes if row.name == "size")
        choice = "tie" if not size.differs else "left" if float(size.left) < float(size.right) else "right"
        assert session.answer(session.ticket, choice)


def test_the_ranking_and_camp_follow_the_answers(crowd, items, directory):
    with AdaptiveStudy(crowd, items, directory) as study:
        session = open_session(study)
        assert items["size"][session.summary.ranking[0].row] > items["size"].median()
        choose_smaller(session, 6)
        summary = session.summary
    assert all(items["size"][favourite.row] < items["size"].median() for favourite in summary.ranking)
    nearest = max(summary.camps, key=lambda camp: camp.chance)
    assert nearest.chance > 0.9
    assert nearest.crowd_share == pytest.approx(0.4, abs=0.1)


@pytest.mark.parametrize("count", [5, 60])
def test_the_online_posterior_is_close_to_personalize(crowd, items, directory, count):
    with AdaptiveStudy(crowd, items, directory) as study:
        session = open_session(study)
        choose_smaller(session, count)
        assert np.corrcoef(infer_rewards(session), session.create_personal_model(crowd).score(items))[0, 1] > 0.95


def test_cached_rewards_change_neither_the_posterior_nor_its_covariance(crowd, items, directory, monkeypatch):
    def compute_moments():
        with AdaptiveStudy(crowd, items, directory) as study:
            choose_smaller(session := open_session(study), 30 - session.answer_count)
            rows, rng = np.arange(len(items)), np.random.default_rng(0)
            return infer_rewards(session), study.snapshot.predictor.sample_deviations(session._posterior, rows, rng)

    expected = compute_moments()
    monkeypatch.setattr(_predictor, "_MAX_CACHED_REWARD_COUNT", 0)
    np.testing.assert_allclose(np.column_stack(compute_moments()), np.column_stack(expected), atol=1e-3)


def test_every_pair_is_asked_once_in_random_order(crowd, items, directory):
    with AdaptiveStudy(crowd, items.head(9), directory) as study:
        session, choices = open_session(study), itertools.cycle(["left", "skip", "tie", "right"])
        while session.question:
            session.answer(session.ticket, next(choices))
        assert not session.answer(session.ticket, "left")
    assert sorted(tuple(sorted(response[:2])) for response in session.responses) == list(
        itertools.combinations(range(9), 2)
    )
    assert {response.left < response.right for response in session.responses} == {True, False}


def test_a_session_ends_at_the_maximum_response_count(crowd, items, directory, monkeypatch):
    monkeypatch.setattr(_adaptive_session, "MAX_RESPONSE_COUNT", 2)
    with AdaptiveStudy(crowd, items, directory) as study:
        session = open_session(study)
        choose_smaller(session, 2)
        assert session.question is None


def test_undo_restores_the_question_and_the_model(crowd, items, directory):
    with AdaptiveStudy(crowd, items, directory) as study:
        session = open_session(study)
        assert not session.undo(session.ticket)
        choose_smaller(session, 2)
        question, scores = session.question, infer_rewards(session)
        session.answer(session.ticket, "left")
        ticket = session.ticket
        assert session.undo(ticket)
        assert not session.undo(ticket)
        assert (session.question, session.answer_count) == (question, 2)
        assert np.array_equal(infer_rewards(session), scores)


def test_two_sessions_of_one_person_count_an_answer_once(crowd, items, directory):
    with AdaptiveStudy(crowd, items, directory) as one, AdaptiveStudy(crowd, items, directory) as two:
        first, second = open_session(one), open_session(two)
        ticket = first.ticket
        assert first.answer(ticket, "left")
        assert not second.answer(ticket, "right")
        assert second.question == first.question
        assert two.store.read_answers()["choice"].to_list() == ["left"]
        assert open_session(two, "someone else").answer_count == 0


@pytest.mark.parametrize("change", ["reordered", "fewer", "no ids"])
def test_answers_stay_with_their_items_in_a_changed_file(crowd, items, directory, change):
    before = items.drop("item") if change == "no ids" else items
    with AdaptiveStudy(crowd, before, directory) as study:
        session = open_session(study)
        choose_smaller(session, 4)
        scores, question = session.create_personal_model(crowd).score(items), session.question
    after = before.reverse().select(reversed(before.columns))
    if change == "fewer":
        after = after.filter(pl.col("item") != items["item"][session.responses[0].left])
    with AdaptiveStudy(crowd, after, directory) as study:
        resumed = open_session(study)
        assert resumed.answer_count == 4
        assert study.items.offered[list(resumed.pair)].all()
        assert change == "fewer" or set(resumed.question.attributes) == set(question.attributes)
        np.testing.assert_allclose(resumed.create_personal_model(crowd).score(items), scores, atol=1e-3)


@pytest.mark.parametrize(
    ("changed", "cause"),
    [({"rent": pl.col("rent") + 1}, "described differently"), ({"view": pl.lit("sea")}, "other columns")],
)
def test_answers_about_other_items_are_refused_and_kept(crowd, items, directory, changed, cause):
    with AdaptiveStudy(crowd, items, directory) as study:
        choose_smaller(open_session(study), 1)
    with pytest.raises(popl.InputError, match=cause):
        AdaptiveStudy(crowd, items.with_columns(**changed), directory)
    with AdaptiveStudy(crowd, items, directory) as study:
        assert open_session(study).answer_count == 1


def test_a_personal_model_does_not_learn_its_own_answers_twice(crowd, items, directory):
    with AdaptiveStudy(crowd, items, directory) as study:
        session = open_session(study)
        choose_smaller(session, 3)
        personal_model = session.create_personal_model(crowd)
    with AdaptiveStudy(personal_model, items, directory) as study:
        assert np.array_equal(
            open_session(study).create_personal_model(personal_model).score(items), personal_model.score(items)
        )


def test_only_items_with_one_prompt_are_compared(crowd, items, directory):
    prompted = items.head(4).with_columns(text=pl.col("item"), prompt=pl.Series(["A", "B", "A", "B"]))
    with AdaptiveStudy(crowd, prompted, directory) as study:
        session = open_session(study)
        while session.question:
            assert session.question.prompt[0]["content"] == prompted["prompt"][session.pair[1]]
            session.answer(session.ticket, "left")
    assert sorted(sorted(response[:2]) for response in session.responses) == [[0, 2], [1, 3]]


def test_cards_show_text_columns_and_hide_scores_ids_and_ignored_columns(crowd, items, directory):
    words = {name: name + " " + pl.col("item") for name in ("Title", "view", "owner_id", "remark")}
    table, labels = items.with_columns(**words, score=pl.lit("4.5")), {"Size": "Square metres"}
    with AdaptiveStudy(crowd, table, directory, columns={"ignore": ["remark"]}, labels=labels) as study:
        question = open_session(study).question
    assert [row.name for row in question.attributes] == ["Square metres", "rent", "garden", "area", "view"]
    assert question.attributes[-1].left.removeprefix("view") == question.left.removeprefix("Title")


def test_a_column_that_the_fit_ignored_is_hidden_and_earlier_answers_still_count(items, directory):
    table = items.with_columns(remark="Owner of " + pl.col("item"))
    pairs = {"chosen": items["item"][:9], "rejected": items["item"][9:18]}
    full_model, reduced_model = (
        popl.fit(popl.read_preferences(pairs, table, columns=columns)) for columns in ({}, {"ignore": "remark"})
    )
    for model, is_shown in (full_model, True), (reduced_model, False):
        with AdaptiveStudy(model, table, directory) as study:
            session = open_session(study)
            assert ("remark" in [row.name for row in session.question.attributes]) == is_shown
            session.answer(session.ticket, "left")
            assert (len(study.items), len(session.create_personal_model(model).answered)) == (len(items), 2 - is_shown)


def test_numbers_are_shown_as_typed_and_flags_that_neither_has_are_left_out(directory, tmp_path):
    (tmp_path / "cars.csv").write_text('item,price,rate,a,b,c,d\nx,"$708,000",8%,1,0,0,1\ny,"$95,500",7.5%,0,0,0,1\n')
    with AdaptiveStudy(None, tmp_path / "cars.csv", directory) as study:
        shown = {row.name: {row.left, row.right} for row in open_session(study).question.attributes}
    assert shown == {"price": {"$708,000", "$95,500"}, "rate": {"8%", "7.5%"}, "a": {"yes", "no"}, "d": {"yes"}}


@pytest.mark.parametrize("direction", [1, -1])
def test_a_persons_own_answers_connect_names(directory, direction):
    cities = ["Oslo", "Lima", "Pune", "Kyiv", "Doha", "Riga"]
    crowd = popl.fit(popl.read_preferences({"chosen": ["Riga"], "rejected": ["Oslo"]}, {"item": cities}))
    with AdaptiveStudy(crowd, cities, directory) as study:
        session = open_session(study)
        assert not session.summary.ranking
        while session.pair:
            session.answer(session.ticket, "left" if (session.pair[0] - session.pair[1]) * direction < 0 else "right")
        assert [item.label for item in session.summary.ranking] == cities[::direction][:5]
        assert not session.create_personal_model(crowd).recipe.connected_sets(cities).any()


def test_no_item_appears_in_most_of_a_persons_questions(crowd, items, directory):
    with AdaptiveStudy(crowd, items, directory) as study:
        session = open_session(study)
        choose_smaller(session, 29)
    assert np.bincount(np.ravel([response[:2] for response in session.responses])).max() <= 8


@pytest.mark.parametrize(("rows", "cause"), [(1, "no two items"), (3, "different rows for item 'same'")])
def test_unusable_items_are_refused_before_anything_is_written(crowd, items, directory, rows, cause):
    with pytest.raises(popl.InputError, match=cause):
        AdaptiveStudy(crowd, items.head(rows).with_columns(item=pl.lit("same")), directory)
    assert not directory.exists()
