"""Random Markdown notes, and edits of them that know what they mean.

Every line has an identity and the identity of what it stands under, so a merge can be judged
without comparing texts. Nothing here uses the code that it judges.
"""

from dataclasses import dataclass, replace

COMMONPLACE = ["done", "todo", "blocked", "ask first"]


@dataclass(frozen=True)
class Node:
    id: str
    kind: str  # section, subsection, item, detail, paragraph or code
    text: str
    parent: str | None
    placed_by: str = "base"


class Note:
    def __init__(self, rng, author, nodes=(), airy=False):
        self.rng, self.author, self.nodes, self.airy = rng, author, list(nodes), airy
        self.edits = []
        self._words = 0

    @classmethod
    def random(cls, rng):
        note = cls(rng, "base", airy=rng.random() < 0.5)
        for _ in range(rng.randint(1, 4)):
            note.add_section()
        for _ in range(rng.randint(0, 8)):
            rng.choice([*[note.add_item] * 4, note.add_detail, note.add_block, note.add_section])()
        return note

    def edited(self, author):
        note = Note(self.rng, author, self.nodes, self.airy)
        while note.nodes == self.nodes:
            for name in self.rng.choices(list(EDITS), EDITS.values(), k=self.rng.randint(1, 3)):
                getattr(note, name)()
                note.edits.append(name)
        return note

    def children(self, parent):
        return [node for node in self.nodes if node.parent == parent]

    def walk(self, parent=None):
        for node in self.children(parent):
            yield node
            yield from self.walk(node.id)

    def text(self):
        lines, previous = [], None
        for node in self.walk():
            in_list = node.kind in ("item", "detail") and previous in ("item", "detail")
            tight = node.kind == "item" and previous in ("section", "subsection") and not self.airy
            lines += [node.text] if in_list or tight or not lines else ["", node.text]
            previous = node.kind
        return "".join(line + "\n" for line in lines).encode()

    def add_item(self):
        if section := self._any("section", "subsection"):
            self._insert(self._new("item", section.id))

    def add_detail(self):
        if item := self._any("item"):
            self._insert(self._new("detail", item.id))

    def add_block(self):
        if section := self._any("section", "subsection"):
            self._insert(self._new(self.rng.choice(["paragraph", "code"]), section.id))

    def add_section(self):
        above = self._any("section") if self.rng.random() < 0.25 else None
        section = self._new("subsection", above.id) if above else self._new("section", None)
        self._insert(section)
        for _ in range(self.rng.randint(1, 3)):
            self._insert(self._new("item", section.id))

    def reword_line(self):
        self._reword(self._any("item", "detail", "paragraph", "code"))

    def rename_heading(self):
        self._reword(self._any("section", "subsection"))

    def delete_line(self):
        self._delete(self._any("item", "detail", "paragraph", "code"))

    def delete_section(self):
        self._delete(self._any("section", "subsection"))

    def remove_heading(self):
        """The heading goes, and its lines join the section above."""
        headings = [node for node in self.walk() if node.kind.endswith("section")]
        if len(headings) > 1:
            at = self.rng.randrange(1, len(headings))
            below = self.children(headings[at].id)
            if all(node.kind != "subsection" for node in below):
                self.nodes = [node for node in self.nodes if node not in (headings[at], *below)]
                for node in below:
                    self._insert(replace(node, parent=headings[at - 1].id), at_the_end=True)

    def move_item(self):
        if item := self._any("item"):
            self._move(item, self._any("section", "subsection").id)

    def move_section(self):
        if section := self._any("section"):
            self._move(section, None)

    def _any(self, *kinds):
        nodes = [node for node in self.nodes if node.kind in kinds]
        return self.rng.choice(nodes) if nodes else None

    def _new(self, kind, parent):
        self._words += 1
        words = name = f"{self.author} {self._words}"
        if kind in ("item", "detail") and self.rng.random() < 0.15:
            words = self.rng.choice(COMMONPLACE)
        return Node(name, kind, FORMS[kind].format(words), parent, self.author)

    def _insert(self, node, at_the_end=False):
        """Among its siblings, and most often last. Subsections follow their section's own lines."""
        siblings = self.children(node.parent)
        own = [sibling for sibling in siblings if sibling.kind != "subsection"]
        first, last = (len(own), len(siblings)) if node.kind == "subsection" else (0, len(own))
        at = last if at_the_end or self.rng.random() < 0.5 else self.rng.randint(first, last)
        before = self.nodes.index(siblings[at]) if at < len(siblings) else len(self.nodes)
        self.nodes.insert(before, node)

    def _reword(self, node):
        if node:
            text = self._new(node.kind, None).text
            self.nodes[self.nodes.index(node)] = replace(node, text=text)

    def _delete(self, node):
        if node:
            gone = {node, *self.walk(node.id)}
            self.nodes = [node for node in self.nodes if node not in gone]

    def _move(self, node, parent):
        self.nodes.remove(node)
        self._insert(replace(node, parent=parent, placed_by=self.author))


FORMS = {
    "section": "## Topic {}",
    "subsection": "### Part {}",
    "item": "- {}",
    "detail": "  - {}",
    "paragraph": "About {}.",
    "code": "```sh\n# run {}\n```",
}
EDITS = {
    "add_item": 36,
    "add_detail": 7,
    "add_block": 6,
    "add_section": 11,
    "reword_line": 14,
    "rename_heading": 5,
    "delete_line": 9,
    "delete_section": 3,
    "remove_heading": 3,
    "move_item": 4,
    "move_section": 2,
}
