"""Which page of a folder's listing held each file, so that one page can be asked for again. No I/O.

A listing can't begin at a name. Without these, a few files that expire far into a large folder
would cost a request each, or every page before theirs.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from cachetools import TTLCache

_MOST_LISTINGS = 256
_KEPT_FOR = 30.0  # since the last page of that listing came


class Bookmark(NamedTuple):
    folder: str
    with_content: bool
    token: str | None


class Bookmarks:
    def __init__(self, now: Callable[[], float]) -> None:
        self._listings = TTLCache[tuple[str, bool], dict[str, Bookmark]](
            _MOST_LISTINGS, _KEPT_FOR, now
        )

    def by_path(self, folder: str, *, with_content: bool) -> dict[str, Bookmark]:
        return self._listings.get((folder, with_content), {})

    def note(self, page: Bookmark, held: Iterable[str]) -> None:
        known = self.by_path(page.folder, with_content=page.with_content)
        known.update(dict.fromkeys(held, page))
        self._listings[page.folder, page.with_content] = known
