"""Runs the commands of docs/recipes.md, on a terminal that answers yes."""

import json
import os
import re
import subprocess
from pathlib import Path

from agent_memory_fuse.control import mount_table
from agent_memory_fuse.daemon import mountpoint
from tests.support.mounts import PATIENCE, PROGRAM, environment, run

PAGE = Path(__file__).parents[2] / "docs/recipes.md"


def test_the_recipes_do_what_they_say(tmp_path, request):
    env, folder = environment(tmp_path, {"HOME": tmp_path}), tmp_path / "recipes"
    keyboard, terminal = os.openpty()

    @request.addfinalizer
    def clean_up():
        os.close(keyboard)
        os.close(terminal)
        if entry := mount_table.mount_at(str(folder / "memory/user")):
            mountpoint.detach(entry)

    os.write(keyboard, b"y\n" * 3)
    script = "".join(re.findall(r"```sh\n(.*?)```", PAGE.read_text(), re.DOTALL))
    script = re.sub(r"# exits with (\d)", r"&& exit 99 || [ $? = \1 ]", script)
    subprocess.run(["sh", "-ec", script], env=env, stdin=terminal, timeout=3 * PATIENCE, check=True)

    export = folder / "export"
    assert {str(f.relative_to(export)): f.read_text() for f in export.rglob("*.md")} == {
        "ada.md": "Prefers tea.\nLikes jazz.\n",
        "projects/atlas.md": "Ship in May.\n",
    }
    history = [PROGRAM, "history", "--config", folder / "config.toml", "--profile=user", "--json"]
    versions = json.loads(run(history, env).stdout)
    assert [version["redacted"] for version in versions[:3]] == [False, True, False]
    stored = b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert [word for word in (b"sk-4f9a1c", b"bob@", b"bob.md", b"Leeds") if word in stored] == []
