"""Turns logs into the scaling document: a verdict, with its runs, findings and suspects."""

from __future__ import annotations

from collections.abc import Sequence

from netmon.base.hostlists import brief
from netmon.base.units import count_text, gbytes_text
from netmon.explain import failures, signs
from netmon.explain.benchmarks import judge_benchmarks
from netmon.explain.counters import judge_counters
from netmon.explain.placing import Placed, place, ports_of
from netmon.explain.tools.judge import judge_tools
from netmon.explain.training import judge_training
from netmon.model.health import worst_first
from netmon.model.logs import Given, Log
from netmon.model.scaling import Scaling, Verdict
from netmon.rules.probes.findings import STALLED_RATIO

_WORST_FIRST: tuple[Verdict, ...] = ("collapse", "plateau", "slow", "healthy", "undetermined")


def explain(logs: Sequence[Log], given: Given) -> Scaling:
    doc = Scaling(verdict="undetermined", summary="")
    placed = place(logs, given, doc.notes)
    for log in logs:
        _add_context(log, doc)
    doc.findings += signs.broken_limits(placed)
    outcomes = judge_benchmarks(logs, placed, given, doc) + judge_training(placed, given, doc)
    doc.summary = _nothing_measured(logs)
    outcomes += judge_tools(logs, given, doc, bool(outcomes or placed))
    if readings := [reading for log in logs for reading in log.readings]:
        doc.summary, findings = judge_counters(readings, doc.notes)
        doc.findings += findings
        doc.notes += [doc.summary] if outcomes and not findings else []

    failure = failures.add_errors(logs, doc)

    outcomes.sort(key=lambda outcome: _WORST_FIRST.index(outcome.verdict) - 1.5 * outcome.doubt)
    for outcome in outcomes:
        doc.phases.setdefault(outcome.phase, outcome.verdict)
    if outcomes:
        doc.verdict, doc.summary = outcomes[0].verdict, outcomes[0].summary
    doc.findings = worst_first({finding.id: finding for finding in reversed(doc.findings)}.values())
    doc.suspects = [one for i, one in enumerate(doc.suspects) if all(one.cause != s.cause for s in doc.suspects[:i])]
    if failure:
        doc.notes += filter(None, [_ask_for_nodes(placed, given)])
        failures.mark_failed(doc, failure, logs, bool(outcomes))
    elif doc.failed:  # A diagnostic tool or a benchmark's own check shows it.
        doc.notes += [doc.summary] if outcomes else []
        doc.verdict, doc.summary = "failed", doc.findings[0].summary
    else:
        _qualify(doc, bool(outcomes), _ask_for_nodes(placed, given), _unfinished(logs, placed))
    doc.notes = list(dict.fromkeys(doc.notes))
    return doc


def _add_context(log: Log, doc: Scaling) -> None:
    doc.findings += signs.findings_of(log)
    doc.failed |= any("wrong_data" in section.signs for section in log.sections)
    for part in log.watched:
        doc.findings += part.findings
        if part.exit_status:
            doc.notes.append(f"{part.program} ended with status {part.exit_status} on {part.node}")
    doc.notes += [note for part in log.watched for note in part.notes]
    doc.notes += [f"{log.name}: {note}" for section in log.sections for note in section.notes]
    for merged, stated in (
        (doc.settings, [*(part.settings for part in log.watched), *(section.settings for section in log.sections)]),
        (doc.versions, [*(part.versions for part in log.watched), *(section.versions for section in log.sections)]),
    ):
        for name, value in (item for values in stated for item in values.items()):
            if merged.setdefault(name, value) != value:
                doc.notes.append(f"{name} is not the same everywhere: {merged[name]} and {value}")


def _nothing_measured(logs: Sequence[Log]) -> str:
    if any(log.watched for log in logs):
        ports = [port for log in logs for port in ports_of(log)]
        stalled = sum((port.stall_ratio or 0) >= STALLED_RATIO for port in ports)
        waited = f", but {count_text(stalled, 'port')} waited for much of the sending time" if stalled else ""
        return f"The command printed no bandwidth or step time that netmon can read, so it is not judged{waited}"
    networks = sorted({name for log in logs for s in log.sections for name in s.transports if name.startswith("NET/")})
    # A line that was interrupted may have lost its /GDRDMA.
    networks = [name for name in networks if f"{name}/GDRDMA" not in networks]
    uses = f"NCCL sends through {', '.join(networks)}, but there" if networks else "There"
    return f"{uses} is no bandwidth or step time here to judge: add a benchmark's or a training job's output"


def _ask_for_nodes(placed: Sequence[Placed], given: Given) -> str | None:
    unknown = [run for run in placed if not run.nodes]
    if not unknown:
        return None
    names, section = list(dict.fromkeys(run.log.name for run in unknown)), unknown[0].section
    figures = [f"{rate.phase} {gbytes_text(rate.gbytes_per_s)} GB/s" for rate in section.rates]
    if steps := section.steps:
        figures += [f"{steps.seconds:.3g} s a step"] if steps.seconds else []
        figures += [f"{steps.sequences_per_s:.4g} sequences/s"] if steps.sequences_per_s else []
        figures += [f"{steps.tokens_per_gpu_per_s:.0f} tokens/s a GPU"] if steps.tokens_per_gpu_per_s else []
        figures += [f"an MFU of {steps.mfu_ratio:.2%}"] if steps.mfu_ratio else []
    read = f" ({', '.join(figures)})" if figures else ""
    others = f" and {len(names) - 1} more" if len(names) > 1 else ""
    return f"The node count of {names[0]}{read}{others} is unknown: give {given.node_counts_flag}"


def _unfinished(logs: Sequence[Log], placed: Sequence[Placed]) -> str | None:
    """Returns a message about a run that may have hung: it has no result, and no other run measured its nodes."""
    for log in logs:
        has_runs = any(section.is_run for section in log.sections)
        if log.watched and not has_runs and not log.probe:
            return f"{log.name} gave no result"
        for section in log.sections:
            nodes, hosts = section.nodes or section.heading_nodes or log.name_nodes, set(section.hosts)
            started = not section.is_run and (section.notes or (section.heading_nodes and has_runs))
            if started and nodes and not any(run.nodes == nodes and hosts <= set(run.hosts) for run in placed):
                return f"The run on {brief(hosts) if hosts else count_text(nodes, 'node')} in {log.name} has no result"
    return None


def _qualify(doc: Scaling, measured: bool, question: str | None, unfinished: str | None) -> None:
    """Adds caveats to the verdict. It cannot be healthy if a run was left out or if there is a warning."""
    warning = next((finding for finding in doc.findings if finding.severity != "info"), None)
    if unfinished and doc.verdict == "healthy":
        doc.verdict, doc.summary = "undetermined", f"{unfinished}, so it may have hung or failed. {doc.summary}"
    if question and doc.verdict in ("healthy", "undetermined"):
        doc.verdict, doc.summary, measured = "undetermined", question, True
    elif question:
        doc.notes.append(question)
    if warning and doc.verdict in ("healthy", "undetermined"):
        doc.verdict, doc.summary = "undetermined", warning.summary + (f". {doc.summary}" if measured else "")
    elif warning and warning.kind == "socket_fallback":
        doc.summary += f". {warning.summary}"
