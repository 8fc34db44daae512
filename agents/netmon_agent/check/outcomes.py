"""Each check's observed and expected values, with the findings that belong to it."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from netmon.model.check import Outcome
from netmon.model.counters import FAULT_COUNTERS
from netmon.model.health import Finding, Kind
from netmon.rules.node import gpu_fabric
from netmon.rules.node import setup as node_setup
from netmon.state.tracks import HostTrack, recent, total
from netmon_agent.check.links import Judgement, rdma_is_hidden
from netmon_agent.check.settings import CheckSettings
from netmon_agent.sources import kernel_log, platform


def _tally(values: Iterable[str]) -> str:
    return ", ".join(f"{count} {value}" for value, count in Counter(values).most_common())


def _of(seen: Judgement, *kinds: Kind) -> list[Finding]:
    return [finding for finding in seen.findings if finding.kind in kinds]


def _counts_faults(track: HostTrack) -> bool:
    return any(name in track.port.counters for name in FAULT_COUNTERS)


def _is_blind(track: HostTrack) -> bool:
    """A container may show hw_counters/ without counters/. EFA and some RoCE adapters never have the latter."""
    return not (_counts_faults(track) if track.port.link_layer == "InfiniBand" else track.port.counters)


def port_outcomes(seen: Judgement, settings: CheckSettings, state_problem: str | None) -> Iterator[Outcome]:
    compute = seen.compute
    up = {key: track.port for key, track in compute.items() if track.is_up}
    wanted = settings.expect_ports or sum(seen.expected[key].in_use for key in compute)
    others = [track.role for track in seen.node.ports.values() if track.role and track.role != "compute"]
    observed = f"{len(up)} compute up" + (f", beside {_tally(others)}" if others else "")
    yield Outcome("ports", observed, f"{wanted} compute up", _of(seen, "link_down"), not rdma_is_hidden(seen.report))
    if not seen.node.ports:
        return
    yield Outcome(
        "rates",
        _tally(f"at {port.rate_gbps:g} Gb/s" if port.rate_gbps else "unread" for port in up.values()) or "none is up",
        _tally(f"at {seen.expected[key].rate_gbps:g} Gb/s" for key in up if seen.expected[key].rate_gbps),
        _of(seen, "link_degraded"),
        known=bool(up) and all(port.rate_gbps for port in up.values()),
    )
    yield _errors(seen, settings, state_problem)


def _errors(seen: Judgement, settings: CheckSettings, state_problem: str | None) -> Outcome:
    limits, report = settings.thresholds, seen.report
    expected = (
        f"under {limits.link_errors} errors in {limits.error_window_seconds / 60:g} min "
        f"and {limits.flaps} link downs in {limits.flap_window_seconds / 60:g} min"
    )
    findings = _of(seen, "link_errors", "link_flapping", "counter_saturated", "counters_missing")
    counts = total([event for track in seen.compute.values() for event in recent(track.events, -1)])
    downs = max(counts.pop("link_downed", 0), counts.pop("seen_down", 0))
    observed = f"{counts.total()} errors and {downs} link downs in {seen.span_seconds:.0f} s"
    if state_problem or not seen.span_seconds:
        why = state_problem or "this is the first check since the node started"
        findings.append(
            Finding(
                id=f"counters_missing:{report.node}/baseline",
                kind="counters_missing",
                severity="info",
                since=report.time,
                affected=[report.node],
                summary=f"Recent errors and flaps on {report.node} are unknown: {why}",
                next_step="Give --state-dir a folder to write in." if state_problem else "The next check will know.",
            )
        )
    counted = all(_counts_faults(track) for track in seen.compute.values() if track.is_up)
    if not counted or not seen.span_seconds:
        observed = "no earlier reading" if counted else "a port has no error counters"
    return Outcome("errors", observed, expected, findings, known=counted and seen.span_seconds > 0)


def gpu_outcomes(seen: Judgement, settings: CheckSettings) -> Iterator[Outcome]:
    report, gpus = seen.report, seen.node.gpus.values()
    if linked := [track for track in gpus if track.gpu.nvlinks]:
        observed = _tally(f"with {track.nvlinks_up} up" for track in linked)
        yield Outcome("nvlinks", observed, "as many as like GPUs", _of(seen, "nvlink_down", "nvlink_errors"))
    elif gpus:
        yield Outcome("nvlinks", "none", "none", _of(seen, "nvlink_down", "nvlink_errors"))
    links = [("GPU", track.gpu.pcie) for track in gpus] + [("adapter", t.port.pcie) for t in seen.compute.values()]
    read = [(name, link) for name, link in links if link]
    if links or report.gpus:
        yield Outcome(
            "pcie",
            _tally(f"{name} Gen{link.generation or '?'} x{link.width or '?'}" for name, link in read) or "not shown",
            _tally(f"{name} Gen{link.max_generation or '?'} x{link.max_width or '?'}" for name, link in read),
            _of(seen, "pcie_degraded"),
            known=bool(read),
        )
    if fabric := gpu_fabric.fabric_outcome(report):
        yield fabric._replace(findings=_of(seen, "nvlink_fabric"))
    if report.gpus and "xids" not in settings.skip:
        yield gpu_fabric.xid_outcome(report, kernel_log.read_xids(), settings.xid_window_seconds)


def setup_outcomes(seen: Judgement, sysfs_root: Path) -> Iterator[Outcome]:
    report = seen.report
    ports = [track.port for key, track in seen.compute.items() if seen.expected[key].in_use]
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
    """Unknown if finding nothing would not mean that all is well."""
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
    up = [track for track in seen.compute.values() if track.is_up]
    if up and all(map(_is_blind, up)):
        doubts.append("the ports are up but show no counters: in a container, use host networking")
    if seen.node.ports and not up and not report.gpus:
        doubts.append("no compute port is up")
    observed = "; ".join(doubts) or ", ".join(f"{source.name} {source.state}" for source in report.sources)
    return Outcome("sources", observed, "every device answers", known=not doubts)
