"""Sweeps the fabric: it reads the cabling, then every switch port's counters, then the routes."""

from __future__ import annotations

import time
from collections import deque

from netmon.base import hostlists
from netmon.formats.ibnetdiscover import format_records
from netmon.formats.routes import format_routes
from netmon.importers.sweeps import PORTS_PER_REPORT, Outcome
from netmon.model.links import link_gbps, switch_wait_tick_bytes
from netmon.model.report import SwitchPort, Unread
from netmon.topology.routes import Routes
from netmon_agent.sources.mad import Abilities, Queries, read_abilities, read_counters
from netmon_agent.switches import subnet
from netmon_agent.switches.discovery import GIVE_UP_AFTER, Fabric, FoundSwitch, discover, is_unchanged
from netmon_agent.switches.uploader import Uploader

# Discovery is repeated, because link states do not show a new description, a new adapter LID, or a peer that has
# started to answer.
WALK_EVERY_SECONDS = 300.0
_WALK_AGAIN_SECONDS = 60.0
# Routes also change with no change of cabling, so each sweep reads some tables again, in turn.
_TABLE_QUERIES_PER_SWEEP = 1000


class Sweeper:
    def __init__(self, mad: Queries, uploader: Uploader) -> None:
        self._mad, self._uploader = mad, uploader
        self._fabric: Fabric | None = None
        self._walk_at = 0.0
        self._text = ""
        self._abilities: dict[str, Abilities] = {}
        self._times_downed: dict[tuple[str, int], int | None] = {}
        self._table_turns: deque[FoundSwitch] = deque()
        self._full_table_reads = 0
        self._last_time = 0.0
        self._sent_text: str | None = None
        self._sent_tables: dict[str, bytes] = {}

    def sweep(self) -> Outcome:
        """Runs one sweep. A topology or routes that could not be sent are sent by the next call."""
        if self._sent_text is not None:
            self._forget_what_the_collector_lost()
        if self._fabric is None or time.monotonic() >= self._walk_at or not is_unchanged(self._mad, self._fabric):
            self._fabric = None  # if discovery fails, the old directed routes must not be used
            self._fabric = self._walk()
        if self._text != self._sent_text:
            self._uploader.put("/api/v1/topology", self._text)
            self._sent_text = self._text
        ports_read, unread = self._send_counters(self._fabric)
        return Outcome(len(self._fabric.switches), ports_read, unread + self._send_routes(self._fabric))

    def _forget_what_the_collector_lost(self) -> None:
        coverage = self._uploader.coverage()
        unsure = time.monotonic() >= self._walk_at
        if not coverage.topology if coverage else unsure:
            self._sent_text = None
        if not coverage.routes if coverage else unsure:
            self._sent_tables.clear()
            self._full_table_reads = max(self._full_table_reads, 1)

    def _walk(self) -> Fabric:
        fabric = discover(self._mad)
        self._walk_at = time.monotonic() + (_WALK_AGAIN_SECONDS if fabric.unread else WALK_EVERY_SECONDS)
        self._abilities.clear()
        text = format_records(fabric.topology)
        if text != self._text:
            # After a change the tables are read twice, because the subnet manager may not have rerouted yet.
            self._full_table_reads = 2 if self._text else 1
            self._text = text
        turn = {switch.info.guid: place for place, switch in enumerate(self._table_turns)}
        self._table_turns = deque(sorted(fabric.switches, key=lambda switch: turn.get(switch.info.guid, -1)))
        return fabric

    def _send_counters(self, fabric: Fabric) -> tuple[int, list[Unread]]:
        ports: list[SwitchPort] = []
        unread, unread_sent, ports_read = list(fabric.unread), 0, 0
        for switch in fabric.switches:
            if not ports:
                # The collector would drop a second report with the same time as a duplicate.
                self._last_time = now if (now := time.time()) != self._last_time else now + 1e-6
                started = time.monotonic()
            own = self._read_switch(switch, started)
            ports += own
            read = {port.port for port in own if port.counters or port.state == "DOWN"}
            ports_read += len(read)
            if missed := [str(port) for port in range(1, switch.info.port_count + 1) if port not in read]:
                reason = "no answer" if switch.address.lid else "the switch has no LID: is a subnet manager running?"
                numbers = missed[0] if len(missed) == 1 else hostlists.compress(missed)
                unread.append(Unread(source="sweep", subject=f"{fabric.label(switch)}/{numbers}", reason=reason))
            if len(ports) >= PORTS_PER_REPORT or switch is fabric.switches[-1]:
                self._uploader.report(ports, unread[unread_sent:], self._last_time, started)
                ports, unread_sent = [], len(unread)
        return ports_read, unread

    def _read_switch(self, switch: FoundSwitch, started: float) -> list[SwitchPort]:
        guid, lid = switch.info.guid, switch.address.lid
        abilities = self._abilities.get(guid) or (read_abilities(self._mad, lid, 0) if lid else None)
        if abilities:
            self._abilities[guid] = abilities
        ports, failures = [], 0
        for number, link in switch.links.items():
            port = SwitchPort(guid=guid, port=number, state=link.state, phys_state=link.phys_state)
            ports.append(port)
            if not link.is_up:
                continue
            port.lanes, port.speed, port.rate_gbps = link.lanes, link.speed, link_gbps(link.lanes, link.speed)
            port.wait_tick_bytes = switch_wait_tick_bytes(switch.info.device_id, link.speed, link.lanes)
            if abilities is None or failures >= GIVE_UP_AFTER:
                continue
            port.read_offset_seconds = min(round(time.monotonic() - started, 5), 3600)
            reading = read_counters(self._mad, lid, number, abilities)
            failures = 0 if reading else failures + 1
            if reading:
                port.counters, port.counter_bits = reading
                self._note_bounce(port)
        return ports

    def _note_bounce(self, port: SwitchPort) -> None:
        """Schedules discovery if the link went down since the last sweep, because it may now have a different peer."""
        key, now = (port.guid, port.port), port.counters.get("link_downed")
        if self._times_downed.get(key, now) != now:
            self._walk_at = 0.0
        self._times_downed[key] = now

    def _send_routes(self, fabric: Fabric) -> list[Unread]:
        changed: dict[str, bytes] = {}
        unread, queries = [], 0
        for _ in range(len(self._table_turns)):
            if queries >= _TABLE_QUERIES_PER_SWEEP and not self._full_table_reads:
                break
            switch = self._table_turns[0]
            self._table_turns.rotate(-1)
            table = subnet.read_table(self._mad, switch.route)
            if table is None:
                unread.append(Unread(source="sweep", subject=f"{fabric.label(switch)}'s routes", reason="no answer"))
                continue
            queries += 2 + len(table) // subnet.LIDS_PER_BLOCK
            if table != self._sent_tables.get(switch.info.guid):
                changed[switch.info.guid] = table
        for batch in Routes(changed).batches():
            self._uploader.put("/api/v1/routes", format_routes(batch))
            self._sent_tables.update(batch.tables)
        self._full_table_reads = max(self._full_table_reads - 1, 0)
        return unread
