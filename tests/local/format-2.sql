-- A database as format 2 wrote it. Never change this file: users have such databases.
PRAGMA application_id = 1095583315;
PRAGMA user_version = 2;
BEGIN TRANSACTION;
CREATE TABLE contents (
    sha256 TEXT NOT NULL PRIMARY KEY,
    data BLOB NOT NULL,
    base TEXT REFERENCES contents,  -- NULL for the content of a live file
    head INTEGER NOT NULL DEFAULT 0,
    tail INTEGER NOT NULL DEFAULT 0,
    height INTEGER NOT NULL DEFAULT 0  -- no chain of bases that leads here is longer
);
INSERT INTO "contents" VALUES('e5383190f65de4bff4cea7744c1e92a38895762f0b7a37f47736a1afa43d55cb',X'','e107d1f34b4f02acc8b372f28dba9ade462c3aa3cda6b5bf76519851ad1dcd58',12,0,0);
INSERT INTO "contents" VALUES('e107d1f34b4f02acc8b372f28dba9ade462c3aa3cda6b5bf76519851ad1dcd58',X'6F6E65','d654dae7411eef4033bca6a96a0e7c218d2b41f90c5335498d99f0f5eee18e20',7,10,2);
INSERT INTO "contents" VALUES('d654dae7411eef4033bca6a96a0e7c218d2b41f90c5335498d99f0f5eee18e20',X'','c2aa4502f1b5502fc77ebadea1289af4fda50631da10ed506e12a02a961e34fb',18,0,3);
INSERT INTO "contents" VALUES('c2aa4502f1b5502fc77ebadea1289af4fda50631da10ed506e12a02a961e34fb',X'23204C6F670D0A310D0A74776F20C3A90D0A74687265650D0A',NULL,0,0,4);
INSERT INTO "contents" VALUES('283bb9deef02e6843abfb538efa1eca70801bd8a701c3f98191e123496339247',X'676F6E65',NULL,0,0,0);
INSERT INTO "contents" VALUES('7d8cc3de1a44a88b26a8e21a976fa2960fa437866b793655dc2b74e53ffaeafd',X'23205472616E736372697074206F66207461736B5F3839613863636164383762653737366563613866323764370A0A232320746578740A0A2D2074696D653A2022323032362D30312D30315430303A30303A30305A220A0A68656C6C6F0A0A',NULL,0,0,0);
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
INSERT INTO "items" VALUES(1,'/log.md','item_dfcf6f68483e2bb181c6b8f1','c2aa4502f1b5502fc77ebadea1289af4fda50631da10ed506e12a02a961e34fb',25,5,'ver_148649dc53c5ce786899a4dd',1767225600000000,1767225600000004);
INSERT INTO "items" VALUES(2,'/transcripts/00000001.md','item_c2063beeac20cc03a96985a4','7d8cc3de1a44a88b26a8e21a976fa2960fa437866b793655dc2b74e53ffaeafd',95,1,'ver_92c9fa479439e0151da0ec47',1767225600000000,1767225600000000);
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
INSERT INTO "messages" VALUES(1,0,NULL,X'68656C6C6F',NULL,NULL,NULL);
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
INSERT INTO "stores" VALUES(1,'agent_files',NULL,'file','file',NULL,1798278280843263);
INSERT INTO "stores" VALUES(2,'chat',NULL,'messages','file,structured','file+ots',1767225600000000);
CREATE TABLE tasks (
    id INTEGER PRIMARY KEY,
    request_id TEXT NOT NULL UNIQUE,
    scope INTEGER NOT NULL REFERENCES scopes,
    status TEXT NOT NULL,
    metadata TEXT,  -- JSON
    reference_time INTEGER,
    created_at INTEGER NOT NULL
);
INSERT INTO "tasks" VALUES(1,'task_89a8ccad87be776eca8f27d7',2,'completed',NULL,NULL,1767225600000000);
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
INSERT INTO "versions" VALUES(1,1767225600000000,'ver_c6342caa0ab894d3f93a19b8','item_dfcf6f68483e2bb181c6b8f1',1,'created','s1','/log.md','e5383190f65de4bff4cea7744c1e92a38895762f0b7a37f47736a1afa43d55cb',12,NULL,NULL);
INSERT INTO "versions" VALUES(1,1767225600000001,'ver_e2ff1332717bc36f9dc61933','item_dfcf6f68483e2bb181c6b8f1',2,'modified','s1',NULL,NULL,NULL,1767225600000000,'s2');
INSERT INTO "versions" VALUES(1,1767225600000002,'ver_1c5f135c90a5aecbcc5bd9d4','item_dfcf6f68483e2bb181c6b8f1',3,'modified','s1','/log.md','e107d1f34b4f02acc8b372f28dba9ade462c3aa3cda6b5bf76519851ad1dcd58',20,NULL,NULL);
INSERT INTO "versions" VALUES(1,1767225600000003,'ver_ae425eaaca7e82f860fac760','item_dfcf6f68483e2bb181c6b8f1',4,'modified','s1','/log.md','d654dae7411eef4033bca6a96a0e7c218d2b41f90c5335498d99f0f5eee18e20',18,NULL,NULL);
INSERT INTO "versions" VALUES(1,1767225600000004,'ver_148649dc53c5ce786899a4dd','item_dfcf6f68483e2bb181c6b8f1',5,'modified','s1','/log.md','c2aa4502f1b5502fc77ebadea1289af4fda50631da10ed506e12a02a961e34fb',25,NULL,NULL);
INSERT INTO "versions" VALUES(1,1767225600000005,'ver_423d4333a32f71feaa4ee670','item_86f52ab4d8f3fe07b1e6df4b',1,'created','s1','/gone.md','283bb9deef02e6843abfb538efa1eca70801bd8a701c3f98191e123496339247',4,NULL,NULL);
INSERT INTO "versions" VALUES(1,1767225600000006,'ver_23753aec5f0c29a9e0c467ec','item_86f52ab4d8f3fe07b1e6df4b',2,'deleted','s1','/gone.md',NULL,NULL,NULL,NULL);
INSERT INTO "versions" VALUES(2,1767225600000000,'ver_92c9fa479439e0151da0ec47','item_c2063beeac20cc03a96985a4',1,'created',NULL,'/transcripts/00000001.md','7d8cc3de1a44a88b26a8e21a976fa2960fa437866b793655dc2b74e53ffaeafd',95,NULL,NULL);
CREATE INDEX contents_by_base ON contents (base) WHERE base IS NOT NULL;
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
