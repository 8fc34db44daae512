"""Parses the line that NVIDIA's driver writes to the kernel's log for an Xid error."""

from __future__ import annotations

import re

from netmon.model.check import Xid

# NVRM: Xid (PCI:0018:01:00): 149, NETIR_LINK_EVT Fatal XC0 i0 Link 08 (0x004505c6 ...)
_XID = re.compile(r"\bXid \((?:PCI:)?([0-9a-fA-F:]{1,20})(?:\.\d)?\): ([0-9]{1,4})\b(.*)")
# Both patterns are longer than a process name can be. The line also holds that name, and any user can choose it.
_FATAL = re.compile(r"\bFatal +XC\d+ +i\d+ +Link|NVLink: [Ff]atal error")


def parse_xid(line: str, age_seconds: float = 0.0) -> Xid | None:
    found = _XID.search(line)
    return Xid(int(found[2]), found[1].lower(), age_seconds, bool(_FATAL.search(found[3]))) if found else None
