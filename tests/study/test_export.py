import numpy as np
import polars as pl
import pytest

import popl
from popl.preferences import UNKNOWN, read_items
from popl.study import AdaptiveStudy
from popl.study._responses import create_preferences, select_answers

TEXTS = [
    "=1+1 is a formula, not a reply.",
    '- A list, with "quotes"\n- and two lines',
    "نعم، بكل سرور.",
    "No, thank you.",
    "Yes, gladly, and as soon as you like.",
]


def answer_and_export(crowd, items, directory):
    with AdaptiveStudy(crowd, items, directory) as study:
        session = study.open_session(study.store.get_or_create_person())
        for choice in "left", "skip", "right", "tie", "right":
            session.answer(session.ticket, choice)
        return session.create_personal_model(crowd), study.export_tables()


def assert_round_trip(crowd, items, directory):
    personal_model, export = answer_and_export(crowd, items, directory)
    assert (export.answer_count, export.person_count, export.skipped_count) == (4, 1, 1)
    assert not any(path.stat().st_mode & 0o077 for path in directory.iterdir())
    prefs = popl.read_preferences(export.answers_path, items=export.items_path if export.needs_items else None)
    assert prefs.tie.tolist() == [False, False, True, False]
    assert prefs.people == 1
    np.testing.assert_allclose(crowd.personalize(prefs).score(items), personal_model.score(items), atol=1e-2)
    return prefs


@pytest.mark.parametrize("dropped", [[], ["item"], ["size", "rent", "garden", "area"]])
def test_exported_tables_are_valid_input_for_personalize_and_fit(crowd, items, directory, dropped):
    offered = items.drop(dropped)
    prefs = assert_round_trip(crowd, offered, directory)
    assert popl.fit(prefs, "bradley-terry").predict(prefs).shape == (4,)


def test_exported_integers_have_no_decimal_point(directory, tmp_path):
    (path := tmp_path / "items.csv").write_text(expected := "item,price,change\na,10,-2\nb,10.5,100\nc,20,0\n")
    with AdaptiveStudy(None, path, directory) as study:
        assert study.export_tables().items_path.read_text() == expected


def test_stored_answers_have_both_positions(crowd, items, directory):
    with AdaptiveStudy(crowd, items, directory) as study:
        session = study.open_session(study.store.get_or_create_person())
        for choice in "left", "skip", "right", "tie":
            session.answer(session.ticket, choice)
        prefs = create_preferences(select_answers(study.store.read_answers(), study.items), read_items(items))
    assert (prefs.side.tolist(), prefs.rejected_side.tolist()) == ([0, 1, UNKNOWN], [1, 0, UNKNOWN])


def test_the_chosen_item_is_the_one_on_the_chosen_side(crowd, items, directory):
    with AdaptiveStudy(crowd, items, directory) as study:
        session, expected = study.open_session(study.store.get_or_create_person()), []
        for choice, other in [("left", "right"), ("right", "left")] * 2:
            expected.append((getattr(session.question, choice), getattr(session.question, other)))
            session.answer(session.ticket, choice)
        assert pl.read_csv(study.export_tables().answers_path).select("chosen", "rejected").rows() == expected


@pytest.mark.parametrize("prompt", [None, "Will you come?", [{"role": "user", "content": "Will you come?"}]])
def test_texts_without_ids_round_trip_as_texts(directory, prompt):
    prompts = {} if prompt is None else {"prompt": [prompt] * len(TEXTS)}
    pairs = pl.DataFrame({"chosen": TEXTS, "rejected": TEXTS[1:] + TEXTS[:1], **prompts}).head(4)
    crowd = popl.fit(
        popl.read_preferences(pairs), encoder="sentence-transformers/all-MiniLM-L6-v2", size=30, generations=2
    )
    items = pl.DataFrame({"text": TEXTS, "score": range(len(TEXTS)), **prompts})
    prefs = assert_round_trip(crowd, items, directory)
    assert set(prefs.items.texts) <= set(TEXTS)
    assert prefs.items.attributes is None
    assert popl.fit(prefs, "bradley-terry").score(items).shape == (len(TEXTS),)


def test_pairs_and_votes_of_one_study_share_a_table(directory):
    for votes, choice in (True, "skip"), (False, "tie"):
        with AdaptiveStudy(None, ["tea", "coffee"], directory, votes=votes) as study:
            session = study.open_session(study.store.get_or_create_person("ann"))
            question = session.question
            session.answer(session.ticket, choice)
            header, vote, *pairs = study.export_tables().answers_path.read_text().splitlines()
    assert header == "annotator,chosen,rejected,tie,item,approved"
    assert vote in ("ann,,,,tea,pass", "ann,,,,coffee,pass")
    assert pairs == [f"ann,{question.left},{question.right},1,,"]
