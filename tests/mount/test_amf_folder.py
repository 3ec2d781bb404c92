"""`.amf`, with the programs that an agent has."""

import shutil

import pytest

from tests.support.mounts import both_dialects


def test_a_failed_save_is_explained_and_history_is_off_by_default(mount):
    mount.sh(r"printf '\377' > notes.md", code=1)
    report = mount.sh("cat .amf/errors.md").stdout
    assert "## Saving `notes.md`" in report and "Save it as UTF-8 text" in report
    assert mount.sh("ls -A .amf; stat -c %s .amf/errors.md").stdout == f"errors.md\n{len(report)}\n"
    assert mount.sh("cd .amf; cat errors.md; ls -l > /dev/null; pwd -P").stdout.endswith("/.amf\n")
    mount.sh("test -w .amf/errors.md || test -w .amf", code=1)
    for change in ("echo > .amf/errors.md", "touch .amf/errors.md", "rm -r .amf", "mv .amf x"):
        assert "Read-only file system" in mount.sh(change, code=1).stderr


@pytest.mark.skipif(not all(map(shutil.which, ["rg", "rsync"])), reason="needs rg and rsync")
def test_no_search_copy_or_removal_enters_it(service, mounts, tmp_path):
    service.files.put("/d/a.md", "old words\n")
    service.files.put("/d/a.md", "new words\n")
    mount = mounts.start(service, env={"AGENT_MEMORY_HISTORY_FILES": "true"})
    assert mount.sh("grep -rh words .amf | sort").stdout == "new words\nold words\n"
    service.log.clear()
    for command, output in {
        "ls -A": "d\n",
        "find .": ".\n./d\n./d/a.md\n",
        "grep -r words": "d/a.md:new words\n",
        "rg -uuu words .": "./d/a.md:new words\n",
        f"rsync -a ./ {tmp_path}/copy; cd {tmp_path}/copy; find .": ".\n./d\n./d/a.md\n",
        "shopt -s dotglob; rm -rf ./* && ls -A": "",
    }.items():
        assert mount.sh(command).stdout == output
    assert (service.files.all(), service.count("ListItemVersions")) == ({}, 0)


@both_dialects
def test_cp_restores_a_version_and_a_redacted_one_is_gone(service, mounts):
    mount = mounts.start(service, "--history-files", "--session", "agent-7")
    script = """
        set -e
        echo one > a.md; echo secret > a.md; echo three > a.md
        versions=(.amf/history/a.md/*)
        cat "${versions[@]}"
        cp "${versions[0]}" a.md; cat a.md
        rm a.md
        cp "${versions[2]}" a.md; echo more >> a.md
        cp -p "${versions[0]}" b.md; stat -c %a a.md b.md
    """
    assert mount.sh(script).stdout.split() == ["one", "secret", "three", "one", "644", "644"]
    assert service.files.all() == {"/a.md": b"three\nmore\n", "/b.md": b"one\n"}
    assert "`agent-7` deleted `a.md`" in mount.sh("cat .amf/changes.md").stdout

    secret = sorted((mount.path / ".amf/history/a.md").iterdir())[1]
    assert secret.read_text() == "secret\n"
    service.files.redact(service.files.history()[1])
    assert not secret.exists()
    mount.sh("grep -r secret .amf", code=1)
