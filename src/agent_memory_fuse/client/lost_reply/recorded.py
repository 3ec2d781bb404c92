"""Settling a write from a record of it, which another process or session may have sent."""

import trio

from agent_memory_fuse.client.http.retry import Retry
from agent_memory_fuse.client.lost_reply.verdict import (
    HISTORY_LAG,
    Author,
    Effect,
    Inquiry,
    Verdict,
)
from agent_memory_fuse.client.reader import Reader
from agent_memory_fuse.model.errors import Reason, StoreError
from agent_memory_fuse.model.items import Item


async def has_landed(
    reader: Reader, change: Effect, session: str, *, age: float, longest_write: float
) -> bool | None:
    """Whether `session` has made `change`, first sent `age` seconds ago. None if nothing tells.

    Nothing is written. While its base is the newest version, a write may still be on its way.
    """
    began = trio.current_time() - max(age, 0)
    # A new Author, since this connection's own rules out the versions that it knows it has made.
    inquiry = Inquiry(reader, Author(session), change, Retry(), began)
    if change.base and not reader.detector.can_guard(change.base):  # it names no version
        live = await reader.get(change.base.path, with_content=False)
        return False if live and live.sha256 == change.base.sha256 else None
    is_recent = age < longest_write + HISTORY_LAG
    if is_recent:
        inquiry.note_copy_in_doubt()
    live = await inquiry.live_item()
    try:
        verdict = await inquiry.verdict(live)
        if verdict is Verdict.UNKNOWN and is_recent:
            await trio.sleep(HISTORY_LAG)
            verdict = await inquiry.verdict(await inquiry.live_item())
    except StoreError as error:
        if error.reason is not Reason.AUTH_REJECTED:
            raise
        return None  # Only history could tell, and it is denied.
    return None if verdict is Verdict.UNKNOWN else isinstance(verdict, Item)
