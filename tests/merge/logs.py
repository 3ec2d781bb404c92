"""Generated logs whose entries share lines, and how `TakeBack` does on them.

`python -m tests.merge.logs` prints the shares.
"""

import random
from collections import Counter

from agent_memory_fuse.merge.take_back import Doubt, TakeBack

FORMS = [
    "{text}",
    "{text}/done",
    "{text}/{status}",
    "---/{text}",
    "{text}/done/---",
    "## {text}/done/",
    "/## Entry/{text}/{status}",
    "---/{text}/{status}/more on {text}",
    "{status}/{text}",
]
MIXES = {
    "appends": ["append"],
    "edits": ["append", "append", "insert", "delete", "replace", "rotate"],
    "moves": ["append", "append", "insert", "delete", "replace", "rotate", "move", "put back"],
}


def history(rng, form, kinds):
    """Versions as (entries, by the writer), and the entries that an undo must leave."""

    def new():
        text, status = f"e{rng.getrandbits(32):08x}", rng.choice(["done", "failed"])
        return form.format(text=text, status=status).replace("/", "\n").encode() + b"\n"

    log = [new() for _ in range(rng.randint(0, 5))]
    versions, wanted, removed = [(list(log), False)], set(log), []
    for number in range(rng.randint(2, 6)):
        by_writer, before = not number or rng.random() < 0.35, set(log)
        kind = rng.choice(kinds) if log else "append"
        at = rng.randrange(len(log) or 1)
        if kind in ("delete", "replace", "rotate", "move"):
            entry = log.pop(0 if kind == "rotate" else at)
        if kind in ("append", "rotate", "insert", "replace"):
            log.insert(len(log) if kind in ("append", "rotate") else at, new())
        elif kind == "move":
            log.insert(rng.randint(0, len(log)), entry)
        elif kind == "put back" and removed and not by_writer:
            log.insert(rng.randint(0, len(log)), removed.pop())
        if by_writer:
            removed += (before - set(log)) & wanted
        else:
            wanted = (wanted | set(log) - before) - (before - set(log))
        versions.append((list(log), by_writer))
    return versions, wanted


def verdict(versions, wanted):
    """Right is each wanted entry once and whole, and nothing else."""
    text = TakeBack(b"".join(versions[0][0]))
    try:
        for log, by_writer in versions[1:]:
            text.follow(b"".join(log), by_writer)
        result = text.result()
    except Doubt:
        return "left"
    return "right" if result == b"".join(sorted(wanted, key=result.find)) else "wrong"


def verdicts(form, mix, count, seed=0):
    rng = random.Random(seed)
    return Counter(verdict(*history(rng, form, MIXES[mix])) for _ in range(count))


if __name__ == "__main__":
    for mix in MIXES:
        for form in FORMS:
            found = verdicts(form, mix, 1000, seed=1)
            print(
                f"{mix:8}{form:36}",
                *(f"{v} {found[v] / 10:5}%" for v in ("right", "left", "wrong")),
            )
