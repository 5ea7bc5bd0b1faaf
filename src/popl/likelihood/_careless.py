"""The likelihood of a careless person's answers, which does not depend on the items."""

import numpy as np

from popl.likelihood._choices import Choices
from popl.likelihood._logit import compute_log_likelihoods, compute_posteriors

_GUESS_RATES = 0.002, 0.1  # of a one-sided person, equally probable


def compute_careless_log_likelihoods(choices: Choices) -> np.ndarray:
    """A (kinds, people) array: for guessing uniformly and, if positions are known, for keeping to one position.

    With guess rate g and n alternatives, a one-sided person picks their position with probability 1 - g + g / n.
    """
    per_choice = compute_log_likelihoods(np.zeros((len(choices.rows), 1)), choices.as_single_choices())[0][:, 0]
    person_indices, is_known = choices.choice_person_indices, choices.sides >= 0
    guessing = np.bincount(person_indices, per_choice * choices.choice_weights, choices.person_count)
    if not is_known.any():
        return guessing[None]
    alternative_counts, weights = np.diff(choices.choice_starts) + 1, choices.choice_weights * is_known
    log_ratios = np.zeros((len(_GUESS_RATES), choices.person_count, choices.sides.max() + 1))
    for by_position, rate in zip(log_ratios, _GUESS_RATES, strict=True):
        np.add.at(by_position, (person_indices, choices.sides), weights * np.log1p((1 / rate - 1) * alternative_counts))
        by_position += np.bincount(person_indices, weights)[:, None] * np.log(rate)
    return np.array([guessing, guessing + compute_posteriors(np.hstack(list(log_ratios)))[1]])
