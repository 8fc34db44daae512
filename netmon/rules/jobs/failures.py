"""Judges a job by the errors in its logs. `netmon explain` and `netmon why --traces` both use it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from netmon.base.hostlists import brief
from netmon.base.units import count_text
from netmon.formats.failures.causes import Cause, Setup
from netmon.formats.failures.lines import link_layers
from netmon.formats.failures.signatures import Role
from netmon.model.failures import Errors
from netmon.model.job import JobDocument
from netmon.rules.jobs.absent import Timeouts, culprits
from netmon.rules.jobs.first_cause import Logged, hosts_of_ranks
from netmon.rules.jobs.joined import ranks_text

_ADAPTER = re.compile(r"\b(?:mlx\d_\w{1,12}|(?:bnxt_re|ionic_|irdma|rocep|ibp)\d\w{0,12})")
_LAST_WORDS_LINES = 10
_WORKED_COLLECTIVES = 100  # A job that has finished so many has a set-up that can work.


class Failure(NamedTuple):
    job: JobDocument
    first: Logged | None  # It is None where only a report shows the failure.
    causes: Sequence[Cause] = ()  # The input rules none of these out.


def judge_errors(logs: Mapping[str, Errors], ordered: Sequence[Logged], setup: Setup) -> Failure | None:
    """Returns None unless the logs show that the job crashed or hung."""
    live = [one for one in ordered if not one.was_survived]
    is_fatal = any(one.row.role not in (Role.WARNING, Role.UNKNOWN, Role.MENTION) for one in live)
    # Nearly all of NCCL's warnings end the call, but a job that has worked may log one as it shuts down.
    is_fatal |= any(one.role is Role.UNKNOWN and not (one.event.has_run or setup.has_run) for one in live)
    first = live[0] if is_fatal else None
    timeouts = Timeouts(logs.values())
    named = culprits(logs.values(), timeouts)
    if named and not (first and first.role < Role.NO_ANSWER):
        hosts = hosts_of_ranks(logs)
        named.nodes = named.nodes or sorted({hosts[rank] for rank in named.ranks if rank in hosts})
        return Failure(named, first)
    if not first:
        return None

    layers = set(link_layers(first.event.text)) or {layer for own in logs.values() for layer in own.link_layers}
    worked = any(own.number > _WORKED_COLLECTIVES for own in timeouts.of_rank.values())
    setup = setup._replace(
        text=first.event.text,
        link_layer=layers.pop() if len(layers) == 1 else None,
        has_run=setup.has_run or first.event.has_run or worked,
        has_joined=timeouts.has_every_rank,
    )
    causes = [cause for cause in first.row.causes if cause.fits(setup)]
    if first.row.id == "watchdog" and timeouts.of_rank:
        sentences = [timeouts.text(), timeouts.caveat()]
    else:
        sentences = [error_text(first, logs), *filter(None, [named.summary if named else _sequel(first, live, logs)])]
    if first.row.id in ("segfault", "crash", "bus_error") and (words := _last_words(first, live)):
        sentences.append(f"Just before it, the log has `{words}`")
    if first.role is Role.ECHO:
        sentences.append("The error that began it is not in these logs")
    if first.event.is_outlived and first.role is not Role.WARNING:
        sentences.append("The log goes on after it, with a restart or with another rank's output")
    event, is_own = first.event, first.role is Role.CAUSE and first.row.kind != "transport_error"
    job = JobDocument(
        verdict="hung" if first.row.kind == "job_hung" else "failed",
        cause=first.row.job_cause,
        ranks=sorted(event.ranks) if is_own and len(event.ranks) == 1 and first.row.job_cause != "mismatch" else [],
        nodes=sorted(event.hosts) if first.row.is_local else [],
        summary=". ".join(sentences),
        next_step=next_step_of(first, causes),
    )
    return Failure(job, first, causes)


def next_step_of(one: Logged, causes: Sequence[Cause]) -> str:
    if one.row.next_step or not causes:
        return one.row.next_step or "Read the log around this line."
    return f"{causes[0].confirm[0].upper()}{causes[0].confirm[1:]}."


def error_text(one: Logged, logs: Mapping[str, Errors]) -> str:
    """Returns a sentence that says who logged an error, what it means, and whom it names."""
    event = one.event
    who = " on ".join(filter(None, (None if event.rank is None else f"Rank {event.rank}", event.host)))
    if one.row.role is Role.STOP or not who:
        who = {Role.STOP: "The job", Role.EXIT: "The job", Role.MENTION: "A program"}.get(one.row.role, "A rank")
    details = [f"adapter {found[0]}"] if (found := _ADAPTER.search(event.text)) else []
    names = {address: host for errors in logs.values() for address, host in errors.host_of_address.items()}
    if peers := {names.get(peer, peer) for peer in event.peers}:
        details.append(f"{'peer' if len(peers) == 1 else 'peers'} {brief(peers)}")
    text = f"{who} {one.row.meaning}" + (f", with {' and '.join(details)}" if details else "")
    text += f": `{event.text}`" if one.row.is_varied or one.row.role in (Role.CAUSE, Role.EXIT) else ""
    if one.row.role is Role.STOP:
        return text
    if (hosts := event.hosts - {event.host}) and (one.row.is_local or len(event.ranks) < 2):
        return f"{text}. So did {brief(hosts)}"
    return f"{text}. So did {ranks_text(ranks)}" if (ranks := event.ranks - {event.rank}) else text


def _last_words(crash: Logged, live: Sequence[Logged]) -> str | None:
    """A library often logs why it is about to crash, in words that have no row."""
    before = [
        one.event
        for one in live
        if one.source == crash.source and 0 < crash.event.line_number - one.event.line_number <= _LAST_WORDS_LINES
        if one.role in (Role.UNKNOWN, Role.MENTION)
    ]
    return min(before, key=lambda event: event.line_number).text if before else None


def _sequel(first: Logged, live: Sequence[Logged], logs: Mapping[str, Errors]) -> str | None:
    """Says what became of the job after its first error."""
    if first.role is Role.WARNING:
        then = next(one for one in live if one.role is not Role.WARNING)
        text = error_text(then, logs)
        return f"Then {text[0].lower() + text[1:] if text.startswith(('Rank ', 'A rank ', 'The job ')) else text}"
    waited = {rank for one in live if one.row.role in (Role.TIMEOUT, Role.ECHO) for rank in one.event.ranks}
    if first.role < Role.TIMEOUT and (others := waited - first.event.ranks) and first.event.ranks:
        return f"{count_text(len(others), 'other rank')} timed out or lost a connection, which follows from that"
    return None
