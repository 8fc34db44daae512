"""Reads and changes node states in slurmctld, through sinfo and scontrol."""

from __future__ import annotations

import os
import subprocess
from typing import NamedTuple

from netmon.base.errors import NetmonError

REASON_PREFIX = "netmon:"
_MAX_REASON_CHARS = 200
_TIMEOUT_SECONDS = 5.0
_PATH = "/usr/local/bin:/usr/bin:/bin:/opt/slurm/bin"  # Slurm runs its hooks without a PATH.


class SlurmError(NetmonError):
    """A Slurm command failed."""


class NodeState(NamedTuple):
    state: str  # A final mark may add detail, such as `drained@` before a reboot.
    reason: str

    @property
    def is_ours(self) -> bool:
        return self.state.startswith("drain") and self.reason.startswith(REASON_PREFIX)

    @property
    def is_out_of_service(self) -> bool:
        return self.state.startswith(("drain", "down", "fail", "inval", "reboot"))


def _run(*command: str) -> str:
    environment = {"PATH": _PATH} | {name: value for name, value in os.environ.items() if not name.startswith("SINFO_")}
    try:
        done = subprocess.run(
            command, env=environment, capture_output=True, text=True, errors="replace", timeout=_TIMEOUT_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SlurmError(f"cannot run {command[0]}: {error}") from None
    if done.returncode:
        raise SlurmError(f"{command[0]} failed: {(done.stderr or done.stdout).strip()[:300]}")
    return done.stdout


def _nodes(selection: str) -> dict[str, NodeState]:
    # gpu03|drained|netmon: mlx5_4/1 is down (DOWN, Polling)
    lines = _run("sinfo", "--all", "--noheader", "--Node", "--format=%N|%T|%E", selection).splitlines()
    rows = (line.split("|", 2) for line in lines)
    return {row[0]: NodeState(row[1], row[2]) for row in rows if len(row) == 3}


def state_of(node: str) -> NodeState:
    if state := _nodes(f"--nodes={node}").get(node):
        return state
    raise SlurmError(f"sinfo knows no node {node}")


def drained_by_netmon() -> list[str]:
    return [name for name, state in _nodes("--states=drain").items() if state.is_ours]


def reason_for(summary: str) -> str:
    return f"{REASON_PREFIX} {summary}".replace('"', "'")[:_MAX_REASON_CHARS].strip()


def drain(node: str, reason: str) -> None:
    _run("scontrol", "update", f"NodeName={node}", "State=DRAIN", f"Reason={reason}")


def undrain(node: str) -> None:
    # RESUME would also bring back a node that is down.
    _run("scontrol", "update", f"NodeName={node}", "State=UNDRAIN")
