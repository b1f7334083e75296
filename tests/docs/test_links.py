"""Every relative link and anchor in the Markdown files resolves, as it would on GitHub."""

import re
from collections import Counter
from functools import cache
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from tests.support.paths import DOCS, ROOT

PAGES = sorted([*ROOT.glob("*.md"), *DOCS.rglob("*.md"), *(ROOT / "deploy").rglob("*.md")])


@cache
def parse(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def links(page):
    for block in parse(page):
        for token in [block, *(block.children or ())]:
            if token.type == "link_open":
                yield token.attrs["href"]
            elif token.type == "image":
                yield token.attrs["src"]
            elif token.type in ("html_block", "html_inline"):
                yield from re.findall(r'(?:href|src)="([^"]*)"', token.content)


def anchors(page):
    """A repeated heading gets -1, -2 and so on."""
    seen = Counter()
    tokens = parse(page)
    for position, token in enumerate(tokens):
        if token.type == "heading_open":
            title = "".join(part.content for part in tokens[position + 1].children)
            anchor = re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")
            yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
            seen[anchor] += 1


def resolves(page, link):
    parts = urlsplit(link)
    if parts.scheme:
        return True
    target = (page.parent / unquote(parts.path)).resolve() if parts.path else page
    if not target.is_relative_to(ROOT) or not target.exists():
        return False
    return not parts.fragment or unquote(parts.fragment) in anchors(target)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve(page):
    assert [link for link in links(page) if not resolves(page, link)] == []


def test_the_readme_links_to_every_page():
    readme = ROOT / "README.md"
    linked = {ROOT / urlsplit(link).path for link in links(readme)}
    assert set(PAGES) - linked == {readme}
