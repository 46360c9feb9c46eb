"""The manual's pages, parsed as GitHub would render them."""

import functools
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

from tests.support.processes import ROOT

_MARKDOWN = MarkdownIt("commonmark").enable("table")


@dataclass(frozen=True)
class Block:
    """A fenced block. `options` are the words after its language, such as `file=train.py`."""

    place: str
    language: str
    options: dict[str, str]
    text: str
    follows_a_block: bool


@dataclass(frozen=True)
class Page:
    path: Path

    @property
    def name(self):
        return self.path.name

    @functools.cached_property
    def tokens(self):
        return _MARKDOWN.parse(self.path.read_text(encoding="utf-8"))

    def blocks(self):
        for before, token in zip(self.tokens, self.tokens[1:], strict=False):
            if token.type in ("fence", "code_block"):
                language, *words = shlex.split(token.info) or [""]
                options = dict(word.partition("=")[::2] for word in words)
                place = f"{self.name}:{token.map[0] + 1}"
                yield Block(place, language, options, token.content, before.type == "fence")

    def _inlines(self):
        return (child for token in self.tokens for child in token.children or ())

    def links(self):
        linking = (each for each in self._inlines() if each.type in ("link_open", "image"))
        return [each.attrs.get("href") or each.attrs["src"] for each in linking]

    def code_spans(self):
        return [each.content for each in self._inlines() if each.type == "code_inline"]

    def anchors(self):
        return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in self.tables()}

    def tables(self):
        """For each heading, the code spans in the first cell of each table row below it."""
        sections, rows = {}, []
        for index, token in enumerate(self.tokens):
            if token.type == "heading_open":
                rows = sections.setdefault(self.tokens[index + 1].content.replace("`", ""), [])
            elif token.type == "tr_open" and self.tokens[index + 1].type == "td_open":
                cell = self.tokens[index + 2].children
                rows += [each.content for each in cell if each.type == "code_inline"]
        return sections


README = Page(ROOT / "README.md")
MANUAL = [README, Page(ROOT / "CHANGELOG.md"), *map(Page, sorted(ROOT.glob("docs/*.md")))]


def page_named(name):
    (found,) = (page for page in MANUAL if page.name == name)
    return found
