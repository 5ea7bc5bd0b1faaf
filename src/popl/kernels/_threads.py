"""Compiled kernels and the threads that run them.

Kernels release the GIL and run on plain threads. Unlike numba's own threading layers, that is safe inside a web
server, beside torch and after a fork.
"""

import os
import threading
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path
from typing import Any

import numba
from threadpoolctl import ThreadpoolController

_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "fastmath": {"reassoc", "contract", "arcp", "nsz"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}
_WORKER_NAME = "popl-kernel"
# The packages that any kernel may call.
_SHARED_DIRECTORIES = Path(__file__).parent, Path(__file__).parent.with_name("likelihood")


def kernel(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    # numba notices a change in a cached kernel's own file, but not in the kernels and types that it uses.
    checksum = _compute_checksum(*_SHARED_DIRECTORIES, Path(function.__code__.co_filename).parent)
    function.__qualname__ += f"_{checksum:x}"
    try:
        return numba.njit(cache=True, **_OPTIONS, **options)(function)
    except RuntimeError:  # no writable cache directory
        return numba.njit(**_OPTIONS, **options)(function)


def non_allocating(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel that creates no array, and so needs no reference counting in its loops."""
    return kernel(function, _nrt=False)


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel that is inlined into its callers, and creates no array."""
    return kernel(function, forceinline=True, _nrt=False, no_cpython_wrapper=True)


@cache
def _compute_checksum(*directories: Path) -> int:
    return zlib.crc32(
        b"".join(path.read_bytes() for directory in directories for path in sorted(directory.glob("*.py")))
    )


def get_thread_count() -> int:
    """The cores that this process may use, or NUMBA_NUM_THREADS."""
    return numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]


@cache
def _get_pool(thread_count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_count, _WORKER_NAME)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_get_pool.cache_clear)


def map_parallel[Task, Result](function: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    """Apply `function` to each task on the thread pool, and return the results in order.

    A nested call runs serially, since a worker that waits for the pool could deadlock it.
    """
    stride = min(get_thread_count(), len(tasks))
    if stride < 2 or threading.current_thread().name.startswith(_WORKER_NAME):
        return [function(task) for task in tasks]
    pool = _get_pool(get_thread_count())
    results = list(pool.map(lambda offset: [function(task) for task in tasks[offset::stride]], range(stride)))
    return [results[index % stride][index // stride] for index in range(len(tasks))]


@cache
def _get_blas_controller() -> ThreadpoolController:
    return ThreadpoolController()


def limit_blas_threads() -> AbstractContextManager[Any]:
    """Limit BLAS to one thread, since its busy-waiting threads compete with the pool's on small products."""
    return _get_blas_controller().limit(limits=1, user_api="blas")
