"""Loads the examples in docs/development.md, so that the tests run the code that the page shows."""

import re
import shutil
import sys
from pathlib import Path
from types import ModuleType

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/development.md"


def example(text):
    """Returns the one example that holds this text."""
    [code] = [code for code in re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL) if text in code]
    return code


def example_module(name, monkeypatch):
    """Returns the example that defines `name` as a module, which can be imported until the test ends."""
    module = ModuleType(f"example_{name.lower()}")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    exec(example(name), module.__dict__)
    return module


def copy_package(folder):
    """Returns a copy of the package to edit. The tables are read on import, so a new row needs a new process."""
    return shutil.copytree(ROOT / "netmon", folder / "netmon")


def add_row(path, table, row):
    """Makes `row` the last line of a table in a source file."""
    whole = re.search(rf"^{table}\b.*?^(?=[)}}]$)", text := path.read_text(), re.DOTALL | re.MULTILINE)
    path.write_text(f"{text[: whole.end()]}    {row.strip()}\n{text[whole.end() :]}")
