"""Screening saves work and nothing else: the findings are those that judging every node and port would give."""

import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from netmon.engine.engine import Engine
from netmon.engine.tracing import trace, trace_snapshot
from netmon.formats.routes import parse_routes
from netmon.formats.topology import parse_topology
from netmon.model.thresholds import Thresholds
from netmon.rules.registry import rules
from netmon.sim import scenario
from netmon.state.snapshot import snapshot_of
from tests.engine.wiring import DOWN, UP, Rails
from tests.fleet import Fleet, Node, gpu

SHORT = {"error_window_seconds": 30, "flap_window_seconds": 40, "flaps": 2, "clear_seconds": 10}


def everything(_, rows):
    return np.ones(len(rows), bool)


def with_and_without_screens(play):
    """`play` yields an engine after each assessment. Returns its findings at each, in both runs."""

    def run():
        return [[(f.id, f.kind, f.severity, f.summary, f.affected) for f in engine.findings] for engine in play()]

    screened = run()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rules(), "host_screens", [everything])
        patch.setattr(rules(), "switch_screens", [everything])
        patch.setattr("netmon.engine.engine.fabrics_that_wait", lambda state, _: list(state.fabrics.values()))
        return screened, run()


def disturb(rng, fabric):
    """Breaks or repairs one thing."""
    sender = rng.choice(fabric.nodes)
    place = rng.randrange(len(sender.ports))
    port, load, host = sender.ports[place], sender.load[place], rng.choice(fabric.hosts)
    errors = {"crc": [0, int(fabric.now % 1000) * 50]}
    rng.choice(
        [
            lambda: port.update(DOWN),
            lambda: port.update(UP),
            lambda: port.update(UP, rate_gbps=200),
            lambda: port["counters"].update(symbol_error=rng.choice([0, 65535])),
            lambda: port.update(counter_bits=rng.choice([{}, {"port_xmit_wait_64": 1}])),
            lambda: load.update(events=rng.choice([{"symbol_error": 3}, {"symbol_error": 500}, {"link_downed": 1}])),
            lambda: load.update(send=0.9),
            lambda: load.update(send=0.3, wait=0.6),
            lambda: host.load[0].update(send=0.9),
            lambda: sender.set_load(),
            lambda: setattr(host, "boot_id", f"boot-{fabric.now}"),
            lambda: host.extra.update(gpus=[gpu(0, [1, rng.randrange(2)]), gpu(1, [1, 1], busy=rng.random() < 0.5)]),
            lambda: host.extra.update(gpus=[gpu(n, nvlinks={"states": [1, 1], "errors": errors}) for n in (0, 1)]),
        ]
    )()


@settings(max_examples=3)
@given(st.integers(0, 2**32))
def test_on_random_faults(seed):
    def play():
        rng, fabric = random.Random(seed), Rails(agents=2, **SHORT)
        for _ in range(30):
            disturb(rng, fabric)
            fabric.run(5)
            yield fabric.engine

    screened, whole = with_and_without_screens(play)
    assert screened == whole
    assert any(whole)


def test_on_one_busy_rail_of_a_node_with_no_other_news():
    def play():
        fleet = Fleet(node := Node())
        node.load[0] = {"send": 0.9}
        for _ in range(6):
            fleet.run(5)
            yield fleet.engine

    screened, whole = with_and_without_screens(play)
    assert screened == whole
    assert any(whole)


def play_scenario(recording):
    engine, due = Engine(Thresholds(), recording.reports[0].time), 0.0
    engine.set_topology(parse_topology(recording.topology_text))
    engine.add_routes(parse_routes(recording.routes_text))
    for report in recording.reports:
        engine.ingest(report, report.time)
        if report.time >= due or report is recording.reports[-1]:
            engine.assess(report.time)
            due = report.time + 10
            yield engine


@pytest.mark.parametrize("seed", [27, *(pytest.param(seed, marks=pytest.mark.lab) for seed in range(11))])
def test_on_simulated_scenarios(seed):
    recording = scenario(seed)
    screened, whole = with_and_without_screens(lambda: play_scenario(recording))
    assert screened == whole

    *_, engine = play_scenario(recording)
    state, now = engine.state, recording.reports[-1].time
    snapshot = snapshot_of(state, [state.default], with_routes=True)
    assert trace_snapshot(snapshot, "default", now) == trace(state, state.default, now)
