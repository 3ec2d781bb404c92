"""The folder that keeps bytes which write accepted and the service didn't.

A stored format: each copy is `ID.data`, the bytes as written, and `ID.json`, a `Copy`. The JSON
file is written last and removed first, so a copy exists exactly when it does. Several mounts may
share the folder.
"""

import errno
import hashlib
import os
import tempfile
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from agent_memory_fuse.memory.writes import Kind, Write
from agent_memory_fuse.model.errors import ConfigError
from agent_memory_fuse.model.items import sha256

SIZE_LIMIT = 256 * 1024 * 1024
_BLOCK_SIZE = 4096


class Copy(msgspec.Struct, frozen=True, kw_only=True):
    """The record of a `Write` in the folder."""

    format: int = 1
    id: str
    store: str
    scope: str
    path: str
    time: datetime
    cause: str
    size: int
    sha256: str
    base_sha256: str | None
    append: bool
    may_be_stored: bool
    incomplete: bool = False


class RecoveryFolder:
    def __init__(self, state_dir: Path, size_limit: int = SIZE_LIMIT) -> None:
        self.path = state_dir / "recovery"
        self.size_limit = size_limit

    def keep(self, store: str, scope: str, write: Write, cause: str) -> Copy:
        """Keep the bytes durably, once however often they come, or raise OSError."""
        digest, append = sha256(write.content), write.kind is Kind.APPEND
        identity = msgspec.json.encode([store, scope, write.path, append, digest])
        copy = Copy(
            id=hashlib.sha256(identity).hexdigest()[:12],
            store=store,
            scope=scope,
            path=write.path,
            time=datetime.now(UTC),
            cause=cause,
            size=len(write.content),
            sha256=digest,
            base_sha256=base.sha256 if (base := write.base or write.expected) else None,
            append=append,
            may_be_stored=write.unsettled is not None,
            incomplete=write.incomplete,
        )
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not self.data_path(copy).exists():
            if self.size() + copy.size > self.size_limit:
                raise OSError(errno.ENOSPC, f"it is at its limit of {self.size_limit} bytes")
            self._write(self.data_path(copy), write.content)
        self.write_record(copy)
        return copy

    def write_record(self, copy: Copy) -> None:
        self._write(self.path / f"{copy.id}.json", msgspec.json.encode(copy))

    def copies(self) -> list[Copy]:
        """Every copy, oldest first."""
        found = (self._read_record(path) for path in self.path.glob("*.json"))
        return sorted(filter(None, found), key=lambda copy: copy.time)

    def find(self, copy_id: str) -> Copy:
        """Raises ConfigError if there is no such copy."""
        wanted = copy_id.strip().lower()
        copy = self._read_record(self.path / f"{wanted}.json") if wanted.isalnum() else None
        if copy is None:
            raise ConfigError(f"no recovery copy {copy_id!r} in {self.path}; see `recover list`")
        return copy

    def drop(self, copy_id: str) -> None:
        for suffix in (".json", ".data"):
            (self.path / f"{copy_id}{suffix}").unlink(missing_ok=True)

    def size(self) -> int:
        """The room taken, in whole blocks so that tiny copies are limited too."""
        total = 0
        for path in self.path.glob("*"):
            try:
                total += -(-path.stat().st_size // _BLOCK_SIZE) * _BLOCK_SIZE
            except FileNotFoundError:  # dropped meanwhile
                continue
        return total

    def data_path(self, copy: Copy) -> Path:
        return self.path / f"{copy.id}.data"

    def _read_record(self, path: Path) -> Copy | None:
        try:
            return msgspec.json.decode(path.read_bytes(), type=Copy)
        except FileNotFoundError:
            return None
        except msgspec.DecodeError as error:
            raise ConfigError(f"{path} is damaged ({error}); move it away") from None

    def _write(self, path: Path, content: bytes) -> None:
        descriptor, part = tempfile.mkstemp(dir=self.path, suffix=".part")
        try:
            with open(descriptor, "wb") as file:
                file.write(content)
                file.flush()
                os.fsync(descriptor)
            os.replace(part, path)
        finally:
            Path(part).unlink(missing_ok=True)
        folder = os.open(self.path, os.O_DIRECTORY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


@dataclass(frozen=True)
class ScopeRecovery:
    """The recovery folder as one mount uses it."""

    folder: RecoveryFolder
    store: str
    scope: str
