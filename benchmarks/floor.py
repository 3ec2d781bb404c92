"""A filesystem that does no work: what the kernel and pyfuse3 alone cost on this machine.

It has the scope's files in a list, lets the kernel cache all that it can, and waits for calls as
the product does.
"""

import stat
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pyfuse3
import trio

from agent_memory_fuse.fuse.session import Session
from tests.support.mounts import wait_until

_AN_HOUR = 3600


class _Snapshot(pyfuse3.Operations):
    supports_dot_lookup = False

    def __init__(self, source):
        super().__init__()
        paths = dict(enumerate([source, *sorted(source.rglob("*"))], pyfuse3.ROOT_INODE))
        self._contents = {i: path.read_bytes() for i, path in paths.items() if path.is_file()}
        self._children = {inode: {} for inode in paths}
        inodes = {path: inode for inode, path in paths.items()}
        for inode, path in paths.items():
            if path != source:
                self._children[inodes[path.parent]][path.name.encode()] = inode
        self._entries = {inode: self._entry(inode) for inode in paths}

    def _entry(self, inode):
        entry = pyfuse3.EntryAttributes()
        entry.st_ino = inode
        entry.st_mode = 0o555 | (stat.S_IFREG if inode in self._contents else stat.S_IFDIR)
        entry.st_size = len(self._contents.get(inode, b""))
        entry.entry_timeout = entry.attr_timeout = _AN_HOUR
        return entry

    async def lookup(self, parent_inode, name, ctx):
        if inode := self._children[parent_inode].get(name):
            return self._entries[inode]
        return self._entry(0)  # a miss that the kernel may cache

    async def getattr(self, inode, ctx):
        return self._entries[inode]

    async def opendir(self, inode, ctx):
        return inode

    async def readdir(self, fh, start_id, token):
        children = list(self._children[fh].items())[start_id:]
        for position, (name, inode) in enumerate(children, start_id + 1):
            if not pyfuse3.readdir_reply(token, name, self._entries[inode], position):
                return

    async def open(self, inode, flags, ctx):
        return pyfuse3.FileInfo(fh=inode, keep_cache=True)

    async def read(self, fh, off, size):
        return self._contents[fh][off : off + size]

    async def flush(self, fh):
        """Without it the kernel would skip the call, which any mount that saves at close needs."""

    release = releasedir = flush


@contextmanager
def mounted(mountpoint, source):
    with subprocess.Popen([sys.executable, "-m", __name__, source, mountpoint]) as process:
        try:
            wait_until(mountpoint.is_mount)
            yield mountpoint
        finally:
            subprocess.run(["fusermount3", "-uz", mountpoint], check=False)
            process.terminate()


if __name__ == "__main__":
    pyfuse3.init(_Snapshot(Path(sys.argv[1])), sys.argv[2], {"noatime"})
    trio.run(Session().serve)
