"""The storm's workload: agents that use the mounts, and a journal of what they were told.

They are threads in a process of their own, so they share no GIL with the service. The journal
goes to stdout, one JSON line for each operation, until stdin closes.
"""

import errno
import hashlib
import itertools
import json
import os
import random
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import ClassVar, NamedTuple
from weakref import WeakValueDictionary

AGENTS_PER_MOUNT = 3
PRIVATE_FILES = 8
SHARED_NAMES = 6
OPERATIONS_PER_NAME = 200  # then the oldest shared name gives way to a new one

MIX = {
    "append": 20,
    "overwrite": 10,
    "save": 10,
    "create": 8,
    "rename": 5,
    "unlink": 4,
    "read": 25,
    "stat": 12,
    "list": 6,
}
OPEN_FLAGS = {"append": os.O_APPEND, "overwrite": os.O_TRUNC, "create": os.O_EXCL}
RACES = {"ESTALE", "EEXIST", "ENOENT"}
CUT = {"ENOTCONN", "ECONNABORTED"}


class Entry(NamedTuple):
    """`detail` is the line written, the new name, or the hash of what was read."""

    mount: str
    kind: str
    path: str
    detail: str
    began: float
    ended: float
    error: str | None = None


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()


class Agent:
    """Works in `shared/`, in `logs/`, and in a folder that nobody else touches."""

    _operations = itertools.count()
    _locks: ClassVar = WeakValueDictionary()
    _mutex = threading.Lock()

    def __init__(self, mountpoint, session, number, seed):
        self._mountpoint = mountpoint
        self._session = session
        self._name = f"{session}-{number}"
        self._random = random.Random(f"{seed} {self._name}")
        self._tokens = (f"{self._name}-{n}" for n in itertools.count())
        self._own = {}  # path: content, where that is certain
        self._root = None

    def work(self, stop):
        while not stop.is_set():
            if self._root is None:
                self._enter_mount()
                continue
            [kind] = self._random.choices(list(MIX), MIX.values())
            epoch = next(self._operations) // OPERATIONS_PER_NAME
            if self._random.random() < 0.5:
                self._use_private(kind)
            else:
                self._use_shared(kind, epoch)

    def _enter_mount(self):
        """Paths are relative to a descriptor, so none leads under a mount that has gone."""
        with suppress(OSError):
            self._root = os.open(self._mountpoint, os.O_PATH)
            if os.fstat(self._root).st_dev != self._mountpoint.parent.stat().st_dev:
                for folder in ("shared", "logs", self._name):
                    with suppress(FileExistsError):
                        os.mkdir(folder, dir_fd=self._root)
                return
        self._leave_mount()
        time.sleep(0.05)

    def _leave_mount(self):
        if self._root is not None:
            os.close(self._root)
        self._root = None

    def _use_shared(self, kind, epoch):
        folder = "logs" if kind in ("append", "list") and self._random.random() < 0.5 else "shared"
        if kind == "list":
            self._sweep(folder, lambda path: int(Path(path).stem.split("-")[0]) < epoch - 2)
            return
        stem = f"{folder}/{epoch + self._random.randrange(SHARED_NAMES)}"
        detail = f"{stem}-{next(self._tokens)}.md" if kind == "rename" else self._line(kind)
        self._perform(kind, f"{stem}.md", detail)

    def _use_private(self, kind):
        if kind == "list":
            self._sweep(self._name, lambda path: path not in self._own)
            return
        if not self._own:
            kind = "create"
        elif kind == "create" and len(self._own) == PRIVATE_FILES:
            kind = "unlink"
        fresh = f"{self._name}/{next(self._tokens)}.md"
        path = fresh if kind == "create" else self._random.choice(list(self._own))
        detail = fresh if kind == "rename" else self._line(kind)
        content = self._own.pop(path, "")
        if self._perform(kind, path, detail, content) is None or kind == "unlink":
            return  # After a failure the content is uncertain, so the file is left to the sweep.
        after = {"append": content + detail, "overwrite": detail, "save": detail, "create": detail}
        self._own[fresh if kind == "rename" else path] = after.get(kind, content)

    def _sweep(self, folder, is_old):
        paths = self._perform("list", folder, "") or ()
        old = [path for path in paths if path.endswith(".md") and is_old(path)]
        for path in self._random.sample(old, min(len(old), 2)):
            if self._root is not None:
                self._perform("unlink", path, "")

    def _line(self, kind):
        if kind != "save" and kind not in OPEN_FLAGS:
            return ""
        padding = self._random.randrange(40 if kind == "append" else 1000)
        return f"{next(self._tokens)} {'é' * padding}\n"

    def _perform(self, kind, path, detail, known=None):
        """Returns None after a failure. `known` is the content of a private file."""
        result = error = None
        with self._turn_at(path):
            began = time.time()
            try:
                result = self._call(kind, path, detail)
            except OSError as failure:
                error = errno.errorcode[failure.errno]
            ended = time.time()
        if error in CUT:
            self._leave_mount()
        elif known is not None and error in RACES:
            error += " with no rival"
        elif known is not None and error is None and not _agrees(kind, result, known):
            error = "not what was written"
        if kind == "read" and result is not None:
            detail = digest(result)
        with self._mutex:
            entry = Entry(self._session, kind, path, detail, began, ended, error)
            print(json.dumps(entry), flush=True)
        return None if error else result

    def _turn_at(self, path):
        """Handles in one mount share a file's unsaved bytes, so only in logs do they overlap."""
        if path.startswith("logs/"):
            return threading.Lock()
        with self._mutex:
            return self._locks.setdefault((self._session, path), threading.Lock())

    def _call(self, kind, path, detail):
        match kind:
            case "read":
                with self._open(path, os.O_RDONLY) as file:
                    data = b"".join(iter(lambda: os.read(file, 4096), b""))
                return data.decode(errors="replace")
            case "stat":
                return os.stat(path, dir_fd=self._root).st_size
            case "list":
                with self._open(path, os.O_DIRECTORY) as folder:
                    return [f"{path}/{name}" for name in sorted(os.listdir(folder))]
            case "unlink":
                os.unlink(path, dir_fd=self._root)
            case "rename":
                self._rename(path, detail)
            case "save":
                self._save(path, detail)
            case _:
                self._write(path, OPEN_FLAGS[kind], detail)
        return True

    def _save(self, path, line):
        temporary = f"{path}.{next(self._tokens)}.tmp"
        try:
            self._write(temporary, os.O_EXCL, line)
            self._rename(temporary, path)
        except OSError:
            with suppress(OSError):
                os.unlink(temporary, dir_fd=self._root)
            raise

    def _write(self, path, flag, line):
        data = line.encode()
        cut = 0 if flag == os.O_APPEND else len(data) // 2
        with self._open(path, os.O_WRONLY | os.O_CREAT | flag) as file:
            for part in filter(None, (data[:cut], data[cut:])):
                rest = part
                while rest:
                    rest = rest[os.write(file, rest) :]

    def _rename(self, path, new_path):
        os.rename(path, new_path, src_dir_fd=self._root, dst_dir_fd=self._root)

    @contextmanager
    def _open(self, path, flags):
        descriptor = os.open(path, flags, 0o644, dir_fd=self._root)
        try:
            yield descriptor
        finally:
            os.close(descriptor)


def _agrees(kind, result, content):
    return result == {"read": content, "stat": len(content.encode())}.get(kind, result)


def main(seed, *mountpoints):
    threading.excepthook = lambda crash: (sys.excepthook(*crash[:3]), os._exit(1))
    stop = threading.Event()
    for index, mountpoint in enumerate(mountpoints):
        for number in range(AGENTS_PER_MOUNT):
            agent = Agent(Path(mountpoint), f"m{index}", number, seed)
            threading.Thread(target=agent.work, args=(stop,)).start()
    sys.stdin.read()
    stop.set()


if __name__ == "__main__":
    main(*sys.argv[1:])
