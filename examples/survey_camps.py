"""Analyze a choice survey: read its file, fit it, find its camps and fair pick, and write a report.

The survey is simulated, and is written in the long layout: a row for each alternative of each question.
"""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import popl
from popl.report import write_report


def simulate_survey(path: Path, person_count: int = 120, question_count: int = 12, alternative_count: int = 3) -> None:
    """Respondents choose among plans for a street: 60% prefer parking, and 40% a cycle lane."""
    rng = np.random.default_rng(0)
    shape = person_count, question_count, alternative_count
    kerb, trees, cost = rng.integers(3, size=shape), rng.integers(2, size=shape), rng.choice([20, 40, 60], shape)
    prefers_parking = (rng.random(person_count) < 0.6)[:, None, None]
    utilities = (
        np.where(prefers_parking, np.take([2, -2, 0.7], kerb), np.take([-2, 2, 0.7], kerb)) + 1.2 * trees - 0.03 * cost
    )
    utilities += rng.gumbel(size=shape)
    person, question, _ = np.indices(shape)
    columns = {
        "person": person,
        "question": question,
        "choice": 1 * (utilities == utilities.max(axis=2, keepdims=True)),
        "kerb": np.take(["parking", "cycle lane", "half each"], kerb),
        "trees": trees,
        "cost": cost,
    }
    pl.DataFrame({name: values.ravel() for name, values in columns.items()}).write_csv(path)


output_directory = Path(tempfile.mkdtemp(prefix="popl-survey-"))
simulate_survey(output_directory / "survey.csv")

prefs = popl.read_preferences(output_directory / "survey.csv")
crowd = popl.fit(prefs)
camps = crowd.camps()
print(camps.summary)
print(camps.attributes())

plans = pl.DataFrame({"kerb": ["parking", "cycle lane", "half each"], "trees": 1, "cost": 40})
for by in ("mean", "fair"):
    print(f"Best by {by} score: {plans['kerb'][int(crowd.score(plans, by=by).argmax())]}")

evaluation = popl.evaluate(prefs, baselines=["refit"], answers=[5], people=30)
print(evaluation.summary)

write_report(crowd, prefs, output_directory / "report.html", title="A simulated street survey", evaluation=evaluation)
print(output_directory / "report.html")
