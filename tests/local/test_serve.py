"""The `serve` command, as a process."""

import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from tablestore_agent_storage.errors import OTSServiceError

from tests.support.sdk import IN_SCOPE, sdk_client
from tests.support.service import ACCESS_KEY, API_KEY, STORE, issue_certificate

SERVE = [sys.executable, "-m", "agent_memory_fuse", "serve", "--database", "new/memory.db"]
WRITABLE = {"memoryStoreName": STORE, "storageMode": "filemem"}


@contextmanager
def serving(folder, credential, *flags, ca_file=None, region=None):
    command = [*SERVE, "--port", "0", "--credential", credential, *flags]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = process.stderr.readline()
            url = re.search(r"serving (https?://127\.0\.0\.1:\d+) instance=local", line)
            assert url, line
            process.url = url[1]
            where = {"endpoint": url[1], "ca_file": ca_file, "region": region}
            with sdk_client(SimpleNamespace(credential=credential, **where)) as sdk:
                yield process, sdk
        finally:
            process.kill()


def test_what_was_acknowledged_survives_a_kill_and_a_change_of_dialect(tmp_path):
    with serving(tmp_path, ACCESS_KEY) as (_, sdk):
        sdk.create_memory_store(WRITABLE)
        assert "latestVersionId" in sdk.add_item(IN_SCOPE | {"path": "/a.md", "content": "kept"})
    flags = ["--protocol", "LEGACY", "--region", "here"]
    with serving(tmp_path, ACCESS_KEY, *flags, region="here") as (process, sdk):
        assert sdk.get_item(IN_SCOPE | {"path": "/a.md"})["content"] == "kept"
        process.send_signal(signal.SIGINT)
        assert (process.wait(30), process.stderr.read()) == (0, "")


def test_https_limits_and_delay(tmp_path):
    ca_file, chain = issue_certificate(tmp_path)
    flags = ["--tls-cert", chain, "--max-files", "1", "--max-file-size", "1KiB", "--delay", "50ms"]
    flags += ["--log-level", "debug"]
    with serving(tmp_path, API_KEY, *flags, ca_file=ca_file) as (process, sdk):
        sdk.create_memory_store(WRITABLE)
        began = time.monotonic()
        sdk.add_item(IN_SCOPE | {"path": "/a.md", "content": "private!" * 128})
        assert time.monotonic() - began >= 0.05
        for size, code in [(1025, "CONTENT_TOO_LARGE"), (1, "QUOTA_EXCEEDED")]:
            with pytest.raises(OTSServiceError, match=code):
                sdk.add_item(IN_SCOPE | {"path": "/b.md", "content": "x" * size})
        process.terminate()
        assert process.wait(30) == 0
        log = process.stderr.read()
    assert "AddItem" in log
    assert "private" not in log
    assert "test-api-key" not in log


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "give the credential"),
        (["--credential", API_KEY], "needs HTTPS"),
        (["--credential", ACCESS_KEY], "Address already in use"),
        (["--credential", ACCESS_KEY, "--tls-cert", "none.pem"], "can't read none.pem"),
        (["--credential", ACCESS_KEY, "--tls-cert", "notes.txt"], "must hold a PEM certificate"),
        (["--credential", ACCESS_KEY, "--database", "notes.txt"], "not an agent-memory-fuse"),
    ],
)
def test_a_failed_start_says_why(tmp_path, flags, message):
    (tmp_path / "notes.txt").write_text("some notes\n")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        command = [*SERVE, "--port", str(taken.getsockname()[1]), *flags]
        result = subprocess.run(
            command, cwd=tmp_path, capture_output=True, text=True, timeout=60, check=False
        )
    assert result.returncode == 4
    assert message in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("dialect", ["current", "legacy"])
def test_one_scope_is_erased_with_its_deleted_files_and_no_redaction(tmp_path, dialect):
    with serving(tmp_path, ACCESS_KEY, "--protocol", dialect, "--log-level=debug") as (
        process,
        sdk,
    ):
        sdk.create_memory_store(WRITABLE)
        for run, content in ("lovelace", "private-text"), ("other", "stays"):
            where = IN_SCOPE | {
                "scope": {"appId": "app", "tenantId": "t", "agentId": "a", "runId": run}
            }
            sdk.add_item(where | {"path": "/gone.md", "content": content})
            sdk.add_item(where | {"path": "/live.md", "content": content * 2})
            sdk.delete_item(where | {"path": "/gone.md"})
        flags = ["--endpoint", process.url, "--instance", "local", "--store", STORE]
        flags += ["--credential", ACCESS_KEY, "--state-dir", tmp_path / "state"]
        command = [*SERVE[:3], "scope", "delete", "app#t#a#lovelace", "--yes", *flags]
        subprocess.run(command, check=True, timeout=60)
        stored = b"".join(file.read_bytes() for file in tmp_path.glob("new/*"))
        assert [word in stored for word in (b"lovelace", b"private-text", b"stays")] == [0, 0, 1]
        process.kill()
        log = process.stderr.read()
        assert (log.count("DeleteItem done"), log.count("Redact")) == (3, 0)
