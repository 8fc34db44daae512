"""Whatever the kernel, a switch or a state file holds, a reading goes on, and the collector can take it."""

import types

import msgspec
from hypothesis import given
from hypothesis import strategies as st

from netmon.model.report import SwitchPort
from netmon_agent.check import memory
from netmon_agent.settings import AgentSettings
from netmon_agent.sources import kernel_log, pma
from netmon_agent.switches import counters, subnet
from tests.agent.fake_sysfs import LINK, add_device, read_once, status, write
from tests.damage import damaged_file, quick

DEVICE = {f"ports/1/{name}": text for name, text in LINK.items()} | {
    "ports/1/counters/port_xmit_data": "912",
    "ports/1/counters/port_xmit_wait": "12",
    "board_id": "MT_0000000838",
    "fw_ver": "28.41.1000",
    "device/current_link_width": "16",
    "device/current_link_speed": "32.0 GT/s PCIe",
}


def test_a_file_in_sysfs_costs_only_itself(tmp_path):
    add_device(tmp_path, "mlx5_0", function="0000:18:00.0")

    @quick
    @given(st.sampled_from(sorted(DEVICE)), st.data())
    def check(name, data):
        write(tmp_path / "class/infiniband/mlx5_0", DEVICE | {name: data.draw(damaged_file(DEVICE[name]))})
        report = read_once(tmp_path)
        assert (status(report, "rdma").state, report.ports[0].counters["symbol_error"]) == ("ok", 0)

    check()


def test_a_line_of_the_kernels_log_costs_only_itself(tmp_path, monkeypatch):
    monkeypatch.setattr(kernel_log, "KMSG", tmp_path / "kmsg")
    line = "4,812,93411203,-;NVRM: Xid (PCI:0018:01:00): 149, NETIR_LINK_EVT Fatal XC0 i0 Link 08\n"

    @quick
    @given(damaged_file(line))
    def check(data):
        kernel_log.KMSG.write_bytes(line.encode() + data)
        assert kernel_log.read_xids()[0].fatal

    check()


@quick
@given(st.binary(min_size=192, max_size=192))
def test_any_answer_of_a_switch_makes_a_valid_port(answer):
    channel = types.SimpleNamespace(get=lambda queries: [(answer, 0.0)] * len(queries))
    node, link = subnet.node_of(answer), subnet.link_of(answer, subnet.address_of(answer))
    [reading] = pma.read_counters(channel, [(1, 1, *pma.read_abilities(channel, [1]))])
    port = counters.port_of(node.guid, node.port, link, 8.0, reading, 0.0)
    assert msgspec.json.decode(msgspec.json.encode(port), type=SwitchPort) == port
    assert "\x1b" not in subnet.text_of(answer[:64])
    assert subnet.top_lid_of(answer) < 0xC000


def test_a_damaged_state_file_is_read_or_replaced(tmp_path):
    path, settings = tmp_path / "state.json", AgentSettings()
    state = memory.load(path, settings)
    port = {"device": "mlx5_0", "port": 1, "counters": {"symbol_error": 3}}
    reading = {"schema": 1, "node": "n1", "boot_id": "b", "time": 1, "ports": [port]}

    @quick
    @given(damaged_file(msgspec.json.encode({"view": state.view, "readings": [reading]}).decode(), is_json=True))
    def check(data):
        path.write_bytes(data)
        assert memory.load(path, settings).view == state.view

    check()
