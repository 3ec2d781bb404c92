"""What import-linter's layers leave unchecked."""

import graphlib
import re
from collections import Counter
from pathlib import Path

import grimp

import agent_memory_fuse

SOURCE = Path(agent_memory_fuse.__file__).parent


def test_no_modules_import_each_other_in_a_cycle():
    graph = grimp.build_graph("agent_memory_fuse", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports)


def test_a_mount_loads_every_request():
    graph = grimp.build_graph("agent_memory_fuse", cache_dir=None)
    loaded = graph.find_upstream_modules("agent_memory_fuse.daemon.lifecycle")
    ops = [path.stem for path in SOURCE.glob("app/ops/*.py") if "(Request[" in path.read_text()]
    assert ops
    assert {f"agent_memory_fuse.app.ops.{name}" for name in ops} <= loaded


def test_no_folder_is_a_heap():
    files = Counter(path.parent for path in SOURCE.rglob("*.py"))
    assert {folder.name: count for folder, count in files.items() if count > 20} == {}


def test_only_the_gate_reaches_the_writes_of_the_service():
    """Elsewhere a store is typed as one that can only be read, except where it is connected."""
    writes = re.compile(r"store\.(create|update|rename|delete|redact|erase_range|ranges\.delete)\b")
    callers = {
        path.relative_to(SOURCE) for path in SOURCE.rglob("*.py") if writes.search(path.read_text())
    }
    assert callers == {Path("memory/write/sender.py")}
