"""The rules of docs/semantics.md for a mount that is always up to date, with no service behind it.

It has one caller. guard/test_state_machine.py has several.

`stored` is what the service should hold once every temporary file has had its wait.
"""

import errno
import itertools
import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import PurePath

from agent_memory_fuse.model.paths import is_within, parent

MAX_FILE_SIZE = 40


def refuse(number):
    raise OSError(number, os.strerror(number))


def is_temporary(path):
    return path.endswith("~")


@dataclass(eq=False)
class Draft:
    """A whole text that replaces `base`, or with `appends` only the added bytes."""

    data: bytes
    base: bytes | None = None
    appends: bool = False
    owner: "Handle | None" = None
    tail: bytes = b""
    appenders: list = field(default_factory=list)  # the handle that wrote each byte
    bare: bool = True
    failed: bool = False
    tried: int = 0
    copies: set = field(default_factory=set)


@dataclass(eq=False)
class File:
    path: str | None  # None once unlinked
    base: bytes | None
    drafts: list = field(default_factory=list)  # unsaved; the last changed comes last
    has_lines_waiting: bool = False

    @property
    def appended(self):
        return next((draft for draft in self.drafts if draft.appends), None)

    @property
    def shown(self):
        return next((draft for draft in reversed(self.drafts) if not draft.appends), None)

    @property
    def data(self):
        text = self.shown.data + self.shown.tail if self.shown else self.base or b""
        return text + (self.appended.data if self.appended else b"")

    @property
    def as_read(self):
        """What a reader has seen: its own unsaved text stands for the version under it."""
        return self.data if self.appended and not self.shown else self.base


@dataclass(eq=False)
class Handle:
    file: File
    flags: int
    draft: Draft | None = None
    stake: str | None = None
    wrote_to: int = 0
    reads_apart: bool = False
    dead: int | None = None
    number: int = field(default_factory=itertools.count().__next__)

    @property
    def writes(self):
        return self.flags & os.O_ACCMODE != os.O_RDONLY

    @property
    def reads(self):
        return self.flags & os.O_ACCMODE != os.O_WRONLY

    @property
    def only_appends(self):
        return self.flags & os.O_APPEND


class Reference:
    def __init__(self):
        self.stored = {}
        self.temporary = {}
        self.moved_aside = {}  # the old content of a path whose file has just got a temporary name
        self.kept_folders = set()
        self.last_read = {}  # None after the file has been removed here
        self.refused = set()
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
        for file in dict.fromkeys(handle.file for handle in self.handles):
            waiting, file.has_lines_waiting = file.has_lines_waiting, False
            with suppress(OSError):
                for draft in file.drafts if waiting else ():
                    size = max(draft.data.rfind(b"\n") + 1, draft.tried)
                    if size and draft.appends and self._stakeholders(draft):
                        self._commit(file, draft, size)

    # Calls

    def open(self, path, flags):
        self._check_folder(parent(path))
        file = self._file(path)
        is_new = file is None
        handle = Handle(self._create(path, flags) if is_new else file, flags)
        file = handle.file
        self.handles.append(handle)
        if is_new and file.base is None and not flags & os.O_TRUNC:
            self._claim(handle, Draft(b"", appends=True), "truncated")
        elif is_new or flags & os.O_TRUNC:
            with suppress(OSError):
                self._store_appends(file)
            if self._is_guarded(path, file.base):
                self.handles.remove(handle)
                refuse(errno.ESTALE)
            self._claim(handle, Draft(b"", file.base, owner=handle), "truncated")
        elif handle.reads:
            is_behind = self.last_read.get(path, file.as_read) != file.as_read
            is_behind &= bool(file.data) or path not in self.refused
            handle.reads_apart = is_behind and not file.data
            is_alone = not file.drafts and [h.file for h in self.handles].count(file) == 1
            if not is_behind and (not file.data or (is_alone and not handle.writes)):
                self._note_read(path, file.as_read)
        return handle

    def read(self, handle):
        file = handle.file
        if handle.reads_apart and file.path and handle.draft in file.drafts:
            return handle.draft.data + handle.draft.tail
        if file.path:
            self._note_read(file.path, file.as_read)
            handle.draft = handle.draft if handle.draft in file.drafts else None
        return file.data

    def write(self, handle, chunk, offset):
        self._check_alive(handle)
        file = handle.file
        draft = self._draft_for(handle, None if handle.only_appends else offset)
        if handle.only_appends:
            offset = len(draft.data)
        is_first = not (draft.appends or draft is handle.draft)
        if is_first and offset < len(draft.data) and self._is_guarded(file.path, file.base):
            self._kill(handle, errno.ESTALE)
        data = draft.data.ljust(offset, b"\0")
        data = data[:offset] + chunk + data[offset + len(chunk) :]
        before = self.stored.get(file.path, b"") if draft.appends else draft.tail
        if file.path and len(before + data) > MAX_FILE_SIZE:
            self._kill(handle, errno.EFBIG)
        draft.appenders += [handle] * len(chunk)
        draft.data, draft.bare, handle.wrote_to = data, False, offset + len(chunk)
        self._claim(handle, draft, "wrote")
        file.has_lines_waiting |= bool(handle.only_appends) and b"\n" in chunk

    def ftruncate(self, handle, size):
        self._check_alive(handle)
        file = handle.file
        if size:
            draft = self._draft_for(handle, size)
        else:
            with suppress(OSError):
                self._store_appends(file)
            draft = handle.draft
            if not file.path:
                draft = self._draft_for(handle, 0)
            elif not draft or draft.appends or not handle.stake:
                draft = Draft(b"", file.base, owner=handle)
        is_first = not (handle.stake and not handle.draft.appends)
        if is_first and self._is_guarded(file.path, file.base):
            self._kill(handle, errno.ESTALE)
        own = len(handle.draft.data + handle.draft.tail) if handle.draft else len(file.data)
        if file.drafts or not size == own == len(file.data):
            draft.data, draft.tail = draft.data[:size].ljust(size, b"\0"), b""
            draft.bare, handle.wrote_to = not size, size
            self._claim(handle, draft, "wrote")

    def fsync(self, handle):
        self._check_alive(handle)
        for draft in handle.file.drafts:
            if draft is handle.draft or draft.owner not in self.handles:
                self._commit(handle.file, draft)

    def close(self, handle):
        file = handle.file
        try:
            self._check_alive(handle)
            if handle.stake == "wrote":
                self._commit(file, handle.draft)
        finally:
            self.handles.remove(handle)
            draft = handle.draft
            if handle.stake and file.path and not self._stakeholders(draft):
                with suppress(OSError):
                    if not draft.failed:
                        self._commit(file, draft)
                if draft in file.drafts:
                    self._revert(file, draft, errno.ESTALE)

    def save_temporary(self, path, content):
        self._check_folder(parent(path))
        self.temporary[path] = content

    def unlink(self, path):
        self._check_exists(path)
        if path in self.last_read:
            self._store_appends(self._file(path))
            self._check_guard(path, self.stored.get(path))
            if path in self.stored:
                self._note_changed(path, self.stored[path], None)
        self._remove(path)
        self._keep_if_emptied(parent(path))

    def rename(self, source, target):
        self._check_exists(source)
        self._check_folder(parent(target))
        if source in self.temporary:
            self._replace(target, self.temporary[source])
            self._remove(source)
        elif is_temporary(target):
            self._check_guard(source, self.stored[source])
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
            self._named[path] = File(path, self.stored[path])
        return self._named.get(path)

    def _create(self, path, flags):
        if not flags & os.O_CREAT:
            refuse(errno.ENOENT)
        base = self.moved_aside.get(path)
        self._check_guard(path, base)
        if base is not None:
            self.stored[path] = self.moved_aside.pop(path)
        self._named[path] = File(path, base)
        return self._named[path]

    def _draft_for(self, handle, offset):
        """With no offset, for an append."""
        file, own = handle.file, handle.draft
        if not file.path:
            return file.shown or Draft(file.data)
        if offset is None:
            return own or file.appended or Draft(b"", appends=True)
        if own and own.owner is handle and offset <= len(own.data):
            return own
        self._store_appends(file)
        wholes = [draft for draft in reversed(file.drafts) if not draft.appends]
        owned = [h.draft for h in self.handles if h.file is file and h.draft]
        draft = next(
            iter(
                [handle.draft] * bool(handle.draft and not handle.draft.appends)
                + [d for d in wholes if not d.owner or d.owner.number < handle.number]
                + [d for d in owned if d not in file.drafts and d.data + d.tail == file.base]
            ),
            Draft(file.base or b"", file.base),
        )
        draft.data, draft.tail = draft.data + draft.tail, b""
        return draft

    def _claim(self, handle, draft, stake):
        file, former = handle.file, handle.draft
        handle.draft, handle.stake, draft.failed = draft, stake, False
        if former and former is not draft and former.bare and not self._stakeholders(former):
            self._put_away(file, former)
        file.drafts = [*(other for other in file.drafts if other is not draft), draft]

    def _store_appends(self, file):
        if file.appended and file.appended.data:
            self._commit(file, file.appended)

    def _commit(self, file, draft, size=None):
        if draft not in file.drafts or not file.path:
            return
        newest, own = self.stored.get(file.path), draft.data[:size] + draft.tail
        content = (newest or b"") + own if draft.appends else own
        conflict = not draft.appends and newest != draft.base
        if conflict or len(content) > MAX_FILE_SIZE:
            draft.failed, draft.tried = True, len(own)
            self._recover(file, draft, own)
            self.refused |= {file.path} & self.last_read.keys() if conflict else set()
            refuse(errno.ESTALE if conflict else errno.EFBIG)
        self._store(file.path, content)
        self.recovered -= draft.copies
        draft.copies, draft.tried = set(), 0
        self._follow_save(file.path, newest, content, own if draft.appends else b"", draft)
        shown = (file.base or b"") + own if draft.appends else own
        if shown != content and self._named.get(file.path) is file:
            del self._named[file.path]
        only_appenders = all(h.only_appends for h in self.handles if h.file is file)
        file.base = content if only_appenders else shown
        if draft.appends:
            draft.data, draft.appenders = draft.data[len(own) :], draft.appenders[len(own) :]
            for handle in self._stakeholders(draft):
                handle.wrote_to -= len(own)
                if handle.wrote_to <= 0:
                    handle.draft = handle.stake = None
        else:
            draft.base = content
            for earlier in file.drafts[: file.drafts.index(draft)]:
                if earlier.bare:
                    self._put_away(file, earlier)
        if not (draft.appends and draft.data):
            self._put_away(file, draft)

    def _follow_save(self, path, replaced, content, appended, saved):
        """The last close wins, and what was appended meanwhile comes after its text."""
        for draft in {h.draft for h in self.handles if h.file.path == path} - {None, saved}:
            if not draft.appends and draft.base == replaced:
                draft.base, draft.tail = content, draft.tail + appended

    def _store(self, path, content):
        replaced = self.stored.get(path, self.moved_aside.pop(path, None))
        self._note_changed(path, replaced, content)
        self.stored[path] = content

    def _note_read(self, path, content):
        self.last_read[path] = content
        self.refused.discard(path)

    def _note_changed(self, path, old, new):
        if path in self.last_read and old in (None, self.last_read[path]):
            self._note_read(path, new)

    def _note_moved(self, source, target, content):
        self._note_changed(target, None, content)
        if self.last_read.get(source) is not None:
            self._note_read(target, self.last_read[source])
            self.refused |= {target} if source in self.refused else set()
        self._note_changed(source, content, None)

    def _put_away(self, file, draft):
        file.drafts = [other for other in file.drafts if other is not draft]
        for handle in self.handles:
            if handle.draft is draft:
                keeps = draft.owner is handle and not handle.only_appends
                handle.draft, handle.stake = draft if keeps else None, None

    def _kill(self, handle, number):
        handle.dead = number
        file, draft = handle.file, handle.draft
        others = self._stakeholders(draft) if file.base is not None else self.handles
        others = [h for h in others if h.file is file and h.only_appends and not h.dead]
        if handle.stake and draft.appends and others:
            written = list(zip(draft.appenders, draft.data, strict=True))
            if own := bytes(byte for h, byte in written if h is handle):
                self.recovered.add((file.path, own))
            draft.data = bytes(byte for h, byte in written if h is not handle)
            draft.appenders = [h for h in draft.appenders if h is not handle]
            for end, appender in enumerate(draft.appenders, 1):
                appender.wrote_to = end
            handle.draft = handle.stake = None
            if not self._stakeholders(draft):
                self._claim(others[0], draft, "truncated")
        elif handle.stake:
            self._recover(handle.file, handle.draft, handle.draft.data + handle.draft.tail)
            self._revert(handle.file, handle.draft, number)
        refuse(number)

    def _revert(self, file, draft, number):
        is_the_end = file.base is None and file.drafts == [draft]
        for handle in self.handles:
            if handle.file is file and handle.writes:
                handle.dead = number if is_the_end else handle.dead
        for handle in self._stakeholders(draft):
            handle.dead = number
        draft.owner = None
        self._put_away(file, draft)
        if is_the_end:
            del self._named[file.path]
            self._keep_if_emptied(parent(file.path))
            file.path = None

    def _recover(self, file, draft, unsaved):
        if unsaved:
            if draft.appends:  # the new copy begins with the earlier ones
                self.recovered -= draft.copies
                draft.copies = set()
            draft.copies.add((file.path, unsaved))
            self.recovered |= draft.copies

    def _replace(self, path, content):
        if path in self.last_read and (file := self._file(path)):
            self._store_appends(file)
        newest = self.stored.get(path, self.moved_aside.get(path))
        self._check_guard(path, newest)
        self._store(path, content)
        self._remove(path)
        self.stored[path] = content

    def _rename_file(self, source, target):
        file = self._file(source)
        for draft in file.drafts if file.base is not None else ():
            if any(handle.stake == "wrote" for handle in self._stakeholders(draft)):
                self._commit(file, draft)
        file = self._file(source)
        if file.base is not None and target not in self.stored | self.moved_aside:
            self._move(source, target)
            return
        content = file.data if file.base is None else file.base
        self._replace(target, content)
        self._follow(source, target)
        if file.base is not None:
            del self.stored[source]
            self._note_moved(source, target, content)
            return
        for draft in file.drafts:
            self.recovered -= draft.copies
        for draft in filter(None, (file.shown, file.appended)):
            self._put_away(file, draft)
        file.base = content
        self._follow_save(target, None, content, b"", None)

    def _move(self, source, target):
        self._remove(target)
        self._note_moved(source, target, self._file(source).base)
        if self._file(source).base is not None:
            self.stored[target] = self.stored.pop(source)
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
                handle.file.base, handle.file.drafts = handle.file.data, []
                handle.file.path = None
            if handle.file.path is None:
                handle.draft = handle.stake = None

    def _stakeholders(self, draft):
        return [handle for handle in self.handles if handle.draft is draft and handle.stake]

    def _keep_if_emptied(self, folder):
        if folder != "/" and folder not in self.folders():
            self.kept_folders.add(folder)

    def _is_guarded(self, path, content):
        """If so, the caller refuses."""
        is_stale = content is not None and self.last_read.get(path, content) != content
        self.refused |= {path} if is_stale else set()
        return is_stale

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
