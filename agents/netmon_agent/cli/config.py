"""Loads the agent's settings file, and applies the command-line flags to it."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from msgspec.structs import replace

from netmon.base import settings as settings_file
from netmon.base.errors import InputError
from netmon_agent.settings import MAX_INTERVAL_SECONDS, MIN_INTERVAL_SECONDS, AgentSettings

DEFAULT_CONFIG = Path("/etc/netmon/agent.toml")
DEFAULT_SYSFS_ROOT = Path("/sys")


def load_settings(
    config: Path | None,
    *,
    node: str | None = None,
    interval_seconds: float | None = None,
    probe_interface: str | None = None,
    probe_python: str | None = None,
) -> AgentSettings:
    """Returns the settings from the file. Each flag that was given overrides its setting."""
    if config is None and DEFAULT_CONFIG.exists():
        config = DEFAULT_CONFIG
    if interval_seconds is not None and not MIN_INTERVAL_SECONDS <= interval_seconds <= MAX_INTERVAL_SECONDS:
        raise InputError(f"--interval must be from {MIN_INTERVAL_SECONDS:g} to {MAX_INTERVAL_SECONDS:g} seconds")
    if node == "":
        raise InputError("--node is empty")
    settings = settings_file.load(AgentSettings, config)
    probe = replace(settings.probe, **_given(interface=probe_interface, python=probe_python))
    return replace(settings, probe=probe, **_given(node=node, interval_seconds=interval_seconds))


def _given(**flags: object) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}
