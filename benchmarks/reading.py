"""The time of read_preferences on each layout, at two sizes, beside polars' parse of the same file."""

import json
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from _measure import create_parser, format_number, format_seconds, measure_seconds, print_table

import popl

POLARS_FORMATS = {".csv": "csv", ".ndjson": "ndjson", ".jsonl": "ndjson", ".parquet": "parquet", ".xlsx": "excel"}
rng = np.random.default_rng(0)


def create_pairs(row_count: int, prefix: str = "") -> pl.DataFrame:
    ids = {"annotator": np.arange(row_count) // 20} | {
        side: rng.integers(0, 10_000, row_count) for side in ("chosen", "rejected")
    }
    return pl.DataFrame(
        {name: prefix + pl.Series(values).cast(pl.String) if prefix else values for name, values in ids.items()}
    )


def create_sheet(row_count: int) -> pl.DataFrame:
    frame = create_pairs(row_count, "n").rename({"chosen": "left", "rejected": "right"})
    return frame.with_columns(winner=pl.Series(rng.choice(["left", "right", "tie"], row_count)))


def create_survey(row_count: int) -> pl.DataFrame:
    row = np.arange(row_count // 3 * 3)
    attributes = {f"x{number}": rng.integers(0, 5, len(row)) for number in range(10)}
    return pl.DataFrame({"id": row // 45, "task": row // 3, "choice": row % 3 == row // 3 % 3, **attributes})


def create_orders(row_count: int) -> np.ndarray:
    return rng.permuted(np.tile(np.arange(1, 9), (row_count, 1)), axis=1)


def create_polis(row_count: int) -> pl.DataFrame:
    votes = {str(statement): rng.choice(["1", "-1", "0", ""], row_count) for statement in range(200)}
    return pl.DataFrame({"participant": range(row_count), "n-votes": 0, **votes})


def create_chat(row: int, reply: str) -> list[dict[str, str]]:
    return [{"role": "user", "content": f"Question {row}? " * 20}, {"role": "assistant", "content": reply * 40}]


def create_transcript(row: int, reply: str) -> str:
    return "\n\nHuman: {}\n\nAssistant: {}".format(*(message["content"] for message in create_chat(row, reply)))


def create_annotation(row: int) -> dict[str, object]:
    annotation = {"completed_by": row % 50, "result": [{"from_name": "pw", "value": {"selected": "left"}}]}
    return {"data": {"text1": f"One {row}", "text2": f"Other {row}"}, "annotations": [annotation]}


def create_json_lines(create_record: Callable[[int], object]) -> Callable[[int], str]:
    return lambda row_count: "".join(json.dumps(create_record(row)) + "\n" for row in range(row_count))


# By file name: the small number of rows, and the function that creates the content.
FILES: dict[str, tuple[int, Callable[[int], pl.DataFrame | str]]] = {
    "pairs.csv": (100_000, create_pairs),
    "named-pairs.csv": (100_000, partial(create_pairs, prefix="item_")),
    "pairs.ndjson": (100_000, create_pairs),
    "pairs.parquet": (100_000, create_pairs),
    "pairs.xlsx": (2_000, create_pairs),
    "sheet.csv": (50_000, create_sheet),
    "crowd-kit.csv": (50_000, lambda row_count: create_sheet(row_count).with_columns(winner="left")),
    "survey.csv": (20_000, create_survey),
    "ranking.csv": (
        2_000,
        lambda row_count: pl.DataFrame(
            {"ranking": [" > ".join(map(str, values)) for values in create_orders(row_count)]}
        ),
    ),
    "preflib.soc": (
        2_000,
        lambda row_count: "".join(f"1: {','.join(map(str, values))}\n" for values in create_orders(row_count)),
    ),
    "polis.csv": (2_000, create_polis),
    "trl.jsonl": (
        2_000,
        create_json_lines(lambda row: {"chosen": create_chat(row, "Yes. "), "rejected": create_chat(row, "No. ")}),
    ),
    "hh-rlhf.jsonl": (
        2_000,
        create_json_lines(
            lambda row: {"chosen": create_transcript(row, "Yes. "), "rejected": create_transcript(row, "No. ")}
        ),
    ),
    "label-studio.jsonl": (2_000, create_json_lines(create_annotation)),
}


def measure_reading(path: Path, content: pl.DataFrame | str, repeats: int) -> list[str]:
    """The time, and its ratio to the floor. For a format that polars lacks, the floor splits the lines."""
    polars_format = POLARS_FORMATS.get(path.suffix)
    if isinstance(content, str):
        path.write_text(content)
    else:
        getattr(content, f"write_{polars_format}")(path)
    parse = getattr(pl, f"read_{polars_format}") if polars_format else pl.read_lines
    seconds, floor_seconds = (
        measure_seconds(partial(read, path), repeats=repeats) for read in (popl.read_preferences, parse)
    )
    return [format_seconds(seconds), format_number(seconds / floor_seconds)]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--scale", type=float, default=1, help="multiplies every number of rows")
    options, rows = parser.parse_args(), []
    rng.bit_generator.state = np.random.PCG64(options.seed).state
    with tempfile.TemporaryDirectory() as directory:
        for name, (base_row_count, create_content) in FILES.items():
            path, row_count = Path(directory, name), int(options.scale * base_row_count)
            small = measure_reading(path, create_content(row_count), 3)
            large = measure_reading(path, create_content(10 * row_count), 1)
            rows.append([f"`{name}`", f"{row_count:,}", *small, *large])
    print_table(["File", "Rows", "Time", "Over the parse", "Ten times the rows", "Over the parse"], rows)


if __name__ == "__main__":
    main()
