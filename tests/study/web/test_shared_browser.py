"""On a shared computer, one person's answers are never stored under another."""

from pathlib import Path

import pytest
from playwright.sync_api import expect
from study_pages import (
    click_button,
    expect_answer_count,
    expect_title,
    hold_requests,
    open_page,
    press_key,
    wait_until_idle,
)


@pytest.fixture
def get_choices_by_person(page, start_server, ideas):
    """Open a study in which one person has answered "left", and return a function that lists everyone's choices."""

    def group_choices():
        choices = {}
        for name, *_, choice in study.store.read_answers().rows():
            choices.setdefault(name, []).append(choice)
        return sorted(choices.values())

    address, study = start_server(ideas, crowd=None, suggestions=True)
    press_key(open_page(page, address), "1")
    expect_answer_count(page, 1)
    return group_choices


def skip_idle_timeout(page):
    page.evaluate("() => { const getTime = Date.now; Date.now = () => getTime() + 600_000; }")


def answer_as_new_person(page, button_name="I am somebody else"):
    for key in "u", "2":  # these must do nothing yet
        press_key(page, key)
    click_button(page, button_name)
    press_key(page, "2")
    expect_answer_count(page, 1)


def reload_twice(page):
    for _ in range(2):
        page.reload()
        expect_title(page, "Not you?")


def reload_after_failed_load(page):
    page.route("**/api/state", lambda route: route.abort())
    page.reload()
    expect_title(page, "The study could not be loaded")
    page.unroute("**/api/state")
    page.reload()


def retry_after_failed_confirmation(page):
    page.reload()
    expect_title(page, "Not you?")
    page.route("**/api/state", lambda route: route.abort())
    click_button(page, "That was me")
    expect_title(page, "The study could not be loaded")
    page.unroute("**/api/state")
    click_button(page, "Try again")


def navigate_back(page):
    page.goto("about:blank")
    page.go_back()


def restore_from_cache(page):
    """Playwright disables the back/forward cache, so this sends the event of a restored page."""
    page.evaluate("dispatchEvent(new PageTransitionEvent('pageshow', { persisted: true }))")


@pytest.mark.parametrize(
    "simulate_arrival",
    [
        reload_twice,
        reload_after_failed_load,
        retry_after_failed_confirmation,
        navigate_back,
        restore_from_cache,
        skip_idle_timeout,
    ],
)
def test_a_returning_browser_requires_identity_confirmation(page, get_choices_by_person, simulate_arrival):
    simulate_arrival(page)
    answer_as_new_person(page)
    assert get_choices_by_person() == [["left"], ["right"]]


def test_a_new_person_can_start_during_a_stalled_request(page, get_choices_by_person):
    routes = hold_requests(page, "**/api/answer")
    press_key(page, "1")
    expect(page.get_by_role("alert")).to_contain_text("Still saving")
    page.get_by_role("button", name="Start as a new person").click()
    expect_answer_count(page, 0)
    with page.expect_response("**/api/answer"):
        routes[0].continue_()
    page.unroute("**/api/answer")
    press_key(page, "2")
    expect_answer_count(page, 1)
    assert get_choices_by_person() == [["left", "left"], ["right"]]


def test_a_failed_join_does_not_restore_the_previous_person(page, get_choices_by_person):
    page.route("**/api/join", lambda route: route.abort())
    click_button(page, "Start as a new person")
    expect_title(page, "The study could not be loaded")
    page.unroute("**/api/join")
    page.reload()
    press_key(page, "2")
    expect_answer_count(page, 1)
    assert get_choices_by_person() == [["left"], ["right"]]


def test_a_stale_tab_cannot_continue_as_the_new_person(page, get_choices_by_person):
    page.reload()
    expect_title(page, "Not you?")
    answer_as_new_person(open_page(page.context.new_page(), page.url))
    expect_title(page, "This tab is no longer in use")
    expect(page.get_by_role("button")).to_have_text(["Start as a new person"])
    answer_as_new_person(page, "Start as a new person")
    assert get_choices_by_person() == [["left"], ["right"], ["right"]]


def test_an_unused_duplicate_tab_does_not_continue_the_other_tab(page, get_choices_by_person):
    click_button(page, "Start as a new person")
    expect_answer_count(page, 0)
    with page.expect_popup() as popup:
        page.evaluate("open(location.href)")  # this copies sessionStorage, as duplicating a tab does
    expect_answer_count(popup.value, 0)
    press_key(page, "1")
    expect_title(popup.value, "Not you?")
    expect_answer_count(page, 1)
    answer_as_new_person(popup.value)
    assert get_choices_by_person() == [["left"], ["left"], ["right"]]


@pytest.mark.parametrize(("button_name", "expected_draft"), [("That was me", "More trees"), ("somebody else", "")])
def test_the_idle_check_keeps_a_typed_idea_for_the_same_person(
    page, get_choices_by_person, button_name, expected_draft
):
    field = page.get_by_label("Is an idea missing?")
    field.fill("More trees")
    skip_idle_timeout(page)
    field.press("Enter")
    expect_title(page, "Not you?")
    expect(field).to_be_hidden()
    click_button(page, button_name)
    wait_until_idle(page)
    expect(field).to_be_visible()
    expect(field).to_have_value(expected_draft)


def test_random_sequences_of_people_tabs_and_network_faults(page, start_server, ideas):
    open_page(page, start_server(ideas, crowd=None)[0])
    simulation = Path(__file__).with_name("simulate_sessions.js").read_text()
    result = page.evaluate(simulation, {"seedCount": 1000, "stepCount": 400})
    assert result["mixedSeeds"] == []
    assert result["answerCount"] > 3000
    assert set(result["phases"]) == {"joining", "loading", "failed", "confirming", "answering", "saving", "superseded"}
