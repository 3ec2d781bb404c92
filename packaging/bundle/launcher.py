"""The bundle's entry point."""

import os

from setproctitle import getproctitle

from agent_memory_fuse.cli.main import main


def restore_environment() -> None:
    """Undo PyInstaller's changes, so that the programs we start don't load our libraries.

    The dynamic loader read the path when this process began, so our own imports still find them.
    """
    if (original := os.environ.pop("LD_LIBRARY_PATH_ORIG", None)) is None:
        os.environ.pop("LD_LIBRARY_PATH", None)
    else:
        os.environ["LD_LIBRARY_PATH"] = original
    for name in [name for name in os.environ if name.startswith("_PYI_")]:
        del os.environ[name]


if __name__ == "__main__":
    # Its first call finds the process's arguments by way of the environment, which must be intact
    # then. Otherwise --credential could stay in the process list.
    getproctitle()
    restore_environment()
    main()
