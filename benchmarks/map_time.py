"""Times the console's map on a collector that holds a large, simulated cluster. HTTP and the browser are left out.

python -m benchmarks.map_time --nodes 16384 --subnets 4 --stalled 0.05
"""

import argparse
import asyncio
import gc
import tempfile
import time
from pathlib import Path

import msgspec

from benchmarks.fleet_load import SWEEP_SECONDS, Payloads, Switches, node_name, sweep_body
from netmon.collector.page.map.views import Maps, Wanted
from netmon.collector.service import Collector
from netmon.collector.settings import CollectorSettings
from netmon.formats.topology import parse_topology
from netmon.model.report import Report
from netmon.storage.store import Store

POLL_SECONDS = 2.0  # This is the page's.
_STEPS, _REPEATS = 4, 10


def fill(collector, clock, options):
    engine, size, stalled = collector.engine, options.nodes // options.subnets, int(options.nodes * options.stalled)
    payloads, sweeps = Payloads(SWEEP_SECONDS, gpus=0), []
    for number in range(options.subnets):
        switches = Switches(size, min(max(stalled - number * size, 0), size), number)
        engine.set_topology(parse_topology(switches.topology_text()), f"pod{number}")
        sweeps.append(switches.templates())
    for step in range(_STEPS):
        clock[0] += SWEEP_SECONDS
        templates = [payloads.template(step, stalled=is_stalled) for is_stalled in (False, True)]
        bodies = [Payloads.for_node(templates[index < stalled], index) for index in range(options.nodes)]
        bodies += [sweep_body(own, step, part, SWEEP_SECONDS) for sweep in sweeps for part, own in enumerate(sweep)]
        for body in bodies:
            engine.ingest(msgspec.json.decode(body, type=Report), clock[0])
        while engine.step(clock[0]):
            pass
    engine.assess(clock[0])


async def timed(maps, collector, query):
    """Returns the document, its CPU seconds, and the most of them for which no other task could run."""
    wanted = Wanted(**dict.fromkeys(Wanted._fields) | query)
    drawing, spent, longest = asyncio.create_task(maps.draw(collector, wanted)), 0.0, 0.0
    while not drawing.done():
        began = time.thread_time()
        await asyncio.sleep(0.0005)
        seconds = time.thread_time() - began
        spent, longest = spent + seconds, max(longest, seconds)
    return drawing.result(), spent, longest


async def measure(collector, clock):
    maps, findings = Maps(), (await collector.health()).findings
    _, seconds, longest = await timed(maps, collector, {})
    print(f"{len(findings)} findings. The first view: {seconds:.2f} CPU s, at most {longest:.3f} s at a stretch")
    trail = (await timed(maps, collector, {"node": node_name(1)}))[0].trail
    views = {step.text: step.to.query for step in trail[:-1]}
    views |= {"a node": {"node": node_name(0)}, "a switch": {"switch": "leaf0"}}
    views |= {"a finding": {"finding": findings[0].id}} if findings else {}
    for name, query in views.items():
        results, began_at = [], clock[0]
        for _ in range(_REPEATS):
            clock[0] += POLL_SECONDS
            results.append(await timed(maps, collector, query))
        clock[0] = began_at  # The readings must stay fresh.
        documents, seconds, longest = zip(*results, strict=True)
        print(
            f"{name}: {sum(seconds) / _REPEATS / POLL_SECONDS:.2%} of a core while open, "
            f"at most {max(longest):.3f} s at a stretch, {len(msgspec.json.encode(documents[0])) / 1000:.0f} kB"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nodes", type=int, default=16384)
    parser.add_argument("--subnets", type=int, default=4, help="the nodes are split among them")
    parser.add_argument("--stalled", type=float, default=0.05, help="the share of the nodes that wait for full uplinks")
    options, clock = parser.parse_args(), [1e9]
    with tempfile.TemporaryDirectory() as folder:
        collector = Collector(CollectorSettings(), Store(Path(folder)), lambda: clock[0])
        fill(collector, clock, options)
        gc.collect()
        asyncio.run(measure(collector, clock))


if __name__ == "__main__":
    main()
