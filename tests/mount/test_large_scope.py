"""A scope of several pages lists whole, and searching it takes few requests."""

import os

from agent_memory_fuse.model.items import Dialect
from tests.support.mounts import both_dialects, wait_until

FILES = {f"folder{n % 6}/note{n:03}.md": f"note {n}\n" for n in range(600)}


@both_dialects
def test_600_files_list_whole_and_grep_fetches_none_twice(service, mounts, dialect):
    service.files.put_all({f"/{name}": text for name, text in FILES.items()})
    # TTLs that outlast the test keep the counts independent of the machine's speed.
    ttls = [f"--{kind}-ttl=1h" for kind in ("content", "metadata", "directory")]
    mount = mounts.start(service, *ttls)
    assert "files=600" in mount.log
    assert mount.sh("df -i . | tail -1").stdout.split()[-5:-2] == ["2000", "600", "1400"]
    assert sorted(mount.sh("find * -type f").stdout.split()) == sorted(FILES)

    def requests_for_grep():
        service.log.clear()
        found = mount.sh("grep -r note").stdout.splitlines(keepends=True)
        assert sorted(found) == sorted(f"{name}:{text}" for name, text in FILES.items())
        return service.count()

    # The legacy dialect's listings carry no content.
    assert requests_for_grep() <= len(FILES) / (8 if dialect is Dialect.CURRENT else 1)
    assert requests_for_grep() == 0


def test_with_default_flags_grep_takes_far_fewer_requests_than_files(service, mounts):
    service.files.put_all({f"/{name}": text for name, text in FILES.items()})
    mount = mounts.start(service)
    for _ in ("cold", "warm"):
        service.log.clear()
        assert len(mount.sh("grep -rl note").stdout.split()) == len(FILES)
        assert service.count() <= len(FILES) / 2  # a slow machine lets more pages expire


def test_rm_r_of_a_folder_larger_than_one_readdir_skips_nothing(here):
    # Long names, so that the listing overflows the 32 KiB that libc reads at a time.
    here.put({f"{folder}/{n:03}{'x' * 240}.md": "" for folder in "ab" for n in range(150)})
    wait_until((here / "a").exists)
    here.sh("rm -r a")
    with os.scandir(here / "b") as entries:  # unlike rm, removes while it still reads
        for entry in entries:
            os.unlink(entry)
    assert here.stored() == {}
