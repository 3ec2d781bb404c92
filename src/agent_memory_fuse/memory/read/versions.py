"""A file's history: the one walk through it, and the one wait for a version that shows late."""

from collections.abc import Awaitable, Callable, Iterator

import trio

from agent_memory_fuse.memory.clock import READ_BOUND, deadline
from agent_memory_fuse.memory.read.remote import Remote
from agent_memory_fuse.model.errors import Reason, StoreError
from agent_memory_fuse.model.items import Version, VersionPage, sha256
from agent_memory_fuse.model.store import Store

# Whether the versions that a listing has given so far will do.
Enough = Callable[[list[Version]], bool]

# Seconds to wait for history, which may show a write late.
PROGRAM_WAITS = 2.0  # a call in a mount, or a pass of a sync, is held up meanwhile
COMMAND_WAITS = 8.0
_FIRST_PAUSE = 0.25


def pauses(patience: float) -> Iterator[float]:
    """Between one look and the next. They double, and add up to `patience`."""
    waited = 0.0
    while waited < patience:
        yield (pause := min(max(waited, _FIRST_PAUSE), patience - waited))
        waited += pause


async def read_on(
    store: Store,
    page: VersionPage,
    enough: Enough,
    on_page: Callable[[int], Awaitable[None]] | None = None,
) -> tuple[list[Version], bool]:
    """The listing that begins with `page`, and whether it was read to its end."""
    versions = list(page.versions)
    while page.next_token and not enough(versions):
        if on_page:
            await on_page(len(page.versions))
        page = await store.list_versions(token=page.next_token)
        versions += page.versions
    return versions, not page.next_token


async def read_until(
    store: Store, item_id: str, wanted: Callable[[Version], bool]
) -> list[Version]:
    """An item's versions, as far as the page that has a `wanted` one."""
    checked = 0

    def enough(versions: list[Version]) -> bool:
        nonlocal checked
        new, checked = versions[checked:], len(versions)
        return any(map(wanted, new))

    return (await read_on(store, await store.list_versions(item_id=item_id), enough))[0]


async def past_content(remote: Remote, item_id: str, digest: str) -> bytes | None:
    """From the cache, or else from the item's history. None if neither has it."""
    if (cached := remote.cache.get(digest)) is not None:
        return cached
    if digest == sha256(b""):
        return b""
    try:
        with deadline(READ_BOUND):
            for pause in (0, *pauses(PROGRAM_WAITS)):
                await trio.sleep(pause)
                listed = await read_until(remote.store, item_id, lambda v: v.sha256 == digest)
                for version in (v for v in listed if v.sha256 == digest):
                    if (content := await remote.store.version_content(version)) is not None:
                        remote.cache.offer(digest, content)
                        return content
    except StoreError as error:
        # The answers for a file that has no history, and for a credential that may not read it.
        if error.reason not in (Reason.VALIDATION_FAILED, Reason.AUTH_REJECTED):
            raise
    return None
