"""Times `netmon record --prometheus` on an hour of a made-up cluster, from a real Prometheus on this machine.

Each node has 8 adapters and 8 GPUs. Each port has all the series that netmon reads of it, and always carries traffic.
"""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from netmon.formats.topology import parse_topology
from netmon.sim.fabric import Fabric, Shape
from netmon.sim.routing import Setup
from netmon.sim.tools import Printer
from tests.importers.exported import HOST_NAMES, STUCK, SWITCH_NAMES
from tests.lab.processes import Processes
from tests.lab.prometheus import serve_series
from tests.needs import NETMON

START, SECONDS = 1766628000, 3600  # This hour lies within one of Prometheus's blocks.


def targets(nodes, host_seconds, switch_seconds):
    """Yields each target's pace and series. A series has its name, its labels, and its value or None if it counts."""
    fabric = Fabric(Shape(nodes=nodes, rails=8, leaf_hosts=32, spines=32, rail_optimised=True))
    topology = parse_topology(Printer(fabric).topology(Setup()))
    for node in fabric.nodes:
        values = {name: None if "data" in name else 0 for name in HOST_NAMES.values()}
        values |= {"port_transmit_wait_total": STUCK, "state_id": 4, "physical_state_id": 5}
        values |= {"rate_bytes_per_second": 5e10}
        ports = [f'instance="{node}:9100",job="node",device="mlx5_{number}",port="1"' for number in range(8)]
        yield host_seconds, [(f"node_infiniband_{name}", own, value) for own in ports for name, value in values.items()]
        gpus = [f'instance="{node}:9400",job="dcgm",Hostname="{node}",gpu="{number}"' for number in range(8)]
        values = {"GPU_UTIL": 100, "MEM_COPY_UTIL": 40, "PCIE_REPLAY_COUNTER": 0}
        yield 30, [(f"DCGM_FI_DEV_{name}", own, value) for own in gpus for name, value in values.items()]
    series = []
    values = {
        f"{name}_total": None if name.startswith("transmit_") and name != "transmit_discards" else 0
        for name in SWITCH_NAMES.values()
    }
    values |= {"receive_data_bytes_total": None, "rate_bytes_per_second": 5e10, "raw_rate_bytes_per_second": 5e10}
    for guid, switch in topology.switches.items():
        for number, peer in topology.peers(guid).items():
            own = f'instance="admin:9315",job="infiniband",guid="{guid}",port="{number}"'
            series += [(f"infiniband_switch_port_{name}", own, value) for name, value in values.items()]
            far = topology.switches.get(peer.guid) or topology.adapters[peer.guid]
            own += f',switch="{switch.description}",uplink="{far.description}",uplink_guid="{peer.guid}"'
            own += f',uplink_port="{peer.port}",uplink_type="{"SW" if peer.guid in topology.switches else "CA"}"'
            series.append(("infiniband_switch_uplink_info", own, 1))
    yield switch_seconds, series


def open_metrics(all_targets, counts):
    rng = np.random.default_rng(0)
    for pace_seconds, series in all_targets:
        times = [f"{at:.3f}" for at in np.arange(START + rng.uniform(0, pace_seconds), START + SECONDS, pace_seconds)]
        for name, labels, value in series:
            step = pace_seconds * (1e6 if "wait" in name else 1e9)
            counted = (
                (4 * rng.uniform(0.9 * step, step, len(times)).cumsum().astype(int)).tolist() if value is None else None
            )
            yield "".join(
                f"{name}{{{labels}}} {n} {at}\n" for n, at in zip(counted or [value] * len(times), times, strict=True)
            )
            counts.append(len(times))
    yield "# EOF\n"


def timed(*arguments):
    began = time.monotonic()
    with subprocess.Popen([NETMON, *map(str, arguments)]) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    seconds, cpu_seconds = time.monotonic() - began, usage.ru_utime + usage.ru_stime
    return f"{seconds:.1f} s, {cpu_seconds:.1f} CPU s, {usage.ru_maxrss / 1024:.0f} MiB at most"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=256)
    parser.add_argument("--host-seconds", type=int, default=15)
    parser.add_argument("--switch-seconds", type=int, default=30)
    options, counts = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as name, Processes(Path(name)) as processes:
        series = open_metrics(targets(options.nodes, options.host_seconds, options.switch_seconds), counts)
        server, folder = serve_series(processes, series=series), Path(name) / "recording"
        period = "--prometheus", server.url, "--since", START, "--until", START + SECONDS
        print(
            f"An hour of {options.nodes} made-up nodes: {len(counts):,} series and {sum(counts):,} samples", flush=True
        )
        before = sum(psutil.Process(server.pid).cpu_times()[:2])
        print(f"record: {timed('record', folder, *period)}")
        print(f"Prometheus meanwhile: {sum(psutil.Process(server.pid).cpu_times()[:2]) - before:.1f} CPU s")
        print(f"the recording: {(folder / 'reports.jsonl').stat().st_size / 1e6:.0f} MB", flush=True)
        print(f"why: {timed('why', '--nodes', 'gpu[01-16]', *period)}")


if __name__ == "__main__":
    main()
