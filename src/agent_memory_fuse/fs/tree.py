"""What shows at each path right now, and under which inode. No I/O.

The tree lays this mount's unstored changes over the index. It holds an inode while it has a name
or an open handle, and never reuses a number. So the kernel's lookup counts aren't needed: asked
about an inode that is gone, we answer ESTALE, and the kernel looks the path up again.
"""

import errno
import itertools
import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from cachetools import LRUCache

from agent_memory_fuse.fs.files import Draft, File, FileState, Handle, HandleId, Inode, Mode, Stake
from agent_memory_fuse.fs.local_names import LocalNames
from agent_memory_fuse.memory.errors import PosixError
from agent_memory_fuse.memory.index import Index
from agent_memory_fuse.model import paths

log = logging.getLogger(__name__)

ROOT_INODE = Inode(1)
_SWEEP_SLACK = 512


@dataclass(slots=True, eq=False)
class FolderNode:
    inode: Inode
    path: str
    mtime_ns: int = 0
    mtime_set_ns: int = 0  # when `mtime_ns` was set; a later change of members overrides it

    def set_mtime(self, mtime_ns: int) -> None:
        self.mtime_ns = mtime_ns
        self.mtime_set_ns = time.time_ns()


@dataclass(slots=True, eq=False)
class HeldRename:
    """A stored file that was renamed to a temporary name here, but not yet in the service."""

    path: str
    content: bytes = field(repr=False)
    renamed: File | None  # the file at its new name; None if all that's left to do is to delete it


Node = File | FolderNode


class Tree:
    def __init__(self, index: Index) -> None:
        self._index = index
        self._numbers = itertools.count(ROOT_INODE)
        self._nodes: dict[Inode, Node] = {}
        self._files: dict[str, File] = {}
        self._folders: dict[str, FolderNode] = {}
        self._local = LocalNames()
        self._sweep_at = _SWEEP_SLACK
        self._reported_hidden = LRUCache[str, None](1024)
        # Files that have a handle or a draft, with or without a name.
        self.active: set[File] = set()
        self.handles: dict[HandleId, Handle] = {}
        self._handle_ids = itertools.count(1)
        self.held_renames: dict[str, HeldRename] = {}
        # Tells the kernel that an inode's attributes changed without its doing.
        self.on_stale_attributes: Callable[[Inode], None] = lambda inode: None
        self._folder_node(paths.ROOT)

    @property
    def inode_count(self) -> int:
        return len(self._nodes)

    def node(self, inode: Inode) -> Node:
        node = self._nodes.get(inode)
        if node is None:
            raise PosixError(errno.ESTALE)
        return node

    def find_file(self, inode: Inode) -> File | None:
        node = self._nodes.get(inode)
        return node if isinstance(node, File) else None

    def node_at(self, path: str) -> Node | None:
        if not self.is_folder(path):
            return self.file_at(path)
        if self._index.find(path) and path not in self._reported_hidden:
            self._reported_hidden[path] = None
            log.warning("the file %r is hidden by a folder of the same name", path)
        return self._folders.get(path) or self._folder_node(path)

    def is_folder(self, path: str) -> bool:
        return self._index.folder(path) is not None or self._local.is_folder(path)

    def is_local_folder(self, path: str) -> bool:
        return self._local.is_folder(path)

    def is_named(self, file: File) -> bool:
        return self._files.get(file.path) is file

    def is_ours_alone(self, path: str) -> bool:
        """Whether the service has no say, for now, in what shows at `path`."""
        file = self._files.get(path)
        if file is not None and (file.is_local or file.state is FileState.SAVING):
            return True
        return path in self.held_renames

    def file_at(self, path: str) -> File | None:
        if file := self.reconcile(path):
            return file
        record = self._index.find(path)
        if record is None or path in self.held_renames:
            return None
        file = File(self._new_inode(), path, record.item.sha256, record.item.size, record.mtime_ns)
        self._nodes[file.inode] = self._files[path] = file
        return file

    def reconcile(self, path: str) -> File | None:
        """The File at `path`, unless the index shows that it has been superseded."""
        file = self._files.get(path)
        if file is None or file.base_sha256 is None or file.state is FileState.SAVING:
            return file
        record = self._index.find(path)
        if record is not None and record.item.sha256 == file.base_sha256:
            return file
        self.detach(file)
        return None

    def members(self, folder: str) -> list[str]:
        """Paths of the files, then of the folders, each sorted. Read-ahead expects this order."""
        known = self._index.folder(folder)
        found = set(self._local.members(folder))
        if known is not None:
            found.update(map(self._index.shown_path, known.files))
            found.difference_update(self.held_renames)
            found.update(known.folders)
        return sorted(found, key=lambda path: (self.is_folder(path), path))

    def files_within(self, top: str) -> Iterator[str]:
        """The path of every file at any depth, those hidden by a folder included."""
        for folder in self._index.walk(top):
            for record in self._index.records_in(folder):
                yield self._index.shown_path(record.item.path)
        for file in self.active:
            if file.is_local and self.is_named(file) and paths.is_within(file.path, top):
                yield file.path

    def held_rename_of(self, file: File) -> HeldRename | None:
        return next((held for held in self.held_renames.values() if held.renamed is file), None)

    def count_unstored(self, besides: File | None = None) -> int:
        """How many new files are on their way to the service."""
        waiting = (FileState.PENDING, FileState.SAVING)
        return sum(f.is_local and f.state in waiting and f is not besides for f in self.active)

    def add_file(self, path: str, state: FileState, draft: Draft) -> File:
        file = File(self._new_inode(), path, None, 0, draft.mtime_ns, state, b"", draft)
        self._place(file, path)
        return file

    def add_handle(self, file: File, mode: Mode, stake: Stake) -> Handle:
        handle = Handle(HandleId(next(self._handle_ids)), file, mode, stake)
        self.handles[handle.id] = handle
        file.handles.append(handle)
        self.active.add(file)
        self._nodes[file.inode] = file
        return handle

    def remove_handle(self, handle: Handle) -> None:
        self.handles.pop(handle.id).file.handles.remove(handle)

    def put_to_rest(self, file: File) -> None:
        """Free what `file` needed only while it was open or had bytes to store."""
        if file.handles or (file.draft and file.state is not FileState.UNLINKED):
            return
        self.active.discard(file)
        file.base = file.draft = None
        if not self.is_named(file):
            self._nodes.pop(file.inode, None)

    def note_stored(self, file: File, content: bytes) -> None:
        """The draft is in the service, and `file` shows `content` from now on."""
        file.base_mtime_ns = file.mtime_ns
        self.rebase(file, content)
        file.drop_draft()
        self.put_to_rest(file)

    def rebase(self, file: File, content: bytes) -> None:
        if file.is_local and self.is_named(file):
            self._local.discard(file.path)
        file.rebase(content)

    def revert(self, file: File, errno: int) -> None:
        """Drop the draft, and fail from now on the handles whose save it was."""
        for handle in file.handles if file.is_local else file.stakeholders:
            if handle.mode.writes:
                handle.dead_save = errno
        if file.is_local:
            self.discard(file)
            return
        file.drop_draft()
        file.pages_stale = True
        self.on_stale_attributes(file.inode)
        self.put_to_rest(file)

    def note_changed(self, path: str) -> None:
        """A command has changed `path`, behind the kernel's back."""
        self.reconcile(path)
        self.keep_if_emptied(paths.parent(path))

    def detach(self, file: File) -> None:
        """Take its name from `file`. Its handles keep their bytes, and still save to that path."""
        if self.is_named(file):
            del self._files[file.path]
            if file.is_local:
                self._local.discard(file.path)
        if file not in self.active:
            self._nodes.pop(file.inode, None)
        self.on_stale_attributes(file.inode)

    def unlink(self, path: str) -> None:
        """Whatever was at `path` is gone: the named file, and older versions still open."""
        for file in self.all_at(path):
            self.discard(file)

    def discard(self, file: File) -> None:
        file.unlink()
        if held := self.held_rename_of(file):
            held.renamed = None
        self.detach(file)
        self.put_to_rest(file)
        self.keep_if_emptied(paths.parent(file.path))

    def move(self, file: File, path: str) -> None:
        """Give `file` another name, displacing what has it. Older versions still open follow."""
        source = file.path
        followers = self.all_at(source) - {file}
        self.unlink(path)
        if self.is_named(file):
            del self._files[source]
            self._local.discard(source)
        for follower in followers:
            self.detach(follower)
            follower.path = path
        self._place(file, path)
        self.keep_if_emptied(paths.parent(source))

    def add_folder(self, path: str) -> FolderNode:
        self._local.keep_folder(path)
        return self._folder_node(path)

    def remove_folder(self, path: str) -> None:
        self._local.release_folder(path)
        self._index.note_folder_removed(path)
        self._drop_folder_node(path)
        self.keep_if_emptied(paths.parent(path))

    def move_folder(self, source: str, target: str) -> None:
        """Finish a folder's rename, once its files have moved: its inodes and empty folders."""
        for path in self._local.kept_within(source):
            self._local.release_folder(path)
            moved = target + path.removeprefix(source)
            if not self.is_folder(moved):
                self._local.keep_folder(moved)
        self._index.note_folder_removed(source)
        for node in [n for path, n in self._folders.items() if paths.is_within(path, source)]:
            del self._folders[node.path]
            node.path = target + node.path.removeprefix(source)
            self._drop_folder_node(node.path)
            self._folders[node.path] = node
        self.keep_if_emptied(paths.parent(source))

    def keep_if_emptied(self, folder: str) -> None:
        """The service has no empty folders, but a folder outlives its last file, as on a disk."""
        known = self._index.folder(folder)
        if not (known and (known.files or known.folders)) and not self._local.members(folder):
            self._local.keep_folder(folder)

    def all_at(self, path: str) -> set[File]:
        """The file named `path`, and older versions of it that are still open."""
        found = {f for f in self.active if f.path == path and f.state is not FileState.UNLINKED}
        return found | {self._files[path]} if path in self._files else found

    def _place(self, file: File, path: str) -> None:
        self.held_renames.pop(path, None)
        file.path = path
        self._nodes[file.inode] = self._files[path] = file
        if file.draft:
            self.active.add(file)
        if file.is_local:
            self._local.add(path)

    def _folder_node(self, path: str) -> FolderNode:
        self._drop_folder_node(path)
        node = FolderNode(self._new_inode(), path, time.time_ns())
        self._nodes[node.inode] = self._folders[path] = node
        return node

    def _drop_folder_node(self, path: str) -> None:
        if node := self._folders.pop(path, None):
            del self._nodes[node.inode]

    def _new_inode(self) -> Inode:
        if len(self._nodes) > self._sweep_at:
            self.sweep()
        return Inode(next(self._numbers))

    def sweep(self) -> None:
        """Drop the inodes of what other writers removed, which no lookup may ever come to do."""
        for path in list(self._files):
            self.reconcile(path)
        for path in [path for path in self._folders if not self.is_folder(path)]:
            self._drop_folder_node(path)
        self._sweep_at = len(self._nodes) * 3 // 2 + _SWEEP_SLACK
