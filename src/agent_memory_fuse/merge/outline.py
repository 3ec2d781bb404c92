"""A text as lines that know what they stand under: a heading, a list item, a code fence.

This is less than Markdown, and errs towards seeing structure, which at worst costs a conflict.
"""

import io
import re
from codecs import BOM_UTF8
from collections.abc import Container, Hashable
from dataclasses import dataclass
from enum import Enum, auto

_HEADING = re.compile(rb"#{1,6}(?=\s|$)")
_UNDERLINE = re.compile(rb"={2,}|-{2,}")
_RULE = re.compile(rb"([-*_])(?: *+\1){2,}+")
# No word at all, a tag, or a word in a frame: "§", "<hr>", "== next ==".
_SEPARATOR = re.compile(r"[\W_]++|<[^<>]*+>|([-=~%#])\1.*\1\1")
_LONE_MARKS = (b"-", b"*", b"+", b"|")  # which would else begin an item or a table's row
_ITEM = re.compile(rb"(?:[-*+]|\d{1,9}[.)])(?:\s++|$)")
_FENCE = re.compile(rb"`{3,}+(?!.*`)|~{3,}+")
_TABLE_RULE = re.compile(rb"(?=.*?\|)(?=.*?-)[-|:\s]++")
_LABEL_ENDS = (b":", "\N{FULLWIDTH COLON}".encode(), b"**")
_DEEPEST = 32  # bounds recursion over the outline


class LineKind(Enum):
    TEXT = auto()
    ITEM = auto()
    HEADING = auto()
    RULE = auto()  # or any other line that is spelt as a separator
    TABLE = auto()  # its header row
    FENCE = auto()  # opens a code block
    CODE = auto()
    FRONT_MATTER = auto()  # opens it
    FIELD = auto()  # a line within it
    CLOSER = auto()  # ends a code block or front matter, or underlines a heading
    END = auto()  # stands for the end of the text


@dataclass(slots=True, eq=False)
class Line:
    """A line that isn't blank. Blank lines are all alike, so they are spacing and never matched."""

    index: int
    gap: bytes  # the blank lines above it
    raw: bytes
    text: bytes  # without the line end
    indent: int
    kind: LineKind = LineKind.TEXT
    level: int = 0  # of a heading
    parent: "Line | None" = None
    depth: int = 0
    continues: "Line | None" = None  # the list item that it runs on from, with no indentation
    block: int = 0  # in a code block, a hash of all of that block

    @property
    def key(self) -> Hashable:
        """Tells equal lines apart by their surroundings."""
        return self.text, self.parent and self.parent.text, self.block


def parse(text: bytes) -> list[Line]:
    """The lines of `text`. The last is of the kind END, and holds the blank lines at the end."""
    lines = _split(text)
    lines[-1].kind = LineKind.END
    above: list[Line] = []
    position = 0
    while position < len(lines) - 1:
        line = lines[position]
        members = _classify(line, lines, above)
        _place(line, above)
        if members:
            inner = [line]
            for member in members:
                _place(member, inner)
        position += 1 + len(members)
    return lines


def separates(line: Line, known: Container[bytes]) -> bool:
    """Whether it divides entries: by its spelling, or as prose that repeats a `known` line."""
    if line.kind in (LineKind.TEXT, LineKind.ITEM) and line.text.strip() in _LONE_MARKS:
        return True
    if line.kind is LineKind.TEXT:
        return line.text in known and b"|" not in line.text
    if line.kind is LineKind.CLOSER and line.parent:
        return line.parent.kind is LineKind.HEADING  # `---` below a first entry
    return line.kind is LineKind.RULE


def _split(text: bytes) -> list[Line]:
    lines: list[Line] = []
    blanks: list[bytes] = []
    for raw in io.BytesIO(text):
        # A program that doesn't know the BOM pushes it down when it adds a first line.
        content = raw.removeprefix(BOM_UTF8).removesuffix(b"\n").removesuffix(b"\r")
        if stripped := content.lstrip():
            indent = len(content[: -len(stripped)].expandtabs(4))
            lines.append(Line(len(lines), b"".join(blanks), raw, content, indent))
            blanks.clear()
        else:
            blanks.append(raw)
    return [*lines, Line(len(lines), b"".join(blanks), b"", b"", 0)]


def _classify(line: Line, lines: list[Line], above: list[Line]) -> list[Line]:
    """Set the kind of `line`. Returns the lines after it that form one block with it."""
    text = line.text.strip()
    if line.index == 0 and not line.gap and text == b"---" and (fields := _front_matter(lines)):
        line.kind = LineKind.FRONT_MATTER
        return fields
    item = _ITEM.match(text)
    if fence := _FENCE.match(text, item.end() if item else 0):
        line.kind = LineKind.ITEM if item else LineKind.FENCE
        return _code_block(line, lines, fence[0], line.indent + fence.start())
    if _RULE.fullmatch(text):
        line.kind = LineKind.RULE
    elif item:
        line.kind = LineKind.ITEM
    elif b"|" in text and _TABLE_RULE.fullmatch(lines[line.index + 1].text):
        line.kind = LineKind.TABLE
    elif line.indent < 2 or (line.indent < 4 and not any(up.kind is LineKind.ITEM for up in above)):
        previous = None if line.gap or line.index == 0 else lines[line.index - 1]
        following = lines[line.index + 1]
        if heading := _HEADING.match(text):
            line.kind, line.level = LineKind.HEADING, heading.end()
        elif _is_underline(following) and not (previous and previous.kind is not LineKind.HEADING):
            line.kind, line.level = LineKind.HEADING, 1 if b"=" in following.text else 2
            following.kind = LineKind.CLOSER
            return [following]
        elif b"|" not in text and _SEPARATOR.fullmatch(text.decode(errors="replace")):
            line.kind = LineKind.RULE
        elif previous and previous.kind is LineKind.ITEM:
            line.continues = previous
    return []


def _is_underline(line: Line) -> bool:
    return not line.gap and _UNDERLINE.fullmatch(line.text.rstrip()) is not None


def _front_matter(lines: list[Line]) -> list[Line]:
    end = next((line.index for line in lines[1:] if line.text.rstrip() in (b"---", b"...")), 0)
    members = lines[1 : end + 1]
    for member in members:
        member.kind = LineKind.CLOSER if member.index == end else LineKind.FIELD
    return members


def _code_block(opener: Line, lines: list[Line], fence: bytes, indent: int) -> list[Line]:
    members = []
    for position in range(opener.index + 1, len(lines) - 1):
        members.append(line := lines[position])
        text = line.text.strip()
        if text.startswith(fence) and not text.strip(fence[:1]) and line.indent < indent + 4:
            line.kind = LineKind.CLOSER
            break
        line.kind = LineKind.CODE
    block = hash(tuple(line.text for line in members))
    for line in opener, *members:
        line.block = block
    return members


def _place(line: Line, above: list[Line]) -> None:
    """Find the parent among `above`, the previous line and its ancestors, and update them."""
    in_block = line.kind in (LineKind.CODE, LineKind.FIELD, LineKind.CLOSER)
    while len(above) > in_block and not _holds(above[-1], line):
        above.pop()
    if above:
        line.parent, line.depth = above[-1], above[-1].depth + 1
    if len(above) < _DEEPEST:
        above.append(line)


def _holds(upper: Line, line: Line) -> bool:
    if line.kind is LineKind.CLOSER or upper.kind in (
        LineKind.FENCE,
        LineKind.FRONT_MATTER,
        LineKind.RULE,
    ):
        return False
    if upper.kind is LineKind.HEADING:
        return line.kind is not LineKind.HEADING or line.level > upper.level
    if line.kind is LineKind.HEADING:
        return False
    if upper.kind is LineKind.TABLE:
        return not line.gap and b"|" in line.text
    if line.indent >= upper.indent + 2:
        return True
    # A label, such as "Never:" or "**Never**", heads the list after it.
    return (
        line.indent >= upper.indent
        and upper.text.rstrip().endswith(_LABEL_ENDS)
        and _ITEM.match(line.text.lstrip()) is not None
        and _ITEM.match(upper.text.lstrip()) is None
    )
