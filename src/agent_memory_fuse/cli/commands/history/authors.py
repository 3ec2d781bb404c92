"""Which author `--session` selects. Another client may have written under any name at all."""

import re

from agent_memory_fuse.app.ops.context import Sender
from agent_memory_fuse.app.ops.history import ReadLog
from agent_memory_fuse.cli.commands.calls import call_with_progress
from agent_memory_fuse.model import paths

_ESCAPE = re.compile(r"\\(?:[tnr]|x[0-9a-f]{2}|u20[0-9a-f]{2})")  # those that `printable` writes


def author_meant(send: Sender, typed: str) -> str:
    """The name as typed or as `history` shows it, if it has written. Else as a mount trims it."""
    unescaped = _ESCAPE.sub(lambda escape: escape[0].encode().decode("unicode_escape"), typed)
    if unescaped != typed or typed != typed.strip():
        for name in dict.fromkeys([typed, unescaped]):
            if call_with_progress(send, ReadLog(paths.ROOT, name, None, 1)).versions:
                return name
    return typed.strip()
