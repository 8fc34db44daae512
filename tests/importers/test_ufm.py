"""The texts follow NVIDIA's manuals; no real UFM made them."""

from contextlib import closing

import pytest

from netmon.base.errors import CollectorError, InputError
from netmon.formats.ufm import parse_ufm
from netmon.importers.ufm import UfmImporter
from netmon_agent.switches.ufm import UfmSweeper
from netmon_agent.switches.uploader import Uploader
from tests.agent.switches.recorder import recording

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


def test_both_formats_and_both_data_units_give_the_same_switch_ports():
    samples = parse_ufm(csv_text())
    assert samples == parse_ufm(prometheus_text()) == parse_ufm(csv_text(data=4096 * 1000))
    assert [(at, port.guid, port.port) for at, port in samples] == [(START, SWITCH, n) for n in (1, 2, 3, 4)]
    assert samples[0].port.counters == {"port_xmit_data": 1024000, "port_xmit_packets": 1000, "port_xmit_wait_64": 77}


@pytest.mark.parametrize("wait", ["", "N/A", "-1", str(2**64 - 1)])
def test_a_counter_that_was_not_read_is_left_out(wait):
    assert "port_xmit_wait_64" not in parse_ufm(csv_text(wait=wait))[0].port.counters


def test_a_cut_or_a_login_page_is_an_error():
    for text, line in ((csv_text()[:-12], 6), (prometheus_text(1).rpartition("77")[0], 8), ("<html>", 1)):
        with pytest.raises(InputError, match=f"^line {line}: "):
            parse_ufm(text)


def test_each_sample_is_sent_once_under_ufms_own_time():
    with recording() as server, closing(Uploader(server.url, "head", 30)) as uploader:
        sweeper = UfmSweeper(server.url, uploader)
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
        importer = UfmImporter(server.url, "head", "boot")
        with pytest.raises(CollectorError):
            importer.poll(refuse)
        importer.poll(reports.append)
    assert [(report.node, len(report.switch_ports)) for report in reports] == [("head", 4)]
