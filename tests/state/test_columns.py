"""The port columns must give what the scalar arithmetic in `rates` gives, one port at a time."""

import random
from collections import Counter
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from netmon.model.counters import COUNTERS, JUDGED_COUNTERS, PAUSED, names_of
from netmon.model.report import HostPort
from netmon.model.thresholds import Thresholds
from netmon.state import events, meter
from netmon.state.port_columns import TOTALS
from netmon.state.port_table import PortTable, Stamps
from netmon.state.ports import PortState
from netmon.state.rates import TICK_DOUBT, PortMeter, is_saturated
from netmon.state.readings import Batch, pack
from netmon.state.window import Slot

LIMITS = Thresholds()
WAIT_STATES = {"unknown": meter.UNKNOWN, "known": meter.KNOWN, "at_least": meter.AT_LEAST, "saturated": meter.SATURATED}
NAMES = [
    *("tx_bytes", "port_xmit_data_64", "port_xmit_data", "rx_bytes", "port_rcv_data", *names_of("wait")),
    *("symbol_error", "link_downed", "local_link_integrity_errors", "packet_seq_err", "port_xmit_discards"),
    *("rp_cnp_handled", "np_ecn_marked_roce_packets", PAUSED, "tx_pause_duration_us", "port_xmit_packets"),
]


class RandomPort:
    """Counters that mostly rise as a real port's do, and now and then do all the other things that they can."""

    def __init__(self, rng):
        self.rng, self.boot, self.gaps, self.rate_gbps = rng, 1, 0, 400
        self.counts = {name: 0 for name in NAMES if rng.random() < 0.6}
        self.bits = {name: rng.choice([8, 32, 32, 64]) for name in self.counts if rng.random() < 0.2}
        self.fields = {"link_layer": rng.choice(["InfiniBand"] * 3 + ["Ethernet"]), "speed": rng.choice([None, "QDR"])}
        self.fields |= {"wait_tick_bytes": rng.choice([8.0, 8.0, 1.0, 64.0]), "read_offset_seconds": rng.choice([0, 2])}

    def read(self, seconds):
        rng = self.rng
        if rng.random() < 0.1:
            self.rate_gbps = rng.choice([400, 400, 200, 10, 0, None])
        self.gaps += rng.random() < 0.1
        self.boot += rng.random() < 0.03
        self.counts = {name: self._next(name, count, seconds) for name, count in self.counts.items()}
        counters = {name: count for name, count in self.counts.items() if rng.random() < 0.9}
        own = {"rate_gbps": self.rate_gbps, "wait_gaps": self.gaps}
        return HostPort(device="mlx5_0", port=1, counters=counters, counter_bits=self.bits, **own, **self.fields)

    def _next(self, name, count, seconds):
        rng, counter = self.rng, COUNTERS[name]
        full = 2 ** self.bits.get(name, counter.bits) - 1
        if rng.random() < 0.12:
            return min(
                rng.choice([0, count // 2, full, full - 9, full + 9, 2**32 - 1, rng.randint(0, full)]), 2**64 - 1
            )
        line_bytes = (self.rate_gbps or 400) / 8 * 1e9 * max(seconds, 0)
        usual = {"tx": line_bytes, "rx": line_bytes, "wait": line_bytes / 8, "pushback": 1e6 * max(seconds, 0)}
        share = rng.choice([0, 0, 0.001, 0.01, 0.3, 0.6, 0.99, 1.1, 3, 6]) * rng.uniform(0.99, 1)
        count += int(share * usual.get(counter.meaning, 20) / (counter.unit_bytes or 1))
        return min(count, full) if rng.random() < 0.4 else count & full


class Oracle:
    """One port, kept in plain objects."""

    def __init__(self):
        self.boot, self.totals, self.faults = None, Counter(), []

    def advance(self, port, clock, boot):
        """Returns the new interval, if there is one."""
        is_first = boot != self.boot
        if is_first:
            self.boot, self.meter, self.window, self.stuck = boot, PortMeter(), [], {}
        scale, interval = self.meter.tick_scale, self.meter.advance(port, clock)
        if interval or is_first:
            self.stuck |= {name: is_saturated(port, name) for name in JUDGED_COUNTERS if name in port.counters}
        if interval is None:
            return None
        for earlier in self.window if scale != self.meter.tick_scale else ():
            if earlier.wait_ticks is not None:
                earlier.wait_bytes = earlier.wait_ticks * port.wait_tick_bytes / TICK_DOUBT
        self.window += [interval] if interval.seconds <= 150 else []
        self.window = [own for own in self.window if own.end > clock - LIMITS.load_window_seconds]
        self.totals.update(tx=interval.tx_bytes or 0, rx=interval.rx_bytes or 0, wait=interval.wait_ticks or 0)
        for name, count in (interval.events or {}).items():
            self.totals[COUNTERS[name].signal or COUNTERS[name].meaning] += count
        faults = {name: count for name, count in (interval.events or {}).items() if name in JUDGED_COUNTERS}
        faults = {"link_downed": faults["link_downed"]} if "link_downed" in faults else faults
        self.faults += [faults] if faults else []
        return interval

    def sums(self):
        sums = Counter()
        for interval in self.window:
            sums["seconds"] += interval.seconds
            sums["wraps"] += interval.wait_state == "at_least"
            for name, count in (interval.events or {}).items():
                sums[COUNTERS[name].signal] += count
            if interval.tx_bytes is not None and (capacity := interval.capacity_bytes_per_s):
                sums["measured_seconds"] += interval.seconds
                sums["sending_seconds"] += interval.tx_bytes / capacity
                sums["receiving_seconds"] += (interval.rx_bytes or 0) / capacity
                sums["waiting_seconds"] += (interval.wait_bytes or 0) / capacity
                sums["inexact_seconds"] += interval.seconds * (interval.wait_state != "known")
                sums["wrapped_seconds"] += interval.seconds * (interval.wait_state == "at_least")
        return [sums[name] for name in SUMMED]


SUMMED = [name for name in Slot._fields if name != "raw_waiting_seconds"]


def advance(table, rows, ports, clocks, boots=1):
    """Sends the ports as two reports, since a batch is usually made of several."""
    clocks, half = np.zeros(len(rows)) + clocks, len(ports) // 2
    stamps = Stamps(clocks, np.zeros(len(rows), np.int64) + boots, clocks, clocks + 3600)
    return table.advance(np.array(rows), Batch.join([pack(ports[:half]), pack(ports[half:])]), stamps)


# Only the columns keep past events, and so can take one back.
@mock.patch.multiple(events, _LEAST_LEAP=2**64, _LEAST_LOSS_LEAP=2**64)
@settings(max_examples=12)
@given(st.integers(0, 2**32))
def test_the_columns_give_what_the_scalar_arithmetic_gives(seed):
    rng, table = random.Random(seed), PortTable(Thresholds(flap_window_seconds=1e6))
    ports = {row: (RandomPort(rng), Oracle()) for row in table.add_rows(16, owner=1)}
    clock = 1000.0
    for _ in range(16):
        # A step of 0 or less makes a repeated or late reading. test_window.py has the steps that share a slot.
        seconds = rng.choice([5, 5, 5, 5, 5, 10, 30, 30, 200, 0, -5])
        clock += seconds
        rows = rng.choice([list(ports), rng.sample(list(ports), rng.randint(1, len(ports)))])
        readings = [ports[row][0].read(seconds) for row in rows]
        totals_before = table.columns.totals.copy()
        advance(table, rows, readings, clock, [ports[row][0].boot for row in rows])

        columns = table.columns
        assert (columns.totals >= totals_before).all()
        for row, reading in zip(rows, readings, strict=True):
            (source, oracle), port = ports[row], PortState(columns, row)
            if interval := oracle.advance(reading, clock + reading.read_offset_seconds, source.boot):
                assert columns.wait_state[row] == WAIT_STATES[interval.wait_state]
            assert port.tick_is_in_doubt == (oracle.meter.tick_scale == 1)
            assert port.stuck_counters == [name for name in JUDGED_COUNTERS if oracle.stuck.get(name)]
            assert [event.counts for event in port.events] == oracle.faults
            totals = [float(oracle.totals[name]) for name in TOTALS]
            assert columns.totals[:, row].tolist() == pytest.approx(totals, rel=1e-12)
            assert [getattr(port.sums, name) for name in SUMMED] == pytest.approx(oracle.sums(), rel=1e-9)


@settings(max_examples=8)
@given(st.integers(0, 2**32))
def test_neighbouring_rows_end_up_as_scattered_ones_do(seed):
    """The first are reached through views, which a write may change under a value that is still needed."""
    rng, tables = random.Random(seed), [PortTable(LIMITS), PortTable(LIMITS)]
    rows, _ = (table.add_rows(12, owner=1) for table in tables)
    ports, clock = [RandomPort(rng) for _ in rows], 1000.0
    for _ in range(14):
        clock += (seconds := rng.choice([1, 5, 5, 5, 30, 200]))
        readings = [replace(port.read(seconds), state=rng.choice(["ACTIVE"] * 3 + ["DOWN"])) for port in ports]
        boots = [port.boot for port in ports]
        forward = advance(tables[0], rows, readings, clock, boots)
        backward = advance(tables[1], rows[::-1], readings[::-1], clock, boots[::-1])
        for ours, theirs in zip(forward, backward, strict=True):
            np.testing.assert_array_equal(ours, np.flip(theirs, -1) if np.ndim(theirs) else theirs)
        np.testing.assert_equal(*(vars(table.columns) for table in tables))


@settings(max_examples=20)
@given(st.integers(0, 2**63), st.lists(st.integers(0, 10**10), min_size=1, max_size=8))
def test_the_totals_are_the_bytes_sent(start, words):
    table = PortTable(LIMITS)
    rows = table.add_rows(1, owner=1)
    for second in range(len(words) + 1):
        counters = {"port_xmit_data": start + sum(words[:second])}
        advance(table, rows, [HostPort(device="d", port=1, rate_gbps=400, counters=counters)], second)
    assert table.columns.totals[TOTALS["tx"], rows[0]] == 4 * sum(words)


@pytest.mark.parametrize("bits", [{}, {"symbol_error": 64}])
def test_ports_with_the_same_counters_join_as_they_do_beside_an_odd_one(bits):
    names = ("port_xmit_wait", "port_xmit_packets", "symbol_error", "port_xmit_data")
    counters = [{name: 10 * port + place for place, name in enumerate(names)} for port in range(3)]
    ports = [HostPort(device="d", port=1, counters=own, counter_bits=bits) for own in ({}, *counters, {})]
    odd = HostPort(device="d", port=1, counters={"symbol_error": 1})
    for some in (ports, ports[1:-1]):
        alike, mixed = Batch.join([pack(some)]), Batch.join([pack(some), pack([odd])])
        assert alike.counters.tolist() == mixed.counters.tolist()
        for name in ("is_read", "counts", "full"):
            assert getattr(alike, name).tolist() == getattr(mixed, name)[:, :-1].tolist()


def test_a_reused_row_keeps_nothing_of_its_last_port():
    table, counters = PortTable(LIMITS), ("port_xmit_data", "port_xmit_wait_64", "symbol_error")
    rows = table.add_rows(1, owner=1)
    for second in (0, 5):
        port = HostPort(device="d", port=1, rate_gbps=400, counters=dict.fromkeys(counters, second * 1000))
        advance(table, rows, [port], second)
    assert PortState(table.columns, rows[0]).events
    table.remove_rows(rows)
    assert table.add_rows(1, owner=2) == rows
    advance(table, rows, [HostPort(device="d", port=1, rate_gbps=200, counters=dict.fromkeys(counters, 9000))], 10)
    port = PortState(table.columns, rows[0])
    assert (port.events, port.load, port.best_gbps, table.columns.totals.any()) == ((), None, 200, False)
