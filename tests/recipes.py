"""Loads the examples in docs/extending.md, so that the tests run the code that the page shows."""

import re
import sys
from pathlib import Path
from types import ModuleType

PAGE = Path(__file__).parents[1] / "docs/extending.md"


def example_module(name, monkeypatch):
    """Returns the example that defines `name` as a module, which can be imported until the test ends."""
    [code] = [code for code in re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL) if name in code]
    module = ModuleType(f"example_{name.lower()}")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    exec(code, module.__dict__)
    return module
