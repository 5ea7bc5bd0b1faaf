"""The respondent's page in a study of pairs or votes: input, layout and messages."""

import polars as pl
import pytest
from playwright.sync_api import expect
from study_pages import (
    assert_fits_viewport,
    click_button,
    drop_reply,
    expect_answer_count,
    expect_title,
    get_option_texts,
    hold_requests,
    open_page,
    press_key,
    wait_until_idle,
)

TEXTS = [
    '<img src=x onerror="alert(1)"><script>alert(2)</script> <b>&amp;</b>',
    "שלום, זה טקסט מימין לשמאל! مرحبا بالعالم",
    "A long answer. " * 300 + "W" * 500,
]


def get_choices(study):
    return study.store.read_answers()["choice"].to_list()


def test_mouse_keys_undo_and_reload(page, start_server):
    address, study = start_server()
    open_page(page, address)
    expect(page.locator("#undo")).to_be_disabled()
    click_button(page, "Choose 1")
    expect_answer_count(page, 1)
    page.locator(".card").nth(1).locator("dd").first.click()
    for key in "ArrowLeft", "2", "t":
        press_key(page, key)
    expect_answer_count(page, 5)
    skipped_texts = get_option_texts(page)
    press_key(page, "s")
    expect_answer_count(page, 5)
    assert get_choices(study) == ["left", "right", "left", "right", "tie", "skip"]
    assert get_option_texts(page) != skipped_texts
    press_key(page, "u")
    expect_answer_count(page, 5)
    assert get_option_texts(page) == skipped_texts
    click_button(page, "Undo")
    expect_answer_count(page, 4)
    open_texts = get_option_texts(page)
    page.reload()
    click_button(page, "That was me")
    expect_answer_count(page, 4)
    assert get_option_texts(page) == open_texts
    click_button(page, "Start as a new person")
    expect_answer_count(page, 0)
    assert len(get_choices(study)) == 4


def test_the_ranking_and_nearest_camp_change(page, start_server, teas):
    def get_favourite_strength():
        return teas.filter(item=page.locator("#ranking .label").first.text_content())["strength"].item()

    open_page(page, start_server()[0])
    assert get_favourite_strength() > 20
    for answer_count in range(1, 5):
        left, right = map(float, page.locator(".differs", has_text="strength").locator("dd").all_text_contents())
        press_key(page, "1" if left < right else "2")
        expect_answer_count(page, answer_count)
    assert get_favourite_strength() < 10
    expect(page.locator(".nearest")).to_contain_text("camp 2")


@pytest.mark.parametrize("width", [320, 1280])
def test_markup_right_to_left_and_long_texts_stay_text_and_fit(page, start_server, teas, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.goto(start_server(teas.head(3).with_columns(text=pl.Series(TEXTS), prompt=pl.lit(TEXTS[0])))[0])
    shown_texts = set()
    for answer_count in range(3):
        expect_answer_count(page, answer_count)
        shown_texts.update(get_option_texts(page))
        for content in page.locator(".content").all():
            direction = content.evaluate("element => getComputedStyle(element).direction")
            assert direction == ("rtl" if content.text_content() == TEXTS[1] else "ltr")
        assert page.locator("#prompt p").text_content() == TEXTS[0]
        assert page.locator("body :is(img, script, b)").count() == 0
        assert_fits_viewport(page)
        expect(page.get_by_role("button", name="Choose 2")).to_be_in_viewport()
        press_key(page, "1")
    assert shown_texts == set(TEXTS)
    expect_title(page, "Thank you")


def test_the_buttons_of_long_cards_are_in_the_viewport(page, start_server, teas):
    page.set_viewport_size({"width": 360, "height": 640})
    items = teas.with_columns(**{f"note {index}": pl.col("strength") + index for index in range(20)})
    open_page(page, start_server(items, crowd=None)[0])
    expect(page.get_by_role("button", name="Choose 2")).to_be_in_viewport(ratio=1)


def test_passes_count_and_the_length_is_at_most_the_item_count(page, start_server, ideas):
    address, study = start_server(ideas.head(4), crowd=None, length=10, options={"votes": True})
    open_page(page, address)
    expect_title(page, "Yes or no?")
    expect(page.locator("#progress")).to_have_text("1 of 4")
    page.locator(".card").click()
    click_button(page, "Yes")
    for key in "1", "t", "n", "p":
        press_key(page, key)
    expect_answer_count(page, 3)
    expect(page.locator("#progress")).to_have_text("4 of 4")
    assert get_choices(study) == ["left", "right", "skip"]


def truncate_reply(route):
    route.fulfill(status=200, content_type="application/json", body=route.fetch().text()[:200])


def send_login_page(route):
    route.fulfill(status=200, content_type="text/html", body="<h1>Log in</h1>")


def send_unrelated_json(route):
    route.fulfill(json={"login": "/sso"})


@pytest.mark.parametrize("fault", [drop_reply, truncate_reply, send_login_page, send_unrelated_json])
def test_a_bad_reply_is_reported_and_a_retry_says_which_answer_counted(page, start_server, fault):
    address, study = start_server()
    open_page(page, address)
    first_text = get_option_texts(page)[0]
    page.route("**/api/answer", fault)  # with times=1, Playwright can let the request through meanwhile
    press_key(page, "1")
    expect(page.get_by_role("alert")).to_contain_text("connection failed")
    expect_answer_count(page, 0)
    notice, button = (page.locator(selector).first.bounding_box() for selector in ("#notice", ".card button"))
    assert notice["y"] + notice["height"] < button["y"]
    was_saved = bool(get_choices(study))
    page.unroute("**/api/answer")
    press_key(page, "2")
    expect_answer_count(page, 1)
    assert get_choices(study) == ["left" if was_saved else "right"]
    assert (f"counted: option 1 ({first_text})" in page.locator("#notice").text_content()) == was_saved


@pytest.mark.parametrize(
    ("fault", "retry_key", "expected_notice"),
    [
        (drop_reply, "1", ""),
        (drop_reply, "2", "Your first answer had been saved, and it counted: option 1 ({})."),
        (send_login_page, "1", "The study has closed, so that was not saved."),
    ],
)
def test_a_retry_after_the_study_has_closed_says_what_was_saved(page, start_server, fault, retry_key, expected_notice):
    address, study = start_server()
    first_text = get_option_texts(open_page(page, address))[0]
    page.route("**/api/answer", fault)
    press_key(page, "1")
    wait_until_idle(page)
    page.unroute("**/api/answer")
    study.store.set_closed(True)
    press_key(page, retry_key)
    expect_title(page, "This study is closed")
    expect(page.locator("#notice")).to_have_text(expected_notice.format(first_text))
    assert ("Your answers are saved" in page.locator("#message").text_content()) == bool(get_choices(study))


def test_an_answer_about_a_withdrawn_item_is_reported_as_not_saved(page, start_server, ideas):
    address, study = start_server(ideas, crowd=None)
    first_text = get_option_texts(open_page(page, address))[0]
    study.set_withdrawn(study.items.digests[ideas["item"].index_of(first_text)], True)
    press_key(page, "1")
    expect(page.get_by_role("alert")).to_have_text("That question is no longer open, so that was not saved.")
    assert first_text not in get_option_texts(page)
    assert get_choices(study) == []


def test_a_stalled_request_is_reported(page, start_server):
    open_page(page, start_server()[0])
    routes = hold_requests(page, "**/api/answer")
    press_key(page, "1")
    expect(page.get_by_role("alert")).to_contain_text("Still saving")
    routes[0].continue_()
    expect_answer_count(page, 1)
    expect(page.get_by_role("alert")).to_be_empty()


def test_a_failed_load_can_be_retried_with_blocked_storage(page, start_server):
    page.add_init_script("Object.defineProperty(window, 'localStorage', { get() { throw new Error('blocked'); } })")
    page.route("**/api/*", send_login_page)
    page.goto(start_server()[0])
    expect_title(page, "The study could not be loaded")
    page.unroute("**/api/*")
    click_button(page, "Try again")
    press_key(page, "1")
    expect_answer_count(page, 1)
    click_button(page, "Start as a new person")
    expect_answer_count(page, 0)


def test_the_status_of_a_suggestion_is_never_that_of_an_earlier_one(page, start_server, ideas):
    def suggest_idea(text):
        wait_until_idle(page)
        field.fill(text)
        field.press("Enter")

    address, study = start_server(ideas, crowd=None, suggestions=True)
    field, status = open_page(page, address).get_by_label("Is an idea missing?"), page.locator("#idea-status")
    suggest_idea("1 bench, u2")
    expect(status).to_contain_text("Thank you")
    expect(field).to_be_empty()
    study.set_suggestion_status(study.store.get_suggestions()[0].id, "declined")
    routes = hold_requests(page, "**/api/suggest")
    suggest_idea("1 bench, u2")
    expect(status).to_have_text("Sending…")
    wait_until_idle(page)
    field.press("Enter")
    routes[0].continue_()
    expect(status).to_contain_text("already considered")
    expect(field).to_have_value("1 bench, u2")
    assert len(routes) == 1
    assert get_choices(study) == []
