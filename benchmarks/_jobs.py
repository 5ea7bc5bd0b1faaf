"""The simulated inputs of the command and function timings, and their tables."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
from _measure import format_number, format_seconds, print_table
from _simulated import create_attributes, simulate_study, simulate_text_survey

from popl import qd
from popl.design import read_specification
from popl.language_models import Prompt, Reply


class Size(NamedTuple):
    person_count: int  # of the conjoint study, with 12 tasks each
    attribute_count: int
    version_count: int
    annotator_count: int  # of texts, with 20 answers each
    text_count: int
    evaluation_count: int  # of a search
    episode_count: int  # of CartPole
    segment_pair_count: int


SIZES = {"small": Size(100, 4, 10, 40, 60, 200, 100, 500), "large": Size(2500, 10, 300, 500, 1000, 5000, 2000, 20_000)}


class Measurement(NamedTuple):
    name: str
    floor_name: str
    seconds: float
    floor_seconds: float
    megabytes: float | None = None


def write_conjoint_study(size: Size, rng: np.random.Generator) -> None:
    """Write study.toml, survey.csv, one respondent's person.csv, the products' items.csv and market.csv."""
    attributes = create_attributes(*np.resize([3, 4, 5], size.attribute_count - 1)) | {"price": [10, 20, 30, 40]}
    settings = f"tasks = 12\nversions = {size.version_count}\nholdouts = 2\nnone = 'None'\n[attributes]\n"
    Path("study.toml").write_text(settings + "\n".join(f"{name} = {levels}" for name, levels in attributes.items()))
    design, answers = simulate_study(read_specification("study.toml"), size.person_count, 0.75, 0.75, rng)
    answers.write_csv("survey.csv")
    answers.filter(annotator=answers["annotator"][0]).write_csv("person.csv")
    items = design.select(*attributes).unique(maintain_order=True).with_row_index("item")
    items.write_csv("items.csv")
    items.head(4).write_csv("market.csv")


def write_text_survey(size: Size, rng: np.random.Generator) -> None:
    """Write pairs.csv and texts.csv."""
    pairs, items = simulate_text_survey(size.annotator_count, size.text_count, rng)
    pairs.write_csv("pairs.csv")
    items.write_csv("texts.csv")


class InstantWriter:
    """A language model that writes random numbers, so that a search's time is its own work."""

    name, is_local = "instant", True

    def write(self, prompts: Sequence[Prompt]) -> list[dict[int, Reply]]:
        rngs = (np.random.default_rng(prompt.seed) for prompt in prompts)
        return [{row: Reply(" ".join(map(hex, rng.integers(10**6, size=20))) + ".") for row, rng in enumerate(rngs)}]


def run_instant_search(evaluation_count: int, path: str | None = None) -> qd.Run:
    axes = [qd.Axis(name=letter, judge=lambda text, letter=letter: text.count(letter)) for letter in "ab"]
    task = qd.Task(write="a list", quality=lambda text: text.count("c"), axes=axes)
    return qd.explore(task, path, writer=InstantWriter(), evaluations=evaluation_count)


def format_measurement(measurement: Measurement) -> list[str]:
    _, _, seconds, floor_seconds, megabytes = measurement
    memory = [] if megabytes is None else [f"{megabytes:,.0f}"]
    return [format_seconds(seconds), format_number(seconds / floor_seconds), *memory]


def print_measurements(
    title: str, measure: Callable[[Size, np.random.Generator], Iterable[Measurement]], sizes: Sequence[str], seed: int
) -> None:
    """Call `measure` for each size, in an empty working directory with an empty cache, and print one table."""
    columns = []
    for size in sizes:
        with (
            tempfile.TemporaryDirectory() as directory,
            contextlib.chdir(directory),
            patch.dict(os.environ, POPL_CACHE_DIR=os.path.join(directory, "cache")),
        ):
            columns.append(list(measure(SIZES[size], np.random.default_rng(seed))))
    memory = [] if columns[0][0].megabytes is None else ["Peak MB"]
    labels = map(str.capitalize, sizes) if len(sizes) > 1 else ["Time"]
    print_table(
        [title, "Floor", *(cell for label in labels for cell in (label, "Over the floor", *memory))],
        [
            [*row[0][:2], *(cell for measurement in row for cell in format_measurement(measurement))]
            for row in zip(*columns, strict=True)
        ],
    )
