"""From real ibsim and OpenSM, through the real sweep and collector, to a link's name."""

import contextlib
import time

import httpx
import pytest

from tests.lab.ibsim import Lab, fat_tree, need_ibsim
from tests.lab.processes import Processes, wait_for
from tests.needs import AGENT

LINK_BYTES_PER_S = 25e9


@pytest.fixture
def fabric(tmp_path):
    need_ibsim()
    settings = tmp_path / "collector.toml"
    settings.write_text("[thresholds]\nstate_seconds = 1\ncongestion_seconds = 3\nload_window_seconds = 6\n")
    (tmp_path / "ibsim").mkdir()
    with Processes(tmp_path) as processes, Lab(tmp_path / "ibsim", fat_tree(spare_ports=1)) as lab:
        url = processes.collector("--config", settings).url
        lab.start("sweep.log", AGENT, "sweep", "--collector", url, "--interval", "1")

        def health():
            return httpx.get(f"{url}/health/fabric", trust_env=False).json()

        wait_for(lambda: health()["coverage"]["switch_ports"] and health()["coverage"]["routes"], "the first sweep")
        assert health()["status"] == "healthy"
        yield lab, health


def named(health):
    return {(f["kind"], f["links"][0]["from"], f["links"][0]["to"]) for f in health["findings"] if f["links"]}


def test_errors_a_narrowed_link_and_a_pulled_cable(fabric):
    lab, health = fabric
    lab.set_counters("spine1", 1, {"PortCounters.SymbolErrorCounter": 5000})
    lab.unlink("leaf3", 6)
    lab.unlink("leaf2", 1)  # the next topology has no node8 at all
    lab.narrow("leaf1", 5)  # last, since OpenSM widens it again when it reroutes
    expected = {
        ("link_errors", "leaf0/6", "spine1/1"),
        ("link_degraded", "leaf1/5", "spine0/2"),
        ("link_down", "leaf3/6", "spine1/4"),
        ("link_down", "leaf2/1", "node8/mlx5_0/1"),
    }
    with contextlib.suppress(AssertionError):  # the comparison below says more
        wait_for(lambda: named(health()) == expected, "the findings", 25)
    assert named(health()) == expected


def test_injected_wait_and_data_name_the_root(fabric):
    """Three leaves send to leaf3 through spine0. Their uplinks wait, and spine0/4 is busy for as long."""
    lab, health = fabric
    shares = {(f"leaf{n}", 5): (0.02, 0.04) for n in range(3)} | {("spine0", 4): (0.06, 0)}
    started = time.monotonic()

    def run_on():
        # ibsim has only the 32-bit wait counter, which this load takes half a minute to fill.
        moved = LINK_BYTES_PER_S * (time.monotonic() - started)
        for (switch, port), (send, wait) in shares.items():
            data, ticks = int(moved * send / 4), int(moved * wait / 8)
            lab.set_counters(
                switch, port, {"PortCountersExtended.PortXmitData": data, "PortCounters.PortXmitWait": ticks}
            )
        return named(health())

    assert wait_for(run_on, "a root", 30) == {("route_imbalance", "spine0/4", "leaf3/5")}
