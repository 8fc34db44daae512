"""Chooses which findings get a recording, and on a large cluster which nodes and routes are in it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import chain, islice

from netmon.model.health import Finding
from netmon.model.history import nodes_of
from netmon.model.kinds import row_of
from netmon.state.state import State
from netmon.topology.routes import Routes

_ALL_NODES_UP_TO, _MAX_NODES = 256, 512
_NODES_OF_A_FINDING, _PEERS = 128, 16
_MAX_ROUTES = 8_000_000  # These are about 90 MB of text, and hold all the tables of 1,024 nodes with 8 adapters.


def deserves_recording(finding: Finding) -> bool:
    """True if it is critical, or is a warning that hurts a job. Congestion does, even where jobs have no ids."""
    scope = (row := row_of(finding.kind)).scope
    hurts_a_job = scope == "traffic" or (bool(finding.jobs) and scope != "coverage" and not row.is_early_sign)
    return not finding.is_from_probe and (finding.severity == "critical" or (finding.is_serious and hurts_a_job))


def add_nodes(kept: set[str], finding: Finding) -> bool:
    """Adds as many as fit, those at fault first. Returns False if the nodes at fault are all left out."""
    names = dict.fromkeys([*finding.facts.suspected_nodes, *nodes_of(finding)])
    more = [name for name in islice(names, _NODES_OF_A_FINDING) if name not in kept]
    kept.update(more[: _MAX_NODES - len(kept)])
    return not (finding.nodes and kept.isdisjoint(finding.nodes))


def add_nodes_of_jobs(kept: set[str], findings: Sequence[Finding], state: State) -> None:
    """Whether a job is hurt is judged on all its nodes. Some room stays free for the findings to come."""
    jobs = {job for finding in findings for job in finding.jobs}
    more = (node.name for node in state.nodes.values() if node.name not in kept and not jobs.isdisjoint(node.jobs))
    kept.update(list(islice(more, max(_MAX_NODES - _NODES_OF_A_FINDING - len(kept), 0))))


def first_nodes(state: State) -> set[str] | None:
    """Returns None for all nodes. Otherwise a few are there from the start, since some rules compare with peers."""
    if len(state.nodes) <= _ALL_NODES_UP_TO:
        return None
    return set(islice(state.nodes, 0, None, -(-len(state.nodes) // _PEERS)))


def routes_for(state: State, findings: Sequence[Finding], nodes: Iterable[str]) -> Routes:
    """Returns as many tables as fit: first of the switches at fault, then of the nodes' leaves, then of the rest."""
    ends = (end for finding in findings for link in finding.links for end in (link.from_end, link.to_end))
    leaves = (guid for name in nodes for fabric in state.fabrics.values() for guid in fabric.leaves_of(name))
    tables, chosen, count = state.routes.tables, [], 0
    for guid in dict.fromkeys(chain((end.guid for end in ends if end and end.guid), leaves, tables)):
        if (count := count + len(tables.get(guid, b""))) > _MAX_ROUTES:
            break
        chosen.append(guid)
    return state.routes.only(chosen)
