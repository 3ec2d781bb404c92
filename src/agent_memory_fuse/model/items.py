"""Files and their versions, as the service describes them."""

import hashlib
from datetime import datetime
from enum import StrEnum

import msgspec

# How many items one page of a listing can bring with their content.
FULL_PAGE_SIZE = 20
# The service's usual limits. A deployment may set others.
MAX_FILES = 2000
MAX_FILE_SIZE = 100 * 1024


class Dialect(StrEnum):
    CURRENT = "current"
    LEGACY = "legacy"

    @property
    def max_path_bytes(self) -> int:
        return 1024 if self is Dialect.CURRENT else 800

    @property
    def page_size(self) -> int:
        """How many items one page of a listing can bring without their content."""
        return 100 if self is Dialect.CURRENT else 500


def sha256(content: bytes | bytearray) -> str:
    return hashlib.sha256(content).hexdigest()


class Item(msgspec.Struct, frozen=True, gc=False):
    """One file at one version. `content` is None unless it was asked for.

    A listing may leave out `seq`, `version_id` and `updated_ns`, so two descriptions of one
    version can differ. `id`, `path` and `sha256` are always there to compare.
    """

    id: str
    path: str
    sha256: str
    size: int
    seq: int | None  # grows with each version, by any amount
    version_id: str | None  # never in the legacy dialect
    updated_ns: int | None  # on the service's clock, which may give only whole seconds
    content: bytes | None = None


class Page(msgspec.Struct, frozen=True):
    """Part of a listing. It may be short or empty and still have a `next_token`.

    A `shallow` page has only the folder's own files, and its subfolders in `folders`.
    Any other has files from every depth, and no `folders`.
    """

    items: list[Item]
    folders: list[str]
    shallow: bool
    next_token: str | None
    read_only: bool = False


class Operation(StrEnum):
    CREATED = "created"
    MODIFIED = "modified"  # a rename too
    DELETED = "deleted"


class Version(msgspec.Struct, frozen=True):
    """One step in a file's history.

    A redacted version has no path, hash or size, and a deletion may have none.
    """

    id: str
    item_id: str
    operation: Operation
    created_at: datetime
    author: str | None
    path: str | None
    sha256: str | None
    size: int | None
    seq: int | None = None  # legacy only; grows by any amount
    redacted: bool = False


class VersionPage(msgspec.Struct, frozen=True):
    versions: list[Version]
    next_token: str | None
    contents: dict[str, bytes] = {}  # by version id, where they were asked for and given
