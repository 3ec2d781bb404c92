"""The texts that a plan moves between, and what they say about lines that changed files. No I/O."""

from agent_memory_fuse.merge.line_diff import common_lines, stretches_between
from agent_memory_fuse.merge.lines import bare, split, words

# A line by its words, so that it is the same with another bullet or indentation.
Said = tuple[str, ...]


class Texts(dict[str | None, bytes]):
    """By hash. One that isn't here counts as empty."""

    def only_in(self, digest: str | None, other: str | None) -> set[Said]:
        if digest == other:
            return set()
        ours, theirs = ({*map(words, split(self.get(key, b"")))} for key in (digest, other))
        return ours - theirs - {()}

    def changed_lines(self, old: str | None, new: str | None) -> list[str]:
        """Each begins with `-` or `+`."""
        before, after = (list(map(bare, split(self.get(key, b"")))) for key in (old, new))
        pairs = common_lines(before, after, approximate=True)
        return [
            mark + line.decode(errors="replace")
            for removed, added in stretches_between(pairs, len(before), len(after))
            for mark, lines in (("-", before[removed]), ("+", after[added]))
            for line in lines
        ]
