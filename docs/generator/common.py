"""What the pages share: Markdown tables, and the comments that describe a struct's fields.

A description is a comment and not `Meta(description=...)`, so that it costs the agent neither time nor memory.
"""

from __future__ import annotations

import ast
import functools
import inspect
import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    head, *body = ("| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in (headings, *rows))
    return "\n".join([head, "|---" * len(headings) + "|", *body])


def as_code(names: Iterable[object]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def comments(struct: type) -> dict[str, str]:
    """Returns the comment above or after each field that the class itself declares."""
    lines, classes = _parse(inspect.getfile(struct))
    found = {}
    for node in classes[struct.__name__].body:
        if isinstance(node, ast.AnnAssign) and node.end_lineno:
            above = itertools.takewhile(lambda line: line.lstrip().startswith(b"#"), lines[node.lineno - 2 :: -1])
            parts = [*reversed(list(above)), lines[node.end_lineno - 1][node.end_col_offset :]]
            found[ast.unparse(node.target)] = " ".join(part.decode().lstrip(" #") for part in parts).strip()
    return found


@functools.cache
def _parse(path: str) -> tuple[list[bytes], dict[str, ast.ClassDef]]:
    source = Path(path).read_bytes()  # A node's column counts bytes.
    return source.splitlines(), {node.name: node for node in ast.parse(source).body if isinstance(node, ast.ClassDef)}
