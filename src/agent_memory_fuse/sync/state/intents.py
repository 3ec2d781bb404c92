"""Changes that are recorded before they are made, so that a later pass can learn their outcome.

They are stored, as JSON: see `state`.
"""

import msgspec

from agent_memory_fuse.model.items import Item
from agent_memory_fuse.sync.plan.sides import Record


class _Intent(msgspec.Struct, frozen=True, tag=str.lower):
    path: str  # of the record that it will change

    @property
    def paths(self) -> tuple[str, ...]:
        """All that it touches. The last is where it leads."""
        return (self.path,)


class Save(_Intent, frozen=True):
    """A text is sent. Once it has landed, the scope accounts for the local text `own_sha256`."""

    sha256: str
    own_sha256: str  # the same, unless it is a merge
    base: Item | None  # what the scope had at `path`
    copy: str | None  # in a conflict, the new path that it is sent to
    session: str
    sent_at: float  # in seconds since the epoch

    @property
    def paths(self) -> tuple[str, ...]:
        return (self.path, self.copy) if self.copy else (self.path,)


class Rename(_Intent, frozen=True):
    to: str
    item_id: str | None  # None for a rename in the folder

    @property
    def paths(self) -> tuple[str, ...]:
        return self.path, self.to


class Delete(_Intent, frozen=True):
    """In the scope."""

    item_id: str


class Swap(_Intent, frozen=True):
    """A file in the folder is created, replaced or removed, by way of the staging folder."""

    name: str  # there
    old_sha256: str | None
    new: Record | None


Intent = Save | Rename | Delete | Swap
