"""Errors and discards that ports had already counted. The live rules judge only what rises while netmon watches."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from netmon.base.units import count_text
from netmon.model.counters import COUNTERS, names_of
from netmon.model.health import Finding
from netmon.model.kinds import KINDS
from netmon.rules.audit.survey import Survey
from netmon.rules.fabric.cable_findings import cable_finding, port_text, some
from netmon.rules.links.counted import BURST_FACTOR, DISCARDS
from netmon.rules.registry import audit_rule
from netmon.topology.graph import End

_COUNTERS_OF_KIND = {"link_errors": frozenset(names_of("error")), "packet_loss": DISCARDS}
_CLEAR = "To see whether they still rise, clear the counters (ibdiagnet --pc), run traffic and audit again."


class _Counted(NamedTuple):
    end: End  # This end counted more.
    counts: Counter[str]
    is_rising: bool
    has_been_down: bool

    @property
    def weight(self) -> int:
        return sum(count * COUNTERS[name].weight for name, count in self.counts.items())

    @property
    def text(self) -> str:
        return ", ".join(f"{count} {name}" for name, count in self.counts.most_common())


@audit_rule
def already_counted(survey: Survey) -> Iterator[Finding]:
    """A link also counts errors and discards as it goes down or trains, which every reboot of a host makes it do.

    So a count is a warning only if it still rises, or if it is high on a link that has never been down.
    """
    for kind, names in _COUNTERS_OF_KIND.items():
        topology, doubtful = survey.topology, []
        for own in sorted(_by_cable(survey, names), key=lambda own: (-own.weight, own.end)):
            is_high = own.weight >= BURST_FACTOR * survey.limits.link_errors
            if (own.is_rising and own.weight >= survey.limits.link_errors) or (is_high and not own.has_been_down):
                how = "and they still rise" if own.is_rising else "without ever going down"
                summary = f"{topology.link(own.end).label} has counted {own.text} since it was last cleared, {how}"
                step = f"{KINDS[kind].action} They were counted at {port_text(topology, own.end)}. {_CLEAR}"
                yield cable_finding(topology, kind, [own.end], summary, step, errors=dict(own.counts))
            else:
                doubtful.append(own)
        if doubtful:
            yield _doubtful(survey, kind, doubtful)


def _by_cable(survey: Survey, names: frozenset[str]) -> Iterator[_Counted]:
    cables: dict[End, dict[End, Counter[str]]] = defaultdict(dict)
    for end, totals in survey.totals.items():
        counts = +Counter({name: count for name, count in totals.counts.items() if name in names})
        if counts and (peer := survey.topology.peer(end)):
            cables[min(end, peer)][end] = counts
    for first, ends in cables.items():
        both = [survey.totals[end] for end in (first, survey.topology.peer(first)) if end and end in survey.totals]
        yield _Counted(
            max(ends, key=lambda end: ends[end].total()),
            sum(ends.values(), Counter()),
            any(names & own.rising for own in both),
            any(own.counts.get("link_downed") for own in both),
        )


def _doubtful(survey: Survey, kind: str, cables: list[_Counted]) -> Finding:
    topology, what = survey.topology, "errors" if kind == "link_errors" else "discards"
    worst = some([f"{port_text(topology, own.end)} with {own.text}" for own in cables], 2)
    return Finding(
        id=f"{kind}:earlier",
        kind=kind,
        severity="info",
        links=[topology.link(own.end) for own in cables],
        summary=f"{count_text(len(cables), 'link')} counted {what} earlier, which are few or may have come from the "
        f"link going down: {worst}",
        evidence={"counts": {topology.link_end(own.end).label: dict(own.counts) for own in cables}},
        next_step=_CLEAR,
    )
