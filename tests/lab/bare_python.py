"""A Python that has PyTorch and cannot import netmon, as a job's own Python does."""

import importlib.util
import venv
from pathlib import Path


def bare_python(folder):
    """Returns the program. Do not run it in the checkout, from where netmon could be imported."""
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/python*/site-packages")
    for package in Path(importlib.util.find_spec("torch").origin).parents[1].iterdir():
        if "netmon" not in package.name and package.suffix != ".pth":
            (packages / package.name).symlink_to(package)
    return folder / "bin/python"
