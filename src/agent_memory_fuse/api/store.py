"""The public classes. docs/tools.md is their manual."""

import builtins
import errno
import os
import secrets
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self, TypeVar

from agent_memory_fuse.api.errors import MESSAGES, as_os_errors
from agent_memory_fuse.api.files import Files
from agent_memory_fuse.api.records import Entry, Version
from agent_memory_fuse.api.scopes import Scopes
from agent_memory_fuse.app.runtime.bridge import Bridge
from agent_memory_fuse.app.runtime.direct import open_store
from agent_memory_fuse.app.runtime.options import ConnectionOptions
from agent_memory_fuse.memory.settings import Settings
from agent_memory_fuse.model import paths
from agent_memory_fuse.model.changes import Base
from agent_memory_fuse.model.errors import ConfigError
from agent_memory_fuse.model.scope import Scope
from agent_memory_fuse.search.hits import DEFAULT_LIMIT, Hit

T = TypeVar("T")
StrPath = str | os.PathLike[str]

_LONGEST_SESSION = 256


class Store:
    """A connection to one memory store, from `connect`. Any thread may use it."""

    def __init__(self, target: ConnectionOptions, settings: Settings, state_dir: Path) -> None:
        """With an empty `target.session`, each handle gets a name of its own."""
        self._target = target
        self.read_only = settings.read_only
        opener = partial(_open, target, settings, state_dir)
        self._bridge = Bridge(opener, closes_for_fork=target.is_local)
        weakref.finalize(self, self._bridge.stop).atexit = False
        with as_os_errors():
            self._bridge.open()

    def scope(self, scope: str | None = None, *, session: str | None = None) -> "Memory":
        """A new handle on `app#tenant#agent#run`, whose changes have `session` as their author.

        Both default to what `connect` was given. It makes no request, and needs no closing.
        """
        name = self._target.session if session is None else session.strip()
        with as_os_errors():
            if session is not None and not (
                0 < len(name) <= _LONGEST_SESSION and name.isprintable()
            ):
                raise ConfigError(f"a session is 1 to {_LONGEST_SESSION} printable characters")
            parsed = self._target.scope if scope is None else Scope.parse(scope)
            if scope not in (None, str(parsed)):  # trimmed, the user "ada " would get Ada's memory
                raise ConfigError(f"a field of the scope {scope!r} starts or ends with a blank")
            return Memory(self, parsed, name)

    def close(self) -> None:
        """Calls that are under way, and later ones, raise EBADF."""
        self._bridge.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Memory:
    """A handle on one scope, from `Store.scope`. It is one writer, and remembers what it read.

    Paths are from the scope's root. Every failure is an OSError.
    """

    def __init__(self, store: Store, scope: Scope, session: str) -> None:
        self._store = store
        self._scope = scope
        self._session = session
        self._unique = secrets.token_hex(6)
        self._seen: dict[str, Base] = {}
        self._files: Files | None = None  # which keeps the scope open between calls

    @property
    def session(self) -> str:
        """The author of its changes, as `history` shows it and `undo` takes it."""
        return self._session or f"api-{self._unique}-{os.getpid()}"

    def read(self, path: StrPath) -> str:
        """The file's newest text."""
        return self._ask(path, Files.read)

    def list(self, path: StrPath = "/", *, recursive: bool = False) -> builtins.list[Entry]:
        """What the folder holds, sorted by path."""
        return self._ask(path, partial(Files.entries, recursive=recursive))

    def history(self, path: StrPath = "/", *, limit: int | None = None) -> builtins.list[Version]:
        """A file's versions, or the activity in a folder, newest first."""
        _check_limit(limit)
        return self._ask(path, partial(Files.history, limit=limit))

    def search(
        self, query: str, path: StrPath = "/", *, limit: int = DEFAULT_LIMIT
    ) -> builtins.list[Hit]:
        """The files that best answer a question in plain words, each with its best passage."""
        _check_limit(limit)

        async def search(scopes: Scopes, files: Files, top: str) -> builtins.list[Hit]:
            return await scopes.search(self._scope, files.memory, query, top, limit)

        return self._call(path, search)

    def write(self, path: StrPath, content: str, *, overwrite: bool = False) -> None:
        """Create the file, or replace the text that this handle last read or wrote.

        Unless `overwrite`, it raises ESTALE if that has changed since and can't be merged, and
        FileExistsError if the handle has never seen the file.
        """
        write = partial(Files.write, text=_text(content), overwrite=overwrite)
        self._change(_of_a_file(path), write)

    def edit(self, path: StrPath, old_text: str, new_text: str) -> None:
        """Replace the one match of `old_text` in the newest text, or raise EINVAL."""
        self._change(path, partial(Files.edit, old=_text(old_text), new=_text(new_text)))

    def append(self, path: StrPath, content: str) -> None:
        """Add to the end of the newest text, or create the file."""
        self._change(_of_a_file(path), partial(Files.append, text=_text(content)))

    def move(self, path: StrPath, to: StrPath) -> None:
        """Give a file or a folder a name that is free. Its history goes with it."""
        move = partial(Files.move, to=_from_root(to), to_folder=os.fspath(to).endswith("/"))
        self._change(path, move)

    def delete(self, path: StrPath, *, recursive: bool = False) -> None:
        """Delete a file or, if `recursive`, a folder. ESTALE if one changed since it was read."""
        self._change(path, partial(Files.delete, recursive=recursive))

    def _ask(self, path: StrPath, work: Callable[[Files, str], Awaitable[T]]) -> T:
        return self._call(path, lambda _, files, shown: work(files, shown))

    def _change(self, path: StrPath, work: Callable[[Files, str], Awaitable[None]]) -> None:
        async def change(scopes: Scopes, files: Files, shown: str) -> None:
            try:
                await work(files, shown)
            finally:
                scopes.note_change(self._scope, files.memory)

        self._call(path, change)

    def _call(self, path: StrPath, work: Callable[[Scopes, Files, str], Awaitable[T]]) -> T:
        shown = _from_root(path)

        async def call(scopes: Scopes) -> T:
            self._files = Files(await scopes.memory(self._scope, self.session), self._seen)
            return await work(scopes, self._files, shown)

        with as_os_errors(shown):
            return self._store._bridge.call(call)


@asynccontextmanager
async def _open(
    target: ConnectionOptions, settings: Settings, state_dir: Path
) -> AsyncIterator[Scopes]:
    unused = replace(target, scope=Scope(), session="unused")  # each handle has its own
    async with open_store(unused, settings, state_dir, creates=True) as store:
        yield Scopes(store)


def _from_root(path: StrPath) -> str:
    text = _text(os.fspath(path))
    names = [name for name in text.split("/") if name not in ("", ".")]
    if ".." in names or "\0" in text:
        raise OSError(errno.EINVAL, "give a path inside the memory, such as notes/a.md", text)
    return paths.normalise(paths.ROOT + "/".join(names))


def _of_a_file(path: StrPath) -> StrPath:
    if _text(os.fspath(path)).endswith("/"):
        raise OSError(errno.EISDIR, MESSAGES[errno.EISDIR], _from_root(path))
    return path


def _text(value: str) -> str:
    if not isinstance(value, str):
        raise TypeError(f"expected str, not {type(value).__name__}")
    with as_os_errors():
        value.encode()
    return value


def _check_limit(limit: int | None) -> None:
    if limit is not None and limit < 1:
        raise OSError(errno.EINVAL, "the limit must be 1 or more")
