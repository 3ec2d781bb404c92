"""A full-text index in memory. A file scores its own BM25 plus that of its best passage."""

import json
import re
import sqlite3
import weakref
from collections.abc import Iterator
from heapq import nsmallest
from itertools import count
from typing import NamedTuple

from agent_memory_fuse.model import paths
from agent_memory_fuse.search import words
from agent_memory_fuse.search.hits import Hit

# A line, or as much of a long one as ends between words.
_LINE = re.compile(r"\S(?:[^\n]{0,398}\S)?(?!\S)|\S{1,400}")
_LINES_IN_PASSAGE = 4
_LONGEST_PASSAGE = 2000
_EXTRA_CANDIDATES = 100  # files beyond the limit whose passages may still lift them into it
_OFFSET_BITS = 32  # a passage's row is its file's row, then its offset in the text
_SQLITE_OVERHEAD = 200 * 1024

_SCHEMA = f"""
    PRAGMA temp_store = MEMORY;
    CREATE VIRTUAL TABLE files USING fts5(words, content='', tokenize="{words.TOKENIZER}");
    CREATE VIRTUAL TABLE passages USING fts5(words, content='', tokenize="{words.TOKENIZER}");
"""
_FILE_SCORES = "SELECT rowid, -bm25(files) FROM files WHERE files MATCH ?"
# With its +, SQLite matches once and filters the rows, rather than match again for each.
_PASSAGE_SCORES = f"""
    SELECT rowid, -bm25(passages) FROM passages
    WHERE passages MATCH ? AND (+rowid >> {_OFFSET_BITS}) IN (SELECT value FROM json_each(?))
"""


class _File(NamedTuple):
    row: int
    sha256: str
    content: bytes  # the tables keep no text, and need it to forget a file

    @property
    def text(self) -> str:
        return self.content.decode(errors="replace")


class TextIndex:
    def __init__(self) -> None:
        self._sql = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, self._sql.close).atexit = False
        self._sql.executescript(_SCHEMA)
        self._files: dict[str, _File] = {}
        self._rows = count(1)

    @property
    def size(self) -> int:
        """About how many bytes it takes."""
        [[pages]], [[page]] = (self._sql.execute(f"PRAGMA page_{n}") for n in ("count", "size"))
        texts = sum(len(file.content) for file in self._files.values())
        return int(_SQLITE_OVERHEAD + pages * page + texts)

    def hashes(self, top: str) -> dict[str, str]:
        """Of the files at or below `top`, by path."""
        below = paths.prefix(top)
        return {p: f.sha256 for p, f in self._files.items() if p.startswith(below) or p == top}

    def put(self, path: str, sha256: str, content: bytes) -> None:
        self.remove(path)
        file = self._files[path] = _File(next(self._rows), sha256, content)
        for table, row, text in _rows(path, file):
            self._sql.execute(f"INSERT INTO {table} (rowid, words) VALUES (?, ?)", (row, text))

    def remove(self, path: str) -> None:
        if file := self._files.pop(path, None):
            for table, row, text in _rows(path, file):
                forget = f"INSERT INTO {table} ({table}, rowid, words) VALUES ('delete', ?, ?)"
                self._sql.execute(forget, (row, text))

    def find(self, expression: str, top: str, limit: int) -> list[Hit]:
        self._sql.commit()
        path_of = {self._files[path].row: path for path in self.hashes(top)}
        found = self._sql.execute(_FILE_SCORES, [expression]).fetchall()
        ranks = ((-score, path_of[row], row) for row, score in found if row in path_of)
        scores = {row: -rank for rank, _, row in nsmallest(limit + _EXTRA_CANDIDATES, ranks)}
        best = dict.fromkeys(scores, (0.0, 0))  # the first passage, if only the name matches
        for place, score in self._sql.execute(_PASSAGE_SCORES, [expression, json.dumps([*scores])]):
            row, offset = divmod(place, 1 << _OFFSET_BITS)
            if score > best[row][0]:
                best[row] = score, offset
        totals = {row: score + best[row][0] for row, score in scores.items()}
        rows = sorted(totals, key=lambda row: -totals[row])[:limit]
        return [self._hit(path_of[row], best[row][1], totals[row]) for row in rows]

    def _hit(self, path: str, offset: int, score: float) -> Hit:
        text = self._files[path].text
        start, end = next(_passages(text, offset), (0, 0))
        return Hit(path, text.count("\n", 0, start) + 1, text[start:end], score)


def _rows(path: str, file: _File) -> Iterator[tuple[str, int, str]]:
    text = file.text
    yield "files", file.row, words.indexed(f"{path.removesuffix('.md')}\n{text}")
    for start, end in _passages(text):
        yield "passages", file.row << _OFFSET_BITS | start, words.indexed(text[start:end])


def _passages(text: str, offset: int = 0) -> Iterator[tuple[int, int]]:
    """Where each starts and ends. Blank lines don't count."""
    start = end = lines = 0
    for line in _LINE.finditer(text, offset):
        if lines == _LINES_IN_PASSAGE or (lines and line.end() - start > _LONGEST_PASSAGE):
            yield start, end
            lines = 0
        start, end, lines = start if lines else line.start(), line.end(), lines + 1
    if lines:
        yield start, end
