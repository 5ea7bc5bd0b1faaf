import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import popl
from popl.cli import app
from popl.preferences import MACHINE_WRITTEN
from popl.report import write_report

NAMES = ["unanimous", "drafted", "even", "rejected", "disliked", "new"]


def create_votes(person_count):
    """Everybody agrees on all but "even". Nobody is asked about "new", and the first person passes on "unanimous"."""
    person, item = np.divmod(np.arange(person_count * 5), 5)
    approved = np.where(item == 2, person % 2, item < 2).astype(str)
    votes = {"annotator": person, "item": np.take(NAMES, item), "approved": ["pass", *approved[1:]]}
    return popl.read_preferences(votes, {"item": NAMES, MACHINE_WRITTEN: [0, 1, 0, 0, 0, 1]})


@pytest.fixture
def open_report(tmp_path, open_page):
    def write_and_open(prefs, crowd=None, **options):
        evaluation = popl.evaluate(create_votes(8), "bradley-terry", baselines=[], answers=[0], people=5)
        write_report(crowd or popl.fit(prefs), prefs, tmp_path / "report.html", evaluation=evaluation, **options)
        return open_page(tmp_path / "report.html", 360)

    return write_and_open


def test_single_group_page_has_counts_pick_and_machine_written_tags(open_report, assert_accessible):
    crowd = popl.fit(prefs := create_votes(40))
    page = open_report(prefs, crowd, count=1)
    assert sorted(page.locator("#common .name").all_inner_texts()) == ["drafted", "unanimous"]
    assert "39 agree · 0 disagree · 1 pass" in page.inner_text("#common")
    assert page.locator("#divides .name").all_inner_texts() == ["even"]
    assert page.locator("#pick .name").all_inner_texts() == [crowd.find_fair_pick().item]
    assert "Not asked yet" in page.inner_text("#unasked")
    assert page.get_by_text("new", exact=True).count() == page.locator("#unasked .name").count() == 1
    marks = page.locator(".item").evaluate_all("items => items.map(item => [...item.children].map(c => c.textContent))")
    assert {mark[0] for mark in marks if "machine-written" in mark} == {"drafted", "new"}
    assert page.get_by_text("drafted").count() == marks.count(["drafted", "machine-written"]) >= 2
    assert_accessible(page)


def test_command_reads_machine_written_marks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pl.DataFrame({"annotator": np.arange(10) // 2, "chosen": "drafted", "rejected": "typed"}).write_csv("pairs.csv")
    pl.DataFrame({"item": ["typed", "drafted"], MACHINE_WRITTEN: [0, 1]}).write_csv("items.csv")
    popl.fit(popl.read_preferences("pairs.csv", "items.csv"), "bradley-terry").save("crowd.popl")
    CliRunner().invoke(app, "report crowd.popl pairs.csv --items items.csv -o report.html", catch_exceptions=False)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert page.count(">machine-written<") == page.count(">drafted<") > 0


def test_six_voters_give_too_early_headline(open_report):
    page = open_report(create_votes(6))
    assert page.inner_text("h1") == "It is too early to tell"
    assert "too early" in page.inner_text("#pick")
    assert page.locator("#summary .name, #common .name").count() == 0


def test_no_fair_pick_across_prompts(open_report):
    person, prompt = np.divmod(np.arange(20 * 6), 6)
    texts = {"prompt": [f"Question {index}?" for index in prompt], "chosen": "A full reply.", "rejected": "No."}
    prefs = popl.read_preferences(pl.DataFrame({"annotator": person, **texts}))
    crowd = popl.fit(prefs, encoder=lambda texts: np.array([[len(text)] for text in texts], float), generations=10)
    page = open_report(prefs, crowd)
    assert "different prompts" in page.inner_text("#pick")
    assert page.locator("#summary .name, #slate").count() == 0


@pytest.mark.parametrize("is_one_hot", [False, True])
def test_the_summary_names_every_level_that_may_be_the_best(tmp_path, open_page, is_one_hot):
    rng, names = np.random.default_rng(0), np.array(["bike", "bus", "car"])
    levels = rng.integers(3, size=(1200, 2))
    first_wins = np.array([0, 0, -2])[levels] @ [1, -1] > rng.logistic(size=len(levels))
    chosen, rejected = np.where(first_wins[:, None], levels, levels[:, ::-1])[levels[:, 0] != levels[:, 1]].T
    columns = {f"mode_{name}": (names == name).astype(int) for name in names} if is_one_hot else {"mode": names}
    items = pl.DataFrame(columns)[np.arange(30) % 3].with_columns(item=np.arange(30))
    pairs = {"annotator": np.arange(len(chosen)) % 60}
    pairs |= {
        "chosen": chosen + 3 * rng.integers(10, size=len(chosen)),
        "rejected": rejected + 3 * rng.integers(10, size=len(chosen)),
    }
    prefs = popl.read_preferences(pairs, items)
    write_report(popl.fit(prefs, generations=100), prefs, tmp_path / "report.html")
    phrase = open_page(tmp_path / "report.html").inner_text(".preference > div")
    assert sorted(phrase.removesuffix(" (mode)").split(" or ")) == ["bike", "bus"]
