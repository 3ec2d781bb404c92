"""Which scope of which service, the same however the service is spelt."""

import re
from typing import Self

import msgspec

_DEFAULT_PORT = re.compile(r"(https://[^/]+):443|(http://[^/]+):80")


class Origin(msgspec.Struct, frozen=True):
    """It stands in recovery copies, so its spelling never changes."""

    service: str  # an instance at an endpoint, or a database
    store: str
    scope: str

    @classmethod
    def of(cls, place: str, instance: str, store: str, scope: str) -> Self:
        """`place` is an endpoint or, with no `instance`, the real path of a database."""
        if instance:
            endpoint = place.lower().rstrip("/")
            usual = _DEFAULT_PORT.fullmatch(endpoint)
            place = f"{instance.lower()} at {(usual[1] or usual[2]) if usual else endpoint}"
        return cls(place, store, scope)
