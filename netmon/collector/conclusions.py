"""The worker's jobs on a probe's result, which can be tens of megabytes: checking it, and putting it in context."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from netmon.base.errors import InputError
from netmon.base.hostlists import brief
from netmon.base.ranges import check_ranges
from netmon.collector.probe_view import ProbeView, view_of
from netmon.engine.probe_results import Retest, has_verdict, retest_of
from netmon.model.health import Facts, Finding, Health
from netmon.model.kinds import KINDS
from netmon.model.probe import ProbeStatus
from netmon.model.scaling import VERDICTS, Scaling, failed_probe
from netmon.model.thresholds import Thresholds
from netmon.rules.probes.context import in_context
from netmon.rules.probes.qualification import qualification
from netmon.state.snapshot import Snapshot
from netmon.storage.store import ProbeRow

MAX_RUNS = MAX_FINDINGS = 10_000


class Result(NamedTuple):
    """A scaling document that has been checked."""

    body: bytes
    failed: bool
    hosts: list[str]  # These ran its largest run.
    runs_from: bytes | None = None  # This is a second document, whose runs replace this one's.

    @classmethod
    def of(cls, scaling: Scaling) -> Result:
        hosts = max((run.hosts for run in scaling.runs), key=len, default=[])
        return cls(msgspec.json.encode(scaling), scaling.failed, hosts or [pair.a for pair in scaling.pairs[:1]])


class Conclusion(NamedTuple):
    """All that the collector keeps of a probe that has ended."""

    row: ProbeRow
    verdict: str
    simulated: bool
    retest: Retest | None
    view: ProbeView | None  # It is None for a probe that had no verdict on the network.


def _decode(body: bytes) -> Scaling:
    try:
        return msgspec.json.decode(body, type=Scaling)
    except RecursionError:
        raise InputError("the JSON is nested too deeply") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(str(error)) from None


def _check(result: Scaling) -> None:
    """Applies the limits that the wire types cannot state. What passes can be computed with, exported and stored."""
    if len(result.runs) > MAX_RUNS or len(result.findings) > MAX_FINDINGS:
        raise InputError(f"a result may hold {MAX_RUNS} runs and {MAX_FINDINGS} findings")
    # A client must accept words that it does not know. The collector must not pass them on to an older one.
    unknown = {result.verdict, *result.phases.values()}.difference(VERDICTS)
    if unknown := unknown | {finding.kind for finding in result.findings}.difference(KINDS):
        raise InputError(f"this collector does not know the verdict or kind {min(unknown)[:80]!r}")
    for finding in result.findings:
        check_ranges(finding.evidence, "evidence", 3)  # This comes first, since evidence may be of any depth.
        try:
            msgspec.convert(finding.evidence, Facts)
        except msgspec.ValidationError as error:
            raise InputError(f"a finding's evidence: {error}") from None
    if any(run.nodes < 0 or (run.ranks or 0) < 0 or (run.tool == "netmon" and not run.nodes) for run in result.runs):
        raise InputError("a run's `nodes` or `ranks` is out of range")
    check_ranges(msgspec.to_builtins(result), "result")


def check_pushed(body: bytes) -> Result:
    _check(result := _decode(body))
    return Result.of(result)


def check_from_node(body: bytes, sender: str, nodes: Sequence[str], is_running: bool) -> Result:
    """Only the first node gives a verdict, only on a probe that ran, and only about the nodes that took part."""
    result = _decode(body)
    try:
        _check(result)
        if strangers := _nodes_named(result).difference(nodes):
            raise InputError(f"it names {brief(strangers)}, outside the probe")
        if not result.failed and (sender != nodes[0] or not is_running):
            raise InputError("only the first node of a running probe gives the verdict")
    except InputError as error:
        return Result.of(failed_probe(f"the result from {sender} was refused: {error}", [sender]))
    if sender != nodes[0]:
        result = Scaling(verdict="undetermined", summary=result.summary, failed=True, failed_nodes=result.failed_nodes)
    return Result.of(result)


def _nodes_named(result: Scaling) -> set[str]:
    named = {*result.failed_nodes}
    named.update(name for run in result.runs for name in (*run.hosts, *(port.node for port in run.ports)))
    named.update(name for pair in (*result.pairs, *result.cross_rail_pairs) for name in (pair.a, pair.b))
    named.update(name for crossing in result.crossings for group in crossing.groups for name in group)
    named.update(name for rack in result.racks for name in rack.nodes)
    named.update(name for finding in result.findings for name in (*finding.nodes, *finding.affected))
    return named


def conclude(
    status: ProbeStatus,
    result: Result,
    snapshot: Snapshot,
    from_counters: Sequence[Finding],
    health: Health | None,
    earlier: Sequence[bytes],
) -> Conclusion:
    """`health` and `earlier` are for a qualification: its nodes' health, and the earlier probes in JSON."""
    limits, scaling, state = snapshot.limits, _decode(result.body), snapshot.open()
    if result.runs_from:
        scaling.runs = _decode(result.runs_from).runs
    [(fabric_name, _)] = snapshot.topologies
    status = replace(
        status, result=in_context(scaling, state.fabrics[fabric_name], from_counters, limits.collapse_ratio)
    )
    if status.request and health and status.result:
        past = [own for body in earlier if (own := msgspec.json.decode(body, type=ProbeStatus).result)]
        nodes, now = status.request.nodes, status.ended_at or status.started_at
        status.qualification = qualification(status.result, nodes, now, limits.collapse_ratio, health, past)
    return conclusion_of(status, limits)


def conclusion_of(status: ProbeStatus, limits: Thresholds) -> Conclusion:
    assert status.result is not None
    row = ProbeRow(status.id, status.started_at, msgspec.json.encode(status))
    is_charted = has_verdict(status) and status.result.measured != "nvlink"  # The charts are of the network's rates.
    view = view_of(status.result, status.ended_at, limits) if is_charted else None
    return Conclusion(row, status.result.verdict, status.result.simulated, retest_of(status, limits), view)
