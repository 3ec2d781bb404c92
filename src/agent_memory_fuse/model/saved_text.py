"""Reads a text that someone saved with an editor or a shell."""

import codecs


def decode(saved: bytes) -> str:
    """UTF-8, or UTF-16 as PowerShell writes it, less the byte-order mark. Or UnicodeDecodeError."""
    is_wide = saved.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return saved.decode("utf-16" if is_wide else "utf-8-sig")
