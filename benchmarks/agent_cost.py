"""Measures the agent's CPU and memory on one sysfs tree.

    python benchmarks/agent_cost.py SYSFS_ROOT
    python benchmarks/agent_cost.py SYSFS_ROOT --soak 10000
    python benchmarks/agent_cost.py SYSFS_ROOT --against OTHER_VENV

The first needs Debian's prometheus-node-exporter. The second takes that many readings, ten a second.
The third runs this agent and the one in another virtual environment side by side, and compares their CPU and memory.
Both must have their bytecode (python -m compileall), since compiling at the start costs CPU and memory.
"""

import argparse
import contextlib
import json
import socket
import statistics
import subprocess
import sys
import threading
import time
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest import mock

import psutil

from netmon.client import Client
from netmon_agent.pusher import Pusher
from netmon_agent.sampler import Sampler
from netmon_agent.settings import MIN_INTERVAL_SECONDS, AgentSettings
from netmon_agent.sources import wait

# A round holds each pace of counters in its usual share.
ROUNDS, READINGS = 20, 33
INTERVAL_SECONDS, PACED_INTERVALS = 5, 12
SOAK_ROWS, AWAY_ROWS = 20, range(5, 13)
# Two copies of one agent differ by up to a tenth, and the slowest counters are read once a minute.
COPIES, SIDE_BY_SIDE_SECONDS = 8, 60


class Sink(BaseHTTPRequestHandler):
    """Stands in for the collector. While its server is away, it hangs up without an answer."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        reports = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.server.away:
            self.close_connection = True
            return
        self.server.taken += len(reports)
        self.server.last = reports[-1]
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}")


@contextlib.contextmanager
def sink():
    with ThreadingHTTPServer(("127.0.0.1", 0), Sink) as server:
        server.away, server.taken, server.last = False, 0, None
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextlib.contextmanager
def running(command, **streams):
    with subprocess.Popen(command, text=True, **streams) as process:
        try:
            yield process
        finally:
            process.terminate()


def agent(root, url, interval_seconds, venv=sys.prefix, **streams):
    options = ["--collector", url, "--sysfs-root", root, "--interval", str(interval_seconds)]
    return running([Path(venv) / "bin/netmon-agent", "run", *options], **streams)


def cpu_clock(process):
    """As clock_getcpuclockid(3) gives it. /proc counts only in steps of 10 ms."""
    return lambda: time.clock_gettime(~process.pid << 3 | 2)


@contextlib.contextmanager
def exporter(root):
    """Yields what scrapes node_exporter, and its CPU clock."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    options = ["--collector.disable-defaults", "--collector.infiniband", "--web.disable-exporter-metrics"]
    command = ["prometheus-node-exporter", f"--web.listen-address=127.0.0.1:{port}", f"--path.sysfs={root}", *options]
    with (
        running(command, stderr=subprocess.DEVNULL) as process,
        contextlib.closing(HTTPConnection("127.0.0.1", port)) as connection,
    ):
        for _ in range(200):
            with contextlib.suppress(OSError):
                connection.connect()
                break
            time.sleep(0.05)

        def scrape():
            connection.request("GET", "/metrics")
            assert b"node_infiniband_state_id" in connection.getresponse().read()

        scrape()
        yield scrape, cpu_clock(process)


def cpu_ms(action, clock=time.process_time, times=READINGS):
    started = clock()
    for _ in range(times):
        action()
    return (clock() - started) / times * 1000


def back_to_back_ms(root, scrape, exporter_clock):
    """A scrape, a reading, and a reading with its push, in turns against drift. The agent's clock is moved on by
    an interval before each reading."""
    pushed, real, ahead = threading.Semaphore(0), time.monotonic, [0]
    with (
        running([sys.executable, __file__, root, "--sink"], stdout=subprocess.PIPE) as receiver,  # its CPU is not ours
        mock.patch("time.monotonic", lambda: real() + ahead[0]),
        Sampler(AgentSettings(), root) as sampler,
        Client(receiver.stdout.readline().strip(), "agent") as client,
        Pusher(client, lambda _: pushed.release(), 1) as pusher,
    ):

        def read():
            ahead[0] += INTERVAL_SECONDS
            return sampler.read()

        def push():
            pusher.offer(read())
            assert pushed.acquire(timeout=30)

        push()
        rounds = [(cpu_ms(scrape, exporter_clock), cpu_ms(read), cpu_ms(push)) for _ in range(ROUNDS)]
    return [statistics.mean(column) for column in zip(*rounds, strict=True)]


def paced_ms(root, scrape, exporter_clock):
    """An interval of each whole process at the real pace, where caches are cold and the wait counters are polled."""
    with sink() as server, agent(root, server.url, INTERVAL_SECONDS, stderr=subprocess.DEVNULL) as process:
        time.sleep(INTERVAL_SECONDS * 1.5)
        clocks = exporter_clock, cpu_clock(process)
        before = [clock() for clock in clocks]
        for _ in range(PACED_INTERVALS):
            scrape()
            time.sleep(INTERVAL_SECONDS)
        assert server.taken > PACED_INTERVALS
        return [(clock() - start) / PACED_INTERVALS * 1000 for clock, start in zip(clocks, before, strict=True)]


def polling_ms(root, busy):
    """What following the wait counters costs in one interval."""
    with mock.patch.object(wait.WaitCounter, "busy", lambda *_: busy), Sampler(AgentSettings(), root) as sampler:
        sampler.read()
        time.sleep(wait.IDLE_POLL_SECONDS)
        return cpu_ms(lambda: time.sleep(INTERVAL_SECONDS), times=1)


def compare(root):
    with exporter(root) as yardstick:
        scrape, read, push = back_to_back_ms(root, *yardstick)
        print(f"node_exporter, a scrape       {scrape:6.2f} ms")
        print(f"agent, a reading              {read:6.2f} ms  {read / scrape:.2f} of it (target 0.5)")
        print(f"agent, with its push          {push:6.2f} ms  {push / scrape:.2f} of it (target 1)")
        theirs, ours = paced_ms(root, *yardstick)
        print(f"node_exporter in 5 s          {theirs:6.2f} ms")
        print(f"the whole agent in 5 s, idle  {ours:6.2f} ms  {ours / theirs:.2f} of it")
    print(f"wait counters in 5 s, idle    {polling_ms(root, False):6.2f} ms")
    print(f"wait counters in 5 s, busy    {polling_ms(root, True):6.2f} ms")


def side_by_side(root, other_venv, interval_seconds):
    """Returns the median start-up CPU, CPU for each interval and resident memory of this agent, then of the other."""
    with contextlib.ExitStack() as stack:
        processes, start_seconds = [], []
        for venv in [sys.prefix, other_venv] * COPIES:
            server = stack.enter_context(sink())
            process = stack.enter_context(agent(root, server.url, interval_seconds, venv, stderr=subprocess.DEVNULL))
            await_first_report(server, process)
            processes.append(process)
            start_seconds.append(cpu_clock(process)())
        before = [cpu_clock(process)() for process in processes]
        time.sleep(SIDE_BY_SIDE_SECONDS)
        rows = [
            (
                start * 1000,
                (cpu_clock(process)() - used) * 1000 * interval_seconds / SIDE_BY_SIDE_SECONDS,
                psutil.Process(process.pid).memory_info().rss / 1e6,
            )
            for process, start, used in zip(processes, start_seconds, before, strict=True)
        ]
    return [[statistics.median(column) for column in zip(*rows[first::2], strict=True)] for first in (0, 1)]


def against(root, other_venv):
    print(f"{'':34}{'this':>8}{'other':>8}{'ratio':>7}")
    for interval_seconds in (INTERVAL_SECONDS, MIN_INTERVAL_SECONDS):
        names = "CPU to the first report, ms", f"CPU for each {interval_seconds:g} s interval, ms", "resident MB"
        for name, ours, theirs in zip(names, *side_by_side(root, other_venv, interval_seconds), strict=True):
            print(f"{name:34}{ours:8.2f}{theirs:8.2f}{ours / theirs:7.2f}", flush=True)


def await_first_report(server, process):
    while server.last is None:
        assert process.poll() is None, "the agent did not start"
        time.sleep(0.01)


def soak(root, readings):
    with sink() as server, agent(root, server.url, MIN_INTERVAL_SECONDS) as process:
        await_first_report(server, process)
        watched, started = psutil.Process(process.pid), time.monotonic()
        print("seconds  collector  delivered  resident MB  threads  descriptors")
        for row in range(SOAK_ROWS):
            server.away = row in AWAY_ROWS
            time.sleep(readings * MIN_INTERVAL_SECONDS / SOAK_ROWS)
            print(
                f"{time.monotonic() - started:7.1f}  {'away' if server.away else 'there':9}  {server.taken:9}"
                f"  {watched.memory_info().rss / 1e6:11.2f}  {watched.num_threads():7}  {watched.num_fds():11}",
                flush=True,
            )
        status = dict(line.split(":", 1) for line in Path(f"/proc/{process.pid}/status").read_text().splitlines())
        last = server.last
        print(f"peak {int(status['VmHWM'].split()[0]) * 1024 / 1e6:.2f} MB (target 60)")
        print(f"{server.taken} of the first {last['sequence']} reports were delivered")
        states = ", ".join(f"{source['name']} {source['state']}" for source in last["sources"])
        print(f"{len(last.get('ports', ()))} ports, {len(last.get('gpus', ()))} GPUs; {states}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("root", metavar="SYSFS_ROOT", type=lambda text: Path(text).resolve())
    parser.add_argument("--soak", metavar="READINGS", type=int)
    parser.add_argument("--against", metavar="OTHER_VENV", type=Path)
    parser.add_argument("--sink", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.sink:
        with sink() as server:
            print(server.url, flush=True)
            threading.Event().wait()
    elif options.soak is not None:
        if options.soak < 1 or not options.root.is_dir():
            parser.error("a soak needs a folder, and 1 or more readings")
        soak(options.root, options.soak)
    elif not (options.root / "class/infiniband").is_dir():
        parser.error(f"{options.root} has no class/infiniband")
    elif options.against:
        if not (options.against / "bin/netmon-agent").is_file():
            parser.error(f"{options.against} has no bin/netmon-agent")
        against(options.root, options.against)
    else:
        compare(options.root)


if __name__ == "__main__":
    main()
