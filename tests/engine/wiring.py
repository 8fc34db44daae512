"""A small rail-optimised fabric whose sweeper sends a report for each switch, as a large one's does."""

import msgspec

from netmon.engine.engine import Engine
from netmon.model.roster import Context, KnownNode
from netmon.topology.graph import Adapter, Cable, End, Switch, Topology
from tests.fleet import Fleet, Node

DOWN = {"state": "DOWN", "phys_state": "Polling", "rate_gbps": 10}
UP = {"state": "ACTIVE", "phys_state": "LinkUp", "rate_gbps": 400}
SWITCHES = {name: f"0x{number:016x}" for number, name in enumerate(("leaf0", "leaf1", "spine0", "spine1"), 1)}


def adapter_guid(node, rail):
    return f"0x{0x100 + 16 * node + rail:016x}"


class SweptSwitch(Node):
    def __init__(self, guid, numbers, place):
        super().__init__("sm", len(numbers), guid=guid)
        self._place = place
        for port, number in zip(self.ports, numbers, strict=True):
            port["port"] = number

    def report(self, time, seconds=5):
        body = super().report(time - self._place / 100, seconds)
        return body | {"switch_ports": body["ports"], "ports": [], "interval_seconds": seconds}


class Rails(Fleet):
    """mlx5_R of gpuN is on leafR/N+1. Leaf ports 33 and 34 lead to spine0 and spine1, whose ports 1 and 2 lead back."""

    def __init__(self, agents=3, **limits):
        self.hosts = [Node(f"gpu{n}", ports=2) for n in range(3)]
        self.cables, self.adapters = [], []
        for rail in (0, 1):
            leaf = SWITCHES[f"leaf{rail}"]
            for n, host in enumerate(self.hosts):
                host.ports[rail]["guid"] = guid = adapter_guid(n, rail)
                self.adapters.append(Adapter(guid=guid, port=1, description=f"gpu{n} mlx5_{rail}"))
                self.cables.append(Cable(End(guid, 1), End(leaf, n + 1), 4, "NDR"))
            self.cables += [Cable(End(leaf, 33 + n), End(SWITCHES[f"spine{n}"], 1 + rail), 4, "NDR") for n in (0, 1)]
        self.switches = {
            name: SweptSwitch(guid, [1, 2, 3, 33, 34] if "leaf" in name else [1, 2], len(SWITCHES) - place)
            for place, (name, guid) in enumerate(SWITCHES.items())
        }
        super().__init__(*self.hosts[:agents], *self.switches.values(), **limits)
        self.send_topology()

    def send_topology(self):
        switches = [Switch(guid=guid, description=name) for name, guid in SWITCHES.items()]
        self.topology = Topology("ibnetdiscover", switches, self.adapters, self.cables)
        self.engine.set_topology(self.topology)

    def port(self, label):
        name, number = label.split("/")
        return next(port for port in self.switches[name].ports if port["port"] == int(number))

    def load(self, label):
        switch = self.switches[label.partition("/")[0]]
        return switch.load[switch.ports.index(self.port(label))]


def restart(fleet):
    """Gives a fleet a new engine, which knows only what a collector stores."""
    old, state = fleet.engine, fleet.engine.state
    context = Context(
        nodes=[msgspec.json.decode(state.hosts.remember(node), type=KnownNode) for node in state.nodes.values()],
        switches=[
            *map(state.remember_switch, state.switches.by_guid.values()),
            *map(state.remember_adapter, state.adapters.by_guid.values()),
        ],
        sweepers=list(state.sweepers.values()),
        subnets=state.subnets,
        lost_cables=state.lost_cables,
        findings=old.findings,
    )
    fleet.engine = Engine(state.limits, started_at=fleet.now)
    if state.default.has_topology:
        fleet.engine.set_topology(state.default.topology)
    fleet.engine.restore(msgspec.json.decode(msgspec.json.encode(context), type=Context))


def faults(health):
    return [(finding.kind, finding.links[0].label if finding.links else finding.id) for finding in health.findings]
