"""Ending a pass at its Nth step, as SIGKILL would: nothing more reaches the disk or the service.

A step is the moment before or after a request, a commit of the state, or a change to the folder.
"""

from contextlib import contextmanager
from contextvars import ContextVar

import trio

from agent_memory_fuse.sync.scan import syscalls
from agent_memory_fuse.sync.scan.folder import Folder
from agent_memory_fuse.sync.state.database import State

_LASTING = {
    State: ["commit"],
    Folder: ["create", "remove_staging", "remove_empty_folders_above"],
    syscalls: ["rename", "rename_to_free_name", "replace_and_keep"],
}
_life = ContextVar("life", default=None)


class Killed(BaseException):
    pass


class Life:
    def __init__(self, steps):
        self.steps_left = steps
        self.scope = trio.CancelScope()

    @property
    def was_killed(self):
        return self.scope.cancel_called

    def ends_here(self):
        self.steps_left -= 1
        if self.steps_left < 0:
            self.scope.cancel()
        return self.was_killed


@contextmanager
def killed_after(steps):
    life = Life(steps)
    token = _life.set(life)
    try:
        with life.scope:
            yield life
    except* Killed:
        pass
    finally:
        _life.reset(token)


def is_mortal():
    """Whether the caller runs within `killed_after`."""
    return _life.get() is not None


def count_disk_steps(monkeypatch):
    def counted(function):
        def call(*args, **options):
            life = _life.get()
            if life and life.ends_here():
                raise Killed
            function(*args, **options)
            if life and life.ends_here():
                raise Killed

        return call

    for owner, names in _LASTING.items():
        for name in names:
            monkeypatch.setattr(owner, name, counted(getattr(owner, name)))


def counting_steps(fault):
    async def step():
        if (life := _life.get()) and life.ends_here():
            await trio.sleep_forever()

    async def counted(exchange):
        await step()
        response = await fault(exchange)
        await step()
        return response

    return counted
