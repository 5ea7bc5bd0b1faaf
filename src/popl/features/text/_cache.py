"""The feature cache: an append-only file of float32 rows, and an SQLite index from a text's digest to its row.

Rows are flushed to disk before the index refers to them, both under SQLite's write lock. So a killed process leaves
only complete rows, and any number of processes can share a directory.
"""

import hashlib
import json
import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from popl.support import InputError, PathLike, atomic_output, get_cache_directory

MISSING = -1
_VERSION = 1  # of the file layout and of the encoding; each version has a separate directory


def resolve_root(cache: PathLike | bool) -> Path | None:
    """Return the directory that a `cache` option selects, or None if it disables the cache."""
    if isinstance(cache, bool):
        return get_cache_directory() if cache else None
    return Path(cache).expanduser()


def compute_key(text: str, prompt: str) -> bytes:
    return hashlib.blake2b(f"{len(prompt)} {prompt}{text}".encode(), digest_size=16).digest()


def _get_entry_path(root: Path, identity: object) -> Path:
    version_directory = root / f"text-v{_VERSION}"
    with _translate_errors(version_directory):
        version_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    return version_directory / hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:32]


def get_or_compute(root: Path | None, identity: object, compute: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """Return the result of `compute`, which is called once for each `identity` and stored as JSON."""
    if root is None:
        return compute()
    file = _get_entry_path(root, identity).with_suffix(".json")
    if not file.exists():
        result = compute()
        with atomic_output(file, private=True) as temporary_file:
            temporary_file.write_text(json.dumps(result))
    with _translate_errors(file):
        return json.loads(file.read_text())


class DiskStore:
    def __init__(self, root: Path, identity: object, width: int) -> None:
        self._directory = _get_entry_path(root, identity)
        self._rows_path = self._directory / "rows.f32"
        self._index_path = self._directory / "index.sqlite"
        self._width = width
        with _translate_errors(self._directory):
            self._directory.mkdir(mode=0o700, exist_ok=True)
            for file in (self._rows_path, self._index_path):
                if not file.exists():
                    file.touch(0o600)
        with self._open_index() as index:
            index.execute("CREATE TABLE IF NOT EXISTS texts (row INTEGER PRIMARY KEY, key BLOB UNIQUE, print INTEGER)")

    def find_rows(self, keys: Sequence[bytes]) -> tuple[np.ndarray, np.ndarray]:
        """Return each key's row index, or MISSING, and its fingerprint."""
        with self._open_index() as index:
            return _query_index(index, keys)

    def add_rows(self, keys: Sequence[bytes], vectors: np.ndarray, fingerprints: np.ndarray) -> None:
        with self._open_index() as index:
            index.execute("BEGIN IMMEDIATE")
            # Another process may have added some of the keys.
            new_indices = np.flatnonzero(_query_index(index, keys)[0] == MISSING).tolist()
            row_count = self._count_rows(index)
            with self._rows_path.open("rb+") as file:
                file.seek(row_count * self._width * 4)
                file.write(vectors[new_indices].astype("<f4").tobytes())
                file.flush()
                os.fsync(file.fileno())
            entries = [
                (row_count + offset, keys[key_index], int(fingerprints[key_index]))
                for offset, key_index in enumerate(new_indices)
            ]
            index.executemany("INSERT INTO texts VALUES (?, ?, ?)", entries)
            index.execute("COMMIT")

    def read_vectors(self) -> np.ndarray:
        with self._open_index() as index:
            shape = self._count_rows(index), self._width
            if not shape[0]:  # an empty file cannot be memory-mapped
                return np.empty(shape, "<f4")
            return np.asarray(np.memmap(self._rows_path, "<f4", "r", shape=shape))

    def _count_rows(self, index: sqlite3.Connection) -> int:
        (row_count,) = index.execute("SELECT coalesce(max(row) + 1, 0) FROM texts").fetchone()
        if self._rows_path.stat().st_size < row_count * self._width * 4:
            raise sqlite3.DatabaseError("rows are missing")
        return row_count

    @contextmanager
    def _open_index(self, *, timeout_seconds: int = 600) -> Iterator[sqlite3.Connection]:
        with (
            _translate_errors(self._directory),
            closing(sqlite3.connect(self._index_path, timeout=timeout_seconds, isolation_level=None)) as index,
        ):
            yield index


class MemoryStore:
    """The interface of `DiskStore` without files, for texts that are encoded once, such as a policy's samples."""

    def __init__(self, width: int) -> None:
        self._entries: dict[bytes, tuple[int, int]] = {}
        self._parts = [np.empty((0, width), np.float32)]

    def find_rows(self, keys: Sequence[bytes]) -> tuple[np.ndarray, np.ndarray]:
        return _look_up_entries(self._entries, keys)

    def add_rows(self, keys: Sequence[bytes], vectors: np.ndarray, fingerprints: np.ndarray) -> None:
        self._parts.append(vectors)
        for key, fingerprint in zip(keys, fingerprints, strict=True):
            self._entries[key] = len(self._entries), fingerprint

    def read_vectors(self) -> np.ndarray:
        return np.concatenate(self._parts)


type Store = DiskStore | MemoryStore


def open_store(root: Path | None, identity: object, *, width: int) -> Store:
    return MemoryStore(width) if root is None else DiskStore(root, identity, width)


def find_missing_keys(store: Store, keys: Sequence[bytes]) -> list[bytes]:
    return list(compress(keys, store.find_rows(keys)[0] == MISSING))


def _query_index(
    index: sqlite3.Connection, keys: Sequence[bytes], *, batch_size: int = 900
) -> tuple[np.ndarray, np.ndarray]:
    entries = {}
    for start in range(0, len(keys), batch_size):
        batch = keys[start : start + batch_size]
        query = f"SELECT key, row, print FROM texts WHERE key IN ({','.join('?' * len(batch))})"
        entries.update({key: (row, fingerprint) for key, row, fingerprint in index.execute(query, batch)})
    return _look_up_entries(entries, keys)


def _look_up_entries(entries: dict[bytes, tuple[int, int]], keys: Sequence[bytes]) -> tuple[np.ndarray, np.ndarray]:
    rows, fingerprints = np.array([entries.get(key, (MISSING, 0)) for key in keys], np.int64).reshape(-1, 2).T
    return rows, fingerprints


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.OperationalError) as error:
        raise InputError(
            f"Cannot write the feature cache in {path}: {getattr(error, 'strerror', None) or error}. Encoded texts "
            "remain cached. Free disk space, or set POPL_CACHE_DIR to another directory, and run again."
        ) from error
    except (sqlite3.DatabaseError, json.JSONDecodeError) as error:
        raise InputError(f"The feature cache is damaged ({error}). Delete {path} and run again.") from error
