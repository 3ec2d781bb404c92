"""Where each recorded file is now, on either side. No I/O."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple

from agent_memory_fuse.merge.similarity import likeness
from agent_memory_fuse.model import paths
from agent_memory_fuse.sync.plan.sides import Sides, lies_in

# A word that more files share says little about which of them to compare with.
_FEW = 4


class Moved(NamedTuple):
    """A file that both sides still have, and at least one has renamed."""

    recorded: str
    local: str
    remote: str


def find_moved(sides: Sides) -> Iterator[Moved]:
    files, items, records = sides.local.files, sides.remote, sides.records
    path_of_item = {item.id: path for path, item in items.items()}
    recorded_items = {record.item_id for record in records.values()}
    moved_locally = find_moved_locally(sides)
    # Some clients rename by creating and deleting.
    moved_remotely = _pair(
        sides,
        items,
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


def find_moved_locally(sides: Sides) -> dict[str, str]:
    """By recorded path, whether or not the scope still has the file."""
    files, items, records = sides.local.files, sides.remote, sides.records
    return _pair(
        sides,
        files,
        gone={
            path: record.sha256
            for path, record in records.items()
            if path not in files and not lies_in(path, sides.local.obstacles)
        },
        new={p: file.sha256 for p, file in files.items() if p not in records and p not in items},
    )


def _pair(
    sides: Sides, side: Collection[str], gone: Mapping[str, str], new: Mapping[str, str]
) -> dict[str, str]:
    """Both map paths to hashes. A text that says nothing only moves along with its folder."""
    if not (gone and new):
        return {}
    pairs = {
        old: path
        for old, path in _pair_by_hash(gone, new).items()
        if sides.features(new[path], path) != frozenset()
    }
    taken = set(pairs.values())
    for _, old, path in sorted(_alike(sides, _less(gone, pairs), _less(new, taken))):
        if old not in pairs and path not in taken:
            taken.add(pairs.setdefault(old, path))
    remaining = paths.folders_of(side)
    moved_folders = {
        old: path for pair in pairs.items() for old, path in _folders(*pair) if old not in remaining
    }
    for old in _less(gone, pairs):
        if folder := next((f for f in paths.folders_above(old) if f in moved_folders), None):
            path = moved_folders[folder] + old.removeprefix(folder)
            if path in new and path not in taken:
                taken.add(pairs.setdefault(old, path))
    return pairs


def _folders(old: str, new: str) -> Iterator[tuple[str, str]]:
    """Each folder whose rename would explain that of the file."""
    for folders in zip(paths.folders_above(old), paths.folders_above(new), strict=False):
        if old.removeprefix(folders[0]) == new.removeprefix(folders[1]):
            yield folders


def _alike(
    sides: Sides, gone: Mapping[str, str], new: Mapping[str, str]
) -> Iterator[tuple[tuple[float, bool], str, str]]:
    """Pairs that have more than half in common, each after a rank by which the best sort first."""
    known = {old: found for old, digest in gone.items() if (found := sides.features(digest, old))}
    holders = defaultdict[int, list[str]](list)
    for old, features in known.items():
        for key in (*features, hash(paths.split(old)[1])):
            holders[key].append(old)
    for path, digest in new.items() if known else ():
        features, name = sides.features(digest, path) or frozenset(), paths.split(path)[1]
        rare = (olds for key in features if len(olds := holders.get(key, [])) <= _FEW)
        likely = [old for old, _ in Counter(old for olds in rare for old in olds).most_common(_FEW)]
        for old in {*likely, *holders.get(hash(name), [])[:_FEW]}:
            if (share := likeness(known[old], features)) > 0.5:
                yield (-share, paths.split(old)[1] != name), old, path


def _less(files: Mapping[str, str], paired: Collection[str]) -> dict[str, str]:
    return {path: digest for path, digest in files.items() if path not in paired}


def _pair_by_hash(gone: Mapping[str, str], new: Mapping[str, str]) -> dict[str, str]:
    """Among equal files, one that kept its name is the likelier: its folder was renamed."""
    pairs: dict[str, str] = {}
    keys: tuple[Callable[[str], str], ...] = (lambda path: paths.split(path)[1], lambda _: "")
    for key in keys:
        candidates = defaultdict[tuple[str, str], deque[str]](deque)
        for path in sorted(new.keys() - pairs.values()):
            candidates[new[path], key(path)].append(path)
        for path in sorted(gone.keys() - pairs.keys()):
            if equal := candidates.get((gone[path], key(path))):
                pairs[path] = equal.popleft()
    return pairs
