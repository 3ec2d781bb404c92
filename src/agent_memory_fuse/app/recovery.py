"""`recover apply`: saving a recovery copy after all."""

from typing import TYPE_CHECKING

from agent_memory_fuse.app.context import OpenScope
from agent_memory_fuse.control.protocol import Caller, Request
from agent_memory_fuse.memory.recovery import Copy
from agent_memory_fuse.model.errors import ConfigError, Reason, StoreError

if TYPE_CHECKING:
    from agent_memory_fuse.memory.freshness import Fetched


class ApplyCopy(Request[bool], frozen=True):
    """The reply is False if the file already had this very content."""

    copy: Copy
    content: bytes
    to: str | None
    force: bool

    async def answer(self, scope: OpenScope, caller: Caller) -> bool:
        copy, content, exact = self.copy, self.content, scope.memory.exact
        if self.to is None and not belongs_to(scope, copy):
            raise ConfigError(
                f"the copy is from store {copy.store}, scope {copy.scope}, which this mount "
                "doesn't show; to put it here all the same, pass --to PATH"
            )
        path = self.to or copy.path
        current = await scope.memory.fresh.current(path)
        if current and not copy.append and current.content == content:
            return False
        if not self.force and (objection := _objection(self, current)):
            raise StoreError(Reason.STALE_VERSION, f"{path} {objection}")
        if current is None:
            await exact.create(path, content)
        else:
            await exact.update(current.item, current.content + content if copy.append else content)
        return True


def _objection(request: ApplyCopy, current: "Fetched | None") -> str | None:
    copy = request.copy
    if copy.append:
        if copy.may_be_stored and current and request.content in current.content:
            return (
                "already holds these bytes, so the append seems to have been stored; "
                "drop the copy, or pass --force to append them again"
            )
    elif current is None:
        if copy.base_sha256 and request.to is None:
            return "has been deleted since; pass --force to bring it back"
    elif current.item.sha256 != copy.base_sha256:
        return "has changed since; pass --force to overwrite it, or --to with a free name"
    elif copy.incomplete:
        return (
            "would be replaced by a save that was cut off part-way; "
            "pass --force to do that, or --to with a free name"
        )
    return None


def belongs_to(scope: OpenScope, copy: Copy) -> bool:
    return (copy.store, copy.scope) == (scope.target.store, str(scope.target.scope))
