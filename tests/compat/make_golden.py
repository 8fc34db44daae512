"""Writes the golden files that do not exist yet. README.md says how to run it."""

import tempfile
from pathlib import Path

from tests.compat.commands import observe_commands, observe_shipped_variables
from tests.compat.facts import HERE
from tests.compat.schema import observe_openapi
from tests.compat.simulator import observe_simulator
from tests.compat.tour import Tour, observe_ranks, observe_thresholds

OBSERVERS = {
    "commands": observe_commands,
    "shipped_variables": observe_shipped_variables,
    "openapi": observe_openapi,
    "simulator": observe_simulator,
    "thresholds": observe_thresholds,
    "ranks": observe_ranks,
}
OF_THE_TOUR = ("roles", "replies", "outputs", "exits", "metrics")


def main():
    with tempfile.TemporaryDirectory() as folder:
        tour = Tour(Path(tempfile.mkdtemp(dir=folder))).take()
        found = {name: getattr(tour, name) for name in OF_THE_TOUR}
        found |= {name: observe(Path(tempfile.mkdtemp(dir=folder))) for name, observe in OBSERVERS.items()}
    for name, facts in found.items():
        if not (path := HERE / f"golden/{name}.txt").exists():
            path.write_text(facts.as_text())


if __name__ == "__main__":
    main()
