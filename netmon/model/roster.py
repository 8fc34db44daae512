"""What is remembered across a restart, so that a node, a switch or a cable that is gone is missed."""

from __future__ import annotations

from msgspec import Struct

from netmon.model.cables import KnownCableEnd
from netmon.model.health import Finding, LinkEnd
from netmon.model.job import JobRecord
from netmon.model.report import HostPort, SubnetManager, SwitchSetup
from netmon.model.silence import Silence


class KnownEvent(Struct, gc=False, omit_defaults=True):
    """What a port's judged counters rose by at one reading."""

    seen_at: float
    counts: dict[str, int]
    filled: tuple[str, ...] = ()  # These counters reached their top then, and are still there.


class KnownLoss(Struct, gc=False, omit_defaults=True):
    """A port's last time down, which decides whether its errors and link losses still count."""

    down_at: float = 0.0  # It has been down since this time.
    returned_at: float = 0.0
    returned_at_boot: bool = False
    is_training: bool = False
    is_starting: bool = False


class KnownCounts(Struct, gc=False):
    """The last values of some ports' judged counters, so that what they count during a restart is not lost."""

    names: list[str] = []  # All the ports that have any of these counters have these.
    values: dict[int, dict[str, int]] = {}  # For each such port, by its place, this has the values that are not 0.
    losses: dict[int, KnownLoss] = {}  # This has the ports that are down or have lately been, by their places.


class KnownPort(Struct, gc=False, omit_defaults=True):
    port: HostPort  # It has no counters.
    best_gbps: float
    had_counters: bool = False
    events: list[KnownEvent] = []


class KnownNode(Struct):
    name: str
    seen_at: float
    ports: list[KnownPort] = []
    best_nvlinks: dict[int, int] = {}
    jobs: tuple[str, ...] = ()
    used_interfaces: tuple[str, ...] = ()  # These Ethernet interfaces have been seen up.
    gpu_events: dict[int, list[KnownEvent]] = {}
    counts: KnownCounts | None = None
    boot_id: str | None = None
    nvlink_domain: str | None = None


class KnownSwitch(Struct):
    guid: str
    fabric: str
    seen_at: float
    fresh_seconds: float  # A reading of it stays fresh for this long.
    best_gbps: dict[int, float] = {}
    events: dict[int, list[KnownEvent]] = {}
    retired: list[int] = []  # The cables of these ports were given up.
    counts: KnownCounts | None = None
    setup: SwitchSetup | None = None
    is_adapter: bool = False  # It is the port of an adapter that only the sweeps read.


class Failover(Struct):
    at: float
    old: SubnetManager
    new: SubnetManager


class RouteWave(Struct):
    """The sweeps saw many routes change between these two times."""

    since: float
    until: float
    ratio: float


class KnownSubnet(Struct):
    """What the sweeps have shown of one fabric's subnet managers and routes."""

    seen_at: float = 0.0
    stale_at: float = 0.0
    managers: list[SubnetManager] | None = None
    master: SubnetManager | None = None  # This is the last one that was the only master.
    odd_since: float = 0.0  # Since this time there has been no master, or more than one.
    failover: Failover | None = None
    wave: RouteWave | None = None

    def in_state(self, state: str) -> list[SubnetManager]:
        return [manager for manager in self.managers or () if manager.state == state]


class LostEnd(Struct, gc=False):
    """One end of a cable that was in an earlier topology. An end is a GUID and a port number."""

    end: tuple[str, int]
    peer: tuple[str, int]
    name: LinkEnd


class Sweeper(Struct):
    """A sweeper that is expected to go on. One node may run one for each fabric."""

    node: str
    fabric: str
    seen_at: float
    stale_at: float
    awaited_until: float = 0.0  # After a restart of the collector, it is not called stale before this time.


class Context(Struct, kw_only=True):
    """What a collector has learnt, apart from its topologies and routes. It is also a recording's `context.json`."""

    nodes: list[KnownNode] = []
    switches: list[KnownSwitch] = []
    sweepers: list[Sweeper] = []
    subnets: dict[str, KnownSubnet] = {}  # The key is a fabric's name.
    lost_cables: list[LostEnd] = []
    cables: dict[str, dict[str, KnownCableEnd]] = {}  # This goes by a node's name or a GUID, and then by port.
    findings: list[Finding] = []
    silences: list[Silence] = []
    hung_jobs: list[JobRecord] = []  # Only a recording has these. A hang may be older than its reports.
