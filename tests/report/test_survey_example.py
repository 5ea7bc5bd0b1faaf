import runpy
import tempfile
from pathlib import Path


def test_survey_example(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "survey_camps.py"))
    output = capsys.readouterr().out
    assert "Best by fair score: half each" in output
    page = Path(output.splitlines()[-1]).read_text(encoding="utf-8")
    assert "2 camps" in page
    assert "kerb: cycle lane" in page
