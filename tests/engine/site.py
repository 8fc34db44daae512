"""A leaf-spine fabric in which cables, switches and nodes can fail, with an agent on each node and a sweeper."""

from netmon.engine.health import health_of
from netmon.topology.graph import Adapter, Cable, End, Switch, Topology
from tests.engine.wiring import DOWN, UP
from tests.fleet import START, Fleet, Node

ZEROS = dict.fromkeys(("port_xmit_data", "port_rcv_data", "port_xmit_wait_64", "symbol_error", "link_downed"), 0)


class Site(Fleet):
    """An end is (switch, port) or (node, adapter). With `rails`, adapter R of every node of a group is on one leaf.

    `down` holds ends, `dead` holds switches and nodes that are off, and `events` what an end counts at each reading.
    """

    def __init__(self, groups=2, size=4, adapters=2, rails=False, agents=True, swept=True, topology=True, **limits):
        self.is_hurried = False  # The reports then arrive at once, and claim to be fresh.
        self._arrival = START
        self.names = [f"gpu{n}" for n in range(groups * size)]
        self.peers, self.down, self.dead, self.events, self.unread = {}, set(), set(), {}, set()
        for n, name in enumerate(self.names):
            for rail in range(adapters):
                leaf = n // size * adapters + rail if rails else n // size
                self._cable((name, rail), (f"leaf{leaf}", 1 + (n % size if rails else n % size * adapters + rail)))
        self.leaves = sorted({far[0] for far in self.peers.values() if far[0].startswith("leaf")})
        for n, leaf in enumerate(self.leaves):
            for spine in (0, 1):
                self._cable((leaf, 33 + spine), (f"spine{spine}", 1 + n))
        self.switches = [*self.leaves, "spine0", "spine1"]
        owners = [*self.switches, *(end for end in self.peers if end[0] in self.names)]
        self.guids = {owner: f"0x{number:016x}" for number, owner in enumerate(owners, 1)}
        self.counters = {end: dict(ZEROS) for end in self.peers}
        self.hosts = {name: Node(name, 0) for name in self.names}
        self.agents, self.is_swept, self.booted_at = set(self.names if agents else ()), swept, {}
        super().__init__(**limits)
        if topology:
            self.send_topology()

    def _cable(self, a, b):
        self.peers[a], self.peers[b] = b, a

    def is_up(self, end):
        return all(side not in self.down and side[0] not in self.dead for side in (end, self.peers[end]))

    def _end(self, end):
        return End(self.guids[end[0]], end[1]) if end[0] in self.switches else End(self.guids[end], 1)

    def send_topology(self):
        """Sends what a walk of the fabric would find now."""
        live = [end for end in self.peers if self.is_up(end)]
        switches = [Switch(guid=self.guids[name], description=name) for name in self.switches if name not in self.dead]
        hosts = [end for end in live if end[0] in self.names]
        adapters = [Adapter(guid=self.guids[end], port=1, description=f"{end[0]} mlx5_{end[1]}") for end in hosts]
        cables = [Cable(self._end(end), self._end(self.peers[end]), 4, "NDR") for end in live]
        self.engine.set_topology(Topology("ibnetdiscover", switches, adapters, cables))

    def boot(self, name):
        self.dead.discard(name)
        self.hosts[name].boot_id += "+"
        self.booted_at[name] = self.now - 20

    def _port(self, end):
        counters = self.counters[end]
        for name, count in self.events.get(end, {}).items():
            counters[name] = min(counters.get(name, 0) + count, 255 if name == "link_downed" else 65535)
        return {**(UP if self.is_up(end) else DOWN), "counters": dict(counters)}

    def reports(self, seconds):
        for name in [name for name in self.names if name in self.agents - self.dead]:
            ends = [end for end in self.peers if end[0] == name and end not in self.unread]
            own = {"port": 1, "link_layer": "InfiniBand", "board_id": "MT_1"}
            ports = [{**own, "device": f"mlx5_{e[1]}", "guid": self.guids[e], **self._port(e)} for e in ends]
            uptime_seconds = self.now - self.booted_at.get(name, START - 86400)
            yield self.hosts[name].report(self.now) | {"ports": ports, "monotonic_seconds": uptime_seconds}
        if self.is_swept:
            ends = [e for e in self.peers if e[0] in self.switches and e[0] not in self.dead and e not in self.unread]
            ports = [{"guid": self.guids[end[0]], "port": end[1], **self._port(end)} for end in ends]
            yield Node("sm", 0).report(self.now) | {"switch_ports": ports, "interval_seconds": seconds}

    def run(self, seconds, pace_seconds=5):
        for _ in range(seconds // pace_seconds):
            self.now += pace_seconds
            for report in self.reports(pace_seconds):
                self._arrival = self._arrival + 0.001 if self.is_hurried else self.now
                self.ingest(
                    report | {"age_seconds": 0, "monotonic_seconds": report.get("monotonic_seconds", self.now)},
                    self._arrival,
                )
            self.engine.assess(self._arrival)
        return health_of(self.engine, self._arrival)

    def ends_of(self, owner):
        return {end for end in self.peers if end[0] == owner}


def history(fleet):
    """Returns the rows that a store would hold, oldest first."""
    ledger = fleet.engine.ledger
    rows = {(row.finding.id, row.finding.since): row for row in (*ledger.changes, *ledger.open_episodes)}
    return sorted((row for key, row in rows.items() if key not in ledger.retracted), key=lambda row: row.finding.since)


def spans(fleet):
    """Returns each row's kind and severity, and its times in seconds from the start."""
    return [
        (row.finding.kind, row.finding.severity, row.finding.since - START, row.until and row.until - START)
        for row in history(fleet)
    ]
