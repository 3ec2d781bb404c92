"""Keeps other people's text harmless in a log, in Markdown or on a terminal."""

import re
import unicodedata

# Controls, line and paragraph separators, and bytes that aren't UTF-8.
_UNSAFE_CATEGORIES = frozenset({"Cc", "Zl", "Zp", "Cs"})
_DIRECTION_OVERRIDES = frozenset({"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"})


def printable(text: str) -> str:
    """`text` on one line, with whatever could steer a terminal written as a backslash escape."""
    return text if text.isprintable() else "".join(map(_escaped, text))


def code_span(text: str) -> str:
    """`text` as inline code in Markdown, which nothing in it can end."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if text.strip("` ") != text or not text else ""
    return f"{fence}{padding}{printable(text)}{padding}{fence}"


def _escaped(character: str) -> str:
    if (
        unicodedata.category(character) in _UNSAFE_CATEGORIES
        or unicodedata.bidirectional(character) in _DIRECTION_OVERRIDES
    ):
        return character.encode("unicode_escape").decode()
    return character
