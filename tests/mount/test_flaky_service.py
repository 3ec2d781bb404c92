"""Odd replies, lost replies and outages, as a program on the mount meets them."""

import base64
import errno
import hashlib
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from agent_memory_fuse.client.http.transport import MAX_REPLY_BYTES
from tests.support import faults
from tests.support.mounts import both_dialects, wait_until
from tests.support.place import LONG_KERNEL_CACHES, NO_CACHES, fails_with


def changed(**fields):
    return faults.rewrite(lambda reply: reply | fields)


def with_path(path):
    return faults.rewrite(lambda page: page | {"items": [page["items"][0] | {"path": path}]})


async def endless_listing(exchange):
    return exchange.signed(b'{"type": "memoryfile", "items": [], "nextToken": "again"}')


# The action, its fault, and a word that the log must have for it.
ODD_REPLIES = {
    "truncated JSON": ("GetItem", faults.truncate(), "truncated"),
    "a wrong type": ("GetItem", changed(contentSizeBytes="many"), "contentSizeBytes"),
    "a bad signature": ("GetItem", faults.bad_signature(), "signature"),
    "a bad checksum": ("GetItem", faults.truncate(signed=False), "MD5"),
    "content unlike its hash": ("GetItem", changed(content="TEXT\n"), "hash"),
    "an oversized body": ("GetItem", faults.respond(200, b" " * (MAX_REPLY_BYTES + 1)), "large"),
    "a looping token": ("ListItems", endless_listing, "token"),
    "a path with ..": ("ListItems", with_path("/../a.md"), "path"),
}

# A command, the request that makes its change, the files afterwards, and the version it adds.
CHANGES = {
    "echo new > b.md": ("AddItem", {"a.md": b"old\n", "b.md": b"new\n"}, ("created", "b.md")),
    "echo new > a.md": ("UpdateItem", {"a.md": b"new\n"}, ("modified", "a.md")),
    "echo new >> a.md": ("UpdateItem", {"a.md": b"old\nnew\n"}, ("modified", "a.md")),
    "mv a.md b.md": ("UpdateItem", {"b.md": b"old\n"}, ("modified", "b.md")),
    "rm a.md": ("DeleteItem", {}, ("deleted", "a.md")),
}


@pytest.mark.parametrize("flags", [NO_CACHES])
@pytest.mark.parametrize("case", ODD_REPLIES)
def test_an_odd_reply_fails_one_call_and_is_named_in_the_log(here, case):
    action, fault, word = ODD_REPLIES[case]
    here.write({"a.md": "text\n"})
    here.service.inject(fault, action, times=None)
    with fails_with(errno.EIO):
        (here / "a.md").read_text() if action == "GetItem" else os.listdir(here.path)
    assert word.lower() in here.events()[-1]["message"].lower()
    here.service.heal()
    assert here.sh("ls; cat a.md").stdout == "a.md\ntext\n"


@both_dialects
@pytest.mark.parametrize("command", CHANGES)
def test_a_change_whose_reply_is_lost_succeeds_exactly_once(here, command):
    action, files, version = CHANGES[command]
    here.write({"a.md": "old\n"})
    here.service.log.clear()
    here.service.inject(faults.drop(applied=True), action)
    here.sh(command)
    assert here.service.requests(action)[0].status is None
    assert here.stored() == files
    assert here.history() == [("created", "a.md"), version]
    assert {path.name: path.read_bytes() for path in here.path.iterdir()} == files
    assert here.events() == []


@pytest.mark.parametrize("flags", [LONG_KERNEL_CACHES])
def test_many_stalled_calls_hold_up_no_other_file(here):
    callers = 120  # more than pyfuse3 serves at once by default
    here.write({"slow.md": "old", "quick.md": "old"})
    here.service.log.clear()
    released = threading.Event()
    stall = faults.stall(released, applied=False)
    here.service.inject(stall, "UpdateItem", path=f"{here.prefix}slow.md", times=None)

    def open_to_write():  # waits for the commit
        os.close(os.open(here / "slow.md", os.O_WRONLY))

    with ThreadPoolExecutor(callers + 1) as pool:
        try:
            calls = [pool.submit(here.write, {"slow.md": "new"})]
            wait_until(lambda: here.service.count("UpdateItem"))
            calls += [pool.submit(open_to_write) for _ in range(callers)]
            wait_until(lambda: all(call.running() for call in calls))
            here.write({"quick.md": "new"})
            assert here.stored() == {"slow.md": b"old", "quick.md": b"new"}
            assert not any(call.done() for call in calls)
        finally:
            released.set()
    assert [call.exception() for call in calls] == [None] * len(calls)
    assert here.versions("slow.md") == [b"old", b"new"]


def test_a_mount_can_be_killed_while_a_reader_waits_for_the_service(service, mounts):
    service.files.put("/a.md", "text\n")
    mount = mounts.start(service, *LONG_KERNEL_CACHES)
    assert mount.sh("cat a.md").stdout == "text\n"
    service.files.put("/a.md", "changed\n")
    service.log.clear()
    service.inject(faults.stall(applied=False), times=None)
    with ThreadPoolExecutor(1) as pool:
        reader = pool.submit(mount.sh, "cat a.md", code=1)
        wait_until(service.count)
        assert mount.stop(signal.SIGKILL) == -signal.SIGKILL
    assert reader.result().stdout == ""


def test_stale_if_error_lets_reads_through_an_outage_but_not_a_refused_credential(service, mounts):
    service.files.put("/notes/a.md", "text\n")
    mount = mounts.start(service, *NO_CACHES, "--stale-if-error=1h")
    script = "ls notes; cat notes/a.md"
    assert mount.sh(script).stdout == "a.md\ntext\n"
    with service.down():
        assert mount.sh(script).stdout == "a.md\ntext\n"
    service.accept("aksk:another:key")
    wait_until(lambda: os.strerror(errno.EACCES) in mount.sh(script, code=None).stderr)
    assert mount.sh("cat notes/a.md", code=1).stdout == ""


def test_a_binary_item_under_wiki_can_be_read(service, mounts):
    image = bytes(range(256))
    service.files.put("/.wiki/map.png", "placeholder")

    def as_binary(reply):
        for item in reply.get("items", [reply]):
            if item["path"] == "/.wiki/map.png":
                item.pop("content", None)
                item["mediaType"] = "image/png"
                item["contentSha256"] = hashlib.sha256(image).hexdigest()
                item["contentSizeBytes"] = len(image)
                if item is reply:
                    item["contentBase64"] = base64.b64encode(image).decode()
        return reply

    service.inject(faults.rewrite(as_binary), times=None)
    assert (mounts.start(service).path / ".wiki/map.png").read_bytes() == image
