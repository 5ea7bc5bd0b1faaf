import numpy as np
import polars as pl
import pytest

import popl
from popl.methods.mixture import _fit
from popl.methods.mixture._config import MIN_ESS

COEFFICIENTS = 3 * np.eye(3, 4) - 1


def simulate_answers(camp_sizes, seed, first_id=0):
    rng, camp = np.random.default_rng(seed), np.repeat(np.arange(len(camp_sizes)), camp_sizes).repeat(20)
    sides = rng.normal(size=(2, len(camp), 4))
    first_wins = np.vecdot(sides[0] - sides[1], COEFFICIENTS[camp]) > rng.logistic(size=len(camp))
    return *np.where(first_wins[:, None], sides, sides[::-1]), first_id + np.arange(len(camp)) // 20


def concatenate_answers(*parts):
    return popl.Preferences.from_arrays(*map(np.concatenate, zip(*parts, strict=True)))


def match_camps_to_coefficients(crowd):
    return {camp.name: int((COEFFICIENTS @ camp.population.mean_head()).argmax()) for camp in crowd.camps()}


@pytest.fixture(scope="module")
def first_answers():
    return simulate_answers([55, 45], 0)


@pytest.fixture(scope="module")
def previous_crowd(first_answers, tmp_path_factory):
    popl.fit(concatenate_answers(first_answers)).save(path := tmp_path_factory.mktemp("start") / "crowd.popl")
    return popl.load(path)


def test_a_warm_start_keeps_camp_names_when_shares_reorder_and_shortens_the_warmup(
    first_answers, previous_crowd, monkeypatch, tmp_path
):
    prefs, configs, run_chain = (
        concatenate_answers(first_answers, simulate_answers([0, 25], 1, 100)),
        [],
        _fit.run_chain,
    )
    monkeypatch.setattr(_fit, "run_chain", lambda *arguments: configs.append(arguments[2]) or run_chain(*arguments))
    warm_crowd, cold_crowd = popl.fit(prefs, start=previous_crowd), popl.fit(prefs)
    warm_crowd.save(tmp_path / "warm.popl")
    assert (
        match_camps_to_coefficients(popl.load(tmp_path / "warm.popl"))
        == match_camps_to_coefficients(previous_crowd)
        != match_camps_to_coefficients(cold_crowd)
    )
    assert warm_crowd.camps()[0].name == "camp 2"
    assert warm_crowd.camps()[0].share == pytest.approx(70 / 125, abs=0.04)
    assert warm_crowd.mean_head() == pytest.approx(cold_crowd.mean_head(), abs=0.2)
    assert configs[0].warmup_count <= configs[-1].warmup_count / 4
    assert warm_crowd.diagnostics["ess"].min() >= MIN_ESS  # a warm start also samples until convergence


def test_a_new_camp_gets_a_new_name(first_answers, previous_crowd):
    crowd = popl.fit(
        concatenate_answers(first_answers, simulate_answers([0, 0, 80], 1, 100)), start=previous_crowd, generations=30
    )
    assert match_camps_to_coefficients(crowd) == {"camp 1": 0, "camp 2": 1, "camp 3": 2}


@pytest.mark.parametrize("has_attributes", [False, True])
def test_new_names_and_levels_are_learned(has_attributes):
    def read_answers(item_count, *extra_rows):
        rows = [
            (f"i{index + 1 + step}", f"i{index}") for index in range(item_count - 2) for step in (0, 1)
        ] * 10 + list(extra_rows)
        table = pl.DataFrame(
            {
                "item": [f"i{index}" for index in range(item_count + 1)],
                "kind": [f"k{index}" for index in range(item_count + 1)],
            }
        )
        options = (
            {"items": table[: item_count + bool(extra_rows)], "columns": {"category": "kind"}} if has_attributes else {}
        )
        return popl.read_preferences(pl.DataFrame(rows, ["chosen", "rejected"], orient="row"), **options)

    crowd = popl.fit(
        read_answers(8, *[("i0", "i8")] * 20), start=popl.fit(read_answers(8), generations=20), generations=20
    )
    assert np.argsort(crowd.score(["i8", "i0", "i4", "i7"])).tolist() == [0, 1, 2, 3]


def test_an_incompatible_start_is_rejected(first_answers, previous_crowd):
    with pytest.raises(popl.InputError, match="paper does not use start, which is for popl"):
        popl.fit(concatenate_answers(first_answers), "paper", start=previous_crowd)
    with pytest.raises(popl.InputError, match="start must be a crowd"):
        popl.fit(concatenate_answers(first_answers), start="crowd.popl")
    with pytest.raises(popl.InputError, match="has 2 columns"):
        popl.fit(popl.Preferences.from_arrays(first_answers[0][:, :2], first_answers[1][:, :2]), start=previous_crowd)
