"""From text to what FTS5 indexes, and from a question to what it looks for."""

import re
import unicodedata
from itertools import groupby, pairwise

from agent_memory_fuse.model.errors import ConfigError

TOKENIZER = "porter unicode61 remove_diacritics 2 categories 'L* N* M*'"
LONGEST_QUERY = 1000

# Thai, Lao, Burmese, Khmer, Japanese, Chinese and Korean, where no space need end a word.
_UNSPACED = re.compile(
    "([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u30ff\u3400-\u9fff"
    "\uac00-\ud7af\U00020000-\U0003ffff]+)"
)
_VARIATION_SELECTOR = re.compile("[\ufe00-\ufe0f\U000e0100-\U000e01ef]")
_STOP_WORDS = """
    a about am an and any are as at be been but by can could d did do does for from had has have he
    her him his how i if in into is it its ll m me my of on or our re s she should so t than that
    the their them then there these they this those to ve was we were what when where which who whom
    why with would you your
"""
_IS_STOP_WORD = frozenset(_STOP_WORDS.split()).__contains__


def indexed(text: str) -> str:
    """Each character of an unspaced script becomes a word."""
    return _UNSPACED.sub(lambda run: f" {' '.join(run[0])} ", _folded(text))


def expression(query: str) -> str:
    """Matches any of the query's words, which are quoted, so that none is syntax."""
    if len(query) > LONGEST_QUERY:
        raise ConfigError(f"a query may have {LONGEST_QUERY} characters, and this has {len(query)}")
    terms: list[str] = []
    for word in ("".join(run) for is_word, run in groupby(_folded(query), _is_in_word) if is_word):
        for part in filter(None, _UNSPACED.split(word)):
            # Neighbours are likely to be a word, so a text that has them together ranks higher.
            terms += [*part, *map(" ".join, pairwise(part))] if _UNSPACED.match(part) else [part]
    telling = [term for term in terms if not _IS_STOP_WORD(term)]
    return " OR ".join(f'"{term}"' for term in dict.fromkeys(telling or terms))


def _folded(text: str) -> str:
    return _VARIATION_SELECTOR.sub("", unicodedata.normalize("NFKC", text).casefold())


def _is_in_word(character: str) -> bool:
    return unicodedata.category(character)[0] in "LNM"
