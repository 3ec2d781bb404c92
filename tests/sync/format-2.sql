-- A state in format 2, between a merge and the pull of its result. Never edit it.
PRAGMA user_version = 2;
BEGIN TRANSACTION;
CREATE TABLE intents (path TEXT PRIMARY KEY, intent TEXT NOT NULL);
CREATE TABLE meta (name TEXT PRIMARY KEY, value TEXT NOT NULL);
INSERT INTO "meta" VALUES('token','5e1f0c2a9b7d4e63');
INSERT INTO "meta" VALUES('old_token','5e1f0c2a9b7d4e63');
INSERT INTO "meta" VALUES('folder','/notes');
INSERT INTO "meta" VALUES('inode','131074');
INSERT INTO "meta" VALUES('store','agent_files');
INSERT INTO "meta" VALUES('scope','__default__#__default__#__default__#__default__');
CREATE TABLE records (
    path TEXT PRIMARY KEY, item_id TEXT NOT NULL, sha256 TEXT NOT NULL, held INTEGER NOT NULL
, stored_in TEXT NOT NULL DEFAULT '', stored_as TEXT NOT NULL DEFAULT '');
INSERT INTO "records" VALUES('/merge.md','item_0','4a34cb412cb6f78b27e6c082a18a6228ba2fdcc10b234cf30e8f6477c5bd63a8',0,'item_0','12d97eb39abbaa997f32eccba64c16589e1dda9b6cd5a2c88a14c1ad1d331d66');
CREATE TABLE stamps (
    path TEXT PRIMARY KEY, sha256 TEXT NOT NULL, size INTEGER NOT NULL,
    is_text INTEGER NOT NULL, stamp TEXT NOT NULL
);
CREATE TABLE texts (sha256 TEXT PRIMARY KEY, content BLOB NOT NULL);
COMMIT;
