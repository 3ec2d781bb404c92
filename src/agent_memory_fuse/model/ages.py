"""Times given as an age, such as `2m`, which are counted on the service's clock."""

from datetime import UTC, datetime
from typing import overload

import msgspec

from agent_memory_fuse.model.store import Store


class Age(msgspec.Struct, frozen=True):
    """Fixed when it is typed, so that the time that connecting takes doesn't move it."""

    on_our_clock: datetime


When = datetime | Age


@overload
async def service_time(when: When, store: Store) -> datetime: ...
@overload
async def service_time(when: None, store: Store) -> None: ...
async def service_time(when: When | None, store: Store) -> datetime | None:
    if not isinstance(when, Age):
        return when
    return when.on_our_clock + (await store.now() - datetime.now(UTC))
