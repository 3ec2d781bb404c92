"""Finding and erasing the texts that sync keeps on this machine, such as one that holds a secret.

All is safe while a sync runs. Without its base, a file that both sides change is left alone.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, nullcontext
from pathlib import Path
from typing import NamedTuple

from agent_memory_fuse.sync.state.database import connect, states_folder
from agent_memory_fuse.sync.state.fingerprints import fingerprint

_FIRST_PATH = """
SELECT min(path) FROM (
    SELECT path FROM records WHERE sha256 = :digest OR instr(earlier, :digest)
    UNION SELECT path FROM intents WHERE instr(intent, :digest)
)
"""
# Even with secure_delete, a row that SQLite has moved leaves a copy in its old page.
_REWRITE = "PRAGMA temp_store = MEMORY; VACUUM;"


class KeptBase(NamedTuple):
    state_file: Path
    folder: str  # where the synced folder last was
    path: str | None  # of a file that builds on it
    sha256: str
    is_last: bool  # of those found in its state


def find_bases(
    state_dir: Path,
    matches: Callable[[bytes], bool],
    around: Callable[[Path], AbstractContextManager[object]] = nullcontext,
    *,
    rewrite: bool = False,
) -> Iterator[KeptBase]:
    """In every synced folder's state. `around` one, a caller may catch the error of its damage.

    With `rewrite`, what earlier texts and names have left between the rows is cleared away too.
    """
    for file in sorted(states_folder(state_dir).glob("*.db")):
        found = []
        with around(file), closing(connect(file)) as sql:
            if rewrite:
                sql.executescript(_REWRITE)
            folder = dict(sql.execute("SELECT name, value FROM meta")).get("folder", "")
            texts = sql.execute("SELECT sha256, content FROM texts")
            digests = [digest for digest, content in texts if matches(content)]
            for digest in digests:
                [path] = sql.execute(_FIRST_PATH, {"digest": digest}).fetchone()
                found.append(KeptBase(file, folder, path, digest, digest == digests[-1]))
        yield from found


def erase_base(base: KeptBase) -> None:
    """Its row stays, to show that what builds on it must not be sent as a copy."""
    with closing(connect(base.state_file)) as sql, sql:
        sql.execute("UPDATE texts SET content = X'' WHERE sha256 = ?", (base.sha256,))
        if base.is_last:
            sql.executescript(_REWRITE)


def keep_out(state_file: Path, text: bytes) -> None:
    """So that this folder doesn't send `text` again, as when an agent writes it from memory."""
    with closing(connect(state_file)) as sql, sql:
        sql.execute("REPLACE INTO meta VALUES (?, ?)", fingerprint(text, state_file.stem))
