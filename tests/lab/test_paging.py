"""Who gets paged: real ibsim, OpenSM, sweeper, collector, Prometheus with the shipped rules, and Alertmanager."""

import time
from urllib.parse import unquote

import httpx
import pytest

from tests.lab.ibsim import Lab, fat_tree, need_ibsim
from tests.lab.processes import Processes, wait_for
from tests.lab.prometheus import Alertmanager, Prometheus
from tests.needs import AGENT

pytestmark = pytest.mark.lab
# The other thresholds stay as they are, so that a slow machine makes nothing stale.
SETTINGS = "grafana_url = 'https://grafana.test/'\n[thresholds]\nclear_seconds = 3\n"


def health(collector):
    return httpx.get(f"{collector.url}/health/fabric", trust_env=False, timeout=30, verify=False).json()


def test_a_dead_spine_is_one_page_a_host_link_meanwhile_is_a_second_and_the_repair_sends_none(tmp_path):
    need_ibsim()
    (tmp_path / "collector.toml").write_text(SETTINGS)
    with (
        Lab(tmp_path / "fabric", fat_tree(leaves=8, spines=2, hosts_per_leaf=2)) as lab,
        Processes(tmp_path) as processes,
        Alertmanager(processes) as pager,
    ):
        collector = processes.collector("--config", tmp_path / "collector.toml")
        prometheus = Prometheus(processes, collector.url, alertmanager=pager)
        lab.start("sweep.log", AGENT, "sweep", "--collector", collector.url, "--interval", "1")
        wait_for(lambda: health(collector)["status"] == "healthy", "the first sweep")
        began_at = prometheus.wait_for_scrape()

        lab.unlink("spine1")
        [first] = wait_for(lambda: pager.sent("firing"), "the first page")
        assert (first["labels"]["alertname"], first["labels"]["switches"]) == ("NetmonSwitchDown", "spine1")
        assert "spine1" in first["annotations"]["summary"] and "power" in first["annotations"]["description"]

        lab.unlink("leaf3", 2)
        [second] = wait_for(lambda: pager.sent("firing")[1:], "the second page")
        assert (second["labels"]["alertname"], second["labels"]["nodes"]) == ("NetmonLinkFault", "node7")
        assert "leaf3/2" in second["labels"]["link"]
        links = second["annotations"]
        assert unquote(links["console"]) == f"{collector.url}/#/finding/{second['labels']['id']}"
        assert links["dashboard"].startswith("https://grafana.test/d/netmon-link?var-port_name=")
        assert links["runbook"] == f"{collector.url}/runbook#link_down"
        assert 'id="link_down"' in httpx.get(links["runbook"], trust_env=False, verify=False).text

        processes.stop(collector)
        wait_for(lambda: prometheus.query('ALERTS{alertname="NetmonCollectorDown"}'), "Prometheus to miss it")
        collector = processes.collector("--config", tmp_path / "collector.toml", port=collector.url.rpartition(":")[2])
        prometheus.wait_for_scrape()
        assert pager.sent("resolved") == []

        lab.relink("spine1")
        lab.relink("leaf3", 2)
        wait_for(lambda: len(pager.sent("resolved")) == 2, "both alerts to end")
        wait_for(lambda: health(collector)["status"] == "healthy", "the all-clear")
        prometheus.wait_for_scrape()
        assert pager.sent("firing") == [first, second]
        # No other finding was on its way to a page either.
        ever = prometheus.query(f"count by (id) (last_over_time(ALERTS{{id!=''}}[{time.time() - began_at:.0f}s]))")
        assert {labels["id"] for labels, _ in ever} == {first["labels"]["id"], second["labels"]["id"]}
