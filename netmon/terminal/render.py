"""Prints the collector's documents for a person at a terminal."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from netmon.base.hostlists import brief, compress
from netmon.base.text import printable
from netmon.base.units import count_text, gbytes_text
from netmon.model.health import Episode, Finding, Health
from netmon.model.job import JobDocument
from netmon.model.racks import racks_text
from netmon.model.scaling import PairRate, Run, Scaling, measured_text
from netmon.model.silence import Silence

_STYLES = {"healthy": "green", "critical": "red", "collapse": "red", "failed": "red", "info": "blue"}
_MATRIX_MAX_NODES = 12
_BAR_WIDTH = 20
UNKNOWN = "-"


def console() -> Console:
    # Names must never be read as markup, and output to a pipe must not be wrapped.
    return Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 10_000)


def headline(word: str, text: str, simulated: bool = False) -> Text:
    label = Text(printable(word.upper()), style=f"bold {_STYLES.get(word, 'yellow')}")
    return Text.assemble(label, "  ", "[simulated] " if simulated else "", printable(text))


def print_table(out: Console, headings: Sequence[str], rows: Iterable[Sequence[str]], gap: bool = True) -> None:
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(Text(printable(heading)))
    for row in rows:
        table.add_row(*map(Text, map(printable, row)))
    if gap:
        out.print()
    with out.capture() as drawn:
        out.print(table)
    # rich pads every line to the longest. The padding is removed, or pasted text would wrap.
    print("\n".join(line.rstrip() for line in drawn.get().splitlines()), file=out.file, flush=True)


def _when(timestamp: float | None) -> str:
    return "open" if timestamp is None else time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(timestamp))


def print_history(episodes: Iterable[Episode]) -> None:
    headings = ["from", "until", "last seen", "severity", "kind", "switches", "jobs", "recording", "summary"]
    print_table(console(), *without_empty_columns(headings, list(map(_episode_row, episodes))), gap=False)


def _episode_row(episode: Episode) -> list[str]:
    finding = episode.finding
    last_seen = _when(finding.last_seen) if finding.last_seen and episode.until is None else ""
    about = [finding.severity, finding.kind, brief(finding.switches or (), 40, "switches")]
    return [
        _when(finding.since),
        _when(episode.until),
        last_seen,
        *about,
        brief(finding.jobs, 40, "jobs"),
        episode.recording or "",
        finding.summary,
    ]


def print_silences(silences: Iterable[Silence]) -> None:
    rows = ([silence.id, _when(silence.until), _silenced(silence), silence.reason] for silence in silences)
    print_table(console(), ["id", "until", "what", "reason"], rows, gap=False)


def _silenced(silence: Silence) -> str:
    names = [compress(silence.nodes), *silence.links, *(f"switch {name}" for name in silence.switches)]
    return ", ".join(filter(None, names)) + (f" (fabric {silence.fabric})" if silence.fabric else "")


def without_empty_columns(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> tuple[list[str], list[list[str]]]:
    kept = [column for column in range(len(headings)) if any(row[column] not in (UNKNOWN, "") for row in rows)]
    return [headings[column] for column in kept], [[row[column] for column in kept] for row in rows]


def print_findings(out: Console, findings: Iterable[Finding], as_of: float | None = None) -> None:
    for finding in findings:
        out.print()
        out.print(headline(finding.severity, f"{finding.kind}: {finding.summary}"))
        if finding.switches:
            out.print(printable(f"  switches: {brief(finding.switches, 200, 'switches')}"))
        if finding.affected and finding.affected != finding.nodes:
            out.print(printable(f"  affects: {brief(finding.affected, 200)}"))
        if finding.jobs:
            out.print(printable(f"  jobs: {', '.join(finding.jobs)}"))
        if as_of and finding.last_seen:
            ago = f" ({_age_text(as_of - finding.last_seen)} ago)" if as_of - finding.last_seen >= 1 else ""
            out.print(f"  since: {_when(finding.since)}, last seen {_when(finding.last_seen)}{ago}")
        out.print(printable(f"  next: {finding.next_step}"))


def _age_text(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 90 * 60 else f"{seconds / 3600:.0f} h"


def print_health(health: Health) -> None:
    out, seen = console(), health.coverage
    out.print(headline(health.status, health.summary, health.simulated))
    parts = [
        count_text(seen.nodes, "node") + (f" ({seen.nodes_stale} stale)" if seen.nodes_stale else ""),
        f"{count_text(seen.host_ports, 'RDMA port')} (wait known on {seen.host_ports_wait_known})",
        count_text(seen.interfaces, "Ethernet interface"),
        count_text(seen.gpus, "GPU"),
        f"{seen.switch_ports} switch ports",
        "topology" if seen.topology else "no topology",
        "routes" if seen.routes else "no routes",
    ]
    out.print(f"  sees: {', '.join(parts)}")
    for sentence in health.blind_spots:
        out.print(printable(f"  blind spot: {sentence}"))
    for fabric in health.fabrics or ():
        out.print(printable(f"  fabric {fabric.name} is {fabric.status}: {fabric.summary}"))
    print_findings(out, health.findings, health.as_of)


def print_job(job: JobDocument) -> None:
    out = console()
    out.print(headline(job.verdict, f"{job.cause}: {job.summary}" if job.cause else job.summary, job.simulated))
    about = "" if job.state == "unknown" else f"{job.job}, {job.state}"
    racks = racks_text(job.racks) if job.racks else ""
    lines = [("job", about), ("nodes", compress(job.nodes)), ("racks", racks), ("next", job.next_step)]
    for label, text in (*lines, *(("blind spot", text) for text in job.blind_spots)):
        if text:
            out.print(printable(f"  {label}: {text}"))
    if job.timeline:
        rows = ([_when(s.since), "" if s.until == s.since else _when(s.until), s.summary] for s in job.timeline)
        print_table(out, ["from", "until", "what happened"], rows)


def print_scaling(scaling: Scaling) -> None:
    out = console()
    out.print(headline(scaling.verdict, scaling.summary, scaling.simulated))
    settings = " ".join(f"{name}={value}" for name, value in scaling.settings.items())
    lines = [("measured", measured_text(scaling)), ("settings", settings), *(("note", note) for note in scaling.notes)]
    for label, text in lines:
        if text:
            out.print(printable(f"  {label}: {text}"))
    if scaling.runs:
        order = list(dict.fromkeys(run.phase for run in scaling.runs))
        top = max(run.wire_gbytes_per_s or 0 for run in scaling.runs)
        headings = [
            "phase",
            "nodes",
            "reported",
            "wire GB/s",
            "",
            "possible",
            "tiers",
            "slowest",
            "spread",
            "transport",
        ]
        runs = sorted(scaling.runs, key=lambda run: (order.index(run.phase), run.nodes))
        print_table(out, *without_empty_columns(headings, [_run_row(run, top) for run in runs]))
    if scaling.pairs:
        _print_matrix(out, scaling.pairs)
    print_findings(out, scaling.findings)


def bar(value: float, top: float) -> str:
    return "#" * round(_BAR_WIDTH * value / top) if top else ""


def _run_row(run: Run, top_gbytes_per_s: float) -> list[str]:
    return [
        run.phase,
        str(run.nodes),
        gbytes_text(run.reported_gbytes_per_s or 0),
        gbytes_text(run.wire_gbytes_per_s or 0),
        bar(run.wire_gbytes_per_s or 0, top_gbytes_per_s),
        gbytes_text(run.expected_wire_gbytes_per_s) if run.expected_wire_gbytes_per_s else "",
        ", ".join(run.tiers or []),
        f"rank {run.slowest_rank} ({run.slowest_host})" if run.slowest_host else "",
        "" if run.rank_spread_ratio is None else f"{run.rank_spread_ratio:.0%}",
        " ".join(filter(None, (run.backend, run.transport))),
    ]


def _print_matrix(out: Console, pairs: Sequence[PairRate]) -> None:
    slowest: dict[frozenset[str], float] = {}
    for pair in pairs:
        key = frozenset((pair.a, pair.b))
        slowest[key] = min(pair.gbytes_per_s, slowest.get(key, pair.gbytes_per_s))
    nodes = sorted({node for key in slowest for node in key})
    if len(nodes) > _MATRIX_MAX_NODES:
        worst = sorted(slowest, key=slowest.__getitem__)[:10]
        print_table(out, ["slowest pairs", "GB/s"], ([" ".join(sorted(k)), gbytes_text(slowest[k])] for k in worst))
        return
    cells = {key: gbytes_text(rate) for key, rate in slowest.items()}
    rows = ([a, *(cells.get(frozenset((a, b)), "-") for b in nodes)] for a in nodes)
    print_table(out, ["pairs, GB/s (slowest rail)", *nodes], rows)
