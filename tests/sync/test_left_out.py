"""What isn't memory stays here, and nothing from the scope draws it out."""

import pytest

from agent_memory_fuse.model.items import Dialect
from agent_memory_fuse.sync.scan.keys import keys_in
from tests.sync.places import changes, problems

PRIVATE = [".env", ".ssh/id_rsa", "server.PEM", ".aws/credentials", "a.md~", "a.md.bak", "#a.md#"]
PRIVATE += ["x/prod.env", "x/.draft.md", "x/id_ed25519", ".obsidian/app.json", "secrets.yaml"]
MEMORY = ["a.md", ".learnings/errors.md", "credentials.md", "data.json", "vendor/acme.md"]


@pytest.fixture
def dialect():
    return Dialect.LEGACY  # which stores every name as it is


def stored(scope):
    return {path[1:] for path in scope.all() if ".amfignore" not in path}


async def test_by_default_only_memory_goes_up(here, scope):
    installed = [".venv/lib/LICENSE.md", "x/node_modules/left-pad/README.md"]
    here.write(dict.fromkeys([*PRIVATE, *MEMORY, *installed], "text"))
    for dry_run in (True, False):
        report = await here.sync(dry_run=dry_run)
        assert {path[1:] for path in report.left_out} == {*PRIVATE, ".venv", "x/node_modules"}
    assert stored(scope) == set(MEMORY)


async def test_keys_and_environments_are_known_by_what_they_hold(here, scope):
    key = "-----BEGIN OPENSSH PRIVATE KEY-----\nabc\n"
    here.write({"deploy": key, "account.json": f'{{"key": {key!r}}}', "on-keys.md": key})
    here.write(dict.fromkeys(["py/pyvenv.cfg", "py/bin/activate", "prod.env.local"], "text"))
    assert len((await here.sync()).left_out) == 5
    assert stored(scope) == {"on-keys.md"}
    here.write({".amfignore": "!deploy"})
    await here.sync()
    assert stored(scope) == {"on-keys.md", "deploy"}


async def test_our_credentials_are_known_in_any_file(here, scope):
    secret = [
        '[profiles.org]\r\ncredential = "apikey:k3y"\r\n',
        "profiles.org = { credential='AKSK:id:s3cret' }",
        '[defaults]\n  credential = "bare-k3y"',
        "export AGENT_MEMORY_CREDENTIAL=k3y",
        "env:\n  value: sts:id:s3cret:t0ken\n",
        "\ufeffapikey:k3y\r\n",
        "\n ApiKey : k3y \n",
        "# mine\naksk:id:s3cret\n",
        '{"AccessKeyId": "id", "AccessKeySecret": "s3cret"}',
    ]
    harmless = [
        'credential-file = "~/key"\ncredential_command = "pass show"',
        "role = arn:aws:sts::1:role/a\nAction: sts:AssumeRole\nhosts:a:b:c",
        "type Options = {\napiKey: string\n}",
        "AGENT_MEMORY_CREDENTIAL=$KEY",
    ]
    here.write({f"secret{number}.txt": text for number, text in enumerate(secret)})
    here.write(notes := {f"note{number}.txt": text for number, text in enumerate(harmless)})
    assert len((await here.sync()).left_out) == len(secret)
    assert stored(scope) == set(notes)


# Made up, and in pieces so that no scanner takes them for real.
BODY, SECRET = "MIIEvQ" + "Ab3/" * 15, "q7Rt" * 10
KEYS = [
    f"-----BEGIN RSA PRIVATE KEY-----\r\n{BODY}\r\n-----END RSA PRIVATE KEY-----",
    f"> -----BEGIN PGP PRIVATE KEY BLOCK-----\n> Comment: mine\n>\n> {BODY}\n> -----END",
    f"- deploy with AKIA{'Q7' * 8} and {SECRET}.",
    f"| LTAI{'5t' * 10} | {SECRET[:30]} |",
    f"export AWS_SECRET_ACCESS_KEY='{SECRET}'",
    f"**AccessKey Secret:** {SECRET[:30]}",
    f"mount with `--credential aksk:id:{SECRET}`",
    f"maps: AIza{SECRET[:35]}",
]
TALK_OF_KEYS = [
    "A key begins with -----BEGIN RSA PRIVATE KEY----- and goes in ~/.ssh.",
    f"The id AKIA{'Q7' * 8} is in /home/ann2/projects/deploy/settings/aws since {'a1' * 20}.",
    "aws_secret_access_key = " + "abc1" * 8 + "EXAMPLE",
    "Pass apikey:YOUR_OWN_API_KEY_GOES_HERE, and never log the AccessKeySecret.",
]

BEGIN, END, KEY_ID = "-----BEGIN PRIVATE KEY-----", "-----END PRIVATE KEY-----", "AKIA" + "Q7" * 8


@pytest.mark.parametrize(
    "text",
    [
        BEGIN + "\nComment: exported for Ann Example <ann@example.org>" * 6 + f"\n\n{BODY}",
        f"{BEGIN}\\n" + BODY.replace("/", "\\/"),
        f"Private-Lines: 1\r\n{SECRET}\r\n",
        "AGE-SECRET-KEY-1" + "Q7" * 29,
        f"client-key-data: {BODY}",
        f"| AccessKey Secret            | {SECRET} |",
        f"AccessKey Secret\uff1a{SECRET}",
        f"AWS Secret Access Key [None]: {SECRET}",
        f"export AGENT_MEMORY_CREDENTIAL={SECRET}",
        f"secret: {SECRET}\nid: {KEY_ID}",
        f"{KEY_ID} is for src/main/java/com/acme/S3Uploader, with {SECRET}",
    ],
)
def test_a_key_is_known_however_it_was_saved(text):
    assert len(keys_in(text.encode())) == 1


@pytest.mark.parametrize(
    "text",
    [
        f"{BEGIN}\n...\n{END}\n-----BEGIN CERTIFICATE-----\n{BODY}",
        f"{BEGIN}\n{BODY}\n...\n{END}",
        f"{BEGIN}\nMIIEvQIBADANBgkqhkiG9w0B{'x' * 40}\n{END}",
        f"Never share what starts with {BEGIN}. Mine is ssh-ed25519 AAAA{BODY}",
        f"The image refuses {BEGIN} since sha256:{'a1' * 32}",
        f"For {BEGIN} see https://example.com/acme/infrastructure/blob/{'a1' * 20}/keys.md",
        f"{KEY_ID} is used by src/main/java/com/acme/S3Uploader.java",
        f"{KEY_ID} has role/ProductionDeploymentRole2024",
        "secret access key: vault/production/aws/deploy/s3/uploader",
        "accessKeySecret = getAccessKeySecretFromEnvironment()",
        "aksk:yourAccessKeyId:yourAccessKeySecretHere",
        "apikey:YOUR_API_KEY_GOES_HERE_123",
        "AIzaSy" + "X" * 33,
        "npm run tests:e2e:checkout-flow-chrome-v2",
        f"the cache has posts:1234:{'a1' * 16}",
    ],
)
def test_placeholders_names_and_public_keys_are_no_keys(text):
    assert keys_in(text.encode()) == set()


@pytest.mark.parametrize("key", KEYS)
async def test_no_file_takes_a_key_to_the_scope(here, scope, key):
    await here.start_with(before := {"old.md": "- tea\n", "old.txt": "- tea\n"})
    here.write(dict.fromkeys([*before, "new.md", "new.yaml"], f"- tea\n{key}\n"))
    scope.put("/old.txt", "- coffee\n")  # nor does a conflict copy
    for dry_run in (True, False):
        report = await here.sync(code=1, dry_run=dry_run)
        assert problems(report) == dict.fromkeys(["/old.md", "/old.txt", "/new.md"], "unstorable")
        assert list(report.left_out) == ["/new.yaml"]
    assert scope.all() == {"/old.md": b"- tea\n", "/old.txt": b"- coffee\n"}
    here.write({".amfignore": "!new.md"})
    assert changes(await here.sync(code=1)) == ["push /.amfignore", "push /new.md"]


async def test_a_list_of_what_to_keep_lets_no_key_out(here, scope):
    here.write(dict.fromkeys(["a.md", "a.txt", "x/meant [1].md"], KEYS[0]))
    here.write({"b.md": "- tea", ".amfignore": "*\n!*/\n!meant \\[1].md\n!*.md\n!*.txt\n"})
    report = await here.sync(code=1)
    assert (problems(report), list(report.left_out)) == ({"/a.md": "unstorable"}, ["/a.txt"])
    assert stored(scope) == {"b.md", "x/meant [1].md"}


async def test_talk_of_keys_goes_up_as_does_a_note_whose_key_the_scope_has(here, scope):
    scope.put("/a.md", text := "\n".join(KEYS))
    await here.sync()
    here.write({"a.md": f"- tea\n{text}\n- jazz\n", "talk.md": "\n".join(TALK_OF_KEYS)})
    assert changes(await here.sync()) == ["push /a.md", "push /talk.md"]


async def test_a_pattern_brings_back_what_it_names_and_no_more(here, scope):
    here.write(dict.fromkeys([*PRIVATE, ".obsidian/.token", "venv/a.md"], "text"))
    here.write({".amfignore": "!.env\n!.obsidian/\n!x/\n!.aws/credentials\n!venv"})
    await here.sync()
    assert stored(scope) == {".env", ".obsidian/app.json", ".aws/credentials", "venv/a.md"}


async def test_what_the_scope_has_goes_on_syncing(here, scope):
    scope.put_all({"/.state.json": "1", "/venv/a.md": "1", "/.equal": "1"})
    here.write({".equal": "1"})
    await here.sync()
    here.write(dict.fromkeys([".state.json", "venv/a.md", ".equal", "venv/new.md"], "2"))
    assert list((await here.sync()).left_out) == ["/venv/new.md"]
    assert list(scope.all().values()) == [b"2"] * 3


async def test_a_file_of_the_same_name_in_the_scope_does_not_draw_ours_out(here, scope):
    await here.start_with({".env": "ours"})
    scope.put("/.env", "theirs")
    assert list((await here.sync()).left_out) == ["/.env"]
    assert (here.files(), scope.all()) == ({".env": b"ours"}, {"/.env": b"theirs"})


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
async def test_a_list_in_a_subfolder_counts_from_there(here, scope, end):
    here.write({".amfignore": "*.txt", "x/.amfignore": end.join(["/a.md", "!b.txt", ""])})
    await here.start_with(dict.fromkeys(["a.md", "b.txt", "x/a.md", "x/b.txt", "x/y/a.md"], "t"))
    assert stored(scope) == {"a.md", "x/b.txt", "x/y/a.md"}


ARRIVALS = {
    "replaced": lambda scope: scope.put("/.amfignore", "*.log\n"),
    "deleted": lambda scope: scope.delete("/.amfignore"),
    "renamed": lambda scope: scope.rename("/.amfignore", "/list.md"),
    "negated": lambda scope: scope.put("/.amfignore", "private/\n*.txt\n!private/\n!*.txt\n!.env"),
    "overruled": lambda scope: scope.put_all({"/.amfignore": "", "/x/.amfignore": "!*.txt\n!.*"}),
    "moved in": lambda scope: scope.rename("/all.md", "/x/.amfignore"),
}


@pytest.mark.parametrize("arrival", ARRIVALS)
async def test_nothing_from_the_scope_starts_an_upload(here, scope, arrival):
    here.write(dict.fromkeys(["private/a.md", "x/a.txt", "x/.env"], "secret"))
    await here.start_with({".amfignore": "private/\n*.txt\n", "a.md": "a", "all.md": "!*\n!all"})
    ARRIVALS[arrival](scope)
    await here.sync()
    here.write({"private/later.md": "secret", "x/later.txt": "secret", "new.md": "new"})
    (here / ".amf-sync").unlink()
    assert changes(await here.sync()) == ["push /new.md"]
    assert b"secret" not in scope.all().values()
    for kept in here.path.rglob(".amf-sync.ignore-*"):
        kept.unlink()
    assert "push /x/a.txt" in changes(await here.sync())


async def test_nor_does_the_scopes_list_in_a_first_sync(here, scope):
    scope.put("/.amfignore", "*.log\n")
    here.write({".amfignore": "private/\n", "private/a.md": "secret"})
    report = await here.sync(code=1)
    assert (stored(scope), list(report.left_out)) == (set(), ["/private"])


async def test_a_stricter_list_or_one_for_an_empty_folder_is_simply_followed(here, scope):
    for patterns in ("!.state\n", "*.log\n!.state\n"):
        scope.put("/.amfignore", patterns)
        await here.sync()
    here.write({".state": "s"})
    assert changes(await here.sync()) == ["push /.state"]
    assert list(here.path.glob(".amf-sync.*")) == []
