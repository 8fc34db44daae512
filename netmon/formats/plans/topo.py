"""Parses a .topo file, which ibdiagnet writes and NVIDIA's cable validation tool reads."""

from __future__ import annotations

import re

from netmon.formats.inputs import bad_line, numbered_lines
from netmon.topology.plan import PlannedCable, PlannedEnd

# MQM9700 leaf1
#    P2 -4x-100G-> HCA_1 gpu01 mlx5_0/P1
MARK = re.compile(r"^[ \t]*[\w/.-]+[ \t]+-[\w.-]*>[ \t]+\w[\w.-]*[ \t]+\w\S*[ \t]+\w", re.MULTILINE)
_SYSTEM = re.compile(r"\S+\s+(\S+)(?:\s+CFG\s*:.*)?")
_CABLE = re.compile(r"(\S+)\s+-(?:(\d{1,2})x-)?(?:(\d{1,3}(?:\.\d)?)G-)?(?:[\w.]+-)?>\s+\S+\s+(\S+)\s+(\S+)")
_FIRST_CHIP = re.compile(r"^U1/(?=P\d)")
_DIRECTOR_PORT = re.compile(r"L(\d{1,3})/U(\d{1,3})/P(\d{1,3})")


def parse_topo(text: str) -> list[PlannedCable]:
    cables, system = [], None
    for number, whole in numbered_lines(text):
        if not (line := whole.partition("#")[0].strip()):
            continue
        if system and (found := _CABLE.fullmatch(line)):
            rate_gbps = int(found[2]) * float(found[3]) if found[2] and found[3] else None
            cables.append(PlannedCable(_end(system, found[1]), _end(found[4], found[5]), f"line {number}", rate_gbps))
        elif ">" not in line and (found := _SYSTEM.fullmatch(line)):
            system = found[1]
        else:
            raise bad_line(number, "expected TYPE NAME, or under that PORT -> TYPE NAME PORT", line)
    return cables


def _end(system: str, port: str) -> PlannedEnd:
    if found := _DIRECTOR_PORT.fullmatch(port):
        return PlannedEnd(system, f"Blade {found[1]}_Port {found[2]}/{found[3]}")
    return PlannedEnd(system, _FIRST_CHIP.sub("", port))
