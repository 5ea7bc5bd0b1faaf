import numpy as np
import pytest

import popl


def test_camps_recover_true_shares_and_coefficients(crowd, people, items):
    camps = crowd.camps()
    assert (camps.verdict, [camp.share for camp in camps]) == ("camps", pytest.approx([0.7, 0.3], abs=0.03))
    for camp, true_coefficients in zip(camps, people.coefficients[[0, -1]], strict=True):
        assert np.corrcoef(camp.population.score(items), items @ true_coefficients)[0, 1] > 0.97


def test_membership_recovers_true_camps(crowd, people, prefs):
    table = crowd.camps().membership(prefs)
    expected = [f"camp {people.camp[int(annotator)] + 1}" for annotator in table["annotator"]]
    assert (table["camp"].to_numpy() == expected).mean() > 0.97
    assert abs(np.corrcoef(crowd.camps().positions(prefs)["x"], table["camp 1"])[0, 1]) > 0.9


def test_dividing_pairs_and_common_ground_match_true_coefficients(crowd, people, prefs, items):
    camps, coefficients = crowd.camps(), people.coefficients[[0, -1]]
    assert camps.attributes()["attribute"][0] == f"feature {np.ptp(coefficients, axis=0).argmax()}"
    assert camps.comparisons(prefs)["gap"].min() > 0.8
    pairs = camps.comparisons(items, count=5)
    assert (((items[pairs["first_row"]] - items[pairs["second_row"]]) @ coefficients.T).prod(axis=1) < 0).all()
    best = camps.common_ground(items)["row"][0]
    assert (items[best] @ coefficients.T > np.median(items @ coefficients.T, axis=0)).all()


def test_verdict_is_unconfirmed_without_annotator_ids(prefs):
    camps = popl.fit(prefs.without_ids(), size=100, generations=5).camps()
    assert (len(camps), camps.verdict) == (1, "unconfirmed")
    assert "without annotator ids" in camps.summary
    with pytest.raises(popl.InputError, match="annotator column"):
        camps.membership(prefs.without_ids())
