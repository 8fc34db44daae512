"""Reads all the exporters' series, a piece of time after another, and says what it found."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from multiprocessing.pool import ThreadPool
from operator import attrgetter
from typing import NamedTuple

from netmon.base.errors import InputError
from netmon.base.hostlists import brief
from netmon.base.units import count_text
from netmon.importers.prometheus import names
from netmon.importers.prometheus.cabling import Cabling
from netmon.importers.prometheus.hosts import Hosts
from netmon.importers.prometheus.samples import Query, Series
from netmon.importers.prometheus.server import Access, Server
from netmon.importers.prometheus.switches import Switches
from netmon.model.report import Report

_EXPORTERS = (names.INFINIBAND_EXPORTER, names.UFM, names.NODE_EXPORTER, names.DCGM_EXPORTER)
_PIECE_SAMPLES = 2_000_000
_FIRST_PIECE_SECONDS, _SHORTEST_PIECE_SECONDS, _LONGEST_PIECE_SECONDS = 130.0, 30.0, 1800.0
_LABEL = r"[A-Za-z_][A-Za-z0-9_]*"
_MATCHER = re.compile(
    rf"""\s*({_LABEL})\s*(=~|!~|!=|=)\s*("(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|[^\s,"'\\]+)\s*(?:,|$)"""
)
_SLOW_PACE_SECONDS = 150.0
_PEERS = 3  # So many nodes show which of their ports should be up.


class Source(NamedTuple):
    access: Access
    match: str = ""  # `matchers` makes this.
    host_label: str | None = None
    topology_text: str | None = None


def matchers(text: str) -> str:
    """Returns label matchers as PromQL. The braces may be left out, and so may the quotes, which a shell takes away."""
    text, found, place = text.strip().removeprefix("{").removesuffix("}").strip(), [], 0
    while place < len(text):
        if not (matcher := _MATCHER.match(text, place)):
            raise InputError(f'{text[:80]!r} should be label matchers, such as cluster="a",job=~"gpu.*"')
        label, operator, value = matcher.groups()
        found.append(label + operator + (value if value[0] in "\"'" else f'"{value}"'))
        place = matcher.end()
    return ",".join(found)


class Importer:
    """Times that are asked for again give no report twice. It holds no connection, so it can pass to a worker."""

    def __init__(self, source: Source, topologies: Mapping[str, str], known_nodes: Collection[str] = ()) -> None:
        self.source, self.cabling = source, Cabling(topologies)
        self.hosts, self._switches = Hosts(source.host_label), Switches(self.cabling)
        self.hosts.names.known.update(known_nodes)
        self._queries = [Query(own.names, own.split_label, source.match) for own in _EXPORTERS]
        self._found: set[str] = set()
        self._warnings: list[str] = []
        self._piece_seconds = _FIRST_PIECE_SECONDS

    def pieces(self, server: Server, since: float, until: float) -> Iterator[tuple[float, list[Report]]]:
        """Yields the end of each piece of time, and its reports in order. The next piece empties that list."""
        with ThreadPool(1) as pool:  # The server works on the next piece meanwhile. Ctrl-C does not wait for this pool.
            fetching = pool.apply_async(self._fetch, (server, since, until))
            while since < until:
                since, (swept, ufm, hosts, gpus) = fetching.get()
                if since < until:
                    fetching = pool.apply_async(self._fetch, (server, since, until))
                reports = self._switches.reports(swept, ufm)
                reports += self.hosts.reports(hosts, gpus, list(self.cabling.topologies.values()))
                reports.sort(key=attrgetter("time"))
                yield since, reports
                reports.clear()

    def _fetch(self, server: Server, since: float, until: float) -> tuple[float, list[list[Series]]]:
        until = min(since + self._piece_seconds, until)
        every = [query.read(server, since, until) for query in self._queries]
        self._found.update(series.name for own in every for series in own)
        self._warnings = server.warnings[:3]
        if until - since >= _SHORTEST_PIECE_SECONDS:
            samples = sum(len(series.times) for own in every for series in own)
            seconds = (until - since) * min(_PIECE_SAMPLES / (samples or 1), 4.0)
            self._piece_seconds = min(max(seconds, _SHORTEST_PIECE_SECONDS), _LONGEST_PIECE_SECONDS)
        return until, every

    @property
    def pace_seconds(self) -> float | None:
        """The time between two scrapes of the target that is scraped most often."""
        return min(self._paces(), default=None)

    def found(self) -> Iterator[str]:
        """Yields a sentence for each exporter whose series were found."""
        nodes, devices = self.hosts.nodes.values(), self._switches.devices.values()
        if own := [node for node in nodes if node.port_count]:
            ports, pace = (
                count_text(sum(node.port_count for node in own), "port"),
                max(n.scrapes.pace_seconds for n in own),
            )
            yield f"node_exporter has {ports} of {brief(node.name for node in own)}, read every {pace:.0f} s."
        if own := [node for node in nodes if node.gpus]:
            gpus = count_text(sum(len(node.gpus[-1]) for node in own), "GPU")
            yield f"dcgm-exporter has {gpus} of {brief(node.name for node in own)}."
        for name, is_ufm in (("infiniband_exporter", False), ("UFM", True)):
            if swept := [device for device in devices if device.is_ufm == is_ufm]:
                count, pace = (
                    sum(d.is_switch for d in swept),
                    max(d.run_seconds or d.scrapes.pace_seconds for d in swept),
                )
                adapters = f" and {count_text(len(swept) - count, 'adapter port')}" * (len(swept) > count)
                yield f"{name} has {count} switch{'es' * (count != 1)}{adapters}, read every {pace:.0f} s."

    def lacks(self) -> Iterator[str]:
        """Yields a sentence for each thing that the reports leave out."""
        topologies = self.cabling.topologies.values()
        yield from names.missing(self._found | ({names.UPLINK} if topologies else set()))
        nodes = [node for node in self.hosts.nodes.values() if node.port_count]
        remedy = "--host-label names the label that holds a node's name."
        if twins := brief(node.name for node in nodes if node.twins):
            yield f"Several machines are called {twins}, and one is read. --prometheus-match picks it, and {remedy}"
        if unnamed := brief(self.hosts.unnamed, plural="targets"):
            yield f"The series of {unnamed} have no label {self.source.host_label or 'instance'}, and are left out."
        if nodes and (apart := brief(node.name for node in self.hosts.nodes.values() if not node.port_count)):
            yield f"The GPUs of {apart} are left out, since node_exporter has no port under that name. {remedy}"
        if len(nodes) < _PEERS and (unused := brief(node.name for node in nodes if node.has_unused_ports)):
            yield f"Some ports of {unused} have been down since the boot. --topology says whether they have cables."
        if any(node.gpus for node in self.hosts.nodes.values()):
            yield "Without netmon-agent, NVLinks that are down, NVLink domains and their health are not seen."
        if any(own.has_ports for own in topologies) and (lost := brief(n.name for n in nodes if not n.is_placed)):
            yield f"No adapter's description in the topology names a port of {lost}, so their far ends are unknown."
        if max(self._paces(), default=0.0) > _SLOW_PACE_SECONDS:
            yield f"Some targets are read over {_SLOW_PACE_SECONDS:g} s apart, so congestion is not seen there."
        yield from (f"Prometheus warned that its answer may lack something: {text}" for text in self._warnings)

    def _paces(self) -> Iterator[float]:
        yield from (node.scrapes.pace_seconds for node in self.hosts.nodes.values())
        yield from (device.run_seconds or device.scrapes.pace_seconds for device in self._switches.devices.values())
