"""Gathers all that the collector knows, for a recording or an audit."""

from __future__ import annotations

from collections.abc import Iterable

from netmon.collector import uploads
from netmon.collector.known_switches import known_switches
from netmon.collector.service import Collector
from netmon.collector.worker import Worker
from netmon.model.cables import STANDS_SECONDS
from netmon.model.health import Finding

_RECORDED_PROBES = 20


async def snapshot_pieces(collector: Collector, worker: Worker) -> list[bytes]:
    """Returns a `Snapshot` in JSON, which the worker writes."""
    await collector.health()
    engine, state = collector.engine, collector.engine.state
    probes, switches = await collector.probes.statuses(_RECORDED_PROBES), await known_switches(state)
    context = {
        "nodes": [(state.hosts.remember(node), node.seen_at) for node in state.nodes.values()],
        "switches": switches,
        "lost_cables": state.lost_cables,
        "cables": state.cables.for_recording(_marginal_owners(engine.findings)),
        "findings": engine.findings,
        "hung_jobs": state.jobs.hung_records(),
        "silences": engine.silences_at(collector.clock()),
    }
    texts = collector.saver.topologies, state.routes.only(state.routes.tables)
    now = collector.clock()
    managed = [name for name, own in state.subnets.items() if own.managers is not None and own.stale_at > now]
    read = managed, int(state.cables.fresh(now - STANDS_SECONDS).sum())
    pieces = worker.stream(uploads.write_snapshot, state.limits, context, probes, *texts, *read)
    return [piece async for piece in pieces]


def _marginal_owners(findings: Iterable[Finding]) -> list[str]:
    ends = (link.from_end for finding in findings if finding.kind == "link_marginal" for link in finding.links)
    return [owner for end in ends if end for owner in (end.node, end.guid) if owner]
