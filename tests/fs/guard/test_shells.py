"""Another mount's save comes between the open and the close of a shell's `>`."""

import errno
import os

import pytest
import trio

from agent_memory_fuse.fs.guard import processes
from agent_memory_fuse.fs.io import shells
from tests.fs.guard.test_merging import M
from tests.fs.kernel import OVERWRITE, UPDATE
from tests.fs.world import fails_with
from tests.support import faults


async def begin(world, base, name="bash", *, reads=True, path=M, **settings):
    world.files.put(path, base)
    writer = (await world.mount(**settings)).called_by(world.process(10, name=name))
    if reads:
        await writer.cat(path)
    return writer, await writer.open(path, OVERWRITE)


async def lose_the_race(world, name, base, mine, theirs, *, path=M, **how):
    writer, handle = await begin(world, base, name, path=path, **how)
    await writer.write(handle, mine)
    world.files.put(path, theirs)
    return writer, handle


@pytest.mark.parametrize("is_crowded", [False, True])
@pytest.mark.parametrize("name", ["bash", "exiting"])
async def test_added_lines_are_kept_if_their_refusal_would_go_unheard(
    world, tmp_path, monkeypatch, name, is_crowded
):
    if is_crowded:
        monkeypatch.setattr(processes, "_MOST_DESCRIPTORS", 0)
    writer, handle = await lose_the_race(world, name, b"a\n", b"m\na\ntick\n", b"a\ntick\n")
    if name == "exiting":
        (tmp_path / "proc/10/exe").unlink()
    await writer.close(handle)
    assert (world.files.get(M), world.recovered()) == (b"m\na\ntick\ntick\n", [])


@pytest.mark.parametrize(
    ("path", "base", "mine", "theirs", "both"),
    [
        (M, b"a\nb\n", b"a\nB\n", b"a\nb\nt\n", b"a\nB\nt\n"),
        (M, b"a\nb\nc\n", b"a\nB\nc\n", b"a\nb\nC\n", b"a\nB\nC\n"),
        (M, b"", b"# N\n- m\n", b"# N\n- t\n", b"# N\n- t\n- m\n"),
        (M, b"a", b"a\nm", b"a\nt", b"a\nt\nm"),
        (M, b"a\n", b"a\nm\n", b"", b"m\n"),
        ("/a.log", b"a\n", b"a\nm\n", b"a\nt\n", b"a\nt\nm\n"),
    ],
    ids=["the last line", "the next line", "a first text", "no last newline", "emptied", "a log"],
)
async def test_an_edit_goes_into_the_newest_text(world, path, base, mine, theirs, both):
    shell, handle = await lose_the_race(world, "bash", base, mine, theirs, path=path)
    await shell.close(handle)
    assert (world.files.get(path), world.recovered()) == (both, [])


@pytest.mark.parametrize(
    ("name", "path", "base", "mine", "theirs", "reads"),
    [
        ("agent", M, b"- a\n", b"- a\n- m\n", b"- a\n- t\n", True),
        ("agent", M, b"5\n", b"6\n", b"7\n", True),
        ("bash", M, b"- a\n", b"- a\n- m\n", b"- a\n- t\n", False),
        ("bash", M, b"n: 5\n", b"n: 6\n- m\n", b"n: 6\n- t\n", True),
        ("bash", "/a.json", b"[\n ]\n", b"[\n1\n ]\n", b"[\n2\n ]\n", True),
        ("bash", "/a.json", b"", b"true\n", b"false\n", True),
    ],
    ids=["one who hears", "its count", "no read", "one line by both", "data", "first data"],
)
async def test_nothing_else_merges_unasked(world, name, path, base, mine, theirs, reads):
    writer, handle = await lose_the_race(world, name, base, mine, theirs, path=path, reads=reads)
    with fails_with(errno.ESTALE):
        await writer.close(handle)
    assert (world.files.get(path), world.recovered()) == (theirs, [(path, mine)])


whole_values = pytest.mark.parametrize(
    ("path", "base", "mine"),
    [
        (M, b"5\n", b"6\n"),
        (M, b"", b"1\n"),
        (M, b"", b"10"),
        (M, b"-1", b"0"),
        (M, b"  9\r\n", b" 10\r\n"),
        ("/a.json", b'{"a":1}', b'{"a":2}'),
        ("/a.json", b"[]\n", b"[\n  {\n  },\n  [1]\n]\n"),
        ("/a.JSON", b"", b'\xef\xbb\xbf{\r\n"a": []\r\n}\r\n'),
    ],
)


async def write_by_line(shell, handle, text):
    offset = 0
    for line in text.splitlines(True):
        await shell.write(handle, line, offset)
        offset += len(line)


@whole_values
async def test_a_whole_value_is_refused_at_its_write(world, path, base, mine):
    shell, handle = await begin(world, base, path=path)
    world.files.put(path, mine)
    with fails_with(errno.ESTALE):
        await write_by_line(shell, handle, mine)
    world.files.put(path, base)
    with fails_with(errno.ESTALE):  # since the shell will do it again
        await shell.close(handle)
    assert (world.files.get(path), world.recovered()) == (base, [(path, mine)])
    assert not any(copy.incomplete for copy in world.recovery.copies())


@whole_values
async def test_a_whole_value_is_stored_by_its_write(world, path, base, mine):
    shell, handle = await begin(world, base, path=path)
    await write_by_line(shell, handle, mine)
    world.files.put(path, b"7\n")
    await shell.close(handle)
    assert (world.files.contents(path), world.recovered()) == ([base, mine, b"7\n"], [])


@pytest.mark.parametrize(
    ("base", "mine"),
    [
        (b"a\nc\nd\nb\n", b"a\nb\nc\nd\n"),
        (b"n: 1\n- a\n", b"n: 2\n- a\n- m\n"),
        (b"a\n", b"1\n2\n"),
        (b"{}\n", b"[1]\n[2]\n"),
        (b"entry 1\n", b"entry 2\nentry 1\n"),
        (b"{}\n[]\n", b"[1]\n{}\n[]\n"),
        (b"", b"[1]\n[2]\n"),
    ],
)
async def test_a_text_that_comes_line_by_line_is_one_version(world, base, mine):
    shell, handle = await begin(world, base)
    await write_by_line(shell, handle, mine)
    await shell.close(handle)
    assert world.files.contents(M) == [base, mine]


@pytest.mark.parametrize("old", [b"", b"- a\n", b"- a\n- b\n"])
@pytest.mark.parametrize("writer", ["bash", "awk"])
async def test_a_write_after_a_pause_hears_of_the_change(world, tmp_path, old, writer):
    shell, handle = await begin(world, b"- a\n- b\n")
    (tmp_path / "proc/10/exe").unlink()
    (tmp_path / "proc/10/exe").symlink_to(writer)
    world.files.put(M, "- t\n")
    await trio.sleep(0.2)
    if old:
        await shell.write(handle, old)
    with fails_with(errno.ESTALE):
        await shell.write(handle, b"- m\n", len(old))
    with fails_with(errno.ESTALE):
        await shell.close(handle)
    assert (world.files.get(M), world.recovered()) == (b"- t\n", [(M, old + b"- m\n")])
    assert [copy.incomplete for copy in world.recovery.copies()] == [old != b"- a\n- b\n"]
    await shell.cat(M)
    await shell.save(M, b"- t\n- m\n")
    assert world.files.get(M) == b"- t\n- m\n"


async def test_so_does_a_write_after_a_refused_flush(world):
    shell, handle = await lose_the_race(world, "bash", b"a\nb\n", b"m\n", b"a\nB\n")
    with fails_with(errno.ESTALE):
        await shell.flush(handle)
    with fails_with(errno.ESTALE):
        await shell.write(handle, b"a\nb\n", 2)
    assert world.files.get(M) == b"a\nB\n"


async def test_a_pause_alone_refuses_nothing(world):
    shell, handle = await begin(world, b"- a\n")
    for offset, line in (0, b"- m\n"), (4, b"- a\n"):
        await trio.sleep(0.2)
        await shell.write(handle, line, offset)
        assert world.files.get(M) == b"- a\n"
    await shell.close(handle)
    assert world.files.get(M) == b"- m\n- a\n"


@pytest.mark.parametrize("name", ["bash", "agent"])
@pytest.mark.parametrize(
    ("start", "theirs", "both"),
    [
        (b"top\n", b"top\nt\n", b"top\nold\nt\n"),
        (b"top\n", b"t\ntop\n", b"t\ntop\nold\n"),
        (b"top\n", b"TOP\n", b"TOP\nold\n"),
        (b"to", b"tot\n", b"tot\nold\n"),
    ],
    ids=["appended", "prepended", "edited", "in mid-line"],
)
async def test_a_text_that_is_stored_in_part_is_always_finished(world, name, start, theirs, both):
    writer, handle = await begin(world, b"old\n", name)
    await writer.write(handle, start)
    await writer.flush(handle)
    world.files.put(M, theirs)
    await trio.sleep(0.2)
    await writer.write(handle, b"ol", len(start))
    await writer.write(handle, b"d\n", len(start) + 2)
    assert world.files.get(M) == theirs
    await writer.close(handle)
    assert (world.files.get(M), world.recovered()) == (both, [])


async def test_in_an_append_only_file_its_rest_goes_last(world):
    shell, handle = await begin(world, b"a\n", append_only=(M,))
    await shell.write(handle, b"a\nm\n")
    await shell.flush(handle)
    world.files.put(M, "a\nm\nt\n")
    await shell.write(handle, b"n\n", 4)
    await shell.close(handle)
    assert world.files.get(M) == b"a\nm\nt\nn\n"


@pytest.mark.parametrize("theirs", [b"t\nold\n", b"old\nt\n"])
async def test_a_start_that_lost_the_race_is_finished_too(world, theirs):
    shell, handle = await lose_the_race(world, "bash", b"old\n", b"m\n", theirs)
    await shell.flush(handle)
    await shell.write(handle, b"old\n", 2)
    await shell.close(handle)
    assert (world.files.get(M), world.recovered()) == (b"m\n" + theirs, [])


async def test_a_line_that_was_flushed_half_is_finished(world):
    shell, handle = await lose_the_race(world, "bash", b"- a\n", b"- a\n- on ", b"- a\n- t\n")
    await shell.flush(handle)
    await shell.write(handle, b"Monday\n", 9)
    await shell.close(handle)
    assert (world.files.get(M), world.recovered()) == (b"- a\n- on Monday\n- t\n", [])


async def test_a_refusal_that_was_heard_stays_one(world, tmp_path):
    """As with `cat > f 2>&1`, which then writes its complaint there, and exits."""
    writer, handle = await lose_the_race(world, "cat", b"- a\n", b"- a\n- m\n", b"- t\n- a\n")
    with fails_with(errno.ESTALE):
        await writer.flush(handle)
    await writer.write(handle, b"cat: write error\n", 8)
    (tmp_path / "proc/10/exe").unlink()
    with fails_with(errno.ESTALE):
        await writer.close(handle)
    assert world.files.get(M) == b"- t\n- a\n"


@pytest.mark.parametrize(("flags", "reads"), [(OVERWRITE, False), (UPDATE | os.O_TRUNC, True)])
async def test_only_a_streamed_edit_is_finished_on_anothers_text(world, flags, reads):
    world.files.put(M, "a\n")
    writer = (await world.mount()).called_by(world.process(10))
    if reads:
        await writer.cat(M)
    handle = await writer.open(M, flags)
    await writer.write(handle, b"m\n")
    await writer.flush(handle)
    world.files.put(M, "t\n")
    await writer.write(handle, b"n\n", 2)
    with fails_with(errno.ESTALE):
        await writer.close(handle)
    assert world.files.get(M) == b"t\n"


async def test_its_own_write_in_doubt_refuses_no_shell(world):
    shell, handle = await begin(world, b"a\nb\n")
    world.service.inject(faults.drop(applied=True), "UpdateItem")
    world.service.inject(faults.server_error(applied=False), times=None)
    await shell.write(handle, b"A\nb\n")
    with fails_with(errno.EAGAIN):
        await shell.flush(handle)
    assert world.files.get(M) == b"A\nb\n"
    await trio.sleep(0.2)
    began = trio.current_time()
    await shell.write(handle, b"m\n", 4)
    assert trio.current_time() == began  # in a known outage
    world.service.heal()
    await trio.sleep(30)
    await shell.fs.refresh()
    await shell.write(handle, b"n\n", 6)
    await shell.close(handle)
    assert (world.files.get(M), world.recovered()) == (b"A\nb\nm\nn\n", [])


async def test_an_outage_holds_a_write_up_only_briefly(world):
    shell, handle = await begin(world, b"a\n")
    world.service.inject(faults.stall(applied=False), times=None)
    await trio.sleep(0.2)
    with trio.fail_after(1.1):
        await shell.write(handle, b"m\n")


async def test_a_count_that_replaces_no_read_waits_for_close(world):
    shell, handle = await begin(world, b"5\n", reads=False)
    await shell.write(handle, b"6\n")
    assert world.files.get(M) == b"5\n"


async def test_merging_keeps_what_splicing_would(world):
    shell, handle = await begin(world, b"a\nb\nc\nd\ne\n", merge=True)
    world.files.put(M, "a\nb\nc\ne\nd\n")
    await trio.sleep(0.2)
    await shell.write(handle, b"b\na\nc\nd\ne\n")
    await shell.close(handle)
    assert world.files.get(M) == b"b\na\nc\ne\nd\n"


@pytest.mark.parametrize(("path", "is_here"), [("/a.json", False), (M, True)])
async def test_a_rest_is_not_added_to_a_text_known_to_be_anothers(world, path, is_here):
    shell, handle = await begin(world, b"[1]\n", path=path)
    await shell.write(handle, b"[\n")
    await shell.flush(handle)
    if is_here:
        await shell.called_by(world.process(11)).save(path, b"[3]\n")
    else:
        world.files.put(path, "[3]\n")
    with fails_with(errno.ESTALE):
        try:
            await shell.write(handle, b"2]\n", 2)
        finally:
            await shell.close(handle)
    assert (world.files.get(path), world.recovered()) == (b"[3]\n", [(path, b"[\n2]\n")])


async def test_the_first_write_to_a_new_file_hears_that_the_name_was_taken(world):
    shell = (await world.mount()).called_by(world.process(10, name="bash"))
    with fails_with(errno.ENOENT):
        await shell.cat(M)
    world.files.put(M, "theirs\n")
    handle = await shell.open(M, OVERWRITE)
    with fails_with(errno.ESTALE):
        await shell.write(handle, b"mine\n")
    assert (world.files.get(M), world.recovered()) == (b"theirs\n", [(M, b"mine\n")])


async def test_a_hidden_file_that_two_mounts_begin_has_the_lines_of_both(world):
    two = [(await world.mount()).called_by(world.process(n, name="sh")) for n in (10, 11)]
    for agent in two:
        with fails_with(errno.ENOENT):
            await agent.cat("/.notes")
        await agent.save("/.notes", b"- %d\n" % agent.pid)
        await trio.sleep(0.5)
    await trio.sleep(5)
    assert [await agent.cat("/.notes") for agent in two] == [b"- 10\n- 11\n"] * 2
    assert world.recovered() == []


@pytest.mark.parametrize(
    ("path", "first"), [("/.count", b"1\n"), ("/.state.json", b"[1]\n"), ("/.state", b"[\n 1\n]")]
)
async def test_two_mounts_cannot_both_begin_a_hidden_value(world, path, first):
    one, other = [(await world.mount()).called_by(world.process(n, name="sh")) for n in (10, 11)]
    for shell in one, other:
        with fails_with(errno.ENOENT):
            await shell.cat(path)
    await one.save(path, first)
    with fails_with(errno.ESTALE):
        await other.save(path, first)
    assert await other.cat(path) == first
    await other.save(path, b"2\n")
    await trio.sleep(5)
    assert await one.cat(path) == b"2\n"


async def test_a_text_is_tried_as_json_only_so_often(world, monkeypatch):
    tries = []
    monkeypatch.setattr(shells, "is_json", tries.append)
    shell, handle = await begin(world, b"[]\n", path="/a.json")
    await write_by_line(shell, handle, text := b"[[0]\n" + b",[1]\n" * 500 + b"]\n")
    await shell.close(handle)
    assert (len(tries), world.files.get("/a.json")) == (shells._MOST_PARSES, text)


async def test_another_users_script_is_known_by_its_interpreter(world, tmp_path, monkeypatch):
    monkeypatch.setattr(processes.Process, "_program", lambda self: "")  # hidden
    world.files.put(M, "a\n")
    script = (await world.mount()).called_by(world.process(10, name="remember.sh"))
    (tmp_path / "proc/10/cmdline").write_text("/bin/bash\0./remember.sh\0")
    await script.cat(M)
    await script.write(handle := await script.open(M, OVERWRITE), b"a\nm\n")
    world.files.put(M, "a\nt\n")
    await script.close(handle)
    assert world.files.get(M) == b"a\nt\nm\n"
