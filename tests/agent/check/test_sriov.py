"""Virtual functions, and whole adapters that go to pods and virtual machines."""

import shutil
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from netmon.model.counters import WAIT_UNWRAPPED
from netmon_agent.sources import ethernet, ethtool
from tests.agent.check.bench import DOWN
from tests.agent.clock import shiftable_clock
from tests.agent.fake_sysfs import add_adapter, bind, read_once, sampler_of, take_away, write
from tests.fleet import Fleet, Node, kinds

FIRST, SECOND = "0000:1a:00.0", "0000:2a:00.0"


@pytest.fixture
def root(node):
    shutil.rmtree(node.root / "class/infiniband")
    add_adapter(node.root, "mlx5_0", FIRST)
    add_adapter(node.root, "mlx5_1", SECOND)
    return node.root


def send(fleet, sampler, count):
    for _ in range(count):
        fleet.now += 5
        fleet.engine.ingest(replace(sampler.read(), time=fleet.now, monotonic_seconds=fleet.now), fleet.now)
        fleet.engine.assess(fleet.now)
    return [own for own in kinds(fleet.health()) if own[1] != "info"]


@pytest.mark.parametrize("how", ["pod", "vm", "off the bus"])
def test_virtual_functions_come_and_go_unnoticed(node, root, how):
    fleet = Fleet()
    with sampler_of(root) as sampler:
        assert send(fleet, sampler, 2) == []
        add_adapter(root, "mlx5_2", "0000:1a:00.2", FIRST, DOWN)
        assert (node.check()["status"], send(fleet, sampler, 3)) == ("healthy", [])
        take_away(root, "mlx5_2", how)
        assert (node.check("--expect-ports", 2)["status"], send(fleet, sampler, 30)) == ("healthy", [])


def test_an_excluded_bond_takes_the_functions_of_both_its_ports_with_it(root):
    add_adapter(root, "mlx5_bond_0", "0000:3a:00.0")
    add_adapter(root, "mlx5_2", "0000:3a:00.2", "0000:3a:00.0")
    add_adapter(root, "mlx5_3", "0000:3a:01.2", "0000:3a:00.1")
    assert [port.device for port in read_once(root, exclude_devices=["mlx5_bond_*"]).ports] == ["mlx5_0", "mlx5_1"]
    picked = read_once(root, devices=["mlx5_[03]"]).ports
    assert [(port.device, port.virtual) for port in picked] == [("mlx5_0", False), ("mlx5_3", True)]


def test_a_pod_counts_its_own_functions_and_not_the_hosts_adapters(node, root):
    add_adapter(root, "mlx5_2", "0000:1a:00.2", FIRST)
    for name in ("mlx5_0", "mlx5_1"):
        take_away(root, name, "pod")
    assert [(port.virtual, port.role) for port in read_once(root).ports] == [(True, "compute")]
    assert [node.check("--expect-ports", count)["status"] for count in (1, 2)] == ["healthy", "critical"]


def test_only_the_function_that_hyper_v_unplugs_is_virtual_in_a_virtual_machine(root):
    (synthetic := root / "devices/bridge" / SECOND / "net/enP1s1/master/device").mkdir(parents=True)
    bind(synthetic, "hv_netvsc")
    assert [port.virtual for port in read_once(root).ports] == [False, True]


def test_a_function_that_hyper_v_ties_to_its_interface_late_is_soon_virtual(root, monkeypatch):
    skip = shiftable_clock(monkeypatch)
    (root / "bus/vmbus").mkdir(parents=True)
    with sampler_of(root) as sampler:
        assert not sampler.read().ports[1].virtual
        (synthetic := root / "devices/bridge" / SECOND / "net/enP1s1/master/device").mkdir(parents=True)
        bind(synthetic, "hv_netvsc")
        skip(15)
        assert sampler.read().ports[1].virtual


@pytest.mark.parametrize("how", ["pod", "vm", "no driver", "failed", "off the bus"])
def test_a_lent_adapter_is_unread_and_a_lost_one_is_a_fault(node, root, how):
    fleet, is_lent = Fleet(), how in ("pod", "vm")
    with sampler_of(root) as sampler:
        node.check()
        send(fleet, sampler, 2)
        take_away(root, "mlx5_1", how)
        faults = [] if is_lent else [("link_down", "critical")]
        health = node.check("--expect-ports", 2)
        assert (health["faults"], send(fleet, sampler, 30)) == (faults, faults)
        assert health["status"] == ("healthy" if is_lent else "critical")
        assert [(unread.subject, unread.lent) for unread in sampler.read().unread] == [(SECOND, True)] * is_lent


def test_a_lent_adapter_counts_as_a_port_until_it_fails_to_come_back(node, root):
    node.check()
    take_away(root, "mlx5_1", "vm")
    assert [node.check("--expect-ports", count)["status"] for count in (2, 3)] == ["healthy", "critical"]
    bind(root / "devices/bridge" / SECOND, None)
    assert node.check()["summary"] == "n1/mlx5_1/1 has vanished from its node"
    bind(root / "devices/bridge" / SECOND, "vfio-pci")
    shutil.rmtree(node.state)
    assert node.check("--expect-ports", 2)["status"] == "healthy"


def test_a_ports_bytes_take_in_its_functions_without_jumps(root):
    physical = root / "class/infiniband/mlx5_0/ports/1"
    with sampler_of(root) as sampler:

        def read(port, words, wait_ticks):
            write(port, {"counters/port_xmit_data": words})
            write(physical, {"counters/port_xmit_wait": wait_ticks})
            own = sampler.read().ports[0]
            return own.counters["port_xmit_data"], own.counters.get(WAIT_UNWRAPPED), own.traffic_is_partial

        assert read(physical, 5, 0) == (5, 0, False)
        virtual = add_adapter(root, "mlx5_2", "0000:1a:00.2", FIRST)
        assert read(virtual, 9000, 0) == (5, 0, False)
        assert read(virtual, 9100, 3) == (105, 3, False)
        take_away(root, "mlx5_2", "pod")
        assert read(physical, 6, 3) == (106, None, True)
        assert "stall is unknown" in sampler.read().unread[0].reason
        virtual = add_adapter(root, "mlx5_2", "0000:1a:00.2", FIRST)
        assert read(virtual, 70_000, 500) == (106, 3, False)
        assert read(virtual, 70_010, 501) == (116, 4, False)
        take_away(root, "mlx5_2", "off the bus")
        assert read(physical, 7, 502) == (117, 5, False)


@pytest.mark.parametrize(
    ("load", "found"),
    [
        ({"wait": 0.02}, []),
        ({"send": 0.001, "wait": 0.12}, []),
        ({"wait": 0.9}, [("congestion", "warning")]),
        ({"send": 0.01, "wait": 0.08}, [("congestion", "warning")]),
    ],
)
def test_an_older_agents_port_is_not_blocked_by_the_wait_of_its_functions(load, found):
    node = Node()
    node.set_load(send=0.8, wait=0.02)
    fleet = Fleet(node)
    fleet.run(60)
    node.load[1:] = [load] * 3
    assert [own for own in kinds(fleet.run(60)) if own[0] != "rail_imbalance" or not found] == found


def test_a_port_whose_functions_are_hidden_is_no_idle_rail():
    node = Node(traffic_is_partial=True)
    node.load[0] = {"send": 0.8}
    assert kinds(Fleet(node).run(60)) == []


def test_a_new_function_that_is_still_down_is_no_fault(node, root):
    add_adapter(root, "mlx5_2", "0000:1a:00.2", FIRST)
    add_adapter(root, "mlx5_3", "0000:2a:00.2", SECOND, DOWN)
    node.configure('devices = ["mlx5_[23]"]')
    assert [node.check(*options)["status"] for options in ((), ("--expect-ports", 2))] == ["healthy", "critical"]


def test_a_spare_functions_interface_is_left_out(root, monkeypatch):
    add_adapter(root, "mlx5_2", "0000:1a:00.2", FIRST)
    buses = {"card0": FIRST, "card0v0": "0000:1a:00.2"}
    monkeypatch.setattr(ethernet, "_traffic", lambda: dict.fromkeys(buses, "0 " * 16))
    monkeypatch.setattr(ethtool, "is_ethernet", lambda _: True)
    monkeypatch.setattr(ethtool, "driver", lambda name: SimpleNamespace(name="mlx5_core", bus=buses[name]))
    assert [interface.name for interface in read_once(root).interfaces] == ["card0"]
