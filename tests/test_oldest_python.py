"""The checkers know Python 3.10's syntax and library, but not its regular expressions."""

import ast
import re

from tests.needs import ROOT

# Possessive repeats and atomic groups came with Python 3.11.
TOO_NEW = re.compile(r"(?:\\[dDsSwW]|(?<!\\)[\]).])(?:[*+?]|\{\d*,?\d*\})\+|\(\?>")


def too_new(source):
    if not TOO_NEW.search(source):
        return []
    texts = [node.value for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Constant)]
    return [text for text in texts if isinstance(text, str) and TOO_NEW.search(text)]


def test_no_pattern_needs_python_3_11():
    files = [file for folder in ("netmon", "agents") for file in (ROOT / folder).rglob("*.py")]
    assert {file.name: found for file in files if (found := too_new(file.read_text(encoding="utf-8")))} == {}
