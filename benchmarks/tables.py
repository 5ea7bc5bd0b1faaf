"""The wall time of each table, of `people` and of the report, beside that of the fit, on simulated answers.

Each is timed as a command, which includes starting Python and reading the files, and as a call on a newly loaded model.
"""

import argparse
import logging
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from _measure import POPL, measure_seconds, print_table

import popl
from popl.report import write_report

CAMP_SHARES, CARELESS_FRACTION, PASS_FRACTION = [0.5, 0.3, 0.2], 0.03, 0.1
LEVELS = {"brand": list("abcde"), "size": ["small", "medium", "large"], "wifi": [0, 1], "price": [10, 20, 30, 40]}

# The arguments of each command, and the same work in Python. items.csv has all items, and market.csv five of them.
JOBS = {
    "effects": ("crowd.popl", lambda crowd, *_: crowd.effects()),
    "ranking": ("crowd.popl items.csv", lambda crowd, _, path: crowd.ranking(path / "items.csv")),
    "approval": ("crowd.popl DATA", lambda crowd, prefs, _: crowd.camps().exclude_small_groups(prefs).approvals(prefs)),
    "shares": ("crowd.popl market.csv", lambda crowd, _, path: crowd.shares(path / "market.csv")),
    "simulate": ("crowd.popl market.csv", lambda crowd, _, path: crowd.simulate_market(path / "market.csv")),
    "slate": ("crowd.popl items.csv", lambda crowd, _, path: crowd.slate(path / "items.csv")),
    "camps": ("crowd.popl", lambda crowd, *_: crowd.camps().sides()),
    "means": ("DATA", lambda _, prefs, path: popl.compute_marginal_means(prefs)),
    "maxdiff": (
        "crowd.popl --items items.csv --set-size 4",
        lambda crowd, _, path: crowd.compute_maxdiff_scores(path / "items.csv", set_size=4),
    ),
    "turf": ("crowd.popl items.csv", lambda crowd, _, path: crowd.compute_turf(path / "items.csv")),
    "diagnostics": ("crowd.popl", lambda crowd, *_: crowd.diagnostics),
    "score": ("crowd.popl items.csv --by fair", lambda crowd, _, path: crowd.score(path / "items.csv", "fair")),
    "people": ("crowd.popl DATA", lambda crowd, prefs, _: crowd.people(prefs).utilities()),
    "report": ("crowd.popl DATA -o out.html", lambda crowd, prefs, path: write_report(crowd, prefs, path / "out.html")),
}
ATTRIBUTE_JOBS = "effects", "means"  # statements have no attributes


def write_votes(directory: Path, person_count: int, statement_count: int, rng: np.random.Generator) -> Path:
    """Write a Polis votes.csv with 5 to 70 votes by each person. Returns its path."""
    camp_logits = rng.normal(0.3, 1, statement_count) + rng.normal(0, 1.3, (len(CAMP_SHARES), statement_count))
    logits = camp_logits[rng.choice(len(CAMP_SHARES), person_count, p=CAMP_SHARES)]
    logits += rng.normal(0, 0.3, (person_count, 3)) @ rng.normal(size=(3, statement_count))
    logits[rng.random(person_count) < CARELESS_FRACTION] = 0
    voters, statements = np.nonzero(rng.random(logits.shape) * statement_count < rng.integers(5, 71, (person_count, 1)))
    votes = np.sign(logits[voters, statements] - rng.logistic(size=len(voters))).astype(int)
    votes[rng.random(len(votes)) < PASS_FRACTION] = 0
    pl.DataFrame({"comment-id": statements, "voter-id": voters, "vote": votes}).write_csv(directory / "votes.csv")
    pl.DataFrame({"item": range(statement_count)}).write_csv(directory / "items.csv")
    pl.DataFrame({"item": range(5)}).write_csv(directory / "market.csv")
    return directory / "votes.csv"


def write_choices(directory: Path, person_count: int, task_count: int, rng: np.random.Generator) -> Path:
    """Write choices among three random products or none. Returns their path."""
    shape = person_count, task_count, 3
    camps, utilities, columns = rng.choice(len(CAMP_SHARES), person_count, p=CAMP_SHARES), np.zeros(shape), {}
    for name, levels in LEVELS.items():
        part_worths = rng.normal(0, 1.2, (len(CAMP_SHARES), len(levels)))[camps]
        if name == "price":
            part_worths = np.outer(rng.uniform(0, 1.2, len(CAMP_SHARES))[camps], [1.5, 0.5, -0.5, -1.5])
        part_worths += rng.normal(0, 0.3, part_worths.shape)
        indices = rng.integers(len(levels), size=shape)
        utilities += part_worths[np.arange(person_count)[:, None, None], indices]
        columns[name] = np.take(levels, indices.ravel())
    utilities[rng.random(person_count) < CARELESS_FRACTION] = 0
    choices = (np.pad(utilities, ((0, 0), (0, 0), (1, 0))) + rng.gumbel(size=(*shape[:2], 4))).argmax(axis=2)
    table = pl.DataFrame(columns)
    products = table.unique(maintain_order=True)
    products.write_csv(directory / "items.csv")
    products.head(5).write_csv(directory / "market.csv")
    wide = {f"{name}_{index + 1}": table[name][index::3] for index in range(3) for name in LEVELS}
    wide |= {"id": np.arange(person_count).repeat(task_count), "choice": np.take(["none", *"123"], choices.ravel())}
    pl.DataFrame(wide).write_csv(directory / "choices.csv")
    return directory / "choices.csv"


INPUTS = {
    "Votes, 300 people": partial(write_votes, person_count=300, statement_count=60),
    "Votes, 10,000 people": partial(write_votes, person_count=10_000, statement_count=300),
    "Conjoint, 300 people": partial(write_choices, person_count=300, task_count=10),
    "Conjoint, 5,000 people": partial(write_choices, person_count=5000, task_count=10),
}


def measure_jobs(data_path: Path) -> dict[str, tuple[float, float]]:
    """The seconds of the fit and of each job that applies: as a command, and in Python."""
    directory = data_path.parent

    def time_command(name: str, arguments: str) -> float:
        command = [*POPL, name, *arguments.replace("DATA", data_path.name).split()]
        return measure_seconds(lambda: subprocess.run(command, cwd=directory, check=True, capture_output=True))

    prefs = popl.read_preferences(data_path)
    timings = {"fit": (time_command("fit", "DATA -o crowd.popl"), measure_seconds(lambda: popl.fit(prefs)))}
    for name, (arguments, call) in JOBS.items():
        if name not in ATTRIBUTE_JOBS or prefs.items.attributes is not None:
            job = partial(call, popl.load(directory / "crowd.popl"), prefs, directory)
            timings[name] = time_command(name, arguments), measure_seconds(job)
    return timings


def load_kernels(directory: Path, rng: np.random.Generator) -> None:
    """Compile or load the kernels, so that no timing includes that."""
    prefs = popl.read_preferences(write_votes(directory, 100, 60, rng))
    write_report(popl.fit(prefs), prefs, directory / "report.html", ids=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    rng, columns = np.random.default_rng(parser.parse_args().seed), {}
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as directory:
        load_kernels(Path(directory), rng)
    for name, write_input in INPUTS.items():
        with tempfile.TemporaryDirectory() as directory:
            timings = measure_jobs(write_input(Path(directory), rng=rng))
        for index, interface in enumerate(("command", "Python")):
            fit_seconds = timings["fit"][index]
            ratios = {job: f"{seconds[index] / fit_seconds:.2f}" for job, seconds in timings.items()}
            columns[f"{name}: {interface}"] = ratios | {"fit": f"{fit_seconds:.1f} s"}
    rows = [[f"`{job}`", *(cells.get(job, "") for cells in columns.values())] for job in ("fit", *JOBS)]
    print_table(["Time over the fit's", *columns], rows)


if __name__ == "__main__":
    main()
