"""`--log-format`."""

import ast
import errno
import hashlib
import json
import logging
import os
import re
import warnings
from contextlib import nullcontext
from pathlib import Path

import pytest

import agent_memory_fuse
from agent_memory_fuse.app.reporting import logs, vendor_log
from agent_memory_fuse.client.auth.keyring import Keyring
from agent_memory_fuse.client.auth.sources import CredentialFile
from agent_memory_fuse.model.errors import ConfigError, Reason, StoreError
from agent_memory_fuse.model.log_events import FailureEvent
from tests.support import faults
from tests.support.service import in_process_service

PATH = "/plans/layoffs.md"
GO_TIME = r"\d{4}/\d\d/\d\d \d\d:\d\d:\d\d "

log = logging.getLogger("agent_memory_fuse.example")


@pytest.fixture
def start(capsys, monkeypatch):
    """Configures the log, and returns a function that gives its new lines."""

    def new_lines():
        return capsys.readouterr().err.splitlines()

    def configure(log_format, level="info"):
        monkeypatch.setattr(logging.root, "handlers", [])
        logs.configure(logs.LogOptions(level, log_format))
        return new_lines

    loggers = [logging.getLogger(n) for n in ("", "agent_memory_fuse", vendor_log.KEYRING_LOGGER)]
    levels = [logger.level for logger in loggers]
    monkeypatch.setattr(loggers[-1], "filters", [])
    monkeypatch.setattr(logging, "raiseExceptions", True)
    yield configure
    logging.captureWarnings(False)
    for logger, level in zip(loggers, levels, strict=True):
        logger.setLevel(level)


def fail(reason=Reason.STALE_VERSION, status=409):
    error = StoreError(reason, f"{PATH} has changed", http_status=status)
    details = {"errno": reason.errno, "path_sha256": "ours", "message": error.message}
    FailureEvent("mutation_error", "write", error, details, PATH).log(log, f"write {PATH} failed")


def test_text_has_a_line_for_people_and_one_for_programs(start):
    lines = start("text")
    fail()
    assert [line.split(" ", 1)[1] for line in lines()] == [
        f"ERROR write {PATH} failed",
        'ERROR mutation_error json: {"event":"mutation_error","operation":"write",'
        '"class":"rejected","reason":"stale_version","http_status":409,'
        f'"errno":{errno.ESTALE},"path_sha256":"ours","message":"{PATH} has changed"}}',
    ]


def test_json_is_one_object_a_line(start):
    lines = start("json")
    fail()
    log.info("a %s", "b\n\x1b\u2028\udcff")
    try:
        raise ValueError("hunter2")
    except ValueError:
        log.exception("internal error")
    failure, note, crash = map(json.loads, lines())
    assert (failure["event"], failure["http_status"]) == ("mutation_error", 409)
    assert failure["message"] == f"write {PATH} failed"
    assert note == {"time": note["time"], "level": "INFO", "message": "a b\n\x1b\u2028\udcff"}
    assert (crash["exception"], len(crash["traceback"])) == ("ValueError", 1)
    assert "hunter2" not in str(crash)


@pytest.mark.parametrize(
    ("reason", "status", "fields"),
    [
        (Reason.STALE_VERSION, 409, ("service", "stale_version", None)),
        (Reason.SERVER_ERROR, 500, ("service", "server_error", None)),
        (Reason.SERVER_ERROR, 503, ("service", "throttled", None)),
        (Reason.SERVER_ERROR, 504, ("service", "throttled", None)),
        (Reason.TIMEOUT, None, ("context", "timeout", "transport_other")),
        (Reason.NETWORK, None, ("client", "network", "transport_other")),
        (Reason.CONTENT_TOO_LARGE, None, ("client", "content_too_large", None)),
    ],
)
def test_a_failure_has_the_vendors_two_lines(start, reason, status, fields):
    lines = start("vendor")
    fail(reason, status)
    headline, structured = lines()
    assert re.fullmatch(GO_TIME + "file memory mutation error", headline)
    event = json.loads(structured.removeprefix("mutation_error json: "))
    salted = hashlib.sha256(b"agent-memory-fuse/mutation-path/v1\0plans/layoffs.md").hexdigest()
    assert (event["category"], event["reason"], event.get("sdk_kind")) == fields
    assert event["path_sha256"] == salted
    assert "layoffs" not in structured


@pytest.mark.parametrize(
    "call",
    [
        lambda: log.error("%s and %r", PATH, PATH),
        lambda: log.error("%r", [PATH]),
        lambda: log.error("%s", PATH.encode()),
        lambda: log.error("%(path)s", {"path": PATH}),
        lambda: log.error("%d is no number", PATH),
        lambda: log.error("%s", StoreError(Reason.UNKNOWN, PATH)),
        lambda: log.error("%s", ConfigError(PATH)),
        lambda: log.error("%s", OSError(errno.EIO, PATH, PATH)),
        lambda: log.error("crashed", exc_info=KeyError(PATH)),
        lambda: logging.getLogger("a.library").warning(PATH),
        lambda: warnings.showwarning(PATH, UserWarning, "module.py", 1),
    ],
)
def test_no_call_can_name_a_file_in_the_vendors_format(start, call):
    lines = start("vendor")
    call()
    [line] = lines()
    assert re.match(GO_TIME, line)
    assert "layoffs" not in line


def test_the_template_of_every_log_call_is_a_literal():
    """The vendor's format shows templates as they are."""
    places = {"debug": 0, "info": 0, "warning": 0, "error": 0, "exception": 0, "critical": 0}
    places["log"] = 1
    templates = [
        (file.name, call.args[places[call.func.attr]])
        for file in Path(agent_memory_fuse.__file__).parent.rglob("*.py")
        for call in ast.walk(ast.parse(file.read_text()))
        if isinstance(call, ast.Call) and getattr(call.func, "attr", None) in places
        if re.search(r"\blog(ger|ging)?\b", ast.unparse(call.func.value))
    ]
    assert len(templates) > 30
    assert not [
        f"{name}:{template.lineno}"
        for name, template in templates
        if not (isinstance(template, ast.Constant) or getattr(template, "id", "").isupper())
    ]


def test_the_vendors_format_keeps_what_is_no_name(start):
    lines = start("vendor")
    values = (3, PATH, Reason.TIMEOUT, OSError(errno.ENOSPC, "", PATH))
    log.warning("%d bytes of %r in %s: %s", *values)
    assert lines()[0].endswith(" 3 bytes of '***' in timeout: No space left on device")


@pytest.mark.parametrize("level", ["info", "error"])
@pytest.mark.parametrize(("accepted", "refusals"), [("aksk:id:new", 1), ("aksk:id:other", 2)])
async def test_each_refused_credential_is_logged_once_even_if_renewal_cures_it(
    start, tmp_path, level, accepted, refusals
):
    (file := tmp_path / "key").write_text("aksk:id:old")
    file.chmod(0o600)
    lines, keyring = start("vendor", level), await Keyring.from_source(CredentialFile(file))
    file.write_text("aksk:id:new")
    with in_process_service(credential=accepted) as service:
        async with service.connect(keyring=keyring) as connection:
            for _ in range(2):
                with pytest.raises(StoreError) if refusals == 2 else nullcontext():
                    await connection.stores.list_all()
    text = "\n".join(lines())
    line = rf"^{GO_TIME}file memory auth failed \(40[13] \w+, requestId=\S+\): "
    assert len(re.findall(line, text, re.MULTILINE)) == refusals
    assert ("credential renewed: kind=" in text) == (level == "info")


def test_a_mount_started_as_the_vendors_tool_is(mounts, service):
    mount = mounts.start(service, "-log-format", "vendor", "-log-level=debug", "-max-file-size=8")
    with pytest.raises(OSError, match=os.strerror(errno.EINVAL)):
        (mount.path / "layoffs.amf.md").touch()
    with pytest.raises(OSError, match=os.strerror(errno.EILSEQ)):
        (mount.path / "layoffs.md").write_bytes(b"\xff")
    assert f" mounted {mount.path}: store=" in mount.log
    assert "file memory mutation error\nmutation_error json: {" in mount.log
    assert "layoffs" not in mount.log


def test_the_vendors_format_says_what_failed_and_that_a_copy_has_it(mounts, service):
    mount = mounts.start(service, "-log-format", "vendor", "-log-level=debug")
    service.inject(faults.refuse(400, "OTSParameterInvalid"), "AddItem")
    with pytest.raises(OSError, match=os.strerror(errno.EINVAL)):
        (mount.path / "layoffs.md").write_text("text")
    assert "4 unsaved bytes of '***' are kept in " in mount.log
    assert not re.search(rf"^{GO_TIME}\*+$", mount.log, re.MULTILINE)
    assert "layoffs" not in mount.log


def test_operations_have_the_vendors_names(mounts, service):
    service.files.put_all({"/layoffs.md": "old", "/plans/a.md": "a"})
    always_ask = ("-directory-ttl=0s", "-negative-ttl=0s")
    mount = mounts.start(service, "-log-format=vendor", *always_ask)
    file = mount.path / "layoffs.md"
    for name, action, call in [
        ("create", "AddItem", lambda: (mount.path / "layoffs-2.md").write_text("new")),
        ("update", "UpdateItem", lambda: file.write_text("new")),
        ("rename", "UpdateItem", lambda: file.rename(mount.path / "layoffs-3.md")),
        ("delete", "DeleteItem", file.unlink),
        ("list", "ListItems", lambda: os.listdir(mount.path)),
        ("stat", None, (mount.path / "layoffs-4.md").stat),
    ]:
        service.heal()
        service.inject(faults.refuse(400, "BAD_REQUEST"), *filter(None, [action]), times=None)
        with pytest.raises(OSError, match=os.strerror(errno.EINVAL)):
            call()
        assert (
            re.findall(r'^mutation_error json: .*"operation":"(\w+)"', mount.log, re.M)[-1] == name
        )
    assert "layoffs" not in mount.log
