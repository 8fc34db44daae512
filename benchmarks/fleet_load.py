"""A made-up fleet whose reports have the real agent's payload, for the collector's benchmarks."""

import msgspec
from msgspec.structs import replace

from netmon.model.report import Gpu, NvLinks, PcieLink, Report, SwitchPort
from netmon_agent.sampler import Sampler
from netmon_agent.settings import AgentSettings
from tests.needs import sample

INTERVAL_SECONDS, SWEEP_SECONDS = 5.0, 10.0
_WORDS_PER_S, _TICKS_PER_S = int(50e9 * 0.6 / 4), int(50e9 * 0.01 / 8)  # busy and healthy
_NODE, _GUID = "NODE_NAME", "0xGUID"
RAILS = 8


def node_name(index):
    return f"gpu{index:05}"


def _host_guid(index, rail):
    return f"0x{0xA0 << 48 | index << 8 | rail:016x}"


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

    def __init__(self):
        with Sampler(AgentSettings(), sample("sysfs/gpud-h100")) as sampler:
            self._full, self._quick = sampler.read(), sampler.read()

    def template(self, step, down=False):
        base = self._quick if step % 3 else self._full
        seconds, ports = int(step * INTERVAL_SECONDS), []
        for rail, port in enumerate(p for p in base.ports if p.link_layer == "InfiniBand"):
            moving = dict.fromkeys(("port_xmit_data", "port_rcv_data"), 10**14 + seconds * _WORDS_PER_S)
            moving["port_xmit_wait_unwrapped"] = seconds * _TICKS_PER_S
            moving["port_xmit_wait"] = seconds * _TICKS_PER_S % 2**32
            state = "DOWN" if down and rail == 0 else "ACTIVE"
            ports.append(replace(port, guid=f"{_GUID}{rail:02x}", state=state, counters=port.counters | moving))
        gpus = [_gpu(index, step, step % 3 == 0) for index in range(RAILS)]
        clocks = {"time": 1e9 + seconds, "monotonic_seconds": 1.0 + seconds, "age_seconds": 0.0, "sequence": step}
        return msgspec.json.encode(replace(base, node=_NODE, ports=ports, gpus=gpus, simulated=True, **clocks))

    @staticmethod
    def for_node(template, index):
        named = template.replace(_NODE.encode(), node_name(index).encode())
        return named.replace(_GUID.encode(), _host_guid(index, 0)[:-2].encode())


class Switches:
    """A rail-optimised, three-tier fat tree of 64-port switches: 40 switch ports for each node."""

    def __init__(self, nodes):
        self._links = {}
        leaves = nodes * RAILS // 32
        for index in range(nodes):
            for rail in range(RAILS):
                self._links[f"leaf{index // 32 * RAILS + rail}", index % 32 + 1] = (index, rail)
        for leaf in range(leaves):
            for uplink in range(32):
                self._join(f"leaf{leaf}", 33 + uplink, f"spine{leaf // 32 * 32 + uplink}", leaf % 32 + 1)
                slot = leaf // 32 * 32 + uplink + leaf % 32 * leaves
                self._join(f"core{slot // 64}", slot % 64 + 1, f"spine{leaf // 32 * 32 + uplink}", 33 + leaf % 32)
        names = dict.fromkeys(name for name, _ in self._links)
        self._guids = {name: f"{0xB0 << 48 | number:016x}" for number, name in enumerate(names)}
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

    def sweep(self, step):
        """Bodies of 1,024 ports each, as the sweeper sends them."""
        seconds = int(step * SWEEP_SECONDS)
        counters = dict.fromkeys(("symbol_error", "port_rcv_errors", "link_error_recovery", "link_downed"), 0)
        counters |= dict.fromkeys(("port_xmit_discards", "local_link_integrity_errors", "VL15_dropped"), 0)
        counters |= dict.fromkeys(("port_xmit_data", "port_rcv_data"), 10**14 + seconds * _WORDS_PER_S)
        counters["port_xmit_wait_64"] = seconds * _TICKS_PER_S
        link = {"state": "ACTIVE", "phys_state": "LinkUp", "rate_gbps": 400.0, "lanes": 4, "speed": "NDR"}
        ends = list(self._links)
        for first in range(0, len(ends), 1024):
            part = ends[first : first + 1024]
            ports = [SwitchPort(guid=f"0x{self._guids[n]}", port=p, counters=counters, **link) for n, p in part]
            clocks = {"time": 1e9 + seconds + first / 1e6, "monotonic_seconds": 1.0 + seconds, "age_seconds": 0.0}
            report = Report(schema=1, node="sweeper", boot_id="b", switch_ports=ports, interval_seconds=10.0, **clocks)
            yield msgspec.json.encode(report)
