"""Judges perftest's figures against the link, and against like runs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from statistics import median
from typing import NamedTuple

from netmon.base.units import gbytes_text
from netmon.explain.outcome import Outcome, finding
from netmon.explain.tools.base import Evidence, at
from netmon.model.scaling import Run, Scaling, Suspect
from netmon.model.tools import Perftest

_FULL_SIZE_BYTES = 65536  # This is perftest's default. Smaller messages may be bound by the message rate.
_SOUND_RATIO = 0.8  # Headers take up to a tenth of a link.
_LINKS_GBPS = (10, 25, 40, 56, 100, 200, 400, 800)
_ETHERNET_GBPS = (10, 25, 40, 50, 100, 200, 400, 800)


class _Measured(NamedTuple):
    place: str | None
    test: Perftest
    size_bytes: int
    gbps: float  # This is for one port and one direction.
    link_gbps: float | None

    @property
    def phase(self) -> str:
        return f"{self.test.verb or 'rdma'}_bw"

    @property
    def device(self) -> str | None:
        return self.test.settings.get("Device")

    @property
    def shape(self) -> tuple[object, ...]:
        return self.test.verb, self.size_bytes, self.test.is_loopback, self.test.settings

    @property
    def can_fill_a_link(self) -> bool:
        return self.size_bytes >= _FULL_SIZE_BYTES and self.test.verb != "atomic"

    @property
    def text(self) -> str:
        test = self.test
        ways = " each way" * test.is_bidirectional + " a port" * (test.settings.get("Dual-port") == "ON")
        where = (f" on {self.device}" if self.device else "") + " with GPU memory" * test.uses_gpu
        return at(self.place, f"{_program(test)} reaches {gbytes_text(self.gbps)} Gb/s{ways}{where}")


def _program(test: Perftest) -> str:
    return f"ib_{test.verb}_{'lat' if test.is_latency else 'bw'}" if test.verb else "perftest"


def judge(evidence: Evidence, doc: Scaling) -> list[Outcome]:
    tests = [(test.host or name, test) for name, output in evidence.outputs for test in output.perftests]
    runs = [_measured(evidence, place, test) for place, test in tests if test.figures and not test.is_latency]
    runs = sorted({(run.text, run.size_bytes): run for run in runs}.values(), key=lambda run: run.gbps)  # both ends
    judged = [(_outcome(run, runs, evidence.given.collapse_ratio), run) for run in runs]
    for _, run in judged:
        rate, nodes = round(run.gbps / 8, 4), 1 if run.test.is_loopback else 2
        doc.runs.append(
            Run(
                tool="perftest",
                nodes=nodes,
                phase=run.phase,
                reported_gbytes_per_s=rate * _ways(run.test),
                wire_gbytes_per_s=None if run.test.is_loopback else rate,
                size_bytes=run.size_bytes,
            )
        )
    if slow := [(outcome, run) for outcome, run in judged if outcome.verdict == "slow"]:
        step = "Work through the suspects in order."
        doc.findings += [finding("slow_run", own.summary, own.summary, step) for own, _ in slow[:20]]
        doc.suspects += _suspects(slow[0][1])
    outcomes = [outcome for outcome, _ in judged]
    outcomes += [_latency(place, test) for place, test in tests if test.figures and test.is_latency]
    unfinished = [
        Outcome("perftest", "undetermined", at(place, f"{_program(test)} started and printed no figure"))
        for place, test in tests
        if not test.figures
    ]
    doc.notes += [outcome.summary for outcome in [*outcomes, *unfinished] if len(outcomes) + len(unfinished) > 1]
    # A run that could not be judged must not be hidden by one that is sound.
    open_questions = [own for own in outcomes[: len(judged)] if own.verdict == "undetermined"] + unfinished
    return [own for own, _ in slow] or open_questions or outcomes


def _ways(test: Perftest) -> int:
    return (1 + test.is_bidirectional) * (1 + (test.settings.get("Dual-port") == "ON"))


def _measured(evidence: Evidence, place: str | None, test: Perftest) -> _Measured:
    size = max(test.figures)
    rates = {size: median(figures) for size, figures in test.figures.items()}
    gbps = max(rates[size], median(rate for own, rate in rates.items() if 4 * own >= size))
    listed = {
        port.rate_gbps
        for _, ports in evidence.listings(lambda output: output.ports)
        for port in ports.values()
        if port.device == test.settings.get("Device") and port.state == "ACTIVE" and port.rate_gbps
    }
    link_gbps = evidence.given.link_gbps or (listed.pop() if len(listed) == 1 else None)
    return _Measured(place, test, size, gbps / _ways(test), link_gbps)


def _outcome(run: _Measured, runs: Sequence[_Measured], collapse_ratio: float) -> Outcome:
    def outcome(verdict: str, rest: str) -> Outcome:
        return Outcome(run.phase, verdict, f"{run.text}{rest}")

    share = run.gbps / run.link_gbps if run.link_gbps else None
    of_link = f", {share:.0%} of the link" if share is not None else ""
    if run.test.is_loopback:
        return outcome("undetermined", " in a loopback, which tests the adapter and its PCIe link but not the fabric")
    if share is not None and share > 1.05:
        return outcome("undetermined", f", which is more than a link of {run.link_gbps:g} Gb/s can carry")
    if share is not None and share >= _SOUND_RATIO:
        return outcome("healthy", of_link)
    if not run.can_fill_a_link:
        twin_gbps = max(own.gbps for own in runs if own.shape == run.shape)
        twin = f", where a like run reaches {gbytes_text(twin_gbps)}" * (run.gbps < collapse_ratio * twin_gbps)
        small = f" with messages of {run.size_bytes} bytes{twin}. They are too small to judge the link: repeat with -a"
        return outcome("undetermined", small)
    best_gbps, best_size = max((median(figures), size) for size, figures in run.test.figures.items())
    if run.gbps * _ways(run.test) < collapse_ratio * best_gbps:
        best = f"{gbytes_text(best_gbps / _ways(run.test))} at {best_size}"
        return outcome("slow", f" at {run.size_bytes} bytes{of_link}, down from {best}")
    if share is not None:
        return outcome("slow", of_link)
    like = (own for own in reversed(runs) if own.device == run.device and not own.test.is_loopback)
    if run.device and run.gbps < collapse_ratio * (best_run := next(like)).gbps:
        memory = " with host memory" * (run.test.uses_gpu and not best_run.test.uses_gpu)
        return outcome("slow", f", where another run reaches {gbytes_text(best_run.gbps)}{memory}")
    links = _ETHERNET_GBPS if run.test.settings.get("Link type") == "Ethernet" else _LINKS_GBPS
    link = next((gbps for gbps in links if gbps >= run.gbps), None)
    fits = f", which is {run.gbps / link:.0%} of a {link} Gb/s link" if link else ""
    return outcome("undetermined", f"{fits}. The link's rate is unknown: give --link-gbps, or add ibstat's output")


def _latency(place: str | None, test: Perftest) -> Outcome:
    size = min(test.figures)
    summary = (
        f"{_program(test)} takes {median(test.figures[size]):g} microseconds for {size} bytes. "
        "Latency is not judged: ib_write_bw shows whether the link is slow"
    )
    return Outcome("latency", "undetermined", at(place, summary))


def _suspects(run: _Measured) -> Iterator[Suspect]:
    settings = run.test.settings
    if run.test.uses_gpu:
        yield Suspect(
            cause="The path between the GPU and the adapter",
            why="ACS, the IOMMU or a GPU on another PCIe switch sends the traffic through the CPU",
            confirm="Repeat it in host memory; then give nvidia-smi topo -m and sudo lspci -vvv to netmon explain",
        )
    yield Suspect(
        cause="The adapter's PCIe link, at either end",
        why="one that trained narrow or slow, or that crosses to the other CPU, caps the rate",
        confirm="Give sudo lspci -vv to netmon explain, and run both ends on one node to leave the fabric out",
    )
    yield Suspect(
        cause="A link that runs below its rate or has errors",
        why="the slowest link on the path sets the rate",
        confirm="Give ibstat and mlxlink -d DEVICE -m -c of both ends to netmon explain",
    )
    if settings.get("Link type") == "Ethernet":
        yield Suspect(
            cause="Loss or pauses on RoCE",
            why="each lost packet makes the sender go back and slow down",
            confirm="Give grep -r . /sys/class/infiniband/*/ports/1/hw_counters, before and after, to netmon explain",
        )
    if (mtu := settings.get("Mtu", "")) in ("256", "512", "1024"):
        yield Suspect(
            cause=f"An MTU of {mtu} bytes",
            why="small packets cost headers and packet rate",
            confirm="Raise the MTU at both ends and on the switches, so that ibv_devinfo shows 4096",
        )
    if settings.get("Number of qps") == "1":
        yield Suspect(
            cause="A single queue pair",
            why="one may not fill a fast link, and it uses only one port of a bond",
            confirm="Repeat it with -q 8 at both ends",
        )
