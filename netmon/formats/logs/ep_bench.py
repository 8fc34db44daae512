"""Reads the output of NCCL EP's ep_bench. Kernel times, if it prints them, come last and replace the host times."""

from __future__ import annotations

import re
from collections.abc import Iterator

from netmon.formats.logs.base import EpStack, Handler, Limits, LogFormat, Tool
from netmon.formats.logs.libraries import NCCL_GIN_RISK
from netmon.formats.logs.sections import COUNT, NUMBER, Sections
from netmon.formats.pastes import Wrappable
from netmon.model.logs import Rate, Section

_SETUP = re.compile(rf"\b(Tokens|Hidden): ({COUNT})$")
_SUMMARY = re.compile(rf"=== Summary \((Low Latency|High Throughput)([^,]*), across ({COUNT}) ranks\)")
# Dispatch (BF16):  avg=50.00 us, min=48.00 us, max=52.00 us
# Combine:     total=2530.62 us (min=2301.09, max=2831.58)
_TIME = re.compile(rf"(?<![\w+])(Dispatch|Combine|Total)(?: \(([\w+]+)\))?: (?:avg|total|kernel)=({NUMBER}) us")
#                   throughput: avg=25.00 GB/s, min=24.00 GB/s (rank 3), max=26.00 GB/s (rank 1)
_THROUGHPUT = re.compile(rf"throughput: avg=({NUMBER}) GB/s")
# ... total_send=383.37 MB (26726 tokens), rdma_send=191.48 MB (13471 tokens), ...
_BYTES = re.compile(rf"\b(?:RDMA|RDMA_send|rdma_send)=({NUMBER}) MB \((\d{{1,12}}) tokens\)")
_LARGE_BYTES = {"nccl-ep-ll": 64 * 8 * 7168, "nccl-ep": 1024 * 7168 * 2}


def _older(version: str | None, than: tuple[int, ...]) -> bool:
    return bool(version) and tuple(int(part) for part in (version or "").split(".") if part.isdecimal()) < than


def _broken_limits(section: Section, nodes: int, gpus_per_node: int) -> Iterator[str]:
    if nodes > 8 or gpus_per_node > 8 or (section.ranks or 0) > 64:
        yield "more than 8 nodes of 8 GPUs"
    if "nccl_ep_fp8" in section.signs:
        yield "FP8"
    if any(rate.tool == "nccl-ep" and (rate.tokens or 0) > 8192 for rate in section.rates):
        yield "more than 8192 tokens a rank in high-throughput mode"
    if _older(section.versions.get("nccl"), (2, 29)):
        yield "NCCL older than 2.29"
    if _older(section.versions.get("cuda"), (13,)):
        yield "CUDA older than 13"


_LIMITS = Limits("nccl_ep_limits", "NCCL EP stated in June 2026", _broken_limits)
_STACK = EpStack(NCCL_GIN_RISK, "NCCL_DEBUG", "NCCL EP is experimental")


class Reader(LogFormat):
    names = ("ep_bench",)
    long_lines = (Wrappable(r"total_send=", r"rdma_send=\d+\.\d+ MB \(\d+ tokens\)"),)
    tools = {
        "nccl-ep": Tool("NCCL EP high-throughput", untuned=True, ep_stack=_STACK, limits=_LIMITS),
        "nccl-ep-ll": Tool(
            "NCCL EP low-latency",
            published={2: (76.7, 73.0), 4: (53.6, 50.0), 8: (48.8, 43.8)},  # for 8 Hopper GPUs per node
            ep_stack=_STACK,
            limits=_LIMITS,
        ),
    }

    def __init__(self, sections: Sections) -> None:
        super().__init__(sections)
        self._reset()

    def handlers(self) -> list[Handler]:
        return [
            (("NCCL EP Performance",), self._start),
            (("Tokens:",), self._setup),
            (("=== Summary",), self._summary),
            ((" us",), self._time),
            (("throughput: avg",), self._throughput),
            ((" MB (",), self._byte_counts),
        ]

    def _reset(self) -> None:
        self._started = False
        self._tool: str | None = None
        self._tokens: int | None = None
        self._fp8 = False
        self._phase = ""
        self._microseconds: dict[str, float] = {}
        self._rates: dict[str, Rate] = {}

    def _start(self, _line: str) -> None:
        self._sections.begin_run()
        self._started = True

    def _setup(self, line: str) -> None:
        if self._started and (found := _SETUP.search(line)):
            self._tokens = int(found[2])

    def _summary(self, line: str) -> None:
        if found := _SUMMARY.search(line):
            self._sections.begin_run()
            self._tool = "nccl-ep-ll" if found[1] == "Low Latency" else "nccl-ep"
            self._fp8 = "fp8" in found[2].lower()
            self._sections.current.ranks, self._sections.measured = int(found[3]), True

    def _time(self, line: str) -> None:
        if self._tool and "[Rank " not in line and (found := _TIME.search(line)):
            self._phase = found[1]
            self._fp8 |= found[2] == "FP8"
            if found[1] != "Total" and float(found[3]):  # kernel times are 0 where profiling is not allowed
                self._microseconds[found[1]] = float(found[3])

    def _throughput(self, line: str) -> None:
        found = _THROUGHPUT.search(line)
        if found and float(found[1]) and self._tool == "nccl-ep-ll" and self._phase in self._microseconds:
            self._add(self._tool, self._phase, float(found[1]) * self._microseconds[self._phase] * 1e3)

    def _byte_counts(self, line: str) -> None:
        if self._tool == "nccl-ep" and (found := _BYTES.search(line)):
            for name in self._microseconds:
                widening = 2 / (1 + 4 / 128) if self._fp8 and name == "Combine" else 1  # combine is always BF16
                rate = self._add(self._tool, name, float(found[1]) * 1e6 * widening)
                rate.counts, rate.counted_tokens = "remote", int(found[2])

    def _add(self, tool: str, name: str, size_bytes: float) -> Rate:
        self._rates[name] = Rate(
            tool=tool,
            phase="combine" if name == "Combine" else "dispatch_fp8" if self._fp8 else "dispatch_bf16",
            gbytes_per_s=round(size_bytes / self._microseconds[name] / 1e3, 6),
            size_bytes=round(size_bytes),
            large=size_bytes >= _LARGE_BYTES[tool],
            tokens=self._tokens,
        )
        return self._rates[name]

    def close(self) -> None:
        section = self._sections.current
        section.rates += self._rates.values()
        if self._fp8:
            section.signs["nccl_ep_fp8"] = "FP8"
        if (self._tool or self._started) and not self._rates:
            section.notes.append("ep_bench stops before the end of its summary")
        self._reset()
