"""Sweeps the fabric: it reads every port's counters, checks the cabling and the subnet managers, and reads routes."""

from __future__ import annotations

import time

from netmon.base import hostlists
from netmon.base.units import count_text
from netmon.formats.ibnetdiscover import format_records
from netmon.formats.routes import format_routes
from netmon.importers.sweeps import PORTS_PER_REPORT, Outcome, sweep_report
from netmon.model.report import DEFAULT_WAIT_TICK_BYTES, Subnet, SwitchPort, Unread
from netmon.topology.graph import Topology
from netmon.topology.routes import Routes
from netmon_agent.switches.access import Channels
from netmon_agent.switches.counters import Readings, port_of, read_counters, switch_ports
from netmon_agent.switches.devices import Device, topology_of
from netmon_agent.switches.discovery import Walker
from netmon_agent.switches.managers import Managers
from netmon_agent.switches.rota import Rota
from netmon_agent.switches.setups import Setups
from netmon_agent.switches.tables import Tables
from netmon_agent.switches.uploader import Uploader

_RESEND_SECONDS = 300.0  # This is for a collector that does not say what it holds.
_AGENT_SECONDS = 300.0  # An adapter that an agent reads is left alone for this long.


class Sweeper:
    def __init__(
        self, channels: Channels, uploader: Uploader, adapter_tick_bytes: float = DEFAULT_WAIT_TICK_BYTES
    ) -> None:
        self._channels, self._uploader, self._adapter_tick_bytes = channels, uploader, adapter_tick_bytes
        self._walker = Walker(channels.subnet)
        self._rota, self._managers = Rota(self._walker), Managers(channels.subnet, self._walker)
        self._setups = Setups(channels.subnet, channels.vendor)
        self._tables = Tables(channels.subnet, reads_all=uploader.interval_seconds is None)
        self._topology, self._text = Topology("none", []), ""
        self._rerouted_ratio: float | None = None  # The next report tells it.
        self._left_to_agents: dict[str, float] = {}  # Each adapter is not read before this time.
        self._resend_at = time.monotonic() + _RESEND_SECONDS
        self._sent_text: str | None = None
        self._sent_tables: dict[str, bytes] = {}

    def sweep(self) -> Outcome:
        """Runs one sweep. A topology or routes that could not be sent are sent by the next call."""
        if self._sent_text is not None:
            self._forget_what_the_collector_lost()
        started, readings, subnet = self._read()
        if self._text != self._sent_text:
            self._uploader.put("/api/v1/topology", self._text)
            self._sent_text = self._text
        ports_read, unread = self._send_counters(readings, subnet, started)
        return Outcome(len(self._topology.switches), ports_read, unread + self._send_routes())

    def _forget_what_the_collector_lost(self) -> None:
        coverage = self._uploader.coverage()
        if unsure := time.monotonic() >= self._resend_at:
            self._resend_at = time.monotonic() + _RESEND_SECONDS
        if not coverage.topology if coverage else unsure:
            self._sent_text = None
        if not coverage.routes if coverage else unsure:
            self._sent_tables.clear()

    def _read(self) -> tuple[float, Readings, Subnet]:
        """The counters come first, since they say which links the walk must look at."""
        walker, first = self._walker, self._walker.find_first_switch()
        if not walker.devices:
            walker.walk(first)
            self._update_topology()
            started, reviewed = time.monotonic(), []
            readings = read_counters(self._channels.counters, self._wanted(), ())
        else:
            started, before = time.monotonic(), {guid: device.address for guid, device in walker.devices.items()}
            readings = read_counters(self._channels.counters, self._wanted(), ())
            reviewed = self._rota.choose(readings)
            walker.walk(first)
            walker.read_descriptions([switch for switch in reviewed if switch.guid in walker.devices])
            # A subnet manager that starts may give out new LIDs, and route in another way.
            if any(own.guid in before and own.address[:2] != before[own.guid][:2] for own in walker.switches):
                walker.read_addresses([device for device in walker.devices.values() if not device.is_switch])
                reviewed = walker.switches
            self._update_topology()
            moved = {g for g, own in walker.devices.items() if g in before and own.address.lid != before[g].lid}
            if moved:  # Another device may have answered for them.
                readings = {key: reading for key, reading in readings.items() if key[0] not in moved}
            readings |= read_counters(self._channels.counters, self._wanted(), readings)
        self._rota.note(readings)
        setups = self._setups.read(walker.switches, reviewed)
        return started, readings, Subnet(managers=self._managers.read(), switches=setups)

    def _wanted(self) -> list[Device]:
        now, devices, left = time.monotonic(), self._walker.devices, self._left_to_agents
        hosts = (devices.get(host.guid) for host in self._topology.hosts if left.get(host.guid, 0.0) <= now)
        return [*self._walker.switches, *filter(None, hosts)]

    def _update_topology(self) -> None:
        if not self._walker.has_changed:
            return
        self._topology, self._walker.has_changed = topology_of(self._walker.devices), False
        if (text := format_records(self._topology)) != self._text:
            self._text = text
            self._tables.note_new_cabling()

    def _send_counters(self, readings: Readings, subnet: Subnet, started: float) -> tuple[int, list[Unread]]:
        """Adapters go with their leaf, so that an older collector never takes a report for an agent's."""
        switches, link_end = self._walker.switches, self._topology.link_end
        unread = [_unread(link_end(end).label, own.reason) for end, own in self._walker.dead_ends.items()]
        if silent := [key[0] for key, own in readings.items() if own is None and key[0] in self._topology.adapters]:
            unread.append(_unread(f"{count_text(len(silent), 'adapter')}, such as {silent[0]}", "no counters"))
        ports: list[SwitchPort] = []
        adapters: list[SwitchPort] = []
        unread_sent = ports_read = parts = 0
        subnet.rerouted_ratio, wall_time = self._rerouted_ratio, time.time() - (time.monotonic() - started)
        for switch in switches:
            own = switch_ports(switch, readings, started)
            read = {port.port for port in own if port.counters or port.state == "DOWN"}
            ports += own
            adapters += self._adapter_ports(switch, readings, started)
            ports_read += len(read)
            unread += self._missed(switch, read)
            if len(ports) + len(adapters) >= PORTS_PER_REPORT or switch is switches[-1]:
                # The collector would drop a second report with the same time as a duplicate.
                wall_time += 1e-6
                report = sweep_report(
                    self._uploader.node, self._uploader.boot_id, wall_time, ports, unread[unread_sent:]
                )
                report.adapter_ports, report.subnet = adapters, None if parts else subnet
                with_agents = self._uploader.report(report, started + parts * 1e-6)
                self._left_to_agents |= dict.fromkeys(with_agents, time.monotonic() + _AGENT_SECONDS)
                ports, adapters, unread_sent, parts, self._rerouted_ratio = [], [], len(unread), parts + 1, None
        return ports_read, unread

    def _adapter_ports(self, switch: Device, readings: Readings, started: float) -> list[SwitchPort]:
        return [
            port_of(*far, switch.links[port], self._adapter_tick_bytes, reading, started)
            for port, far in switch.peers.items()
            if far.guid in self._topology.adapters and (reading := readings.get(far)) and port not in switch.unanswered
        ]

    def _missed(self, switch: Device, read: set[int]) -> list[Unread]:
        if not (missed := [str(port) for port in range(1, switch.info.port_count + 1) if port not in read]):
            return []
        reason = "no answer" if switch.address.lid else "the switch has no LID: is a subnet manager running?"
        numbers = missed[0] if len(missed) == 1 else hostlists.compress(missed)
        return [_unread(f"{self._topology.switches[switch.guid].name}/{numbers}", reason)]

    def _send_routes(self) -> list[Unread]:
        top_lid = max(device.address.lid for device in self._walker.devices.values())
        silent, self._rerouted_ratio = self._tables.read(self._walker.switches, top_lid)
        changed = {guid: table for guid, table in self._tables.tables.items() if table != self._sent_tables.get(guid)}
        for batch in Routes(changed).batches():
            self._uploader.put("/api/v1/routes", format_routes(batch))
            self._sent_tables.update(batch.tables)
        return [_unread(f"{self._topology.switches[switch.guid].name}'s routes", "no answer") for switch in silent]


def _unread(subject: str, reason: str) -> Unread:
    return Unread(source="sweep", subject=subject, reason=reason)
