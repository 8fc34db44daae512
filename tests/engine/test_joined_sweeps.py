"""A large collector applies several parts of a sweep at once. That must give what applying them one by one gives."""

import numpy as np
from msgspec.structs import replace

from netmon.engine.engine import Engine
from netmon.formats.topology import parse_topology
from netmon.model.thresholds import Thresholds
from netmon.sim import Cluster
from tests.fleet import START


def play(sweeps_may_wait):
    """Sends a backlog of sweeps, each in parts that end in the middle of a switch."""
    cluster, engine = Cluster(), Engine(Thresholds(), START)
    engine.set_topology(parse_topology(cluster.topology_text()))
    engine.intake.sweeps_may_wait = sweeps_may_wait
    cluster.plant("route_imbalance")
    cluster.start_job(cluster.nodes[:4])
    for second in range(1, 9):
        *_, sweep = cluster.advance(1, START + second)
        guids = [port.guid for port in sweep.switch_ports]
        starts = sorted({3, *map(guids.index, guids)})
        for number, (start, stop) in enumerate(zip(starts, [*starts[1:], None], strict=True)):
            late = {"time": sweep.time + number / 100, "monotonic_seconds": second + number / 100}
            engine.ingest(replace(sweep, switch_ports=sweep.switch_ports[start:stop], **late), START + 9)
    engine.assess(START + 9)
    return engine


def test_joined_parts_leave_the_same_state_in_fewer_steps():
    apart, joined = play(False), play(True)
    assert joined.revision < apart.revision / 2
    assert (joined.findings, joined.state.sweepers) == (apart.findings, apart.state.sweepers)
    own, other = (dict(vars(engine.state.switches.columns)) for engine in (joined, apart))
    np.testing.assert_allclose(own.pop("due_seconds"), other.pop("due_seconds"))
    np.testing.assert_equal(own, other)
    assert repr(joined.state.switches.by_guid) == repr(apart.state.switches.by_guid)
