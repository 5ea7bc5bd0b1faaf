"""The search for common ground, on a simulated town whose true utilities are hidden from the search.

A model writes proposals, simulated residents compare them, and a population is fitted to their answers. A true utility
is a weighted sum of a text's cosine similarities to three reference texts, by an encoder that no fit or search uses.
"""

import argparse
import sys
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np
import polars as pl
from _measure import print_table

from popl import qd
from popl.methods import fit
from popl.preferences import Preferences, read_preferences

TASK = qd.Task(
    write="a proposal to improve the town centre",
    quality="Is this a proposal to improve a town?",
    axes=(qd.Axis(name="length", judge=len, labels=("short", "long"), bins=5),),
    max_tokens=40,
    seeds=(
        "Build a big car park, so that people can drive into town easily.",
        "Give the high street protected lanes for bikes.",
        "Plant trees and flowers along the main square.",
        "Widen the roads and let drivers stop anywhere for free.",
        "Turn the old bridge over to pedestrians and cyclists.",
        "Hold a weekly market for local shops and farmers.",
        "Put up better lighting to keep everyone safe at night.",
        "Raise the local tax to pay for a new town hall.",
    ),
)
DRIVER_FRACTION = 0.7
HIDDEN_ENCODER = "sentence-transformers/all-mpnet-base-v2"
# The drivers' and the cyclists' coefficients, in logits, on the cosine similarity to each reference text.
REFERENCE_COEFFICIENTS = {
    "More parking spaces and wider roads for cars.": (10, -10),
    "Car-free streets with lanes for cyclists and pedestrians.": (-6, 10),
    "A leafy square with trees, benches and outdoor cafes.": (6, 6),
}
PROPOSAL_COUNT, RESPONDENT_COUNT, ANSWERS_PER_RESPONDENT = 120, 200, 20
PROPOSAL_SEED = 1_000_000


class Town:
    """Two camps with hidden coefficients. A utility is in logits above the camp's median over `compared_texts`."""

    def __init__(self, compared_texts: Sequence[str]) -> None:
        from sentence_transformers import SentenceTransformer

        self._embed = partial(SentenceTransformer(HIDDEN_ENCODER).encode, normalize_embeddings=True)
        self._coefficients = np.array(self._embed(list(REFERENCE_COEFFICIENTS))).T @ np.array(
            list(REFERENCE_COEFFICIENTS.values())
        )
        self._medians = np.median(self._embed(list(compared_texts)) @ self._coefficients, axis=0)

    def compute_utilities(self, texts: Sequence[str]) -> np.ndarray:
        """(texts, 2): drivers, then cyclists."""
        return self._embed(list(texts)) @ self._coefficients - self._medians


def simulate_answers(texts: Sequence[str], utilities: np.ndarray, seed: int) -> Preferences:
    rng = np.random.default_rng(seed)
    annotators = np.repeat(np.arange(RESPONDENT_COUNT), ANSWERS_PER_RESPONDENT)
    camp_indices = (annotators >= DRIVER_FRACTION * RESPONDENT_COUNT).astype(int)
    first = rng.integers(len(texts), size=len(annotators))
    second = (first + rng.integers(1, len(texts), size=len(annotators))) % len(texts)
    first_wins = utilities[first, camp_indices] - utilities[second, camp_indices] > rng.logistic(size=len(annotators))
    pairs = {
        "annotator": annotators,
        "chosen": np.where(first_wins, first, second),
        "rejected": np.where(first_wins, second, first),
    }
    return read_preferences(pl.DataFrame(pairs), items=pl.DataFrame({"item": range(len(texts)), "text": texts}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--writer", default=qd.DEFAULT_WRITER)
    parser.add_argument("--judge", default=qd.DEFAULT_JUDGE)
    parser.add_argument("--evaluations", type=int, default=200)
    parser.add_argument("--seeds", type=int, default=6)
    parser.add_argument("--seed", type=int, default=7000, help="The first seed.")
    options = parser.parse_args()
    explore = partial(qd.explore, TASK, writer=qd.local_model(options.writer), judge=qd.local_model(options.judge))
    proposals = explore(method="shuffled-few-shot", evaluations=PROPOSAL_COUNT, batch=60, seed=PROPOSAL_SEED)
    texts = [*TASK.seeds, *(text.text for text in proposals.texts if not text.rejected)]
    town, results = Town(texts), defaultdict(list)
    for seed in range(options.seed, options.seed + options.seeds):
        answers = simulate_answers(texts, town.compute_utilities(texts), seed)
        crowd = fit(answers, seed=seed)
        searches = {
            "Search on the fair reward": {"crowd": crowd},
            "Search on a pooled reward": {"crowd": fit(answers, "bradley-terry", seed=seed), "by": "mean"},
            "Sample from the seeds, and rerank by the fair reward": {"crowd": crowd, "method": "shuffled-few-shot"},
        }
        for name, search_options in searches.items():
            run = explore(evaluations=options.evaluations, seed=seed, **search_options)
            best_texts = sorted((text for text in run.texts if text.cell), key=lambda text: -text.quality)[:5]
            min_utilities = town.compute_utilities([text.text for text in best_texts]).min(axis=1)
            results[name].append((min_utilities[0], min_utilities.mean()))
            print(f"Seed {seed}, {name}: {min_utilities[0]:+.2f} {best_texts[0].text}", file=sys.stderr)
    title = f"{options.writer.rpartition('/')[2]} writer, {options.evaluations} evaluations, {options.seeds} seeds"
    rows = [
        [
            name,
            *(f"{values.mean():+.2f} ({values.min():+.2f} to {values.max():+.2f})" for values in np.transpose(pairs)),
        ]
        for name, pairs in results.items()
    ]
    print_table([title, "Best text: mean (range)", "Best five"], rows)


if __name__ == "__main__":
    main()
