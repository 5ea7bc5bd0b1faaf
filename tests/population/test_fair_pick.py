"""The fair pick and common ground, on simulated crowds with known utilities."""

import numpy as np
import polars as pl
import pytest

import popl

NAMES = [f"idea {index}" for index in range(12)]
DIVISIVE = np.linspace(1.5, 3, 11) * np.resize([1, -1], 11)
OPPOSED = np.array([[1, *DIVISIVE], [1, *-DIVISIVE]])  # both camps like idea 0


def fit_votes(utilities, names=NAMES):
    """Each row of `utilities` is a person who votes on every idea."""
    annotators, items = np.indices(utilities.shape).reshape(2, -1)
    is_approved = utilities.ravel() > np.random.default_rng(0).logistic(size=utilities.size)
    votes = {"annotator": annotators, "item": np.take(NAMES, items), "approved": is_approved}
    return popl.fit(popl.read_preferences(votes, pl.DataFrame({"item": names})), generations=60)


def simulate_pairs(utilities, answer_count):
    rng, annotators = np.random.default_rng(0), np.repeat(np.arange(len(utilities)), answer_count)
    first, second = np.array([rng.choice(len(NAMES), 2, replace=False) for _ in annotators]).T
    is_first = utilities[annotators, first] - utilities[annotators, second] > rng.logistic(size=len(first))
    chosen, rejected = np.take(NAMES, np.where(is_first, [first, second], [second, first]))
    return popl.read_preferences({"annotator": annotators, "chosen": chosen, "rejected": rejected})


@pytest.fixture(scope="module")
def opposed_voters():
    return fit_votes(OPPOSED.repeat([104, 56], axis=0), [*NAMES, "unasked"])


def test_the_pick_is_the_idea_that_both_camps_like(opposed_voters):
    pick = opposed_voters.find_fair_pick(NAMES[::-1])
    assert (pick.is_established, pick.item, pick.row, pick.reason) == (True, "idea 0", 11, None)
    assert pick.probability >= 0.95
    assert pick.table.row(0)[:4] == ("idea 0", pick.probability, 160, True)
    assert "idea 0" not in pick.rivals["item"]


def test_an_unasked_idea_competes_but_cannot_be_the_pick(opposed_voters):
    pick = opposed_voters.find_fair_pick([*NAMES[1:], "unasked"])
    assert (pick.item, pick.probability, pick.reason) == (None, None, "too early")
    assert "too few answers on 1 item" in pick.summary
    assert pick.rivals.filter(item="unasked").select("answers", "enough_answers").rows() == [(0, False)]
    assert opposed_voters.find_fair_pick(["unasked"]).reason == "too early"


def test_many_unasked_ideas_leave_the_pick_open(opposed_voters):
    crowd = opposed_voters.with_names([f"new {index}" for index in range(600)])
    assert crowd.find_fair_pick().table.filter(item="idea 0")["probability"].item() < 0.9


def test_near_equal_ideas_of_one_mind_are_common_ground_and_give_a_pick():
    crowd = fit_votes(np.tile([6, 6, 6, 6, *np.linspace(-3, 0, 8)], (24, 1)))
    pick = crowd.find_fair_pick()
    assert sorted([pick.item, *pick.rivals.filter(pl.col("probability") > 0.5)["item"]]) == NAMES[:4]
    assert sorted(crowd.camps().common_ground(NAMES)["item"]) == NAMES[:4]


def test_six_people_of_one_camp_establish_nothing():
    rng = np.random.default_rng(0)
    crowd = popl.fit(simulate_pairs(np.tile(rng.permutation(np.linspace(-4, 4, 12)), (6, 1)), 200), generations=60)
    assert crowd.clustering.disagreement[1] < 0.125
    assert crowd.camps().verdict == "unconfirmed"
    assert "among 6 people" in crowd.camps().summary
    assert "6 of the 14 people" in crowd.find_fair_pick().summary
    assert crowd.camps().common_ground(NAMES).is_empty()


def test_after_comparisons_common_ground_needs_more_than_a_rank():
    """Ideas 1 to 5 lie at both camps' median, so their estimated ranks are on either side by chance."""
    utilities = np.array([[3, 0, 0, 0, 0, 0, 3, 3, -3, -3, -3, -3], [3, 0, 0, 0, 0, 0, -3, -3, 3, 3, -3, -3]])
    camps = popl.fit(simulate_pairs(utilities.repeat([36, 24], axis=0), 15), generations=60).camps()
    assert camps.verdict == "camps"
    assert camps.common_ground(NAMES)["item"].to_list() == ["idea 0"]


def simulate_unrelated_camps(seed, person_count, vote_count, mean=0):
    """A crowd fitted to the votes of five equal camps on 20 ideas, and the (camps, ideas) true utilities."""
    rng = np.random.default_rng(seed)
    utilities, annotators = rng.normal(mean, 1.5, (5, 20)), np.arange(person_count).repeat(vote_count)
    items = rng.random((person_count, 20)).argsort(axis=1)[:, :vote_count].ravel()
    is_approved = utilities[annotators % 5, items] > rng.logistic(size=len(items))
    prefs = popl.read_preferences({"annotator": annotators, "item": items, "approved": is_approved})
    return popl.fit(prefs, generations=100), utilities


def find_common_rows(crowd, **options):
    return crowd.camps().common_ground(list(range(20)), **options)["row"].to_list()


def test_camps_that_cancel_in_the_mean_are_not_taken_for_agreement(tmp_path):
    """An idea's true sd between people is about 1.4. A prior scale that is shared with the mean reward gives 0.7."""
    sds = []
    for seed in range(4):
        crowd, utilities = simulate_unrelated_camps(seed, 30, 10)
        crowd.save(path := tmp_path / "crowd.popl")
        assert popl.load(path).clustering.may_lack_camp
        assert crowd.clustering.disagreement[1] > 0.15
        assert (utilities[:, find_common_rows(crowd)] > 0).all()
        sds.append(crowd.rewards(list(range(20)))[:, crowd.weights > 0].std(axis=1).mean())
    assert np.mean(sds) > 0.85


def test_strict_common_ground_protects_a_camp_that_the_sides_hide():
    worst_utilities = {False: [], True: []}
    for seed in range(4):
        crowd, utilities = simulate_unrelated_camps(seed, 200, 10, mean=1)
        for strict, values in worst_utilities.items():
            values += utilities[:, find_common_rows(crowd, strict=strict)].min(axis=0).tolist()
    assert min(worst_utilities[False]) < -0.5
    assert min(worst_utilities[True]) > 0


def test_models_that_cannot_establish_a_pick_give_the_reason(opposed_voters):
    prefs = simulate_pairs(OPPOSED.repeat([20, 10], axis=0), 10)
    assert popl.fit(prefs.without_ids(), generations=5).find_fair_pick().reason == "no ids"
    assert popl.fit(prefs, "bradley-terry").find_fair_pick().reason == "no posterior"
    assert opposed_voters.camps()[0].population.find_fair_pick().reason == "no posterior"


def test_texts_with_several_prompts_have_no_pick():
    rows = {"chosen": ["a", "bb"] * 20, "rejected": ["ccc", "dddd"] * 20, "prompt": ["p", "q"] * 20}
    prefs = popl.read_preferences(rows | {"annotator": np.arange(40) // 2}, layout="texts")
    crowd = popl.fit(prefs, encoder=lambda texts: np.array([[len(text), 1.0] for text in texts]), generations=5)
    assert crowd.find_fair_pick(prefs.items).reason == "several prompts"
    assert crowd.find_fair_pick(["a", "ccc"], prompts="p").table["probability"].null_count() == 0


def test_few_answers_for_each_pair_of_items_cannot_rule_out_camps():
    """Camps could differ along any of 11 directions, and 30 people with 10 noisy answers resolve none of them."""
    crowd = popl.fit(simulate_pairs(np.zeros((30, len(NAMES))), 10), generations=60)
    assert crowd.clustering.disagreement[1] > 0.15
    assert crowd.camps().verdict == "unconfirmed"
