"""Running an encoder model, in this process or on Ray, on the texts that the feature cache lacks.

torch and Ray are imported only when a model has to run.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from popl.features.text import _cache
from popl.features.text._settings import Checkpoint, Job
from popl.preferences import Matrix, PickedRows
from popl.support import require_extra, show_progress

_CHUNK_BYTES = {"sentence": 400_000, "classifier": 100_000, "decoder": 100_000}  # encoded between two cache writes


def load_metadata(checkpoint: Checkpoint, cache_root: Path | None, ray_address: str | None) -> dict[str, Any]:
    """Return the model's kind, width, max_length and trained head. The model is loaded only on a cache miss."""

    def compute_metadata() -> dict[str, Any]:
        if ray_address is None:
            return _read_metadata(checkpoint)
        require_extra("cluster", "Encoding on Ray")
        from popl.features.text._ray import call_on_worker

        return call_on_worker(_read_metadata, checkpoint, ray_address)

    return _cache.get_or_compute(cache_root, (checkpoint.name, checkpoint.revision), compute_metadata)


def encode_with_cache(
    job: Job, texts: pl.Series, prompts: pl.Series, cache_root: Path | None, ray_address: str | None
) -> tuple[Matrix, np.ndarray]:
    """Return the vector and the token fingerprint of each text. `prompts` are serialized."""
    identity = job.settings.serialize() | {"precision": job.checkpoint.precision}
    if job.settings.kind == "sentence":  # its embedding of a text is the same with or without prompts
        identity = {name: value for name, value in identity.items() if name not in ("prompts", "skips_system_messages")}
    store = _cache.open_store(cache_root, identity, width=job.settings.width)
    table = pl.DataFrame({"text": texts, "prompt": prompts})
    keys = [_cache.compute_key(text, prompt) for text, prompt in table.iter_rows(buffer_size=50_000)]
    rows, fingerprints = store.find_rows(keys)
    if (is_missing := rows == _cache.MISSING).any():
        table = table.with_columns(key=pl.Series(keys, dtype=pl.Binary)).filter(is_missing).unique("key", keep="first")
        with show_progress("Encoding texts", len(table)) as advance:
            chunks = _generate_chunks(table, job.settings.kind, store)
            for encoded in encode_chunks(job, chunks, ray_address):
                store.add_rows(
                    encoded["key"].to_list(), encoded["vector"].to_numpy(), encoded["fingerprint"].to_numpy()
                )
                advance(len(encoded))
        rows, fingerprints = store.find_rows(keys)
    return PickedRows(store.read_vectors(), rows), np.ascontiguousarray(fingerprints)


def encode_chunks(job: Job, chunks: Iterable[pl.DataFrame], ray_address: str | None) -> Iterator[pl.DataFrame]:
    """Map tables of key, text and prompt to tables of key, vector and fingerprint, lazily and in any order."""
    require_extra("text", "Encoding texts")
    if ray_address is None:
        return map(partial(_encode_chunk, job), chunks)
    require_extra("cluster", "Encoding on Ray")
    from popl.features.text._ray import map_on_workers

    return map_on_workers(partial(_encode_chunk, job), chunks, job.checkpoint, ray_address)


def _generate_chunks(table: pl.DataFrame, kind: str, store: _cache.Store) -> Iterator[pl.DataFrame]:
    """Group rows by prompt and by similar length, longest first so that an out-of-memory error occurs early.

    Rows that another process has added to `store` in the meantime are skipped.
    """
    byte_count = (pl.col("text").str.len_bytes() + pl.col("prompt").str.len_bytes()).cast(pl.Int64) + 64
    shares_prompt = (pl.col("prompt") != "") & (kind == "decoder")
    sort_key = pl.when(shares_prompt).then(byte_count.max().over("prompt")).otherwise(byte_count)
    table = table.sort(sort_key, "prompt", "text", descending=True)
    for _, chunk in table.group_by(byte_count.cum_sum().alias("chunk") // _CHUNK_BYTES[kind], maintain_order=True):
        if len(missing_rows := chunk.filter(store.find_rows(chunk["key"].to_list())[0] == _cache.MISSING)):
            yield missing_rows


def _read_metadata(checkpoint: Checkpoint) -> dict[str, Any]:
    from popl.features.text._models import get_cached_model

    model = get_cached_model(checkpoint)
    return {"kind": model.kind, "width": model.width, "max_length": model.max_length, "head": model.head}


def _encode_chunk(job: Job, chunk: pl.DataFrame) -> pl.DataFrame:
    from popl.features.text._models import get_cached_model

    model = get_cached_model(job.checkpoint)
    vectors, fingerprints = model.encode_texts(chunk["text"].to_list(), chunk["prompt"].to_list(), job)
    return pl.DataFrame({"key": chunk["key"], "vector": vectors, "fingerprint": fingerprints})
