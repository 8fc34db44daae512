"""Reads the versions, settings, transports and warnings that NCCL (with NCCL_DEBUG=INFO) and NVSHMEM print."""

from __future__ import annotations

import re
from functools import lru_cache, partial

from netmon.formats.logs.base import Handler, LogFormat
from netmon.formats.logs.sections import COUNT
from netmon.formats.nccl_transport import transports
from netmon.model.logs import Sign, shown_setting

NCCL_GIN_RISK = "it sends from the GPU through NCCL GIN, which NCCL's collectives do not use"
_MAX_ENTRIES = 200
# comm 0x349ab450 rank 0 nRanks 2 nNodes 2 localRanks 1 localRank 0 MNNVL 0
_COMM = re.compile(rf"comm \S+ rank \d+ nRanks ({COUNT}) nNodes ({COUNT}) localRanks(?:.* MNNVL (\d))?")
# NET/IB : Using [0]mlx5_0:1/IB/SHARP [1]mlx5_1:1/RoCE [RO]; OOB eth0:10.0.0.1<0>
_ADAPTER = re.compile(r"\[\d+\][\w+]+:\d+/(IB|RoCE)")
_SETTING = re.compile(r"(NCCL_\w{1,80}) set by environment to (\S+?)\.?\s*$")
_NETWORK = re.compile(r"Using network (\w[\w -]{0,40}?)\s*$")
_VERSION = re.compile(r"NCCL version (\d[\d.]{0,12})\+cuda(\d[\d.]{0,8})|NVSHMEM v(\d[\d.]{0,12})")
_WANTED = ("comm ", "Using network", "NET/IB", "NET/Socket", "NET/FastSocket", "NCCL")
_NVSHMEM: dict[str, Sign] = {
    "init failed for transport: IBGDA": "ibgda_failed",
    "NIC handler will be CPU": "ibgda_on_cpu",
    "CPU fallback path": "ibgda_may_fall_back",
    "cannot map UAR of device": "ibgda_may_fall_back",
}


@lru_cache(maxsize=1024)
def _transports(via: str) -> set[str]:
    return transports(via)


class Reader(LogFormat):
    names = ("NCCL", "NVSHMEM")

    def handlers(self) -> list[Handler]:
        return [
            (("NCCL version", "NVSHMEM v"), self._version),
            *(((words,), partial(self._nvshmem, words)) for words in _NVSHMEM),
        ]

    def _nvshmem(self, words: str, _line: str) -> None:
        self._sections.current.signs[_NVSHMEM[words]] = words

    def _version(self, line: str) -> None:
        if found := _VERSION.search(line):
            named = zip(("nccl", "cuda", "nvshmem"), found.groups(), strict=True)
            self._sections.current.versions.update({name: version for name, version in named if version})

    def nccl_message(self, message: str) -> None:
        """Reads the text that follows `NCCL INFO` or `NCCL WARN` on a line."""
        section = self._sections.current
        if (via := message.find(" via ")) >= 0:
            for transport in _transports(message[via : via + 80]):
                if transport not in section.transports and len(section.transports) < _MAX_ENTRIES:
                    section.transports.append(transport)
                    if "Socket" in transport:
                        section.signs["socket_used"] = f"via {transport}"
        elif message.startswith(_WANTED):
            self._notable(message)

    def _notable(self, message: str) -> None:
        section, signs = self._sections.current, self._sections.current.signs
        if comm := _COMM.match(message):
            self._communicator(int(comm[1]), int(comm[2]), comm[3] == "1")
        elif network := _NETWORK.match(message):
            signs["socket_used" if "Socket" in network[1] else "other_network"] = network[0].strip()
        elif message.startswith(("NET/Socket : Using", "NET/FastSocket : Using")):
            signs["socket_offered"] = message.partition(" [")[0][:80]
        elif message.startswith("NET/IB : Using") and (layers := _ADAPTER.findall(message)):
            section.adapters = max(len(layers), section.adapters or 0)  # a line that was interrupted lists too few
            if len(set(layers)) > 1:
                signs["mixed_link_layers"] = message.partition(";")[0][:300]
        elif (setting := _SETTING.match(message)) and len(section.settings) < _MAX_ENTRIES:
            section.settings[setting[1]] = shown_setting(setting[1], setting[2])
        else:
            self._version(message)

    def _communicator(self, ranks: int, nodes: int, multi_node_nvlink: bool) -> None:
        if self._sections.current.rates:
            self._sections.begin_run()
        section = self._sections.current
        if multi_node_nvlink:
            section.signs["multi_node_nvlink"] = "MNNVL 1"
        # A job has many communicators, and the largest holds all its ranks.
        if ranks > (section.ranks or 0):
            section.ranks, section.nodes = ranks, nodes
