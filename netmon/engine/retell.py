"""Says why what ran on some nodes was slow, from reports that know of no job."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from netmon.base.hostlists import brief
from netmon.engine.engine import Engine
from netmon.engine.health import health_of
from netmon.engine.replay import Player
from netmon.model.health import Episode
from netmon.model.history import HistoryFilter
from netmon.model.job import JobDocument, JobRecord
from netmon.model.kinds import row_of
from netmon.model.report import Report
from netmon.model.thresholds import SLOWEST_PACE_SECONDS, Thresholds
from netmon.rules.jobs.story import Question, tell
from netmon.state.fabric import Fabric
from netmon.state.meter import KNOWN
from netmon.state.recorded import Placed
from netmon.state.state import State
from netmon.topology.graph import Topology

_SEEN_RATIO, _LEAST_PACE_SECONDS = 0.9, 5.0
_NO_ID = "No job is known, so these nodes' traffic is taken for one job's, and a hang is not told from its end."


def _are_placed(fabric: Fabric, nodes: Sequence[str]) -> bool:
    return fabric.topology.has_ports and all(map(fabric.leaves_of, nodes))


class _Watch:
    """Counts the time for which a fault would have shown."""

    def __init__(self, nodes: Sequence[str], since: float) -> None:
        self._nodes, self._at, self._seen_until = tuple(nodes), since, dict[str | None, float]()
        self.seen_seconds: dict[str | None, float] = dict.fromkeys([*nodes, None], 0.0)  # None stands for the waits.

    def look(self, state: State, now: float) -> None:
        self.count(now)
        nodes = [state.nodes[name] for name in self._nodes if name in state.nodes]
        self._seen_until = {node.name: node.stale_at for node in nodes}
        rows = [port.row for node in nodes for port in node.ports.values() if port.is_up and port.role == "compute"]
        hosts, switches = state.hosts.columns, state.switches.table.in_use()
        fabric = state.compute_fabric(self._nodes)
        is_own = (switches.fabric == fabric.number) & switches.is_up
        is_placed = state.derived(_are_placed, fabric, self._nodes)
        is_known = (switches.wait_state[is_own] == KNOWN) & (switches.capacity_bytes_per_s[is_own] > 0)
        if rows and (hosts.wait_state[rows] == KNOWN).all():
            self._seen_until[None] = float(hosts.stale_at[rows].max())
        elif is_placed and is_own.any() and is_known.mean() >= _SEEN_RATIO:
            self._seen_until[None] = float(switches.stale_at[is_own].max())

    def count(self, now: float) -> None:
        for name, until in self._seen_until.items():
            self.seen_seconds[name] += max(min(now, until) - self._at, 0.0)
        self._at = max(now, self._at)


def retell(
    reports: Iterable[Report], topologies: Mapping[str, Topology], nodes: Sequence[str], since: float, until: float
) -> JobDocument:
    """The reports should begin a little before `since`. `topologies` may change while they are read.

    One engine takes the nodes for one job, which shows more if they were. If they ran several, that hides congestion
    which the other engine finds.
    """
    job, asked, watch = brief(nodes), frozenset(nodes), _Watch(nodes, since)
    joint, apart = players = [Player(Engine(Thresholds()), 0.0) for _ in range(2)]
    filed: dict[str, Topology] = {}
    pace_seconds = SLOWEST_PACE_SECONDS  # Assessing is most of the work, and once a scrape is enough.
    for report in reports:
        for name in [name for name, topology in topologies.items() if filed.get(name) is not topology]:
            filed[name] = topologies[name]
            for player in players:
                player.engine.set_topology(filed[name], name)
        pace_seconds = min(pace_seconds, report.interval_seconds or pace_seconds)
        joint.assess_seconds = apart.assess_seconds = max(pace_seconds, _LEAST_PACE_SECONDS)
        apart.play(Placed(report.time, report, report.node))
        if at := joint.play(Placed(report.time, replace(report, jobs=[job]) if report.node in asked else report)):
            watch.look(joint.engine.state, at)
    engine, now = joint.engine, joint.now
    for player in players:
        player.engine.assess(now)
    watch.look(engine.state, now)
    watch.count(until)
    known, end = engine.state.jobs.by_id.get(job), max(min(now, until), since)
    record = known.record if known else JobRecord(id=job, since=since, last_seen=until)
    record = replace(record, nodes=set(nodes), last_seen=end, has_ended=True, spells=[], doubt=None)
    record.since, wanted = min(record.since, since), HistoryFilter(since=since, until=until, nodes=asked)
    results = [tell(Question(record, _episodes(own.engine, wanted), since, until)) for own in players]
    result = max(results, key=lambda own: (bool(own.cause), any(finding.is_serious for finding in own.findings)))
    unseen = [name for name, seconds in watch.seen_seconds.items() if seconds < _SEEN_RATIO * (until - since)]
    doubts = []
    if names := list(filter(None, unseen)):
        doubts.append(f"there are no readings of {brief(names)} for some or all of that time")
    elif unseen:
        doubts.append("for some or all of that time, neither their own waits are known nor those of their switches")
    # With no job's own record, nothing shows that a fault or a full link did no harm.
    doubts += (own.summary for own in result.findings if own.is_serious or row_of(own.kind).scope == "traffic")
    if doubts and not result.cause:
        summary = f"No fault is known to have slowed what ran on {job}, but {doubts[0]}"
        result = replace(result, verdict="undetermined", summary=summary, next_step="")
    for finding in result.findings:
        finding.jobs = [own for own in finding.jobs if own != job]
    gaps = [f"{text[0].upper()}{text[1:]}." for text in doubts[:1] if unseen]
    blind_spots = [_NO_ID, *gaps, *health_of(engine, now, nodes).blind_spots]
    timeline = [stretch for stretch in result.timeline if stretch.until != stretch.since or stretch.since != end]
    return replace(result, job="", state="unknown", timeline=timeline, blind_spots=blind_spots)


def _episodes(engine: Engine, wanted: HistoryFilter) -> list[Episode]:
    ledger = engine.ledger
    rows = {(own.finding.id, own.finding.since): own for own in ledger.changes}
    rows = {key: own for key, own in rows.items() if key not in ledger.retracted}
    rows |= {(own.finding.id, own.finding.since): own for own in ledger.open_episodes}
    return [own for own in rows.values() if wanted.matches(own) and row_of(own.finding.kind).scope != "job"]
