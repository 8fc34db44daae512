"""The formats of which there is no capture, in the layouts of their sources' print statements."""

import contextlib
import gzip
import json
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from netmon.base.errors import InputError
from netmon.explain.verdict import explain
from netmon.formats.logs.files import read_log
from netmon.formats.logs.reader import Lines, LogReader
from netmon.model.logs import Given, Log
from tests.logs import HEADER, deepep_log, explained, kinds, megatron_log, nccl_log, saved, wire

LOW_LATENCY = "".join(
    f"[rank {rank}] Dispatch + combine bandwidth: 51.00 GB/s, avg_t=432.00 us, min_t=420.00 us, max_t=440.00 us\n"
    f"[rank {rank}] Dispatch bandwidth: {47 + rank}.00 GB/s, avg_t=156.00 us | "
    "Combine bandwidth: 53.00 GB/s, avg_t=274.00 us"
    f"[rank {rank}] Dispatch send/recv time: 18.00 + 20.00 us | Combine send/recv time: 20.00 + 30.00 us\n"
    for rank in range(3)
)
EP_LOW_LATENCY = """=== NCCL EP Performance Benchmark ===
  Tokens:          128
[Rank 0] Dispatch:         avg=9.00 us, min=48.00 us, max=52.00 us, throughput=1.00 GB/s
=== Summary (Low Latency, across 32 ranks) ===
--- Host-observed performance ---
Dispatch (BF16):  avg=300.00 us, min=48.00 us, max=52.00 us
                  throughput: avg=48.00 GB/s, min=24.00 GB/s (rank 3), max=26.00 GB/s (rank 1)
Combine (BF16):   avg=360.00 us, min=43.00 us, max=47.00 us
                  throughput: avg=40.00 GB/s, min=29.00 GB/s (rank 5), max=31.00 GB/s (rank 2)
Total (D+C):      avg=660.00 us, min=91.00 us, max=99.00 us
                  throughput: avg=43.60 GB/s, min=26.00 GB/s (rank 4), max=29.00 GB/s (rank 0)
--- Kernel-only performance ---
Dispatch:    avg=276.92 us, min=1.00 us, max=1.00 us
                  throughput: avg=52.00 GB/s, min=1.00 GB/s, max=1.00 GB/s
"""
EP_HIGH_THROUGHPUT = """=== NCCL EP Performance Benchmark ===
  Tokens:          4096
=== Summary (High Throughput recipe none, across 16 ranks) ===
Dispatch:    total=2000.00 us (min=1.00, max=1.00)
             send: total_bw=200.00  nvl_bw=100.00  rdma_bw=100.00 GB/s
Combine:     total=2500.00 us (min=1.00, max=1.00)
Total (D+C): avg=4500.00 us, min=1.00 us, max=1.00 us
Logical payload bytes (per-rank avg): total_send=352.32 MB (24576 tokens), rdma_send=176.16 MB (12288 tokens)
"""


def v2_log(scale_out, microseconds, ranks="2 x 8"):
    return (
        f" > Ranks: {ranks}\n > Experts: 8/256\n > Tokens: 8192 (max: 8192), hidden: 7168\n"
        " > Testing with use_fp8_dispatch=1, num_bias=0 ...\n"
        f"   * EP:   3/16 | dispatch: {scale_out} GB/s (SO), 265 GB/s (SU), {microseconds}.000 us, 398309184 bytes |\n"
    )


def read(text):
    reader = LogReader()
    reader.feed(text)
    return reader.finish()


def test_deepep_low_latency(tmp_path):
    result = explained(*saved(tmp_path, LOW_LATENCY), "--node-counts", 4)
    assert (result["verdict"], wire(result, "dispatch_fp8"), wire(result, "combine")) == ("healthy", [36], [39.75])


def test_deepep_v2_without_local_traffic_is_not_discounted_twice(tmp_path):
    assert wire(explained(*saved(tmp_path, v2_log(80, 1520))), "dispatch_fp8") == [40]
    assert wire(explained(*saved(tmp_path, v2_log(40, 1520))), "dispatch_fp8") == [40]


def test_deepep_v2_on_one_wide_domain_is_not_called_one_node(tmp_path):
    assert "node count" in explained(*saved(tmp_path, v2_log(0, 1520, "1 x 16")))["summary"]


def test_ep_bench_low_latency_prefers_kernel_times(tmp_path):
    paths = saved(tmp_path, EP_LOW_LATENCY)
    assert "--node-counts" in explained(*paths)["summary"]
    result = explained(*paths, "--gpus-per-node", 8)
    assert (result["verdict"], wire(result, "dispatch_bf16"), wire(result, "combine")) == ("healthy", [39], [30])


def test_ep_bench_high_throughput_counts_a_token_once_for_a_node(tmp_path):
    result = explained(*saved(tmp_path, EP_HIGH_THROUGHPUT), "--node-counts", 2)
    assert wire(result, "dispatch_bf16") == pytest.approx([4096 * 14336 / 2e6], rel=1e-3)
    assert result["findings"] == []


@pytest.mark.parametrize(
    ("old", "new", "limit"),
    [
        ("recipe none", "FP8", "FP8"),
        ("4096", "16384", "8192 tokens"),
        ("16 ranks", "128 ranks", "8 nodes of 8"),
        ("  Tokens", "NCCL version 2.28.9+cuda12.8\n  Tokens", "NCCL older than 2.29; CUDA older than 13"),
    ],
)
def test_nccl_ep_limits(tmp_path, old, new, limit):
    result = explained(*saved(tmp_path, EP_HIGH_THROUGHPUT.replace(old, new)), "--gpus-per-node", 8)
    assert limit in result["findings"][0]["summary"]


def test_nccl_tests_json_keeps_no_secrets(tmp_path):
    half = {"time": 1.0, "alg_bw": 98.0, "bus_bw": 49.0, "nwrong": 0}
    device = {"group": 0, "pid": 1, "device": 0, "device_hex": "0x1b", "device_info": "NVIDIA H100"}
    row = {"size": 1 << 31, "count": 1, "type": "float", "redop": "none", "root": "    -1"}
    document = {
        "version": 1,
        "args": ["./build/alltoall_perf", "-J", "out.json"],
        "env": ["HF_TOKEN=hunter2", "NCCL_API_KEY=hunter2", "NCCL_IB_PKEY=3"],
        "config": {"devices": [{"rank": rank, "hostname": f"n{rank}", **device} for rank in range(2)]},
        "results": [{**row, "out_of_place": half, "in_place": {**half, "nwrong": None}}],
        "out_of_bounds": {"count": 0, "okay": "true"},
    }
    result = explained(*saved(tmp_path, json.dumps(document)), "--link-gbps", 400)
    assert (result["phases"], wire(result, "alltoall")) == ({"alltoall": "healthy"}, [49])
    assert result["settings"] == {"NCCL_API_KEY": "(hidden)", "NCCL_IB_PKEY": "3"}
    with pytest.raises(InputError, match="cut short"):
        read_log(*saved(tmp_path, json.dumps(document)[:-40]))


@pytest.mark.parametrize(
    ("header", "row"),
    [
        (HEADER.replace("time", "cputime"), "1073741824 1 float none -1 4.1 98.00 49.00 0 4.1 96.00 48.00 N/A"),
        (
            HEADER + " timestamp",
            "1073741824 1 half none -1 1.1e+04 98.00 49.00 0 9 96.00 48.00 N/A 2026-01-05 10:11:12",
        ),
        (
            HEADER.replace("#wrong", "#wrong i_min i_max i_p99 i_cv%"),
            "1073741824 1 bfloat16 none -1 10956 98.00 49.00 0 1 2 3 4 10956 96.00 48.00 N/A 1 2 3 4",
        ),
        ("", "1073741824 1 float none -1 10956 98.00 49.00 0 10956 96.00 48.00 N/A"),
        (
            HEADER,
            "1073741824 1 float none -1gpu1:5:6 [0] NCCL INFO Connected all trees\ngpu1:5:7 [1] NCCL INFO x\n"
            " 10956 98.00 49.00 0gpu1:5:6 [0] NCCL INFO Connected all rings\n 10956 96.00 48.00 N/A",
        ),
    ],
)
def test_column_layouts_and_spliced_rows(header, row):
    [section] = read(f"{header}\n{row}\n")
    assert (section.rates[0].gbytes_per_s, section.rates[0].average_gbytes_per_s) == (49, 48.5)


def test_a_log_cut_anywhere_never_gives_a_wrong_figure():
    for text, figure in ((nccl_log("alltoall", 2, 45.25, 1), 45.25), (deepep_log(45.25), 45.25)):
        for cut in range(len(text)):
            for part in (text[:cut], text[cut:]):
                assert {rate.gbytes_per_s for section in read(part) for rate in section.rates} <= {figure}, part


def test_split_communicators_are_judged_as_one_group(tmp_path):
    text = nccl_log("alltoall", 4, 45, 2)
    for rank in range(1, 8, 2):
        text = text.replace(f"Rank  {rank} Group  0", f"Rank  {rank} Group  1")
    assert wire(explained(*saved(tmp_path, text)), "alltoall") == pytest.approx([45])


@pytest.mark.parametrize(
    ("line", "tool"),
    [
        ("Training epoch 0, iteration {0}/99 | global_batch_size: 8 | train_step_timing in s: {1} | x: 1\n", "nemo"),
        ("Epoch 0: : 2%| | {0}/128 [00:47<49:46, global_step={0}.0, train_step_timing in s={1}]\r", "nemo"),
        ("I0412 10:01:02.123456 140 programs.py:379] steps/sec: {2:f}\n", "paxml"),
    ],
)
def test_step_times_leave_out_the_first(tmp_path, line, tool):
    text = line.format(0, 50.0, 1 / 50) + line.format(2, 2.5, 1 / 2.5)
    steps = read_log(*saved(tmp_path, text)).sections[0].steps
    assert (steps.tool, steps.seconds) == (tool, 2.5)


@pytest.mark.parametrize(
    "script",
    [
        "#SBATCH --nodes=4\nTP=2\nexport LAYERS=${LAYERS:-24}\n# --hidden-size 1\n"
        "torchrun x.py --num-layers $LAYERS \\\n"
        "  --hidden-size 4096 --tensor-model-parallel-size ${TP} --overlap-grad-reduce --bf16\n",
        "python gpt.py trainer.num_nodes=4 model.num_layers=24 model.hidden_size=4096 \\\n"
        "  model.tensor_model_parallel_size=2 +model.optim.overlap_grad_sync=True\n",
        "  num_nodes: 4\n  num_layers: 24\n  hidden_size: 4096\n  tensor_model_parallel_size: 2\n"
        "    overlap_grad_sync: true\n",
    ],
)
def test_launch_scripts(script):
    [section] = read(script)
    assert section.job.items() >= {"nodes": 4, "layers": 24, "hidden": 4096, "tp": 2, "overlap_grad_reduce": 1}.items()


def test_query_groups_count_only_when_they_are_switched_on():
    for switch, expected in ((False, None), (True, 1)):
        [section] = read(megatron_log(1, group_query_attention=switch, num_query_groups=1))
        assert section.job.get("kv_heads") == expected


@pytest.mark.parametrize(
    ("line", "severity"),
    [
        ("transport.cpp:nvshmemi_transport_init:282: init failed for transport: IBGDA", "warning"),
        ("WARN: ibgda_nic_mem_gpu_map failed. We may need to use the CPU fallback path.", "info"),
        ("ibgda.cpp 5285 NIC handler will be CPU with host memory backend.", "info"),
        ("a:1:2 [0] NCCL INFO Channel 00/0 : 0[0] -> 8[0] [send] via NET/IB/0", "warning"),
    ],
)
def test_library_warnings(tmp_path, line, severity):
    result = explained(*saved(tmp_path, line))
    assert (kinds(result), result["findings"][0]["severity"]) == (["software"], severity)


@pytest.mark.parametrize(
    ("line", "nodes"),
    [
        *((line, 4) for line in ("## 4 Nodes", "=== 4-node run ===", "4 nodes:", "# nodes: 4", "[4 nodes]")),
        *((line, 4) for line in ("Results on 4 nodes:", "With four nodes I get:", "# DeepEP, 4 x H800 nodes")),
        *((line, 4) for line in (" 0: # 4 nodes", "[default0]:4 nodes:", "Apr 16 10:11:12 gpu01 sh[7]: ## 4 nodes")),
        *((line, 4) for line in ("Our setup is 4 nodes, with 8 GPUs each", "I ran this on 4 nodes:")),
        *((line, None) for line in ("Our cluster has 4 nodes", "the test lost 4 nodes, and ended")),
        *((line, None) for line in ("4 nodes failed", "ERROR: 4 nodes, lost", "0: lost 4 nodes:", "# 0 nodes")),
        *((line, None) for line in ("# from 2 to 4 nodes", "# 2 nodes vs 4 nodes", "# srun --nodes=4", "# node4")),
    ],
)
def test_headings(line, nodes):
    assert read(f"{line}\n{deepep_log(40)}")[0].heading_nodes == nodes


@pytest.mark.parametrize(
    ("name", "nodes"),
    [("4nodes.log", 4), ("nodes-08.log", 8), ("node4.log", None), ("rack2-node3.log", None), ("v1-node-3.log", None)],
)
def test_file_names(tmp_path, name, nodes):
    (tmp_path / name).write_text(deepep_log(40))
    assert read_log(tmp_path / name).name_nodes == nodes


def test_bytes_may_arrive_one_at_a_time():
    lines, data = Lines("utf-16"), "a\r\nü\rc".encode("utf-16")
    assert "".join([*(lines.take(bytes([byte])) for byte in data), lines.take(b"")]) == "a\nü\nc"


def test_a_cut_gzip_file_is_refused(tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress(deepep_log(40).encode())[:-12])
    with pytest.raises(InputError, match="cut short"):
        read_log(tmp_path / "a.gz")


def test_a_line_without_end_is_not_kept(tmp_path):
    with gzip.open(tmp_path / "a.gz", "wb", compresslevel=1) as file:
        file.writelines([b"x" * (1 << 20)] * 48 + [b"\n", deepep_log(40).encode()])
    tracemalloc.start()
    log = read_log(tmp_path / "a.gz")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert log.sections[0].rates[0].gbytes_per_s == 40
    assert peak_bytes < 16 << 20


LOGS = [LOW_LATENCY, EP_LOW_LATENCY, EP_HIGH_THROUGHPUT, v2_log(80, 1520), deepep_log(40, 2), deepep_log(0, 4)]
LOGS += [nccl_log(name, nodes, 40, 1) for name in ("alltoall", "all_reduce") for nodes in (2, 3)]
LOGS += [megatron_log(1, num_layers=2, hidden_size=8, seq_length=8, vocab_size=8, world_size=8, kv_channels=2)]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(LOGS), min_size=1, max_size=3), st.randoms(use_true_random=False), st.booleans())
def test_damaged_logs_never_crash(texts, random, with_options):
    words = "".join(texts).split(" ")
    for _ in range(random.randrange(12)):
        words[random.randrange(len(words))] = random.choice(["", "0", "0.00", "1", "\n", "\n# 2 nodes\n", "9" * 30])
    options = {"link_gbps": 400, "gpus_per_node": 8, "nvlink_domain_gpus": 16, "peak_tflops": 9} if with_options else {}
    with contextlib.suppress(InputError):
        assert explain([Log(name="a", sections=read(" ".join(words)))], Given(collapse_ratio=0.7, **options)).summary


def test_a_damaged_result_is_not_dropped_in_silence(tmp_path):
    result = explained(*saved(tmp_path, deepep_log(40, 2) + "[tuning] Best combine: SMs 24, NVL chunk 2, RDMA chu"))
    assert any("cut or damaged" in note for note in result["notes"])


def test_one_small_communicator_is_not_the_whole_job(tmp_path):
    comm = "a:1:2 [0] NCCL INFO comm 0x1 rank 0 nRanks 8 nNodes 1 localRanks 8 localRank 0 MNNVL 0\n"
    paths = saved(tmp_path, comm + megatron_log(1, world_size=32))
    assert explained(*paths, "--gpus-per-node", 8)["runs"][0]["nodes"] == 4
