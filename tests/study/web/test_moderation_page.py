"""The organiser's moderation, in a browser at a phone's width."""

import polars as pl
import pytest
from playwright.sync_api import expect
from study_pages import (
    PHONE_VIEWPORT,
    assert_fits_viewport,
    click_button,
    get_focused_node,
    open_page,
    press_key,
    wait_until_idle,
)

MARKUP = "<img src=x onerror=alert(1)> " + "W" * 100


@pytest.fixture
def open_view(page):
    def open_organiser_view(address, view_name):
        page.set_viewport_size(PHONE_VIEWPORT)
        open_page(page, f"{address}/organiser#secret")
        page.get_by_role("navigation").get_by_role("button", name=view_name).click()

    return open_organiser_view


def add_respondent(create_client, address, answer_count):
    state = (respondent := create_client(address)).join()
    for _ in range(answer_count):
        state = respondent.answer(state).body
    return state["name"]


def test_an_item_is_reworded_merged_and_withdrawn_and_each_is_reversed(
    page, start_server, ideas, open_view, assert_accessible
):
    def expect_item_count(count):
        wait_until_idle(page)
        expect(page.locator("#answer-count")).to_contain_text(f"on {count} items")

    address, study = start_server(ideas.head(4), crowd=None)
    open_view(address, "Items")
    dialog, first_row = page.get_by_role("dialog"), page.locator("#items li").first
    click_button(page, "Edit: Idea A")
    dialog.get_by_role("textbox").fill("Idea B")
    click_button(page, "Save")
    expect(dialog.get_by_role("alert")).to_contain_text("Merge the two instead")
    assert_accessible(page)
    dialog.get_by_role("textbox").fill(MARKUP)
    click_button(page, "Save")
    expect(first_row).to_contain_text("Originally: Idea A")
    assert get_focused_node(page) == ("button", f"Edit: {MARKUP}")
    assert_fits_viewport(page)
    page.get_by_label("Show").select_option("Changed items")
    expect(page.locator("#items .label")).to_have_text([MARKUP])
    page.get_by_label("Show").select_option("All items")
    click_button(page, f"Edit: {MARKUP}")
    click_button(page, "Restore the original")
    expect(first_row.locator(".label")).to_have_text("Idea A")

    click_button(page, "Merge: Idea A")
    expect(dialog.get_by_role("button", name="Merge into this")).to_have_count(3)
    assert_accessible(page)
    dialog.get_by_role("searchbox").fill("idea c")
    expect(dialog.get_by_role("listitem")).to_have_count(1)
    click_button(page, "Merge into this: Idea C")
    expect(first_row).to_contain_text("Merged into: Idea C")
    click_button(page, "Withdraw: Idea B")
    expect_item_count(2)
    assert get_focused_node(page) == ("button", "Restore: Idea B")
    assert_accessible(page)
    click_button(page, "Withdraw: Idea D")
    expect(page.get_by_role("alert")).not_to_be_empty()  # one item would be left
    page.get_by_label("Show").select_option("Changed items")
    expect(page.locator("#items .label")).to_have_text(["Idea A", "Idea B"])
    click_button(page, "Separate: Idea A")
    click_button(page, "Restore: Idea B")
    expect(page.locator("#items li")).to_have_count(0)
    assert get_focused_node(page)[0] == "status"
    expect_item_count(4)
    assert study.items.offered.sum() == 4


def test_a_decision_on_a_suggestion_is_reversed(page, start_server, ideas, open_view, assert_accessible):
    def get_first_status():
        wait_until_idle(page)
        return study.store.get_suggestions()[0].status

    address, study = start_server(ideas, crowd=None, suggestions=True)
    for text in MARKUP, *(f"Suggestion {index}" for index in range(10)):
        study.store.add_suggestion(None, text)
    open_view(address, "Suggestions (11)")
    click_button(page, f"Approve: {MARKUP}")
    assert get_first_status() == "approved"
    assert get_focused_node(page)[0] == "listitem"
    press_key(page, "Tab")
    assert get_focused_node(page) == ("button", "Approve: Suggestion 0")
    assert_fits_viewport(page)
    assert_accessible(page)
    for button_name, expected_status in ("Decline", "declined"), ("Back to waiting", "waiting"):
        click_button(page, f"{button_name}: {MARKUP}")
        assert get_first_status() == expected_status
        assert get_focused_node(page)[0] != "RootWebArea"
    expect(page.locator("#answer-count")).to_contain_text(f"on {len(ideas)} items")


def test_a_respondent_is_excluded_and_included(page, start_server, ideas, create_client, open_view, assert_accessible):
    address, _ = start_server(ideas, crowd=None)
    names = [add_respondent(create_client, address, answer_count) for answer_count in (5, 3, 1)]
    open_view(address, "Respondents")
    labels = page.locator("#respondents .label")
    expect(labels).to_have_text(names[::-1])
    page.get_by_label("Order").select_option("answers")
    expect(labels).to_have_text(names)
    expect(page.locator("#respondents li").first).to_contain_text("5 answers, ")
    click_button(page, f"Exclude: {names[0]}")
    expect(page.locator("#answer-count")).to_have_text("Open: 4 answers from 2 people, on 12 items. 1 person excluded")
    assert_fits_viewport(page)
    assert_accessible(page)
    wait_until_idle(page)
    with page.expect_download() as download:
        page.get_by_role("button", name="Answers", exact=True).click()
    assert set(pl.read_csv(download.value.path())["annotator"]) == set(names[1:])
    page.get_by_label("Order").select_option("excluded")
    expect(labels).to_have_text([names[0], names[2], names[1]])
    page.get_by_label("Search by name").fill(names[0].upper())
    expect(labels).to_have_text(names[:1])
    click_button(page, f"Include: {names[0]}")
    expect(page.locator("#answer-count")).to_have_text("Open: 9 answers from 3 people, on 12 items")


def test_ten_thousand_items_are_paged_and_searched_and_polling_keeps_the_input(
    page, start_server, create_client, open_view
):
    address, _ = start_server(pl.DataFrame({"item": [f"Idea {index}" for index in range(10_000)]}), crowd=None)
    open_view(address, "Items")
    labels, page_field = page.locator("#items .label"), page.get_by_label("Page of items", exact=True)
    expect(labels).to_have_count(50)
    click_button(page, "Next")
    expect(labels.first).to_have_text("Idea 50")
    page_field.fill("999")
    page_field.press("Enter")
    expect(labels.last).to_have_text("Idea 9999")
    expect(page_field).to_have_value("200")
    assert_fits_viewport(page)
    page.get_by_label("Search items").fill("a 1234")
    expect(labels).to_have_text(["Idea 1234"])
    click_button(page, "Edit")
    page.keyboard.type("Typed ")
    add_respondent(create_client, address, 1)
    expect(page.locator("#answer-count")).to_contain_text("1 answer")
    assert get_focused_node(page) == ("textbox", "Wording")
    expect(page.get_by_role("textbox", name="Wording")).to_have_value("Idea 1234Typed ")
    expect(page.locator("#items [name=query]")).to_have_value("a 1234")


def test_a_wrong_secret_is_reported(page, start_server, ideas, assert_accessible):
    page.goto(start_server(ideas, crowd=None)[0] + "/organiser#wrong")
    expect(page.get_by_role("alert")).to_contain_text("not the organiser's link")
    assert_accessible(page)
