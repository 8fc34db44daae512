"""`netmon explain` on the output of the diagnostic tools."""

import contextlib
import io
import re

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from netmon.base.errors import InputError
from netmon.explain.verdict import explain
from netmon.formats.logs import files
from netmon.formats.logs.tools import known
from netmon.model.kinds import KINDS
from netmon.model.logs import Given
from netmon.model.tools import MAX_ITEMS
from tests.damage import damaged_text, quick
from tests.explain import tool_texts as t
from tests.logs import explained, nccl_log, saved
from tests.needs import sample

DOWN, UP = " ens1: Link down", " ens1: Link up"
LIMITED = ": 126.016 Gb/s available PCIe bandwidth, limited by 8.0 GT/s PCIe x16 link at 0000:3a:00.0 (capable of "
BUSES = "\tBus: primary=01, secondary=02, subordinate=03, sec-latency=0\n"
SWITCH_PORT = "osm_pi_rcv_process: Switch 0x200000 leaf1 port 3 changed state from {} to {}"
TIMEOUT = "sm_mad_ctrl_send_err_cb: ERR 3113: MAD completed in error (IB_TIMEOUT): SubnGet(NodeInfo)"
SILENT = ": poll_health:971:(pid 0): device's health compromised - reached miss count"
PERFTEST_JSON = '"MsgSize": 65536,\n"BW_average": 11444.0,\n"MsgRate": 0.183105\n'
# Each text has the kind of its one warning, or None, and words of the answer.
# fmt: off
TEXTS = [
    (t.ibstat(*[400] * 7, "Down"), "link_down", "mlx5_7/1 is down"),
    (t.ibstat(*[400] * 7, 200), "link_degraded", "mlx5_7/1 runs at 200"),
    (t.ibstat("Initializing"), "link_down", "subnet manager"),
    (t.ibstat(*[400] * 8, 200, 200, "Down", "Down"), None, "mlx5_10/1, mlx5_11/1 are not active"),
    ("".join(t.on_host(f"gpu0{n}", t.ibstat(400, 400, 400, "Down")) for n in range(3)), None, "3 down"),
    (t.on_host("gpu01", t.ibstat(*[400] * 4)) + t.on_host("gpu02", t.ibstat(400, 400, 400, "Down")), "link_down",
     "gpu02: mlx5_3/1"),
    (t.devinfo(4, 4, 4, 2), "link_degraded", "mlx5_3/1 runs at 200"),
    ("CA 'mlx5_0'\nPort 1:\nState: Down\nPhysical state: LinkUp\n", "link_down", "The cable has a link"),
    ("0 HCAs found:\n", "misconfigured", "found no RDMA adapter"),
    (t.ibstat(400) + "2026-06-03 17:48:01 ERROR the loader gave up\n", "software", "the loader gave up"),
    ("Failed to modify QP to RTS\n Unable to Connect the HCA's through the link\n", "transport_error", "show_gids, -x"),
    (t.mlx5(": CREATE_MKEY(0x200) op_mod(0x0) failed, status limits exceeded(0x8)"), "software", "ran out of"),
    (t.mlx5(": MODIFY_CQ(0x403) op_mod(0x0) failed, status bad parameter(0x3)"), None, "refused a command"),
    (t.mlx5(": Port module event: module 1, Cable unplugged"), None, "cable unplugged"),
    (t.devinfo(0), "link_down", "Polling"),
    (t.devinfo(4, 4), None, "2 active at 400 Gb/s"),
    ("mlx5_0 port 1 ==> ib0 (Up)\nmlx5_1 port 1 ==> ib1 (Down)\n", None, "1 in an unknown state"),
    ("".join(f"mlx5_{n} port 1 ==> ib{n} (Down)\n" for n in range(8)), None, "does not need it"),
    ("mlx5_0 port 1 ==> eth0 (Down)\n", "link_down", "mlx5_0/1"),
    ("0000:1b:00.0 mlx5_0 (MT4129 - X) fw 28.1 port 1 (ACTIVE) ==> ib0 (Down)\n", None, "1 active"),
    ("NVRM: Xid (PCI:0000:1b:00): 45, pid=7, name=a, Ch 00000003 caused by previous Xid 145\n", "nvlink_errors", "145"),
    ("link mlx5_0/1 state ACTIVE physical_state LINK_UP netdev eth0\n", None, "1 active"),
    ("ibwarn: [7] mad_rpc_open_port: can't open UMAD port ((null):0)\n", "misconfigured", "ib_umad"),
    ("Jun 03 17:48:01 gpu01 nv-fabricmanager[7]: its driver interface version 570.1 don't match with driver version",
     "nvlink_fabric", "gpu01: Fabric Manager did not start"),
    ("start.sh[7]: a request failed [NV_WARN_NOTHING_TO_DO]\n", "nvlink_fabric", "found no NVSwitch"),
    ("nv-fabricmanager[7]: Successfully configured all the available NVSwitches\n", None, "no error"),
    ("No IB devices found\n", "misconfigured", "/dev/infiniband"),
    (t.mlxlink(), None, "400 Gb/s"),
    (t.mlxlink(opcode=15, advice="Bad signal integrity"), "link_marginal", "cable or optics"),
    (t.mlxlink(errors=90000, ratio="3E-11"), "link_marginal", "3e-11 after correction"),
    (t.mlxlink(light="2.1,-9.5 [-6.9..5]"), "link_marginal", "receives -9.5 dBm"),
    (t.mlxlink(raw="3E-3"), "link_marginal", "0.003"),
    (t.mlxlink(downs=200), "link_flapping", "200 times"),
    (t.mlxlink(downs=5), None, "5 times"),
    (t.mlxlink() + "# mlxlink -d mlx5_3\n" + t.mlxlink(state="Polling", opcode=2, advice="Negotiation failure"),
     "link_down", "mlx5_3 has no link"),
    (t.mlxlink() + t.mlxlink(state="Disable", opcode=1024, advice="Cable is unplugged"), None, "1 of them up"),
    (t.nvlinks("1111", "1010", "1111"), "nvlink_down", "GPU 1 has 2 of its 4 NVLinks up: links 1, 3 are inactive"),
    (t.nvlinks("1111", None), "nvlink_down", "GPU 1 has 0 of its 4"),
    (t.nvlinks("111010"), "nvlink_down", "links 3, 5"),
    (t.nvlinks(None, None), "nvlink_down", "fabricmanager"),
    (t.nvlinks("1100", "1100"), None, "2 GPUs with 2 NVLinks up"),
    (t.nvlinks("1100", name="NVIDIA H800"), None, "2 NVLinks up"),
    (t.nvlinks("1111", "1111", "0000", name="NVIDIA A100 80GB PCIe"), None, "1 GPU with 0"),
    (t.nvlink_errors(5000), None, "5000 crc on link 4"),
    (t.nvlink_errors(5000) + t.nvlink_errors(5400), "nvlink_errors", "between the readings: 400 crc"),
    (t.nvlink_errors(1, "Link recovery failed events"), "nvlink_errors", "recovery_failed"),
    (t.matrix(), None, "joined by NV18"),
    (t.matrix(cut_off=5), "nvlink_down", "GPU 5"),
    (t.lspci(1, t.ADAPTER) + t.lspci(2, t.ADAPTER, width=8), "pcie_degraded", "02:00.0 runs its PCIe link at Gen5 x8"),
    (t.lspci(1, t.ADAPTER, speed=16) + t.lspci(2, t.ADAPTER, speed=16), None, "Gen4 x16, 252 Gb/s"),
    (t.lspci(1, t.GPU) + t.lspci(2, t.GPU, width=4), "pcie_degraded", "GPU at 02:00.0"),
    (t.lspci(1, t.GPU, speed=2.5) + t.lspci(2, t.ROOT_PORT, width=4, acs=True), None, "1 GPU at Gen1 x16"),
    (t.lspci(1, t.SWITCH, acs=True), "misconfigured", "1 PCIe switch port (01:00.0)"),
    (t.lspci(1, t.SWITCH, acs=True) + BUSES + t.lspci(3, t.GPU), "misconfigured", "(01:00.0)"),
    (t.lspci(1, t.SWITCH, acs=True) + BUSES + t.lspci(4, t.GPU), None, "none of them a switch in front"),
    ("1b:00.0 3D controller [0302]: NVIDIA Corporation GA100 [10de:20b0]\n", None, "lspci -vv"),
    (t.kernel("Kernel panic - not syncing: Fatal exception"), "device_error", "crashed"),
    (t.kernel("python[7]: segfault at 7f ip 7f sp 7f error 4 in libnccl.so.2[7f+d3]"), "software", "libnccl"),
    (t.kernel("infiniband mlx5_0: create_qp:3047:(pid 2): Create QP type 2 failed"), None, "Create QP"),
    (t.kernel(*(f"infiniband mlx5_0: Port: 1 Link {state}" for state in ("ACTIVE", "DOWN"))), "link_down", "mlx5_0/1"),
    (t.nvlinks("11") + "all links are inActive\n", None, "2 NVLinks up"),
    (t.ACS_ON + t.ACS_ON.replace("+", "-"), "misconfigured", "ACS is on at 1 of 2"),
    ("LnkSta: Speed 16GT/s (ok), Width x8 (downgraded)\n", "pcie_degraded", "Gen4 x8"),
    ("LnkSta: Speed 2.5GT/s (downgraded), Width x16 (ok)\n", None, "idle GPU"),
    (t.mlx5(LIMITED + "504.112 Gb/s with 32.0 GT/s PCIe x16 link)"), "pcie_degraded", "Gen3 x16, and can do Gen5"),
    (t.mlx5(": 252.048 Gb/s available PCIe bandwidth (16.0 GT/s PCIe x16 link)",
            ": mlx5_pcie_event:297:(pid 11): PCIe slot power capability was not advertised."), None, "252 Gb/s"),
    (t.mlx5(": poll_health:971:(pid 0): device's health compromised - reached miss count"), "device_error", "firmware"),
    (t.mlx5(": Port module event[error]: module 0, Cable error, Bus stuck"), "link_errors", "cable or module"),
    (t.mlx5(": mlx5_load_one failed with error code -22"), "device_error", "could not start"),
    (t.mlx5(": mlx5_cmd_out_err:808:(pid 1): CREATE_MKEY(0x200) op_mod(0x0) failed"), None, "does not know"),
    (t.mlx5(DOWN, DOWN, UP), None, "no error"),
    (t.mlx5(UP, DOWN), "link_down", "ens1"),
    (t.mlx5(*[UP, DOWN] * 3, UP), "link_flapping", "3 times"),
    (t.xid(145, "RLW_RXPIPE Nonfatal XC0 i0 Link 11") + t.xid(45), "nvlink_errors", "Xid 145"),
    (t.xid(149, "NETIR_LINK_EVT Fatal XC0 i0 Link 08"), "nvlink_errors", "fatal Xid 149"),
    (t.xid(79), "pcie_degraded", "fallen off"),
    (t.xid(31), "software", "compute-sanitizer"),
    (t.xid(48), "device_error", "memory"),
    (t.xid(999), None, "Xid 999"),
    (t.kernel("nvidia-nvswitch3: SXid (PCI:0000:05:00.0): 20034, Fatal, Link 30"), "nvlink_errors", "NVSwitch"),
    (t.kernel("DMAR: [DMA Write NO_PASID] Request device [3b:00.0] fault addr 0x1"), "misconfigured", "IOMMU"),
    (t.opensm("state_mgr_is_sm_port_down: ERR 3309: SM port with GUID:01 is unknown"), "subnet_manager", "own port"),
    (t.opensm(TIMEOUT, "Received SMP on a 3 hop path: Initial path = 0,1,17,4, Return path  = 0,0,0,0"),
     "subnet_manager", "0,1,17,4 is a path"),
    (t.mlx5(SILENT, ": print_health_info:9:(pid 0): synd 0x10: High temperature"), "device_error", "overheated"),
    (t.mlx5(SILENT, ": print_health_info:9:(pid 0): fw_ver 65535.65535.65535"), "device_error", "answers on PCIe"),
    (t.mlx5(SILENT, ": Detected insufficient power on the PCIe slot"), "device_error", "stopped answering"),
    ("Unable to create QP.\n Couldn't create IB resources\n", "software", "create its queues"),
    ("Event: RDMA_CM_EVENT_REJECTED; error: 8.\nFailed to handle RDMA CM event.\n", "software", "refused"),
    ("Event: RDMA_CM_EVENT_ADDR_ERROR; error: -19.\n", "transport_error", "no RDMA path"),
    ("cuMemAlloc error=2\n Couldn't create IB resources\n", "software", "GPU memory"),
    ("Couldn't post send: qp 0 scnt=0\n", "software", "refused a request"),
    (t.perftest({512: 9}) + t.perftest({512: 40}), None, "a like run reaches 40"),
    (t.opensm(TIMEOUT), "subnet_manager", "unanswered"),
    (t.opensm(TIMEOUT, "SUBNET UP"), None, "came up afterwards"),
    (t.opensm(*[SWITCH_PORT.format("ACTIVE", "DOWN"), SWITCH_PORT.format("DOWN", "INIT")] * 3), "link_flapping",
     "leaf1 port 3"),
    (t.opensm(SWITCH_PORT.format("ACTIVE", "DOWN"), SWITCH_PORT.format("DOWN", "INIT")), None, "came back"),
    (t.counters(local_ack_timeout_err=2705, np_cnp_sent=0), None, "second reading"),
    (t.counters(local_ack_timeout_err=5) + t.counters(local_ack_timeout_err=2705), "packet_loss", "+2700"),
    (t.counters(local_ack_timeout_err=2705) + t.counters(local_ack_timeout_err=5), None, "went down"),
    (t.counters(local_ack_timeout_err=5) + t.counters("mlx5_1", local_ack_timeout_err=2705), None, "2 ports"),
    (t.counters(np_cnp_sent=5) + t.counters(np_cnp_sent=900000), None, "np_cnp_sent +899995"),
    ("NIC statistics:\n  rx_crc_errors_phy: 1\nNIC statistics:\n  rx_crc_errors_phy: 90\n", "link_errors", "+89"),
    ("link mlx5_0/1 rx_write_requests 7 out_of_sequence 12 packet_seq_err 0\n", None, "out_of_sequence 12"),
    (" Completion with error at client\n Failed status 12: wr_id 0 syndrom 0x81\n", "transport_error", "GID index"),
    (t.kernel("infiniband efa_0: Failed to register mr [-12]"), "software", "efa_0 could not register"),
    (t.kernel("infiniband bnxt_re1: Failed to modify HW QP"), None, "bnxt_re1"),
    (t.kernel("NVRM: nvAssertFailed: Assertion failed: x @ gpu.c:1"), None, "does not know"),
    (t.kernel("NVRM: The NVIDIA GPU 0000:1b:00.0", "NVRM: (PCI ID: 10de:2330) installed in this system has",
              "NVRM: fallen off the bus and is not responding"), "pcie_degraded", "0000:1b:00.0 is a GPU that has"),
    (t.kernel("nvidia 0000:1b:00.0: AER: aer_status: 0x00000001, aer_mask: 0x00000000"), None, "had a PCIe error"),
    ('{\n"result" : {\n"output" : {\n"Operational Info" : {\n"FEC" : "No FEC",\n"Speed" : "IB-HDR",\n'
     '"State" : "Active",\n"Width" : "4x"\n', None, "200 Gb/s"),
    ("Couldn't allocate MR\nfailed to create mr\n Couldn't create IB resources\n", "software", "nvidia_peermem"),
]
# fmt: on


def judged(*texts, **facts):
    return explain([files._parse(io.StringIO(text)) for text in texts], Given(collapse_ratio=0.7, **facts))


def warnings(doc):
    return [finding.kind for finding in doc.findings if finding.is_serious]


@pytest.mark.parametrize(("text", "kind", "words"), TEXTS, ids=[words for _, _, words in TEXTS])
def test_each_tool_gets_its_answer_however_it_is_pasted(text, kind, words):
    doc = judged(text)
    assert warnings(doc) == [kind] * bool(kind)
    assert words in " ".join([doc.summary, *doc.notes, *(f"{f.summary} {f.next_step}" for f in doc.findings)])
    assert doc.verdict != "healthy"
    pasted = "I ran this:\n```\n" + "".join(f"> {line.expandtabs()} \n" for line in text.splitlines()) + "```\n"
    assert judged(pasted).summary == doc.summary


@pytest.mark.parametrize(
    ("texts", "link_gbps", "verdict", "words"),
    [
        ([t.perftest({65536: 13.23})], 200, "slow", "13.2 Gb/s on mlx5_0, 7% of the link"),
        ([t.perftest({65536: 13.23})], None, "undetermined", "--link-gbps"),
        ([t.perftest({65536: 190}), t.ibstat(400)], None, "slow", "48% of the link"),
        ([t.perftest({2: 5, 65536: 23000}, unit="MiB/sec")], 200, "healthy", "193 Gb/s"),
        ([t.perftest({65536: 390}, "RDMA_Write Bidirectional BW Test")], 400, "slow", "195 Gb/s each way"),
        ([t.perftest({65536: 390})], 200, "undetermined", "more than a link"),
        ([t.perftest({64: 3})], 200, "undetermined", "too small"),
        ([t.perftest({65536: 380, 1 << 23: 90})], None, "slow", "down from 380"),
        (
            [t.perftest({65536: 380}), t.perftest({65536: 90}, before="initializing CUDA\n")],
            None,
            "slow",
            "host memory",
        ),
        ([t.perftest({65536: 380}) + t.perftest({65536: 90}, device="mlx5_1")], 400, "slow", "mlx5_1"),
        ([t.perftest({65536: 380}) + t.perftest({})], 400, "undetermined", "no figure"),
        ([t.perftest({65536: 380}), t.mlxlink(raw="3E-3")], 400, "undetermined", "raw bit error rate"),
        ([PERFTEST_JSON], 100, "healthy", "96 Gb/s"),
        ([" #bytes #iterations t_avg[usec] tps average\n 2 1000 1.85 270000\n"], None, "undetermined", "1.85 micro"),
    ],
)
def test_perftest_is_judged_against_the_link_and_like_runs(texts, link_gbps, verdict, words):
    doc = judged(*texts, link_gbps=link_gbps)
    assert (doc.verdict, bool(doc.suspects)) == (verdict, verdict == "slow")
    assert words in doc.summary


@pytest.mark.parametrize("prefix", ["2025-01-02T03:04:05.123Z ", "[pod/w-0/main] ", "[1,0]<stdout>:", "0: ", "node: "])
def test_a_prefix_before_each_line_changes_no_finding(prefix):
    text = t.mlxlink(raw="3E-3") + t.lspci(1, t.GPU, width=4) + t.nvlinks("11", "10") + t.perftest({65536: 9})
    doc = judged("".join(prefix + line for line in text.splitlines(keepends=True)), link_gbps=400)
    assert warnings(doc) == ["link_marginal", "nvlink_down", "pcie_degraded", "slow_run"]


def test_a_failed_device_or_perftest_is_the_verdict_and_the_first_finding():
    broken = t.perftest({2: 5}) + " Failed status 12: wr_id 0 syndrom 0x81\n"
    for text, words in [(t.xid(79), "fallen off"), (broken, "never acknowledged")]:
        doc = judged(t.ibstat(*[400] * 7, 200), text)
        assert (doc.verdict, doc.failed, doc.summary) == ("failed", True, doc.findings[0].summary)
        assert words in doc.summary


def test_a_tool_qualifies_a_benchmark_but_never_clears_it(tmp_path):
    good, small = nccl_log("alltoall", 2, 92), nccl_log("alltoall", 4, 5, sizes=[1 << 20])
    for texts, verdict in [
        ((good, t.ibstat(400, 400)), "healthy"),
        ((good, t.xid(79)), "undetermined"),
        ((small, t.perftest({65536: 390})), "undetermined"),
    ]:
        assert explained(*saved(tmp_path, *texts), "--link-gbps", 400)["verdict"] == verdict


def test_a_real_sysfs_tree_through_grep_has_no_warning():
    paths = sorted(sample("sysfs/gpud-h100").glob("class/infiniband/*/ports/1/*counters/*"))
    text = "".join(f"{path}:{path.read_text().strip()}\n" for path in paths)
    assert "9 ports" in judged(text).summary
    assert not warnings(judged(text)) + warnings(judged(text, text))


def test_a_crash_of_perftest_does_not_hide_its_error():
    doc = judged("Couldn't allocate MR\nSegmentation fault (core dumped)\n")
    assert (doc.verdict, doc.summary.startswith("perftest could not register")) == ("failed", True)


def test_output_that_spans_two_pieces_is_read_whole(monkeypatch):
    text = t.nvlinks("1111", "1101")
    whole = judged(text).summary
    monkeypatch.setattr(files, "_PIECE_CHARS", 100)
    assert judged(text).summary == whole


def test_only_so_many_devices_are_kept():
    text = "".join(f"NVRM: Xid (PCI:0000:{n:x}:00): 79, gone\n" for n in range(MAX_ITEMS + 50))
    assert len(files._parse(io.StringIO(text)).tools.xids) == MAX_ITEMS + 1
    assert f"only the first {MAX_ITEMS}" in judged(text).notes[0]


def test_each_known_message_has_a_kind_and_a_whole_sentence():
    for pattern, meaning in filter(lambda row: row[1], known.ROWS):
        assert meaning.kind in KINDS
        assert "on" in pattern.groupindex or not re.match(r"(?:is|had|logged) ", meaning.problem)


@settings(quick, deadline=None)
@given(st.sampled_from([t.perftest({65536: 9}), PERFTEST_JSON, *(text for text, _, _ in TEXTS)]).flatmap(damaged_text))
def test_damaged_output_is_judged_or_refused(text):
    with contextlib.suppress(InputError):
        assert msgspec.json.encode(judged(text, link_gbps=200))
