"""Who may ask: checking a request's credential, and signing the reply."""

import base64
import functools
import hashlib
import hmac
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

import msgspec

from agent_memory_fuse.local.call import Time
from agent_memory_fuse.local.refusals import ApiError, Code
from agent_memory_fuse.model.credentials import Credential, CredentialKind

INSTANCE = "local"
_API_VERSION = "2015-12-31"
_MAX_SKEW = 15 * 60


class Request(NamedTuple):
    action: str
    headers: dict[str, str]  # by lower-case name
    body: bytes
    secure: bool


# From a reply's headers to its `authorization`, by the key that signed the request.
Signer = Callable[[Mapping[str, str]], str]


@dataclass(slots=True)
class Guard:
    """With a `region`, only V4 signatures for it pass. Without, V2 does, and V4 for any region."""

    accepted: Sequence[Credential]
    region: str | None = None

    def admit(self, request: Request) -> Signer | None:
        """The reply's signer, or None for an API key. Raises ApiError."""
        if "x-ots-apikey" in request.headers:
            self._check_api_key(request)
            signer = None
        else:
            signer = self._check_signature(request)
        if request.headers.get("x-ots-instancename", "").lower() != INSTANCE:
            raise ApiError(Code.NO_SUCH_OBJECT, f"the only instance here is {INSTANCE}")
        return signer

    def _check_api_key(self, request: Request) -> None:
        _demand(request.secure, "an API key needs HTTPS")
        offered = request.headers["x-ots-apikey"]
        keys = (key.secret for key in self.accepted if key.kind is CredentialKind.API_KEY)
        _demand(any(_same(key, offered) for key in keys), "the API key is not known")

    def _check_signature(self, request: Request) -> Signer:
        headers = dict(request.headers)
        credential = self._find_access_key(headers)
        v2, v4 = headers.pop("x-ots-signature", ""), headers.pop("x-ots-signaturev4", "")
        text = f"/{request.action}\nPOST\n\n{_canonical(headers)}\n"
        if v4:
            date, region = headers.get("x-ots-signdate"), headers.get("x-ots-signregion")
            _demand(date and region, "V4 needs x-ots-signdate and x-ots-signregion")
            _demand(self.region in (None, region), f"the region here is {self.region}")
            key = _v4_key(credential.secret, date, region)
            expected = _mac(key, text + "ots", "sha256")
        else:
            _demand(self.region is None, f"sign with V4, for the region {self.region}")
            key = credential.secret.encode()
            expected = _mac(key, text, "sha1")
        _demand(_same(expected, v4 or v2), "the signature does not match")
        _demand(headers.get("x-ots-contentmd5") == md5(request.body), "the MD5 does not match")
        _demand(headers.get("x-ots-apiversion") == _API_VERSION, f"the API is {_API_VERSION}")
        _check_date(headers.get("x-ots-date"))
        expiry = credential.expires_at
        _demand(expiry is None or expiry.timestamp() > time.time(), "the credential has expired")

        def sign(reply: Mapping[str, str]) -> str:
            signature = _mac(key, f"{_canonical(reply)}\n/{request.action}", "sha1")
            return f"OTS {credential.key_id}:{signature}"

        return sign

    def _find_access_key(self, headers: Mapping[str, str]) -> Credential:
        key_id, token = headers.get("x-ots-accesskeyid"), headers.get("x-ots-ststoken", "")
        for key in self.accepted:
            if key.key_id and key.key_id == key_id and _same(key.token, token):
                return key
        raise ApiError(Code.AUTH_FAILED, "the AccessKey or its STS token is missing or not known")


def md5(body: bytes) -> str:
    return base64.b64encode(hashlib.md5(body, usedforsecurity=False).digest()).decode()


def _check_date(text: str | None) -> None:
    try:
        sent: datetime = msgspec.convert(text, Time)
    except msgspec.ValidationError:
        raise ApiError(Code.AUTH_FAILED, "x-ots-date is missing or not a time") from None
    _demand(
        abs(sent.timestamp() - time.time()) <= _MAX_SKEW,
        f"x-ots-date is more than {_MAX_SKEW // 60} minutes from this service's clock",
    )


def _canonical(headers: Mapping[str, str]) -> str:
    lines = [f"{name}:{text.strip()}" for name, text in headers.items() if name[:6] == "x-ots-"]
    return "\n".join(sorted(lines))


@functools.lru_cache(maxsize=16)
def _v4_key(secret: str, date: str, region: str) -> bytes:
    key = f"aliyun_v4{secret}".encode()
    for step in (date, region, "ots", "aliyun_v4_request"):
        key = hmac.digest(key, step.encode(), "sha256")
    return base64.b64encode(key)


def _mac(key: bytes, text: str, digest: str) -> str:
    return base64.b64encode(hmac.digest(key, text.encode(), digest)).decode()


def _same(secret: str, offered: str) -> bool:
    return hmac.compare_digest(secret.encode(), offered.encode())


def _demand(condition: object, complaint: str) -> None:
    if not condition:
        raise ApiError(Code.AUTH_FAILED, complaint)
