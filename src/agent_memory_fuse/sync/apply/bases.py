"""The text that a local edit builds on."""

from agent_memory_fuse.memory.memory import Memory
from agent_memory_fuse.memory.read.versions import past_content
from agent_memory_fuse.merge.similarity import brings_back, last_seen
from agent_memory_fuse.model.errors import StoreError
from agent_memory_fuse.model.items import sha256
from agent_memory_fuse.sync.plan.rollback import Trace, trace_of
from agent_memory_fuse.sync.plan.sides import UNKNOWN_BASE, Record
from agent_memory_fuse.sync.plan.steps import REDACTED, Withheld
from agent_memory_fuse.sync.scan.folder import MARKER, Folder
from agent_memory_fuse.sync.state.database import EMPTY, State
from agent_memory_fuse.sync.state.fingerprints import redacted_in

_HOLDS_A_SECRET = (
    f"it holds a text that `redact` has erased; take that out, or delete {MARKER[1:]} to send it "
    "all the same"
)


class Bases:
    def __init__(self, memory: Memory, folder: Folder, state: State) -> None:
        self._memory = memory
        self._folder = folder
        self._state = state

    async def of_edit(self, path: str, own: bytes, record: Record) -> Record:
        """`record` itself, unless nothing shows that the writer saw what was pulled last."""
        base = await self._last_seen(path, own, record)
        # Whatever its writer saw, an edit mustn't undo the pull that took a secret out.
        for digest in record.earlier if base is record else ():
            old, pulled = self._state.text(digest), self._state.text(record.sha256)
            if digest == sha256(own) or (
                old and pulled is not None and brings_back(old, pulled, own)
            ):
                await self.refuse_if_redacted(Record(record.item_id, digest))
        return base

    def secrets(self, path: str, content: bytes) -> set[str]:
        """Which of the texts that `redact` has erased on this machine it holds."""
        return redacted_in(path.encode() + b"\0" + content, self._state.meta)

    def refuse_secrets(self, path: str, own: bytes, live: bytes | None) -> None:
        """Unless the `live` file has them anyway."""
        found = self.secrets(path, own)
        if found and (live is None or found - self.secrets(path, live)):
            raise Withheld(_HOLDS_A_SECRET)

    async def _last_seen(self, path: str, own: bytes, record: Record) -> Record:
        is_taken_back = bool(own) and sha256(own) in (record.sha256, *record.earlier)
        if not record.earlier or is_taken_back or self._folder.was_read_before_edit(path):
            return record
        bases = [*(Record(record.item_id, digest) for digest in record.earlier), record]
        known = [(base, text) for base in bases if (text := await self.text(base)) is not None]
        if not known or known[-1][0] is not record:
            return record
        return known[last_seen([text for _, text in known], own)][0]

    async def text(self, base: Record) -> bytes | None:
        """From the state, or else from history."""
        text = self._state.text(base.sha256)
        if text is not None or base.sha256 == UNKNOWN_BASE or self._state.is_erased(base.sha256):
            return text
        try:
            return await past_content(self._memory.remote, base.item_id, base.sha256)
        except StoreError as error:
            if error.retryable:
                raise
            return None

    async def refuse_if_redacted(self, base: Record) -> None:
        """Before an edit is stored whole. Only a merge takes out what the other side took out."""
        if base.sha256 not in (UNKNOWN_BASE, EMPTY) and (
            self._state.is_erased(base.sha256)
            or await trace_of(self._memory.remote.store, base) is Trace.REDACTED
        ):
            raise Withheld(REDACTED)
