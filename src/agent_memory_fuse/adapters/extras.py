"""What to say when an extra is missing."""

from importlib.util import find_spec


def how_to_install(extra: str) -> str:
    source = "." if find_spec("pyfuse3") else "./packaging/no-fuse"
    return f"this needs the extra [{extra}]; in the clone, run: pip install '{source}[{extra}]'"
