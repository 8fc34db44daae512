"""Text as people save it, and names as a terminal may show them."""

from __future__ import annotations

import codecs
import re

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def sniff_encoding(head: bytes) -> str:
    """PowerShell saves UTF-16, and Notepad adds a byte order mark to UTF-8."""
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    sample = head[:200]
    if sample.count(0) > len(sample) // 3:
        return "utf-16-le" if sample[1::2].count(0) > sample[::2].count(0) else "utf-16-be"
    return "utf-8-sig"


def decode(data: bytes) -> str:
    text = data.decode(sniff_encoding(data), errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ")


def printable(text: str) -> str:
    """Names come from nodes and switches, and must not steer the terminal."""
    return _CONTROL.sub("?", text)
