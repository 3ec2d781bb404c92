"""What the service's history shows to have happened. It is read once, and no text is kept."""

import math
import re
from bisect import bisect_right
from collections import Counter, defaultdict
from typing import NamedTuple

from agent_memory_fuse.model.paths import SUFFIX
from tests.storm.journal import Version, digest, tokens_in

_PROJECT = re.compile(r"^(projects-\w+)/\d+/")


def read_history(service):
    """Without temporary files, which are rightly stored when their rename is held up."""
    for row, content in service.files.each_version():
        if ".tmp" not in row.path:
            path = row.path[1:].removesuffix(SUFFIX)
            yield Version(row.item_id, path, content, row.session, row.created_at / 1e6)


def place_of(path):
    """A file's name, however often its folder has moved."""
    return _PROJECT.sub(r"\1/*/", path)


class Step(NamedTuple):
    """A version, as a change from the one before it."""

    version: Version
    old_path: str | None  # None for a new item
    tokens: list
    gained: list
    dropped: list


class Effects:
    def __init__(self):
        self._timelines = defaultdict(list)  # by path: (since when, digest or None, author)
        self._live = {}  # by item: its path and tokens

    @property
    def file_count(self):
        return len(self._live)

    def add(self, version):
        old_path, before = self._live.pop(version.item, (None, []))
        after, held = [], None
        if version.content is not None:
            after, held = list(tokens_in(version.content)), digest(version.content)
            self._live[version.item] = version.path, after
        if old_path not in (None, version.path):
            self._timelines[old_path].append((version.time, None, version.author))
        self._timelines[version.path].append((version.time, held, version.author))
        old, new = Counter(before), Counter(after)
        return Step(version, old_path, after, [*(new - old).elements()], [*(old - new).elements()])

    def held(self, path, began=-math.inf, ended=math.inf):
        """The digests that `path` had between those times. None stands for no file."""
        line = self._timelines.get(path, [])
        first, last = (bisect_right(line, time, key=lambda at: at[0]) for time in (began, ended))
        return {held for _, held, _ in line[max(0, first - 1) : last]} | (
            set() if first else {None}
        )

    def times_given(self, path, text, since):
        """When `path` came to hold the digest `text`, of the versions that lasted until `since`."""
        line = self._timelines.get(path, [])
        first = max(0, bisect_right(line, since, key=lambda at: at[0]) - 1)
        return [time for time, held, _ in line[first:] if held == text]

    def project_files(self):
        """By folder: the path of each file that it ever held, with its timeline."""
        folders = defaultdict(list)
        for path, line in self._timelines.items():
            if _PROJECT.match(path):
                folders[path.rpartition("/")[0]].append((path, line))
        return folders
