"""Turns the series of node_exporter and dcgm-exporter into the reports that an agent would have sent."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import repeat

from netmon.importers.prometheus import names
from netmon.importers.prometheus.gpus import gpus_at, jobs_at
from netmon.importers.prometheus.host_names import HostNames, short
from netmon.importers.prometheus.samples import Series, Times, column
from netmon.importers.prometheus.scrapes import Scrapes
from netmon.model.counters import COUNTERS, WAIT_32
from netmon.model.links import PHYS_STATES, PORT_STATES
from netmon.model.report import IMPORTER, Gpu, HostPort, Report
from netmon.topology.graph import Adapter, Topology, device_number

_STATES = PORT_STATES | {5: "ACTIVE_DEFER"}
_TX = tuple(name for name, ours in names.HOST_COUNTERS.items() if COUNTERS[ours].meaning == "tx")
_ROCE_SIGNS = tuple(name for name, ours in names.HOST_COUNTERS.items() if COUNTERS[ours].signal)
_ROCE_DEVICE = re.compile(r"roce|mlx5_bond|bnxt_re|irdma|rxe")
_VIRTUAL_TYPES = {f"MT{number}" for number in range(4114, 4127, 2)}  # These are the PCI ids of mlx5's functions.
_MAX_PORTS, _MAX_RATE_BYTES_PER_S = 512, 1e14
_ORDERED_DEVICES = 10  # With more, HCA-3 may be mlx5_10 as well as mlx5_2.
_BOOT_DRIFT_SECONDS = 60.0  # A node works out its boot time from its clock, which is corrected now and then.
_GPU_PACES = 2.5
_OWN_LABELS = {"__name__", "device", "port", "board_id", "firmware_version", "hca_type"}  # Others are of the target.
_SKEW_SECONDS, _COMPARABLE_SECONDS = 10.0, 150.0
PortKey = tuple[str, int]
PortSeries = Mapping[str, Sequence[Series]]


class _Node:
    def __init__(self, name: str) -> None:
        self.name, self.scrapes, self.gpu_scrapes = name, Scrapes(), Scrapes()
        self.twins: set[object] = set()  # These targets are other machines of the same name.
        self.port_count, self.is_placed, self.has_unused_ports = 0, False, False
        self._boot_id, self._booted_at = IMPORTER, 0.0
        self._stated_boot: int | None = None
        self._sent: dict[str, int] = {}
        self._waiting: set[PortKey] = set()  # These ports' wait counters have been seen to count.
        self._gpu_times: list[float] = []
        self._jobs: list[list[str]] = []
        self.gpus: list[list[Gpu]] = []

    def note_gpus(self, series: Sequence[Series]) -> Times:
        times, first = self.gpu_scrapes.take(series)
        self._gpu_times = [*self._gpu_times[-2:], *times[first:]]
        self.gpus = [*self.gpus[-2:], *gpus_at(series, times)[first:]]
        self._jobs = [*self._jobs[-2:], *jobs_at(series, times)[first:]]
        return times[first:]

    def reports(self, series: Sequence[Series], adapters: Sequence[Adapter]) -> Iterator[Report]:
        by_port: dict[PortKey, dict[str, list[Series]]] = defaultdict(lambda: defaultdict(list))
        infos, boots = {}, []
        for own in self._without_twins(series):
            device, number = own.labels.get("device", "")[:255], own.labels.get("port", "")
            if own.name == names.HOST_INFO:
                infos[device] = own.labels
            elif own.name == names.BOOT_TIME:
                boots.append(own)
            elif device and number.isdecimal() and int(number) < 256:
                by_port[device, int(number)][own.name].append(own)
        marks = [own for port in by_port.values() for own in port.get(names.STATE, ())]
        times, first = self.scrapes.take(marks or (own for p in by_port.values() for c in p.values() for own in c))
        if first == len(times):
            return
        models = self._models(by_port, infos, adapters)
        self.port_count, self.is_placed = len(models), any(model.guid for model in models)
        rows = zip(*(self._readings(model, by_port[model.device, model.port], times) for model in models), strict=True)
        for at, boot, row in list(zip(times, column(boots, times), rows, strict=True))[first:]:
            if ports := [port for port in row if port]:
                self._follow_boot(at, boot, ports)
                unused = [port for port in ports if port.state == "DOWN" and port.counters.get(names.TX) == 0]
                for port in unused:  # This tells a port that may have no cable from one that has lost its link.
                    port.counters = {}
                self.has_unused_ports = any(not (port.guid or port.virtual) for port in unused)
                yield self.report(at, self.scrapes.pace_seconds, ports)

    def report(self, at: float, pace_seconds: float, ports: list[HostPort]) -> Report:
        """The two exporters are scraped at different moments, so the GPUs are those of their last scrape before."""
        place = bisect_right(self._gpu_times, at) - 1
        is_recent = place >= 0 and at - self._gpu_times[place] <= _GPU_PACES * self.gpu_scrapes.pace_seconds
        return Report(
            schema=1,
            node=self.name,
            boot_id=self._boot_id,
            time=at,
            ports=ports,
            gpus=self.gpus[place] if is_recent else [],
            jobs=self._jobs[place] if is_recent else [],
            monotonic_seconds=None if self._stated_boot is None else at - self._booted_at,
            interval_seconds=pace_seconds,
        )

    def _without_twins(self, series: Sequence[Series]) -> Sequence[Series]:
        """Two targets are one machine if their counters agree. Otherwise their readings must never be mixed."""
        first: dict[object, Series] = {}
        for own in series:
            if own.name in _TX and not (self.twins and _target(own) in self.twins):
                other = first.setdefault((own.name, own.labels.get("device"), own.labels.get("port")), own)
                if other is not own and (_disagree(other, own) or _disagree(own, other)):
                    self.twins.add(_target(own))
        return [own for own in series if _target(own) not in self.twins] if self.twins else series

    def _models(
        self, by_port: Mapping[PortKey, PortSeries], infos: Mapping[str, Mapping[str, str]], adapters: Sequence[Adapter]
    ) -> list[HostPort]:
        """Returns what does not change of each port."""
        models, roce_boards = [], set()
        has_physical = any(info.get("hca_type") not in _VIRTUAL_TYPES for info in infos.values())
        for device, number in sorted(by_port)[:_MAX_PORTS]:
            info, own = infos.get(device, {}), by_port[device, number]
            model = HostPort(device=device, port=number, guid=_guid((device, number), len(by_port), adapters))
            model.board_id, model.hca_type, model.firmware = (
                info.get(label, "")[:255] or None for label in ("board_id", "hca_type", "firmware_version")
            )
            model.virtual = has_physical and model.hca_type in _VIRTUAL_TYPES
            # No label gives the link layer, and a RoCE port's wait stays at 0. That must not pass for a calm port.
            waits = (
                series for name, ours in names.HOST_COUNTERS.items() if ours == WAIT_32 for series in own.get(name, ())
            )
            if model.guid or any(any(series.values) for series in waits):
                self._waiting.add((device, number))
            if any(series.values[-1] for name in _ROCE_SIGNS for series in own.get(name, ())):
                roce_boards.add(model.board_id)
            models.append(model)
        infiniband_boards = {model.board_id for model in models if (model.device, model.port) in self._waiting}
        for model in models:
            is_roce = _ROCE_DEVICE.match(model.device) or model.board_id in roce_boards - infiniband_boards
            model.link_layer = "Ethernet" if is_roce and not model.guid else None
        return models

    def _readings(self, model: HostPort, series: PortSeries, times: Times) -> Iterator[HostPort | None]:
        counts = {ours: column(series[name], times) for name, ours in names.HOST_COUNTERS.items() if name in series}
        if (model.device, model.port) not in self._waiting:
            counts.pop(WAIT_32, None)
        for name in [name for name in counts if COUNTERS[name].unit_bytes]:
            counts[name] = [count and count // 4 for count in counts[name]]
        links = (column(series.get(name, ()), times) for name in (names.STATE, names.PHYS_STATE, names.HOST_RATE))
        for counters, state, phys_state, rate in zip(counter_rows(counts, len(times)), *links, strict=True):
            if state is None and not counters:
                yield None
                continue
            yield HostPort(
                device=model.device,
                port=model.port,
                guid=model.guid,
                link_layer=model.link_layer,
                board_id=model.board_id,
                hca_type=model.hca_type,
                firmware=model.firmware,
                virtual=model.virtual,
                state=_STATES.get(state or 0),
                phys_state=PHYS_STATES.get(phys_state or 0),
                rate_gbps=rate / 125e6 if rate and rate < _MAX_RATE_BYTES_PER_S else None,
                counters=counters,
            )

    def _follow_boot(self, at: float, stated: int | None, ports: Sequence[HostPort]) -> None:
        """Where no boot time is stated, a node has booted if all its ports count their data from the start again."""
        before = self._sent
        if stated is not None:
            if self._stated_boot is None or abs(stated - self._stated_boot) > _BOOT_DRIFT_SECONDS:
                self._boot_id, self._stated_boot, self._booted_at = f"{IMPORTER}:{stated}", stated, min(stated, at)
        elif self._stated_boot is None:
            self._sent = {port.key: port.counters[names.TX] for port in ports if names.TX in port.counters}
            fell = [count < before[key] for key, count in self._sent.items() if before.get(key)]
            self._boot_id = f"{IMPORTER}:{at:.0f}" if fell and all(fell) else self._boot_id


def counter_rows(counts: Mapping[str, Sequence[int | None]], length: int) -> Iterator[dict[str, int]]:
    """Yields a port's counters for each scrape, from a column for each counter."""
    rows = zip(*counts.values(), strict=True) if counts else repeat((), length)
    if any(None in own for own in counts.values()):
        return ({name: n for name, n in zip(counts, row, strict=True) if n is not None} for row in rows)
    return map(dict, map(zip, repeat(tuple(counts)), rows))


def _target(series: Series) -> frozenset[tuple[str, str]]:
    return frozenset(item for item in series.labels.items() if item[0] not in _OWN_LABELS)


def _disagree(one: Series, other: Series) -> bool:
    """True if the other counter lies outside what this one read before and after it. A reset proves nothing."""
    for at, count in zip(other.times, other.values, strict=True):
        start, end = bisect_right(one.times, at - _SKEW_SECONDS) - 1, bisect_right(one.times, at + _SKEW_SECONDS)
        if start >= 0 and end < len(one.times) and one.times[end] - one.times[start] <= _COMPARABLE_SECONDS:
            around = list(one.values[start : end + 1])
            return around == sorted(around) and not around[0] <= count <= around[-1]
    return False


def _guid(key: PortKey, port_count: int, adapters: Sequence[Adapter]) -> str | None:
    """Returns the GUID of the adapter whose description names this node and device."""
    device, number = key
    for adapter in (adapter for adapter in adapters if adapter.port == number):
        if adapter.device is None:
            is_same = port_count == len(adapters) == 1
        else:
            is_alike = port_count <= _ORDERED_DEVICES and device_number(adapter.device) == device_number(device)
            is_same = adapter.device == device or is_alike
        if is_same:
            return adapter.guid
    return None


class Hosts:
    def __init__(self, host_label: str | None) -> None:
        self.names = HostNames(host_label)
        self.nodes: dict[str, _Node] = {}
        self.unnamed: set[str] = set()  # These targets lack the label that was asked for.

    def reports(self, series: list[Series], gpu_series: list[Series], topologies: Sequence[Topology]) -> list[Report]:
        adapters: dict[str, list[Adapter]] = defaultdict(list)
        for adapter in (adapter for topology in topologies for adapter in topology.hosts):
            adapters[short(adapter.node or "")].append(adapter)
        self.names.known.update(adapters, *(topology.nodes for topology in topologies if not topology.has_ports))
        self.names.note_unames(own for own in series if own.name == names.UNAME)
        with_ports = {own.labels.get("instance") for own in series if "port" in own.labels}
        by_node = self._by_node([s for s in series if s.name != names.UNAME and s.labels.get("instance") in with_ports])
        # GPUs stand alone only where no node has ports. Elsewhere their name is wrong, and would be a node too many.
        has_ports = bool(by_node) or any(node.port_count for node in self.nodes.values())
        found: list[Report] = []
        for node, own in self._by_node(gpu_series).items():
            times = node.note_gpus(own)
            found += () if has_ports else (node.report(at, node.gpu_scrapes.pace_seconds, []) for at in times)
        for node, own in by_node.items():
            found += node.reports(own, adapters.get(short(node.name), []))
        return found

    def _by_node(self, series: Sequence[Series]) -> dict[_Node, list[Series]]:
        found = defaultdict(list)
        for own in series:
            if name := self.names.of(own.labels):
                found[self.nodes.get(name) or self.nodes.setdefault(name, _Node(name))].append(own)
            else:
                self.unnamed.add(own.labels.get("instance", "a target"))
        return found
