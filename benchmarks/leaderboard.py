"""MT-Bench's leaderboard beside Bradley-Terry by logistic regression, and the effect of simulated shills on each."""

import numpy as np
import polars as pl
from _measure import create_parser, print_table
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import popl

SHILL_COUNT, RESAMPLE_COUNT = 5, 200


def fit_bradley_terry(pairs: pl.DataFrame, names: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """The centred score of each of `names`."""
    rows = np.subtract(*(pairs[side].to_numpy()[:, None] == names for side in ("chosen", "rejected")), dtype=float)
    model = LogisticRegression(alpha=1e-4, fit_intercept=False)
    model.fit(np.vstack([rows, -rows]), np.repeat([1, 0], len(rows)), None if weights is None else np.tile(weights, 2))
    return model.coef_[0] - model.coef_.mean()


def compute_win_rates(scores: np.ndarray) -> np.ndarray:
    return (expit(scores[:, None] - scores).sum(axis=1) - 0.5) / (len(scores) - 1)


def main() -> None:
    options = create_parser(__doc__, needs_data=True).parse_args()
    rng = np.random.default_rng(options.seed)
    pairs = pl.read_csv(options.data / "mtbench" / "pairs.csv").select(
        pl.col("annotator").rank("dense").cast(int) - 1,
        pl.col("chosen", "rejected").str.splitn("_", 3).struct[2].name.keep(),  # an id ends in its model's name
    )
    ranking = popl.fit(popl.read_preferences(pairs)).ranking()
    names, person_count = ranking["item"].to_numpy(), pairs["annotator"].n_unique()
    resamples = rng.multinomial(person_count, np.full(person_count, 1 / person_count), RESAMPLE_COUNT)
    draws = [fit_bradley_terry(pairs, names, counts[pairs["annotator"].to_numpy()]) for counts in resamples]
    width_ratios = (ranking["high"] - ranking["low"]).to_numpy() / (3.92 * np.std(draws, axis=0))
    peer_win_rates = compute_win_rates(fit_bradley_terry(pairs, names))
    print_table(
        ["Model", "Win rate: popl", "Bradley-Terry", "Width of popl's interval over the bootstrap's"],
        [
            [name, f"{win_rate:.1%}", f"{peer_win_rate:.1%}", f"{ratio:.1f}"]
            for name, win_rate, peer_win_rate, ratio in zip(
                names, ranking["win_rate"], peer_win_rates, width_ratios, strict=True
            )
        ],
    )
    target_index, shill_ids = -2, person_count + np.arange(SHILL_COUNT).repeat(len(pairs) // person_count)
    rivals = rng.choice(np.delete(names, target_index), len(shill_ids))
    pairs = pl.concat(
        [pairs, pl.DataFrame({"annotator": shill_ids, "chosen": names[target_index], "rejected": rivals})]
    )
    shifted = dict(popl.fit(popl.read_preferences(pairs)).ranking().select("item", "win_rate").rows())
    gains = (
        shifted[names[target_index]] - ranking["win_rate"][target_index],
        (compute_win_rates(fit_bradley_terry(pairs, names)) - peer_win_rates)[target_index],
    )
    title = f"{SHILL_COUNT} simulated shills beside {person_count} judges"
    print_table(
        ["Gain in win rate, in points", "popl", "Bradley-Terry"], [[title, *(f"{100 * gain:+.1f}" for gain in gains)]]
    )


if __name__ == "__main__":
    main()
