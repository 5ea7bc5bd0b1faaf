"""The wall time and peak memory of commands on a small and a large simulated input, each beside a floor.

tables.py times the analyst's tables and the report, and reward_server.py `popl serve`.
"""

import os
import sys
from collections.abc import Iterator
from functools import partial

import numpy as np
from _jobs import (
    SIZES,
    Measurement,
    Size,
    print_measurements,
    run_instant_search,
    write_conjoint_study,
    write_text_survey,
)
from _measure import POPL, create_parser, measure_command

import popl

ENCODER, LANGUAGE_MODEL = "sentence-transformers/all-MiniLM-L6-v2", "HuggingFaceTB/SmolLM2-135M"


def measure_floor(name: str, code: str, repeats: int = 3) -> tuple[str, float]:
    return name, measure_command([sys.executable, "-c", code], repeats=repeats)[0]


def measure_job(floor: tuple[str, float], name: str, arguments: list[str], **options: object) -> Measurement:
    seconds, megabytes = measure_command(arguments, **options)
    return Measurement(name, floor[0], seconds, floor[1], megabytes)


def measure_popl(floor: tuple[str, float], command: str, note: str = "", **options: object) -> Measurement:
    arguments = command.split()
    return measure_job(floor, f"`popl {arguments[0]}`{note}", [*POPL, *arguments], **options)


def measure_startup(size: Size, rng: np.random.Generator) -> Iterator[Measurement]:
    floor = measure_floor("`import numpy`", "import numpy", 5)
    yield measure_job(floor, "`import popl`", [sys.executable, "-c", "import popl"], repeats=5)
    yield measure_popl(floor, "--help", repeats=5)
    yield measure_popl(floor, "demo")


def measure_compilation(size: Size, rng: np.random.Generator) -> Iterator[Measurement]:
    environment = os.environ | {"NUMBA_CACHE_DIR": os.path.abspath("kernels")}
    first, second = (measure_command([*POPL, "demo"], env=environment) for _ in range(2))
    yield Measurement("`popl demo`, the first run after an install", "the second run", first[0], second[0], first[1])


def measure_survey_commands(size: Size, rng: np.random.Generator) -> Iterator[Measurement]:
    write_conjoint_study(size, rng)
    measure = partial(measure_popl, measure_floor("parse", "import numpy, polars; polars.read_csv('survey.csv')"))
    yield from map(
        measure,
        [
            "design study.toml -o design.csv",
            "inspect survey.csv",
            "fit survey.csv -o crowd.popl",
            "evaluate survey.csv",
            "holdouts crowd.popl survey.csv",
            "sweep crowd.popl market.csv 0 price",
            "optimize crowd.popl market.csv",
            "personalize crowd.popl person.csv -o person.popl",
        ],
    )
    yield measure("ask crowd.popl items.csv", ", ten answers", input=b"1\n" * 10)
    run_instant_search(size.evaluation_count, "search.run")
    code = "import polars, sqlite3; sqlite3.connect('search.run').execute('select * from texts').fetchall()"
    measure = partial(measure_popl, measure_floor("read the run", code))
    yield measure("explore search.run --export texts.csv", " with `--export`")
    yield measure("report search.run -o map.html", " of a run")


def measure_text_commands(size: Size, rng: np.random.Generator) -> Iterator[Measurement]:
    write_text_survey(size, rng)
    code = f"""import polars, sentence_transformers
sentence_transformers.SentenceTransformer({ENCODER!r}).encode(polars.read_csv("texts.csv")["text"].to_list())"""
    floor, data = measure_floor("encode", code, 1), "pairs.csv --items texts.csv"
    yield measure_popl(floor, f"fit {data} -o text.popl", ", cold cache")
    yield measure_popl(floor, f"split text.popl {data} -o camps --count 2")
    yield measure_popl(floor, f"audit text.popl {data} --count 20", " of 20 answers")


def measure_export(size: Size, rng: np.random.Generator) -> Iterator[Measurement]:
    write_text_survey(size, rng)
    prefs = popl.read_preferences("pairs.csv", items="texts.csv")
    popl.fit(prefs, "bradley-terry", encoder=LANGUAGE_MODEL, lexical=False).save("causal.popl")
    code = f"""import transformers
model = transformers.AutoModel.from_pretrained({LANGUAGE_MODEL!r}, dtype="float32", local_files_only=True)
model.save_pretrained("copy")"""
    yield measure_popl(measure_floor("copy the model", code, 1), "export causal.popl -o reward", " of SmolLM2-135M")


# The table's title, its measurements, and whether they depend on the size.
GROUPS = {
    "startup": ("Start-up", measure_startup, False),
    "surveys": ("Surveys and runs", measure_survey_commands, True),
    "texts": ("Texts", measure_text_commands, True),
    "export": ("Export", measure_export, False),
    "compilation": ("Compilation", measure_compilation, False),
}


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("group", choices=GROUPS)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    options = parser.parse_args()
    title, measure, depends_on_size = GROUPS[options.group]
    print_measurements(title, measure, options.sizes if depends_on_size else ["small"], options.seed)


if __name__ == "__main__":
    main()
