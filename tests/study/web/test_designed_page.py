"""The screens of a conjoint and a MaxDiff study."""

import pytest
from playwright.sync_api import expect
from study_pages import (
    PHONE_VIEWPORT,
    assert_fits_viewport,
    click_button,
    drop_reply,
    expect_answer_count,
    expect_title,
    get_focused_node,
    get_option_texts,
    open_page,
    press_key,
    wait_until_idle,
)

LONG_TEXT = "with a replacement delivered to your door within two working days, <b>Donaudampfschifffahrt</b>"
CONJOINT = {"attributes": {"brand": ["Aster", "Boreal", "Cirrus"], "price": [10, 20, 30]}, "tasks": 2, "none": True}
PROFILE = {"age": {"question": "How old are you?", "options": ["Under 30", "30 or over"]}}
PANEL = {"respondent_parameter": "pid", "completion_url": "https://panel.example/done?id={id}"}


def get_replies(study):
    return [(answer.best, answer.worst) for answer in study.store.get_design_answers()]


@pytest.mark.parametrize("alternative_count", [2, 5])
def test_ten_attributes_with_long_levels_are_readable_at_every_width(page, start_server, alternative_count):
    attributes = {f"attribute {index}": [f"{letter} {LONG_TEXT}" for letter in "ABC"] for index in range(10)}
    address, study = start_server({"attributes": attributes, "alternatives": alternative_count, "versions": 4})
    open_page(page, address)
    for width in 1280, 700, 320:
        page.set_viewport_size({"width": width, "height": 600})
        page.evaluate("new Promise(requestAnimationFrame)")
        assert_fits_viewport(page)
        boxes = page.locator("dd").evaluate_all("cells => cells.map((cell) => cell.getBoundingClientRect())")
        assert len(boxes) == 10 * alternative_count
        assert min(box["width"] for box in boxes) > 130
        if width == 1280:
            assert len({box["y"] for box in boxes}) == 10
    assert page.locator("dd b").count() == 0
    click_button(page, f"Choose {alternative_count}")
    expect_answer_count(page, 1)
    expect(page.get_by_role("heading", level=1)).to_be_in_viewport()
    assert get_replies(study) == [(alternative_count, None)]


def test_a_conjoint_study_by_keyboard(page, start_server, assert_accessible):
    address, study = start_server(CONJOINT | {"profile": PROFILE})
    open_page(page, address)
    expect_title(page, "How old are you?")
    assert_accessible(page)
    for key in "s", "u", "3", "2":
        press_key(page, key)
    expect_title(page, "Which would you choose?")
    assert_accessible(page)
    brand, price = page.locator(".card").nth(2).locator("dd").all_text_contents()
    expect(page.get_by_role("button", name=f"Choose 3: brand {brand}, price {price}", exact=True)).to_be_visible()
    for key in "s", "t", "4", "3", "0":
        press_key(page, key)
    expect_title(page, "Thank you")
    assert get_replies(study) == [(2, None), (3, None), (0, None)]


def test_a_best_worst_screen_by_touch_and_keyboard(page, start_server, assert_accessible):
    page.set_viewport_size(PHONE_VIEWPORT)
    items = [f"{index} {LONG_TEXT}" for index in range(9)]
    address, study = start_server({"items": items, "alternatives": 7, "tasks": 3})
    texts = get_option_texts(open_page(page, address))
    assert_fits_viewport(page)
    page.get_by_role("radio", name=f"Best: {texts[6]}").tap()
    page.get_by_role("radio", name=f"Worst: {texts[6]}").tap()
    click_button(page, "Next")
    expect(page.get_by_text("Select the best first.")).to_be_visible()
    assert_accessible(page)
    wait_until_idle(page)
    page.get_by_role("radio", name=f"Best: {texts[1]}").tap()
    click_button(page, "Next")
    expect_answer_count(page, 1)
    expect(page.get_by_role("radio", checked=True)).to_have_count(0)

    texts = get_option_texts(page)
    page.route("**/api/answer", drop_reply)
    page.keyboard.type("11335")  # a repeated digit counts once, and a third digit starts again
    assert get_focused_node(page) == ("radio", f"Best: {texts[4]}")
    page.keyboard.type("7\n")
    expect(page.get_by_role("alert")).to_contain_text("connection failed")
    expect(page.get_by_role("radio", checked=True)).to_have_count(2)
    page.unroute("**/api/answer")
    wait_until_idle(page)
    page.keyboard.type("56\n")
    expect(page.get_by_role("alert")).to_contain_text("as best and option 7")
    assert get_replies(study) == [(2, 7), (5, 7)]


def test_panel_ids_are_isolated_and_end_on_the_completion_link(page, start_server, create_client, assert_accessible):
    address, study = start_server(CONJOINT | PANEL)
    for query in "", "?pid={{%25ID%25}}":
        page.goto(address + query)
        expect(page.locator("#message")).to_contain_text("no valid respondent id in pid")
        expect(page.get_by_role("button")).to_have_count(0)
    for respondent_id, key in ("a:1", "1"), ("b2", "2"):
        press_key(open_page(page, f"{address}?pid={respondent_id}"), key)
        expect_answer_count(page, 1)
    page.goto(f"{address}?pid=a%3A1")
    expect_title(page, "Not you?")
    expect(page.get_by_role("button")).to_have_text(["That was me: go on"])
    click_button(page, "That was me")
    expect_answer_count(page, 1)
    expect(page.get_by_role("link")).to_have_count(0)

    create_client(address).send("/api/join", {"respondent_id": "a:1"})  # another browser takes over
    press_key(page, "3")
    expect(page.locator("#message")).to_contain_text("opened in another browser")
    for button_name in "Try again", "That was me", "None of these":
        click_button(page, button_name)
    expect(page.get_by_role("link")).to_have_attribute("href", "https://panel.example/done?id=a%3A1")
    assert_accessible(page)
    expect(open_page(page, f"{address}/organiser#secret").get_by_text("Respondents' link")).to_contain_text("/?pid=ID")
    answers = study.store.get_design_answers()
    assert sorted((answer.name, answer.best) for answer in answers) == [("a:1", 0), ("a:1", 1), ("b2", 2)]
