import json
from itertools import combinations
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from popl import InputError
from popl.cli import app
from popl.design import compute_d_error, generate_design, predict_standard_errors, read_specification

EXAMPLES = Path(__file__).parents[2] / "examples"


def create_attributes(*level_counts):
    return {f"a{index}": list(range(count)) for index, count in enumerate(level_counts)}


def get_tasks(study, design):
    """The (versions, tasks, alternatives, attributes) cells."""
    return (
        design[list(study.levels)]
        .to_numpy()
        .reshape(study.version_count, -1, study.alternative_count, len(study.levels))
    )


def assert_distinct_tasks(study, design):
    for version in get_tasks(study, design):
        tasks = [frozenset(map(tuple, task)) for task in version]
        assert len(set(tasks)) == study.task_count + study.holdout_count
        assert {len(task) for task in tasks} == {study.alternative_count}


@pytest.mark.parametrize("seed", range(4))
def test_random_studies_are_balanced_and_distinct(seed):
    rng = np.random.default_rng(seed)
    counts = {"tasks": rng.integers(6, 14), "alternatives": rng.integers(2, 6), "versions": rng.integers(4, 70)}
    study = read_specification({"attributes": create_attributes(*rng.integers(2, 8, 4))}, **counts, holdouts=seed)
    assert_distinct_tasks(study, design := generate_design(study))
    tasks = get_tasks(study, design.filter(holdout=0))
    for index, levels in enumerate(study.attributes.values()):
        by_position = (tasks[..., index, None] == levels).sum(axis=1)
        for level_counts in by_position, by_position.sum(axis=1), by_position.sum(axis=0), by_position.sum(axis=(0, 1)):
            assert np.ptp(level_counts, axis=-1).max() <= 1
    holdouts = design.filter(holdout=1).drop("version")
    assert len(holdouts.unique()) == seed * study.alternative_count == len(holdouts) / study.version_count


def test_d_error_matches_reference_values():
    study = {"attributes": create_attributes(2, 2), "alternatives": 2, "tasks": 2, "versions": 1}
    keys = {"version": 1, "task": [1, 1, 2, 2], "alternative": [1, 2, 1, 2], "a0": [0, 1, 0, 1]}
    assert compute_d_error(study, pl.DataFrame(keys | {"a1": [0, 1, 1, 0]})) == pytest.approx(1 / 2)  # information 2 I
    assert compute_d_error(study, pl.DataFrame(keys | {"a1": [0, 1, 0, 0]})) == pytest.approx(1)  # [[2, 1], [1, 1]]
    assert compute_d_error(study, pl.DataFrame(keys | {"a1": [0, 1, 0, 1]})) == np.inf
    with pytest.raises(InputError, match="a1 = 5"):
        compute_d_error(study, pl.DataFrame(keys | {"a1": [0, 1, 5, 1]}))


@pytest.mark.parametrize(("version_count", "max_ratio"), [(1, 0.9), (60, 1)])
def test_d_error_is_below_that_of_random_designs(version_count, max_ratio):
    study = read_specification({"attributes": create_attributes(3, 4, 2, 5, 3)}, versions=version_count)
    design, rng = generate_design(study), np.random.default_rng(0)
    random_errors = [
        compute_d_error(
            study,
            design.with_columns(**{name: rng.choice(levels, len(design)) for name, levels in study.levels.items()}),
        )
        for _ in range(21)
    ]
    assert compute_d_error(study, design) <= max_ratio * np.median(random_errors)


def test_the_search_reaches_a_known_optimum():
    """In an orthogonal design of pairs that differ in every binary attribute, the information is tasks times I."""
    study = {"attributes": create_attributes(*[2] * 5), "alternatives": 2, "tasks": 8, "versions": 1}
    assert compute_d_error(study, generate_design(study)) == pytest.approx(1 / 8)


def test_prohibited_products_are_excluded_and_levels_stay_balanced():
    rules = [{"a0": 0, "a1": [0, 1]}, {"a1": 3, "a2": 1, "a3": 0}]
    study = read_specification({"attributes": create_attributes(3, 4, 3, 2), "prohibited": rules, "holdouts": 2})
    assert_distinct_tasks(study, design := generate_design(study))
    assert design.filter(pl.col("a1") < 2, a0=0).is_empty()
    assert design.filter(a1=3, a2=1, a3=0).is_empty()
    for name in study.attributes:
        counts = design.filter(holdout=0)[name].unique_counts()
        assert counts.max() <= 1.1 * counts.min()


def test_level_balance_is_relaxed_to_avoid_confounding():
    """Exact balance would leave only the products (0, 1) and (1, 0)."""
    study = {"attributes": create_attributes(2, 2, 3), "prohibited": {"a0": 0, "a1": 0}, "alternatives": 2}
    design = generate_design(study, version_count=3)
    assert all(compute_d_error(study, version) < np.inf for version in design.partition_by("version"))


def test_position_balance_is_relaxed_to_identify_every_effect():
    study = {"attributes": create_attributes(*[2] * 10), "alternatives": 2, "tasks": 10, "versions": 1}
    assert compute_d_error(study, generate_design(study)) < 0.15  # an orthogonal design would have 0.1


def test_versions_of_one_task_obey_prohibitions():
    study = {"attributes": create_attributes(3, 4), "prohibited": {"a0": 0, "a1": 2}, "tasks": 1, "holdouts": 1}
    assert generate_design(study, version_count=50).filter(a0=0, a1=2).is_empty()


def test_tasks_are_distinct_when_all_possible_tasks_are_required():
    study = read_specification({"attributes": create_attributes(2, 2), "alternatives": 2, "tasks": 5, "holdouts": 1})
    assert_distinct_tasks(study, generate_design(study))


def test_maxdiff_finds_the_fano_plane():
    design = generate_design(list("abcdefg"), task_count=7, alternative_count=3, version_count=1)
    pairs = [pair for task in design["item"].to_numpy().reshape(7, 3) for pair in combinations(sorted(task), 2)]
    assert sorted(pairs) == list(combinations("abcdefg", 2))
    assert len(design.unique(["item", "alternative"])) == 21


def test_maxdiff_versions_are_connected_and_pairs_are_balanced():
    study = read_specification(EXAMPLES / "maxdiff.toml", versions=110)
    design = generate_design(study).filter(holdout=0)
    assert all(compute_d_error(study, version) < np.inf for version in design.partition_by("version"))
    assert set(design.group_by("version", "item").len()["len"]) == {3}
    pair_counts = design.join(design, ["version", "task"]).filter(pl.col("item") < pl.col("item_right"))
    pair_counts = pair_counts.group_by("item", "item_right").len()["len"]
    assert len(pair_counts) == 66
    assert pair_counts.max() - pair_counts.min() <= 5  # of 90, where random sets have a standard deviation of 9


def test_standard_errors_without_heterogeneity_are_the_logits():
    """With equal utilities, a pair that differs in a binary attribute has the information 1 / 4 on its effect."""
    study = {"attributes": {"a": ["x", "y"], "b": [0, 10], "c": ["x", "y"]}, "alternatives": 2, "tasks": 4}
    table = predict_standard_errors(study, sample_sizes=[100, 400], effect_size=0, spread=0)
    assert table["standard_error"].to_list() == pytest.approx([0.1, 0.01, 0.1, 0.05, 0.005, 0.05])
    with pytest.raises(InputError, match=r"spread .* not -1"):
        predict_standard_errors(study, spread=-1)


def test_command_writes_the_design_and_standard_errors(tmp_path):
    def run_design(*options):
        arguments = ["design", str(EXAMPLES / "attributes.toml"), "--versions", "2", *map(str, options)]
        return CliRunner().invoke(app, arguments, catch_exceptions=False)

    output, errors = tmp_path / "design.csv", tmp_path / "errors.csv"
    result = run_design("-o", output, "--errors", errors, "--respondents", 250)
    assert "n = 250" in result.stdout
    assert pl.read_csv(errors).shape == (8, 4)
    expected = generate_design(EXAMPLES / "attributes.toml", version_count=2)
    assert pl.read_csv(output).equals(expected.with_columns(offers_none=1))
    assert run_design().stdout == output.read_text()
    result = json.loads(run_design("--json", "--seed", 1, "--no-none").stdout)
    assert pl.DataFrame(result["design"]).columns == expected.columns
    assert not pl.DataFrame(result["design"]).equals(expected)
    pl.read_csv(output).with_columns(choice=1).write_csv(output)
    with pytest.raises(InputError, match="is not an unanswered design"):
        run_design("-o", output)
