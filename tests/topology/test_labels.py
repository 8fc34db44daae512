import gzip
import re

import pytest

from netmon.topology.graph import Switch
from netmon.topology.labels import chip_port, front_label
from tests.needs import sample


def switch(device_id, port_count, description="leaf"):
    return Switch(guid="0x1", description=description, device_id=device_id, port_count=port_count)


QM8700, QM8700_SPLIT = switch(0xD2F0, 41), switch(0xD2F0, 81)
QM9700, QM9700_SPLIT = switch(0xD2F2, 65), switch(0xD2F2, 129)
Q3400 = switch(0xD2F4, 146)


def test_labels_are_those_that_real_switches_state():
    text = gzip.decompress(sample("ibdiagnet/ndr-9sw-full/ibdiagnet2.db_csv.gz").read_bytes()).decode()
    stated = re.findall(r'^0x\w+,0x\w+,(\d+),"(1/\d+/\d)"', text, re.MULTILINE)
    assert len(stated) > 400
    for port, label in stated:
        assert (front_label(QM9700, int(port)), chip_port(QM9700, label)) == (label, int(port))


@pytest.mark.parametrize(
    ("model", "port", "label"),
    [
        (QM8700, 21, "21"),
        (QM8700_SPLIT, 79, "40/1"),
        (QM9700_SPLIT, 7, "1/2/2/1"),
        (Q3400, 36, "sw18p2"),
        (switch(None, 65, "MF0;leaf1:MQM9701/U1"), 18, "1/9/2"),
    ],
)
def test_a_label_and_its_port(model, port, label):
    assert (front_label(model, port), chip_port(model, label)) == (label, port)


@pytest.mark.parametrize(
    ("model", "port"),
    [
        (QM9700, 65),
        (QM9700, 0),
        (switch(0xD2F2, None), 18),
        (switch(0xD2F4, 37), 18),
        (switch(0xCF08, 37), 18),
        (switch(0xD2F0, 41, "MF0;core:MCS8500/L01/U1"), 3),
    ],
)
def test_no_label_is_guessed(model, port):
    assert front_label(model, port) is None


@pytest.mark.parametrize(
    ("model", "label", "port"),
    [
        (QM9700, "9/2", 18),
        (QM9700, " IB1/9/2", 18),
        (QM9700, "Port 18", 18),
        (QM9700, "sw9p2", 18),
        (QM9700, "1/33/1", None),
        (QM9700, "66", None),
        (QM9700, "uplink", None),
        (QM9700_SPLIT, "1/2/2", 7),
        (QM8700, "1/21", 21),
        (QM8700_SPLIT, "Port 21", 41),
        (QM8700_SPLIT, "1/21/2", 42),
        (Q3400, "18/2", 36),
        (switch(None, None), "P7", 7),
        (switch(None, None), "1/9/2", None),
    ],
)
def test_labels_as_people_write_them(model, label, port):
    assert chip_port(model, label) == port
