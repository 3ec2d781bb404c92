"""Knowing a private key or a cloud credential by its looks. No I/O."""

import re

# Each needs the secret itself, since notes may well speak of keys.
_KEY = re.compile(
    rb"""(?=[-AaCcPSs]) (?:  # which only makes it quicker
      -----BEGIN[ A-Z]*[ ]PRIVATE[ ]KEY[ A-Z]*+-*+ (?:(?!-----).){0,600}?  # headers, quote marks
      (?<![\w+/.]) (?!AAAA|[0-9a-f]{60})  # no part of a URL, no public key and no hash
      ([A-Za-z0-9+/]{60,}+ (?!\s*\.\.\.) [^-]{0,400})
    | (?: (?i:secret.?access.?key|access.?key.?secret|account.?key)
        | AGENT_MEMORY_CREDENTIAL | client-key-data | Private-Lines:[ ]\d+ )  # kubectl's, PuTTY's
      (?:[\s\\"'`*:=|>] | \xef\xbc\x9a | \[None\]){1,40} ([\w+/]{30,})  # also a full-width colon
    | \b (?i:apikey|aksk:[\w.-]{1,99}|sts:[\w.-]{1,99}) : ([\w+/-]{20,})
    | \b (AIza[\w-]{35} | AGE-SECRET-KEY-1\w{58}) )""",
    re.VERBOSE | re.DOTALL,
)
_KEY_ID = re.compile(rb"(?:A[KS]IA[A-Z0-9]{16}|LTAI[A-Za-z0-9]{12,20})\b")
_SECRET_OF_ID = re.compile(rb"(?<![\w/+])(?=[a-z0-9+/]{0,29}[A-Z])[A-Za-z0-9+/]{30,40}(?![\w/])")
_NEAR = 125  # bytes around a secret, in which its id would stand
_PLACEHOLDER = re.compile(r"EXAMPLE|[xX]{8}")
_PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_WORD = re.compile(r"(?=.*[aeiouy])(?!.*[^aeiouy]{5}).{3,}", re.IGNORECASE)
_KEY_FILE = re.compile(
    rb"""-----BEGIN[ A-Z]*[ ]PRIVATE[ ]KEY
    | (^|\A\xef\xbb\xbf|[="']|:[ ]) [ \t]* (apikey|aksk:[^\s:]+|sts:[^\s:]+:[^\s:]+) : \w
    | \A(\xef\xbb\xbf)? \s* (apikey|aksk|sts) \s*: .+ \s*+\Z  # a credential file, typed with blanks
    | (^|AGENT_MEMORY_) [ \t"']* credential [ "']* = [ "']* [\w{]  # a bare key needs no prefix
    | accessKeySecret\\?" \s*:\s* \\?"\w""",
    re.VERBOSE | re.MULTILINE | re.IGNORECASE,
)


def keys_in(content: bytes) -> set[str]:
    """Less placeholders, such as YOUR_KEY_HERE, the vendors' samples, names and paths."""
    text = content.replace(rb"\/", b"/").replace(rb"\n", b"\n")  # as in JSON
    found = [b"".join(key.groups(b"")) for key in _KEY.finditer(text)]
    for secret in _SECRET_OF_ID.finditer(text) if _KEY_ID.search(text) else ():
        if _KEY_ID.search(text, max(secret.start() - _NEAR, 0), secret.end() + _NEAR):
            found.append(secret[0])
    keys = ("".join(key.decode(errors="replace").split()) for key in found)
    return set(filter(_looks_random, keys))


def is_key_file(content: bytes) -> bool:
    """For a file that is no note, where a hint is enough."""
    return bool(_KEY_FILE.search(content) or keys_in(content))


def _looks_random(key: str) -> bool:
    """A name or a path is mostly words that can be spoken."""
    in_words = sum(map(len, filter(_WORD.match, _PIECE.findall(key))))
    size = len(re.sub(r"[\W_]|\d{4,}", "", key))  # a year or an account's number says nothing
    return in_words <= 0.8 * size and not _PLACEHOLDER.search(key)
