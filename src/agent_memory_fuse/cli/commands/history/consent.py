"""Showing a plan, and asking whether to carry it out."""

from collections.abc import Callable
from typing import NamedTuple

from agent_memory_fuse.cli.commands.calls import dry_run_option, yes_option
from agent_memory_fuse.cli.options.common import json_option, option_group
from agent_memory_fuse.cli.output import confirm
from agent_memory_fuse.model.errors import ConfigError


class Consent(NamedTuple):
    dry_run: bool
    yes: bool
    as_json: bool

    def ask(self, print_plan: Callable[[], None], question: str, *, is_empty: bool) -> bool:
        """Whether there is a plan to carry out. It raises if the answer is no."""
        if not self.as_json:
            print_plan()
        if is_empty or self.dry_run:
            return False
        if self.as_json and not self.yes:
            raise ConfigError("with --json there is no plan to confirm; pass --dry-run or --yes")
        confirm(question, yes=self.yes)
        return True


consent_options = option_group("consent", Consent, dry_run_option, yes_option, json_option)
