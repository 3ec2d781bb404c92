"""What the client expects of a service. By default the local one is asked, in both dialects, over
sockets and then under each trait of tests/support/traits.py.

To ask a real deployment instead, set these and run `pytest tests/contract --timeout 0`:

    AGENT_MEMORY_CONTRACT_ENDPOINT    https://INSTANCE.REGION.ots.aliyuncs.com
    AGENT_MEMORY_CONTRACT_INSTANCE
    AGENT_MEMORY_CONTRACT_STORE       an existing store of writable files
    AGENT_MEMORY_CONTRACT_CREDENTIAL  in any form that `mount --credential` takes
    AGENT_MEMORY_CONTRACT_REGION      optional

Each test works in a fresh scope of the app `contract_suite` and deletes its files afterwards.
Their history stays, since the service has no way to delete it.
"""

import os
import uuid
from functools import partial

import pytest

from agent_memory_fuse.client.auth.keyring import Keyring
from agent_memory_fuse.client.connect import connect
from agent_memory_fuse.model.credentials import parse_credential
from agent_memory_fuse.model.items import Dialect
from agent_memory_fuse.model.scope import Scope
from tests.contract.listing import list_all
from tests.support.clocks import use_virtual_time
from tests.support.service import ACCESS_KEY, API_KEY, STS, in_process_service, loopback_service
from tests.support.traits import ALL, EACH

PREFIX = "AGENT_MEMORY_CONTRACT_"
LOCAL_SERVICES = {
    "current-sts-v4": {"dialect": Dialect.CURRENT, "credential": STS, "region": "cn-hangzhou"},
    "current-apikey": {"dialect": Dialect.CURRENT, "credential": API_KEY},
    "legacy-aksk-v2": {"dialect": Dialect.LEGACY, "credential": ACCESS_KEY},
}
WITH_TRAITS = {
    f"{dialect}-{name}": {"dialect": dialect, "traits": traits}
    for dialect in Dialect
    for name, traits in [*((trait, {trait}) for trait in EACH), ("all", ALL)]
}
SERVICES = (
    ["deployment"] if os.environ.get(PREFIX + "ENDPOINT") else [*LOCAL_SERVICES, *WITH_TRAITS]
)


def setting(name):
    return os.environ.get(PREFIX + name) or pytest.exit(f"{PREFIX}{name} is not set")


@pytest.fixture(scope="module", params=SERVICES)
def service_name(request):
    return request.param


@pytest.fixture(autouse=True)
def virtual_time(request, service_name):
    if service_name in WITH_TRAITS:
        use_virtual_time(request)


@pytest.fixture(scope="module")
def connect_to_service(service_name):
    if service_name == "deployment":
        yield partial(
            connect,
            endpoint=setting("ENDPOINT"),
            instance=setting("INSTANCE"),
            store=setting("STORE"),
            keyring=Keyring(parse_credential(setting("CREDENTIAL").encode())),
            region=os.environ.get(PREFIX + "REGION"),
        )
        return
    if service_name in WITH_TRAITS:
        with in_process_service(**WITH_TRAITS[service_name]) as service:
            yield service.connect
        return
    with (
        loopback_service(**LOCAL_SERVICES[service_name]) as service,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name, value in service.env.items():
            patch.setenv(name, value)
        yield service.connect


@pytest.fixture
def open_scope(connect_to_service):
    scope = Scope("contract_suite", run=uuid.uuid4().hex)
    return partial(connect_to_service, scope=scope, session="ours")


@pytest.fixture
async def store(open_scope):
    async with open_scope() as connection:
        yield connection.store
        for item in await list_all(connection.store, "/"):
            await connection.store.delete(item)
