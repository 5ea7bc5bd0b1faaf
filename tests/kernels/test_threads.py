"""The thread pool."""

from popl.kernels import map_parallel


def test_nested_calls_return_their_results_in_order():
    def compute_multiples(factor):
        return map_parallel(lambda value: factor * value, range(5))

    assert map_parallel(compute_multiples, range(9)) == [[factor * value for value in range(5)] for factor in range(9)]
