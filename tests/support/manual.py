"""The README and the docs, parsed."""

from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
GUIDES = sorted(ROOT.glob("docs/guides/*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), *GUIDES, *sorted(ROOT.glob("docs/*.md"))]


@cache
def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def inline(page, *types):
    return [c for token in tokens(page) for c in token.children or () if c.type in types]


def blocks(page, *languages):
    """Each block's place and text. An indented block has the language ""."""
    return [
        (f"{page.name}:{token.map[0] + 1}", token.content)
        for token in tokens(page)
        if token.type in ("fence", "code_block") and token.info in languages
    ]


def shell_lines(page):
    texts = (text.replace("\\\n", " ") for _, text in blocks(page, "sh", ""))
    return [line.strip().removeprefix("$ ") for text in texts for line in text.splitlines()]
