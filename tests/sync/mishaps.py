"""What befalls a folder or its scope when all sides agree. The machine's random steps follow.

Each takes the machine, one of its folders, and the name of a Markdown file with its content.
"""

import shutil

from agent_memory_fuse.sync.state.scrub import erase_base, find_bases, keep_out
from tests.support import faults
from tests.sync.places import write_files

PRIVATE = {".env": b"private", "own/diary.md": b"private"}


async def add_line(machine, who, name, content):
    await machine.write(who, name, content, grown := content + machine.new_line())
    return grown


async def a_write_that_has_not_seen_a_pull(machine, who, name, content):
    await add_line(machine, "mount", name, content)
    await (folder := machine.writers[who].synced).sync()
    write_files(folder.path, {name: (stale := content + machine.new_line())})
    machine.ledger.note(who, {name: content}, {name: stale})
    await folder.sync()


async def a_writer_that_no_lease_shows(machine, who, name, content):
    folder = machine.writers[who].synced
    await add_line(machine, "mount", name, content)
    with (folder / name).open("ab") as log, machine.monkeypatch.context() as patch:
        patch.setattr("agent_memory_fuse.sync.scan.syscalls.refuses_lease", lambda _: None)
        await folder.sync(code=None)
        log.write(line := machine.new_line())
    machine.ledger.note(who, {name: content}, {name: content + line})


async def a_lost_state(machine, who, name, content):
    await machine.write("mount", name, content, None)
    shutil.rmtree(machine.writers[who].synced.state_dir)


async def a_move_that_leaves_a_link(machine, who, name, content):
    folder = machine.writers[who].synced
    old, folder.path = folder.path, folder.path.rename(f"{folder.path}+")
    old.symlink_to(folder.path)
    await machine.write("mount", name, content, None)


async def a_restored_backup(machine, who, name, content):
    folder, service = machine.writers[who].synced, machine.service
    restore, clock = service.files.back_up(), service.service.clock
    service.service.clock = lambda: clock() + 1  # the service may tell only whole seconds
    newer = await add_line(machine, who, name, content)
    await folder.sync()
    restore()
    service.inject(faults.refuse(403, "OTSAuthFailed"), "ListItemVersions")
    await folder.sync(code=1)
    assert (folder / name).read_bytes() == newer
    service.files.put("/" + name, newer)


async def an_erased_scope(machine, who, name, content):
    restore = machine.service.files.back_up()
    machine.service.files.wipe()
    await add_line(machine, who, name, content)
    assert (await machine.writers[who].synced.sync(code=1)).changes == []
    restore()


async def a_redacted_secret(machine, who, name, content):
    folder, scope = machine.writers[who].synced, machine.service.files
    scope.put("/" + name, content + b"private\n")
    await folder.sync()
    scope.put("/" + name, content)
    for base in find_bases(folder.state_dir, lambda text: b"private" in text):
        erase_base(base)
    folder.write({name: b"an edit\n" + content + b"private\n"})
    assert (await folder.sync(code=1)).changes == []
    folder.write({name: content})
    await folder.sync()
    for state in folder.state_dir.glob("sync/*.db"):
        keep_out(state, b"private")
    folder.write({name: content + b"from memory: private\n"})
    assert (await folder.sync(code=1)).changes == []
    folder.write({name: content})


async def a_list_that_comes_and_goes(machine, who, name, content):
    folder = machine.writers[who].synced
    folder.write(PRIVATE | {".amfignore": "own/"})
    await folder.sync()
    await machine.writers["mount"].files()
    await machine.writers["mount"].write(".amfignore", b"!.env")
    await folder.sync()
    await machine.writers["mount"].delete(".amfignore")
    await folder.sync()


async def one_file_begun_twice(machine, who, name, content):
    name = f"day-{machine.new_line()[2:-1].decode()}.md"
    (machine.writers["two" if who == "one" else "one"].synced / name).mkdir()
    for writer in (who, "mount"):
        await machine.write(writer, name, None, machine.new_line())
    for folder in (machine.writers[who].synced, *machine.folders):
        await folder.sync()


async def two_empty_files(machine, who, name, content):
    hers, his = (f"{owner}-{machine.new_line()[2:-1].decode()}.md" for owner in ("alice", "bob"))
    await machine.write(who, hers, None, b"")
    await (folder := machine.writers[who].synced).sync()
    await machine.write(who, hers, b"", None)
    await machine.write(who, his, None, b"")
    await add_line(machine, "mount", hers, b"")
    await folder.sync()
    assert (folder / his).read_bytes() == b""
    await add_line(machine, who, his, b"")  # the ledger follows a file by its lines


ALL = [
    a_write_that_has_not_seen_a_pull,
    a_writer_that_no_lease_shows,
    a_lost_state,
    a_move_that_leaves_a_link,
    a_restored_backup,
    an_erased_scope,
    a_redacted_secret,
    a_list_that_comes_and_goes,
    one_file_begun_twice,
    two_empty_files,
]
