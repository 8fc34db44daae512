"""Reads the logs of the kernel, OpenSM and Fabric Manager, and the error messages of the diagnostic tools."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TypeVar

from netmon.formats.logs.tools import known
from netmon.formats.logs.tools.base import PCI_ADDRESS, Parser
from netmon.formats.xids import parse_xid
from netmon.model.check import Xid
from netmon.model.thresholds import Thresholds
from netmon.model.tools import MAX_ITEMS, LinkHistory, Message

K = TypeVar("K")
_PROGRAMS = {
    known.KERNEL: re.compile(rf"NVRM: |mlx[45]_core {PCI_ADDRESS}|SXid \(|\] Linux version"),
    known.OPENSM: re.compile(r"\] 0x[0-9a-fA-F]{2} -> "),
    known.FABRIC_MANAGER: re.compile(r"\] \[(?:INFO|WARNING|ERROR)\] \[tid \d+\] |nv-fabricmanager\[\d+\]: "),
}
_SYSLOG_HOST = re.compile(r"(?:\d\]?|Z) ([A-Za-z][\w.-]{0,62}) (?:kernel|(?:OpenSM|opensm|nv-fabricmanager)\[\d+\]): ")
# What stands before a message's own words.
_PREFIX = re.compile(
    r".*(?: -> |Z\]: |\(pid \d+\): |\[tid \d+\] |fabricmanager\S*\]: )"
    r"|.*?(?:kernel: )?(?:\[[\w .:]{1,30}\] |,-;)|.*kernel: |kern :\w+ ?: \S+ "
)
_GPU = re.compile(rf"NVRM: The NVIDIA GPU ({PCI_ADDRESS})")
_EARLIER_XID = re.compile(r"caused by previous Xid ([0-9]{1,4})\b")
_ETHERNET_LINK = re.compile(
    rf"(?:mlx5_core|bnxt_en|ice) {PCI_ADDRESS}:? (\S{{1,20}}): (?:NIC )?Link (?:is )?([Uu]p|[Dd]own)"
)
_RDMA_LINK = re.compile(r"(\w{1,20}: Port: \d{1,3}) Link (ACTIVE|DOWN)")
_SWITCH_LINK = re.compile(r"Switch 0x\w+ (.{1,80}? port \d+) ?\S* changed state from (\w+) to (\w+)")
_UPTIME = re.compile(r"\[ ?(\d{1,9}\.\d{3,9})\]|^\d+,\d+,(\d{1,18}),")
_DATE = re.compile(r"(?:([A-Z][a-z]{2}) |-(\d\d)-)(\d\d?)[ T](\d\d):(\d\d):(\d\d)")
_MONTHS = "JanFebMarAprMayJunJulAugSepOctNovDec"
_MAX_QUOTE_CHARS = 200


class Messages(Parser):
    marks, reads_all_lines = known.MARKS, False
    _gpu = ""  # The driver names a GPU on one line, and says two lines later what became of it.

    def line(self, host: str | None, line: str) -> None:
        output, line = self._output, line[:1000]
        if program := next((name for name, pattern in _PROGRAMS.items() if pattern.search(line)), None):
            output.logs.add(program)
        host = found[1] if (found := _SYSLOG_HOST.search(line)) else host
        if found := _GPU.search(line):
            self._gpu = found[1]
        elif self._gpu:
            line = line.replace("NVRM: fallen off", f"NVRM: The NVIDIA GPU {self._gpu} ... fallen off")
        if xid := parse_xid(line):
            self._xid(host, xid, line[line.index("Xid (") :])
        elif " Link " in line and (found := _ETHERNET_LINK.search(line) or _RDMA_LINK.search(line)):
            self._link(host, found[1].replace(": Port: ", "/"), found[2].lower() != "down", line)
        elif "changed state" in line and (found := _SWITCH_LINK.search(line)):
            # A link that bounces between two sweeps is seen going from ACTIVE to INIT.
            if found[2] == "ACTIVE":
                self._link(None, found[1], False, line, was_up=True)
            if found[3] != "DOWN":
                self._link(None, found[1], True, line)
        elif "SUBNET UP" in line:
            for (_, _, meaning), message in output.messages.items():
                message.is_over = meaning.can_end
        else:
            self._known(host, line, known.ROWS_OF[program] if program else known.ROWS)

    def _xid(self, host: str | None, xid: Xid, text: str) -> None:
        xids = self._output.xids
        _count(xids, (host, xid.pci_slot, xid.code, xid.fatal), text)
        # The first error's own line may have left the kernel's buffer, or the paste.
        if found := _EARLIER_XID.search(text):
            earlier = host, xid.pci_slot, int(found[1])
            if (*earlier, True) not in xids and (*earlier, False) not in xids:
                _count(xids, (*earlier, False), text)

    def _known(self, host: str | None, line: str, rows: Sequence[known.Row]) -> None:
        for pattern, meaning in rows:
            if found := pattern.search(line):
                if meaning:
                    words = line[prefix.end() :] if (prefix := _PREFIX.match(line)) else line
                    _count(self._output.messages, (host, found.groupdict().get("on") or "", meaning), words)
                return

    def _link(self, host: str | None, name: str, is_up: bool, line: str, was_up: bool = False) -> None:
        """An interface also logs `Link down` as it is opened, so only a link that was up can be lost."""
        links, flaps = self._output.links, Thresholds().flaps
        if len(links) > MAX_ITEMS:
            return
        link = links.setdefault((host, name), LinkHistory())
        if not is_up and (link.is_up or was_up):
            link.losses += 1
            seconds = _seconds(line)
            link.times = [] if seconds is None else [*link.times[1 - flaps :], seconds]
            if len(link.times) == flaps and link.times == sorted(link.times):  # A new boot starts the clock again.
                span, shortest = link.times[-1] - link.times[0], link.shortest_flaps_seconds
                link.shortest_flaps_seconds = span if shortest is None else min(span, shortest)
        link.is_up = is_up


def _count(messages: dict[K, Message], key: K, text: str) -> None:
    if key in messages or len(messages) <= MAX_ITEMS:
        message = messages.setdefault(key, Message(text[:_MAX_QUOTE_CHARS]))
        message.count, message.is_over = message.count + 1, False


def _seconds(line: str) -> float | None:
    """Returns a line's time, good only for the gap to a nearby line's, since these logs give no year."""
    if found := _DATE.search(line):
        month = int(found[2]) if found[2] else _MONTHS.find(found[1]) // 3
        day, hour, minute, second = map(int, found.groups()[2:])
        return (((month * 31 + day) * 24 + hour) * 60 + minute) * 60.0 + second
    if found := _UPTIME.search(line):
        return float(found[1]) if found[1] else int(found[2]) / 1e6
    return None
