"""TURF and MaxDiff scores, on simulated best-worst answers."""

import itertools

import numpy as np
import pytest

import popl
from popl.population import _subsets

NAMES = ["apple", "apricot", "avocado", "banana", "cherry", "date", "elder", "fig"]
MEANS = np.array([[4, 3.5, 0, -1, -1, 0, -2, -2], [-1, -1, 0, 4, 2.5, 0, -2, -2]])


def sample_people(person_count, rng):
    return rng.normal(MEANS[(np.arange(person_count) % 10 >= 7).astype(int)], 0.5)


def compute_true_scores(people):
    odds = np.exp(people - people.mean(axis=1, keepdims=True))
    probabilities = odds / (odds + 3)
    return 100 * probabilities / probabilities.sum(axis=1, keepdims=True)


@pytest.fixture(scope="module")
def utilities():
    return sample_people(150, np.random.default_rng(0))


@pytest.fixture(scope="module")
def prefs(utilities):
    rng, rows = np.random.default_rng(1), []
    for person, task in itertools.product(range(len(utilities)), range(10)):
        offered_indices = rng.permutation(len(NAMES))[:4]
        best = (utilities[person, offered_indices] + rng.gumbel(size=4)).argmax()
        worst = (rng.gumbel(size=4) - utilities[person, offered_indices] - 99 * (np.arange(4) == best)).argmax()
        rows += [
            {"respondent": person, "task": task, "item": NAMES[item], "best": index == best, "worst": index == worst}
            for index, item in enumerate(offered_indices)
        ]
    return popl.read_preferences(rows)


@pytest.fixture(scope="module")
def crowd(prefs):
    return popl.fit(prefs, generations=50)


def test_the_cover_equals_exhaustive_search():
    for seed in range(12):
        is_acceptable = np.random.default_rng(seed).random((10, 20 * seed)) < 0.25
        for count in range(11):
            rows, is_exact = _subsets.select_cover(is_acceptable, count)
            subsets = map(list, itertools.combinations(range(10), count))
            assert is_acceptable[rows].any(axis=0).sum() == max(
                is_acceptable[rows].any(axis=0).sum() for rows in subsets
            )
            assert (len(set(rows)), is_exact) == (count, True)


def test_exhausted_search_budget_logs_warning(crowd, monkeypatch, caplog):
    monkeypatch.setattr(_subsets, "_MAX_SEARCH_WORK", 0)
    assert len(crowd.compute_turf(count=2)) == 2
    assert "a better set may exist" in caplog.text


def test_turf_omits_redundant_item(crowd):
    table = crowd.compute_turf(NAMES, 2)
    assert table.columns == ["item", "cumulative_reach", "low", "high"]
    assert table["item"][0] in ("apple", "apricot")  # the majority's top two
    assert table["item"][1] == "banana"
    assert table["cumulative_reach"].to_numpy() == pytest.approx([0.7, 1], abs=0.04)
    assert table["low"][0] < 0.7 < table["high"][0] < table["low"][0] + 0.2
    assert crowd.compute_turf(NAMES, 3, include="fig", exclude=["Apple"])["item"].to_list() == [
        "fig",
        "apricot",
        "banana",
    ]


def test_top_and_threshold_rules_recover_true_reach(crowd):
    people = sample_people(20_000, np.random.default_rng(2))
    odds = np.exp(people[:, 0] - people.mean(axis=1))
    for options, is_reached in ({"top": 1}, people.argmax(axis=1) == 0), ({"threshold": 0.8}, odds > 4):
        _, reach, low, high = crowd.compute_turf(count=1, include=["apple"], **options).row(0)
        assert abs(reach - is_reached.mean()) < 0.77 * (high - low) < 0.25


def test_after_votes_an_item_is_acceptable_if_it_beats_the_outside_option():
    rng = np.random.default_rng(0)
    people, items = np.divmod(np.arange(100 * 3 * 4) // 4, 3)
    utilities = np.where(
        people < 60, np.take([3, -3, -3], items), np.where(people < 80, np.take([-3, 3, -3], items), -3)
    )
    votes = {"annotator": people, "item": np.take(NAMES, items), "approved": utilities > rng.logistic(size=len(items))}
    table = popl.fit(popl.read_preferences(votes), generations=40).compute_turf(count=2)
    assert table["item"].to_list() == NAMES[:2]
    assert table["cumulative_reach"].to_numpy() == pytest.approx([0.6, 0.8], abs=0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"count": 9}, "from 1 to 8"),
        ({"count": 1, "include": NAMES[:2]}, "from 2 to 8"),
        ({"include": "fig", "exclude": "fig"}, "both include and exclude"),
        ({"exclude": "kiwi"}, "no items named 'kiwi'"),
        ({"top": 2, "threshold": 0.5}, "not both"),
        ({"threshold": 60}, "between 0 and 1"),
    ],
)
def test_invalid_options_raise_input_error(crowd, options, message):
    with pytest.raises(popl.InputError, match=message):
        crowd.compute_turf(**options)


def test_maxdiff_scores_sum_to_100_and_match_true_scores(crowd, prefs, utilities):
    table, expected = crowd.compute_maxdiff_scores(NAMES).sort("item"), compute_true_scores(utilities)
    assert crowd.recipe.set_size == 4
    assert table["score"].sum() == pytest.approx(100)
    widths = (table["high"] - table["low"]).to_numpy()
    assert (abs(table["score"].to_numpy() - expected.mean(axis=0)) < 0.77 * widths).all()
    assert widths.max() < 7
    by_camp = crowd.compute_maxdiff_scores(by="camp").group_by("camp", maintain_order=True).first()
    assert by_camp["item"].to_list() == ["apple", "banana"]
    people = crowd.people(prefs)
    scores = people.compute_maxdiff_scores(NAMES).select("^score of .*$").to_numpy()[people.find_indices(range(150))]
    assert scores.sum(axis=1) == pytest.approx(100)
    assert abs(scores - expected).mean() < abs(expected.mean(axis=0) - expected).mean() / 3
