"""What shows at each path right now, and under which inode. No I/O.

The tree lays this mount's unstored changes over the index. It holds a file's inode while it has a
name or an open handle, and never reuses a number. So the kernel's lookups of files needn't be
counted: asked about one that is gone, we answer ESTALE, and the kernel looks the path up again.
"""

import errno
import itertools
import logging
import random
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from cachetools import LRUCache

from agent_memory_fuse.fs.guard.processes import Process
from agent_memory_fuse.fs.tree.drafts import Draft, DraftState
from agent_memory_fuse.fs.tree.files import File, Handle
from agent_memory_fuse.fs.tree.folder_nodes import FolderNode, FolderNodes
from agent_memory_fuse.fs.tree.handles import Mode
from agent_memory_fuse.fs.tree.local_names import LocalNames
from agent_memory_fuse.fs.tree.states import FileState, HandleId, Inode
from agent_memory_fuse.memory.read.index import Index
from agent_memory_fuse.model import paths
from agent_memory_fuse.model.errors import PosixError

log = logging.getLogger(__name__)

ROOT_INODE = Inode(1)
# /proc names a process's open files by number alone, so ours must not be those of /dev/null or of
# another mount. They stay small enough for 32-bit programs.
_FIRST_INODES = range(1 << 30, 3 << 29)
_SWEEP_SLACK = 512
_RECENTLY_GONE = 1024


@dataclass(slots=True, eq=False)
class HeldRename:
    """A stored file that was renamed to a temporary name here, but not yet in the service."""

    path: str
    content: bytes = field(repr=False)
    renamed: File | None  # the file at its new name; None if all that's left to do is to delete it


Node = File | FolderNode


class Tree:
    def __init__(self, index: Index, now: Callable[[], float]) -> None:
        self._index = index
        self._now = now
        self._numbers = itertools.chain([ROOT_INODE], itertools.count(random.choice(_FIRST_INODES)))
        self._handle_ids = itertools.count(1)
        self._nodes: dict[Inode, File] = {}
        self._files: dict[str, File] = {}
        self._gone = LRUCache[Inode, File](_RECENTLY_GONE)  # calls for these may be on their way
        self._local = LocalNames()
        self._sweep_at = _SWEEP_SLACK
        self._reported_hidden = LRUCache[str, None](1024)
        self.folders = FolderNodes(lambda: Inode(next(self._numbers)))
        # Files that have a handle or a draft, with or without a name.
        self.active: set[File] = set()
        self.handles: dict[HandleId, Handle] = {}
        self.held_renames: dict[str, HeldRename] = {}
        # By path: the version that showed there, until another writer replaced or removed it.
        self.outdated = LRUCache[str, File](_RECENTLY_GONE)
        # Of those, the names that the kernel may still hold. It asks twice about one that is gone.
        self.stale_names = LRUCache[str, bool](_RECENTLY_GONE)
        # Tells the kernel that an inode's attributes changed without its doing.
        self.on_stale_attributes: Callable[[Inode], None] = lambda inode: None

    @property
    def inode_count(self) -> int:
        return len(self._nodes) + len(self.folders.by_inode)

    def node(self, inode: Inode) -> Node:
        """It may be a file that has lost its name."""
        node = self._nodes.get(inode) or self.folders.by_inode.get(inode) or self._gone.get(inode)
        if node is None:
            raise PosixError(errno.ESTALE)
        return node

    def file(self, inode: Inode) -> File:
        node = self.node(inode)
        if not isinstance(node, File):
            raise PosixError(errno.EPERM)
        return node

    def node_at(self, path: str) -> Node | None:
        if not self.is_folder(path):
            return self.file_at(path)
        if self._index.find(path) and path not in self._reported_hidden:
            self._reported_hidden[path] = None
            log.warning("the file %r is hidden by a folder of the same name", path)
        self._sweep_if_due()
        return self.folders.at(path)

    def is_folder(self, path: str) -> bool:
        return self._index.folder(path) is not None or self._local.is_folder(path)

    def is_local_folder(self, path: str) -> bool:
        return self._local.is_folder(path)

    def is_named(self, file: File) -> bool:
        return self._files.get(file.path) is file

    def is_ours_alone(self, path: str) -> bool:
        """Whether the service has no say, for now, in what shows at `path`."""
        file = self._files.get(path)
        return (file is not None and file.is_local) or path in self.held_renames

    def file_at(self, path: str) -> File | None:
        return self._reconcile(path) or self._add_stored(path)

    def show_newest(self, path: str) -> None:
        """Whoever writes here, or was refused, must not be shown an older version again."""
        self._reconcile(path)
        self.outdated.pop(path, None)

    def note_changed(self, path: str) -> None:
        """A command has changed `path`, behind the kernel's back."""
        self.show_newest(path)
        if self.is_folder(path) and self._index.find(path) and not any(self.files_within(path)):
            # A file has come back, in place of folders that are empty.
            for kept in self._local.kept_within(path):
                self._local.release_folder(kept)
            self._index.note_folder_removed(path)
        self.keep_if_emptied(paths.parent(path))
        while path != paths.ROOT:
            if folder := self.folders.find(path := paths.parent(path)):
                self.on_stale_attributes(folder.inode)

    def members(self, folder: str) -> list[str]:
        """Paths of the files, then of the folders, each sorted. Read-ahead expects this order."""
        known = self._index.folder(folder)
        found = set(self._local.members(folder))
        folders = set(filter(self._local.is_folder, found))
        if known is not None:
            found.update(map(self._index.shown_path, known.files))
            found.difference_update(self.held_renames)
            folders = (folders & found) | known.folders
        return sorted(found - folders) + sorted(folders)

    def files_within(self, top: str) -> Iterator[str]:
        """The path of every file at any depth, those hidden by a folder included."""
        yield from self._index.files_within(top)
        for file in self.active:
            if file.is_local and self.is_named(file) and paths.is_within(file.path, top):
                yield file.path

    def all_at(self, path: str) -> set[File]:
        """The file named `path`, and older versions of it that are still open."""
        found = {f for f in self.active if f.path == path and f.state is not FileState.UNLINKED}
        return found | {self._files[path]} if path in self._files else found

    def held_rename_of(self, file: File) -> HeldRename | None:
        return next((held for held in self.held_renames.values() if held.renamed is file), None)

    def count_unstored(self, besides: File | None = None) -> int:
        """How many new files are on their way to the service."""
        new = (f for f in self.active if f.is_local and f.is_unsaved and f is not besides)
        return sum(any(d.state is not DraftState.FAILED for d in file.drafts) for file in new)

    # Files

    def add_file(self, path: str, state: FileState) -> File:
        file = File(Inode(next(self._numbers)), path, None, 0, time.time_ns(), state, base=b"")
        self._place(file, path)
        self.active.add(file)
        return file

    def add_handle(self, file: File, mode: Mode, process: Process) -> Handle:
        handle = Handle(
            file, mode, id=HandleId(next(self._handle_ids)), process=process, active_at=self._now()
        )
        handle.is_redirect = mode.streams and process.is_shell()
        self.handles[handle.id] = handle
        file.handles.append(handle)
        self.active.add(file)
        self._nodes[file.inode] = file
        return handle

    def remove_handle(self, handle: Handle) -> None:
        self.handles.pop(handle.id).file.handles.remove(handle)

    def close(self, handle: Handle) -> None:
        """For a handle that leaves nothing to store."""
        self.remove_handle(handle)
        self.put_to_rest(handle.file)

    def put_to_rest(self, file: File) -> None:
        """Free what `file` needed only while it was open or had bytes to store."""
        if file.handles or (file.drafts and file.state is not FileState.UNLINKED):
            return
        self.active.discard(file)
        file.rest()
        if not self.is_named(file):
            self._drop(file)

    def rebase(self, file: File, content: bytes) -> None:
        if file.is_local and self.is_named(file):
            self._local.discard(file.path)
        file.rebase(content)
        if record := self._index.find(file.path):
            file.item_id = record.item.id

    def revert(self, file: File, draft: Draft, errno: int) -> None:
        file.drop(draft, errno)
        if file.is_local and not file.drafts:
            self.discard(file)
        else:
            self.on_stale_attributes(file.inode)
            self.put_to_rest(file)

    def detach(self, file: File) -> None:
        """Take its name from `file`. Its handles keep their bytes, and still save to that path."""
        if self.is_named(file):
            del self._files[file.path]
            if file.is_local:
                self._local.discard(file.path)
            if file.mode is not None and file.state is not FileState.UNLINKED:
                successor = self._add_stored(file.path)
                if successor is not None:
                    successor.mode = file.mode
        if file not in self.active:
            self._drop(file)
        file.kernel.stat_until = min(file.kernel.stat_until, self._now())
        self.on_stale_attributes(file.inode)

    def unlink(self, path: str) -> None:
        """Whatever was at `path` is gone: the named file, and older versions still open."""
        self.outdated.pop(path, None)
        self.stale_names.pop(path, None)
        for file in self.all_at(path):
            self.discard(file)

    def discard(self, file: File) -> None:
        file.unlink()
        if held := self.held_rename_of(file):
            held.renamed = None
        self.detach(file)
        self.put_to_rest(file)
        self.keep_if_emptied(paths.parent(file.path))
        self.folders.touch_parent(file.path)

    def move(self, file: File, path: str, *, as_a_save: bool = False) -> None:
        """Give `file` another name. Older versions that are still open follow.

        What had that name is unlinked. Or with `as_a_save`, its handles go on saving to it.
        """
        source = file.path
        followers = self.all_at(source) - {file}
        if not as_a_save:
            self.unlink(path)
        while replaced := self._files.get(path):
            replaced.mode = None
            self.detach(replaced)
        if self.is_named(file):
            del self._files[source]
            self._local.discard(source)
        for follower in followers:
            follower.mode = None
            self.detach(follower)
            follower.path = path
        self.outdated.pop(source, None)
        self._place(file, path)
        self.keep_if_emptied(paths.parent(source))
        self.folders.touch_parent(source)

    # Folders

    def add_folder(self, path: str) -> FolderNode:
        self._local.keep_folder(path)
        self.folders.touch_parent(path)
        return self.folders.at(path)

    def remove_folder(self, path: str) -> None:
        self._local.release_folder(path)
        self._index.note_folder_removed(path)
        self.folders.remove(path)
        self.keep_if_emptied(paths.parent(path))

    def move_folder(self, source: str, target: str) -> None:
        """Finish a folder's rename, once its files have moved: its inodes and empty folders."""
        for path in self._local.kept_within(source):
            self._local.release_folder(path)
            moved = target + path.removeprefix(source)
            if not self.is_folder(moved):
                self._local.keep_folder(moved)
        self._index.note_folder_removed(source)
        self.folders.move(source, target)
        self.keep_if_emptied(paths.parent(source))

    def keep_if_emptied(self, folder: str) -> None:
        """The service has no empty folders, but a folder outlives its last file, as on a disk."""
        known = self._index.folder(folder)
        if not (known and (known.files or known.folders)) and not self._local.members(folder):
            self._local.keep_folder(folder)

    def sweep(self) -> None:
        """Drop the inodes of what other writers removed, which no lookup may ever come to do."""
        self._sweep_at = 2 * self.inode_count + _SWEEP_SLACK  # also while this adds successors
        for path in list(self._files):
            self._reconcile(path)
        self.folders.sweep(self.is_folder)
        self._sweep_at = self.inode_count * 3 // 2 + _SWEEP_SLACK

    def _reconcile(self, path: str) -> File | None:
        """The File at `path`, unless the index shows that it has been superseded."""
        file = self._files.get(path)
        if file is None or file.base_sha256 is None:
            return file
        record = self._index.find(path)
        if record and (record.item.sha256 == file.base_sha256 or file.becomes(record.item.sha256)):
            return file
        self.detach(file)
        self.stale_names[path] = True
        earlier = self.outdated.get(path)
        if not (earlier and earlier.kernel.stat_until > file.kernel.stat_until):
            self.outdated[path] = file
        return self._files.get(path)

    def _add_stored(self, path: str) -> File | None:
        record = self._index.find(path)
        if record is None or path in self.held_renames:
            return None
        self._sweep_if_due()
        item = record.item
        file = File(Inode(next(self._numbers)), path, item.sha256, item.size, record.mtime_ns)
        file.item_id = item.id
        self._nodes[file.inode] = self._files[path] = file
        return file

    def _place(self, file: File, path: str) -> None:
        self.held_renames.pop(path, None)
        self.outdated.pop(path, None)
        file.path = path
        self._nodes[file.inode] = self._files[path] = file
        if file.drafts:
            self.active.add(file)
        if file.is_local:
            self._local.add(path)
        self.folders.touch_parent(path)

    def _drop(self, file: File) -> None:
        self._nodes.pop(file.inode, None)
        self._gone[file.inode] = file

    def _sweep_if_due(self) -> None:
        if self.inode_count > self._sweep_at:
            self.sweep()
