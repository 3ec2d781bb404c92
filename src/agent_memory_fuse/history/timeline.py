"""Versions put in order, with what the service leaves out inferred or marked as unknown. No I/O.

Versions with one time go by their numbers, or as listed. A version with no path takes that of the
one before it, or else after it. A rename onto a file counts as its deletion if none was recorded.
"""

import math
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import pairwise

from agent_memory_fuse.model import paths
from agent_memory_fuse.model.items import Item, Operation, Version, sha256

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(slots=True, eq=False)
class HistoryStep:
    """A version in its place. Where it names no path, it has that of its neighbour."""

    version: Version  # with an empty id if the service gave none
    stored: str | None
    path: str | None  # as shown
    previous_path: str | None = None
    live: Item | None = None  # if this is the file's present version
    listed: bool = True  # False if history lacks it, and it is known some other way
    place: float = math.inf  # among all items' steps with the same time, where that is known
    follows_gap: bool = False  # versions are missing just before it

    @property
    def moment(self) -> tuple[datetime, float]:
        """Orders the steps of different items."""
        return self.version.created_at, self.place

    @property
    def is_deletion(self) -> bool:
        return self.version.operation is Operation.DELETED

    @property
    def is_rename(self) -> bool:
        return self.previous_path not in (None, self.path) and not self.is_deletion

    @property
    def sha256(self) -> str | None:
        return self.live.sha256 if self.live else self.version.sha256

    @property
    def time_ns(self) -> int:
        return (self.version.created_at - _EPOCH) // timedelta(microseconds=1) * 1000

    def touches(self, top: str) -> bool:
        return any(path and paths.is_within(path, top) for path in (self.path, self.previous_path))


@dataclass(frozen=True, slots=True)
class PastState:
    """An item at one moment: at `step`, absent, or unknown for the reason in `doubt`."""

    step: HistoryStep | None = None
    path: str | None = None  # with a doubt, the likeliest
    doubt: str | None = None
    merged: bytes | None = None  # in place of a step: a text that it never had

    @property
    def sha256(self) -> str | None:
        if self.merged is not None:
            return sha256(self.merged)
        return self.step.sha256 if self.step else None

    @property
    def obstacle(self) -> str | None:
        """Why this state can't be brought back, if it can't."""
        if self.step and self.step.version.redacted:
            return f"version {self.step.version.id} is redacted"
        return self.doubt


class Timeline:
    """One item's steps, oldest first. There is at least one."""

    def __init__(
        self,
        versions: Iterable[Version],
        live: Item | None = None,
        literal: Container[str] = (),
        *,
        may_count_by_one: bool = True,
    ) -> None:
        """`versions` come as listed. The stored paths in `literal` show with their suffix."""
        self.live = live
        self._literal = literal
        # A listing is no snapshot, so it may repeat a version. Ties stay in the reverse order.
        unique = {version.id: version for version in versions}
        self.steps = [
            HistoryStep(version, version.path, None) for version in reversed(unique.values())
        ]
        numbered = all(step.version.seq is not None for step in self.steps)
        self.steps.sort(key=_by_number if numbered else _by_time)
        if live:
            self._place_present(live)
        self._infer_paths()
        first = self.steps[0]
        first.follows_gap = first.version.operation is not Operation.CREATED
        # Numbers need only increase. A jump is a gap just where each item counts from 1.
        by_one = may_count_by_one and (first.version.seq == 1 or first.follows_gap)
        for count, (previous, step) in enumerate(pairwise(self.steps), start=2):
            step.previous_path = previous.path
            if step.version.seq and previous.version.seq:
                jumps = step.version.seq - previous.version.seq > 1
                step.follows_gap = jumps and (by_one or not step.listed)
            elif step.live and not step.listed:
                step.follows_gap = count != step.live.seq

    @property
    def item_id(self) -> str:
        return self.steps[0].version.item_id

    @property
    def shows_present(self) -> bool:
        """Whether history lists the live item's version, or else the item's deletion."""
        return any(s.listed and (s.live if self.live else s.is_deletion) for s in self.steps)

    @property
    def path(self) -> str | None:
        """Where the item shows now."""
        return self._shown(self.live.path) if self.live else None

    def ever_at(self, path: str) -> bool:
        return any(step.path == path for step in self.steps)

    def at(self, time: datetime) -> PastState:
        past = (n for n, step in enumerate(self.steps, 1) if step.version.created_at <= time)
        return self.before(max(past, default=0))

    def before(self, index: int) -> PastState:
        """The state that the step at `index` replaced. Past the end, the last one."""
        step = self.steps[index - 1] if index else None
        following = self.steps[index] if index < len(self.steps) else None
        if following and following.follows_gap:
            return PastState(None, (step or following).path, "that part of its history is not kept")
        if step is None or step.is_deletion:
            return PastState()
        return PastState(step, step.path)

    def displace(self, by: HistoryStep) -> None:
        """End with the deletion that a rename onto this item implies."""
        last, cause = self.steps[-1], by.version
        what = (last.version.item_id, Operation.DELETED, cause.created_at, cause.author)
        version = Version("", *what, last.stored, None, None)
        end = HistoryStep(version, last.stored, last.path, last.path, listed=False, place=by.place)
        self.steps.append(end)

    def _place_present(self, live: Item) -> None:
        if live.version_id:
            found = [step for step in self.steps if step.version.id == live.version_id]
        elif live.seq and any(step.version.seq for step in self.steps):
            found = [step for step in self.steps if step.version.seq == live.seq]
        else:  # Its listing named no version.
            now = (live.path, live.sha256)
            found = [
                s for s in self.steps[-1:] if (s.stored, s.sha256) == now and not s.is_deletion
            ]
        if found:
            found[0].live, found[0].stored = live, live.path
            return
        # It was purged, doesn't show yet, or the file is generated and has no history.
        version = Version(
            id=live.version_id or "",
            item_id=live.id,
            operation=Operation.CREATED if live.seq == 1 else Operation.MODIFIED,
            created_at=_EPOCH + timedelta(microseconds=(live.updated_ns or 0) // 1000),
            author=None,
            path=live.path,
            sha256=live.sha256,
            size=live.size,
            seq=None if live.version_id else live.seq,
        )
        step = HistoryStep(version, live.path, None, live=live, listed=False)
        order = _by_number if all(s.version.seq for s in (*self.steps, step)) else _by_time
        self.steps.append(step)
        self.steps.sort(key=order)

    def _infer_paths(self) -> None:
        stored = next((step.stored for step in self.steps if step.stored), None)
        for step in self.steps:
            step.stored = stored = step.stored or stored
            step.path = stored and self._shown(stored)

    def _shown(self, stored: str) -> str:
        return stored if stored in self._literal else paths.without_suffix(stored)


def _by_number(step: HistoryStep) -> tuple[int, int]:
    return step.version.seq or 0, 0


def _by_time(step: HistoryStep) -> tuple[int, int]:
    """Versions with one time stay as listed, between the creation and the deletion."""
    rank = 0 if step.version.operation is Operation.CREATED else 2 if step.is_deletion else 1
    return step.time_ns, rank


class Ledger:
    """The timelines of a scope's items, live and deleted."""

    def __init__(
        self,
        versions: Mapping[str, list[Version]],
        items: Iterable[Item],
        listed: Sequence[Version],
    ) -> None:
        """`versions` are by item id. `listed` is as for `place_steps`."""
        births = (v for item in versions.values() for v in item if v.operation is Operation.CREATED)
        by_one = all(birth.seq in (None, 1) for birth in births)
        live = {item.id: item for item in items}
        stored = {item.path for item in live.values()}
        literal = {path for path in stored if paths.without_suffix(path) in stored}
        self.timelines = [
            Timeline(versions.get(item_id, ()), live.get(item_id), literal, may_count_by_one=by_one)
            for item_id in {**versions, **live}
            if item_id in live or versions[item_id]
        ]
        place_steps(self.timelines, listed)
        self.present = {line.path: line.live for line in self.timelines if line.path and line.live}
        self.steps_at: dict[str | None, list[HistoryStep]] = defaultdict(list)
        for timeline in self.timelines:
            for step in timeline.steps:
                self.steps_at[step.path].append(step)
                if step.version.seq and not by_one:  # then one counter or clock numbers them all
                    step.place = step.version.seq
        self._end_displaced_items()

    def once_at(self, path: str) -> list[Timeline]:
        return [line for line in self.timelines if line.ever_at(path)]

    def held_together(self, path: str) -> bool:
        """Whether the scope once had a file at `path` beside one that is in its way."""

        def clashes(other: str | None) -> bool:
            if other is None or other == path:
                return False
            return paths.is_within(other, path) or paths.is_within(path, other)

        return any(
            ours.at(step.version.created_at).path == path
            and clashes(theirs.at(step.version.created_at).path)
            for theirs in self.timelines
            if any(clashes(step.path) for step in theirs.steps)
            for ours in self.once_at(path)
            for step in (*ours.steps, *theirs.steps)
        )

    def _end_displaced_items(self) -> None:
        """An item that a rename overwrote may have got no `deleted` version."""
        for timeline in self.timelines:
            last = timeline.steps[-1]
            if timeline.live or last.is_deletion or last.path is None:
                continue
            successors = [
                step
                for step in self.steps_at[last.path]
                if step.version.item_id != last.version.item_id
                and step.stored == last.stored
                and step.previous_path != step.path
                and step.moment >= last.moment
            ]
            if successors:
                timeline.displace(min(successors, key=lambda step: step.moment))


def place_steps(timelines: Iterable[Timeline], listed: Sequence[Version]) -> None:
    """Settle ties by `listed`, a listing of the scope, newest first."""
    places = {version.id: -index for index, version in enumerate(listed)}
    for timeline in timelines:
        # What the listing lacks is newer than it, or if it precedes a listed step, older.
        unlisted = math.inf
        for step in reversed(timeline.steps):
            step.place = places.get(step.version.id, unlisted)
            unlisted = -math.inf if step.version.id in places else unlisted


def by_item(versions: Iterable[Version]) -> dict[str, list[Version]]:
    found: dict[str, list[Version]] = {}
    for version in versions:
        found.setdefault(version.item_id, []).append(version)
    return found


def newest_first(timelines: Iterable[Timeline]) -> list[HistoryStep]:
    """Where nothing settles a tie, the steps of the item that lasted longer count as newer."""
    ordered = sorted(timelines, key=lambda t: (bool(t.live), t.steps[-1].version.created_at))
    steps = (step for timeline in ordered for step in timeline.steps)
    return sorted(steps, key=lambda step: step.moment)[::-1]


def end_of(time: datetime) -> datetime:
    """The service may filter by finer times than it shows: seconds, milliseconds or less."""
    unit = next(unit for unit in (1_000_000, 1000, 1) if time.microsecond % unit == 0)
    return time + timedelta(microseconds=unit)


def format_time(time: datetime) -> str:
    """In full, so that passing a version's time to --at selects that version."""
    return time.astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")
