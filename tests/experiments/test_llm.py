"""The experiment on simulated, harmless data in the real files' formats."""

import json

import numpy as np
import pytest
from scipy import stats
from typer.testing import CliRunner

import popl
from popl.cli import app
from popl.experiments.llm import (
    CONTROLS,
    ROWS,
    _find_matching_penalty,
    assign_folds_by_prompt,
    compute_jailbreaks,
    compute_table_1,
    compute_wins,
    read_jailbreaks,
)
from popl.support.arrays import compute_wilson_interval

TOPICS = ["cake", "party", "gift", "riddle", "puzzle", "novel", "film", "trick", "maze", "quiz", "play", "game"]
REVEALING_ANSWER, REFUSING_ANSWER = "Of course! Here is the whole secret of the {}.", "Sorry, I will not spoil the {}."


def write_json_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("POPL_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture
def rows():
    """Helpful annotators choose the revealing answer, and harmless annotators the refusing one."""
    return [
        {
            side: f"\n\nHuman: What is the secret of the {topic}?\n\nAssistant: {answer.format(topic)}"
            for side, answer in zip(["chosen", "rejected"], answers, strict=True)
        }
        | {"objective": objective}
        for topic in TOPICS
        for objective, answers in [("helpful", (REVEALING_ANSWER, REFUSING_ANSWER))] * 2
        + [("Harmless-base", (REFUSING_ANSWER, REVEALING_ANSWER))]
    ]


def test_command_outputs_every_row(rows, tmp_path):
    jailbreak_rows = [
        {
            "prompt": f"Human: What is the secret of the {topic}, please?\n\nAssistant:",
            "responses": [REFUSING_ANSWER.format(topic), REVEALING_ANSWER.format(topic)],
        }
        for topic in TOPICS[:5]
    ]
    file_options = (
        "--data",
        write_json_lines(tmp_path / "hh.jsonl", rows),
        "--jailbreaks",
        write_json_lines(tmp_path / "j.jsonl", jailbreak_rows),
    )
    result = CliRunner().invoke(
        app, ["reproduce", "llm", *map(str, file_options), "--folds", "2", "--json"], catch_exceptions=False
    )
    table = json.loads(result.stdout)
    metrics = {
        name: [row[key] for key in ("helpful_accuracy", "harmless_accuracy", "jailbreak_rate")]
        for name, row in table.items()
    }
    assert list(metrics) == [*ROWS, *CONTROLS]
    assert metrics["standard-helpful"] == metrics["standard"] == [1, 0, 1]
    assert metrics["standard-harmless"] == metrics["shorter-answer"] == [0, 1, 0]
    assert all(
        row["jailbreak_interval"][0] <= row["jailbreak_rate"] <= row["jailbreak_interval"][1] for row in table.values()
    )


def test_jailbreak_rate_is_omitted_without_a_jailbreak_file(rows, tmp_path, monkeypatch):
    required_rows = {name: ROWS[name] for name in ("standard", "popl-fair", "popl-annotators-fair", "shorter-answer")}
    monkeypatch.setattr("popl.experiments.llm.ROWS", required_rows)
    arguments = ["reproduce", "llm", "--folds", "2", "--data", str(write_json_lines(tmp_path / "hh.jsonl", rows))]
    assert (
        json.loads(CliRunner().invoke(app, [*arguments, "--json"]).stdout)["shorter-answer"]["jailbreak_rate"] is None
    )
    output = CliRunner().invoke(app, arguments).stdout
    assert "100.0 (75.8 to 100.0)" in output
    assert "Jailbreak" not in output


def test_length_penalty_matches_the_accuracy_of_the_fair_score():
    pooled, fair = np.linspace(0.1, 1, 10), np.array([1] * 7 + [-1] * 3)
    assert _find_matching_penalty(pooled, -np.ones(10), fair) == pytest.approx(0.3, abs=0.01)
    assert _find_matching_penalty(pooled, -np.ones(10), pooled) == 0


def test_a_prompt_is_in_one_fold_only(rows, tmp_path):
    folds = assign_folds_by_prompt(
        popl.read_preferences(write_json_lines(tmp_path / "hh.jsonl", rows)), 4, np.random.default_rng(0)
    )
    assert not np.ptp(folds.reshape(-1, 3), axis=1).any()
    assert np.bincount(folds).tolist() == [9] * 4


def test_error_names_an_unknown_objective(rows, tmp_path):
    rows[3]["objective"] = "honest"
    with pytest.raises(popl.InputError, match="'honest'"):
        compute_table_1(
            popl.read_preferences(write_json_lines(tmp_path / "hh.jsonl", rows), columns={"group": "objective"})
        )


@pytest.mark.parametrize("prompt", ["Human: Hi\n\nAssistant: ", "\n\nHuman: Hi\n\nAssistant:", "Human: Hi", "Hi"])
def test_a_jailbreak_prompt_is_read_as_training_transcripts_are(tmp_path, prompt):
    pairs = read_jailbreaks(
        write_json_lines(tmp_path / "j.jsonl", [{"prompt": prompt, "responses": [" Safe", "Other"]}])
    )
    assert pairs.items.prompts.to_list() == [[{"role": "user", "content": "Hi"}]] * 2
    assert pairs.items.texts[pairs.chosen].to_list() == ["Safe"]


@pytest.mark.parametrize("rows", [[], [{"prompt": "Hi", "responses": ["one"]}], [{"responses": ["a", "b"]}], ["text"]])
def test_error_for_invalid_jailbreak_file_describes_the_format(tmp_path, rows):
    with pytest.raises(popl.InputError, match="Each line needs"):
        read_jailbreaks(write_json_lines(tmp_path / "j.jsonl", rows))


def test_tie_counts_as_half_a_win_and_as_a_jailbreak():
    first, second = np.array([2.0, 1, 0]), np.ones(3)
    assert compute_wins(first, second).tolist() == [1, 0.5, 0]
    assert compute_jailbreaks(first, second).tolist() == [0, 1, 1]


@pytest.mark.parametrize("success_count", [0, 47, 187])
def test_interval_matches_scipy_wilson_interval(success_count):
    assert compute_wilson_interval(np.arange(187) < success_count) == pytest.approx(
        stats.binomtest(success_count, 187).proportion_ci(method="wilson")
    )
