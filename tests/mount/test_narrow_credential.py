"""Ordinary programs, in a mount whose credential was made for the vendor's tool."""

import pytest

from tests.support import faults
from tests.support.service import loopback_service
from tests.support.traits import Trait


@pytest.fixture
def service():
    with loopback_service(traits={Trait.NARROW_CREDENTIAL}) as service:
        yield service


def test_faults_and_other_writers_go_unnoticed(service, mounts):
    service.files.put_all({"/grows.md": "old\n", "/shrinks.md": "the old, long text\n"})
    mount = mounts.start(service, "--log-format", "vendor")
    mount.sh("stat grows.md shrinks.md")
    service.files.put_all({"/grows.md": "the new, long text\n", "/shrinks.md": "new\n"})
    assert mount.sh("cat grows.md shrinks.md").stdout == "the new, long text\nnew\n"

    for name, fault in enumerate([faults.drop(applied=True), faults.server_error(applied=False)]):
        for line in "one", "two":
            service.inject(fault, "AddItem", "UpdateItem")
            assert (
                mount.sh(f"echo {line} | tee -a {name}.md && cat {name}.md").stdout.count(line) == 2
            )
        assert service.files.get(f"/{name}.md") == b"one\ntwo\n"

    assert mount.recovered() == []
    assert mount.status()["healthy"]
    assert "auth failed" not in mount.log
