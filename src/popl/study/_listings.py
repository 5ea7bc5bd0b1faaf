"""The organiser's lists of respondents and items."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from popl.study._adaptive_study import AdaptiveStudy
from popl.study._cards import Cards
from popl.study._moderation import find_withdrawn, resolve_merges
from popl.study._responses import count_occurrences, index_answers
from popl.study._study import Study


def tabulate_respondents(study: Study, careless_probabilities: Mapping[str, float]) -> pl.DataFrame:
    """Everybody with an answer, the latest first. `seconds_per_answer` is the median time between two answers."""
    times = pl.DataFrame(study.store.get_answer_times(), {"name": pl.String, "time": pl.Float64}, orient="row")
    table = times.group_by("name").agg(
        answers=pl.len(),
        started_at=pl.col("time").min(),
        seconds_per_answer=pl.col("time").sort().diff().median(),
    )
    return table.with_columns(
        careless=pl.Series(map(careless_probabilities.get, table["name"]), dtype=pl.Float64),
        excluded=pl.col("name").is_in(list(study.dataset.moderation.excluded_names)),
    ).sort("started_at", "name", descending=True, nulls_last=True)


def list_items(
    study: AdaptiveStudy, query: str, page: slice, *, only_changed: bool = False
) -> tuple[list[dict[str, Any]], int]:
    """A `page` of the items whose cells contain `query`, withdrawn and merged ones too, and the number of matches.

    `only_changed` keeps the items that are reworded, merged or withdrawn.
    """
    items, moderation = (snapshot := study.snapshot).all_items, snapshot.dataset.moderation
    withdrawn, targets = find_withdrawn(items, moderation), resolve_merges(items, moderation)
    served_urls = snapshot.dataset.items.offered_media_urls
    cards, column = Cards(items, study.settings.labels), items.wording_column
    cells = pl.concat_str(
        pl.exclude("prompt", *["media"] * items.has_media).cast(pl.String), separator=" ", ignore_nulls=True
    )
    is_match = items.corrected_table.select(cells.str.to_lowercase().str.contains(query.lower(), literal=True))
    rows = [row for row in is_match.to_series().arg_true() if items.indices[items.descriptions[row]] == row]
    if only_changed:
        changed = {*withdrawn, *targets, *moderation.values["reword"]}
        rows = [row for row in rows if items.descriptions[row] in changed]
    answers = index_answers(study.store.read_answers(), items)
    answer_counts = count_occurrences(answers.filter((pl.col("choice") != "skip") | snapshot.dataset.votes), len(items))

    def identify_row(row: int) -> dict[str, str]:
        return {"id": items.digests[row], "label": cards.get_label(row)[0]}

    def describe_row(row: int) -> dict[str, Any]:
        target = targets.get(description := items.descriptions[row])
        return identify_row(row) | {
            "detail": cards.get_organiser_detail(row),
            "media": media if (media := items.get_media(row)) and media.url in served_urls else None,
            "wording": column and items.corrected_table[column][row],
            "original_wording": column and items.table[column][row],
            "machine_written": bool(items.machine_written[row]),
            "answers": int(answer_counts[row]),
            "withdrawn": description in withdrawn,
            "merged_into": target and identify_row(items.indices[target]),
        }

    return list(map(describe_row, rows[page])), len(rows)
