"""What a real collector exports through a reboot, played to the shipped rules by promtool, which needs no waiting."""

from collections import defaultdict

import pytest
import yaml

from tests.collector.stepped import Stepped
from tests.fleet import Node
from tests.lab.processes import run
from tests.lab.prometheus import CONFIG
from tests.needs import need_programs
from tests.why.site import job_nodes, send

pytestmark = pytest.mark.lab
SCRAPE_SECONDS = 15


class Scraped:
    def __init__(self, served):
        self.served, self._count, self._series = served, 0, defaultdict(set)

    def run(self, nodes, seconds):
        for _ in range(seconds // SCRAPE_SECONDS):
            self.served.run(nodes, SCRAPE_SECONDS)
            for line in self.served.get("/metrics").text.splitlines():
                if line.startswith("netmon_finding_info{"):
                    self._series[line.rpartition(" ")[0]].add(self._count)
            self._count += 1

    def assert_unbroken(self):
        """An alert that ends and comes back has the same labels, and would count as one page."""
        scrapes = set().union(*self._series.values())
        assert scrapes == set(range(min(scrapes), max(scrapes) + 1)) and max(scrapes) < self._count - 1

    def assert_pages(self, folder, **count_by_alert):
        inputs = [
            {"series": name, "values": " ".join("1" if n in scrapes else "stale" for n in range(self._count))}
            for name, scrapes in self._series.items()
        ]
        span, interval = f"{self._count * SCRAPE_SECONDS}s", f"{SCRAPE_SECONDS}s"
        check = {
            "expr": f'count by (alertname) (last_over_time(ALERTS{{alertstate="firing", kind!=""}}[{span}]))',
            "eval_time": span,
            "exp_samples": [{"labels": f'{{alertname="{name}"}}', "value": n} for name, n in count_by_alert.items()],
        }
        case = {"interval": interval, "input_series": inputs, "promql_expr_test": [check]}
        rules = [str(CONFIG.with_name(name)) for name in ("recording.yml", "alerts.yml")]
        path = folder / "case.yml"
        path.write_text(yaml.safe_dump({"rule_files": rules, "evaluation_interval": interval, "tests": [case]}))
        done = run("promtool", "test", "rules", path)
        assert done.returncode == 0, done.stdout + done.stderr + "\n".join(self._series)


def set_links(nodes, state):
    for node in nodes:
        node.extra = {"interfaces": [{"name": "eth0", "up": state != "DOWN", "counters": {}}]}
        for port in node.ports:
            port["state"] = state


def test_nodes_that_reboot_page_nobody_and_one_that_stays_off_pages_once(tmp_path, inline_workers):
    need_programs("promtool")
    steady, *rebooted = nodes = [Node(f"gpu{n:02}", ports=2) for n in range(10)]
    with Stepped(tmp_path) as served:
        day = Scraped(served)
        set_links(nodes, "ACTIVE")
        day.run(nodes, 30)
        set_links(rebooted, "DOWN")
        day.run(nodes, 15)
        day.run([steady], 600)
        back = rebooted[1:]
        for node in back:
            node.boot_id = "boot-2"
        for state, seconds in (("DOWN", 30), ("INIT", 30), ("ACTIVE", 330)):
            set_links(back, state)
            day.run([steady, *back], seconds)
    day.assert_pages(tmp_path, NetmonNodesStale=1)


def test_a_node_that_loses_all_its_ports_and_goes_on_reporting_pages_once(tmp_path, inline_workers):
    need_programs("promtool")
    nodes = [Node("gpu01"), Node("gpu02")]
    with Stepped(tmp_path) as served:
        day = Scraped(served)
        day.run(nodes, 30)
        for state, seconds in (("DOWN", 180), ("ACTIVE", 120)):
            for port in nodes[0].ports:
                port["state"] = state
            day.run(nodes, seconds)
    day.assert_pages(tmp_path, NetmonLinkFault=1)


def test_a_hang_pages_once_though_its_cause_changes_and_the_collector_restarts(tmp_path, inline_workers):
    need_programs("promtool")
    nodes = job_nodes(kernel_ratio=1, memory_ratio=0)
    with Stepped(tmp_path) as served:
        day = Scraped(served)
        day.run(nodes, 60)
        send(nodes, 0)
        day.run(nodes, 375)
        nodes[3].extra["gpus"][0] |= {"kernel_ratio": 0, "busy": False}
        day.run(nodes, 60)
    with Stepped(tmp_path, now=served.now + 5) as day.served:
        day.run([], 15)
        day.run(nodes, 90)
        send(nodes, 0.8)
        day.run(nodes, 60)
    day.assert_pages(tmp_path, NetmonJobHung=1)
    day.assert_unbroken()
