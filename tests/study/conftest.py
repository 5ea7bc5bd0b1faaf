import numpy as np
import polars as pl
import pytest

import popl


@pytest.fixture(scope="session")
def items():
    rng = np.random.default_rng(0)
    return pl.DataFrame(
        {
            "item": [f"flat {number}" for number in range(40)],
            "size": rng.integers(30, 120, 40),
            "rent": rng.integers(500, 2000, 40),
            "garden": rng.integers(0, 2, 40),
            "area": rng.choice(["town", "coast"], 40),
        }
    )


@pytest.fixture(scope="session")
def crowd(items):
    """Simulated people: three in five want a large flat, and the rest a small one."""
    rng = np.random.default_rng(1)
    person = np.repeat(np.arange(100), 12)
    first, second = rng.integers(0, len(items), (2, len(person)))
    size, names = items["size"].to_numpy(), items["item"].to_numpy()
    wins = np.where(person < 60, 1, -1) * (size[first] - size[second]) / 10 > rng.logistic(size=len(person))
    sides = {"chosen": names[np.where(wins, first, second)], "rejected": names[np.where(wins, second, first)]}
    pairs = pl.DataFrame({"annotator": person, **sides}).filter(first != second)
    return popl.fit(popl.read_preferences(pairs, items=items), size=120, generations=10)


@pytest.fixture
def directory(tmp_path):
    return tmp_path / "answers"
