"""The bytes of a version that the service has since replaced."""

import trio

from agent_memory_fuse.memory.clock import READ_BOUND, deadline
from agent_memory_fuse.memory.read.remote import Remote
from agent_memory_fuse.model.errors import Reason, StoreError
from agent_memory_fuse.model.items import sha256

_MOST_PAGES = 10
_PAUSES_FOR_HISTORY = (0, 0.5, 1.5)  # it may show a write late


async def past_content(remote: Remote, item_id: str, digest: str) -> bytes | None:
    """From the cache, or else from the item's history. None if neither has it."""
    if (cached := remote.cache.get(digest)) is not None:
        return cached
    if digest == sha256(b""):
        return b""
    try:
        with deadline(READ_BOUND):
            for pause in _PAUSES_FOR_HISTORY:
                await trio.sleep(pause)
                if (content := await _from_history(remote, item_id, digest)) is not None:
                    return content
    except StoreError as error:
        if error.reason is not Reason.VALIDATION_FAILED:  # the answer for files with no history
            raise
    return None


async def _from_history(remote: Remote, item_id: str, digest: str) -> bytes | None:
    token = None
    for _ in range(_MOST_PAGES):
        page = await remote.store.list_versions(item_id=item_id, token=token)
        for version in page.versions:
            if version.sha256 == digest:
                content = await remote.store.version_content(version)
                if content is not None:
                    remote.cache.offer(digest, content)
                    return content
        if (token := page.next_token) is None:
            break
    return None
