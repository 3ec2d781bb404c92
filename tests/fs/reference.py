"""The rules of docs/semantics.md for a mount that is always up to date, with no service behind it.

`stored` is what the service should hold once every temporary file has had its wait.
"""

import errno
import os
from dataclasses import dataclass, field
from pathlib import PurePath

from agent_memory_fuse.model.paths import is_within, parent

MAX_FILE_SIZE = 40


def refuse(number):
    raise OSError(number, os.strerror(number))


def is_temporary(path):
    return path.endswith("~")


@dataclass(eq=False)
class File:
    path: str | None  # None once unlinked
    base: bytes | None
    data: bytes
    dirty: bool = False
    failed: bool = False
    appended_at: int | None = None
    copies: set = field(default_factory=set)


@dataclass(eq=False)
class Handle:
    file: File
    flags: int
    stake: str | None = None
    dead: int | None = None

    @property
    def writes(self):
        return self.flags & os.O_ACCMODE != os.O_RDONLY

    @property
    def only_appends(self):
        return self.flags & os.O_APPEND


class Reference:
    def __init__(self):
        self.stored = {}
        self.temporary = {}
        self.moved_aside = {}  # the old content of a path whose file has just got a temporary name
        self.kept_folders = set()
        self.last_read = {}
        self.recovered = set()
        self.handles = []
        self._named = {}

    # What shows

    def files(self):
        candidates = {*self.stored, *self._named}
        return {p: file.data for p in candidates if (file := self._file(p))} | self.temporary

    def folders(self):
        holders = {*map(parent, self.files()), *self.kept_folders}
        return (holders | {str(up) for path in holders for up in PurePath(path).parents}) - {"/"}

    # Other writers, and time

    def wait(self):
        self.stored |= self.temporary
        self.temporary.clear()
        self.moved_aside.clear()

    # Calls

    def open(self, path, flags):
        self._check_folder(parent(path))
        file = self._file(path)
        if file is None:
            file = self._create(path, flags)
            handle = Handle(file, flags, "truncated")
        elif flags & os.O_TRUNC:
            self._check_guard(path, file.base)
            self._edit(file, b"")
            handle = Handle(file, flags, "truncated")
        else:
            handle = Handle(file, flags)
            if flags & os.O_ACCMODE != os.O_WRONLY:
                self.last_read[path] = file.base
        self.handles.append(handle)
        return handle

    def write(self, handle, chunk, offset):
        self._check_alive(handle)
        file = handle.file
        appended_at = file.appended_at if file.dirty else len(file.data)
        if handle.only_appends:
            offset = len(file.data)
        else:
            appended_at = None
        data = file.data.ljust(offset, b"\0")
        data = data[:offset] + chunk + data[offset + len(chunk) :]
        size = len(data)
        if appended_at is not None and file.path in self.stored:
            size += len(self.stored[file.path]) - appended_at
        if file.path and size > MAX_FILE_SIZE:
            self._kill(handle, errno.EFBIG)
        self._edit(file, data, appended_at)
        handle.stake = "wrote"

    def ftruncate(self, handle, size):
        self._check_alive(handle)
        file = handle.file
        if file.path and file.base is not None and self._is_guarded(file.path, file.base):
            self._kill(handle, errno.ESTALE)
        if size != len(file.data) or file.dirty:
            self._edit(file, file.data[:size].ljust(size, b"\0"))
            handle.stake = "wrote"

    def fsync(self, handle):
        self._check_alive(handle)
        self._commit(handle.file)

    def close(self, handle):
        file = handle.file
        try:
            self._check_alive(handle)
            if handle.stake == "wrote":
                self._commit(file)
        finally:
            self.handles.remove(handle)
            if not self._stakeholders(file):
                try:
                    if not file.failed:
                        self._commit(file)
                except OSError:
                    pass
                if file.failed:
                    self._revert(file, errno.ESTALE)

    def save_temporary(self, path, content):
        self._check_folder(parent(path))
        self.temporary[path] = content

    def unlink(self, path):
        self._check_exists(path)
        self._remove(path)
        self.last_read.pop(path, None)
        self._keep_if_emptied(parent(path))

    def rename(self, source, target):
        self._check_exists(source)
        self._check_folder(parent(target))
        if source in self.temporary:
            self._replace(target, self.temporary[source])
            self._remove(source)
        elif is_temporary(target):
            self.temporary[target] = self.moved_aside[source] = self.stored.pop(source)
        else:
            self._rename_file(source, target)
        self._keep_if_emptied(parent(source))

    def mkdir(self, path):
        self._check_folder(parent(path))
        if path in self.folders():
            refuse(errno.EEXIST)
        self.kept_folders.add(path)

    def rmdir(self, path):
        self._check_folder(path)
        self._check_empty(path)
        self.kept_folders.discard(path)
        self._keep_if_emptied(parent(path))

    def rename_folder(self, source, target):
        self._check_folder(source)
        self._check_folder(parent(target))
        self._check_empty(target)
        for path in [path for path in self.files() if is_within(path, source)]:
            self._move(path, target + path.removeprefix(source))
        for path in [path for path in self.kept_folders if is_within(path, source)]:
            self.kept_folders.remove(path)
            self._keep_if_emptied(target + path.removeprefix(source))
        self._keep_if_emptied(parent(source))

    # The rules behind them

    def _file(self, path):
        file = self._named.get(path)
        if file and file.base in (None, self.stored.get(path)):
            return file
        self._named.pop(path, None)
        if path in self.stored:
            self._named[path] = File(path, self.stored[path], self.stored[path])
        return self._named.get(path)

    def _create(self, path, flags):
        if not flags & os.O_CREAT:
            refuse(errno.ENOENT)
        base = self.moved_aside.get(path)
        self._check_guard(path, base)
        if base is not None:
            self.stored[path] = self.moved_aside.pop(path)
        appended_at = None if flags & os.O_TRUNC or base is not None else 0
        self._named[path] = File(path, base, b"", dirty=True, appended_at=appended_at)
        return self._named[path]

    def _edit(self, file, data, appended_at=None):
        file.data, file.appended_at, file.dirty, file.failed = data, appended_at, True, False

    def _commit(self, file):
        if not file.dirty or not file.path:
            return
        newest = self.stored.get(file.path)
        content = file.data
        if newest != file.base and file.appended_at is not None:
            content = (newest or b"") + file.data[file.appended_at :]
        conflict = newest != file.base and file.appended_at is None
        if conflict or len(content) > MAX_FILE_SIZE:
            file.failed = True
            self._recover(file)
            refuse(errno.ESTALE if conflict else errno.EFBIG)
        self._store(file.path, content)
        self.recovered -= file.copies
        if content != file.data:
            if self._named.get(file.path) is file:
                del self._named[file.path]
            if all(handle.only_appends for handle in self.handles if handle.file is file):
                file.data = content
        self._rest(file, file.data)

    def _store(self, path, content):
        replaced = self.stored.get(path, self.moved_aside.pop(path, None))
        if path in self.last_read and replaced in (None, self.last_read[path]):
            self.last_read[path] = content
        self.stored[path] = content

    def _rest(self, file, data):
        file.base = file.data = data
        file.dirty = file.failed = False
        file.copies = set()
        for handle in self._stakeholders(file):
            handle.stake = None

    def _kill(self, handle, number):
        if handle.stake:
            self._recover(handle.file)
            self._revert(handle.file, number)
        handle.dead = number
        refuse(number)

    def _revert(self, file, number):
        for handle in self.handles:
            if handle.file is file and handle.writes and (handle.stake or file.base is None):
                handle.dead = number
        if file.base is not None:
            self._rest(file, file.base)
        elif file.path:
            del self._named[file.path]
            self._keep_if_emptied(parent(file.path))
            file.path = None

    def _recover(self, file):
        if unsaved := file.data[file.appended_at or 0 :]:
            if file.appended_at is not None:  # the new copy begins with the earlier ones
                self.recovered -= file.copies
                file.copies = set()
            file.copies.add((file.path, unsaved))
            self.recovered |= file.copies

    def _replace(self, path, content):
        newest = self.stored.get(path, self.moved_aside.get(path))
        if newest != content:
            if self._is_guarded(path, newest):
                refuse(errno.ESTALE)
            self._store(path, content)
        elif path in self.last_read:
            self.last_read[path] = content
        self._remove(path)
        self.stored[path] = content

    def _rename_file(self, source, target):
        file = self._file(source)
        if file.base is not None and any(h.stake == "wrote" for h in self._stakeholders(file)):
            self._commit(file)
            file = self._file(source)
        if file.base is not None and target not in self.stored | self.moved_aside:
            self._move(source, target)
            return
        self._replace(target, file.data)
        if file.base is not None:
            del self.stored[source]
            self.last_read.pop(source, None)
        self._follow(source, target)
        self.recovered -= file.copies
        self._rest(file, file.data)

    def _move(self, source, target):
        self._remove(target)
        if self._file(source).base is not None:
            self.stored[target] = self.stored.pop(source)
            self.last_read.pop(target, None)
            if source in self.last_read:
                self.last_read[target] = self.last_read.pop(source)
        self._follow(source, target)

    def _follow(self, source, target):
        self._named[target] = self._named.pop(source)
        for file in [self._named[target], *(handle.file for handle in self.handles)]:
            if file.path == source:
                file.path = target

    def _remove(self, path):
        file = self._named.pop(path, None)
        if file is None or file.base is not None:
            self.stored.pop(path, None)
        self.temporary.pop(path, None)
        self.moved_aside.pop(path, None)
        for handle in self.handles:
            if handle.file.path == path:
                handle.file.path = None

    def _stakeholders(self, file):
        return [handle for handle in self.handles if handle.file is file and handle.stake]

    def _keep_if_emptied(self, folder):
        if folder != "/" and folder not in self.folders():
            self.kept_folders.add(folder)

    def _is_guarded(self, path, content):
        return content is not None and self.last_read.get(path, content) != content

    def _check_guard(self, path, content):
        if self._is_guarded(path, content):
            refuse(errno.ESTALE)

    def _check_alive(self, handle):
        if handle.dead:
            refuse(handle.dead)

    def _check_exists(self, path):
        if path not in self.files():
            refuse(errno.ENOENT)

    def _check_folder(self, path):
        if path != "/" and path not in self.folders():
            refuse(errno.ENOENT)

    def _check_empty(self, folder):
        if any(parent(path) == folder for path in [*self.files(), *self.folders()]):
            refuse(errno.ENOTEMPTY)
