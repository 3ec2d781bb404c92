"""A short round, and one that must fail."""

import pytest

from tests.stalls.rounds import play


@pytest.mark.parametrize("flags", [(), ("--merge",)], ids=str)
def test_no_line_is_lost(service, mounts, flags):
    played = play(service, [mounts.start(service, *flags)], seed=1, longest_pause=0.02)
    assert not played.faults, "\n".join(played.calls)


def test_lines_that_are_missing_are_named(service, mounts):
    played = play(service, [mounts.start(service, "--max-file-size", "12")], 1, longest_pause=0)
    assert "lost b'- A0\\n'" in played.faults
