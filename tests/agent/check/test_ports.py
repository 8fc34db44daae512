import shutil
import time
from types import SimpleNamespace

import pytest

from netmon_agent.check import node as node_module
from tests.agent.check.bench import COMPUTE, DOWN, HALF_RATE, WELL
from tests.agent.fake_sysfs import write


def test_lifetime_totals_and_full_counters_are_no_fault(node):
    node.set("mlx5_4", {"counters/symbol_error": 60000, "counters/link_downed": 200})
    first, second = node.check(), node.check()
    assert first["status"] == second["status"] == "healthy"
    assert {"counters_missing", "counter_saturated"} <= {finding["kind"] for finding in first["findings"]}
    assert first["by_name"]["errors"]["result"] == "unknown"
    assert second["by_name"]["errors"]["observed"].startswith("0 errors and 0 link downs")


@pytest.mark.parametrize("known", [False, True])
@pytest.mark.parametrize("options", [(), ("--expect-ports", 8, "--expect-gbps", 400)])
@pytest.mark.parametrize(("files", "kind"), [(HALF_RATE, "link_degraded"), (DOWN, "link_down")])
def test_a_bad_port_is_named_and_its_repair_is_seen(node, known, options, files, kind):
    if known:
        node.check()
    node.set("mlx5_5", files)
    health = node.check(*options)
    assert health["faults"] == [(kind, "critical")]
    assert health["findings"][0]["links"][0]["from"] == "n1/mlx5_5/1"
    node.set("mlx5_5", WELL)
    assert node.check(*options)["status"] == "healthy"


def test_a_missing_port_shows_against_the_expected_count(node):
    node.remove("mlx5_5")
    assert node.check()["status"] == "healthy"
    health = node.check("--expect-ports", 8)
    assert health["faults"] == [("link_down", "critical")]
    assert "7 of 8 compute ports up; there is no mlx5_2, mlx5_3, mlx5_5" in health["summary"]
    assert (health["by_name"]["ports"]["observed"][:12], health["by_name"]["ports"]["expected"]) == (
        "7 compute up",
        "8 compute up",
    )


def test_the_roles_name_a_missing_port(node):
    node.remove("mlx5_9")
    node.configure(f"[roles]\ncompute = {COMPUTE}", check="expect_ports = 8")
    assert "missing: mlx5_9" in node.check()["summary"]


def test_a_port_that_was_seen_is_missed_after_a_reboot_but_not_once_excluded(node):
    node.check()
    node.edit_state(lambda memory: [reading.update(boot_id="before") for reading in memory["readings"]])
    node.remove("mlx5_9")
    for _ in range(2):
        health = node.check("--expect-ports", 8)
        assert (health["faults"], health["summary"]) == (
            [("link_down", "critical")],
            "n1/mlx5_9/1 has vanished from its node",
        )
    assert str(node.state) in health["findings"][0]["next_step"]
    assert "netmon forget" not in health["findings"][0]["next_step"]
    node.configure('exclude_devices = ["mlx5_9"]')
    assert node.check()["status"] == "healthy"


def test_the_expected_rate_overrules_the_siblings(node):
    for name in COMPUTE[1:]:
        node.set(name, HALF_RATE)
    assert node.check("--expect-gbps", 200)["status"] == "healthy"
    node.set(COMPUTE[0], HALF_RATE)
    assert node.check("--expect-gbps", 400)["faults"] == [("link_degraded", "critical")] * 8


def test_storage_and_unused_ports_are_no_fault(node):
    shutil.copytree(node.device("mlx5_0"), node.device("mlx5_2"))
    write(node.device("mlx5_2"), {"board_id": "ANOTHER"})
    node.set("mlx5_2", DOWN)
    shutil.copytree(node.device("mlx5_0"), node.device("mlx5_3"))
    node.set("mlx5_3", DOWN)
    assert node.check("--expect-ports", 8)["status"] == "healthy"
    node.set("mlx5_bond_0", DOWN)
    health = node.check("--expect-ports", 8)
    assert health["status"] == "healthy"
    assert any("mlx5_bond_0/1 is down" in finding["summary"] for finding in health["findings"])


def test_an_ethernet_port_does_not_hide_that_all_infiniband_is_down(node):
    for name in COMPUTE:
        node.set(name, DOWN)
    assert node.check()["faults"] == [("link_down", "warning")]
    assert node.check("--expect-ports", 8)["status"] == "critical"


@pytest.mark.parametrize(("then", "status"), [(WELL, "healthy"), (WELL | HALF_RATE, "degraded"), (DOWN, "critical")])
def test_a_fault_has_to_last(node, monkeypatch, wait, then, status):
    def sleep(seconds):
        node.set("mlx5_5", then)
        time.sleep(seconds)

    node.check()
    wait(300)
    monkeypatch.setattr(node_module, "time", SimpleNamespace(sleep=sleep, time=time.time))
    node.set("mlx5_5", DOWN)
    assert node.check()["status"] == status


def test_flaps_fail_the_node_until_they_are_old(node, wait):
    node.set("mlx5_4", {"counters/link_downed": 0})
    node.check()
    statuses = []
    for downs in (1, 1, 1, 0, 0, 0):
        wait(301)
        node.add("mlx5_4", "link_downed", downs)
        statuses.append(node.check()["status"])
    assert statuses == ["healthy", "healthy", "critical", "healthy", "healthy", "healthy"]


def test_errors_are_a_warning_in_a_burst_and_a_failure_when_they_go_on(node):
    node.set("mlx5_4", {"counters/symbol_error": 0})
    node.check()
    node.add("mlx5_4", "symbol_error", 5000)
    assert node.check()["faults"] == [("link_errors", "warning")]
    node.add("mlx5_4", "symbol_error", 5000)
    health = node.check()
    assert health["faults"] == [("link_errors", "critical")]
    assert "mlx5_4/1 counted 10000 symbol_error" in health["summary"]


@pytest.mark.parametrize(("downs", "faults"), [(5, []), (200, [("link_flapping", "warning")])])
def test_what_happened_at_some_time_in_a_long_gap_fails_nothing(node, wait, downs, faults):
    node.set("mlx5_4", {"counters/link_downed": 0})
    node.check()
    wait(10 * 3600)
    node.add("mlx5_4", "link_downed", downs)
    assert node.check()["faults"] == faults


def test_counters_are_not_compared_across_a_reboot(node):
    node.set("mlx5_4", {"counters/link_downed": 0})
    node.check()
    node.edit_state(lambda memory: memory["readings"][0].update(boot_id="before"))
    node.add("mlx5_4", "link_downed", 9)
    assert node.check()["status"] == "healthy"


def test_the_state_file_stays_small_and_spans_the_window(node, wait):
    node.set("mlx5_4", {"counters/link_downed": 0})
    for count in range(12):
        wait(80)
        node.add("mlx5_4", "link_downed", count in (1, 6, 11))
        health = node.check()
    assert health["faults"] == [("link_flapping", "critical")]
    assert sum(path.stat().st_size for path in node.state.iterdir()) < 100_000


@pytest.mark.parametrize("junk", [b"", b"\xff\x00", b'{"view": 3}', b'{"view": "\xff"}'])
def test_a_damaged_state_file_is_a_first_run(node, junk):
    node.check()
    next(node.state.iterdir()).write_bytes(junk)
    assert node.check()["by_name"]["errors"]["observed"] == "no earlier reading"
    assert node.check()["by_name"]["errors"]["observed"].startswith("0 errors")


def test_it_checks_without_a_place_for_its_state(node):
    node.state.write_text("a file, not a folder")
    assert any("cannot write" in finding["summary"] for finding in node.check()["findings"])
    node.set("mlx5_5", DOWN)
    assert node.check()["status"] == "critical"


def test_what_cannot_be_read_is_neither_healthy_nor_a_new_fault(node):
    node.check()
    node.set("mlx5_5", {"state": "junk"})
    health = node.check("--expect-ports", 8)
    assert (health["status"], health["faults"]) == ("unknown", [])


def test_nothing_to_read_is_not_healthy(node):
    for name in (*COMPUTE, "mlx5_bond_0"):
        shutil.rmtree(node.device(name) / "ports/1/counters")
        shutil.rmtree(node.device(name) / "ports/1/hw_counters", ignore_errors=True)
    assert "no counters" in node.check()["summary"]
    shutil.rmtree(node.root / "class/infiniband")
    shutil.rmtree(node.state)
    assert node.check()["status"] == "unknown"
    assert node.check("--expect-ports", 8)["status"] == "critical"
    (node.root / "class").rmdir()
    assert node.check("--expect-ports", 8)["status"] == "unknown"


@pytest.mark.parametrize(("link_layer", "status"), [("InfiniBand", "unknown"), ("Ethernet", "healthy")])
def test_hw_counters_alone_do_not_show_that_there_were_no_errors(node, link_layer, status):
    for name in COMPUTE:
        shutil.rmtree(node.device(name) / "ports/1/counters")
        node.set(name, {"link_layer": link_layer, "hw_counters/out_of_buffer": 0})
    node.check()
    health = node.check()
    assert (health["status"], health["by_name"]["errors"]["result"]) == (status, "unknown")


def test_an_ethernet_port_that_makes_up_the_count_does_not_hide_a_dead_fabric(node):
    for name in COMPUTE:
        node.set(name, DOWN)
    assert node.check("--expect-ports", 1)["faults"] == [("link_down", "warning")]
