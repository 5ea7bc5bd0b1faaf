"""The SIMD elementary functions against numpy."""

import numba
import numpy as np
import pytest

from popl.kernels.lanes import LANES, allocate_table, exp, load, log, store


@numba.njit
def transform_table(table, is_exp):
    for row in range(len(table)):
        store(table, row, exp(load(table, row)) if is_exp else log(load(table, row)))
    return table


def apply_function(values, *, is_exp):
    return transform_table(np.array(values, np.float32).reshape(-1, LANES), is_exp).ravel()


def test_exp_has_a_relative_error_under_1e_5():
    values = np.linspace(-80, 80, 1000 * LANES, dtype=np.float32)
    np.testing.assert_allclose(apply_function(values, is_exp=True), np.exp(values.astype(float)), rtol=1e-5)


def test_exp_clips_its_argument_to_80():
    values = np.tile([-np.inf, -1e30, -81, 0, 81, 1e30, np.inf, 0], LANES)
    np.testing.assert_allclose(apply_function(values, is_exp=True), np.exp(values.clip(-80, 80)), rtol=1e-5)


@pytest.mark.parametrize("bounds", [(2e-38, 3e38), (0.5, 2)])
def test_log_has_a_relative_error_under_1e_6(bounds):
    values = np.append(np.geomspace(*bounds, 1000 * LANES - 1), 1).astype(np.float32)
    np.testing.assert_allclose(apply_function(values, is_exp=False), np.log(values.astype(float)), rtol=1e-6)


@pytest.mark.parametrize("row_count", [1, 2, 37])
def test_a_table_is_zeroed_and_aligned_to_a_cache_line(row_count):
    table = allocate_table(row_count)
    assert (table.shape, table.ctypes.data % 64, table.any()) == ((row_count, LANES), 0, False)
