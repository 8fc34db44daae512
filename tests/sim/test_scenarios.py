import re
from collections import Counter, defaultdict
from functools import cache
from itertools import pairwise

import msgspec
import pytest

from netmon.model.report import Report
from netmon.sim import KINDS, scenario
from netmon.sim.scenarios import EPOCH, kind_of

SEEDS = range(81)
made = cache(scenario)


@pytest.fixture(scope="module", autouse=True)
def _forget():
    yield
    made.cache_clear()


def where(wanted):
    found = [made(seed) for seed in SEEDS if wanted(made(seed))]
    assert found
    return found


def readings(recording):
    """Each port's readings with their times, by the label that the topology's text gives the port."""
    names = dict(re.findall(r'Switch\t\d+ "S-(\w+)"\t\t# "MF0;(\w+):', recording.topology_text))
    ports = defaultdict(list)
    for report in recording.reports:
        for port in report.ports:
            ports[f"{report.node}/{port.key}"].append((report.time, port))
        for port in report.switch_ports:
            ports[f"{names[port.guid[2:]]}/{port.port}"].append((report.time + port.read_offset_seconds, port))
    return ports


def shares(series, counter, unit_bytes, since=0.0):
    (start, first), *_, (end, last) = [reading for reading in series if reading[0] >= EPOCH + since]
    return (last.counters[counter] - first.counters[counter]) * unit_bytes / (end - start) / (last.rate_gbps * 1e9 / 8)


def clear_view(recording):
    traits = recording.traits
    return traits.switch_wait == "64" and traits.disturbance == "none" and traits.switch_period_seconds < 30


def test_a_seed_always_gives_the_same_recording():
    assert scenario(26) == scenario(26)
    assert scenario(26).reports != scenario(53).reports


def test_a_third_are_healthy_and_the_faults_take_equal_turns():
    kinds = Counter(made(seed).truth.kind for seed in SEEDS)
    assert kinds == {"healthy": 27, "two_roots": 6, **dict.fromkeys(KINDS, 6)}
    assert {kind_of(seed) for seed in range(0, 15, 3)} == {"idle", "light", "busy"}


def test_reports_are_valid_simulated_and_in_order():
    for recording in map(made, SEEDS[:27]):
        reports = msgspec.json.decode(msgspec.json.encode(recording.reports), type=list[Report])
        assert all(report.simulated for report in reports)
        assert all(a.time <= b.time for a, b in pairwise(reports))
        assert 90 <= reports[-1].time - reports[0].time <= 125


def test_the_truth_names_ports_that_are_reported():
    for recording in where(lambda r: r.truth.causes):
        ports = readings(recording)
        assert all(end in ports for cause in recording.truth.causes for link in cause.links for end in link)


def test_no_port_sends_and_waits_for_longer_than_the_time_there_was():
    for recording in where(lambda r: clear_view(r) and r.truth.kind in (*KINDS[:4], "healthy")):
        for series in readings(recording).values():
            if series[0][1].rate_gbps and not hasattr(series[0][1], "device"):
                assert 0 <= shares(series, "port_xmit_data", 4) + shares(series, "port_xmit_wait_64", 8) <= 1.005


def test_a_healthy_recording_waits_only_a_little():
    most = 0
    for recording in where(lambda r: clear_view(r) and r.traits.load == "busy"):
        for series in readings(recording).values():
            if series[0][1].rate_gbps and not hasattr(series[0][1], "device"):
                wait = shares(series, "port_xmit_wait_64", 8)
                assert wait <= 0.08 * shares(series, "port_xmit_data", 4) + 1e-9
                most = max(most, wait)
    assert most > 0


def test_a_root_is_full_whenever_the_job_communicates():
    for recording in where(lambda r: clear_view(r) and r.truth.kind in KINDS[:3]):
        ports, (cause,) = readings(recording), recording.truth.causes
        start, _ = max(cause.links, key=lambda link: shares(ports[link[0]], "port_xmit_data", 4, 40))
        sending = shares(ports[start], "port_xmit_data", 4, 40)
        assert sending > 0.7 * recording.traits.duty
        assert shares(ports[start], "port_xmit_wait_64", 8, 40) < 0.15 * sending
        assert cause.slowdown >= 0.25


def test_cable_faults_show_at_the_ends_that_the_truth_names():
    for recording in where(lambda r: r.truth.kind in KINDS[4:] and r.traits.disturbance == "none"):
        ports, (cause,) = readings(recording), recording.truth.causes
        ((start, end),) = cause.links
        first, last = ports[end][0][1], ports[end][-1][1]
        assert cause.names(end, start)
        if cause.kind == "link_down":
            assert (first.state, last.state, ports[start][-1][1].state) == ("ACTIVE", "DOWN", "DOWN")
            assert recording.topology_text.count("\n") - recording.final_topology_text.count("\n") == 2
        elif cause.kind == "link_degraded":
            assert last.rate_gbps <= recording.traits.gbps / 2
            assert recording.final_topology_text.count(f" {last.lanes}x{last.speed}\n") == 2
        else:
            name, most = ("symbol_error", 65535) if cause.kind == "link_errors" else ("link_downed", 255)
            assert first.counters[name] + 3 <= last.counters[name] < most


def waits(recording, host):
    ports = readings(recording).values()
    return [[port.counters for _, port in series] for series in ports if hasattr(series[0][1], "device") == host]


def test_narrow_counters_stick_or_wrap():
    def congested(style):
        return where(
            lambda r: r.traits.host_wait == style and r.truth.kind in KINDS[:4] and r.traits.disturbance == "none"
        )

    assert any(series[-1]["port_xmit_wait"] == 2**32 - 1 for series in waits(congested("32_sticks")[0], True))
    pairs = [pair for series in waits(congested("unwrapped")[0], True) for pair in pairwise(series)]
    assert any(b["port_xmit_wait"] < a["port_xmit_wait"] for a, b in pairs)
    assert all(b["port_xmit_wait_unwrapped"] >= a["port_xmit_wait_unwrapped"] for a, b in pairs)
    assert all(b["port_xmit_wait_unwrapped"] % 2**32 == b["port_xmit_wait"] for _, b in pairs)


def test_a_reboot_changes_one_boot_id_and_a_reset_none():
    for recording in where(lambda r: r.traits.disturbance != "none"):
        boots = {(report.node, report.boot_id) for report in recording.reports}
        assert len(boots) - len(dict(boots)) == (recording.traits.disturbance == "reboot")
    pairs = [p for r in where(lambda r: r.traits.disturbance == "reset") for s in waits(r, False) for p in pairwise(s)]
    assert any(b["port_xmit_data"] < a["port_xmit_data"] for a, b in pairs)


def test_the_printed_routes_lead_along_the_printed_cables_to_every_adapter():
    for recording in map(made, SEEDS[:27]):
        cables = {}
        for block in recording.final_topology_text.split("\nSwitch\t")[1:]:
            switch = re.search(r'"S-(\w+)"', block)[1]
            cables |= {(switch, int(p)): peer for p, peer in re.findall(r'\n\[(\d+)\]\t"[SH]-(\w+)"', block)}
        tables = {
            re.search(r"guid 0x(\w+)", block)[1]: {
                guid: int(port) for port, guid in re.findall(r"(\d+) : \(Channel Adapter portguid 0x(\w+)", block)
            }
            for block in recording.routes_text.split("Unicast")[1:]
        }
        start = next(iter(tables))
        assert tables[start]
        for adapter in tables[start]:
            at = start
            for _ in range(5):
                at = at if at == adapter else cables[at, tables[at][adapter]]
            assert at == adapter
