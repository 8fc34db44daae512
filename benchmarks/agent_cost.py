"""The agent's CPU and memory beside node_exporter's, on one sysfs tree.

    python benchmarks/agent_cost.py SYSFS_ROOT

Needs Debian's prometheus-node-exporter. Readings are taken back to back, with the clock moved on by 5 s between
them, so the slow-moving counters have their usual share.
"""

import contextlib
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest import mock

import httpx
import psutil

from netmon.client import Client
from netmon_agent.pusher import Pusher
from netmon_agent.sampler import Sampler
from netmon_agent.settings import AgentSettings
from netmon_agent.sources import wait

ROUNDS, READINGS = 5, 120
INTERVAL_SECONDS = 5


class Sink(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}")


@contextlib.contextmanager
def serving(command):
    """`command` is given a free port on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    with running(command(port)) as process:
        for _ in range(200):
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.05)
        yield process, f"http://127.0.0.1:{port}"


@contextlib.contextmanager
def running(command):
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            yield psutil.Process(process.pid)
        finally:
            process.terminate()


def cpu_ms(action, clock=time.process_time, times=READINGS):
    started = clock()
    for _ in range(times):
        action()
    return (clock() - started) / times * 1000


def exporter_command(root, port):
    collectors = ["--collector.disable-defaults", "--collector.infiniband", "--web.disable-exporter-metrics"]
    return ["prometheus-node-exporter", f"--web.listen-address=127.0.0.1:{port}", f"--path.sysfs={root}", *collectors]


def compare(root, sink_url):
    """Milliseconds of CPU for a scrape, a reading, and a reading with its push. Taken in turns, against drift."""
    pushed, real, ahead = threading.Semaphore(0), time.monotonic, [0]
    with (
        serving(lambda port: exporter_command(root, port)) as (exporter, exporter_url),
        httpx.Client(trust_env=False, headers={"Accept-Encoding": "identity"}) as scraper,
        mock.patch("time.monotonic", lambda: real() + ahead[0]),
        Sampler(AgentSettings(), root) as sampler,
        Client(sink_url, "agent") as client,
        Pusher(client, lambda _: pushed.release(), 1) as pusher,
    ):

        def scrape():
            assert "node_infiniband_state_id" in scraper.get(f"{exporter_url}/metrics").text

        def read():
            ahead[0] += INTERVAL_SECONDS
            return sampler.read()

        def push():
            pusher.offer(read())
            assert pushed.acquire(timeout=30)

        scrape()
        push()
        rounds = [
            (cpu_ms(scrape, lambda: sum(exporter.cpu_times()[:2])), cpu_ms(read), cpu_ms(push)) for _ in range(ROUNDS)
        ]
    return [sum(column) / ROUNDS for column in zip(*rounds, strict=True)]


def polling_ms(root, busy):
    """What following the wait counters costs in one interval."""
    with mock.patch.object(wait.WaitCounter, "busy", lambda *_: busy), Sampler(AgentSettings(), root) as sampler:
        sampler.read()
        time.sleep(wait.IDLE_POLL_SECONDS)
        return cpu_ms(lambda: time.sleep(INTERVAL_SECONDS), times=1)


def resident_mbytes(root, sink_url):
    options = ["--collector", sink_url, "--sysfs-root", root, "--interval", "0.1"]
    with running([sys.executable, "-m", "netmon_agent", "run", *options]) as agent:
        time.sleep(5)
        early = agent.memory_info().rss
        time.sleep(10)
        return early / 1e6, agent.memory_info().rss / 1e6


def main(root):
    with serving(lambda port: [sys.executable, __file__, "--sink", str(port)]) as (_, sink_url):
        scrape, read, push = compare(root, sink_url)
        print(f"node_exporter, a scrape       {scrape:6.2f} ms")
        print(f"agent, a reading              {read:6.2f} ms  {read / scrape:.2f} of it (target 0.5)")
        print(f"agent, with its push          {push:6.2f} ms  {push / scrape:.2f} of it (target 1)")
        print(f"wait counters in 5 s, idle    {polling_ms(root, False):6.2f} ms")
        print(f"wait counters in 5 s, busy    {polling_ms(root, True):6.2f} ms")
        early, late = resident_mbytes(root, sink_url)
        print(f"resident                      {early:6.1f} MB, and {late:.1f} MB 100 readings later (target 60)")


if __name__ == "__main__":
    if len(sys.argv) == 3 and sys.argv[1] == "--sink":
        ThreadingHTTPServer(("127.0.0.1", int(sys.argv[2])), Sink).serve_forever()
    elif len(sys.argv) == 2 and Path(sys.argv[1], "class/infiniband").is_dir():
        main(Path(sys.argv[1]).resolve())
    else:
        sys.exit(__doc__)
