"""Whatever is done to a file, its parser gives a result or an InputError with a line number."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from netmon.base.errors import InputError
from netmon.cli import topology_summary
from netmon.formats.port_counters import parse_counters
from netmon.formats.routes import parse_routes
from netmon.formats.topology import parse_topology
from netmon.formats.ufm import parse_ufm
from tests.damage import damaged_text
from tests.formats.test_port_counters import BASIC
from tests.formats.test_topology_formats import RECORDS, table
from tests.importers.test_ufm import csv_text, prometheus_text
from tests.topology.fabrics import ports_text, two_tiers

LINK = "==( 4X 106.25 Gbps Active/  LinkUp)==>"


def summarise(text):
    return list(topology_summary.lines(topology_summary.summarise(parse_topology(text), None, None)))


SEEDS = {
    "records": (summarise, RECORDS),
    "ports": (summarise, ports_text(two_tiers(2, 2, 1))),
    "iblinkinfo": (
        summarise,
        f'CA: n1 HCA-1:\n 0x1 4 1[  ] {LINK} 2 7[  ] "s" ( )\nSwitch: 0x2 s:\n 2 7[  ] {LINK} 4 1[  ] "n1 HCA-1" ( )\n',
    ),
    "iblinkinfo -l": (
        summarise,
        f'0x1 "n" 4 1[  ] {LINK} 0x2 2 7[  ] "s" ( )\n0x2 "s" 2 7[  ] {LINK} 0x1 4 1[  ] "n" ( )',
    ),
    "slurm": (summarise, "SwitchName=a Nodes=n[1-4]\nSwitchName=b Nodes=m1\nSwitchName=t Switches=a,b\n"),
    "routes": (parse_routes, table(1, [1, 2, 3]) * 2),
    "perfquery": (parse_counters, BASIC * 2),
    "ibqueryerrors": (parse_counters, 'Errors for "a"\n GUID 0x1 port 1: [PortXmitWait == 4 (4.000)]\n'),
    "ufm csv": (parse_ufm, csv_text(ports=3)),
    "ufm prometheus": (parse_ufm, prometheus_text(ports=3)),
}


@pytest.mark.parametrize("name", SEEDS)
@settings(max_examples=200)
@given(data=st.data())
def test_only_input_errors(name, data):
    parse, text = SEEDS[name]
    assert parse(text)
    try:
        parse(data.draw(damaged_text(text)))
    except InputError as error:
        assert re.match(r"line \d+: ", str(error))
