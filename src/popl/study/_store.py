"""The answer store: a private directory with an SQLite file of a study's settings, respondents and answers."""

import json
import math
import secrets
import sqlite3
import threading
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import polars as pl

from popl.study._schema import APPLICATION_ID, FORMAT_VERSION, migrate_schema
from popl.support import InputError, PathLike, require_version

Choice = Literal["left", "right", "tie", "skip"]
Action = Literal["reword", "merge", "withdraw", "exclude", "decide"]
Status = Literal["waiting", "approved", "declined"]

STORE_FILE = "answers.db"
NO_ITEM = "null"  # the outside option's description: the right side of a yes/no question
_IS_CLOSED = "EXISTS (SELECT * FROM closed)"
_JOIN_ITEMS = "LEFT JOIN items l ON l.id = left_item LEFT JOIN items r ON r.id = right_item"
_RESPONSE_COUNT = " + ".join(
    f"(SELECT count(*) FROM {t} WHERE person = people.id)" for t in ("answers", "design_answers")
)
_COUNTED_ANSWERS = f"""(
    SELECT person, answered_at FROM answers
    WHERE choice != 'skip' OR right_item = (SELECT id FROM items WHERE description = '{NO_ITEM}')
    UNION ALL SELECT person, answered_at FROM design_answers WHERE NOT is_profile)"""


class DesignAnswer(NamedTuple):
    person: int
    name: str
    question: int  # the index in this person's sequence of questions
    best: int  # an option's number from 1, or 0 for "none" and for a declined profile question
    worst: int | None


class Respondent(NamedTuple):
    name: str
    ticket: str
    left: str | None  # of the open question
    right: str | None
    is_panel: int
    locked_count: int  # responses given with an earlier token, which cannot be undone
    is_closed: int


class Suggestion(NamedTuple):
    id: int
    text: str
    machine_written: bool
    status: Status


class AnswerStore:
    """Items are passed and returned as their whole descriptions, so an answer never depends on an items file.

    Each change to a respondent replaces their ticket, and requires the previous one. So a request that is repeated, or
    that comes from a stale window, is refused in any thread or process. Such methods return the next ticket, or None.
    """

    def __init__(self, directory: PathLike) -> None:
        self.directory = Path(directory)
        self.path = self.directory / STORE_FILE
        self._lock = threading.Lock()
        with self._translate_errors():
            self.directory.mkdir(0o700, exist_ok=True)
            if not self.path.exists():
                if any(self.directory.iterdir()):
                    raise InputError(f"{directory} holds other files. Give --answers a new or empty directory.")
                self.path.touch(0o600)
            self._db = sqlite3.connect(self.path, timeout=30, isolation_level=None, check_same_thread=False)
        try:
            self.id = self._initialize()
        except InputError:
            self.close()
            raise

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def get_settings(self) -> dict[str, Any]:
        return {name: json.loads(value) for name, value in self._query("SELECT name, value FROM settings")}

    def set_settings(self, settings: Mapping[str, Any]) -> None:
        with self._transaction() as db:
            rows = [(name, json.dumps(value)) for name, value in settings.items()]
            db.executemany("INSERT OR REPLACE INTO settings VALUES (?, ?)", rows)

    @property
    def is_closed(self) -> bool:
        """A closed study accepts no answer, undo or suggestion."""
        return bool(self._query(f"SELECT {_IS_CLOSED}")[0][0])

    def set_closed(self, is_closed: bool) -> None:
        with self._transaction() as db:
            db.execute("INSERT OR IGNORE INTO closed VALUES (1)" if is_closed else "DELETE FROM closed")

    def get_or_create_person(self, name: str | None = None) -> int:
        """The id of the person called `name`, or of the store's owner if that is None."""
        name = f"me-{self.id[:8]}" if name is None else name
        with self._transaction() as db:
            db.execute("INSERT OR IGNORE INTO people (name, ticket) VALUES (?, ?)", (name, _create_ticket()))
            return db.execute("SELECT id FROM people WHERE name = ?", (name,)).fetchone()[0]

    def create_token(self, *, max_people: int, panel_id: str | None = None) -> str | None:
        """A new person's secret token, of which only the hash is stored. None if `max_people` have joined.

        A known `panel_id` resumes that person, and revokes their previous token.
        """
        token, name = secrets.token_urlsafe(32), panel_id or f"web-{secrets.token_hex(6)}"
        with self._transaction() as db:
            query = f"UPDATE people SET token_hash = ?, locked_count = {_RESPONSE_COUNT} WHERE name = ? AND is_panel"
            if db.execute(query, (_hash_token(token), name)).rowcount:
                return token
            query = "INSERT OR IGNORE INTO people (name, token_hash, ticket, is_panel) SELECT ?, ?, ?, ? "
            values = name, _hash_token(token), _create_ticket(), panel_id is not None, max_people
            return token if db.execute(f"{query} WHERE (SELECT count(*) FROM people) < ?", values).rowcount else None

    def find_person(self, token: str) -> int | None:
        rows = self._query("SELECT id FROM people WHERE token_hash = ?", _hash_token(token))
        return rows[0][0] if rows else None

    def has_person(self, name: str) -> bool:
        return bool(self._query("SELECT id FROM people WHERE name = ?", name))

    def get_respondent(self, person: int) -> Respondent:
        columns = f"name, ticket, l.description, r.description, is_panel, locked_count, {_IS_CLOSED}"
        return Respondent(*self._query(f"SELECT {columns} FROM people {_JOIN_ITEMS} WHERE people.id = ?", person)[0])

    def get_responses(self, person: int) -> list[tuple[str, str, Choice]]:
        """The left item, right item and choice of each of one person's pairs and votes, skips included, in order."""
        query = f"SELECT l.description, r.description, choice FROM answers {_JOIN_ITEMS} WHERE person = ?"
        return self._query(f"{query} ORDER BY answers.id", person)

    def read_answers(self, person: int | None = None) -> pl.DataFrame:
        """The pairs and votes of one `person`, or of everybody, in order, as a `create_answer_frame`."""
        # A JSON array for each column is read twice as fast as a tuple for each row.
        arrays = ", ".join(f"json_group_array({name})" for name in ("person", "left_item", "right_item", "choice"))
        columns = map(json.loads, self._query(f"SELECT {arrays} FROM ({_select_rows('answers', person)})")[0])
        names = dict(self._query("SELECT id, name FROM people ORDER BY id"))
        descriptions = dict(self._query("SELECT id, description FROM items ORDER BY id"))
        return create_answer_frame(list(columns), names, descriptions)

    def get_design_answers(self, person: int | None = None) -> list[DesignAnswer]:
        """One person's answers to a design, or everybody's, in the order of answering."""
        source = f"({_select_rows('design_answers', person)}) a JOIN people ON people.id = person"
        rows = self._query(f"SELECT person, name, question, best, worst FROM {source} ORDER BY a.id")
        return list(map(DesignAnswer._make, rows))

    def count_answers(self, excluded_names: Collection[str] = ()) -> tuple[int, int]:
        """The numbers of answers and of the people who gave them. Passes count; skips and profile answers do not."""
        excluded = "SELECT id FROM people WHERE name IN (SELECT value FROM json_each(?))"
        query = f"SELECT count(*), count(DISTINCT person) FROM {_COUNTED_ANSWERS} WHERE person NOT IN ({excluded})"
        return self._query(query, json.dumps(list(excluded_names)))[0]

    def get_answers_version(self) -> tuple[int, float | None]:
        """The number of answers and the time of the latest. An answer or an undo in any process changes the pair."""
        return self._query(f"SELECT count(*), max(answered_at) FROM {_COUNTED_ANSWERS}")[0]

    def get_last_kind(self) -> Literal["pairs", "votes", "designed"] | None:
        """The kind of the last response, or None if there is none."""
        if self._query("SELECT id FROM design_answers LIMIT 1"):
            return "designed"
        rows = self._query(f"SELECT r.description FROM answers {_JOIN_ITEMS} ORDER BY answers.id DESC LIMIT 1")
        return ("votes" if rows[0][0] == NO_ITEM else "pairs") if rows else None

    def get_answer_times(self) -> list[tuple[str, float | None]]:
        """The respondent's name and the Unix time of each answer that counts. Stores before version 3 lack times."""
        return self._query(f"SELECT name, answered_at FROM {_COUNTED_ANSWERS} JOIN people ON people.id = person")

    def add_suggestion(
        self, person: int | None, text: str, *, max_count: float = math.inf, max_waiting: float = math.inf
    ) -> Status | None:
        """The status of `text`, which is added unless it is known. None if `person` or the queue is at its limit.

        A `person` of None stands for a language model.
        """
        with self._transaction() as db:
            if row := db.execute("SELECT status FROM suggestions WHERE text = ?", (text,)).fetchone():
                return row[0]
            query = "SELECT total(person = ?), total(status = 'waiting') FROM suggestions"
            person_count, waiting_count = db.execute(query, (person,)).fetchone()
            if person_count >= max_count or waiting_count >= max_waiting:
                return None
            db.execute("INSERT INTO suggestions (person, text) VALUES (?, ?)", (person, text))
            return "waiting"

    def get_suggestions(self) -> list[Suggestion]:
        rows = self._query("SELECT id, text, person, status FROM suggestions ORDER BY id")
        return [Suggestion(number, text, person is None, status) for number, text, person, status in rows]

    def add_action(self, action: Action, subject: str, value: str | None) -> None:
        """Append to the moderation log. The last value for an action and subject holds, and None reverses it."""
        with self._transaction() as db:
            query = "INSERT INTO moderation (action, subject, value, created_at) VALUES (?, ?, ?, ?)"
            db.execute(query, (action, subject, value, time.time()))
            if action == "decide":
                db.execute("UPDATE suggestions SET status = ? WHERE id = ?", (value or "waiting", int(subject)))

    def get_actions(self) -> list[tuple[Action, str, str | None]]:
        return self._query("SELECT action, subject, value FROM moderation ORDER BY id")

    def count_actions(self) -> int:
        return self._query("SELECT count(*) FROM moderation")[0][0]

    def open_question(self, person: int, ticket: str, left: str, right: str) -> str | None:
        # A power failure that loses this change loses the new ticket too, so it need not be synced.
        with self._transaction(is_durable=False) as db:
            db.executemany("INSERT OR IGNORE INTO items (description) VALUES (?)", [(left,), (right,)])
            ids = [db.execute("SELECT id FROM items WHERE description = ?", (s,)).fetchone()[0] for s in (left, right)]
            return self._replace_ticket(person, ticket, *ids)

    def add_answer(self, person: int, ticket: str, choice: Choice) -> str | None:
        """Answer the open question."""
        with self._transaction() as db:
            cursor = db.execute(
                "INSERT INTO answers (person, left_item, right_item, choice, answered_at) "
                "SELECT id, left_item, right_item, ?, ? FROM people "
                f"WHERE id = ? AND ticket = ? AND left_item NOT NULL AND NOT {_IS_CLOSED}",
                (choice, time.time(), person, ticket),
            )
            return self._replace_ticket(person, ticket) if cursor.rowcount else None

    def replace_all_tickets(self) -> None:
        """Make every open page stale."""
        with self._transaction() as db:
            db.execute("UPDATE people SET ticket = lower(hex(randomblob(8))), left_item = NULL, right_item = NULL")

    def add_design_answer(
        self, person: int, ticket: str, best: int, worst: int | None, *, is_profile: bool
    ) -> str | None:
        """Answer the person's first unanswered question."""
        with self._transaction() as db:
            cursor = db.execute(
                "INSERT INTO design_answers (person, question, is_profile, best, worst, answered_at) "
                f"SELECT id, {_RESPONSE_COUNT}, ?, ?, ?, ? FROM people "
                f"WHERE id = ? AND ticket = ? AND NOT {_IS_CLOSED}",
                (is_profile, best, worst, time.time(), person, ticket),
            )
            return self._replace_ticket(person, ticket) if cursor.rowcount else None

    def undo_answer(self, person: int, ticket: str) -> str | None:
        """Delete the person's last response, and open its question again."""
        with self._transaction() as db:
            query = f"SELECT {_RESPONSE_COUNT} > locked_count AND NOT {_IS_CLOSED} FROM people WHERE id = ?"
            if not db.execute(query, (person,)).fetchone()[0]:
                return None
            table, answer_id, *item_ids = db.execute(
                "SELECT 'answers', id, left_item, right_item FROM answers WHERE person = :person UNION ALL "
                "SELECT 'design_answers', id, NULL, NULL FROM design_answers WHERE person = :person ORDER BY id DESC "
                "LIMIT 1",
                {"person": person},
            ).fetchone()
            if next_ticket := self._replace_ticket(person, ticket, *item_ids):
                db.execute(f"DELETE FROM {table} WHERE id = ?", (answer_id,))
            return next_ticket

    def _replace_ticket(
        self, person: int, ticket: str, left: int | None = None, right: int | None = None
    ) -> str | None:
        next_ticket = _create_ticket()
        cursor = self._db.execute(
            "UPDATE people SET ticket = ?, left_item = ?, right_item = ? WHERE id = ? AND ticket = ?",
            (next_ticket, left, right, person, ticket),
        )
        return next_ticket if cursor.rowcount else None

    def _initialize(self) -> str:
        with self._transaction() as db:
            version = db.execute("PRAGMA user_version").fetchone()[0]
            if not db.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
                version = 0
            elif db.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
                raise InputError(f"{self.path} is not popl's answer store. Give --answers another directory.")
            require_version(self.path, version, FORMAT_VERSION)
            migrate_schema(db, version)
        self._query("PRAGMA journal_mode = WAL")
        return self._query("SELECT id FROM study")[0][0]

    def _query(self, query: str, *values: object) -> list:
        with self._lock, self._translate_errors():
            return self._db.execute(query, values).fetchall()

    @contextmanager
    def _transaction(self, *, is_durable: bool = True) -> Iterator[sqlite3.Connection]:
        with self._lock, self._translate_errors(), self._db:
            self._db.execute(f"PRAGMA synchronous = {'FULL' if is_durable else 'NORMAL'}")
            self._db.execute("BEGIN IMMEDIATE")
            yield self._db

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            reason = getattr(error, "strerror", None) or error
            raise StoreError(f"Cannot store answers in {self.directory}: {reason}.") from error


class StoreError(InputError):
    """The database could not be read or written."""


def create_answer_frame(columns: list[list], names: dict[int, str], descriptions: dict[int, str]) -> pl.DataFrame:
    """The table `name`, `left`, `right`, `choice`. Each side is an Enum, so that a description is hashed only once.

    The first three `columns` hold keys of `names` and `descriptions`, which are sorted by key.
    """
    people, lefts, rights, choices = columns
    items = pl.Series(descriptions.values(), dtype=pl.Enum(descriptions.values()))
    left, right = (items[np.searchsorted(list(descriptions), ids)] for ids in (lefts, rights))
    name = pl.Series(names.values(), dtype=pl.String)[np.searchsorted(list(names), people)]
    return pl.DataFrame({"name": name, "left": left, "right": right, "choice": pl.Series(choices, dtype=pl.String)})


def _select_rows(table: str, person: int | None) -> str:
    return f"SELECT * FROM {table} {'' if person is None else f'WHERE person = {person:d}'} ORDER BY id"


def _create_ticket() -> str:
    return secrets.token_hex(8)


def _hash_token(token: str) -> bytes:
    return sha256(token.encode()).digest()
