"""The run file: one SQLite database of settings, texts, and the cached replies of texts that are not yet committed."""

import hashlib
import json
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import TypeAdapter

from popl.language_models import Replies, Reply
from popl.qd._run import Bins, Run, Text
from popl.qd._task import MAX_CELL_COUNT
from popl.support import InputError, PathLike, atomic_output, require_version

FORMAT_VERSION = 2
# Task keys that a file of version 1 may lack, with the values that reproduce its search.
_IMPLIED_TASK_KEYS: dict[str, Any] = {"fluency": False, "aim": 0.0, "strict": False}
_APPLICATION_ID = b"popl"
_VERSION_1_SCHEMA = f"""
PRAGMA application_id = {int.from_bytes(_APPLICATION_ID)};
PRAGMA user_version = 1;
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE texts (
    id INTEGER PRIMARY KEY, text TEXT NOT NULL, parents TEXT, target TEXT, rejected TEXT, quality REAL, measures TEXT,
    cell TEXT, admitted INTEGER NOT NULL, prompt_tokens INTEGER NOT NULL, new_tokens INTEGER NOT NULL
);
CREATE TABLE replies (text_id INTEGER, request TEXT, reply TEXT NOT NULL, PRIMARY KEY (text_id, request));
"""
_VERSION_2_MIGRATION = """
BEGIN;
ALTER TABLE texts ADD COLUMN feedback TEXT NOT NULL DEFAULT '';
ALTER TABLE texts ADD COLUMN operator TEXT;
PRAGMA user_version = 2;
COMMIT;
"""
_JSON_COLUMNS = {"parents", "target", "measures", "cell"}

ReplyKey = tuple[int, str]  # a text's id, and the digest of a request


def is_run_file(path: PathLike) -> bool:
    """Return whether `path` was written by `popl explore`, from its header alone."""
    try:
        with open(path, "rb") as file:
            header = file.read(72)
    except OSError:
        return False
    return header.startswith(b"SQLite format 3\0") and header[68:] == _APPLICATION_ID


def open_run(path: PathLike) -> Run:
    """Read a run, finished or in progress, without changing it or loading a model.

    Args:
        path: The run file.

    Returns:
        The `Run`.
    """
    with open_store(path) as store:
        return store.read_run()


@contextmanager
def open_store(path: PathLike) -> Iterator[Store]:
    if not is_run_file(path):
        problem = "is not a run file" if Path(path).exists() else "does not exist"
        raise InputError(f"{path} {problem}. `popl explore` writes run files, and overwrites no other file.")
    try:
        # Not read-only: after a crash, SQLite must be able to roll its journal back.
        with closing(sqlite3.connect(f"{Path(path).absolute().as_uri()}?mode=rw", uri=True, timeout=60)) as database:
            store = Store(database)
            require_version(path, store.get_version(), FORMAT_VERSION)
            if database.execute("SELECT 1 FROM sqlite_master WHERE type IN ('view', 'trigger')").fetchone():
                raise sqlite3.DatabaseError("it has views or triggers, which popl never writes")
            yield store
    except sqlite3.Error as error:
        raise InputError(f"Cannot use the run file {path}: {error}.") from error


@contextmanager
def lock_store(path: PathLike, initial_facts: Mapping[str, Any]) -> Iterator[Store]:
    """Open the run at `path` for this process alone to write, and create it with `initial_facts` if it is new."""
    target = Path(path).resolve()
    lock = FileLock(target.with_name(f".{target.name}.lock"), blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"Another process is writing {path}. Wait for it, or give this run another name.") from None
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error
    try:
        if not target.exists() or (target.is_file() and target.stat().st_size == 0):
            with atomic_output(target, private=True) as new_path, closing(sqlite3.connect(new_path)) as database:
                database.executescript(_VERSION_1_SCHEMA + _VERSION_2_MIGRATION)
                Store(database).commit(facts=initial_facts)
        with open_store(path) as store:
            yield store
    finally:
        with suppress(OSError):
            Path(lock.lock_file).unlink()
        lock.release()


class Store:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        database.row_factory = sqlite3.Row

    def get_version(self) -> int:
        return self._database.execute("PRAGMA user_version").fetchone()[0]

    def migrate(self) -> None:
        if self.get_version() == 1:
            self._database.executescript(_VERSION_2_MIGRATION)

    def get_fact(self, name: str, default: Any = None) -> Any:
        row = self._database.execute("SELECT value FROM facts WHERE name = ?", [name]).fetchone()
        return default if row is None else json.loads(row[0])

    def get_implied_task_keys(self) -> dict[str, Any]:
        return {key: value for key, value in _IMPLIED_TASK_KEYS.items() if key not in self.get_fact("task")}

    def commit(
        self, texts: Iterable[Text] = (), *, facts: Mapping[str, Any] = {}, seed_ids: Iterable[int] = ()
    ) -> None:
        """In one transaction, write `texts` and `facts`, and delete the cached replies for `texts` and `seed_ids`."""
        finished_ids = list(seed_ids)
        with self._database as database:
            database.executemany(
                "REPLACE INTO facts VALUES (?, ?)",
                [(name, json.dumps(value, default=asdict)) for name, value in facts.items()],
            )
            for text in texts:
                row = [json.dumps(value) if name in _JSON_COLUMNS else value for name, value in vars(text).items()]
                database.execute(f"INSERT INTO texts ({', '.join(vars(text))}) VALUES (?{', ?' * (len(row) - 1)})", row)
                finished_ids.append(text.id)
            database.executemany("DELETE FROM replies WHERE text_id = ?", [[text_id] for text_id in finished_ids])

    def get_reply(self, key: ReplyKey) -> Reply | None:
        row = self._database.execute("SELECT reply FROM replies WHERE text_id = ? AND request = ?", key).fetchone()
        return None if row is None else Reply(**json.loads(row[0]))

    def add_replies(self, replies: Mapping[ReplyKey, Reply]) -> None:
        with self._database as database:
            database.executemany(
                "REPLACE INTO replies VALUES (?, ?, ?)",
                [(*key, json.dumps(vars(reply))) for key, reply in replies.items()],
            )

    def read_run(self, max_text_count: int = -1) -> Run:
        """Read the run with its first `max_text_count` texts, or with all of them."""
        try:
            with self._database as database:
                database.execute("BEGIN")  # a consistent snapshot, while a search may be writing
                texts = TypeAdapter(list[Text]).validate_python(
                    {name: json.loads(value) if name in _JSON_COLUMNS else value for name, value in dict(row).items()}
                    for row in database.execute("SELECT * FROM texts ORDER BY id LIMIT ?", [max_text_count])
                )
                replies = [Reply(**json.loads(reply)) for (reply,) in database.execute("SELECT reply FROM replies")]
                records: list[Text | Reply] = [*texts, *replies]
                token_count = sum(record.prompt_tokens + record.new_tokens for record in records)
                run = Run(
                    _IMPLIED_TASK_KEYS | self.get_fact("task"),
                    dict(self.get_fact("settings")),
                    TypeAdapter(tuple[Bins, ...]).validate_python(self.get_fact("axes")),
                    texts,
                    self.get_fact("setup_tokens", 0) + token_count,
                )
            _validate_run(run)
        except (ValueError, TypeError, KeyError, RecursionError) as error:
            raise sqlite3.DatabaseError("it is damaged") from error
        return run


def _validate_run(run: Run) -> None:
    is_valid = 0 < run.cell_count <= MAX_CELL_COUNT and all(
        axis.count > 0 and len(axis.labels) == (axis.count if axis.categorical else 2) for axis in run.axes
    )
    seed_count = len(run.task["seeds"])
    for index, text in enumerate(run.texts):
        is_valid &= text.id == index and all(-seed_count <= parent < index for parent in text.parents)
        if text.cell is not None:
            is_valid &= text.quality is not None and len(text.measures) == len(run.axes)
            is_valid &= all(0 <= bin_index < axis.count for bin_index, axis in zip(text.cell, run.axes, strict=True))
    if not is_valid:
        raise ValueError("the texts are inconsistent with the task or the axes")


class ResponseCache:
    """Stores each reply in the run file as it arrives, reuses stored replies, and counts tokens by text id."""

    def __init__(self, store: Store | None = None) -> None:
        self._store = store
        self.prompt_tokens: Counter[int] = Counter()
        self.new_tokens: Counter[int] = Counter()

    def fetch[Request](
        self, send_requests: Callable[[list[Request]], Replies], requests: Sequence[tuple[int, Request]]
    ) -> list[Reply]:
        """Return the reply to each pair of a text id and a request, and send only those that have no stored reply."""
        keys = [(text_id, hashlib.sha256(ascii(request).encode()).hexdigest()) for text_id, request in requests]
        unique_requests = {key: request for key, (_, request) in zip(keys, requests, strict=True)}
        replies = {key: reply for key in unique_requests if self._store and (reply := self._store.get_reply(key))}
        if missing_keys := [key for key in unique_requests if key not in replies]:
            for group in send_requests([unique_requests[key] for key in missing_keys]):
                new_replies = {missing_keys[index]: reply for index, reply in group.items()}
                if self._store:
                    self._store.add_replies(new_replies)
                replies |= new_replies
        for (text_id, _), reply in replies.items():
            self.prompt_tokens[text_id] += reply.prompt_tokens
            self.new_tokens[text_id] += reply.new_tokens
        return [replies[key] for key in keys]
