"""Reads a topology in whichever format it is."""

from __future__ import annotations

from netmon.formats import iblinkinfo, ibnetdiscover, slurm_topology
from netmon.formats.inputs import bad_line, numbered_lines
from netmon.topology.graph import Topology

_FORMATS = (
    (ibnetdiscover.RECORD_START, ibnetdiscover.parse_records),
    (ibnetdiscover.PORTS_START, ibnetdiscover.parse_ports),
    (iblinkinfo.LINK_START, iblinkinfo.parse),
    (slurm_topology.ENTRY_START, slurm_topology.parse),
)


def parse_topology(text: str) -> Topology:
    """Raises InputError. A caller must show the result's `gaps`: they say that it is not the whole fabric."""
    for start, parse in _FORMATS:
        if start.search(text):
            return parse(text)
    number, line = next(numbered_lines(text), (1, "the text is empty"))
    raise bad_line(number, "expected the output of ibnetdiscover or iblinkinfo, or Slurm's topology.conf", line)
