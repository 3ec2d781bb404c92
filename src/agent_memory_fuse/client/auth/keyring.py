"""The credential in use, and the ways in which it is replaced."""

import logging
import math
from datetime import UTC, datetime
from typing import Self

import trio

from agent_memory_fuse.client.auth.sources import CredentialSource
from agent_memory_fuse.model.credentials import Credential, CredentialKind, parse_credential
from agent_memory_fuse.model.errors import ConfigError, StoreError

log = logging.getLogger(__name__)

WATCH_INTERVAL = 1.0
RENEWAL_INTERVAL = 5.0  # between runs of a provider that has not helped
EXPIRY_MARGIN = 300.0


class Keyring:
    """Holds one credential. A request reads `current` once, so every swap is atomic."""

    def __init__(self, credential: Credential, source: CredentialSource | None = None) -> None:
        self.current = credential
        self.replacements = 0
        self._source = source
        self._fetched = credential  # what the source gave last
        self._fetching = trio.Lock()
        self._quiet_until = -math.inf
        self._last_complaint: str | None = None
        self._api_key_allowed = True
        self._refused: set[int] = set()  # hashes, so that old secrets aren't kept

    @classmethod
    async def from_source(cls, source: CredentialSource) -> Self:
        """Raises ConfigError."""
        return cls(parse_credential(await source.fetch()), source)

    def forbid_api_keys(self) -> None:
        """Refuse an API key from now on, the present one included: the line is not encrypted."""
        self._api_key_allowed = False
        self._check(self.current)

    def rotate(self, data: bytes) -> None:
        """Swap in a credential given by hand, or raise ConfigError and keep the old one."""
        self._adopt(parse_credential(data, allow_bare_key=False), "rotated")

    def note_refusal(self, refused: Credential, error: StoreError) -> None:
        """Logged once for each credential, whether or not a renewal then cures it."""
        if hash(refused) not in self._refused:
            self._refused.add(hash(refused))
            log.info("credential refused: kind=%s", refused.kind, extra={"refusal": error})

    async def renew(self, refused: Credential) -> None:
        """Try to replace a credential that the service refused.

        Callers that were refused together share one fetch.
        """
        async with self._fetching:
            source = self._source
            if source and self.current == refused and trio.current_time() >= self._quiet_until:
                await self._fetch(source, even_if_unchanged=True)
                if not source.watched:
                    self._quiet_until = trio.current_time() + RENEWAL_INTERVAL

    def renewal_helped(self) -> None:
        """The next refusal is a new matter, not a repeat."""
        self._quiet_until = -math.inf

    async def keep_fresh(self) -> None:
        """Follow the source until cancelled: as it changes, and ahead of each expiry."""
        if (source := self._source) is None:
            return
        while True:
            held = self.current
            due = trio.current_time() + (0 if source.watched else _time_to_renewal(held))
            await trio.sleep(WATCH_INTERVAL)
            while self.current is held and trio.current_time() < due:
                await trio.sleep(WATCH_INTERVAL)
            async with self._fetching:
                if self.current is held:
                    await self._fetch(source, even_if_unchanged=not source.watched)

    async def _fetch(self, source: CredentialSource, *, even_if_unchanged: bool) -> None:
        """A source that has not changed undoes a rotation by hand only `even_if_unchanged`."""
        try:
            # Any word parses as a bare key, so a provider's complaint could pass for one.
            bare = self.current.kind is CredentialKind.API_KEY
            fetched = parse_credential(await source.fetch(), allow_bare_key=bare)
            if fetched != self.current and (even_if_unchanged or fetched != self._fetched):
                self._adopt(fetched, "renewed")
        except ConfigError as error:
            if not source.watched or str(error) != self._last_complaint:
                log.warning("credential renewal failed, keeping the old credential: %s", error)
            self._last_complaint = str(error)
        else:
            self._fetched = fetched
            self._last_complaint = None

    def _adopt(self, credential: Credential, how: str) -> None:
        self._check(credential)
        self.current = credential
        self.replacements += 1
        expiry = credential.expires_at.isoformat() if credential.expires_at else "unknown"
        log.info("credential %s: kind=%s expires=%s", how, credential.kind, expiry)

    def _check(self, credential: Credential) -> None:
        if self.current.kind is CredentialKind.STS and credential.kind is not CredentialKind.STS:
            raise ConfigError(
                "this mount uses STS, so a new credential needs all three parts: "
                "the AccessKey id, its secret and the token"
            )
        if credential.kind is CredentialKind.API_KEY and not self._api_key_allowed:
            raise ConfigError(
                "an API key is never sent over plain HTTP; use an https:// endpoint or an AccessKey"
            )


def _time_to_renewal(credential: Credential) -> float:
    """Halving what is left gives a provider that fails, or caches, several more chances."""
    if credential.expires_at is None:
        return math.inf
    left = (credential.expires_at - datetime.now(UTC)).total_seconds()
    return max(left - EXPIRY_MARGIN, left / 2) if left > 0 else RENEWAL_INTERVAL
