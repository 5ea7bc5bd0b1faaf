"""Log loss and accuracy for new people who each answer five tasks, beside pooled, refitted and latent-class logit."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from _data import (
    CONVERSATIONS,
    TITLES,
    compute_episode_losses,
    compute_standard_error,
    predict_episodes,
    read_comparisons,
    read_votes,
    split_people,
)
from _logit import predict_references
from _measure import create_parser, format_losses, map_in_processes, print_table

import popl

COMPARISON_SETS = [name for name in TITLES if name not in ("polis_biodiversity", "polis_seattle")]


class Result(NamedTuple):
    losses: dict[str, float]  # by model
    accuracies: dict[str, float]
    details: list[str]  # the difference from the best reference, the verdict and R-hat


def evaluate_data_set(directory: Path, *, has_votes: bool, episode_count: int, seed: int) -> Result:
    prefs = read_votes(directory) if has_votes else read_comparisons(directory)
    training, episodes = split_people(prefs, episode_count, seed)
    references, crowd = predict_references(training, prefs, episodes), popl.fit(training)
    if not has_votes:
        references["Algorithm 1"] = predict_episodes(popl.fit(training, "paper"), prefs, episodes)
    predictions = references | {"popl": predict_episodes(crowd, prefs, episodes)}
    if not has_votes:
        predictions["popl without ids"] = predict_episodes(popl.fit(training.without_ids()), prefs, episodes)
    losses = {name: compute_episode_losses(probabilities) for name, probabilities in predictions.items()}
    accuracies = {
        name: np.mean([(1 + np.sign(values - 0.5)).mean() / 2 for values in probabilities])
        for name, probabilities in predictions.items()
    }
    differences = losses["popl"] - min((losses[name] for name in references), key=np.mean)
    details = [
        f"{differences.mean():+.3f} ± {compute_standard_error(differences, episodes):.3f}",
        f"`{crowd.camps().verdict}`",
        f"{crowd.diagnostics['r_hat'].max():.2f}",
    ]
    return Result({name: values.mean() for name, values in losses.items()}, accuracies, details)


def print_results(titles: list[str], results: list[Result], *, has_accuracies: bool) -> None:
    models, losses = list(results[0].losses), np.array([list(result.losses.values()) for result in results])
    rows = [
        [title, *format_losses(row), *result.details]
        for title, row, result in zip(titles, losses, results, strict=True)
    ]
    header = ["Log loss", *models, "popl minus the best reference", "Verdict", "Maximum R-hat"]
    print_table(header, [*rows, ["Mean", *format_losses(losses.mean(axis=0)), "", "", ""]])
    if has_accuracies:
        accuracies = 100 * np.array([list(result.accuracies.values()) for result in results])
        means = accuracies.mean(axis=0)
        rows = [
            [title, *(f"{accuracy:.1f}" for accuracy in row)]
            for title, row in zip([*titles, "Mean"], [*accuracies, means], strict=True)
        ]
        gains = ["Mean gain over pooled, in points", "", *(f"{gain:+.1f}" for gain in means[1:] - means[0])]
        print_table(["Accuracy, %", *models], [*rows, gains])


def main() -> None:
    parser = create_parser(__doc__, needs_data=True)
    parser.add_argument("--votes", action="store_true", help="use the Polis exports instead of the comparisons")
    parser.add_argument("--sets", nargs="+", choices=TITLES, help="the data sets; the default is all")
    parser.add_argument("--episodes", type=int, default=300, help="for each data set")
    options = parser.parse_args()
    names = options.sets or (CONVERSATIONS if options.votes else COMPARISON_SETS)
    evaluate = partial(evaluate_data_set, has_votes=options.votes, episode_count=options.episodes, seed=options.seed)
    results = map_in_processes(evaluate, [options.data / name for name in names])
    print_results([TITLES[name] for name in names], results, has_accuracies=not options.votes)


if __name__ == "__main__":
    main()
