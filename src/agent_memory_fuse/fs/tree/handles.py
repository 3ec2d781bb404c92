"""What describes a handle. The handle itself is beside its file, in `files`."""

import os
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import lru_cache


@dataclass(frozen=True, slots=True)
class Mode:
    """What a file was opened for."""

    reads: bool
    writes: bool
    appends: bool
    truncates: bool
    exclusive: bool

    @staticmethod
    @lru_cache(maxsize=64)
    def of(flags: int) -> "Mode":
        access = flags & os.O_ACCMODE
        truncates = bool(flags & os.O_TRUNC)
        return Mode(
            reads=access != os.O_WRONLY,
            writes=access != os.O_RDONLY or truncates,
            appends=bool(flags & os.O_APPEND),
            truncates=truncates,
            exclusive=bool(flags & os.O_EXCL),
        )

    @property
    def overwrites(self) -> bool:
        return self.truncates or (self.writes and not self.appends)

    @property
    def streams(self) -> bool:
        """As `>` does: it writes one text from start to end, and a flush may come anywhere."""
        return self.truncates and not self.reads

    @property
    def writes_past_pages(self) -> bool:
        """Appends ignore their offset, so a shared mapping's pages would land at the end. And a
        write that waits in a page gets NULs if another writer's shorter text cuts that page.
        """
        return self.writes and self.appends == self.reads

    @property
    def ignores_old_text(self) -> bool:
        return self.truncates or (self.appends and not self.reads)


class Progress(Enum):
    """What a handle that reads through the kernel's pages has last done."""

    NONE = auto()  # its first read will reach us
    UNSEEN = auto()  # it may have read, but we don't know what
    READING = auto()  # it has been given one whole text
    WROTE = auto()


@dataclass(slots=True, eq=False)
class Snapshot:
    """What a handle reads past the kernel's pages: one whole text, whatever others write."""

    text: bytes | None = None  # the version that it is reading
    by_size: dict[int, bytes] = field(default_factory=dict)  # what fstat has promised before that
    may_stop_short: bool = False  # at a size that was another text's, and not know it

    def note_stat(self, size: int, stored: bytes) -> None:
        if self.text is None:
            self.by_size = dict([*self.by_size.items(), (size, stored)][-4:])

    def begin(self, size: int, stored: bytes) -> bytes:
        """Some programs, such as Node, read exactly as many bytes as fstat gave, and no more.

        Python asks for one more. Neither needs an older text if the newest has its size.
        """
        self.text = stored if len(stored) in (size, size - 1) else self.by_size.get(size, stored)
        self.by_size.clear()
        return self.text
