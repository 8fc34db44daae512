"""One pass of the diagnosis over the Selene topology, with made-up counters: python -m benchmarks.diagnosis_time"""

import time

from netmon.base.text import read_text
from netmon.engine.engine import Engine
from netmon.formats.topology import parse_topology
from netmon.model.report import HostPort, Report, SwitchPort
from netmon.model.thresholds import Thresholds
from netmon.topology.graph import End
from tests.needs import sample

BYTES_PER_S = 25e9
NOISE = (0.4, 0.004)


def collisions(topology, count):
    """On that many leaves, every host waits behind the first uplink."""
    loads = {}
    for leaf in [leaf for leaf in topology.leaves if topology.uplinks(leaf.guid)][:count]:
        hosts = [topology.peer(end) for end in topology.host_links(leaf.guid)]
        loads |= dict.fromkeys(hosts, (1 / len(hosts), 1 - 1 / len(hosts)))
        loads[topology.uplinks(leaf.guid)[0]] = (1.0, 0.0)
    return loads


def watch(topology, loads, switch_wait_stuck):
    engine = Engine(Thresholds())
    engine.set_topology(topology)
    for second in range(0, 50, 10):

        def reading(end, stuck=False, second=second):
            send, wait = (int(share * BYTES_PER_S * second) for share in loads.get(end, NOISE))
            waited = {"port_xmit_wait": 2**32 - 1} if stuck else {"port_xmit_wait_64": wait // 8}
            counters = {"port_xmit_data": send // 4, "port_rcv_data": send // 4, **waited}
            return {"guid": end.guid, "port": end.port, "state": "ACTIVE", "rate_gbps": 200, "counters": counters}

        nodes = {}
        for number, adapter in enumerate(topology.hosts):
            port = HostPort(device=f"mlx5_{number}", **reading(adapter.end))
            nodes.setdefault(adapter.node or adapter.guid, []).append(port)
        base = {"schema": 1, "boot_id": "b", "time": 1000.0 + second}
        for name, ports in nodes.items():
            engine.ingest(Report(node=name, ports=ports, **base), base["time"])
        ends = [
            End(switch.guid, port)
            for switch in topology.switches.values()
            for port in topology.cabled_ports(switch.guid)
        ]
        ports = [SwitchPort(**reading(end, switch_wait_stuck)) for end in ends]
        engine.ingest(Report(node="sweeper", switch_ports=ports, **base), base["time"])
    while engine.step(base["time"]):
        pass
    return engine, base["time"]


def main():
    topology = parse_topology(read_text(sample("ibnetdiscover/hdr-selene-compute.txt.gz")))
    print(f"{len(topology.switches)} switches, {len(topology.hosts)} adapters; the counters are simulated")
    for roots, stuck in ((0, False), (1, False), (20, False), (200, False), (20, True)):
        engine, now = watch(topology, collisions(topology, roots), stuck)
        started = time.process_time()
        engine.assess(now)
        seconds = time.process_time() - started
        found = sum(finding.kind == "route_imbalance" and finding.severity != "info" for finding in engine.findings)
        print(f"{roots} roots{', every switch wait counter stuck' if stuck else ''}: {seconds:.3f} s, {found} found")


if __name__ == "__main__":
    main()
