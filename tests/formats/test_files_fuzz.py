"""Whatever is done to a log or a recording, reading and judging it gives a result or an InputError."""

import contextlib
import gzip
import json
import shutil

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from netmon.base.errors import InputError
from netmon.base.text import read_text
from netmon.engine.health import health_of
from netmon.engine.replay import replay
from netmon.explain.verdict import explain
from netmon.formats.logs.files import read_logs
from netmon.model.logs import WATCH_FILE, Given
from netmon.storage import recording
from netmon.terminal.explain_output import markdown
from tests.collector.test_extremes import a_result
from tests.damage import damaged_bytes, damaged_file, quick
from tests.formats.test_port_counters import BASIC
from tests.logs import deepep_log
from tests.needs import ROOT

RECORDING = ROOT / "tests/compat/version1/recording"
HALF = {"alg_bw": 98.0, "bus_bw": 49.0, "nwrong": 0}
NCCL_TESTS = {
    "version": 1,
    "args": ["alltoall_perf"],
    "env": ["NCCL_IB_PKEY=3"],
    "config": {"devices": [{"rank": n, "hostname": f"n{n}", "group": 0, "device_info": "H100"} for n in range(2)]},
    "results": [{"size": 1 << 31, "redop": "none", "root": "-1", "out_of_place": HALF, "in_place": HALF}],
    "out_of_bounds": {"count": 0},
}
RATE = {"tool": "deepep", "phase": "combine", "gbytes_per_s": 40.0, "size_bytes": 1 << 30, "counted_tokens": 9}
PORT = {"node": "n1", "device": "d", "seconds": 9.0, "capacity_bytes_per_s": 5e10, "tx_bytes": 9, "stall_ratio": 0.6}
WATCHED = {"node": "n1", "program": "p", "started_at": 1.0, "ended_at": 9.0, "exit_status": 0, "gpus": 8}
WATCHED["ports"] = [PORT]
WATCHED["sections"] = [
    {"nodes": 2, "ranks": 16, "adapters": 8, "rates": [RATE]},
    {"nodes": 4, "steps": {"tool": "megatron", "seconds": 1.0}, "job": {"gpus": 32, "tp": 2, "batch": 8}},
]
NCCL_MESSAGES = (
    "NCCL version 2.28.9+cuda12.8",
    "NCCL_IB_HCA set by environment to mlx5.",
    "NET/IB : Using [0]mlx5_0:1/IB [1]mlx5_1:1/RoCE [RO]; OOB eth0",
    "Using network IB",
    "comm 0x1 rank 0 nRanks 16 nNodes 2 localRanks 8 localRank 0 MNNVL 0",
    "Channel 07/0 : 8[0] -> 7[7] [receive] via NET/Socket/3",
)
# The benchmarks' and Megatron's text is spoilt in logs/test_logs.py.
LOGS = {
    "nccl-tests.json": json.dumps(NCCL_TESTS),
    "probe.json": json.dumps(a_result(["a", "b", "c", "d"])[0] | {"pairs": []}),
    WATCH_FILE: json.dumps(WATCHED),
    "nccl.log": "".join(f"a:1:2 [0] NCCL INFO {line}\n" for line in NCCL_MESSAGES) + "NVSHMEM v3.3.9\n",
    "nemo.log": "# 2 nodes\n" + "iteration 1/249 | global_batch_size: 8 | train_step_timing in s: 2.505\n" * 3,
    "paxml.log": "# 2 nodes\n" + "I0412 10:01:02.123456 140 programs.py:379] steps/sec: 0.454545\n" * 3,
    "launch.sh": "export H=4096\npretrain.py --hidden-size $H --num-layers 24 model.seq_length=2048\n",
    "perfquery.log": BASIC + BASIC.replace("21", "99"),
    "ibqueryerrors.log": " GUID 0x1 port 1: [PortXmitWait == 4 (4.000)]\n## Summary: 2 nodes checked\n" * 2,
}


def explain_folder(folder):
    logs = read_logs([folder])
    return markdown(explain(logs, Given(collapse_ratio=0.7, link_gbps=400)), logs)


@pytest.mark.parametrize("name", LOGS)
def test_a_log(tmp_path, name):
    (tmp_path / name).write_text(LOGS[name])
    assert explain_folder(tmp_path)

    @quick
    @given(damaged_file(LOGS[name], name.endswith(".json")))
    def check(data):
        (tmp_path / name).write_bytes(data)
        with contextlib.suppress(InputError):
            explain_folder(tmp_path)

    check()


@pytest.mark.parametrize(("name", "field"), [("probe.json", "ranks"), (WATCH_FILE, "batch")])
def test_a_number_too_large_to_compute_with_is_named(tmp_path, name, field):
    (tmp_path / name).write_text(LOGS[name].replace(f'"{field}": ', f'"{field}": {"9" * 400}'))
    with pytest.raises(InputError, match=f"`{field}` is out of range"):
        explain_folder(tmp_path)


@pytest.mark.parametrize("name", sorted(path.name for path in RECORDING.iterdir()))
def test_a_file_of_a_recording(tmp_path, name):
    shutil.copytree(RECORDING, tmp_path, dirs_exist_ok=True)
    text, before = (RECORDING / name).read_text(), ""
    if name == recording.REPORTS:
        *lines, text = text.splitlines(keepends=True)
        before = "".join(lines)

    @quick
    @given(damaged_file(text, ".json" in name))
    def check(data):
        (tmp_path / name).write_bytes(before.encode() + data)
        with contextlib.suppress(InputError):
            assert msgspec.json.encode(health_of(*replay(recording.read_recordings([tmp_path]))))

    check()


def test_any_encoding_packed_or_not(tmp_path):
    saved = [deepep_log(40, 2).encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-be")]
    saved += [gzip.compress(data, mtime=0) for data in saved]

    @quick
    @given(st.sampled_from(saved).flatmap(damaged_bytes))
    def check(data):
        (tmp_path / "a.log").write_bytes(data)
        with contextlib.suppress(InputError):
            assert "\r" not in read_text(tmp_path / "a.log")
        with contextlib.suppress(InputError):
            explain_folder(tmp_path)

    check()
