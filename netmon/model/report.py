"""A report: one reading of a node, or part of one sweep of the switches.

Counters are raw and cumulative. An absent value was not read, which never means zero.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Annotated, ClassVar, Literal

from msgspec import Meta, Struct

from netmon.model.counters import GAUGES

# Names go into hostlists, URLs and `NODE/DEVICE/PORT`, but are otherwise just text.
Name = Annotated[str, Meta(min_length=1, max_length=255)]
Text = Annotated[str, Meta(max_length=2000)]
Count = Annotated[int, Meta(ge=0)]
Small = Annotated[int, Meta(ge=0, le=65535)]
Seconds = Annotated[float, Meta(ge=0, le=1e11)]
Ratio = Annotated[float, Meta(ge=0, le=1)]
Gbps = Annotated[float, Meta(ge=0, le=1e6)]
# The keys are plain strings, so that msgspec shares them between reports. Only those in the counter table are kept.
Counters = Annotated[dict[str, Count], Meta(max_length=512)]
# A fabric's name goes into URLs, metric labels and the folder names of recordings.
FABRIC_NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,62}$"
FabricName = Annotated[str, Meta(pattern=FABRIC_NAME_PATTERN + r"(?!\n)")]  # Python's $ allows a last newline.
DEFAULT_FABRIC = "default"
IMPORTER = "prometheus"  # This is the sweeper of the reports that are made from Prometheus, and starts their boot ids.
Role = Literal["compute", "storage", "management"]

DEFAULT_WAIT_TICK_BYTES = 8.0
MAX_REPORT_SWITCH_PORTS = 65536
MAX_REPORT_JOBS = 1024
MAX_RANKS, MAX_PACKED_CALLS_BYTES = 1 << 20, 32 << 10
RankNumber = Annotated[int, Meta(ge=0, lt=MAX_RANKS)]


class Wire(Struct, kw_only=True, omit_defaults=True, gc=False):
    """The base of all parts of a report. They hold no cycles, so the garbage collector need not track them."""


class PcieLink(Wire, kw_only=True):
    width: Small | None = None
    max_width: Small | None = None
    generation: Small | None = None
    max_generation: Small | None = None


class Port(Wire, kw_only=True):
    port: Small
    state: Name | None = None  # DOWN, INIT, ARMED, ACTIVE
    phys_state: Name | None = None  # Polling, Disabled, LinkUp, ...
    rate_gbps: Gbps | None = None  # This is as the tools print it. `units.data_bytes_per_s` converts it.
    speed: Name | None = None  # SDR ... XDR
    lanes: Small | None = None
    counters: Counters = {}
    gauges: Annotated[dict[str, float], Meta(max_length=64)] = {}
    # This lists only the widths that differ from the counter table's.
    counter_bits: dict[Name, Annotated[int, Meta(ge=1, le=64)]] = {}
    wait_tick_bytes: Annotated[float, Meta(gt=0, le=65536)] = DEFAULT_WAIT_TICK_BYTES
    # This counts the times that `port_xmit_wait_unwrapped` may have missed some wait. Across a rise of this count,
    # that counter gives only a lower bound.
    wait_gaps: Count = 0
    # This says when the port was read, relative to the report's clocks.
    read_offset_seconds: Annotated[float, Meta(ge=-3600, le=3600)] = 0.0


class HostPort(Port, kw_only=True):
    device: Name
    guid: Name | None = None  # This is the port GUID.
    link_layer: Name | None = None  # InfiniBand, Ethernet
    subnet: Name | None = None
    role: Role | None = None
    role_inferred: bool = False  # The role is the agent's guess, which history and peers may overrule.
    board_id: Name | None = None
    hca_type: Name | None = None
    firmware: Name | None = None
    pci_address: Name | None = None
    pcie: PcieLink | None = None
    netdev: Name | None = None
    virtual: bool = False  # It is an SR-IOV virtual function, which may come and go.
    traffic_is_partial: bool = False  # Its data counters leave out what some of its virtual functions moved.

    @property
    def key(self) -> str:
        return f"{self.device}/{self.port}"


class SwitchPort(Port, kw_only=True):
    guid: Name  # This is the switch's node GUID.
    link_layer: ClassVar[str] = "InfiniBand"


Level = Annotated[float, Meta(ge=-1000, le=1000)]
Errors = Annotated[int, Meta(ge=0, le=(1 << 63) - 1)]
MAX_REPORT_CABLES = 1024
DARK_DBM = -40.0  # A module reports this for a lane with no light.


class CableReading(Wire, kw_only=True):
    """One end of a cable: its module and its signal. It is read minutes apart, so few reports have any."""

    port: Small
    device: Name | None = None  # An agent gives this.
    guid: Name | None = None  # A sweeper gives this: a switch's GUID, or an adapter's port GUID.
    source: Name
    age_seconds: Seconds = 0.0  # It was read this long before its report's time.
    problem: Text | None = None  # It could not be read, for this reason.
    is_up: bool | None = None
    front_label: Name | None = None
    rate_gbps: Gbps | None = None
    speed: Name | None = None
    fec: Name | None = None
    vendor: Name | None = None
    part_number: Name | None = None
    serial_number: Name | None = None
    cable_type: Name | None = None
    firmware: Name | None = None
    # The rates and the counts are since the port's counters were cleared, `counted_seconds` ago.
    counted_seconds: Seconds | None = None
    raw_bit_error_ratio: Ratio | None = None
    effective_bit_error_ratio: Ratio | None = None
    symbol_bit_error_ratio: Ratio | None = None
    effective_errors: Errors | None = None
    symbol_errors: Errors | None = None
    module_temperature_celsius: Level | None = None
    receive_power_dbm: Level | None = None  # This and the next are of the weakest lane that is in use.
    transmit_power_dbm: Level | None = None
    receive_lanes_dbm: Annotated[list[Level], Meta(max_length=16)] = []
    transmit_lanes_dbm: Annotated[list[Level], Meta(max_length=16)] = []
    # These are the module's own alarm limits, the lower one first.
    temperature_limits_celsius: tuple[Level, Level] | None = None
    receive_limits_dbm: tuple[Level, Level] | None = None
    transmit_limits_dbm: tuple[Level, Level] | None = None
    down_reason: Name | None = None  # This end gave this reason when the link last went down.
    peer_down_reason: Name | None = None
    advice: Text | None = None  # This is the firmware's own recommendation.

    @property
    def gauges(self) -> dict[str, float]:
        return {name: value for name in GAUGES if (value := getattr(self, name, None)) is not None}

    @property
    def uncorrected(self) -> tuple[float | None, int | None]:
        """The rate and the count of the errors that traffic feels. From HDR on, a link may resend what FEC misses."""
        has_symbols = self.symbol_bit_error_ratio is not None or self.symbol_errors is not None
        if "PLR" in (self.fec or "") or (has_symbols and self.speed not in ("FDR", "EDR")):
            return self.symbol_bit_error_ratio, self.symbol_errors
        return self.effective_bit_error_ratio, self.effective_errors

    @property
    def limited(self) -> dict[str, tuple[list[float], tuple[float, float]]]:
        """The values for which the module states limits, with those limits."""
        topics = {
            "receive": (self.receive_power_dbm, self.receive_lanes_dbm, self.receive_limits_dbm),
            "transmit": (self.transmit_power_dbm, self.transmit_lanes_dbm, self.transmit_limits_dbm),
            "heat": (self.module_temperature_celsius, [], self.temperature_limits_celsius),
        }
        return {
            topic: ([value, max(lanes, default=value)], limits)
            for topic, (value, lanes, limits) in topics.items()
            if value is not None and limits and limits[0] < limits[1]
        }


class Interface(Wire, kw_only=True):
    """An Ethernet interface. Its counters are named {tx,rx}_{bytes,packets,errors,drops}."""

    name: Name
    up: bool | None = None
    rate_gbps: Gbps | None = None
    counters: Counters = {}


PerLink = Annotated[list[Count | None], Meta(max_length=64)]


class NvLinks(Wire, kw_only=True):
    """A GPU's NVLinks. Each array is indexed by link number, and has null where a link did not answer."""

    states: PerLink = []  # These are NVML's codes: 0 inactive, 1 active, 2 asleep, 3 traffic disabled
    tx_bytes: PerLink = []
    rx_bytes: PerLink = []
    errors: Annotated[dict[Name, PerLink], Meta(max_length=32)] = {}  # The keys are `counters.NVLINK_ERRORS`.


def sum_of_links(values: list[int | None]) -> int | None:
    try:
        return sum(values) if values else None  # type: ignore[arg-type]
    except TypeError:  # A link did not answer.
        return sum_of_links([value for value in values if value is not None])


NVLINK_UP_STATES = (1, 2)


class GpuFabric(Wire, kw_only=True):
    """A GPU's registration with the NVSwitches' fabric manager."""

    state: Name  # not_started, in_progress, completed
    error: Text | None = None  # This says why a completed registration failed.
    health: Name | None = None  # healthy, unhealthy, limited
    problems: Annotated[list[Name], Meta(max_length=16)] = []  # These say in words what is wrong with its health.
    # This is CLUSTER_UUID.CLIQUE_ID. GPUs with the same one reach each other over NVLink, on whichever node they are.
    clique: Name | None = None


def nvlink_domain(fabrics: Iterable[GpuFabric | None], unregistered: str | None = None) -> str | None:
    """Returns the clique of most of a node's GPUs, or `unregistered` if none of them has joined a fabric."""
    cliques = [own.clique for own in fabrics if own and own.state == "completed" and not own.error]
    return max(cliques, key=cliques.count, default=unregistered)


class Gpu(Wire, kw_only=True):
    index: Small
    uuid: Name | None = None
    name: Name | None = None
    pci_address: Name | None = None
    pcie: PcieLink | None = None
    pcie_replays: Count | None = None
    clock_event_reasons: list[Name] | None = None  # idle, power_cap, hw_slowdown, ...
    busy: bool | None = None  # Some process is using it.
    # These are the shares of the last moment in which a kernel ran, and in which its memory was read or written.
    kernel_ratio: Ratio | None = None
    memory_ratio: Ratio | None = None
    nvlinks: NvLinks | None = None
    fabric: GpuFabric | None = None


class SourceStatus(Wire, kw_only=True):
    """How a source's reading went. `absent` is no failure: the machine lacks the device or its driver."""

    name: Name
    state: Name  # ok, absent, failed, hung
    duration_seconds: Seconds | None = None
    detail: Text = ""


class Unread(Wire, kw_only=True):
    """Something that could not be read, and why."""

    source: Name
    subject: Text
    reason: Text
    remedy: Text = ""
    lent: bool = False  # The subject is the PCI address of an adapter that a pod or a virtual machine has taken.


class Rank(Wire, kw_only=True):
    """One process of a traced job."""

    job: Name
    rank: RankNumber
    world_size: Annotated[int, Meta(gt=0, le=MAX_RANKS)]
    pid: Count = 0
    # It is `running` if it answers, `stopped` by a signal, `gone` without a clean exit, or alive and `silent`.
    state: Name = "running"
    still_seconds: Seconds = 0.0  # For this long it has neither begun nor finished a call.
    is_writing: bool = False  # It reads or writes files at a pace that fits a checkpoint.
    calls: Annotated[bytes, Meta(max_length=MAX_PACKED_CALLS_BYTES)] = b""  # `traces.pack_calls` makes this.
    calls_period: Count = 0  # All ranks give their calls at the start of each period, and this is its number.
    has_unrecorded_calls: bool = False  # It sends or receives on Gloo, which leaves no record.
    place: Text = ""  # A rank that stands still is at this line of its Python code.


class RollCall(Wire, kw_only=True):
    """An answer of NCCL's RAS about the communicator that holds all ranks."""

    size: Annotated[int, Meta(gt=0, le=MAX_RANKS)]
    missing: set[RankNumber] = set()
    hosts: dict[RankNumber, Name] = {}  # These are IP addresses.
    has_errors: bool = False
    job: Name | None = None  # It is unset where the agent cannot tell whose processes answered.


class SubnetManager(Wire, kw_only=True):
    guid: Name  # This is the GUID of its port, which on a switch is the switch's own.
    state: Name  # It is master, standby, discovering or inactive, or `silent` if its port has one that does not answer.
    priority: Small | None = None
    description: Text = ""  # This is its device's, and names it once no topology does.


class SwitchSetup(Wire, kw_only=True):
    guid: Name
    adaptive_routing: bool | None = None
    firmware: Name | None = None
    board_id: Name | None = None  # This is the PSID, which says what firmware fits.


class Subnet(Wire, kw_only=True):
    """What a sweep saw of the subnet as a whole."""

    managers: Annotated[list[SubnetManager], Meta(max_length=64)] | None = None  # An empty list says that none runs.
    switches: Annotated[list[SwitchSetup], Meta(max_length=49152)] = []
    # After a wave of new routes, this is the share of those read again that now take another port.
    rerouted_ratio: Ratio | None = None


def is_imported(boot_id: str | None) -> bool:
    return (boot_id or "").partition(":")[0] == IMPORTER


class Report(Wire, kw_only=True):
    schema: Literal[1]
    node: Name
    boot_id: Name
    time: Seconds
    ports: Annotated[list[HostPort], Meta(max_length=512)] = []
    switch_ports: Annotated[list[SwitchPort], Meta(max_length=MAX_REPORT_SWITCH_PORTS)] = []
    # A sweep read these over the fabric, and each `guid` is a port GUID. An older collector ignores the field.
    adapter_ports: Annotated[list[SwitchPort], Meta(max_length=MAX_REPORT_SWITCH_PORTS)] = []
    subnet: Subnet | None = None
    cables: Annotated[list[CableReading], Meta(max_length=MAX_REPORT_CABLES)] = []
    interfaces: Annotated[list[Interface], Meta(max_length=512)] = []
    gpus: Annotated[list[Gpu], Meta(max_length=128)] = []
    jobs: Annotated[list[Name], Meta(max_length=MAX_REPORT_JOBS)] = []
    ranks: Annotated[list[Rank], Meta(max_length=128)] = []
    roll_calls: Annotated[list[RollCall], Meta(max_length=8)] = []
    versions: Annotated[dict[Name, Text], Meta(max_length=128)] = {}
    sources: Annotated[list[SourceStatus], Meta(max_length=32)] = []
    unread: Annotated[list[Unread], Meta(max_length=256)] = []
    agent_id: Name | None = None  # It is new for each start of the agent.
    sequence: Count | None = None
    monotonic_seconds: Seconds | None = None  # It counts from the boot.
    interval_seconds: Annotated[float, Meta(gt=0, le=86400)] | None = None
    age_seconds: Seconds | None = None  # This is the time from the reading to this attempt at sending it.
    simulated: bool = False
    fabric: FabricName | None = None  # A sweeper names its fabric, for the switches that no topology lists.

    @property
    def is_from_host(self) -> bool:
        """True for an agent's report. False for a sweep, even one in which no switch answered."""
        about_host = self.ports or self.gpus or self.interfaces or self.sources
        return bool(about_host) or not (self.has_sweep or self.cables or self.unread)

    @property
    def has_sweep(self) -> bool:
        """True if it holds something that only a sweeper may send."""
        return bool(self.switch_ports or self.adapter_ports or self.subnet)
