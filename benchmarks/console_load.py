"""The console in a real browser, on a collector with a whole cluster's reports. One job runs on all the nodes.

python -m benchmarks.console_load --nodes 16384

The times are taken while the reports come in. An open page's cost would be lost in the noise of that load, so it is
taken afterwards, against the same collector with no page open. A long `stale_seconds` keeps the readings fresh.
"""

import argparse
import contextlib
import gc
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from urllib.parse import quote

import httpx
import psutil
import uvloop

from benchmarks.collector_load import Load, cpu_seconds, peak_megabytes
from benchmarks.fleet_load import Switches, node_name
from tests import needs
from tests.lab.browser import chromium, watched_tab
from tests.lab.processes import Processes

JOB = "4100"
DRAWN, PLOTTED = "main[aria-busy=false] .card", "netmon-plot .main-svg"


class JobLoad(Load):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        job = b',"jobs":["%b"]}' % JOB.encode()
        self._templates = {key: body.removesuffix(b"}") + job for key, body in self._templates.items()}


def views(nodes):
    node, cable = node_name(nodes // 3), quote("leaf0/33 -> spine0/1", safe="")
    named = [f"node/{node}", "switch/leaf0?fabric=pod0", f"cable/{cable}?fabric=pod0", f"job/{JOB}"]
    return ["", *named, "history", "coverage", "map"]


def timed(action, *arguments):
    began = time.monotonic()
    action(*arguments)
    return time.monotonic() - began


def open_view(tab, url, view):
    tab.goto(f"{url}/#/{view}")
    tab.wait_for_selector(DRAWN)
    assert tab.locator("#heading >> text=unknown").count() == 0, view


def find(tab, text):
    tab.fill("#search", text)
    tab.wait_for_selector("#hits a")


def time_views(url, nodes, reports_flow):
    """Each view opens in a new tab with an empty cache."""
    with chromium() as browser:
        time.sleep(max(reports_flow - time.monotonic(), 0))
        for view in views(nodes):
            with watched_tab(browser) as tab:
                seconds = timed(open_view, tab, url, view)
                has_plots = tab.locator("netmon-plot").count()
                plots = f", and {timed(tab.wait_for_selector, PLOTTED):.2f} s more for its plots" if has_plots else ""
                print(f"  first view of /#/{view}: {seconds:.2f} s{plots}", flush=True)
        with watched_tab(browser) as tab:
            open_view(tab, url, "")
            for text in ("gpu", node_name(nodes - 1), f"{node_name(7)}/mlx5_3", "leaf1/33", JOB):
                print(f"  search for {text}: {timed(find, tab, text):.2f} s", flush=True)
                tab.press("#search", "Escape")


def cores_over(processes, seconds):
    before = list(map(cpu_seconds, processes))
    time.sleep(seconds)
    return [(cpu_seconds(process) - start) / seconds for process, start in zip(processes, before, strict=True)]


def cost_views(url, nodes, collector, seconds):
    ours = set(psutil.Process().children())
    with chromium() as browser:
        both = [collector, *set(psutil.Process().children()) - ours]
        idle = cores_over(both, seconds)
        print(f"  with no page open, the collector takes {idle[0]:.1%} of a core", flush=True)
        finding = httpx.get(f"{url}/health/fabric", trust_env=False, timeout=60).json()["findings"][0]["id"]
        for view in [*views(nodes), f"finding/{quote(finding, safe='')}"]:
            with watched_tab(browser) as tab:
                open_view(tab, url, view)
                time.sleep(2)
                added = [now - before for now, before in zip(cores_over(both, seconds), idle, strict=True)]
                print(f"  /#/{view} adds {added[0]:.1%} of a core, and {added[1]:.1%} in the browser", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nodes", type=int, default=16384)
    parser.add_argument("--seconds", type=float, default=45, help="of full load, in which the views are timed")
    parser.add_argument("--open-seconds", type=float, default=20, help="that each view stays open")
    parser.set_defaults(subnets=4, interval=10.0, sweep_seconds=30.0, gpus=0, stalled=0, chores=False)
    options = parser.parse_args()
    needs.in_lab, nodes = True, options.nodes
    gc.disable()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    subnets = [Switches(nodes // options.subnets, 0, number) for number in range(options.subnets)]
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "netmon.toml").write_text("[thresholds]\nstale_seconds = 900\n")
        collector = stack.enter_context(Processes(folder)).collector("--config", folder / "netmon.toml")
        for number, switches in enumerate(subnets):
            url = f"{collector.url}/api/v1/topology?fabric=pod{number}"
            httpx.put(url, content=switches.topology_text(), timeout=120, trust_env=False).raise_for_status()
        load = JobLoad(int(collector.url.rpartition(":")[2]), nodes, subnets, options)
        process = psutil.Process(collector.pid)
        print(f"{nodes} simulated nodes and {sum(own.port_count for own in subnets)} switch ports:", flush=True)
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            timing = pool.submit(time_views, collector.url, nodes, time.monotonic() + load._warm_seconds)
            cores, _ = uvloop.run(load.run(process))
            if not timing.done():
                print("  The load ended before the last of these times. Give more --seconds.")
            timing.result()
        late = f"the agents were at most {load.lag_seconds['agents']:.1f} s late"
        print(f"  under load the collector took {cores:.2f} cores and {peak_megabytes(process):.0f} MB; {late}")
        time.sleep(10)  # It catches up, and saves.
        cost_views(collector.url, nodes, process, options.open_seconds)


if __name__ == "__main__":
    main()
