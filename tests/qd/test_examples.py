import runpy
import sys
from pathlib import Path

import polars as pl
import pytest

from popl import qd

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_write_with_task_on_the_default_models(capsys):
    runpy.run_path(EXAMPLES / "write_with_task.py")
    assert len(pl.read_csv("reviews.csv")) >= 4
    output = capsys.readouterr().out
    assert "very negative" in output
    assert "very positive" in output


def test_evolve_heuristic_improves_on_its_seeds(mock_server, monkeypatch, capsys):
    def respond(index, path, body):
        program = f"def priority(item, free):\n    return -abs(free - item - {body.get('seed', 0) % 8})"
        return 200, {"choices": [{"message": {"content": f"Try this:\n```python\n{program}\n```\nGood luck!"}}]}

    mock_server.override = respond
    monkeypatch.setattr(sys, "argv", ["", "--server", mock_server.url, "--evaluations", "20"])
    example = runpy.run_path(EXAMPLES / "evolve_heuristic.py", run_name="__main__")
    seed_quality = max(example["evaluate"](seed).quality for seed in example["TASK"].seeds)
    assert seed_quality < max(elite.quality for elite in qd.open_run("heuristics.run").elites) < 1
    assert "def priority(item, free):\n    return -abs(" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("source", "expected_message"),
    [
        ("def priority(item, free) return", "SyntaxError"),
        ("values = bytearray(1 << 30)", "MemoryError"),
        ("import os; os.environ['HOME']", "KeyError"),
        ("import os; print([0] * 500, file=os.sys.__stdout__, flush=True); os._exit(0)", "over its capacity"),
    ],
)
def test_evolve_heuristic_rejects_faulty_programs(source, expected_message):
    with pytest.raises((RuntimeError, ValueError), match=expected_message):
        runpy.run_path(EXAMPLES / "evolve_heuristic.py")["evaluate"](source)
