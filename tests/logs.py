"""Logs in the layouts of the tools that print them, with made-up figures, and a short way to explain them."""

import json

from click.testing import CliRunner

from netmon.cli.main import app
from netmon.model.collectives import bus_factor

HEADER = "#       size         count      type   redop    root     time   algbw   busbw  #wrong" + (
    "     time   algbw   busbw  #wrong"
)


def run_explain(*arguments):
    return CliRunner().invoke(app, ["explain", *map(str, arguments)], catch_exceptions=False)


def explained(*arguments):
    done = run_explain(*arguments, "--json")
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout)


def saved(folder, *texts):
    paths = [folder / f"{chr(97 + index % 26)}{index}.log" for index in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(text)
    return paths


def kinds(document):
    return [finding["kind"] for finding in document["findings"]]


def wire(document, phase):
    return [run.get("wire_gbytes_per_s") for run in document["runs"] if run["phase"] == phase]


def nccl_log(program, hosts, bus_gbytes_per_s, gpus=8, sizes=(1 << 30, 1 << 31), gpu="NVIDIA H100"):
    hosts = [f"gpu{n:02}" for n in range(1, hosts + 1)] if isinstance(hosts, int) else hosts
    ranks = [host for host in hosts for _ in range(gpus)]
    algorithm = bus_gbytes_per_s / bus_factor(program.replace("_", ""), len(ranks))
    lines = [f"# Collective test starting: {program}_perf", "# nThread 1 nGpus 1 minBytes 8 maxBytes 8"]
    lines += [
        f"#  Rank {r:2} Group  0 Pid 7 on {host} device {r % gpus:2} [0x1b] {gpu}" for r, host in enumerate(ranks)
    ]
    lines.append(HEADER)
    operation = "none" if program in ("alltoall", "all_gather") else "sum"
    in_place_wrong = "N/A" if program in ("alltoall", "sendrecv") else "0"
    for size in sizes:
        half = f"{size / algorithm / 1e3:.1f}  {algorithm:.2f}  {bus_gbytes_per_s:.2f}"
        lines.append(f"  {size}  {size // 4}  float  {operation}  -1  {half}  0  {half}  {in_place_wrong}")
    return "\n".join([*lines, "# Out of bounds values : 0 OK", "# Avg bus bandwidth    : 1.0", ""])


def deepep_log(gbytes_per_s, nodes=None):
    best = f"[tuning] Best dispatch (BF16): SMs 24, NVL chunk 8, RDMA chunk 8: {gbytes_per_s:.2f} GB/s (RDMA), 99.00"
    return (f"# {nodes} nodes\n" if nodes else "") + f"{best} GB/s (NVL)\n"


def megatron_log(seconds, batch=512, steps=(2, 3, 4), **settings):
    lines = [f"  {name} {'.' * 20} {value}" for name, value in settings.items()]
    lines += [
        f" iteration {step:8}/ 100 | elapsed time per iteration (ms): {seconds * 1000:.1f} | "
        f"global batch size: {batch:5} | lm loss: 1.0E+01 |"
        for step in steps
    ]
    return "\n".join([*lines, ""])


def titan_log(tokens_per_s, mfu="40.00%", first=10, gpus=16):
    start = "[rank0]:[titan] 2026-01-05 10:11:12,123 - root - INFO - "
    lines = [f"Building device mesh with parallelism: pp=1, dp_replicate=1, dp_shard={gpus}, cp=1, tp=1, ep=1"]
    lines += [
        f"step: {first + 10 * number:2}  loss:  7.12345  grad_norm:  1.2000  memory: 26.47GiB(33.47%)  "
        f"tps: {rate:,}  tflops: {rate / 17:,.2f}  mfu: {mfu}"
        for number, rate in enumerate(tokens_per_s)
    ]
    return "".join(f"{start}{line}\n" for line in lines)


def deepspeed_log(samples_per_s):
    return "".join(
        f"[2026-01-05 10:11:12,123] [INFO] [timer.py:260:stop] epoch=0/micro_step={step}0/global_step={step}0, "
        f"RunningAvgSamplesPerSec={samples_per_s[0]}, CurrSamplesPerSec={rate}, MemAllocated=5.2GB\n"
        for step, rate in enumerate(samples_per_s, 1)
    )


def bridge_log(seconds):
    return "".join(f"Step Time : {step:.2f}s GPU utilization: {9000 / step:.1f}MODEL_TFLOP/s/GPU\n" for step in seconds)
