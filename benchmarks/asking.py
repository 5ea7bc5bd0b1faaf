"""`popl ask --web` through HTTP: the latency of the next question, and 50 simulated people answering at once.

A latency runs from sending an answer to receiving the next question, so it includes the write to disk.
"""

import json
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import polars as pl
from _measure import POPL, create_parser, format_number, print_table, time_call
from _simulated import create_item_table, simulate_pairs

import popl

PERSON_COUNT = 50


def write_inputs(directory: Path, item_count: int, feature_count: int, rng: np.random.Generator) -> np.ndarray:
    """Write the items and a model of two camps, and return one camp's true utility of each item."""
    features = rng.normal(size=(item_count, feature_count)).round(3)
    coefficients, items = rng.normal(0, 2 / feature_count**0.5, (2, feature_count)), create_item_table(features)
    items.write_csv(directory / "items.csv")
    pairs = simulate_pairs(features, rng.choice(coefficients, 300), 20, rng)
    popl.fit(popl.read_preferences(pairs, items=items)).save(directory / "crowd.popl")
    return features @ coefficients[0]


def measure_latencies(url: str, utilities: np.ndarray, answer_count: int, seed: int) -> np.ndarray:
    """One person's latencies, in milliseconds."""
    rng, headers, times = np.random.default_rng(seed), {"Content-Type": "application/json"}, []

    def send_request(path: str, body: dict | None = None) -> dict:
        connection.request("GET" if body is None else "POST", path, None if body is None else json.dumps(body), headers)
        response = connection.getresponse()
        if response.status != 200:
            raise RuntimeError(f"{path}: {response.status} {response.read()!r}")
        return json.load(response)

    with closing(HTTPConnection(urlsplit(url).netloc)) as connection:
        headers["Authorization"] = f"Bearer {send_request('/api/join', {})['token']}"
        state = send_request("/api/state")
        for _ in range(answer_count):
            left, right = (utilities[int(state["question"][side].split()[-1])] for side in ("left", "right"))
            answer = {"ticket": state["ticket"], "choice": "left" if left - right > rng.logistic() else "right"}
            start = time.perf_counter()
            state = send_request("/api/answer", answer)
            times.append(time.perf_counter() - start)
    return 1e3 * np.array(times)


def format_latencies(milliseconds: np.ndarray) -> str:
    return ", ".join(map(format_number, np.quantile(milliseconds, [0.5, 0.95])))


def measure_study(directory: Path, files: list[str], utilities: np.ndarray, answer_count: int) -> list[str]:
    command = [*POPL, "ask", *files, "--web", "--port", "0"]
    with subprocess.Popen(command, cwd=directory, stdout=subprocess.PIPE, text=True) as server:
        try:
            run_person = partial(measure_latencies, server.stdout.readline().split()[1], utilities, answer_count)
            sequential = run_person(PERSON_COUNT)
            with ThreadPoolExecutor(PERSON_COUNT) as pool:
                concurrent, timing = time_call(lambda: np.concatenate(list(pool.map(run_person, range(PERSON_COUNT)))))
        finally:
            server.kill()
    subprocess.run([*command, "--export"], cwd=directory, check=True, capture_output=True)
    exported_count = len(pl.read_csv(directory / f"{Path(files[0]).stem}-answers/answers.csv"))
    return [
        format_latencies(sequential),
        format_latencies(concurrent),
        format_number(len(concurrent) / timing.wall_seconds),
        f"{exported_count:,} of {len(sequential) + len(concurrent):,}",
    ]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--items", type=int, default=10_000)
    parser.add_argument("--features", type=int, default=12)
    parser.add_argument("--answers", type=int, default=20, help="of each person")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        utilities = write_inputs(Path(directory), options.items, options.features, np.random.default_rng(options.seed))
        rows = [
            [title, *measure_study(Path(directory), files, utilities, options.answers)]
            for title, files in (("With a model", ["crowd.popl", "items.csv"]), ("A new study", ["items.csv"]))
        ]
    header = [
        f"{options.items:,} items",
        "One person: median and 95th percentile, ms",
        f"{PERSON_COUNT} people at once",
    ]
    print_table([*header, "Their answers a second", "Acknowledged answers exported after `kill -9`"], rows)


if __name__ == "__main__":
    main()
