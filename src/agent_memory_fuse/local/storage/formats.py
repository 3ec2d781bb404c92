"""The database's formats: recognising one, creating the newest, and upgrading to it."""

import sqlite3
from contextlib import suppress
from importlib import resources
from itertools import pairwise
from pathlib import Path

from agent_memory_fuse.local.storage.contents import Contents
from agent_memory_fuse.model.errors import ConfigError

BLANK = 0
FORMAT = 2
APPLICATION_ID = int.from_bytes(b"AMFS")

# `body` is renamed so that a program for format 1 fails, and never takes a difference for a file.
_CONTENTS_1_TO_2 = """
    ALTER TABLE contents RENAME COLUMN body TO data;
    ALTER TABLE contents ADD COLUMN base TEXT REFERENCES contents;
    ALTER TABLE contents ADD COLUMN head INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE contents ADD COLUMN tail INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE contents ADD COLUMN height INTEGER NOT NULL DEFAULT 0;
    CREATE INDEX contents_by_base ON contents (base) WHERE base IS NOT NULL;
"""


def format_of(sql: sqlite3.Connection, path: Path) -> int:
    """Raises ConfigError if the file is neither blank nor in a format that this program reads."""
    [(application, version, tables)] = sql.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    )
    if not (application or version or tables):
        return BLANK
    if application != APPLICATION_ID or version < 1:
        raise foreign(path)
    if version > FORMAT:
        raise ConfigError(
            f"the database {path} has format {version}, but this agent-memory-fuse reads only "
            f"up to format {FORMAT}; upgrade it"
        )
    return int(version)


def foreign(path: Path) -> ConfigError:
    return ConfigError(f"{path} is not an agent-memory-fuse database; give another --database")


def create(sql: sqlite3.Connection) -> None:
    schema = (
        resources.files("agent_memory_fuse.local.storage").joinpath("schema.sql").read_text("utf-8")
    )
    with sql:
        sql.executescript(
            f"BEGIN IMMEDIATE; {schema}"
            f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT};"
        )


def upgrade(sql: sqlite3.Connection) -> None:
    """From format 1, in one transaction, so that a kill leaves one format or the other."""
    with sql:
        sql.executescript(f"BEGIN IMMEDIATE; {_CONTENTS_1_TO_2} PRAGMA user_version = {FORMAT};")
        contents = Contents(sql)
        history = sql.execute(
            "SELECT item_id, sha256 FROM versions WHERE sha256 IS NOT NULL"
            " ORDER BY scope, item_id, created_at"
        )
        for (item, digest), (next_item, successor) in pairwise(history):
            if item == next_item:
                contents.supersede(digest, successor)
    with suppress(sqlite3.OperationalError):  # Without it, later writes reuse the room.
        sql.execute("VACUUM")


def read_without_upgrade(sql: sqlite3.Connection) -> None:
    """Let this connection read format 1, in which every content is whole."""
    sql.execute(
        "CREATE TEMP VIEW contents AS SELECT sha256, body AS data, NULL AS base FROM main.contents"
    )
