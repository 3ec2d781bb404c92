-- Format 2. Times are microseconds since 1970, UTC. Any change here needs a new format number.

CREATE TABLE stores (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    description TEXT,
    input_type TEXT NOT NULL,    -- file or messages
    output_types TEXT NOT NULL,  -- of file and structured, joined by commas
    storage_mode TEXT,           -- if the store was created with one
    created_at INTEGER NOT NULL
);

CREATE TABLE scopes (
    id INTEGER PRIMARY KEY,
    store INTEGER NOT NULL REFERENCES stores,
    app TEXT NOT NULL,
    tenant TEXT NOT NULL,
    agent TEXT NOT NULL,
    run TEXT NOT NULL,
    file_count INTEGER NOT NULL DEFAULT 0,
    UNIQUE (store, app, tenant, agent, run)
);

-- Kept once, for as long as an item or a version refers to it. With no base, `data` is the content.
-- Otherwise that is the base's first `head` bytes, then `data`, then the base's last `tail` bytes.
CREATE TABLE contents (
    sha256 TEXT NOT NULL PRIMARY KEY,
    data BLOB NOT NULL,
    base TEXT REFERENCES contents,  -- NULL for the content of a live file
    head INTEGER NOT NULL DEFAULT 0,
    tail INTEGER NOT NULL DEFAULT 0,
    height INTEGER NOT NULL DEFAULT 0  -- no chain of bases that leads here is longer
);
CREATE INDEX contents_by_base ON contents (base) WHERE base IS NOT NULL;

-- The live files. They stand without their versions, since even the newest can be redacted.
CREATE TABLE items (
    scope INTEGER NOT NULL REFERENCES scopes,
    path TEXT NOT NULL,
    id TEXT NOT NULL UNIQUE,
    sha256 TEXT NOT NULL REFERENCES contents,
    size INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    version_id TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    updated_at INTEGER NOT NULL,
    PRIMARY KEY (scope, path)
) WITHOUT ROWID;
CREATE INDEX items_by_content ON items (sha256);

-- Within a scope, created_at only rises. A deletion has no content, a redacted version no path either.
CREATE TABLE versions (
    scope INTEGER NOT NULL REFERENCES scopes,
    created_at INTEGER NOT NULL,
    id TEXT NOT NULL UNIQUE,
    item_id TEXT NOT NULL,
    seq INTEGER NOT NULL,
    operation TEXT NOT NULL,  -- created, modified or deleted
    session TEXT,
    path TEXT,
    sha256 TEXT REFERENCES contents,
    size INTEGER,
    redacted_at INTEGER,
    redacted_by TEXT,
    PRIMARY KEY (scope, created_at)
) WITHOUT ROWID;
CREATE INDEX versions_by_item ON versions (scope, item_id, created_at);
CREATE INDEX versions_by_content ON versions (sha256);

-- One accepted AddMemories request.
CREATE TABLE tasks (
    id INTEGER PRIMARY KEY,
    request_id TEXT NOT NULL UNIQUE,
    scope INTEGER NOT NULL REFERENCES scopes,
    status TEXT NOT NULL,
    metadata TEXT,  -- JSON
    reference_time INTEGER,
    created_at INTEGER NOT NULL
);

CREATE TABLE messages (
    task INTEGER NOT NULL REFERENCES tasks,
    position INTEGER NOT NULL,
    role TEXT,  -- NULL for a request's plain text
    content BLOB NOT NULL,
    message_id TEXT,
    timestamp INTEGER,
    metadata TEXT,  -- JSON
    PRIMARY KEY (task, position)
);

CREATE TRIGGER count_new_item AFTER INSERT ON items BEGIN
    UPDATE scopes SET file_count = file_count + 1 WHERE id = new.scope;
END;

CREATE TRIGGER count_deleted_item AFTER DELETE ON items BEGIN
    UPDATE scopes SET file_count = file_count - 1 WHERE id = old.scope;
END;
