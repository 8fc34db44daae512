from dataclasses import replace

import numpy as np
import pytest

from netmon.sim import faults, traffic
from netmon.sim.draw import draw
from netmon.sim.fabric import LEAF_UP, NO_SWITCH, Fabric, Shape, Width
from netmon.sim.physics import Physics
from netmon.sim.routing import Setup
from netmon.sim.world import Rhythm, World
from tests.sim import packets

SMALL = Fabric(Shape(nodes=12, rails=1, leaf_hosts=4, spines=2, cables=2))
THIN = Fabric(Shape(nodes=12, rails=1, leaf_hosts=4, spines=2))
SHAPES = [
    Shape(nodes=8, rails=4, leaf_hosts=8, spines=2, cables=4),
    Shape(nodes=8, rails=4, leaf_hosts=4, spines=4, rail_optimised=True, gbps=200),
    Shape(nodes=16, rails=2, leaf_hosts=4, spines=2, cables=2, pods=2),
    Shape(nodes=16, rails=2, leaf_hosts=4, spines=4, pods=2, rail_optimised=True),
]


def streams(fabric, flows, gbps=400):
    return traffic.from_flows(fabric, "1", flows, gbps, barrier=False)


def uplinks(fabric, leaf):
    return np.flatnonzero((fabric.stage == LEAF_UP) & (fabric.tail == leaf)).tolist()


@pytest.mark.parametrize("adaptive", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("pattern", [traffic.all_to_all, traffic.ring])
def test_a_busy_healthy_fabric_does_not_wait(shape, adaptive, pattern):
    fabric = Fabric(shape)
    job = pattern(fabric, "1", range(shape.nodes), 0.97 * shape.gbps)
    load = Physics(fabric, adaptive).load(Setup((job,)))
    assert load.gbps[: 2 * fabric.adapters] == pytest.approx(0.97 * shape.gbps)
    assert load.pace("1") == 1
    assert not load.wait.any()


def test_a_root_is_full_and_does_not_wait_while_its_feeders_do():
    root = uplinks(SMALL, 0)[0]
    setup = faults.route_imbalance(SMALL, root, [4, 5, 6]).apply(Setup((streams(SMALL, [(0, 4), (1, 5), (2, 6)]),)))
    load = Physics(SMALL).load(setup)
    assert load.gbps[root] == pytest.approx(400, rel=0.01)
    assert np.flatnonzero(load.root > 0.1).tolist() == [root]
    assert np.flatnonzero(load.wait > 0.01).tolist() == [0, 2, 4]
    assert load.wait[[0, 2, 4]] == pytest.approx(2 / 3, abs=0.01)


def test_a_flow_to_a_free_host_is_held_up_by_one_that_shares_its_buffer():
    victim = (1, 6)
    alone = Physics(THIN).load(Setup((streams(THIN, [(0, 4), victim], 190),), drains=((5, 50.0),)))
    behind = Physics(THIN).load(Setup((streams(THIN, [(0, 4), victim], 190),), drains=((4, 50.0),)))
    assert alone.gbps[2] == 190
    assert behind.gbps[2] == pytest.approx(50, rel=0.02)
    assert behind.wait[2 * 4 + 1] == pytest.approx(1 - 50 / 400, abs=0.01)
    assert behind.wait[2 * 6 + 1] == 0


CASES = {
    "near senders beat far ones": (THIN, [(5, 4), (6, 4), (0, 4), (1, 4), (8, 4)], ()),
    "victims": (THIN, [(0, 4), (1, 6), (8, 4), (5, 4), (9, 7), (2, 11)], ()),
    "slow receiver": (SMALL, [(a, b) for a in (0, 1, 4, 8) for b in (0, 1, 4, 8) if a != b], ((8, 100.0),)),
    "oversubscribed": (THIN, [(a, b) for a in range(4) for b in range(4, 12)], ()),
}


@pytest.mark.parametrize("case", CASES)
def test_the_fluid_model_agrees_with_packets_and_credits(case):
    fabric, flows, drains = CASES[case]
    physics, setup = Physics(fabric), Setup((streams(fabric, flows, 380),), drains=drains)
    load = physics.load(setup)
    sending, waiting = packets.run(fabric, physics.routes(setup), setup.jobs[0], drains)
    assert waiting.max() > 0.4
    assert load.gbps / 400 == pytest.approx(sending, abs=0.03)
    assert load.wait == pytest.approx(waiting, abs=0.05)


def test_a_collective_goes_at_the_pace_of_its_slowest_flow():
    job = traffic.ring(SMALL, "1", range(12), 380)
    load = Physics(SMALL).load(Setup((job,), narrowed=((0, Width(1, 100)),)))
    assert load.gbps[0:24:2] == pytest.approx(100, rel=0.02)
    assert np.flatnonzero(load.wait > 0.01).size <= 3  # only the flow into the narrow cable queues


def test_a_dead_host_link_stops_a_collective_but_not_other_streams():
    down = frozenset([2 * 4])
    assert not Physics(THIN).load(Setup((traffic.ring(THIN, "1", range(6), 300),), down)).gbps.any()
    load = Physics(THIN).load(Setup((streams(THIN, [(0, 4), (1, 6), (2, 8), (3, 10)]),), down))
    assert load.gbps[0:8:2] == pytest.approx([0, 400 / 3, 400 / 3, 400 / 3], rel=0.02)


@pytest.mark.parametrize("shape", SHAPES)
def test_only_the_routes_over_a_dead_cable_move(shape):
    fabric = Fabric(shape)
    physics, dead = Physics(fabric), uplinks(fabric, 1)[0]
    before, after = physics.routes(Setup()), physics.routes(Setup(down=frozenset([dead])))
    for sender in range(0, fabric.adapters, 3):
        for receiver in range(fabric.adapters):
            old, new = (packets.path(fabric, routes, sender, receiver) for routes in (before, after))
            assert not {dead, dead ^ 1} & set(new)
            assert len(new) == len(old)
            assert new == old or {dead, dead ^ 1} & set(old)


def test_adaptive_routing_sends_less_over_a_narrow_cable():
    narrow, *others = uplinks(SMALL, 0)
    setup = Setup((traffic.all_to_all(SMALL, "1", range(12), 380),), narrowed=((narrow, Width(1, 100)),))
    load = Physics(SMALL, adaptive=True).load(setup)
    assert load.gbps[narrow] == pytest.approx(load.gbps[others].mean() / 4, rel=0.05)
    assert load.pace("1") == 1
    assert Physics(SMALL).load(setup).pace("1") < 0.5


@pytest.mark.parametrize("seed", range(48))
def test_bytes_are_conserved_and_no_port_has_more_time_than_there_was(seed):
    plan = draw(np.random.default_rng(seed), [faults.KINDS[seed % 8]])
    fabric, load = plan.physics.fabric, plan.physics.load(plan.faulty)
    into = np.bincount(fabric.head - NO_SWITCH, load.gbps)
    assert into == pytest.approx(np.bincount(fabric.tail - NO_SWITCH, load.gbps))
    assert into[0] > 0
    capacity = plan.physics.routes(plan.faulty).gbps
    assert (load.gbps + load.wait * capacity <= capacity * (1 + 1e-6)).all()


@pytest.mark.parametrize("kind", ["route_imbalance", "incast", "slow_receiver"])
@pytest.mark.parametrize("seed", range(4))
def test_a_drawn_fault_is_what_slows_the_job(kind, seed):
    plan = draw(np.random.default_rng(seed), [kind])
    name = plan.healthy.jobs[0].name
    assert not plan.physics.load(plan.healthy).wait.any()
    assert plan.physics.load(plan.faulty).pace(name) <= 0.75 * plan.physics.load(plan.healthy).pace(name)


def test_a_slow_fabric_stretches_a_jobs_bursts():
    healthy = Setup((traffic.ring(SMALL, "1", range(12), 400),))
    shares = []
    for setup in (healthy, replace(healthy, drains=((3, 100.0),))):
        world = World(Physics(SMALL), setup, np.random.default_rng(0))
        world.rhythms["1"] = Rhythm(compute_seconds=0.7, burst_seconds=0.3)
        world.advance(200)
        shares.append(world.communicated_seconds["1"] / 200)
    assert shares == pytest.approx([0.3, 1.2 / 1.9], abs=0.02)
