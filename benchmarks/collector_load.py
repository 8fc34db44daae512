"""A real collector under a whole cluster's reports, over HTTP on loopback, scraped every 30 s.

python -m benchmarks.collector_load --nodes 4096 [--switches] [--sweep-seconds 10] [--stalled 0.25] [--seconds 95]
"""

import argparse
import asyncio
import gc
import itertools
import json
import resource
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path

import httpx
import psutil
import uvloop

from benchmarks.fleet_load import INTERVAL_SECONDS, SWEEP_SECONDS, Payloads, Switches
from tests.lab.processes import Processes

WARM_UP_SECONDS, SCRAPE_SECONDS = 15.0, 30.0


class Connection:
    """The least that speaks HTTP, so that the load's own CPU stays small."""

    def __init__(self, port):
        self._port, self._streams = port, None

    async def call(self, method, path, body=b""):
        self._streams = self._streams or await asyncio.open_connection("127.0.0.1", self._port, limit=1 << 20)
        reader, writer = self._streams
        writer.write(f"{method} {path} HTTP/1.1\r\nHost: c\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body)
        head = (await reader.readuntil(b"\r\n\r\n")).lower()
        assert head[9:12] in (b"200", b"503"), head
        if b"content-length: " in head:
            return await reader.readexactly(int(head.split(b"content-length: ")[1].split(b"\r")[0]))
        lines = 0  # a scrape is only counted: joining it would stall this loop, and pass for the collector's latency
        while size := int(await reader.readline(), 16):
            lines += (await reader.readexactly(size + 2)).count(b"\n") - 1
        await reader.readline()
        return lines


class Load:
    def __init__(self, port, nodes, stalled_nodes, switches, options):
        self._port, self._nodes, self._stalled_nodes, self._switches = port, nodes, stalled_nodes, switches
        seconds = self._seconds = options.seconds
        self._sweep_seconds = options.sweep_seconds
        self._started = time.monotonic()
        payloads, steps = Payloads(), range(int(seconds / INTERVAL_SECONDS) + 1)
        self._templates = {key: payloads.template(*key) for key in itertools.product(steps, *[(False, True)] * 2)}
        self._down_at = seconds - 22.6
        self.series, self.health, self.stolen_cores = 0, b"", 0.0
        self.latencies, self.scrapes, self.lag_seconds, self.noticed_seconds = [], [], 0.0, None
        self.report_bytes = statistics.mean(len(self._templates[step, False, False]) for step in range(3))

    def now(self):
        return time.monotonic() - self._started

    async def _at(self, second):
        self.lag_seconds = max(self.lag_seconds, self.now() - second if second > WARM_UP_SECONDS else 0)
        await asyncio.sleep(second - self.now())

    async def _agent(self, index):
        connection = Connection(self._port)
        for step in range(int(self._seconds / INTERVAL_SECONDS)):
            await self._at((step + index / self._nodes) * INTERVAL_SECONDS)
            is_down = index == self._nodes // 3 and self.now() > self._down_at
            template = self._templates[step, is_down, index < self._stalled_nodes]
            await connection.call("POST", "/api/v1/reports", b"[" + Payloads.for_node(template, index) + b"]")

    async def _sweeper(self, sweeps):
        connection = Connection(self._port)
        for step, bodies in enumerate(sweeps):
            for part, body in enumerate(bodies):
                await self._at((step + part / len(bodies)) * self._sweep_seconds)
                await connection.call("POST", "/api/v1/reports", body)

    async def _ask_health(self, second, idle):
        connection = idle.pop() if idle else Connection(self._port)
        body = self.health = await connection.call("GET", "/health/fabric")
        self.latencies.append(self.now() - second)
        idle.append(connection)
        if b'"link_down"' in body and self.noticed_seconds is None:
            self.noticed_seconds = self.now() - self._down_at

    async def _reader(self):
        """Asks 20 times a second, on schedule, so that one slow answer does not hide the next."""
        asking, idle = [], []
        for tick in range(int(WARM_UP_SECONDS * 20), int(self._seconds * 20)):
            await asyncio.sleep(tick / 20 - self.now())
            asking.append(asyncio.create_task(self._ask_health(self.now(), idle)))
        await asyncio.gather(*asking)

    async def _prometheus(self):
        connection = Connection(self._port)
        for second in range(int(WARM_UP_SECONDS) + 3, int(self._seconds), int(SCRAPE_SECONDS)):
            await asyncio.sleep(second - self.now())
            self.series = await connection.call("GET", "/metrics")
            self.scrapes.append(self.now() - second)

    async def run(self, collector):
        steps = range(int(self._seconds / self._sweep_seconds)) if self._switches else ()
        sweeps = [list(self._switches.sweep(step, self._sweep_seconds)) for step in steps]
        self._started = time.monotonic()
        work = [*map(self._agent, range(self._nodes)), self._sweeper(sweeps), self._reader(), self._prometheus()]
        running = asyncio.gather(*work)
        await asyncio.sleep(WARM_UP_SECONDS)
        cpu_seconds, stolen_seconds, since = sum(collector.cpu_times()[:2]), psutil.cpu_times().steal, self.now()
        await running
        self.stolen_cores = (psutil.cpu_times().steal - stolen_seconds) / (self.now() - since)
        return (sum(collector.cpu_times()[:2]) - cpu_seconds) / (self.now() - since)


def peak_megabytes(pid):
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[4096])
    parser.add_argument("--switches", action="store_true")
    parser.add_argument("--sweep-seconds", type=float, default=SWEEP_SECONDS)
    parser.add_argument("--stalled", type=float, default=0, help="the share of the nodes that wait for full uplinks")
    parser.add_argument("--seconds", type=float, default=95)
    options = parser.parse_args()
    gc.disable()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    for nodes in options.nodes:
        with tempfile.TemporaryDirectory() as folder, Processes(Path(folder)) as processes:
            collector, stalled_nodes = processes.collector(), int(nodes * options.stalled)
            switches = Switches(nodes, stalled_nodes) if options.switches else None
            if switches:
                url, text = f"{collector.url}/api/v1/topology", switches.topology_text()
                httpx.put(url, content=text, timeout=120, trust_env=False).raise_for_status()
            load = Load(int(collector.url.rpartition(":")[2]), nodes, stalled_nodes, switches, options)
            cores = uvloop.run(load.run(psutil.Process(collector.pid)))
            noticed = "never" if load.noticed_seconds is None else f"after {load.noticed_seconds:.1f} s"
            found = Counter(f["kind"] for f in json.loads(load.health)["findings"] if f["severity"] != "info")
            print(
                f"{nodes} nodes ({load.report_bytes / 1000:.1f} kB a report), {switches.port_count if switches else 0} "
                f"switch ports: {cores:.2f} cores, {peak_megabytes(collector.pid):.0f} MB, health p99 "
                f"{statistics.quantiles(load.latencies, n=100)[98] * 1000:.0f} ms, port down seen {noticed}, "
                f"{load.series} lines scraped in {max(load.scrapes):.1f} s, reports {load.lag_seconds:.1f} s late, "
                f"found {dict(found)}; the hypervisor took {load.stolen_cores:.2f} cores",
                flush=True,
            )


if __name__ == "__main__":
    main()
