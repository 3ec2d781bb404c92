import io
import json
import logging
import sys
from datetime import datetime

import pytest

from agent_memory_fuse.app.reporting.logs import LineFormatter
from agent_memory_fuse.cli import output
from agent_memory_fuse.model.errors import ConfigError
from agent_memory_fuse.model.text import printable

UNRULY = "a\x1b[2J\r\n\x9b\u2028\u202e\udcffb"
TAMED = r"a\x1b[2J\r\n\x9b\u2028\u202e\udcffb"


@pytest.mark.parametrize("text", ["/mnt/my memory", "记忆\u3000é", "👩\u200d💻", "back\\slash"])
def test_ordinary_text_is_left_alone(text):
    assert printable(text) == text


def test_a_table_aligns_wide_characters_and_escapes_controls(capsys):
    noon = datetime.fromisoformat("2026-01-02T20:00:00+08:00")
    output.print_table(["A", "B"], [["记忆", None], ["e\u0301", noon], [12345, UNRULY]])
    assert capsys.readouterr().out.splitlines() == [
        "A      B",
        "记忆   -",
        "e\u0301      2026-01-02T12:00:00Z",
        f"12345  {TAMED}",
    ]


def test_one_huge_cell_does_not_widen_the_other_rows(capsys):
    output.print_table(["A", "B"], [["x" * 20_000, 1], ["me", 2]])
    assert capsys.readouterr().out.splitlines() == ["A   B", "x" * 20_000 + "  1", "me  2"]


def test_json_is_ascii_and_loses_nothing(capsys):
    output.print_json([UNRULY])
    printed = capsys.readouterr().out
    assert printed.isascii()
    assert json.loads(printed) == [UNRULY]


def test_content_is_exact_in_a_pipe_and_escaped_on_a_terminal(capsysbinary, monkeypatch):
    content = b"one\r\n\x1b[2J\xff"
    output.print_content(content)
    assert capsysbinary.readouterr().out == content
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    output.print_content(content)
    assert capsysbinary.readouterr().out == b"one\n\\x1b[2J\\xff"


def test_with_no_terminal_a_question_needs_yes(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO("y\n"))
    output.confirm("Erase?", yes=True)
    with pytest.raises(ConfigError, match="--yes"):
        output.confirm("Erase?", yes=False)


def formatted(message, exc_info=None):
    record = logging.LogRecord("x", logging.ERROR, "", 0, "%s", (message,), exc_info)
    return LineFormatter().format(record)


def test_a_log_message_stays_on_its_line():
    assert formatted(UNRULY).split(" ", 1)[1] == f"ERROR {TAMED}"


def test_a_logged_exception_shows_its_place_but_not_its_text():
    with pytest.raises(KeyError) as raised:
        raise KeyError("s3cret")
    text = formatted("internal error", (raised.type, raised.value, raised.tb))
    assert "(KeyError)" in text
    assert "test_output.py" in text
    assert "s3cret" not in text
