"""With the official client. Each server takes a second or two to start, so there are few."""

import subprocess
import sys

import pytest

from tests.support.mounts import PROGRAM, environment, run

READERS = {"memory_list", "memory_read", "memory_search", "memory_history"}


def client(service, tmp_path, variables=None):
    mcp = pytest.importorskip("mcp")
    env = {name: str(value) for name, value in environment(tmp_path, variables).items()}
    command = {"command": str(PROGRAM), "args": ["mcp", *service.flags, "--session", "model"]}
    return mcp.Client(
        mcp.stdio_client(mcp.StdioServerParameters(**command, env=env), sys.__stderr__)
    )


async def test_every_tool(service, tmp_path):
    async with client(service, tmp_path) as session:

        async def call(tool, *, fails=False, **arguments):
            result = await session.call_tool(f"memory_{tool}", arguments)
            assert result.is_error == fails, result.content
            return result.content[0].text

        tools = (await session.list_tools()).tools
        assert {tool.name: list(tool.input_schema["properties"]) for tool in tools} == {
            "memory_list": ["path"],
            "memory_read": ["path"],
            "memory_write": ["path", "content", "overwrite"],
            "memory_edit": ["path", "old_text", "new_text"],
            "memory_append": ["path", "content"],
            "memory_move": ["path", "to"],
            "memory_delete": ["path"],
            "memory_search": ["query", "limit"],
            "memory_history": ["path"],
        }
        assert {tool.name for tool in tools if tool.annotations.read_only_hint} == READERS
        destructive = {tool.name for tool in tools if tool.annotations.destructive_hint}
        assert destructive == {"memory_write", "memory_edit", "memory_delete"}

        await call("write", path="a.md", content='{"drink": "tea"}')
        await call("edit", path="a.md", old_text="tea", new_text="绿茶")
        await call("append", path="a.md", content="\r\n")
        await call("move", path="a.md", to="notes/b.md")
        assert await call("read", path="notes/b.md") == '{"drink": "绿茶"}\r\n'
        assert await call("list") == "/notes/"
        assert (await call("search", query="茶")).startswith('/notes/b.md:1\n{"drink"')
        assert "renamed /notes/b.md by model" in await call("history", path="notes/b.md")

        service.files.put("/notes/b.md", "theirs")
        assert "read it again" in await call("write", path="notes/b.md", content="", fails=True)
        assert "inside the memory" in await call("read", path="../x", fails=True)
        await call("read", path="notes/b.md")
        await call("delete", path="notes/b.md")
        assert service.files.all() == {}

        service.files.put_all({f"/{number:0200}.md": "tea " * 300 for number in range(120)})
        for text in (await call("list"), await call("search", query="tea", limit=10**30)):
            assert len(text) < 21_000
            assert "more not shown" in text


async def test_read_only_offers_only_the_tools_that_read(service, tmp_path):
    async with client(service, tmp_path, {"AGENT_MEMORY_READ_ONLY": "true"}) as session:
        assert {tool.name for tool in (await session.list_tools()).tools} == READERS
        assert (await session.call_tool("memory_append", {"path": "a", "content": "x"})).is_error
    assert service.files.all() == {}


def test_it_exits_quietly_when_stdin_closes(tmp_path):
    pytest.importorskip("mcp")
    how = {"env": environment(tmp_path), "stdin": subprocess.DEVNULL, "capture_output": True}
    done = subprocess.run([PROGRAM, "mcp", "--local"], **how, timeout=60, check=False)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


@pytest.mark.parametrize(
    ("extra", "module", "code"), [("mcp", "__main__", 4), ("anthropic", "anthropic", 1)]
)
def test_a_missing_extra_says_how_to_install_it(tmp_path, extra, module, code):
    script = f"import sys; sys.modules['{extra}'] = None; import agent_memory_fuse.{module}"
    done = run([sys.executable, "-c", script, "mcp", "--local"], environment(tmp_path), code=code)
    assert f"pip install '.[{extra}]'" in done.stderr
