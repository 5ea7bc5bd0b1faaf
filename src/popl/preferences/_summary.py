"""Summary statistics of a set of comparisons, and the accuracy of trivial predictors."""

from typing import Any

import numpy as np
import polars as pl

from popl.preferences._items import CONVERSATION, Items
from popl.preferences._preferences import OUTSIDE, Preferences, label_components
from popl.preferences.io.cells import UNKNOWN, find_duplicates, find_first_equal
from popl.support import format_count


def describe_items(items: Items) -> str:
    """Return a short description of the features of `items`."""
    if items.vectors is not None:
        return f"{items.vectors.shape[1]:,} array columns"
    numbers, categories = _list_attributes(items)
    parts = [format_count(len(numbers), "number")] * bool(numbers)
    parts += [format_count(len(categories), "category", "categories")] * bool(categories)
    if items.prompts is not None and items.texts is not None:
        parts.append("replies in conversations" if items.prompts.dtype == CONVERSATION else "texts with prompts")
    elif items.texts is not None:
        parts.append("texts")
    return ", ".join(parts) or "bare names"


def summarize_preferences(prefs: Preferences) -> dict[str, Any]:
    """Return the JSON-serializable summary that `popl inspect` shows."""
    reading, items = prefs.reading, prefs.items
    numbers, categories = _list_attributes(items)
    choice_weights = _find_choice_starts(prefs) * (np.sign(prefs.weight) if prefs.weighs_people else prefs.weight)
    choice_counts = np.bincount(prefs.annotator + 1, choice_weights)[1:].round(6)
    statistics = None
    if len(counts := choice_counts[choice_counts > 0]):
        statistics = {"least": round(counts.min()), "median": float(np.median(counts)), "most": round(counts.max())}
    component_sizes = np.bincount(label_components(prefs))
    outside_prefs = prefs.take(prefs.with_outside)
    is_outside_start = _find_choice_starts(outside_prefs)
    groups = {} if prefs.group is None else dict(prefs.group.drop_nulls().value_counts().sort(prefs.group.name).rows())
    return {
        "source": reading.source,
        "layout": reading.layout,
        "comparisons": len(prefs),
        "choices": round(choice_weights.sum()),
        "ties": int(prefs.tie.sum()),
        "outside_option": {
            "offered": int(is_outside_start.sum()),
            "chosen": int(is_outside_start[outside_prefs.chosen == OUTSIDE].sum()),
        },
        "passes": len(prefs.passes),
        "people": prefs.people,
        "choices_per_person": statistics,
        "items": len(items),
        "features": {
            "summary": describe_items(items),
            "numbers": numbers,
            "categories": categories,
            "texts": items.texts is not None,
            "prompts": items.prompts is not None,
        },
        "groups": groups,
        "same_item_twice": int((prefs.chosen == prefs.rejected).sum()),
        **_count_repeats(prefs),
        "items_never_compared": int((component_sizes == 1).sum()),
        "connected_sets": int((component_sizes > 1).sum()),
        "items_outside_largest_set": int(component_sizes[1:][component_sizes[1:] > 1].sum()),
        "shortcuts": _evaluate_shortcuts(prefs, numbers),
        "left_out": {reason: int(count) for reason, count in reading.left_out.items()},
        "columns": reading.columns,
        "unused_columns": list(reading.unused),
        "notes": list(reading.notes),
        "warnings": list(reading.warnings),
    }


def _list_attributes(items: Items) -> tuple[list[str], dict[str, int]]:
    """Return the names of the numbers, and the level count of each category."""
    columns = [] if items.attributes is None else items.attributes.get_columns()
    numbers = [column.name for column in columns if column.dtype == pl.Float64]
    return numbers, {column.name: column.n_unique() for column in columns if column.dtype != pl.Float64}


def _find_choice_starts(prefs: Preferences) -> np.ndarray:
    """Mark the first pair of each choice: a task's pairs that share a winner, or that only identify its worst item."""
    if (is_separate := (prefs.task == UNKNOWN) | prefs.tie).all():
        return is_separate
    keys = [np.tile(column, 2) for column in (prefs.annotator, prefs.task, is_separate)]
    winner, loser = np.split(find_first_equal(*keys, np.append(prefs.chosen, prefs.rejected)), 2)
    is_worst_pick = (np.bincount(winner)[winner] == 1) & np.isin(winner, loser)
    return is_separate | ~find_duplicates(np.where(is_worst_pick, loser, winner), is_worst_pick)


def _count_repeats(prefs: Preferences) -> dict[str, int]:
    """Count the pairs that one person judged again. Without annotators, all rows count as one person's."""
    low, high = np.minimum(prefs.chosen, prefs.rejected), np.maximum(prefs.chosen, prefs.rejected)
    first_rows = find_first_equal(prefs.annotator, low, high)
    has_person = (prefs.annotator != UNKNOWN) | (prefs.people == 0)
    is_repeat = (first_rows != np.arange(len(prefs))) & (low != high) & has_person
    is_reversed = is_repeat & (prefs.chosen != prefs.chosen[first_rows]) & ~prefs.tie & ~prefs.tie[first_rows]
    return {"repeats": int(is_repeat.sum()), "repeats_reversed": int(is_reversed.sum())}


def _evaluate_shortcuts(prefs: Preferences, numbers: list[str]) -> dict[str, Any]:
    """Return the accuracy of the best rule by position, by text length and by one number."""
    is_decided = ~prefs.tie & prefs.informative & ~prefs.with_outside
    chosen, rejected, items, reading = prefs.chosen[is_decided], prefs.rejected[is_decided], prefs.items, prefs.reading

    def evaluate_rule(column: pl.Series, high_label: str, low_label: str) -> dict[str, Any]:
        values = column.cast(pl.Float64).to_numpy()
        wins = np.where(values[chosen] == values[rejected], 0.5, values[chosen] > values[rejected])
        rate = float(np.average(wins, weights=prefs.weight[is_decided]))
        label = high_label if rate >= 0.5 else low_label
        return {"rule": f"the {label} wins", "accuracy": max(rate, 1 - rate), "chance": 0.5}

    results: dict[str, Any] = dict.fromkeys(("position", "length", "attribute"))
    if sum(wins := reading.wins_by_position):
        best_index, has_sides = int(np.argmax(wins)), len(wins) == 2 and reading.layout != "survey"
        rule = f"the {('left', 'right')[best_index]} wins" if has_sides else f"alternative {best_index + 1} wins"
        accuracy = wins[best_index] / sum(wins)
        results["position"] = {"rule": rule, "accuracy": accuracy, "chance": reading.position_baseline_rate}
    if is_decided.any() and items.texts is not None:
        results["length"] = evaluate_rule(items.texts.str.len_chars(), "longer text", "shorter text")
    if is_decided.any() and items.attributes is not None and numbers:
        rules = [evaluate_rule(items.attributes[name], f"higher {name}", f"lower {name}") for name in numbers]
        results["attribute"] = max(rules, key=lambda result: result["accuracy"])
    return results
