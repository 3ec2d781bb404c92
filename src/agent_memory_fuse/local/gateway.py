"""From a request to its reply, however it travelled: admit it, perform it, sign the answer."""

import logging
import secrets
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import msgspec
import trio

from agent_memory_fuse.local.auth import Guard, Request, Signer, md5
from agent_memory_fuse.local.refusals import ApiError, Code
from agent_memory_fuse.local.service import WRITES, Service

logger = logging.getLogger(__name__)


class Response(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes


class Gateway:
    """With no `guard` it trusts every caller and signs nothing: for use within one process."""

    def __init__(self, service: Service, guard: Guard | None, *, delay: float = 0) -> None:
        self._service = service
        self._guard = guard
        self._delay = delay

    async def handle(self, request: Request) -> Response:
        """Writes wait for the disk and for other processes, so they get a thread."""
        if self._delay:
            await trio.sleep(self._delay)
        if request.action in WRITES:
            return await trio.to_thread.run_sync(self.answer, request)
        return self.answer(request)

    def answer(self, request: Request) -> Response:
        """Every failure becomes a reply."""
        try:
            signer = self._guard.admit(request) if self._guard else None
            body = self._service.perform(request.action, request.body)
        except ApiError as refusal:
            logger.debug("%.40r refused with %s", request.action, refusal.code.text)
            return refuse(refusal)
        except Exception:
            logger.exception("internal error in the local service's %.40r", request.action)
            return refuse(ApiError(Code.INTERNAL, "the local service failed; see its log"))
        logger.debug("%s done", request.action)
        response = succeed(body, signer)
        if self._service.erases_any_scope:
            response.headers["x-amf-erases"] = "any-scope"
        return response


def succeed(body: bytes, signer: Signer | None) -> Response:
    headers = _headers()
    if signer:
        headers["x-ots-contentmd5"] = md5(body)
        headers["authorization"] = signer(headers)
    return Response(200, headers, body)


def refuse(refusal: ApiError) -> Response:
    headers = _headers()
    body = {
        "code": refusal.code.text,
        "message": str(refusal),
        "requestId": headers["x-ots-requestid"],
    }
    return Response(refusal.code.status, headers, msgspec.json.encode(body))


def _headers() -> dict[str, str]:
    return {
        "content-type": "application/json",
        "x-ots-contenttype": "application/json",
        "x-ots-date": time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime()),
        "x-ots-requestid": secrets.token_hex(12),
    }


Handler = Callable[[Request], Awaitable[Response]]
