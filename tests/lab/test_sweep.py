"""`netmon-agent sweep` through the real libibumad, against real ibsim and OpenSM."""

import re
import signal
import time

import pytest

from netmon.client import Client
from netmon.formats.port_counters import ERROR_NAMES, parse_counters
from netmon.formats.routes import parse_routes
from netmon.formats.topology import parse_topology
from netmon.model.health import Health
from netmon.topology.graph import End
from tests.agent.switches.recorder import recording
from tests.lab.ibsim import Lab, fat_tree, need_ibsim
from tests.lab.processes import Processes, wait_for
from tests.needs import AGENT


@pytest.fixture
def lab(tmp_path):
    need_ibsim()
    with Lab(tmp_path, fat_tree(leaves=4, spines=2, hosts_per_leaf=4, spare_ports=1)) as lab:
        yield lab


@pytest.fixture
def collector():
    with recording() as recorder:
        yield recorder


def sweep(lab, collector, *options):
    lab.output(AGENT, "sweep", "--collector", collector.url, *options)
    return collector.ports


def cabling(topology):
    return (
        {(s.guid, s.name, s.lid, s.tier) for s in topology.switches.values()},
        {(a.guid, a.node, a.device, a.lid, a.kind) for a in topology.adapters.values()},
        {(frozenset((c.a, c.b)), c.lanes, c.speed) for c in topology.cables},
    )


def test_the_sweep_and_every_layout_of_the_real_tools_show_the_same_fabric(lab, collector):
    ports = sweep(lab, collector)
    found = collector.topology
    assert (len(found.switches), len(found.hosts), found.cable_count) == (6, 16, 24)
    for command in ("ibnetdiscover", "ibnetdiscover -p", "ibnetdiscover -g -f", "iblinkinfo", "iblinkinfo -l -p"):
        printed = parse_topology(lab.output(*command.split()))
        assert (cabling(printed), printed.gaps) == (cabling(found), []), command
    for command in ("dump_fts", "dump_fts -n", "dump_fts -a"):
        assert parse_routes(lab.output(*command.split())).tables == collector.routes.tables, command

    source, target = (next(a for a in found.hosts if a.node == name) for name in ("node1", "node14"))
    hops = re.findall(r"^\[(\d+)\] ->", lab.output("ibtracert", source.lid, target.lid), re.MULTILINE)
    assert [end.port for end in collector.routes.trace(found, source.guid, target.guid)] == list(map(int, hops))

    assert len(ports) == 4 * 7 + 2 * 5
    uplink, spare = ports[lab.end("leaf0", 5)], ports[lab.end("leaf0", 7)]
    assert (uplink.state, uplink.phys_state, uplink.rate_gbps, uplink.speed) == ("ACTIVE", "LinkUp", 200, "HDR")
    assert (spare.state, spare.phys_state, spare.rate_gbps, spare.counters) == ("DOWN", "Polling", None, {})
    assert not any(report.ports or report.unread for report in collector.reports)


def test_injected_counters_arrive_on_the_right_link_and_are_not_cleared(lab, collector):
    errors = {name: 14 - place for place, name in enumerate(ERROR_NAMES)}
    lab.set_counters("leaf3", 5, {f"PortCounters.{name}": count for name, count in errors.items()})
    lab.set_counters("leaf3", 5, {"PortCounters.PortXmitWait": 123456, "PortCountersExtended.PortXmitData": 2**40})
    ports, end = sweep(lab, collector), lab.end("leaf3", 5)

    assert collector.topology.link(end).label == "leaf3/5 -> spine0/4"
    assert [end] == [at for at, port in ports.items() if port.counters.get("symbol_error")]
    counters = ports[end].counters
    assert counters["port_xmit_wait"] == 123456
    assert 0 <= counters["port_xmit_data"] - 2**40 < 10**6  # the queries are traffic too
    assert "port_xmit_wait_64" not in counters
    [printed] = parse_counters(lab.output("perfquery", lab.switch("leaf3").lid, 5))
    [listed] = [p for p in parse_counters(lab.run("ibqueryerrors").stdout) if End(p.guid, p.port) == end]
    for name, ours in ERROR_NAMES.items():
        assert counters[ours] == printed.counters[ours] == listed.counters[ours] == errors[name], name


def test_a_narrowed_link_shows_at_both_ends(lab, collector):
    lab.narrow("leaf1", 6)
    narrow = {end: (port.lanes, port.rate_gbps) for end, port in sweep(lab, collector).items() if port.lanes == 1}
    assert narrow == {lab.end("leaf1", 6): (1, 50), lab.end("spine1", 2): (1, 50)}
    assert collector.topology.oversubscription(lab.switch("leaf1").guid) == 800 / 250


def test_a_running_sweep_follows_a_pulled_cable_and_a_collector_that_lost_everything(lab, collector):
    process = lab.start("sweep.log", AGENT, "sweep", "--collector", collector.url, "--interval", "0.1")
    wait_for(lambda: len(collector.reports) >= 3, "three sweeps")
    assert len(collector.bodies["topology"]) == 1
    assert len({report.time for report in collector.reports[:3]}) == 3
    near, far = lab.end("leaf2", 5), lab.end("spine0", 3)
    assert near.port in collector.routes.tables[near.guid]

    lab.unlink("leaf2", 5)
    wait_for(lambda: collector.ports[near].state == collector.ports[far].state == "DOWN", "both ends to be down")
    wait_for(lambda: collector.topology.cable_count == 23, "the new topology")
    wait_for(lambda: near.port not in collector.routes.tables[near.guid], "the new routes")

    collector.refuse = True
    wait_for(lambda: "answered 500" in (lab.directory / "sweep.log").read_text(), "the sweep to notice")
    collector.forget()
    collector.refuse = False
    wait_for(lambda: collector.bodies["topology"] and len(collector.routes) == 6, "everything to be sent again")

    process.terminate()
    assert process.wait(30) == 0


def test_what_does_not_answer_is_named_and_the_rest_is_kept(lab, collector):
    lab.command('Error "node15"[1] 100')
    ports = sweep(lab, collector)
    assert [unread.subject for report in collector.reports for unread in report.unread] == ["leaf3/4"]
    assert len(collector.topology.hosts) == 15
    assert ports[lab.end("leaf3", 4)].state == "ACTIVE"


def test_adapters_are_read_over_the_fabric(lab, collector):
    lab.set_counters("node9", 1, {"PortCounters.SymbolErrorCounter": 77})
    sweep(lab, collector)
    errors = {
        collector.topology.adapters[guid].node: own.counters["symbol_error"] for guid, own in collector.adapters.items()
    }
    assert errors == {f"node{n}": 77 * (n == 9) for n in range(16)}


def test_a_killed_master_is_a_warning_and_its_standby_takes_over(lab, tmp_path):
    standby = lab.start_opensm("standby", "node9", "updn", priority=1, more_settings="scatter_ports 7\n")
    wait_for(lambda: "STANDBY" in (tmp_path / "standby.out").read_text(), "a standby")
    (tmp_path / "quick.toml").write_text("[thresholds]\nstate_seconds = 1\nstale_seconds = 3\nclear_seconds = 1\n")
    with Processes(tmp_path) as processes:
        url = processes.collector("--config", tmp_path / "quick.toml").url
        with Client(url, "reader") as client:

            def health():
                return client.call("GET", "/health/fabric", Health, also_ok=(503,))

            def says(words, status):
                now = health()
                return now.status == status and any(words in finding.summary for finding in now.findings)

            lab.start("sweep.log", AGENT, "sweep", "--collector", url, "--interval", "0.2", "--query-timeout", "0.05")
            wait_for(lambda: health().coverage.adapter_ports == 16, "a sweep")
            wait_for(lambda: (now := health()).status == "healthy" and not now.findings, "a master and a standby")
            standby.send_signal(signal.SIGSTOP)  # So the time without a master is as long as the test needs.
            lab.master.kill()
            wait_for(lambda: says("No subnet manager answers as master", "degraded"), "the warning")
            standby.send_signal(signal.SIGCONT)
            wait_for(lambda: says("on node9 took over as master from the one on node0", "healthy"), "the failover")
            assert says("on node9 has no standby", "healthy")
            wait_for(lambda: says("of the routes that the sweep compared", "healthy"), "the new routes")


def test_the_rate_limit_holds(lab, collector):
    started = time.monotonic()
    up = [port for port in sweep(lab, collector, "--max-rate", "100").values() if port.counters]
    assert len(up) == 32
    assert time.monotonic() - started > 5 * len(up) / 100  # discovery and counters take more than 5 queries a port
