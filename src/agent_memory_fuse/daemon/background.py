"""`mount --daemon`: the mount runs in a child, which leaves its caller once it is ready.

Until then the child is in the caller's session, with its stdin and its Ctrl-C, and the parent
passes on all that it says, so that a failure looks as it does in the foreground.
"""

import os
import signal
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from agent_memory_fuse.app.runtime.lifetime import SIGNALLED, Lifetime
from agent_memory_fuse.model.errors import ConfigError

_LONGEST_NAME = 200


def default_log_file(state_dir: Path, mountpoint: str) -> Path:
    name = os.fsencode(mountpoint).strip(b"/").replace(b"/", b"-")[-_LONGEST_NAME:]
    return state_dir / "logs" / f"{os.fsdecode(name)}.log"


def run(mount: Callable[[Lifetime], int], log_file: Path, *, keep_folder: bool) -> int:
    """Returns in both processes, with the exit code. Call it before any thread starts."""
    _occupy_standard_descriptors()
    log = _open_log(log_file)
    (heard, said), (news, ready) = os.pipe(), os.pipe()
    if pid := os.fork():
        os.close(said)
        os.close(ready)
        return _await_ready(pid, heard, news, log)
    os.close(heard)
    os.close(news)
    os.dup2(said, 2)
    os.close(said)
    return mount(_Detaching(log, ready, keep_folder=keep_folder))


class _Detaching(Lifetime):
    def __init__(self, log: int, ready: int, *, keep_folder: bool) -> None:
        super().__init__()
        self._log = log
        self._ready = ready
        self._keep_folder = keep_folder
        self._inherited = _inherited_descriptors()

    async def run(self) -> None:
        os.setsid()
        if not self._keep_folder:
            os.chdir("/")
        # Whoever waits for a pipe to close, or for a lock, would wait as long as the mount lasts.
        with open(os.devnull, "r+b") as nothing:
            for descriptor in self._inherited - {2}:
                os.dup2(nothing.fileno(), descriptor)
        with suppress(BrokenPipeError):
            os.write(self._ready, b"!")
        os.dup2(self._log, 2)
        await super().run()


def _await_ready(pid: int, heard: int, news: int, log: int) -> int:
    received = [0]

    def pass_on(number: int, frame: object) -> None:
        received.append(number)
        with suppress(ProcessLookupError):
            os.kill(pid, number)

    for number in Lifetime().signals:
        signal.signal(number, pass_on)
    while text := os.read(heard, 65536):
        for descriptor in (log, 2):
            with suppress(OSError):
                os.write(descriptor, text)
    if os.read(news, 1) and not received[-1]:
        return 0
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    # A mount that is stopped exits with 0, which here would say that it is ready.
    return code if code > 0 else SIGNALLED + (-code or received[-1] or signal.SIGTERM)


def _open_log(path: Path) -> int:
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        return os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOCTTY, 0o600)
    except OSError as error:
        raise ConfigError(f"can't write the log {path}: {error.strerror}; see --log-file") from None


def _occupy_standard_descriptors() -> None:
    """If the caller closed one, a pipe of ours would take its number."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


def _inherited_descriptors() -> set[int]:
    found = set()
    for descriptor in (int(link.name) for link in Path("/proc/self/fd").glob("*")):
        with suppress(OSError):  # the listing's own is closed by now
            if os.get_inheritable(descriptor):  # as none is that Python opened
                found.add(descriptor)
    return found
