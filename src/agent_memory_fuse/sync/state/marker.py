"""The marker, which ties a folder to one scope and to its state.

It holds a token that changes whenever the records do, so an old backup of the folder has the wrong
one. Trusting the records there would make every later change look undone, and revert the scope.
It also holds a copy of the records, for when the folder outlives the state.

It is a line of JSON with `format`, the `target` scope, the `state`'s ID, the folder's `inode` and
the `token`. The records follow, as zlib-compressed JSON. `tests/sync/format-*` are samples.
"""

import os
import secrets
import sqlite3
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import msgspec

from agent_memory_fuse.model.errors import ConfigError
from agent_memory_fuse.model.origin import Origin
from agent_memory_fuse.sync.plan.sides import Record
from agent_memory_fuse.sync.plan.steps import Direction, Wishes
from agent_memory_fuse.sync.scan.folder import MARKER, Folder
from agent_memory_fuse.sync.state.database import State, connect, states_folder

FORMAT = 2
_DAMAGE = (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT)


class Target(msgspec.Struct, frozen=True):
    service: str  # an endpoint, or the path of a database
    instance: str
    store: str
    scope: str

    @property
    def origin(self) -> Origin:
        return Origin.of(self.service, self.instance, self.store, self.scope)

    def __str__(self) -> str:
        instance = f"instance {self.instance} at " if self.instance else ""
        return f"the scope {self.scope} of {self.store} ({instance}{self.service})"


class Marker(msgspec.Struct, frozen=True):
    format: Annotated[int, msgspec.Meta(le=FORMAT)]
    target: Target
    state: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{32}\Z")]
    token: str
    inode: int = 0  # of the folder. Format 1 has none


def _decode(content: bytes) -> Marker:
    return msgspec.json.decode(content.partition(b"\n")[0], type=Marker)


def _read_records(folder: Folder) -> dict[str, Record] | None:
    """They follow the first line, compressed, so that a search of the folder doesn't find them."""
    try:
        packed = folder.read(MARKER).content.partition(b"\n")[2]
        return msgspec.json.decode(zlib.decompress(packed), type=dict[str, Record])
    except (OSError, zlib.error, msgspec.DecodeError):
        return None


def read_marker(folder: Folder, target: Target) -> Marker | None:
    """Raises ConfigError unless the folder may be synced with `target`."""
    way_out = (
        f"delete {folder.path}{MARKER}, and the next sync is a first one: "
        "it copies each side's files to the other, and deletes nothing"
    )
    try:
        marker = _decode(folder.read(MARKER).content)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise ConfigError(f"can't read {folder.path}{MARKER}: {error.strerror}") from None
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise ConfigError(
            f"the marker is damaged, or from a later release. Upgrade, or {way_out}"
        ) from None
    if marker.target.origin != target.origin:
        raise ConfigError(
            f"{folder.path} is synced with {marker.target}. Use another folder, or {way_out}"
        )
    return marker


def marker_in(folder: Path) -> Marker | None:
    """Of any folder, and for any scope. None if it has none that can be read."""
    file = folder / MARKER[1:]
    with suppress(OSError, msgspec.DecodeError, UnicodeDecodeError):
        return _decode(file.read_bytes()) if file.is_file() else None
    return None


def synced_folder_above(path: Path, target: Target) -> Path | None:
    for folder in path.parents:
        if (marker := marker_in(folder)) and marker.target.origin == target.origin:
            return folder
    return None


class Binding:
    """A folder with its state, for one pass. With none to trust, the state is a new one."""

    def __init__(self, folder: Folder, target: Target, state_dir: Path, wishes: Wishes) -> None:
        # No marker is written then, so no state is trusted or kept.
        self._unmarked = unmarked = wishes.direction is Direction.PUSH and not folder.is_writable()
        self.folder = folder
        self._target = target
        self._states = states_folder(state_dir)
        self._marker = read_marker(folder, target)
        stored = records = None
        if self._marker and not unmarked:
            stored = self._stored_state(self._marker)
            records = None if stored else _read_records(folder)
            if stored and not self._is_for_this_folder(stored.meta, self._marker):
                stored.close()
                stored = None
        self.is_first = stored is None and records is None
        # It was synced before, but nothing says with what result.
        self.is_stray = self.is_first and self._marker is not None and not unmarked
        self._is_marked = stored is not None
        self._id = self._marker.state if self._marker and stored else secrets.token_hex(16)
        file = None if wishes.dry_run or unmarked else self._file(self._id)
        self.state = stored or State(connect(file))
        if self._marker and records:
            self._rebuild(records, is_copy=self._marker.inode != folder.stat().st_ino)

    def close(self) -> None:
        """A first sync that never began leaves no state, or an outage would pile them up."""
        self.state.close()
        if not self._is_marked:
            for file in self._states.glob(f"{self._id}.db*"):
                file.unlink()

    def require_intact(self) -> None:
        """A marker that isn't as it was means that the folder is being wiped or restored."""
        if read_marker(self.folder, self._target) != self._marker:
            raise ConfigError(f"{self.folder.path}{MARKER} changed during the sync; run it again")

    def is_behind(self) -> bool:
        """Whether the marker should be renewed, though no record has changed in this pass."""
        is_current = self._is_marked and _read_records(self.folder) == self.state.records
        return not is_current and self.folder.is_writable()

    def renew(self) -> None:
        """Change the token. Until the marker is written, the state takes the old one too."""
        self.require_intact()
        if self._unmarked:
            return
        old = self._marker.token if self._marker else ""
        inode = self.folder.stat().st_ino
        marker = Marker(FORMAT, self._target, self._id, secrets.token_hex(8), inode)
        self.state.set_meta(
            token=marker.token,
            old_token=old,
            folder=os.fsencode(self.folder.path).decode(errors="replace"),
            inode=str(inode),
            store=self._target.store,
            scope=self._target.scope,
        )
        self.state.commit()
        records = zlib.compress(msgspec.json.encode(self.state.records), 1)
        self.folder.write_marker(msgspec.json.encode(marker) + b"\n", records)
        self._marker, self._is_marked = marker, True
        self.state.set_meta(old_token=marker.token)
        self.state.commit()

    def _rebuild(self, records: dict[str, Record], *, is_copy: bool) -> None:
        """A copy, such as a clone, may never have had the files that it lacks."""
        for path, record in records.items():
            try:  # the base of a file that has changed is sought in history
                self.state.keep_text(self.folder.read(path).content)
            except OSError:
                if is_copy:
                    continue
            self.state.set_record(path, record)

    def _file(self, state_id: str) -> Path:
        return self._states / f"{state_id}.db"

    def _stored_state(self, marker: Marker) -> State | None:
        if not (file := self._file(marker.state)).exists():
            return None
        sql = None
        try:
            if (state := State(sql := connect(file))).meta:
                return state
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode not in _DAMAGE:
                raise
        if sql:
            sql.close()
        return None

    def _is_for_this_folder(self, meta: dict[str, str], marker: Marker) -> bool:
        if marker.token not in (meta.get("token"), meta.get("old_token")):
            return False
        # A snapshot keeps the inode number as a move does, but leaves the original in place.
        is_original = not os.path.exists(meta["folder"] + MARKER) or os.path.samestat(
            os.stat(meta["folder"]), self.folder.stat()
        )
        return is_original and meta["inode"] == str(self.folder.stat().st_ino)
