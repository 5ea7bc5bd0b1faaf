"""A double click, a double tap or a repeated key acts once, whatever control the second activation reaches."""

import pytest
from playwright.sync_api import expect
from study_pages import click_button, expect_answer_count, expect_title, open_page, wait_until_idle

pytestmark = pytest.mark.parametrize("device", ["mouse", "touchscreen", "keyboard"])


@pytest.fixture
def activate_button(page, device):
    """Return a function that activates a button at once, without Playwright's checks that it is ready."""

    def activate(name):
        button = page.get_by_role("button", name=name).first
        if device == "keyboard":
            button.press("Enter")
        else:
            (button.click if device == "mouse" else button.tap)(force=True)

    page.clock.install(time=0)
    return activate


def pause_clock(page):
    """Stop the page's timers, so that the second activation is within the interval on a machine of any speed."""
    wait_until_idle(page)
    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 5)


def test_the_last_answer_is_not_undone(page, start_server, ideas, activate_button):
    address, study = start_server(ideas, crowd=None, length=1)
    pause_clock(open_page(page, address))
    activate_button("Choose 2")
    expect_title(page, "Thank you")
    page.clock.run_for(450)
    activate_button("Undo")
    page.keyboard.press("u")
    page.clock.resume()
    expect_answer_count(page, 1)
    assert len(study.store.read_answers()) == 1
    click_button(page, "Undo")  # not a tap, which Chromium would count as a double tap by the real clock
    expect_answer_count(page, 0)


def test_the_study_is_not_reopened_and_the_next_suggestion_not_approved(page, start_server, ideas, activate_button):
    address, study = start_server(ideas, crowd=None, suggestions=True)
    for text in "First", "Second":
        study.store.add_suggestion(None, text)
    click_button(open_page(page, f"{address}/organiser#secret"), "Suggestions")
    for first_name, second_name in ("Approve: First", "Approve: Second"), ("Close the study", "Open it again"):
        pause_clock(page)
        activate_button(first_name)
        expect(page.get_by_role("button", name=first_name)).to_be_hidden()
        expect(page.locator("#decided li")).to_have_count(1)
        page.clock.run_for(450)
        activate_button(second_name)
        page.clock.resume()
    wait_until_idle(page)
    assert study.store.is_closed
    assert [suggestion.status for suggestion in study.store.get_suggestions()] == ["approved", "waiting"]
