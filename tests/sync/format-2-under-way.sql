-- A state in format 2, with a change of each kind under way. Never edit it.
PRAGMA user_version = 2;
BEGIN TRANSACTION;
CREATE TABLE intents (path TEXT PRIMARY KEY, intent TEXT NOT NULL);
INSERT INTO "intents" VALUES('/saved.md','{"type":"save","path":"/saved.md","sha256":"ba49d33d8a919ac2408ffb8376389003ed88cb8f9e75d12a55348a5e358af02d","own_sha256":"ba49d33d8a919ac2408ffb8376389003ed88cb8f9e75d12a55348a5e358af02d","base":{"id":"item_2","path":"/saved.md","sha256":"2f0bc36d997d0234300e13257d8aaa4444ff4b6b24b4b56293da3bcdd5d9eb63","size":6,"seq":1,"version_id":"ver_2","updated_ns":1798300000000000000,"content":null},"copy":null,"session":"fuse-401a324e2c97","sent_at":1798300060.5}');
INSERT INTO "intents" VALUES('/renamed.md','{"type":"rename","path":"/renamed.md","to":"/moved.md","item_id":null}');
INSERT INTO "intents" VALUES('/deleted.md','{"type":"delete","path":"/deleted.md","item_id":"item_4"}');
INSERT INTO "intents" VALUES('/swapped.md','{"type":"swap","path":"/swapped.md","name":"047787c3eca76e7c","old_sha256":"e8f5eced06accedfcf7f0465eba7f5f82b781325c31d5fe5764fde35b3fcaab0","new":{"item_id":"item_5","sha256":"865644b15d188c3070c909475d377f4c1e16c3498a00fb70694e8af3e9b4c902","held":false}}');
CREATE TABLE meta (name TEXT PRIMARY KEY, value TEXT NOT NULL);
INSERT INTO "meta" VALUES('token','5e1f0c2a9b7d4e63');
INSERT INTO "meta" VALUES('old_token','5e1f0c2a9b7d4e63');
INSERT INTO "meta" VALUES('folder','/notes');
INSERT INTO "meta" VALUES('inode','131074');
INSERT INTO "meta" VALUES('store','agent_files');
INSERT INTO "meta" VALUES('scope','__default__#__default__#__default__#__default__');
CREATE TABLE records (
    path TEXT PRIMARY KEY, item_id TEXT NOT NULL, sha256 TEXT NOT NULL, held INTEGER NOT NULL,
    stored_in TEXT NOT NULL DEFAULT '', stored_as TEXT NOT NULL DEFAULT ''
);
INSERT INTO "records" VALUES('/merge.md','item_0','ddc40d62ea7ad9b37db477569e3617bb57e2f639111752fa70a7fa41f91170a5',0,'','');
INSERT INTO "records" VALUES('/held.md','item_1','ba8b22dd0d5397b17ffd605cde668d40929fced62697b44d90beaac07459c0f7',1,'','');
INSERT INTO "records" VALUES('/saved.md','item_2','2f0bc36d997d0234300e13257d8aaa4444ff4b6b24b4b56293da3bcdd5d9eb63',0,'','');
INSERT INTO "records" VALUES('/renamed.md','item_3','9841f7cf70d5e5b5ad1f5fab17bf790857a7f03f366deba825e3daa32eebc81d',0,'','');
INSERT INTO "records" VALUES('/deleted.md','item_4','ee31ef227442936872744b50d3297385c08b40ffc7baeaf34a39e6d81d6cd9ee',0,'','');
INSERT INTO "records" VALUES('/swapped.md','item_5','e8f5eced06accedfcf7f0465eba7f5f82b781325c31d5fe5764fde35b3fcaab0',0,'','');
CREATE TABLE stamps (
    path TEXT PRIMARY KEY, sha256 TEXT NOT NULL, size INTEGER NOT NULL,
    is_text INTEGER NOT NULL, stamp TEXT NOT NULL
);
INSERT INTO "stamps" VALUES('/merge.md','ddc40d62ea7ad9b37db477569e3617bb57e2f639111752fa70a7fa41f91170a5',6,1,'131075:6:1798300000000000000:1798300000000000000');
CREATE TABLE texts (sha256 TEXT PRIMARY KEY, content BLOB NOT NULL);
INSERT INTO "texts" VALUES('ddc40d62ea7ad9b37db477569e3617bb57e2f639111752fa70a7fa41f91170a5',X'6D657267650A');
INSERT INTO "texts" VALUES('ba8b22dd0d5397b17ffd605cde668d40929fced62697b44d90beaac07459c0f7',X'68656C640A');
INSERT INTO "texts" VALUES('2f0bc36d997d0234300e13257d8aaa4444ff4b6b24b4b56293da3bcdd5d9eb63',X'73617665640A');
INSERT INTO "texts" VALUES('9841f7cf70d5e5b5ad1f5fab17bf790857a7f03f366deba825e3daa32eebc81d',X'72656E616D65640A');
INSERT INTO "texts" VALUES('ee31ef227442936872744b50d3297385c08b40ffc7baeaf34a39e6d81d6cd9ee',X'64656C657465640A');
INSERT INTO "texts" VALUES('e8f5eced06accedfcf7f0465eba7f5f82b781325c31d5fe5764fde35b3fcaab0',X'737761707065640A');
INSERT INTO "texts" VALUES('ba49d33d8a919ac2408ffb8376389003ed88cb8f9e75d12a55348a5e358af02d',X'73617665640A6F7572730A');
INSERT INTO "texts" VALUES('865644b15d188c3070c909475d377f4c1e16c3498a00fb70694e8af3e9b4c902',X'70756C6C65640A');
COMMIT;
