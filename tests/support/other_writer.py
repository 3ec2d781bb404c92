"""Another client's view of one scope: straight to the database, past every rule and limit."""

from contextlib import contextmanager

import msgspec

from agent_memory_fuse.local.actions.stores import find_scope, find_store
from agent_memory_fuse.local.call import Call, WireScope
from agent_memory_fuse.local.storage.files import Files

SESSION = "other-writer"


class OtherWriter:
    """Paths are stored paths. Content goes in as text or bytes, and comes out as bytes."""

    def __init__(self, service, store, scope):
        self._service = service
        self._store = store
        self._scope = WireScope(*msgspec.structs.astuple(scope))

    def put(self, path, content, session=SESSION):
        self.put_all({path: content}, session)

    def put_all(self, contents, session=SESSION):
        with self._open(write=True) as files:
            for path, content in contents.items():
                data = content.encode() if isinstance(content, str) else content
                if item := files.at(path):
                    files.modify(item, path, data, session)
                else:
                    files.create(path, data, session)

    def rename(self, path, new_path, session=SESSION):
        with self._open(write=True) as files:
            files.modify(files.at(path), new_path, None, session)

    def delete(self, path, session=SESSION):
        with self._open(write=True) as files:
            files.delete(files.at(path), session)

    def redact(self, version, session=SESSION):
        with self._open(write=True) as files:
            files.redact(version, session)

    def wipe(self):
        """Leave no file and no history, as in a store that was made anew."""
        with self._service.database.transaction(write=True) as sql:
            sql.execute("DELETE FROM items")
            sql.execute("DELETE FROM versions")

    def back_up(self):
        """Returns a function that restores the files and their history as they are now."""
        tables = ("contents", "items", "versions")
        with self._service.database.transaction(write=True) as sql:
            rows = {table: sql.execute(f"SELECT * FROM {table}").fetchall() for table in tables}

        def restore():
            with self._service.database.transaction(write=True) as sql:
                sql.execute("PRAGMA defer_foreign_keys = ON")
                for table in reversed(tables):
                    sql.execute(f"DELETE FROM {table}")
                for table in tables:
                    for row in rows[table]:
                        sql.execute(f"INSERT INTO {table} VALUES ({','.join('?' * len(row))})", row)

        return restore

    def purge(self, version):
        with self._service.database.transaction(write=True) as sql:
            sql.execute("DELETE FROM versions WHERE id = ?", [version.id])

    def get(self, path):
        """None if there is no such file."""
        with self._open() as files:
            item = files.at(path)
            return item and files.content(item.sha256).encode()

    def all(self):
        """Every file's content, by path."""
        with self._open() as files:
            items = files.walk("/", "/", shallow=False)
            return {item.path: files.content(item.sha256).encode() for item in items}

    def history(self, path=None):
        """VersionRows, oldest first: the scope's, or those of every item that ever had `path`."""
        with self._open() as files:
            versions = files.versions({}, 0, 2**62, newest_first=False, limit=-1)
        items = {version.item_id for version in versions if path in (None, version.path)}
        return [version for version in versions if version.item_id in items]

    def contents(self, path):
        """What each version in `history(path)` holds; None for a deletion or a redaction."""
        versions = self.history(path)
        with self._open() as files:
            return [v.sha256 and files.content(v.sha256).encode() for v in versions]

    def each_version(self):
        """The scope's VersionRows with their text, oldest first, for a history of any length."""
        since = 0
        with self._open() as files:
            while page := files.versions({}, since, 2**62, newest_first=False, limit=1000):
                yield from ((v, v.sha256 and files.content(v.sha256)) for v in page)
                since = page[-1].created_at + 1

    def path_of(self, item_id):
        """Where an item is now, in whichever scope, or None."""
        with self._service.database.transaction(write=False) as sql:
            row = sql.execute("SELECT path FROM items WHERE id = ?", (item_id,)).fetchone()
        return row and row[0]

    @contextmanager
    def _open(self, write=False):
        service = self._service
        with service.database.transaction(write=write) as sql:
            call = Call(sql, service.dialect, service.limits, int(service.clock() * 1e6))
            scope = find_scope(call, find_store(call, self._store), self._scope, create=write)
            yield Files(sql, scope, call.now)
