"""Marginal means against their definition on the long table."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

import popl


@pytest.fixture(scope="module")
def answers():
    """Tasks of three profiles, in which the fourth choice is "none". Some tasks show one profile twice."""
    rng, tasks = np.random.default_rng(0), np.arange(600).repeat(3)
    table = pl.DataFrame({"battery": rng.choice(["8h", "16h", "24h"], 1800), "price": rng.choice([5, 10], 1800)})
    utilities = np.c_[((table["battery"] == "24h") - table["price"] / 5).to_numpy().reshape(-1, 3), np.full(600, -1)]
    is_chosen = (utilities + rng.gumbel(size=(600, 4))).argmax(axis=1)[:, None] == np.arange(3)
    ages = np.where(tasks < 200, "under 30", "30+")
    return table.with_columns(respondent=tasks // 10, task=tasks % 10, choice=is_chosen.ravel().astype(int), age=ages)


@pytest.mark.parametrize("by", [None, "age"])
def test_means_and_clustered_intervals_equal_their_definition(answers, by):
    table = popl.compute_marginal_means(
        popl.read_preferences(answers, columns={"profile": ["age"], "code": ["0:none"]}), by=by
    )
    assert table["level"].to_list() == ["5", "10", "8h", "16h", "24h"] * (2 if by else 1)
    assert not by or table["age"].unique(maintain_order=True).to_list() == ["under 30", "30+"]
    for row in table.to_dicts():
        rows = answers.filter(
            pl.col(row["attribute"]).cast(str) == row["level"], pl.col("age") == row["age"] if by else True
        )
        mean = rows["choice"].mean()
        sums = rows.group_by("respondent").agg((pl.col("choice") - mean).sum())["choice"].to_numpy()
        half_width = stats.t.ppf(0.975, len(sums) - 1) * (len(sums) * sums.var(ddof=1)) ** 0.5 / len(rows)
        actual = [row[name] for name in ("profile_count", "marginal_mean", "low", "high")]
        assert actual == pytest.approx([len(rows), mean, mean - half_width, mean + half_width])


def test_weights_equal_repeated_rows_and_ties_count_half():
    items = {"item": ["a", "b"], "colour": ["red", "blue"]}
    pairs = pl.DataFrame(
        {"chosen": ["a", "b", "a"], "rejected": ["b", "a", "b"], "tie": [0, 0, 1], "weight": [5, 3, 2]}
    )
    repeated = pairs[np.arange(3).repeat(pairs["weight"])].drop("weight")
    columns = {"category": ["colour"]}
    actual, expected = (
        popl.compute_marginal_means(popl.read_preferences(rows, items, columns=columns)) for rows in (pairs, repeated)
    )
    assert actual["marginal_mean"].to_list() == pytest.approx([0.4, 0.6])
    assert actual[:, 2:].to_numpy() == pytest.approx(expected[:, 2:].to_numpy())


def test_continuous_attribute_is_binned_at_quartiles(answers):
    prefs = popl.read_preferences(answers.drop("age").with_columns(price=np.arange(1800) % 100 + 1))
    levels = popl.compute_marginal_means(prefs).filter(attribute="price")["level"]
    assert [level.split()[0] for level in levels] == ["up", "over", "over", "over"]


def test_missing_attributes_or_profile_column_raise_input_error(answers):
    with pytest.raises(popl.InputError, match="--column profile=town"):
        popl.compute_marginal_means(popl.read_preferences(answers), by="town")
    with pytest.raises(popl.InputError, match="table of attributes"):
        popl.compute_marginal_means(popl.read_preferences({"chosen": ["a"], "rejected": ["b"]}))
