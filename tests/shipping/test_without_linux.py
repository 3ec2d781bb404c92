"""All but mounting works when what only Linux has is taken away. No other system is run here."""

import sys

import pytest

from tests.support.mounts import environment, run

# trio comes first, since it chooses its own way for each system.
WITHOUT_LINUX = """
import ctypes, errno, fcntl, os, re, select, signal, socket, sys, time, trio

for module, names in {
    socket: "SO_(PEERCRED|PASSCRED|DOMAIN|PROTOCOL)|TCP_(KEEP.*|USER_TIMEOUT|CORK|QUICKACK)"
    "|SOCK_(CLOEXEC|NONBLOCK)|SCM_CREDENTIALS",
    os: "O_(PATH|TMPFILE|NOATIME|DIRECT)|.*xattr|waitid|fdatasync|pipe2|(event|mem|pid)fd.*"
    "|posix_fa.*|sched_.*affinity|[gs]etres[ug]id|copy_file_range|splice|getrandom",
    fcntl: "F_(SETSIG|[GS]ETLEASE|[GS]ETPIPE_SZ|OFD_.*)",
    signal: "SIG(RT.*|PWR)|sigwaitinfo|sigtimedwait|pidfd_send_signal",
    errno: "E(REMOTEIO|BADFD|NOKEY|KEY.*|UCLEAN|NOMEDIUM|NONET|COMM)",
    time: "CLOCK_(BOOTTIME|TAI)",
}.items():
    for name in filter(re.compile(names).fullmatch, dir(module)):
        delattr(module, name)
trio.lowlevel.open_process.__globals__["can_try_pidfd_open"] = False
sys.modules["pyfuse3"] = None
ctypes.CDLL = lambda *arguments, **options: None  # no renameat2


def hide_proc(event, arguments):
    if event == "open" and str(arguments[0]).startswith("/proc/"):
        raise FileNotFoundError(errno.ENOENT, "no /proc")


sys.addaudithook(hide_proc)
"""
COMMAND = WITHOUT_LINUX + "import agent_memory_fuse.__main__"

IMPORT_ALL = """
import importlib, pkgutil, agent_memory_fuse as top

for found in pkgutil.walk_packages(top.__path__, "agent_memory_fuse."):
    try:
        found.name.endswith("__main__") or importlib.import_module(found.name)
    except ModuleNotFoundError as error:
        assert error.name == "pyfuse3", error
    else:
        print(found.name)
"""


@pytest.fixture
def cli(tmp_path):
    def cli(*arguments, env=None, **how):
        return run([sys.executable, "-c", COMMAND, *arguments], environment(tmp_path, env), **how)

    return cli


def test_every_module_imports_unless_it_needs_pyfuse3(tmp_path):
    imported = run([sys.executable, "-c", WITHOUT_LINUX + IMPORT_ALL], environment(tmp_path)).stdout
    assert "agent_memory_fuse.control.client\n" in imported


def test_sync_and_the_history_commands_work(cli, service, tmp_path):
    folder = tmp_path / "notes"
    service.files.put("/a.md", "one\n")
    child = ["--", "sh", "-c", 'echo two >> "$0"/a.md', folder]
    cli("run", "--sync", *service.flags, "--session", "second", folder, *child, env=service.env)
    assert service.files.get("/a.md") == b"one\ntwo\n"

    assert "second" in cli("history", *service.flags, "/a.md", env=service.env).stdout
    assert "+two" in cli("diff", *service.flags, "/a.md", env=service.env).stdout
    cli("undo", *service.flags, "--session", "second", "--yes", env=service.env)
    cli("sync", *service.flags, folder, env=service.env)
    assert (folder / "a.md").read_text() == "one\n"


def test_run_syncs_a_folder_for_each_profile(cli, tmp_path):
    settings = tmp_path / "settings.toml"
    settings.write_text(
        "".join(
            f'[profiles.{name}]\nscope = "a#b#c#{name}"\nmountpoint = "{tmp_path / name}"\n'
            for name in ("one", "two")
        )
    )
    flags = ["--config", settings, "--local", "--sync", "--profile", "one", "--profile", "two"]
    cli("run", *flags, "--", "sh", "-c", "exit 7", code=7)


def test_mount_points_to_sync(cli, tmp_path):
    (tmp_path / "memory").mkdir()
    assert "`run --sync`" in cli("mount", "--local", tmp_path / "memory", code=4).stderr
