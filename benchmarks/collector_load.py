"""A real collector under a whole cluster's reports, over HTTP on loopback, scraped every 30 s.

python -m benchmarks.collector_load --nodes 16384 --subnets 4 --interval 10 --sweep-seconds 30 --gpus 0
python -m benchmarks.collector_load --nodes 1024 --subnets 1 --sweep-seconds 5 --against VENV --chores
"""

import argparse
import asyncio
import functools
import gc
import gzip
import itertools
import json
import multiprocessing
import resource
import statistics
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import httpx
import psutil
import uvloop

from benchmarks.fleet_load import INTERVAL_SECONDS, SWEEP_SECONDS, Payloads, Switches, node_name, sweep_body
from netmon.collector.connection import IDLE_SECONDS
from netmon.model.collectives import round_robin
from tests.lab.processes import Processes
from tests.needs import NETMON

SCRAPE_SECONDS = 30.0
ASKS_PER_SECOND = 20


class Connection:
    """The least that speaks HTTP, so that the load's own CPU stays small."""

    def __init__(self, port):
        self._port, self._streams, self._used_at = port, None, 0.0

    async def call(self, method, path, body=b""):
        """A first request is tried again, as by an agent: the kernel resets some when thousands connect at once."""
        if self._streams and time.monotonic() - self._used_at > IDLE_SECONDS - 10:  # The collector would close it.
            self._streams = self._streams[1].close()
        self._used_at = time.monotonic()
        while self._streams is None:
            self._streams = await asyncio.open_connection("127.0.0.1", self._port, limit=1 << 20)
            try:
                return await self._exchange(method, path, body)
            except ConnectionResetError:
                self._streams = self._streams[1].close()
        return await self._exchange(method, path, body)

    async def _exchange(self, method, path, body):
        reader, writer = self._streams
        writer.write(f"{method} {path} HTTP/1.1\r\nHost: c\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body)
        head = (await reader.readuntil(b"\r\n\r\n")).lower()
        assert head[9:12] in (b"200", b"201", b"503"), (path, head)
        if b"content-length: " in head:
            return await reader.readexactly(int(head.split(b"content-length: ")[1].split(b"\r")[0]))
        lines = 0  # A scrape is only counted. Joining it would stall this loop, and pass for the collector's latency.
        while size := int(await reader.readline(), 16):
            lines += (await reader.readexactly(size + 2)).count(b"\n") - 1
        await reader.readline()
        return lines


def chores(switches, nodes):
    """What operators do now and then, as requests."""
    names = [node_name(index) for index in range(min(nodes, 128))]
    couples = [(a, b, number) for number, own in enumerate(round_robin(names)) for a, b in own]
    pairs = [{"a": a, "b": b, "rail": rail, "round": n, "gbytes_per_s": 48} for a, b, n in couples for rail in range(8)]
    return [
        ("PUT", "/api/v1/topology", gzip.compress(switches.topology_text().encode(), 1)),
        ("PUT", "/api/v1/routes", gzip.compress(switches.routes_text(4400).encode(), 1)),
        ("POST", "/api/v1/runs", json.dumps({"verdict": "healthy", "summary": "", "pairs": pairs}).encode()),
        ("DELETE", f"/api/v1/roster?name={node_name(7)}", b""),
        *(("GET", path, b"") for path in ("/api/v1/history?limit=10000", "/api/v1/probes", "/page/state")),
        *(("GET", path, b"") for path in ("/api/v1/recording", "/api/v1/recording/reports")),
        ("GET", f"/health/fabric?nodes=gpu[00000-{nodes - 1:05}]", b""),
    ]


class Load:
    def __init__(self, port, nodes, subnets, options):
        self._port, self._nodes, self._options = port, nodes, options
        self._stalled_nodes = int(nodes * options.stalled)
        # A node's first report costs several times the usual, so the sweeps begin once all nodes have been met.
        self._met_seconds = nodes // 400
        self._warm_seconds = self._met_seconds + max(options.interval, options.sweep_seconds if subnets else 0) + 5
        self._seconds = self._warm_seconds + options.seconds
        payloads, steps = Payloads(options.interval, options.gpus), range(int(self._seconds / options.interval) + 1)
        self._templates = {key: payloads.template(*key) for key in itertools.product(steps, *[(False, True)] * 2)}
        self._sweeps = [switches.templates() for switches in subnets]
        self._chores = chores(subnets[0], nodes) if options.chores else []
        self._started, self._down_reports, self.measured_seconds = 0.0, [], 0.0
        self.series, self.health, self.noticed_seconds = 0, b"", None
        self.lag_seconds = {"agents": 0.0, "sweepers": 0.0}
        self.latencies, self.scrapes, self.stalls = [], [], {}
        self.report_bytes = statistics.mean(len(self._templates[step, False, False]) for step in range(3))

    def now(self):
        return time.monotonic() - self._started

    async def _at(self, second, senders):
        if second > self._warm_seconds:
            self.lag_seconds[senders] = max(self.lag_seconds[senders], self.now() - second)
        await asyncio.sleep(second - self.now())

    async def _agent(self, index):
        connection, interval = Connection(self._port), self._options.interval
        for step in range(int(self._seconds / interval - index / self._nodes) + 1):
            await self._at((step + index / self._nodes) * interval, "agents")
            is_down = index == self._nodes // 3 and self.now() > self._seconds - 3.5 * interval
            self._down_reports += [self.now()] * is_down
            template = self._templates[step, is_down, index < self._stalled_nodes]
            await connection.call("POST", "/api/v1/reports", b"[" + Payloads.for_node(template, index) + b"]")

    async def _sweeper(self, templates):
        connection, pace = Connection(self._port), self._options.sweep_seconds
        for step, part in itertools.product(range(int(self._seconds / pace) + 1), range(len(templates))):
            if (second := self._met_seconds + (step + part / len(templates)) * pace) < self._seconds:
                await self._at(second, "sweepers")
                await connection.call("POST", "/api/v1/reports", sweep_body(templates[part], step, part, pace))

    async def _ask_health(self, second, idle):
        connection = idle.pop() if idle else Connection(self._port)
        body = self.health = await connection.call("GET", "/health/fabric")
        self.latencies.append(self.now() - second)
        idle.append(connection)
        if b'"link_down"' in body and self.noticed_seconds is None:
            self.noticed_seconds = self.now() - self._down_reports[1]  # The second reading decides it.

    async def _reader(self):
        """Asks on schedule, so that one slow answer does not hide the next."""
        asking, idle = [], []
        for tick in range(int(self._warm_seconds * ASKS_PER_SECOND), int(self._seconds * ASKS_PER_SECOND)):
            await asyncio.sleep(tick / ASKS_PER_SECOND - self.now())
            asking.append(asyncio.create_task(self._ask_health(self.now(), idle)))
        await asyncio.gather(*asking)

    async def _prometheus(self):
        connection = Connection(self._port)
        for second in range(int(self._warm_seconds) + 3, int(self._seconds), int(SCRAPE_SECONDS)):
            await asyncio.sleep(second - self.now())
            self.series = await connection.call("GET", "/metrics")
            self.scrapes.append(self.now() - second)

    async def _operator(self):
        """Notes the slowest answer on health during each chore and the second after it."""
        connection = Connection(self._port)
        await asyncio.sleep(self._warm_seconds + 8)
        for method, path, body in self._chores:
            before = len(self.latencies)
            await connection.call(method, path, body)
            await asyncio.sleep(1)
            self.stalls[f"{method} {path.partition('?')[0]}"] = max(self.latencies[before:], default=float("nan"))

    async def run(self, collector):
        """Returns the cores that the collector's processes used, and those that the hypervisor took."""
        self._started = time.monotonic()
        senders = [*map(self._agent, range(self._nodes)), *map(self._sweeper, self._sweeps)]
        running = asyncio.gather(*senders, self._reader(), self._prometheus(), self._operator())
        await asyncio.sleep(self._warm_seconds)
        before, since = (cpu_seconds(collector), psutil.cpu_times().steal), self.now()
        await running
        after = cpu_seconds(collector), psutil.cpu_times().steal
        self.measured_seconds = self.now() - since
        return [(end - start) / self.measured_seconds for start, end in zip(before, after, strict=True)]


def cpu_seconds(collector):
    return sum(sum(process.cpu_times()[:4]) for process in (collector, *collector.children(recursive=True)))


def peak_megabytes(collector):
    """The sum of each process's own peak, which is at least their peak together."""
    statuses = (Path(f"/proc/{p.pid}/status").read_text() for p in (collector, *collector.children(recursive=True)))
    return sum(int(status.split("VmHWM:")[1].split()[0]) for status in statuses) * 1024 / 1e6


def measure(program, nodes, options):
    """Prints one run's figures, and returns its cores."""
    size = nodes // (options.subnets or 1)
    stalled_nodes = int(nodes * options.stalled)
    subnets = [Switches(size, min(max(stalled_nodes - n * size, 0), size), n) for n in range(options.subnets)]
    with tempfile.TemporaryDirectory() as folder, Processes(Path(folder)) as processes:
        collector = processes.collector(program=program)
        for number, switches in enumerate(subnets):
            url = f"{collector.url}/api/v1/topology" + (f"?fabric=pod{number}" if len(subnets) > 1 else "")
            httpx.put(url, content=switches.topology_text(), timeout=120, trust_env=False).raise_for_status()
        load, process = (
            Load(int(collector.url.rpartition(":")[2]), nodes, subnets, options),
            psutil.Process(collector.pid),
        )
        print(f"{program}: measuring process {collector.pid}", flush=True)
        cores, stolen_cores = uvloop.run(load.run(process))
        megabytes = peak_megabytes(process)
    noticed = "never" if load.noticed_seconds is None else f"{load.noticed_seconds:.2f} s after its report"
    p99_seconds = statistics.quantiles(load.latencies, n=100)[98]
    late = ", ".join(f"{senders} {seconds:.1f} s late" for senders, seconds in load.lag_seconds.items())
    found = Counter(f"{f['severity']} {f['kind']}" for f in json.loads(load.health)["findings"])
    print(
        f"{program}:",
        f"  {nodes} nodes ({load.report_bytes / 1000:.1f} kB a report), {sum(s.port_count for s in subnets)} switch "
        f"ports: {cores:.3f} cores over {load.measured_seconds:.0f} s, {megabytes:.0f} MB, "
        f"health p99 {p99_seconds * 1000:.0f} ms and at most {max(load.latencies) * 1000:.0f}, "
        f"port down seen {noticed}, {load.series} lines scraped in {max(load.scrapes):.1f} s, "
        f"{late}, found {dict(found)}; the hypervisor took {stolen_cores:.2f} cores",
        *(f"  slowest answer during {chore}: {seconds * 1000:.0f} ms" for chore, seconds in load.stalls.items()),
        sep="\n",
        flush=True,
    )
    return cores


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nodes", type=int, nargs="+", default=[4096])
    parser.add_argument("--gpus", type=int, default=8, help="in each report")
    parser.add_argument("--interval", type=float, default=INTERVAL_SECONDS, help="between a node's reports")
    parser.add_argument("--subnets", type=int, default=0, help="that are swept; the nodes are split among them")
    parser.add_argument("--sweep-seconds", type=float, default=SWEEP_SECONDS)
    parser.add_argument("--stalled", type=float, default=0, help="the share of the nodes that wait for full uplinks")
    parser.add_argument("--seconds", type=float, default=90, help="that are measured")
    parser.add_argument("--chores", action="store_true", help="also upload, push a probe, forget and query")
    parser.add_argument("--against", type=Path, metavar="VENV", help="another install, to run first and compare with")
    parser.add_argument("--together", action="store_true", help="run both at once, so that noise hits both alike")
    options = parser.parse_args()
    gc.disable()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    programs = [options.against / "bin/netmon", NETMON] if options.against else [NETMON]
    for nodes in options.nodes:
        with ProcessPoolExecutor(2 if options.together else 1, multiprocessing.get_context("fork")) as pool:
            *theirs, ours = pool.map(functools.partial(measure, nodes=nodes, options=options), programs)
        if theirs:
            print(f"This install takes {ours / theirs[0]:.3f} of the other's CPU.")


if __name__ == "__main__":
    main()
