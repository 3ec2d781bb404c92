"""What each call of the API means. Paths are shown paths, and every change goes to the gate."""

import errno
from collections.abc import Callable
from dataclasses import dataclass

from agent_memory_fuse.api.errors import MESSAGES, explain
from agent_memory_fuse.api.records import Entry, Version
from agent_memory_fuse.history import queries
from agent_memory_fuse.history.archive import Archive
from agent_memory_fuse.memory.memory import Memory
from agent_memory_fuse.model import paths
from agent_memory_fuse.model.changes import Base, Delete, Move, NewName, Write, WriteKind
from agent_memory_fuse.model.errors import ConfigError, PosixError, Refusal, StoreError
from agent_memory_fuse.model.items import Item, sha256

_UNSEEN = "the file exists, and you haven't read it; read it first, or ask to overwrite it"
_TAKEN = "the name is taken; choose another, or edit or delete what has it"


@dataclass(frozen=True, slots=True)
class Files:
    """One scope, as one writer sees it."""

    memory: Memory
    seen: dict[str, Base]  # by path: the whole text that the writer last read or wrote

    async def read(self, path: str) -> str:
        file = None if path == paths.ROOT else await self.memory.fresh.current(path)
        if file is None:
            self.seen.pop(path, None)
            raise await self._no_file(path)
        text = file.content.decode()
        self._note_seen(path, file.item.sha256, file.item)
        return text

    async def entries(self, top: str, *, recursive: bool) -> list[Entry]:
        index = self.memory.index
        await self.memory.fresh.list(top, self.memory.clock.now(), shallow=not recursive)
        found: list[Entry] = []
        for path in index.walk(top) if recursive else [top]:
            if folder := index.folder(path):
                found += (Entry(inner, True, 0) for inner in folder.folders)
                items = (record.item for record in index.records_in(path))
                found += (Entry(index.shown_path(item.path), False, item.size) for item in items)
        if not found and top != paths.ROOT:
            raise PosixError(errno.ENOTDIR) if await self._is_file(top) else await self._absent(top)
        return sorted(found, key=lambda entry: entry.path.split("/"))

    async def history(self, path: str, limit: int | None) -> list[Version]:
        try:
            log = await queries.log(Archive(self.memory.remote.store), path, limit=limit)
        except ConfigError as error:
            raise OSError(errno.ENOENT, str(error)) from None
        return [
            Version(v.version, v.path, v.time, v.author, v.operation, v.size) for v in log.versions
        ]

    async def write(self, path: str, text: str, *, overwrite: bool = False) -> None:
        self._check_writable(path)
        content = text.encode()
        async with self.memory.locks.paths(path):
            base = None if overwrite else self.seen.get(path)
            if base is None and not overwrite:
                await self.create(path, text, _UNSEEN)
                return
            known = self.memory.index.find(path)
            if base and (not known or known.item.sha256 != base.sha256):
                await self.memory.fresh.current(path)  # else the gate might answer with no request
            write = Write(path, content, base=base)
            made = await self._apply(write)
            # After a merge the writer knows only its own text, which no version in history has.
            is_merged = write.landed and write.landed.merge
            self._note_seen(path, sha256(content), made, content if is_merged else None)

    async def create(self, path: str, text: str, if_taken: str = _TAKEN) -> None:
        self._check_writable(path)
        content = text.encode()
        async with self.memory.locks.paths(path):
            # The service knows a taken name, but not that two stored names show as one.
            needs_look = self.memory.index.find(path) or not paths.is_markdown(path)
            if needs_look and await self._is_file(path):
                raise OSError(errno.EEXIST, if_taken, path)
            try:
                made = await self._apply(Write(path, content, WriteKind.CREATE, Base(None)))
            except StoreError as error:
                if error.is_conflict:
                    raise OSError(errno.EEXIST, if_taken, path) from None
                raise
            self._note_seen(path, sha256(content), made)

    async def append(self, path: str, text: str) -> None:
        self._check_writable(path)
        write = Write(path, text.encode(), WriteKind.APPEND)
        self._keep_up(write, await self._apply(write))

    async def edit(self, path: str, old: str, new: str) -> None:
        def replace(text: str) -> str:
            if (matches := text.count(old)) == 1:
                return text.replace(old, new)
            if matches:
                fix = "include more of the text around it"
            elif old.replace("\r\n", "\n") in text.replace("\r\n", "\n"):
                fix = "the line ends differ: one has CRLF (\\r\\n) where the other has LF"
            else:
                fix = "read the file and copy it"
            raise Refusal(errno.EINVAL, f"the old text has {matches} matches, not 1; {fix}")

        await self.rewrite(path, replace)

    async def rewrite(self, path: str, change: Callable[[str], str]) -> None:
        """Store `change(text)`, which the gate redoes on the newest text. It may raise Refusal."""
        self._check_writable(path)
        if not (self.memory.index.find(path) or await self._is_file(path)):
            raise await self._no_file(path)
        write = Write(path, b"", edit=lambda text: change(text.decode()).encode())
        self._keep_up(write, await self._apply(write))

    async def move(self, path: str, to: str, *, to_folder: bool) -> None:
        self.memory.rules.check_writable()
        sources = await self._files_at(path)
        if to_folder and sources == [path]:
            raise OSError(errno.ENOTDIR, "give the file's whole new path, with its name", to)
        if await self._is_file(to) or await self._is_folder(to):
            raise OSError(errno.EEXIST, _TAKEN, to)
        if paths.is_within(to, path):
            raise OSError(errno.EINVAL, "nothing can move into itself; choose another path", to)
        # The first move looks at what is around the new name, and that holds for the others.
        names = [NewName.UNKNOWN] + [NewName.LISTED] * (len(sources) - 1)
        await self._apply_all(
            [
                Move(source, to + source.removeprefix(path), name=name)
                for source, name in zip(sources, names, strict=True)
            ]
        )

    async def delete(self, path: str, *, recursive: bool) -> None:
        self.memory.rules.check_writable()
        if path == paths.ROOT:
            raise OSError(errno.EINVAL, "the root can't be deleted; name what is in it", path)
        files = await self._files_at(path)
        if files != [path] and not recursive:
            raise PosixError(errno.EISDIR)
        for file in files:  # so that a folder with one changed file is left whole
            base, known = self.seen.get(file), self.memory.index.find(file)
            if base and known and base.sha256 != known.item.sha256:
                raise OSError(errno.ESTALE, MESSAGES[errno.ESTALE], file)
        await self._apply_all([Delete(file, self.seen.get(file)) for file in files])

    async def _apply_all(self, changes: list[Move | Delete]) -> None:
        """Each by itself, since the service has no batches."""
        for change in changes:
            self.memory.rules.check_may_go(change.path)
            if isinstance(change, Move) and change.name is NewName.LISTED:
                self.memory.check(change)
        done: list[str] = []

        async def apply(change: Move | Delete) -> None:
            try:
                await self._apply(change)
            except PosixError as error:
                if error.errno != errno.ENOENT or len(changes) == 1:
                    raise
            done.append(change.path)
            base = self.seen.pop(change.path, None)
            if isinstance(change, Move):
                self.seen.pop(change.to, None)
                self.seen.update({change.to: base} if base else {})

        await apply(changes[0])  # alone, since the others rely on what it finds
        try:
            await self.memory.write_each(changes[1:], apply, lambda change: [change.path])
        except StoreError as error:
            left = sorted({change.path for change in changes} - set(done))
            rest = f"{len(done)} of {len(changes)} files were done, so list the folder for the rest"
            raise OSError(error.errno, f"{explain(error)}; {rest}", left[-1]) from None

    async def _apply(self, change: Write | Move | Delete) -> Item | None:
        try:
            return await self.memory.apply(change)
        except Refusal as refusal:
            if refusal.errno != errno.EEXIST:
                raise
            # The gate has one errno for any name in the way, where POSIX has two.
            path = change.to if isinstance(change, Move) else change.path
            is_below_file = any(map(self.memory.index.find, paths.folders_above(path)))
            raise PosixError(errno.ENOTDIR if is_below_file else errno.EISDIR) from None

    def _keep_up(self, write: Write, item: Item | None) -> None:
        """A writer knows the result of its edit or append only if it knew the text before."""
        if landed := write.landed:
            base = self.seen.get(write.path)
            if landed.base is None or (base and base.sha256 == landed.base.sha256):
                self._note_seen(write.path, sha256(landed.content), item)

    def _note_seen(
        self, path: str, digest: str, item: Item | None, content: bytes | None = None
    ) -> None:
        self.seen[path] = Base(digest, content, item.id if item else None)

    def _check_writable(self, path: str) -> None:
        self.memory.rules.check_writable()
        if path == paths.ROOT:
            raise PosixError(errno.EISDIR)
        self.memory.rules.check_unprotected(path)

    async def _files_at(self, path: str) -> list[str]:
        """The file, or else those in the folder. In this order, NAME.amf.md goes before NAME."""
        if await self._is_file(path):
            return [path]
        await self.memory.fresh.list(path, self.memory.clock.now(), shallow=False)
        if files := sorted(self.memory.index.files_within(path), reverse=True):
            return files
        self.seen.pop(path, None)
        raise await self._absent(path)

    async def _no_file(self, path: str) -> PosixError:
        return PosixError(errno.EISDIR) if await self._is_folder(path) else await self._absent(path)

    async def _absent(self, path: str) -> PosixError:
        for above in paths.folders_above(path):
            if await self._is_file(above):
                return PosixError(errno.ENOTDIR)
        return PosixError(errno.ENOENT)

    async def _is_file(self, path: str) -> bool:
        return path != paths.ROOT and await self.memory.fresh.current(path) is not None

    async def _is_folder(self, path: str) -> bool:
        await self.memory.fresh.list(path, self.memory.clock.now())
        return self.memory.index.folder(path) is not None
