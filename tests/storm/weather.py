"""Which requests fail, and how."""

import random
import re
from collections import Counter
from functools import partial

from tests.support import faults


def _replacing(pattern, replacement):
    return faults.rewrite_bytes(partial(re.sub, pattern, replacement))


# name: (weight, fault)
FAULTS = {
    "dropped request": (100, faults.drop(applied=False)),
    "dropped reply": (100, faults.drop(applied=True)),
    "500 before applying": (100, faults.server_error(applied=False)),
    "500 after applying": (100, faults.server_error(applied=True)),
    "503": (100, faults.refuse(503, "OTSServerUnavailable")),
    "408 before applying": (50, faults.refuse(408, "OTSRequestTimeout")),
    "408 after applying": (50, faults.refuse(408, "OTSRequestTimeout", applied=True)),
    "throttle": (100, faults.throttle()),
    "LOCK_CONFLICT": (100, faults.refuse(409, "LOCK_CONFLICT")),
    "HTML 502 before applying": (50, faults.bad_gateway(applied=False)),
    "HTML 502 after applying": (50, faults.bad_gateway(applied=True)),
    "truncated JSON": (50, faults.truncate()),
    "wrong type": (50, _replacing(rb'"(itemId|path|type)":"[^"]*"', rb'"\1":7')),
    "bad signature": (50, faults.bad_signature()),
    "wrong hash": (50, _replacing(rb'"content":"', rb'"content":"x')),
    "short stall before applying": (5, faults.stall(1, applied=False)),
    "short stall after applying": (5, faults.stall(1, applied=True)),
}
# During these a read is sent a second time, and a mount's next write goes ahead.
LONG_STALLS = {
    "long stall before applying": (1, faults.stall(8, applied=False)),
    "long stall after applying": (1, faults.stall(8, applied=True)),
}


class Weather:
    """A chooser for `Harness.choose`. `seen` counts requests by fault; None is no fault."""

    def __init__(self, seed, share, *, long_stalls):
        self._random = random.Random(seed)
        self._share = share
        self._faults = FAULTS | (LONG_STALLS if long_stalls else {})
        self.seen = Counter()
        self._spoiled_creations = []

    @property
    def unanswered_lines(self):
        """The lines of the creations that were carried out, and whose reply was lost."""
        applied = (exchange for exchange in self._spoiled_creations if exchange.applied)
        return Counter(line for e in applied for line in e.body["content"].splitlines(True))

    def __call__(self, exchange):
        if self._random.random() >= self._share:
            self.seen[None] += 1
            return None
        weights = [weight for weight, _ in self._faults.values()]
        while True:
            [name] = self._random.choices(list(self._faults), weights)
            if _can_spoil(name, exchange):
                self.seen[name] += 1
                if exchange.action == "AddItem" and "stall" not in name:
                    self._spoiled_creations.append(exchange)
                return self._faults[name][1]


def _can_spoil(name, exchange):
    """Whether this fault would make a difference to this request."""
    reads = exchange.action.startswith(("Get", "List"))
    match name:
        case "LOCK_CONFLICT":
            return not reads
        case "wrong hash":
            return reads and b'"content":"' in exchange.apply().body
        case "truncated JSON" | "wrong type" | "bad signature":
            return exchange.apply().status == 200
    return True
