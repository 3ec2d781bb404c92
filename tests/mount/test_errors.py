"""Each failure reaches the caller as its errno and the log as an event, and the mount lives on."""

import errno
import hashlib
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from agent_memory_fuse.local.server import load_certificate
from tests.mount.conftest import heal
from tests.support import faults
from tests.support.mounts import both_dialects
from tests.support.place import LONG_KERNEL_CACHES, fails_with
from tests.support.service import API_KEY, issue_certificate

REFUSALS = [
    (409, "READ_ONLY_STORE", errno.EROFS, "config", "read_only_store"),
    (409, "FILE_MEMORY_ARCHIVED", errno.EROFS, "config", "read_only_store"),
    (409, "QUOTA_EXCEEDED", errno.ENOSPC, "rejected", "quota_exceeded"),
    (409, "PATH_EXISTS", errno.EEXIST, "rejected", "already_exists"),
    (409, "PRECONDITION_FAILED", errno.ESTALE, "rejected", "stale_version"),
    (409, "SHA_MISMATCH", errno.ESTALE, "rejected", "stale_version"),
    (409, "SomethingNew", errno.ESTALE, "rejected", "stale_version"),
    (413, "TooLarge", errno.EFBIG, "rejected", "content_too_large"),
    (400, "OTSParameterInvalid", errno.EINVAL, "config", "validation_failed"),
    (403, "OTSValidationFail", errno.EINVAL, "config", "validation_failed"),
    (401, "Unauthorized", errno.EACCES, "auth", "auth_rejected"),
    (403, "OTSAuthFailed", errno.EACCES, "auth", "auth_rejected"),
    (418, "Teapot", errno.EIO, "unknown", "unknown"),
]

# Each with its reason in the log.
PASSING = {
    "429": (faults.throttle(), "throttled"),
    "busy": (faults.refuse(403, "OTSServerBusy"), "throttled"),
    "500": (faults.server_error(applied=False), "server_error"),
    "html": (faults.bad_gateway(applied=False), "server_error"),
    "cut": (faults.drop(applied=False), "network"),
}


@pytest.fixture
def flags():
    return LONG_KERNEL_CACHES


def digest(path):
    return hashlib.sha256(path.encode()).hexdigest()


@both_dialects
@pytest.mark.parametrize(("status", "code", "number", "kind", "reason"), REFUSALS)
def test_a_refusal_fails_the_save_with_its_errno(here, status, code, number, kind, reason):
    here.write({"a.md": "old\n"})
    here.service.inject(faults.refuse(status, code), "UpdateItem", times=None)
    with fails_with(number):
        (here / "a.md").write_text("new\n")

    (event,) = here.events()
    assert f"flush '{here.prefix}a.md' failed ({reason}): {event.pop('message')}" in here.log
    assert event == {
        "event": "mutation_error",
        "operation": "flush",
        "class": kind,
        "reason": reason,
        "errno": number,
        "path_sha256": digest(f"{here.prefix}a.md"),
        "http_status": status,
        "service_code": code,
        "request_id": "injected-request",
    }
    assert (here / "a.md").read_text() == "old\n"
    assert here.recovered() == [("a.md", b"new\n")]
    heal(here)
    here.write({"a.md": "newer\n"})
    assert here.versions("a.md") == [b"old\n", b"newer\n"]


def test_a_failure_that_may_pass_gives_eagain_once_retrying_has_not_helped(here):
    """All at once, since each is retried for some seconds."""

    def read(name):
        with fails_with(errno.EAGAIN):
            (here / f"{name}.md").read_text()

    here.write({f"{name}.md": name for name in PASSING})
    for name, (fault, _) in PASSING.items():
        here.service.inject(fault, path=f"{here.prefix}{name}.md", times=None)
    with ThreadPoolExecutor(len(PASSING)) as pool:
        list(pool.map(read, PASSING))

    assert {e["path_sha256"]: (e["reason"], e["class"], e["errno"]) for e in here.events()} == {
        digest(f"{here.prefix}{name}.md"): (reason, "retryable", errno.EAGAIN)
        for name, (_, reason) in PASSING.items()
    }
    here.service.heal()
    assert [(here / f"{name}.md").read_text() for name in PASSING] == list(PASSING)


def test_a_write_with_no_reply_gives_eagain_and_says_that_it_may_be_stored(service, mounts):
    mount = mounts.start(service, "--mutation-timeout=1s")
    service.inject(faults.stall(applied=True), "AddItem", times=None)
    with fails_with(errno.EAGAIN):
        (mount.path / "a.md").write_text("text\n")
    (event,) = mount.events()
    assert event["reason"] == "timeout"
    assert "may have been stored" in event["message"]
    assert mount.recovered() == [("/a.md", b"text\n")]


def test_after_a_refused_credential_a_shell_sees_the_error(here):
    here.write({"a.md": "old\n"})
    here.service.inject(faults.refuse(403, "OTSAuthFailed"), times=None)
    for script in ("echo x > a.md", "echo x >> a.md", "echo x > new.md", "cat a.md"):
        assert os.strerror(errno.EACCES) in here.sh(script, code=1).stderr


@pytest.mark.parametrize("credential", [API_KEY])
def test_a_certificate_that_stops_verifying_gives_eio(service, mount, tmp_path):
    with service.down():
        service.tls = load_certificate(issue_certificate(tmp_path)[1], None)
    with fails_with(errno.EIO):
        (mount.path / "a.md").write_text("text\n")
    assert {(e["reason"], e["class"]) for e in mount.events()} == {("tls_mismatch", "config")}
