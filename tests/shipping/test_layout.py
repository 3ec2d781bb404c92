"""What import-linter's layers leave unchecked."""

import graphlib
from collections import Counter
from pathlib import Path

import grimp

import agent_memory_fuse

SOURCE = Path(agent_memory_fuse.__file__).parent


def test_no_modules_import_each_other_in_a_cycle():
    graph = grimp.build_graph("agent_memory_fuse", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports)


def test_no_folder_is_a_heap():
    files = Counter(path.parent for path in SOURCE.rglob("*.py"))
    assert {folder.name: count for folder, count in files.items() if count > 20} == {}
