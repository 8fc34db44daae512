"""Reads the counter files of one RDMA port, each at its own interval. On real adapters a read is a firmware command."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path

from netmon.model.counters import COUNTERS, WAIT_32, WAIT_64, WAIT_UNWRAPPED
from netmon.model.report import HostPort
from netmon.state.rates import capacity_bytes_per_s
from netmon_agent.sources.sysfs import Attribute, names_in
from netmon_agent.sources.wait import WaitCounter

FLOWS, ERRORS, REST = range(3)
_PACE = dict.fromkeys(("tx", "rx", "wait", "pushback"), FLOWS)
_PACE |= dict.fromkeys(("error", "downed", "discard", "transport"), ERRORS)
_NARROW = {name for name, counter in COUNTERS.items() if counter.bits < 64}
_MAX_COUNTERS = 400
_SENDING_RATIO = 0.01
# irdma counts IPv4 and IPv6 separately.
_IP_HALVES = {"tx_bytes": ("ip4OutOctets", "ip6OutOctets"), "rx_bytes": ("ip4InOctets", "ip6InOctets")}
# Omni-Path counts flits in the files in which other drivers count 4-byte words.
_FLIT_COUNTERS = {"tx_bytes": "port_xmit_data", "rx_bytes": "port_rcv_data"}
_FLIT_BYTES = 8


class CounterFiles:
    def __init__(self, port_folder: Path, omni_path: bool) -> None:
        self._folder = port_folder
        self._folders = [port_folder / name for name in ("counters", "counters_ext", "hw_counters")]
        self._omni_path = omni_path
        self._files: dict[str, Attribute] = {}
        self._paces: list[list[tuple[str, Attribute]]] = [[], [], []]
        self._bits: dict[str, int] = {}
        self._sent: tuple[int, float] | None = None
        self._may_have_problems = False  # It saves a look at each of some fifty files in every reading.
        self.wait: WaitCounter | None = None
        self.has_standard_set = False

    def __bool__(self) -> bool:
        return bool(self._files)

    def scan(self) -> None:
        """Looks for new counter files. A device's files appear some time after the device does."""
        listed = [(folder, names_in(folder)) for folder in self._folders]
        self.has_standard_set = bool(listed[0][1])
        if not listed[2][1] and len(names_in(self._folder.parent)) == 1:  # older EFA keeps them on the device
            shared = self._folder.parent.parent / "hw_counters"
            listed.append((shared, [name for name in names_in(shared) if name in COUNTERS]))
        for folder, names in listed:
            for name in names:
                if name not in self._files and name != "lifespan" and name.isprintable():
                    self._add(folder, name)

    def _add(self, folder: Path, name: str) -> None:
        counter = COUNTERS.get(name)
        if counter is None and len(self._files) >= _MAX_COUNTERS:
            return
        file = self._files[name] = Attribute(folder / name)
        if counter and counter.sticks and folder.name == "hw_counters":
            self._bits[name] = 64  # rxe's own link_downed
        if name == WAIT_32:
            self.wait = WaitCounter(file)
        else:
            pace = _PACE.get(counter.meaning, REST) if counter else REST
            self._paces[pace].append((name, file))

    def retry_now(self) -> None:
        for file in self._files.values():
            file.retry_now()

    def read(self, port: HostPort, slowest: int) -> None:
        """Adds to the port the counters of every pace up to `slowest`: FLOWS, then ERRORS, then REST."""
        counters = port.counters
        for files in self._paces[: slowest + 1]:
            for name, file in files:
                if (value := file.count()) is None:
                    self._may_have_problems = True
                    continue
                counters[name] = value
                if value >> 32 and name in _NARROW:
                    self._bits[name] = 64  # another driver's counter of the same name
        for name, (ip4, ip6) in _IP_HALVES.items():
            if ip4 in counters and ip6 in counters:
                counters[name] = counters[ip4] + counters[ip6]
        if self._omni_path:
            for name, flits in _FLIT_COUNTERS.items():
                if flits in counters:
                    counters[name] = counters[flits] * _FLIT_BYTES
        port.counter_bits = self._bits.copy()

    def read_wait(self, port: HostPort, now: float, verbatim: bool) -> None:
        if self.wait is None:
            return
        # RoCE has no credits to wait for, and Omni-Path never updates this file. Their 0 would look like a port that is
        # never blocked.
        counted = port.link_layer != "Ethernet" and not self._omni_path
        unwrap = counted and WAIT_64 not in port.counters
        capacity = capacity_bytes_per_s(port)
        if unwrap and capacity and port.state == "ACTIVE":
            self.wait.follow(capacity, port.wait_tick_bytes, self._sending(port, capacity, now))
        else:
            self.wait.followed = False
        if (counted or verbatim) and (reading := self.wait.read()):
            port.counters[WAIT_32] = reading.raw
            port.wait_gaps = reading.gaps if unwrap else 0
            if unwrap and reading.unwrapped is not None:
                port.counters[WAIT_UNWRAPPED] = reading.unwrapped

    def _sending(self, port: HostPort, capacity: float, now: float) -> bool:
        words = port.counters.get("port_xmit_data_64", port.counters.get("port_xmit_data"))
        if words is None:
            return False
        last, self._sent = self._sent, (words, now)
        return last is not None and (words - last[0]) * 4 > capacity * (now - last[1]) * _SENDING_RATIO

    def problems(self) -> dict[str, list[str]]:
        """Returns the names of the files that cannot be read, grouped by the reason."""
        if not (self._may_have_problems or (self.wait and self.wait.file.problem)):
            return {}
        failing = defaultdict(list)
        for name, file in self._files.items():
            if file.problem:
                failing[file.problem].append(name)
        self._may_have_problems = bool(failing)
        return failing
