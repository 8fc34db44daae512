"""The quick way to decode a sweep must take and refuse exactly what the usual way does."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import asdict

from netmon.base.errors import InputError
from netmon.collector import sweep_decoding
from netmon.collector.bodies import decode
from netmon.model.report import Report
from netmon.state.readings import Batch, pack_sweep

COUNTERS = {"port_xmit_data": 2**64 - 1, "symbol_error": 3, "port_xmit_packets": 5}
PORT = {"guid": "0x1", "state": "ACTIVE", "rate_gbps": 400, "counters": COUNTERS}
CHANGES = [
    *({"counters": own} for own in ({}, None, dict(reversed(COUNTERS.items())), {"symbol_error": 1})),
    *({"counters": COUNTERS | {name: 7}} for name in ("link_downed", "of no table")),
    *({"counters": COUNTERS | {"symbol_error": count}} for count in (-1, 2**64, 1.5, "1")),
    *({"counter_bits": own} for own in ({}, None, {"symbol_error": 64}, {"symbol_error": 65})),
    *({"gauges": own} for own in ({}, None, {"receive_power_dbm": -2})),
    *({"wait_gaps": count} for count in (1, 2**64)),
    *({"state": "DOWN"}, {"rate_gbps": 200}, {"guid": "0x2"}, {"guid": ""}),
    *({name: word} for name in ("state", "phys_state", "speed") for word in ("NDR", "LinkUp", "new", "", None)),
]


def body_of(ports):
    ports = [{"port": number} | port for number, port in enumerate(ports)]
    return json.dumps({"schema": 1, "node": "s", "boot_id": "b", "time": 1, "switch_ports": ports}).encode()


def usual_way(body):
    report = decode(body, Report)
    return report, pack_sweep(report.switch_ports)


def outcome(read, body):
    try:
        report, [part] = read(body)
    except InputError as error:
        return str(error)
    columns = {name: repr(column) for name, column in vars(Batch.join([part.readings])).items()}
    return type(report), report.node, report.switch_ports[0].guid, part.switches, columns


@settings(max_examples=60)
@given(
    st.lists(
        st.sampled_from([PORT, {"guid": "0x1"}]) | st.sampled_from(CHANGES).map(PORT.__or__), min_size=1, max_size=4
    )
)
def test_both_ways_give_the_same_ports_or_the_same_refusal(ports):
    assert outcome(sweep_decoding.read_report, body_of(ports)) == outcome(usual_way, body_of(ports))


@pytest.mark.parametrize("change", CHANGES)
def test_one_odd_port_is_taken_or_refused_alike_wherever_it_stands(change):
    for ports in ([PORT | change, PORT], [PORT, PORT | change]):
        assert outcome(sweep_decoding.read_report, body_of(ports)) == outcome(usual_way, body_of(ports))


@pytest.mark.parametrize("others", [[], [{"guid": "0x1", "state": "DOWN"}]])
def test_a_usual_sweep_takes_the_quick_way(others):
    last = sweep_decoding._decode(body_of([*others, PORT, *others, PORT])).switch_ports[-1]
    assert asdict(last.counters) == COUNTERS
