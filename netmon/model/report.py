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
    state: Name | None = None  # It is DOWN, INIT, ARMED or ACTIVE.
    phys_state: Name | None = None  # It is Polling, Disabled, LinkUp or the like.
    rate_gbps: Gbps | None = None  # This is as the tools print it, such as 400, and not the rate of data.
    speed: Name | None = None  # It is a name from SDR to XDR.
    lanes: Small | None = None
    # They are raw, cumulative and named as in sysfs, so `port_xmit_data` counts 4-byte words. `port_xmit_wait_64` is
    # the extended wait counter. netmon/model/counters.py lists those that are judged.
    counters: Counters = {}
    # These are present values, such as `receive_power_dbm`. The collector keeps those that have a metric.
    gauges: Annotated[dict[str, float], Meta(max_length=64)] = {}
    # This lists only the widths that differ from those in counters.py.
    counter_bits: dict[Name, Annotated[int, Meta(ge=1, le=64)]] = {}
    # One count of the wait counter stands for this many bytes.
    wait_tick_bytes: Annotated[float, Meta(gt=0, le=65536)] = DEFAULT_WAIT_TICK_BYTES
    # `port_xmit_wait_unwrapped` may have missed a wrap this often. Across a rise, it is only a lower bound.
    wait_gaps: Count = 0
    # This says when the port was read, relative to the report's clocks.
    read_offset_seconds: Annotated[float, Meta(ge=-3600, le=3600)] = 0.0


class HostPort(Port, kw_only=True):
    device: Name  # It is a name such as mlx5_0.
    guid: Name | None = None  # This is the port GUID, which joins the port to the topology.
    link_layer: Name | None = None  # It is InfiniBand or Ethernet.
    subnet: Name | None = None  # This is the subnet prefix.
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
    """One end of a cable: its module and its signal. Send it minutes apart. A sweeper's report may hold nothing
    else.
    """

    port: Small
    device: Name | None = None  # An agent gives this.
    guid: Name | None = None  # A sweeper gives this: a switch's GUID, or an adapter's port GUID.
    source: Name
    age_seconds: Seconds = 0.0  # It was read this long before its report's time.
    problem: Text | None = None  # It could not be read, for this reason. The last good reading then stands.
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
    # The error rates and counts cover this time, since the port's counters were cleared.
    counted_seconds: Seconds | None = None
    raw_bit_error_ratio: Ratio | None = None  # This is before error correction.
    effective_bit_error_ratio: Ratio | None = None  # This is after error correction.
    symbol_bit_error_ratio: Ratio | None = None  # This is after retransmission too.
    effective_errors: Errors | None = None
    symbol_errors: Errors | None = None
    module_temperature_celsius: Level | None = None
    receive_power_dbm: Level | None = None  # This and `transmit_power_dbm` are of the weakest lane in use.
    transmit_power_dbm: Level | None = None
    receive_lanes_dbm: Annotated[list[Level], Meta(max_length=16)] = []
    transmit_lanes_dbm: Annotated[list[Level], Meta(max_length=16)] = []
    # This and the other limits are the module's own alarm limits, the lower one first.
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
    """An Ethernet interface. Its counters are named `{tx,rx}_{bytes,packets,errors,drops}`."""

    name: Name
    up: bool | None = None
    rate_gbps: Gbps | None = None
    counters: Counters = {}


PerLink = Annotated[list[Count | None], Meta(max_length=64)]


class NvLinks(Wire, kw_only=True):
    """A GPU's NVLinks. Each array is indexed by link number, and has null where a link did not answer."""

    states: PerLink = []  # 0 is inactive, 1 active, 2 asleep, and 3 has traffic disabled.
    tx_bytes: PerLink = []
    rx_bytes: PerLink = []
    # There is an array for each kind of error in netmon/model/counters.py.
    errors: Annotated[dict[Name, PerLink], Meta(max_length=32)] = {}


def sum_of_links(values: list[int | None]) -> int | None:
    try:
        return sum(values) if values else None  # type: ignore[arg-type]
    except TypeError:  # A link did not answer.
        return sum_of_links([value for value in values if value is not None])


NVLINK_UP_STATES = (1, 2)


class GpuFabric(Wire, kw_only=True):
    """A GPU's registration with the NVSwitches' fabric manager."""

    state: Name  # It is not_started, in_progress or completed.
    error: Text | None = None  # This says why a completed registration failed.
    health: Name | None = None  # It is healthy, unhealthy or limited.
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
    clock_event_reasons: list[Name] | None = None  # These are names such as idle, power_cap and hw_slowdown.
    busy: bool | None = None  # Some process is using it.
    kernel_ratio: Ratio | None = None  # A kernel ran for this share of NVML's last sample period.
    memory_ratio: Ratio | None = None  # Memory was read or written for this share of it.
    nvlinks: NvLinks | None = None
    fabric: GpuFabric | None = None


class SourceStatus(Wire, kw_only=True):
    """How a source's reading went. `absent` is no failure: the machine lacks the device or its driver."""

    name: Name
    state: Name  # It is ok, absent, failed or hung.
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
    # These are its latest calls. The packing is not public.
    calls: Annotated[bytes, Meta(max_length=MAX_PACKED_CALLS_BYTES)] = b""
    calls_period: Count = 0  # All ranks give their calls at the start of each period, and this is its number.
    has_unrecorded_calls: bool = False  # It sends or receives on Gloo, which leaves no record.
    place: Text = ""  # A rank that stands still is at this line of its Python code.


class RollCall(Wire, kw_only=True):
    """An answer of NCCL's RAS about the communicator that holds all ranks."""

    size: Annotated[int, Meta(gt=0, le=MAX_RANKS)]  # The job has this many ranks.
    missing: set[RankNumber] = set()
    hosts: dict[RankNumber, Name] = {}  # These are the ranks' IP addresses.
    has_errors: bool = False
    job: Name | None = None  # It is unset where the agent cannot tell whose processes answered.


class SubnetManager(Wire, kw_only=True):
    guid: Name  # This is the GUID of its port, which on a switch is the switch's own.
    state: Name  # It is master, standby, discovering or inactive, or `silent` if its port has one that does not answer.
    priority: Small | None = None
    description: Text = ""  # This is its device's description, which names it where no topology does.


class SwitchSetup(Wire, kw_only=True):
    guid: Name
    adaptive_routing: bool | None = None
    firmware: Name | None = None
    board_id: Name | None = None  # This is the PSID, which says what firmware fits.


class Subnet(Wire, kw_only=True):
    """What a sweep saw of the subnet as a whole."""

    managers: Annotated[list[SubnetManager], Meta(max_length=64)] | None = None  # An empty list says that none runs.
    # Those that the collector does not know yet are ignored.
    switches: Annotated[list[SwitchSetup], Meta(max_length=49152)] = []
    # After a wave of new routes, this is the share of those read again that now take another port.
    rerouted_ratio: Ratio | None = None


def is_imported(boot_id: str | None) -> bool:
    return (boot_id or "").partition(":")[0] == IMPORTER


class Report(Wire, kw_only=True):
    """One reading of a node, or part of one sweep of the switches. An absent value was not read, and is never zero."""

    schema: Literal[1]
    node: Name  # This is the node's name, or that of the sweeper's host.
    boot_id: Name  # It changes when the counters start again. No rate is taken across a change.
    time: Seconds  # This is the sender's wall clock at the reading.
    ports: Annotated[list[HostPort], Meta(max_length=512)] = []
    switch_ports: Annotated[list[SwitchPort], Meta(max_length=MAX_REPORT_SWITCH_PORTS)] = []
    # A sweep read these, and sends them with some `switch_ports`. Each `guid` is a port GUID of the topology.
    adapter_ports: Annotated[list[SwitchPort], Meta(max_length=MAX_REPORT_SWITCH_PORTS)] = []
    subnet: Subnet | None = None
    cables: Annotated[list[CableReading], Meta(max_length=MAX_REPORT_CABLES)] = []
    interfaces: Annotated[list[Interface], Meta(max_length=512)] = []
    gpus: Annotated[list[Gpu], Meta(max_length=128)] = []
    jobs: Annotated[list[Name], Meta(max_length=MAX_REPORT_JOBS)] = []  # These are the ids of the jobs on the node.
    ranks: Annotated[list[Rank], Meta(max_length=128)] = []
    roll_calls: Annotated[list[RollCall], Meta(max_length=8)] = []
    versions: Annotated[dict[Name, Text], Meta(max_length=128)] = {}  # These are software versions, by name.
    sources: Annotated[list[SourceStatus], Meta(max_length=32)] = []
    unread: Annotated[list[Unread], Meta(max_length=256)] = []
    agent_id: Name | None = None  # It is new for each start of the agent.
    sequence: Count | None = None  # It counts the agent's readings.
    # This clock counts from the boot and never jumps. If it is given, rates use it.
    monotonic_seconds: Seconds | None = None
    # This is the sender's pace. A sweeper that states none is never reported as stale.
    interval_seconds: Annotated[float, Meta(gt=0, le=86400)] | None = None
    # The reading is this old at this attempt to send it. If it is given, freshness uses it and not `time`.
    age_seconds: Seconds | None = None
    simulated: bool = False  # It marks the collector's answers as simulated, until it restarts.
    # A sweeper names its fabric. It is used only if no topology lists the report's first switch.
    fabric: FabricName | None = None

    @property
    def is_from_host(self) -> bool:
        """True for an agent's report. False for a sweep, even one in which no switch answered."""
        about_host = self.ports or self.gpus or self.interfaces or self.sources
        return bool(about_host) or not (self.has_sweep or self.cables or self.unread)

    @property
    def has_sweep(self) -> bool:
        """True if it holds something that only a sweeper may send."""
        return bool(self.switch_ports or self.adapter_ports or self.subnet)
