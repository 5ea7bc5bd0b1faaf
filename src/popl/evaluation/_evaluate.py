"""`evaluate`: compare a method with its baselines on held-out people."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from popl.evaluation._candidates import POOLED, REFIT, FitFunction, HeldOutSet, fit_candidates
from popl.evaluation._metrics import MIN_PEOPLE, Scorer
from popl.evaluation._new_texts import NewTextTables, evaluate_new_texts
from popl.evaluation._result import Evaluation, build_tables
from popl.evaluation._split import Split, encode_groups
from popl.features.text import resolve_encoder
from popl.methods import METHODS, Model, TextOptions, fit_for_prediction, suppress_fit_logs
from popl.preferences import UNKNOWN, Preferences, require_preferences
from popl.support import InputError, require_count, show_progress

BASELINES = POOLED, REFIT, "paper"
_DRAW_COUNT = 20  # in each chain of the default method. Predictions need fewer draws than intervals do


def evaluate(
    prefs: Preferences,
    method: str = "popl",
    *,
    baselines: Sequence[str] = BASELINES,
    answers: Sequence[int] | None = None,
    people: int = 300,
    encoder: Any = None,
    rubric: Any = None,
    lexical: bool | None = None,
    interactions: Sequence[Sequence[str]] | None = None,
    constraints: Mapping[str, str] | None = None,
    covariates: Sequence[str] | None = None,
    generations: int | None = None,
    seed: int = 0,
) -> Evaluation:
    """Cross-validate over people: predict each held-out person after some of their answers. For texts, also prompts.

    Args:
        prefs: The answers of all people.
        method: The method of `fit` to evaluate.
        baselines: Other methods, or "refit": the pooled reward fitted again to each person. The pooled reward,
            "bradley-terry", is always included.
        answers: The numbers of answers to condition on. The default is those of 0, 1, 5 and 20 that the data allows.
        people: The approximate number of people to hold out, in up to four folds.
        encoder: As for `fit`.
        rubric: As for `fit`.
        lexical: As for `fit`.
        interactions: As for `fit`. Like the next three, it applies to `method` and not to the baselines.
        constraints: As for `fit`.
        covariates: As for `fit`.
        generations: As for `fit`, except that the default method's default is 20, which suffices for predictions.
        seed: The random seed.

    Returns:
        The `Evaluation`.
    """
    names = _validate_arguments(prefs, method, baselines, answers, people, seed)
    model_options: dict[str, Any] = {"interactions": interactions, "constraints": constraints, "covariates": covariates}
    model_options |= {"generations": generations}
    holdout_count, prefs = np.count_nonzero(prefs.holdout), prefs.without_holdouts()
    prefs.require_informative()
    informative = prefs.informative
    prefs, rng = prefs.take(informative), np.random.default_rng(seed)
    text_encoder = None if encoder is None else resolve_encoder(encoder)
    text_options = TextOptions(text_encoder, rubric, lexical)
    prefs = text_options.select_inputs(prefs)  # once, so that all folds use one model
    split = Split.from_preferences(prefs, answers, rng)
    names = [name for name in names if name != REFIT or len(split.answer_counts) > 1]
    group, group_names = encode_groups(prefs)
    folds = split.create_folds(people, group, rng)

    def fit_subset(subset: Preferences, name: str) -> Model:
        reading = replace(subset.reading, source=f"{subset.reading.source} without its held-out rows")
        options = model_options if name == method else {}
        if name == "popl" and options.get("generations") is None:
            options = options | {"generations": _DRAW_COUNT}
        return fit_for_prediction(replace(subset, reading=reading), name, text_options, seed, **options)

    test_rows, probabilities = _predict_folds(prefs, split, folds, names, fit_subset, seed)
    results = {}
    for answer_count, rows in test_rows.items():
        columns = split.owner[rows], group[rows], prefs.tie[rows], prefs.weight[rows]
        scorer = Scorer(*columns, equal_owners=split.unit == "people", seed=seed)
        metrics = {name: scorer.compute_metrics(probabilities[name, answer_count]) for name in names}
        results[answer_count] = scorer, metrics
    notes = list(_generate_notes(prefs, split, results[0][0], len(folds)))
    if excluded_count := np.count_nonzero(~informative):
        notes.append(f"Left out {excluded_count:,} rows that have a weight of 0 or compare an item with itself.")
    if holdout_count:
        notes.append(f"Left out {holdout_count:,} comparisons in holdout tasks, as a fit does.")
    if missing_counts := sorted(set(answers or ()) - set(results)):
        notes.append(
            f"Nobody held out had a task left to predict after {' or '.join(map(str, missing_counts))} answers."
        )
    new_texts = NewTextTables()
    if prefs.items.texts is not None:
        with suppress_fit_logs():
            new_texts = evaluate_new_texts(prefs, list(dict.fromkeys([method, POOLED])), fit_subset, len(folds), seed)
    if text_encoder is not None and text_encoder.is_tuned:
        notes.append("The encoder is fine-tuned. If it was tuned on these texts, every metric is too optimistic.")
    headline = max(answer_count for answer_count in results if answer_count <= split.headline)
    return Evaluation(
        method,
        split.unit,
        headline,
        **build_tables(results, method, group_names),
        notes=tuple(notes),
        new_texts=new_texts.metrics,
        audit=new_texts.audit,
    )


def _validate_arguments(
    prefs: Preferences, method: str, baselines: Sequence[str], answers: Sequence[int] | None, people: int, seed: int
) -> list[str]:
    """Return the distinct names of the methods to evaluate, starting with `method`."""
    require_preferences(prefs)
    require_count("people", people, minimum=MIN_PEOPLE)
    require_count("seed", seed, minimum=0)
    if answers is not None and not (isinstance(answers, Sequence) and len(answers)):
        raise InputError(f"answers must be a list of integers, such as [0, 5, 20], not {answers!r}.")
    for answer_count in answers or ():
        require_count("answers", answer_count, minimum=0)
    baselines = [baselines] if isinstance(baselines, str) else baselines
    for name, valid_names in [(method, [*METHODS]), *((name, [*METHODS, REFIT]) for name in baselines)]:
        if name not in valid_names:
            raise InputError(f"There is no method {name!r}. Use one of: {', '.join(valid_names)}.")
    return list(dict.fromkeys([method, POOLED, *baselines]))


def _predict_folds(
    prefs: Preferences, split: Split, folds: list[np.ndarray], names: list[str], fit_subset: FitFunction, seed: int
) -> tuple[dict[int, np.ndarray], dict[tuple[str, int], np.ndarray]]:
    """Return the test rows by answer count, and their probabilities by method name and answer count."""
    test_rows, probabilities = defaultdict(list), defaultdict(list)
    with (
        suppress_fit_logs(),
        show_progress("Evaluating", len(folds) * len(names) * len(split.answer_counts)) as advance,
    ):
        for fold_index, is_held_out in enumerate(folds):
            # Separate streams, so that the episodes do not depend on the choice of baselines.
            episode_rng, tuning_rng = np.random.default_rng([seed, fold_index]).spawn(2)
            held_out_set = HeldOutSet.from_split(prefs, split, is_held_out, episode_rng)
            for answer_count in split.answer_counts:
                test_rows[answer_count].append(np.flatnonzero(is_held_out)[held_out_set.get_test_rows(answer_count)])
            for name, candidate in fit_candidates(names, fit_subset, prefs, split, is_held_out, tuning_rng):
                for answer_count in split.answer_counts:
                    probabilities[name, answer_count].append(held_out_set.predict(candidate, answer_count))
                    advance()
    rows = {answer_count: np.concatenate(parts) for answer_count, parts in test_rows.items() if any(map(len, parts))}
    return rows, {key: np.concatenate(parts) for key, parts in probabilities.items()}


def _generate_notes(prefs: Preferences, split: Split, scorer: Scorer, fold_count: int) -> Iterator[str]:
    yield f"Held out {scorer.owner_count:,} {split.unit}" + (
        f", in {fold_count} folds, each with new fits." if fold_count > 1 else "."
    )
    if split.unit != "people":
        reason = "Too few named people gave several answers" if prefs.people else "There are no annotator ids"
        yield (
            f"{reason}, so the gain from one person's own answers cannot be measured. One person's rows may lie on "
            "both sides of the split, and intervals may be too narrow."
        )
    if split.unit == "stand-ins":
        yield "A stand-in is a random set of one group's tasks, so its answers come from held-out rows of that group."
    if unowned_count := np.count_nonzero(split.owner == UNKNOWN):
        owner_description = "a named person with several tasks" if split.unit == "people" else "a group"
        yield f"{unowned_count:,} rows without {owner_description} were only trained on."
    if tie_count := np.count_nonzero(prefs.tie):
        yield f"{tie_count:,} ties count in log loss and calibration as half a win for each side, and not in accuracy."
    if prefs.group is None:
        yield "There is no `group` column, so there is no worst group."
    elif scorer.small_group_count:
        yield f"Groups under {MIN_PEOPLE} held-out {split.unit} get no metrics: {scorer.small_group_count:,} of them."
