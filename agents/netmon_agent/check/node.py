"""Runs one check. It reads the node, again if something looks wrong, then saves its state and gives the verdict."""

from __future__ import annotations

import re
import time
from collections.abc import Container, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from netmon.base.errors import InputError, NetmonError
from netmon.base.units import count_text
from netmon.model.check import Check, NodeHealth, Outcome, Result
from netmon.model.health import Coverage, Finding, Status, headline, worst_first
from netmon.model.report import Report
from netmon_agent.check import collector, outcomes
from netmon_agent.check import memory as state
from netmon_agent.check.judgement import Judgement, window_seconds
from netmon_agent.guard import Guard
from netmon_agent.sampler import Sampler
from netmon_agent.settings import AgentSettings

# If the outcome of one of these is unknown, so is the verdict. The other checks count only where they can be made.
_ESSENTIAL = ("sources", "probe")
_MARGIN_SECONDS = 0.05
_FORGET_ADVICE = re.compile(r" If [^.]*: netmon forget .*")


@dataclass(frozen=True)
class Request:
    settings: AgentSettings
    sysfs_root: Path
    config: Path | None = None  # This file is passed on to a probe's ranks.
    collector_url: str | None = None
    deep: bool = False


def could_not_tell(node: str, why: str) -> NodeHealth:
    return NodeHealth(status="unknown", summary=why, as_of=time.time(), coverage=Coverage(), node=node)


def check_node(request: Request) -> NodeHealth:
    """Returns the verdict within the time limit. A failure of the check itself is "could not tell", never an error."""
    settings, node = request.settings.check, request.settings.node_name()
    seconds = settings.timeout_seconds + (settings.budget_seconds if request.deep else 0)
    health, _ = Guard[str, NodeHealth]().run({node: lambda: _check(request)}, seconds).get(node, (None, 0.0))
    if isinstance(health, NodeHealth):
        return health
    if health is None:
        return could_not_tell(node, f"The check did not finish in {seconds:g} s")
    return could_not_tell(node, str(health) if isinstance(health, NetmonError) else f"The check crashed: {health!r}")


def _check(request: Request) -> NodeHealth:
    settings, root = request.settings, request.sysfs_root
    if not (root / "class").is_dir():
        raise InputError(f"{root} is not a sysfs tree: it has no class/")
    path = state.state_path(settings, root)
    memory = state.load(path, settings)
    advice = collector.ask(request.collector_url, settings.node_name()) if request.collector_url else None
    # The last answer stands while the collector is away or has just restarted, or that alone would change a verdict.
    memory.peers = (advice and advice.peers) or memory.peers
    seen = _read(request, memory)
    seen.note_in(memory)
    found = [
        *outcomes.port_outcomes(seen, settings.check, state.save(path, memory)),
        *outcomes.gpu_outcomes(seen, settings.check),
        *outcomes.setup_outcomes(seen, root),
        outcomes.sources_outcome(seen, root),
    ]
    found = [_naming(path, outcome, seen.held) for outcome in found if outcome.name not in settings.check.skip]
    if advice:
        found.append(collector.outcome(advice, seen.report.node, {f.id for o in found for f in o.findings}))
        found = collector.with_causes(found, advice)
    # A node that has already failed is spared the probe.
    deep = request.deep and not any(f.severity == "critical" for outcome in found for f in outcome.findings)
    if "probe" not in settings.check.skip:
        found += _probe(request, seen.report, memory, path) if deep else []
        found += _held(memory, seen.report, settings) if not any(o.name == "probe" and o.known for o in found) else []
    return _verdict(seen.report, [outcome for outcome in found if outcome.name not in settings.check.skip])


def _read(request: Request, memory: state.Memory) -> Judgement:
    """Reads and judges the node. A fault counts only once it has lasted, so it may take a second reading."""
    settings = request.settings
    limits = settings.check.thresholds
    with Sampler(settings, request.sysfs_root) as sampler:
        report = sampler.read(everything=True)
        state.keep_comparable(memory, report, window_seconds(limits))
        memory.readings.append(report)
        seen = Judgement(memory, settings)
        if seen.is_unsettled:
            time.sleep(limits.state_seconds + _MARGIN_SECONDS)
            memory.readings.append(sampler.read(everything=True))
            seen = Judgement(memory, settings)
    return seen


def _naming(path: Path, outcome: Outcome, held: Container[str]) -> Outcome:
    """Adds the state file to the advice. Deleting it does for a check what `netmon forget` does for the collector."""

    def with_path(finding: Finding) -> Finding:
        step = _FORGET_ADVICE.sub("", finding.next_step)
        # A finding about the number of ports has no links.
        is_one_port = finding.kind in ("link_down", "link_degraded") and finding.links
        if not (is_one_port or finding.kind == "nvlink_down" or step != finding.next_step or finding.id in held):
            return finding
        return replace(finding, next_step=f"{step} If the change was meant, delete {path}.")

    return outcome._replace(findings=list(map(with_path, outcome.findings)))


def _probe(request: Request, report: Report, memory: state.Memory, path: Path) -> list[Outcome]:
    from netmon_agent.check.deep import probe_outcome

    options = ["--node", report.node, "--sysfs-root", str(request.sysfs_root)]
    options += ["--config", str(request.config)] if request.config else []
    options += ["--probe-python", python] if (python := request.settings.probe.python) else []
    outcome = probe_outcome(request.settings, report, options)
    if outcome.known:
        memory.failed_probe = next(iter(outcome.findings), None)
        state.save(path, memory)
    return [outcome]


def _held(memory: state.Memory, report: Report, settings: AgentSettings) -> list[Outcome]:
    """Returns an earlier probe's failure. A quick check cannot see what a probe found, so it must not clear it."""
    failed = memory.failed_probe
    if failed is None or (age := report.time - failed.since) > settings.check.thresholds.probe_finding_seconds:
        return []
    return [Outcome("probe", f"failed {age / 60:.0f} minutes ago", "a deep check that passes", [failed])]


def _result(outcome: Outcome) -> Result:
    worst = next((finding.severity for finding in worst_first(outcome.findings)), None)
    return worst if worst in ("warning", "critical") else "unknown" if not outcome.known else worst or "ok"


def _verdict(report: Report, found: Sequence[Outcome]) -> NodeHealth:
    findings = worst_first(finding for outcome in found for finding in outcome.findings)
    serious = [finding for finding in findings if finding.severity != "info"]
    doubts = [outcome.observed for outcome in found if outcome.name in _ESSENTIAL and not outcome.known]
    status: Status
    if serious and (serious[0].severity == "critical" or not doubts):
        status = "critical" if serious[0].severity == "critical" else "degraded"
        summary = headline(serious)
    elif doubts:
        status, summary = "unknown", f"Could not tell: {doubts[0]}"
    else:
        status = "healthy"
        summary = f"No fault found on {count_text(len(report.ports), 'RDMA port')} and "
        summary += count_text(len(report.gpus), "GPU")
    return NodeHealth(
        status=status,
        summary=summary,
        as_of=report.time,
        coverage=Coverage(nodes=1, host_ports=len(report.ports), gpus=len(report.gpus)),
        findings=findings,
        node=report.node,
        checks=[Check(name=o.name, result=_result(o), observed=o.observed, expected=o.expected) for o in found],
    )
