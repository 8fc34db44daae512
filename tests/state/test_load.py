import pytest
from hypothesis import given
from hypothesis import strategies as st

from netmon.state.load import load_of, time_shares
from netmon.state.rates import Interval

INTERVALS = st.builds(
    Interval,
    end=st.just(0.0),
    seconds=st.floats(0.1, 30),
    capacity_bytes_per_s=st.sampled_from([50e9, 50e9, 25e9, None]),
    tx_bytes=st.integers(0, 10**12) | st.none(),
    wait_bytes=st.floats(0, 1e12) | st.none(),
    wait_state=st.sampled_from(["known", "known", "at_least"]),
)


@given(st.lists(INTERVALS, max_size=3))
def test_the_quick_shares_are_those_of_the_load(intervals):
    load = load_of(intervals)
    expected = (load.utilization_ratio, load.wait_ratio if load.wait_exact else None) if load else (None, None)
    assert time_shares(intervals) == pytest.approx(expected)
