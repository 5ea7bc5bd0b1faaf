import re
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import popl
from popl.population import is_large_group
from popl.report import write_report

ITEM_COUNT = 24
FIRST_HALF = (np.arange(ITEM_COUNT) < ITEM_COUNT // 2).astype(int)
ALTERNATING, PAIRED = np.arange(ITEM_COUNT) % 2, np.arange(ITEM_COUNT) // 2 % 2


def create_votes(ballots, prefix="voter"):
    person, item = np.indices(np.shape(ballots)).reshape(2, -1)
    ids = {"annotator": [f"{prefix}{index}" for index in person], "item": [f"idea {index}" for index in item]}
    return pl.DataFrame(ids | {"approved": np.ravel(ballots)})


def simulate_ballots(ballot, person_count, seed=0):
    return ballot ^ (np.random.default_rng(seed).random((person_count, ITEM_COUNT)) < 0.03)


def convert_to_pairs(votes):
    """Each vote decides a pair of items. Their order in the file, and so their indices, follow the answers."""
    left, right, is_yes = pl.col("item") + " left", pl.col("item") + " right", pl.col("approved") == 1
    return votes.select(
        "annotator",
        chosen=pl.when(is_yes).then(left).otherwise(right),
        rejected=pl.when(is_yes).then(right).otherwise(left),
    )


@pytest.fixture(scope="module")
def unanimous_crowd():
    """A model that accepts any data, and has no other explanation for an unusual ballot than carelessness."""
    crowd = popl.fit(popl.read_preferences(create_votes([FIRST_HALF] * 40)), "bradley-terry")
    return replace(
        crowd, method="popl", members=replace(crowd.members, careless_probability=0.05), training_summary=None
    )


@pytest.fixture
def render_report(tmp_path):
    def render(table, crowd=None, **options):
        prefs = popl.read_preferences(table)
        write_report(crowd or popl.fit(prefs), prefs, tmp_path / "report.html", **options)
        return (tmp_path / "report.html").read_text(encoding="utf-8")

    return render


@pytest.mark.parametrize("convert", [pl.DataFrame, convert_to_pairs], ids=["votes", "pairs"])
def test_page_is_independent_of_small_camp(render_report, convert):
    large_camps = create_votes(np.vstack([simulate_ballots(FIRST_HALF, 14), simulate_ballots(1 - FIRST_HALF, 11, 1)]))
    evaluation = popl.evaluate(popl.read_preferences(large_camps), "bradley-terry", baselines=[], people=5)
    first, second = (
        render_report(convert(pl.concat([create_votes([ballot] * 3, "hidden"), large_camps])), evaluation=result)
        for ballot, result in [(ALTERNATING, None), (1 - PAIRED, evaluation)]
    )
    assert first == second
    assert "fall into 2 camps" in first
    assert "25 people" in first
    assert " agree · " not in first


def test_one_remaining_camp_has_no_share(render_report):
    page = render_report(create_votes(np.vstack([simulate_ballots(FIRST_HALF, 30), [1 - FIRST_HALF] * 4])))
    assert "2 camps" not in page
    assert 'class="share"' not in page
    assert "A few people are left out" in page


def test_careless_ballot_is_not_recoverable(render_report, unanimous_crowd):
    attentive = create_votes(simulate_ballots(FIRST_HALF, 40))
    first, second = (
        render_report(pl.concat([attentive, create_votes([ballot], "careless")]), unanimous_crowd)
        for ballot in (ALTERNATING, PAIRED)
    )
    assert first == second
    assert " agree · " not in first
    # With 40 voters, an approval to the nearest percent would give the exact count.
    approvals = {int(value) for value in re.findall(r"(\d+)% say yes", first)}
    positions = {float(value) for value in re.findall(r'<circle cx="([\d.]+)%" cy="15"', first)}
    assert {0, 100} <= approvals == positions <= set(range(0, 101, 10))


def test_counts_are_rounded_beside_many_careless_people(render_report, unanimous_crowd):
    guesses = np.random.default_rng(0).integers(2, size=(8, ITEM_COUNT))
    page = render_report(create_votes(np.vstack([[FIRST_HALF] * 38, guesses])), unanimous_crowd)
    assert "8 people seem to have guessed" in page
    assert set(re.findall(r"\S+ agree · \S+ disagree", page)) == {
        "≈40 agree · &lt;5 disagree",
        "&lt;5 agree · ≈40 disagree",
    }


def test_item_with_few_voters_in_a_group_has_no_counts(render_report):
    """Its total minus the other camp's counts would be their votes. A repeated vote is not another voter."""
    votes = create_votes([FIRST_HALF] * 12 + [1 - FIRST_HALF] * 8)
    votes = votes.filter((pl.col("item") != "idea 0") | (pl.int_range(pl.len()) < 13 * ITEM_COUNT))
    unnamed = pl.DataFrame({"annotator": None, "item": ["idea 1"], "approved": 1}, votes.schema)
    page = render_report(pl.concat([votes, *[votes.filter(annotator="voter12", item="idea 0")] * 5, unnamed]))
    rows = re.findall(r'>idea (\d+)<.*?<div class="counts">(.*?)</div>', page.partition('id="ranking"')[2], re.DOTALL)
    assert len(rows) == ITEM_COUNT
    assert {index for index, counts in rows if "agree" not in counts} == {"0", "1"}


@pytest.mark.parametrize(
    "extra_ids",
    [[], [None], [None] * ITEM_COUNT * 4, ["stray", "typo"], ["voter0"] * ITEM_COUNT * 4],
    ids=["none", "blank", "many blank", "stray", "repeated"],
)
def test_three_people_give_no_figures(render_report, extra_ids):
    votes = create_votes([FIRST_HALF, FIRST_HALF, ALTERNATING])
    extra = pl.concat([votes] * 2).head(len(extra_ids)).with_columns(annotator=pl.Series(extra_ids, dtype=pl.String))
    votes = pl.concat([votes, extra])
    page = render_report(votes, popl.fit(popl.read_preferences(votes), "bradley-terry"))
    assert "Too few people" in page
    assert "idea" not in page


def test_only_small_camps_give_no_figures(render_report, tmp_path, open_page, assert_accessible):
    votes = create_votes([FIRST_HALF] * 4 + [1 - FIRST_HALF] * 4)
    assert "2 camps" in render_report(votes, ids=True)
    assert "Too few people" in render_report(votes)
    assert_accessible(open_page(tmp_path / "report.html"))


def test_no_claim_about_group_sizes_without_ids(render_report):
    page = render_report(create_votes(simulate_ballots(FIRST_HALF, 20)).drop("annotator"), count=2)
    assert not re.search(r"(fewer than|under) 5 people", page)
    assert "without annotator ids nobody can be put in a group" in page


def test_data_without_the_models_ids_is_refused(tmp_path):
    prefs = popl.read_preferences(create_votes(simulate_ballots(FIRST_HALF, 6)))
    with pytest.raises(popl.InputError, match="fitted with annotator ids"):
        write_report(popl.fit(prefs, generations=5), prefs.without_ids(), tmp_path / "report.html")


@pytest.mark.parametrize(
    ("answer_counts", "expected"),
    [
        ([], False),
        ([9] * 4 + [0], False),
        ([1] * 5, True),
        ([24, 24, 24, 1, 1], False),
        ([500, 1, 1, 1, 1, 1], False),
        ([500] + [10] * 40, True),
    ],
)
def test_is_large_group(answer_counts, expected):
    assert is_large_group(np.array(answer_counts, int)) == expected
