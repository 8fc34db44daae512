"""Asks a real collector with a large store for its history, and times its other answers meanwhile.

python -m benchmarks.history_time [ROWS]
"""

import contextlib
import random
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx

from netmon.model.health import Episode, Finding, Link, LinkEnd
from netmon.storage.store import Store, by_key
from tests.lab.processes import Processes

NODES = [f"gpu{number:04}" for number in range(4096)]
SPAN_SECONDS = 80 * 86400
QUERIES = ["?limit=10000", "?job=17", "?nodes=gpu[0000-0063]", "?link=leaf7/3", "/groups?by=link", "/groups?by=node"]


def episode(number, since, draw):
    """Most rows hurt up to 32 nodes, and one in a thousand hurts them all."""
    first, port = draw.randrange(len(NODES)), draw.randrange(32)
    host = LinkEnd(node=NODES[first], device=f"mlx5_{port % 8}", port=1, guid=f"{first * 8 + port % 8:#018x}")
    finding = Finding(
        id=f"link:{number}",
        kind="incast",
        severity="warning",
        since=since,
        links=[Link.between(LinkEnd(switch=f"leaf{first // 4}", port=port, guid=f"{first // 4:#018x}"), host)],
        affected=NODES if number % 1000 == 0 else NODES[first : first + draw.randrange(1, 33)],
        jobs=[str(number // 10)],
        summary="s" * 200,
        evidence={"stall_ratio_by_port": {f"leaf1/{own}": 0.5 for own in range(8)}},
        next_step="n" * 200,
    )
    return Episode(finding=finding, until=since + draw.uniform(30, 3000))


def main(count):
    draw, start = random.Random(1), time.time() - SPAN_SECONDS
    with tempfile.TemporaryDirectory() as folder, Processes(Path(folder)) as processes:
        with contextlib.closing(Store(data := Path(folder, "large"))) as store:
            for first in range(0, count, 1000):
                rows = (episode(n, start + SPAN_SECONDS * n / count, draw) for n in range(first, first + 1000))
                store.write(by_key(rows), [], {})
        print(f"{count} rows, {store.path.stat().st_size / 1e6:.0f} MB")
        url = processes.collector("--data-dir", data).url
        with httpx.Client(base_url=url, trust_env=False, timeout=300) as http, ThreadPoolExecutor(1) as pool:
            for query in QUERIES:
                began, slowest = time.monotonic(), 0.0
                reply = pool.submit(http.get, f"/api/v1/history{query}")
                while not reply.done():
                    asked = time.monotonic()
                    http.get("/health/fabric")
                    slowest = max(slowest, time.monotonic() - asked)
                    time.sleep(0.02)
                seconds, rows = time.monotonic() - began, len(reply.result().raise_for_status().json())
                print(f"{query}: {rows} in {seconds:.1f} s; the slowest answer on health took {slowest * 1000:.0f} ms")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 200_000)
