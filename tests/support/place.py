"""One test's folder in a mount that other tests use before and after it."""

import os
import shlex
import sys
from contextlib import contextmanager

import pytest

# Every call asks the service, so that another writer's change shows with no waiting.
NO_CACHES = tuple(f"--{kind}-ttl=0" for kind in ("content", "negative", "metadata", "directory"))
# Every open asks, while the kernel holds on to names and sizes for as long as it may.
LONG_KERNEL_CACHES = ("--content-ttl=0", "--negative-ttl=0", "--metadata-ttl=1h")


@contextmanager
def fails_with(number):
    with pytest.raises(OSError) as raised:
        yield
    assert raised.value.errno == number, f"{raised.value}, not {os.strerror(number)}"


@contextmanager
def opened(path, flags):
    """A descriptor. Start no program while it has unflushed bytes: the child's close flushes."""
    descriptor = os.open(path, flags)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


class Place:
    """Names are relative to the folder. `place / name` is the path in the mount."""

    def __init__(self, service, mount, name):
        self.service = service
        self.mount = mount
        self.path = mount.path / name
        self.prefix = f"/{name}/"
        self._log_start = len(mount.log)
        self._events_start = len(mount.events())
        self.path.mkdir()

    def __truediv__(self, name):
        return self.path / name

    def sh(self, script, **how):
        """Run bash in the folder, up to the first command that fails."""
        return self.mount.sh(f"set -e -o pipefail; cd {self.path.name}\n{script}", **how)

    def python(self, program, **how):
        return self.sh(shlex.join([sys.executable, "-ISc", program]), **how)

    def write(self, contents):
        """Write text files through the mount."""
        for name, text in contents.items():
            (self / name).parent.mkdir(parents=True, exist_ok=True)
            (self / name).write_text(text)

    def put(self, contents):
        """Store files as another writer."""
        self.service.files.put_all({self.prefix + name: data for name, data in contents.items()})

    def stored(self):
        """What the service holds, by stored name."""
        files = self.service.files.all().items()
        return {self._name(path): data for path, data in files if path.startswith(self.prefix)}

    def history(self):
        """(operation, stored name) of each version, oldest first."""
        versions = [v for v in self.service.files.history() if v.path.startswith(self.prefix)]
        return [(version.operation, self._name(version.path)) for version in versions]

    def versions(self, name):
        return self.service.files.contents(self.prefix + name)

    def recovered(self):
        copies = self.mount.recovered()
        return [(self._name(path), data) for path, data in copies if path.startswith(self.prefix)]

    @property
    def log(self):
        return self.mount.log[self._log_start :]

    def events(self):
        return self.mount.events()[self._events_start :]

    def _name(self, path):
        return path.removeprefix(self.prefix)
