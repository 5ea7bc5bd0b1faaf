"""Timing, worker processes and Markdown tables for the benchmarks."""

import argparse
import logging
import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

POPL = [sys.executable, "-m", "popl"]
THREAD_VARIABLES = "NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"
# A child's peak memory starts at its parent's size, so commands are started from a small process.
LAUNCHER = """import resource, subprocess, sys, time
start_time = time.perf_counter()
process = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
if process.returncode:
    sys.exit(process.stderr)
print(time.perf_counter() - start_time, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1000)"""


class Timing(NamedTuple):
    cpu_seconds: float  # of all threads
    wall_seconds: float


def create_parser(description: str | None, *, needs_data: bool = False) -> argparse.ArgumentParser:
    """A parser with `--seed`. This also silences popl's log."""
    logging.disable(logging.WARNING)
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    if needs_data:
        parser.add_argument("data", type=Path, help="the data directory that docs/results.md describes")
    parser.add_argument("--seed", type=int, default=0)
    return parser


def time_call[Result](function: Callable[[], Result]) -> tuple[Result, Timing]:
    cpu_start, wall_start = time.process_time(), time.perf_counter()
    result = function()
    return result, Timing(time.process_time() - cpu_start, time.perf_counter() - wall_start)


def measure_seconds(function: Callable[[], object], *, repeats: int = 1) -> float:
    """The median wall time of `repeats` calls."""
    return statistics.median(time_call(function)[1].wall_seconds for _ in range(repeats))


def measure_command(arguments: Sequence[str], *, repeats: int = 1, **options: Any) -> tuple[float, float]:
    """The median wall seconds and peak megabytes of `repeats` runs. `options` are those of `subprocess.run`."""
    command = [sys.executable, "-S", "-c", LAUNCHER, *arguments]
    runs = [map(float, subprocess.check_output(command, **options).split()) for _ in range(repeats)]
    seconds, megabytes = map(statistics.median, zip(*runs, strict=True))
    return seconds, megabytes


def map_in_processes[Result](function: Callable[..., Result], *arguments: Iterable) -> list[Result]:
    """As `map`, with one single-threaded process for each core. It is for accuracy, and never for timing."""
    context = multiprocessing.get_context("spawn")  # the libraries read their thread counts on import
    with (
        patch.dict(os.environ, dict.fromkeys(THREAD_VARIABLES, "1")),
        ProcessPoolExecutor(None, context, initializer=logging.disable, initargs=(logging.WARNING,)) as pool,
    ):
        return list(pool.map(function, *arguments))


def format_number(value: float) -> str:
    """Two significant digits, or a whole number from 10 up."""
    return f"{value:,.0f}" if value >= 9.95 else f"{value:#.2g}"


def format_seconds(seconds: float) -> str:
    return f"{format_number(seconds)} s" if seconds >= 0.0995 else f"{format_number(1000 * seconds)} ms"


def format_losses(losses: Sequence[float]) -> list[str]:
    """Three decimals, with the lowest in bold."""
    return [f"**{loss:.3f}**" if round(loss, 3) == round(min(losses), 3) else f"{loss:.3f}" for loss in losses]


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table and a blank line. The caller formats the numbers."""
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(str(cell).replace("|", r"\|") for cell in row), "|")
    print(flush=True)
