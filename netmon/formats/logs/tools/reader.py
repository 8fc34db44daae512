"""Passes the lines of a log, each with its host, to the parsers of the tools that occur in it."""

from __future__ import annotations

import re

from netmon.base.text import plain
from netmon.formats.logs.base import LogFormat
from netmon.formats.logs.sections import Sections
from netmon.formats.logs.tools import adapters, cables, gpus, messages, pci, perftest, roce
from netmon.formats.logs.tools.base import Parser
from netmon.model.tools import ToolOutput

TOOLS: tuple[type[Parser], ...] = (
    *(perftest.Tables, messages.Messages, pci.Devices, adapters.Ports),
    *(gpus.NvLinks, gpus.Matrix, cables.Mlxlink, roce.Counters),
)
_MAX_LINE_CHARS = 4000
# This is the host that pdsh and clush put first, or srun's task. The exceptions are devices, which look like hosts.
_LABEL = re.compile(
    r"(?!(?:NIC|GPU|nvidia-nvswitch|ib|eth|bond|mlx)\d+:|(?:en|ib)[opsP]\d)"
    r"(?:((?=[\w.-]{0,62}\d)[A-Za-z\d][A-Za-z\d.-]{0,62}):(?: |$))"
)
_PROMPT = re.compile(r"(?:\(\S{1,40}\) )?\[?[\w.-]{1,40}@([\w.-]{1,63})[: ][^#$]{0,200}[#$](.*)")
_REMOTE = re.compile(r"\b(?:ssh|pdsh|clush|srun|mpirun|kubectl|cat|less|grep \S+ \S+\.(?:log|txt))\b")


class Reader(LogFormat):
    names = (
        *("perftest", "mlxlink", "dmesg", "OpenSM", "ibstat", "ibv_devinfo"),
        *("nvidia-smi nvlink", "nvidia-smi topo", "lspci", "RDMA counters"),
    )

    def __init__(self, sections: Sections) -> None:
        super().__init__(sections)
        self._output = ToolOutput()
        self._parsers = {
            tool(self._output): [mark.encode().translate(None, b"0123456789") for mark in tool.marks] for tool in TOOLS
        }
        self._marked: list[Parser] = []
        self._prompt_host: str | None = None

    def raw_piece(self, text: str, kinds: bytes) -> None:
        marked = [parser for parser, marks in self._parsers.items() if any(mark in kinds for mark in marks)]
        # A tool's output may go on from the piece before.
        parsers, self._marked = [parser for parser in self._parsers if parser in (*marked, *self._marked)], marked
        if not parsers:
            return
        text = plain(text)
        for parser in parsers:
            parser.piece(text)
        for written in text.split("\n"):
            if "NCCL INFO" in written or not (line := " ".join(written[:_MAX_LINE_CHARS].split()).strip("` ")):
                continue
            line = line.lstrip("> ")
            if "@" in line and (prompt := _PROMPT.match(line)):
                self._prompt_host = None if _REMOTE.search(prompt[2].partition("|")[0]) else prompt[1]
            host = self._prompt_host
            if label := _LABEL.match(line):
                host, line = f"task {label[1]}" if label[1].isdecimal() else label[1], line[label.end() :]
            for parser in parsers:
                parser.line(host, line)

    def end(self) -> None:
        for parser in self._parsers:
            parser.end()

    def tool_output(self) -> ToolOutput | None:
        return self._output if any(self._output.sizes) else None
