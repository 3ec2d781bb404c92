"""This machine's side of `scope delete`: recovery copies, and the state of synced folders."""

import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import astuple

from agent_memory_fuse.model.errors import ConfigError
from agent_memory_fuse.model.origin import Origin
from agent_memory_fuse.model.scope import Scope, ScopeRange
from agent_memory_fuse.recovery.folder import RecoveryFolder
from agent_memory_fuse.sync.scan.folder import MARKER
from agent_memory_fuse.sync.state.database import connect, states_folder
from agent_memory_fuse.sync.state.marker import marker_in

# In place of an erased state, a file with its folder's path, so that the next run names it again.
_LINK = ".folder"


class Trace(NamedTuple):
    scope: str
    what: str
    erase: Callable[[], None]


@dataclass(slots=True)
class Traces:
    scopes: ScopeRange
    origin: Origin  # for its service and store
    found: list[Trace] = field(default_factory=list)
    left: list[str] = field(default_factory=list)

    def search(self, state_dirs: Iterable[Path]) -> None:
        for state_dir in sorted({Path(os.path.realpath(folder)) for folder in state_dirs}):
            recovery = RecoveryFolder(state_dir)
            self._files_in(recovery.path)  # `copies` finds none in a folder that it may not read
            for copy in recovery.copies(lambda damage: self.left.append(str(damage))):
                what = f"recovery copy {copy.id} of {copy.path}"
                if self._claims(what, copy.service, copy.store, copy.scope):
                    self.found.append(Trace(copy.scope, what, partial(recovery.drop, copy.id)))
            for file in self._files_in(states_folder(state_dir)):
                with self._noting(str(file)):
                    if file.suffix == ".db":
                        self._search_state(file)
                    elif file.suffix == _LINK:
                        self._follow_link(file)

    def erase(self) -> None:
        for trace in self.found:
            with self._noting(f"{trace.scope}: {trace.what}"):
                trace.erase()

    def _search_state(self, file: Path) -> None:
        with closing(connect(file)) as sql:
            meta = dict(sql.execute("SELECT name, value FROM meta"))
        folder, store, scope = (meta.get(name, "") for name in ("folder", "store", "scope"))
        marker = marker_in(Path(folder))
        marker = marker if marker and marker.state == file.stem else None
        # Only the folder's marker names the service.
        what, service = (
            f"the sync state of {folder}",
            marker.target.origin.service if marker else None,
        )
        if not self._claims(what, service, store, scope):
            return
        is_left = self._holds_files(Path(folder), scope, has_marker=bool(marker))
        erase = partial(_remove, file, link_to=folder if is_left and marker else None)
        self.found.append(Trace(scope, what, erase))

    def _follow_link(self, link: Path) -> None:
        marker = marker_in(folder := Path(link.read_text("utf-8")))
        if marker is None or marker.state != link.stem:  # it is gone, or has a state again
            link.unlink()
        elif self._claims(f"the synced folder {folder}", *astuple(marker.target.origin)):
            self._holds_files(folder, marker.target.scope, has_marker=True)

    def _holds_files(self, folder: Path, scope: str, *, has_marker: bool) -> bool:
        marker_file = folder / MARKER[1:]
        if any(path != marker_file for path in self._files_in(folder)):
            self.left.append(f"{scope}: the files in the synced folder {folder}")
            return True
        if has_marker:  # It holds the scope's name, and has no files left to tie to it.
            self.found.append(Trace(scope, f"the marker {marker_file}", marker_file.unlink))
        return False

    def _claims(self, what: str, service: str | None, store: str, scope: str) -> bool:
        """One service can have several addresses, so what was made under another is named."""
        is_in_range = scope.count("#") == 3 and self.scopes.holds(Scope(*scope.split("#")))
        if not is_in_range or store != self.origin.store:
            return False
        if is_elsewhere := service not in (None, self.origin.service):
            advice = "if that is the same service, run this again with that address"
            self.left.append(f"{scope}: {what}, which was made for {service}; {advice}")
        return not is_elsewhere

    def _files_in(self, folder: Path) -> list[Path]:
        with self._noting(str(folder)):
            return sorted(folder.iterdir())
        return []

    @contextmanager
    def _noting(self, what: str) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            pass
        except (OSError, sqlite3.Error, ConfigError) as error:
            self.left.append(f"{what}: {getattr(error, 'strerror', None) or error}")


def _remove(state: Path, link_to: str | None) -> None:
    for file in sorted(state.parent.glob(f"{state.name}*"), reverse=True):  # its journal first
        file.unlink()
    if link_to:
        state.with_suffix(_LINK).write_text(link_to, "utf-8")
