"""Groups, common ground and time on Polis conversations, beside red-dwarf's Polis pipeline (PCA and k-means).

Both get a random half of the votes in memory, without the statements' texts. The other half is the test.
"""

import warnings
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl
from _data import CONVERSATIONS, TITLES, read_votes
from _measure import create_parser, format_losses, format_number, format_seconds, print_table, time_call
from reddwarf.implementations.polis import run_pipeline

import popl
from popl.preferences import OUTSIDE, Items

GROUP_COUNTS, PRIOR_VOTE_COUNT, REJECTION_MARGIN = (2, 3), 4, 5


def create_vote_table(prefs: popl.Preferences) -> pl.DataFrame:
    """The votes in red-dwarf's columns, with indices as ids."""
    columns = {
        "participant_id": prefs.annotator,
        "statement_id": np.maximum(prefs.chosen, prefs.rejected),
        "vote": np.where(prefs.rejected == OUTSIDE, 1, -1),
    }
    return pl.DataFrame(columns).with_columns(modified=0)


def count_votes(prefs: popl.Preferences, groups: np.ndarray) -> np.ndarray:
    """The (agree or disagree, groups, statements) counts. `groups` has each person's group index."""
    people, statements, votes, _ = create_vote_table(prefs).to_numpy().T
    counts = np.zeros((2, groups.max() + 1, len(prefs.items)))
    np.add.at(counts, ((votes < 0) * 1, groups[people], statements), 1)
    return counts


def compute_group_loss(training: popl.Preferences, test: popl.Preferences, groups: np.ndarray) -> float:
    """The log loss of each group's rate of agreement, shrunk toward everybody's."""
    counts = count_votes(training, groups)
    totals = counts.sum(axis=1, keepdims=True) + 1
    rates = (counts + PRIOR_VOTE_COUNT * totals / totals.sum(axis=0)) / (counts.sum(axis=0) + PRIOR_VOTE_COUNT)
    return -(count_votes(test, groups) * np.log(rates)).sum() / len(test)


def assign_popl_groups(crowd: popl.Population, prefs: popl.Preferences, group_count: int) -> np.ndarray:
    membership, groups = crowd.camps(group_count).membership(prefs), np.zeros(len(prefs.annotator_ids), int)
    people = membership["annotator"].replace_strict(prefs.annotator_ids, range(len(groups)))
    groups[people.to_numpy()] = membership["camp"].rank("dense").fill_null(0)
    return groups


def assign_peer_groups(records: list[dict], person_count: int, group_count: int) -> np.ndarray:
    """Everybody who has voted gets a group, as in popl."""
    result = run_pipeline(votes=records, force_group_count=group_count, min_user_vote_threshold=1, random_state=0)
    clusters, groups = result.participants_df["cluster_id"].dropna(), np.zeros(person_count, int)
    groups[clusters.index] = clusters.to_numpy(int)
    return groups


def find_common_ground(prefs: popl.Preferences) -> tuple[popl.Population, pl.DataFrame]:
    crowd = popl.fit(prefs)
    return crowd, crowd.camps().common_ground(prefs)


def compare_pipelines(prefs: popl.Preferences, rng: np.random.Generator) -> list[object]:
    prefs, is_training = replace(prefs, items=Items(ids=prefs.items.ids)), rng.random(len(prefs)) < 0.5
    training, test = prefs.take(is_training), prefs.take(~is_training)
    records = create_vote_table(training).to_dicts()
    # The untimed calls come first, and load each side's code.
    peer_groups = [assign_peer_groups(records, len(prefs.annotator_ids), count) for count in GROUP_COUNTS]
    popl.fit(training, generations=4).camps().common_ground(training)
    peer_seconds = time_call(partial(run_pipeline, votes=records, random_state=0))[1].wall_seconds
    (crowd, common_ground), (_, seconds) = time_call(partial(find_common_ground, training))
    losses = [
        np.mean([compute_group_loss(training, test, groups) for groups in groupings])
        for groupings in ([assign_popl_groups(crowd, training, count) for count in GROUP_COUNTS], peer_groups)
    ]
    is_rejected = np.zeros(len(prefs.items), bool)
    for groups in peer_groups:
        agree, disagree = count_votes(test, groups)[:, np.bincount(groups) >= len(groups) / 10]
        is_rejected |= (disagree - agree >= REJECTION_MARGIN).any(axis=0)
    counts = len(common_ground), is_rejected[common_ground["row"].to_numpy()].sum()
    times = format_seconds(seconds), format_seconds(peer_seconds), format_number(seconds / peer_seconds)
    return [f"{len(training):,}", *format_losses(losses), *counts, *times]


def main() -> None:
    parser = create_parser(__doc__, needs_data=True)
    parser.add_argument("--sets", nargs="+", choices=CONVERSATIONS, default=CONVERSATIONS)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", module="reddwarf")
    rng = np.random.default_rng(options.seed)
    header = ["Conversation", "Votes given", "Log loss: popl", "red-dwarf", "Common ground", "Of those, rejected"]
    print_table(
        [*header, "Time: popl", "red-dwarf", "popl's time over red-dwarf's"],
        [[TITLES[name], *compare_pipelines(read_votes(options.data / name), rng)] for name in options.sets],
    )


if __name__ == "__main__":
    main()
