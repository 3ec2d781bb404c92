"""Merge random pairs of edits, here and with `git merge-file`, and print a Markdown table.

Usage: python -m benchmarks.merging [FIRST_SEED [PAIRS]]

Each side adds, rewords, deletes or moves items and sections, or renames or removes headings. 15% of
items take one of four stock texts, so lines repeat. The generator tracks each line's identity. The
manual's figures are of the seeds from 2,000,000 on, so develop the rules on others.
"""

import random
import subprocess
import sys
import tempfile
from collections import Counter
from itertools import pairwise
from pathlib import Path

from agent_memory_fuse.merge.three_way import merge
from benchmarks.notes import Note

VERDICTS = ("merged", "refused", "merged wrongly")


class Clash(Exception):
    """No text does what both writers meant."""


def notes(seed):
    base = Note.random(random.Random(seed))
    return base, base.edited("ours"), base.edited("theirs")


def git_merge(base, ours, theirs):
    with tempfile.TemporaryDirectory() as folder:
        for name, text in ("ours", ours), ("base", base), ("theirs", theirs):
            Path(folder, name).write_bytes(text)
        command = ["git", "merge-file", "--stdout", "ours", "base", "theirs"]
        done = subprocess.run(command, cwd=folder, capture_output=True, timeout=60, check=False)
    if not 0 <= done.returncode <= 127:  # the number of conflicts
        raise RuntimeError(done.stderr)
    return None if done.returncode else done.stdout


def intended(*three):
    """By identity, each line that should be there, as the texts from its top heading down to it."""
    base, ours, theirs = ({node.id: node for node in note.nodes} for note in three)
    wanted = {}
    for name in ours | theirs:
        old, our, their = base.get(name), ours.get(name), theirs.get(name)
        if old is None:
            wanted[name] = (our or their).text, (our or their).parent
        elif our and their:
            wanted[name] = (
                one_change(old.text, our.text, their.text),
                one_change(old.parent, our.parent, their.parent),
            )
        elif (our or their).text != old.text:
            raise Clash

    def path(name):
        if name is None:
            return ()
        if name not in wanted:
            raise Clash
        text, parent = wanted[name]
        return (*path(parent), text)

    return {name: path(name) for name in wanted}


def one_change(old, our, their):
    if len({old, our, their}) == 3:
        raise Clash
    return their if our == old else our


def paths_in(text):
    """Read a note of the forms that the generator writes."""
    found, above = [], {}
    lines = iter(text.decode().splitlines())
    for line in filter(None, lines):
        rank = next(
            (
                rank
                for rank, start in ((0, "## "), (1, "### "), (3, "  "))
                if line.startswith(start)
            ),
            2,
        )
        above = {upper: words for upper, words in above.items() if upper < rank}
        above[rank] = line
        if line.startswith("```"):
            above[rank] = "\n".join([line, next(lines, ""), next(lines, "")])
        found.append(tuple(above.values()))
    return found


def verdict(merged, base, ours, theirs):
    if merged is None:
        return "refused"
    try:
        wanted = intended(base, ours, theirs)
    except Clash:
        return "merged wrongly"
    found = paths_in(merged)
    right = has_the_lines(found, wanted, base, ours, theirs) and is_in_order(
        found, wanted, ours, theirs
    )
    return "merged" if right else "merged wrongly"


def has_the_lines(found, wanted, base, ours, theirs):
    """Where both put the same words under one heading, once is as right as twice."""
    before = {(node.id, node.text, node.parent) for node in base.nodes}
    our_new, their_new = (
        Counter(
            wanted[node.id]
            for node in side.nodes
            if node.id in wanted and (node.id, node.text, node.parent) not in before
        )
        for side in (ours, theirs)
    )
    most = Counter(wanted.values())
    least = most - (our_new & their_new) | Counter(set(most))
    return least <= Counter(found) <= most


def is_in_order(found, wanted, ours, theirs):
    """Each side's order holds, among the lines that the other didn't move and that don't repeat."""
    counts = Counter(wanted.values())
    position = {path: at for at, path in enumerate(found) if counts[path] == 1}
    for side, other in (ours, theirs), (theirs, ours):
        moved = {node.id for node in other.nodes if node.placed_by == other.author}
        for parent in {node.parent for node in side.nodes}:
            paths = [wanted.get(node.id) for node in side.children(parent) if node.id not in moved]
            known = [path for path in paths if path in position]
            if any(a[:-1] == b[:-1] and position[a] > position[b] for a, b in pairwise(known)):
                return False
    return True


def main(first_seed=2_000_000, pairs=10_000):
    tools = {"agent-memory-fuse": merge, "`git merge-file`": git_merge}
    seeds = {(tool, name): [] for tool in tools for name in VERDICTS}
    clashes, differing = set(), []
    for seed in range(first_seed, first_seed + pairs):
        three = notes(seed)
        results = {tool: run(*(note.text() for note in three)) for tool, run in tools.items()}
        for tool, result in results.items():
            seeds[tool, verdict(result, *three)].append(seed)
        if None not in results.values() and len(set(results.values())) > 1:
            differing.append(seed)
        try:
            intended(*three)
        except Clash:
            clashes.add(seed)
    print("| Pairs | Tool | Merged | Refused | Merged wrongly |\n|---|---|---|---|---|")
    for label, left_out in ("All {:,}", set()), ("The {:,} with no clash", clashes):
        total = pairs - len(left_out)
        for tool in tools:
            counts = [len(set(seeds[tool, name]) - left_out) for name in VERDICTS]
            shares = " | ".join(f"{n:,} ({n / total:.2%})" for n in counts)
            print(f"| {label.format(total)} | {tool} | {shares} |")
    print(f"\nPairs whose intentions clash, so that refusing is right: {len(clashes):,}")
    print("Seeds that both tools merge, to different texts:", *differing)
    print("Seeds merged wrongly here:", *seeds["agent-memory-fuse", "merged wrongly"])


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
