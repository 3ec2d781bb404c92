"""The faults that other tests rely on really happen, on a socket and without one."""

import httpx
import pytest
import trio

from agent_memory_fuse.model.errors import Reason, StoreError
from agent_memory_fuse.model.items import Dialect
from tests.support import faults
from tests.support.service import STS, in_process_service, loopback_service


@pytest.fixture(params=[in_process_service, loopback_service])
def service(request):
    with request.param() as service:
        yield service


@pytest.mark.parametrize(
    "fault",
    [
        faults.drop(applied=True),
        faults.drop(applied=False),
        faults.server_error(applied=True),
        faults.bad_gateway(applied=True),
        faults.throttle(),
        faults.truncate(),
        faults.truncate(signed=False),
        faults.bad_signature(),
        faults.rewrite(lambda reply: reply | {"itemId": 7}),
    ],
)
async def test_a_spoilt_write_costs_more_requests_and_lands_once(service, fault):
    async with service.connect() as connection:
        item = await connection.store.create("/a.md", b"one")
        service.inject(fault, "UpdateItem", path="/a.md")
        await connection.store.update(item, b"two")
    assert service.count() > 2
    assert service.files.contents("/a.md") == [b"one", b"two"]


async def test_rules_select_by_action_path_and_count(service):
    service.inject(faults.throttle(), "GetItem", path="/b.md", skip=1, times=2)
    async with service.connect() as connection:
        for path in ("/a.md", "/b.md", "/b.md"):
            await connection.store.get(path, with_content=False)
    assert [entry.status for entry in service.requests("GetItem")] == [404, 404, 429, 429, 404]


async def test_another_writer_runs_between_apply_and_reply(service):
    service.inject(faults.after(lambda: service.files.put("/a.md", "theirs")), "AddItem")
    async with service.connect() as connection:
        await connection.store.create("/a.md", b"ours")
    assert service.files.contents("/a.md") == [b"ours", b"theirs"]


async def test_the_accepted_credential_can_change(service):
    async with service.connect() as connection:
        service.accept(STS)
        with pytest.raises(StoreError) as raised:
            await connection.store.list_page("/")
    assert raised.value.reason is Reason.AUTH_REJECTED


async def test_it_goes_down_and_comes_back(service):
    async with httpx.AsyncClient(transport=service.transport, trust_env=False) as http:
        with service.down(), pytest.raises(httpx.ConnectError):
            await http.post(service.endpoint + "/ListItems")
        assert (await http.post(service.endpoint + "/ListItems")).status_code == 403


@pytest.mark.parametrize("dialect", Dialect)
async def test_stalls_and_delays_run_on_a_virtual_clock(dialect, autojump_clock):
    with in_process_service(dialect, delay=1) as service:
        service.inject(faults.stall(3, applied=True))
        async with service.connect() as connection:
            await connection.store.create("/a.md", b"text")
        assert trio.current_time() == 4
        assert service.files.all() == {"/a.md": b"text"}
