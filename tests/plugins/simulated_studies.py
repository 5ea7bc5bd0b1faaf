"""Simulated respondents for a study, and its refit in this process."""

import random
from unittest.mock import patch

import numpy as np

from popl.study._fitting import FitWorker

IDEAS = [f"idea {index}" for index in range(20)]
_DIVISIVE = np.linspace(1, 3, 19) * np.resize([1, -1], 19)
OPPOSED_CAMPS = np.array([[*_DIVISIVE, 3], [*-_DIVISIVE, 3]])  # both camps like only idea 19


def simulate_respondents(study, utilities, answer_count=10, *, prefix="person", pass_row=None):
    """Each row of `utilities` is a person, who passes on `pass_row`. Returns their sessions."""
    rng, sessions = np.random.default_rng(0), []
    with patch("secrets.randbits", random.Random(0).getrandbits):
        for index, row in enumerate(utilities):
            session = study.open_session(study.store.get_or_create_person(f"{prefix} {index}"))
            for _ in range(answer_count):
                left, right = np.append(row, 0)[list(session.pair)]
                choice = "left" if left - right > rng.logistic() else "right"
                session.answer(session.ticket, "skip" if session.pair[0] == pass_row else choice)
            sessions.append(session)
    return sessions


def refit_study(study):
    """Returns the organiser's results."""
    predictor, results = FitWorker(study.store.directory, study.dataset, study.settings, False).refit().analysis
    study.set_predictor(study.dataset, predictor)
    return results


def approve_draft(study, text):
    study.store.add_suggestion(None, text)
    study.set_suggestion_status(study.store.get_suggestions()[-1].id, "approved")
