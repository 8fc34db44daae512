"""The scripts under agents/, installed as an operator would."""

import re
import sys

from tests.needs import ROOT

AGENTS = ROOT / "agents"


def executable(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def install(name, folder, **variables):
    """Sets the variables at the script's top. Programs in folder/bin come first, and `logger` writes to a file."""
    executable(folder / "bin/logger", f'#!/bin/sh\ncat "$4" >>{folder}/syslog\n')
    text = (AGENTS / name).read_text().replace("\nPATH=", f"\nPATH={folder}/bin:")
    for variable, value in {"PYTHON": sys.executable, **variables}.items():
        text, count = re.subn(rf"(?m)^{variable}=.*", f'{variable}="{value}"', text)
        assert count == 1
    return executable(folder / name.rpartition("/")[2], text)
