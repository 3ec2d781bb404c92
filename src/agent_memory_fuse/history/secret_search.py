"""Finding a secret in every version and live file of a scope. Equal contents are read once."""

from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager

from agent_memory_fuse.history.archive import Archive
from agent_memory_fuse.history.results import Findings, Sighting
from agent_memory_fuse.history.secret import Secret
from agent_memory_fuse.history.timeline import HistoryStep, newest_first
from agent_memory_fuse.memory.parallel import for_each
from agent_memory_fuse.model.errors import Reason, StoreError
from agent_memory_fuse.model.items import FULL_PAGE_SIZE, Dialect, Operation


async def search(archive: Archive, secret: Secret) -> Findings:
    ledger = await archive.ledger()
    steps = [step for step in newest_first(ledger.timelines) if step.live or _is_kept(step)]
    verdicts: dict[HistoryStep, bool | None] = {}
    groups = _by_content(steps)

    async def judge(group: list[HistoryStep], content: bytes | None) -> None:
        verdicts.update(dict.fromkeys(group, None if content is None else secret.is_in(content)))
        await archive.progress("searching versions", len(verdicts), len(steps))

    async def read_alone(group: list[HistoryStep]) -> None:
        await judge(group, await _content_of(archive, group))

    # Where few contents differ, to ask for each takes fewer requests than to list them all.
    pages = 1 + sum(len(line.steps) for line in ledger.timelines) / FULL_PAGE_SIZE
    if archive.store.dialect is Dialect.CURRENT and len(groups) > pages:
        group_of = {step.version.id: group for group in groups for step in group}
        async for version_id, content in _listed_contents(archive):
            if (group := group_of.get(version_id)) and group[0] not in verdicts:
                await judge(group, content)
    await for_each([group for group in groups if group[0] not in verdicts], read_alone)
    versions, live, not_searched = [], [], list(archive.notes)
    for step in steps:
        if verdicts[step] or secret.is_in_name(step.stored if step.live else step.version.path):
            if _is_kept(step):
                versions.append(Sighting(step.version, step.path))
            if step.live and step.path:
                live.append(step.path)
        elif verdicts[step] is None and not step.is_deletion:
            which = "the live file" if step.live else f"version {step.version.id} of"
            not_searched.append(f"{which} {step.path}, whose content the service didn't give")
    not_searched += (
        f"the last change of {line.steps[-1].path or 'a file'}, which history doesn't show; "
        "if it is recent, run this again"
        for line in ledger.timelines
        if not (line.shows_present or line.steps[-1].is_deletion or archive.keeps_no_history)
    )
    return Findings(versions, sorted(live), not_searched)


def _is_kept(step: HistoryStep) -> bool:
    return step.listed and not step.version.redacted


def _by_content(steps: list[HistoryStep]) -> list[list[HistoryStep]]:
    """A deletion that names no hash is read too, since it may keep the file's last content."""
    groups: dict[str, list[HistoryStep]] = defaultdict(list)
    for step in steps:
        groups[step.sha256 or step.version.id].append(step)
    return list(groups.values())


async def _listed_contents(archive: Archive) -> AsyncIterator[tuple[str, bytes]]:
    """By version id, a page at a time. What it leaves out must be asked for alone."""
    token = None
    with _unless_unusable():
        while True:
            page = await archive.store.list_versions(with_content=True, token=token)
            for version in page.versions:
                if version.id in page.contents:
                    yield version.id, page.contents[version.id]
                elif version.operation is Operation.DELETED and not version.sha256:
                    yield version.id, b""
            if not (token := page.next_token):
                return


async def _content_of(archive: Archive, group: list[HistoryStep]) -> bytes | None:
    for step in sorted(group, key=lambda step: (step.is_deletion, step.live is not None)):
        with _unless_unusable():
            if (content := await archive.content(step)) is not None:
                return content
    return None


@contextmanager
def _unless_unusable() -> Iterator[None]:
    """An unusable reply is about one request. An outage would be about them all, and is raised."""
    try:
        yield
    except StoreError as error:
        if not (error.is_about_the_request or error.reason is Reason.UNKNOWN):
            raise
