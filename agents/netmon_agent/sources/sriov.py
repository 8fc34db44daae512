"""Ties SR-IOV virtual functions to their ports.

mlx5 counts bytes for each function, and waiting for the whole port. So a port's wait means something only beside the
bytes of all its functions.
"""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from netmon.model.counters import WAIT_32, names_of
from netmon.model.report import HostPort
from netmon_agent.sources import pci
from netmon_agent.sources.sysfs import Attribute, names_in

_DATA_COUNTERS, _PORT_WIDE_COUNTERS = names_of("tx", "rx"), names_of("wait", "pushback")
_MAX_READ_FUNCTIONS = 32  # Each costs two firmware commands a reading.
_HIDDEN = "not all of its virtual functions can be read, so its traffic is a lower bound and its stall is unknown"


def parents_of(function: Path, functions: Mapping[str, Path]) -> list[str]:
    """Returns the RDMA devices of a virtual function's physical function. `functions` has each device's function."""
    physical = (function / "physfn").resolve()
    named = names_in(physical / "infiniband")
    own = [name for name, other in functions.items() if other == physical or name in named]
    return own or [name for name, other in functions.items() if physical in physical_functions(name, other)]


def physical_functions(device: str, function: Path) -> list[Path]:
    """Returns the functions behind an RDMA device. A bond of a card's ports has one device, on its first function."""
    return pci.card_functions(function) if "bond" in device else [function]


def may_come_and_go(function: Path) -> bool:
    """True for a virtual function of this machine's own adapter, and for the one that Hyper-V unplugs for servicing.

    A virtual machine's other functions are all the adapters that it has, so they are missed like physical ones.
    """
    masters = (function / "net" / name / "master/device" for name in names_in(function / "net"))
    return pci.is_virtual(function) or any(pci.driver(master) == "hv_netvsc" for master in masters)


class VirtualFunctions:
    """The virtual functions of one adapter."""

    def __init__(self) -> None:
        self.physical: Sequence[Path] = ()  # A bond has two physical functions.
        self.visible: Mapping[Path, int] = {}  # These are their RDMA devices' folders, each with its inode.

    def count(self) -> int:
        # The links are counted, because reading sriov_numvfs blocks while that number is being changed.
        # Every reading of a port comes here, and making a Path would cost more than the look itself.
        enabled = [function for function in self.physical if os.path.lexists(f"{function}/virtfn0")]
        return sum(name.startswith("virtfn") for function in enabled for name in names_in(function))


class SharedPort:
    """Adds the bytes of a port's virtual functions to its own.

    It adds up their steps, so the sum does not jump when a function comes or goes.
    """

    def __init__(self, functions: VirtualFunctions, number: int) -> None:
        self._functions, self._number = functions, number
        self._last: dict[tuple[Path, int, str], tuple[Attribute, int | None]] = {}
        self._added: Counter[str] = Counter()
        self._hidden_from: dict[str, int] = {}
        self._skipped: Counter[str] = Counter()

    def read(self, port: HostPort) -> tuple[dict[str, int], str | None]:
        visible, enabled_count = self._functions.visible, self._functions.count()
        if not (visible or enabled_count or self._last or self._added):
            return {}, None
        names = [name for name in _DATA_COUNTERS if name in port.counters]
        read = visible if len(visible) <= _MAX_READ_FUNCTIONS else {}
        before, self._last = self._last, {}
        is_partial = max(enabled_count, len(visible)) > len(read)
        for folder, inode in read.items():
            for name in names:
                key = folder, inode, name
                file, last = before.get(key) or (Attribute(folder / f"ports/{self._number}/counters/{name}"), None)
                count = file.count()
                self._last[key] = file, count
                if count is None:
                    is_partial = True
                elif last is not None:
                    self._added[name] += max(count - last, 0)
        port.traffic_is_partial = is_partial
        sums = {name: (port.counters[name] + self._added[name]) % (1 << 64) for name in names if self._added[name]}
        return sums, _HIDDEN if is_partial else None

    def withhold_wait(self, port: HostPort) -> None:
        """Leaves out the port-wide counters while some bytes are hidden, and afterwards what they counted meanwhile."""
        if not (port.traffic_is_partial or self._hidden_from or self._skipped):
            return
        for name in [name for name in _PORT_WIDE_COUNTERS if name in port.counters]:
            count = port.counters[name]
            if port.traffic_is_partial:
                self._hidden_from.setdefault(name, port.counters.pop(name))
            elif name != WAIT_32:  # It wraps, and the agent's running sum of it is judged in its place.
                skipped = self._skipped[name] + max(count - self._hidden_from.pop(name, count), 0)
                self._skipped[name] = skipped if skipped <= count else 0
                port.counters[name] = count - self._skipped[name]
