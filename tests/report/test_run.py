from dataclasses import replace

import pytest
from typer.testing import CliRunner

from popl.cli import app
from popl.qd import Bins, Run, Text
from popl.qd._store import lock_store
from popl.report import write_run_report

AXES = (
    Bins("tone", 4, ("sad", "glad"), edges=(0.25, 0.5, 0.75)),
    Bins("form", 3, ("haiku", "<i>ode</i>", "hymn"), categorical=True),
    Bins("length", 2, ("short", "long"), edges=(0.5,)),
)


def create_run(contents, axis_count=2, crowd=None):
    def create_text(text_id, content, parents, quality, cell, admitted=True):
        measures = (0.1, "haiku", 0.1)[:axis_count]
        return Text(text_id, content, parents, None, None, quality, measures, cell[:axis_count], admitted)

    texts = [
        create_text(0, contents[0], (-1,), 0.4, (0, 0, 0)),
        Text(1, "", (0,), rejected="empty"),
        create_text(2, contents[1], (0,), 0.6, (0, 0, 0)),
        create_text(3, contents[2], (2, -1), 0.9, (3, 1, 1)),
    ]
    task = {"write": contents[0], "quality": "Is it good?", "seeds": ["the seed"]}
    return Run(task, {"method": "qdaif", "seed": 0, "crowd": crowd}, AXES[:axis_count], texts)


@pytest.mark.parametrize("width", [360, 1200])
def test_click_shows_texts_and_ancestry(tmp_path, open_page, hostile_texts, width):
    write_run_report(create_run(hostile_texts), tmp_path / "run.html")
    page = open_page(tmp_path / "run.html", width)
    assert "2 of 12" in page.inner_text(".lead")
    assert page.locator("#cell .name").all_inner_texts() == [hostile_texts[2]]
    worse, better = (page.locator(f"[data-cell='{cell}']") for cell in ("0,0", "3,1"))
    get_colour = "cell => getComputedStyle(cell).backgroundColor"
    assert worse.evaluate(get_colour) != better.evaluate(get_colour)
    assert worse.bounding_box()["y"] > better.bounding_box()["y"]
    worse.click()
    assert page.locator("#cell .name").all_inner_texts() == [hostile_texts[1], hostile_texts[0]]
    page.locator("#cell summary").first.click()
    page.locator("#cell .ancestry .ancestry summary").click()
    assert page.locator("#cell .ancestry .ancestry .name").inner_text() == "the seed"
    assert page.locator("#injected, img, i").count() == 0


def test_more_than_two_axes_can_be_swapped(tmp_path, open_page):
    write_run_report(create_run("abc", axis_count=3), tmp_path / "run.html")
    page = open_page(tmp_path / "run.html")
    page.locator("select").first.select_option("length")
    assert page.locator("#map button").evaluate_all("cells => cells.map(cell => cell.dataset.cell)") == ["1,1", "0,0"]


def test_one_axis_with_crowd_scores(tmp_path, open_page):
    write_run_report(create_run("abc", axis_count=1, crowd={"by": "fair"}), tmp_path / "run.html")
    page = open_page(tmp_path / "run.html", 360)
    assert page.locator("#map button").count() == 2
    assert page.inner_text("#picks .name") == "c"
    assert "predicted reward 0.90" in page.inner_text("#cell")
    assert page.locator(".levels span").all_inner_texts() == ["50%", "0%", "1.50", "0.00"]


def test_empty_run(tmp_path, open_page):
    write_run_report(replace(create_run("abc"), texts=[]), tmp_path / "run.html")
    assert "No text has reached the map" in open_page(tmp_path / "run.html").inner_text("main")


def test_command_reads_run_file(tmp_path):
    run = create_run(["first", "second", "the winner"])
    with lock_store(tmp_path / "poems", {"task": run.task, "settings": run.settings, "axes": run.axes}) as store:
        store.commit(run.texts)
    CliRunner().invoke(
        app, ["report", str(tmp_path / "poems"), "-o", str(tmp_path / "run.html")], catch_exceptions=False
    )
    assert "the winner" in (tmp_path / "run.html").read_text(encoding="utf-8")


def test_keyboard_navigation(tmp_path, open_page):
    write_run_report(create_run("abc"), tmp_path / "run.html")
    page = open_page(tmp_path / "run.html")
    for key in "Tab", "ArrowLeft":
        page.keyboard.press(key)
    assert page.locator(":focus").get_attribute("aria-label").startswith("tone: ")
    assert page.locator("#cell .name").all_inner_texts() == ["b", "a"]
    page.keyboard.press("Enter")
    assert page.inner_text("#cell h2:focus").endswith("form: haiku")
    for key in "Escape", "ArrowUp":
        page.keyboard.press(key)
    assert page.locator("#cell .name").all_inner_texts() == ["c"]


def test_merged_cells_are_noted(tmp_path, open_page):
    run = create_run("abc", axis_count=3)
    write_run_report(replace(run, texts=[replace(run.texts[0], cell=(3, 1, 0)), *run.texts[1:]]), tmp_path / "run.html")
    assert "merges 2 cells, which differ in length" in open_page(tmp_path / "run.html").inner_text("#cell")


def test_keywords_by_side(tmp_path, open_page):
    axes = tuple(Bins(f"side {side}", 2, ("disliked", "liked"), edges=(0,)) for side in "12")
    cells = {"roads": (0, 1), "parks": (1, 0)}
    texts = [
        Text(index, f"Build more {noun}", (-1,), None, None, 0.5, cells[noun], cells[noun], True)
        for index, noun in enumerate([*cells] * 3)
    ]
    write_run_report(replace(create_run("abc", crowd={"by": "fair"}), axes=axes, texts=texts), tmp_path / "run.html")
    assert open_page(tmp_path / "run.html").locator("#picks .chips").all_inner_texts() == ["parks", "roads"]


def test_keyboard_navigation_in_firefox(tmp_path, firefox):
    from selenium.webdriver import Keys

    write_run_report(create_run("abc"), tmp_path / "run.html")
    firefox.get((tmp_path / "run.html").as_uri())
    firefox.find_element("css selector", "#map [aria-pressed=true]").send_keys(Keys.ARROW_DOWN)
    assert [text.text for text in firefox.find_elements("css selector", "#cell .name")] == ["b", "a"]


@pytest.mark.parametrize("width", [360, 1200])
def test_run_page_is_accessible(tmp_path, open_page, assert_accessible, hostile_texts, width):
    write_run_report(create_run(hostile_texts, axis_count=3, crowd={"by": "fair"}), tmp_path / "run.html")
    assert_accessible(open_page(tmp_path / "run.html", width))


def test_keywords_exclude_function_words_and_chance_correlations(tmp_path, open_page):
    axes = tuple(Bins(f"side {side}", 2, ("disliked", "liked"), edges=(0,)) for side in "12")
    contents = ["There have been parks", "They would want roads"] * 10
    for index in 0, 1, 2:
        contents[index] += " downtown"
    texts = [
        Text(index, content, (-1,), None, None, 0.5, cell := (1 - index % 2, index % 2), cell, True)
        for index, content in enumerate(contents)
    ]
    write_run_report(replace(create_run("abc", crowd={"by": "fair"}), axes=axes, texts=texts), tmp_path / "run.html")
    assert open_page(tmp_path / "run.html").locator("#picks .chips").all_inner_texts() == ["parks", "roads"]


def test_show_more_moves_the_focus_to_the_first_new_text(tmp_path, open_page):
    texts = [
        Text(index, f"t{index}", quality=-index, measures=(0.1,), cell=(0,), admitted=not index) for index in range(12)
    ]
    write_run_report(replace(create_run("abc", axis_count=1), texts=texts), tmp_path / "run.html")
    page = open_page(tmp_path / "run.html")
    for expected_text in "t5", "t10":
        page.locator("#cell .more").press("Enter")
        assert page.inner_text("#cell li:focus > .name") == expected_text
    assert page.locator("#cell .more").is_hidden()
    page.keyboard.press("Escape")
    assert page.locator("#map button:focus").count() == 1


def test_programs_keep_their_indentation_and_show_their_feedback(tmp_path, open_page):
    program = "def f():\n    return 1"
    run = create_run(["a", "b", program])
    run.texts[3] = replace(run.texts[3], feedback="<i>3 tests failed</i>")
    write_run_report(replace(run, task=run.task | {"quality": None, "evaluator": "<evaluate>"}), tmp_path / "run.html")
    page = open_page(tmp_path / "run.html")
    assert page.inner_text("#cell .name") == page.inner_text("#best .name") == program
    assert "Feedback: <i>3 tests failed</i>" in page.inner_text("#cell")
