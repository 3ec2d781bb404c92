"""Long work shows progress on a terminal, and only there."""

from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from agent_memory_fuse.history.timeline import format_time
from agent_memory_fuse.model.scope import Scope
from tests.history.test_commands import converse
from tests.support.mounts import environment

SCOPE = "app#ada#a#1"
RESTORE = ["restore", "/", "--at", "TIME", "--scope", SCOPE]
REDACT = ["redact", "--containing-file", "FILE", "--scope", SCOPE]


@pytest.mark.parametrize(
    ("words", "labels"),
    [
        (RESTORE, ["reading versions 100", "changing files 1/2"]),
        (REDACT, ["searching versions 50/104", "erasing 1/2"]),
        (["scope", "delete", SCOPE], ["counting the files", "erasing files and versions 50"]),
        (["scope", "delete", "app#ada#*#*"], ["listing files and versions 102", "waiting for"]),
    ],
)
def test_progress(service, mounts, tmp_path, words, labels):
    files = service.files_in(Scope.parse(SCOPE))
    for number in range(50):
        files.put_all({"/a.md": f"a {number}", "/b.md": f"b {number}"})
    (leaked := tmp_path / "leaked.txt").write_text("the key")
    then = format_time(datetime.now(UTC))
    for text in "the key", "clean":
        files.put_all({"/a.md": text, "/b.md": text})
    words = [{"TIME": then, "FILE": leaked}.get(word, word) for word in words] + service.flags
    assert mounts.cli(*words, "--dry-run").stderr == ""
    code, shown = converse(SimpleNamespace(env=environment(tmp_path)), words, b"y\n")
    assert (code, [label for label in labels if label not in shown]) == (0, [])
