"""The flags that say where the credential comes from."""

import os
import sys
from dataclasses import dataclass, field
from pathlib import Path

from agent_memory_fuse import PROGRAM
from agent_memory_fuse.app.runtime.options import CredentialOptions
from agent_memory_fuse.cli.options import values
from agent_memory_fuse.cli.options.common import FILE, as_flags, flag, option_group
from agent_memory_fuse.cli.options.profiles import current, source_of, variable_for
from agent_memory_fuse.model.errors import ConfigError

IN_ANOTHER_PROGRAM = object()  # a context's `obj` where the title and environment aren't ours
CREDENTIAL_SOURCES = ("credential", "credential_file", "credential_command", "credential_stdin")


@dataclass(frozen=True, slots=True)
class CredentialFlags:
    """Unchecked: a command that goes through a mount doesn't mind what the environment says."""

    credential: str | None = field(repr=False)
    credential_file: Path | None
    credential_command: str | None = field(repr=False)
    credential_stdin: bool
    credential_stdin_timeout: float

    def __post_init__(self) -> None:
        is_exposed = self.credential is not None or variable_for("credential") in os.environ
        if is_exposed and current().obj is not IN_ANOTHER_PROGRAM:
            _hide_secret()

    def chosen(self) -> CredentialOptions | None:
        """The source that no other outranks."""
        values.refuse_secret(self.credential_file)
        values.refuse_secret(self.credential_command)
        given = [name for name in CREDENTIAL_SOURCES if getattr(self, name) not in (None, False)]
        match [name for name in given if source_of(name) is max(map(source_of, given))]:
            case []:
                return None
            case ["credential"]:
                return CredentialOptions(value=os.fsencode(self.credential or ""))
            case ["credential_file"] if self.credential_file:
                return CredentialOptions(file=self.credential_file.expanduser().absolute())
            case ["credential_command"]:
                return CredentialOptions(command=self.credential_command)
            case ["credential_stdin"]:
                return CredentialOptions(stdin=True, stdin_timeout=self.credential_stdin_timeout)
            case several:
                raise ConfigError(f"give the credential one way only, not by {as_flags(several)}")


def _hide_secret() -> None:
    """Take the credential out of the process list, and out of what children inherit."""
    from setproctitle import setproctitle

    words, spellings = [PROGRAM], ("--credential", "-credential")
    for word in sys.argv[1:]:
        name, equals, _ = word.partition("=")
        if words[-1] in spellings:
            words.append("***")
        else:
            words.append(f"{name}=***" if equals and name in spellings else word)
    # This also wipes /proc/self/environ, but only as far as no variable has been removed yet.
    setproctitle(os.fsencode(" ".join(words)).decode(errors="replace"))
    os.environ.pop(variable_for("credential"), None)


stdin_timeout_option = flag(
    "--credential-stdin-timeout",
    "How long to wait for the credential on stdin.",
    type=values.TIMEOUT,
    default="30s",
)


# Passes `credential: CredentialFlags`.
credential_flags = option_group(
    "credential",
    CredentialFlags,
    flag("--credential", "apikey:KEY, aksk:ID:SECRET, sts:ID:SECRET:TOKEN, or JSON."),
    flag("--credential-file", "A file with the credential, read again as needed.", type=FILE),
    flag("--credential-command", "A program that prints the credential, run again as needed."),
    flag("--credential-stdin", "Read the credential from stdin.", is_flag=True),
    stdin_timeout_option,
)
