"""The claims on the organiser's page, from real fits of simulated respondents."""

import numpy as np
import pytest
from playwright.sync_api import expect
from simulated_studies import IDEAS, OPPOSED_CAMPS, approve_draft, refit_study, simulate_respondents

from popl.study import RefitScheduler

TWO_CAMPS = OPPOSED_CAMPS[np.arange(60) % 3 // 2]
ONE_CAMP = np.tile([*np.linspace(-3, 0, 16), 8, 8, 8, 8], (40, 1))


@pytest.fixture
def start_study(start_server, page, monkeypatch):
    """Returns a study, and a function that refits it in this process and opens the organiser's page."""

    def create_study(items=IDEAS, *, votes=False):
        address, study = start_server(items, crowd=None, options={"votes": votes})

        def open_results():
            monkeypatch.setattr(RefitScheduler, "results", refit_study(study))
            page.goto(f"{address}/organiser#secret")

        return study, open_results

    return create_study


def get_row_cells(page, label):
    return page.locator("#leaderboard tbody tr").filter(has=page.get_by_text(label, exact=True)).locator("td")


def test_a_drafted_pick_is_marked_and_a_new_idea_has_no_figures(start_study, page, assert_accessible):
    study, open_results = start_study(IDEAS[:-1])
    approve_draft(study, "<b>drafted</b> idea")
    simulate_respondents(study, TWO_CAMPS)
    approve_draft(study, "new idea")
    open_results()
    expect(page.locator("#pick")).to_have_text("<b>drafted</b> idea")
    expect(page.locator("#pick-detail")).to_have_text("Machine-written")
    expect(page.locator("#pick-note")).to_contain_text("allows for 1 item with no answers")
    expect(page.locator("#common-ground li")).to_have_text(["<b>drafted</b> ideaMachine-written"])
    expect(page.locator("#leaderboard tbody tr").filter(has_text="drafted")).to_contain_text("Machine-written")
    expect(get_row_cells(page, "new idea")).to_have_text(["not asked yet"])
    expect(page.locator("#results").get_by_text("new idea")).to_have_count(1)
    assert_accessible(page)


@pytest.mark.parametrize(("votes", "utilities"), [(False, TWO_CAMPS[:10]), (True, OPPOSED_CAMPS[[0] * 6] * 3)])
def test_a_few_people_give_no_claim(start_study, page, votes, utilities):
    study, open_results = start_study(votes=votes)
    simulate_respondents(study, utilities, 20 if votes else 10)
    open_results()
    expect(page.locator("#pick")).to_have_text("Too early to say")
    expect(page.locator("#pick-note")).to_contain_text(f"{len(utilities)} of the 14 people")
    expect(page.locator("#summary")).not_to_contain_text("one camp")
    expect(page.locator("#common-ground-note")).to_have_text("None is established so far.")


def test_one_camp_of_voters_has_common_ground_and_several_best_ideas(start_study, page):
    study, open_results = start_study(votes=True)
    simulate_respondents(study, ONE_CAMP, 12)
    open_results()
    expect(page.locator("#common-ground li")).to_have_count(4)
    assert sorted(page.locator("#common-ground li > span").all_text_contents()) == IDEAS[16:]
    assert sorted(page.locator("#pick, #ties li > span").all_text_contents()) == IDEAS[16:]


def test_a_votes_study_shows_approval_counts_and_dividing_statements(start_study, page, assert_accessible):
    study, open_results = start_study(votes=True)
    simulate_respondents(study, TWO_CAMPS[:30], 20, pass_row=0)
    simulate_respondents(study, TWO_CAMPS[:3], 20, prefix="undecided", pass_row=18)
    open_results()
    expect(page.locator("#results thead th")).to_have_text(["Item", "Approval (95% interval)", "Yes", "No", "Passes"])
    expect(page.locator("#results")).not_to_contain_text("Win rate")
    choices = [choice for _, left, _, choice in study.store.read_answers().rows() if '"idea 18"' in left]
    approval, *counts = get_row_cells(page, "idea 18").all_text_contents()
    assert counts == [str(choices.count("left")), str(choices.count("right")), "3"]
    assert int(approval.partition("%")[0]) == pytest.approx(100 * choices.count("left") / 30, abs=10)
    dividing = page.locator("#dividing li > span").all_text_contents()
    assert "idea 18" in dividing
    assert "idea 19" not in dividing
    expect(page.locator("#dividing li").first).to_contain_text("camp 2: ")
    assert_accessible(page)
