"""Folders that sync with an in-process service, in virtual time."""

import os
import time
from contextlib import asynccontextmanager, closing

from agent_memory_fuse.app.runtime.sync import open_link
from agent_memory_fuse.memory.settings import Settings
from agent_memory_fuse.model.scope import Scope
from agent_memory_fuse.sync.plan.steps import Direction, Wishes
from agent_memory_fuse.sync.scan.folder import CLOCK_TICK, MARKER, Folder
from agent_memory_fuse.sync.state.marker import Target
from agent_memory_fuse.sync.syncer import Syncer


def read(file):
    time.sleep(CLOCK_TICK)  # atime follows the real clock
    file.read_text()
    time.sleep(CLOCK_TICK)


def read_unnoticed(path):
    """To sync, a file's atime tells what its writer has seen."""
    with open(os.open(path, os.O_RDONLY | os.O_NOATIME), "rb") as file:
        return file.read()


def files_in(top):
    """Every regular file's content by its relative path, less sync's own."""
    found = (path for path in top.rglob("*") if path.is_file() and not path.is_symlink())
    files = {str(path.relative_to(top)): read_unnoticed(path) for path in found}
    return {name: content for name, content in files.items() if MARKER[1:] not in name}


def write_files(top, contents):
    for name, content in contents.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_bytes(content.encode() if isinstance(content, str) else content)


def changes(report):
    return sorted(" ".join((step.action, *step.paths)) for step in report.changes)


def problems(report):
    return {problem.path: str(problem.reason) for problem in report.problems}


class Synced:
    """A folder and its state. Each `sync` stands for one process, with a session of its own."""

    def __init__(self, service, home):
        self.service = service
        self.path = home / "folder"
        self.state_dir = home / "state"
        self.store = service.store
        self.settings = Settings(mutation_timeout=120)  # a write may meet several replies of 30 s
        self._name = home.name
        self._runs = 0
        self.path.mkdir(parents=True)

    def __truediv__(self, name):
        return self.path / name

    def write(self, contents):
        """As a writer who has read each file just before, however coarse the disk's clock is."""
        for name, content in contents.items():
            is_new = not (self / name).exists()
            write_files(self.path, {name: content})
            if not is_new:
                os.utime(self / name, ns=((now := time.time_ns()) - 1, now))

    def files(self):
        return files_in(self.path)

    def rename(self, name, new_name):
        (self / new_name).parent.mkdir(parents=True, exist_ok=True)
        os.rename(self / name, self / new_name)

    @asynccontextmanager
    async def syncer(self):
        self._runs += 1
        session, scope = f"{self._name}-{self._runs}", Scope()
        target = Target(self.service.endpoint, self.service.instance, self.store, str(scope))
        names = self.store, scope, session
        with closing(Folder(self.path, self.settings.max_file_size)) as folder:
            async with (
                self.service.connect(session=session, store=self.store) as connection,
                open_link(connection.store, names, self.settings, self.state_dir) as link,
            ):
                yield Syncer(link, folder, target, self.state_dir)

    async def sync(self, direction="both", *, code=0, **wishes):
        """One pass, whose exit code must be `code` unless that is None."""
        async with self.syncer() as syncer:
            report = await syncer.sync(Wishes(direction=Direction(direction), **wishes))
        assert code in (None, report.exit_code), report
        return report

    async def start_with(self, contents):
        """Have both sides agree on these files."""
        self.write(contents)
        await self.sync()
        self.service.log.clear()
