"""Reads one port under /sys/class/infiniband."""

from __future__ import annotations

import re
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from msgspec.structs import replace

from netmon.model.counters import JUDGED_COUNTERS
from netmon.model.report import HostPort, Unread
from netmon_agent.sources import pci
from netmon_agent.sources.base import Every, Round, error_pace
from netmon_agent.sources.rdma_counters import ERRORS, FLOWS, REST, CounterFiles
from netmon_agent.sources.sriov import SharedPort, VirtualFunctions
from netmon_agent.sources.sysfs import Attribute, names_in, read_text

SOURCE = "rdma"
_RATE = re.compile(r"(\d{1,5}(?:\.\d+)?) Gb/sec(?: \((\d{1,2})X(?: (\w+))?\))?")  # 400 Gb/sec (4X NDR)
_STATE = re.compile(r"\d+: (\S.*)")  # 4: ACTIVE
_GID = re.compile(r"[0-9a-f]{4}(?::[0-9a-f]{4}){7}")
_ACTIVE = "4: ACTIVE"
_LINK_LOCAL = "0xfe80000000000000"
_ZERO = "0x0000000000000000"
_NO_COUNTERS_REMEDY = "in a container, use host networking, or mount the host's /sys and pass --sysfs-root"


class ExtraCounters(Protocol):
    """Reads counters of one port that sysfs lacks. If it gives `port_xmit_wait_64`, the 32-bit one is not polled."""

    def read(self, port: HostPort) -> tuple[dict[str, int], str | None]:
        """Returns the counters, and the reason if any are missing."""


class RdmaPort:
    def __init__(
        self,
        folder: Path,
        identity: HostPort,
        interval_seconds: float,
        extras: Sequence[ExtraCounters],
        functions: VirtualFunctions,
    ) -> None:
        self.identity = identity  # the facts that stay true when the port does not answer
        self._folder = folder
        self._link = {name: Attribute(folder / name) for name in ("state", "phys_state", "rate")}
        self._last_link: list[str | None] = []
        self._subnet: str | None = None
        self._judged: list[int | None] = []
        # This is the port with its link state, and the values that could not be parsed.
        self._described: tuple[HostPort, list[str]] = identity, []
        self._errors, self._rest = error_pace(interval_seconds), Every(60)
        driver = pci.driver(folder.parent.parent / "device") or identity.device
        self.counters = CounterFiles(folder, omni_path=driver.startswith("hfi1"))
        self._shared = SharedPort(functions, identity.port) if driver.startswith("mlx5") else None
        self._extras = [*extras, self._shared] if self._shared else extras

    def read(self, turn: Round) -> tuple[HostPort, list[Unread]]:
        slowest = max(ERRORS if self._errors.due(turn) else FLOWS, REST if self._rest.due(turn) else FLOWS)
        link = self._read_link(slowest)
        if link != self._last_link:
            self._last_link, slowest = link, REST
            if turn.everything:  # This reading is not sent, so the next one must read them all as well.
                self._rest.hasten()
        if slowest == REST or not self.counters:
            self._identify()
            self.counters.scan()
            self._describe(link)
        port = replace(self._described[0], counters={})
        problems = [f"{name}: {file.problem}" for name, file in self._link.items() if file.problem]
        problems += self._described[1]
        now = time.monotonic()
        port.read_offset_seconds = min(round(now - turn.started, 4), 3600)
        self.counters.read(port, slowest)
        if slowest >= ERRORS and not turn.everything:
            before, self._judged = self._judged, [port.counters.get(name) for name in JUDGED_COUNTERS]
            if before and before != self._judged:  # While a fault goes on, each reading should show it.
                self._errors.hasten()
        for extra in self._extras:
            counters, problem = extra.read(port)
            port.counters.update(counters)
            problems += [problem] if problem else []
        self.counters.read_wait(port, now, turn.verbatim)
        if self._shared and not turn.verbatim:
            self._shared.withhold_wait(port)
        return port, self._unread(port, problems)

    def _read_link(self, slowest: int) -> list[str | None]:
        """Each of the three files costs five firmware commands on mlx5, so only `state` is read every time.

        The others change only when the link trains, which shows in `state` unless it is over between two readings.
        """
        state_file, phys_state_file, rate_file = self._link.values()
        state, (before, phys_state, rate) = state_file.text(), self._last_link or (None, None, None)
        if state != before:
            slowest = REST
            if self._last_link:  # Files that failed while the port was down may work now.
                self.counters.retry_now()
                rate_file.retry_now()
        if phys_state is None or slowest >= (REST if state == _ACTIVE else ERRORS):
            phys_state = phys_state_file.text()
        if rate is None or slowest >= ERRORS:
            rate = rate_file.text()
        return [state, phys_state, rate]

    def _describe(self, link: list[str | None]) -> None:
        port = replace(self.identity)
        self._described = port, _describe_link(port, *link)
        if port.state in ("ARMED", "ACTIVE"):  # before that, no subnet manager has set the prefix
            port.subnet = self._subnet

    def _identify(self) -> None:
        port = self.identity
        port.link_layer = read_text(self._folder / "link_layer") or port.link_layer
        gid = read_text(self._folder / "gids/0") or ""
        self._subnet = None
        if _GID.fullmatch(gid):
            digits = gid.replace(":", "")
            prefix, guid = f"0x{digits[:16]}", f"0x{digits[16:]}"
            infiniband = port.link_layer == "InfiniBand"
            if guid != _ZERO and (infiniband or prefix == _LINK_LOCAL):
                port.guid = guid
            # The subnet's identity leaves out sm_lid. That changes when a standby manager takes over, and separate
            # fabrics often have the same one.
            if infiniband and prefix != _ZERO:
                self._subnet = prefix
        port.netdev = self._netdev() or port.netdev

    def _netdev(self) -> str | None:
        if self.identity.link_layer == "Ethernet" and (name := read_text(self._folder / "gid_attrs/ndevs/0")):
            return name
        net = self._folder.parent.parent / "device/net"
        own = [name for name in names_in(net) if read_text(net / name / "dev_port") == str(self.identity.port - 1)]
        return min(filter(str.isprintable, own), key=len, default=None)  # ib0, not its partition ib0.8001

    def _unread(self, port: HostPort, problems: list[str]) -> list[Unread]:
        for problem, names in self.counters.problems().items():
            more = f" and {len(names) - 3} more" if len(names) > 3 else ""
            problems.append(f"{', '.join(names[:3])}{more}: {problem}")
        unread = [Unread(source=SOURCE, subject=port.key, reason=problem) for problem in problems]
        # EFA, irdma and rxe never have the standard set. Every InfiniBand adapter does.
        if not self.counters or (port.link_layer == "InfiniBand" and not self.counters.has_standard_set):
            reason = "no counters/ folder, so netmon cannot detect congestion or link errors"
            unread.append(Unread(source=SOURCE, subject=port.key, reason=reason, remedy=_NO_COUNTERS_REMEDY))
        return unread


def _describe_link(port: HostPort, state: str | None, phys_state: str | None, rate: str | None) -> list[str]:
    """Sets the port's state and rate, and returns a message for each value that could not be parsed."""
    states, phys_states, rates = _STATE.match(state or ""), _STATE.match(phys_state or ""), _RATE.match(rate or "")
    port.state = states[1] if states else None
    port.phys_state = phys_states[1] if phys_states else None
    if rates:
        port.rate_gbps = float(rates[1])
        if rates[2]:
            port.lanes = int(rates[2])
            port.speed = rates[3] or "SDR"  # old kernels do not print SDR
    read = (("state", state, states), ("phys_state", phys_state, phys_states), ("rate", rate, rates))
    return [f"{name}: it reads {text[:40]!r}" for name, text, match in read if text is not None and not match]
