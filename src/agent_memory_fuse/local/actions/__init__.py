"""The service's actions: on items, versions, ranges of scopes, stores and conversations.

A field that the dialect lacks gets 400, as does `null` or `""` in place of an absent one. `legacy`
also takes `view`, since the vendor's guide uses it there. The cloud service may differ in these:

- Items are listed by path. Versions are newest first in `current`, and oldest first in `legacy`.
- History shows at once. A scope is erased by a ranged delete, or by redacting its last version once
  it has no files.
- A ranged delete with `deleteVersions` also takes a single scope, in either dialect, and a store of
  conversations. The header `x-amf-erases` says so.
- A `deleted` version has a path but no content, and an item that a rename displaces gets one.
- In `legacy`, an update that changes nothing adds a version.
- Reading a missing name that isn't `.md` gets 404, and creating a store that exists 409.
- Every scope that was written to and not erased is listed at once, in order.
- A task is `completed` when its request returns.
"""
