"""A run's texts as tables: items for `popl ask` and `popl score`, every text, and pairs for people to label."""

import hashlib
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from popl.preferences import write_csv
from popl.qd._crowd import crowd_picks
from popl.qd._run import Run
from popl.support import InputError, PathLike, atomic_output


def validate_export_path(path: PathLike) -> None:
    if Path(path).suffix.lower() not in (".csv", ".jsonl"):
        raise InputError(f"The format of {path} is unknown. End its name with .csv or .jsonl.")


def items_table(run: Run) -> pl.DataFrame:
    """Return the elites and each camp's favourite as items.

    Args:
        run: From `explore` or `open_run`.

    Returns:
        The columns `item` and `text`. An id is a digest of its text, so ids from different runs do not collide.
    """
    texts = list(dict.fromkeys(text.text for text in [*run.elites, *crowd_picks(run).values()]))
    item_ids = ["text-" + hashlib.sha256(text.encode()).hexdigest()[:12] for text in texts]
    return pl.DataFrame({"item": item_ids, "text": texts}, {"item": pl.String, "text": pl.String})


def create_text_table(run: Run) -> pl.DataFrame:
    """Return every text with its parents, scores, cell, token counts and feedback."""
    elite_ids, id_list = {elite.id for elite in run.elites}, pl.List(pl.Int64)
    schema: dict[str, Any] = {"id": int, "text": str, "quality": float, "cell": id_list, "elite": bool}
    schema |= {"rejected": str, "parents": id_list, "prompt_tokens": int, "new_tokens": int}
    measure_schema = {f"measure_{axis.name}": str if axis.categorical else float for axis in run.axes}
    rows = [
        vars(text) | {"elite": text.id in elite_ids} | dict(zip(measure_schema, text.measures, strict=False))
        for text in run.texts
    ]
    return pl.DataFrame(rows, schema | measure_schema | {"operator": str, "feedback": str})


def create_pair_table(run: Run, pairs_per_elite: int = 6) -> pl.DataFrame:
    """Return pairs of elites as `left`, `right` and an empty `winner`. They form a connected circulant graph."""
    rng = np.random.default_rng(run.settings["seed"])
    texts = [run.elites[index].text for index in rng.permutation(len(run.elites))]
    offsets = range(1, min(pairs_per_elite, len(texts)) // 2 + 1)
    edges = chain.from_iterable(zip(texts, texts[offset:] + texts[:offset], strict=True) for offset in offsets)
    pairs = list(islice(edges, len(texts) * (len(texts) - 1) // 2))
    rows = [(*pairs[index], None) for index in rng.permutation(len(pairs))]
    return pl.DataFrame(rows, dict.fromkeys(["left", "right", "winner"], pl.String), orient="row")


def write_table(table: pl.DataFrame, path: PathLike) -> None:
    """Write a table atomically.

    Args:
        table: Such as the result of `items_table`.
        path: A name that ends with .csv or .jsonl.
    """
    validate_export_path(path)
    if Path(path).suffix.lower() == ".csv":
        write_csv(table.with_columns(pl.col(pl.List(pl.Int64)).cast(pl.List(pl.String)).list.join(" ")), path)
    else:
        with atomic_output(path) as temporary_path, temporary_path.open("wb") as file:
            table.write_ndjson(file)
