"""Runs the backup command of docs/local-service.md."""

import re
import shutil
from pathlib import Path

import pytest

from tests.support.mounts import environment, run

PAGE = Path(__file__).parents[2] / "docs/local-service.md"


@pytest.mark.skipif(not shutil.which("sqlite3"), reason="needs SQLite's command")
def test_the_backup_is_whole_and_private(mounts, tmp_path):
    mounts.start(None, "--local", "--database", tmp_path / "memory.db").sh("echo tea > a.md")
    [command] = re.findall(r"^.*\.backup.*$", PAGE.read_text(), re.MULTILINE)
    run(["sh", "-ec", f"cd {tmp_path}; umask 022; {command}"], environment(tmp_path))
    copy = tmp_path / "copy.db"
    assert copy.stat().st_mode & 0o777 == 0o600
    assert "a.md" in mounts.cli("history", "--local", "--database", copy).stdout
