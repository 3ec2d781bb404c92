from contextlib import contextmanager

import pytest

from agent_memory_fuse.local.refusals import ApiError
from agent_memory_fuse.model.items import Dialect
from tests.support.sdk import IN_SCOPE
from tests.support.service import in_process_service


class Api:
    """Calls a service's actions directly: `api.GetItem(path="/a.md")`. `...` drops a field."""

    def __init__(self, harness):
        self.harness = harness
        self.files = harness.files
        self.is_current = harness.dialect is Dialect.CURRENT

    def __getattr__(self, action):
        common = IN_SCOPE | {"type": "memoryfile"} if "Item" in action else {}

        def call(**fields):
            fields = {name: value for name, value in (common | fields).items() if value is not ...}
            return self.harness.call(action, **fields)

        return call

    def pages(self, action, **fields):
        pages = [getattr(self, action)(**fields)]
        while token := pages[-1].get("nextToken"):
            pages.append(getattr(self, action)(**fields, nextToken=token))
        return pages

    @staticmethod
    @contextmanager
    def refused(status, code):
        with pytest.raises(ApiError) as raised:
            yield
        assert raised.value.code.value == (status, code), raised.value

    def invalid(self):
        return self.refused(400, "VALIDATION_ERROR")


@pytest.fixture(params=Dialect)
def api(request):
    with in_process_service(request.param) as harness:
        yield Api(harness)


@pytest.fixture
def current():
    with in_process_service(Dialect.CURRENT) as harness:
        yield Api(harness)


@pytest.fixture
def legacy():
    with in_process_service(Dialect.LEGACY) as harness:
        yield Api(harness)
