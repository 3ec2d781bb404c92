"""The storm's workload: one agent, which uses one mount and notes what it was told.

Each is a process, since a mount keeps track of what each process has read. All append to one
journal on stdout, a JSON line for each operation, until their stdin closes.

Private   Every kind of write, rename, read and listing, where each answer is known. These are two
          thirds of operations, or more with --rereads.
Shared    The same, on a few names that all fight over. Writers overlap, within a mount too, and
          pause half-way through their text.
Logs      Appends, and a log held open.
Notes     Read, add or remove a bullet, and write back in place or by rename, with no retry. A line
          that such an edit drops is a lost update. Where a mount can't tell its callers apart,
          they only append.
Projects  A folder moves, while agents of the same and of other mounts append inside it.
"""

import errno
import fcntl
import itertools
import json
import os
import random
import re
import select
import sys
import time
import zlib
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from tests.storm.calls import Calls, Disagreement, write_all
from tests.storm.journal import (
    CHANGES,
    CUT,
    DISAGREED,
    GARBLED,
    NEVER_PARTLY_SHOWN,
    PASSING_FAULTS,
    RACES,
    READS,
    RENAMES,
    TAKE_OUT,
    Entry,
    digest,
    has_sound_lines,
    line_of,
    peeled,
    tokens_in,
)

PRIVATE_FILES = 4
SHARED_NAMES = 6
SHARED_LOGS = 4
NOTES = 2
PROJECT_FILES = 2
OWN_BULLETS = 3
SWEPT_AT_ONCE = 8  # well over what is added between two sweeps, so that the scope never fills up
LONGEST_HOLD = 25  # seconds for which a log stays open

# Names give way to new ones as the journal grows, so that a table that never forgets would grow.
EPOCH = 200 * 110  # bytes of journal: about 200 operations
EPOCH_PER_REREAD = 33 * 110
EPOCHS_PER_PROJECT_FILE = 5
EPOCHS_PER_ERA = 25
ERAS_KEPT = 10  # so that no operation is still at work on a log or a note when it is deleted

MIX = {
    "append": 14,
    "overwrite": 12,
    "save": 8,
    "create": 7,
    "rename": 3,
    "replace": 3,
    "unlink": 3,
    "read": 20,
    "stat-read": 15,
    "stat": 10,
    "list": 5,
}
READ_MIX = {"read": 70, "stat-read": 35, "stat": 45}
PRIVATE_MIX = MIX | READ_MIX


@dataclass
class HeldLog:
    path: str
    descriptor: int
    until: float
    is_own: bool
    tokens: list = field(default_factory=list)
    half_written: str | None = None


class Agent:
    """Works in a folder that nobody else touches, and in four that all share."""

    def __init__(self, mountpoint, name, seed, *, rereads, edits):
        self._mountpoint = mountpoint
        self._name = name
        self._mount = name.partition("-")[0]
        self._edits = edits
        self._rereads = rereads
        self._random = random.Random(f"{seed} {name}")
        self._tokens = (f"{name}-{n}" for n in itertools.count())
        self._turns = os.open(mountpoint.with_name("turns"), os.O_RDWR | os.O_CREAT)
        self._own = {}  # path: content, where that is certain
        self._calls = None
        self._log = None

    def work(self, is_over):
        places = {
            self._stay_private: 22,
            self._use_shared: 26,
            self._use_logs: 10,
            self._use_notes: 7 if self._edits else 1,
            self._use_projects: 2,
        }
        while not is_over():
            if self._calls is None:
                self._enter_mount()
            elif self._log and time.time() > self._log.until:
                self._close_log()
            else:
                self._random.choices(list(places), places.values())[0]()
        self._close_log()

    def _enter_mount(self):
        with suppress(OSError):
            self._calls = Calls(os.open(self._mountpoint, os.O_PATH))
            if os.fstat(self._calls.folder).st_dev != self._mountpoint.parent.stat().st_dev:
                for folder in ("shared", "logs", "notes", f"projects-{self._mount}", self._name):
                    self._calls.mkdir(folder)
                return
        self._leave_mount()
        time.sleep(0.05)

    def _leave_mount(self):
        calls, self._calls = self._calls, None
        if calls:
            os.close(calls.folder)
            self._close_log()

    @property
    def _epoch(self):
        return os.fstat(sys.stdout.fileno()).st_size // (EPOCH + self._rereads * EPOCH_PER_REREAD)

    def _chance(self, share):
        return self._random.random() < share

    # Files that are written whole, appended to, renamed and deleted

    def _use_shared(self):
        """These names don't end in .md, so that no mount merges them."""
        [kind], epoch = self._random.choices(list(MIX), MIX.values()), self._epoch
        if kind == "list":
            self._sweep("shared", lambda path: _age_mark(path) < epoch - 2)
            return
        one, other = (f"shared/{epoch + n}" for n in self._random.sample(range(SHARED_NAMES), 2))
        new_path = f"{one}-{next(self._tokens)}.json" if kind == "rename" else f"{other}.json"
        detail = new_path if kind in RENAMES else self._token_for(kind)
        with self._turn(kind, f"{one}.json", detail):
            self._use_file(kind, f"{one}.json", detail)

    def _stay_private(self):
        for mix in [PRIVATE_MIX] * 4 + [READ_MIX] * self._rereads:
            if self._calls:
                self._use_private(mix)

    def _use_private(self, mix):
        [kind] = self._random.choices(list(mix), mix.values())
        if kind == "list":
            self._sweep(self._name, lambda path: path not in self._own)
            return
        if len(self._own) < 2:
            kind = "create"
        elif kind == "create" and len(self._own) == PRIVATE_FILES:
            kind = "unlink"
        fresh = f"{self._name}/{next(self._tokens)}.md"
        path, other = (fresh, "") if kind == "create" else self._random.sample(list(self._own), 2)
        detail = {"rename": fresh, "replace": other}.get(kind) or self._token_for(kind)
        # After a failure the content is uncertain, so the file is left to the sweep.
        content, _ = self._own.pop(path, ""), self._own.pop(detail, None)
        if self._use_file(kind, path, detail, content) is None or kind == "unlink":
            return
        if kind in RENAMES:
            path = detail
        elif detail:
            content = (content if kind == "append" else "") + line_of(detail)
        self._own[path] = content

    def _token_for(self, kind):
        if kind in ("overwrite", "save", "create"):
            return f"{next(self._tokens)}+"
        return next(self._tokens) if kind == "append" else ""

    def _use_file(self, kind, path, detail="", known=None):
        calls, line = self._calls, line_of(detail)
        pause = self._random.choice((0, 0.002, 0.03)) if known is None else 0
        call = {
            "append": lambda: calls.append(path, line),
            "overwrite": lambda: calls.write(path, os.O_TRUNC, line, pause),
            "create": lambda: calls.write(path, os.O_EXCL, line),
            "save": lambda: calls.save(path, line, detail),
            "rename": lambda: calls.rename(path, detail),
            "replace": lambda: calls.rename(path, detail),
            "move": lambda: calls.rename(path, detail),
            "unlink": lambda: calls.unlink(path),
            "read": lambda: calls.read(path),
            "stat-read": lambda: calls.stat_then_read(path, pause),
            "stat": lambda: calls.size(path),
            "list": lambda: calls.list(path),
        }[kind]
        return self._perform(kind, path, detail, call, known) if calls else None

    def _sweep(self, folder, is_old):
        """Returns what the folder held."""
        paths = self._use_file("list", folder)
        old = list(filter(is_old, paths or ()))
        for path in self._random.sample(old, min(len(old), SWEPT_AT_ONCE)):
            with self._turn("unlink", path, ""):
                is_left = not self._use_file("unlink", path)
            if is_left and not path.startswith(self._name):
                self._use_file("read", path)  # or it would be refused for ever
        return paths

    @contextmanager
    def _turn(self, kind, path, detail):
        """A rename stores what is half written, so it waits for its own mount's other changes."""
        paths = [path, detail] if kind in RENAMES else [path] if kind in CHANGES else []
        how = fcntl.LOCK_EX if kind in RENAMES else fcntl.LOCK_SH
        for place in sorted(zlib.crc32(path.encode()) for path in paths):
            fcntl.lockf(self._turns, how, 1, place)
        yield
        fcntl.lockf(self._turns, fcntl.LOCK_UN)

    # Logs

    def _use_logs(self):
        era = self._epoch // EPOCHS_PER_ERA
        path = f"logs/{era}-{self._random.randrange(SHARED_LOGS)}.md"
        [kind] = self._random.choices(["append", "log", "stat-read", "list"], [30, 40, 28, 2])
        if kind == "list":
            self._sweep("logs", lambda path: _age_mark(path) < era - ERAS_KEPT)
        elif kind != "log":
            self._use_file(kind, path, self._token_for(kind))
        elif self._log:
            self._write_log(self._log)
        else:
            # An own log lasts many eras, or the sweep would fall behind and the scope fill up.
            is_own, last_era = self._chance(0.5), era - era % ERAS_KEPT + ERAS_KEPT
            self._open_log(f"logs/{last_era}-{self._name}.md" if is_own else path, is_own)

    def _open_log(self, path, is_own):
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
        if descriptor := self._perform("open", path, "", lambda: self._calls.open(path, flags)):
            until = time.time() + LONGEST_HOLD * self._random.random() ** 3
            self._log = HeldLog(path, descriptor, until, is_own)
            self._write_log(self._log)

    def _write_log(self, log):
        """A log that has no other writer gets half a line at a time."""
        token = log.half_written or next(self._tokens)
        data = line_of(token).encode()
        if log.half_written:
            data, log.half_written = data[8:], None
        elif log.is_own:
            data, log.half_written, token = data[:8], token, ""
        log.tokens.append(token)
        self._perform("log", log.path, token, lambda: write_all(log.descriptor, data))

    def _close_log(self):
        log, self._log = self._log, None
        if log and log.half_written:
            self._write_log(log)
        if log:
            self._perform("close", log.path, " ".join(log.tokens), lambda: os.close(log.descriptor))

    # Notes, which editors read, change and write back with no retry

    def _use_notes(self):
        era = self._epoch // EPOCHS_PER_ERA
        path = f"notes/{era}-{self._random.randrange(NOTES)}.md"
        if self._chance(0.02):
            self._sweep("notes", lambda path: _age_mark(path) < era - ERAS_KEPT)
        elif self._edits and (text := self._use_file("read", path)):
            self._edit(path, text)
        else:
            self._use_file("append", path, next(self._tokens))

    def _edit(self, path, text):
        lines, token = text.splitlines(keepends=True), next(self._tokens)
        own = [t for t in tokens_in(text) if t and t.startswith(f"{self._name}-")]
        if len(own) > OWN_BULLETS:
            detail = TAKE_OUT + (old := self._random.choice(own))
            lines.remove(line_of(old))
        else:
            place = self._random.choice((len(lines), self._random.randrange(len(lines))))
            lines.insert(place, line_of(detail := token))
        calls, text = self._calls, "".join(lines)
        time.sleep(self._random.choice((0, 0.03)))
        if self._chance(0.5):
            self._perform("edit", path, detail, lambda: calls.write(path, os.O_TRUNC, text, 0.002))
        else:
            self._perform("edit-save", path, detail, lambda: calls.save(path, text, token))

    # Projects: folders that move while their mount appends inside. Any mount may visit m0's.

    def _use_projects(self):
        mark, is_visit = self._epoch // EPOCHS_PER_PROJECT_FILE, self._chance(0.1)
        top = "projects-m0" if is_visit else f"projects-{self._mount}"
        if (folders := self._use_file("list", top)) is None:
            return
        fresh = f"{top}/{time.time_ns()}"
        if is_visit or self._chance(0.6):
            name = f"{mark}-{self._random.randrange(PROJECT_FILES)}.md"
            if folders:
                self._use_file("append", f"{folders[-1]}/{name}", next(self._tokens))
        elif not folders:
            with suppress(OSError):
                self._calls.mkdir(fresh)
        elif self._chance(0.6):
            self._use_file("move", folders[-1], fresh)
        else:
            for folder in {folders[0], self._random.choice(folders)}:
                paths = self._sweep(folder, lambda path: _age_mark(path) < mark - 1)
                if paths == [] and folder != folders[-1]:
                    with suppress(OSError):
                        self._calls.rmdir(folder)

    # The journal

    def _perform(self, kind, path, detail, call, known=None):
        """Returns None after a failure. `known` is the content of a private file."""
        result = error = None
        began = time.time()
        try:
            result = call()
        except OSError as failure:
            error = errno.errorcode[failure.errno]
        except Disagreement:
            error = DISAGREED
        ended = time.time()
        if known is not None and error in RACES:
            error += " with no rival"
        elif known is not None and error is None and not _agrees(kind, result, known):
            error = "not what was written"
        if kind in READS and result is not None:
            detail = digest(result)
            if path.startswith(NEVER_PARTLY_SHOWN):
                error = None if has_sound_lines(result) else GARBLED
                detail = result if error else peeled(result, self._mount)
        entry = Entry(self._mount, kind, path, detail, round(began, 6), round(ended, 6), error)
        os.write(sys.stdout.fileno(), f"{json.dumps(entry)}\n".encode())
        if error in CUT:
            self._leave_mount()
        elif error in PASSING_FAULTS or error == "EROFS":
            time.sleep(0.5)  # or quick failures would make up much of a run
        return None if error else True if result is None else result


def _age_mark(path):
    return int(re.match(r"\d+", Path(path).name)[0])


def _agrees(kind, result, content):
    if kind == "stat":
        return result == len(content.encode())
    return kind not in READS or result == content


def main(mountpoint, name, seed, rereads, edits=""):
    agent = Agent(Path(mountpoint), name, seed, rereads=int(rereads), edits=bool(edits))
    agent.work(lambda: select.select([sys.stdin], [], [], 0)[0])


if __name__ == "__main__":
    main(*sys.argv[1:])
