"""Drains or resumes a Slurm node according to its check. Any failure here leaves the node's state unchanged."""

from __future__ import annotations

import os
import random
import time
from pathlib import Path

from msgspec.structs import replace

from netmon.base import settings as settings_file
from netmon.base.errors import InputError
from netmon.engine.fitness import full_counter_in, is_unfit, may_return
from netmon.model.check import NodeHealth
from netmon.model.health import headline
from netmon.terminal.common import note
from netmon_agent.check.formats import short_summary
from netmon_agent.check.memory import state_path
from netmon_agent.check.node import Request, check_node
from netmon_agent.check.outcomes import lacks_a_baseline
from netmon_agent.check.slurm import controller, silences, trust
from netmon_agent.check.slurm.settings import SlurmSettings
from netmon_agent.settings import AgentSettings

UNFIT = "netmon-verdict: unfit"  # The Prolog fails only on this output.
_SPREAD_SECONDS = 1.0


def run(moment: str, config: Path, config_is_required: bool, sysfs_root: Path, deep: bool) -> bool:
    """Checks the node, and drains or resumes it. Returns True if no job should start on it."""
    node = os.environ.get("SLURMD_NODENAME")
    if not node:
        raise InputError("SLURMD_NODENAME is not set: slurmd sets it, and by hand it names this node")
    trust.require_trusted(config)
    path = config if config_is_required or config.exists() else None
    settings = settings_file.load(AgentSettings, path)
    settings = replace(settings, node=settings.node or node)
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)  # It lists only the job's GPUs, but the verdict is for the whole node.
    os.environ.update(trust.read_environment(config.with_name("hook.env")))
    memory = state_path(settings, sysfs_root)
    trust.require_trusted(memory)
    collector_url = os.environ.get("NETMON_COLLECTOR")
    health = check_node(Request(settings, sysfs_root, path, collector_url, deep))
    if health.status != "healthy":
        note(f"{node} is {health.status}: {health.summary}")
    clean_since = memory.with_suffix(".clean")
    if not _is_clean(health):
        clean_since.unlink(missing_ok=True)
    # This is the only case in which a healthy node queries slurmctld.
    elif moment == "health" and settings.slurm.resume:
        _resume(node, health, clean_since, settings.slurm)
    faults = [finding for finding in health.findings if finding.is_serious]
    if health.status == "critical" and collector_url and settings.slurm.honour_silences:
        faults = silences.unsilenced(collector_url, health.node, faults)
    # The Prolog must pass under a silence too, because Slurm itself drains a node whose Prolog fails.
    if not is_unfit(faults):
        return False
    summary = short_summary(replace(health, summary=headline(faults)))
    return _drain(node, controller.reason_for(summary), settings.slurm)


def _is_clean(health: NodeHealth) -> bool:
    """True if the node may return to service. A check that had no earlier one could not count errors."""
    warnings = (check.name for check in health.checks if check.result == "warning")
    return may_return(health.status, warnings) and not lacks_a_baseline(health)


def _drain(node: str, reason: str, settings: SlurmSettings) -> bool:
    if settings.dry_run:
        note(f"dry run: would drain {node} ({reason})")
        return False
    # The delay spreads out the calls, because one dead switch fails many nodes in the same second.
    time.sleep(random.uniform(0, _SPREAD_SECONDS))
    state = controller.state_of(node)
    if state.is_out_of_service:  # The existing reason is kept, whoever set it.
        return True
    over_cap = f"not draining {node}: slurm.max_drained_nodes is {settings.max_drained_nodes}"
    if len(controller.drained_by_netmon()) >= settings.max_drained_nodes:
        note(over_cap)
        return False
    controller.drain(node, reason)
    # Other nodes may have counted at the same moment. The last to drain sees them all, so counting again keeps to the
    # limit.
    if len(controller.drained_by_netmon()) > settings.max_drained_nodes and controller.state_of(node).is_ours:
        controller.undrain(node)
        note(over_cap)
        return False
    note(f"drained {node} ({reason})")
    return True


def _resume(node: str, health: NodeHealth, clean_since: Path, settings: SlurmSettings) -> None:
    state = controller.state_of(node)
    if not (state.is_ours and state.state in ("drained", "draining")):
        clean_since.unlink(missing_ok=True)
        return
    full = (name for f in health.findings if f.kind == "counter_saturated" for name in f.evidence.get("counters", ()))
    if counter := full_counter_in(state.reason, full):
        note(f"not resuming {node}: {counter} is full, so its repair cannot be seen until the counter is cleared")
        clean_since.unlink(missing_ok=True)
        return
    try:
        if not clean_since.exists():
            clean_since.touch()
        clean_seconds = time.time() - clean_since.stat().st_mtime
    except OSError as error:
        raise InputError(f"cannot time the stable period in {clean_since}: {error.strerror}") from None
    if clean_seconds < settings.resume_seconds:
        note(f"{node} has been healthy for {clean_seconds:.0f} of {settings.resume_seconds:g} s")
    elif settings.dry_run:
        note(f"dry run: would resume {node}")
    else:
        controller.undrain(node)
        clean_since.unlink(missing_ok=True)
        note(f"resumed {node}")
