"""What a check makes of the checks before it: slow faults, faults that it can no longer see, and boots."""

import json
import shutil

import pytest

from netmon.model.report import Interface
from netmon_agent import sampler
from netmon_agent.sources import ethernet
from netmon_agent.sources.base import Reading
from tests.agent import fake_nvml
from tests.agent.check.bench import DOWN, WELL
from tests.agent.fake_sysfs import STANDARD, add_device

pytestmark = pytest.mark.lab


@pytest.fixture(autouse=True)
def _two_ports(node):
    shutil.rmtree(node.root / "class/infiniband")
    for number in (0, 1):
        gid = {"gids/0": f"fe80:0000:0000:0000:0002:c903:0000:100{number}", "hw_counters/local_ack_timeout_err": 0}
        add_device(node.root, f"mlx5_{number}", gid, (*STANDARD, "port_xmit_discards"))


def counting(node, wait, counter, counts, gap_seconds=300):
    """Returns the faults at each check."""
    faults = []
    for count in counts:
        wait(gap_seconds)
        node.add("mlx5_0", counter, count)
        faults.append(node.check()["faults"])
    return faults


def reboot(node, wait, uptime_seconds):
    node.edit_state(lambda memory: [reading.update(boot_id="before") for reading in memory["readings"]])
    wait(0, uptime_seconds - sampler.time.monotonic() - sampler._COPY_HEAD_START_SECONDS)


@pytest.mark.parametrize("gap_seconds", [300, 3600])
def test_slow_symbol_errors_add_up_and_each_counts_once(node, wait, gap_seconds):
    node.check()
    found = [("link_errors", "warning")]  # Two bursts are enough only within 12 minutes.
    assert counting(node, wait, "symbol_error", [2, 2, 2], gap_seconds) == [[], found * (gap_seconds < 720), found]
    (port, _) = json.loads(next(node.state.iterdir()).read_text())["known"]["ports"]
    assert [event["counts"] for event in port["events"]] == [{"symbol_error": 2}] * 3
    assert counting(node, wait, "symbol_error", [0, 0, 0, 0], gap_seconds)[-1] == []


@pytest.mark.parametrize("gap_seconds", [301, 3600])
@pytest.mark.parametrize("counter", ["port_xmit_discards", "../hw_counters/local_ack_timeout_err"])
def test_packet_loss_that_goes_on_is_a_warning(node, wait, counter, gap_seconds):
    node.check()
    assert counting(node, wait, counter, [2000, 2000], gap_seconds) == [[], [("packet_loss", "warning")]]


def test_a_long_gaps_link_downs_are_not_recent_at_the_next_check(node, wait):
    node.check()
    assert counting(node, wait, "link_downed", [5], 36_000) + counting(node, wait, "link_downed", [0], 5) == [[], []]


def test_a_full_counter_keeps_its_fault_until_it_is_cleared(node, wait):
    node.check()
    critical = [("link_errors", "critical")]
    assert counting(node, wait, "symbol_error", [40_000, 25_535, 0, 0])[1:] == [critical] * 3
    assert counting(node, wait, "symbol_error", [0, 0], 86_400) == [critical] * 2
    assert counting(node, wait, "symbol_error", [-65_535]) == [[]]


@pytest.mark.parametrize("lost", ["counters", "counters/symbol_error", "state"])
def test_a_fault_stands_while_it_cannot_be_read(node, wait, lost):
    node.check()
    counting(node, wait, "symbol_error", [9000, 9000])
    path = node.device("mlx5_0") / "ports/1" / lost
    path.rename(node.root / "away")
    for _ in range(3):
        wait(800)
        assert (health := node.check())["faults"][0] == ("link_errors", "critical")
    assert str(node.state) in health["findings"][0]["next_step"]
    (node.root / "away").rename(path)
    wait(300)
    assert node.check()["status"] == "healthy"


def test_counters_that_go_away_are_lost_coverage(node):
    node.check()
    shutil.rmtree(node.device("mlx5_0") / "ports/1/counters")
    for _ in range(2):
        health = node.check()
        assert (health["faults"], health["by_name"]["errors"]["result"]) == ([("coverage_lost", "warning")], "warning")
    assert "netmon forget" not in health["findings"][0]["next_step"]


def test_a_dead_nvlink_stands_while_the_driver_is_away(node, gpus, monkeypatch):
    node.check()
    for gpu in gpus:
        gpu.states[3] = 0
    fault = node.check()["faults"]
    fake_nvml.install(monkeypatch)
    assert node.check()["faults"] == fault == [("nvlink_down", "critical")] * 2
    fake_nvml.install(monkeypatch, *gpus)
    assert node.check()["faults"] == fault


def test_a_node_that_is_starting_is_neither_unfit_nor_healthy(node, gpus, wait):
    node.check()
    reboot(node, wait, 60)
    node.set("mlx5_0", DOWN)
    gpus[0].fabric["state"] = 2
    health = node.check("--expect-ports", 3)
    assert (health["status"], len(health["faults"])) == ("degraded", 3)
    assert "the node is starting" in health["summary"]
    node.set("mlx5_0", WELL | {"counters/link_downed": 4, "counters/symbol_error": 9000})
    wait(300)
    assert node.check()["faults"] == [("nvlink_fabric", "critical")]


def test_a_fault_from_before_a_boot_is_not_excused_by_it(node, wait):
    node.set("mlx5_0", DOWN)
    node.check()
    reboot(node, wait, 60)
    assert node.check()["faults"] == [("link_down", "critical")]


@pytest.mark.parametrize(("reasons", "result"), [(0x1, "ok"), (0x4, "ok"), (0x48, "warning")])
def test_a_throttled_gpu_has_its_line(node, gpus, reasons, result):
    gpus[0].numbers["GetCurrentClocksEventReasons"] = reasons
    assert node.check()["by_name"]["clocks"]["result"] == result


def test_an_ethernet_port_that_fell_and_a_lost_storage_adapter_are_warnings(node, monkeypatch):
    up = [True]
    reading = lambda *_: Reading(interfaces=[Interface(name="eth9", up=up[0])])  # noqa: E731
    monkeypatch.setattr(ethernet.EthernetSource, "read", reading)
    node.configure('roles.storage = ["mlx5_1"]')
    node.check()
    up[0] = False
    node.remove("mlx5_1")
    health = node.check()
    assert (health["faults"], health["by_name"]["ports"]["result"]) == ([("link_down", "warning")] * 2, "warning")
    assert all(str(node.state) in finding["next_step"] for finding in health["findings"][:2])
