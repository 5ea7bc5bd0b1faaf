"""The answer store's tables. A new store runs every migration, so it equals a migrated one."""

import secrets
import sqlite3

APPLICATION_ID = int.from_bytes(b"popl")
_MIGRATIONS = (
    (
        "CREATE TABLE study (id TEXT NOT NULL)",
        "CREATE TABLE items (id INTEGER PRIMARY KEY, description TEXT NOT NULL UNIQUE)",
        """CREATE TABLE people (
            id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, token_hash BLOB UNIQUE,
            ticket TEXT NOT NULL, left_item INTEGER REFERENCES items, right_item INTEGER REFERENCES items)""",
        """CREATE TABLE answers (
            id INTEGER PRIMARY KEY, person INTEGER NOT NULL REFERENCES people,
            left_item INTEGER NOT NULL REFERENCES items, right_item INTEGER NOT NULL REFERENCES items,
            choice TEXT NOT NULL CHECK (choice IN ('left', 'right', 'tie', 'skip')))""",
        "CREATE INDEX answers_by_person ON answers (person)",
    ),
    (
        """CREATE TABLE suggestions (
            id INTEGER PRIMARY KEY, person INTEGER REFERENCES people, text TEXT NOT NULL UNIQUE COLLATE NOCASE,
            status TEXT NOT NULL DEFAULT 'waiting' CHECK (status IN ('waiting', 'approved', 'declined')))""",
        "CREATE TABLE closed (closed INTEGER PRIMARY KEY)",
    ),
    (
        "ALTER TABLE answers ADD COLUMN answered_at REAL",
        "ALTER TABLE people ADD COLUMN is_panel INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE people ADD COLUMN locked_count INTEGER NOT NULL DEFAULT 0",
        "CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
        "INSERT INTO settings SELECT 'shows_media', 'false' WHERE EXISTS (SELECT * FROM answers)",
        """CREATE TABLE moderation (
            id INTEGER PRIMARY KEY, action TEXT NOT NULL, subject TEXT NOT NULL, value TEXT,
            created_at REAL NOT NULL)""",
        """CREATE TABLE design_answers (
            id INTEGER PRIMARY KEY, person INTEGER NOT NULL REFERENCES people, question INTEGER NOT NULL,
            is_profile INTEGER NOT NULL, best INTEGER NOT NULL, worst INTEGER, answered_at REAL NOT NULL,
            UNIQUE (person, question))""",
    ),
)
FORMAT_VERSION = len(_MIGRATIONS)


def migrate_schema(connection: sqlite3.Connection, version: int) -> None:
    """Bring a store from `version`, which is 0 for an empty database, to FORMAT_VERSION. Call it in a transaction."""
    if version == FORMAT_VERSION:
        return
    for statements in _MIGRATIONS[version:]:
        for statement in statements:
            connection.execute(statement)
    if not version:
        connection.execute("INSERT INTO study VALUES (?)", (secrets.token_hex(8),))
        connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
