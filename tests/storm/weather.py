"""Which requests fail, and how."""

import random
import re
import zlib
from collections import Counter
from functools import partial

import trio

from tests.storm.journal import tokens_in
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


def silence(is_over):
    """No answer until the threading.Event is set. Some requests were carried out."""

    async def fault(exchange):
        if zlib.crc32(repr(exchange.body).encode()) % 2:
            exchange.apply()
        while not is_over.is_set():
            await trio.sleep(0.05)
        raise faults.Dropped

    return fault


class Weather:
    """A chooser for `Harness.choose`. `seen` counts requests by fault; None is no fault."""

    def __init__(self, seed, share, *, long_stalls):
        self._random = random.Random(seed)
        self._share = share
        self._faults = FAULTS | (LONG_STALLS if long_stalls else {})
        self.seen = Counter()
        self.outage = None  # the fault that every request meets
        self.unanswered = []  # tokens of creations that were carried out, and lost their reply

    def __call__(self, exchange):
        if self.outage:
            return self._noting_creation(self.outage)
        if self._random.random() >= self._share:
            self.seen[None] += 1
            return None
        weights = [weight for weight, _ in self._faults.values()]
        while True:
            [name] = self._random.choices(list(self._faults), weights)
            if _can_spoil(name, exchange):
                self.seen[name] += 1
                fault = self._faults[name][1]
                return fault if "stall" in name else self._noting_creation(fault)

    def _noting_creation(self, fault):
        async def noting(exchange):
            try:
                return await fault(exchange)
            finally:
                if exchange.action == "AddItem" and exchange.applied:
                    self.unanswered += tokens_in(exchange.body["content"])

        return noting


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
