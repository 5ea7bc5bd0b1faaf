import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import popl
from popl.cli import app
from popl.experiments.demo import simulate_canteen

WITHOUT_EXTRAS = """
import sys
from popl.cli import app
app(standalone_mode=False)
assert not {"torch", "transformers", "pandas", "fastapi", "openai"} & set(sys.modules)
"""


def test_demo_reports_camps_within_24_lines_and_overwrites_nothing(tmp_path):
    (tmp_path / "popl-demo").mkdir()
    (tmp_path / "popl-demo" / "report.html").write_text("existing")
    command, environment = [sys.executable, "-c", WITHOUT_EXTRAS, "demo"], os.environ | {"PYTHONUTF8": "1"}
    process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, encoding="utf-8", check=True)
    lines, directory = process.stdout.splitlines(), tmp_path / "popl-demo-2"
    assert len(lines) <= 24
    assert max(map(len, lines[:-1])) <= 80
    assert Path(lines[-1]).samefile(directory / "report.html")
    assert "3 camps" in (directory / "report.html").read_text(encoding="utf-8")
    assert (tmp_path / "popl-demo" / "report.html").read_text() == "existing"

    shares = [camp.share for camp in popl.load(directory / "crowd.popl").camps()]
    percentages = [int(match) for match in re.findall(r"^camp \d +(\d+)%", process.stdout, re.M)]
    assert percentages == pytest.approx([100 * share for share in shares], abs=0.5001)  # a tie may round either way
    pooled, fair = ([*map(int, re.findall(r"#(\d+)", line))] for line in lines if "#" in line)
    assert max(fair) < max(pooled)
    assert len(popl.read_preferences(directory / "pairs.csv", items=directory / "items.csv")) == 6000


def test_non_empty_output_directory_is_refused(tmp_path):
    (tmp_path / "pairs.csv").write_text("existing")
    assert "overwrites nothing" in str(CliRunner().invoke(app, ["demo", "-o", str(tmp_path)]).exception)
    assert (tmp_path / "pairs.csv").read_text() == "existing"


def test_seed_determines_the_simulated_answers():
    assert simulate_canteen(1).pairs.equals(simulate_canteen(1).pairs)
    assert not simulate_canteen(1).pairs.equals(simulate_canteen(2).pairs)
