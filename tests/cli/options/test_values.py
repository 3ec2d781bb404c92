from datetime import UTC, datetime, timedelta

import pytest

from agent_memory_fuse.cli.options import values
from agent_memory_fuse.model.errors import ConfigError


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("0", 0), ("500ms", 0.5), ("1m30s", 90), ("1.5h", 5400), (" 10S\r\n", 10), ("1m 30s", 90)],
)
def test_durations(text, seconds):
    assert values.parse_duration(text) == seconds


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("0", 0),
        ("4096", 4096),
        ("12B", 12),
        ("100KiB", 102_400),
        ("64Mi", 64 << 20),
        (" 1.5 mib\n", 3 << 19),
        ("2k", 2048),
        ("2kB", 2000),
        ("1GB", 10**9),
    ],
)
def test_sizes(text, size):
    assert values.parse_size(text) == size


@pytest.mark.parametrize(
    "text", ["2026-01-02T03:04:05Z", "2026-01-02t03:04:05z\n", "2026-01-02 11:04:05+08:00"]
)
def test_times(text):
    assert values.parse_time(text) == datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC)


def test_a_date_is_its_local_midnight():
    assert values.parse_time("2026-01-02") == datetime(2026, 1, 2).astimezone()


def test_an_age_counts_back_from_now():
    before = datetime.now(UTC)
    moment = values.parse_time("2h").on_our_clock
    assert before <= moment + timedelta(hours=2) <= datetime.now(UTC)


@pytest.mark.parametrize(
    ("parse", "text"),
    [
        *((values.parse_duration, text) for text in ("", "5", "-1s", "1,5s", "9" * 400 + "h")),
        (values.parse_timeout, "0"),
        *((values.parse_size, text) for text in ("", "-1", "1TB", "KiB", "1e3", "9" * 400)),
        *((values.parse_time, text) for text in ("", "yesterday", "2026-13-01", "5000y", "-2h")),
        *((values.parse_name, text) for text in (" ", "a\nb", "a\udcff", "a" * 257)),
    ],
)
def test_refusals(parse, text):
    with pytest.raises(ConfigError):
        parse(text)
