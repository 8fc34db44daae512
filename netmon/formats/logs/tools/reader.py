"""Passes the lines of a log, each with its host, to the parsers of the tools that occur in it."""

from __future__ import annotations

import re
from collections.abc import Sequence

from netmon.base.text import plain
from netmon.formats.failures.marks import Digest, skeleton_of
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
# These are the tags of kubectl and mpirun.
_TAG = re.compile(r"\[pod/([\w.-]{1,253})/[\w.-]{1,63}\] ?|\[[\w@.-]{1,40},(\d{1,6})\] ?<std(?:out|err)>: ?")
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
        self._parsers = [tool(self._output) for tool in TOOLS]
        self._going_on: set[Parser] = set()  # These tools' output may go on from the piece before.
        self._prompt_host: str | None = None

    def raw_piece(self, text: str, digest: Digest) -> None:
        found = [(skeleton_of(mark), parser) for parser in self._parsers for mark in digest.possible(parser.marks)]
        marked = {parser for _, parser in found}
        readers = [parser for parser in self._parsers if parser.reads_all_lines and parser in marked | self._going_on]
        self._going_on = marked
        if not (readers or marked):
            return
        text = plain(text).replace("\t", " ")
        for parser in readers:
            parser.piece(text)
        line_gists = skeleton_of(text).split(b"\n")
        by_gist = {}
        for gist in set(line_gists):
            parsers = [*readers, *{own: None for mark, own in found if own not in readers and mark in gist}]
            if (parsers or b"@" in gist) and b"NCCL INFO" not in gist:  # A line with @ may be a prompt.
                by_gist[gist] = parsers
        for written, gist in zip(text.split("\n"), line_gists, strict=True):
            if gist in by_gist:
                self._line(written, by_gist[gist])

    def _line(self, written: str, parsers: Sequence[Parser]) -> None:
        if not (line := " ".join(written[:_MAX_LINE_CHARS].split()).strip("` ").lstrip("> ")):
            return
        if "@" in line and (prompt := _PROMPT.match(line)):
            self._prompt_host = None if _REMOTE.search(prompt[2].partition("|")[0]) else prompt[1]
        host = self._prompt_host
        if label := _LABEL.match(line):
            host, line = f"task {label[1]}" if label[1].isdecimal() else label[1], line[label.end() :]
        elif line[0] == "[" and (label := _TAG.match(line)):
            host, line = label[1] or f"task {label[2]}", line[label.end() :]
        for parser in parsers:
            parser.line(host, line)

    def end(self) -> None:
        for parser in self._parsers:
            parser.end()

    def tool_output(self) -> ToolOutput | None:
        return self._output if any(self._output.sizes) else None
