"""The log, on stderr, in each of its formats."""

import json
import logging
import time
import traceback
from dataclasses import dataclass

from agent_memory_fuse.app.reporting import vendor_log
from agent_memory_fuse.model.errors import first_error
from agent_memory_fuse.model.log_events import FailureEvent
from agent_memory_fuse.model.text import printable

# For what scripts wait for, and why a start failed. It shows whole at every level and in every
# format, so it never speaks of a file in the scope.
announcements = logging.getLogger(vendor_log.ANNOUNCEMENTS_LOGGER)
announcements.setLevel(logging.INFO)


@dataclass(frozen=True, slots=True)
class LogOptions:
    log_level: str
    log_format: str


class LineFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return _lines(f"{_utc_time(record)} {record.levelname} {record.getMessage()}", record)


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry: dict[str, object] = {"time": _utc_time(record), "level": record.levelname}
        if event := _event(record):
            entry |= event.fields()
        entry["message"] = record.getMessage()
        if crash := _crash(record):
            entry["exception"], entry["traceback"] = crash
        return json.dumps(entry, separators=(",", ":"))


class VendorFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        stamp = time.strftime("%Y/%m/%d %H:%M:%S", time.localtime(record.created))  # as in Go
        if hasattr(record, "refusal"):
            return f"{stamp} {vendor_log.auth_line(record.refusal)}"
        if event := _event(record):
            return f"{stamp} {vendor_log.failure_lines(event)}"
        return _lines(f"{stamp} {vendor_log.nameless_message(record)}", record)


FORMATS = {"text": LineFormatter, "json": JsonFormatter, "vendor": VendorFormatter}


def configure(options: LogOptions) -> None:
    """Libraries log only their warnings, since their debug lines can hold headers."""
    level = logging.getLevelNamesMapping()[options.log_level.upper()]
    handler, formatter = logging.StreamHandler(), FORMATS[options.log_format]()
    handler.setFormatter(formatter)
    if not isinstance(formatter, LineFormatter):
        handler.addFilter(lambda record: not hasattr(record, "text_only"))
        # Python would print both past the formatter: warnings, and a faulty call's arguments.
        logging.captureWarnings(True)
        logging.raiseExceptions = False
    if isinstance(formatter, VendorFormatter):  # whose collectors expect a refusal at any level
        keyring = logging.getLogger(vendor_log.KEYRING_LOGGER)
        keyring.setLevel(min(level, logging.INFO))
        keyring.addFilter(lambda record: record.levelno >= level or hasattr(record, "refusal"))
    logging.basicConfig(level=max(level, logging.WARNING), handlers=[handler])
    logging.getLogger("agent_memory_fuse").setLevel(level)


def _utc_time(record: logging.LogRecord) -> str:
    stamp = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(record.created))
    return f"{stamp}.{int(record.msecs):03}Z"


def _event(record: logging.LogRecord) -> FailureEvent | None:
    event = getattr(record, "event", None)
    return event if isinstance(event, FailureEvent) else None


def _lines(first: str, record: logging.LogRecord) -> str:
    lines = [first]
    if crash := _crash(record):
        kind, places = crash
        lines = [f"{first} ({kind})", *(f"    {place}" for place in places)]
    return "\n".join(map(printable, lines))


def _crash(record: logging.LogRecord) -> tuple[str, list[str]] | None:
    """An exception's type and where it arose. Its text might quote a secret or a file."""
    if not (record.exc_info and record.exc_info[1]):
        return None
    error = first_error(record.exc_info[1])
    frames = traceback.extract_tb(error.__traceback__)
    return type(error).__name__, [f"{at.filename}:{at.lineno} in {at.name}" for at in frames]
