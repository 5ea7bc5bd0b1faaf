"""Simulated voters, whose true probabilities of a yes are known."""

import json

import numpy as np
import polars as pl
import pytest
from scipy.special import expit, softmax
from typer.testing import CliRunner

import popl
from popl.cli import app
from popl.population import NoQuestionsLeft

NAMES = [f"s{number}" for number in range(24)]
# Six statements each: both camps accept, both reject, only the first accepts, only the second.
LOGITS = np.array([[2, -2, 2.5, -2.5], [2, -2, -2.5, 2.5]]).repeat(6, axis=1)


def simulate_votes(logits, seed=0, vote_fraction=0.8):
    rng = np.random.default_rng(seed)
    annotators, items = np.nonzero(rng.random(logits.shape) < vote_fraction)
    votes = np.where(logits[annotators, items] > rng.logistic(size=len(annotators)), "yes", "no")
    votes = np.where(rng.random(len(annotators)) < 0.05, "pass", votes)
    return popl.read_preferences({"annotator": annotators, "item": np.take(NAMES, items), "approved": votes})


@pytest.fixture(scope="module")
def prefs():
    return simulate_votes(LOGITS.repeat([90, 40], axis=0))


@pytest.fixture(scope="module")
def crowd(prefs, tmp_path_factory):
    popl.fit(prefs).save(path := tmp_path_factory.mktemp("model") / "voters.popl")
    return popl.load(path)


def test_approvals_match_true_probabilities(crowd):
    camps = crowd.camps()
    assert [camp.share for camp in camps] == pytest.approx([0.69, 0.31], abs=0.03)
    assert crowd.approval(NAMES) == pytest.approx([0.69, 0.31] @ expit(LOGITS), abs=0.12)
    for camp, expected in zip(camps, expit(LOGITS), strict=True):
        assert abs(camp.population.approval(NAMES) - expected).mean() < 0.05
    answers = popl.read_preferences({"item": ["s12", "s13", "s18", "s19"], "approved": [0, 0, 1, 1]})
    assert crowd.personalize(answers).approval(["s20"]) > 0.8
    assert crowd.predict(answers)[2] == pytest.approx(crowd.approval(["s18"])[0])
    assert (np.sign(crowd.score(NAMES)[:12]) == np.sign(LOGITS[0, :12])).all()


def test_vote_tables_recover_common_and_dividing_items(crowd, prefs):
    camps = crowd.camps()
    assert sorted(camps.common_ground(NAMES)["item"]) == NAMES[:6]
    assert sorted(camps.dividing(NAMES)["item"]) == NAMES[12:]
    assert set(camps.representative(NAMES, count=6).filter(camp="camp 2")["item"]) == set(NAMES[18:])
    table = camps.approvals(prefs)
    totals = [
        table.select(pl.sum_horizontal(f"^camp . {kind}$")).sum().item() for kind in ("agree", "disagree", "pass")
    ]
    assert totals == [(prefs.rejected < 0).sum(), (prefs.chosen < 0).sum(), len(prefs.passes)]
    # One study's intervals are correlated, so coverage is pooled over four studies.
    other_crowds = [popl.fit(simulate_votes(LOGITS.repeat([90, 40], axis=0), seed)) for seed in range(1, 4)]
    is_covered = [
        (rows[f"camp {number} low"].to_numpy() < expected) & (expected < rows[f"camp {number} high"].to_numpy())
        for rows in (model.camps().approvals(NAMES) for model in (crowd, *other_crowds))
        for number, expected in enumerate(expit(LOGITS), 1)
    ]
    assert np.mean(is_covered) > 0.88
    table = camps.approvals(NAMES)
    assert (table["camp 1 high"] - table["camp 1 low"]).mean() < 0.2


def create_ballots(ballots):
    annotators, items = np.indices(np.shape(ballots)).reshape(2, -1)
    return pl.DataFrame({"annotator": annotators, "item": np.take(NAMES, items), "approved": np.ravel(ballots) * 1})


@pytest.fixture
def run_approval(tmp_path):
    def run_command(model, votes, *options):
        model.save(tmp_path / "crowd.popl")
        votes.write_csv(tmp_path / "votes.csv")
        arguments = ["approval", str(tmp_path / "crowd.popl"), str(tmp_path / "votes.csv"), "--json", *options]
        return pl.DataFrame(json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout))

    return run_command


def test_approval_command_excludes_small_camp_and_careless_people(crowd, run_approval):
    first, second = LOGITS > 0
    careless = ~first ^ (np.arange(24) // 12 * np.arange(24) % 2 == 1)
    votes = create_ballots([first] * 9 + [second] * 3 + [careless])
    table = run_approval(crowd, votes)
    assert not any("camp 2" in column for column in table.columns)
    assert table["camp 1 agree"].to_list() == (9 * first).tolist()
    assert table["lowest"].equals(table["camp 1 low"])
    assert run_approval(crowd, votes, "--count", "1")["camp 1 agree"].equals(table["camp 1 agree"])
    assert set(run_approval(crowd, votes, "--only", "representative")["camp"]) == {"camp 1"}
    assert run_approval(crowd, votes, "--private")["camp 2 agree"].to_list() == (3 * second).tolist()
    with pytest.raises(popl.InputError, match="--private"):
        run_approval(crowd, create_ballots([first] * 4 + [second] * 4))


def test_columns_stay_aligned_when_first_camp_is_excluded(crowd):
    first, second = LOGITS > 0
    prefs = popl.read_preferences(create_ballots([first] * 2 + [second] * 7))
    actual = crowd.camps().exclude_small_groups(prefs).approvals(prefs).select("^camp.*$")
    assert actual.equals(crowd.camps().approvals(prefs).select("^camp 2.*$"))


def test_repeated_votes_give_the_same_membership_in_a_batch_as_alone(crowd, prefs):
    """A batch evaluates each distinct vote once. The votes of a single person are evaluated directly."""
    table = crowd.camps().membership(prefs)
    for annotator in 0, 129:
        expected = crowd.camps().membership(prefs.take(prefs.annotator == annotator))
        actual = table.filter(annotator=expected["annotator"].item())
        assert np.log(actual[:, 2:].to_numpy()) == pytest.approx(np.log(expected[:, 2:].to_numpy()), abs=1e-3)


@pytest.mark.parametrize("acquiescence", [0, 1.5])
def test_acquiescence_bias_creates_no_camp(acquiescence):
    rng = np.random.default_rng(3)
    logits = rng.normal(0, 1.5, 24) + acquiescence * rng.choice([-1, 1], (150, 1))
    prefs = simulate_votes(np.vstack([logits, np.full((bool(acquiescence) * 8, 24), 30)]))
    crowd = popl.fit(prefs)
    assert crowd.camps().verdict == "one"
    assert (crowd.people(prefs).table["careless"] > 0.5).sum() < 4


def test_unknown_text_error_recommends_encoder(crowd):
    with pytest.raises(popl.InputError, match="fit with an encoder"):
        crowd.score(["A statement that nobody has voted on."])


def test_next_vote_separates_camps_and_never_repeats(crowd):
    assert crowd.next_vote(NAMES) in NAMES[12:]
    person = crowd.personalize(popl.read_preferences({"item": NAMES[12:14], "approved": [1, 1]}))
    assert person.next_vote(NAMES[11:14]) == NAMES[11]
    assert len(set(person.next_question(NAMES))) == 2
    with pytest.raises(NoQuestionsLeft):
        person.next_vote(NAMES[12:14])


def test_evaluation_on_votes_beats_baselines(prefs):
    assert (
        popl.evaluate(prefs, answers=[5], people=20, baselines=["refit", "paper", "dpl-categorical"]).verdict
        == "better"
    )


def test_missing_outside_option_raises_input_error():
    model = popl.fit(popl.read_preferences({"chosen": ["s0"] * 5, "rejected": ["s1"] * 5}), "bradley-terry")
    votes = popl.read_preferences({"item": ["s0"], "approved": [1]})
    for call in lambda: model.approval(["s0"]), lambda: model.predict(votes), lambda: model.shares(["s0"], none=True):
        with pytest.raises(popl.InputError, match="yes/no"):
            call()


def test_shares_with_outside_option_match_true_shares():
    rng = np.random.default_rng(0)
    coefficients, offers = rng.normal([1, -1, -0.4], [0.7, 0.3, 1], (500, 3)), rng.integers(1, 5, (500, 12, 3, 2))

    def compute_rewards(offers, coefficients):
        item_rewards = ((offers - 2.5) * coefficients[..., None, :2]).sum(axis=-1) + coefficients[..., 2:]
        return np.concatenate([item_rewards, 0 * item_rewards[..., :1]], axis=-1)

    choice = (compute_rewards(offers, coefficients[:, None]) + rng.gumbel(size=(500, 12, 4))).argmax(axis=2).ravel()
    wide_columns = {
        f"{name}_{number + 1}": offers[:, :, number, side].ravel()
        for number in range(3)
        for side, name in enumerate(("size", "price"))
    }
    crowd = popl.fit(
        popl.read_preferences(
            wide_columns | {"id": np.arange(500).repeat(12), "choice": np.take([*"123", "none"], choice)}
        )
    )
    assert 0.2 < np.mean(choice == 3) < 0.3
    for market in np.array([[[4, 4], [1, 1], [2, 3]], [[3, 1], [4, 2], [1, 4]]]):
        expected = softmax(compute_rewards(market, coefficients), axis=1).mean(axis=0)
        assert crowd.shares({"size": market[:, 0], "price": market[:, 1]}, none=True) == pytest.approx(
            expected, abs=0.03
        )
