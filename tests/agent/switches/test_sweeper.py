"""A running sweeper on made-up datagrams: what it asks again, and what it survives."""

import random

import pytest

from netmon_agent.sources.umad import MadError
from netmon_agent.switches import rota
from tests.agent.switches.made_up import MadeUp


@pytest.fixture
def fabric():
    return MadeUp()


@pytest.fixture
def large(monkeypatch):
    """As on a large fabric, a link's turn is far off, so only its counters can bring it forward."""
    monkeypatch.setattr(rota, "QUIET_LINKS_PER_SWEEP", 0)
    monkeypatch.setattr(rota, "BUSY_LINKS_PER_SWEEP", 0)
    monkeypatch.setattr(rota, "REVIEW_SECONDS", float("inf"))


def started(fabric):
    sweeper, sink = fabric.sweeper()
    for _ in range(2):
        fabric.carry_traffic()
        sweeper.sweep()
    return sweeper, sink


def true_cables(fabric):
    sweeper, sink = fabric.sweeper()
    sweeper.sweep()
    return sink.cables


def port(fabric, sink, name, number):
    return next(p for p in sink.reports[-1].switch_ports if (p.guid, p.port) == (fabric[name].guid, number))


def test_a_report_has_the_adapters_the_subnet_managers_and_each_switch_s_setup(fabric):
    fabric["gpu5"].counts[1, 168], fabric["spine1"].is_adaptive, fabric["spine0"].manager = 2**40, False, 0x12
    report = started(fabric)[1].reports[-1]
    assert (len(report.switch_ports), len(report.adapter_ports), report.unread) == (25, 6, [])
    [waiting] = [own for own in report.adapter_ports if own.counters["port_xmit_wait_64"] == 2**40]
    assert (waiting.guid, waiting.rate_gbps) == (fabric["gpu5"].guid, 400)
    managers = [(own.description, own.state, own.priority) for own in report.subnet.managers]
    assert managers == [("gpu0", "master", 10), ("spine0", "standby", 1)]
    assert [own.guid for own in report.subnet.switches if not own.adaptive_routing] == [fabric["spine1"].guid]
    assert {(own.firmware, own.board_id) for own in report.subnet.switches} == {("31.2012.1024", "MT_0000000579")}


def test_an_adapter_that_an_agent_reads_is_left_alone(fabric):
    sweeper, sink = fabric.sweeper()
    sink.with_agents = [fabric["gpu3"].guid]
    sweeper.sweep(), sweeper.sweep()
    assert [len(report.adapter_ports) for report in sink.reports] == [6, 5]


def test_lost_packets_cost_only_themselves(fabric, large):
    sweeper, sink = started(fabric)
    counts = []
    for fabric.lose_every in (0, 10):
        fabric.packets.clear()
        fabric.carry_traffic()
        assert sweeper.sweep().unread == []
        counts.append(len(fabric.packets))
    assert counts[1] - counts[1] // 10 == counts[0]
    assert [len(texts) for texts in sink.texts.values()] == [1, 1]


@pytest.mark.parametrize("name", ["spine0", "leaf2", "gpu3"])
def test_a_device_that_falls_silent_keeps_its_cables_and_the_rest_is_read(fabric, name):
    sweeper, sink = started(fabric)
    fabric[name].is_silent = True
    for _ in range(3):
        assert sweeper.sweep().unread
        report = sink.reports[-1]
        read = {own.guid for own in report.switch_ports + report.adapter_ports if own.counters}
        assert read >= {own.guid for own in fabric.devices.values() if own.name not in (name, "gpu4", "gpu5")}
    fabric[name].is_silent = False
    assert [sweeper.sweep().unread for _ in range(6)][-1] == []
    assert len(sink.texts["topology"]) == 1


@pytest.mark.parametrize(("is_counted", "sweeps"), [(True, 1), (False, 2)])
def test_the_counters_show_which_link_went_down(fabric, large, is_counted, sweeps):
    sweeper, sink = started(fabric)
    fabric.carry_traffic()
    fabric.pull("leaf2", 4, is_counted)
    for _ in range(sweeps):
        sweeper.sweep()
        fabric.carry_traffic()
    assert port(fabric, sink, "leaf2", 4).state == port(fabric, sink, "spine1", 3).state == "DOWN"
    fabric.plug("leaf2", 4, "spine1", 3)
    sweeper.sweep()
    assert port(fabric, sink, "leaf2", 4).state == port(fabric, sink, "spine1", 3).state == "ACTIVE"


def test_cables_that_are_swapped_between_two_sweeps_are_followed(fabric, large):
    sweeper, sink = started(fabric)
    fabric.pull("gpu2", 1), fabric.pull("gpu4", 1)
    fabric.plug("gpu2", 1, "leaf2", 1), fabric.plug("gpu4", 1, "leaf1", 1)
    fabric["leaf1"].narrow.add(1)
    assert sweeper.sweep().unread == []
    assert {frozenset(("gpu2/1", "leaf2/1")), frozenset(("gpu4/1", "leaf1/1"))} <= sink.cables
    assert port(fabric, sink, "leaf1", 1).lanes == 1


@pytest.mark.parametrize("seed", range(8))
def test_after_any_recabling_a_running_sweeper_agrees_with_a_new_one(seed):
    fabric, rng = MadeUp(), random.Random(seed)
    sweeper, sink = started(fabric)
    ports = [(own.name, n) for own in fabric.devices.values() for n in range(1, own.port_count + 1)]
    ports = [own for own in ports if own not in (("gpu0", 1), ("leaf0", 1))]
    for _ in range(12):
        for name, number in rng.sample(ports, 5):
            if number in fabric[name].peers:
                fabric.pull(name, number)
        free = [(name, number) for name, number in rng.sample(ports, len(ports)) if number not in fabric[name].peers]
        for near, far in zip(free[0:8:2], free[1:8:2], strict=False):
            if fabric[near[0]].is_switch or fabric[far[0]].is_switch:
                fabric.plug(*near, *far)
        sweeper.sweep()
        assert sink.cables == true_cables(fabric)


def test_two_adapters_with_one_guid_do_not_take_turns_in_the_topology(fabric):
    fabric["gpu5"].guid = fabric["gpu2"].guid
    sweeper, sink = started(fabric)
    for _ in range(6):
        assert "already seen on another cable" in sweeper.sweep().unread[0].reason
    assert len(sink.texts["topology"]) == 1


def test_lid_65535_is_no_lid(fabric):
    fabric["spine1"].lid = 0xFFFF
    sweeper, sink = started(fabric)
    assert [(own.subject, "has no LID" in own.reason) for own in sweeper.sweep().unread] == [("spine1/[1-3]", True)]
    assert not any(packet[65] != 0x81 and packet[28:30] == b"\xff\xff" for packet in fabric.packets)
    assert "65535" not in sink.texts["topology"][-1]


def test_counters_never_come_from_the_device_that_has_taken_over_a_lid(fabric, large):
    fabric["gpu3"].counts[1, 72] = 999
    sweeper, sink = started(fabric)
    fabric["gpu2"].lid, fabric["gpu3"].lid = fabric["gpu3"].lid, fabric["gpu2"].lid
    fabric["gpu0"].manager, fabric["gpu5"].manager, fabric.master_lid = None, 0x13, fabric["gpu5"].lid
    sweeper.sweep()
    assert [own.guid for own in sink.reports[-1].adapter_ports if own.counters["symbol_error"]] == [fabric["gpu3"].guid]
    assert [own.description for own in sink.reports[-1].subnet.managers] == ["gpu5"]


def test_a_master_out_of_sight_is_unknown_and_one_that_is_gone_is_missed(fabric):
    fabric["gpu0"].manager, fabric["gpu5"].manager, fabric.master_lid = None, 0x13, fabric["gpu5"].lid
    fabric["gpu5"].is_silent = True
    sweeper, sink = started(fabric)
    fabric.pull("gpu5", 1)
    sweeper.sweep()
    assert [report.subnet.managers for report in sink.reports] == [None, None, []]


def test_only_routes_that_move_make_a_wave(fabric):
    sweeper, sink = started(fabric)
    for table in ([255] * 32 + [1] * 32, [255] * 32 + [1] * 16 + [2] * 16, None, None):
        for device in fabric.devices.values():
            device.table = bytes(table or device.table)
        sweeper.sweep()
    assert [report.subnet.rerouted_ratio for report in sink.reports[2:]] == [None, None, 0.5, None]


def test_the_m_key_goes_only_into_subnet_queries_and_a_wrong_one_stops_at_once(fabric):
    fabric.m_key = key = 0x1122334455667788
    with pytest.raises(MadError, match="NETMON_M_KEY"):
        fabric.sweeper(m_key=5)[0].sweep()
    assert len(fabric.packets) == 3
    fabric.packets.clear()
    assert fabric.sweeper(key)[0].sweep().unread == []
    assert all((key.to_bytes(8, "big") in packet) == (packet[65] == 0x81) for packet in fabric.packets)
