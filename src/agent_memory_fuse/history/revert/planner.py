"""Plans for going back to a version or a time. Nothing is written."""

from datetime import datetime

from agent_memory_fuse.history.archive import Archive
from agent_memory_fuse.history.queries import existing_version, was_folder
from agent_memory_fuse.history.revert.plans import Goal, Plan, make_plan
from agent_memory_fuse.history.timeline import Ledger, PastState, format_time
from agent_memory_fuse.model import paths
from agent_memory_fuse.model.errors import ConfigError


async def plan_restore(archive: Archive, path: str, which: str | datetime) -> tuple[Plan, bool]:
    """The plan, and whether it is for a folder. `which` is a version's id or a time."""
    is_folder = await archive.is_folder(path)
    live = None if is_folder else await archive.find(path)
    if isinstance(which, datetime) and live is None:
        ledger = await archive.ledger(path)
        if is_folder or was_folder(ledger, path):
            return _plan_folder(archive, ledger, path, which), True
    if is_folder:
        raise ConfigError(f"{path} is a folder, which has no versions; restore it with --at")
    wanted = PastState(await existing_version(archive, path, live, which), path)
    goal = Goal(live, path if live else None, wanted)
    return make_plan([goal], {path: live} if live else {}, [], lambda path: False), False


def _plan_folder(archive: Archive, ledger: Ledger, folder: str, time: datetime) -> Plan:
    """It changes nothing outside the folder, so a file that was moved out comes back as a copy."""

    def is_inside(path: str | None) -> bool:
        return path is not None and path.startswith(paths.prefix(folder))

    goals = []
    for timeline in ledger.timelines:
        then = timeline.at(time)
        if is_inside(timeline.path):
            moved_in = then.path and not is_inside(then.path)
            objection = f"it was moved here from {then.path}" if moved_in else None
            goals.append(Goal(timeline.live, timeline.path, then, objection))
        elif is_inside(then.path):
            goals.append(Goal(None, None, then))
    # Most likely the time is mistyped, and the plan would be to delete everything.
    if not any(is_inside(goal.wanted.path) for goal in goals):
        raise archive.nothing_found(f"{folder} held no files at {format_time(time)}")
    return make_plan(goals, ledger.present, archive.notes, ledger.held_together)
