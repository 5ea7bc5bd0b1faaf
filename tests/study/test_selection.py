"""Which questions a new study asks."""

import numpy as np
import pytest
from simulated_studies import IDEAS, OPPOSED_CAMPS, approve_draft, refit_study, simulate_respondents

from popl.study import AdaptiveStudy


def count_shows(sessions, item_count):
    """The (people, items) numbers of shows."""
    rows = [np.ravel([response[:2] for response in session.responses]) for session in sessions]
    return np.array([np.bincount(person[person >= 0], minlength=item_count) for person in rows])


@pytest.mark.parametrize("votes", [False, True])
def test_questions_cover_the_items_evenly_while_a_camp_may_be_missing(directory, votes):
    utilities = np.tile(np.linspace(-3, 3, 20), (4, 1))
    with AdaptiveStudy(None, IDEAS, directory, votes=votes, length=10) as study:
        sessions = simulate_respondents(study, utilities)
        refit_study(study)
        sessions += simulate_respondents(study, utilities, prefix="later")
    assert np.ptp(count_shows(sessions, 20).sum(axis=0)) <= 1


@pytest.mark.parametrize("votes", [False, True])
def test_later_questions_favour_the_likely_pick_and_a_new_idea_but_reach_every_item(directory, votes):
    utilities = np.pad(OPPOSED_CAMPS[np.arange(45) % 3 // 2], ((0, 0), (0, 1)))
    with AdaptiveStudy(None, IDEAS, directory, votes=votes, length=10) as study:
        simulate_respondents(study, utilities)
        approve_draft(study, "new idea")
        refit_study(study)
        counts = count_shows(simulate_respondents(study, utilities, prefix="later"), 21)
    totals = counts.sum(axis=0)
    assert totals[19:].min() > 1.5 * np.median(totals)
    assert totals.min() > 0
    assert counts.max() <= (1 if votes else 6)
