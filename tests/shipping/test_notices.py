import json
import runpy
import shutil
import sys
from pathlib import Path

import pyfuse3
import pytest
import trio

notices = runpy.run_path(str(Path(__file__).parents[2] / "packaging/notices.py"))


def for_bundle(work, *, files=(), modules=()):
    tables = {
        "COLLECT": ([(str(file), str(file), "BINARY") for file in [*files, work / "program"]],),
        "PYZ": ("archive", [("name", str(file), "PYMODULE") for file in [*modules, "-"]]),
        "PKG": ("archive", {}, [("an option", "", "OPTION")]),
    }
    for name, table in tables.items():
        (work / f"{name}-00.toc").write_text(repr(table))
    return notices["render"](notices["owners"](notices["collected_files"](work)))


def test_libraries_and_archived_modules_bring_their_licences(tmp_path):
    text = for_bundle(tmp_path, files=[pyfuse3.__file__], modules=[trio.__file__, json.__file__])
    assert f"\n  trio {trio.__version__}\n" in text
    assert "GNU LESSER GENERAL PUBLIC LICENSE" in text
    assert "PYTHON SOFTWARE FOUNDATION LICENSE" in text
    assert "\n  pytest " not in text


@pytest.mark.skipif(not shutil.which("dpkg-query"), reason="needs Debian or Ubuntu")
def test_a_debian_package_brings_the_licences_that_it_only_points_to(tmp_path):
    text = for_bundle(tmp_path, files=[shutil.which("fusermount3")])
    assert "\n  fuse3 " in text
    assert "\n/usr/share/common-licenses/GPL-2\n" in text


def test_a_file_of_unknown_origin_fails_the_build(tmp_path):
    (work := tmp_path / "work").mkdir()
    with pytest.raises(SystemExit, match=r"libstray\.so"):
        for_bundle(work, files=[tmp_path / "libstray.so"])


def test_a_conda_package_needs_a_text_and_an_exception_brings_its_licence(tmp_path, monkeypatch):
    def install(name, licence, text):
        record = {"name": name, "version": "1", "license": licence, "files": [f"{name}.so"]}
        record["extracted_package_dir"] = str(tmp_path / name)
        (tmp_path / f"conda-meta/{name}.json").write_text(json.dumps(record))
        (tmp_path / name / "info/licenses").mkdir(parents=True)
        if text:
            (tmp_path / name / "info/licenses/COPYING").write_text(text)
        return tmp_path / f"{name}.so"

    monkeypatch.setattr(sys, "base_prefix", str(tmp_path))
    (work := tmp_path / "conda-meta").mkdir()
    install("plain", "L-3", "the licence")
    amended = install("amended", "L-3 WITH E", "the exception")
    text = for_bundle(work, files=[amended])
    assert "the licence" in text
    assert "the exception" in text
    with pytest.raises(SystemExit, match=r"bare 1 \(MIT\) has no licence text"):
        for_bundle(work, files=[install("bare", "MIT", None)])
