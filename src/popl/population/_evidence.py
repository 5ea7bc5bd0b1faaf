"""The rule that decides whether the answers establish a claim, for the API, the report and the organiser's page."""

import numpy as np
from numpy.typing import ArrayLike

MAX_ERROR_PROBABILITY = 0.05  # the posterior probability that a claim is false
MIN_ANSWER_COUNT, MIN_GROUP_ANSWER_COUNT = 5, 3
# A sample of MIN_CROWD_SIZE people misses a camp of MIN_CAMP_SHARE with a probability of 0.8^14, which is under 5%.
MIN_CAMP_SHARE, MIN_CROWD_SIZE = 0.2, 14


def is_established(
    lower_bound: ArrayLike, threshold: float, answer_counts: ArrayLike | None = None, person_count: int | None = None
) -> np.ndarray:
    """Whether "the quantity is over `threshold`" may be claimed.

    The lower end of the quantity's posterior interval must be over the threshold. The prior alone can put it there, so
    the claim must also rest on real answers from every group that it speaks for: `answer_counts` has a row for each
    group, and the shape of `lower_bound` after that. None stands for a claim that no particular answers bear on.

    A claim that no camp dissents also gives the sample's `person_count`, since a small sample may lack that camp.
    """
    is_over = (np.asarray(lower_bound) > threshold) & (person_count is None or person_count >= MIN_CROWD_SIZE)
    return is_over if answer_counts is None else is_over & has_enough_answers(answer_counts)


def has_enough_answers(answer_counts: ArrayLike) -> np.ndarray:
    """The part of `is_established` that concerns the (groups, ...) `answer_counts`."""
    counts = np.asarray(answer_counts)
    return (counts.sum(axis=0) >= MIN_ANSWER_COUNT) & (counts >= MIN_GROUP_ANSWER_COUNT).all(axis=0)
