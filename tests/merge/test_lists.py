"""What merging is for: many writers add to one list, and none is ever refused."""

import random
from codecs import BOM_UTF8

import pytest

from agent_memory_fuse.merge.three_way import merge

STARTS = [
    "",
    "\n",
    "- seed\n",
    "# List\n",
    "# List\n\n",
    "# List\n\n- seed\n  - detail\n  more\n",
    "# List\n- same\n- same\n\n# Other\n- same\n",
    "# Intro\n\nText.\n\n# List\n\n- seed\n\nA footer.\n\n# Other\n\n# Last\n",
    "---\ntitle: Notes\n# a comment\n---\n\n# List\n- seed\n",
    "# List\n\n```sh\n# a comment\n```\n\nRules:\n- seed\n",
]


def at_the_end(lines, bullet):
    return [*lines, bullet]


def at_the_start(lines, bullet):
    start = lines.index("---", 1) + 1 if lines[:1] == ["---"] else 0
    return [*lines[:start], bullet, *lines[start:]]


def before_the_first_item(lines, bullet):
    first = next((i for i, line in enumerate(lines) if line.startswith("- ")), len(lines))
    return [*lines[:first], bullet, *lines[first:]]


def below_the_heading(lines, bullet):
    if "# List" not in lines:
        return [*lines, "# List", bullet]
    below = lines.index("# List") + 1
    return [*lines[:below], bullet, *lines[below:]]


def before_the_next_heading(lines, bullet):
    end = lines.index("# Other") if "# Other" in lines else len(lines)
    return [*lines[:end], bullet, *lines[end:]]


def after_a_blank_line(lines, bullet):
    return [*lines, "", bullet]


def with_a_sub_item(lines, bullet):
    return [*lines, bullet, "  - done"]


WAYS = [
    at_the_end,
    at_the_start,
    before_the_first_item,
    below_the_heading,
    before_the_next_heading,
    after_a_blank_line,
    with_a_sub_item,
]


def lines_of(text):
    return text.decode("utf-8-sig").splitlines()


def heading_above(bullet, text):
    lines = lines_of(text)
    headings = [line for line in lines[: lines.index(bullet)] if line[:2] == "# "]
    return [heading for heading in headings if heading != "# a comment"][-1:]


@pytest.mark.parametrize("ways", [*([way] for way in WAYS), WAYS], ids=len)
@pytest.mark.parametrize("start", STARTS)
def test_every_bullet_is_kept_once_under_its_heading(start, ways):
    for seed in range(4):
        add_bullets(start, ways, random.Random(f"{start}{ways[0].__name__}{seed}"))


def add_bullets(start, ways, rng):
    newline, bom = rng.choice(["\n", "\r\n"]), rng.choice([b"", b"", BOM_UTF8])
    stored = bom + rng.choice([start, start.removesuffix("\n")]).replace("\n", newline).encode()
    bases = [stored] * 4
    headings = {}
    for number in range(20):
        writer = rng.randrange(len(bases))
        if rng.random() < 0.3:  # else it builds on what it last read or saved
            bases[writer] = stored
        bullet = f"- note {number}"
        lines = rng.choice(ways)(lines_of(bases[writer]), bullet)
        ours = bom + (newline.join(lines) + rng.choice([newline, ""])).encode()
        merged = merge(bases[writer], ours, stored)
        assert merged is not None, (bases[writer], ours, stored)
        headings[bullet] = heading_above(bullet, ours)
        bases[writer], stored = ours, merged
    lines = lines_of(stored)
    for bullet, heading in headings.items():
        assert (lines.count(bullet), heading_above(bullet, stored)) == (1, heading)
    assert lines.count("# List") <= 1
    assert stored.count(b"\n") == stored.count(newline.encode())
    assert stored.startswith(BOM_UTF8) == bool(bom)


def test_a_list_that_has_grown_to_the_size_limit_merges():
    bullets = [b"- %x\n" % number for number in range(15_000)]
    base, theirs = b"".join(bullets[::2]), b"".join(bullets)
    assert merge(base, base + b"- ours\n", theirs) == theirs + b"- ours\n"
