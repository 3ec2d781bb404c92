"""Knowing a private key or a cloud credential by its looks. No I/O."""

import re

# Each needs the secret itself, since notes may well speak of keys.
_KEY = re.compile(
    rb"""(?=[-AaLSs]) (?:  # which only makes it quicker
      -----BEGIN[ A-Z]*[ ]PRIVATE[ ]KEY .{0,200}? ([A-Za-z0-9+/]{60} [^-]{0,400})
    | (?:AKIA|ASIA|LTAI)[A-Za-z0-9]{12,20}\b .{1,100}?  # an id, and soon after it a secret
      (?<![\w/+]) (?=\S{0,29}[A-Z]) ([A-Za-z0-9+/]{30,40}) (?![\w/])
    | (?i:secret.?access.?key|access.?key.?secret|account.?key) [\s\\"'`*:=|]{1,9} ([\w+/]{30,})
    | (?i:apikey|aksk:[\w.-]{1,99}|sts:[\w.-]{1,99}) : ([\w+/-]{20,})
    | \b(AIza[\w-]{35}) )""",
    re.VERBOSE | re.DOTALL,
)
_KEY_FILE = re.compile(
    rb"""-----BEGIN[ A-Z]*[ ]PRIVATE[ ]KEY
    | (^|\A\xef\xbb\xbf|[="']|:[ ]) [ \t]* (apikey|aksk:[^\s:]+|sts:[^\s:]+:[^\s:]+) : \w
    | \A(\xef\xbb\xbf)? \s* (apikey|aksk|sts) \s*: .+ \s*+\Z  # a credential file, typed with blanks
    | (^|AGENT_MEMORY_) [ \t"']* credential [ "']* = [ "']* [\w{]  # a bare key needs no prefix
    | accessKeySecret\\?" \s*:\s* \\?"\w""",
    re.VERBOSE | re.MULTILINE | re.IGNORECASE,
)


def keys_in(content: bytes) -> set[str]:
    """Less placeholders, such as YOUR_KEY_HERE, and the vendors' samples."""
    found = (b"".join(key.groups(b"")).decode(errors="replace") for key in _KEY.finditer(content))
    words = ("".join(key.split()) for key in found if "EXAMPLE" not in key)
    return {key for key in words if re.search(r"\d|[a-z][A-Z].*[a-z][A-Z]", key)}


def is_key_file(content: bytes) -> bool:
    """For a file that is no note, where a hint is enough."""
    return bool(_KEY_FILE.search(content) or keys_in(content))
