"""The vendor's SDK and a mount see each other's changes."""

import pytest

from agent_memory_fuse.model.items import Dialect
from tests.support.mounts import both_dialects
from tests.support.sdk import IN_SCOPE, sdk_client
from tests.support.service import ACCESS_KEY, API_KEY, STS


@both_dialects
@pytest.mark.parametrize("credential", [API_KEY, ACCESS_KEY, STS], ids=["apikey", "aksk", "sts"])
def test_the_sdk_sees_each_step_that_a_shell_takes_with_its_file(service, mounts, dialect):
    with_content = {"view": "full"} if dialect is Dialect.CURRENT else {}

    def seen():
        paths = [item["path"] for item in sdk.list_items(dict(IN_SCOPE))["items"]]
        items = [sdk.get_item(IN_SCOPE | with_content | {"path": path}) for path in paths]
        return [(item["itemId"], item["path"], item["content"]) for item in items]

    with sdk_client(service) as sdk:
        item = sdk.add_item(IN_SCOPE | {"path": "/notes/a.md", "content": "\u8336: tea\n"})[
            "itemId"
        ]
        mount = mounts.start(service)
        assert mount.sh("find . -type f; cat notes/a.md").stdout == "./notes/a.md\n\u8336: tea\n"
        mount.sh("sed -i s/tea/chai/ notes/a.md")
        assert seen() == [(item, "/notes/a.md", "\u8336: chai\n")]
        mount.sh("echo more >> notes/a.md")
        assert seen() == [(item, "/notes/a.md", "\u8336: chai\nmore\n")]
        mount.sh("truncate -s 3 notes/a.md && mkdir old && mv notes/a.md old/b.md && rmdir notes")
        assert seen() == [(item, "/old/b.md", "\u8336")]
        mount.sh("rm old/b.md")
        assert seen() == []
