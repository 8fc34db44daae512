"""What ibsim cannot play: 64-bit wait counters, NDR and XDR, and switches that fall silent."""

import ctypes
import struct

import pytest

from netmon.formats.port_counters import parse_counters
from netmon.model.report import HostPort
from netmon_agent.settings import AgentSettings
from netmon_agent.sources import mad
from netmon_agent.sources.base import Round
from netmon_agent.sources.rdma import RdmaSource
from netmon_agent.sources.wide_wait import WideWait
from netmon_agent.switches import access, subnet
from netmon_agent.switches.sweeper import Sweeper
from tests.needs import need

PATTERN = bytes(range(1, 193))


class OneSwitch:
    """A switch of 64 ports, at the edge where libibmad hands back a datagram. Its ports are cabled to nothing."""

    def __init__(self, mask=0x5300, mask_2=2):
        self.abilities = struct.pack(">2xHI", mask, mask_2 << 5)
        self.port_info = bytearray(64)
        self.port_info[17], self.port_info[22], self.port_info[31:36] = 7, 0xC0, (2, 4, 0x50, 0, 0x40)
        self.silent_from_port, self.counter_queries = 255, 0

    def subnet_get(self, route, attribute, modifier=0):
        answers = {0x10: b"leaf1", 0x11: b"\0\0\2\x40" + bytes(15) + b"\1", 0x15: bytes(self.port_info)}
        return None if route else answers.get(attribute, b"").ljust(64, b"\0")

    def performance_get(self, lid, port, attribute):
        assert lid == 7
        if attribute == 1:
            return self.abilities
        self.counter_queries += 1
        return PATTERN if port < self.silent_from_port else None

    def close(self):
        pass


def as_libibmad_decodes(function, heading):
    try:
        library = ctypes.CDLL(mad.LIBRARY)
    except OSError:
        need(False, mad.LIBRARY)
    text = ctypes.create_string_buffer(4096)
    getattr(library, function)(text, len(text), PATTERN, len(PATTERN))
    return parse_counters(f"# {heading} counters: Lid 7 port 1\n{text.value.decode()}")[0].counters


@pytest.mark.lab
@pytest.mark.parametrize(
    ("mask", "mask_2", "function", "heading", "wait"),
    [
        (0x5300, 2, "mad_dump_perfcounters_ext", "Port extended", {"port_xmit_wait_64"}),
        (0x1000, 0, "mad_dump_perfcounters", "Port", {"port_xmit_wait"}),
        (0, 0, "mad_dump_perfcounters", "Port", set()),
    ],
)
def test_counters_are_where_libibmad_finds_them(mask, mask_2, function, heading, wait):
    switch = OneSwitch(mask, mask_2)
    counters, bits = mad.read_counters(switch, 7, 1, mad.read_abilities(switch, 7, 1))
    assert counters.items() <= as_libibmad_decodes(function, heading).items()
    assert ({name for name in counters if "wait" in name}, len(counters)) == (wait, 16 + len(wait))
    assert (bits.get("port_xmit_data"), bits.get("symbol_error")) == ((None, 64) if mask_2 else (32, None))


def test_ndr_and_xdr():
    switch = OneSwitch()
    switch.port_info[62], switch.port_info[56] = 0x80, 0x20

    def speed():
        return subnet.read_link(switch, b"", 1, subnet.read_address(switch, b"", 0)).speed

    assert speed() == "NDR"  # XDR's bits count only where the switch says that it has them
    switch.port_info[60] = 0x08
    assert speed() == "XDR"


def test_a_switch_that_falls_silent_is_given_up_on_and_what_it_said_is_kept():
    class Sink:
        def put(self, path, text):
            pass

        def report(self, ports, unread, *_):
            self.ports, self.unread = ports, unread

    switch, sink = OneSwitch(), Sink()
    switch.silent_from_port = 10
    assert Sweeper(switch, sink).sweep().ports_read == 9
    assert switch.counter_queries == 9 + 3
    assert [bool(port.counters) for port in sink.ports] == [True] * 9 + [False] * 55
    assert sink.unread[-1].subject == "leaf1/[10-64]"


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")


def test_a_host_reads_its_wide_wait_counter_only_with_access(tmp_path, monkeypatch):
    switch = OneSwitch()
    monkeypatch.setattr(mad, "MadPort", lambda *_, **__: switch)
    monkeypatch.setattr(mad, "UMAD_DIRECTORY", tmp_path / "dev")
    umad = "class/infiniband_mad/umad3"
    write(tmp_path, {f"{umad}/ibdev": "mlx5_0", f"{umad}/port": 1, "class/infiniband/mlx5_0/ports/1/lid": "0x7"})
    port = HostPort(device="mlx5_0", port=1, link_layer="InfiniBand", state="ACTIVE")
    assert WideWait(tmp_path).read(port) == ({}, None)

    write(tmp_path, {"dev/umad3": ""})
    reader = WideWait(tmp_path)
    assert reader.read(port) == ({"port_xmit_wait_64": int.from_bytes(PATTERN[168:176], "big")}, None)
    write(tmp_path / "class/infiniband/mlx5_0/ports/1", {"link_layer": "InfiniBand", "state": "4: ACTIVE"})
    [job] = (source := RdmaSource(AgentSettings(), tmp_path)).jobs().values()
    assert "port_xmit_wait_64" in job(Round(0, True)).ports[0].counters
    source.close()

    switch.silent_from_port, switch.counter_queries = 1, 0
    for _ in range(3):
        counters, problem = reader.read(port)
        assert (counters, "no answer" in problem) == ({}, True)
    assert switch.counter_queries == 1


def test_the_choice_of_a_local_port():
    local = [
        access.LocalPort("mlx5_0", 1, "InfiniBand", True, 100),
        access.LocalPort("mlx5_1", 1, "InfiniBand", False, 400),
        access.LocalPort("mlx5_2", 1, "Ethernet", True, 800),
        access.LocalPort("mlx5_3", 1, "InfiniBand", True, 400),
    ]
    assert [access.choose(local, device, None).device for device in (None, "mlx5_0")] == ["mlx5_3", "mlx5_0"]
    for device, message in (("mlx5_1", "is active"), ("mlx5_2", "RoCE"), ("mlx5_9", "this host has mlx5_0/1")):
        with pytest.raises(mad.MadError, match=message):
            access.choose(local, device, None)


@pytest.mark.parametrize(("link_layer", "message"), [("Ethernet", "CNPs"), ("InfiniBand", "modprobe ib_umad")])
def test_a_host_that_cannot_sweep_says_why(tmp_path, monkeypatch, link_layer, message):
    def refuse(*_, **__):
        raise mad.MadError("Input/output error")

    monkeypatch.setattr(access, "MadPort", refuse)
    monkeypatch.setattr(access, "UMAD_DIRECTORY", tmp_path / "dev")
    write(tmp_path / "class/infiniband/mlx5_0/ports/1", {"link_layer": link_layer, "state": "4: ACTIVE"})
    with pytest.raises(mad.MadError, match=message):
        access.open_port(tmp_path, None, None, 0.2, 0)
