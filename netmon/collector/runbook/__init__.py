"""The runbook as a web page. runbook.md here is a link to docs/runbook.md, which puts that text in the wheel."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from html import escape
from importlib.resources import files

from markdown_it import MarkdownIt
from markdown_it.token import Token


@functools.cache
def page() -> str:
    folder = files(__name__)
    frame, text = ((folder / name).read_text(encoding="utf-8") for name in ("frame.html", "runbook.md"))
    return frame.replace("<!-- runbook -->", render(text))


def render(text: str) -> str:
    """Returns HTML with an anchor for each heading, as GitHub makes them. Each finding kind and alert has a heading."""
    parser = MarkdownIt("commonmark", {"html": False}).enable("table")
    tokens = parser.parse(text)
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            token.attrSet("id", re.sub(r"[^\w -]", "", tokens[index + 1].content.lower()).replace(" ", "-"))
        _unlink_other_pages(token.children or [])
    body: str = parser.renderer.render(tokens, parser.options, {})
    return body


def _unlink_other_pages(inline: Sequence[Token]) -> None:
    """The collector does not serve the manual's other pages, so a link to one becomes the name of its file."""
    for index, opening in enumerate(inline):
        if opening.type == "link_open" and (found := re.match(r"[\w/.-]+\.md\b", str(opening.attrs["href"]))):
            closing = next(token for token in inline[index:] if token.type == "link_close")
            opening.type = closing.type = "html_inline"
            opening.content, closing.content = "", f" <small>(docs/{escape(found[0])})</small>"
