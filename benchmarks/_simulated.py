"""Simulated answers with known utilities."""

import numpy as np
import polars as pl

from popl.design import create_answer_table, generate_design

WORDS = "road park tax school river bus shop library tree bridge market clinic garden station lamp path".split()  # noqa: SIM905


def simulate_pairs(
    features: np.ndarray, coefficients: np.ndarray, answer_count: int, rng: np.random.Generator
) -> pl.DataFrame:
    """Logit comparisons of two different random rows of `features`, by each row of `coefficients`."""
    annotators = np.arange(len(coefficients)).repeat(answer_count)
    first = rng.integers(len(features), size=len(annotators))
    second = (first + rng.integers(1, len(features), len(first))) % len(features)
    margins = np.vecdot(features[first] - features[second], coefficients[annotators])
    chosen, rejected = np.where(margins > rng.logistic(size=len(first)), [first, second], [second, first])
    return pl.DataFrame({"annotator": annotators, "chosen": chosen, "rejected": rejected})


def create_item_table(features: np.ndarray) -> pl.DataFrame:
    names = [f"feature {index} value" for index in range(features.shape[1])]
    return pl.from_numpy(features, names, orient="row").with_row_index("item")


def simulate_text_survey(person_count: int, text_count: int, rng: np.random.Generator) -> list[pl.DataFrame]:
    """The pairs and the items. Each of two camps counts one word in random sentences, and a person gives 20 answers."""
    texts = [f"We need {' '.join(rng.choice(WORDS, rng.integers(8, 24)))}." for _ in range(text_count)]
    word_counts = np.array([[text.count(word) for word in WORDS[:2]] for text in texts])
    pairs = simulate_pairs(word_counts, 2 * np.eye(2)[np.arange(person_count) % 2], 20, rng)
    return [pairs, pl.DataFrame({"text": texts, "prompt": "What does the town need?"}).with_row_index("item")]


def create_attributes(*level_counts: int) -> dict[str, list[str]]:
    return {f"a{index}": [f"level {level}" for level in range(count)] for index, count in enumerate(level_counts)}


def draw_part_worths(levels: list, scale: float, count: int, rng: np.random.Generator) -> np.ndarray:
    """The difference of two levels, or of the ends of a number's range, has the standard deviation `scale`."""
    if isinstance(levels[0], str):
        utilities = rng.normal(0, scale / np.sqrt(2), (count, len(levels)))
    else:
        utilities = rng.normal(0, scale, (count, 1)) * np.array(levels) / np.ptp(levels)
    return utilities - utilities.mean(axis=1, keepdims=True)


def simulate_study(study, person_count: int, effect_size: float, spread: float, rng: np.random.Generator):
    """The design of `study`, and the long table of logit answers to it.

    Differences of the mean part-worths have the root mean square `effect_size`, and numbers have negative slopes.
    People's part-worths are normal around them, with the standard deviation `spread`.
    """
    design, shape = generate_design(study), (study.version_count, -1, study.alternative_count)
    versions, utilities = np.arange(person_count) % study.version_count, 0
    for name, levels in study.levels.items():
        means = draw_part_worths(levels, 1, 1, rng)[0]
        size = np.sqrt(2) * means.std(ddof=1) if isinstance(levels[0], str) else means[0] - means[-1]
        part_worths = means * effect_size / size + draw_part_worths(levels, spread, person_count, rng)
        indices = design[name].replace_strict(levels, range(len(levels))).to_numpy().reshape(shape)[versions]
        utilities = utilities + part_worths[np.arange(person_count)[:, None, None], indices]
    outside = rng.normal(0, spread, (person_count, 1, 1)) if study.none_label else -np.inf
    offered = np.concatenate([outside + np.zeros_like(utilities[..., :1]), utilities], axis=-1)
    best = (offered + rng.gumbel(size=offered.shape)).argmax(axis=-1)
    is_best = np.arange(1, study.alternative_count + 1) == best[..., None]
    worst = np.where(is_best, -np.inf, rng.gumbel(size=utilities.shape) - utilities).argmax(axis=-1) + 1
    people, tasks = np.indices(best.shape).reshape(2, -1)
    columns = {"annotator": people, "version": versions[people] + 1, "task": tasks + 1}
    responses = pl.DataFrame(columns | {"best": best.ravel(), "worst": worst.ravel()})
    return design, create_answer_table(study, design, responses)
