"""Extracts code blocks, code spans, links and anchors from the Markdown documentation."""

import functools
import re
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


class CodeBlock(NamedTuple):
    location: str
    language: str
    text: str


@functools.cache
def _parse_page(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def find_code_blocks(*pages):
    """Return the code blocks of `pages`, or of all pages. An indented block has no language."""
    return [
        CodeBlock(f"{page.name}:{token.map[0] + 1}", token.info, token.content)
        for page in pages or PAGES
        for token in _parse_page(page)
        if token.type in ("fence", "code_block")
    ]


def find_shell_lines(page):
    texts = [block.text for block in find_code_blocks(page) if block.language == "sh"]
    return [line for line in "".join(texts).replace("\\\n", "").splitlines() if line]


def find_code_spans(page):
    """Return the inline code of `page`. In the tables of originals.md, only the last column."""
    tokens = _parse_page(page)
    return [
        child.content
        for index, token in enumerate(tokens)
        if token.type == "inline"
        and not (page.stem == "originals" and _has_next_cell(tokens, index))
        for child in token.children
        if child.type == "code_inline"
    ]


def _has_next_cell(tokens, index):
    return [token.type for token in tokens[index + 1 : index + 3]] == ["td_close", "td_open"]


def find_links(page):
    children = [child for token in _parse_page(page) for child in token.children or ()]
    targets = [child.attrGet("href") or child.attrGet("src") for child in children]
    return [target for target in targets if target and "://" not in target]


def find_anchors(page):
    """Return the heading anchors of `page`, as GitHub generates them."""
    tokens = _parse_page(page)
    titles = [
        tokens[index + 1].content
        for index, token in enumerate(tokens)
        if token.type == "heading_open"
    ]
    return [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
