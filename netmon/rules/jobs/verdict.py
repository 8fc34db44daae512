"""Judges a job by its traces: first whether it hangs, and then why it is slow."""

from __future__ import annotations

from msgspec.structs import replace

from netmon.base.units import count_text
from netmon.formats.failures.causes import Setup
from netmon.formats.failures.signatures import Role
from netmon.model.job import JobDocument
from netmon.model.traces import Traces
from netmon.rules.jobs.absent import Timeouts
from netmon.rules.jobs.failures import judge_errors
from netmon.rules.jobs.first_cause import in_order
from netmon.rules.jobs.hangs import Waits, cut_off, mismatch
from netmon.rules.jobs.joined import Joined, call_text, ranks_text, subject
from netmon.rules.jobs.pace import LEAST_COLLECTIVES, LOSS_RATIO, Pace

INVISIBLE = "Collectives in CUDA graphs, and kernels that bypass PyTorch such as DeepEP's, are not recorded."
_ONE_MOMENT = "One set of dumps cannot show that nothing moves. If the job still ran, take them again to be sure."
_COLLECT = "Collect every rank's Flight Recorder dump in one folder."


def judge_traces(traces: Traces, link_gbps: float | None = None) -> JobDocument:
    traces = replace(traces, idle=traces.idle | Timeouts(traces.logs.values()).idle)
    result = _by_calls(traces, link_gbps)
    failure = judge_errors(traces.logs, in_order(traces.logs), Setup()) if traces.logs else None
    if not failure:
        return result
    logged = replace(failure.job, state="ended", blind_spots=result.blind_spots)
    if result.verdict not in ("hung", "failed"):
        return logged
    if failure.first and failure.first.role < Role.NO_ANSWER:  # The dumps show only what followed from it.
        return replace(
            logged,
            cause=logged.cause or (result.cause if result.cause == "dead_rank" else None),
            ranks=logged.ranks or result.ranks,
            nodes=logged.nodes or result.nodes,
            summary=f"{logged.summary}. {result.summary}" if result.cause else logged.summary,
        )
    return result if result.cause else replace(logged, verdict=result.verdict)


def _by_calls(traces: Traces, link_gbps: float | None) -> JobDocument:
    job = Joined(traces)
    has_failed = traces.has_errors or any(own.has_errors for own in traces.roll_calls)
    has_stopped = has_failed or traces.timed_out or bool(traces.idle)
    result = mismatch(job) or cut_off(job) or (_stopped(job) if has_stopped else _running(job, link_gbps))
    hosts = {rank: host for own in traces.roll_calls for rank, host in own.hosts.items()}
    unseen = job.world - traces.ranks.keys() - set(result.ranks)
    lacking = [f"There is no dump of {ranks_text(unseen)}."] if unseen else []
    return replace(
        result,
        state="ended" if has_stopped else "unknown",
        verdict="failed" if has_failed and not traces.timed_out else result.verdict,
        nodes=sorted({hosts[rank] for rank in result.ranks if rank in hosts}),
        blind_spots=[*result.blind_spots, *lacking, *traces.notes, INVISIBLE],
    )


def _stopped(job: Joined) -> JobDocument:
    """Judges a job in which a collective is known to have timed out or failed."""
    waits = Waits(job)
    if result := waits.culprits() or waits.deadlock() or waits.in_the_network():
        return result
    return JobDocument(
        verdict="hung", summary="A collective did not finish, but these files do not show why", next_step=_COLLECT
    )


def _running(job: Joined, link_gbps: float | None) -> JobDocument:
    """Judges a job that may have been running when it was dumped."""
    waits, pace = Waits(job), Pace(job)
    is_timed = len(pace.timed) >= LEAST_COLLECTIVES and pace.seconds > 0
    slow = pace.hot_rank() or (pace.late_rank() if is_timed else None)
    # A late rank is often caught while the others wait for it.
    if (hung := waits.culprits()) and not (slow and set(hung.ranks) <= set(slow.ranks)):
        if waits.is_still:
            return replace(hung, blind_spots=[_ONE_MOMENT])
        if hung.cause == "dead_rank":
            absent = subject(hung.ranks, "has", "have")
            return undetermined(f"{absent} no dump. The others cannot tell a dead rank from a lost file", _COLLECT)
    if call := waits.inside_one_collective():
        inside = f"Every rank is inside {call_text(call)}"
        if slow:
            return replace(slow, blind_spots=[f"{inside}. {_ONE_MOMENT}"])
        summary = f"{inside}. One set of dumps cannot tell a hang in the network from a job at work"
        return undetermined(summary, "Dump the ranks again, and see whether they have moved.")
    if is_timed and link_gbps:
        slow = slow or pace.slow_network(link_gbps * 1e9 / 8)
    return slow or (_even(job, pace, link_gbps) if is_timed else _untimed(job, pace))


def _untimed(job: Joined, pace: Pace) -> JobDocument:
    if len(job.traces.ranks) < 2:
        return undetermined("No rank is seen to hang, but its speed cannot be compared with another's", _COLLECT)
    if len(pace.finished) > LEAST_COLLECTIVES:
        return undetermined(
            "No rank is seen to hang or to be hot. The dumps have no durations, so they cannot tell a healthy job from "
            "a late rank or a slow network",
            "Run the job on NCCL with TORCH_NCCL_ENABLE_TIMING=1.",
        )
    return undetermined(
        f"No rank is seen to hang, but the dumps share only {count_text(len(pace.finished), 'finished collective')}",
        "Dump all ranks at one time, after a few steps, and with TORCH_FR_BUFFER_SIZE=2000.",
    )


def _even(job: Joined, pace: Pace, link_gbps: float | None) -> JobDocument:
    """Judges a job in which no rank stands out."""
    link_bytes_per_s = (link_gbps or 0) * 1e9 / 8
    summary = evenness_text(pace, link_bytes_per_s)
    if job.world - job.traces.ranks.keys():
        return undetermined(f"{summary}. A rank without a dump may be late", _COLLECT)
    if pace.transfer_ratio() <= LOSS_RATIO or (link_gbps and pace.wires(link_bytes_per_s)):
        return JobDocument(verdict="healthy", summary=summary)
    if link_gbps:
        summary += ". The collectives are too small to tell a healthy network from a slow one"
        return undetermined(summary, "Run netmon scale-test on the job's nodes.")
    summary += ". Without the link's rate, that cannot tell a healthy network from a slow one"
    return undetermined(summary, "Give the rate of one GPU's link with --link-gbps.")


def evenness_text(pace: Pace, link_bytes_per_s: float) -> str:
    text = f"No rank holds the others up, and moving data takes {pace.transfer_ratio():.0%} of the time"
    wires = pace.wires(link_bytes_per_s)
    return text + (f", at {wires[0].bytes_per_s * 8e-9:.3g} Gb/s a rank" if wires else "")


def undetermined(summary: str, next_step: str) -> JobDocument:
    return JobDocument(verdict="undetermined", summary=summary, next_step=next_step)
