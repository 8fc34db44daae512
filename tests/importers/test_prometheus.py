"""What the importer makes of the series that ordinary sites have."""

from itertools import pairwise

import msgspec
import pytest

from netmon.base.errors import InputError
from netmon.engine.engine import Engine
from netmon.engine.health import health_of
from netmon.engine.replay import Player
from netmon.engine.retell import retell
from netmon.formats.topology import parse_topology
from netmon.importers.prometheus.host_names import HostNames
from netmon.importers.prometheus.importer import matchers
from netmon.importers.prometheus.samples import Series
from netmon.importers.prometheus.server import ServerError
from netmon.model.report import Report
from netmon.model.thresholds import Thresholds
from netmon.state.recorded import Placed
from tests.agent.fake_sysfs import read_once
from tests.fleet import START, Fleet, Node, kinds
from tests.importers.exported import Stored, imported
from tests.needs import sample

LEAF, SPINE = "0x00000000000000a1", "0x00000000000000b1"
TOPOLOGY = f"""\
SW 1 1 {LEAF} 4x NDR - CA 3 1 0x00000000000000c1 ( 'leaf' - 'gpu01 mlx5_0' )
SW 1 2 {LEAF} 4x NDR - CA 4 1 0x00000000000000c2 ( 'leaf' - 'gpu02.example HCA-1' )
SW 1 9 {LEAF} 4x NDR - SW 2 7 {SPINE} ( 'leaf' - 'spine' )
SW 1 10 {LEAF} 4x NDR - SW 2 8 {SPINE} ( 'leaf' - 'spine' )
"""
ENDS = [(LEAF, 1), (LEAF, 2), (LEAF, 9), (LEAF, 10), (SPINE, 7), (SPINE, 8)]


def scrape_host(stored, times, name="gpu01", change=lambda seconds, port: None, **target):
    """A node with one port that sends 1 GB/s."""
    for seconds in times:
        counters = {"port_xmit_data": 250_000_000 * seconds + 1, "symbol_error": 7}
        port = {"device": "mlx5_0", "port": 1, "state": "ACTIVE", "rate_gbps": 400, "counters": counters}
        change(seconds, port)
        body = {"schema": 1, "node": name, "boot_id": "b", "time": START + seconds, "ports": [port]}
        stored.add_host(msgspec.convert(body, Report), **target)
    return stored


def scrape_switches(stored, times, ends=lambda seconds: ENDS, clock=lambda seconds: seconds, **target):
    topology = parse_topology(TOPOLOGY)
    for seconds in times:
        counters = {"port_xmit_data": 250_000_000 * clock(seconds) + 1, "port_xmit_wait_64": 5, "symbol_error": 0}
        ports = [
            {"guid": g, "port": n, "state": "ACTIVE", "rate_gbps": 400, "counters": counters} for g, n in ends(seconds)
        ]
        body = {"schema": 1, "node": "admin", "boot_id": "b", "time": START + seconds, "switch_ports": ports}
        stored.add_sweep(msgspec.convert(body, Report), topology, **target)
    return stored


def played(stored, **options):
    """Returns the health at the end, and the kinds of all the serious findings that there ever were."""
    importer, reports = imported(stored, **options)
    player = Player(engine := Engine(Thresholds(), reports[0].time), reports[0].time)
    for name, topology in importer.cabling.topologies.items():
        engine.set_topology(topology, name)
    for report in reports:
        engine.assess(report.time) if report.time > player.now else None  # as a collector does between two reports
        player.play(Placed(report.time, msgspec.json.decode(msgspec.json.encode(report), type=Report)))
    engine.assess(player.now)
    ever = {own.finding.kind for own in engine.ledger.changes if own.finding.is_serious}
    return health_of(engine, player.now), ever


def sent_bytes_per_s(reports):
    (t1, n1), (t2, n2) = ((r.time, (r.ports or r.switch_ports)[0]) for r in (reports[0], reports[-1]))
    seconds = t2 + n2.read_offset_seconds - t1 - n1.read_offset_seconds
    return round(4 * (n2.counters["port_xmit_data"] - n1.counters["port_xmit_data"]) / seconds, -3)


@pytest.mark.parametrize("pace_seconds", [15, 60, 120])
def test_a_slow_pace_is_not_stale_whatever_the_pieces(pace_seconds):
    times = range(0, 6 * pace_seconds, pace_seconds)
    stored = scrape_switches(scrape_host(Stored(), times), times)
    health, ever = played(stored, step_seconds=50)
    assert (health.status, ever) == ("healthy", set())
    hosts = [report for report in imported(stored, step_seconds=50)[1] if report.ports]
    assert ([report.time - START for report in hosts], hosts[-1].interval_seconds) == (list(times), pace_seconds)


def test_a_gap_is_stale_and_does_not_pass_for_the_pace():
    stored = scrape_host(scrape_host(Stored(), range(0, 150, 15), "gpu02"), [0, 15, 30, 135])
    assert played(stored)[1] == {"node_stale"}
    assert {report.interval_seconds for report in imported(stored)[1]} == {15}


@pytest.mark.parametrize("other", [{"replica": "b"}, {"job": "again"}, {"instance": "10.0.0.1:9100", "node": "gpu01"}])
def test_two_servers_give_one_run_of_readings_and_fill_each_others_gaps(other):
    stored = scrape_host(Stored(), [at for at in range(0, 300, 15) if not 100 < at < 200])
    scrape_host(stored, [at for at in range(4, 300, 15) if at > 40], **other)
    importer, reports = imported(stored, step_seconds=70)
    gaps = [later.time - report.time for report, later in pairwise(reports)]
    assert 10 < min(gaps) <= max(gaps) < 30
    assert (sent_bytes_per_s(reports), played(stored)[1]) == (1e9, set())
    assert not any("Several machines" in line for line in importer.lacks())


@pytest.mark.parametrize("label", ["cluster", "site"])
def test_two_machines_of_one_name_are_not_mixed(label):
    def other(_, port):
        port["counters"] = {"port_xmit_data": 10**15, "symbol_error": 5000}

    stored = scrape_host(Stored(), [at for at in range(0, 300, 15) if at not in (240, 255)], **{label: "a"})
    importer, reports = imported(scrape_host(stored, range(4, 300, 15), change=other, **{label: "b"}))
    assert {report.ports[0].counters["symbol_error"] for report in reports} == {7}
    assert any("Several machines are called gpu01" in line for line in importer.lacks())
    assert imported(stored, match=matchers(f"{label}=b"))[1][0].ports[0].counters["symbol_error"] == 5000


def test_a_reboot_is_no_fault_of_a_link_even_with_no_boot_time():
    def reboot(seconds, port):
        if seconds >= 60:
            port["counters"] = {"port_xmit_data": seconds, "symbol_error": 0, "link_downed": 0}
            port["state"] = "DOWN" if seconds < 105 else "ACTIVE"

    health, ever = played(scrape_host(Stored(), range(0, 240, 15), change=reboot))
    assert (health.status, ever) == ("healthy", {"node_stale"})  # While its links train, it is said to be starting.


def test_errors_and_a_dead_link_are_found_at_both_ends():
    def errors(seconds, port):
        port["counters"]["symbol_error"] = seconds

    times = range(0, 150, 30)
    stored = scrape_host(scrape_host(Stored(), times), times, "gpu02", errors)
    scrape_switches(stored, times, lambda at: [end for end in ENDS if at < 60 or end[1] not in (9, 7)])
    found = {f.kind: (f.links[0].from_, f.links[0].to) for f in played(stored)[0].findings if f.is_serious}
    assert found == {"link_down": ("leaf/9", "spine/7"), "link_errors": ("gpu02/mlx5_0/1", "leaf/2")}


def test_a_cable_that_has_counters_and_no_rate_is_down():
    stored = scrape_switches(Stored(), range(0, 150, 30))
    for key in [key for key in stored.series if "rate" in key[0] and dict(key[1])["port"] in ("9", "7")]:
        del stored.series[key][2:]
    assert played(stored, step_seconds=70)[1] == {"link_down"}


def test_a_port_that_one_scrape_lacks_is_not_down():
    stored = scrape_switches(Stored(), range(0, 150, 30), lambda at: ENDS[:2] + ENDS[3:] if at == 60 else ENDS)
    assert played(stored)[1] == set()


def test_a_wait_that_never_counted_is_unknown_as_on_roce():
    stored = scrape_host(Stored(), range(0, 90, 15))
    for key in [key for key in stored.series if key[0].endswith("wait_total")]:
        stored.series[key] = [(at, 0) for at, _ in stored.series[key]]
    assert played(stored)[0].coverage.host_ports_wait_known == 0
    assert played(stored, topology_text=TOPOLOGY)[0].coverage.host_ports_wait_known == 1


def test_values_that_were_not_read_are_left_out():
    stored = scrape_host(Stored(), [0, 15, 30, 45])
    [key] = [key for key in stored.series if "symbol" in key[0]]
    stored.series[key] = [(START + 15 * n, value) for n, value in enumerate((float("nan"), float("inf"), -1, 2**64))]
    assert [sorted(r.ports[0].counters) for r in imported(stored)[1]] == [["port_xmit_data", "port_xmit_wait"]] * 4


@pytest.mark.parametrize(("most_samples", "most_series"), [(20, 1e9), (1e9, 1), (1, 1e9)])
def test_a_limited_server_gives_the_same_reports(most_samples, most_series):
    def site(stored):
        return scrape_switches(scrape_host(stored, range(0, 60, 15)), [0, 30])

    limited = site(Stored(most_samples, most_series))
    assert imported(limited)[1] == imported(site(Stored()))[1]
    assert limited.refusals


def test_a_server_that_refuses_everything_is_soon_given_up():
    stored = scrape_host(Stored(most_series=-1), [0, 15])
    with pytest.raises(ServerError, match=r"too many samples.*--prometheus-match"):
        imported(stored)
    assert stored.refusals < 20


def test_the_page_of_infiniband_exporter_gives_ports_and_a_topology():
    stored = Stored()
    stored.add_page(sample("metrics/infiniband_exporter-treydock.prom").read_text(), START, instance="admin:9315")
    importer, [report] = imported(stored)
    port = next(own for own in report.switch_ports if (own.guid, own.port) == ("0x506b4b03005c2740", 1))
    # perfquery printed this for the port, in the capture that the page was made from.
    assert (port.counters["port_xmit_data"], port.counters["port_xmit_wait_64"]) == (178791657177235, 41864608)
    edr = next(own for own in report.switch_ports if own.port == 35)
    assert (edr.rate_gbps, edr.speed, edr.wait_tick_bytes, len(report.adapter_ports)) == (100, "EDR", 128, 2)
    topology = parse_topology(importer.cabling.texts["default"])
    assert (len(topology.switches), topology.cable_count, topology.nodes) == (3, 4, ["o0001", "o0002", "p0001"])


def test_the_page_of_node_exporter_gives_what_its_sysfs_tree_holds():
    stored, root = Stored(), sample("sysfs/node_exporter")
    stored.add_page((root / "expected.prom").read_text(), START, instance="n1:9100")
    [report] = imported(stored)[1]
    direct = {port.key: port for port in read_once(root).ports}
    for port in report.ports:
        own = direct.pop(port.key)
        assert (port.state, port.rate_gbps, port.board_id) == (own.state, own.rate_gbps, own.board_id)
        assert port.counters.items() <= own.counters.items()
    assert not direct
    assert "port_xmit_data" in report.ports[1].counters


def test_infiniband_exporter_counted_words_before_it_had_a_rate_for_each_port():
    stored = scrape_switches(Stored(), [0, 30])
    for name, labels in list(stored.series):
        if "rate" in name:
            del stored.series[name, labels]
        elif "data" in name:
            stored.series[name, labels] = [(at, count // 4) for at, count in stored.series[name, labels]]
    reports = imported(stored, TOPOLOGY)[1]
    assert (sent_bytes_per_s(reports), reports[0].switch_ports[0].rate_gbps) == (1e9, 400)


def test_a_file_that_cron_writes_counts_once_for_each_run():
    times = range(5, 300, 15)
    stored = scrape_switches(Stored(), times, clock=lambda at: at // 60 * 60)
    for at in times:
        labels = {"collector": "switch-runonce", "instance": "admin:9315"}
        stored.add("infiniband_exporter_last_execution", START + at, START + at // 60 * 60, **labels)
    reports = imported(stored)[1]
    assert (len(reports), sent_bytes_per_s(reports), played(stored)[1]) == (5, 1e9, set())


def test_each_exporters_subnet_is_a_fabric():
    stored = scrape_switches(Stored(), [0, 30])
    labels = {"guid": "0xd1", "port": "1", "switch": "store", "uplink": "nfs1 mlx5_0", "uplink_guid": "0xe1"}
    stored.add(
        "infiniband_switch_uplink_info", START, 1, instance="io:9315", uplink_port="1", uplink_type="CA", **labels
    )
    assert {name: len(own.switches) for name, own in imported(stored)[0].cabling.topologies.items()} == {
        "default": 2,
        "io": 1,
    }


@pytest.mark.parametrize("unit_bytes", [1, 4])
def test_ufm_has_its_own_times_guids_and_unit(unit_bytes):
    stored = Stored()
    for seconds in (0, 30, 60):
        for guid, number in [("a1", number) for number in range(1, 41)] + [("c1", 1)]:
            at, labels = (
                START + seconds + number / 1000,
                {"node_guid": guid, "port_guid": guid, "port_num": str(number)},
            )
            stored.add("PortXmitDataExtended", at, (10**9 * seconds + 4 * number) // unit_bytes, **labels)
            stored.add("PortXmitWaitExtended", at, 2**40, **labels)
    reports = imported(stored, TOPOLOGY)[1]
    assert [(len(own.switch_ports), len(own.adapter_ports)) for own in reports] == [(40, 1)] * 3
    assert (sent_bytes_per_s(reports), reports[0].switch_ports[0].guid) == (1e9, LEAF)


@pytest.mark.parametrize(("page", "node"), [("plain", "ip-100-64-171-120"), ("pods", "gpu-node-1")])
def test_the_gpus_of_a_real_scrape_join_their_node(page, node):
    stored = scrape_host(Stored(), [5, 20], node)
    stored.add_page(sample(f"metrics/dcgm-h100-{page}.prom").read_text(), START, instance="10.1.2.3:9400")
    importer, reports = imported(stored)
    assert [(report.node, len(report.gpus)) for report in reports] == [(node, 8)] * 2
    assert any("DCGM_FI_DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL" in line for line in importer.lacks())


def _with_gpus(stored, times, node="gpu01", **fields):
    for at in times:
        for name, value in fields.items():
            labels = {"gpu": "3", "hostname": node, "instance": f"{node}:9400", "hpc_job": "4100"}
            stored.add(f"DCGM_FI_DEV_{name}", START + at, value(at), **labels)
    return stored


def test_a_throttled_gpu_and_nvlink_errors_name_their_job():
    fields = {"CLOCKS_EVENT_REASONS": lambda _: 0x40, "NVLINK_RECOVERY_ERROR_COUNT_TOTAL": lambda at: at // 30}
    findings = played(_with_gpus(scrape_host(Stored(), range(5, 150, 15)), range(0, 150, 30), **fields))[0].findings
    found = {own.kind: own for own in findings if own.is_serious}
    assert {kind: own.jobs for kind, own in found.items()} == {"gpu_throttled": ["4100"], "nvlink_errors": ["4100"]}
    assert found["nvlink_errors"].summary.endswith("4 recovery")  # A sum over its links names none of them.


def test_a_job_that_stops_sending_is_not_called_hung():
    def stops(seconds, port):
        port["counters"]["port_xmit_data"] = 10**9 * min(seconds, 120)

    stored, times = Stored(), range(0, 660, 60)
    for node in ("gpu01", "gpu02"):
        _with_gpus(scrape_host(stored, times, node, stops), times, node, GPU_UTIL=lambda _: 100)
    assert played(stored)[1] == set()


@pytest.mark.parametrize(
    ("labels", "uname", "name"),
    [
        ({"instance": "gpu01.example.org:9100"}, None, "gpu01"),
        ({"instance": "gpu01"}, "other", "gpu01"),
        ({"instance": "10.0.0.1:9100"}, "gpu01.example.org", "gpu01"),
        ({"instance": "[fd00::1]:9100", "node": "gpu01"}, "other", "gpu01"),
        ({"instance": "10.0.0.1:9100", "pod": "exporter-x1"}, "exporter-x1", "10.0.0.1"),
        ({"instance": "localhost:9101"}, None, "localhost:9101"),
        ({"instance": "known-mgmt:9100"}, "known", "known"),
        ({"instance": "full.ec2.internal:9100"}, None, "full.ec2.internal"),
    ],
)
def test_a_node_is_named(labels, uname, name):
    names = HostNames(None)
    names.known |= {"known", "full.ec2.internal"}
    names.note_unames([Series("", labels | {"nodename": uname}, (), ())] if uname else [])
    assert names.of(labels) == name


def test_a_host_label_is_followed_and_its_absence_is_said():
    stored = scrape_host(scrape_host(Stored(), [0], machine="dgx7"), [0], "gpu02")
    importer, reports = imported(stored, host_label="machine")
    assert [report.node for report in reports] == ["dgx7"]
    assert any("have no label machine" in line for line in importer.lacks())


def test_series_that_came_through_another_server_keep_their_nodes():
    stored = Stored()
    for node in ("gpu01", "gpu02"):
        scrape_host(stored, [0], node, instance="inner:9090", exported_instance=f"{node}:9100")
    assert [report.node for report in imported(stored)[1]] == ["gpu01", "gpu02"]


def test_matchers_stay_matchers():
    assert matchers(" {a=b, c=~\"x,y.*\",d!=''} ") == 'a="b",c=~"x,y.*",d!=\'\''
    for text in ("a", 'a="b"} or {c="d"', 'a="b'):
        with pytest.raises(InputError, match="label matchers"):
            matchers(text)


@pytest.mark.parametrize("name", ["gpu01", "known-by-its-guid"])
def test_an_agent_wins_for_as_long_as_it_reports(name):
    reports = imported(scrape_host(Stored(), range(0, 200 if name == "gpu01" else 100, 10)), TOPOLOGY)[1]
    fleet, node, counts = Fleet(), Node(name, ports=1, guid="0xc1"), []
    for report in reports:
        fleet.now = report.time
        if 30 <= report.time - START < 100:
            assert fleet.ingest(node.report(fleet.now) | {"monotonic_seconds": report.time - START + 1e6})
            fleet.engine.step(fleet.now) if name != "gpu01" else None  # Under one name it wins even while it is queued.
        fleet.engine.ingest(report, fleet.now)
        assert not any(severity != "info" for _, severity in kinds(fleet.health()))
        counts.append(fleet.health().coverage.host_ports_wait_known)
    assert counts[4:10] == [1] * 6  # Only the agent knows the wait.
    assert (counts[-1], fleet.health().coverage.nodes_stale) == (name != "gpu01", 0)


def test_a_port_that_a_new_agent_leaves_out_has_not_vanished():
    stored = scrape_host(Stored(), range(0, 60, 15))
    scrape_host(stored, range(0, 60, 15), change=lambda _, port: port.update(device="mlx5_9"))
    fleet = Fleet(Node(ports=1, role="compute", role_inferred=True))
    for report in imported(stored)[1]:
        fleet.engine.ingest(report, report.time)
    fleet.now += 45
    assert fleet.health().coverage.host_ports == 2
    assert kinds(fleet.run(300)) == []


def test_what_an_agent_knew_holds_while_prometheus_stands_in():
    node = Node(ports=2, role="compute")
    node.ports[1] |= {"role": "storage", "rate_gbps": 200}
    node.ports[0]["pcie"] = {"width": 8, "max_width": 16, "generation": 5, "max_generation": 5}
    node.extra = {"jobs": ["41"]}
    fleet = Fleet(node)
    [before] = [own.kind for own in fleet.run(60).findings]
    stored = scrape_host(Stored(), times := range(90, 600, 15))
    scrape_host(stored, times, change=lambda _, port: port.update(device="mlx5_1", rate_gbps=200))
    for report in imported(stored)[1]:
        fleet.now = report.time
        assert fleet.engine.ingest(report, fleet.now)
        assert [own.kind for own in fleet.health().findings if own.is_serious] == [before] == ["pcie_degraded"]
        assert not fleet.engine.state.nodes["gpu01"].is_starting


@pytest.mark.parametrize(
    ("up", "down", "sent", "is_fault"), [(1, 1, 0, False), (4, 2, 0, False), (1, 1, 9, True), (3, 1, 0, True)]
)
def test_a_lone_nodes_port_is_down_unless_it_may_never_have_had_a_cable(up, down, sent, is_fault):
    stored, dead = Stored(), {"state": "DOWN", "counters": {"port_xmit_data": sent}}
    for number in range(up + down):
        own = {"device": f"mlx5_{number}"} | (dead if number >= up else {})
        scrape_host(stored, range(0, 60, 15), change=lambda _, port, own=own: port.update(own))
    assert played(stored)[1] == ({"link_down"} if is_fault else set())
    assert any("down since the boot" in line for line in imported(stored)[0].lacks()) == (not sent)


@pytest.mark.parametrize(
    ("switch", "severity"), [("unread", "warning"), ("idle", "warning"), ("down", "critical"), ("busy", "info")]
)
def test_the_switch_tells_an_adapter_that_is_lent_from_one_that_is_lost(switch, severity):
    stored, times = scrape_host(Stored(), range(0, 60, 15)), range(0, 300, 15)
    scrape_host(stored, times, change=lambda _, port: port.update(device="mlx5_1"))
    if switch != "unread":
        scrape_switches(stored, times, lambda at: ENDS[switch == "down" and at >= 60 :])
        labels = {"guid": LEAF, "port": "1", "instance": "admin:9315", "job": "infiniband"}
        for at in times[: 4 if switch == "down" else None]:
            count = at * (10**9 if switch == "busy" else 300)
            stored.add("infiniband_switch_port_receive_data_bytes_total", START + at, count, **labels)
    assert [own.severity for own in played(stored)[0].findings if own.kind == "link_down"] == [severity]


def test_a_sweeper_wins_only_for_the_switches_that_it_reads():
    stored = scrape_switches(Stored(), range(0, 300, 30), lambda at: ENDS if at < 150 else ENDS[:-1])
    fleet = Fleet()
    for report in imported(stored)[1]:
        fleet.now, own = report.time, [port for port in report.switch_ports if port.guid == LEAF]
        fleet.engine.ingest(msgspec.structs.replace(report, node="admin", boot_id="b", switch_ports=own), fleet.now)
        dead = [msgspec.structs.replace(port, state="DOWN") if port in own else port for port in report.switch_ports]
        fleet.engine.ingest(msgspec.structs.replace(report, switch_ports=dead), fleet.now)
    assert [(own.kind, own.links[0].from_) for own in fleet.health().findings] == [("link_down", f"{SPINE}/8")]


def test_a_sweeper_wins_and_the_imported_sweeps_are_not_missed():
    fleet = Fleet()
    for report in imported(scrape_switches(Stored(), range(0, 300, 30)))[1]:
        fleet.now = report.time
        is_taken = fleet.engine.ingest(report, fleet.now) is not None
        assert is_taken == (report.time <= START + 60)
        if report.time >= START + 60:
            fleet.engine.ingest(msgspec.structs.replace(report, node="admin", boot_id="b"), fleet.now)
        assert kinds(fleet.health()) == []


@pytest.mark.parametrize(
    ("host_times", "switch_times", "words"),
    [
        (range(0, 400, 60), range(0, 400, 60), "No fault harmed it. It sent 1 GB/s"),
        (range(0, 200, 30), range(0, 200, 30), "no readings of gpu[01-02]"),
        ([0, 30, 60, 360, 390], [0, 30, 60, 360, 390], "no readings of gpu[01-02]"),
        (range(0, 400, 30), [], "neither their own waits"),
        (range(0, 400, 30), range(0, 100, 30), "neither their own waits"),
    ],
)
def test_why_says_healthy_only_of_what_was_seen(host_times, switch_times, words):
    stored = scrape_switches(Stored(), switch_times)
    for node in ("gpu01", "gpu02"):
        scrape_host(stored, host_times, node)
    importer, reports = imported(stored)
    result = retell(reports, importer.cabling.topologies, ["gpu01", "gpu02"], START + 90, START + 400)
    assert words in result.summary
    assert result.verdict == ("healthy" if "harmed" in words else "undetermined")
