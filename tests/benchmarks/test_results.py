import shutil
import subprocess
import sys
from pathlib import Path

import pytest

PAGE = """Prose.
<!-- results: failing -->
earlier table
<!-- end -->
<!-- results: echo DATA/camera --seed 1 -->
<!-- end -->
More prose.
"""


@pytest.fixture
def checkout(tmp_path):
    for name in "benchmarks", "docs", "the data":
        (tmp_path / name).mkdir()
    shutil.copy(Path(__file__).parents[2] / "benchmarks/results.py", tmp_path / "benchmarks")
    (tmp_path / "benchmarks/failing.py").write_text("print('partial table'); raise SystemExit(3)")
    (tmp_path / "benchmarks/echo.py").write_text(r"import sys; print(r'\1', *sys.argv[1:], sep=' | ')")
    (tmp_path / "docs/results.md").write_text(PAGE)
    return tmp_path


def run_results(checkout, *options):
    command = [sys.executable, checkout / "benchmarks/results.py", checkout / "the data", *options]
    return subprocess.run(command, capture_output=True, text=True)


def test_a_failed_section_keeps_its_text_and_later_sections_are_written(checkout):
    expected = PAGE.replace("1 -->\n", f"1 -->\n\n\\1 | {checkout / 'the data'}/camera | --seed | 1\n\n")
    for _ in range(2):
        process = run_results(checkout)
        assert process.returncode == 1
        assert "failing: FAILED with status 3" in process.stdout
        assert (checkout / "docs/results.md").read_text() == expected


def test_only_selects_sections_by_script_name(checkout):
    assert run_results(checkout, "--only", "echo").returncode == 0
    assert run_results(checkout, "--only", "failing", "--list").stdout == "failing\n"
    assert "names no section" in run_results(checkout, "--only", "missing").stderr
