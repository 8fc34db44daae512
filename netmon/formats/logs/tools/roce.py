"""Reads an adapter's counters as grep and tail print them from sysfs, and from `rdma statistic` and `ethtool -S`."""

from __future__ import annotations

import re

from netmon.formats.logs.tools.base import Parser
from netmon.model.counters import COUNTERS, PAUSE_DURATION, Counter
from netmon.model.tools import MAX_ITEMS, ToolOutput

# These are ethtool's names, from mlx5, for what the table has under the names in sysfs.
_SAME_AS = {
    "rx_crc_errors_phy": "port_rcv_errors",
    "rx_symbol_err_phy": "symbol_error",
    "rx_discards_phy": "port_rcv_discards",
    "tx_discards_phy": "port_xmit_discards",
    "link_down_events_phy": "link_downed",
}
_PAUSES = re.compile(r"[rt]x_(?:prio\d_pause|global_pause|pause_ctrl_phy)")
_DROPS = re.compile(r"rx_prio\d_(?:(?:buf|cong)_discard|discards)")
_DEVICE = re.compile(
    r"infiniband/([\w.-]{1,64})/ports/(\d{1,3})/|\blink ([\w.-]{1,64})/(\d{1,3}) |^([\w.-]{1,64})/ports/(\d{1,3})/"
    r"|\bethtool (?:-S|--statistics) ([\w.-]{1,20})"
)
_VALUE = re.compile(r"(?<![\w-])([A-Za-z]\w{3,40})(?: ?[:=] ?| )(\d{1,20})(?![\w.])")
_NAME_ALONE = re.compile(r"(?:^|[/ ])(\w{4,40})(?: <==|:)?$")


def counter_of(name: str) -> Counter | None:
    """Returns the row of the counter table that says what a printed counter means."""
    if PAUSE_DURATION.fullmatch(name) or _PAUSES.fullmatch(name):
        return COUNTERS["rx_pause_duration_us"]
    return COUNTERS.get("port_rcv_discards" if _DROPS.fullmatch(name) else _SAME_AS.get(name, name))


class Counters(Parser):
    marks = (
        *("counters/", "NIC statistics:", "_phy:", "_prio0_", "local_ack_timeout_err", "out_of_sequence"),
        *("packet_seq_err", "out_of_buffer", "np_cnp_sent", "rp_cnp_handled", "roce_adp_retrans", "np_ecn_marked"),
        *("seq_err_naks_rcvd", "rcvd_seq_err", "cnpHandled", "retrans_timeout_events"),
    )

    def __init__(self, output: ToolOutput) -> None:
        super().__init__(output)
        self._device, self._name = "", ""

    def line(self, host: str | None, line: str) -> None:
        if found := _DEVICE.search(line):
            self._device = "/".join(filter(None, found.groups()))
        pairs = [(self._name, line)] if re.fullmatch(r"[0-9]{1,20}", line) else _VALUE.findall(line)
        self._name = found[1] if (found := _NAME_ALONE.search(line[-60:])) else ""
        counters = self._output.counters
        for name, value in pairs:
            counter = counter_of(name)
            # Other programs print names such as rx_bytes too, and traffic is not judged.
            if counter and counter.meaning not in ("tx", "rx", "packets") and len(counters) <= MAX_ITEMS:
                values = counters.setdefault((host, self._device), {}).setdefault(name, [])
                values[1:] = [int(value)]
