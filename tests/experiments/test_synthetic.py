import json

from typer.testing import CliRunner

from popl.cli import app
from popl.experiments import synthetic


def test_popl_has_a_higher_worst_group_tau_than_b_rex(tmp_path, monkeypatch):
    monkeypatch.setitem(synthetic.METHODS, "b-rex", {"size": 100, "generations": 3000})
    figure_path = tmp_path / "figure.png"
    result = CliRunner().invoke(app, ["reproduce", "synthetic", "--seeds", "1", "--json", "-o", str(figure_path)])
    taus = json.loads(result.stdout)
    assert all(min(group_taus) > 0.78 for group_taus in taus["popl"].values())
    assert min(taus["b-rex"]["clean"]) < min(*taus["paper"]["clean"], *taus["popl"]["clean"]) - 0.05
    assert figure_path.read_bytes().startswith(b"\x89PNG")
