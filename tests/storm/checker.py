"""Compares what the agents were told with the service's history.

LOST       A write, rename, unlink or removal of a line was acknowledged, and is not in history by
           then. Or an append or an edit dropped someone's line. Or a log's whole line didn't
           outlive a SIGTERM.
TWICE      A line arrived twice or stands twice in a version, or a name changed more often than was
           asked. Failed writes count too.
RETURNED   A line that an editor had removed is there again.
RECREATED  A creation was repeated after a delete, and the storm did lose its reply.
BLENDED    A version is not one writer's whole text, followed by whole appended lines.
STRAY      A line, a rename or a deletion has no operation behind it.
REFUSED    A write that got ESTALE, EEXIST or ENOENT is in history.
SPLIT      A file went anywhere but to its new name, or a move succeeded and left one behind.
TORN       The bytes read match no version of the path up to then, or a log or a note showed a
           broken or doubled line.
STALE      The version read had been replaced over OLDEST_READ before.
MISMATCH   An open within 100 ms of a stat gave another size or inode.
HELD_BACK  Outside an outage, a whole line of an open log waited over LOG_BOUND.
LATE       An operation took over CHANGE_BOUND, or a read of a private file over READ_BOUND.
WRONG      A private file had the wrong content or size, or seemed to lose a race. Or an errno that
           no trouble explains.
CRASHED    A mount ended by itself, hung, or logged an internal error.

What happens on a disk too is no finding, such as seeing part of a text that is being written in the
same mount. The service's rename onto a file is unguarded, so a mount copies the text and then
deletes the old name. All that is asked is that the text reached the new name first.
"""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from itertools import accumulate

from agent_memory_fuse.client.http.transport import REPLY_TIMEOUT
from agent_memory_fuse.memory.settings import STAT_THEN_OPEN, Settings
from tests.storm.effects import Effects, place_of
from tests.storm.journal import (
    APPENDS,
    CHANGES,
    CUT,
    DISAGREED,
    EDITS,
    GARBLED,
    HALF,
    NEVER_PARTLY_SHOWN,
    PASSING_FAULTS,
    RACES,
    READS,
    RENAMES,
    TAKE_OUT,
    WHOLE_TEXTS,
    WRITES,
    digest,
)

# In seconds
READ_BOUND = REPLY_TIMEOUT + 2  # for the calls around the one that gets no answer
CHANGE_BOUND = Settings().mutation_timeout
OLDEST_READ = Settings().content_ttl + STAT_THEN_OPEN
LOG_BOUND = 15  # the promised 2, and time for a stalled request and its settling
RELEASE = 0.25  # close returns before the mount hears that the file is closed

LOST = "Acknowledged changes lost"
TWICE = "Changes applied twice"
RETURNED = "Removed lines that came back"
RECREATED = "Creations repeated after a delete"
BLENDED = "Versions blended, cut short or empty"
STRAY = "Changes that nobody asked for"
REFUSED = "Refused writes that were stored"
SPLIT = "Folders split by a move"
TORN = "Reads that were not one whole version"
STALE = "Reads older than the TTL"
MISMATCH = "Stats that the next open contradicted"
HELD_BACK = "Lines of an open log stored late"
LATE = "Operations past their bound"
WRONG = "Wrong answers"
CRASHED = "Crashes, hangs and internal errors"
FINDINGS = (
    *(LOST, TWICE, RETURNED, RECREATED, BLENDED, STRAY, REFUSED, SPLIT),
    *(TORN, STALE, MISMATCH, HELD_BACK, LATE, WRONG, CRASHED),
)


class Spans:
    """Entries or events, to be found by time."""

    def __init__(self, spans=()):
        self._spans = sorted(spans, key=lambda span: span.began)
        self._reach = list(accumulate((span.ended for span in self._spans), max))

    def during(self, began, ended):
        index = bisect_right(self._spans, ended, key=lambda span: span.began)
        while (index := index - 1) >= 0 and self._reach[index] >= began:
            if self._spans[index].ended >= began:
                yield self._spans[index]


class Checker:
    """`findings` has the offending entries or versions, by kind.

    `unanswered` has each token once for every creation that stored it and lost its reply.
    """

    def __init__(self, journal, history, events=(), unanswered=()):
        self.findings = {name: [] for name in FINDINGS}
        self.log_delays = []
        self.overlapping_writes = 0
        self.most_files = 0
        self._events = Spans(events)
        self._unanswered = Counter(unanswered)
        self._effects = Effects()
        self._index(journal)
        self._arrived = {}  # by token: when and where it was first stored
        self._removed = {}  # by token: when an edit took it out
        self._deleted = set()  # tokens of `unanswered` whose file is gone
        self._done = set()  # what renames and unlinks have brought about
        for version in history:
            self._judge_step(self._effects.add(version))
            self.most_files = max(self.most_files, self._effects.file_count)
        self._project_files = self._effects.project_files()
        for entry in journal:
            for finding in set(self._judge_entry(entry)):
                self.findings[finding].append(entry)

    def _index(self, journal):
        self._writes, self._removals, self._closes, self._moves = {}, {}, {}, defaultdict(list)
        changes = defaultdict(list)
        for entry in journal:
            if entry.kind in EDITS and entry.detail.startswith(TAKE_OUT):
                self._removals.setdefault(entry.detail.removeprefix(TAKE_OUT), []).append(entry)
            elif entry.kind in WRITES:
                self._writes[entry.detail] = entry
            elif entry.kind == "close":
                self._closes |= dict.fromkeys(entry.detail.split(), entry)
            elif entry.kind == "move":
                self._moves[entry.path].append(entry)
            if entry.kind == "log" or entry.kind not in CHANGES | {"open"}:
                continue
            for path in (entry.path, entry.detail) if entry.kind in RENAMES else (entry.path,):
                changes[entry.mount, place_of(path)].append(entry)
        for token, close in self._closes.items():  # its lines show in its mount from the start
            if line := self._writes.get(token):
                changes[line.mount, line.path].append(line._replace(ended=close.ended))
        self._changes = {key: Spans(entries) for key, entries in changes.items()}

    def _changes_during(self, mount, path, began, ended):
        spans = self._changes.get((mount, place_of(path)))
        return spans.during(began, ended) if spans else ()

    def _neighbours(self, entry):
        """The other changes of that file through the same mount, at the same time."""
        found = self._changes_during(entry.mount, entry.path, entry.began - RELEASE, entry.ended)
        return [
            other
            for other in found
            if other is not entry and (other.error or other.ended >= entry.began)
        ]

    def _causes(self, version, path, kinds):
        """What may have made `version`. The request of a failed call can still be on its way."""
        time = version.time
        found = self._changes_during(version.author, path, time - CHANGE_BOUND, time)
        return [e for e in found if e.kind in kinds and (e.error or e.ended >= time)]

    # Every version must be what somebody asked for

    def _judge_step(self, step):
        version = step.version
        if version.content is None:
            findings = self._judge_deletion(step)
        elif step.old_path not in (None, version.path):
            findings = self._judge_new_name(step)
        else:
            findings = self._judge_text(step)
        for finding in set(findings):
            self.findings[finding].append(version)

    def _claim(self, causes, effect=None):
        """Put an effect down to one of `causes` that hasn't had it yet."""
        free = [cause for cause in causes if (cause, effect) not in self._done]
        if free:
            self._done.add((min(free, key=lambda cause: (bool(cause.error), cause.ended)), effect))
        return bool(free)

    def _judge_deletion(self, step):
        version = step.version
        self._deleted.update(token for token in step.dropped if token in self._unanswered)
        causes = self._causes(version, version.path, {"unlink", "replace"})
        causes = [c for c in causes if c.kind == "unlink" or c.path == version.path]
        if not self._claim(causes):
            yield TWICE if causes else STRAY
        elif all(cause.kind == "replace" for cause in causes):
            # The text that a rename deletes must have reached the new name.
            text = self._effects.held(version.path, version.time - 1e-6, version.time - 1e-6)
            if not any(text <= self._effects.held(c.detail, c.began - OLDEST_READ) for c in causes):
                yield LOST

    def _judge_new_name(self, step):
        version, (folder, _, name) = step.version, step.old_path.rpartition("/")
        self._deleted.update(token for token in step.tokens if token in self._unanswered)
        if step.gained or step.dropped:
            yield STRAY
        if moves := self._moves.get(folder):
            if all(version.path != f"{move.detail}/{name}" for move in moves):
                yield SPLIT
            return
        causes = self._causes(version, step.old_path, RENAMES)
        causes = [cause for cause in causes if cause.detail == version.path]
        if not self._claim(causes):
            yield TWICE if causes else STRAY

    def _judge_text(self, step):
        version, writes = step.version, [self._writes.get(token) for token in step.tokens]
        if (
            not writes
            or None in step.tokens
            or any(w and w.kind in WHOLE_TEXTS for w in writes[1:])
        ):
            yield BLENDED
            return
        if None in writes:
            yield STRAY
            return
        if len(set(step.tokens)) < len(step.tokens) and set(step.gained) & {
            token for token, count in Counter(step.tokens).items() if count > 1
        }:
            yield TWICE
            return
        if self._is_a_renames_copy(step):
            return
        if not (step.gained or step.dropped):
            yield TWICE
        for token in step.gained:
            yield from self._judge_arrival(token, version)
        if not (writes[0].kind in WHOLE_TEXTS and step.tokens[0] in step.gained):
            for token in filter(None, step.dropped):
                if any(edit.began <= version.time for edit in self._removals.get(token, ())):
                    self._removed.setdefault(token, version.time)
                else:
                    yield LOST

    def _is_a_renames_copy(self, step):
        """To rename onto a file, the mount copies the text and then deletes."""
        version, text = step.version, digest(step.version.content)
        if not all(token in self._arrived for token in step.tokens):
            return False
        return any(
            self._claim([cause], source_version)
            for cause in self._causes(version, version.path, RENAMES)
            if cause.detail == version.path
            for source_version in self._effects.times_given(cause.path, text, cause.began)
        )

    def _judge_arrival(self, token, version):
        if token not in self._arrived:
            self._arrived[token] = version.time
            if place_of(version.path) != place_of(self._writes[token].path):
                yield STRAY
        elif token in self._removed:
            yield RETURNED
        elif token in self._deleted and self._unanswered[token]:
            self._deleted.remove(token)
            self._unanswered[token] -= 1
            yield RECREATED
        else:
            yield TWICE

    # Every answer must be true

    def _judge_entry(self, entry):
        # In a shared folder, the kernel makes a read wait for others' changes of names.
        is_private_read = entry.kind not in CHANGES and entry.path.startswith(f"{entry.mount}-")
        if entry.ended - entry.began > (READ_BOUND if is_private_read else CHANGE_BOUND):
            yield LATE
        if entry.error == DISAGREED:
            if not self._neighbours(entry):
                yield MISMATCH
        elif entry.error == GARBLED:
            yield TORN
        elif entry.error == "EROFS":
            if not self._events_during(entry.mount, entry.began, entry.ended, "SIGTERM"):
                yield WRONG
        elif entry.error and entry.error not in RACES | CUT | PASSING_FAULTS:
            yield WRONG

        if entry.kind in WRITES and entry.detail:
            yield from self._judge_write(entry)
        elif entry.error:
            return
        elif entry.kind in READS:
            yield from self._judge_read(entry)
        elif entry.kind == "move":
            yield from self._judge_move(entry)
        elif entry.kind in RENAMES:
            moved = self._effects.held(entry.path, entry.began - OLDEST_READ, entry.ended)
            arrived = self._effects.held(entry.detail, entry.began, entry.ended) - {None}
            if not (moved & arrived and self._was_absent(entry)):
                yield LOST
        elif entry.kind == "unlink" and ".tmp" not in entry.path:
            # It may have removed a new file that was still open, and that covered another mount's.
            writes = [other for other in self._neighbours(entry) if other.kind in WRITES]
            if not (self._was_absent(entry) or any(map(self._was_absent_lately, writes))):
                yield LOST

    def _was_absent(self, entry):
        return None in self._effects.held(entry.path, entry.began, entry.ended)

    def _was_absent_lately(self, entry):
        return self._was_absent(entry._replace(began=entry.began - OLDEST_READ))

    def _events_during(self, mount, began, ended, kind):
        found = self._events.during(began, ended)
        return [event for event in found if event.kind == kind and event.mount in (mount, None)]

    def _judge_read(self, entry):
        whole, *layers = entry.detail.split()
        if whole in self._effects.held(entry.path, entry.began - OLDEST_READ, entry.ended):
            return
        writers = self._neighbours(entry)
        if writers and not entry.path.startswith(NEVER_PARTLY_SHOWN):
            return  # As on a disk, it sees what a writer in its own mount has written so far.
        # Here it sees a version, or a new file that has none yet, and then its mount's appends.
        texts = {whole}
        for token, rest in zip(layers[::2], layers[1::2], strict=True) if writers else ():
            write = self._writes.get(token)
            if token != HALF and not (write and write.kind in APPENDS and write.path == entry.path):
                break
            texts.add(rest)
        if texts & self._effects.held(entry.path, entry.began - OLDEST_READ, entry.ended):
            return
        # A new file keeps its name in its mount until its first save ends.
        created = min(span.began for span in (entry, *writers)) - OLDEST_READ
        is_new = writers and digest("") in texts
        if not (is_new and None in self._effects.held(entry.path, created, entry.ended)):
            yield STALE if texts & self._effects.held(entry.path, ended=entry.ended) else TORN

    def _judge_write(self, entry):
        if entry.detail.startswith(TAKE_OUT):
            removed = self._removed.get(entry.detail.removeprefix(TAKE_OUT), math.inf)
            if entry.error is None and removed > entry.ended:
                yield LOST
            return
        stored = self._arrived.get(entry.detail, math.inf)
        if entry.error:
            if entry.error in RACES and stored < math.inf:
                yield REFUSED
        elif entry.kind == "log":
            yield from self._judge_log_line(entry, stored)
        else:
            neighbours = self._neighbours(entry)
            self.overlapping_writes += any(other.kind in WRITES for other in neighbours)
            # As on a disk, a file that loses its name while it is open takes its text with it.
            is_in_place = entry.kind in {"overwrite", "create", *APPENDS}
            may_be_unlinked = is_in_place and any(n.kind in ("unlink", "save") for n in neighbours)
            if stored > entry.ended and not (may_be_unlinked and stored == math.inf):
                yield LOST

    def _judge_log_line(self, entry, stored):
        """Its write promises that it is stored soon, and at the latest by a close or a SIGTERM."""
        close, written = self._closes.get(entry.detail), entry.ended
        closed = close.ended if close else math.inf
        until = min(stored, closed)
        terms = self._events_during(entry.mount, written, closed, "SIGTERM")
        if close and close.error is None and stored > closed:
            yield LOST
        elif stored == math.inf and any(written < term.began for term in terms[-1:]):
            if not self._events_during(entry.mount, written, terms[-1].began, "SIGKILL"):
                yield LOST
        elif not self._events_during(None, written - LOG_BOUND, until, "outage"):
            stops = [e.began for e in self._events.during(written, until) if e.mount == entry.mount]
            if min([until, *stops]) - written > LOG_BOUND:
                yield HELD_BACK
            if stored < math.inf:
                self.log_delays.append(stored - written)

    def _judge_move(self, entry):
        """Once it has succeeded, only another mount can have put a file under the old name."""
        for _, timeline in self._project_files.get(entry.path, ()):
            before = [held for time, held, _ in timeline if time < entry.began][-1:]
            since = [(held, author) for time, held, author in timeline if time >= entry.began]
            if any(before) and all(held for held, _ in since):
                yield SPLIT
            # A later line of its own there counts if no other mount had brought the name back.
            if since and since[-1][0] and self._is_alone_in(entry):
                yield SPLIT

    def _is_alone_in(self, move):
        files = self._project_files[move.path]
        return all(author == move.mount for _, line in files for _, _, author in line)
