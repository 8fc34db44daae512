"""Fills each page's generated blocks, and keeps the prose around them."""

from __future__ import annotations

import re

from docs.generator import api, metrics, settings
from docs.generator.common import ROOT

_BLOCK = re.compile(r"(<!-- make docs: (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)


def fill(page: str, blocks: dict[str, str]) -> str:
    found = [block[2] for block in _BLOCK.finditer(page)]
    if sorted(found) != sorted(blocks):
        raise ValueError(f"the page should have one block for each of {sorted(blocks)}, but has {sorted(found)}")
    return _BLOCK.sub(lambda block: f"{block[1]}\n{blocks[block[2]]}\n\n{block[3]}", page)


def pages() -> dict[str, str]:
    modules = {"docs/settings.md": settings, "docs/api.md": api, "docs/metrics.md": metrics}
    return {name: fill((ROOT / name).read_text(encoding="utf-8"), own.blocks()) for name, own in modules.items()}


if __name__ == "__main__":
    for name, text in pages().items():
        (ROOT / name).write_text(text, encoding="utf-8")
