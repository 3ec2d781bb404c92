"""Following listings to their end."""

import trio


async def pages_of(call, *arguments, **wishes):
    pages = [await call(*arguments, **wishes)]
    while token := pages[-1].next_token:
        pages.append(await call(*arguments, token=token, **wishes))
    return pages


async def list_all(store, folder, **wishes):
    pages = await pages_of(store.list_page, folder, **wishes)
    return sorted((item for page in pages for item in page.items), key=lambda item: item.path)


async def files_in(store, folder, **wishes):
    return identities(await list_all(store, folder, **wishes))


def identities(items):
    """What every description of an item has."""
    return [(item.id, item.path, item.sha256, item.size) for item in items]


async def history(store, count, **filters):
    """Versions, oldest first, once there are `count`: history need not show a write at once."""
    with trio.fail_after(600):
        while True:
            pages = await pages_of(store.list_versions, **filters)
            versions = [version for page in pages for version in page.versions][::-1]
            if len(versions) >= count:
                return sorted(versions, key=lambda version: version.seq or version.created_at)
            await trio.sleep(0.2)
