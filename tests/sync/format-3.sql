-- A state in format 3, after a pull. Never edit it.
PRAGMA user_version = 3;
BEGIN TRANSACTION;
CREATE TABLE intents (path TEXT PRIMARY KEY, intent TEXT NOT NULL);
CREATE TABLE meta (name TEXT PRIMARY KEY, value TEXT NOT NULL);
INSERT INTO "meta" VALUES('token','5e1f0c2a9b7d4e63');
INSERT INTO "meta" VALUES('folder','/notes');
INSERT INTO "meta" VALUES('inode','244869');
INSERT INTO "meta" VALUES('store','agent_files');
INSERT INTO "meta" VALUES('scope','__default__#__default__#__default__#__default__');
INSERT INTO "meta" VALUES('old_token','5e1f0c2a9b7d4e63');
CREATE TABLE records (
    path TEXT PRIMARY KEY, item_id TEXT NOT NULL, sha256 TEXT NOT NULL, held INTEGER NOT NULL,
    stored_in TEXT NOT NULL DEFAULT '', stored_as TEXT NOT NULL DEFAULT ''
, seq INTEGER, updated_ns INTEGER, doubted INTEGER NOT NULL DEFAULT 0, earlier TEXT NOT NULL DEFAULT '');
INSERT INTO "records" VALUES('/likes.md','item_0','ef24b66290d92559f6d29a6a9b09c108b047333124d78e93b2d51e46a7daadf0',0,'','',2,1798678632467286000,0,'e3b54d34832dd56cd2c32d982f8f8a3386c7d242492724d91fbbf30ece55051b');
CREATE TABLE stamps (
    path TEXT PRIMARY KEY, sha256 TEXT NOT NULL, size INTEGER NOT NULL,
    is_text INTEGER NOT NULL, stamp TEXT NOT NULL
);
INSERT INTO "stamps" VALUES('/likes.md','ef24b66290d92559f6d29a6a9b09c108b047333124d78e93b2d51e46a7daadf0',13,1,'');
CREATE TABLE texts (sha256 TEXT PRIMARY KEY, content BLOB NOT NULL);
INSERT INTO "texts" VALUES('e3b54d34832dd56cd2c32d982f8f8a3386c7d242492724d91fbbf30ece55051b',X'2D207465610A');
INSERT INTO "texts" VALUES('ef24b66290d92559f6d29a6a9b09c108b047333124d78e93b2d51e46a7daadf0',X'2D207465610A2D206A617A7A0A');
COMMIT;
