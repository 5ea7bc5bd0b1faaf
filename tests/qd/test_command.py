import json
from collections import Counter
from pathlib import Path

import polars as pl
import pytest

from popl import InputError, qd, read_preferences
from popl.preferences import read_items


def test_json_and_exports(run_popl, mock_server, task_file):
    exports = "--items", "items.csv", "--export", "all.jsonl", "--pairs", "pairs.csv"
    output = json.loads(
        run_popl("explore", task_file, "--server", mock_server.url, "--evaluations", 30, "--json", *exports)
    )
    elites = output["elites"]
    assert (output["evaluations"], output["coverage"]) == (30, len(elites) / 6)
    assert output["qd_score"] == pytest.approx(sum(elite["quality"] for elite in elites))
    assert len({tuple(elite["cell"]) for elite in elites}) == len(elites) > 3

    items = read_items("items.csv")
    assert (items.texts.to_list(), items.attributes) == ([elite["text"] for elite in elites], None)
    text_table = pl.read_ndjson("all.jsonl")
    assert (len(text_table), text_table["elite"].sum()) == (30, len(elites))
    pl.read_csv("pairs.csv").with_columns(winner=pl.lit("left")).write_csv("labelled.csv")
    assert len(read_preferences("labelled.csv")) == len(elites) * (len(elites) - 1) // 2

    request_count = len(mock_server.bodies)
    assert "after 30 evaluations" in run_popl("explore", "moods.run", "--export", "all.csv")
    assert pl.read_csv("all.csv")["text"].to_list() == text_table["text"].to_list()
    assert len(mock_server.bodies) == request_count


@pytest.mark.parametrize("count", [0, 1, 2, 3, 6, 7, 20])
def test_pairs_are_distinct_and_balanced(count):
    texts = [qd.Text(index, f"t{index}", quality=1, cell=(index,), admitted=True) for index in range(count)]
    pairs = [frozenset(row[:2]) for row in qd.create_pair_table(qd.Run({}, {"seed": 0}, (), texts)).rows()]
    assert len(set(pairs)) == len(pairs) == count * min(count - 1, 6) // 2
    assert set(Counter(text for pair in pairs for text in pair).values()) <= {min(count - 1, 6)}


def test_generated_text_is_escaped_in_the_terminal_and_in_csv(run_popl, mock_server, task_file):
    reply = {"choices": [{"message": {"content": "=HYPERLINK(1) \x1b[31m [bold]red[/bold] today"}}]}
    mock_server.override = lambda index, path, body: None if body.get("logprobs") else (200, reply)
    output = run_popl("explore", task_file, "--server", mock_server.url, "--evaluations", 3, "--items", "items.csv")
    assert "\\x1b[31m [bold]red[/bold]" in output
    assert "2 near-duplicate" in output
    assert ",'=HYPERLINK" in Path("items.csv").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--export", "all.txt"], ".csv or .jsonl"),
        (["--export", "a.csv", "--items", "a.csv"], "different names"),
        (["-o", "a.csv", "--items", "a.csv"], "different names"),
        (["-o", "moods.toml"], "also an input"),
        (["-o", "nowhere/a.run"], "no directory"),
    ],
)
def test_bad_outputs_are_refused_before_any_work(run_popl, mock_server, task_file, arguments, message):
    with pytest.raises(InputError, match=message):
        run_popl("explore", task_file, "--server", mock_server.url, *arguments)
    assert not mock_server.headers


def test_reproduce_compares_on_the_same_bins_and_resumes(run_popl, fake_model_class, task_file, monkeypatch):
    models = {}

    def create_named_model(name):
        models[name] = fake_model_class()
        models[name].name = name
        return models[name]

    monkeypatch.setattr(qd, "local_model", create_named_model)
    command = "reproduce", "qdaif", "--task", task_file, "--evaluations", 40, "--seeds", 2, "--unseen-judge", "unseen"
    results = {result["method"]: result for result in json.loads(run_popl(*command, "--json"))["results"]}
    assert [len(results[method]["qd_scores"]) for method in qd.METHODS] == [2, 2, 2, 1, 1, 1]
    assert len({qd.open_run(path).axes for path in Path("qdaif-results").glob("*.run")}) == 1
    assert results["qdaif"]["qd_scores"][1] == qd.open_run("qdaif-results/moods-qdaif-1.run").qd_score
    # The two judges are the same function here, so their scores must agree.
    assert results["qdaif"]["unseen_qd_scores"] == pytest.approx(results["qdaif"]["qd_scores"])
    assert models["unseen"].questions
    assert not models["unseen"].prompts
    assert Path("qdaif-results/curves.png").read_bytes().startswith(b"\x89PNG")
    assert "novelty-search" in run_popl(*command)
    assert not any(model.calls for model in models.values())
