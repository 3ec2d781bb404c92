import re

import pytest

from agent_memory_fuse.local.service import WRITES
from agent_memory_fuse.local.storage.database import Database
from agent_memory_fuse.model.items import Dialect
from tests.support import faults
from tests.support.service import API_KEY, loopback_service
from tests.support.traits import Trait


def doctor(mounts, *flags, code, env=None):
    """Each check's verdict and detail."""
    lines = mounts.cli("doctor", *flags, code=code, env=env).stdout.splitlines()
    rows = (re.split("  +", line, maxsplit=2) for line in lines)
    return {check: f"{verdict} {detail}" for verdict, check, detail in rows}


def failures(report):
    return {check: text for check, text in report.items() if text.startswith("FAIL")}


@pytest.mark.parametrize("credential", [API_KEY])
def test_all_is_well_and_nothing_is_written(service, mounts, tmp_path):
    report = doctor(mounts, *service.flags, env=service.env, code=0)
    needed = ["/dev/fuse", "privileges", "fusermount", "endpoint", "TLS", "credential", "store"]
    assert [check for check in needed if not report[check].startswith("ok")] == []
    assert service.count(*WRITES) == 0
    assert failures(doctor(mounts, "--local", tmp_path / "memory", code=0)) == {}
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("flags", "check", "fix", "code"),
    [
        (["--credential", "aksk:test-key-id:wrong"], "credential", "check the credential", 3),
        (["--credential", "aksk:half"], "credential", "aksk:ID:SECRET", 4),
        (["--store", "other"], "store", "check --store", 4),
        (["--endpoint", "127.0.0.1"], "endpoint", "must be a URL", 4),
        (["--state-dir", "/dev/null/state"], "state folder", "choose another", 4),
        (["--state-dir", __file__], "state folder", "not a folder", 4),
        (["no-such-folder"], "mountpoint", "create it", 4),
    ],
)
def test_a_failure_is_put_down_to_its_cause(service, mounts, flags, check, fix, code):
    found = failures(doctor(mounts, *service.flags, *flags, code=code))
    assert list(found) == [check]
    assert fix in found[check]


@pytest.mark.parametrize("credential", [API_KEY])
def test_an_unknown_authority(service, mounts):
    report = doctor(mounts, *service.flags, code=4)
    assert "SSL_CERT_FILE" in failures(report)["TLS"]
    assert report["store"].startswith("skip")


def test_a_wrong_clock_is_not_blamed_on_the_credential(service, mounts):
    long_ago = {"date": "Thu, 01 Jan 2015 00:00:00 GMT"}
    service.inject(faults.respond(403, b'{"code": "OTSAuthFailed"}', long_ago), times=None)
    found = failures(doctor(mounts, *service.flags, code=4))
    assert list(found) == ["clock"]
    assert "ahead of the service's" in found["clock"]


def test_an_unreachable_endpoint(service, mounts):
    service.inject(faults.drop(applied=False), times=None)
    assert list(failures(doctor(mounts, *service.flags, code=2))) == ["endpoint"]


def test_a_database_that_mount_would_refuse(mounts, tmp_path):
    (notes := tmp_path / "notes.txt").write_text("not a database")
    for path in (notes, tmp_path):
        assert list(failures(doctor(mounts, "--local", "--database", path, code=4))) == ["database"]
    Database(tmp_path / "memory.db").close()
    doctor(mounts, "--local", "--database", tmp_path / "memory.db", code=0)


@pytest.mark.parametrize("dialect", Dialect)
@pytest.mark.parametrize("files", [{}, {"/a.md": "a"}], ids=["empty", "with a file"])
def test_every_read_action_is_asked_in_a_form_that_the_service_takes(service, mounts, files):
    service.files.put_all(files)
    report = doctor(mounts, *service.flags, code=0)
    actions = {check: text for check, text in report.items() if check.startswith(("Get", "List"))}
    assert list(actions.values()) == ["ok allowed"] * 7
    assert {request.action for request in service.log} == {"ListItems", *actions}


def test_a_credential_made_for_the_vendors_tool(mounts):
    with loopback_service(traits={Trait.NARROW_CREDENTIAL}) as service:
        report = doctor(mounts, *service.flags, code=0)
    assert report["GetItem"] == "ok allowed"
    assert report["ListMemoryStoreScopes"] == "warn denied, so scope list won't work"
    assert "undo" in report["GetItemVersion"]
    assert sum(text.startswith("warn denied") for text in report.values()) == 6


def test_only_a_denial_counts_as_one_and_only_that_of_reading_fails(service, mounts):
    service.inject(faults.refuse(403, "OTSAuthFailed"), "GetItem", times=None)
    service.inject(faults.refuse(403, "OTSValidationFail"), "GetItemVersion", times=None)
    report = doctor(mounts, *service.flags, code=3)
    assert list(failures(report)) == ["GetItem"]
    assert report["GetItemVersion"].startswith("skip can't tell")
