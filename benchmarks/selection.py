"""popl.lexicase beside the `lexicase` package. Each selects a whole generation from a matrix of its native type."""

from functools import partial

import lexicase
import numpy as np
from _measure import create_parser, format_number, format_seconds, measure_seconds, print_table

import popl

CASE_COUNT = 2048


def simulate_passes(member_count: int, spread: float, rng: np.random.Generator) -> np.ndarray:
    """Which random comparisons each linear reward passes. Rewards are normal around one, with deviation `spread`."""
    rewards = rng.normal(size=32) + spread * rng.normal(size=(member_count, 32))
    return rewards @ rng.normal(size=(32, CASE_COUNT)) > 0


def main() -> None:
    rng, rows = np.random.default_rng(create_parser(__doc__).parse_args().seed), []
    for name, member_count, spread in ("varied", 100, 10), ("varied", 1000, 10), ("near-copies", 1000, 0.02):
        passes = simulate_passes(member_count, spread, rng)
        seconds = measure_seconds(partial(popl.lexicase, passes, member_count), repeats=101)
        select = partial(lexicase.lexicase_selection, passes * 1.0, member_count, seed=0)
        peer_seconds = measure_seconds(select, repeats=3)
        times = format_seconds(seconds), format_seconds(peer_seconds), format_number(peer_seconds / seconds)
        rows.append([f"{member_count:,}, {name}", *times])
    print_table([f"Members, on {CASE_COUNT:,} cases", "popl", "`lexicase`", "Speed-up"], rows)


if __name__ == "__main__":
    main()
