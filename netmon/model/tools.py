"""Holds what diagnostic tools printed, before it is judged. Nothing here is stored."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Generic, Literal, NamedTuple, TypeVar

from netmon.model.health import Kind, Severity
from netmon.model.report import CableReading, HostPort, PcieLink

T = TypeVar("T")
UNNAMED = "adapter"  # This stands for the device of a port whose heading was cut off.
NO_INTERFACE = "NO_INTERFACE"  # This is the state of a port of which a tool says only that its IP interface is down.
MAX_ITEMS = 4096  # So many of each kind of thing are read from one log.


@dataclass
class Listing(Generic[T]):
    """What one run of a tool printed on one host."""

    host: str | None
    items: dict[str, T]


class Listings(list[Listing[T]]):
    """The runs of one tool in a log. A name that comes again starts a new run, and hosts' lines may be mixed."""

    def __init__(self) -> None:
        super().__init__()
        self._open: dict[str | None, Listing[T]] = {}
        self.added = 0

    def add(self, host: str | None, name: str, item: T) -> T:
        self.added += 1
        if self.added > MAX_ITEMS:
            self._open.clear()
        elif (listing := self._open.get(host)) and name not in listing.items:
            listing.items[name] = item
        else:
            self._open[host] = Listing(host, {name: item})
            self.append(self._open[host])
        return item

    def last(self, host: str | None) -> T | None:
        return next(reversed(self._open[host].items.values())) if host in self._open else None


class Meaning(NamedTuple):
    """What a known message says."""

    tool: str
    kind: Kind
    severity: Severity
    problem: str  # This completes a sentence about the message's device, or is a whole one if it names none.
    next_step: str = ""  # If it is empty, the kind's own is used.
    can_end: bool = False  # It is over once the subnet manager reports that the subnet is up.
    is_echo: bool = False  # It follows other errors of the tool, and is shown only if none of those was read.


@dataclass
class Message:
    """All the lines that say the same of one device."""

    text: str  # This is the first of them.
    count: int = 0
    is_over: bool = False


@dataclass
class LinkHistory:
    """The times that a link went down, in a kernel's or a subnet manager's log."""

    losses: int = 0
    times: list[float] = field(default_factory=list)  # These are of the last losses.
    shortest_flaps_seconds: float | None = None  # The default number of flaps came within this time.
    is_up: bool | None = None


@dataclass
class PciDevice:
    address: str | None = None
    role: Literal["gpu", "adapter", "switch", "root", "other"] | None = None  # It is None if the text does not say.
    link: PcieLink = field(default_factory=PcieLink)
    is_narrow: bool = False  # lspci says so, though the text may lack the widest that the link can be.
    is_slow: bool = False
    redirects: bool | None = None  # Its ACS sends traffic between devices to the CPU.
    is_virtual: bool = False
    buses: range | None = None  # These are behind a bridge.


@dataclass
class ListedGpu:
    index: int | None
    name: str = ""
    uuid: str = ""
    is_up: dict[int, bool] = field(default_factory=dict)  # The key is an NVLink's number.
    has_no_links: bool = False
    errors: dict[tuple[str, int], int] = field(default_factory=dict)  # The key is one of NVLINK_ERRORS and a link.


@dataclass
class GpuPaths:
    """One GPU's row in `nvidia-smi topo -m`."""

    to_gpus: list[str]
    to_adapters: list[str]


@dataclass
class ListedCable:
    name: str | None
    reading: CableReading
    state: str | None
    link_downs: int | None


@dataclass
class Perftest:
    """One table of one of perftest's programs."""

    host: str | None
    verb: str | None = None
    is_bidirectional: bool = False
    settings: dict[str, str] = field(default_factory=dict)
    addresses: list[str] = field(default_factory=list)
    is_loopback: bool = False
    uses_gpu: bool = False
    is_latency: bool = False
    figures: dict[int, list[float]] = field(default_factory=dict)  # These are Gb/s or microseconds, by message size.


@dataclass
class ToolOutput:
    """Everything that the diagnostic tools printed in one log. Each key starts with a host, if the log names it."""

    logs: set[str] = field(default_factory=set)  # The log has lines of these programs.
    messages: dict[tuple[str | None, str, Meaning], Message] = field(default_factory=dict)
    xids: dict[tuple[str | None, str, int, bool], Message] = field(default_factory=dict)  # slot, code, is fatal
    links: dict[tuple[str | None, str], LinkHistory] = field(default_factory=dict)
    pci: Listings[PciDevice] = field(default_factory=Listings)
    ports: Listings[HostPort] = field(default_factory=Listings)
    gpus: Listings[ListedGpu] = field(default_factory=Listings)
    paths: Listings[GpuPaths] = field(default_factory=Listings)
    cables: Listings[ListedCable] = field(default_factory=Listings)
    counters: dict[tuple[str | None, str], dict[str, list[int]]] = field(default_factory=dict)  # first and last value
    perftests: list[Perftest] = field(default_factory=list)

    @property
    def sizes(self) -> list[int]:
        keyed = (self.logs, self.messages, self.xids, self.links, self.counters, self.perftests)
        return [*map(len, keyed), *(own.added for own in (self.pci, self.ports, self.gpus, self.paths, self.cables))]
