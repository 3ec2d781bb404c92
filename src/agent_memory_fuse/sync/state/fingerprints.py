"""Knowing a redacted text again, anywhere in a file, without keeping it.

A state's `meta` table has a row for each: its name is `PREFIX` and the text's salted hash, and its
value the text's size and the low bits of the sum of its bytes, which say where to compare hashes.
"""

from collections.abc import Mapping
from itertools import accumulate

from agent_memory_fuse.model.items import sha256

PREFIX = "redacted "
_SUMS = 4096


def fingerprint(text: bytes, salt: str) -> tuple[str, str]:
    return _name(text, salt), f"{len(text)} {sum(text) % _SUMS}"


def redacted_in(content: bytes, meta: Mapping[str, str]) -> set[str]:
    """The names of the fingerprints that match, with either kind of line end."""
    found: set[str] = set()
    for name in (name for name in meta if name.startswith(PREFIX)):
        salt, (size, total) = name.split()[1], map(int, meta[name].split())
        text = content.replace(b"\r\n", b"\n")
        sums = list(accumulate(text, initial=0))
        starts = (at for at, end in enumerate(sums[size:]) if (end - sums[at]) % _SUMS == total)
        if any(_name(text[at : at + size], salt) == name for at in starts):
            found.add(name)
    return found


def _name(text: bytes, salt: str) -> str:
    return f"{PREFIX}{salt} {sha256(salt.encode() + text)}"
