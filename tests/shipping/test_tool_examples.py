"""Runs the examples of memory by tool call, as the manual prints them."""

import json
import re
import sys
from pathlib import Path

import pytest

from tests.support.mounts import environment, run

DOCS = Path(__file__).parents[2] / "docs"

# The SDK's own runner, with scripted replies in place of the network and a model.
SCRIPTED_CLIENT = """
import anthropic, functools, httpx2

command = {"command": "create", "path": "/memories/drink.md", "file_text": "Prefers tea."}
replies = [
    ("tool_use", {"type": "tool_use", "id": "1", "name": "memory", "input": command}),
    ("end_turn", {"type": "text", "text": "Noted."}),
]

def reply(request):
    reason, block = replies.pop(0)
    message = {"role": "assistant", "content": [block], "stop_reason": reason}
    return httpx2.Response(200, json=message | {"id": reason, "usage": {}})

model, scripted = "none", httpx2.Client(transport=httpx2.MockTransport(reply))
anthropic.Anthropic = functools.partial(
    anthropic.Anthropic, api_key="none", base_url="http://localhost", http_client=scripted
)
memory = amf.connect(local=True).scope()
"""


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def test_the_api_and_the_memory_tool(tmp_path):
    pytest.importorskip("anthropic")
    api, tool = blocks("tools.md", "python")
    script = api + SCRIPTED_CLIENT + tool + "print(memory.read('drink.md'))"
    done = run([sys.executable, "-c", script], environment(tmp_path))
    assert done.stdout == "- Ada drinks green tea\nPrefers tea.\n"


def test_a_service_keeps_its_users_apart(tmp_path):
    [script] = blocks("recipes.md", "python")
    script += "print(memory_of('ada', 'x').history()[0].author)"
    assert run([sys.executable, "-c", script], environment(tmp_path)).stdout == "chat-1\n"


async def test_an_mcp_clients_settings(tmp_path):
    mcp = pytest.importorskip("mcp")
    [settings] = blocks("recipes.md", "json")
    server = json.loads(settings)["mcpServers"]["memory"]
    parameters = mcp.StdioServerParameters(**server, env=environment(tmp_path))
    async with mcp.Client(mcp.stdio_client(parameters, sys.__stderr__)) as session:
        await session.call_tool("memory_append", {"path": "a.md", "content": "tea"})
        assert (await session.call_tool("memory_read", {"path": "a.md"})).content[0].text == "tea"
