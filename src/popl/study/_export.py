"""A study's answers and items as files for `popl fit` and `popl personalize`."""

from dataclasses import dataclass
from pathlib import Path

import polars as pl

from popl.preferences import CONVERSATION, MACHINE_WRITTEN, OUTSIDE, write_csv
from popl.study._items import ItemTable
from popl.study._responses import compute_outcomes
from popl.support import atomic_output


@dataclass(frozen=True)
class Export:
    answers_path: Path
    items_path: Path  # every item, or the design
    needs_items: bool  # whether a fit needs `items_path` beside the answers
    answer_count: int
    person_count: int
    skipped_count: int
    moderated_count: int  # answers that moderation leaves out


def has_inline_texts(items: ItemTable) -> bool:
    """Whether the items are texts without ids, which the table of answers then spells out."""
    return "item" not in items.table and not (items.attribute_names or items.has_media)


def tabulate_answers(answers: pl.DataFrame, items: ItemTable, *, votes: bool) -> pl.DataFrame:
    """The result of `select_answers` in the plain layout. `votes` selects the columns if there are no `answers`."""
    cells, is_inline = items.corrected_table, has_inline_texts(items)
    labels, is_vote = cells["text"] if is_inline else items.ids, answers["right"] == OUTSIDE
    chosen, rejected, is_tie, _ = compute_outcomes(*answers["left", "right", "choice"])
    approved = answers["choice"].replace_strict({"left": "1", "right": "0"}, default="pass", return_dtype=pl.String)
    columns_by_is_vote = {
        False: {"chosen": labels[chosen], "rejected": labels[rejected], "tie": pl.Series(is_tie, dtype=pl.Int8)},
        True: {"item": labels[answers["left"]], "approved": approved},
    }
    table = answers.select(annotator="name")
    for value in sorted(is_vote.unique()) or [votes]:
        columns = columns_by_is_vote[value].items()
        table = table.with_columns(pl.when(is_vote == value).then(column).alias(name) for name, column in columns)
    if is_inline:  # without a prompt column, even an empty one, texts would be read as names
        table = table.with_columns(prompt=cells["prompt"][answers["left"]] if "prompt" in cells else pl.lit(""))
    return table


def tabulate_items(items: ItemTable) -> pl.DataFrame:
    table = items.corrected_table
    table = table if has_inline_texts(items) else pl.DataFrame([items.ids, *table.drop("item", strict=False)])
    if items.machine_written.any():
        table = table.with_columns(pl.Series(MACHINE_WRITTEN, items.machine_written, pl.Int8))
    return table.filter(items.ids.is_first_distinct())


def get_table_path(directory: Path, stem: str, table: pl.DataFrame) -> Path:
    """A CSV file, unless the prompts are conversations, which need JSON."""
    return directory / (f"{stem}.jsonl" if table.schema.get("prompt") == CONVERSATION else f"{stem}.csv")


def write_table(table: pl.DataFrame, path: Path) -> None:
    if path.suffix == ".csv":
        numbers = pl.selectors.float().cast(pl.String).str.strip_suffix(".0")
        write_csv(table.with_columns(numbers), path, private=True)
    else:
        with atomic_output(path, private=True) as temporary_path:
            table.write_ndjson(temporary_path)
