"""Programs that go through a tree, in the order and with the calls of the real ones."""

from contextlib import suppress

import trio

from agent_memory_fuse.model import paths


async def grep(k, folder="/", *, pace=0, stall=None):
    """`grep -r`, taking `pace` seconds a file. `stall` is (every how many files, seconds)."""
    found = {}

    async def search(folder):
        await k.stat(folder)
        for path, entry in (await k.entries(folder)).items():
            if entry.is_folder:
                await search(path)
                continue
            found[path] = await k.cat(path)
            is_stalled = stall and len(found) % stall[0] == 0
            await trio.sleep(stall[1] if is_stalled else pace)

    await search(folder)
    return found


async def rg(k, threads, *, pace=0, steals=False):
    """Its threads share one stack or, if it `steals`, take the oldest of another's when idle."""
    found, unfinished = {}, 1
    stacks = [[] for _ in range(threads)] if steals else [[]] * threads
    stacks[0].append(("/", True))

    async def thread(stack):
        nonlocal unfinished
        while unfinished:
            if not stack:
                victim = max(stacks, key=len)
                share = min(32, (len(victim) + 1) // 2)
                stack[:], victim[:share] = victim[:share], []
            if not stack:
                await trio.sleep(0.001)
                continue
            path, is_folder = stack.pop()
            if is_folder:
                entries = await k.entries(path)
                for name in (".rgignore", ".ignore", ".gitignore"):
                    with suppress(FileNotFoundError):
                        await k.cat(paths.join(path, name))
                stack += [(member, entry.is_folder) for member, entry in entries.items()]
                unfinished += len(entries)
            else:
                found[path] = await k.cat(path)
                await trio.sleep(pace)
            unfinished -= 1

    async with trio.open_nursery() as nursery:
        for stack in stacks:
            nursery.start_soon(thread, stack)
    return found
