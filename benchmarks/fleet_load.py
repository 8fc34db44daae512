"""A made-up fleet whose reports have the real agent's payload, for the collector's benchmarks."""

import re

import msgspec
from msgspec.structs import replace

from netmon.formats.routes import format_routes
from netmon.importers.sweeps import PORTS_PER_REPORT
from netmon.model.counters import FAULT_COUNTERS
from netmon.model.report import Gpu, NvLinks, PcieLink, Report, SwitchPort
from netmon.topology.routes import Routes
from netmon_agent.sampler import Sampler
from netmon_agent.settings import AgentSettings
from tests.needs import sample

INTERVAL_SECONDS, SWEEP_SECONDS = 5.0, 10.0
# The share of the time that a port sends, and that it waits.
HEALTHY, STALLED, FULL = (0.6, 0.01), (0.4, 0.58), (0.98, 0.0)
HELD_BACK, SPARE = (0.4, 0.01), (0.1, 0.0)
_SHARES = (HEALTHY, FULL, HELD_BACK, SPARE)
_NODE, _GUID = "NODE_NAME", "0xGUID"
RAILS = 8


def node_name(index):
    return f"gpu{index:05}"


def _host_guid(index, rail):
    return f"0x{0xA0 << 48 | index << 8 | rail:016x}"


def _moving_counters(seconds, shares):
    """Words sent, and ticks waited."""
    return 10**14 + int(seconds * shares[0] * 50e9 / 4), int(seconds * shares[1] * 50e9 / 8)


def _gpu(index, step, with_errors):
    moved = [10**14 + step * 10**10 + link for link in range(18)]
    errors = {kind: [0] * 18 for kind in ("replay", "recovery", "crc", "ecc")} if with_errors else {}
    return Gpu(
        index=index,
        uuid=f"GPU-069b7ce1-4ac9-38c8-5be8-a3071d86ceb{index}",
        name="NVIDIA H100 80GB HBM3",
        pci_address=f"0000:{0x18 + index:02x}:00.0",
        pcie=PcieLink(width=16, max_width=16, generation=5, max_generation=5),
        pcie_replays=0,
        clock_event_reasons=[],
        busy=True,
        nvlinks=NvLinks(states=[1] * 18, tx_bytes=moved, rx_bytes=moved, errors=errors),
    )


class Payloads:
    """The agent's own readings of the H100 sample tree, with 8 GPUs added. Every third has the slow counters."""

    def __init__(self, interval_seconds=INTERVAL_SECONDS, gpus=RAILS):
        self._interval_seconds, self._gpus = interval_seconds, gpus
        with Sampler(AgentSettings(interval_seconds=interval_seconds), sample("sysfs/gpud-h100")) as sampler:
            self._full, self._quick = sampler.read(), sampler.read()

    def template(self, step, down=False, stalled=False):
        base = self._quick if step % 3 else self._full
        seconds, ports = int(step * self._interval_seconds), []
        words, ticks = _moving_counters(seconds, STALLED if stalled else HEALTHY)
        for rail, port in enumerate(p for p in base.ports if p.link_layer == "InfiniBand"):
            moving = dict.fromkeys(("port_xmit_data", "port_rcv_data"), words)
            moving |= {"port_xmit_wait_unwrapped": ticks, "port_xmit_wait": ticks % 2**32}
            counters = port.counters | moving | {name: 0 for name in FAULT_COUNTERS if name in port.counters}
            state = "DOWN" if down and rail == 0 else "ACTIVE"
            ports.append(replace(port, guid=f"{_GUID}{rail:02x}", state=state, counters=counters))
        gpus = [_gpu(index, step, step % 3 == 0) for index in range(self._gpus)]
        clocks = {"time": 1e9 + seconds, "monotonic_seconds": 1.0 + seconds, "age_seconds": 0.0, "sequence": step}
        return msgspec.json.encode(replace(base, node=_NODE, ports=ports, gpus=gpus, simulated=True, **clocks))

    @staticmethod
    def for_node(template, index):
        named = template.replace(_NODE.encode(), node_name(index).encode())
        return named.replace(_GUID.encode(), _host_guid(index, 0)[:-2].encode())


class Switches:
    """One subnet: a rail-optimised, three-tier fat tree of 64-port switches, with 40 switch ports for each node.

    Above the first `stalled_nodes`, each leaf has a third of its uplinks full, as when routes collide.
    """

    def __init__(self, nodes, stalled_nodes=0, subnet=0):
        self._links, self._sweeper = {}, f"sweeper{subnet}"
        self.congested_leaves = {f"leaf{leaf}" for leaf in range(stalled_nodes * RAILS // 32)}
        leaves = nodes * RAILS // 32
        for index in range(nodes):
            for rail in range(RAILS):
                self._links[f"leaf{index // 32 * RAILS + rail}", index % 32 + 1] = (subnet * nodes + index, rail)
        for leaf in range(leaves):
            for uplink in range(32):
                self._join(f"leaf{leaf}", 33 + uplink, f"spine{leaf // 32 * 32 + uplink}", leaf % 32 + 1)
                slot = leaf // 32 * 32 + uplink + leaf % 32 * leaves
                self._join(f"core{slot // 64}", slot % 64 + 1, f"spine{leaf // 32 * 32 + uplink}", 33 + leaf % 32)
        self._links = dict(sorted(self._links.items()))  # A sweeper reads one switch after another.
        names = dict.fromkeys(name for name, _ in self._links)
        self._guids = {name: f"{0xB0 << 48 | subnet << 32 | number:016x}" for number, name in enumerate(names)}
        self.port_count = len(self._links)

    def _join(self, *ends):
        self._links[ends[:2]], self._links[ends[2:]] = ends[2:], ends[:2]

    def topology_text(self):
        """As `ibnetdiscover -p` prints it."""
        lines = []
        for (name, port), (far, far_port) in self._links.items():
            near = f"1 {port} 0x{self._guids[name]}"
            if isinstance(far, str):
                lines.append(f"SW {near} 4x NDR - SW 1 {far_port} 0x{self._guids[far]} ( '{name}' - '{far}' )")
                continue
            host, label = f"2 1 {_host_guid(far, far_port)}", f"{node_name(far)} mlx5_{far_port}"
            lines.append(f"SW {near} 4x NDR - CA {host} ( '{name}' - '{label}' )")
            lines.append(f"CA {host} 4x NDR - SW {near} ( '{label}' - '{name}' )")
        return "\n".join(lines) + "\n"

    def _shares(self, name, port):
        if name not in self.congested_leaves:
            return HEALTHY
        return HELD_BACK if port <= 32 else FULL if port <= 43 else SPARE

    def routes_text(self, lids):
        """A table for every switch, as `dump_fts` prints it."""
        table = bytes([255, *(lid % 64 + 1 for lid in range(lids))])
        return format_routes(Routes({f"0x{guid}": table for guid in self._guids.values()}))

    def templates(self):
        """The bodies of one sweep as the sweeper sends them, with marks where `sweep_body` puts what moves."""
        still = ("symbol_error", "port_rcv_errors", "link_error_recovery", "link_downed", "port_xmit_discards")
        still = dict.fromkeys((*still, "local_link_integrity_errors", "VL15_dropped"), 0)
        link = {"state": "ACTIVE", "phys_state": "LinkUp", "rate_gbps": 400.0, "lanes": 4, "speed": "NDR"}
        ends, bodies = list(self._links), []
        for first in range(0, len(ends), PORTS_PER_REPORT):
            ports = []
            for place, (name, port) in enumerate(ends[first : first + PORTS_PER_REPORT]):
                words, ticks = (f"{what}{_SHARES.index(self._shares(name, port))}" for what in ("WORDS", "TICKS"))
                counters = still | {"port_xmit_data": words, "port_rcv_data": words, "port_xmit_wait_64": ticks}
                guid, offset = f"0x{self._guids[name]}", place / 1e5
                ports.append(SwitchPort(guid=guid, port=port, counters=counters, read_offset_seconds=offset, **link))
            about = {"schema": 1, "node": self._sweeper, "boot_id": "b", "age_seconds": 0.0}
            marks = {"time": "TIME", "monotonic_seconds": "CLOCK", "interval_seconds": "PACE"}
            body = msgspec.json.encode(Report(switch_ports=ports, **about, **marks))
            bodies.append(re.sub(rb'"((?:WORDS|TICKS)\d|TIME|CLOCK|PACE)"', rb"%(\1)b", body))
        return bodies


def sweep_body(template, step, part, sweep_seconds):
    seconds = step * sweep_seconds
    values = {"TIME": 1e9 + seconds + part / 1e3, "CLOCK": 1.0 + seconds, "PACE": float(sweep_seconds)}
    for number, shares in enumerate(_SHARES):
        values[f"WORDS{number}"], values[f"TICKS{number}"] = _moving_counters(seconds, shares)
    return template % {name.encode(): str(value).encode() for name, value in values.items()}
