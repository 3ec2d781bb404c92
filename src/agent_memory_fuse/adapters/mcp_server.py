"""One handle as an MCP server. The tools' docstrings are what the model is told."""

import functools
from collections.abc import Callable
from typing import Any

import trio
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

from agent_memory_fuse import PROGRAM, __version__
from agent_memory_fuse.adapters import wording
from agent_memory_fuse.api.store import Memory
from agent_memory_fuse.model.text import printable

_INSTRUCTIONS = (
    "Your lasting memory: Markdown files that outlive this conversation, and that other agents may "
    "change at the same time. Paths look like notes/tea.md. Search or list it before you answer "
    "from memory."
)
_MOST_VERSIONS = 50


class _Tools:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory

    def memory_list(self, path: str = "/") -> str:
        """List the files and folders directly in a memory folder. Folders end in a slash."""
        return wording.listing(self._memory.list(path))

    def memory_read(self, path: str) -> str:
        """Read the whole of a memory file, as it is now."""
        return self._memory.read(path)

    def memory_search(self, query: str, limit: int = 5) -> str:
        """Find the memory files that best answer a question in plain words, best first. Each comes
        with its best passage and that passage's line. It matches words, not meanings, so try other
        words if it finds nothing."""
        hits = self._memory.search(query, limit=limit)
        found = [f"{printable(hit.path)}:{hit.line}\n{hit.text}\n" for hit in hits]
        return wording.bounded(found, "No file has any of these words.", "use rarer words")

    def memory_history(self, path: str = "/") -> str:
        """Show who changed a memory file, or the files in a folder, and when: the newest 50
        changes, newest first."""
        lines = [
            printable(f"{v.time:%Y-%m-%dT%H:%M:%SZ} {v.operation} {v.path} by {v.author or '?'}")
            for v in self._memory.history(path, limit=_MOST_VERSIONS)
        ]
        return wording.bounded(lines, "There are no changes yet.", "they are older")

    def memory_write(self, path: str, content: str, overwrite: bool = False) -> str:
        """Create a memory file, or replace all of one that you have read. Folders need no creating.
        It fails rather than replace text that you haven't seen: then read the file, and write again
        with what others added. overwrite=true discards such text. For a small change, prefer
        memory_edit or memory_append."""
        self._memory.write(path, content, overwrite=overwrite)
        return "Saved."

    def memory_edit(self, path: str, old_text: str, new_text: str) -> str:
        """Replace old_text with new_text in a memory file. old_text must match exactly one place,
        blanks included. What others change elsewhere in the file is kept."""
        self._memory.edit(path, old_text, new_text)
        return "Edited."

    def memory_append(self, path: str, content: str) -> str:
        """Add content to the end of a memory file, which is created if need be. It is safe while
        others write too. No line break is added, so end content with one."""
        self._memory.append(path, content)
        return "Appended."

    def memory_move(self, path: str, to: str) -> str:
        """Rename a memory file or folder. `to` is its whole new path, which must be free."""
        self._memory.move(path, to)
        return "Moved."

    def memory_delete(self, path: str) -> str:
        """Delete one memory file. It fails if someone changed the file after you read it. A folder
        goes with its last file."""
        self._memory.delete(path)
        return "Deleted."


def serve(memory: Memory, *, read_only: bool) -> None:
    """Until stdin closes."""
    server = MCPServer(PROGRAM, instructions=_INSTRUCTIONS, version=__version__, log_level=None)

    def offer(*tools: Callable[..., str], reads: bool = False, destroys: bool = False) -> None:
        hints = ToolAnnotations(
            read_only_hint=reads, destructive_hint=destroys, open_world_hint=False
        )
        for tool in tools:
            server.add_tool(
                _reporting_failures(tool),
                description=" ".join((tool.__doc__ or "").split()),
                annotations=hints,
                structured_output=False,
            )

    tools = _Tools(memory)
    offer(tools.memory_list, tools.memory_read, reads=True)
    offer(tools.memory_search, tools.memory_history, reads=True)
    if not read_only:
        offer(tools.memory_append, tools.memory_move)
        offer(tools.memory_write, tools.memory_edit, tools.memory_delete, destroys=True)
    trio.run(server.run_stdio_async)


def _reporting_failures(tool: Callable[..., str]) -> Callable[..., str]:
    @functools.wraps(tool)
    def call(**arguments: Any) -> str:
        try:
            return tool(**arguments)
        except OSError as error:
            raise ToolError(wording.failure(error)) from None

    return call
