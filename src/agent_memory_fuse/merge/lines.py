"""A text's lines, as `blame` and `undo` follow them from one version to the next."""

import io
import re
from codecs import BOM_UTF8

from agent_memory_fuse.merge.line_diff import Pair, common_lines


def split(text: bytes) -> list[bytes]:
    """With their line ends."""
    return io.BytesIO(text).readlines()


def bare(line: bytes) -> bytes:
    """A line end, the lack of one and a BOM are no part of a line."""
    return line.removeprefix(BOM_UTF8).removesuffix(b"\n").removesuffix(b"\r")


def words(line: bytes) -> tuple[str, ...]:
    return tuple(re.findall(r"\w+", line.decode(errors="replace")))


def kept(old: list[bytes], new: list[bytes]) -> list[Pair]:
    return common_lines(list(map(bare, old)), list(map(bare, new)), approximate=True)


def origins(old: list[bytes], new: list[bytes]) -> dict[int, int]:
    """For each line of `new` that has stayed or only moved, its place in `old`."""
    found = {j: i for i, j in kept(old, new)}
    left: dict[bytes, list[int]] = {}
    for i in sorted(set(range(len(old))) - set(found.values()), reverse=True):
        left.setdefault(bare(old[i]), []).append(i)
    for j, line in enumerate(new):
        if j not in found and (places := left.get(bare(line))):
            found[j] = places.pop()
    return found
