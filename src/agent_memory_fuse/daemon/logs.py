"""The log: one line per event, on stderr."""

import logging
import time
import traceback

from agent_memory_fuse.daemon.failures import first_error
from agent_memory_fuse.daemon.text import printable

# For the lines that scripts wait for, which show at every level.
announcements = logging.getLogger("agent_memory_fuse.announcements")
announcements.setLevel(logging.INFO)


class LineFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        stamp = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(record.created))
        lines = [f"{stamp}.{int(record.msecs):03}Z {record.levelname} {record.getMessage()}"]
        if record.exc_info and record.exc_info[1]:
            # Where, but not the exception's text, which might quote a secret or a file.
            error = first_error(record.exc_info[1])
            lines[0] += f" ({type(error).__name__})"
            lines += [
                f"    {frame.filename}:{frame.lineno} in {frame.name}"
                for frame in traceback.extract_tb(error.__traceback__)
            ]
        return "\n".join(map(printable, lines))


def configure(level: str) -> None:
    """Libraries log only their warnings, since their debug lines can hold headers."""
    handler = logging.StreamHandler()
    handler.setFormatter(LineFormatter())
    logging.basicConfig(level=logging.ERROR if level == "error" else "WARNING", handlers=[handler])
    logging.getLogger("agent_memory_fuse").setLevel(level.upper())
