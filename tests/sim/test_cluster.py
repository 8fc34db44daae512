import msgspec
import pytest

from netmon.model.report import Report
from netmon.sim import KINDS, Cluster

FOUR = ["gpu01", "gpu02", "gpu03", "gpu04"]


def test_the_job_is_healthy_on_two_nodes_and_collapses_on_four():
    cluster = Cluster()
    healthy = cluster.wire_gbytes_per_s(FOUR)
    assert cluster.plant("route_imbalance").links == {("leaf0/33", "spine0/1")}
    cluster.start_job(FOUR[:2])
    assert cluster.wire_gbytes_per_s() == healthy
    cluster.start_job(FOUR)
    assert cluster.wire_gbytes_per_s() < 0.35 * healthy
    cluster.lift("route_imbalance")
    assert cluster.wire_gbytes_per_s() == healthy


@pytest.mark.parametrize("kind", KINDS)
def test_every_fault_spares_two_nodes_and_shows_on_four(kind):
    cluster = Cluster(oversubscribed=kind == "oversubscription")
    healthy = cluster.wire_gbytes_per_s(FOUR[:2])
    cluster.start_job(FOUR)
    cause = cluster.plant(kind)
    assert cluster.wire_gbytes_per_s(FOUR[:2]) == healthy
    for step in range(15):
        reports = cluster.advance(1, now=1000.0 + step)
    ports = reports[-1].switch_ports
    evidence = {
        "link_errors": sum(port.counters["symbol_error"] > 100 for port in ports) == 1,
        "link_flapping": sum(port.counters["link_downed"] == 3 for port in ports) == 2,
        "link_down": sum(port.state == "DOWN" and port.port != 64 for port in ports) == 2,
    }
    assert evidence.get(kind, cluster.wire_gbytes_per_s() < 0.7 * healthy)
    assert cause.kind == kind


def test_counters_move_only_while_a_job_runs():
    cluster = Cluster()
    cluster.start_job(FOUR[:2])
    busy = msgspec.json.decode(msgspec.json.encode(cluster.advance(10, now=50.0)), type=list[Report])
    assert {(report.time, report.simulated) for report in busy} == {(50.0, True)}
    assert busy[0].jobs and not busy[2].jobs
    sent_gbytes = busy[0].ports[0].counters["port_xmit_data"] * 4 / 1e9
    assert sent_gbytes == pytest.approx(cluster.wire_gbytes_per_s() * 10 * 0.6, rel=0.05)
    assert busy[0].gpus[7].nvlinks.tx_bytes[17] > 0 == busy[2].gpus[0].nvlinks.tx_bytes[0]
    cluster.stop_job()
    idle = cluster.advance(10, now=60.0)
    assert idle[0].ports[0].counters["port_xmit_data"] == pytest.approx(sent_gbytes * 1e9 / 4, abs=2)


def test_pairs_are_slow_only_on_the_rails_that_collide():
    cluster = Cluster()
    cluster.plant("route_imbalance")
    crossing, elsewhere = cluster.pair_gbytes_per_s([("gpu03", "gpu01"), ("gpu05", "gpu08")])
    assert crossing == pytest.approx([50 / 3] * 3 + [48.5] * 5, rel=0.02)
    assert elsewhere == pytest.approx([48.5] * 8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c: c.plant("gremlins"), "route_imbalance"),
        (lambda c: c.plant("oversubscription"), "oversubscribed=True"),
        (lambda c: c.start_job(["gpu01"]), "two or more"),
        (lambda c: c.start_job(["gpu01", "gpu99"]), "gpu99"),
        (lambda c: c.wire_gbytes_per_s(), "no job"),
        (lambda c: c.advance(0, now=1.0), "cannot advance"),
    ],
)
def test_misuse_is_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call(Cluster())
