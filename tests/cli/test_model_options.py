"""Interactions, constraints, covariates and diagnostics, through the commands."""

import json

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import popl
from popl.cli import app
from popl.methods import fit_for_prediction

FIT_COMMAND = "fit pairs.csv --items items.csv"


def run_command(command_line):
    return CliRunner().invoke(app, command_line.split(), catch_exceptions=False).stdout


def read_json(command_line):
    return json.loads(run_command(f"{command_line} --json"))


@pytest.fixture(scope="module")
def study_directory(tmp_path_factory):
    """120 simulated people whose coefficient of size is normal, with a mean of 0.6 in the north and -0.6 elsewhere."""
    directory, rng = tmp_path_factory.mktemp("study"), np.random.default_rng(0)
    size, price, delay = rng.integers(4, size=(3, 40))
    columns = {"size": size, "price": price + 1, "delay": delay, "brand": np.tile(["a", "b"], 20)}
    pl.DataFrame({"item": np.arange(40)} | columns).write_csv(directory / "items.csv")
    person, pairs = np.arange(120).repeat(10), rng.integers(40, size=(2, 1200))
    slopes = np.where(np.arange(120) < 60, 0.6, -0.6) + 0.8 * rng.normal(size=120)
    rewards = slopes[person] * size[pairs] - 0.6 * price[pairs]
    chosen, rejected = np.where(rewards[0] - rewards[1] > rng.logistic(size=1200), pairs, pairs[::-1])
    answers = {"chosen": chosen, "rejected": rejected, "annotator": person}
    pl.DataFrame(answers | {"region": np.where(person < 60, "north", "south")}).write_csv(directory / "pairs.csv")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        options = "--interaction brand:price --interaction size:delay --constraint delay=decreasing --covariate region"
        run_command(f"{FIT_COMMAND} {options} --constraint price=none --generations 40 -o crowd.popl")
    return directory


@pytest.fixture(autouse=True)
def enter_study_directory(study_directory, monkeypatch):
    monkeypatch.chdir(study_directory)


def test_interactions_have_effects_without_importance():
    rows = read_json("effects crowd.popl")
    interactions = {frozenset(row["attribute"].split(" x ")) for row in rows if row["importance"] is None}
    assert interactions == {frozenset(["brand", "price"]), frozenset(["size", "delay"])}


def test_constraints_are_stored_in_the_recipe():
    assert popl.load("crowd.popl").recipe.directions == {"delay": "decreasing"}


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (
            "evaluate pairs.csv --items items.csv --interaction none --constraint delay=increasing --covariate region",
            ([], {"price": "decreasing", "delay": "increasing"}),
        ),
        (
            "report crowd.popl pairs.csv --items items.csv --column profile=region -o report.html --force",
            ([("brand", "price"), ("size", "delay")], {"delay": "decreasing"}),
        ),
    ],
)
def test_cross_validation_fits_use_the_model_terms(command, expected, monkeypatch):
    crowds = []

    def fit_and_record(*arguments, **options):
        crowds.append(
            fit_for_prediction(*arguments, **options | ({"generations": 2} if arguments[1] == "popl" else {}))
        )
        return crowds[-1]

    monkeypatch.setattr("popl.evaluation._evaluate.fit_for_prediction", fit_and_record)
    run_command(command + " --people 20 --answers 2" * command.startswith("evaluate"))
    [crowd] = [crowd for crowd in crowds if crowd.method == "popl"]
    assert (crowd.recipe.interactions, crowd.recipe.directions) == expected
    assert crowd.covariates.names == ["region"]


def test_effects_by_covariate():
    rows = read_json("effects crowd.popl --by region")
    effects = {row["region"]: row["effect"] for row in rows if row["attribute"] == "size"}
    assert effects["north"] > 0.2 > -0.2 > effects["south"]


@pytest.mark.parametrize(
    ("options", "name"),
    [("--column profile=region --covariate region", "region"), ("--column group=region --covariate group", "group")],
)
def test_covariate_may_already_have_a_role(options, name, tmp_path):
    run_command(f"{FIT_COMMAND} {options} --generations 2 -o {tmp_path}/crowd.popl")
    assert popl.load(tmp_path / "crowd.popl").covariates.names == [name]


def test_effects_tables_overwrite_each_other(tmp_path):
    for options in "--by REGION", "--camps", "", "--by region":
        run_command(f"effects crowd.popl {options} -o {tmp_path}/effects.csv")
    pl.read_csv(tmp_path / "effects.csv").with_columns(notes=pl.lit("checked")).write_csv(tmp_path / "effects.csv")
    with pytest.raises(popl.InputError, match="--force"):
        run_command(f"effects crowd.popl -o {tmp_path}/effects.csv")


def test_people_have_sides_under_a_spread(tmp_path):
    assert popl.load("crowd.popl").camps().verdict == "spread"
    for _ in range(2):
        run_command(f"people crowd.popl pairs.csv -o {tmp_path}/people.csv")
    assert set(pl.read_csv(tmp_path / "people.csv")["camp"].drop_nulls()) == {"side 1", "side 2"}


def test_diagnostics_match_the_model():
    assert read_json("diagnostics crowd.popl") == popl.load("crowd.popl").diagnostics.to_dicts() != []


@pytest.mark.parametrize(("options", "expected"), [("--generations 2", False), ("--method bradley-terry", None)])
def test_fit_without_diagnostics(options, expected, tmp_path):
    assert read_json(f"{FIT_COMMAND} {options} -o {tmp_path}/crowd.popl")["converged"] is expected
    with pytest.raises(popl.InputError, match="no sampling diagnostics"):
        run_command(f"diagnostics {tmp_path}/crowd.popl")


def test_default_fit_reports_convergence(tmp_path):
    assert read_json(f"{FIT_COMMAND} -o {tmp_path}/crowd.popl")["converged"] is True


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--interaction brand", "form A:B"),
        ("--interaction brand:price:size", "form A:B"),
        ("--interaction brand:colour", "colour"),
        ("--constraint price", "form NAME="),
        ("--constraint price=down", "down"),
        ("--constraint price=none --constraint price=increasing", "two directions"),
        ("--covariate income", "income"),
        ("--covariate region --method paper", "does not use covariates"),
    ],
)
def test_invalid_fit_options(options, message):
    with pytest.raises(popl.InputError, match=message):
        run_command(f"{FIT_COMMAND} {options} -o unused.popl")


@pytest.mark.parametrize(("options", "message"), [("--by income", "region"), ("--by region --camps", "combined")])
def test_invalid_effects_options(options, message):
    with pytest.raises(popl.InputError, match=message):
        run_command(f"effects crowd.popl {options}")
