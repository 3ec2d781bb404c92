"""Where each recorded file is now, on either side. No I/O."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from agent_memory_fuse.model import paths
from agent_memory_fuse.sync.plan.sides import Sides, lies_in


class Moved(NamedTuple):
    """A file that both sides still have, and at least one has renamed."""

    recorded: str
    local: str
    remote: str


def find_moved(sides: Sides) -> Iterator[Moved]:
    files, items, records = sides.local.files, sides.remote, sides.records
    path_of_item = {item.id: path for path, item in items.items()}
    recorded_items = {record.item_id for record in records.values()}
    moved_locally = _pair_by_hash(
        gone={
            path: record.sha256
            for path, record in records.items()
            if path not in files and not lies_in(path, sides.local.obstacles)
        },
        new={p: file.sha256 for p, file in files.items() if p not in records and p not in items},
    )
    # Some clients rename by creating and deleting.
    moved_remotely = _pair_by_hash(
        gone={
            path: record.sha256
            for path, record in records.items()
            if path not in items and record.item_id not in path_of_item
        },
        new={
            path: item.sha256
            for path, item in items.items()
            if path not in records and item.id not in recorded_items
        },
    )
    for path, record in sorted(records.items()):
        remote = path_of_item.get(record.item_id) or moved_remotely.get(path, path)
        local = path if path in files else moved_locally.get(path)
        if local is None and remote in files and remote not in records:
            local = remote  # both made the same rename
        if local and remote in items and not path == local == remote:
            yield Moved(path, local, remote)


def _pair_by_hash(gone: Mapping[str, str], new: Mapping[str, str]) -> dict[str, str]:
    """Among equal files, one that kept its name is the likelier: its folder was renamed."""
    pairs: dict[str, str] = {}
    likenesses: tuple[Callable[[str], str], ...] = (lambda path: paths.split(path)[1], lambda _: "")
    for likeness in likenesses:
        candidates = defaultdict[tuple[str, str], deque[str]](deque)
        for path in sorted(new.keys() - pairs.values()):
            candidates[new[path], likeness(path)].append(path)
        for path in sorted(gone.keys() - pairs.keys()):
            if equal := candidates.get((gone[path], likeness(path))):
                pairs[path] = equal.popleft()
    return pairs
