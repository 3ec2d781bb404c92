"""Authenticating requests, and checking that a reply is the service's."""

import hashlib
import hmac
import time
from base64 import b64encode
from collections.abc import Mapping

from agent_memory_fuse.model.credentials import Credential, CredentialKind

API_VERSION = "2015-12-31"
MAX_SKEW = 15 * 60


class Signer:
    """One credential on one UTC day, for which its V4 key holds. V2 is used without a region."""

    def __init__(self, credential: Credential, instance: str, region: str | None, now: float):
        self.credential = credential
        self.signs = credential.kind is not CredentialKind.API_KEY
        self._day = now // 86400
        self._v4 = region is not None
        self._key = credential.secret.encode()
        self._headers = {"x-ots-instancename": instance}
        if not self.signs:
            self._headers["x-ots-apikey"] = credential.secret
            return
        self._headers |= {"x-ots-accesskeyid": credential.key_id, "x-ots-apiversion": API_VERSION}
        if credential.token:
            self._headers["x-ots-ststoken"] = credential.token
        if region is not None:
            date = time.strftime("%Y%m%d", time.gmtime(now))
            self._headers |= {"x-ots-signdate": date, "x-ots-signregion": region}
            key = b"aliyun_v4" + self._key
            for step in (date, region, "ots", "aliyun_v4_request"):
                key = hmac.digest(key, step.encode(), "sha256")
            self._key = b64encode(key)

    def serves(self, credential: Credential, now: float) -> bool:
        return credential is self.credential and now // 86400 == self._day

    def headers(self, action: str, body: bytes, now: float) -> dict[str, str]:
        """The `x-ots-*` headers of a request."""
        headers = self._headers.copy()
        if self.signs:
            headers["x-ots-date"] = time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime(now))
            headers["x-ots-contentmd5"] = _md5(body)
            text = f"/{action}\nPOST\n\n{_canonical(headers)}\n"
            if self._v4:
                headers["x-ots-signaturev4"] = self._mac(text + "ots", "sha256")
            else:
                headers["x-ots-signature"] = self._mac(text, "sha1")
        return headers

    def objection(self, action: str, headers: Mapping[str, str], body: bytearray) -> str | None:
        """Why a successful reply cannot be trusted, if it cannot. Header names are lower-case."""
        if not self.signs:
            return None
        if headers.get("x-ots-contentmd5") != _md5(body):
            return "its body does not match its MD5 checksum"
        signature = self._mac(f"{_canonical(headers)}\n/{action}", "sha1")
        expected = f"OTS {self.credential.key_id}:{signature}"
        if not hmac.compare_digest(headers.get("authorization", "").encode(), expected.encode()):
            return "its signature is missing or wrong"
        return None

    def _mac(self, text: str, digest: str) -> str:
        # Latin-1 gives back the very bytes that were on the wire.
        return b64encode(hmac.digest(self._key, text.encode("latin-1"), digest)).decode()


def _md5(body: bytes | bytearray) -> str:
    return b64encode(hashlib.md5(body, usedforsecurity=False).digest()).decode()


def _canonical(headers: Mapping[str, str]) -> str:
    lines = [
        f"{name}:{value.strip()}"
        for name, value in headers.items()
        if name.startswith("x-ots-") and name != "x-ots-signature"
    ]
    return "\n".join(sorted(lines))
