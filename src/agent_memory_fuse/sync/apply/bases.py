"""The text that a local edit builds on, and whether the edit may leave the folder."""

import errno

from agent_memory_fuse.memory.read.freshness import Fetched
from agent_memory_fuse.memory.read.versions import past_content
from agent_memory_fuse.merge.similarity import brings_back, last_seen
from agent_memory_fuse.model.errors import Refusal, StoreError
from agent_memory_fuse.model.items import sha256
from agent_memory_fuse.sync.plan.rollback import Trace, trace_of
from agent_memory_fuse.sync.plan.sides import EMPTY, UNKNOWN_BASE, Record
from agent_memory_fuse.sync.plan.steps import REDACTED, Action, Direction, Step, Withheld
from agent_memory_fuse.sync.scan.folder import MARKER
from agent_memory_fuse.sync.scan.ignore import IGNORE_FILE
from agent_memory_fuse.sync.scan.keys import keys_in
from agent_memory_fuse.sync.state.fingerprints import redacted_in
from agent_memory_fuse.sync.work import Work

_HOLDS_A_SECRET = (
    f"it holds a text that `redact` has erased; take that out, or delete {MARKER[1:]} to send it "
    "all the same"
)
_HOLDS_A_KEY = (
    "it holds a private key or a cloud credential; take that out, or add a line `!NAME` to "
    f"{IGNORE_FILE} to send it all the same"
)


async def base_of(
    work: Work, step: Step, local_path: str, own: bytes, live: Fetched | None
) -> Record | None:
    """On which to combine `own` with `live`. None if it is to be stored as it is."""
    _refuse_secrets(work, step.path, own, live)
    if (record := work.sides.records.get(step.path)) is None:
        return Record(live.item.id, EMPTY) if live else None
    if live is None:
        await refuse_if_redacted(work, record)
        return None
    base = await _last_seen(work, local_path, own, record)
    if base is record:
        await _refuse_if_brought_back(work, own, record)
    # Now, or the text would go to a conflict copy.
    if work.memory.rules.append_only.naming(step.path):
        old = await text_of(work, base) or b""
        work.memory.rules.check_only_adds(step.path, lambda: own.startswith(old))
    if base is record:
        return None if step.action is Action.PUSH else base
    if work.wishes.direction is not Direction.BOTH:
        raise Withheld("nothing shows that its writer saw the last pull, and push doesn't merge")
    work.report.on_earlier_base.add(step.path)
    return base


def secrets_in(work: Work, path: str, content: bytes) -> set[str]:
    """Its keys, and a name for each text in it that `redact` has erased on this machine."""
    keys = set() if work.ignored.may_hold_keys(path) else keys_in(content)
    return keys | redacted_in(path.encode() + b"\0" + content, work.state.meta)


async def text_of(work: Work, base: Record) -> bytes | None:
    """From the state, or else from history."""
    text = work.state.text(base.sha256)
    if text is not None or base.sha256 == UNKNOWN_BASE or work.state.is_erased(base.sha256):
        return text
    try:
        return await past_content(work.memory.remote, base.item_id, base.sha256)
    except StoreError as error:
        if error.retryable:
            raise
        return None


async def refuse_if_redacted(work: Work, base: Record) -> None:
    """Before an edit is stored whole. Only a merge takes out what the other side took out."""
    if base.sha256 not in (UNKNOWN_BASE, EMPTY) and (
        work.state.is_erased(base.sha256)
        or await trace_of(work.memory.remote.store, base) is Trace.REDACTED
    ):
        raise Withheld(REDACTED)


def _refuse_secrets(work: Work, path: str, own: bytes, live: Fetched | None) -> None:
    """Unless the `live` file has them anyway."""
    if (found := secrets_in(work, path, own)) and live:
        found -= secrets_in(work, path, live.content)
    if not found.isdisjoint(work.state.meta):
        raise Withheld(_HOLDS_A_SECRET)
    if found:
        raise Refusal(errno.EPERM, _HOLDS_A_KEY)


async def _refuse_if_brought_back(work: Work, own: bytes, record: Record) -> None:
    """Whatever its writer saw, an edit mustn't undo the pull that took a secret out."""
    for digest in record.earlier:
        old, pulled = work.state.text(digest), work.state.text(record.sha256)
        if digest == sha256(own) or (old and pulled is not None and brings_back(old, pulled, own)):
            await refuse_if_redacted(work, Record(record.item_id, digest))


async def _last_seen(work: Work, path: str, own: bytes, record: Record) -> Record:
    """`record` itself, unless nothing shows that the writer saw what was pulled last."""
    is_taken_back = bool(own) and sha256(own) in (record.sha256, *record.earlier)
    if not record.earlier or is_taken_back or work.folder.was_read_before_edit(path):
        return record
    bases = [*(Record(record.item_id, digest) for digest in record.earlier), record]
    known = [(base, text) for base in bases if (text := await text_of(work, base)) is not None]
    if not known or known[-1][0] is not record:
        return record
    return known[last_seen([text for _, text in known], own)][0]
