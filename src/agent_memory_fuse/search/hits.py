"""What a search finds."""

from dataclasses import dataclass

DEFAULT_LIMIT = 10


@dataclass(frozen=True, slots=True)
class Hit:
    """A file and its best passage, `text`, which begins on `line`. A higher `score` is better."""

    path: str
    line: int
    text: str
    score: float
