"""The ways in which the service says no."""

from enum import Enum


class Code(Enum):
    """An error's HTTP status and its name on the wire."""

    BAD_REQUEST = 400, "BAD_REQUEST"
    INVALID_PARAMETER = 400, "INVALID_PARAMETER"
    VALIDATION_ERROR = 400, "VALIDATION_ERROR"
    AUTH_FAILED = 403, "OTSAuthFailed"
    NOT_FOUND = 404, "NOT_FOUND"
    NO_SUCH_OBJECT = 404, "OTSObjectNotExist"
    METHOD_NOT_ALLOWED = 405, "OTSMethodNotAllowed"
    STORE_EXISTS = 409, "OTSObjectAlreadyExist"
    OPERATION_CONFLICT = 409, "OTSOperationConflict"
    PATH_EXISTS = 409, "PATH_EXISTS"
    PRECONDITION_FAILED = 409, "PRECONDITION_FAILED"
    QUOTA_EXCEEDED = 409, "QUOTA_EXCEEDED"
    READ_ONLY_STORE = 409, "READ_ONLY_STORE"
    SHA_MISMATCH = 409, "SHA_MISMATCH"
    TOO_LARGE = 413, "CONTENT_TOO_LARGE"
    INTERNAL = 500, "OTSInternalServerError"
    BUSY = 503, "OTSServerBusy"

    def __init__(self, status: int, text: str) -> None:
        self.status = status
        self.text = text


class ApiError(Exception):
    """A request that was not carried out. The message holds no secret and no file content."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(message)
        self.code = code


def require(condition: object, rule: str) -> None:
    """Refuse the request as invalid, quoting `rule`, unless `condition` holds."""
    if not condition:
        raise ApiError(Code.VALIDATION_ERROR, rule)
