"""Hand-made nodes that send reports, for tests that need exact counters."""

import copy

import msgspec

from netmon.engine.engine import Engine
from netmon.engine.health import health_of
from netmon.model.report import Report
from netmon.model.thresholds import Thresholds

START = 1_766_630_000.0
BYTES_PER_S = 50e9


class Node:
    """Set `send` and `wait` (shares of the time) or `events` (counts a reading) on a port's entry in `load`."""

    def __init__(self, name="gpu01", ports=4, wait_counter="port_xmit_wait_64", **port_fields):
        self.name, self.boot_id, self.wait_counter, self.extra = name, "boot-1", wait_counter, {}
        zeros = dict.fromkeys(("port_xmit_data", "port_rcv_data", wait_counter, "symbol_error", "link_downed"), 0)
        base = {"port": 1, "link_layer": "InfiniBand", "state": "ACTIVE", "rate_gbps": 400}
        self.ports = [{**base, "device": f"mlx5_{n}", "counters": dict(zeros), **port_fields} for n in range(ports)]
        self.load = [{} for _ in range(ports)]

    def set_load(self, **load):
        self.load = [dict(load) for _ in self.ports]

    def report(self, time, seconds=5):
        for port, load in zip(self.ports, self.load, strict=False):
            counters = port["counters"]
            gains = {
                "port_xmit_data": load.get("send", 0) * BYTES_PER_S * seconds / 4,
                "port_rcv_data": load.get("receive", load.get("send", 0)) * BYTES_PER_S * seconds / 4,
                self.wait_counter: load.get("wait", 0) * BYTES_PER_S * seconds / 8,
            }
            gains = {name: gain for name, gain in gains.items() if name in counters} | load.get("events", {})
            for name, gain in gains.items():
                counters[name] = counters.get(name, 0) + int(gain)
        body = {"schema": 1, "node": self.name, "boot_id": self.boot_id, "time": time, "ports": self.ports}
        return copy.deepcopy(body | self.extra)


def gpu(index, states=(1,) * 18, **fields):
    pcie = {"width": 16, "max_width": 16, "generation": 5, "max_generation": 5}
    base = {"index": index, "name": "NVIDIA H100 80GB HBM3", "busy": True, "clock_event_reasons": [], "pcie": pcie}
    return {**base, "nvlinks": {"states": list(states)}, **fields}


class Fleet:
    """Nodes reporting to an engine every 5 s."""

    def __init__(self, *nodes, **limits):
        self.nodes, self.now = list(nodes), START
        self.engine = Engine(Thresholds(**limits), started_at=START)

    def ingest(self, body, arrival=None):
        return self.engine.ingest(msgspec.convert(body, Report), arrival or self.now)

    def run(self, seconds):
        for _ in range(seconds // 5):
            self.now += 5
            for node in self.nodes:
                self.ingest(node.report(self.now))
            self.engine.assess(self.now)
        return self.health()

    def health(self, names=None):
        self.engine.assess(self.now)
        return health_of(self.engine, self.now, names)


def kinds(health):
    return [(finding.kind, finding.severity) for finding in health.findings]
