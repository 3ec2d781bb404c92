"""Which version a name leads to, for calls that come in pairs.

A program's stat and its open must agree, and so must the two tries of a call that the kernel
repeats after ESTALE. Callers can't be relied on to tell the pairs apart, since the kernel gives
the id 0 to all that are outside our PID namespace. So the rules go by inode and path:

- A name is good for less than --content-ttl. Whatever version it leads to may be opened.
- A version that stat has shown keeps its name for a moment after someone else has replaced or
  removed it. A stat in that moment waits for its end, and gets what is there then. One that can't
  be repeated gets the kept version, and prolongs the moment as far as a stat's TTL allows.
- After ESTALE, the kernel may not cache that name for a while. A call then reaches an inode only
  through a lookup of its own, so its second try is served even if yet another version has come.
"""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import trio
from cachetools import LRUCache, TTLCache

from agent_memory_fuse.fs.guard.reads import ReadGuard
from agent_memory_fuse.fs.tree.attributes import AttributeBuilder, Attributes
from agent_memory_fuse.fs.tree.files import File
from agent_memory_fuse.fs.tree.states import FileState, Inode
from agent_memory_fuse.fs.tree.tree import Node, Tree
from agent_memory_fuse.memory.clock import NEVER
from agent_memory_fuse.memory.memory import Memory
from agent_memory_fuse.memory.settings import STAT_THEN_OPEN
from agent_memory_fuse.model import names, paths
from agent_memory_fuse.model.errors import PosixError

_RETRY_WITHIN = 2.0
_SAME_CALL_WITHIN = 0.05


@dataclass(frozen=True, slots=True)
class Lookup:
    """A thread's latest one, whose answer was such that a stat can't be served without us."""

    file: File
    began_at: float
    ended_at: float


class Resolver:
    def __init__(
        self, memory: Memory, tree: Tree, attributes: AttributeBuilder, guard: ReadGuard
    ) -> None:
        self._memory = memory
        self._tree = tree
        self._attributes = attributes
        self._guard = guard
        self._now = memory.clock.now
        self._retried: dict[str, float] = {}  # by path: until when a second try is expected
        self._lookups = LRUCache[int, Lookup](1024)
        self._repeats = TTLCache[tuple[int, str], bool](1024, _SAME_CALL_WITHIN, self._now)

    async def lookup(self, path: str, caller: int) -> Attributes:
        memory, tree, began_at = self._memory, self._tree, self._now()
        if not (tree.is_ours_alone(path) or tree.is_local_folder(path)):
            with self._waiting_on_the_way_to(path) as is_retried:
                await memory.fresh.confirm_name(path)
                if (is_retried or self.is_retried(path)) and not tree.is_folder(path):
                    await memory.fresh.content(path, NEVER)  # a second try can't be refused
        node = tree.node_at(path)
        was_held = tree.stale_names.pop(path, False)
        if node is None:
            is_repeat = self._repeats.pop((caller, path), False)
            if was_held:
                self._repeats[caller, path] = True
            if not (is_repeat or tree.is_ours_alone(path) or names.is_side_file(path)):
                self._guard.note_missing(path, self._guard.process_of(caller))
            raise PosixError(errno.ENOENT)
        if not isinstance(node, File):
            return self._attributes.folder(node, self._now())
        outdated = self._kept_for_stat(path, began_at)
        file = outdated or node
        # Where it makes a difference, learn whether this is a stat: if so, getattr will follow.
        known = memory.index.find(path)
        cached = memory.remote.cache.hashes
        is_plain = known and known.confirmed_at < began_at and known.item.sha256 in cached
        ask_again = outdated is not None or not is_plain
        entry = self.entry(file, self._now(), shows_stat=not ask_again)
        if ask_again and caller:
            self._lookups[caller] = Lookup(file, began_at, self._now())
        return entry

    def entry(self, file: File, now: float, *, shows_stat: bool = True) -> Attributes:
        """A name, as the kernel is about to be told of it."""
        kernel = file.kernel
        kernel.was_outdated = not self._tree.is_named(file)
        known = None if kernel.was_outdated else self._memory.index.find(file.path)
        entry = self._attributes.file(file, known, now)
        if self.is_retried(file.path):
            entry.name_ttl = 0
        kernel.name_until, kernel.name_is_cached = now + entry.name_ttl, entry.name_ttl > 0
        if kernel.was_outdated or not shows_stat:
            entry.attribute_ttl = 0
        elif kernel.stat_until < kernel.name_until:
            kernel.stat_until = kernel.name_until
        if known:
            kernel.confirmed_at = known.confirmed_at
        return entry

    def listed(self, file: File, now: float) -> Attributes:
        """For a listing, which sets the kernel's names too."""
        return self.entry(self._kept_for_stat(file.path, now) or file, now)

    async def check_stat(self, file: File, caller: int) -> None:
        """Raises ESTALE if the stat must be repeated, to see a newer version."""
        now, kernel, lookup = self._now(), file.kernel, self.take_lookup(caller, file)
        if self._tree.is_named(file):
            kernel.stat_until = max(kernel.stat_until, kernel.name_until, now)
            return
        # An fstat can't be repeated, and only a lookup just before shows that this is none.
        may_be_fstat = file.handles and lookup is None
        if may_be_fstat and file.shows_no_version and now < kernel.name_until + STAT_THEN_OPEN:
            offsets = self._guard.process_of(caller).offsets_in(file.inode)
            if offsets:
                return  # and it isn't kept, so no open will be given that text
            may_be_fstat = offsets is None
        is_young = now < kernel.confirmed_at + self._memory.settings.file_stat_ttl
        must_answer = may_be_fstat or self.is_second_try(file)
        if must_answer and is_young and self.is_kept_for_stat(file, now):
            kernel.stat_until = max(kernel.stat_until, now)
            return
        if may_be_fstat or (self.was_just_looked_up(file) and not kernel.was_outdated):
            if now < kernel.name_until and not kernel.was_outdated:
                self._keep_for_stat(file, now)
            return
        if self._kept_for_stat(file.path, now) is file:
            await trio.sleep(kernel.stat_until + STAT_THEN_OPEN - now)
        raise self.refusal(file)

    def take_lookup(self, caller: int, file: File) -> Lookup | None:
        """The lookup of `file` that began the call which `caller` is making, if that is known."""
        lookup = self._lookups.pop(caller, None) if self._lookups else None
        is_recent = lookup and self._now() - lookup.ended_at < _SAME_CALL_WITHIN
        return lookup if is_recent and lookup and lookup.file is file else None

    def was_just_looked_up(self, file: File) -> bool:
        """Whether a call that reaches `file` must have been told of it by a lookup of its own."""
        return (
            not file.kernel.name_is_cached and self._now() < file.kernel.name_until + _RETRY_WITHIN
        )

    def is_kept_for_stat(self, file: File, since: float) -> bool:
        outdated = self._tree.outdated.get(file.path)
        was_given = outdated is file and file.kernel.was_outdated and self.was_just_looked_up(file)
        return was_given or self._kept_for_stat(file.path, since) is file

    def is_second_try(self, file: File) -> bool:
        return self.is_retried(file.path) and self.was_just_looked_up(file)

    def is_retried(self, path: str) -> bool:
        return path in self._retried and self._now() < self._retried[path]

    def text_at_hand(self, file: File) -> bytes | None:
        if file.base is not None or file.base_sha256 is None:  # a side file's text goes with it
            return file.base
        return self._memory.fresh.text_of(file.base_sha256) if file.base_size else b""

    def refusal(self, file: File) -> PosixError:
        """Has the kernel look the name up again."""
        self._tree.show_newest(file.path)
        self._retried[file.path] = self._now() + _RETRY_WITHIN
        return PosixError(errno.ESTALE)

    def present(self, inode: Inode) -> Node:
        """The node, unless it is a file that has lost its name and that nobody has open."""
        node = self._tree.node(inode)
        if isinstance(node, File) and not (
            node.handles or self._tree.is_named(node) or self.is_second_try(node)
        ):
            raise self.refusal(node)
        return node

    @contextmanager
    def _waiting_on_the_way_to(self, path: str) -> Iterator[bool]:
        """A second try stays expected during its lookups. Yields whether `path` has one."""
        began_at = self._now()
        self._forget_past_retries(began_at)
        ends = {p: until for p, until in self._retried.items() if paths.is_within(p, path)}
        yield path in ends
        for retried, end in ends.items():
            until = end + self._now() - began_at
            self._retried[retried] = max(until, self._retried.get(retried, NEVER))

    def _forget_past_retries(self, now: float) -> None:
        self._retried = {path: until for path, until in self._retried.items() if now < until}

    def _keep_for_stat(self, file: File, now: float) -> None:
        """Also after a change made here, for as long as the kernel's name still leads to `file`."""
        file.kernel.stat_until = max(file.kernel.stat_until, now)
        if file.state is FileState.REGULAR and not self.is_retried(file.path):
            successor = self._tree.file_at(file.path)
            if successor and successor.kernel.name_until == NEVER:
                self._tree.outdated.setdefault(file.path, file)

    def _kept_for_stat(self, path: str, now: float) -> File | None:
        file = self._tree.outdated.get(path)
        if file is None or now >= file.kernel.stat_until + STAT_THEN_OPEN:
            return None
        return file if file.kernel.confirmed_at >= now - self._memory.settings.content_ttl else None
