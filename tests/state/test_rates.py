import pytest
from hypothesis import given
from hypothesis import strategies as st

from netmon.base.units import data_bytes_per_s, gbytes_text
from netmon.model.counters import COUNTERS
from netmon.model.report import HostPort
from netmon.state.rates import PortMeter

FULL_32 = 2**32 - 1


def between(*readings, seconds=1.0, **fields):
    """The interval that ends with the last reading."""
    meter, fields = PortMeter(), {"rate_gbps": 400, **fields}
    intervals = [
        meter.advance(HostPort(device="mlx5_0", port=1, counters=counters, **fields), index * seconds)
        for index, counters in enumerate(readings)
    ]
    return intervals[-1]


def test_data_counters_are_words_and_vendor_counters_are_bytes():
    assert between({"port_xmit_data": 10}, {"port_xmit_data": 35}).tx_bytes == 100
    assert between({"tx_bytes": 10}, {"tx_bytes": 35}).tx_bytes == 25


def test_the_extended_counter_is_used_before_a_stuck_narrow_one():
    first = {"port_xmit_data": FULL_32, "port_xmit_data_64": 2**40, "port_xmit_wait": FULL_32, "port_xmit_wait_64": 7}
    interval = between(first, first | {"port_xmit_data_64": 2**40 + 5, "port_xmit_wait_64": 10})
    assert (interval.tx_bytes, interval.wait_state, interval.wait_bytes) == (20, "known", 24)


@pytest.mark.parametrize(
    ("before", "after", "state", "ticks"),
    [
        (100, 100, "known", 0),
        (FULL_32, FULL_32, "saturated", None),
        (FULL_32 - 50, FULL_32, "saturated", 50),
        (FULL_32 - 50, 70, "at_least", 70),
        (FULL_32, 70, "at_least", 70),
    ],
)
def test_the_narrow_wait_counter_is_never_taken_for_calm(before, after, state, ticks):
    interval = between({"port_xmit_wait": before}, {"port_xmit_wait": after})
    assert (interval.wait_state, interval.wait_ticks) == (state, ticks)


def test_a_narrow_wait_counter_read_every_30_s_is_only_a_lower_bound():
    assert between({"port_xmit_wait": 0}, {"port_xmit_wait": 2**31}, seconds=30).wait_state == "at_least"


def test_a_gap_in_the_agents_unwrapped_sum_makes_it_a_lower_bound():
    meter = PortMeter()
    readings = [
        HostPort(device="d", port=1, counters={"port_xmit_wait_unwrapped": n}, wait_gaps=n // 2) for n in range(4)
    ]
    intervals = [meter.advance(port, n) for n, port in enumerate(readings)]
    assert [interval.wait_state for interval in intervals[1:]] == ["known", "at_least", "known"]


@pytest.mark.parametrize(("before", "after"), [(10**12, 5), (FULL_32, FULL_32), (0, 10**15), (5, 10**400)])
def test_a_reset_stuck_or_impossible_data_counter_is_unknown(before, after):
    assert between({"port_xmit_data": before}, {"port_xmit_data": after}).tx_bytes is None


def test_a_data_counter_that_wraps_gives_the_true_rate():
    assert between({"port_xmit_data": 2**64 - 11}, {"port_xmit_data": 14}).tx_bytes == 100


def test_a_counter_left_out_of_a_reading_is_unknown_then_and_loses_nothing():
    first, last = {"port_xmit_data": 0, "symbol_error": 3}, {"port_xmit_data": 50, "symbol_error": 8}
    assert between(first, {}).tx_bytes is None
    interval = between(first, {}, last)
    assert (interval.tx_bytes, interval.events) == (100, {"symbol_error": 5})  # 200 bytes over two intervals


def test_event_counters_that_wrap_and_that_are_cleared():
    assert between({"packet_seq_err": FULL_32 - 1}, {"packet_seq_err": 3}).events == {"packet_seq_err": 5}
    assert between({"symbol_error": 65000}, {"symbol_error": 3}).events == {"symbol_error": 3}
    assert between({"symbol_error": 65000}, {"symbol_error": 0}).events is None


def test_a_tick_that_would_make_more_wait_than_there_was_time_is_corrected():
    readings = [{"port_xmit_data": n * 6_250_000_000, "port_xmit_wait_64": n * 10**10} for n in range(4)]
    assert between(*readings).wait_bytes == 10**10  # a byte a tick, not 8


def test_roce_waits_while_it_is_paused_and_its_wait_counter_says_nothing():
    assert between({"port_xmit_wait": 0}, {"port_xmit_wait": 0}, link_layer="Ethernet").wait_state == "unknown"
    paused = between({"rx_pause_duration_us": 0}, {"rx_pause_duration_us": 250_000}, link_layer="Ethernet")
    assert paused.wait_bytes == 12.5e9


@given(st.lists(st.dictionaries(st.sampled_from(sorted(COUNTERS)), st.integers(0, 2**70)), min_size=2, max_size=6))
def test_no_readings_give_a_negative_or_impossible_figure(readings):
    interval = between(*readings)
    assert 0 <= (interval.tx_bytes or 0) <= 5 * 50e9
    assert 0 <= (interval.wait_bytes or 0) <= 50e9
    assert all(count > 0 for count in (interval.events or {}).values())


def test_line_coding_is_taken_off_old_speeds_but_not_off_roce():
    assert data_bytes_per_s(40, "QDR") == 4e9
    assert data_bytes_per_s(40, "QDR", "Ethernet") == 5e9
    assert [gbytes_text(rate) for rate in (0.0000123, 9.204, 20, 153.4)] == ["0.0000123", "9.2", "20", "153"]
