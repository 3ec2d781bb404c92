"""The error table: what a reply other than 200 means."""

import msgspec

from agent_memory_fuse.client.http.transport import Reply
from agent_memory_fuse.model.credentials import Credential
from agent_memory_fuse.model.errors import Reason, StoreError

_MAX_QUOTE = 300

# A gateway may rewrite either code or status. A code that is known here decides.
_BY_CODE = {
    "READ_ONLY_STORE": Reason.READ_ONLY_STORE,
    "FILE_MEMORY_ARCHIVED": Reason.READ_ONLY_STORE,
    "QUOTA_EXCEEDED": Reason.QUOTA_EXCEEDED,
    "PATH_EXISTS": Reason.ALREADY_EXISTS,
    "PRECONDITION_FAILED": Reason.STALE_VERSION,
    "SHA_MISMATCH": Reason.STALE_VERSION,
    "LOCK_CONFLICT": Reason.LOCK_CONFLICT,
    "NOT_FOUND": Reason.STORE_NOT_FOUND,
    "OTSObjectNotExist": Reason.STORE_NOT_FOUND,
    "OTSParameterInvalid": Reason.VALIDATION_FAILED,
    "INVALID_PARAMETER": Reason.VALIDATION_FAILED,
    "VALIDATION_ERROR": Reason.VALIDATION_FAILED,
    "OTSValidationFail": Reason.VALIDATION_FAILED,
    "OTSAuthFailed": Reason.AUTH_REJECTED,
    "OTSServerBusy": Reason.THROTTLED,
    "OTSOperationThrottled": Reason.THROTTLED,
    "OTSNotEnoughCapacityUnit": Reason.THROTTLED,
    "OTSRowOperationConflict": Reason.THROTTLED,
    "OTSOperationConflict": Reason.THROTTLED,
    "OTSPartitionUnavailable": Reason.THROTTLED,
    "OTSTableNotReady": Reason.THROTTLED,
    "OTSQuotaExhausted": Reason.THROTTLED,
    "OTSCapacityUnitExhausted": Reason.THROTTLED,
    "OTSRequestTimeout": Reason.TIMEOUT,
}
_BY_STATUS = {
    400: Reason.VALIDATION_FAILED,
    401: Reason.AUTH_REJECTED,
    403: Reason.AUTH_REJECTED,
    404: Reason.STORE_NOT_FOUND,
    408: Reason.TIMEOUT,
    409: Reason.STALE_VERSION,
    413: Reason.CONTENT_TOO_LARGE,
    429: Reason.THROTTLED,
} | dict.fromkeys(range(500, 600), Reason.SERVER_ERROR)


class _ErrorBody(msgspec.Struct, rename="camel"):
    code: str | None = None
    message: str | None = None
    request_id: str | None = None


def refusal(action: str, reply: Reply, credential: Credential, *, quote: bool) -> StoreError:
    """Classify a reply. The service's own words are passed on only if `quote`."""
    try:
        body = msgspec.json.decode(reply.body, type=_ErrorBody)
    except (ValueError, RecursionError):
        body = _ErrorBody()  # A proxy's page.
    reason = _BY_CODE.get(body.code or "") or _BY_STATUS.get(reply.status, Reason.UNKNOWN)
    if body.code == "CONFLICT" and action.startswith(("Get", "List")):
        reason = Reason.THROTTLED  # an index is being built
    elif body.code == "CONFLICT" and "Item" in action:
        reason = Reason.LOCK_CONFLICT  # that or a failed guard, which the item will show
    code = body.code if body.code in _BY_CODE else loggable(body.code, credential)
    message = f"{action} got HTTP {reply.status}" + (f" {code}" if code else "")
    if quote and body.message:
        message += f": {loggable(body.message, credential)}"
    return StoreError(
        reason,
        message,
        http_status=reply.status,
        service_code=code,
        request_id=loggable(reply.headers.get("x-ots-requestid") or body.request_id, credential),
        outcome_open=reason in (Reason.SERVER_ERROR, Reason.TIMEOUT) or reply.status < 300,
    )


def is_missing(error: StoreError) -> bool:
    """Whether something doesn't exist. No code says if that is the item or the whole store."""
    return error.reason is Reason.STORE_NOT_FOUND


def loggable(text: str | None, credential: Credential) -> str | None:
    """The service's text on one short line, without secrets or terminal escapes."""
    if not text:
        return None
    return "".join(c if c.isprintable() else " " for c in credential.redact(text)[:_MAX_QUOTE])


def restate(
    error: StoreError, reason: Reason, message: str, *, outcome_open: bool = False
) -> StoreError:
    """Another reading of the same reply."""
    return StoreError(
        reason,
        message,
        http_status=error.http_status,
        service_code=error.service_code,
        request_id=error.request_id,
        outcome_open=outcome_open,
    )
