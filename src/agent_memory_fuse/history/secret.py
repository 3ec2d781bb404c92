"""A text that is to be erased wherever it stands, and must itself be shown nowhere."""

from typing import Self

import msgspec

from agent_memory_fuse.model import paths
from agent_memory_fuse.model.errors import ConfigError

MAX_SECRET_BYTES = 1024 * 1024
_MASK = "***"


class Secret(msgspec.Struct, frozen=True):
    text: str  # with LF for each line end

    def __repr__(self) -> str:
        return _MASK

    @classmethod
    def from_file(cls, saved: bytes) -> Self:
        """A byte-order mark and blanks at either end are no part of the text."""
        if len(saved) > MAX_SECRET_BYTES:
            raise ConfigError(f"the text to look for is over {MAX_SECRET_BYTES >> 20} MiB")
        try:
            text = saved.decode("utf-8-sig")
        except UnicodeDecodeError:
            text = None
        if text is None or "\0" in text:  # as in UTF-16 with no mark, which would match nothing
            raise ConfigError("the text to look for is not UTF-8; save it as UTF-8")
        if not text.strip():
            raise ConfigError("the text to look for is empty, or only blanks")
        return cls(text.strip().replace("\r\n", "\n"))

    def is_in(self, content: bytes) -> bool:
        """With either kind of line end."""
        wanted = self.text.encode()
        return wanted in content or wanted in content.replace(b"\r\n", b"\n")

    def is_in_name(self, path: str | None) -> bool:
        return path is not None and self.masked(path) != path

    def masked(self, words: str) -> str:
        return words.replace(self.text, _MASK).replace(paths.normalise(self.text), _MASK)
