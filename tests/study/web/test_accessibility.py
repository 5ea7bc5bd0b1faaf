import polars as pl
import pytest
from playwright.sync_api import expect
from study_pages import (
    click_button,
    expect_answer_count,
    expect_title,
    get_accessibility_nodes,
    get_focused_node,
    get_option_texts,
    open_page,
    press_key,
    wait_until_idle,
)


def test_axe_reports_low_contrast_in_the_dark_scheme_only(page, assert_accessible):
    markup = "<!doctype html><html lang=en><title>Test</title><main><h1 style='{}'>Heading</h1></main>"
    page.set_content(markup.format("color-scheme: light dark; background: white; color: black"))
    assert_accessible(page)
    page.set_content(markup.format("color-scheme: light dark; background: white; color: light-dark(black, #eee)"))
    with pytest.raises(AssertionError, match=r"(?s)color_scheme=dark.*color-contrast"):
        assert_accessible(page)


def get_button_names(page):
    return {node["name"] for node in get_accessibility_nodes(page) if node["role"] == "button"}


def assert_announced(page, title, announcement):
    """Assert that a live region in the accessibility tree has `announcement`, and that the heading has the focus."""
    expect(page.get_by_role("status").filter(has_text=announcement)).to_have_count(1)
    assert any(announcement in node["name"] for node in get_accessibility_nodes(page))
    assert get_focused_node(page) == ("heading", title)


def test_a_screen_reader_can_follow_a_session(page, start_server, ideas):
    def describe_pair():
        wait_until_idle(page)
        return "Which do you prefer? Option 1: {}. Option 2: {}.".format(*get_option_texts(page))

    title = "Which do you prefer?"
    open_page(page, start_server(ideas, crowd=None, length=2)[0])
    assert_announced(page, title, f"Question 1 of 2. {describe_pair()}")
    assert get_button_names(page) > {f"Choose {n}: {text}" for n, text in enumerate(get_option_texts(page), 1)}
    click_button(page, "Skip")
    assert_announced(page, title, f"Skipped. Question 1 of 2. {describe_pair()}")
    click_button(page, "Undo")
    assert_announced(page, title, f"Undone. Question 1 of 2. {describe_pair()}")
    for key in "Tab", "Enter":
        press_key(page, key)
    assert_announced(page, title, f"Answer saved. Question 2 of 2. {describe_pair()}")
    page.reload()
    assert_announced(page, "Not you?", "Not you? Somebody has already given 1 answer in this browser.")
    click_button(page, "That was me")
    assert_announced(page, title, f"Question 2 of 2. {describe_pair()}")
    click_button(page, "Choose 2")
    assert_announced(page, "Thank you", "Answer saved. Thank you. There are no more questions.")


def test_the_screens_of_a_session_pass_axe(page, start_server, assert_accessible):
    address, study = start_server()
    press_key(open_page(page, address), "1")
    expect_answer_count(page, 1)
    assert_accessible(page)  # a pair with attributes, the ranking and the camps
    page.route("**/api/*", lambda route: route.abort())
    press_key(page, "1")
    expect(page.get_by_role("alert")).to_contain_text("connection failed")
    assert_accessible(page)
    page.reload()
    expect_title(page, "The study could not be loaded")
    assert_accessible(page)
    page.unroute("**/api/*")
    study.store.set_closed(True)
    for button_name, title in ("Try again", "Not you?"), ("That was me", "This study is closed"):
        click_button(page, button_name)
        expect_title(page, title)
        assert_accessible(page)
    click_button(open_page(page.context.new_page(), address), "somebody else")
    expect_title(page, "This tab is no longer in use")
    assert_accessible(page)


def test_long_texts_pass_axe(page, start_server, assert_accessible):
    items = pl.DataFrame({"prompt": "A long prompt. " * 200, "text": [f"Answer {index}. " * 400 for index in range(3)]})
    assert_accessible(open_page(page, start_server(items, crowd=None)[0]))


def test_a_vote_passes_axe_and_names_its_statement(page, start_server, ideas, assert_accessible):
    open_page(page, start_server(ideas, crowd=None, suggestions=True, options={"votes": True})[0])
    assert_accessible(page)
    (text,) = get_option_texts(page)
    assert get_button_names(page) > {f"Yes: {text}", f"No: {text}", "Pass"}
    click_button(page, "Pass")
    assert_announced(page, "Yes or no?", "Passed. Question 2.")
