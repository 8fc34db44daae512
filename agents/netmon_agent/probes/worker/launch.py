"""The script that starts a worker. It loads this folder as a package, without the agent's libraries on the path."""

import importlib
import sys
import types
from pathlib import Path

if __name__ == "__main__":
    folder = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != folder]
    package = types.ModuleType("netmon_worker")
    package.__path__ = [str(folder)]
    sys.modules[package.__name__] = package
    importlib.import_module("netmon_worker.start").main(user=sys.argv[1], deadline_seconds=float(sys.argv[2]))
