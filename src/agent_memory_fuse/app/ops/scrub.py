"""The command's side of `redact --containing-file`: one plan for the scope and for this machine."""

import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import StrEnum
from functools import partial
from pathlib import Path

from agent_memory_fuse.app.ops.context import OnProgress, Sender
from agent_memory_fuse.app.ops.history import FindSecret, Redact
from agent_memory_fuse.control.protocol import Progress
from agent_memory_fuse.history.revert.apply import Status
from agent_memory_fuse.history.secret import Secret
from agent_memory_fuse.model.errors import ConfigError, StoreError
from agent_memory_fuse.recovery.folder import RecoveryFolder
from agent_memory_fuse.sync.state.database import states_folder
from agent_memory_fuse.sync.state.scrub import erase_base, find_bases, keep_out

_LOCAL_FAILURES = (OSError, sqlite3.Error, ConfigError)


class ErasureKind(StrEnum):
    VERSION = "version"
    RECOVERY_COPY = "recovery_copy"
    RECOVERY_BASE = "recovery_base"
    SYNC_BASE = "sync_base"


@dataclass(slots=True)
class Erasure:
    kind: ErasureKind
    id: str
    path: str | None
    folder: str | None  # on this machine: the recovery folder, or the synced one
    perform: Callable[[], None]
    status: Status = Status.NOT_TRIED
    error: Exception | None = None


@dataclass(slots=True)
class Scrub:
    """Any of its paths and messages may hold the secret, so mask them."""

    erasures: list[Erasure] = field(default_factory=list)
    live_files: list[str] = field(default_factory=list)
    not_searched: list[str] = field(default_factory=list)
    sync_states: list[Path] = field(default_factory=list)


def plan_scrub(
    send: Sender, secret: Secret, state_dir: Path, on_progress: OnProgress, *, dry_run: bool
) -> Scrub:
    """It searches `state_dir`, and the state folder of the mount that `send` may lead to."""
    findings, other_dir = send(FindSecret(secret, dry_run), on_progress)
    scrub = Scrub([], findings.live_files, findings.not_searched)
    for folder in sorted({os.path.realpath(d) for d in (state_dir, os.fsdecode(other_dir))}):
        _search_recovery(scrub, RecoveryFolder(Path(folder)), secret)
        _search_sync(scrub, Path(folder), secret, dry_run=dry_run)
    for seen in findings.versions:
        perform = partial(send, Redact(seen.version, seen is not findings.versions[-1]))
        scrub.erasures.append(
            Erasure(ErasureKind.VERSION, seen.version.id, seen.path, None, perform)
        )
    return scrub


def keep_out_of_syncs(scrub: Scrub, secret: Secret) -> None:
    """Also of those that hold it no longer: an agent there may remember it."""
    for file in scrub.sync_states:
        with _searching(scrub, file):
            keep_out(file, secret.text.encode())


def erase(erasures: list[Erasure], on_progress: OnProgress) -> None:
    """Keeps each status true even if interrupted. It stops only if the service fails."""
    for done, erasure in enumerate(erasures):
        on_progress(Progress("erasing", done, len(erasures)))
        erasure.status = Status.UNKNOWN
        try:
            erasure.perform()
            erasure.status = Status.DONE
        except _LOCAL_FAILURES as error:
            erasure.status, erasure.error = Status.FAILED, error
        except StoreError as error:
            erasure.status = Status.UNKNOWN if error.retryable else Status.FAILED
            erasure.error = error
            if not (error.is_about_the_request or error.http_status == 404):
                return


def _search_recovery(scrub: Scrub, folder: RecoveryFolder, secret: Secret) -> None:
    """File by file, which also finds what a crash or a damaged record hides from `recover list`."""
    paths = {copy.id: copy.path for copy in folder.copies()}
    holders = {copy_id: {".json"} for copy_id, path in paths.items() if secret.is_in_name(path)}
    for file in _files_in(scrub, folder.path):
        # A record that can be read has only hashes and our own words, besides its path.
        if not (file.suffix == ".json" and file.stem in paths):
            with _searching(scrub, file):
                if secret.is_in(file.read_bytes()):
                    holders.setdefault(file.stem, set()).add(file.suffix)
    for name, suffixes in sorted(holders.items()):
        kind, perform = ErasureKind.RECOVERY_COPY, partial(folder.erase, name, suffixes)
        if suffixes == {".base"}:
            kind, perform = ErasureKind.RECOVERY_BASE, partial(folder.drop_base, name)
        scrub.erasures.append(Erasure(kind, name, paths.get(name), str(folder.path), perform))


def _search_sync(scrub: Scrub, state_dir: Path, secret: Secret, *, dry_run: bool) -> None:
    if not (files := _files_in(scrub, states_folder(state_dir))):
        return
    scrub.sync_states += (file for file in files if file.suffix == ".db")
    for base in find_bases(
        state_dir, secret.is_in, partial(_searching, scrub), rewrite=not dry_run
    ):
        where = (base.path, base.folder)
        perform = partial(erase_base, base)
        scrub.erasures.append(Erasure(ErasureKind.SYNC_BASE, base.sha256[:12], *where, perform))


def _files_in(scrub: Scrub, folder: Path) -> list[Path]:
    with _searching(scrub, folder):
        return sorted(folder.iterdir())
    return []


@contextmanager
def _searching(scrub: Scrub, place: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        pass  # then it holds nothing
    except _LOCAL_FAILURES as error:
        line = f"{place}: {getattr(error, 'strerror', None) or error}"
        if line not in scrub.not_searched:
            scrub.not_searched.append(line)
