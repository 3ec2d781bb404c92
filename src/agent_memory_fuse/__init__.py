"""One memory for many agents: as a Linux directory, a synced folder, or by tool call.

The command line and the names in `__all__` are public, as is the module `anthropic`. The other
modules are internal.
"""

import importlib

__version__ = "1.0.0"
PROGRAM = "agent-memory-fuse"

# Loaded on first use, since every command imports this module. __init__.pyi has their types.
_MODULES = {
    "connect": "cli.library",
    "Store": "api.store",
    "Memory": "api.store",
    "Entry": "api.records",
    "Version": "api.records",
    "Hit": "search.hits",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
