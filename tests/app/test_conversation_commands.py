"""`remember`, `task` and `store`, through a mount and with connection flags."""

import json

import pytest

from tests.support import faults
from tests.support.mounts import both_dialects

CHAT = "\n".join(json.dumps({"role": "user", "content": f"said {n}."}) for n in range(1, 46))


@pytest.fixture
def flags(service):
    service.create_store("chat", "messages")
    return [*service.flags, "--store", "chat"]


def with_status(status, **more):
    def change(reply):
        reply.get("task", reply).update(status=status, **more)
        return reply

    return faults.rewrite(change)


@both_dialects
def test_through_a_mount_of_generated_files(service, flags, mounts):
    mount = mounts.start(None, *flags, "--negative-ttl=1h", "--directory-ttl=1h")
    at, folder = ["--mountpoint", mount.path], mount.path / "transcripts"
    assert (list(mount.path.iterdir()), folder.exists()) == ([], False)
    service.inject(with_status("queued"), "AddMemories", times=None)
    service.inject(faults.refuse(404, "NOT_FOUND"), "GetMemoryTask")
    service.inject(with_status("running"), "GetMemoryTask")
    options = ["--metadata", "a=b=c", "--reference-time", "2026-01-02T03:04:05Z", "--wait"]
    result = mount.cli("remember", *at, "--messages", "-", *options, "--json", input=CHAT)
    sent = json.loads(result.stdout)
    assert [(r["last"], r["status"]) for r in sent] == [(n, "completed") for n in (20, 40, 45)]
    bodies = [request.body for request in service.requests("AddMemories")]
    assert [m for body in bodies for m in body["messages"]] == list(
        map(json.loads, CHAT.split("\n"))
    )
    assert {(b["metadata"]["a"], b["referenceTime"]) for b in bodies} == {("b=c", options[3])}
    assert "said 45." in max(folder.iterdir()).read_text()

    request_id = sent[0]["request_id"]
    assert mount.cli("task", request_id, *at).stdout.split()[3:5] == [request_id, "completed"]
    assert "no task" in mount.cli("task", "nonesuch", *at, code=4).stderr
    undo = mount.cli("undo", *at, "--session", "any", "--yes", code=4)
    assert "generates these files" in undo.stderr

    mount.cli("store", "create", "older", "--storage-mode", "FILE+OTS", *at)
    shown = json.loads(mount.cli("store", "show", "older", *at, "--json").stdout)
    assert (shown["name"], shown["storage_mode"]) == ("older", "file+ots")
    rows = mount.cli("store", "list", *at).stdout.splitlines()[1:]
    assert [row.split()[0] for row in rows] == ["agent_files", "chat", "older"]


def test_with_a_local_store(mounts):
    kind = ["--input", "messages", "--output", "structured", "--output", "file"]
    mounts.cli("store", "create", "chat", *kind, "--local")
    assert "already exists" in mounts.cli("store", "create", "chat", "--local", code=4).stderr
    [listed] = json.loads(mounts.cli("store", "list", "--local", "--json").stdout)
    assert (listed["input_type"], listed["output_types"]) == ("messages", ["file", "structured"])
    arguments = ["remember", "--local", "--store", "chat", "--text", "-", "--json"]
    assert json.loads(mounts.cli(*arguments, input="tea").stdout)[0]["status"] == "completed"
    [refused] = json.loads(mounts.cli(*arguments, "--sync", input="tea", code=4).stdout)
    assert refused["status"] == "refused"


def test_sync_prints_the_memory_ids(service, mounts):
    service.create_store("facts", "messages", ["structured"])
    service.inject(with_status("completed", memoryIds=["m1", "m2"]), "AddMemories")
    result = mounts.cli("remember", *service.flags, "--store", "facts", "--text", "tea", "--sync")
    assert result.stdout.split()[-1] == "m1,m2"


def test_nothing_is_sent_unless_all_input_is_good(service, flags, mounts):
    for arguments, cause in [
        (["remember", "--messages", "-"], "stdin: message 46: `role` is missing"),
        (["remember", "--messages", mounts.folder / "absent"], "No such file"),
        (["remember", "--messages", "/dev/zero"], "over the limit of 32MiB"),
        (["remember", "--text", "a", "--messages", "-"], "either --text or --messages"),
        (["remember", "--text", " "], "is empty"),
        (["remember", "--text", "a", "--metadata", "novalue"], "KEY=VALUE"),
        (["store", "create", "my-store"], "letters, digits and _"),
        (["store", "create", "s", "--storage-mode", "ots", "--input", "file"], "combined"),
    ]:
        assert cause in mounts.cli(*arguments, *flags, input=CHAT + "\n{}", code=4).stderr
    assert service.log == []


@pytest.mark.parametrize("taken", [0, 19])
def test_messages_that_the_service_drops_are_a_failure(service, flags, mounts, taken):
    service.inject(with_status("completed", acceptedMessages=taken), "AddMemories", skip=1)
    result = mounts.cli("remember", *flags, "--messages", "-", input=CHAT, code=1)
    assert f"messages 21-40: the service took only {taken} of these 20" in result.stderr
    assert service.count("AddMemories") == 3


def test_what_is_left_out_gets_one_note(service, flags, mounts):
    blocks = [{"type": "text", "text": "Look."}, {"type": "image"}]
    chat = [{"role": "user", "content": blocks}, {"role": "assistant", "tool_calls": []}] * 2
    result = mounts.cli("remember", *flags, "--messages", "-", input=json.dumps(chat))
    [note] = result.stderr.splitlines()
    assert note.endswith("no place for: image, tool_calls")
    [request] = service.requests("AddMemories")
    assert request.body["messages"] == [{"role": "user", "content": "Look."}] * 2


def test_a_stop_part_way_says_what_was_accepted_and_nothing_is_sent_twice(service, flags, mounts):
    service.inject(faults.drop(applied=True), "AddMemories", skip=1)
    result = mounts.cli("remember", *flags, "--messages", "-", input=CHAT, code=1)
    assert "messages 1-20 of 45 were accepted" in result.stderr
    assert "messages 21-40 of 45 may have been accepted" in result.stderr
    assert (len(result.stdout.splitlines()), service.count("AddMemories")) == (2, 2)


@pytest.mark.parametrize(
    ("status", "timeout", "cause"),
    [("failed", "30s", "did not complete"), ("running", "300ms", "finished within 300ms")],
)
def test_waiting_ends_with_a_failed_task_or_the_time_out(
    service, flags, mounts, status, timeout, cause
):
    service.inject(with_status(status), "GetMemoryTask", times=None)
    service.inject(with_status("queued"), "AddMemories")
    result = mounts.cli("remember", *flags, "--text", "tea", "--wait", "--timeout", timeout, code=1)
    assert cause in result.stderr
    assert result.stdout.splitlines()[1].startswith("task_")
