import trio

from agent_memory_fuse.memory.parallel import write_each


async def test_names_that_meet_keep_their_order(autojump_clock):
    began = {}

    async def work(name):
        began[name] = trio.current_time()
        await trio.sleep(1)

    await write_each(["/b/c", "/a.amf.md", "/a", "/d", "/d/e"], work, lambda n: [n], lambda: 8)
    assert began == {"/b/c": 0, "/a.amf.md": 0, "/a": 1, "/d": 1, "/d/e": 2}
