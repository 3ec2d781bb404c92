"""The vendor's SDK judges the service over real sockets."""

import json
from contextlib import contextmanager

import pytest
from tablestore_agent_storage.errors import OTSServiceError

from agent_memory_fuse.model.items import Dialect
from tests.support.sdk import IN_SCOPE, sdk_client
from tests.support.service import ACCESS_KEY, API_KEY, STS, loopback_service


@contextmanager
def refused(status, code):
    with pytest.raises(OTSServiceError) as raised:
        yield raised
    assert (raised.value.http_status, raised.value.code) == (status, code)
    assert raised.value.request_id


@pytest.fixture(scope="module")
def shared():
    with loopback_service(tls=True) as service:
        yield service


@pytest.fixture
def service(shared):
    shared.accept(ACCESS_KEY, STS, API_KEY)
    shared.guard.region = None
    return shared


@pytest.fixture(params=Dialect)
def sdk(request):
    with loopback_service(request.param) as service, sdk_client(service) as sdk:
        sdk.is_current = request.param is Dialect.CURRENT
        yield sdk


@pytest.mark.parametrize("credential", [ACCESS_KEY, STS, API_KEY])
@pytest.mark.parametrize("region", [None, "cn-hangzhou"])
def test_every_credential_is_admitted_and_the_reply_verifies(service, credential, region):
    with sdk_client(service, credential, region=region) as sdk:
        assert sdk.list_items(IN_SCOPE)["items"] == []


@pytest.mark.parametrize(
    ("credential", "settings"),
    [
        (API_KEY + "x", {}),
        ("apikey:test-key-secret", {}),
        (ACCESS_KEY + "x", {}),
        (ACCESS_KEY + "x", {"region": "cn-hangzhou"}),
        ("aksk:other:test-key-secret", {}),
        ("aksk:test-sts-id:test-sts-secret", {}),
        (STS + "x", {}),
        (ACCESS_KEY, {"extra_headers": {"x-ots-date": "2001-01-01T00:00:00.000Z"}}),
        (ACCESS_KEY, {"extra_headers": {"x-ots-date": "now"}}),
        (ACCESS_KEY, {"extra_headers": {"x-ots-contentmd5": "1B2M2Y8AsgTpgAmY7PhCfg=="}}),
        (ACCESS_KEY, {"extra_headers": {"x-ots-apiversion": "2014-08-08"}}),
    ],
)
def test_anything_less_is_refused(service, credential, settings):
    with (
        sdk_client(service, credential, **settings) as sdk,
        refused(403, "OTSAuthFailed") as raised,
    ):
        sdk.add_item(IN_SCOPE | {"path": "/a.md", "content": ""})
    assert "test-" not in raised.value.message
    assert service.files.all() == {}


def test_an_expired_token_is_refused(service):
    key = {"AccessKeyId": "i", "AccessKeySecret": "s", "SecurityToken": "t"}
    service.accept(json.dumps(key | {"Expiration": "2001-01-01T00:00:00Z"}))
    with sdk_client(service) as sdk, refused(403, "OTSAuthFailed") as raised:
        sdk.list_items(IN_SCOPE)
    assert "expired" in raised.value.message


def test_a_service_with_a_region_takes_only_v4_for_it(service):
    service.guard.region = "cn-beijing"
    with sdk_client(service, region="cn-beijing") as sdk:
        sdk.list_items(IN_SCOPE)
    for region in (None, "cn-hangzhou"):
        with sdk_client(service, region=region) as sdk, refused(403, "OTSAuthFailed"):
            sdk.list_items(IN_SCOPE)


def test_other_instances_and_actions_do_not_exist(service):
    with sdk_client(service, ots_instance_name="other") as sdk, refused(404, "OTSObjectNotExist"):
        sdk.list_items(IN_SCOPE)
    with sdk_client(service) as sdk, refused(400, "BAD_REQUEST"):
        sdk.search_memories({})


def test_a_files_life_and_its_history(sdk):
    item = sdk.add_item(IN_SCOPE | {"path": "/a.md", "content": "één", "sessionId": "s"})
    by_id = IN_SCOPE | {"itemId": item["itemId"]}
    if sdk.is_current:
        base = by_id | {"precondition": {"expectedVersionId": item["latestVersionId"]}}
        rename, stale = by_id | {"path": "/b.md"}, "PRECONDITION_FAILED"
    else:
        base = IN_SCOPE | {"path": "/a.md", "expectedSha256": item["contentSha256"]}
        rename, stale = IN_SCOPE | {"path": "/a.md", "newPath": "/b.md"}, "SHA_MISMATCH"
    sdk.update_item(base | {"content": "two"})
    with refused(409, stale):
        sdk.update_item(base | {"content": "lost"})
    with refused(413, "CONTENT_TOO_LARGE"):
        sdk.update_item(base | {"content": "\0" * 102_401})
    sdk.update_item(rename)
    assert sdk.get_item(IN_SCOPE | {"path": "/b.md", "view": "full"})["content"] == "two"
    sdk.delete_item(IN_SCOPE | {"path": "/b.md"})

    assert len(sdk.list_item_versions(by_id)["versions"]) == 4
    [first] = sdk.list_item_versions(by_id | {"operation": "created"})["versions"]
    names = ["versionId"] if sdk.is_current else ["versionId", "itemId", "versionSeq"]
    version = IN_SCOPE | {name: first[name] for name in names}
    assert sdk.get_item_version(version | {"view": "full"})["content"] == "één"
    assert sdk.redact_item_version(version)["redacted"] is True
    assert "content" not in sdk.get_item_version(version | {"view": "full"})


def test_a_conversation_becomes_read_only_files(sdk):
    store = {"memoryStoreName": "chat"}
    described = store | {"inputType": "messages", "outputTypes": ["file"], "description": "talk"}
    sdk.create_memory_store(described)
    assert sdk.get_memory_store(store).items() >= described.items()
    assert "chat" in [each["memoryStoreName"] for each in sdk.list_memory_stores()["stores"]]

    messages = [{"role": "user", "content": "I prefer tea."}]
    receipt = sdk.add_memories(store | {"scope": {"appId": "app"}, "messages": messages})
    task = sdk.get_memory_task(store | {"requestId": receipt["requestId"]})["task"]
    assert (task["status"], task["scope"]["runId"]) == ("completed", "__default__")

    scope = store | {"scope": receipt["scope"]}
    listing = sdk.list_items(scope)
    [item] = listing["items"]
    file = scope | {"path": item["path"]}
    assert listing["readOnly"] is True
    assert "I prefer tea." in sdk.get_item(file | {"view": "full"})["content"]
    target = scope | {"itemId": item["itemId"]} if sdk.is_current else file
    for write, request in [
        (sdk.add_item, scope | {"path": "/new.md", "content": ""}),
        (sdk.update_item, target | {"content": ""}),
        (sdk.delete_item, file),
    ]:
        with refused(409, "READ_ONLY_STORE"):
            write(request)
