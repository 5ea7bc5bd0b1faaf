"""What a crowd reports about items, groups and differences for which it has few answers or none."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import popl
from popl.evaluation.simulated import SimulatedCrowd
from popl.population import is_established

NAMES = [f"s{number}" for number in range(24)]
ACQUIESCENCE_SENTENCE = "differ mainly in how readily they say yes"


def simulate_votes(logits, rng):
    annotators, items = np.indices(logits.shape).reshape(2, -1)
    is_approved = logits.ravel() > rng.logistic(size=logits.size)
    return pl.DataFrame({"annotator": annotators, "item": [f"s{item}" for item in items], "approved": is_approved})


def embed_texts(texts):
    return np.array([np.random.default_rng(int(text.split()[-1].lstrip("s"))).normal(size=4) for text in texts])


def compute_interval_widths(table):
    return dict(zip(table["item"], table["high"] - table["low"], strict=True))


@pytest.fixture(scope="module")
def votes():
    """Two camps. Both accept s0 to s5 and reject s6 to s11. Only the larger camp has seen s24, and two people s25."""
    logits = np.array([[2, -2, 2.5, -2.5], [2, -2, -2.5, 2.5]]).repeat(6, axis=1).repeat([60, 40], axis=0)
    logits *= np.tile(np.linspace(0.8, 1.8, 6), 4)  # with equal magnitudes, lapses would explain the noise as well
    rare = pl.DataFrame({"annotator": [*range(60), 0, 99], "item": ["s24"] * 60 + ["s25"] * 2, "approved": True})
    return pl.concat([simulate_votes(logits, np.random.default_rng(0)), rare])


@pytest.fixture(scope="module")
def voters(votes):
    """The item table also has s26, on which nobody voted."""
    prefs = popl.read_preferences(votes, pl.DataFrame({"item": [f"s{number}" for number in range(27)]}))
    return popl.fit(prefs, generations=50), prefs


@pytest.mark.parametrize("source", ["item table", "with_names"])
def test_an_item_without_answers_has_the_prior_variance(voters, source):
    crowd, name = (voters[0], "s26") if source == "item table" else (voters[0].with_names(["new"]), "new")
    table, known_scores = crowd.ranking([*NAMES, name]), crowd.score(NAMES)
    widths, row = compute_interval_widths(table), table.row(by_predicate=pl.col("item") == name, named=True)
    assert row["score"] == pytest.approx(known_scores.mean(), abs=0.4)
    assert widths[name] / 3.92 == pytest.approx(known_scores.std(), rel=0.35)
    assert widths[name] > 2 * np.median([widths[known] for known in NAMES])
    rewards = crowd.rewards([*NAMES, name])
    expected_sd = np.sqrt(rewards[:-1].var(axis=0) @ crowd.weights)
    assert np.sqrt(np.cov(rewards[-1], aweights=crowd.weights)) == pytest.approx(expected_sd, rel=0.3)
    assert row["fair"] < -1.5
    assert name not in crowd.camps().common_ground([*NAMES, name])["item"]


def test_with_names_changes_no_other_score_and_can_be_personalized_and_saved(voters, tmp_path):
    voters[0].with_names(["new", "other"]).save(tmp_path / "crowd.popl")
    crowd = popl.load(tmp_path / "crowd.popl")
    assert crowd.score(NAMES) == pytest.approx(voters[0].score(NAMES), abs=1e-4)
    person = crowd.personalize(popl.read_preferences({"item": ["new", "other"], "approved": [1, 0]}))
    assert np.subtract(*person.approval(["new", "other"])) > 0.3


@pytest.mark.parametrize("subject", ["camp", "person"])
def test_with_names_gives_a_camp_or_a_person_the_prior_variance_too(voters, subject):
    crowd = voters[0]
    answers = popl.read_preferences({"item": NAMES * 3, "approved": [0, 1] * 36})  # unlike any member's
    model = crowd.personalize(answers) if subject == "person" else crowd.camps()[0].population
    extended = model.with_names(["new"])
    assert extended.score(NAMES) == pytest.approx(model.score(NAMES), abs=1e-4)
    assert np.sqrt(np.cov(extended.rewards(["new"])[0], aweights=extended.weights)) > 1


def test_a_new_text_has_the_prior_variance_of_an_items_own_weight(votes):
    texts = pl.DataFrame({"item": NAMES, "text": [f"statement {name}" for name in NAMES]})
    prefs = popl.read_preferences(votes.filter(pl.col("item").is_in(NAMES)), texts)
    crowd, new_texts = popl.fit(prefs, encoder=embed_texts, generations=50), [f"new {n}" for n in range(100, 120)]
    known, new = crowd.ranking(texts), crowd.ranking(new_texts)
    assert (new["high"] - new["low"]).median() / 3.92 == pytest.approx(known["score"].std(), rel=0.4)
    assert new["fair"].max() < 0 < known["fair"].max()
    assert crowd.camps().common_ground(new_texts).is_empty()
    assert crowd.score(new_texts[3:4], by="fair") == pytest.approx(crowd.score(new_texts, by="fair")[3], abs=1e-4)


@pytest.mark.parametrize("has_votes", [False, True])
def test_common_ground_needs_votes_from_every_group(voters, has_votes):
    crowd, prefs = voters
    camps, data = crowd.camps(), prefs if has_votes else [*NAMES, "s24", "s25", "s26"]
    assert sorted(camps.common_ground(data)["item"]) == NAMES[:6]
    assert sorted(camps.approvals(data).filter(~pl.col("enough_votes"))["item"]) == ["s24", "s25", "s26"]


def test_a_claim_needs_five_answers_and_three_from_each_group():
    assert is_established([0.6] * 3 + [0.5], 0.5, [[3, 90, 0, 9], [3, 2, 9, 9]]).tolist() == [True, False, False, False]
    assert is_established([0.6] * 2, 0.5, [[4, 5]]).tolist() == [False, True]


@pytest.mark.parametrize(("person_count", "answer_count", "reason"), [(12, 3, "not enough answers"), (3, 30, "only 3")])
def test_few_answers_leave_the_verdict_unconfirmed(person_count, answer_count, reason):
    rng = np.random.default_rng(0)
    prefs = SimulatedCrowd.draw([1], rng, people=person_count, features=4, noise=1).sample_answers(answer_count, rng)
    camps = popl.fit(prefs, generations=50).camps()
    assert camps.verdict == "unconfirmed"
    assert reason in camps.summary


@pytest.fixture(scope="module")
def thresholds():
    """A crowd with one taste, of which a quarter has a threshold that is stricter by 4 logits, and its true logits."""
    logits = np.linspace(-2, 6, 24) - np.repeat([0, 4], [120, 40])[:, None]
    return popl.fit(popl.read_preferences(simulate_votes(logits, np.random.default_rng(0))), generations=50), logits


def test_the_summary_says_when_people_differ_in_acquiescence(thresholds, voters):
    assert ACQUIESCENCE_SENTENCE in thresholds[0].camps().summary
    assert ACQUIESCENCE_SENTENCE not in voters[0].camps().summary


def test_after_votes_the_fair_score_is_zero_where_the_strict_group_is_indifferent(thresholds):
    crowd, logits = thresholds
    fair_scores, is_decided = crowd.score(NAMES, by="fair"), abs(logits[-1]) > 1
    assert (np.sign(fair_scores) == np.sign(logits[-1]))[is_decided].all()
    assert np.polyval(np.polyfit(logits[-1], fair_scores, 1), 0) == pytest.approx(0, abs=0.5)
    assert (crowd.score(NAMES)[(logits[-1] > -2.3) & (logits[-1] < -1)] > 0).all()


def test_after_votes_the_ranking_is_ordered_by_approval():
    """s0 to s2 are the favourites of 40% of the people, and the least liked items of the others."""
    logits = np.array([[*[3] * 3, *[-1.5] * 5], [*[-9] * 3, *[-1.5] * 5]]).repeat([120, 180], axis=0)
    crowd = popl.fit(popl.read_preferences(simulate_votes(logits, np.random.default_rng(0))), generations=50)
    table = crowd.ranking()
    assert sorted(table["item"][:3]) == ["s0", "s1", "s2"]
    assert table["approval"].is_sorted(descending=True)
    assert table["approval"].to_numpy() == pytest.approx(crowd.approval(table["item"].to_list()))
    assert table.sort("item")["approval"].to_numpy() == pytest.approx(expit(logits).mean(axis=0), abs=0.07)
    assert table["win_rate"].arg_max() >= 3


def test_with_prompts_a_fair_score_does_not_depend_on_the_other_texts():
    rng = np.random.default_rng(0)
    texts = np.array([f"answer {number}" for number in range(1200)]).reshape(2, 600)
    coefficients = np.array([[2, 1, 0, 0], [-2, 1, 0, 0]])[np.arange(600) % 40 % 2]
    is_first = np.vecdot(embed_texts(texts[0]) - embed_texts(texts[1]), coefficients) > rng.logistic(size=600)
    chosen, rejected = np.where(is_first, texts, texts[::-1])
    rows = {"chosen": chosen, "rejected": rejected, "prompt": [f"prompt {index // 3}" for index in range(600)]}
    prefs = popl.read_preferences(rows | {"annotator": np.arange(600) % 40}, layout="texts")
    crowd = popl.fit(prefs, encoder=embed_texts, generations=20)
    assert crowd.recipe.prompt_baselines is not None
    candidates, prompts = [f"answer {number}" for number in range(2000, 2006)], ["prompt 900"] * 4 + ["prompt 1"] * 2
    separately = [
        crowd.score([text], by="fair", prompts=[prompt])[0] for text, prompt in zip(candidates, prompts, strict=True)
    ]
    assert crowd.score(candidates, by="fair", prompts=prompts) == pytest.approx(separately, abs=1e-4)
    assert crowd.ranking(candidates, prompts=prompts).sort("row")["fair"].to_numpy() == pytest.approx(
        separately, abs=1e-4
    )
    assert np.std(separately) > 0.3
