"""`redact --containing-file`. Whatever it prints that others wrote goes through the mask."""

from pathlib import Path

import click

from agent_memory_fuse.app.ops.scrub import (
    Erasure,
    ErasureKind,
    Scrub,
    erase,
    keep_out_of_syncs,
    plan_scrub,
)
from agent_memory_fuse.app.reporting.failures import classify
from agent_memory_fuse.app.runtime.options import ConnectionOptions
from agent_memory_fuse.cli.commands.calls import reads_credential_from_stdin, sender_to
from agent_memory_fuse.cli.commands.history.consent import Consent
from agent_memory_fuse.cli.output import complain, print_json, print_table, say, showing_progress
from agent_memory_fuse.control import client as control_client
from agent_memory_fuse.control.mount_table import MountEntry
from agent_memory_fuse.daemon.requests import GetStatus
from agent_memory_fuse.history.revert.apply import Status
from agent_memory_fuse.history.secret import MAX_SECRET_BYTES, Secret
from agent_memory_fuse.model.errors import ConfigError, StoreError


def scrub_scope(
    target: MountEntry | ConnectionOptions, file: str, state_dir: Path, consent: Consent
) -> None:
    if file == "-" and reads_credential_from_stdin(target):
        raise ConfigError("stdin can't hold both the credential and the text to look for")
    secret = _read(file)
    try:
        unstored = _unstored_in(target)  # first, as they may be stored behind the search
        with showing_progress() as on_progress:
            send = sender_to(target, state_dir)
            scrub = plan_scrub(send, secret, state_dir, on_progress, dry_run=consent.dry_run)
    except StoreError as error:
        raise StoreError(error.reason, secret.masked(str(error))) from None
    scrub.not_searched += unstored
    _offer(scrub, secret, consent)


def _unstored_in(target: MountEntry | ConnectionOptions) -> list[str]:
    if isinstance(target, MountEntry):
        held = control_client.call(target, GetStatus()).filesystem
        if held.pending_files or held.temporary_files:
            return [
                f"the pending or temporary files of the mount at {target.mountpoint}, which it "
                "may store later; run this again when `status` shows none"
            ]
    return []


def _read(file: str) -> Secret:
    try:
        with click.open_file(file, "rb") as stream:
            return Secret.from_file(stream.read(MAX_SECRET_BYTES + 1))
    except OSError as error:  # It isn't named, since someone may have typed the text in its place.
        raise ConfigError(
            f"can't read the file of --containing-file: {error.strerror}; "
            "name a file that holds the text, or - for stdin"
        ) from None


def _offer(scrub: Scrub, secret: Secret, consent: Consent) -> None:
    report = _Report(scrub, secret)
    question = f"Erase {len(scrub.erasures)} thing(s)? This can't be undone."
    erasing = consent.ask(report.print_plan, question, is_empty=not scrub.erasures)
    if not consent.dry_run:
        keep_out_of_syncs(scrub, secret)
        report = _Report(scrub, secret)  # with any state that couldn't be written
    try:
        if erasing:
            with showing_progress() as on_progress:
                erase(scrub.erasures, on_progress)
    finally:
        if consent.as_json:
            report.print_json()
        elif erasing:
            report.print_result()
        else:
            say("nothing was erased" if scrub.erasures else "found nothing to erase")
        report.print_what_remains()
    errors = [erasure.error for erasure in scrub.erasures if erasure.error]
    may_remain = bool(scrub.live_files or scrub.not_searched)
    code = classify(errors[-1]).exit_code if errors else int(may_remain)
    click.get_current_context().exit(code)


class _Report:
    def __init__(self, scrub: Scrub, secret: Secret) -> None:
        self._erasures = scrub.erasures
        self._secret = secret
        self._live_files = list(map(secret.masked, scrub.live_files))
        self._not_searched = list(map(secret.masked, scrub.not_searched))

    def print_plan(self) -> None:
        rows = [["erase", *self._cells(erasure)] for erasure in self._erasures]
        rows += (["leave", path, "the live file"] for path in self._live_files)
        if rows:
            print_table(["ACTION", "PATH", "DETAIL"], rows)
        if any(erasure.kind is ErasureKind.RECOVERY_COPY for erasure in self._erasures):
            complain("warning: a recovery copy is erased whole, with any unsaved work in it")

    def print_result(self) -> None:
        left = [erasure for erasure in self._erasures if erasure.status is not Status.DONE]
        total = len(self._erasures)
        if not left:
            say(f"erased {total} thing(s)")
            return
        print_table(
            ["RESULT", "PATH", "DETAIL", "CAUSE"],
            ([e.status.replace("_", " "), *self._cells(e), self._masked(e.error)] for e in left),
        )
        complain(f"erased only {total - len(left)} of {total}; run it again for the rest")

    def print_what_remains(self) -> None:
        for what in self._not_searched:
            complain(f"not searched: {what}")
        for path in self._live_files:
            complain(f"the live file {path} still holds the text; change it, and run this again")

    def print_json(self) -> None:
        erasures = [
            {
                "kind": erasure.kind,
                "id": erasure.id,
                "path": self._masked(erasure.path),
                "folder": self._masked(erasure.folder),
                "status": erasure.status,
                "error": self._masked(erasure.error),
            }
            for erasure in self._erasures
        ]
        remains = {"live_files": self._live_files, "not_searched": self._not_searched}
        print_json({"erasures": erasures, **remains})

    def _cells(self, erasure: Erasure) -> list[str | None]:
        where = f" in {self._masked(erasure.folder)}" if erasure.folder else ""
        return [self._masked(erasure.path), f"{erasure.kind.replace('_', ' ')} {erasure.id}{where}"]

    def _masked(self, words: object) -> str | None:
        return None if words is None else self._secret.masked(str(words))
