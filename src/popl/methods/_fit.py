"""`fit`: validation of its options, and dispatch to a method."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any, Literal, overload

import numpy as np

from popl.methods._registry import METHODS, Model
from popl.methods._text_options import TextOptions
from popl.methods.dpl import DistributionalReward
from popl.population import Population
from popl.preferences import Preferences, require_preferences
from popl.support import InputError, format_count, require_count

_log = logging.getLogger(__name__)
_MAX_MEMBER_COUNT = 100_000


@overload
def fit(
    prefs: Preferences, method: Literal["popl", "paper", "bradley-terry", "b-rex"] = ..., **options: Any
) -> Population: ...
@overload
def fit(
    prefs: Preferences, method: Literal["dpl-mean-variance", "dpl-categorical"], **options: Any
) -> DistributionalReward: ...
@overload
def fit(prefs: Preferences, method: str, **options: Any) -> Model: ...
def fit(  # type: ignore[misc]  # the overloads only narrow the return type
    prefs: Preferences,
    method: str = "popl",
    *,
    encoder: Any = None,
    rubric: Any = None,
    lexical: bool | None = None,
    tune: bool = False,
    start: Population | None = None,
    interactions: Sequence[Sequence[str]] | None = None,
    constraints: Mapping[str, str] | None = None,
    covariates: Sequence[str] | None = None,
    seed: int = 0,
    size: int | None = None,
    generations: int | None = None,
    beta: float | None = None,
) -> Model:
    """Learn a population of rewards from comparisons or votes. An option that `method` does not use is an error.

    Args:
        prefs: From `read_preferences` or `Preferences.from_arrays`. Holdout tasks are excluded.
        method: "popl", "paper", "bradley-terry", "b-rex", "dpl-mean-variance" or "dpl-categorical".
        encoder: For texts: a model's name or directory, a `TextEncoder`, or a function from a list of texts to their
            embeddings. The default is that of `start`, or else MiniLM. By default, texts are not encoded if every
            item has many votes.
        rubric: Yes/no questions by name, or a `Rubric`. A judge's answers about each text become named features.
            The default is that of `start`.
        lexical: Whether texts also have style features, n-grams and a penalty for degenerate text. The default is that
            of `start`, or else True only with a sentence model, so that other rewards remain exportable linear heads.
        tune: Whether to fine-tune the encoder. It stays frozen unless tuning lowers the log loss on held-out prompts.
        start: A previously fitted crowd to warm-start from, whose camps keep their names. `prefs` must contain its
            answers and the new ones.
        interactions: Pairs of attributes that interact, in addition to those that screening finds; or "none" for main
            effects only.
        constraints: "increasing", "decreasing" or "none" by the name of a number. They hold for every person. A price
            or cost is "decreasing" by default, unless the data clearly contradict that.
        covariates: Profile columns that may shift the prior mean of a person's coefficients.
        seed: The same seed gives the same model on the same number of cores.
        size: The number of members, for the methods that have members.
        generations: The number of draws in each chain, instead of sampling until convergence. For "paper", the number
            of selection rounds, and for "b-rex", of Metropolis steps.
        beta: The inverse temperature of probabilistic passing in "paper". By default a case passes if its margin is
            positive.

    Returns:
        A `Population`. The two DPL methods give a model with a distribution for each item instead.
    """
    options: dict[str, Any] = {"size": size, "generations": generations, "beta": beta, "start": start}
    options |= {"interactions": interactions, "constraints": constraints, "covariates": covariates}
    options |= {"tune": tune or None, "lexical": lexical or None}
    options = {name: value for name, value in options.items() if value is not None}
    _validate_options(method, seed, options)
    require_preferences(prefs)
    answer_count, prefs = len(np.unique(prefs.task[prefs.holdout])), prefs.without_holdouts()
    if answer_count:
        _log.info(f"Left out of the fit: {format_count(answer_count, 'answer')} to holdout tasks.")
    options.pop("lexical", None)
    text_options = TextOptions(encoder, rubric, lexical)
    text_options = text_options if start is None else text_options.with_defaults(start.recipe)
    if options.pop("tune", False):
        return _fit_tuned(prefs, text_options, seed, **options)
    return _run_method(prefs, method, text_options, seed, options)


def fit_for_prediction(prefs: Preferences, method: str, text_options: TextOptions, seed: int, **options: Any) -> Model:
    """Return a model with the same predictions as `fit`'s, without the cost of finding camps."""
    options = {name: value for name, value in options.items() if value is not None}
    _validate_options(method, seed, options)
    options |= {"finds_camps": False} if method == "popl" else {}
    return _run_method(prefs, method, text_options, seed, options)


@contextmanager
def suppress_fit_logs() -> Iterator[None]:
    """Suppress log records below ERROR. Those of internal fits describe subsets of the data, and would repeat."""
    names = "methods", "population", "features._coverage", "features._text_features"
    loggers = [logging.getLogger(f"popl.{name}") for name in names]
    previous_levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        for logger, level in zip(loggers, previous_levels, strict=True):
            logger.setLevel(level)


def _run_method(
    prefs: Preferences, method: str, text_options: TextOptions, seed: int, options: dict[str, Any]
) -> Model:
    """Fit `method`. The papers' methods use no lexical features, as in the papers."""
    if "lexical" not in METHODS[method].options:
        text_options = replace(text_options, lexical=False)
    return METHODS[method].fit(prefs, text_options, np.random.default_rng(seed), **options)


def _validate_options(method: str, seed: int, options: dict[str, Any]) -> None:
    if method not in METHODS:
        raise InputError(f"There is no method {method!r}. Use one of: {', '.join(METHODS)}.")
    for name in options.keys() - METHODS[method].options:
        method_names = " and ".join(other for other, entry in METHODS.items() if name in entry.options)
        raise InputError(f"The method {method} does not use {name}, which is for {method_names}. Remove it.")
    require_count("seed", seed, minimum=0)
    require_count("size", options.get("size", 2), minimum=2, maximum=_MAX_MEMBER_COUNT)
    require_count("generations", options.get("generations", 1))
    if not 0 < options.get("beta", 1) < np.inf:
        raise InputError(f"beta must be a positive number, not {options['beta']!r}.")
    if "start" in options and not isinstance(options["start"], Population):
        raise InputError(f"start must be a crowd from popl.fit or popl.load, not {type(options['start']).__name__}.")


def _fit_tuned(
    prefs: Preferences, text_options: TextOptions, seed: int, start: Population | None = None, **options: Any
) -> Population:
    from popl.features.text import TextEncoder, resolve_encoder
    from popl.methods.tuning import fit_tuned

    items = text_options.select_inputs(prefs).items if text_options.requires_texts else prefs.items
    if items.texts is None or not isinstance(frozen := resolve_encoder(text_options.encoder), TextEncoder):
        raise InputError("Tuning needs texts, and an encoder that is a model, not a function.")
    prefs.require_informative()

    def fit_subset(subset: Preferences, encoder: TextEncoder) -> Population:
        is_complete = len(subset) == len(prefs)
        # `start` was fitted on the held-out answers too. Without `training_summary`, it only names the camps.
        previous_crowd = replace(start, training_summary=None) if start and is_complete else None
        text_arguments = vars(replace(text_options, encoder=encoder))
        with nullcontext() if is_complete else suppress_fit_logs():
            return fit(subset, start=previous_crowd, seed=seed, **text_arguments, **options)

    return fit_tuned(replace(prefs, items=items), frozen.prepare(items), fit_subset, np.random.default_rng(seed))
