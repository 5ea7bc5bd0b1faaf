"""Running an encoder model on a Ray cluster. Workers encode chunks, and only the driver writes the cache."""

import logging
import os
import socket
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import polars as pl
import ray
import ray.data

from popl.features.text._settings import Checkpoint
from popl.support import InputError


def call_on_worker[Result](function: Callable[[Checkpoint], Result], checkpoint: Checkpoint, address: str) -> Result:
    """Return `function(checkpoint)`, computed by a worker with the resources to run the model."""
    with _use_cluster(address):
        resources, _ = _plan_workers(checkpoint)
        # With max_calls=1, the process exits and frees the model's memory.
        return ray.get(ray.remote(max_calls=1, **resources)(function).remote(checkpoint))


def map_on_workers(
    function: Callable[[pl.DataFrame], pl.DataFrame],
    chunks: Iterable[pl.DataFrame],
    checkpoint: Checkpoint,
    address: str,
) -> Iterator[pl.DataFrame]:
    """Yield `function(chunk)` for each chunk as it finishes. Workers are actors, so each loads the model once."""
    # Each chunk is sent as one row of lists, so that Ray does not split it.
    blocks = [chunk.select(pl.all().implode()).to_arrow(compat_level=pl.CompatLevel.oldest()) for chunk in chunks]
    if not blocks:
        return
    with _use_cluster(address):
        resources, max_worker_count = _plan_workers(checkpoint)
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        texts = ray.data.from_arrow(blocks)
        texts.context.enable_progress_bars = False
        encoded = texts.map_batches(
            _Worker,
            fn_constructor_args=[function],
            batch_size=1,  # Ray requires a batch size when GPUs are reserved
            batch_format="pyarrow",
            compute=ray.data.ActorPoolStrategy(min_size=1, max_size=min(max_worker_count, len(blocks))),
            **resources,
        )
        for batch in encoded.iter_batches(batch_size=None, batch_format="pyarrow"):
            table = pl.DataFrame(batch)
            if "error" in table:
                raise InputError(table["error"][0])
            yield table


class _Worker:
    def __init__(self, function: Callable[[pl.DataFrame], pl.DataFrame]) -> None:
        self._function = function

    def __call__(self, batch: Any) -> Any:
        try:
            table = self._function(pl.DataFrame(batch).explode("key", "text", "prompt"))
        except InputError as error:  # if raised here, it would be wrapped in Ray's tracebacks
            table = pl.DataFrame({"error": [str(error)]})
        return table.to_arrow(compat_level=pl.CompatLevel.oldest())


def _plan_workers(checkpoint: Checkpoint, *, max_cores_per_worker: int = 4) -> tuple[dict[str, Any], int]:
    """Return the resources of one worker, and the maximum worker count. Each holds a copy of the model."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    if checkpoint.device != "cpu" and (gpu_count := int(sum(node.get("GPU", 0) for node in nodes))):
        return {"num_gpus": 1}, gpu_count
    core_counts = [int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1]
    if not core_counts:
        raise InputError("The Ray cluster has no node with a CPU or GPU resource. Add a worker node.")
    cores_per_worker = min(max_cores_per_worker, *core_counts)
    return {"num_cpus": cores_per_worker}, sum(core_count // cores_per_worker for core_count in core_counts)


@contextmanager
def _use_cluster(address: str) -> Iterator[None]:
    """Connect unless Ray is already initialized, and convert Ray's errors to InputError."""
    try:
        if not ray.is_initialized():
            _connect_to_cluster(address)
        yield
    except ray.exceptions.RayError as error:
        if isinstance(cause := getattr(error, "cause", None), InputError):
            raise InputError(str(cause)) from None
        reason = str(error).strip().splitlines()[-1]
        raise InputError(
            f"Encoding on Ray failed: {reason} Encoded texts remain cached. Every node needs popl with its text extra."
        ) from error


def _connect_to_cluster(address: str, *, timeout_seconds: int = 10) -> None:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    host, _, port = address.rpartition(":")
    if address not in ("auto", "local") and not (port.isdecimal() and host and "/" not in host):
        raise InputError(
            f"{address!r} is not a valid address for Ray Data. Give the head node's HOST:PORT, auto or local."
        )
    local_options = {"include_dashboard": False, "_node_ip_address": "127.0.0.1"} if address == "local" else {}
    try:
        if host:  # Ray itself would retry for many minutes
            socket.create_connection((host.strip("[]"), int(port)), timeout_seconds).close()
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **local_options)  # type: ignore[arg-type]
    except ray.exceptions.AuthenticationError as error:
        raise InputError(
            f"The Ray cluster at {address} requires a token. Put it in ~/.ray/auth_token, as on the head node."
        ) from error
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot connect to a Ray cluster at {address}. Start one with `ray start --head`.") from error
