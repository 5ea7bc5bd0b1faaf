"""Compiling numeric kernels, and running them on threads."""

from popl.kernels._threads import get_thread_count, inlined, kernel, limit_blas_threads, map_parallel, non_allocating

__all__ = ["get_thread_count", "inlined", "kernel", "limit_blas_threads", "map_parallel", "non_allocating"]
