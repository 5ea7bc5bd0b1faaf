import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import popl
from popl.cli import app
from popl.cli._outputs import round_table


def run_command(command_line):
    return CliRunner().invoke(app, command_line.split(), catch_exceptions=False).stdout


@pytest.fixture(scope="module")
def study_directory(tmp_path_factory):
    """Simulated voters: 40 have a positive coefficient of size and 20 a negative one. All prefer a lower price."""
    study_directory, rng = tmp_path_factory.mktemp("study"), np.random.default_rng(0)
    items = pl.DataFrame({"sku": list("abcdefghijkl"), "size": np.arange(12) % 4, "price": np.arange(12) // 4})
    person, item = np.divmod(np.arange(60 * 24), 24)
    item = item % 12
    utilities = np.where(person < 40, 3, -3) * (item % 4 - 1.5) - (item // 4 - 1)
    votes = {"who": person, "sku": items["sku"].gather(item), "approved": utilities > rng.logistic(size=len(item))}
    pl.DataFrame(votes | {"town": np.where(person < 40, "north", "south")}).write_csv(study_directory / "votes.csv")
    items.write_csv(study_directory / "items.csv")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(study_directory)
        run_command("fit votes.csv --items items.csv --column annotator=who --column item=sku -o crowd.popl")
    return study_directory


@pytest.fixture(autouse=True)
def enter_study_directory(study_directory, monkeypatch):
    monkeypatch.chdir(study_directory)


EXPECTED_COLUMNS = {
    "score crowd.popl": ["item", "score"],
    "score crowd.popl items.csv": ["item", "score"],
    "effects crowd.popl --per price --camps": ["camp", "attribute", "level", "effect", "low", "high"],
    "ranking crowd.popl": ["item", "score", "low", "high", "win_rate", "fair", "approval"],
    "diagnostics crowd.popl": ["quantity", "r_hat", "ess"],
    "shares crowd.popl items.csv --none": ["item", "share"],
    "slate crowd.popl -n 2": ["item", "share"],
    "simulate crowd.popl items.csv --none --by camp": ["camp", "item", "share", "low", "high"],
    "sweep crowd.popl items.csv a price": ["value", "share", "low", "high"],
    "optimize crowd.popl": ["size", "price", "share", "low", "high", "revenue"],
    "turf crowd.popl -n 2 --include a --exclude b": ["item", "cumulative_reach", "low", "high"],
    "maxdiff crowd.popl": ["item", "score", "low", "high"],
    "maxdiff crowd.popl votes.csv": ["annotator", "answers", "camp", "careless", "score of a"],
    "means votes.csv --items items.csv --column annotator=who --column item=sku --by town": ["town", "attribute"],
    "people crowd.popl votes.csv": ["annotator", "answers", "camp", "careless"],
    "camps crowd.popl --count 3": ["camp", "share"],
    "camps crowd.popl votes.csv --column profile=town": ["column", "value", "people", "camp 1", "camp 2"],
    "approval crowd.popl votes.csv": ["item", "camp 1", "camp 2", "lowest"],
    "approval crowd.popl votes.csv --only representative": ["camp", "item"],
}


@pytest.mark.parametrize("command_line", EXPECTED_COLUMNS)
def test_table_overwrites_only_a_file_of_the_same_type(command_line, tmp_path):
    output_path = tmp_path / "wave1.csv"
    output_path.write_text("chosen,rejected\na,b\n")
    with pytest.raises(popl.InputError, match="--force"):
        run_command(f"{command_line} -o {output_path}")
    assert output_path.read_text() == "chosen,rejected\na,b\n"
    run_command(f"{command_line} -o {output_path} --force")
    rows = json.loads(run_command(f"{command_line} -o {output_path} --json"))
    table = pl.read_csv(output_path)
    assert table.columns[: len(EXPECTED_COLUMNS[command_line])] == EXPECTED_COLUMNS[command_line]
    assert len(rows) == len(table) > 1


@pytest.mark.parametrize(
    ("command_line", "old_header", "new_column"),
    [
        ("ranking crowd.popl", "item,score,low,high,win_rate,fair", "approval"),
        ("approval crowd.popl votes.csv", "item,camp 1,camp 2,lowest,gap,camp 1 low,camp 1 agree", "enough_votes"),
    ],
)
def test_table_overwrites_one_without_the_newer_columns(command_line, old_header, new_column, tmp_path):
    (output_path := tmp_path / "table.csv").write_text(f"{old_header}\n")
    run_command(f"{command_line} -o {output_path}")
    assert new_column in pl.read_csv(output_path).columns


@pytest.mark.parametrize(
    ("command_line", "name"),
    [
        ("fit votes.csv --column item=sku --method bradley-terry", "wave2.csv"),
        ("personalize crowd.popl votes.csv", "me.popl"),
        ("report crowd.popl votes.csv --items items.csv", "page.html"),
    ],
)
def test_model_or_report_overwrites_only_a_file_of_the_same_type(command_line, name, tmp_path):
    (output_path := tmp_path / name).write_text("<!doctype html>my own work")
    with pytest.raises(popl.InputError, match="--force"):
        run_command(f"{command_line} -o {output_path}")
    run_command(f"{command_line} -o {output_path} --force")
    assert "Wrote" in run_command(f"{command_line} -o {output_path}")


def test_force_does_not_overwrite_an_input():
    with pytest.raises(popl.InputError, match="also an input"):
        run_command("fit votes.csv -o votes.csv --force")


def test_camps_are_profiled_from_a_table_of_people(tmp_path):
    pl.DataFrame({"id": range(60), "age": range(20, 80), "pet": "cat"}).write_csv(tmp_path / "people.csv")
    rows = json.loads(
        run_command(f"camps crowd.popl votes.csv --people {tmp_path}/people.csv --column profile=age --json")
    )
    assert [(row["value"], row["camp 1"], row["camp 2"]) for row in rows] == [
        ("up to 34", 15, 0),
        ("over 34, up to 49", 15, 0),
        ("over 49, up to 64", 10, 5),
        ("over 64", 0, 15),
    ]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("command_line", ["score crowd.popl", "inspect votes.csv --column item=sku"])
def test_write_error_on_standard_output_exits_with_status_2(command_line):
    with open("/dev/full", "w") as full_device:
        result = subprocess.run(
            [sys.executable, "-m", "popl", *command_line.split()], stdout=full_device, stderr=subprocess.PIPE
        )
    assert (result.returncode, result.stderr) == (2, b"Error: Cannot write: No space left on device.\n")


def test_personal_model_from_ask_matches_personalize_on_its_exported_answers(tmp_path):
    command_line = f"ask crowd.popl items.csv --answers {tmp_path}/answers"
    output = CliRunner().invoke(app, command_line.split(), input="y\nno\np\n2\nn\nu\n", catch_exceptions=False).stdout
    assert "Yes or no?" in output
    assert "'2' is not an answer" in output
    CliRunner().invoke(app, [*command_line.split(), "--pairs"], input="1\n", catch_exceptions=False)
    answers = popl.read_preferences(tmp_path / "answers/answers.csv", tmp_path / "answers/items.csv")
    assert (sorted(answers.with_outside), len(answers.passes), answers.people) == ([False, True, True], 1, 1)
    expected_approvals = popl.load("crowd.popl").personalize(answers).approval("items.csv")
    assert popl.load(tmp_path / "answers/me.popl").approval("items.csv") == pytest.approx(expected_approvals, abs=0.02)


def test_round_table_preserves_short_values_and_integer_parts():
    values = np.random.default_rng(0).uniform(-1, 1, 2000) * 10.0 ** np.arange(-16, 4).repeat(100)
    assert round_table(pl.DataFrame({"x": values}), 4)["x"].to_list() == [float(f"{value:.4g}") for value in values]
    table = pl.DataFrame(
        {"typed": [1299.99, -0.0, None], "large": np.pi * np.array([1e4, 1e6, np.nan]), "count": 123456}
    )
    assert round_table(table, 4).write_csv().split() == [
        "typed,large,count",
        "1299.99,31416.0,123456",
        "0.0,3141593.0,123456",
        ",NaN,123456",
    ]


def test_rounded_scores_keep_their_order(tmp_path):
    pl.DataFrame({"size": 1 + np.arange(1000) * 1e-5, "price": 1}).write_csv(tmp_path / "close.csv")
    run_command(f"score crowd.popl {tmp_path}/close.csv -o {tmp_path}/scores.csv")
    assert pl.read_csv(tmp_path / "scores.csv")["score"].n_unique() == 1000


@pytest.mark.parametrize("option", ["--url", "--completion-url"])
@pytest.mark.parametrize("url", ["javascript:alert(1)", "example.org", "https://", "http://a:b/", "https://a.org/\x1b"])
def test_ask_rejects_an_invalid_url(option, url):
    with pytest.raises(popl.InputError, match=f"^{option} is .* must be an http"):
        run_command(f"ask items.csv --web {option} {url}")


def test_policies_file_is_rejected_by_a_reward_command():
    with pytest.raises(popl.InputError, match="holds policies"):
        run_command(f"score {Path(__file__).parents[1]}/policies/version_1.popl --trust-remote-code")
