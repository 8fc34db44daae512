"""Reads the node while the command runs, and keeps what its ports did and what the rules found."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

from msgspec.structs import asdict

from netmon.engine.engine import Engine
from netmon.model.health import Finding, worst_first
from netmon.model.logs import WatchedPort
from netmon.model.report import HostPort, Report
from netmon.model.thresholds import Thresholds
from netmon.rules.probes.findings import STALLED_RATIO
from netmon.state.port_windows import port_windows
from netmon.state.rates import PortMeter, stall_ratio
from netmon_agent import tables
from netmon_agent.sampler import Sampler

# Until so many seconds have passed, the time between readings. A benchmark is brief, and a job must not fill a disk.
_PACE = ((120.0, 0.2), (3600.0, 1.0))
SLOWEST_INTERVAL_SECONDS = 5.0
_SHORTEST_PEAK_SECONDS = 0.1


def interval_seconds(elapsed_seconds: float) -> float:
    return next((interval for until, interval in _PACE if elapsed_seconds < until), SLOWEST_INTERVAL_SECONDS)


class _Waiting:
    """A port's wait, summed reading by reading: from end to end, one missed wrap would make all of it unknown."""

    def __init__(self) -> None:
        self._meter = PortMeter()
        self._tx_bytes = self._wait_bytes = 0.0
        self.complete = True

    def add(self, port: HostPort, clock: float) -> None:
        if interval := self._meter.advance(port, clock):
            self.complete &= interval.wait_state == "known" and interval.tx_bytes is not None
            if interval.tx_bytes is not None:
                self._tx_bytes += interval.tx_bytes
                self._wait_bytes += interval.wait_bytes or 0.0

    def ratio(self) -> float | None:
        """A lower bound can show that a port waited, and never that it did not."""
        ratio = stall_ratio(self._tx_bytes, self._wait_bytes) or 0.0
        return ratio if self.complete or ratio >= STALLED_RATIO else None


class Observer:
    def __init__(self, sampler: Sampler, record: Callable[[Report], None]) -> None:
        self._sampler, self._record = sampler, record
        self._peaks: dict[tuple[str, str], float] = {}
        self._waiting: defaultdict[str, _Waiting] = defaultdict(_Waiting)
        self._findings: dict[tuple[str, float], Finding] = {}  # The keys are ids and starts, as in the history.
        self.first = self.last = sampler.read(everything=True)
        self._engine = Engine(Thresholds(), self.first.time)
        self._take(self.first)

    def read(self, everything: bool = False) -> None:
        report = self._sampler.read(everything)
        for window in port_windows(self.last, report):
            for way, count in (("tx", window.tx_bytes), ("rx", window.rx_bytes)):
                if count is not None and window.seconds >= _SHORTEST_PEAK_SECONDS:
                    key = (window.label, way)
                    self._peaks[key] = max(self._peaks.get(key, 0.0), count / window.seconds)
        self.last = report
        self._take(report)

    def _take(self, report: Report) -> None:
        self._record(report)
        for port in report.ports:
            self._waiting[f"{report.node}/{port.key}"].add(port, report.monotonic_seconds or report.time)
        self._engine.ingest(report, report.time)
        self._engine.assess(report.time)
        # A fault that has closed by the end still spoiled the run.
        ledger = self._engine.ledger
        for episode in (*ledger.changes, *ledger.open_episodes):
            self._findings[episode.finding.id, episode.finding.since] = episode.finding
        for key in ledger.retracted:
            self._findings.pop(key, None)
        ledger.changes, ledger.retracted = [], set()

    def findings(self) -> list[Finding]:
        """Returns one finding for each cause, as of its worst moment."""
        worst = {finding.id: finding for finding in reversed(worst_first(self._findings.values()))}
        return worst_first(worst.values())

    def ports(self) -> list[WatchedPort]:
        ports = [WatchedPort(**asdict(window)) for window in port_windows(self.first, self.last)]
        for port in ports:
            port.peak_tx_bytes_per_s = self._peaks.get((port.label, "tx"))
            port.peak_rx_bytes_per_s = self._peaks.get((port.label, "rx"))
            if waiting := self._waiting.get(port.label):
                port.stall_ratio = waiting.ratio()
                port.stall_is_lower_bound = port.stall_ratio is not None and not waiting.complete
        return ports

    def notes(self) -> list[str]:
        first, last = self.first, self.last
        active = {port.key for port in last.ports if port.state == "ACTIVE"}
        lost = [port.key for port in first.ports if port.state == "ACTIVE" and port.key not in active]
        notes = [f"{last.node}/{key} was active at the start and not at the end" for key in lost]
        if not first.ports:
            notes.append(f"{last.node} shows no RDMA ports, so only its Ethernet interfaces were watched")
        return notes + [f"{last.node} {line}" for line in tables.unread_lines(last)[:8]]
