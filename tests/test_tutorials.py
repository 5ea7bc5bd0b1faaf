"""Run the `sh` and `python` blocks of each tutorial in order, in an empty directory. `text` blocks are output."""

import os
import re
import subprocess
import sysconfig
from pathlib import Path

import pytest

TUTORIAL_PATHS = sorted((Path(__file__).parent.parent / "docs").glob("tutorial-*.md"))


@pytest.mark.parametrize("path", TUTORIAL_PATHS, ids=lambda path: path.stem)
def test_tutorial_runs(path, tmp_path, monkeypatch):
    """The `python` blocks share one namespace. Each `sh` block is a new shell, without its `pip install` lines."""
    blocks = re.findall(r"(?ms)^```(sh|python)\n(.*?)^```$", path.read_text("utf-8"))
    assert blocks
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    namespace = {"__name__": "__main__"}
    for index, (language, code) in enumerate(blocks, start=1):
        if language == "python":
            exec(compile(code, f"{path.name}, block {index}", "exec"), namespace)
        else:
            script = re.sub(r"(?m)^.*\bpip install\b.*$", "", code)
            subprocess.run(["bash", "-euo", "pipefail", "-c", script], stdin=subprocess.DEVNULL, check=True)
