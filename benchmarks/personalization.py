"""Log loss by number of answers, and adaptive against random questions, on people simulated from the camera survey.

Half of the real people are fitted. Rewards drawn from a fit of the other half then answer with logistic noise.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from _data import read_comparisons
from _measure import create_parser, format_losses, map_in_processes, print_table
from scipy.special import expit

import popl
from popl.methods import refit

ANSWER_COUNTS, RIDGES = (1, 5, 10, 50, 500), (0.01, 0.03, 0.1, 0.3, 1, 3)
ADAPTIVE_COUNT, TEST_PAIR_COUNT = 5, 400


def evaluate_person(
    prefs: popl.Preferences, models: list[popl.Population], utilities: np.ndarray, rng: np.random.Generator
) -> tuple[list[list[float]], float]:
    """The (answer counts, models) log losses, and the log loss after adaptive questions."""

    def simulate_answers(pairs: np.ndarray) -> popl.Preferences:
        first_wins = utilities[pairs[:, 0]] - utilities[pairs[:, 1]] > rng.logistic(size=len(pairs))
        chosen, rejected = np.where(first_wins[:, None], pairs, pairs[:, ::-1]).T
        template = prefs.take(np.zeros(len(pairs), int))
        return replace(template, chosen=chosen, rejected=rejected, task=np.arange(len(pairs)))

    def compute_expected_loss(model: popl.Population) -> float:
        expected, actual = expit(utilities[test.chosen] - utilities[test.rejected]), model.predict(test)
        actual = actual.clip(1e-6, 1 - 1e-6)
        return -np.mean(expected * np.log(actual) + (1 - expected) * np.log1p(-actual))

    test, answers = (
        simulate_answers(rng.integers(len(utilities), size=(count, 2)))
        for count in (TEST_PAIR_COUNT, max(ANSWER_COUNTS))
    )
    *crowds, pooled = models
    losses = [
        [compute_expected_loss(crowd.personalize(batch)) for crowd in crowds]
        + [compute_expected_loss(refit(pooled, batch, pull=ridge)) for ridge in RIDGES]
        for batch in (answers.take(range(count)) for count in ANSWER_COUNTS)
    ]
    person = crowds[0]
    for _ in range(ADAPTIVE_COUNT):
        pair = [prefs.items.ids.index_of(item) for item in person.next_question(prefs.items)]
        person = person.personalize(simulate_answers(np.array([pair])))
    return losses, compute_expected_loss(person)


def main() -> None:
    parser = create_parser(__doc__, needs_data=True)
    parser.add_argument("--people", type=int, default=40)
    options = parser.parse_args()
    prefs, rng = read_comparisons(options.data / "camera"), np.random.default_rng(options.seed)
    training, source = (prefs.take(prefs.annotator % 2 == parity) for parity in (0, 1))
    source_crowd, *crowds = map_in_processes(popl.fit, [source, training, training.without_ids()])
    member_indices = rng.choice(len(source_crowd.weights), options.people, p=source_crowd.weights)
    utilities = source_crowd.rewards(prefs.items)[:, member_indices].T
    evaluate = partial(evaluate_person, prefs, [*crowds, popl.fit(training, "bradley-terry")])
    results = map_in_processes(evaluate, utilities, rng.spawn(options.people))
    losses, adaptive_losses = map(np.array, zip(*results, strict=True))
    print_table(
        ["Random answers", "popl", "popl without ids", "Refitted"],
        [
            [count, *format_losses([*row[:2], row[2:].min()])]
            for count, row in zip(ANSWER_COUNTS, losses.mean(axis=0), strict=True)
        ],
    )
    differences = adaptive_losses - losses[:, ANSWER_COUNTS.index(2 * ADAPTIVE_COUNT), 0]
    difference = f"{differences.mean():+.3f} ± {differences.std(ddof=1) / len(differences) ** 0.5:.3f}"
    print_table(
        ["Adaptive answers", "popl", "Minus popl with twice as many random answers"],
        [[ADAPTIVE_COUNT, f"{adaptive_losses.mean():.3f}", difference]],
    )


if __name__ == "__main__":
    main()
