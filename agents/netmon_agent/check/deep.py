"""Runs the deep check's all-reduce between this node's GPUs. A slow run is repeated before it counts as a fault."""

from __future__ import annotations

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import msgspec

from netmon.base.errors import ProbeError
from netmon.base.units import gbytes_text
from netmon.model.check import Outcome
from netmon.model.report import NVLINK_UP_STATES, Report
from netmon.model.scaling import Run, Scaling
from netmon.rules.own import own_finding
from netmon_agent.settings import AgentSettings

_MIN_ATTEMPT_SECONDS = 5.0
# Boards with 12 links a GPU or more reach about 200 GB/s and up, and PCIe a tenth of that.
_NVLINK_FLOOR_GBYTES_PER_S, _NVLINK_MIN_LINKS, _NVLINK_MIN_GPUS = 100.0, 12, 4


def probe_outcome(settings: AgentSettings, report: Report, probe_options: Sequence[str]) -> Outcome:
    """Runs the probe and judges its rate. `probe_options` give each rank the settings that this check has."""
    ranks, given = _rank_count(report), settings.check.expect_probe_gbytes_per_s
    floor = given or (_NVLINK_FLOOR_GBYTES_PER_S if _is_nvlink_board(report, ranks) else None)
    expected = f"{floor:g} GB/s or more" if floor else "correct data"
    until = time.monotonic() + settings.check.budget_seconds
    rates: list[float] = []
    try:
        if not settings.probe.enabled:
            raise ProbeError("probe.enabled is false")
        for _ in range(2):
            run = _attempt(ranks, probe_options, until)
            rates.append(run.reported_gbytes_per_s or 0.0)
            if ranks == 1:
                return Outcome("probe", "one GPU, which has no link to measure; data correct", "correct data")
            if rates[-1] >= (floor or 0):
                break
            if report.gpus and run.backend != "nccl":
                raise ProbeError("its Python has no NCCL, so it ran on the CPUs")
    except ProbeError as error:
        return Outcome("probe", f"the {'retest' if rates else 'probe'} did not run: {error}", expected, known=False)
    observed = f"{' then '.join(map(gbytes_text, rates))} GB/s on {ranks} {run.backend} ranks, data correct"
    if floor is None or rates[-1] >= floor:
        return Outcome("probe", observed, expected)
    finding = own_finding(
        report.node,
        report.time,
        "slow_node",
        "allreduce",
        "critical" if given else "warning",  # netmon's own floor is only a guess for this board.
        summary=f"An all-reduce inside {report.node} reached {' and '.join(map(gbytes_text, rates))} GB/s in two "
        f"runs, where it should reach {floor:g}",
        evidence={"bus_gbytes_per_s": rates, "expected_gbytes_per_s": floor, "ranks": ranks},
        next_step="Compare nvidia-smi topo -m, the GPUs' clocks and NCCL's settings with a good node's. "
        "A deep check that passes clears this.",
    )
    return Outcome("probe", observed, expected, [finding])


def _rank_count(report: Report) -> int:
    if not report.gpus:
        return 2
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return len(report.gpus) if visible is None else min(len(report.gpus), len(visible.split(",")))


def _is_nvlink_board(report: Report, ranks: int) -> bool:
    """True if NVLink joins all the GPUs. Bridged cards have as many links, but only within groups of two or four."""
    return ranks >= _NVLINK_MIN_GPUS and all(
        gpu.nvlinks
        and sum(state in NVLINK_UP_STATES for state in gpu.nvlinks.states) >= _NVLINK_MIN_LINKS
        and not any(word in (gpu.name or "").upper() for word in ("PCIE", "NVL"))
        for gpu in report.gpus
    )


def _attempt(ranks: int, options: Sequence[str], until: float) -> Run:
    seconds = until - time.monotonic()
    if seconds < _MIN_ATTEMPT_SECONDS:
        raise ProbeError("the time budget is spent")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    python = [sys.executable, *(["-I"] if sys.flags.isolated else [])]
    command = [*python, "-m", "netmon_agent", "probe", "allreduce", "--json", "--deadline", f"{seconds:.1f}", *options]
    group = {"WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks, "GROUP_RANK": 0, "TORCHELASTIC_USE_AGENT_STORE": False}
    group_environment = {**os.environ, **{name: str(value) for name, value in group.items()}}
    group_environment |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        processes = []
        for rank in range(ranks):
            environment = group_environment | {"RANK": str(rank), "LOCAL_RANK": str(rank)}
            with Path(folder, f"{rank}.out").open("wb") as out, Path(folder, f"{rank}.log").open("wb") as log:
                process = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=out, stderr=log)
            stack.callback(_stop, process)
            processes.append(process)
        while processes[0].poll() != 0:
            for rank, process in enumerate(processes):
                if process.poll():
                    words = Path(folder, f"{rank}.log").read_text(errors="replace").strip().rpartition("\n")[2]
                    raise ProbeError(words.removeprefix("netmon-agent: ")[:300] or f"rank {rank} died")
            if time.monotonic() > until:
                raise ProbeError("it outran the time budget")
            time.sleep(0.05)
        result = msgspec.json.decode(Path(folder, "0.out").read_bytes(), type=Scaling)
    if not result.runs:
        raise ProbeError(result.summary)
    return result.runs[0]


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()  # On this signal a rank kills its worker.
    try:
        process.wait(2)
    except subprocess.TimeoutExpired:
        process.kill()
