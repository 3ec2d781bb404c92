"""Prints the licence notices of what a bundle or an image contains. Run it with their Python.

    notices.py bundle WORK    for all that PyInstaller collected, as listed in its folder WORK
    notices.py image          for every Debian and Python package that is installed

It fails on a file or a package whose licence it can't find.
"""

import ast
import json
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

PROGRAM = "agent-memory-fuse"
_LICENCE_FILE = re.compile(r"\.dist-info/(licenses/|LICEN[CS]E|COPYING|NOTICE)")
_SHARED_TEXT = re.compile(r"/usr/share/common-licenses/([\w.+-]*\w)")


@dataclass(frozen=True, order=True)
class Package:
    name: str
    version: str
    texts: tuple[Path, ...]
    licence: str = ""


def python_packages() -> Iterator[tuple[Package, list[Path]]]:
    for installed in metadata.distributions():
        files = [Path(str(file.locate())) for file in installed.files or []]
        texts = tuple(file for file in files if _LICENCE_FILE.search(str(file)))
        yield Package(installed.name, installed.version, texts), files


def conda_packages() -> Iterator[tuple[Package, list[Path]]]:
    prefix = Path(sys.base_prefix)
    records = [json.loads(file.read_text()) for file in prefix.glob("conda-meta/*.json")]

    def texts(record: dict) -> list[Path]:
        found = [prefix / file for file in record["files"] if file.startswith("share/licenses/")]
        found += Path(record["extracted_package_dir"], "info/licenses").rglob("*")
        # GCC's libraries come with their exception alone, without the licence that it amends.
        amended, _, exception = record["license"].partition(" WITH ")
        if exception:
            found += next((texts(other) for other in records if other["license"] == amended), [])
        return sorted(file for file in found if file.is_file())

    for record in records:
        package = Package(
            record["name"], record["version"], tuple(texts(record)), record["license"]
        )
        yield package, [prefix / file for file in record["files"]]


def debian_packages(*names: str) -> Iterator[Package]:
    """Those named, or else all."""
    listed = _output("dpkg-query", "--show", "--showformat=${Package} ${Version}\n", *names)
    for name, version in map(str.split, listed.splitlines()):
        yield Package(name, version, (Path("/usr/share/doc", name, "copyright"),))


def system_package(file: Path) -> Package | None:
    # dpkg knows a library by one of /lib and /usr/lib, which are the same folder.
    search = ("dpkg-query", "--search", str(file), str(file).removeprefix("/usr"))
    if shutil.which("dpkg-query") and (found := _output(*search)):
        return next(debian_packages(found.partition(":")[0]))
    if file.is_relative_to(Path(sys.base_prefix).resolve()) and sys.base_prefix != "/usr":
        licence = Path(sysconfig.get_path("stdlib"), "LICENSE.txt")  # a Python built by hand
        return Package("Python", sys.version.split()[0], (licence,))
    return None


def owners(files: Iterable[Path]) -> set[Package]:
    real = {file: file.resolve() for file in files}
    names = {file.name for file in [*real, *real.values()]}  # resolving all others takes seconds
    known = {
        file.resolve(): package
        for package, its_files in [*python_packages(), *conda_packages()]
        for file in its_files
        if file.name in names
    }
    found = set()
    for file in set(real.values()):
        if not (package := known.get(file) or system_package(file)):
            sys.exit(f"no Python, conda or Debian package has {file}, so its licence is unknown")
        found.add(package)
    return found


def collected_files(work: Path) -> Iterator[Path]:
    """Where each library, data file, module and start-up script came from."""
    tables = [("COLLECT", 0), ("PYZ", 1), ("PKG", 2)]
    for table, column in tables:
        for _, source, kind in ast.literal_eval((work / f"{table}-00.toc").read_text())[column]:
            if kind in ("OPTION", "SYMLINK") or source == "-":  # "-" is a namespace package
                continue
            # The rest is ours, or is made of other files: the executable, and archives of modules.
            if not any(map(Path(source).is_relative_to, [work, Path(__file__).resolve().parent])):
                yield Path(source)


def render(packages: Iterable[Package]) -> str:
    listed = sorted(package for package in packages if package.name != PROGRAM)
    titles = [f"{p.name} {p.version}" + (f" ({p.licence})" if p.licence else "") for p in listed]
    sections = {}
    for title, package in zip(titles, listed, strict=True):
        if package.licence == "blessing":  # SQLite's
            sections[title] = "In the public domain."
        elif package.texts and all(file.is_file() for file in package.texts):
            sections[title] = "\n\n".join(map(_read, package.texts))
        else:
            sys.exit(f"{title} has no licence text")
    for name in sorted(set(_SHARED_TEXT.findall("\n".join(sections.values())))):
        if (file := Path("/usr/share/common-licenses", name)).is_file():
            sections[str(file)] = _read(file)
    rule = "=" * 80
    return "\n".join(
        [
            f"{PROGRAM} comes with the following software. Each one's notices follow.\n",
            *(f"  {title}" for title in titles),
            *(f"\n{rule}\n{title}\n{rule}\n\n{text}" for title, text in sections.items()),
        ]
    )


def _read(file: Path) -> str:
    return file.read_text(encoding="utf-8", errors="replace")


def _output(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["bundle", work]:
            contents = owners(collected_files(Path(work)))
        case ["image"]:
            contents = {*debian_packages(), *(package for package, _ in python_packages())}
        case _:
            sys.exit(__doc__)
    sys.stdout.buffer.write(render(contents).encode())
