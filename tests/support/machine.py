"""A mount namespace that spares the machine, for tests that act as other users."""

import pwd
import shlex
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import agent_memory_fuse
from agent_memory_fuse.control.mount_table import FILESYSTEM_TYPE
from tests.support.mounts import PROGRAM, environment, run

OWNER, STRANGER = "nobody", "daemon"
_UNMOUNT_ALL = f"umount --all --lazy --no-canonicalize --types {FILESYSTEM_TYPE} || true"


class Machine:
    """A private view of this machine, in which every user can open /dev/fuse and run PROGRAM."""

    def __init__(self, folder, holder):
        self.folder = folder
        self.memory = folder / "home/memory"
        self.env = environment(folder / "home")
        self._enter = ["nsenter", "--target", holder.pid, "--mount", "--root", "--wd"]
        owner = pwd.getpwnam(OWNER)
        self.sh(
            f"""
            # These copies would keep other tests' mounts alive.
            {_UNMOUNT_ALL}
            mount -t tmpfs -o mode=755 none .
            cd "$PWD"
            mknod -m 666 fuse c 10 229
            mount --bind fuse /dev/fuse
            install -m 644 /dev/null fuse.conf
            mount --bind fuse.conf /etc/fuse.conf
            install -d -o {owner.pw_uid} home home/memory
            """
        )
        self._expose(sys.base_prefix, sys.prefix, Path(agent_memory_fuse.__file__).parents[1])

    def _expose(self, *folders):
        """Cover each private ancestor with an open one that holds only these folders."""
        folders = [Path(folder).resolve() for folder in folders]
        script = [f"mkdir {n}; mount --bind {quote(f)} {n}" for n, f in enumerate(folders)]
        private = {p for f in folders for p in f.parents if not p.stat().st_mode & 0o001}
        for path in sorted(private):
            script.append(f"mkdir -p {quote(path)}; mount -t tmpfs -o mode=755 none {quote(path)}")
        for number, folder in enumerate(folders):
            script.append(f"mkdir -p {quote(folder)}; mount --bind {number} {quote(folder)}")
        self.sh("\n".join(script))

    def prefix(self, user="root", *limits):
        account = pwd.getpwnam(user)
        ids = [f"--reuid={account.pw_uid}", f"--regid={account.pw_gid}", "--clear-groups"]
        return [*self._enter, "setpriv", *ids, *limits]

    def sh(self, script, user="root", **how):
        script = f"umask 022; cd {quote(self.folder)}\n{script}"
        return run([*self.prefix(user), "bash", "-ec", script], self.env, **how)

    def launch(self, mounts, service, user, *flags, limits=()):
        program = [*self.prefix(user, *limits), PROGRAM]
        homes = {name: self.env[name] for name in ("XDG_STATE_HOME", "XDG_DATA_HOME")}
        return mounts.launch(service, *flags, path=self.memory, program=program, env=homes)


def quote(path):
    return shlex.quote(str(path))


@contextmanager
def private_machine():
    hold = ["unshare", "--mount", "--propagation", "private", "sh", "-c", "echo ready; exec cat"]
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as folder,  # pytest's is closed to other users
        subprocess.Popen(hold, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder,
    ):
        assert holder.stdout.readline() == b"ready\n"
        machine = Machine(Path(folder), holder)
        try:
            yield machine
        finally:
            machine.sh(_UNMOUNT_ALL)  # which ends those that run in the background
