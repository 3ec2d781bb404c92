"""`remember` and `task`: telling the service a conversation, from which it generates memory."""

import time
from dataclasses import dataclass, field

import click
import msgspec

from agent_memory_fuse.app.ops.context import Sender
from agent_memory_fuse.app.ops.message_parts import Part, split_messages, split_text
from agent_memory_fuse.app.ops.messages import check_metadata, parse_messages
from agent_memory_fuse.app.ops.stores import AddMemories, GetTask
from agent_memory_fuse.app.runtime.options import ConnectionOptions
from agent_memory_fuse.cli.command import command
from agent_memory_fuse.cli.commands.calls import print_notes, reads_credential_from_stdin, sender_to
from agent_memory_fuse.cli.options import values
from agent_memory_fuse.cli.options.common import json_option
from agent_memory_fuse.cli.options.connection import mount_or_connection
from agent_memory_fuse.cli.output import complain, print_json, print_table, showing_progress
from agent_memory_fuse.control.mount_table import MountEntry
from agent_memory_fuse.control.protocol import Progress
from agent_memory_fuse.daemon.requests import Relist
from agent_memory_fuse.model.ages import When
from agent_memory_fuse.model.conversations import TaskStatus
from agent_memory_fuse.model.errors import ConfigError, StoreError

MAX_INPUT_BYTES = 32 * 1024 * 1024
_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 2.0
_NOT_SENT, _UNKNOWN, _REFUSED = "not_sent", "unknown", "refused"
_FAILED = (TaskStatus.FAILED, TaskStatus.NEEDS_RECONCILE)


@dataclass(slots=True)
class _Delivery:
    """What has become of one part. Once it is accepted, `status` is its task's."""

    first: int
    last: int
    request_id: str | None = None
    status: str = _NOT_SENT
    memory_ids: list[str] = field(default_factory=list)
    error: str | None = None


@command(
    "remember --mountpoint ~/memory --text 'Prefers tea to coffee.' --wait",
    "remember --local --store chat --messages chat.jsonl --metadata source=support",
)
@click.option("--text", help="Text to remember; - reads stdin.")
@click.option(
    "--messages",
    metavar="FILE",
    help="A JSON array, an object with `messages`, or JSON Lines; - reads stdin.",
)
@click.option("--metadata", metavar="K=V", multiple=True, help="Goes with every request.")
@click.option("--reference-time", type=values.TIME, help="Dates messages that have no timestamp.")
@click.option("--sync", is_flag=True, help="Extract at once. Not for stores with file output.")
@click.option("--wait", is_flag=True, help="Wait until the service has generated the memory.")
@click.option(
    "--timeout", type=values.TIMEOUT, default="5m", show_default=True, help="How long to --wait."
)
@json_option
@mount_or_connection(needs_store=True)
def remember(
    target: MountEntry | ConnectionOptions,
    text: str | None,
    messages: str | None,
    metadata: tuple[str, ...],
    reference_time: When | None,
    sync: bool,
    wait: bool,
    timeout: float,
    as_json: bool,
) -> None:
    """Send a conversation or a text to a store whose input is messages."""
    if "-" in (text, messages) and reads_credential_from_stdin(target):
        raise ConfigError("stdin can't hold both the credential and what to remember")
    pairs = _parse_metadata(metadata)
    parts = _read_parts(text, messages)
    requests = [AddMemories(part, pairs, sync, reference_time) for part in parts]
    deliveries = [_Delivery(part.first, part.last) for part in parts]
    unit = "characters" if messages is None else "messages"
    send = sender_to(target)
    try:
        dropped = _send(send, requests, deliveries)
        if wait:
            _wait(send, deliveries, timeout)
        if isinstance(target, MountEntry) and not sync:  # a store that takes --sync has no files
            _show_generated(send, deliveries)
    except StoreError as error:
        if error.retryable and any(d.status not in (_NOT_SENT, _REFUSED) for d in deliveries):
            # The exit code must not tell a supervisor to send it all again.
            raise click.ClickException(error.message) from None
        raise
    finally:
        _report(deliveries, unit, as_json=as_json, sync=sync)
    if failed := sum(delivery.status in _FAILED for delivery in deliveries):
        raise click.ClickException(f"{failed} of {len(deliveries)} task(s) did not complete")
    if dropped:
        raise click.ClickException(
            f"the service dropped {dropped} message(s), and doesn't say which"
        )


@command("task --mountpoint ~/memory REQUEST_ID")
@click.argument("request_id", metavar="ID", type=values.NAME)
@json_option
@mount_or_connection(needs_store=True)
def task(target: MountEntry | ConnectionOptions, request_id: str, as_json: bool) -> None:
    """Show how far the service is with a request that `remember` sent."""
    found = sender_to(target)(GetTask(request_id))
    if found is None:
        raise ConfigError(f"this store has no task {request_id}; a new one may take a moment")
    if as_json:
        print_json(msgspec.structs.asdict(found))
    else:
        print_table(["REQUEST", "STATUS", "ERROR"], [msgspec.structs.astuple(found)])


def _parse_metadata(pairs: tuple[str, ...]) -> dict[str, str]:
    metadata: dict[str, str] = {}
    for pair in pairs:
        key, equals, value = map(str.strip, pair.partition("="))
        if not equals:
            raise ConfigError(f"--metadata takes KEY=VALUE, not {pair!r}")
        if metadata.setdefault(key, value) != value:
            raise ConfigError(f"--metadata gives {key!r} two values")
    return check_metadata(metadata)


def _read_parts(text: str | None, file: str | None) -> list[Part]:
    if text is not None and file is None:
        if text == "-":  # What isn't UTF-8 is kept, as in an argument, for split_text to refuse.
            text = _read("-").decode("utf-8-sig", "surrogateescape")
        return split_text(text)
    if file is None or text is not None:
        raise ConfigError("give either --text or --messages")
    data = _read(file)
    try:
        messages, left_out = parse_messages(data)
    except ConfigError as error:
        raise ConfigError(f"{'stdin' if file == '-' else file}: {error}") from None
    if left_out:
        print_notes([f"left out what the service has no place for: {', '.join(left_out[:20])}"])
    return split_messages(messages)


def _read(file: str) -> bytes:
    try:
        with click.open_file(file, "rb") as stream:
            data: bytes = stream.read(MAX_INPUT_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"can't read {file}: {error.strerror}") from None
    if len(data) > MAX_INPUT_BYTES:
        limit = values.format_size(MAX_INPUT_BYTES)
        raise ConfigError(f"the input is over the limit of {limit}; send it in several runs")
    return data


def _send(send: Sender, requests: list[AddMemories], deliveries: list[_Delivery]) -> int:
    """Returns how many messages the service dropped from requests that it accepted."""
    dropped = 0
    with showing_progress() as on_progress:
        for done, (request, delivery) in enumerate(zip(requests, deliveries, strict=True)):
            on_progress(Progress("sending", done, len(requests)))
            delivery.status = _UNKNOWN
            try:
                receipt = send(request)
            except (StoreError, ConfigError) as error:
                is_open = isinstance(error, StoreError) and error.outcome_open
                delivery.status, delivery.error = _UNKNOWN if is_open else _REFUSED, str(error)
                raise
            delivery.request_id, delivery.status = receipt.request_id, receipt.status
            delivery.memory_ids = receipt.memory_ids or []
            taken, sent = receipt.accepted_messages, len(request.part.messages)
            if taken is not None and taken < sent:
                delivery.error = f"the service took only {taken} of these {sent}"
                complain(f"messages {delivery.first}-{delivery.last}: {delivery.error}")
                dropped += sent - taken
    return dropped


def _wait(send: Sender, deliveries: list[_Delivery], timeout: float) -> None:
    """A task that can't be seen yet, and a failure that may pass, only mean waiting on."""
    end = time.monotonic() + timeout
    with showing_progress() as on_progress:
        for done, delivery in enumerate(deliveries):
            on_progress(Progress("waiting for tasks", done, len(deliveries)))
            pause = 0.0
            while delivery.request_id and delivery.status not in (TaskStatus.COMPLETED, *_FAILED):
                time.sleep(max(min(pause, end - time.monotonic()), 0))
                pause = min(max(pause * 2, _FIRST_PAUSE), _LONGEST_PAUSE)
                if (left := end - time.monotonic()) <= 0:
                    raise click.ClickException(
                        f"the tasks weren't finished within {values.format_duration(timeout)}; "
                        "follow them with `task ID`, and don't send them again"
                    )
                try:
                    found = send(GetTask(delivery.request_id, left))
                except StoreError as error:
                    if not error.retryable:
                        raise
                    continue
                if found:
                    delivery.status = found.status
                    delivery.error = found.last_error or delivery.error


def _show_generated(send: Sender, deliveries: list[_Delivery]) -> None:
    if any(delivery.status == TaskStatus.COMPLETED for delivery in deliveries):
        send(Relist())


def _report(deliveries: list[_Delivery], unit: str, *, as_json: bool, sync: bool) -> None:
    accepted = [delivery for delivery in deliveries if delivery.request_id]
    if as_json:
        print_json(deliveries)
    elif accepted:
        columns = {
            "REQUEST": [d.request_id for d in accepted],
            unit.upper(): [f"{d.first}-{d.last}" for d in accepted],
            "STATUS": [d.status for d in accepted],
        }
        if sync:
            columns["MEMORIES"] = [",".join(d.memory_ids) or None for d in accepted]
        if any(delivery.error for delivery in accepted):
            columns["ERROR"] = [d.error for d in accepted]
        print_table(list(columns), zip(*columns.values(), strict=True))
    if len(accepted) < len(deliveries):
        stop, total = deliveries[len(accepted)], deliveries[-1].last
        if accepted:
            complain(f"{unit} 1-{accepted[-1].last} of {total} were accepted")
        if stop.status == _UNKNOWN:
            complain(f"{unit} {stop.first}-{stop.last} of {total} may have been accepted")
