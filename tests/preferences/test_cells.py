import numpy as np
import polars as pl
import pytest

from popl.preferences.io.cells import factorize


@pytest.mark.parametrize("row_count", [0, 1, 4, 60])
def test_taking_rows_of_a_factor_equals_factorizing_those_rows(row_count):
    rng = np.random.default_rng(row_count)
    cells = pl.Series(["a", " a", "b", "c", "d", "", None]).gather(rng.integers(7, size=30))
    rows = rng.integers(len(cells), size=row_count)
    actual, expected = factorize(cells).take(rows), factorize(cells[rows])
    assert actual.codes.tolist() == expected.codes.tolist()
    assert actual.levels.to_list() == expected.levels.to_list()
