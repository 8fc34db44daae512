"""Each check's observed and expected values, with the findings that belong to it."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from netmon.model.check import CheckName, NodeHealth, Outcome
from netmon.model.health import Finding
from netmon.model.kinds import KINDS
from netmon.model.report import HostPort
from netmon.rules.node import setup as node_setup
from netmon.rules.node.gpus import registration_text
from netmon.rules.node.pcie import link_text
from netmon.rules.node.xids import xid_outcome
from netmon.state.events import ERRORS, LINK_LOSSES, SEEN_DOWN, recent, total
from netmon_agent.check.judgement import Judgement
from netmon_agent.check.settings import CheckSettings
from netmon_agent.check.unseen import counts_faults, is_blind, rdma_is_hidden
from netmon_agent.sources import kernel_log, platform

_BASELINE_ID = "counters_missing:{}/baseline"


def _tally(values: Iterable[str]) -> str:
    return ", ".join(f"{count} {value}" for value, count in Counter(values).most_common())


def _of(seen: Judgement, name: CheckName) -> list[Finding]:
    return [finding for finding in seen.findings if KINDS[finding.kind].check == name]


def _outcome(seen: Judgement, name: CheckName, observed: str, expected: str, known: bool = True) -> Outcome:
    return Outcome(name, observed, expected, _of(seen, name), known)


def _compute_up(seen: Judgement) -> list[HostPort]:
    """Returns the compute ports that are up, as they were last read, with their counters."""
    compute = seen.compute
    return [port for port in seen.report.ports if port.key in compute and compute[port.key].is_up]


def port_outcomes(seen: Judgement, settings: CheckSettings, state_problem: str | None) -> Iterator[Outcome]:
    compute, up = seen.compute, _compute_up(seen)
    wanted = settings.expect_ports or sum(port.expected.in_use for port in compute.values())
    others = [port.role for port in seen.ports.values() if port.role and port.role != "compute"]
    observed = f"{len(up)} compute up" + (f", beside {_tally(others)}" if others else "")
    observed += f"; {len(seen.node.lent)} lent to a pod or a virtual machine" if seen.node.lent else ""
    yield _outcome(seen, "ports", observed, f"{wanted} compute up", not rdma_is_hidden(seen.report))
    if not (seen.ports or _of(seen, "rates") or _of(seen, "errors")):
        return
    yield _outcome(
        seen,
        "rates",
        _tally(f"at {port.rate_gbps:g} Gb/s" if port.rate_gbps else "unread" for port in up) or "none is up",
        _tally(f"at {rate:g} Gb/s" for port in up if (rate := compute[port.key].expected.rate_gbps)),
        known=bool(up) and all(port.rate_gbps for port in up),
    )
    yield _errors(seen, state_problem)


def _counted(seen: Judgement, names: Collection[str], seconds: float) -> Counter[str]:
    return total(
        e for port in seen.compute.values() for e in recent(port.events, names, port.observed_seconds, seconds)
    )


def lacks_a_baseline(health: NodeHealth) -> bool:
    """True if the check had no earlier reading, and so could not see errors or flaps."""
    return any(finding.id == _BASELINE_ID.format(health.node) for finding in health.findings)


def _errors(seen: Judgement, state_problem: str | None) -> Outcome:
    limits, report = seen.limits, seen.report
    expected = (
        f"under {limits.link_errors} errors in {limits.error_window_seconds / 60:g} min "
        f"and {limits.flaps} link downs in {limits.flap_window_seconds / 60:g} min"
    )
    findings = _of(seen, "errors")
    errors = _counted(seen, ERRORS, limits.error_window_seconds).total()
    losses = _counted(seen, LINK_LOSSES, limits.flap_window_seconds)
    downs = max(losses["link_downed"], losses[SEEN_DOWN])
    observed = f"{errors} errors and {downs} link downs; the last check was {seen.gap_seconds:.0f} s ago"
    if state_problem or not seen.gap_seconds:
        why = state_problem or "there is no earlier reading since the node started"
        findings.append(
            Finding(
                id=_BASELINE_ID.format(report.node),
                kind="counters_missing",
                severity="info",
                since=report.time,
                affected=[report.node],
                summary=f"Recent errors and flaps on {report.node} are unknown: {why}",
                next_step="Give --state-dir a folder to write in." if state_problem else "The next check will know.",
            )
        )
    counted = all(map(counts_faults, _compute_up(seen)))
    if not counted or not seen.gap_seconds:
        observed = "no earlier reading" if counted else "a port has no error counters"
    return Outcome("errors", observed, expected, findings, known=counted and seen.gap_seconds > 0)


def gpu_outcomes(seen: Judgement, settings: CheckSettings) -> Iterator[Outcome]:
    report, gpus = seen.report, seen.node.answering_gpus
    if linked := [gpu for gpu in gpus if gpu.nvlink_states is not None]:
        yield _outcome(seen, "nvlinks", _tally(f"with {gpu.nvlinks_up} up" for gpu in linked), "as many as like GPUs")
    elif gpus or _of(seen, "nvlinks"):
        yield _outcome(seen, "nvlinks", "none", "none", known=bool(gpus))
    links = [("GPU", gpu.pcie) for gpu in gpus] + [("adapter", port.port.pcie) for port in seen.compute.values()]
    read = [(name, link) for name, link in links if link]
    if links or report.gpus or _of(seen, "pcie"):
        yield _outcome(
            seen,
            "pcie",
            _tally(f"{name} {link_text(link.width, link.generation)}" for name, link in read) or "not shown",
            _tally(f"{name} {link_text(link.max_width, link.max_generation)}" for name, link in read),
            known=bool(read),
        )
    registrations = [registration_text(gpu.fabric) for gpu in gpus if gpu.fabric]
    if registrations or _of(seen, "gpu_fabric"):
        yield _outcome(seen, "gpu_fabric", _tally(registrations) or "not shown", "completed")
    reasons = [gpu.clock_event_reasons for gpu in report.gpus if gpu.clock_event_reasons is not None]
    if report.gpus or _of(seen, "clocks"):
        observed = _tally(" and ".join(own) or "at full speed" for own in reasons) or "not shown"
        yield _outcome(seen, "clocks", observed, "no slowdown for heat or a power fault", known=bool(reasons))
    if report.gpus and "xids" not in settings.skip:
        yield xid_outcome(report, kernel_log.read_xids(), settings.xid_window_seconds)


def setup_outcomes(seen: Judgement, sysfs_root: Path) -> Iterator[Outcome]:
    report = seen.report
    ports = [port.port for port in seen.compute.values() if port.expected.in_use]
    if not ports:
        return
    in_job = "SLURM_JOB_ID" in os.environ and os.geteuid() != 0  # the limit does not bind root
    yield node_setup.memlock_outcome(report, platform.memlock_bytes(), in_job)
    if not report.gpus:
        return
    if any(port.link_layer in ("InfiniBand", "Ethernet") for port in ports):  # EFA has a way of its own
        yield node_setup.gpudirect_outcome(
            report, platform.has_peer_memory(sysfs_root), platform.has_open_driver(sysfs_root)
        )
    gpus = {gpu.index: place for gpu in report.gpus if (place := platform.pci_place(sysfs_root, gpu.pci_address))}
    adapters = [place for port in ports if (place := platform.pci_place(sysfs_root, port.pci_address))]
    redirects = {name: platform.acs_redirects(sysfs_root, name) for name in node_setup.direct_bridges(gpus, adapters)}
    if acs := node_setup.acs_outcome(report, redirects, platform.is_virtual()):
        yield acs
    yield node_setup.affinity_outcome(report, gpus, adapters if len(adapters) == len(ports) else [])


def sources_outcome(seen: Judgement, sysfs_root: Path) -> Outcome:
    """Returns an unknown outcome if finding nothing would not mean that all is well."""
    report = seen.report
    doubts = [
        f"{source.name} is {source.state} ({source.detail})"
        for source in report.sources
        if source.state in ("failed", "hung") and source.name != "ethernet"
    ]
    if not doubts and (stateless := [port.key for port in report.ports if port.state is None]):
        doubts.append(f"the state of {', '.join(stateless)} cannot be read")
    if not doubts and not (report.ports or report.gpus):
        doubts.append(f"there is no RDMA port under {sysfs_root} and no GPU")
    up = _compute_up(seen)
    if up and all(map(is_blind, up)):
        doubts.append("the ports are up but show no counters: in a container, use host networking")
    if seen.ports and not up and not report.gpus:
        doubts.append("no compute port is up")
    observed = "; ".join(doubts) or ", ".join(f"{source.name} {source.state}" for source in report.sources)
    return Outcome("sources", observed, "every device answers", known=not doubts)
