"""Changes to the folder, which programs use meanwhile.

A new text is written to the staging folder and then swapped with the file. The file that it
displaces stays there until `conclude`, which keeps it if a write has slipped in. `conclude` tells
from the staging folder alone what has happened, so it does the same after a kill.
"""

import errno
import secrets
from collections.abc import Mapping
from contextlib import suppress

import trio
from msgspec.structs import replace

from agent_memory_fuse.memory.parallel import for_each
from agent_memory_fuse.memory.read.freshness import Fetched
from agent_memory_fuse.model.items import FULL_PAGE_SIZE
from agent_memory_fuse.sync.apply.displaced import keep_as_copy, set_aside
from agent_memory_fuse.sync.plan.conflicts import original_of
from agent_memory_fuse.sync.plan.sides import EMPTY, Record, Sides
from agent_memory_fuse.sync.plan.steps import Action, Outdated, Step
from agent_memory_fuse.sync.scan.folder import STAGING, Folder
from agent_memory_fuse.sync.scan.ignore import is_ignore_file, keep_list
from agent_memory_fuse.sync.scan.remote import fetch_pages
from agent_memory_fuse.sync.state.intents import Rename, Swap
from agent_memory_fuse.sync.work import Work

# Of the texts that a file has held since its last edit, besides the first.
_LATEST_KEPT = 3


async def in_pages(work: Work, steps: list[Step]) -> None:
    async def receive(versions: dict[str, Fetched]) -> None:
        # Another item may have taken the name since it was listed.
        for path in [p for p, new in versions.items() if new.item.id != remote[p].id]:
            del versions[path]
            work.outcomes.note_error(Step(Action.PULL, path), Outdated(list_again=True))
        remote.update({path: replace(new.item, content=None) for path, new in versions.items()})
        await _receive(work, versions)

    remote = work.sides.remote
    rest = await fetch_pages(work.memory, remote, [step.path for step in steps], receive)
    await one_by_one(work, [Step(Action.PULL, path) for path in rest])


async def one_by_one(work: Work, steps: list[Step]) -> None:
    """For deletes too: a listing is no snapshot, so only the item's own absence counts."""
    answers: dict[str, Fetched | None] = {}

    async def ask(step: Step) -> None:
        with work.outcomes.trying(step):
            is_pull = step.action is Action.PULL
            live = await work.confirm(step.path, any_text=is_pull)
            answers[step.path] = live if is_pull else None

    for start in range(0, len(steps), FULL_PAGE_SIZE):
        await for_each(steps[start : start + FULL_PAGE_SIZE], ask, FULL_PAGE_SIZE)
        await _receive(work, answers)
        answers.clear()


async def rename(work: Work, steps: list[Step]) -> None:
    intents = [Rename(step.path, step.to, None) for step in steps if step.to]
    for intent in intents:
        work.state.begin(intent)
    work.state.commit()
    for step, intent in zip(steps, intents, strict=True):
        try:
            _keep_list(work, intent.path, b"")
            if is_ignore_file(intent.to):
                _keep_list(work, intent.to, work.folder.read(intent.path).content)
            work.folder.move(intent.path, intent.to)
        except OSError as error:
            work.state.end(intent)
            work.outcomes.note_error(step, error)
        else:
            work.outcomes.note_done(step)


def conclude(work: Work) -> None:
    """Record what became of each change to the folder, and clear the staging folder."""
    folder, state = work.folder, work.state
    emptied, is_staging_intact = [], folder.has(STAGING)
    for intent in list(state.intents.values()):
        if isinstance(intent, Rename) and intent.item_id is None:
            has_happened = folder.has(intent.to)
        elif isinstance(intent, Swap):
            if has_happened := is_staging_intact and _has_happened(folder, intent):
                _keep_slipped_write(work, intent)
        else:
            continue
        state.end(intent, has_happened=has_happened)
        if has_happened and not (isinstance(intent, Swap) and intent.new):
            emptied.append(intent.path)
    folder.flush()
    state.commit()
    folder.remove_staging()
    for path in emptied:
        folder.remove_empty_folders_above(path)


async def _receive(work: Work, versions: Mapping[str, Fetched | None]) -> None:
    """Make the files hold these versions. None deletes one."""
    files, swaps, failures = work.sides.local.files, list[Swap](), dict[str, OSError]()

    def stage() -> None:
        for swap in swaps:
            if version := versions[swap.path]:
                like = swap.path if swap.old_sha256 else original_of(swap.path, files)
                mtime_ns = version.item.updated_ns
                try:
                    work.folder.create(_staged(swap), version.content, like=like, mtime_ns=mtime_ns)
                except OSError as error:
                    failures[swap.path] = error

    for path, version in versions.items():
        old = files[path].sha256 if path in files else None
        new = Record.of(version.item, _earlier(work.sides, path)) if version else None
        swaps.append(Swap(path, secrets.token_hex(8), old, new))
    await trio.to_thread.run_sync(stage)
    for swap in swaps:
        if swap.path not in failures:
            work.state.begin(swap)
            if version := versions[swap.path]:
                work.state.keep_text(version.content)
    work.folder.flush()
    work.state.commit()
    for swap in swaps:
        version = versions[swap.path]
        step = Step(Action.PULL if version else Action.DELETE_LOCAL, swap.path)
        with work.outcomes.trying(step):
            if swap.path in failures:
                raise failures[swap.path]
            _keep_list(work, swap.path, version.content if version else b"")
            _swap(work.folder, swap)
            work.outcomes.note_done(step)


def _earlier(sides: Sides, path: str) -> tuple[str, ...]:
    """The texts on which its next edit may build, if the writer doesn't see this pull."""
    if (file := sides.local.files.get(path)) is None:
        return () if sides.is_first else (EMPTY,)
    record = sides.records.get(path)
    first, *rest = *(record.earlier if record else ()), file.sha256
    return first, *rest[-_LATEST_KEPT:]


def _keep_list(work: Work, path: str, new: bytes) -> None:
    """A folder that holds nothing yet has ignored nothing."""
    local = work.sides.local
    if is_ignore_file(path) and (local.files or local.left_out or local.folders):
        keep_list(work.folder, path, new)


def _swap(folder: Folder, swap: Swap) -> None:
    if swap.new and swap.new.earlier:
        folder.notice_reads(_staged(swap), swap.path)
    if swap.old_sha256 is None:
        folder.move(_staged(swap), swap.path)
        return
    # Its writer would go on writing to the file that we displace.
    if folder.is_being_written(swap.path):
        raise OSError(errno.EBUSY, "a program has it open for writing")
    if folder.read(swap.path).file.sha256 != swap.old_sha256:
        raise Outdated
    if swap.new:
        folder.replace_and_keep(_staged(swap), swap.path, _spare(swap))
    else:
        folder.move(swap.path, _spare(swap))


def _has_happened(folder: Folder, swap: Swap) -> bool:
    if swap.new is None:
        return _digest(folder, _spare(swap)) is not None
    return _digest(folder, _staged(swap)) != swap.new.sha256


def _keep_slipped_write(work: Work, swap: Swap) -> None:
    folder = work.folder
    for displaced in (_staged(swap), _spare(swap)):
        if (digest := _digest(folder, displaced)) is None:
            continue
        is_written = digest != swap.old_sha256 or folder.is_being_written(displaced)
        if is_written is None:
            return set_aside(folder, displaced, swap.path, digest)
        if not is_written:
            continue
        if swap.new is None:  # the change wins over the delete
            with suppress(FileExistsError):
                return folder.move(displaced, swap.path)
        return work.outcomes.note_done(keep_as_copy(folder, displaced, swap.path, digest))
    return None


def _digest(folder: Folder, path: str) -> str | None:
    """None if nothing is there, and no file's hash if what is there can't be read."""
    try:
        return folder.read(path).file.sha256
    except FileNotFoundError:
        return None
    except OSError:
        return "0" * 64


def _staged(swap: Swap) -> str:
    return f"{STAGING}/{swap.name}"


def _spare(swap: Swap) -> str:
    return f"{STAGING}/{swap.name}.old"
