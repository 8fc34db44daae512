"""All the nodes: which adapter is which, and what their reports have shown."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Mapping, Sequence
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from netmon.model.links import guid_or_text
from netmon.model.report import HostPort, is_imported
from netmon.model.roster import KnownNode, KnownPort
from netmon.model.thresholds import SHUTDOWN_SECONDS, TRAINING_SECONDS, Thresholds
from netmon.state.columns import Array
from netmon.state.devices import note_devices
from netmon.state.events import LINK_LOSSES, recalled, remembered
from netmon.state.expectations import Requirements, set_expectations
from netmon.state.host_reports import HostReport
from netmon.state.nodes import GpuState, HostPortState, Node
from netmon.state.peers import Peers
from netmon.state.port_columns import PortColumns
from netmon.state.port_table import Applied, PortTable, Stamps
from netmon.state.readings import Batch, link_state

# A node counts as starting up to this uptime, and for TRAINING_SECONDS after it is seen with a new boot id.
_STARTING_UPTIME_SECONDS = 180.0


class Round(NamedTuple):
    """What a round of reports did."""

    nodes: list[Node]
    reports: list[HostReport]  # There is one for each of the nodes.
    changed: set[Node]  # More than the counters of these changed.
    restarted: list[Node]
    returned: list[Node]  # These were silent or unknown until now, or are still delivering a backlog.
    ports: Applied


class Hosts:
    def __init__(self, limits: Thresholds, requirements: Requirements) -> None:
        self.table, self.requirements, self.peers = PortTable(limits), requirements, Peers()
        self.nodes: dict[str, Node] = {}
        self.by_number: dict[int, Node] = {}
        self.by_guid: dict[str, HostPortState] = {}
        self.by_former_guid: dict[str, HostPortState] = {}
        self.unsaved: set[str] = set()  # These nodes have changed since the store last took this set.
        # For a node whose adapters have turned up under another name, this has that name and when they first did.
        self.renamed: dict[str, tuple[str, float]] = {}
        self._last_number = 0

    @property
    def columns(self) -> PortColumns:
        return self.table.columns

    def add(self, name: str) -> Node:
        self._last_number += 1
        node = self.nodes[name] = self.by_number[self._last_number] = Node(name, self._last_number)
        return node

    def remove(self, node: Node) -> None:
        del self.nodes[node.name], self.by_number[node.number]
        self._drop_ports(list(node.ports.values()))
        self.peers.remove(node.name)
        heir = self.nodes.get(self.renamed.pop(node.name, ("", 0.0))[0])
        for port in heir.ports.values() if heir else ():  # A late report under the old name may have had its GUIDs.
            self._set_guid(port, port.guid)
        self.unsaved.add(node.name)

    def apply(self, reports: Sequence[HostReport], place: Callable[[Node], None], now: float) -> Round:
        """Applies one report each of several nodes. `place` gets each node whose ports or roles may have changed."""
        nodes, taken, restarted, returned = [], [], [], []
        changed, rebuilt = set(), set()
        for report in reports:
            node, stamp = self.nodes.get(report.node) or self._meet(report), report.stamp
            is_restart = stamp.clock_id != node.clock_id
            if not is_restart and stamp.clock <= node.clock:
                continue
            seconds = 0.0 if is_restart else stamp.clock - node.clock
            seen_before_at, has_new_ports = node.seen_at, report.port_outline != node.port_outline
            returned += [node] * (node.stale_at <= max(stamp.seen_at, now))
            self._note_report(node, report, seconds)
            node.late_at = now if stamp.stale_at <= now else 0.0
            if has_new_ports:
                self._match_ports(node, report)
            if is_restart or node.is_starting:
                self._follow_boot(node, seconds, seen_before_at, is_restart, has_new_ports)
            if node.missing_rows:
                self._miss(node, seconds)
            errors_moved = report.nvlink_errors not in (b"", node.nvlink_errors)
            if is_restart or has_new_ports or errors_moved or report.outline != node.outline:
                changed.add(node)
                if note_devices(node, report, is_restart) or has_new_ports:
                    rebuilt.add(node)
            nodes.append(node)
            taken.append(report)
            restarted += [node] * is_restart

        rows = np.fromiter(chain.from_iterable(node.reported_rows for node in nodes), np.intp)
        counts = [len(node.reported_rows) for node in nodes]
        stamps = Stamps.of([report.stamp for report in taken], counts)
        applied = self.table.advance(rows, Batch.join([report.readings for report in taken]), stamps)
        for node in self._owners(applied.rows[applied.has_counted]):
            self._note_change(node)
        for node in rebuilt.union(self._owners(applied.rows[applied.shows_more])):
            self._note_change(node)
            node.peers_revision = -1
            self.peers.update(node)
        for node in nodes:
            if node.peers_revision != self.peers.revision:
                self.expect(node)
                changed.add(node)
                place(node)
        return Round(nodes, taken, changed, restarted, returned, applied)

    def _owners(self, rows: Array) -> list[Node]:
        return [self.by_number[number] for number in set(self.columns.owner[rows].tolist())]

    def _note_report(self, node: Node, report: HostReport, seconds: float) -> None:
        stamp = report.stamp
        node.clock, node.clock_id = stamp.clock, stamp.clock_id
        node.seen_at, node.stale_at = stamp.seen_at, stamp.stale_at
        # A gap in the reports was not observed, so it does not count towards a stable period.
        node.observed_seconds += min(seconds, stamp.stale_at - stamp.seen_at)
        if report.jobs != node.jobs:
            self._note_change(node)
        node.packed_report, node.jobs = report.packed, report.jobs
        node.interface_count, node.gpu_count = report.interface_count, report.gpu_count

    def _note_change(self, node: Node) -> None:
        node.packed_known = b""
        self.unsaved.add(node.name)

    def _meet(self, report: HostReport) -> Node:
        """Adds a node. If it has most of the adapters of another one, it starts with what is known of that one."""
        if (former := self._owner_of(report.described_ports()[0])) is None:
            return self.add(report.node)
        if former.seen_at >= report.stamp.seen_at:  # This is the old name, whose backlog comes after the new one's.
            self.renamed[report.node] = former.name, former.seen_at
            return self.add(report.node)
        known = replace(msgspec.json.decode(self.remember(former), type=KnownNode), name=report.node)
        node = self.recall(replace(known, seen_at=former.seen_at), report.stamp.seen_at)
        self.renamed[former.name] = node.name, report.stamp.seen_at
        node.awaited_until = former.awaited_until
        return node

    def _owner_of(self, ports: Sequence[HostPort]) -> Node | None:
        """Returns the node that most of these adapters are from, if they are at least half of those that it has."""
        guids = [guid_or_text(port.guid) for port in ports if port.guid and not port.virtual]
        owners = Counter(self.by_guid[guid].node for guid in set(guids) if guid in self.by_guid)
        for name, count in owners.most_common(1):
            had = sum(not (port.port.virtual or port.is_missing) for port in self.nodes[name].ports.values())
            if 2 * count > len(guids) and 2 * count >= had:
                return self.nodes[name]
        return None

    def heirs(self) -> dict[str, str]:
        """Returns the new name of each node that has not reported since its adapters turned up under that name."""
        self.renamed = {old: (new, at) for old, (new, at) in self.renamed.items() if self.nodes[old].seen_at < at}
        return {old: new for old, (new, _) in self.renamed.items()}

    def _follow_boot(self, node: Node, seconds: float, seen_before_at: float, is_restart: bool, is_new: bool) -> None:
        """Keeps track of whether a node is starting. `is_new` says that its ports have changed."""
        node.starting_seconds -= seconds
        if is_restart and (report := node.report) and report.boot_id != node.boot_id:
            uptime_seconds = _STARTING_UPTIME_SECONDS if report.monotonic_seconds is None else report.monotonic_seconds
            # An agent and Prometheus have different ids for one boot.
            has_rebooted = bool(node.boot_id) and node.is_imported == is_imported(report.boot_id)
            node.starting_seconds = max(_STARTING_UPTIME_SECONDS - uptime_seconds, TRAINING_SECONDS * has_rebooted)
            if node.boot_id is None and node.stored_boot_id not in (None, report.boot_id):
                self.table.restart(np.array([port.row for port in node.ports.values()], np.intp))
            # After a restart of the collector, the store has said which of the links that are down have yet to train.
            is_known_boot = node.boot_id is None and node.stored_boot_id == report.boot_id
            node.boot_id = report.boot_id
            self._note_change(node)
            node.shut_down_at = (seen_before_at or node.seen_at) - SHUTDOWN_SECONDS
            for port in node.ports.values() if node.is_starting else ():
                if port.is_up or not is_known_boot:
                    self._start_port(port)
        for port in node.ports.values() if is_new or not node.is_starting else ():
            if not (node.is_starting and port.best_gbps):  # An adapter's driver may load after the agent has started.
                self.columns.is_starting[port.row] = node.is_starting

    def _start_port(self, port: HostPortState) -> None:
        """Excuses a link from the shutdown and the boot, unless it had been down well before them."""
        self.columns.is_starting[port.row] |= port.is_up or port.steady_seconds < SHUTDOWN_SECONDS
        self.columns.is_training[port.row] = self.columns.returned_at_boot[port.row] = True
        self.columns.note_return(port.row, port.observed_seconds)
        before_seconds = port.observed_seconds - SHUTDOWN_SECONDS
        kept = [e for e in port.events if e.observed_seconds < before_seconds or LINK_LOSSES.isdisjoint(e.counts)]
        self.columns.set_events(port.row, tuple(kept))

    def expect(self, node: Node) -> None:
        node.peers_revision = self.peers.revision
        set_expectations(node, self.requirements.usual or self.peers.usual(node.name), self.requirements)

    def _match_ports(self, node: Node, report: HostReport) -> None:
        """Finds each reported port among those that the node had: by its GUID if it has one, else by its name."""
        described, silent, is_complete, lent = report.described_ports()
        node.lent = tuple(lent)
        by_key = {port.key: port for port in reversed(described)}
        guids = {key: port.guid and guid_or_text(port.guid) for key, port in by_key.items()}
        left = dict(node.ports)
        found = _take_known(left, by_key, guids)
        if report.is_imported:  # What an agent has said of a port holds while Prometheus stands in for it.
            by_key |= {key: _as_known(by_key[key], port.port) for key, port in found.items()}
        elif node.is_imported:  # Prometheus also lists the ports that an agent leaves out, or that are lent.
            strangers = [key for key, port in left.items() if port.port.role is None and key not in silent]
            self._drop_ports([left.pop(key) for key in strangers])
        if is_complete:
            gone = {key: port for key, port in left.items() if key not in silent and port.port.pci_address not in lent}
            found |= {new: left.pop(old) for new, old in _replacements(gone, by_key, found).items()}
        ports, new_rows = {}, iter(self.table.add_rows(len(by_key) - len(found), node.number))
        for key in dict.fromkeys(port.key for port in described):
            port = found.get(key) or HostPortState(self.columns, next(new_rows), node.name, by_key[key])
            if port.guid and guids[key] and port.guid != guids[key]:  # A new adapter has its own counters.
                self.table.restart(np.array([port.row]))
                self.by_former_guid.pop(port.former_guid or "", None)
                port.former_guid, self.by_former_guid[port.guid] = port.guid, port
            port.port = by_key[key]
            self._set_guid(port, guids[key] or port.guid)
            ports[key] = port
        for key in [key for key in left if key in ports]:
            # The kernel gave its name to another adapter, so it goes by its GUID until it is back.
            if (guid := left[key].guid) and (renamed := replace(left[key].port, device=guid)).key not in left:
                left[renamed.key] = left.pop(key)
                left[renamed.key].port = renamed
        # Nobody misses a port that was never up, a virtual function, or one that only a single wild report had.
        absent = {key: port for key, port in left.items() if is_complete and key not in silent}
        for key in [key for key, port in left.items() if port.port.pci_address in lent]:
            self.columns.is_missing[absent.pop(key, left[key]).row] = False
        is_settled = any(port.observed_seconds for port in ports.values())
        unused = [
            key
            for key, port in absent.items()
            if port.port.virtual or not port.best_gbps or (is_settled and port.stale_at and not port.observed_seconds)
        ]
        self._drop_ports([left.pop(key) for key in {*unused, *(key for key in left if key in ports)}])
        node.ports, node.port_outline = ports | left, report.port_outline
        node.reported_rows = tuple(ports[port.key].row for port in described)
        node.missing_rows = tuple(port.row for key, port in left.items() if key in absent)

    def _miss(self, node: Node, seconds: float) -> None:
        columns, rows = self.columns, np.array(node.missing_rows)
        columns.steady_seconds[rows] = (columns.steady_seconds[rows] + seconds) * columns.is_missing[rows]
        self.table.restart(rows)
        columns.is_missing[rows], columns.is_up[rows] = True, False
        columns.seen_at[rows], columns.stale_at[rows] = node.seen_at, node.stale_at
        columns.observed_seconds[rows] += seconds

    def _set_guid(self, port: HostPortState, guid: str | None) -> None:
        if port.guid and self.by_guid.get(port.guid) is port:
            del self.by_guid[port.guid]
        port.guid = guid
        if guid:
            self.by_guid[guid] = port

    def _drop_ports(self, ports: Sequence[HostPortState]) -> None:
        for port in ports:
            self._set_guid(port, None)
            self.by_former_guid.pop(port.former_guid or "", None)
        if ports:
            self.table.remove_rows([port.row for port in ports])

    def remember(self, node: Node) -> bytes:
        """Returns the node's KnownNode in JSON. Its `seen_at` is as of the last change to the node."""
        if not node.packed_known:
            known = KnownNode(
                node.name,
                node.seen_at,
                [KnownPort(p.port, p.best_gbps, p.has_counters, remembered(p.events)) for p in node.ports.values()],
                {index: gpu.best_nvlinks for index, gpu in node.gpus.items()},
                node.jobs,
                node.used_interfaces,
                {index: remembered(gpu.events) for index, gpu in node.gpus.items() if gpu.events},
                self.table.events.remember([port.row for port in node.ports.values()], node.seen_at),
                node.boot_id or node.stored_boot_id,
                node.nvlink_domain,
            )
            node.packed_known = msgspec.json.encode(known)
        return node.packed_known

    def attach(self, node: Node, row: int, described: HostPort) -> None:
        """Gives a node a port that has a row already."""
        port = node.ports[described.key] = HostPortState(self.columns, row, node.name, described)
        self._set_guid(port, described.guid and guid_or_text(described.guid))

    def recall(self, known: KnownNode, now: float) -> Node:
        """Adds a node as it was remembered. None of its devices counts as read until it reports."""
        if old := self.nodes.get(known.name):
            self.remove(old)
        if former := self._owner_of([entry.port for entry in known.ports]):
            self.renamed[former.name] = known.name, known.seen_at
        node, columns, then = self.add(known.name), self.columns, min(known.seen_at, now)
        node.seen_at, node.jobs, node.used_interfaces = known.seen_at, known.jobs, known.used_interfaces
        node.nvlink_domain = known.nvlink_domain
        for index, best in known.best_nvlinks.items():
            node.gpus[index] = GpuState(
                index, best_nvlinks=best, events=recalled(known.gpu_events.get(index, ()), then)
            )
        entries = {entry.port.key: entry for entry in known.ports}.values()
        for row, entry in zip(self.table.add_rows(len(entries), node.number), entries, strict=True):
            self.attach(node, row, replace(entry.port, counters={}))
            link = columns.link[row] = link_state(entry.port)
            columns.is_up[row], columns.best_gbps[row] = link.is_up, entry.best_gbps
            columns.has_counters[row], columns.up_at[row] = entry.had_counters, then * link.is_up
            self.columns.set_events(row, recalled(entry.events, then))
        self.table.events.recall([port.row for port in node.ports.values()], known.counts, known.seen_at, now)
        node.stored_boot_id = known.boot_id
        self.peers.update(node)
        self.expect(node)
        return node


def _take_known(
    left: dict[str, HostPortState], reported: Mapping[str, HostPort], guids: Mapping[str, str | None]
) -> dict[str, HostPortState]:
    """Takes out of `left` the port that each reported one was before, and returns them under their new keys."""
    # Ports may share a GUID, so those that have kept their names come first.
    found = {key: left.pop(key) for key, guid in guids.items() if key in left and left[key].guid == guid}
    by_guid = {port.guid: key for key, port in left.items() if port.guid}
    found |= {key: left.pop(by_guid.pop(guid)) for key, guid in guids.items() if guid in by_guid and key not in found}
    found |= {key: left.pop(key) for key in reported if key in left and key not in found}
    return found


def _as_known(imported: HostPort, known: HostPort) -> HostPort:
    if known.role is None:  # An agent gives every port a role, and Prometheus gives none.
        return imported
    names = ("role", "role_inferred", "link_layer", "subnet", "pci_address", "virtual")
    return replace(imported, **{name: getattr(known, name) for name in names})


def _replacements(
    gone: Mapping[str, HostPortState], reported: Mapping[str, HostPort], known: Container[str]
) -> dict[str, str]:
    """Returns the key of the port that each new one replaces: one that is gone from its slot, or of its model."""
    new = {key: port for key, port in reported.items() if key not in known and not port.virtual}
    old, found = {key: port.port for key, port in gone.items() if port.best_gbps and not port.port.virtual}, {}
    for fields in (("pci_address", "port"), ("board_id", "link_layer")):
        for key, port in list(new.items()):
            describe = attrgetter(*fields)
            alike = (own for own, before in old.items() if describe(before) == describe(port))
            if (port.pci_address or "board_id" in fields) and (former := next(alike, None)):
                found[key] = former
                del new[key], old[former]
    return found
