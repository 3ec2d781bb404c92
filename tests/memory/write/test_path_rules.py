"""--protect and --append-only bind every way in."""

import errno
import json
import os

import pytest

import agent_memory_fuse as amf
from tests.support.mounts import Mounts
from tests.support.service import loopback_service

RULES = ("--protect", "AGENTS.md", "--protect", "./rules/", "--append-only", "logs/")
LOG = b"one\ntwo\n"
FILES = {
    "/AGENTS.md": b"obey\n",
    "/team/AGENTS.md": b"obey\n",
    "/team/z.md": b"free\n",
    "/rules/a.md": b"rule\n",
    "/logs/a.md": LOG,
    "/free.md": b"free\n",
}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    fresh = ("--content-ttl=0", "--negative-ttl=0", "--directory-ttl=0", "--metadata-ttl=0")
    with loopback_service() as service, Mounts(tmp_path_factory.mktemp("rules")) as mounts:
        yield service, mounts.start(service, *fresh, *RULES, "--read-guard=0")


@pytest.fixture
def service(shared):
    shared[0].files.wipe()
    shared[0].files.put_all(FILES)
    return shared[0]


@pytest.fixture
def mount(shared, service):
    return shared[1]


@pytest.mark.parametrize(
    "script",
    [
        "echo x > AGENTS.md",
        "echo x >> AGENTS.md",
        "sed -i s/obey/x/ AGENTS.md",
        "chmod 644 AGENTS.md",
        "truncate -s 0 AGENTS.md",
        "mv -f free.md AGENTS.md",
        "mv AGENTS.md AGENTS.md~",
        "mv AGENTS.md free.md",
        "rm -f AGENTS.md",
        "mv team other",
        "mv rules other",
        "mv -T logs other",
        "mkdir rules/new",
        "echo x > rules/new.md",
        "mkdir -p new; echo x > new/AGENTS.md",
        "mkdir -p new; mv free.md new/AGENTS.md",
        "echo x > logs/a.md",
        "echo one | cat > logs/a.md",
        "sed -i 1d logs/a.md",
        "truncate -s 4 logs/a.md",
        "printf X | dd of=logs/a.md conv=notrunc",
        "mv free.md logs/a.md",
        "mv logs/a.md logs/b.md",
        "mv logs/a.md free.md",
        "rm logs/a.md",
    ],
)
def test_a_mount_refuses_in_a_way_that_the_shell_reports(service, mount, script):
    result = mount.sh(script, code=None)
    assert result.returncode
    assert os.strerror(errno.EPERM) in result.stderr
    assert service.files.all() == FILES
    assert mount.sh("cat AGENTS.md logs/a.md").stdout == "obey\none\ntwo\n"


@pytest.mark.parametrize(
    "script",
    [
        "echo x >> logs/a.md",
        "sed -i '$a x' logs/a.md",
        r"printf 'one\ntwo\nx\n' > logs/a.md",
        r"printf 'one\ntwo\nx\n' > new.md; mv new.md logs/a.md",
        r"printf 'x\n' | dd of=logs/a.md conv=notrunc bs=1 seek=8",
    ],
)
def test_an_append_only_file_grows_in_any_way(service, mount, script):
    mount.sh(f"{script}; echo new > logs/b.md")
    assert service.files.all() == FILES | {"/logs/a.md": LOG + b"x\n", "/logs/b.md": b"new\n"}


def test_a_hidden_log_is_append_only_from_its_first_line(service, mount):
    mount.sh("echo one >> logs/.audit; ! echo x > logs/.audit")
    assert mount.sh("cat logs/.audit").stdout == "one\n"


def test_a_rewrite_must_start_with_the_newest_text(service, mount):
    with pytest.raises(OSError) as refusal, open(mount.path / "logs/a.md", "wb") as log:
        log.write(LOG + b"mine\n")
        service.files.put("/logs/a.md", LOG + b"theirs\n")
    assert refusal.value.errno == errno.ESTALE
    assert service.files.get("/logs/a.md") == LOG + b"theirs\n"


def test_a_mount_shows_and_names_its_rules(mount):
    modes = mount.sh("stat -c %a AGENTS.md rules rules/a.md logs/a.md team").stdout
    assert modes.split() == ["444", "555", "444", "644", "755"]
    mount.sh("test ! -w AGENTS.md; test -w logs/a.md; ! rm logs/a.md; ! echo x > rules/a.md")
    report = mount.sh("cat .amf/errors.md").stdout
    assert "--append-only 'logs/'" in report
    assert "--protect '/rules/'" in report
    assert "(forbidden)\n- What to do: A rule forbids this" in report


@pytest.mark.parametrize("is_direct", [False, True])
def test_commands_obey_a_mounts_rules_or_a_profiles(service, mount, is_direct, tmp_path):
    service.files.put("/AGENTS.md", "changed\n", "agent")
    service.files.put("/logs/a.md", LOG + b"more\n", "agent")
    before, config = service.files.all(), tmp_path / "config.toml"
    config.write_text('protect = "AGENTS.md"\n[profiles.p]\nprotect = []\nappend-only = ["logs/"]')
    (secret := tmp_path / "secret").write_text("obey")
    direct = [*service.flags, "--config", config, "--profile", "p"]
    scope = direct if is_direct else ["--mountpoint", mount.path]
    for command in (
        ["undo", "--session", "agent", "--yes"],
        ["redact", "--containing-file", secret, "--yes"],
        ["scope", "delete", "__default__#__default__#*#*", "--yes"],
    ):
        result = mount.cli(*command, *scope, code=None)
        assert result.returncode
        assert "--protect" in result.stdout + result.stderr
    assert service.files.all() == before


def test_sync_reports_the_file_and_keeps_the_local_text(service, mounts, tmp_path):
    def sync(*flags, code):
        variables = service.env | {"AGENT_MEMORY_PROTECT": "AGENTS.md, rules/"}
        flags = (*service.flags, "--append-only", "logs/", "--json", *flags, tmp_path / "d")
        return json.loads(mounts.cli("sync", *flags, env=variables, code=code).stdout)

    service.files.put_all({"/logs/b.md": LOG, "/logs/c.md": LOG, "/logs/d.md": b"4\n"})
    sync(code=0)
    edits = {"AGENTS.md": "x\n", "rules/new.md": "x\n", "logs/a.md": "x\n", "logs/c.md": "x\n"}
    for name, text in (edits | {"logs/b.md": "one\ntwo\nmine\n"}).items():
        (tmp_path / "d" / name).write_text(text)
    (tmp_path / "d/rules/a.md").unlink()
    (tmp_path / "d/logs/d.md").rename(tmp_path / "d/moved.md")
    theirs = LOG + b"theirs\n"
    service.files.put_all({"/AGENTS.md": b"y\n", "/logs/b.md": theirs, "/logs/c.md": theirs})
    before = service.files.all()
    for report in sync("--dry-run", code=1), sync(code=1):
        refused = {problem["path"].lstrip("/") for problem in report["problems"]}
        assert refused == {*edits, "rules/a.md", "logs/d.md"}
    assert service.files.all() == before | {"/logs/b.md": theirs + b"mine\n"}
    assert {name: (tmp_path / "d" / name).read_text() for name in edits} == edits


def test_the_api_obeys_them(tmp_path):
    where = {"local": True, "database": tmp_path / "db"}
    with (
        amf.connect(**where) as free,
        amf.connect(**where, protect=["AGENTS.md"], append_only="logs/") as bound,
    ):
        operator, agent = free.scope(), bound.scope()
        for path, content in FILES.items():
            operator.write(path, content.decode())
        for change in (
            lambda: agent.write("AGENTS.md", "x"),
            lambda: agent.append("AGENTS.md", "x"),
            lambda: agent.edit("logs/a.md", "one", "1"),
            lambda: agent.write("logs/a.md", "x", overwrite=True),
            lambda: agent.move("team", "other"),
            lambda: agent.move("free.md", "new/AGENTS.md"),
            lambda: agent.delete("team", recursive=True),
            lambda: agent.delete("logs/a.md"),
        ):
            with pytest.raises(PermissionError, match=r"by --(protect|append-only) "):
                change()
        assert {path: operator.read(path).encode() for path in FILES} == FILES
        operator.write("logs/a.md", "rotated\n")
        agent.write("logs/a.md", "rotated\nmore\n", overwrite=True)
        agent.edit("logs/a.md", "more\n", "more\nand more\n")
        assert operator.read("logs/a.md") == "rotated\nmore\nand more\n"


@pytest.mark.parametrize("pattern", ["", "#a", "/", "../a.md", "~/memory/a.md", "{folder}/a.md"])
def test_a_pattern_that_could_name_nothing_is_refused(mounts, tmp_path, pattern):
    flags = ("--local", "--protect", pattern.format(folder=tmp_path / "d"))
    assert "pattern" in mounts.cli("sync", *flags, tmp_path / "d", code=4).stderr
