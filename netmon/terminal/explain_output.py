"""Prints the result of `netmon explain` for a terminal, or as Markdown for a bug report."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePath

from netmon import __version__
from netmon.base.hostlists import brief
from netmon.base.text import printable
from netmon.base.units import count_text, gbytes_text
from netmon.model.logs import Log, WatchedPort
from netmon.model.scaling import LoggedError, Run, Scaling
from netmon.terminal import render

Table = tuple[list[str], list[list[str]]]
_MAX_ROWS = 40
_MAX_NOTES = 20
_MAX_ERRORS = 12


def _cell(value: float | None, form: str = "") -> str:
    return render.UNKNOWN if value is None else format(value, form) if form else gbytes_text(value)


def _bandwidth_table(result: Scaling, runs: list[Run]) -> Table:
    if len(runs) > _MAX_ROWS:
        runs = sorted(runs, key=lambda run: (result.phases.get(run.phase) == "healthy", run.wire_gbytes_per_s or 1e9))
        runs = runs[:_MAX_ROWS]
    order = list(dict.fromkeys((run.tool, run.phase) for run in runs))
    runs = sorted(runs, key=lambda run: (order.index((run.tool, run.phase)), run.nodes))
    top = max(run.wire_gbytes_per_s or 0 for run in runs)
    rows = [
        [
            *(run.tool, run.phase, str(run.nodes), _cell(run.ranks, "d")),
            *(_cell(run.reported_gbytes_per_s), _cell(run.wire_gbytes_per_s)),
            *(render.bar(run.wire_gbytes_per_s or 0, top), brief(run.hosts, 40) if result.pairs else ""),
        ]
        for run in runs
    ]
    return render.without_empty_columns(["tool", "phase", "nodes", "GPUs", "printed", "wire GB/s", "", "hosts"], rows)


def _step_table(runs: Sequence[Run]) -> Table:
    top = max(run.step_seconds or 0 for run in runs)
    rows = [
        [
            *(str(run.nodes), _cell(run.step_seconds), render.bar(run.step_seconds or 0, top)),
            *(_cell(run.sequences_per_s), _cell(run.speedup_ratio, ".2f"), _cell(run.efficiency_ratio, ".0%")),
            *(_cell(run.tokens_per_gpu_per_s, ".0f"), _cell(run.tflops_per_gpu), _cell(run.mfu_ratio, ".2%")),
        ]
        for run in runs[-_MAX_ROWS:]
    ]
    return render.without_empty_columns(
        ["nodes", "step s", "", "sequences/s", "speed-up", "efficiency", "tokens/s a GPU", "TFLOP/s a GPU", "MFU"], rows
    )


def _port_row(port: WatchedPort) -> list[str]:
    def giga(count: float | None, per: float = 1.0) -> str:
        return _cell(None if count is None else round(count / per / 1e9, 6))

    return [
        *(port.label, giga(port.tx_bytes), giga(port.rx_bytes), giga(port.tx_bytes, port.seconds or 1.0)),
        *(giga(port.peak_tx_bytes_per_s), giga(port.peak_rx_bytes_per_s), giga(port.capacity_bytes_per_s)),
        ">=" * port.stall_is_lower_bound + _cell(port.stall_ratio, ".0%"),
        " ".join(f"{name}+{count}" for name, count in port.events.items())
        or (render.UNKNOWN if port.tx_bytes is None else "none seen"),
    ]


def _error_table(errors: Sequence[LoggedError]) -> Table:
    is_one_file = len({error.source for error in errors}) == 1
    rows = [
        [
            *(error.role, error.time or "", error.host or "", "" if error.rank is None else str(error.rank)),
            ("" if is_one_file else f"{PurePath(error.source).name}:") + str(error.line or ""),
            *(str(error.count), error.text),
        ]
        for error in errors[:_MAX_ERRORS]
    ]
    return render.without_empty_columns(["error", "time", "host", "rank", "line", "times", "message"], rows)


def _tables(result: Scaling, logs: Sequence[Log]) -> Iterator[Table]:
    if result.errors:
        yield _error_table(result.errors)
    if runs := [run for run in result.runs if run.phase != "step"]:
        yield _bandwidth_table(result, runs)
    if steps := [run for run in result.runs if run.phase == "step"]:
        yield _step_table(steps)
    headings = ["port", "sent GB", "received GB", "mean GB/s out", "peak out", "peak in", "link", "stall", "errors"]
    for log in logs:
        ports = {port.label: port for watched in log.watched for port in watched.ports}
        worst = sorted(ports.values(), key=lambda port: (not port.events, -(port.stall_ratio or 0)))[:_MAX_ROWS]
        if worst:
            yield headings, sorted(map(_port_row, worst))


def _listed(values: dict[str, str]) -> str:
    return " ".join(f"{name}={value}" for name, value in sorted(values.items()))


def _notes(result: Scaling) -> list[str]:
    notes = result.notes[:_MAX_NOTES]
    if len(result.notes) > _MAX_NOTES or len(result.runs) > _MAX_ROWS:
        notes.append(
            f"--json has all {count_text(len(result.runs), 'run')} and {count_text(len(result.notes), 'note')}"
        )
    if len(result.errors) > _MAX_ERRORS:
        notes.append(f"--json has {count_text(len(result.errors) - _MAX_ERRORS, 'more error')}")
    if len(result.phases) > 1:
        notes.insert(0, f"By phase: {', '.join(f'{phase} {verdict}' for phase, verdict in result.phases.items())}")
    stated = (("Settings", result.settings), ("Versions", result.versions))
    return notes + [f"{title}: {_listed(values)}" for title, values in stated if values]


def print_explanation(result: Scaling, logs: Sequence[Log]) -> None:
    out = render.console()
    out.print(render.headline(result.verdict, result.summary, result.simulated))
    for headings, rows in _tables(result, logs):
        render.print_table(out, headings, rows)
    if notes := _notes(result):
        out.print("\n" + "\n".join(f"- {printable(note)}" for note in notes))
    # The headline of a failed run is its first finding.
    lead = result.findings[:1] if result.verdict == "failed" else []
    for finding in lead:
        out.print(f"\nNext: {printable(finding.next_step)}")
    render.print_findings(out, result.findings[len(lead) :])
    if result.suspects:
        out.print("\nSuspects, likeliest first. None is confirmed.")
    for rank, suspect in enumerate(result.suspects, 1):
        out.print(printable(f"  {rank}. {suspect.cause}: {suspect.why}"))
        out.print(printable(f"     confirm: {suspect.confirm}"))
        if suspect.source:
            out.print(printable(f"     source: {suspect.source}"))


def _escaped(text: str) -> str:
    return printable(text).replace("|", "\\|").replace("<", "\\<").replace("*", "\\*").replace("](", "]\\(")


def _bullets(title: str, lines: Iterable[str], mark: str = "-") -> list[str]:
    items = [f"{mark} {_escaped(line)}" for line in lines]
    return ["", f"**{title}**", "", *items] if items else []


def markdown(result: Scaling, logs: Sequence[Log]) -> str:
    lines = [f"**{_escaped(result.verdict)}**: {'[simulated] ' * result.simulated}{_escaped(result.summary)}"]
    for headings, rows in _tables(result, logs):
        lines += ["", *(f"| {' | '.join(map(_escaped, row))} |" for row in (headings, ["---"] * len(headings), *rows))]
    findings = (f"{f.severity}, {f.kind}: {f.summary}. Next: {f.next_step}" for f in result.findings)
    suspects = (
        f"{s.cause}: {s.why}. To confirm: {s.confirm}" + f" ({s.source})" * bool(s.source) for s in result.suspects
    )
    lines += _bullets("Findings", findings) + _bullets("Suspects (none is confirmed)", suspects, "1.")
    return "\n".join([*lines, *_bullets("Notes", _notes(result)), "", f"From `netmon explain` {__version__}."])
