"""What a study claims to the organiser and to a respondent. tests/study/web/test_results.py has the page."""

import json

import numpy as np
import polars as pl
from simulated_studies import IDEAS, OPPOSED_CAMPS, approve_draft, refit_study, simulate_respondents

from popl.study import AdaptiveStudy


def test_an_item_that_leads_by_its_attributes_alone_is_not_the_pick(directory):
    sizes = np.append(np.arange(99) % 10, 12)
    with AdaptiveStudy(None, pl.DataFrame({"item": np.arange(100), "size": sizes}), directory) as study:
        study.snapshot.selector.show_counts[-1] = 10**6  # keeps the largest item from being asked
        simulate_respondents(study, np.tile(sizes, (20, 1)))
        results = refit_study(study)
    assert study.snapshot.predictor.pick_probabilities[-1] >= 0.9
    assert results["fair_pick"]["item"]["detail"] == "size 9"
    assert [item["label"] for item in results["unasked"]["items"]] == ["Item 99"]
    assert "Item 99" not in json.dumps(results | {"unasked": None})


def test_common_ground_on_the_page_is_accepted_by_each_of_five_camps(directory):
    utilities = np.random.default_rng(0).normal(1, 1.5, (5, 20))
    utilities[:, 0] = 4
    with AdaptiveStudy(None, IDEAS, directory, votes=True) as study:
        simulate_respondents(study, np.tile(utilities, (20, 1)), 15)
        rows = [IDEAS.index(item["label"]) for item in refit_study(study)["common_ground"]["items"]]
    assert 0 in rows
    assert utilities[:, rows].min() > 0


def test_texts_with_several_prompts_have_no_pick(directory):
    items = pl.DataFrame({"text": IDEAS[:6], "prompt": ["first", "second"] * 3})
    with AdaptiveStudy(None, items, directory) as study:
        simulate_respondents(study, np.tile([4, 0, 0, 0, 0, 0], (20, 1)), 5)
        assert refit_study(study)["fair_pick"] is None


def test_a_first_respondents_favourites_are_items_that_they_chose(directory):
    with AdaptiveStudy(None, IDEAS, directory) as study:
        (session,) = simulate_respondents(study, OPPOSED_CAMPS[:1], 2)
        refit_study(study)
        session.refresh()
    chosen_rows = {left if choice == "left" else right for left, right, choice in session.responses}
    assert {favourite.row for favourite in session.summary.ranking} == chosen_rows
    assert [favourite.crowd_rank for favourite in session.summary.ranking] == [None, None]


def test_a_voter_who_only_said_no_has_no_favourites(directory):
    with AdaptiveStudy(None, IDEAS, directory, votes=True) as study:
        (session,) = simulate_respondents(study, np.full((1, 20), -20), 6)
        refit_study(study)
        session.refresh()
    assert session.summary.ranking == []


def test_favourites_leave_out_unasked_ideas_and_keep_the_machine_written_mark(directory):
    with AdaptiveStudy(None, IDEAS[:3], directory) as study:
        approve_draft(study, "drafted idea")
        simulate_respondents(study, np.array([[-4, -4, 4, 6], [6, 4, -4, -4]]).repeat([30, 20], axis=0), 6)
        approve_draft(study, "unasked idea")
        results = refit_study(study)
        summary = study.open_session(study.store.get_or_create_person()).summary
    assert "unasked idea" not in str([summary, results["groups"]])
    assert [camp.favourite for camp in summary.camps] == ["drafted idea (machine-written)", "idea 0"]
