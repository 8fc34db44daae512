"""The series that netmon reads, what each stands for, and what it adds to an answer."""

from __future__ import annotations

from collections.abc import Container, Iterator
from typing import NamedTuple

from netmon.formats.port_counters import ERROR_NAMES
from netmon.model.counters import COUNTERS, JUDGED_COUNTERS, WAIT_32, WAIT_64

TX, RX = "port_xmit_data", "port_rcv_data"
_NODE, _GPU = "node_infiniband_", "DCGM_FI_DEV_"
STATE, PHYS_STATE = f"{_NODE}state_id", f"{_NODE}physical_state_id"
HOST_RATE, HOST_INFO = f"{_NODE}rate_bytes_per_second", f"{_NODE}info"
UNAME, BOOT_TIME = "node_uname_info", "node_boot_time_seconds"
HOST_COUNTERS = {
    f"{_NODE}{row.node_exporter}": name
    for name, row in COUNTERS.items()
    if row.node_exporter and (row.meaning in ("tx", "rx", "wait") or row.signal or name in JUDGED_COUNTERS)
}

GPU_FIELDS = {
    f"{_GPU}GPU_UTIL": "kernel_percent",
    f"{_GPU}MEM_COPY_UTIL": "memory_percent",
    f"{_GPU}PCIE_REPLAY_COUNTER": "pcie_replays",
    f"{_GPU}CLOCKS_EVENT_REASONS": "reasons",
    f"{_GPU}CLOCK_THROTTLE_REASONS": "reasons",
    f"{_GPU}PCIE_LINK_WIDTH": "width",
    f"{_GPU}PCIE_MAX_LINK_WIDTH": "max_width",
    f"{_GPU}NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL": "crc_flit",
    f"{_GPU}NVLINK_CRC_DATA_ERROR_COUNT_TOTAL": "crc_data",
    f"{_GPU}NVLINK_REPLAY_ERROR_COUNT_TOTAL": "replay",
    f"{_GPU}NVLINK_RECOVERY_ERROR_COUNT_TOTAL": "recovery",
}

UPLINK, LAST_RUN = "infiniband_switch_uplink_info", "infiniband_exporter_last_execution"
RATE, RAW_RATE = "infiniband_switch_port_rate_bytes_per_second", "infiniband_switch_port_raw_rate_bytes_per_second"
OLD_RATE = "infiniband_switch_rate_bytes_per_second"  # Only releases before 0.10 have it, and their "bytes" are words.
SWITCH_INFO = "infiniband_switch_info"
_SWEPT = {
    "transmit_data_bytes": TX,
    "receive_data_bytes": RX,
    "transmit_wait": WAIT_64,
    "symbol_error": "symbol_error",
    "receive_errors": "port_rcv_errors",
    "link_error_recovery": "link_error_recovery",
    "local_link_integrity_errors": "local_link_integrity_errors",
    "excessive_buffer_overrun_errors": "excessive_buffer_overrun_errors",
    "link_downed": "link_downed",
    "transmit_discards": "port_xmit_discards",
}
SWEPT_COUNTERS = {f"infiniband_{own}_port_{word}_total": n for own in ("switch", "hca") for word, n in _SWEPT.items()}

_UFM_ERRORS = {theirs: ours for theirs, ours in ERROR_NAMES.items() if ours in JUDGED_COUNTERS}
_UFM_WIDE = {"PortXmitData": TX, "PortRcvData": RX, "PortXmitWait": WAIT_64, **_UFM_ERRORS}
UFM_NARROW = {"PortXmitWait": WAIT_32, **_UFM_ERRORS}
# Where a port has several names for one counter, the first of them here is taken.
UFM_COUNTERS = {f"{name}{end}": ours for end in ("Extended", "Ext") for name, ours in _UFM_WIDE.items()} | UFM_NARROW
UFM_STATE = "logical_state"


class Exporter(NamedTuple):
    names: list[str]  # The first marks a scrape. It is asked for first, so the others have each scrape that it has.
    split_label: str


NODE_EXPORTER = Exporter([STATE, *HOST_COUNTERS, PHYS_STATE, HOST_RATE, HOST_INFO, UNAME, BOOT_TIME], "device")
DCGM_EXPORTER = Exporter([*GPU_FIELDS], "gpu")
INFINIBAND_EXPORTER = Exporter([*SWEPT_COUNTERS, UPLINK, RATE, RAW_RATE, OLD_RATE, SWITCH_INFO, LAST_RUN], "port")
UFM = Exporter([*UFM_COUNTERS, UFM_STATE], "port_num")


class _Use(NamedTuple):
    """Any one of the names is enough. It is missed only where one of `beside` is there, if that has any."""

    names: list[str]
    adds: str
    beside: tuple[str, ...] = ()


def _named(table: dict[str, str], *meanings: str) -> list[str]:
    return [
        name for name, meaning in table.items() if meaning in meanings and "_hca_" not in name and "legacy" not in name
    ]


_ALL_SWEPT = SWEPT_COUNTERS | UFM_COUNTERS
_HOSTS, _SWITCHES, _GPUS = (STATE, *HOST_COUNTERS), (*_named(_ALL_SWEPT, TX), UPLINK), tuple(GPU_FIELDS)
_USES = (
    _Use([STATE], "hosts' links that are down or flap (node_exporter)"),
    _Use([HOST_RATE], "hosts' links that are slow, and the load on them", _HOSTS),
    _Use(_named(HOST_COUNTERS, TX), "the hosts' traffic", _HOSTS),
    _Use(_named(HOST_COUNTERS, WAIT_32), "hosts that are blocked", _HOSTS),
    _Use(_named(HOST_COUNTERS, "symbol_error", "port_rcv_errors"), "errors on the hosts' cables", _HOSTS),
    _Use([BOOT_TIME], "a sure way to tell a reboot from a flapping link", _HOSTS),
    _Use(_named(_ALL_SWEPT, TX), "faults between switches, and the root of congestion (infiniband_exporter or UFM)"),
    _Use(_named(_ALL_SWEPT, WAIT_64, WAIT_32), "congestion in the switches", _SWITCHES),
    _Use(_named(_ALL_SWEPT, "symbol_error", "port_rcv_errors"), "errors on the switches' cables", _SWITCHES),
    _Use([RATE], "switch links that are slow. Their load needs it too, or --topology", _SWITCHES),
    _Use([UFM_STATE], "switch ports that are down", tuple(UFM_COUNTERS)),
    _Use([UPLINK], "the topology, which names both ends of a link. --topology gives one too"),
    _Use(_named(GPU_FIELDS, "kernel_percent", "memory_percent"), "the GPUs (dcgm-exporter)"),
    _Use(_named(GPU_FIELDS, "reasons"), "throttled GPUs", _GPUS),
    _Use(_named(GPU_FIELDS, "max_width"), "GPUs with a narrow PCIe link", _GPUS),
    _Use(_named(GPU_FIELDS, "replay", "recovery", "crc_flit", "crc_data"), "NVLink errors", _GPUS),
)


def missing(found: Container[str]) -> Iterator[str]:
    """Yields a sentence for each series that the server lacks, with what it would add."""
    for names, adds, beside in _USES:
        if not any(name in found for name in names) and (not beside or any(name in found for name in beside)):
            yield f"Prometheus has no {names[0]}, which would add {adds}."
