"""Reads README.md and docs/*.md: their fenced blocks, anchors and links."""

import re
import textwrap
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).parents[2]

_FENCE = re.compile(r"\s*(`{3,}(?!.*`)|~{3,})\s*(\S*)")
_HEADING = re.compile(r"#{1,6} +(.*)")
_CODE = re.compile(r"`[^`\n]*`")
_LINK = re.compile(r"\]\(([^)\s]+)[^)]*\)|^\[[^\]]+\]: +(\S+)", re.M)


@dataclass(frozen=True)
class Block:
    page: str
    anchor: str
    line: int
    """That of its first line, after the fence."""
    language: str
    text: str

    @property
    def section(self):
        return f"{self.page}#{self.anchor}"

    def __str__(self):
        return f"{self.page}:{self.line}"


@dataclass
class Page:
    name: str
    blocks: list[Block] = field(default_factory=list)
    anchors: set[str] = field(default_factory=set)
    links: list[str] = field(default_factory=list)


def _slug(heading):
    """As GitHub makes it."""
    words = re.sub(r"\]\([^)]*\)", "", heading).strip().lower()
    return re.sub(r"[^\w\- ]", "", words).replace(" ", "-")


def parse(name, text):
    page, prose, slugs, anchor = Page(name), [], Counter(), ""
    lines = enumerate(text.splitlines(keepends=True), 1)
    for number, line in lines:
        if fence := _FENCE.match(line):
            body = []
            for _, inner in lines:
                if inner.strip().startswith(fence[1]) and not inner.strip().strip(fence[1][0]):
                    break
                body.append(inner)
            else:
                raise ValueError(f"{name}:{number}: the block is never closed")
            code = textwrap.dedent("".join(body))
            page.blocks.append(Block(name, anchor, number + 1, fence[2], code))
            continue
        if heading := _HEADING.match(line):
            slug = _slug(heading[1])
            anchor = f"{slug}-{slugs[slug]}" if slugs[slug] else slug
            slugs[slug] += 1
            page.anchors.add(anchor)
        prose.append(_CODE.sub("", line))
    page.links = [inline or defined for inline, defined in _LINK.findall("".join(prose))]
    return page


PAGES = {
    name: parse(name, (ROOT / name).read_text(encoding="utf-8"))
    for name in ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]
}
BLOCKS = [block for page in PAGES.values() for block in page.blocks]


def blocks(language):
    return [block for block in BLOCKS if block.language == language]


def block_in(section, language):
    (found,) = (block for block in blocks(language) if block.section == section)
    return found
