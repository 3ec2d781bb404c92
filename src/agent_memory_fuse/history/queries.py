"""Answers about the past of a file or a folder. Paths are shown paths.

Each raises ConfigError if history doesn't hold what was asked for. The service can't search
history by path, so the file that is there now is asked first, and the whole scope only if need be.
"""

from datetime import datetime
from itertools import takewhile

from agent_memory_fuse.history.archive import Archive
from agent_memory_fuse.history.earlier_files import earlier_files
from agent_memory_fuse.history.recent import recent
from agent_memory_fuse.history.results import Comparison, Entry, Exposure, Log, Text
from agent_memory_fuse.history.timeline import (
    HistoryStep,
    Ledger,
    PastState,
    Timeline,
    format_time,
    newest_first,
)
from agent_memory_fuse.model import paths
from agent_memory_fuse.model.errors import ConfigError
from agent_memory_fuse.model.items import Dialect, Item, Operation


async def log(
    archive: Archive,
    path: str,
    *,
    session: str | None = None,
    since: datetime | None = None,
    limit: int | None = None,
) -> Log:
    """A file's versions or a folder's activity, newest first."""

    def passes(step: HistoryStep) -> bool:
        version = step.version
        return session in (None, version.author) and (not since or version.created_at >= since)

    def counts(step: HistoryStep) -> bool:
        return passes(step) and (path == paths.ROOT or step.touches(path))

    is_folder = await archive.is_folder(path)
    if limit and not is_folder:
        steps = list(filter(passes, await _newest_in_place(archive, path, limit)))
        if len(steps) >= limit:
            return Log([Entry.of(step) for step in steps[:limit]], archive.notes)
    timelines = None
    if is_folder and (session or since or limit):
        timelines = await recent(archive, session, since, limit, counts)
    if timelines is None:
        ledger = await archive.ledger(path)
        is_folder = is_folder or was_folder(ledger, path)
        timelines = ledger.timelines if is_folder else _holders(archive, ledger, path)
    if is_folder:
        steps = list(filter(counts, newest_first(timelines)))
    else:
        steps = list(filter(passes, lineage(timelines, path)))
    return Log([Entry.of(step) for step in steps[:limit]], archive.notes)


async def _newest_in_place(archive: Archive, path: str, count: int) -> list[HistoryStep]:
    """The present file's newest steps since it came to `path`. No other file's can be newer."""

    def is_in_place(step: HistoryStep) -> bool:
        is_new = step.version.operation is Operation.CREATED
        return step.listed and step.path == path and (is_new or step.previous_path == path)

    if (live := await archive.find(path)) is None:
        return []
    timeline = await archive.timeline(live, path, count)
    return list(takewhile(is_in_place, reversed(timeline.steps)))


def was_folder(ledger: Ledger, path: str) -> bool:
    """Whether files once lay below `path`, and it is no file now."""
    below = (known for known in ledger.steps_at if known and known.startswith(paths.prefix(path)))
    return path not in ledger.present and any(below)


async def show(archive: Archive, path: str, which: str | datetime) -> Text:
    """`which` is a version's id or a time."""
    step = await existing_version(archive, path, await file_now(archive, path), which)
    return await _text(archive, step, path)


async def compare(
    archive: Archive, path: str, which: str | datetime | None, to: str | datetime | None = None
) -> Comparison:
    """That version and `to`, or else the present file. With no `which`, the version before."""
    live = await file_now(archive, path, with_content=not to)
    new = Text(path, None, live.content) if live and live.content is not None else None
    if to:
        last = _usable(await _state(archive, path, live, to), path)
        new = await _text(archive, last, path) if last else None
    if which or not to:
        state = await _state(archive, path, live, which)
    elif last:
        timeline = Timeline(
            await archive.versions_of(last.version.item_id), last.live, may_count_by_one=False
        )
        ids = [step.version.id for step in timeline.steps]
        state = timeline.before(ids.index(last.version.id))
    else:
        raise ConfigError(f"{path} did not exist at that point; give --version or --at too")
    step = _usable(state, path)
    return Comparison(await _text(archive, step, path) if step else None, new, archive.notes)


async def existing_version(
    archive: Archive, path: str, live: Item | None, which: str | datetime
) -> HistoryStep:
    """The step with content that `which` names. `live` is what is at `path` now."""
    if step := _usable(await _state(archive, path, live, which), path):
        return step
    if isinstance(which, str):
        raise ConfigError(f"version {which} is a deletion; name the version before it")
    raise archive.nothing_found(f"{path} did not exist at {format_time(which)}")


async def exposure(archive: Archive, path: str, version_id: str) -> Exposure:
    """The version, with a warning for each file and other version that holds its bytes."""
    ledger = await archive.ledger()
    step = _with_id(_holders(archive, ledger, path), version_id)
    if step is None:
        raise _no_such_version(archive, path, version_id)
    if step.is_deletion or step.sha256 is None:
        return Exposure(step.version, [])
    files = {shown for shown, item in ledger.present.items() if item.sha256 == step.sha256}
    if path not in files and path in ledger.present and (content := await archive.content(step)):
        live = await archive.find(path, with_content=True)
        if live and content in (live.content or b""):  # as after an append
            files.add(path)
    warnings = [f"the live file {shown} still holds these bytes" for shown in sorted(files)]
    warnings += (
        f"version {other.version.id} of {other.path} still holds these bytes"
        for other in newest_first(ledger.timelines)
        if other is not step and other.listed and other.version.sha256 == step.sha256
    )
    return Exposure(step.version, warnings)


def _holders(archive: Archive, ledger: Ledger, path: str) -> list[Timeline]:
    if timelines := ledger.once_at(path):
        return timelines
    if was_folder(ledger, path):
        raise _not_a_file(path)
    raise archive.nothing_found(f"{path} has no history")


def lineage(holders: list[Timeline], path: str) -> list[HistoryStep]:
    """Every step of the last item to have `path`, and those of the others until they left it."""
    steps = newest_first(holders)
    arrived = {line.live.id for line in holders if line.live and line.path == path}
    arrived = arrived or {next(step for step in steps if step.path == path).version.item_id}
    found = []
    for step in steps:
        if path in (step.path, step.previous_path):
            arrived.add(step.version.item_id)
        if step.version.item_id in arrived:
            found.append(step)
    return found


async def file_now(archive: Archive, path: str, *, with_content: bool = False) -> Item | None:
    live = await archive.find(path, with_content=with_content)
    if live is None and await archive.is_folder(path):
        raise _not_a_file(path)
    return live


async def _state(
    archive: Archive, path: str, live: Item | None, which: str | datetime | None
) -> PastState:
    own = None
    if live and which is None and live.seq == 1 and live.updated_ns:
        own = Timeline([], live, literal={path})  # A first version needs no listing.
    elif live:
        own = await archive.timeline(live, path, None if which else 1)
    if own and which is None and (state := await _before_new_file(archive, path, own)):
        return state
    # The whole scope may show that what looks like a gap is only how the service counts.
    if own and (state := _state_in([own], path, which)) and not state.doubt:
        return state
    holders = _holders(archive, await archive.ledger(path), path)
    if state := _state_in(holders, path, which):
        return state
    if isinstance(which, str):
        raise _no_such_version(archive, path, which)
    # Nothing had this path then, but the present file may have had another.
    return own.at(which) if own and which else PastState()


async def _before_new_file(archive: Archive, path: str, own: Timeline) -> PastState | None:
    """What last had the path, if the present file is new and a short search can tell."""
    first = own.steps[0]
    if first.follows_gap or not first.live or archive.store.dialect is not Dialect.CURRENT:
        return None
    if (holders := await earlier_files(archive, path, first)) is None:
        return None
    return _previous(holders, path) if holders else PastState()


def _state_in(holders: list[Timeline], path: str, which: str | datetime | None) -> PastState | None:
    if isinstance(which, str):
        if (step := _with_id(holders, which)) is None:
            return None
        return PastState() if step.is_deletion else PastState(step, step.path)
    if which is None:
        return _previous(holders, path)
    states = [state for line in holders if (state := line.at(which)).path == path]
    return min(states, key=lambda state: state.doubt is not None, default=None)


def _previous(holders: list[Timeline], path: str) -> PastState | None:
    """What the present file's last change replaced, or else what last had its path."""
    by_item = {line.item_id: line for line in holders}
    present = (step for line in holders if line.path == path for step in line.steps if step.live)
    departures = (s for s in newest_first(holders) if s.previous_path == path)
    for step in (*present, *(s for s in departures if s.is_deletion or s.is_rename)):
        timeline = by_item[step.version.item_id]
        if (state := timeline.before(timeline.steps.index(step))).path:
            return state
    return None


def _with_id(timelines: list[Timeline], version_id: str) -> HistoryStep | None:
    return next((s for line in timelines for s in line.steps if s.version.id == version_id), None)


def _usable(state: PastState, path: str) -> HistoryStep | None:
    if state.doubt:
        raise ConfigError(f"can't tell what {path} held: {state.doubt}; name a --version")
    if state.obstacle:
        raise ConfigError(f"{path}: {state.obstacle}")
    return state.step


async def _text(archive: Archive, step: HistoryStep, path: str) -> Text:
    content = await archive.content(step)
    if content is None:
        raise ConfigError(f"the service no longer has the content of version {step.version.id}")
    return Text(step.path or path, step.version.id or None, content)


def _not_a_file(path: str) -> ConfigError:
    return ConfigError(f"{path} is a folder; name a file")


def _no_such_version(archive: Archive, path: str, version_id: str) -> ConfigError:
    return archive.nothing_found(f"{path} has no version {version_id}; `history` lists them")
