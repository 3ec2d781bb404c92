import json
import signal
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest

from agent_memory_fuse.model.scope import Scope
from tests.support import copies, faults
from tests.support.mounts import both_dialects
from tests.support.service import loopback_service


@pytest.fixture
def keep(service, mount):
    """Makes copies in format 1. The mounts of these tests make them in format 2."""

    def keep(content, *, store=service.store, path="/a.md", **facts):
        place = {"store": store, "scope": str(Scope())}
        return copies.keep_in_format_1(mount.recovery, path, content, **place, **facts).id

    return keep


def refuse_writes(service):
    """Each for its own sake. After a refused credential, the next open would fail instead."""
    service.inject(faults.refuse(403, "OTSValidationFail"), "AddItem", "UpdateItem", times=None)


def apply(mount, copy_id, *flags, code=0):
    return mount.cli("recover", "apply", copy_id, "--mountpoint", mount.path, *flags, code=code)


@both_dialects
def test_a_refused_save_comes_back(service, mounts):
    service.files.put("/a.md", "old")
    mount = mounts.start(service)
    service.inject(faults.refuse(403, "OTSAuthFailed"), "UpdateItem", times=None)
    mount.sh(r"printf 'new\r\n' > a.md", code=None)
    service.heal()

    [copy] = json.loads(mount.cli("recover", "list", "--json").stdout)
    assert (copy["store"], copy["path"]) == ("agent_files", "/a.md")
    assert mount.status()["recovery_copies"] == 1
    assert mount.cli("recover", "show", copy["id"]).stdout == "new\r\n"
    apply(mount, copy["id"])
    assert (mount.path / "a.md").read_bytes() == b"new\r\n"
    assert service.files.contents("/a.md") == [b"old", b"new\r\n"]
    assert mount.recovered() == []


def test_a_save_that_was_cut_off_replaces_the_file_only_by_force(service, mounts):
    service.files.put("/a.md", "whole")
    mount = mounts.start(service)
    mount.sh(r"{ printf start; printf '\xff'; } > a.md", code=1)
    [copy] = mount.recovery.copies()
    assert "cut off" in apply(mount, copy.id, code=4).stderr
    apply(mount, copy.id, "--force")
    assert service.files.contents("/a.md") == [b"whole", b"start"]


def test_list_show_and_drop_need_no_mount(mount, keep):
    copy_id = keep(b"\xff", path="/\x1b[2J.md", append=True, may_be_stored=True)
    mount.stop()
    header, row = mount.cli("recover", "list").stdout.splitlines()
    assert row.index(r"/\x1b[2J.md") == header.index("PATH")
    assert row.endswith("a cause (an append, may have been stored)")
    assert mount.cli("recover", "show", copy_id.upper()).stdout == "\udcff"
    mount.cli("recover", "drop", copy_id)
    assert "no recovery copies" in mount.cli("recover", "list").stdout
    assert "recover list" in mount.cli("recover", "show", copy_id, code=4).stderr


@pytest.mark.parametrize(
    ("base", "now"), [(b"old", b"theirs"), (None, b"theirs"), (b"old", None)], ids=str
)
def test_what_has_changed_since_needs_force(service, mount, keep, base, now):
    if now:
        service.files.put("/a.md", now)
    copy_id = keep(b"mine", base=base)
    assert "--force" in apply(mount, copy_id, code=4).stderr
    assert service.files.get("/a.md") == now
    apply(mount, copy_id, "--force")
    assert service.files.get("/a.md") == b"mine"


def test_a_copy_from_another_store_needs_a_destination(service, mount, keep):
    service.files.put("/taken.md", "theirs")
    copy_id = keep(b"mine", base=b"old", store="other")
    assert "--to" in apply(mount, copy_id, "--force", code=4).stderr
    assert "--force" in apply(mount, copy_id, "--to", "taken.md", code=4).stderr
    assert "inside" in apply(mount, copy_id, "--to", "../a.md", code=4).stderr
    apply(mount, copy_id, "--to", "notes/state.json")
    apply(mount, keep(b"too", store="other"), "--to", mount.path / "b.md")
    assert mount.sh("cat taken.md notes/state.json b.md").stdout == "theirsminetoo"


def test_an_append_goes_on_the_end_of_the_newest_version(service, mount, keep):
    service.files.put("/a.md", "one\ntwo\n")
    apply(mount, keep(b"two\n", base=b"one\n", append=True))
    apply(mount, keep(b"three\n", append=True, may_be_stored=True))
    assert service.files.get("/a.md") == b"one\ntwo\ntwo\nthree\n"


def test_a_save_that_landed_after_all_is_not_doubled(service, mount, keep):
    service.files.put("/a.md", "one\ntwo\nthree\n")
    append = keep(b"two\n", append=True, may_be_stored=True)
    assert "already holds" in apply(mount, append, code=4).stderr
    assert "already in" in apply(mount, keep(b"one\ntwo\nthree\n", may_be_stored=True)).stdout
    assert len(service.files.history()) == 1
    assert mount.recovered() == [("/a.md", b"two\n")]


def test_an_apply_whose_outcome_is_open_is_settled_by_the_next(service, mounts):
    service.files.put("/a.md", "one\n")
    mount = mounts.start(service, "--mutation-timeout", "500ms")
    place = {"store": service.store, "scope": str(Scope())}
    copy = copies.keep_in_format_1(mount.recovery, "/a.md", b"two\n", append=True, **place)
    outage = faults.after(
        lambda: service.inject(faults.throttle(), times=None), faults.drop(applied=True)
    )
    service.inject(outage, "UpdateItem")
    apply(mount, copy.id, code=2)
    service.heal()
    assert json.loads(mount.cli("recover", "list", "--json").stdout)[0]["may_be_stored"]
    assert "already in" in apply(mount.restart(), copy.id).stdout
    assert service.files.get("/a.md") == b"one\ntwo\n"


def test_a_copy_that_is_refused_again_stays(service, mount, keep):
    assert "UTF-8" in apply(mount, keep(b"\xff"), code=4).stderr
    assert mount.recovered() == [("/a.md", b"\xff")]
    assert service.files.all() == {}


def test_two_commands_at_once_apply_equal_appends_once_and_in_order(service, mount):
    service.files.put("/log.md", "0")
    refuse_writes(service)
    mount.sh("for text in A B A A; do printf $text >> log.md; done", code=None)
    service.heal()
    service.inject(faults.stall(0.1, applied=False), "UpdateItem", times=None)
    with ThreadPoolExecutor() as pool:
        runs = [pool.submit(apply, mount, "--all") for _ in range(2)]
    summaries = sorted(run.result().stdout.splitlines()[-1] for run in runs)
    assert summaries == ["applied 0 of 0; left: none", "applied 4 of 4; left: none"]
    assert (mount.path / "log.md").read_text() == "0ABAA"


def test_a_mount_that_is_killed_in_mid_write_doubles_nothing(service, mount):
    service.files.put("/log.md", "0")
    refuse_writes(service)
    mount.sh("for text in A B A A; do printf $text >> log.md; done", code=None)
    service.heal()
    kill = faults.after(mount.process.kill, faults.drop(applied=True))
    service.inject(kill, "UpdateItem", skip=2)
    assert "applied 2 of 4; left: 1 failed, 1 not tried" in apply(mount, "--all", code=2).stdout
    apply(mount.restart(signal.SIGKILL), "--all")
    assert (service.files.get("/log.md"), mount.recovered()) == (b"0ABAA", [])


def test_a_new_file_that_was_cut_off_is_not_passed_off_as_whole(mount, keep):
    keep(b"sta", incomplete=True), keep(b"whole", path="/b.md")
    assert ["cut off" in line for line in apply(mount, "--all").stdout.splitlines()[:2]] == [1, 0]


def test_a_destination_is_refused_as_a_create_would_be(service, mount, keep):
    mount.sh("mkdir full empty && echo x > full/a.md")
    copy_id = keep(b"mine")
    for to in "full", "empty", "new/", "full/a.md/b.md", "b.amf.md", mount.path:
        apply(mount, copy_id, "--force", "--to", to, code=4)
    assert (service.files.all(), len(mount.recovered())) == ({"/full/a.md": b"x\n"}, 1)


def test_a_copy_needs_a_destination_on_another_service(service, mounts, mount):
    refuse_writes(service)
    mount.sh("echo mine > a.md", code=None)
    [copy] = mount.recovery.copies()
    state = ["--state-dir", mount.recovery.path.parent]
    with loopback_service() as other_service:
        other = mounts.start(other_service, *state)
        assert other.status()["recovery_copies"] == 0
        assert service.endpoint in apply(other, copy.id, *state, "--force", code=4).stderr
        assert "left: 1 of other scopes or services" in apply(other, "--all", *state).stdout
        assert other_service.files.all() == {}
        apply(other, copy.id, *state, "--to", "a.md")
        assert other_service.files.all() == {"/a.md": b"mine\n"}


def test_a_damaged_record_is_named_and_the_others_list_and_apply(service, mount, keep):
    damaged, whole = keep(b"1", path="/1.md"), keep(b"2", path="/2.md")
    (mount.recovery.path / f"{damaged}.json").write_text("{")
    listed = mount.cli("recover", "list", "--json")
    assert [copy["id"] for copy in json.loads(listed.stdout)] == [whole]
    assert damaged in listed.stderr
    assert mount.status()["recovery_copies"] == 1
    assert "applied 1 of 1; left: 1 damaged" in apply(mount, "--all", code=4).stdout
    assert service.files.all() == {"/2.md": b"2"}
    mount.cli("recover", "drop", damaged)
    assert list(mount.recovery.path.iterdir()) == []


def test_a_copy_whose_bytes_cannot_be_read_stops_no_other(service, mount, keep):
    unreadable, _ = keep(b"1", path="/1.md"), keep(b"2", path="/2.md")
    data = mount.recovery.path / f"{unreadable}.data"
    data.unlink()
    data.mkdir()
    assert "applied 1 of 2; left: 1 failed" in apply(mount, "--all", code=4).stdout
    assert service.files.all() == {"/2.md": b"2"}
    mount.cli("recover", "drop", unreadable)
    assert list(mount.recovery.path.iterdir()) == [data]


def test_a_record_dated_year_1_lists_or_is_named_as_damaged(mount, keep):
    keep(b"1", time=datetime.fromisoformat("0001-01-01T00:00:00Z"))
    before_time = keep(b"2", time=datetime.fromisoformat("0001-01-01T00:00:00+01:00"))
    listed = mount.cli("recover", "list")
    assert "0001-01-01T00:00:00Z" in listed.stdout
    assert before_time in listed.stderr


def test_drop_takes_several_ids_or_the_superseded(mount, keep):
    first, second, _, _ = keep(b"1"), keep(b"2"), keep(b"3", superseded=True), keep(b"4")
    mount.cli("recover", "drop", code=4)
    mount.cli("recover", "drop", first, "mistyped", code=4)
    assert len(mount.recovered()) == 4
    mount.cli("recover", "drop", first, second)
    mount.cli("recover", "drop", "--superseded")
    assert mount.recovered() == [("/a.md", b"4")]


def test_merge_keeps_both_edits(service, mount):
    mount.sh("echo '- a' > a.md")
    refuse_writes(service)
    mount.sh(r"printf -- '- mine\n- a\n' > a.md", code=None)
    service.heal()
    service.files.put("/a.md", "- a\n- theirs\n")
    assert "--merge" in apply(mount, "--all", code=4).stderr
    assert "merged into /a.md" in apply(mount, "--all", "--merge").stdout
    assert (mount.path / "a.md").read_text() == "- mine\n- a\n- theirs\n"


def test_run_succeeds_if_the_agent_reads_again_and_saves(service, mounts, tmp_path):
    service.files.put("/a.md", "a\n")
    theirs = faults.before(lambda: service.files.put("/a.md", "a\ntheirs\n"))
    service.inject(theirs, "UpdateItem")
    agent = """
import pathlib, sys
file = pathlib.Path(sys.argv[1], "a.md")
try:
    file.write_text(file.read_text() + "mine\\n")
except OSError:
    file.write_text(file.read_text() + "mine\\n")
"""
    (path := tmp_path / "memory").mkdir()
    mount = mounts.launch(service, path=path, child=["python", "-c", agent, path])
    assert mount.wait() == 0
    assert service.files.get("/a.md") == b"a\ntheirs\nmine\n"
    assert "(superseded)" in mount.cli("recover", "list").stdout
