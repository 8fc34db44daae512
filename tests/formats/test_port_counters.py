import pytest

from netmon.base.errors import InputError
from netmon.base.text import read_text
from netmon.formats.port_counters import parse_counters
from tests.needs import sample

BASIC = "# Port counters: Lid 3 port 1 (CapMask: 0x1300)\nPortRcvPkts:.....21\nPortXmitWait:....0\n"


def test_every_perfquery_sample_has_all_its_ports_and_counters():
    paths = list(sample("perfquery").glob("*/*"))
    assert len(paths) == 10
    for path in paths:
        text = read_text(path)
        ports = parse_counters(text)
        assert len(ports) == text.count("counters:")
        assert sum(len(port.counters) for port in ports) == text.count(":.") - text.count("Select")


def test_the_extended_wait_counter_is_the_wide_one():
    [port] = parse_counters(read_text(sample("perfquery/extended/0x506b4b03005c2740.out")))
    assert (port.lid, port.port, port.counters["port_xmit_data"]) == (2052, 1, 178791657177235)
    assert port.counters["port_xmit_wait_64"] == 41864608
    assert "port_xmit_wait" not in port.counters


def test_a_wait_that_the_port_does_not_count_is_not_zero():
    assert parse_counters(BASIC)[0].counters["port_xmit_wait"] == 0
    assert "port_xmit_wait" not in parse_counters(BASIC.replace("0x1300", "0x300"))[0].counters


def test_ibqueryerrors_sample():
    text = read_text(sample("ibqueryerrors/fdr-saturated.txt"))
    ports = {(port.guid, port.port): port.counters for port in parse_counters(text)}
    assert len(ports) == 14  # as its own summary says
    assert ports["0x0002c903006e29b0", 5]["symbol_error"] == 65535
    assert ports["0x7cfe900300179b31", 1] == {"VL15_dropped": 14, "port_xmit_wait": 2**32 - 1}


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (BASIC.replace(".21", ".2x1"), 2),
        (BASIC + "# Port counters: Lid 3 port 2\nSymbolErrorCounter:..0\n", 4),
        ('Errors for "a"\n GUID 0x1 port 1: [PortXmitWait == 4] [Symbol', 2),
        ("\nhello", 2),
    ],
)
def test_damage(text, line):
    with pytest.raises(InputError, match=f"^line {line}: "):
        parse_counters(text)
