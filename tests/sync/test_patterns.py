"""Generated patterns mean what they do to `git check-ignore`. PATTERN_SEEDS=N tries more."""

import os
import random
import re
import subprocess

import pytest

from agent_memory_fuse.model.patterns import Pattern

PIECES = [*"aab1B.-]![^#: \\/", "/", "*", "*", "?", "**", "**/", "/**", "\\ ", "\\\\", "\\*"]
PIECES += ["[ab]", "[!a]", "[^a]", "[a-c]", "[c-a]", "[]a]", "[a-]", "[\\]]", "[a/]", "[a\\-c]"]
PIECES += [f"[[:{name}:]]" for name in ("digit", "upper", "punct", "space", "alpha", "nope")]
NAMES = [*"ab1B-]![^# \\*", "ab", "aa", "a ", "a.b", "a\\", "a1", "ba", "[a", ".a"]
# Versions of git differ on two stars that end a name and don't begin it, and on an escaped slash.
UNSETTLED = re.compile(r"[^/*]\*\*+(/|$| )|\\/")


@pytest.mark.parametrize("seed", range(int(os.environ.get("PATTERN_SEEDS", "2"))))
def test_generated_patterns(seed, home):
    choose = random.Random(seed).choices
    lines = ["".join(choose(PIECES, k=1 + n % 5)) for n in range(300)]
    lines = [line for line in lines if not UNSETTLED.search(line)]
    asked = {}
    for number, line in enumerate(lines):
        (home / str(number)).mkdir()
        (home / f"{number}/.gitignore").write_text(line + "\n")
        for names in ([name] for name in NAMES), (choose(NAMES, k=2 + n % 2) for n in range(30)):
            asked |= {"/".join([str(number), *path]): (line, path) for path in names}
    subprocess.run(["git", "init", "-q", home], check=True)
    command = ["git", "-C", home, "-c", "core.excludesFile=", "check-ignore", "-z", "--stdin"]
    ignored = set(subprocess.check_output(command, input="\0".join(asked), text=True).split("\0"))

    def ignores(line, names):
        pattern, depths = Pattern.parse(line), range(1, len(names) + 1)
        matches = (pattern.matches(names[:n], is_folder=n < len(names)) for n in depths)
        return bool(pattern and pattern.ignores and any(matches))

    assert len(ignored) > 300
    assert [case for path, case in asked.items() if ignores(*case) != (path in ignored)] == []


def test_many_stars_take_no_time():
    assert not Pattern.parse("*a" * 100 + "b").matches(["a" * 255], is_folder=False)
