"""The package works when installed away from the checkout.

Its dependencies and its build back end come from the running environment, so nothing is downloaded.
"""

import shutil
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.support.mounts import environment, run

CHECKOUT = Path(__file__).parents[2]
GIT = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]


def as_wheel(source, env):
    run([sys.executable, "-m", "build", "--no-isolation", "--outdir", source / "dist", source], env)
    [wheel] = (source / "dist").glob("*.whl")
    return wheel


def as_git_url(source, env):
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message", "Add all"]):
        run([*GIT, "-C", source, *arguments], env)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("package", [as_wheel, as_git_url])
def test_an_installed_copy_mounts(mounts, tmp_path, package):
    env, source, target = environment(tmp_path), tmp_path / "source", tmp_path / "venv"
    shutil.copytree(CHECKOUT / "src", source / "src")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(CHECKOUT / name, source)

    venv.create(target, symlinks=True)
    [packages] = target.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    python = target / "bin/python"
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir"]
    run([python, "-m", "pip", "install", *offline, "--ignore-installed", package(source, env)], env)
    shutil.rmtree(source)

    where = run([python, "-c", "import agent_memory_fuse as a; print(a.__file__)"], env).stdout
    assert where.startswith(str(packages))
    mount = mounts.start(None, "--local", program=[target / "bin/agent-memory-fuse"])
    assert mount.sh("echo hello > a.md && cat a.md").stdout == "hello\n"
    assert mount.stop() == 0
