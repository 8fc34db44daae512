"""Times /metrics, the console's state and every panel's query on a large fabric. Needs Prometheus.

python -m benchmarks.dashboards_at_scale [NODES]
"""

import sys
import tempfile
import time
from pathlib import Path

from tests.collector.served import Served, port
from tests.dashboards.boards import BOARDS, Viewer
from tests.lab.processes import Processes
from tests.lab.prometheus import Prometheus

_BATCH = 100


def timed(call, *arguments):
    started = time.perf_counter()
    return call(*arguments), time.perf_counter() - started


def feed(served, nodes):
    """Nodes of 8 adapters and 8 GPUs. Every tenth node waits."""
    links = {"states": [1] * 18, "tx_bytes": [1] * 18, "rx_bytes": [1] * 18, "errors": {"crc": [0] * 18}}
    gpus = [{"index": n, "pcie": {"width": 16, "generation": 5}, "pcie_replays": 0, "nvlinks": links} for n in range(8)]
    for second in (1, 2):
        head = {"schema": 1, "boot_id": "b", "monotonic_seconds": second, "interval_seconds": 600, "gpus": gpus}
        for start in range(0, nodes, _BATCH):
            reports = [
                {
                    **head,
                    "node": f"gpu{node:04}",
                    "time": time.time(),
                    "ports": [port(f"mlx5_{rail}", second, 0.1 * (node % 10 == 0)) for rail in range(8)],
                }
                for node in range(start, min(start + _BATCH, nodes))
            ]
            served.post("reports", reports)


def main(nodes):
    with tempfile.TemporaryDirectory() as folder, Processes(Path(folder)) as processes:
        with Served(Path(folder)) as served:
            feed(served, nodes)
            for route in ("/metrics", "/page/state"):
                reply, seconds = min((timed(served.http.get, route) for _ in range(3)), key=lambda both: both[1])
                print(f"{route}: {len(reply.content) / 1e6:.2f} MB in {seconds:.2f} s")
            prometheus = Prometheus(processes, served.url, scrape_seconds=10)
            prometheus.wait_for_scrape()
            at = prometheus.wait_for_scrape()
        print(f"{prometheus.query('scrape_samples_scraped', at)[0][1]:.0f} series")
        viewer = Viewer(
            prometheus, at, node="gpu0000", port_name="gpu0000/mlx5_0/1", peer="", phase="", job_id="", fabric="default"
        )
        for name, board in BOARDS.items():
            runs = [(*timed(viewer.run, query), one["title"]) for one in board["panels"] for query in one["targets"]]
            _, seconds, title = max(runs, key=lambda run: run[1])
            print(f"{name}: at most {max(len(run[0]) for run in runs)} series; slowest is {title}, {seconds:.2f} s")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1000)
