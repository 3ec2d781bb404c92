"""Ways for a test service to misbehave, to hand to `Harness.inject`.

A fault is an async function from an `Exchange` to the `Response` to send. It decides whether, and
when, to call `exchange.apply()`.
"""

import json
import math

import trio

from agent_memory_fuse.local.gateway import Response


class Dropped(trio.BrokenResourceError):
    """Raised by a fault to cut the connection."""


async def behave(exchange):
    return exchange.apply()


def respond(status, body=b"", headers=None, *, applied=False):
    """Exactly this reply, unsigned, as from a proxy."""

    async def fault(exchange):
        if applied:
            exchange.apply()
        return Response(status, dict(headers or {}), body)

    return fault


def refuse(status, code, *, applied=False):
    body = json.dumps({"code": code, "message": "injected", "requestId": "injected-request"})
    return respond(status, body.encode(), {"content-type": "application/json"}, applied=applied)


def throttle():
    return refuse(429, "OTSOperationThrottled")


def server_error(*, applied):
    return refuse(500, "OTSInternalServerError", applied=applied)


def bad_gateway(*, applied):
    page = b"<html><body><h1>502 Bad Gateway</h1></body></html>"
    return respond(502, page, {"content-type": "text/html"}, applied=applied)


def drop(*, applied):
    async def fault(exchange):
        if applied:
            exchange.apply()
        raise Dropped

    return fault


def stall(until=math.inf, *, applied):
    """Wait some seconds, or for a threading.Event, after applying or else before.

    Over a socket a stalled request still applies in the end, even if its client has given up.
    """

    async def fault(exchange):
        response = exchange.apply() if applied else None
        if isinstance(until, int | float):
            await trio.sleep(until)
        else:
            while not until.is_set():
                await trio.sleep(0.005)
        return response or exchange.apply()

    return fault


def rewrite_bytes(change, *, signed=True):
    """Apply, and pass a success's body through `change`. Unless `signed`, the MD5 is then wrong."""

    async def fault(exchange):
        response = exchange.apply()
        if response.status != 200:
            return response
        body = change(response.body)
        return exchange.signed(body) if signed else response._replace(body=body)

    return fault


def rewrite(change, *, signed=True):
    """The same, with `change` from parsed JSON to what replaces it."""
    return rewrite_bytes(lambda body: json.dumps(change(json.loads(body))).encode(), signed=signed)


def truncate(*, signed=True):
    return rewrite_bytes(lambda body: body[: len(body) // 2], signed=signed)


def bad_signature():
    async def fault(exchange):
        response = exchange.apply()
        signer = response.headers.get("authorization", "OTS nobody:").partition(":")[0]
        response.headers["authorization"] = f"{signer}:{'A' * 27}="
        return response

    return fault


def before(hook, then=behave):
    """Call `hook()`, another writer say, just before the request meets the fault `then`."""

    async def fault(exchange):
        hook()
        return await then(exchange)

    return fault


def after(hook, then=behave):
    """Apply and call `hook()`; then the fault `then` decides what becomes of the reply."""

    async def fault(exchange):
        exchange.apply()
        hook()
        return await then(exchange)

    return fault


def scope_lock(seconds):
    """As the real service may: a write takes so long, and any other meanwhile is refused."""
    lock = trio.Lock()

    async def fault(exchange):
        if lock.locked():
            await trio.sleep(seconds)
            return await refuse(409, "LOCK_CONFLICT")(exchange)
        async with lock:
            return await stall(seconds, applied=False)(exchange)

    return fault
