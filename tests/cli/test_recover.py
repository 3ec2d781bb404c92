import json

import pytest

from agent_memory_fuse.model.items import sha256
from agent_memory_fuse.model.scope import Scope
from tests.support import faults
from tests.support.copies import unsaved
from tests.support.mounts import both_dialects


@pytest.fixture
def keep(service, mount):
    def keep(content, *, base=None, store=service.store, path="/a.md", **kind):
        failed = unsaved(path, content, "a cause", base and sha256(base), **kind)
        return mount.recovery.keep(store, str(Scope()), *failed).id

    return keep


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


def test_an_apply_whose_outcome_is_open_warns_the_next(service, mounts):
    service.files.put("/a.md", "one\n")
    mount = mounts.start(service, "--mutation-timeout", "500ms")
    copy = mount.recovery.keep(
        service.store, str(Scope()), *unsaved("/a.md", b"two\n", "", None, True)
    )
    outage = faults.after(
        lambda: service.inject(faults.throttle(), times=None), faults.drop(applied=True)
    )
    service.inject(outage, "UpdateItem")
    apply(mount, copy.id, code=2)
    service.heal()
    assert "already holds" in apply(mount, copy.id, code=4).stderr
    assert service.files.get("/a.md") == b"one\ntwo\n"


def test_a_copy_that_is_refused_again_stays(service, mount, keep):
    assert "UTF-8" in apply(mount, keep(b"\xff"), code=4).stderr
    assert mount.recovered() == [("/a.md", b"\xff")]
    assert service.files.all() == {}
