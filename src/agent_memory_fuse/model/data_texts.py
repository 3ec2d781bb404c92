"""Texts that hold one value, and so can't be taken line by line. No I/O."""

import json
import re

_NUMBER = re.compile(rb"\s*-?\d{1,20}\s*")


def is_number(text: bytes | bytearray) -> bool:
    return bool(_NUMBER.fullmatch(text))


def is_json(text: bytes | bytearray) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def is_named_json(path: str) -> bool:
    return path.lower().endswith(".json")
