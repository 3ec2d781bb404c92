"""The marker, which ties a folder to one scope and to its state.

It holds a token that changes whenever the records do, so an old backup of the folder has the wrong
one. Trusting the records there would make every later change look undone, and revert the scope.
"""

import os
import secrets
import sqlite3
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import msgspec

from agent_memory_fuse.model.errors import ConfigError
from agent_memory_fuse.model.origin import Origin
from agent_memory_fuse.sync.scan.folder import MARKER, Folder
from agent_memory_fuse.sync.state.database import State, connect, states_folder

FORMAT = 1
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


_decode = msgspec.json.Decoder(Marker).decode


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

    def __init__(
        self, folder: Folder, target: Target, state_dir: Path, *, dry_run: bool, unmarked: bool
    ) -> None:
        """`unmarked`: no marker is written, so no state is trusted or kept."""
        self._unmarked = unmarked
        self._folder = folder
        self._target = target
        self._states = states_folder(state_dir)
        self._marker = read_marker(folder, target)
        trusted = None
        if self._marker and not unmarked:
            trusted = self._trusted_state(self._marker)
        self.is_first = trusted is None
        self._is_marked = not self.is_first
        self._id = self._marker.state if self._marker and trusted else secrets.token_hex(16)
        file = None if dry_run or unmarked else self._file(self._id)
        self.state = trusted or State(connect(file))

    def close(self) -> None:
        """A first sync that never began leaves no state, or an outage would pile them up."""
        self.state.close()
        if not self._is_marked:
            for file in self._states.glob(f"{self._id}.db*"):
                file.unlink()

    def is_intact(self) -> bool:
        """Whether the marker is as it was. If not, the folder is being wiped or restored."""
        return read_marker(self._folder, self._target) == self._marker

    def renew(self) -> None:
        """Change the token. Until the marker is written, the state takes the old one too."""
        if self._unmarked:
            return
        old = self._marker.token if self._marker else ""
        marker = Marker(FORMAT, self._target, self._id, secrets.token_hex(8))
        self.state.set_meta(
            token=marker.token,
            old_token=old,
            folder=_as_text(self._folder.path),
            inode=str(self._folder.stat().st_ino),
            store=self._target.store,
            scope=self._target.scope,
        )
        self.state.commit()
        self._folder.write_marker(msgspec.json.encode(marker) + b"\n")
        self._marker, self._is_marked = marker, True
        self.state.set_meta(old_token=marker.token)
        self.state.commit()

    def _file(self, state_id: str) -> Path:
        return self._states / f"{state_id}.db"

    def _trusted_state(self, marker: Marker) -> State | None:
        if not (file := self._file(marker.state)).exists():
            return None
        sql = None
        try:
            state = State(sql := connect(file))
            if self._is_for_this_folder(state.meta, marker):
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
            os.stat(meta["folder"]), self._folder.stat()
        )
        return is_original and meta["inode"] == str(self._folder.stat().st_ino)


def _as_text(path: Path) -> str:
    return os.fsencode(path).decode(errors="replace")
