"""Loads netmon's trace hook when PyTorch is imported. Every Python of the job runs this, so it imports little."""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any

_C10D = "torch.distributed.distributed_c10d"
_FOLDER = os.path.dirname(os.path.abspath(__file__))


def _attach(c10d: ModuleType) -> None:
    try:
        # It is loaded by its path, because the job may have changed sys.path.
        hook = type(sys)("netmon_rank")
        SourceFileLoader(hook.__name__, os.path.join(_FOLDER, "netmon_rank.py")).exec_module(hook)
        hook.attach(c10d)
    except Exception as error:  # noqa: BLE001  The job must run all the same.
        if sys.stderr:
            print(f"netmon: this process is not traced: {error}", file=sys.stderr)


class NetmonFinder:
    """Finds nothing itself. It makes the real loader of PyTorch's process groups call `_attach` afterwards."""

    def __init__(self) -> None:
        self._is_asking = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != _C10D or self._is_asking:
            return None
        self._is_asking = True
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self._is_asking = False
        loader: Any = spec and spec.loader
        if hasattr(loader, "exec_module") and hasattr(loader, "__dict__"):
            execute = loader.exec_module

            def execute_and_attach(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == _C10D:
                    _attach(module)

            loader.exec_module = execute_and_attach
        return spec


def _run_the_hidden_sitecustomize() -> None:
    """Python runs only the first sitecustomize on its path, so this runs the next."""
    folders = [os.path.abspath(folder) for folder in sys.path]
    later = folders[folders.index(_FOLDER) :] if _FOLDER in folders else []
    spec = PathFinder.find_spec("sitecustomize", [folder for folder in later if folder != _FOLDER])
    if spec and spec.loader:
        from importlib.util import module_from_spec

        sys.modules["sitecustomize"] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    # A prolog and `netmon-agent trace` may each have put a copy on the path.
    if not any(type(finder).__name__ == "NetmonFinder" for finder in sys.meta_path):
        sys.meta_path.insert(0, NetmonFinder())
    _run_the_hidden_sitecustomize()
