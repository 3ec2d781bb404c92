"""Conversations as Markdown files."""

from collections.abc import Iterable, Iterator, Mapping

import msgspec

# A file must have room for any one character.
MIN_FILE_SIZE = 4


def path(number: int) -> str:
    """Names sort in the order in which the messages were accepted."""
    return f"/transcripts/{number:08}.md"


def heading(request_id: str, metadata: dict[str, str]) -> str:
    return f"# Transcript of {request_id}\n\n" + _facts({"metadata": metadata})


def section(role: str, facts: Mapping[str, object], content: str) -> str:
    """The content is verbatim. All else is escaped as in JSON, and so stays on its line."""
    return f"## {_json(role)[1:-1]}\n\n{_facts(facts)}{content}\n\n"


def paginate(sections: Iterable[str], limit: int) -> Iterator[bytes]:
    """Files of at most `limit` bytes. Only a section that no file could hold is cut."""
    page = b""
    for text in sections:
        rest = text.encode()
        if page and len(page) + len(rest) > limit:
            yield page
            page = b""
        while len(rest) > limit:
            whole_characters = rest[:limit].decode(errors="ignore").encode()
            yield whole_characters
            rest = rest[len(whole_characters) :]
        page += rest
    if page:
        yield page


def _facts(facts: Mapping[str, object]) -> str:
    lines = "".join(f"- {name}: {_json(value)}\n" for name, value in facts.items() if value)
    return lines and lines + "\n"


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
