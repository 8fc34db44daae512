"""Starts `netmon-agent run` without typer, which with pydantic would hold 14 MB on every node for good.

This takes only a command line that is in order. Help and usage errors stay with run.py, which has the same options.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from netmon.terminal import process
from netmon_agent.cli.config import DEFAULT_SYSFS_ROOT, load_settings


class Flags(NamedTuple):
    collector: str
    node: str | None
    interval: float | None
    sysfs_root: Path
    probe_interface: str | None
    probe_python: str | None
    config: Path | None


_FIELDS = {f"--{field.replace('_', '-')}": field for field in Flags._fields}
_VARIABLES = {"collector": "NETMON_COLLECTOR", "config": "NETMON_AGENT_CONFIG"}


def parse(arguments: Sequence[str]) -> Flags | None:
    """None for another command, and for whatever typer has to explain."""
    words = iter(arguments)
    if next(words, None) != "run":
        return None
    given = {field: os.environ[variable] for field, variable in _VARIABLES.items() if os.environ.get(variable)}
    try:
        for word in words:
            option, equals, value = word.partition("=")
            given[_FIELDS[option]] = value if equals else next(words)
        flags = Flags(
            collector=given.get("collector", process.DEFAULT_COLLECTOR),
            node=given.get("node"),
            interval=float(given["interval"]) if "interval" in given else None,
            sysfs_root=Path(given.get("sysfs_root", DEFAULT_SYSFS_ROOT)),
            probe_interface=given.get("probe_interface"),
            probe_python=given.get("probe_python"),
            config=Path(given["config"]) if "config" in given else None,
        )
    except (KeyError, StopIteration, ValueError):
        return None
    return flags if os.access(flags.sysfs_root, os.R_OK) and flags.sysfs_root.is_dir() else None


def start(flags: Flags) -> None:
    from netmon_agent.daemon import run_until_signalled

    settings = load_settings(
        flags.config,
        node=flags.node,
        interval_seconds=flags.interval,
        probe_interface=flags.probe_interface,
        probe_python=flags.probe_python,
    )
    process.log_to_stderr()
    run_until_signalled(settings, flags.sysfs_root, flags.collector)
