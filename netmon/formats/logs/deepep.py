"""Reads the output of DeepEP's tests: V1's internode, intranode and low-latency tests, and V2's test_ep."""

from __future__ import annotations

import math
import re
from collections import defaultdict

from msgspec.structs import replace

from netmon.formats.logs.base import EpStack, Handler, LogFormat, Tool
from netmon.formats.logs.libraries import NCCL_GIN_RISK
from netmon.formats.logs.sections import COUNT, NUMBER, Sample, Sections
from netmon.formats.pastes import Wrappable
from netmon.model.logs import Rate

_CONFIG = re.compile(rf"\[config\] num_tokens=({COUNT}), hidden=({COUNT}),")
# [tuning] Best dispatch (BF16): SMs 24, NVL chunk 8, RDMA chunk 8: 60 + 2500 us, 45.00 GB/s (RDMA), 150.00 GB/s (NVL)
# [tuning] Best combine: SMs 24, NVL chunk 4: 320.00 GB/s (NVL), t: 950.00 us
_BEST = re.compile(
    rf"Best (?:dispatch \((FP8|BF16)\)|combine): SMs((?:(?!GB/s|\[).){{0,160}}?)[ :]({NUMBER}) GB/s \((RDMA|NVL)\)"
)
# [rank 3] Dispatch bandwidth: 45.00 GB/s, avg_t=160.00 us | Combine bandwidth: 50.00 GB/s, avg_t=280.00 us
_LOW_LATENCY = re.compile(rf"(Dispatch|Combine) bandwidth: ({NUMBER}) GB/s, avg_t=({NUMBER}) us")
# [rank 3] Dispatch + combine bandwidth: 40.00 GB/s, avg_t=520.00 us, min_t=510.00 us, max_t=530.00 us
_ROUND_TRIP = re.compile(rf"Dispatch \+ combine bandwidth: ({NUMBER}) GB/s, avg_t=({NUMBER}) us")
#    * EP:   3/16 | dispatch: 80 GB/s (SO), 260 GB/s (SU), 1500.000 us, 390000000 bytes | copy: ...
_V2 = re.compile(
    rf"EP: ?\d+/({COUNT}) \| (dispatch|combine): ({NUMBER}) GB/s \(SO\), ({NUMBER}) GB/s \(SU\), ({NUMBER}) us"
)
_V2_SETUP = re.compile(
    rf"(?:^|> )Ranks: (?P<domains>{COUNT}) x (?P<local>{COUNT})|(?:^|> )Experts: (?P<top_k>{COUNT})/"
    rf"|Tokens: (?P<tokens>{COUNT}) \(max: \d+\), hidden: (?P<hidden>{COUNT})|use_fp8_dispatch=(?P<fp8>\w)"
)
# A run counts as large from half the size that the published figures were measured with.
_LARGE_VALUES = 2048 * 7168
_LARGE_LOW_LATENCY_BYTES = 64 * 8 * 7168
_DAMAGED = "a `Best` line of DeepEP is cut or damaged, and was left out"
_DISTORTED = (
    "dispatch and combine alone take over twice as long as both together, so their times include waiting for other "
    "ranks, and only the figure for both is judged"
)
_FP8_BYTES = 1.045  # bytes per value, including the scales and the token's routing data
_NVSHMEM = EpStack(
    transport_risk="NVSHMEM chooses adapters by itself and may fall back from IBGDA, which NCCL's tests do not show",
    debug_variable="NVSHMEM_DEBUG",
    version_risk="rates have halved between commits of DeepEP",
)


class Reader(LogFormat):
    names = ("DeepEP",)
    long_lines = (
        Wrappable(
            r"Best (?:dispatch|combine)", r": SMs (?:.*[,:] \d+\.\d\d GB/s \(RDMA\)|[^R]*[,:] \d+\.\d\d GB/s \(NVL\))"
        ),
        Wrappable(r"Dispatch bandwidth: ", r"\| Combine bandwidth: \d+\.\d\d GB/s, avg_t=\d+\.\d\d us"),
        Wrappable(r"Dispatch \+ combine bandwidth: ", r": \d+\.\d\d GB/s, avg_t=\d+\.\d\d us"),
        Wrappable(r"EP: +\d+/\d+ \|", r"[a-z]: \d+ GB/s \(SO\), \d+ GB/s \(SU\), \d+\.\d+ us"),
    )
    # The published figures are for 8 Hopper GPUs per node.
    tools = {
        "deepep": Tool(
            "DeepEP V1",
            published={2: (43, 43), 4: (58, 57), 8: (51, 50)},
            gpus_per_node=8,
            internode_test="DeepEP's internode test",
            figure_note="The NVL figure divides other bytes by the same time, so it is not a separate measurement",
            ep_stack=_NVSHMEM,
        ),
        "deepep-ll": Tool(
            "DeepEP low-latency",
            published={2: (63, 74), 4: (48, 53), 8: (43, 46), 16: (39, 39), 32: (39, 40)},
            ep_stack=_NVSHMEM,
        ),
        "deepep-v2": Tool(
            "DeepEP V2",
            published={2: (90, 81), 4: (61, 61)},
            ep_stack=EpStack(NCCL_GIN_RISK, "NCCL_DEBUG", _NVSHMEM.version_risk),
        ),
    }

    def __init__(self, sections: Sections) -> None:
        super().__init__(sections)
        self._setup: dict[str, int] = {}
        self._fp8: bool | None = None
        # The key is the tool, the phase, and whether the traffic used only NVLink.
        self._rates: defaultdict[tuple[str, str, bool], Sample] = defaultdict(Sample)
        self._bytes: defaultdict[str, Sample] = defaultdict(Sample)

    def handlers(self) -> list[Handler]:
        return [
            (("[config]",), self._config),
            (("Best ", "BEST ", "best "), self._best),
            (("avg_t=",), self._low_latency),
            (("Ranks:", "Experts:", "Tokens:", "use_fp8_dispatch="), self._v2_setup),
            (("(SO)",), self._v2),
        ]

    @staticmethod
    def why_no_result(start: str) -> str | None:
        if "GB/s (SO)" in start:
            return "it has only the variants in DeepEP's test: add the lines that say `| dispatch:` and `| combine:`"
        started = "[tuning]" in start or "[testing]" in start
        return "DeepEP's test stops before its first `Best` line" if started else None

    def _config(self, line: str) -> None:
        if found := _CONFIG.search(line):
            self._sections.begin_run()
            self._setup = {"tokens": int(found[1]), "hidden": int(found[2])}

    def _is_large(self) -> bool:
        return self._setup.get("tokens", _LARGE_VALUES) * self._setup.get("hidden", 7168) >= _LARGE_VALUES

    def _best(self, line: str) -> None:
        sections = self._sections
        results = _BEST.findall(line)
        if not results and "[tuning] best" in line.lower() and _DAMAGED not in sections.current.notes:
            sections.current.notes.append(_DAMAGED)
        for dtype, chunks, figure, path in results:
            if "RDMA" in chunks and path == "NVL":
                continue
            phase = f"dispatch_{dtype.lower()}" if dtype else "combine"
            rates = sections.current.rates
            other_test = any((rate.counts == "nvlink") != (path == "NVL") for rate in rates)
            if other_test or any(rate.phase == phase for rate in rates):
                # Each node prints its own result, and pasted runs may have nothing between them.
                setup = self._setup
                sections.split(replace(sections.current, rates=[], signs={}, notes=[]))
                self._setup = setup
                if other_test and path == "RDMA":
                    sections.current.nodes = None
            rate = Rate(tool="deepep", phase=phase, gbytes_per_s=float(figure), tokens=self._setup.get("tokens"))
            rate.large = self._is_large()
            if path == "NVL":
                rate.counts, sections.current.nodes = "nvlink", 1
            sections.current.rates.append(rate)
            sections.measured = True

    def _low_latency(self, line: str) -> None:
        for name, figure, microseconds in _LOW_LATENCY.findall(line):
            self._add("deepep-ll", "dispatch_fp8" if name == "Dispatch" else "combine", figure, microseconds)
        for figure, microseconds in _ROUND_TRIP.findall(line):
            self._add("deepep-ll", "dispatch_combine", figure, microseconds)

    def _choose_low_latency(self) -> None:
        """Keeps either the round trip or its two halves, which are timed in a separate run under a profiler."""
        keys = {key[1]: key for key in self._rates if key[0] == "deepep-ll"}
        if "dispatch_combine" not in keys or len(keys) == 1:
            return
        seconds = {
            phase: (self._bytes[phase].median() or 0) / (self._rates[key].median() or math.inf)
            for phase, key in keys.items()
        }
        round_trip = seconds.pop("dispatch_combine")
        if distorted := 0 < 2 * round_trip < sum(seconds.values()):
            self._sections.current.notes.append(_DISTORTED)
        for phase in seconds if distorted else ["dispatch_combine"]:
            del self._rates[keys[phase]]

    def _add(self, tool: str, phase: str, figure: str, microseconds: str, nvlink_only: bool = False) -> None:
        self._rates[tool, phase, nvlink_only].add(float(figure))
        self._bytes[phase].add(float(figure) * float(microseconds) * 1e3)
        self._sections.measured = True

    def _v2_setup(self, line: str) -> None:
        found = _V2_SETUP.search(line)
        if found and found["fp8"]:
            self._fp8 = found["fp8"] in "1T"
        elif found:
            if found["domains"]:
                self._sections.begin_run()
            self._setup |= {name: int(value) for name, value in found.groupdict().items() if value}

    def _v2(self, line: str) -> None:
        for ranks, name, scale_out, scale_up, microseconds in _V2.findall(line):
            phase = name if name == "combine" or self._fp8 is None else f"dispatch_{'fp8' if self._fp8 else 'bf16'}"
            self._sections.current.ranks = int(ranks)
            nvlink_only = float(scale_out) == 0 and self._setup.get("domains", 1) == 1
            self._add("deepep-v2", phase, scale_up if nvlink_only else scale_out, microseconds, nvlink_only)

    def _leaves_out_own_node(self) -> bool:
        """Returns True if the test ran with --ignore-local-traffic.

        The log does not print that option, so it is inferred from the number of tokens that the figure counts.
        """
        setup, domains = self._setup, self._setup.get("domains", 1)
        if not (2 <= domains <= 8 and {"tokens", "hidden", "top_k"} <= setup.keys()):
            return False
        copies = setup["tokens"] * domains * (1 - (1 - 1 / domains) ** setup["top_k"])
        for phase, value_bytes in (("dispatch_fp8", _FP8_BYTES), ("dispatch_bf16", 2)):
            if counted := self._bytes[phase].median():
                share: float = counted / (copies * setup["hidden"] * value_bytes)
                return abs(share - (domains - 1) / domains) < 0.05
        return False

    def close(self) -> None:
        self._choose_low_latency()
        section, setup = self._sections.current, self._setup
        for (tool, phase, nvlink_only), figures in self._rates.items():
            rate = Rate(tool=tool, phase=phase, gbytes_per_s=figures.median() or 0.0, tokens=setup.get("tokens"))
            if tool == "deepep-ll":
                rate.size_bytes = round(self._bytes[phase].median() or 0)
                rate.large = rate.size_bytes >= _LARGE_LOW_LATENCY_BYTES * {"combine": 2, "dispatch_combine": 3}.get(
                    phase, 1
                )
            else:
                rate.large = self._is_large()
                rate.counts = "nvlink" if nvlink_only else "remote" if self._leaves_out_own_node() else "all"
                # More than 8 local ranks means an NVLink rack, or several nodes without the hybrid mode.
                if setup.get("local", 9) <= 8:
                    section.nodes = setup["domains"]
                elif "local" in setup:
                    section.signs["multi_node_nvlink"] = f"Ranks: {setup['domains']} x {setup['local']}"
            section.rates.append(rate)
        self._setup, self._fp8 = {}, None
        self._rates.clear()
        self._bytes.clear()
