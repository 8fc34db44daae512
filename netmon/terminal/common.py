"""Output and exit codes that `netmon` and `netmon-agent` share. rich is loaded only when it is needed."""

from __future__ import annotations

import logging
import sys

import msgspec

from netmon.base.text import printable
from netmon.model.health import Health
from netmon.model.scaling import Scaling

USAGE_EXIT = 2
UNKNOWN_EXIT = 3


def status_exit(status: str) -> int:
    """Returns the exit status for a health status. One that only a newer collector knows means "could not tell"."""
    return {"healthy": 0, "degraded": 1, "critical": 2}.get(status, UNKNOWN_EXIT)


def verdict_exit(verdict: str, strict: bool) -> int:
    """Returns the exit status for a scaling verdict. With `strict`, one that only a newer collector knows fails too."""
    return {"healthy": 0, "undetermined": UNKNOWN_EXIT}.get(verdict, 1) if strict else 0


def note(message: str) -> None:
    """Prints a line on standard error, because standard output is kept for the result."""
    print(printable(message), file=sys.stderr, flush=True)


def log_to_stderr() -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("httpx").setLevel(logging.WARNING)


def print_json(document: object) -> None:
    print(msgspec.json.format(msgspec.json.encode(document)).decode(), flush=True)


def show_health(health: Health, as_json: bool) -> None:
    if as_json:
        print_json(health)
    else:
        from netmon.terminal.render import print_health

        print_health(health)


def show_qualification(health: Health, as_json: bool) -> None:
    """Prints the health of an allocation, followed by the Slurm option that excludes its bad nodes."""
    show_health(health, as_json)
    if health.exclude and not as_json:
        print(f"\n--exclude={health.exclude}")


def show_scaling(result: Scaling, as_json: bool) -> None:
    if as_json:
        print_json(result)
    else:
        from netmon.terminal.render import print_scaling

        print_scaling(result)
