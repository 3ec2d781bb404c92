"""Anthropic's memory tool on a handle of the Python API. `/memories` is the scope's root."""

import errno
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from agent_memory_fuse.adapters import wording
from agent_memory_fuse.adapters.extras import how_to_install
from agent_memory_fuse.api.files import Files
from agent_memory_fuse.api.store import Memory
from agent_memory_fuse.model.errors import Refusal

try:
    from anthropic.lib.tools import ToolError
    from anthropic.tools.memory import BetaAbstractMemoryTool, BetaAsyncAbstractMemoryTool
    from anthropic.types import beta
    from anyio.to_thread import run_sync
except ImportError as error:
    raise ImportError(how_to_install("anthropic"), name=error.name) from error

__all__ = ["AsyncMemoryTool", "MemoryTool"]

_ROOT = "/memories"
_DEPTH = 2  # of a folder's view


class MemoryTool(BetaAbstractMemoryTool):
    """Edits are redone on the newest text, so any number of agents may share the scope."""

    def __init__(
        self, memory: Memory, *, cache_control: beta.BetaCacheControlEphemeralParam | None = None
    ) -> None:
        super().__init__(cache_control=cache_control)
        self._memory = memory

    def view(self, command: beta.BetaMemoryTool20250818ViewCommand) -> str:
        with _as_tool_errors():
            path = _inside(command.path)
            try:
                lines = self._memory.read(path).split("\n")
            except IsADirectoryError:
                return self._view_folder(path)
            span = command.view_range or []
            first, last = span if len(span) == 2 else (1, -1)
            numbered = [f"{number:6}\t{line}" for number, line in enumerate(lines, 1)]
            shown = numbered[max(first, 1) - 1 : None if last == -1 else last]
            return "\n".join([f"{command.path}, with line numbers:", *shown])

    def create(self, command: beta.BetaMemoryTool20250818CreateCommand) -> str:
        with _as_tool_errors():
            text = _given(command.file_text, "file_text")
            self._memory._change(_inside(command.path), partial(Files.create, text=text))
        return f"Created {command.path}."

    def str_replace(self, command: beta.BetaMemoryTool20250818StrReplaceCommand) -> str:
        with _as_tool_errors():
            old, new = _given(command.old_str, "old_str"), _given(command.new_str, "new_str")
            self._memory.edit(_inside(command.path), old, new)
        return f"Edited {command.path}."

    def insert(self, command: beta.BetaMemoryTool20250818InsertCommand) -> str:
        with _as_tool_errors():
            change = _insertion(command.insert_line, _given(command.insert_text, "insert_text"))
            self._memory._change(_inside(command.path), partial(Files.rewrite, change=change))
        return f"Inserted the text in {command.path}."

    def delete(self, command: beta.BetaMemoryTool20250818DeleteCommand) -> str:
        with _as_tool_errors():
            self._memory.delete(_inside(command.path), recursive=True)
        return f"Deleted {command.path}."

    def rename(self, command: beta.BetaMemoryTool20250818RenameCommand) -> str:
        with _as_tool_errors():
            self._memory.move(_inside(command.old_path), _inside(command.new_path))
        return f"Moved {command.old_path} to {command.new_path}."

    def clear_all_memory(self) -> str:
        with _as_tool_errors():
            for entry in self._memory.list():
                self._memory.delete(entry.path, recursive=True)
        return "Deleted every file."

    def _view_folder(self, path: str) -> str:
        entries = self._memory.list(path, recursive=True)
        above = entries[0].path.count("/") if entries else 0  # the first is directly in the folder
        shown = [
            entry
            for entry in entries
            if len(names := entry.path.split("/")[above:]) <= _DEPTH
            and not any(name.startswith(".") for name in names)
        ]
        heading = f"{_ROOT}{path}, {_DEPTH} levels deep, without hidden names:"
        return f"{heading}\n{wording.listing(shown, _ROOT)}"


class AsyncMemoryTool(BetaAsyncAbstractMemoryTool):
    """`MemoryTool` for the async client, on asyncio or trio."""

    def __init__(
        self, memory: Memory, *, cache_control: beta.BetaCacheControlEphemeralParam | None = None
    ) -> None:
        super().__init__(cache_control=cache_control)
        self._tool = MemoryTool(memory)

    async def view(self, command: beta.BetaMemoryTool20250818ViewCommand) -> str:
        return await run_sync(self._tool.view, command)

    async def create(self, command: beta.BetaMemoryTool20250818CreateCommand) -> str:
        return await run_sync(self._tool.create, command)

    async def str_replace(self, command: beta.BetaMemoryTool20250818StrReplaceCommand) -> str:
        return await run_sync(self._tool.str_replace, command)

    async def insert(self, command: beta.BetaMemoryTool20250818InsertCommand) -> str:
        return await run_sync(self._tool.insert, command)

    async def delete(self, command: beta.BetaMemoryTool20250818DeleteCommand) -> str:
        return await run_sync(self._tool.delete, command)

    async def rename(self, command: beta.BetaMemoryTool20250818RenameCommand) -> str:
        return await run_sync(self._tool.rename, command)

    async def clear_all_memory(self) -> str:
        return await run_sync(self._tool.clear_all_memory)


def _insertion(after: object, addition: str) -> Callable[[str], str]:
    def insert(text: str) -> str:
        lines = text.removesuffix("\n").split("\n") if text else []
        if not (isinstance(after, int) and 0 <= after <= len(lines)):
            raise Refusal(errno.EINVAL, f"insert_line must be a number from 0 to {len(lines)}")
        lines.insert(after, addition.rstrip("\n"))
        return "\n".join(lines).removesuffix("\n") + "\n"

    return insert


def _inside(path: object) -> str:
    text = _given(path, "the path")
    if text != _ROOT and not text.startswith(f"{_ROOT}/"):
        raise ToolError(f"every path starts with {_ROOT}, such as {_ROOT}/notes.md")
    return text.removeprefix(_ROOT).rstrip("/")  # which means nothing to the SDK's own tool


def _given(value: object, name: str) -> str:
    """The SDK passes on whatever the model sent."""
    if not isinstance(value, str):
        raise ToolError(f"give {name}, as text")
    return value


@contextmanager
def _as_tool_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ToolError(wording.failure(error, _ROOT)) from None
