"""Names that don't end in .md persist too."""

from agent_memory_fuse.model.items import Dialect
from tests.support.mounts import both_dialects

FILES = {".gitignore": "*.pyc\n", "skills/run.py": "print(1)\n", "state.json": "{}\n"}


@both_dialects
def test_they_survive_a_remount_and_get_a_suffix_only_where_the_service_wants_it(service, mount):
    mount.sh("mkdir skills")
    for name, text in FILES.items():
        mount.sh(f"cat > {name}", input=text)
    mount.restart()

    assert mount.sh("find . -type f -printf '%P\n' | sort").stdout.split() == list(FILES)
    assert {name: (mount.path / name).read_text() for name in FILES} == FILES
    suffix = ".amf.md" if service.dialect is Dialect.CURRENT else ""
    assert service.files.all() == {f"/{name}{suffix}": t.encode() for name, t in FILES.items()}

    mount.sh("sed -i s/{}/[]/ state.json && mv skills/run.py run.md && rm .gitignore")
    assert service.files.all() == {f"/state.json{suffix}": b"[]\n", "/run.md": b"print(1)\n"}
    assert service.files.contents(f"/state.json{suffix}") == [b"{}\n", b"[]\n"]
