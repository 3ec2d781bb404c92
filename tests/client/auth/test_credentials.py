import json
import subprocess
import sys
import traceback
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_memory_fuse.model.credentials import (
    MAX_CREDENTIAL_BYTES,
    Credential,
    CredentialKind,
    parse_credential,
)
from agent_memory_fuse.model.errors import ConfigError

KEY = Credential(CredentialKind.API_KEY, "hunter2")
PAIR = Credential(CredentialKind.ACCESS_KEY, "hunter2", "ID")
STS = Credential(CredentialKind.STS, "hunter2", "ID", "to:k:en")
EXPIRING = Credential(*(STS.kind, "hunter2", "ID", "to:k:en"), datetime(2030, 1, 2, tzinfo=UTC))
OUR_JSON = {"accessKeyId": "ID", "accessKeySecret": "hunter2"}
STS_JSON = {
    "AccessKeyId": "ID",
    "AccessKeySecret": "hunter2",
    "SecurityToken": "to:k:en",
    "Expiration": "2030-01-02T00:00:00Z",
}


@pytest.mark.parametrize("saved_as", ["{}", "\ufeff{}\r\n", " \t{} \n\n"])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("hunter2", KEY),
        ("apikey:hunter2", KEY),
        ("ApiKey: hunter2", KEY),
        ("aksk:ID:hunter2", PAIR),
        ("AKSK: ID : hunter2", PAIR),
        ("sts:ID:hunter2:to:k:en", STS),
        (json.dumps(OUR_JSON), PAIR),
        (json.dumps(OUR_JSON | {"stsToken": ""}), PAIR),
        (json.dumps(OUR_JSON | {"stsToken": "to:k:en"}, indent=2).replace("\n", "\r\n"), STS),
        (json.dumps(STS_JSON), EXPIRING),
        (json.dumps(STS_JSON | {"Expiration": "2030-01-02T08:00:00+08:00"}), EXPIRING),
        (json.dumps({"RequestId": "1", "Credentials": STS_JSON}), EXPIRING),
    ],
)
def test_every_form_is_read_however_it_was_saved(text, expected, saved_as):
    assert parse_credential(saved_as.format(text).encode()) == expected


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b" \r\n", "empty"),
        (b"apikey:", "API key is missing"),
        (b"aksk:hunter2", "aksk:ID:SECRET"),
        (b"aksk:ID:hunter2:token", "sts:ID:SECRET:TOKEN"),
        (b"aksk::hunter2", "accessKeyId is missing"),
        (b"sts:ID:hunter2", "all three parts"),
        (b"sts:ID:hunter2:", "token is missing"),
        (b"hunter2\r\nx-injected: 1", "text on lines 1 and 2"),
        (b"Production\n\naksk:ID:hunter2", "text on lines 1 and 3"),
        (b"\n# production\naksk:ID:hunter2\n", "line 2 of the credential is a comment"),
        (b"apikey:hunter2\r\n# was hunter2\r\n", "line 2 of the credential is a comment"),
        (b'// mine\n{"accessKeyId": "a", "accessKeySecret": "hunter2"}', "line 1 .* a comment"),
        (b'{"accessKeyId": 7,\n "accessKeySecret": "hunter2"}', "accessKeyId"),
        ("hunter2é".encode(), "outside ASCII"),
        (b'"aksk:ID:hunter2"', "quotation mark"),
        ("apikey:hunter2".encode("utf-16"), "UTF-8"),
        (b'{"accessKeySecret": "hunter2"', "not valid JSON"),
        pytest.param(b"[" * 60_000, "not valid JSON", id="nested"),
        (b'["hunter2"]', "is an object"),
        (b'{"accessKeyId": 7, "accessKeySecret": "hunter2"}', "accessKeyId"),
        (json.dumps(STS_JSON | {"Expiration": "hunter2"}).encode(), "RFC 3339"),
        pytest.param(b"hunter2".ljust(MAX_CREDENTIAL_BYTES + 1), "64 KiB", id="long"),
    ],
)
def test_a_refusal_names_the_cause_and_never_the_secret(data, cause):
    with pytest.raises(ConfigError, match=cause) as caught:
        parse_credential(data)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


@settings(derandomize=True, database=None, deadline=None)
@given(st.sampled_from(["", "apikey:", "aksk:", "sts:a:", '{"accessKeyId":']), st.text())
def test_whatever_is_accepted_is_safe_in_a_header(prefix, text):
    try:
        credential = parse_credential((prefix + text).encode())
    except ConfigError:
        return
    assert all("!" <= c <= "~" for c in credential.secret + credential.key_id + credential.token)


def test_repr_hides_every_part():
    assert not any(part in f"{STS} {STS!r}" for part in ("hunter2", "ID", "to:k:en"))


def test_parsing_needs_neither_trio_nor_httpx():
    code = "import sys, agent_memory_fuse.model.credentials; print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", code], text=True, timeout=60)
    assert {"trio", "httpx"}.isdisjoint(output.split())


def test_a_short_part_is_redacted_without_garbling_other_words():
    redact = parse_credential(b"aksk:me:s3cret").redact
    assert redact("no memory store for id=me, xs3cretx") == "no memory store for id=***, x***x"
