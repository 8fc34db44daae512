"""What the tools' judges share: their input, their answer, and the way to the live rules."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from netmon.explain.outcome import finding
from netmon.model.health import Finding, Kind, Severity
from netmon.model.kinds import KINDS
from netmon.model.logs import Given
from netmon.model.report import Gpu, HostPort, Report
from netmon.model.thresholds import Thresholds
from netmon.model.tools import Listing, ToolOutput

T = TypeVar("T")
LIMITS = Thresholds()
_NODE = "NODE"


class Evidence(NamedTuple):
    outputs: Sequence[tuple[str | None, ToolOutput]]  # Each has its file's name, if there are several.
    given: Given

    def listings(self, of: Callable[[ToolOutput], Sequence[Listing[T]]]) -> Iterator[tuple[str | None, dict[str, T]]]:
        """Yields each run of a tool, with its host or else its file."""
        return ((own.host or name, own.items) for name, output in self.outputs for own in of(output))


@dataclass
class Answer:
    facts: list[str] = field(default_factory=list)  # These sentences say what was read, and are true beside any fault.
    findings: list[Finding] = field(default_factory=list)

    def add(
        self, place: str | None, kind: Kind, severity: Severity, summary: str, next_step: str = "", **evidence: Any
    ) -> None:
        summary = at(place, summary)
        self.findings.append(finding(kind, summary, summary, next_step or KINDS[kind].action, severity, **evidence))

    def adopt(self, place: str | None, found: Finding, remark: str = "") -> None:
        """Adds a live rule's finding. One reading does not show that a fault lasts, so it is at most a warning."""
        summary = found.summary.replace(f" of {_NODE}", "").replace(f"{_NODE}/", "") + remark
        next_step = found.next_step.partition(" If not, set ")[0].replace(
            " and set roles.compute or --expect-ports", ""
        )
        self.add(place, found.kind, "warning" if found.is_serious else "info", summary, next_step)
        self.findings[-1].evidence = found.evidence


def at(place: str | None, sentence: str) -> str:
    return f"{place}: {sentence}" if place else sentence


def live_findings(kinds: Sequence[Kind], ports: Sequence[HostPort] = (), gpus: Sequence[Gpu] = ()) -> list[Finding]:
    """Returns what the engine finds of these kinds in one reading of a node."""
    from netmon.engine.engine import Engine  # Most logs need none of the rules, which are slow to load.

    now = 1e9
    engine = Engine(LIMITS, now)
    engine.ingest(Report(schema=1, node=_NODE, boot_id="0", time=now, ports=list(ports), gpus=list(gpus)), now)
    while engine.step(now):
        pass
    found = [*engine.verdicts.findings, *engine.verdicts.unsettled.get(_NODE, [])]
    return [own for own in found if own.kind in kinds]
