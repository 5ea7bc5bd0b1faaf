from urllib.request import Request, urlopen

import numpy as np
import pytest
from media_files import write_media_items
from playwright.sync_api import expect
from simulated_studies import refit_study, simulate_respondents
from study_pages import (
    PHONE_VIEWPORT,
    assert_fits_viewport,
    click_button,
    expect_answer_count,
    open_page,
    press_key,
    wait_until_idle,
)

from popl.study import RefitScheduler

SCRIPTED_SVG = """<svg xmlns="http://www.w3.org/2000/svg" width="90" height="60">
<script>document.documentElement.id = "executed"</script><rect width="90" height="60"/></svg>"""


def get_properties(page, selector, name):
    return page.locator(selector).evaluate_all("(elements, name) => elements.map((element) => element[name])", name)


def test_images_fit_a_phone_beside_attributes_and_reveal_no_name(start_server, page, assert_accessible, tmp_path):
    items = write_media_items(tmp_path, title="Poster {}", price="1{}", prompt="A blue poster")
    address, _ = start_server(items, crowd=None)
    page.set_viewport_size(PHONE_VIEWPORT)
    with page.expect_response("**/api/state") as response:
        open_page(page, address)
    assert get_properties(page, ".card img", "naturalWidth") == [900, 900]
    assert min(get_properties(page, ".card img", "width")) > 240
    for text in "Poster", "price", "A blue poster":
        expect(page.locator("#question")).to_contain_text(text)
    assert not any(name in page.content() + response.value.text() for name in ("secret-model", "seg-", "clips"))
    assert_fits_viewport(page)
    assert_accessible(page)
    page.get_by_role("img", name="Steps from").first.click()
    expect_answer_count(page, 1)


def test_videos_loop_muted_and_their_controls_choose_nothing(start_server, page, assert_accessible, tmp_path):
    address, study = start_server(write_media_items(tmp_path, "mp4"), crowd=None)
    page.set_viewport_size(PHONE_VIEWPORT)
    open_page(page, address)
    for name in "muted", "loop", "playsInline", "controls", "videoWidth":
        assert list(map(bool, get_properties(page, "video", name))) == [True, True]
    expect(page.locator("video").first).to_have_js_property("paused", False)
    assert_fits_viewport(page)
    assert_accessible(page)
    page.locator("video").first.click(position={"x": 20, "y": 20})
    page.locator("video").first.press("ArrowRight")
    wait_until_idle(page)
    assert study.store.read_answers().is_empty()
    page.emulate_media(reduced_motion="reduce")
    press_key(page, "2")
    expect_answer_count(page, 1)
    assert get_properties(page, "video", "autoplay") == [False, False]


def test_one_audio_player_stops_when_the_other_starts(start_server, page, tmp_path):
    address, study = start_server(write_media_items(tmp_path, "wav"), crowd=None)
    first, second = open_page(page, address).locator("audio").all()
    for player in first, second:
        player.click(position={"x": 25, "y": 27})
        expect(player).to_have_js_property("paused", False)
    expect(first).to_have_js_property("paused", True)
    assert study.store.read_answers().is_empty()


@pytest.mark.parametrize(("votes", "key", "skip_label"), [(False, "t", "Skip"), (True, "y", "Pass")])
def test_media_that_fails_to_load_can_only_be_skipped(
    start_server, page, assert_accessible, tmp_path, votes, key, skip_label
):
    address, study = start_server(write_media_items(tmp_path, count=3), crowd=None, options={"votes": votes})
    page.route("**/media/*", lambda route: route.abort())
    open_page(page, address)
    expect(page.locator(".card [role=alert]").first).to_contain_text("could not be loaded")
    assert_accessible(page)
    for pressed_key in "1", key:
        press_key(page, pressed_key)
    click_button(page, skip_label)
    wait_until_idle(page)
    assert study.store.read_answers()["choice"].to_list() == ["skip"]
    page.unroute("**/media/*")
    for _ in range(2 - votes):
        click_button(page, "Load again")
    press_key(page, key)
    expect_answer_count(page, 1 + votes)


def test_favourites_and_the_organisers_lists_have_thumbnails(
    start_server, page, assert_accessible, tmp_path, monkeypatch
):
    address, study = start_server(write_media_items(tmp_path), crowd=None)
    simulate_respondents(study, np.tile([6, 2, 0, -2], (25, 1)), 5)
    monkeypatch.setattr(RefitScheduler, "results", refit_study(study))
    page.set_viewport_size(PHONE_VIEWPORT)
    favourite = open_page(page, address).locator("#ranking img").first
    favourite.scroll_into_view_if_needed()
    expect(favourite).to_have_js_property("naturalWidth", 900)
    assert "seg-" not in page.content()
    assert_accessible(page)
    page.goto(f"{address}/organiser#secret")
    expect(page.locator("#leaderboard tbody img")).to_have_count(4)
    expect(page.locator("#leaderboard tbody tr").first).to_contain_text("seg-0")
    assert_fits_viewport(page)
    assert_accessible(page)
    study.set_withdrawn(study.items.digests[0], True)
    page.locator("#items-tab").click()
    expect(page.locator("#items li")).to_have_count(4)
    expect(page.locator("#items img")).to_have_count(3)
    assert_accessible(page)


def test_svg_and_mislabelled_files_run_no_script(start_server, browser, tmp_path):
    (tmp_path / "a.svg").write_text(SCRIPTED_SVG)
    (tmp_path / "b.png").write_text("<html><script>document.documentElement.id = 'executed'</script>")
    (tmp_path / "items.txt").write_text("a.svg\nb.png\n")
    address, study = start_server(tmp_path / "items.txt", crowd=None)
    with browser.new_context() as context:
        page = open_page(context.new_page(), address)
        assert get_properties(page, ".card img", "naturalWidth") == [90]
        for url in study.items.table["media"]:
            assert page.goto(f"{address}/{url}").ok
            assert page.evaluate("[document.documentElement.id, origin]") == ["", "null"]


def test_only_offered_files_are_served_with_ranges_and_caching(start_server, create_client, tmp_path):
    address, study = start_server(write_media_items(tmp_path), crowd=None)
    urls, source = study.items.table["media"], tmp_path / "clips/secret-model-0.png"
    expected = source.read_bytes()
    (private_path := tmp_path / "private.png").write_text("private")
    for path in source, study.store.directory / urls[1]:
        path.unlink()
        path.symlink_to(private_path)
    with urlopen(Request(f"{address}/{urls[0]}", headers={"Range": "bytes=2-9"})) as response:
        assert (response.status, response.read()) == (206, expected[2:10])
        assert response.headers["Content-Type"] == "image/png"
        assert "max-age" in response.headers["Cache-Control"]
    study.set_withdrawn(study.items.digests[2], True)
    for path in urls[1], urls[2], "media/..%2Fanswers.db", "media/private.png", "clips/secret-model-3.png":
        assert create_client(address).send(f"/{path}").status == 404
