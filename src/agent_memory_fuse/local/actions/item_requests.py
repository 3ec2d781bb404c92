"""The fields that each item action takes, in each dialect. Any other field is refused."""

from typing import Literal

from msgspec import UNSET, UnsetType

from agent_memory_fuse.local.actions.stores import ToStore
from agent_memory_fuse.local.call import Body, Limit, Text, Time, WireScope
from agent_memory_fuse.model.items import Operation

ITEM_TYPE = "memoryfile"


class ToScope(ToStore):
    type: Literal["memoryfile"]
    scope: WireScope


class Viewing(ToScope):
    """The legacy dialect takes `view` too, since the vendor's guide mixes the two dialects."""

    view: Literal["basic", "full"] | UnsetType = UNSET

    @property
    def full(self) -> bool:
        return self.view == "full"


class Paged(Viewing):
    limit: Limit = 0
    next_token: Text = ""


class Precondition(Body):
    expected_version_id: Text


class LegacyListItems(Paged):
    path_prefix: Text = "/"


class ListItems(LegacyListItems):
    depth: Literal[0, 1] = 0


class LegacyGetItem(Viewing, kw_only=True):
    path: Text
    include_content: bool | UnsetType = UNSET

    @property
    def full(self) -> bool:
        return self.view != "basic" if self.include_content is UNSET else self.include_content


class GetItem(Viewing):
    path: Text = ""
    item_id: Text = ""


class AddItem(Viewing, kw_only=True):
    path: Text
    content: str
    session_id: Text = ""


class Update(Viewing):
    content: str | UnsetType = UNSET
    overwrite: bool = False
    session_id: Text = ""


class LegacyUpdateItem(Update, kw_only=True):
    path: Text
    new_path: Text = ""
    expected_sha256: Text = ""


class UpdateItem(Update, kw_only=True):
    item_id: Text
    path: Text = ""  # the destination
    precondition: Precondition | UnsetType = UNSET


class LegacyDeleteItem(ToScope):
    path: Text
    expected_sha256: Text = ""
    session_id: Text = ""


class DeleteItem(ToScope):
    path: Text = ""
    item_id: Text = ""
    precondition: Precondition | UnsetType = UNSET
    session_id: Text = ""


class LegacyListVersions(Paged, kw_only=True):
    item_id: Text
    operation: Operation | UnsetType = UNSET


class ListVersions(Paged):
    item_id: Text = ""
    operation: Operation | UnsetType = UNSET
    session_id: Text = ""
    created_at_gte: Time | UnsetType = UNSET
    created_at_lte: Time | UnsetType = UNSET


class GetVersion(Viewing, kw_only=True):
    version_id: Text


class LegacyGetVersion(GetVersion, kw_only=True):
    item_id: Text
    version_seq: int

    @property
    def full(self) -> bool:
        return self.view != "basic"


class RedactVersion(ToScope):
    version_id: Text
    session_id: Text = ""
    more_follow: bool = False  # our own: the database need not be rewritten yet


class LegacyRedactVersion(RedactVersion, kw_only=True):
    item_id: Text
    version_seq: int
