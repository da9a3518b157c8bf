"""The manual's pages, parsed: headings, fenced blocks and links."""

import re
from dataclasses import dataclass
from functools import cache

from markdown_it import MarkdownIt

from tests.support.installers import ROOT

DOCS = ROOT / "docs"


@dataclass(frozen=True)
class Block:
    heading: str  # the nearest one above it
    language: str
    text: str
    line: int


class Page:
    def __init__(self, path):
        self.path, self.text = path, path.read_text()
        self.headings, self.blocks, self.links = [], [], []
        tokens = MarkdownIt().enable("table").parse(self.text)
        for before, token in zip([None, *tokens], tokens, strict=False):
            if before and before.type == "heading_open":
                self.headings.append(token.content)
            elif token.type == "fence":
                self.blocks.append(Block(self.headings[-1], token.info, token.content, token.map[0] + 1))
            for each in token.children or ():
                if each.type in ("link_open", "image"):
                    self.links.append(each.attrs.get("href") or each.attrs["src"])

    def under(self, heading, language):
        """The fenced blocks between a heading and the next."""
        assert heading in self.headings, f"{self.path.name} has no heading {heading!r}"
        return [each for each in self.blocks if (each.heading, each.language) == (heading, language)]

    @property
    def anchors(self):
        """As GitHub makes them."""
        return {re.sub(r"[^\w\- ]", "", each.lower()).replace(" ", "-") for each in self.headings}

    @property
    def words(self):
        """Examples count too. A table's rules and bars do not."""
        return sum(any(map(str.isalnum, each)) for each in self.text.split())


@cache
def page(name):
    """By its path from docs/, or an absolute one."""
    return Page((DOCS / name).resolve())


def pages_to_follow():
    return sorted([*DOCS.glob("getting-started.md"), *DOCS.glob("tasks/*.md")])


def page_tested_by(test_file):
    name = test_file.stem.removeprefix("test_").replace("_", "-")
    return next(each for each in pages_to_follow() if each.stem == name)
