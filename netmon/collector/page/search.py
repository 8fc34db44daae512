"""Finds nodes, switches, ports, cables and jobs by a part of a name, or by a GUID."""

from __future__ import annotations

import contextlib
import heapq
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from netmon.base.errors import InputError
from netmon.collector.page.told import Document
from netmon.collector.service import Collector
from netmon.engine.link_document import link_document
from netmon.model.links import name_or_guid
from netmon.state.fabric import Fabric
from netmon.state.state import State
from netmon.topology.graph import End

_MAX_HITS, _MAX_OWNERS = 30, 4


class Hit(NamedTuple):
    view: str
    name: str
    fabric: str | None = None
    detail: str = ""


def _described_nodes(state: State) -> set[str]:
    """Returns the nodes of the topologies, without those whose agents give them another name."""
    names: set[str | None] = set()
    for fabric in state.fabrics.values():
        names.update(own.node for own in fabric.topology.hosts if own.guid not in state.hosts.by_guid)
        names.update(name for switch in fabric.topology.switches.values() for name in switch.nodes)
        names.update(lost.name.node for lost in fabric.lost_ends.values() if lost.name.node != lost.end[0])
    return set(filter(None, names))


def is_node(state: State, name: str) -> bool:
    is_described = any(own.switch_ends_of(name) or own.topology.leaves_of(name) for own in state.fabrics.values())
    return name in state.nodes or is_described or any(name == node for node, _ in state.sweepers)


def switches(state: State) -> Iterator[tuple[Fabric, str, str]]:
    """Yields the fabric, the GUID and the name of each switch, also of one that has left its topology."""
    for guid, switch in state.switches.by_guid.items():
        fabric = state.fabric_numbered(switch.fabric)
        yield fabric, guid, fabric.switch_name(guid)
    for fabric in state.fabrics.values():
        if not fabric.topology.has_ports:
            yield from ((fabric, guid, own.name) for guid, own in fabric.topology.switches.items())


def _best(hits: Iterable[Hit], text: str, most: int) -> list[Hit]:
    """A whole name comes first, and then one that begins with the text. Shorter names put gpu2 before gpu10."""
    return heapq.nsmallest(
        most, hits, key=lambda hit: (not hit.name.lower().startswith(text), len(hit.name), hit.name, hit.fabric or "")
    )


def _owners(state: State, text: str) -> Iterator[Hit]:
    guid, is_hex = name_or_guid(text), len(text) >= 6
    names = state.nodes.keys() | state.derived(_described_nodes, state) | {node for node, _ in state.sweepers}
    yield from (Hit("node", name) for name in names if text in name.lower())
    for fabric, own, name in switches(state):
        if text in name.lower() or own == guid or (is_hex and text in own):
            yield Hit("switch", name, fabric.name, "" if text in name.lower() else own)


def _ports_of(state: State, owner: Hit) -> Iterator[Hit]:
    if owner.view == "node":
        own = state.nodes[owner.name].ports.values() if owner.name in state.nodes else ()
        yield from (Hit("port", port.label, state.fabric_of(port).name) for port in own)
    for fabric in state.fabrics.values():
        ends = list(filter(None, map(fabric.peer, fabric.switch_ends_of(owner.name)))) if owner.view == "node" else []
        if owner.fabric == fabric.name:
            known = filter(None, map(state.switches.by_guid.get, state.switches_named(owner.name)))
            ends = [End(own.guid, number) for own in known if own.fabric == fabric.number for number in own.rows]
        yield from (Hit("port", fabric.link_end(end).label, fabric.name) for end in ends)


def _ports_and_cables(collector: Collector, typed: str) -> list[Hit]:
    state, hits = collector.engine.state, []
    name = typed.partition("->")[0].removesuffix("<").strip()
    guid, text = name_or_guid(name), name.lower()
    adapter = next(filter(None, (own.topology.adapters.get(guid) for own in state.fabrics.values())), None)
    if by_guid := adapter or (state.hosts.by_guid[guid].port if guid in state.hosts.by_guid else None):
        name = f"{guid}/{by_guid.port}"
    if "/" not in name:
        return []
    for fabric in state.fabrics:  # This also takes a front-panel label, and GUID/PORT.
        with contextlib.suppress(InputError):
            link = link_document(collector.engine, name, collector.clock(), fabric)
            hits += [Hit("port", link.ends[0].name, fabric), *[Hit("cable", link.name, fabric)] * (len(link.ends) > 1)]
    head = text.partition("/")[0]
    ports = {port for owner in _best(_owners(state, head), head, _MAX_OWNERS) for port in _ports_of(state, owner)}
    return hits + _best((port for port in ports if text in port.name.lower()), text, _MAX_HITS + 1)


async def search(collector: Collector, typed: str) -> Document:
    state, typed, saver = collector.engine.state, typed.strip(), collector.saver
    if collector.is_small:
        await collector.apply_reports()
    text = typed.lower()
    stored = await saver.read(saver.store.job_ids, typed, _MAX_HITS + 1)
    jobs = dict.fromkeys(stored, True) | {name: job.record.has_ended for name, job in state.jobs.by_id.items()}
    named = [Hit("job", name, None, "ended" if jobs[name] else "running") for name in jobs if text in name.lower()]
    hits = [*_best([*_owners(state, text), *named], text, _MAX_HITS + 1), *_ports_and_cables(collector, typed)]
    hits = list(dict.fromkeys(hits)) if text else []
    return {"hits": [hit._asdict() for hit in hits[:_MAX_HITS]], "has_more": len(hits) > _MAX_HITS}
