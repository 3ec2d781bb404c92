"""Compares what the agents were told with the service's history."""

import math
from collections import Counter, defaultdict
from typing import NamedTuple

from agent_memory_fuse.memory.settings import Settings
from tests.storm.agents import CUT, RACES, digest

WRITES = {"append", "overwrite", "save", "create"}
CHANGES = WRITES | {"rename", "unlink"}
READ_BOUND = 30  # seconds, since no request of the storm goes unanswered for long
PASSING_FAULTS = {"EAGAIN", "EIO"}

LOST = "acknowledged writes lost"
TWICE = "writes applied twice"
RECREATED = "creations repeated after a delete"
LATE = "operations past their bound"
TORN = "reads that were not one whole version"
REFUSED = "refused writes that were stored"
STRAY = "versions that nobody wrote"
WRONG = "wrong answers"


class Version(NamedTuple):
    """`path` has no leading slash. `content` is None for a deletion."""

    item: str
    path: str
    content: str | None
    author: str
    time: float


def read_history(service):
    """Without temporary files, which are rightly stored when their rename is held up."""
    rows, contents = service.files.history(), service.files.contents(None)
    return [
        Version(row.item_id, row.path[1:], _text(content), row.session, row.created_at / 1e6)
        for row, content in zip(rows, contents, strict=True)
        if ".tmp" not in row.path
    ]


def _text(content):
    return None if content is None else content.decode()


class Effects:
    """What a history, oldest first, shows to have happened."""

    def __init__(self, history, appended):
        self.arrivals = defaultdict(list)  # a line, or a rename's new name: the paths that got it
        self.erased = set()  # lines that an append failed to keep
        self.deletions = Counter()  # by author and path
        self.hashes = defaultdict(set)
        self.stray = []
        self.recreated = Counter()  # lines that came again once the file they began was deleted
        self._began_with = {}  # by item
        self._deleted_beginnings = set()
        self._appended = appended
        self._absences = defaultdict(lambda: [[-math.inf, math.inf]])
        latest = {}
        for version in history:
            self._add(latest.get(version.item), version)
            latest[version.item] = version

    def was_absent(self, path, began, ended):
        return any(since <= ended and began <= until for since, until in self._absences[path])

    def _add(self, old, new):
        moved = old is not None and old.path != new.path
        if moved or new.content is None:
            self._absences[old.path].append([new.time, math.inf])
        if new.content is None:
            self.deletions[new.author, new.path] += 1
            self._deleted_beginnings.update(self._began_with[new.item])
            return
        if old is None:
            self._began_with[new.item] = new.content.splitlines(True)
        if moved or old is None:
            self._absences[new.path][-1][1] = new.time
        self.hashes[new.path].add(digest(new.content))
        if moved:
            self.arrivals[new.path].append(old.path)
        else:
            self._add_text(old.content if old else "", new)

    def _add_text(self, old_content, new):
        before, after = (Counter(text.splitlines(True)) for text in (old_content, new.content))
        # A version that changes nothing repeats the write before it.
        added = list((after - before).elements()) if after != before else list(after)[-1:]
        for line in added:
            self.arrivals[line].append(new.path)
            if line in self._deleted_beginnings:
                self._deleted_beginnings.remove(line)
                self.recreated[line] += 1
        if not added:
            self.stray.append(new)
        elif self._appended.issuperset(added):
            self.erased.update(before - after)


def check(journal, history, unanswered=()):
    """The offending entries or versions, by kind of offence.

    `unanswered` has each line once for every creation that stored it and lost its reply.
    """
    effects = Effects(history, {entry.detail for entry in journal if entry.kind == "append"})
    effects.recreated &= Counter(unanswered)
    found = {name: [] for name in (LOST, TWICE, RECREATED, LATE, TORN, REFUSED, STRAY, WRONG)}
    for entry in journal:
        for offence in _offences(entry, effects):
            found[offence].append(entry)
    unlinks = Counter((entry.mount, entry.path) for entry in journal if entry.kind == "unlink")
    found[TWICE] += (effects.deletions - unlinks).elements()
    found[STRAY] += [*effects.stray, *effects.arrivals.keys() - {e.detail for e in journal}]
    return found


def _offences(entry, effects):
    bound = Settings().mutation_timeout if entry.kind in CHANGES else READ_BOUND
    if entry.ended - entry.began > bound:
        yield LATE
    if entry.error not in {None, *RACES, *CUT, *PASSING_FAULTS}:
        yield WRONG

    acknowledged = entry.error is None
    if entry.kind == "read":
        if acknowledged and entry.detail not in effects.hashes[entry.path]:
            yield TORN
    elif entry.kind == "unlink":
        if acknowledged and not effects.was_absent(entry.path, entry.began, entry.ended):
            yield LOST
    elif entry.kind in CHANGES:
        paths = effects.arrivals.get(entry.detail, [])
        if acknowledged and (entry.path not in paths or entry.detail in effects.erased):
            yield LOST
        if len(paths) > 1 + effects.recreated[entry.detail]:
            yield TWICE
        elif len(paths) > 1:
            yield RECREATED
        if paths and entry.error in RACES:
            yield REFUSED
