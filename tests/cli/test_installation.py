"""Both variants work when installed away from the checkout.

Their dependencies and build back end come from the running environment, so nothing is downloaded.
"""

import shutil
import sys
import sysconfig
import tomllib
import venv
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from agent_memory_fuse import __version__
from tests.support.mounts import environment, run

CHECKOUT = Path(__file__).parents[2]
GIT = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
PROJECT = (CHECKOUT / "pyproject.toml").read_text()
DEPENDENCIES = set(map(Requirement, tomllib.loads(PROJECT)["project"]["dependencies"]))
EXTRAS = "[project.optional-dependencies]\n"
NEW_EXTRAS = 'inner = ["six>=1"]\nouter = ["agent-memory-fuse[inner]"]\n'


def build(source, folder, env, *flags):
    dist = source.parent / "dist"
    run([sys.executable, "-m", "build", "--no-isolation", *flags, "-o", dist, source / folder], env)
    return dist


def as_wheel(source, folder, env):
    [wheel] = build(source, folder, env, "--wheel").glob("*.whl")
    return wheel.as_uri()


def as_sdist(source, folder, env):
    [sdist] = build(source, folder, env, "--sdist").glob("*.tar.gz")
    return sdist.as_uri()


def as_git_url(source, folder, env):
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message", "Add all"]):
        run([*GIT, "-C", source, *arguments], env)
    return f"git+file://localhost{source}" + (folder and f"#subdirectory={folder}")


every_form = pytest.mark.parametrize("package", [as_wheel, as_sdist, as_git_url])


def install(tmp_path, package, name, folder):
    """Into a new venv, from a copy that has gained an extra. Returns the program and its record."""
    env, source, target = environment(tmp_path), tmp_path / "source", tmp_path / "venv"
    for tree in ("src", "packaging/no-fuse"):
        shutil.copytree(CHECKOUT / tree, source / tree, ignore=shutil.ignore_patterns("*.pyc"))
    for file in ("README.md", ".gitignore"):
        shutil.copy(CHECKOUT / file, source)
    (source / "pyproject.toml").write_text(PROJECT.replace(EXTRAS, EXTRAS + NEW_EXTRAS))

    venv.create(target, symlinks=True)
    [packages] = target.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    python, wanted = target / "bin/python", f"{name}[outer] @ {package(source, folder, env)}"
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir", "--no-compile"]
    run([python, "-m", "pip", "install", *offline, "--ignore-installed", wanted], env)
    shutil.rmtree(source)

    where = run([python, "-c", "import agent_memory_fuse as a; print(a.__file__)"], env).stdout
    assert where.startswith(str(packages))
    [record] = metadata.distributions(path=[str(packages)])
    assert (record.name, record.version) == (name, __version__)
    assert needs(record, "outer") - needs(record) == {Requirement("six>=1")}
    return target / "bin/agent-memory-fuse", record


def needs(record, extra=""):
    return {
        Requirement(f"{wanted.name}{wanted.specifier}")
        for wanted in map(Requirement, record.requires)
        if not wanted.marker or wanted.marker.evaluate({"extra": extra})
    }


@every_form
def test_an_installed_copy_mounts(mounts, tmp_path, package):
    program, record = install(tmp_path, package, "agent-memory-fuse", "")
    assert needs(record) == DEPENDENCIES
    mount = mounts.start(None, "--local", program=[program])
    assert mount.sh("echo hello > a.md && cat a.md").stdout == "hello\n"
    assert mount.stop() == 0


@every_form
def test_the_variant_without_fuse_lacks_nothing_else(tmp_path, package):
    program, record = install(tmp_path, package, "agent-memory-no-fuse", "packaging/no-fuse")
    assert needs(record) == {wanted for wanted in DEPENDENCIES if wanted.name != "pyfuse3"}
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/a.md").write_text("hello\n")
    run([program, "sync", "--local", tmp_path / "notes"], environment(tmp_path))
    assert "a.md" in run([program, "history", "--local", "/"], environment(tmp_path)).stdout
