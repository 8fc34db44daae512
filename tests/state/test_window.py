import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from netmon.state.window import MAX_SLOTS
from tests.fleet import BYTES_PER_S, START, Fleet, Node

WINDOW_SECONDS = 45


def window_of(readings):
    """Returns the load window, newest first, from pairs of seconds and seconds of sending."""
    slots = []
    for seconds, sending in readings:
        if slots and slots[0][0] < WINDOW_SECONDS / (MAX_SLOTS - 1):
            slots[0] = (slots[0][0] + seconds, slots[0][1] + sending)
        else:
            slots.insert(0, (seconds, sending))
        while sum(own for own, _ in slots[:-1]) >= WINDOW_SECONDS:
            slots.pop()
    return slots


@settings(max_examples=3)
@given(st.integers(0, 2**32))
def test_the_window_holds_the_newest_readings_at_any_pace(seed):
    rng, fleet = random.Random(seed), Fleet()
    paces = {Node(f"gpu{n}", ports=1): pace for n, pace in enumerate([[1], [0.25, 3], [3], [5], [1, 5, 30], [60]])}
    readings = {node: [] for node in paces}
    for node in paces:
        fleet.ingest(node.report(START))
    for _ in range(50):
        for node in rng.sample(list(paces), rng.randint(4, len(paces))):
            seconds, send = rng.choice(paces[node]), rng.choice([0, 0.25, 0.5, 1])
            readings[node].append((seconds, seconds * send))
            node.set_load(send=send)
            fleet.ingest(node.report(START + sum(own for own, _ in readings[node]), seconds))
        while fleet.engine.step(START):
            pass
        for node in paces:
            port, expected = fleet.engine.state.nodes[node.name].ports["mlx5_0/1"], window_of(readings[node])
            assert [(slot.seconds, slot.sending_seconds) for slot in port.slots] == expected
            assert (port.sums.seconds, port.sums.sending_seconds) == tuple(np.sum([(0, 0), *expected], axis=0))


def test_the_load_is_in_shares_of_the_time_at_each_readings_own_rate():
    node = Node(ports=1)
    fleet = Fleet(node)
    node.set_load(send=0.25, receive=0.125, wait=0.125)
    fleet.run(15)
    node.ports[0]["rate_gbps"] = 200
    fleet.run(10)
    load = fleet.engine.state.nodes["gpu01"].ports["mlx5_0/1"].load
    assert (load.seconds, load.capacity_bytes_per_s, load.wait_exact) == (20, BYTES_PER_S / 2, True)
    shares = load.utilization_ratio, load.rx_utilization_ratio, load.wait_ratio, load.stall_ratio
    assert shares == pytest.approx((0.375, 0.1875, 0.1875, 1 / 3))


@pytest.mark.parametrize(
    ("counter", "seconds", "is_exact"), [("port_xmit_data", 5, True), ("port_xmit_wait_64", 10, False)]
)
def test_what_a_reading_leaves_out_is_not_taken_for_zero(counter, seconds, is_exact):
    node = Node(ports=1)
    fleet = Fleet(node)
    node.set_load(send=0.5)
    fleet.run(10)
    del node.ports[0]["counters"][counter]
    fleet.run(5)
    load = fleet.engine.state.nodes["gpu01"].ports["mlx5_0/1"].load
    assert (load.seconds, load.utilization_ratio, load.wait_exact) == (seconds, 0.5, is_exact)
