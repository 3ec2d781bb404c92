"""Recovery copies made by hand."""

from datetime import UTC, datetime

import msgspec

from agent_memory_fuse.model.changes import Base, Write, WriteKind
from agent_memory_fuse.model.origin import Origin
from agent_memory_fuse.recovery.record import Copy

ORIGIN = Origin("service", "store", "scope")


def keep(folder, path, content, *, base=None, append=False, origin=ORIGIN, **fields):
    """Keep a copy that was based on the text `base`. `fields` go into its record as they are."""
    kind = WriteKind.APPEND if append else WriteKind.REPLACE
    write = Write(path, content, kind, expected=Base(None) if base is None else Base.of(base))
    copy = Copy.of(write, "a cause", datetime.now(UTC), origin, "session")
    copy = msgspec.structs.replace(copy, **fields)
    folder.keep(copy, content, base)
    return copy


def keep_in_format_1(folder, path, content, *, store, scope, **fields):
    """It knows no service, so it belongs to whichever has that store and scope."""
    origin = Origin(None, store, scope)
    return keep(folder, path, content, origin=origin, format=1, has_base=False, **fields)
