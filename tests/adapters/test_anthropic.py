"""The SDK's own tool on a folder is the judge. No model is called."""

import asyncio
import random
from types import SimpleNamespace

import pytest

import agent_memory_fuse as amf
from tests.support.api import keywords

NAMES = ["", "a.md", "b.txt", "d", "d/", "d/a.md", "d/e/c.md", "a.md/x.md", "e", ".hidden", "../x"]
TEXTS = ["", "\n", "tea", "tea\n", "a\r\nb\r\n", "a\n\n", "tea tea", "a", "茶\u2028\n\nb"]


@pytest.fixture
def sdk():
    """Imported here, so that only the process that runs these tests waits for it."""
    judge = pytest.importorskip("anthropic.tools.memory").BetaLocalFilesystemMemoryTool
    from anthropic.lib.tools import ToolError

    from agent_memory_fuse.anthropic import AsyncMemoryTool, MemoryTool

    return SimpleNamespace(judge=judge, error=ToolError, tool=MemoryTool, in_async=AsyncMemoryTool)


@pytest.fixture
def store(service):
    with amf.connect(**keywords(service)) as opened:
        yield opened


def random_command(chance):
    def path():
        return f"/memories/{chance.choice(NAMES)}"

    def text():
        return chance.choice(TEXTS)

    span = [chance.randint(-1, 3), chance.randint(-2, 4)]
    commands = {
        "view": {"path": path(), "view_range": chance.choice([None, span])},
        "create": {"path": path(), "file_text": text()},
        "str_replace": {"path": path(), "old_str": text(), "new_str": text()},
        "insert": {"path": path(), "insert_line": chance.randint(-1, 3), "insert_text": text()},
        "delete": {"path": path()},
        "rename": {"old_path": path(), "new_path": path()},
    }
    [name] = chance.choices(list(commands), [2, 3, 3, 3, 1, 2])
    return {"command": name, **commands[name]}


@pytest.mark.parametrize("seed", range(2))
def test_the_same_calls_succeed_and_the_same_bytes_result(sdk, store, service, tmp_path, seed):
    chance, root = random.Random(seed), tmp_path / "memories"
    ours, judge = sdk.tool(store.scope()), sdk.judge(str(tmp_path))

    def outcome(tool, command):
        try:
            result = tool.call(command)
        except sdk.error:
            return None
        is_view_of_file = command["command"] == "view" and "line numbers" in result
        return result.split("\n")[1:] if is_view_of_file and result[-2:] != ":\n" else []

    for _ in range(250):
        command = random_command(chance)
        assert outcome(ours, command) == outcome(judge, command), command
        found = sorted(root.rglob("*"), reverse=True)
        files = {f"/{f.relative_to(root)}": f.read_bytes() for f in found if f.is_file()}
        stored = {path.removesuffix(".amf.md"): data for path, data in service.files.all().items()}
        assert stored == files, command
        for folder in found:  # the service has no empty folders
            if folder.is_dir() and not any(folder.iterdir()):
                folder.rmdir()


def test_a_folders_view_and_clearing(sdk, store, service):
    service.files.put_all(dict.fromkeys(["/a.md", "/d/b.md", "/d/e/c.md", "/.x/y.md"], "tea"))
    tool = sdk.tool(store.scope())
    assert tool.call({"command": "view", "path": "/memories"}).split("\n")[1:] == [
        "/memories/a.md\t3 bytes",
        "/memories/d/",
        "/memories/d/b.md\t3 bytes",
        "/memories/d/e/",
    ]
    for wrong in ({"path": "/memories2/a.md", "file_text": ""}, {"path": "/memories/z.md"}):
        with pytest.raises(sdk.error):
            tool.call({"command": "create", **wrong})
    tool.clear_all_memory()
    assert service.files.all() == {}


def test_parallel_agents_lose_no_insertion(sdk, store, service):
    service.files.put("/a.md", "")
    insert = {"command": "insert", "path": "/memories/a.md", "insert_line": 0}

    async def main():
        tools = {letter: sdk.in_async(store.scope()) for letter in "abcdef"}
        await asyncio.gather(*(tools[key].call(insert | {"insert_text": key}) for key in tools))

    asyncio.run(main())
    assert sorted(service.files.get("/a.md").decode().split()) == list("abcdef")
