import io
import subprocess
import sys

import numpy as np
import polars as pl
import pytest


def run_popl(*arguments, cwd):
    return subprocess.run([sys.executable, "-m", "popl", *arguments], cwd=cwd, capture_output=True, text=True)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """A model of simulated people, of whom 80% have a positive coefficient of sugar and 20% a negative one."""
    directory, rng = tmp_path_factory.mktemp("job"), np.random.default_rng(0)
    pl.DataFrame({"item": [f"drink {index}" for index in range(20)], "sugar": range(20)}).write_csv(
        directory / "items.csv"
    )
    first, second, person = *rng.integers(20, size=(2, 1000)), np.arange(1000) // 10
    first_wins = (first - second) * np.where(person < 80, 1, -1) > rng.logistic(scale=2, size=1000)
    sides = {"chosen": np.where(first_wins, first, second), "rejected": np.where(first_wins, second, first)}
    pairs = pl.DataFrame(
        {side: [f"drink {index}" for index in indices] for side, indices in sides.items()} | {"annotator": person}
    )
    pairs.write_csv(directory / "pairs.csv")
    pairs.tail(10).write_csv(directory / "answers.csv")
    process = run_popl("fit", "pairs.csv", "--items", "items.csv", "-o", "crowd.popl", cwd=directory)
    assert "2 camps" in process.stdout, process.stderr
    return directory


def test_best_item_differs_by_mean_fair_and_personal_score(directory):
    assert run_popl("personalize", "crowd.popl", "answers.csv", "-o", "me.popl", cwd=directory).returncode == 0
    best_indices = [
        pl.read_csv(io.StringIO(run_popl("score", model, "items.csv", "--by", by, cwd=directory).stdout))[
            "score"
        ].arg_max()
        for model, by in [("crowd.popl", "mean"), ("crowd.popl", "fair"), ("me.popl", "mean")]
    ]
    assert best_indices[0] > 16 > best_indices[1] > 3 > best_indices[2]


def test_scores_keep_the_names_of_products_without_ids(directory):
    (directory / "new.csv").write_text("Shelf,Product,sugar\ntop,Tonic,2\ntop,Cola,18\n")
    table = pl.read_csv(io.StringIO(run_popl("score", "crowd.popl", "new.csv", cwd=directory).stdout))
    assert table.sort("score")["name"].to_list() == ["Tonic", "Cola"]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["fit", "pairs.csv", "-o", "pairs.csv"], "also an input"),
        (["fit", "items.csv", "-o", "new.popl"], "items.csv"),
        (["score", "pairs.csv", "items.csv"], "not a popl model"),
    ],
)
def test_input_error_prints_one_line_and_exits_with_status_2(directory, arguments, expected_message):
    process = run_popl(*arguments, cwd=directory)
    assert (process.returncode, process.stdout, process.stderr.count("\n")) == (2, "", 1)
    assert expected_message in process.stderr


def test_importing_the_cli_loads_no_numpy_polars_torch_or_rich():
    program = "import sys, popl.cli; print({'numpy', 'polars', 'torch', 'rich'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
