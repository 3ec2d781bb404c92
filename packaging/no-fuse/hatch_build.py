"""Derives this variant from the whole project, so that nothing is listed twice."""

import runpy
import tomllib
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface
from packaging.requirements import Requirement

_HERE = Path(__file__).resolve().parent
_IN_SDIST = "whole"  # an sdist has no checkout around it, so it carries what it needs of one
_WHOLE = _HERE / _IN_SDIST if (_HERE / _IN_SDIST).is_dir() else _HERE.parents[1]
_CODE = "src/agent_memory_fuse"


class Metadata(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        whole = tomllib.loads((_WHOLE / "pyproject.toml").read_text("utf-8"))["project"]

        def without_fuse(lines: list[str]) -> list[str]:
            requirements = [each for each in map(Requirement, lines) if each.name != "pyfuse3"]
            for requirement in requirements:
                if requirement.name == whole["name"]:  # one extra that includes another
                    requirement.name = metadata["name"]
            return list(map(str, requirements))

        metadata["version"] = runpy.run_path(str(_WHOLE / _CODE / "__init__.py"))["__version__"]
        metadata["requires-python"] = whole["requires-python"]
        metadata["scripts"] = whole["scripts"]
        metadata["dependencies"] = without_fuse(whole["dependencies"])
        metadata["optional-dependencies"] = {
            extra: without_fuse(lines) for extra, lines in whole["optional-dependencies"].items()
        }


class Files(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if self.target_name == "sdist":
            places = {name: f"{_IN_SDIST}/{name}" for name in (_CODE, "pyproject.toml")}
        else:
            places = {_CODE: Path(_CODE).name}
        for source, target in places.items():
            build_data["force_include"][str(_WHOLE / source)] = target
