"""The report on a fitted crowd."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from popl.evaluation import Evaluation
from popl.features import Recipe, convert_names_to_texts
from popl.methods import has_converged
from popl.population import MIN_GROUP_SIZE, Z_95, Population, check_scoring
from popl.preferences import Items, Preferences, read_people, require_preferences
from popl.report._accuracy import summarize_accuracy, summarize_holdouts
from popl.report._attributes import Attributes
from popl.report._cohort import Cohort, select_cohort
from popl.report._market import Market
from popl.report._page import write_page
from popl.report._people import People
from popl.report._rankings import Rankings
from popl.report._votes import Votes
from popl.support import InputError, PathLike, require_count

# How far `prefs` may differ from the training data: absolutely in `summarize_answers`, and relatively in person count.
_SUMMARY_TOLERANCE, _PERSON_COUNT_TOLERANCE = 0.005, 0.1


def write_report(
    model: Any,
    prefs: Preferences,
    path: PathLike,
    *,
    title: str | None = None,
    ids: bool = False,
    quantile: float = 0.1,
    count: int | None = None,
    per: str | None = None,
    about: Any = None,
    evaluation: Evaluation | None = None,
    seed: int = 0,
) -> None:
    """Write one HTML page about a crowd.

    Careless people and camps of under five are excluded. If there are any, the page comes from a fit without them.

    Args:
        model: A fitted crowd.
        prefs: The answers that it was fitted on.
        path: The file to write.
        title: The study's name.
        ids: Write a private page, which excludes nobody and names the annotators.
        quantile: The quantile of people's rewards that defines the fair score.
        count: As for `Population.camps`. It is reduced until every group has five people.
        per: As for `Population.effects`.
        about: As for `Camps.profile`.
        evaluation: The source of the accuracy. Without one, or if people are excluded, one fold is evaluated.
        seed: The random seed of the refit and of the evaluation.
    """
    check_scoring("fair", quantile)
    require_count("seed", seed, minimum=0)
    if count is not None:
        require_count("count", count)
    require_preferences(prefs)
    if prefs.holdout.all():
        raise InputError(f"{prefs.reading.source} has no comparisons to report on.")
    if len(getattr(model, "answered", ())):
        raise InputError("This is one person's model. Report on the crowd's model, the one that `popl fit` wrote.")
    prefs = replace(prefs, items=_select_model_inputs(prefs.items, model.recipe))
    if isinstance(model, Population):
        _require_training_data(model, prefs.without_holdouts())
    context: dict[str, Any] = {"title": title, "source": Path(prefs.reading.source).name, "min_people": MIN_GROUP_SIZE}
    if (cohort := select_cohort(model, prefs, count, is_private=ids, seed=seed)) is None:
        write_page(path, "too_few.html", **context)
        return
    sections = _build_sections(cohort, quantile, per, about)
    accuracy = summarize_accuracy(cohort, evaluation, seed)
    script = "market.js" if sections["market"] else None
    context |= sections | {"requested_group_count": count, "accuracy": accuracy}
    write_page(path, "crowd.html", script=script, has_media=prefs.items.media is not None, **context)


def _build_sections(cohort: Cohort, quantile: float, per: str | None, about: Any) -> dict[str, Any]:
    crowd, prefs = cohort.model, cohort.prefs
    sections = dict.fromkeys(("people", "attributes", "votes", "market", "worst_diagnostics", "evidence"))
    sections |= {"cohort": cohort, "rankings": Rankings(cohort, quantile), "quantile": quantile}
    sections["holdouts"] = summarize_holdouts(cohort)
    if not isinstance(crowd, Population):
        return sections
    if prefs.people:
        sections["people"] = People(cohort, prefs.get_profiles() if about is None else read_people(about))
    if (attributes := Attributes(cohort, per)).row_count:
        sections |= {"attributes": attributes, "market": Market.from_crowd(crowd, attributes.price_name)}
    if crowd.recipe.outside:
        sections["votes"] = Votes(cohort)
    if crowd.diagnostic_rows and not has_converged(crowd.diagnostic_rows):
        sections["worst_diagnostics"] = crowd.diagnostics.select(pl.max("r_hat"), pl.min("ess")).row(0, named=True)
    return sections | {"evidence": _tabulate_evidence(crowd.clustering.evidence)}


def _require_training_data(crowd: Population, prefs: Preferences) -> None:
    """Otherwise the page would mix two sets of people, and could not exclude anybody from the model's."""
    person_count, source = crowd.clustering.person_count, prefs.reading.source
    if person_count and not prefs.people:
        raise InputError(f"The model was fitted with annotator ids, but {source} has none. Give the same data.")
    if crowd.training_summary:
        (expected_count, expected_summary), (row_count, summary) = (
            crowd.training_summary,
            crowd.summarize_answers(prefs),
        )
        if row_count == expected_count and abs(summary - expected_summary) <= _SUMMARY_TOLERANCE:
            return
        detail = "other comparisons" if row_count == expected_count else f"comparisons, not {row_count:,}"
        description = f"{expected_count:,} {detail}"
    else:  # an older file stores only its number of people
        difference = abs(prefs.to_choices().has_repeated_answers.sum() - person_count)
        if not person_count or difference <= _PERSON_COUNT_TOLERANCE * person_count:
            return
        description = f"{person_count:,} people with several answers"
    raise InputError(
        f"{source} is not what the model was fitted on ({description}). Give the same data, or fit a model to this "
        "data and report on that."
    )


def _select_model_inputs(items: Items, recipe: Recipe) -> Items:
    """Only the attributes that the model reads, so that a refit has the same features. Texts stay as labels."""
    if recipe.reads_only_names and items.vectors is None:
        ids, texts = (items.texts, None) if items.ids is None else (items.ids, items.texts)
        prompts = None if items.media is None else items.prompts
        return replace(items, ids=ids, texts=texts, prompts=prompts, attributes=None, rare_levels={})
    if recipe.encoder and recipe.item_index is None and items.are_bare_names:
        return convert_names_to_texts(items)
    if items.are_bare_names or (recipe.attributes.kinds and items.attributes is None and items.vectors is None):
        raise InputError("The model was fitted with a table of items. Give the same table, with --items.")
    if recipe.vector_width and items.vectors is None:
        raise InputError("The model was fitted on arrays. Give the same ones, in Python: popl.report.write_report.")
    expected_names, table = {name.casefold() for name in recipe.attributes.kinds}, items.attributes
    names = [] if table is None else [name for name in table.columns if name.casefold() in expected_names]
    return replace(items, attributes=table.select(names) if table is not None and names else None)


def _tabulate_evidence(evidence: dict[int, tuple[float, float]]) -> list[dict[str, Any]]:
    """Each camp count's gain and 95% interval, with their positions on one axis from 0 to 1."""
    intervals = {
        count: [gain + sign * Z_95 * error for sign in (-1, 0, 1)] for count, (gain, error) in sorted(evidence.items())
    }
    values = [0, *(value for interval in intervals.values() for value in interval)]
    minimum, axis_length = min(values), max(values) - min(values) or 1
    return [
        {
            "camp_count": count,
            "gain": gain,
            "half_width": high - gain,
            "positions": [(value - minimum) / axis_length for value in (low, gain, high)],
            "zero_position": -minimum / axis_length,
        }
        for count, (low, gain, high) in intervals.items()
    ]
