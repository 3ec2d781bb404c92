import re

from tests.support import faults
from tests.support.mounts import both_dialects


@both_dialects
def test_json_describes_the_mount_and_asks_the_service_nothing(service, mounts, dialect):
    service.files.put_all({"/a.md": "one", "/b.md": "two"})
    mount = mounts.start(service, "--session", "me")
    with (mount.path / "a.md").open():
        sent = service.count()
        status = mount.status()
    expected = {
        "mountpoint": str(mount.path),
        "healthy": True,
        "pid": mount.process.pid,
        "store": "agent_files",
        "scope": "#".join(["__default__"] * 4),
        "session": "me",
        "dialect": dialect,
        "credential_kind": "aksk",
        "files": 2,
        "open_files": 1,
        "pending_files": 0,
        "temporary_files": 0,
        "recovery_copies": 0,
        "last_error": None,
    }
    assert {name: status[name] for name in expected} == expected
    assert status["cache_bytes"] > 0
    assert sum(status["requests"].values()) == sent == service.count()


def test_the_exit_code_follows_the_service_even_while_idle(service, mount):
    def status(code):
        return mount.cli("status", "--mountpoint", mount.path, code=code).stdout

    service.accept()
    mount.sh("/bin/echo x > a.md", code=1)
    assert re.search(r"^failed calls +auth_rejected \d", status(3), re.MULTILINE)
    service.accept(service.credential)
    service.inject(faults.throttle(), times=None)
    status(2)
    service.heal()
    assert re.search(r"^health +ok$", status(0), re.MULTILINE)
    assert mount.status()["last_error"]["reason"] == "auth_rejected"


def test_a_store_that_has_gone_is_unhealthy(service, mount):
    service.inject(faults.refuse(404, "OTSObjectNotExist"), times=None)
    mount.sh("/bin/echo x > a.md", code=1)
    assert mount.status()["problem"]["class"] == "config"
    service.heal()
    assert mount.status()["healthy"]


def test_a_new_credential_is_tried_once(service, mount):
    mount.cli("rotate-credential", "--mountpoint", mount.path, input="aksk:mistyped:secret")
    assert mount.status()["problem"]["class"] == "auth"
    mount.cli("rotate-credential", "--mountpoint", mount.path, input=service.credential)
    assert mount.status()["healthy"]
    sent = service.count()
    assert mount.status()["healthy"]
    assert service.count() == sent


def test_a_recovery_folder_that_cannot_take_a_save_is_unhealthy(service, mounts, tmp_path):
    (tmp_path / "file").touch()
    mount = mounts.start(service, "--state-dir", tmp_path / "file")
    service.inject(faults.refuse(409, "QUOTA_EXCEEDED"), "AddItem")
    mount.sh("echo x > a.md", code=None)
    assert "couldn't take 1" in mount.cli("status", "--mountpoint", mount.path, code=1).stdout


def test_prometheus(service, mounts, tmp_path):
    (path := tmp_path / 'say "\\hi"').mkdir()
    mount = mounts.start(service, path=path)
    mount.sh("echo x > a.md")
    lines = mount.cli("status", "--mountpoint", path, "--prometheus").stdout.splitlines()
    labels = f'mountpoint="{tmp_path}/say \\"\\\\hi\\"",store="agent_files"'
    assert f"agent_memory_files{{{labels}}} 1" in lines
    assert f'agent_memory_requests_total{{{labels},action="AddItem"}} 1' in lines
    described = {line.split()[2] for line in lines if line.startswith("# HELP")}
    assert {line.partition("{")[0] for line in lines if line[0] != "#"} <= described
    shape = r"# HELP \w+ \w.+\.|# TYPE \w+ (gauge|counter)|\w+\{.+\} \d+"
    assert [line for line in lines if not re.fullmatch(shape, line)] == []


def test_a_scope_that_is_nearly_full_gets_a_warning(service, mounts):
    service.files.put_all({f"/{number}.md": "" for number in range(8)})
    mount = mounts.start(service, "--max-files", "10")
    assert (mount.status()["max_files"], mount.status()["warnings"]) == (10, [])
    mount.sh("echo > ninth.md")
    status = ["status", "--mountpoint", mount.path]
    assert "warning: the scope holds 9 files, and its quota is 10" in mount.cli(*status).stdout
    assert len(mount.status()["warnings"]) == 1
    assert re.search(
        r"agent_memory_max_files\{.*\} 10\n", mount.cli(*status, "--prometheus").stdout
    )
