"""What became of a pass's steps: what to report, what to try again, and when to stop."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from agent_memory_fuse.model.errors import FailureClass, Reason, Refusal, StoreError
from agent_memory_fuse.sync.plan.steps import (
    WRITES_BOTH,
    WRITES_FOLDER,
    Action,
    OnProgress,
    Outdated,
    Problem,
    Report,
    Step,
    Trouble,
    Withheld,
)

_TRIES_PER_PATH = 8
# Fewer may be the fault of single files, which mustn't hold up the rest.
_FAILURES_IN_AN_OUTAGE = 8
_ABOUT_THE_FILE = (Reason.VALIDATION_FAILED, Reason.READ_ONLY_STORE)


class Outcomes:
    def __init__(self, report: Report, on_progress: OnProgress) -> None:
        self._report = report
        self._on_progress = on_progress
        self.problems: dict[str, Problem] = {}
        self.scan_again = self.list_again = False
        self.quota_error: StoreError | None = None
        self._past_quota: list[str] = []
        self._tries = Counter[str]()
        self._combined: set[str] = set()
        self._failures_in_a_row = 0
        self._done = self._total = 0

    def may_try(self, step: Step) -> bool:
        if self._tries[step.path] >= _TRIES_PER_PATH and step.path not in self.problems:
            self.give_up(step.path, Trouble.UNFINISHED, "it keeps changing")
        return step.path not in self.problems

    def begin(self, steps: list[Step]) -> None:
        self._tries.update(step.path for step in steps)
        self._done, self._total = 0, len(steps)

    @contextmanager
    def trying(self, step: Step) -> Iterator[None]:
        """What keeps it from being carried out is noted, and ends only this step."""
        try:
            yield
        except (Outdated, Withheld, StoreError, OSError) as error:
            self.note_error(step, error)

    def note_done(self, step: Step) -> None:
        self._done += 1
        self._failures_in_a_row = 0
        if step.action in WRITES_BOTH:
            self._combined.update(step.paths)
        elif step.action is Action.DELETE_REMOTE:  # which makes room
            self.quota_error = None
            while self._past_quota:
                self.problems.pop(self._past_quota.pop(), None)
        # To the user, the pull that ends a merge or a conflict is part of it.
        if not (step.action is Action.PULL and step.path in self._combined):
            self._report.changes.append(step)
        self._on_progress(step.action.replace("_", " "), self._done, self._total)

    def note_error(self, step: Step, error: Outdated | Withheld | StoreError | OSError) -> None:
        """Raises `error` if the pass should end with it."""
        self._done += 1
        match error:
            case Withheld():
                self.give_up(step.path, Trouble.BOTH_CHANGED, str(error))
            case StoreError():
                self.note_failure(step.path, error)
            case Outdated() | FileNotFoundError() | NotADirectoryError() | IsADirectoryError():
                self.scan_again = True
                self.list_again |= isinstance(error, Outdated) and error.list_again
            case FileExistsError() if self._tries[step.path] == 1:
                self.scan_again = True  # which finds it, if it was made just now
            case FileExistsError():
                message = "the name is taken here, perhaps by one that differs only in case"
                self.give_up(step.path, Trouble.UNWRITABLE, message)
            case _:
                trouble = Trouble.UNWRITABLE if step.action in WRITES_FOLDER else Trouble.UNSTORABLE
                self.give_up(step.path, trouble, str(error.strerror))

    def note_failure(self, path: str, error: StoreError) -> None:
        kind = error.reason.failure_class
        if error.is_conflict and not isinstance(error, Refusal):
            self.list_again |= error.reason is Reason.ALREADY_EXISTS
        elif kind is FailureClass.REJECTED or error.reason in _ABOUT_THE_FILE:
            if error.reason is Reason.QUOTA_EXCEEDED:
                self.quota_error = error
                self._past_quota.append(path)
            self.give_up(path, Trouble.UNSTORABLE, error.message)
        else:
            self._report.failure = error
            self.give_up(path, Trouble.UNFINISHED, error.message)
            self._failures_in_a_row += 1
            is_general = kind in (FailureClass.AUTH, FailureClass.CONFIG)
            if is_general or self._failures_in_a_row >= _FAILURES_IN_AN_OUTAGE:
                raise error

    def give_up(self, path: str, trouble: Trouble, message: str) -> None:
        self.problems[path] = Problem(path, trouble, message)
