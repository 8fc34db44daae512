"""The window of queries, the datagrams' layouts, and the choice of a local port."""

import ctypes
import struct
from collections import Counter

import pytest

from netmon.base.errors import InputError
from netmon.formats.port_counters import parse_counters
from netmon.model.report import HostPort
from netmon_agent.settings import AgentSettings
from netmon_agent.sources import mad, pma, umad
from netmon_agent.sources.base import Round
from netmon_agent.sources.rdma import RdmaSource
from netmon_agent.sources.wide_wait import WideWait
from netmon_agent.switches import access, subnet
from tests.agent.switches.made_up import Wire
from tests.needs import need

DECODER = "libibmad.so.5"
PATTERN = bytes(range(1, 193))


class OneSwitch:
    """It has LID 7, and answers only for its counters."""

    def __init__(self, mask=0x5300, mask_2=2):
        self.abilities = struct.pack(">2xHI", mask, mask_2 << 5)
        self.silent_from_port, self.counter_queries = 255, 0

    def answer(self, packet):
        assert packet[29] == 7
        if packet[81] == 1:
            return 64, self.abilities
        self.counter_queries += 1
        return (64, PATTERN) if packet[129] < self.silent_from_port else None


def channel_to(answer, management_class=mad.PERFORMANCE_CLASS, timeout_seconds=60):
    return mad.Channel(Wire(answer), management_class, timeout_seconds)


def as_libibmad_decodes(function, heading):
    try:
        library = ctypes.CDLL(DECODER)
    except OSError:
        need(False, DECODER)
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
    channel = channel_to(OneSwitch(mask, mask_2).answer)
    [(counters, bits, _)] = pma.read_counters(channel, [(7, 1, *pma.read_abilities(channel, [7]))])
    assert counters.items() <= as_libibmad_decodes(function, heading).items()
    assert ({name for name in counters if "wait" in name}, len(counters)) == (wait, 16 + len(wait))
    assert (bits.get("port_xmit_data"), bits.get("symbol_error")) == ((None, 64) if mask_2 else (32, None))


def test_ndr_and_xdr():
    info = bytearray(64)
    info[22], info[31:36], info[62], info[56] = 0xC0, (2, 4, 0x50, 0, 0x40), 0x80, 0x20
    assert (
        subnet.link_of(info, subnet.address_of(info)).speed == "NDR"
    )  # The switch does not say that it has XDR's bits.
    info[60] = 0x08
    assert subnet.link_of(info, subnet.address_of(info)).speed == "XDR"


@pytest.mark.parametrize(("management_class", "window"), [(mad.PERFORMANCE_CLASS, 64), (mad.SUBNET_CLASS, 4)])
def test_the_window_is_bounded_in_all_and_for_each_device(management_class, window):
    is_directed = management_class == mad.SUBNET_CLASS
    channel = channel_to(lambda packet: (64, packet[193 if is_directed else 29 :][:1]), management_class)
    queries = [(n, bytes([n]) if is_directed else n, 0x15, port) for n in range(1, 101) for port in range(8)]
    assert [data[0] for data, _ in channel.get(queries)] == [query[0] for query in queries]
    devices = Counter(packet[128] for packet in channel.transport.most_waiting)
    assert (devices.total(), max(devices.values())) == (window, 2)


def test_a_switch_that_falls_silent_is_given_up_on_and_what_it_said_is_kept():
    switch = OneSwitch()
    switch.silent_from_port = 10
    answers = channel_to(switch.answer).get([(7, 7, 0x1D, port) for port in range(1, 65)])
    assert list(map(bool, answers)) == [True] * 9 + [False] * 55
    assert switch.counter_queries <= 9 + 3 * 3


@pytest.mark.parametrize(("late", "is_answered"), [("first", True), ("none", False)])
def test_a_slow_answer_counts_and_silence_ends_after_three_attempts(late, is_answered):
    channel = channel_to(lambda _: (64, b"x"), timeout_seconds=0.001)
    wire = channel.transport
    wire.receive = lambda _: (
        wire.waiting.popleft() if late == "first" and len(wire.waiting) == 2 == channel.sent else None
    )
    assert (bool(*channel.get([(7, 7, 1, 0)])), channel.sent) == (is_answered, 2 if is_answered else 3)


def test_a_redirection_is_followed_and_a_refusal_is_not_asked_again():
    def answer(packet):
        if packet[29] == 7:
            return 64, struct.pack(">25xB2xH2xII", 0x30, 9, 5, 0x1234), 0x02
        assert struct.unpack_from(">IIHB", packet, 20) == (5, 0x1234, 9, 3)
        return 64, b"x", 0x0C * (packet[129] == 3)

    channel = channel_to(answer)
    assert list(map(bool, channel.get([(7, 7, 0x12, port) for port in (1, 2, 3)]))) == [True, True, False]
    assert channel.sent == 5


@pytest.mark.parametrize("text", ["0x1122334455667788a", "secret", "-1", "010", str(2**64)])
def test_a_bad_m_key_is_refused_without_being_repeated(text):
    with pytest.raises(InputError, match="NETMON_M_KEY must be") as caught:
        access.read_m_key({"NETMON_M_KEY": text})
    assert text not in str(caught.value)
    assert [access.read_m_key({"NETMON_M_KEY": good}) for good in ("", "0x0010", "16")] == [0, 16, 16]


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")


def test_a_host_reads_its_wide_wait_counter_only_with_access(tmp_path, monkeypatch):
    switch = OneSwitch()
    monkeypatch.setattr(umad, "Umad", lambda *_: Wire(switch.answer))
    monkeypatch.setattr(umad, "UMAD_DIRECTORY", tmp_path / "dev")
    own = "class/infiniband_mad/umad3"
    write(tmp_path, {f"{own}/ibdev": "mlx5_0", f"{own}/port": 1, "class/infiniband/mlx5_0/ports/1/lid": "0x7"})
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
    assert switch.counter_queries == mad.ATTEMPTS

    switch, closed = OneSwitch(mask_2=0), []  # It has no such counter.
    monkeypatch.setattr(Wire, "close", lambda _: closed.append(True))
    narrow = WideWait(tmp_path)
    assert (narrow.read(port), closed) == (({}, None), [True])


def test_the_choice_of_a_local_port():
    local = [
        access.LocalPort("mlx5_0", 1, "InfiniBand", True, 100),
        access.LocalPort("mlx5_1", 1, "InfiniBand", False, 400),
        access.LocalPort("mlx5_2", 1, "Ethernet", True, 800),
        access.LocalPort("mlx5_3", 1, "InfiniBand", True, 400),
    ]
    assert [access.choose(local, device, None).device for device in (None, "mlx5_0")] == ["mlx5_3", "mlx5_0"]
    for device, message in (("mlx5_1", "is active"), ("mlx5_2", "RoCE"), ("mlx5_9", "this host has mlx5_0/1")):
        with pytest.raises(umad.MadError, match=message):
            access.choose(local, device, None)


@pytest.mark.parametrize(("link_layer", "message"), [("Ethernet", "CNPs"), ("InfiniBand", "modprobe ib_umad")])
def test_a_host_that_cannot_sweep_says_why(tmp_path, monkeypatch, link_layer, message):
    def refuse(*_, **__):
        raise umad.MadError("Input/output error")

    monkeypatch.setattr(access, "Umad", refuse)
    monkeypatch.setattr(access, "UMAD_DIRECTORY", tmp_path / "dev")
    write(tmp_path / "class/infiniband/mlx5_0/ports/1", {"link_layer": link_layer, "state": "4: ACTIVE"})
    with pytest.raises(umad.MadError, match=message):
        access.open_channels(tmp_path, None, None, 0.2, 0)


@pytest.mark.parametrize(("device", "port", "plane"), [(None, None, 1), ("mlx5_1", None, 1), ("smi1", 3, 3)])
def test_an_xdr_adapter_sends_subnet_queries_from_its_other_device(tmp_path, monkeypatch, device, port, plane):
    def add(name, number, guid, gbps, mask):
        files = {"link_layer": "InfiniBand", "state": "4: ACTIVE", "rate": f"{gbps} Gb/sec", "cap_mask": mask}
        write(tmp_path / f"class/infiniband/{name}/ports/{number}", files | {"gids/0": f"fe80:0000:0000:0000:{guid}"})

    for n in (0, 1):
        add(f"mlx5_{n}", 1, f"0002:c903:0000:000{n}", 400 + 400 * n, "0xa751ec48")
        for number in (1, 2, 3, 4):
            add(f"smi{n}", number, f"0002:c903:0000:000{n}", 200, "0xa751e848")
    opened = []
    monkeypatch.setattr(access, "Umad", lambda *where: opened.append(where) or Wire(None))
    access.open_channels(tmp_path, device, port, 0.2, None)
    assert opened == [("smi1", plane, 0x81), ("mlx5_1", 1, 0x04), ("mlx5_1", 1, 0x0A)]
