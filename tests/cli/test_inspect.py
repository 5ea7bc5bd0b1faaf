import json
import logging
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from popl.cli import app
from popl.cli._inputs import AnswerInput

SHEET = """who,left,right,winner,mood
ann,a,b,left,1
ann,b,a,left,1
ann,a,b,tie,1
bo,c,d,right,1
bo,b,a,right,1
bo,a,b,left,1
bo,a,b,,1
"""
ITEMS = "item,text,price,colour\na,long text,3,red\nb,short,2,red\nc,tiny,1,blue\nd,longer,1,red\ne,unseen,9,red\n"


@pytest.fixture
def arguments(tmp_path):
    (tmp_path / "sheet.csv").write_text(SHEET)
    (tmp_path / "items.csv").write_text(ITEMS)
    return ["inspect", str(tmp_path / "sheet.csv"), "--items", str(tmp_path / "items.csv"), "--column", "annotator=who"]


def test_json_output_has_counts_and_shortcut_accuracies(arguments):
    summary = json.loads(CliRunner().invoke(app, [*arguments, "--json"]).stdout)
    expected_counts = {"comparisons": 6, "ties": 1, "people": 2, "items": 5, "repeats": 3, "repeats_reversed": 1}
    expected_counts |= {"items_never_compared": 1, "connected_sets": 2, "items_outside_largest_set": 2}
    assert {name: summary[name] for name in expected_counts} == expected_counts
    assert (summary["left_out"], summary["unused_columns"]) == ({"rows with no answer": 1}, ["mood"])
    assert (summary["features"]["numbers"], summary["features"]["categories"]) == (["price"], {"colour": 2})
    assert {name: (shortcut["rule"], shortcut["accuracy"]) for name, shortcut in summary["shortcuts"].items()} == {
        "position": ("the left wins", 0.6),
        "length": ("the longer text wins", 0.8),
        "attribute": ("the higher price wins", 0.7),
    }


def test_text_output_has_roles_counts_and_shortcuts(arguments):
    output = CliRunner().invoke(app, arguments).stdout
    for phrase in (
        "who as annotator",
        "rows with no answer: 1",
        "2 unconnected sets",
        "is right 80.0%",
        "colour (2 levels)",
    ):
        assert phrase in output


def test_control_characters_in_names_are_escaped(tmp_path):
    (tmp_path / "a.csv").write_text("chosen,rejected,group,[bold]\x1b[2J\na,b,\x1b]0;x\x07,1\n")
    output = CliRunner().invoke(app, ["inspect", str(tmp_path / "a.csv")]).stdout
    assert "\x1b" not in output
    assert "[bold]\\x1b[2J" in output


def test_invalid_option_prints_one_line_and_exits_with_status_2(arguments):
    process = subprocess.run(
        [sys.executable, "-m", "popl", *arguments[:2], "--column", "who"], capture_output=True, text=True
    )
    assert (process.returncode, process.stdout) == (2, "")
    assert process.stderr == "Error: --column who is not of the form ROLE=NAME, as in --column annotator=worker.\n"


def test_read_answers_logs_the_layout_and_excluded_rows(arguments, caplog):
    with caplog.at_level(logging.INFO, "popl"):
        AnswerInput([arguments[1]], columns=["annotator=who"]).read_preferences()
    assert "as sheet: 6 comparisons by 2 people, of 4 items (bare names)." in caplog.text
    assert "Left out: rows with no answer (1). Columns not used: mood." in caplog.text
