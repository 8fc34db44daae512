"""The one table of a port's counters and gauges.

A counter's row says what it means, how wide it is and what it does when full. The state, the rules and the metrics go
by that row, so a new counter needs nothing else.
"""

from __future__ import annotations

import re
from typing import Literal, NamedTuple

Meaning = Literal[
    "tx",  # data sent
    "rx",  # data received
    "wait",  # ticks with data queued and no credit
    "packets",
    "error",  # the signal on the cable is bad
    "downed",  # the link was lost
    "discard",  # dropped for congestion or configuration
    "transport",  # retries and refusals end to end, which do not say where
    "pushback",  # RoCE: the fabric told this sender to slow down
    "other",
]


# A rule or a metric needs these events apart from the others of their meaning.
Signal = Literal["cnps", "ecn_marks", "paused_us", "pausing_us"]
# These events mean that a job's packets were lost. Other discards, such as of a stray multicast packet, are routine.
Loss = Literal["discards", "timeouts"]


class Counter(NamedTuple):
    meaning: Meaning
    bits: int
    sticks: bool  # It stays at all-ones when it is full. Otherwise it wraps.
    unit_bytes: int  # One count of a data counter stands for this many bytes. It is 0 for other counters.
    node_exporter: str | None  # This is its metric's name in node_exporter, after `node_infiniband_`.
    weight: int = 1  # One count of an error counter is worth this many symbol errors.
    signal: Signal | None = None
    loss: Loss | None = None


class Gauge(NamedTuple):
    """A real number that is read as it stands. Its name ends in its unit, and is also the end of its metric's name."""

    help: str


def _pma(meaning: Meaning, bits: int, metric: str | None, weight: int = 1) -> Counter:
    """Returns the row of a performance management agent's counter, from sysfs `counters/` or `counters_ext/`."""
    return Counter(meaning, bits, True, 4 if meaning in ("tx", "rx") else 0, metric, weight)


def _hw(meaning: Meaning, bits: int, metric: str | None = None, signal: Signal | None = None) -> Counter:
    """Returns the row of a driver's own counter, from sysfs `hw_counters/` or ethtool."""
    return Counter(meaning, bits, False, 1 if meaning in ("tx", "rx") else 0, metric, signal=signal)


def _lost(counter: Counter, loss: Loss) -> Counter:
    return counter._replace(loss=loss)


WAIT_32 = "port_xmit_wait"
WAIT_64 = "port_xmit_wait_64"
# This is the agent's own running sum of the 32-bit counter, read often enough to see every wrap.
WAIT_UNWRAPPED = "port_xmit_wait_unwrapped"
PAUSED = "rx_pause_duration_us"
# These are ethtool's names for the pause durations in mlx5 and bnxt_en. Both count microseconds.
PAUSE_DURATION = re.compile(r"(rx|tx)_(?:prio\d|global)_pause_duration|pfc_pri\d_(rx|tx)_duration_us")

# Among the counters of one meaning tx, rx or wait, the first that a port has is the one used.
COUNTERS: dict[str, Counter] = {
    # EFA and bnxt_re count bytes, not words. The agent also sends these for irdma (IPv4 plus IPv6)
    # and for Omni-Path, whose port_xmit_data counts 8-byte flits, so they must come first.
    "tx_bytes": _hw("tx", 64),
    "rx_bytes": _hw("rx", 64),
    "port_xmit_data_64": _pma("tx", 64, "legacy_data_transmitted_bytes_total"),
    "port_rcv_data_64": _pma("rx", 64, "legacy_data_received_bytes_total"),
    "port_xmit_data": _pma("tx", 64, "port_data_transmitted_bytes_total"),
    "port_rcv_data": _pma("rx", 64, "port_data_received_bytes_total"),
    WAIT_64: _pma("wait", 64, None),
    WAIT_UNWRAPPED: _pma("wait", 64, None),
    WAIT_32: _pma("wait", 32, "port_transmit_wait_total"),
    "port_xmit_packets": _pma("packets", 64, "port_packets_transmitted_total"),
    "port_rcv_packets": _pma("packets", 64, "port_packets_received_total"),
    "unicast_xmit_packets": _pma("packets", 64, "unicast_packets_transmitted_total"),
    "unicast_rcv_packets": _pma("packets", 64, "unicast_packets_received_total"),
    "multicast_xmit_packets": _pma("packets", 64, "multicast_packets_transmitted_total"),
    "multicast_rcv_packets": _pma("packets", 64, "multicast_packets_received_total"),
    "port_xmit_packets_64": _pma("packets", 64, "legacy_packets_transmitted_total"),
    "port_rcv_packets_64": _pma("packets", 64, "legacy_packets_received_total"),
    "port_unicast_xmit_packets": _pma("packets", 64, "legacy_unicast_packets_transmitted_total"),
    "port_unicast_rcv_packets": _pma("packets", 64, "legacy_unicast_packets_received_total"),
    "port_multicast_xmit_packets": _pma("packets", 64, "legacy_multicast_packets_transmitted_total"),
    "port_multicast_rcv_packets": _pma("packets", 64, "legacy_multicast_packets_received_total"),
    "symbol_error": _pma("error", 16, "symbol_error_total"),
    "port_rcv_errors": _pma("error", 16, "port_errors_received_total"),
    # Each of these three counts a whole run of bad symbols.
    "link_error_recovery": _pma("error", 8, "link_error_recovery_total", weight=4),
    "local_link_integrity_errors": _pma("error", 4, "local_link_integrity_errors_total", weight=5),
    "excessive_buffer_overrun_errors": _pma("error", 4, "excessive_buffer_overrun_errors_total", weight=5),
    "link_downed": _pma("downed", 8, "link_downed_total"),
    # An earlier hop marked these packets as bad, so the fault is on another cable.
    "port_rcv_remote_physical_errors": _pma("transport", 16, "port_receive_remote_physical_errors_total"),
    "port_xmit_discards": _lost(_pma("discard", 16, "port_discards_transmitted_total"), "discards"),
    "port_rcv_discards": _lost(_pma("discard", 16, "port_discards_received_total"), "discards"),
    "port_rcv_switch_relay_errors": _pma("discard", 16, "port_receive_switch_relay_errors_total"),
    "port_xmit_constraint_errors": _pma("discard", 8, "port_constraint_errors_transmitted_total"),
    "port_rcv_constraint_errors": _pma("discard", 8, "port_constraint_errors_received_total"),
    "VL15_dropped": _pma("discard", 16, "vl15_dropped_total"),
    # mlx5
    "duplicate_request": _hw("transport", 32, "duplicate_requests_packets_total"),
    "implied_nak_seq_err": _hw("transport", 32, "implied_nak_seq_errors_total"),
    "local_ack_timeout_err": _lost(_hw("transport", 32, "local_ack_timeout_errors_total"), "timeouts"),
    "out_of_buffer": _hw("discard", 32, "out_of_buffer_drops_total"),
    "out_of_sequence": _hw("transport", 32, "out_of_sequence_packets_received_total"),
    "packet_seq_err": _hw("transport", 32, "packet_sequence_errors_total"),
    "rnr_nak_retry_err": _hw("transport", 32, "rnr_nak_retry_packets_received_total"),
    "roce_adp_retrans": _hw("transport", 32, "roce_adp_retransmits_total"),
    "roce_adp_retrans_to": _hw("transport", 32, "roce_adp_retransmits_timeout_total"),
    "rx_icrc_encapsulated": _hw("transport", 64, "rx_icrc_encapsulated_errors_total"),
    "rp_cnp_handled": _hw("pushback", 64, "rp_cnp_packets_handled_total", "cnps"),
    "rp_cnp_ignored": _hw("other", 64, "rp_cnp_ignored_packets_received_total"),
    "np_cnp_sent": _hw("pushback", 64, "np_cnp_packets_sent_total"),
    "np_ecn_marked_roce_packets": _hw("pushback", 64, "np_ecn_marked_roce_packets_received_total", "ecn_marks"),
    "req_cqe_error": _hw("other", 32, "req_cqes_errors_total"),
    "req_cqe_flush_error": _hw("other", 32, "req_cqes_flush_errors_total"),
    "req_remote_access_errors": _hw("other", 32, "req_remote_access_errors_total"),
    "req_remote_invalid_request": _hw("other", 32, "req_remote_invalid_request_errors_total"),
    "resp_cqe_error": _hw("other", 32, "resp_cqes_errors_total"),
    "resp_cqe_flush_error": _hw("other", 32, "resp_cqes_flush_errors_total"),
    "resp_local_length_error": _hw("other", 32, "resp_local_length_errors_total"),
    "resp_remote_access_errors": _hw("other", 32, "resp_remote_access_errors_total"),
    "roce_slow_restart": _hw("other", 32, "roce_slow_restart_used_total"),
    "roce_slow_restart_cnps": _hw("other", 32, "roce_slow_restart_cnps_total"),
    "roce_slow_restart_trans": _hw("other", 32, "roce_slow_restart_total"),
    "rx_atomic_requests": _hw("other", 32, "rx_atomic_requests_total"),
    "rx_dct_connect": _hw("other", 32, "rx_dct_connect_requests_total"),
    "rx_read_requests": _hw("other", 32, "rx_read_requests_total"),
    "rx_write_requests": _hw("other", 32, "rx_write_requests_total"),
    # EFA
    "rx_drops": _hw("discard", 64),
    "retrans_pkts": _hw("transport", 64),
    "retrans_timeout_events": _hw("transport", 64),
    # bnxt_re
    "to_retransmits": _lost(_hw("transport", 64), "timeouts"),
    "seq_err_naks_rcvd": _hw("transport", 64),
    "rnr_naks_rcvd": _hw("transport", 64),
    "max_retry_exceeded": _hw("transport", 64),
    "oos_drop_count": _hw("transport", 64),  # These came out of sequence, after a loss somewhere on the way.
    "rx_roce_discards": _lost(_hw("discard", 64), "discards"),
    "rx_out_of_buffer": _hw("discard", 64),
    # irdma
    "ip4OutOctets": _hw("tx", 64),
    "ip4InOctets": _hw("rx", 64),
    "ip6OutOctets": _hw("tx", 64),
    "ip6InOctets": _hw("rx", 64),
    "ip4InDiscards": _hw("discard", 64),
    "ip6InDiscards": _hw("discard", 64),
    "RetransSegs": _hw("transport", 64),
    "cnpHandled": _hw("pushback", 64, signal="cnps"),
    "cnpSent": _hw("pushback", 64),
    "RxECNMrkd": _hw("pushback", 64, signal="ecn_marks"),
    # rxe, the kernel's software RoCE. Linux 6.1 has no count of its bytes.
    "rcvd_seq_err": _hw("transport", 64),
    "out_of_seq_request": _hw("transport", 64),
    "rcvd_rnr_err": _hw("transport", 64),
    "retry_exceeded_err": _hw("transport", 64),
    "sent_bytes": _hw("tx", 64),
    "rcvd_bytes": _hw("rx", 64),
    # These are PFC's times from ethtool, summed over the priorities. rx means that the fabric paused this port.
    PAUSED: _hw("pushback", 64, signal="paused_us"),
    "tx_pause_duration_us": _hw("pushback", 64, signal="pausing_us"),
}

GAUGES: dict[str, Gauge] = {
    "raw_bit_error_ratio": Gauge("The bit error rate before forward error correction."),
    "effective_bit_error_ratio": Gauge("The bit error rate after forward error correction."),
    "symbol_bit_error_ratio": Gauge("The bit error rate after correction and link-level retransmission."),
    "receive_power_dbm": Gauge("The light that reaches the module's weakest lane."),
    "transmit_power_dbm": Gauge("The light that leaves the module's weakest lane."),
    "module_temperature_celsius": Gauge("The temperature of the cable's module."),
}


def names_of(*meanings: Meaning) -> tuple[str, ...]:
    return tuple(name for name, counter in COUNTERS.items() if counter.meaning in meanings)


FAULT_COUNTERS = names_of("error", "downed")  # A bad cable makes these rise.
# The state keeps each rise of these as an event, for the rules.
JUDGED_COUNTERS = (*FAULT_COUNTERS, *(name for name, counter in COUNTERS.items() if counter.loss))

# Replays, CRC and ECC errors are repaired by the link; a recovery retrains it and stalls traffic.
NVLINK_ERRORS = (
    "replay",
    "recovery",
    "recovery_failed",
    "crc",
    "ecc",
    "receive",
    "integrity",
    "discard",
    "symbol",
)

# NVML and DCGM give the reasons for a GPU's clocks as these bits.
CLOCK_EVENTS = {
    0x1: "idle",
    0x2: "application_clocks",
    0x4: "power_cap",
    0x8: "hw_slowdown",
    0x10: "sync_boost",
    0x20: "sw_thermal",
    0x40: "hw_thermal",
    0x80: "power_brake",
    0x100: "display_clock",
}
