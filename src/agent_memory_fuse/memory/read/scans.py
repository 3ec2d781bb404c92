"""Telling a scan from its calls, and foreseeing what it will take next. No I/O.

A scan is any run of closely spaced calls. It may have several walkers, such as the threads of `rg`
or the searches of two agents. Callers can't always be told apart, so a walker is known by the
folder that it is in. Each goes through the tree in the order of our listings, as `grep -r` does,
or in reverse, as one with a stack does.
"""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import chain, islice
from typing import NamedTuple

from agent_memory_fuse.memory.clock import NEVER
from agent_memory_fuse.memory.read.index import Index, KnownFile
from agent_memory_fuse.memory.settings import Settings
from agent_memory_fuse.model import paths

_EVIDENCE = 4  # distinct files in one folder, or distinct folders listed
_EVIDENCE_OF_A_SEARCH = 2  # files, for a walker that has listed the folder and begins at one end
_FILES_AHEAD = 400
_FOLDERS_AHEAD = 24
_BYTES_AHEAD = 16 * 1024 * 1024
# In parts of an answer's lifetime:
_HORIZON = 0.3  # how far ahead of a walker to look. What is fetched sooner expires unread
_SLACK = 0.1  # how much later than foreseen a walker may come
_YOUNG = 0.5  # until then it is never renewed
_DECAY = 1 - 1 / 128  # at each step, of what earlier steps say about the pace
_LEFT_AFTER = 256  # steps in other folders
_CONVICTION = 2  # steps against its heading that turn a walker round


class Need(Enum):
    NAMES = auto()
    ATTRIBUTES = auto()
    CONTENT = auto()


@dataclass(slots=True, eq=False)
class Want:
    """What a walker is about to need of one folder. Times are the oldest answers that will do."""

    folder: str
    need: Need
    backward: bool
    files: list[KnownFile]  # all that it has yet to take there, in its order
    confirmed_since: list[float]  # for as many of those as it will take soon
    listed_since: float  # NEVER once it is in the folder


@dataclass(slots=True, eq=False)
class Walker:
    folder: str
    heading: int  # below 0 in reverse
    is_expected: bool  # a forecast of files had it come here
    last_step: int
    has_listed: bool = False
    position: str | None = None  # the file that it is at
    taken: set[str] = field(default_factory=set)
    evidence_needed: int = _EVIDENCE
    steps_foreseen: int = 0  # that it may take before the next forecast

    @property
    def backward(self) -> bool:
        return self.heading < 0


class _Expected(NamedTuple):
    """A walker is on its way to a folder."""

    heading: int
    need: Need
    since: float  # the oldest answer that will do when it arrives. NEVER if only a part was wanted


class Scan:
    def __init__(self, index: Index, settings: Settings) -> None:
        self._index = index
        self._settings = settings
        self.opens_files = False  # so a lookup is taken for the start of an open
        self.probes_names = False  # it looks for files that aren't there, such as .gitignore
        self.steps = 0
        self._root: str | None = None
        self._walkers: dict[str, Walker] = {}
        self._newest: Walker | None = None
        self._expected: dict[str, _Expected] = {}  # by folder
        self._listed: set[str] = set()  # since it last took a file
        self._files_taken = 0
        self._files_on_offer = 0  # in the folders where it took any
        # Decaying sums over the steps from file to file.
        self._weight = 1.0
        self._seconds = 0.0
        self._strides = 1.0  # steps by anyone, for one of the same walker

    def note_time(self, seconds: float) -> None:
        """It has spent that long on its own work, rather than wait for the service."""
        if self._files_taken:
            self._seconds += seconds

    def note_listing(self, folder: str) -> Walker:
        self.steps += 1
        self._listed.add(folder)
        self.opens_files &= len(self._listed) < 2 * _EVIDENCE
        walker = self._enter(folder)
        walker.has_listed = True
        return walker

    def note_file(self, path: str) -> Walker | None:
        """The walker that has moved to `path`, unless it was there already."""
        folder = paths.parent(path)
        walker = self._walkers.get(folder)
        if walker is None or self.steps - walker.last_step > _LEFT_AFTER:
            walker = self._enter(folder)
        if path == walker.position:
            return None
        self.steps += 1
        self._listed.clear()
        if walker.position is None:
            self._begin_files(walker, path)
        elif (path < walker.position) is not (walker.heading < 0):
            walker.heading = _turned(walker.heading)
            walker.steps_foreseen = 0
        else:
            walker.heading = -_CONVICTION if walker.heading < 0 else _CONVICTION
        self._weight = self._weight * _DECAY + 1
        self._seconds *= _DECAY
        self._strides = self._strides * _DECAY + self.steps - walker.last_step
        self._files_taken += path not in walker.taken
        walker.taken.add(path)
        walker.position, walker.last_step = path, self.steps
        walker.steps_foreseen -= 1
        return walker

    def walker_in(self, folder: str) -> Walker | None:
        return self._walkers.get(folder)

    def is_evident(self, walker: Walker) -> bool:
        """Whether `walker` has done enough to be read ahead of."""
        return len(walker.taken) >= walker.evidence_needed or self._goes_beyond(walker)

    def forecast(self, walker: Walker, now: float) -> Iterator[Want]:
        """What an evident walker will need next, nearest first."""
        settings, ttl = self._settings, self._settings.file_stat_ttl
        need = Need.CONTENT if self.opens_files else Need.ATTRIBUTES
        if not ttl or (walker.position is None and not walker.is_expected):
            need = Need.NAMES  # with no TTL, nothing fetched now could answer for a file later
        walkers = self._strides / self._weight
        pace = max(self._seconds / self._weight * walkers, ttl * _HORIZON / _FILES_AHEAD)
        room = max(2, round(ttl * _HORIZON / pace)) if ttl else 0
        byte_room = min(_BYTES_AHEAD, settings.cache_size / 4) / walkers
        goes_beyond = self._goes_beyond(walker)
        # Until it goes beyond its folder, any step may show that it will.
        walker.steps_foreseen = room // 4 if goes_beyond else min(room // 4, _EVIDENCE)
        listing_ttl = settings.folder_stat_ttl
        if self.probes_names:
            listing_ttl = min(listing_ttl, settings.negative_ttl or listing_ttl)
        listed_since = now - listing_ttl * (1 - _HORIZON) if listing_ttl else NEVER
        since, latest = now - ttl * (1 - _SLACK), now - ttl * _YOUNG
        for folder in chain([walker.folder], self._route(walker) if goes_beyond else ()):
            files = [] if need is Need.NAMES else self._files_left(walker, folder)
            soon = min(room, len(files))
            if need is Need.CONTENT:
                soon, byte_room = _fitting(files[:soon], byte_room)
            is_here = folder == walker.folder
            if is_here or not self._was_foreseen(folder, need, since - ttl * _SLACK / 2):
                times = [min(since + pace * place, latest) for place in range(soon)]
                listed = NEVER if is_here else listed_since
                yield Want(folder, need, walker.backward, files, times, listed)
                if not is_here:
                    whole_since = since if soon == len(files) else NEVER
                    self._expected[folder] = _Expected(walker.heading, need, whole_since)
            since += pace * soon
            room -= soon
            if soon < len(files):
                return

    @property
    def _is_thorough(self) -> bool:
        """Whether it takes most of each folder, and so will want the next ones too."""
        return self._files_taken >= max(2 * _EVIDENCE, self._files_on_offer / 4)

    def _goes_beyond(self, walker: Walker) -> bool:
        if walker.position is None:
            return walker.is_expected or len(self._listed) >= _EVIDENCE
        evidence_needed = min(walker.evidence_needed, len(self._index.records_in(walker.folder)))
        return self._is_thorough and (walker.is_expected or len(walker.taken) >= evidence_needed)

    def _was_foreseen(self, folder: str, need: Need, since: float) -> bool:
        """Whether an earlier forecast has asked as much of it."""
        expected = self._expected.get(folder)
        return expected is not None and expected.need is need and expected.since >= since

    def _enter(self, folder: str) -> Walker:
        expected = self._expected.pop(folder, None)
        heading = expected.heading if expected else self._heading_to(folder)
        is_expected = expected is not None and expected.need is not Need.NAMES
        walker = Walker(folder, heading, is_expected, self.steps)
        self._newest = self._walkers[folder] = walker
        self._root = self._root or folder
        while not paths.is_within(folder, self._root):
            self._root = paths.parent(self._root)
        return walker

    def _heading_to(self, folder: str) -> int:
        """A guess, from the folder that was entered before."""
        before = self._newest
        if before is None:
            return 1
        if paths.is_within(folder, before.folder):
            return before.heading
        return 1 if folder.split("/") > before.folder.split("/") else -1

    def _begin_files(self, walker: Walker, path: str) -> None:
        """The end at which it begins tells its heading."""
        files = self._index.records_in(walker.folder)
        self._files_on_offer += len(files)
        was_backward = walker.backward
        if len(files) > 1 and path in (files[0].item.path, files[-1].item.path):
            walker.heading = _CONVICTION if path == files[0].item.path else -_CONVICTION
            if walker.has_listed:
                walker.evidence_needed = _EVIDENCE_OF_A_SEARCH
        if walker.backward is not was_backward:
            walker.steps_foreseen = 0

    def _route(self, walker: Walker) -> Iterator[str]:
        """The folders that come after its own. In reverse, subfolders come before files."""
        index, folder, backward = self._index, walker.folder, walker.backward
        has_subfolders_left = not backward or walker.position is None
        below = islice(index.walk(folder, backward=backward), 1, None)
        beyond = index.walk_on(folder, self._root or folder, backward=backward)
        return islice(chain(below if has_subfolders_left else (), beyond), _FOLDERS_AHEAD)

    def _files_left(self, walker: Walker, folder: str) -> list[KnownFile]:
        files = self._index.records_in(folder)
        if folder != walker.folder or walker.position is None:
            return files[::-1] if walker.backward else files
        place = bisect_left(files, walker.position, key=lambda record: record.item.path)
        return files[place::-1] if walker.backward else files[place:]


def _turned(heading: int) -> int:
    """After a step against it. One is not enough, since threads overtake each other."""
    step = 1 if heading < 0 else -1
    return heading + step or step


def _fitting(files: list[KnownFile], room: float) -> tuple[int, float]:
    """How many of them fit in that many bytes, and the room that is left."""
    for count, record in enumerate(files):
        if record.item.size > room:
            return count, room
        room -= record.item.size
    return len(files), room
