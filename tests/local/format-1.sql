-- A database as format 1 wrote it. Never change this file: users have such databases.
PRAGMA application_id = 1095583315;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE contents (
    sha256 TEXT NOT NULL PRIMARY KEY,
    body BLOB NOT NULL
);
INSERT INTO "contents" VALUES('140eeaa0223494102ae8f7a5fe2df425c49d226ad50b98e52989a049f624780e',X'74776F0D0A');
INSERT INTO "contents" VALUES('283bb9deef02e6843abfb538efa1eca70801bd8a701c3f98191e123496339247',X'676F6E65');
INSERT INTO "contents" VALUES('5ea4c4c58c352a5ff502fe85ff3bb41bb8771646914b6680bbd697b61dd85450',X'23205472616E736372697074206F66207461736B5F310A0A2D206D657461646174613A207B226B223A2276227D0A0A232320757365720A0A2D2074696D653A2022323032352D30312D30315430303A30303A30305A220A2D2069643A20226D31220A2D206D657461646174613A207B2261223A2262227D0A0A68656C6C6F0A0A');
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
INSERT INTO "items" VALUES(1,'/notes/é.md','item_1','140eeaa0223494102ae8f7a5fe2df425c49d226ad50b98e52989a049f624780e',5,3,'ver_3',1767225600000000,1767225600000002);
INSERT INTO "items" VALUES(2,'/transcripts/00000001.md','item_3','5ea4c4c58c352a5ff502fe85ff3bb41bb8771646914b6680bbd697b61dd85450',128,1,'ver_6',1767225600000000,1767225600000000);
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
INSERT INTO "messages" VALUES(1,0,'user',X'68656C6C6F','m1',1735689600000000,'{"a":"b"}');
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
INSERT INTO "scopes" VALUES(1,1,'__default__','__default__','__default__','__default__',1);
INSERT INTO "scopes" VALUES(2,2,'app','__default__','__default__','__default__',1);
CREATE TABLE stores (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    description TEXT,
    input_type TEXT NOT NULL,    -- file or messages
    output_types TEXT NOT NULL,  -- of file and structured, joined by commas
    storage_mode TEXT,           -- if the store was created with one
    created_at INTEGER NOT NULL
);
INSERT INTO "stores" VALUES(1,'agent_files',NULL,'file','file',NULL,1767225600000000);
INSERT INTO "stores" VALUES(2,'chat','Talk','messages','file,structured','file+ots',1767225600000000);
CREATE TABLE tasks (
    id INTEGER PRIMARY KEY,
    request_id TEXT NOT NULL UNIQUE,
    scope INTEGER NOT NULL REFERENCES scopes,
    status TEXT NOT NULL,
    metadata TEXT,  -- JSON
    reference_time INTEGER,
    created_at INTEGER NOT NULL
);
INSERT INTO "tasks" VALUES(1,'task_1',2,'completed','{"k":"v"}',1748736000000000,1767225600000000);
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
INSERT INTO "versions" VALUES(1,1767225600000000,'ver_1','item_1',1,'created','s1',NULL,NULL,NULL,1767225600000000,'s2');
INSERT INTO "versions" VALUES(1,1767225600000001,'ver_2','item_1',2,'modified','s1','/a.md','140eeaa0223494102ae8f7a5fe2df425c49d226ad50b98e52989a049f624780e',5,NULL,NULL);
INSERT INTO "versions" VALUES(1,1767225600000002,'ver_3','item_1',3,'modified','s2','/notes/é.md','140eeaa0223494102ae8f7a5fe2df425c49d226ad50b98e52989a049f624780e',5,NULL,NULL);
INSERT INTO "versions" VALUES(1,1767225600000003,'ver_4','item_2',1,'created','s1','/gone.md','283bb9deef02e6843abfb538efa1eca70801bd8a701c3f98191e123496339247',4,NULL,NULL);
INSERT INTO "versions" VALUES(1,1767225600000004,'ver_5','item_2',2,'deleted',NULL,'/gone.md',NULL,NULL,NULL,NULL);
INSERT INTO "versions" VALUES(2,1767225600000000,'ver_6','item_3',1,'created',NULL,'/transcripts/00000001.md','5ea4c4c58c352a5ff502fe85ff3bb41bb8771646914b6680bbd697b61dd85450',128,NULL,NULL);
CREATE INDEX items_by_content ON items (sha256);
CREATE INDEX versions_by_item ON versions (scope, item_id, created_at);
CREATE INDEX versions_by_content ON versions (sha256);
CREATE TRIGGER count_new_item AFTER INSERT ON items BEGIN
    UPDATE scopes SET file_count = file_count + 1 WHERE id = new.scope;
END;
CREATE TRIGGER count_deleted_item AFTER DELETE ON items BEGIN
    UPDATE scopes SET file_count = file_count - 1 WHERE id = old.scope;
END;
COMMIT;
