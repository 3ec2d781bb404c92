"""`scope list`."""

import json

from agent_memory_fuse.model.scope import Scope
from tests.support import faults
from tests.support.mounts import both_dialects


@both_dialects
def test_every_page_is_listed_as_the_flag_takes_it(service, mounts):
    scopes = [Scope("app", "租户", "agent", f"{number:03}") for number in range(105)]
    for scope in scopes:
        service.files_in(scope).put("/a.md", "text")
    service.inject(faults.refuse(409, "OTSOperationConflict"), "ListMemoryStoreScopes")
    lines = mounts.cli("scope", "list", *service.flags).stdout.splitlines()
    assert list(map(Scope.parse, lines)) == scopes


def test_those_that_cannot_be_mounted_are_left_out(service, mount):
    listing = ["scope", "list", "--json", "--mountpoint", mount.path]
    empty = mount.cli(*listing)
    assert (json.loads(empty.stdout), "may lag" in empty.stderr) == ([], True)

    wiki = {"appId": "a", "tenantId": "b", "agentId": "c"}
    entries = [wiki, wiki | {"runId": "d"}, wiki | {"runId": "d"}, wiki | {"runId": "d#e"}]
    service.inject(faults.rewrite(lambda reply: {"scopes": entries}), "ListMemoryStoreScopes")
    result = mount.cli(*listing)
    assert json.loads(result.stdout) == ["a#b#c#d"]
    assert "left out 1 scope" in result.stderr
