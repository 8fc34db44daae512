"""One node, with its ports and GPUs.

These objects hold no cycles, and a large cluster has too many of them for the garbage collector to walk.
"""

from __future__ import annotations

from typing import NamedTuple, get_args

import msgspec
from msgspec import Struct

from netmon.model.report import NVLINK_UP_STATES, Gpu, GpuFabric, HostPort, PcieLink, Report, Role, is_imported
from netmon.state.events import MAX_EVENTS, Event
from netmon.state.ports import PortState

ROLES: tuple[Role | None, ...] = (None, *get_args(Role))
# `power_cap` is not among them: a GPU at full load is meant to run at its cap.
_THROTTLE_REASONS = ("hw_slowdown", "hw_thermal", "sw_thermal", "power_brake")
THROTTLE_SPELLS = 3  # So many short spells of throttling, close together, count as one long one.
_CATCHING_UP_SECONDS = 10.0
_decode_report = msgspec.msgpack.Decoder(Report).decode


class Expectation(Struct, frozen=True, gc=False):
    in_use: bool  # The port should be up.
    rate_gbps: float
    source: str = ""  # These words stand between "where" and the rate, as in "where it has run at 400".


class HostPortState(PortState, gc=False):
    node: str
    port: HostPort  # This is the port as it was last described, without its counters.
    guid: str | None = None  # This is in `normal_guid`'s form.
    former_guid: str | None = None  # This is of the adapter that it replaced, which a topology may still show.
    expected: Expectation = Expectation(False, 0.0)

    @property
    def key(self) -> str:
        return self.port.key

    @property
    def label(self) -> str:
        return f"{self.node}/{self.port.key}"

    @property
    def role(self) -> Role | None:
        return ROLES[int(self.columns.role[self.row])]


class GpuState(Struct, gc=False, array_like=True):
    """One GPU as it was when it last answered."""

    index: int
    name: str | None = None
    best_nvlinks: int = 0
    nvlink_states: tuple[int | None, ...] | None = None
    pcie: PcieLink | None = None
    fabric: GpuFabric | None = None
    busy: bool | None = None
    clock_event_reasons: tuple[str, ...] = ()
    throttled_at: tuple[float, ...] = ()  # These are the observed times at which it last began to be throttled.
    nvlink_errors: tuple[tuple[str, tuple[int | None, ...]], ...] = ()  # These are the last counts that were read.
    nvlink_error_total: float = 0.0  # It counts from when the GPU was first seen.
    events: tuple[Event, ...] = ()  # These are NVLink errors, under the keys KIND/LINK.

    @property
    def part(self) -> str:
        return f"gpu{self.index}"

    @property
    def nvlinks_up(self) -> int:
        return sum(state in NVLINK_UP_STATES for state in self.nvlink_states or ())

    @property
    def is_working(self) -> bool:
        """True if a process is running kernels on it. An idle GPU lowers its PCIe link to save power."""
        return bool(self.busy) and "idle" not in self.clock_event_reasons

    @property
    def throttle_reasons(self) -> list[str]:
        return [reason for reason in self.clock_event_reasons if reason in _THROTTLE_REASONS]

    def advance(self, gpu: Gpu, observed_seconds: float, seen_at: float) -> None:
        self.name, self.pcie, self.fabric, self.busy = gpu.name, gpu.pcie, gpu.fabric, gpu.busy
        was_throttled, self.clock_event_reasons = self.throttle_reasons, tuple(gpu.clock_event_reasons or ())
        if self.throttle_reasons and not was_throttled:
            self.throttled_at = (*self.throttled_at[1 - THROTTLE_SPELLS :], observed_seconds)
        self.nvlink_states = tuple(gpu.nvlinks.states) if gpu.nvlinks else None
        self.best_nvlinks = max(self.best_nvlinks, self.nvlinks_up)
        if not (gpu.nvlinks and gpu.nvlinks.errors):  # They are not in every reading.
            return
        before = dict(self.nvlink_errors)
        self.nvlink_errors = tuple((kind, tuple(values)) for kind, values in gpu.nvlinks.errors.items())
        counts = {
            (f"{kind}/{link}" if len(values) > 1 or gpu.nvlinks.states else kind): new - old  # One may be a sum.
            for kind, values in self.nvlink_errors
            if values != before.get(kind)
            for link, (old, new) in enumerate(zip(before.get(kind, ()), values, strict=False))
            if old is not None and new is not None and new > old
        }
        if counts:
            self.nvlink_error_total += sum(counts.values())
            self.events = (*self.events[1 - MAX_EVENTS :], Event(observed_seconds, seen_at, counts))


class Failure(NamedTuple):
    began_observed_seconds: float
    reason: str


class Node(Struct, gc=False, eq=False):
    name: str
    number: int = 0
    ports: dict[str, HostPortState] = {}
    gpus: dict[int, GpuState] = {}
    seen_at: float = 0.0
    stale_at: float = 0.0  # It is 0 for a node that is known only from before a restart.
    late_at: float = 0.0  # Its last report was stale when it came, at this time.
    awaited_until: float = 0.0  # After a restart of the collector, it is not called stale before this time.
    observed_seconds: float = 0.0
    judged_observed_seconds: float = 0.0
    clock: float = 0.0
    clock_id: int = 0
    boot_id: str | None = None
    stored_boot_id: str | None = None  # This is the boot that its recalled counts are from.
    starting_seconds: float = 0.0  # For this much longer it counts as starting, since its links and GPUs take a while.
    shut_down_at: float = 0.0  # From this time on, a fault may have come with its last shutdown or boot.
    used_interfaces: tuple[str, ...] = ()  # These Ethernet interfaces have been seen up.
    nvlink_domain: str | None = None  # It outlasts a reboot or a failed registration, since the node stays in its rack.
    # From the last report.
    # Since these observed and real times its reports have held none of its ports, and have not said why.
    portless_since: tuple[float, float] | None = None
    down_interfaces: tuple[str, ...] = ()
    packed_report: bytes = b""
    jobs: tuple[str, ...] = ()
    interface_count: int = 0
    gpu_count: int = 0
    failing: dict[str, Failure] = {}  # These are the sources, adapters and GPUs that fail.
    unanswered: tuple[str, ...] = ()  # These port keys and `gpuN` were not read, so their old state is no evidence.
    lent: tuple[str, ...] = ()  # These are the PCI addresses of the adapters that a pod or a virtual machine has.
    # These let a report that changes nothing but counters go straight to the columns.
    port_outline: bytes = b""
    outline: bytes = b""
    nvlink_errors: bytes = b""
    reported_rows: tuple[int, ...] = ()
    missing_rows: tuple[int, ...] = ()
    peers_revision: int = -1
    packed_known: bytes = b""  # This is its KnownNode in JSON, or empty if that must be made again.

    @property
    def report(self) -> Report | None:
        """The last report without its ports, decoded anew each time. None if it has not reported since a restart."""
        return _decode_report(self.packed_report) if self.packed_report else None

    @property
    def is_imported(self) -> bool:
        """True if its last reading came from Prometheus, and not from an agent."""
        return is_imported(self.boot_id or self.stored_boot_id)

    @property
    def is_starting(self) -> bool:
        return self.starting_seconds > 0

    def is_catching_up(self, now: float) -> bool:
        """True while its agent delivers a backlog. Its readings are old, and yet it is neither off nor cut off."""
        return now - self.late_at < _CATCHING_UP_SECONDS

    @property
    def answering_ports(self) -> list[HostPortState]:
        return [port for key, port in self.ports.items() if key not in self.unanswered]

    @property
    def answering_gpus(self) -> list[GpuState]:
        return [gpu for gpu in self.gpus.values() if gpu.part not in self.unanswered]
