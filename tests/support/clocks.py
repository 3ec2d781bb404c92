"""Running async tests on a clock that jumps whenever every task waits."""

import inspect

import pytest
import trio
import trio.testing


def _run(test, clock, instruments):
    return trio.run(test, clock=trio.testing.MockClock(autojump_threshold=0))


def use_virtual_time(request):
    """For a fixture: pytest-trio itself sees only a clock that the test names."""
    if inspect.iscoroutinefunction(request.function):
        request.node.add_marker(pytest.mark.trio(run=_run), append=False)
