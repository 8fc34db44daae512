"""Adds the errors in the logs to the scaling document. A run that crashed or hung is `failed`, whatever its figures."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from netmon.explain.outcome import finding
from netmon.formats.failures.causes import Setup
from netmon.formats.failures.scanner import Scanner
from netmon.formats.failures.signatures import Role
from netmon.formats.logs.tools.known import PERFTEST
from netmon.model.failures import Errors, Event
from netmon.model.health import Finding, worst_first
from netmon.model.logs import Log, Section, Watched
from netmon.model.scaling import LoggedError, Scaling, Suspect
from netmon.rules.jobs.absent import counts_text
from netmon.rules.jobs.failures import Failure, error_text, judge_errors, next_step_of
from netmon.rules.jobs.first_cause import Logged, in_order

_MAX_ERRORS, _MAX_FINDINGS = 50, 5
_STOPPED = (-2, -15, 124, 130, 143)  # Someone ended the command, with Ctrl-C, kill or timeout.
_ANY_WORDS = ("error_line", "warning_line")
_OF_PERFTEST = ("segfault", "crash", "exit", "queue_connect", "queue_creation")  # It also crashes as it gives up.
_ASK_AGAIN = (
    "Ask RAS again, since counts also differ in a job that is working. If they have not moved, it hangs: see with "
    "py-spy dump where the ranks that are behind are, and whether those ahead made a call that the others never make."
)


def add_errors(logs: Sequence[Log], doc: Scaling) -> Failure | None:
    """Adds the errors, and findings for those that did not end the run. Returns the failure, if there was one."""
    parts = _parts(logs)
    errors = {name: found for name, sections in parts.items() if (found := _errors_of(sections))}
    # In a log that has a table of its own, as the kernel's has, that table knows which lines matter.
    of_tools = {log.name for log in logs if log.tools and (log.tools.logs or log.tools.messages or log.tools.xids)}
    ordered = [one for one in in_order(errors) if one.row.id not in _ANY_WORDS or one.source not in of_tools]
    if doc.failed and any(own.evidence.get("tool") == PERFTEST for own in doc.findings):
        ordered = [one for one in ordered if one.row.id not in _OF_PERFTEST or one.source not in of_tools]
    setup = _setup(parts[ordered[0].source] if ordered else [], doc)
    failure = judge_errors(errors, ordered, setup)
    first = failure.first if failure else None
    others = [one for one in ordered if one is not first and not _is_minor(one)]
    if failure or others:
        doc.errors = [_row(one, first) for one in ordered[:_MAX_ERRORS]]
    else:
        doc.notes += [_note(one) for one in ordered[:_MAX_FINDINGS]]
    # Beside a failure, only a link that went down at another time is a finding of its own.
    others = [one for one in others if not failure or one.role is Role.WARNING]
    doc.findings += [_finding(place, one, errors, setup) for place, one in enumerate(others[:_MAX_FINDINGS])]
    if counts := next((own.counts for own in errors.values() if own.counts), None):
        doc.findings.append(finding("software", "ras", counts_text(counts), _ASK_AGAIN))
    elif not failure and (roll_call := next((call for own in errors.values() for call in own.roll_calls), None)):
        doc.summary = f"All {roll_call.size} ranks answer NCCL RAS, but one answer cannot show that they make progress"
    return failure


def mark_failed(doc: Scaling, failure: Failure, logs: Sequence[Log], has_figures: bool) -> None:
    job, first, causes = failure
    kind = first.row.kind if first and job.verdict == "failed" else "job_hung"
    lead = finding(kind, "failure", job.summary, job.next_step, "critical", ranks=job.ranks, cause=job.cause)
    if first:
        lead.affected = sorted(first.event.hosts)
        lead.evidence |= {"line": first.event.text, "signature": first.row.id, "source": first.row.source}
    doc.findings = [replace(lead, nodes=job.nodes), *worst_first(doc.findings)]
    doc.suspects[:0] = [Suspect(cause=c.name, why=c.why, confirm=c.confirm, source=c.source) for c in causes]
    is_from_many = job.verdict == "hung" and sum(bool(_errors_of(log.sections)) for log in logs) > 1
    where = f" (in {first.source})" if first and len(logs) > 1 and not is_from_many else ""
    graves = [one.summary for one in doc.findings[1:] if one.severity == "critical"]
    rest = graves[0] if graves else doc.summary if has_figures else None
    figures = f". Apart from that: {rest}" if rest else ""
    doc.verdict, doc.failed, doc.summary = "failed", True, f"{job.summary}{where}{figures}"


def _parts(logs: Sequence[Log]) -> dict[str, list[Section]]:
    """Returns the sections of each file, and of each node of a recording."""
    parts = {log.name: log.sections for log in logs if not log.watched}
    for log in logs:
        for part in log.watched:
            name = log.name if len(log.watched) == 1 else f"{part.node}'s part of {log.name}"
            parts[name] = [*part.sections, Section(errors=_as_watched(part))]
    return parts


def _as_watched(part: Watched) -> Errors:
    """A recording also knows the node, and how the command ended."""
    errors = _errors_of(part.sections) or Errors()
    events = [replace(event, host=event.host or part.node, hosts=event.hosts or {part.node}) for event in errors.events]
    if not part.exit_status:
        for event in events:
            event.is_outlived |= event.signature in ("exception", "error_line")
    elif part.exit_status not in _STOPPED and any(section.steps for section in part.sections):
        text = f"{part.program} ended with status {part.exit_status}"
        events.append(Event(signature="exit", text=text, host=part.node, hosts={part.node}))
    return replace(errors, events=events)


def _errors_of(sections: Sequence[Section]) -> Errors | None:
    for section in reversed(sections):
        if section.errors:
            return section.errors
        if words := section.signs.get("completion_error"):
            scanner = Scanner()
            scanner.feed(words)
            return scanner.finish()
    return None


def _setup(sections: Sequence[Section], doc: Scaling) -> Setup:
    """`sections` are those of the log with the first error. Other logs may be of other runs."""
    networks = {name for section in sections for name in section.transports if name.startswith("NET/")}
    return Setup(
        settings=doc.settings,
        versions=doc.versions,
        is_one_node={section.nodes for section in sections} - {None} == {1} and not networks,
        lacks_gpudirect=bool(networks) and not any("GDRDMA" in name for name in networks),
        has_run=any(section.is_run and section.errors for section in sections),
    )


def _row(one: Logged, first: Logged | None) -> LoggedError:
    event = one.event
    if one.was_survived:
        role = "harmless" if one.role is Role.HARMLESS else "at_exit" if event.is_after_end else "survived"
    elif one is first:
        role = "first"
    else:
        role = (
            "follows"
            if first and (one.role != one.row.role or max(first.role, Role.UNKNOWN) < one.role < Role.MENTION)
            else "also"
        )
    return LoggedError(
        role=role,
        text=event.text,
        count=event.count,
        source=one.source,
        line=event.quoted_line or event.line_number or None,
        time=event.time,
        host=event.host,
        rank=event.rank,
    )


def _is_minor(one: Logged) -> bool:
    """True if the run survived it, and it shows no fault in the network or a node."""
    return one.was_survived and one.row.kind != "transport_error" and not one.row.is_local


def _note(one: Logged) -> str:
    if one.role is Role.HARMLESS:
        return f"A rank {one.row.meaning}: `{one.event.text}`"
    when = "after the run had finished" if one.event.is_after_end else "that the run went on from"
    return f"The log has an error {when}: `{one.event.text}`"


def _finding(place: int, one: Logged, errors: Mapping[str, Errors], setup: Setup) -> Finding:
    """Like findings are sorted by their ids, so the id holds the error's place in the order."""
    summary = error_text(one, errors) + (". The run went on" if one.was_survived else "")
    next_step = next_step_of(one, [cause for cause in one.row.causes if cause.fits(setup)])
    found = finding(one.row.kind, f"{place}:{one.row.id}", summary, next_step, line=one.event.text)
    return replace(found, nodes=sorted(one.event.hosts) if one.row.is_local else [])
