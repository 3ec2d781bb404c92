"""The folder that keeps bytes which write accepted and the service didn't.

A stored format: each copy is `ID.data`, the bytes as written, perhaps `ID.base`, the text that they
were based on, and `ID.json`, a `Copy`. The JSON file is written last and removed first, so a copy
exists exactly when it does. Several mounts and commands may share the folder. Every call blocks.
"""

import errno
import fcntl
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC
from pathlib import Path

import msgspec

from agent_memory_fuse.model.errors import ConfigError
from agent_memory_fuse.model.origin import Origin
from agent_memory_fuse.recovery.record import FORMAT, Copy

_LEAST_LIMIT = 256 * 1024 * 1024
_BLOCK_SIZE = 4096
# What others add to the folder is noticed each time that we have added this share of its limit.
_MEASURED_EVERY = 1 / 16


class DamagedRecord(ConfigError):
    pass


class RecoveryFolder:
    def __init__(self, state_dir: Path) -> None:
        self.path = state_dir / "recovery"
        self._room = _Room(self.path)

    def size_limit(self) -> int:
        """It grows until it is as large as what is left free, so it doesn't fill the disk."""
        return max(_LEAST_LIMIT, shutil.disk_usage(self.path).free)

    def keep(self, copy: Copy, content: bytes, base: bytes | None = None) -> None:
        """Keep a copy durably, and drop those that it replaces. Raises OSError if it isn't kept."""
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        limit, sizes = self.size_limit(), (len(content), _BLOCK_SIZE)
        # The copy matters more than its base, and is kept without it where room is short.
        has_base = copy.has_base and self._room.take(limit, *sizes, len(base or b""))
        try:
            if not (has_base or self._room.take(limit, *sizes)):
                raise OSError(errno.ENOSPC, f"it is at its limit of {limit} bytes")
            self._write(self.data_path(copy), content)
            has_base = has_base and self._keep_base(copy, base or b"")
            self._write_record(msgspec.structs.replace(copy, has_base=has_base))
        except OSError:
            with suppress(OSError):
                self._remove(copy.id)
            raise
        for replaced in copy.replaces:
            with suppress(OSError):  # it doesn't show, and goes when this one does
                self.drop(replaced)

    def amend(self, copy_id: str, change: Callable[[Copy], Copy]) -> Copy | None:
        """Change a record durably. Returns the new one, or None if the copy is gone."""
        with self._holding(copy_id):
            if (old := self._read_record(copy_id)) is None:
                return None
            if (new := change(old)) != old:
                # What root's command rewrites must stay the user's.
                self._write_record(new, owner=self._file(copy_id, "json").stat().st_uid)
            return new

    def drop(self, copy_id: str) -> None:
        with self._holding(copy_id):
            with suppress(DamagedRecord):
                copy = self._read_record(copy_id)
                for replaced in copy.replaces if copy else ():
                    self._remove(replaced)
            if self._remove(copy_id):
                self._sync()

    def drop_base(self, copy_id: str) -> None:
        """The copy stays, and merges only if history has its base."""
        self._file(copy_id, "base").unlink(missing_ok=True)
        self._sync()
        with suppress(DamagedRecord):
            self.amend(copy_id, lambda copy: msgspec.structs.replace(copy, has_base=False))

    def erase(self, name: str, suffixes: Iterable[str]) -> None:
        """Drop the copy of that id, if there is one, and those files, such as a crash leaves."""
        self.drop(name)
        for suffix in suffixes:
            (self.path / (name + suffix)).unlink(missing_ok=True)
        self._sync()

    def copies(
        self, on_damage: Callable[[DamagedRecord], object] = lambda damage: None
    ) -> list[Copy]:
        """Every copy whose record can be read, oldest first."""
        found = []
        for copy_id in sorted(filter(_is_id, (path.stem for path in self.path.glob("*.json")))):
            try:
                found.append(self._read_record(copy_id))
            except DamagedRecord as damage:
                on_damage(damage)
        replaced = {copy_id for copy in found if copy for copy_id in copy.replaces}
        current = (copy for copy in found if copy and copy.id not in replaced)
        return sorted(current, key=lambda copy: copy.time)

    def id_of(self, text: str) -> str:
        """The id that someone typed. Raises ConfigError if there is no such record."""
        wanted = text.strip().lower()
        if not (_is_id(wanted) and os.path.lexists(self._file(wanted, "json"))):
            raise self._no_such_copy(text)
        return wanted

    def find(self, text: str) -> Copy:
        """Raises ConfigError if there is no such copy, or its record is damaged."""
        if (copy := self._read_record(self.id_of(text))) is None:
            raise self._no_such_copy(text)
        return copy

    def data_path(self, copy: Copy) -> Path:
        return self._file(copy.id, "data")

    def base_path(self, copy: Copy) -> Path:
        return self._file(copy.id, "base")

    def reserve(self, copy_id: str) -> ExitStack:
        """Tell commands that a program may yet store a copy, until the result is closed.

        It is a lock, so that it ends with a mount that is killed.
        """
        reservation = ExitStack()
        with suppress(OSError):  # the copy matters more
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = _opened(self._file(copy_id, "open"), os.O_RDWR | os.O_CREAT)
            fcntl.flock(reservation.enter_context(lock), fcntl.LOCK_EX)
        return reservation

    def is_reserved(self, copy_id: str) -> bool:
        with suppress(FileNotFoundError), _opened(self._file(copy_id, "open")) as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    @contextmanager
    def applying(self, on_wait: Callable[[], object]) -> Iterator[None]:
        """Let one command at a time apply copies. A kill ends its turn."""
        with ExitStack() as stack:
            with suppress(FileNotFoundError):  # then there is nothing to apply
                folder = stack.enter_context(_opened(self.path))
                try:
                    fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    on_wait()
                    fcntl.flock(folder, fcntl.LOCK_EX)
            yield

    @contextmanager
    def _holding(self, copy_id: str) -> Iterator[None]:
        """Keep others from changing a copy. The lock is on its data, which is never replaced."""
        with ExitStack() as stack:
            with suppress(FileNotFoundError, IsADirectoryError, PermissionError):
                data = stack.enter_context(_opened(self._file(copy_id, "data"), os.O_RDWR))
                fcntl.flock(data, fcntl.LOCK_EX)
            yield

    def _file(self, copy_id: str, kind: str) -> Path:
        return self.path / f"{copy_id}.{kind}"

    def _no_such_copy(self, text: str) -> ConfigError:
        return ConfigError(f"no recovery copy {text!r} in {self.path}; see `recover list`")

    def _keep_base(self, copy: Copy, base: bytes) -> bool:
        with suppress(OSError):
            self._write(self.base_path(copy), base)
            return True
        return False

    def _remove(self, copy_id: str) -> bool:
        removed = False
        for kind in ("json", "base", "data", "open"):
            with suppress(FileNotFoundError, IsADirectoryError):  # a folder is none of ours
                self._file(copy_id, kind).unlink()
                removed = True
        return removed

    def _read_record(self, copy_id: str) -> Copy | None:
        path = self._file(copy_id, "json")
        try:
            copy = msgspec.json.decode(path.read_bytes(), type=Copy)
            copy.time.astimezone(UTC)  # as it is shown
        except FileNotFoundError:
            return None
        except OSError as error:
            raise DamagedRecord(f"{path} can't be read: {error.strerror}") from None
        except (msgspec.DecodeError, UnicodeDecodeError, OverflowError) as error:
            problem = str(error)
        else:
            if copy.format > FORMAT:
                raise DamagedRecord(f"{path} is in format {copy.format}, of a later release")
            if copy.id == copy_id:
                return copy
            problem = "it has another copy's id"
        raise DamagedRecord(
            f"{path} is damaged ({problem}); save what you need of {copy_id}.data beside it, "
            f"then `recover drop {copy_id}`"
        )

    def _write_record(self, copy: Copy, owner: int | None = None) -> None:
        self._write(self._file(copy.id, "json"), msgspec.json.encode(copy), owner)

    def _write(self, path: Path, content: bytes, owner: int | None = None) -> None:
        descriptor, part = tempfile.mkstemp(dir=self.path, suffix=".part")
        try:
            with open(descriptor, "wb") as file:
                if owner is not None and os.geteuid() == 0:
                    os.fchown(descriptor, owner, -1)
                file.write(content)
                file.flush()
                os.fsync(descriptor)
            os.replace(part, path)
        finally:
            Path(part).unlink(missing_ok=True)
        self._sync()

    def _sync(self) -> None:
        with _opened(self.path) as folder:
            os.fsync(folder)


class _Room:
    """How full the folder is, in whole blocks so that tiny copies are limited too.

    It is counted as copies come, since measuring it for each would slow with their number.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        self._measured = self._added = 0
        self._measured_as_of: int | None = None  # the folder's mtime

    def take(self, limit: int, *sizes: int) -> bool:
        wanted = sum(map(_in_blocks, sizes))
        with self._lock:
            changed_at = self._folder.stat().st_mtime_ns
            seems_full = self._measured + self._added + wanted > limit
            if (
                self._measured_as_of is None
                or self._added > limit * _MEASURED_EVERY
                or (seems_full and (self._added or changed_at != self._measured_as_of))
            ):
                self._measured, self._added, self._measured_as_of = self._measure(), 0, changed_at
            if self._measured + self._added + wanted > limit:
                return False
            self._added += wanted
            return True

    def _measure(self) -> int:
        total = 0
        for path in self._folder.iterdir():
            with suppress(FileNotFoundError):  # dropped meanwhile
                total += _in_blocks(path.stat().st_size)
        return total


def _is_id(name: str) -> bool:
    """Other files, such as a file manager leaves, are no records."""
    return name.isalnum() and name == name.lower()


def _in_blocks(size: int) -> int:
    return -(-size // _BLOCK_SIZE) * _BLOCK_SIZE


@contextmanager
def _opened(path: Path, flags: int = os.O_RDONLY) -> Iterator[int]:
    descriptor = os.open(path, flags, 0o600)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@dataclass(frozen=True)
class ScopeRecovery:
    """The recovery folder as one mount uses it."""

    folder: RecoveryFolder
    origin: Origin
    session: str
