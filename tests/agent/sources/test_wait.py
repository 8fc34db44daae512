import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from netmon_agent.sources.sysfs import Attribute
from netmon_agent.sources.wait import BUSY_POLL_SECONDS, IDLE_POLL_SECONDS, WaitCounter, WaitSum

RANGE = 2**32
NDR_TICKS_PER_S = 6.25e9


def summed(readings):
    """From (seconds since the last reading, raw value), on a 400G port."""
    total, now = WaitSum(), 0.0
    total.max_ticks_per_s = NDR_TICKS_PER_S * 8
    for seconds, raw in readings:
        now += seconds
        total.add(raw, now)
    return total


def fast(*values):
    return [(BUSY_POLL_SECONDS, value % RANGE) for value in values]


@pytest.mark.parametrize("ticks_per_s", [1e8, NDR_TICKS_PER_S, NDR_TICKS_PER_S * 8])
def test_a_steady_stall_is_summed_exactly(ticks_per_s):
    values = [RANGE - 10**8 + int(ticks_per_s * BUSY_POLL_SECONDS) * step for step in range(400)]
    total = summed(fast(*values))
    assert (total.total, total.gaps) == (values[-1], 0)


@given(
    st.integers(0, RANGE - 2),
    st.lists(st.tuples(st.sampled_from([BUSY_POLL_SECONDS, IDLE_POLL_SECONDS, 5]), st.floats(0, 1)), max_size=40),
)
def test_wait_is_never_invented_and_never_lost_silently(start, steps):
    true, readings = start, [(0, start)]
    for seconds, share in steps:
        step = int(seconds * share * NDR_TICKS_PER_S * 8)
        if step < RANGE or step % RANGE >= 2**20:  # whole wraps to the same spot cannot be seen by anyone
            true += step
            readings.append((seconds, true % RANGE))
    total = summed(readings)
    assert total.total <= true
    assert total.total == true or total.gaps


@pytest.mark.parametrize("seconds", [BUSY_POLL_SECONDS, IDLE_POLL_SECONDS])
@pytest.mark.parametrize("before", [10**6, RANGE // 2, RANGE - 10**8])
def test_a_clear_on_a_calm_port_adds_no_wait(before, seconds):
    total = summed([(0, before), (seconds, before), (seconds, 3)])
    assert (total.total, total.gaps) == (before + 3, 1)


def test_a_clear_on_a_waiting_port_is_no_wrap():
    total = summed(fast(3_300_000_000, 3_310_000_000, 3_320_000_000, 4_000_000))
    assert (total.total, total.gaps) == (3_324_000_000, 1)


def test_a_counter_that_once_stuck_never_wraps():
    readings = fast(RANGE - 100, RANGE - 1, RANGE - 1)
    assert summed(readings).stuck
    total = summed(readings + fast(10**9, 2 * 10**9, 3 * 10**9, 4 * 10**9, 10**9))
    assert (total.total, total.gaps, total.stuck) == (RANGE - 1 + 5 * 10**9, 2, False)


@pytest.mark.parametrize(("gbps", "poll_seconds"), [(800, 0.025), (400, 0.043), (200, 0.086), (10, 0.1)])
def test_a_slower_port_is_polled_less_and_still_summed_exactly(tmp_path, gbps, poll_seconds):
    counter = WaitCounter(Attribute(tmp_path / "wait"))
    counter.follow(gbps * 1e9 / 8, 8, sending=True)
    assert counter.poll_seconds == pytest.approx(poll_seconds, abs=0.001)
    total, ticks_per_s = WaitSum(), gbps * 1e9 / 8  # always stalled, with the shortest tick
    total.max_ticks_per_s = ticks_per_s
    for step in range(100):
        now = step * counter.poll_seconds * 1.5  # each poll is late
        total.add((1000 + int(now * ticks_per_s)) % RANGE, now)
    assert (total.total, total.gaps) == (1000 + int(now * ticks_per_s), 0)


def test_only_a_port_that_sends_or_waits_is_polled_fast(tmp_path):
    def busy_after(raw, sending=False):
        (path := tmp_path / "wait").write_text("0")
        counter = WaitCounter(Attribute(path))
        counter.read()
        counter.follow(50e9, 8, sending)
        path.write_text(str(raw))
        counter.read()
        assert not counter.busy(time.monotonic() + 11)
        return counter.busy(time.monotonic())

    assert [busy_after(0), busy_after(500), busy_after(RANGE - 1, sending=True)] == [False] * 3
    assert [busy_after(10**8), busy_after(0, sending=True)] == [True] * 2
