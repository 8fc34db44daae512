"""The texts follow NVIDIA's manuals; no real UFM made them."""

from contextlib import closing

import pytest
from msgspec.structs import replace

from netmon.base.errors import CollectorError, InputError
from netmon.formats.ufm import parse_ufm
from netmon.importers.ufm import UfmImporter
from netmon_agent.switches.ufm import UfmSweeper
from netmon_agent.switches.uploader import Uploader
from tests.agent.switches.recorder import recording
from tests.fleet import Fleet

SWITCH, START = "0x0002c90300aa0000", 1766630000


def rows(ports):
    """An adapter's port, then the switches'."""
    return [("2c90300f172a0", 1)] + [(f"2c90300aa{n // 64:04x}", n % 64 + 1) for n in range(ports)]


def csv_text(ports=4, at=START, data=1024 * 1000, wait="77"):
    heading = "timestamp,tag,node_guid,port_num,PortXmitDataExtended,PortXmitPktsExtended,PortXmitWaitExtended\n"
    return heading + "".join(f"{at}000000,,0x{guid},{port},{data},1000,{wait}\n" for guid, port in rows(ports))


def prometheus_text(ports=4):
    values = {"PortXmitDataExtended": "1.024e+06", "PortXmitPktsExtended": 1000, "PortXmitWaitExtended": 77, "Temp": 4}
    return "# TYPE PortXmitDataExtended counter\n" + "".join(
        f'{name}{{source="0x{guid}", node_guid="{guid}", port_num="{port}"}} {value} {START}000\n'
        for guid, port in rows(ports)
        for name, value in values.items()
    )


def secondary_text(at=START, celsius=55, symbol_errors=0):
    heading = "timestamp,Node_GUID,port_guid,Port_Number,Device_ID,logical_state,Link_speed_active,Link_width_active,"
    heading += "Symbol_Errors,Link_Down_IB,PortRcvErrors,Total_Raw_BER,Symbol_BER,Module_Temperature,Cable_SN,"
    heading += "rx_power_lane_0,rx_power_lane_1,rx_power_lane_2,local_reason_opcode,Time_since_last_clear_[Min]\n"
    row = f"Active,NDR,2x,{symbol_errors},255,3,2e-09,1.5e-254,{celsius},SN1,1.5,0.5,-20,23,600\n"
    ends = [("0xa0", "0xa1", 1, 4129), *((SWITCH, SWITCH, port, 54002) for port in (1, 2))]
    return heading + "".join(f"{at}000000,{','.join(map(str, end))},{row}" for end in ends)


class Ufm:
    """An importer whose clock the test sets, and the reports of its last poll."""

    def __init__(self, server, *paths):
        self.now, self.reports = START, []
        self.importer = UfmImporter([server.url + path for path in paths], "head", "boot", lambda: self.now)

    def poll(self):
        self.reports = []
        self.outcome = self.importer.poll(self.reports.append)
        return [port for report in self.reports for port in report.switch_ports]


@pytest.fixture(scope="module")
def server():
    with recording() as started:
        yield started


def test_both_formats_give_the_same_switch_ports():
    samples = parse_ufm(csv_text()).samples
    assert samples == parse_ufm(prometheus_text()).samples
    assert [(at, port.guid, port.port) for at, port in samples] == [(START, SWITCH, n) for n in (1, 2, 3, 4)]
    assert samples[0].port.counters == {"port_xmit_data": 1024000, "port_xmit_packets": 1000, "port_xmit_wait_64": 77}


@pytest.mark.parametrize(
    ("counts", "words"), [((4096000, 400000), [1024000, 100000]), ((1001, 4096000), [1001, 4096000])]
)
def test_the_unit_of_the_data_is_decided_once(server, counts, words):
    ufm, found = Ufm(server, "/unit"), []
    for number, data in enumerate(counts):
        server.pages["/unit"] = csv_text(at=START + 30 * number, data=data)
        found.append(ufm.poll()[0].counters["port_xmit_data"])
    assert found == words


@pytest.mark.parametrize("wait", ["", "N/A", "-1", str(2**64 - 1)])
def test_a_counter_that_was_not_read_is_left_out(wait):
    assert "port_xmit_wait_64" not in parse_ufm(csv_text(wait=wait)).samples[0].port.counters


@pytest.mark.parametrize("odd", ['1,"2,3', f"{START},,zz,1,1,1,1", f"{START},,0x1,N/A,1,1,1"])
def test_an_odd_row_costs_only_itself_and_is_named(server, odd):
    server.pages["/odd"] = csv_text().replace("\n", f"\n{odd}\n", 1)
    ufm = Ufm(server, "/odd")
    assert len(ufm.poll()) == 4
    assert ufm.reports[0].unread[0].reason.startswith("1 row left out; line 2: ")


def test_a_cut_row_is_left_out_and_a_login_page_is_an_error():
    assert len(parse_ufm(csv_text()[:-12]).samples) == 3
    assert parse_ufm(prometheus_text(1).rpartition("77")[0]).skipped[0].startswith("line 8: ")
    with pytest.raises(InputError, match=r"^line 1: "):
        parse_ufm("<html>")


def test_an_adapter_with_four_planes_is_no_switch():
    planes = "".join(f"{START}000000,,0xb0,{plane},4,1,0\n" for plane in (1, 2, 3, 4))
    assert {port.guid for _, port in parse_ufm(csv_text(ports=8) + planes).samples} == {SWITCH}
    stated = "timestamp,node_guid,port_num,Device_ID,PortRcvErrors\n"
    assert parse_ufm(stated + "".join(f"{START},0xb0,{plane},0x1023,0\n" for plane in (1, 2, 3, 4))).samples == []


def test_the_secondary_endpoints_errors_and_cables():
    found = parse_ufm(secondary_text(symbol_errors=70000))
    port, (_, adapter) = found.samples[0].port, found.cables[0]
    assert port.counters == {"link_downed": 255, "port_rcv_errors": 3, "symbol_error": 70000}
    assert (port.state, port.counter_bits) == ("ACTIVE", {"symbol_error": 64})  # The narrow counter is stuck.
    assert (adapter.guid[-2:], adapter.rate_gbps, adapter.down_reason) == ("a1", 200, "cable unplugged")
    assert (adapter.receive_lanes_dbm, adapter.counted_seconds) == ([1.5, 0.5], 36000)


def test_counters_come_from_the_primary_endpoint_and_cables_from_the_secondary(server):
    ufm, fleet, cables = Ufm(server, "/slow", "/fast"), Fleet(), 0
    for fleet.now in range(START, START + 660, 30):
        ufm.now = fleet.now
        server.pages["/fast"] = csv_text(at=ufm.now)
        server.pages["/slow"] = secondary_text(at=ufm.now - 10 - (ufm.now - START) % 300, celsius=75)
        assert [port.counters.keys() & {"symbol_error"} for port in ufm.poll()] == [set()] * 4
        cables += sum(len(report.cables) for report in ufm.reports)
        for report in ufm.reports:
            assert fleet.ingest(report)
        health = fleet.health()
    assert (cables, ufm.importer.pace_seconds, health.coverage.switch_ports) == (9, 30, 4)
    assert {finding.kind for finding in health.findings} == {"link_marginal"}


def test_the_secondary_endpoint_alone_stays_fresh_and_shows_errors(server):
    fleet, statuses = Fleet(), []
    with closing(Uploader(server.url, "head", 30)) as uploader:
        sweeper = UfmSweeper([f"{server.url}/alone"], uploader)
        uploader.send = lambda report: fleet.ingest(replace(report, interval_seconds=uploader.interval_seconds))
        for number, errors in enumerate((0, 0, 500)):
            fleet.now = START + 300 * number
            server.pages["/alone"] = secondary_text(at=fleet.now, symbol_errors=errors)
            sweeper.sweep()
            fleet.now += 290 * (not errors)
            statuses.append({finding.kind for finding in fleet.health().findings if finding.is_serious})
    assert (statuses, uploader.interval_seconds) == ([set(), set(), {"link_errors"}], 300)


def test_all_shards_are_read_and_one_that_fails_costs_only_its_ports(server):
    lines = csv_text(ports=128).splitlines(keepends=True)
    for shard, own in ((0, lines[2:66]), (2, lines[66:])):
        server.pages[f"/s?num_shards=3&shard={shard}&sharding_field=port_guid"] = lines[0] + "".join(own)
    ufm = Ufm(server, "/s?num_shards=3")
    assert len(ufm.poll()) == 128
    assert [("shard=1" in own.subject, "404" in own.reason) for own in ufm.outcome.unread] == [(True, True)]
    with pytest.raises(InputError, match="num_shards must be from 1 to 64"):
        Ufm(server, "/s?num_shards=99999999")


def test_each_sample_is_sent_once_under_ufms_own_time():
    with recording() as server, closing(Uploader(server.url, "head", 30)) as uploader:
        sweeper = UfmSweeper([server.url], uploader)
        with pytest.raises(InputError, match="404"):
            sweeper.sweep()
        for at in (START, START, START + 30):
            server.pages["/metrics"] = csv_text(ports=1500, at=at)
            assert sweeper.sweep().ports_read == 1500
        reports = server.reports
    assert len({report.time for report in reports}) == len(reports) == 4
    times = [round(r.time + port.read_offset_seconds, 4) for r in reports for port in r.switch_ports]
    assert times == [START] * 1500 + [START + 30] * 1500


def test_samples_that_could_not_be_sent_are_offered_again():
    def refuse(_report):
        raise CollectorError("away")

    reports = []
    with recording() as server:
        server.pages["/metrics"] = csv_text()
        importer = UfmImporter([server.url], "head", "boot")
        with pytest.raises(CollectorError):
            importer.poll(refuse)
        importer.poll(reports.append)
    assert [(report.node, len(report.switch_ports)) for report in reports] == [("head", 4)]
