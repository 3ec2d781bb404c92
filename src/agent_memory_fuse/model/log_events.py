"""What a log call can tell the log's formats, beyond its text."""

import json
import logging
from collections.abc import Mapping
from dataclasses import dataclass

from agent_memory_fuse.model.errors import StoreError

# A note on the error of a save, which alone knows whether the file was new.
WHILE_CREATING = "while creating a file"


@dataclass(frozen=True, slots=True)
class FailureEvent:
    """A failure as programs read it. `details` are its fields beyond those of the error."""

    name: str
    operation: str
    error: StoreError
    details: Mapping[str, object]
    path: str | None = None
    action: str = "mount"  # what the operation meant to the service, in the vendor tool's words

    def fields(self) -> dict[str, object]:
        head = {"event": self.name, "operation": self.operation}
        return {**head, **self.error.event_fields(), **self.details}

    def json(self, **changes: object) -> str:
        return json.dumps(self.fields() | changes, separators=(",", ":"))

    def log(self, logger: logging.Logger, summary: str) -> None:
        """A line for people, then one for programs. Formats other than text need only the first."""
        logger.error("%s", summary, extra={"event": self})
        logger.error("%s json: %s", self.name, self.json(), extra={"text_only": True})
