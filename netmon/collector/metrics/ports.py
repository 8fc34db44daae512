"""The series of single ports, from a snapshot. This runs in a worker."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache

import numpy as np

from netmon.base.text import natural_key
from netmon.collector.metrics.lines import Encoder, escape, fabric_label
from netmon.model.counters import GAUGES
from netmon.state.columns import Array
from netmon.state.fabric import Fabric
from netmon.state.meter import SATURATED
from netmon.state.port_columns import TOTALS, PortColumns
from netmon.state.state import State
from netmon.state.window import INEXACT, MEASURED, MIN_WAIT_RATIO, SECONDS, SENDING, WAITING
from netmon.topology.graph import End

# This has the total in the port columns behind each counter.
COUNTED = {
    "transmit_bytes_total": "tx",
    "receive_bytes_total": "rx",
    "errors_total": "error",
    "link_downs_total": "downed",
    "discards_total": "discard",
}
_ROCE = {
    "cnps_handled_total": ("cnps", 1),
    "ecn_marked_packets_total": ("ecn_marks", 1),
    "paused_seconds_total": ("paused_us", 1e-6),
    "pausing_seconds_total": ("pausing_us", 1e-6),
}
# Labels take longer to make than all the values, and change only with the state's revision.
_kept_labels: dict[tuple[object, ...], list[tuple[Array, Array]]] = {}


def time_shares(ports: PortColumns, rows: Array | slice = slice(None)) -> tuple[Array, Array]:
    """Returns each port's utilisation and stall over the load window, with NaN for what is unknown."""
    with np.errstate(all="ignore"):
        used, waited = (ports.sums[field][rows] / ports.sums[MEASURED][rows] for field in (SENDING, WAITING))
        # An idle port's few packets would otherwise make a large share of next to nothing.
        return used, np.where(
            ports.sums[INEXACT][rows] == 0, waited / np.maximum(used + waited, MIN_WAIT_RATIO), np.nan
        )


def as_ratio(shares: Array) -> Array:
    """Rounds to four decimals, or a panel would show a calm port as 0.001000%."""
    return np.minimum(shares, 1).round(4)


def _total(ports: PortColumns, name: str) -> Array:
    return np.where(ports.has_total[TOTALS[name]] & ~ports.is_missing, ports.totals[TOTALS[name]], np.nan)


def _values(ports: PortColumns) -> dict[str, Array]:
    used, stall = time_shares(ports)
    is_counting = (ports.sums[SECONDS] > 0) & (ports.wait_state != SATURATED)
    return {
        "up": ports.is_up,
        "rate_bytes_per_second": np.where(ports.is_up & (ports.rate_gbps > 0), ports.capacity_bytes_per_s, np.nan),
        "transmit_wait_ticks_total": np.where(is_counting, _total(ports, "wait"), np.nan),
        "utilization_ratio": as_ratio(used),
        "stall_ratio": as_ratio(stall),
        **{name: _total(ports, total) for name, total in COUNTED.items()},
        **{name: np.where(ports.has_gauge[n], ports.gauges[n], np.nan) for n, name in enumerate(GAUGES)},
    }


def has_labels(revision: tuple[object, ...]) -> bool:
    """True if `port_lines` needs only the state's columns."""
    return revision in _kept_labels


def port_lines(state: State, revision: tuple[object, ...], now: float, encoder: Encoder) -> Iterator[bytes]:
    """`revision` is the same for two snapshots only if their ports have the same labels."""
    hosts, switches = state.hosts.columns, state.switches.columns
    if not has_labels(revision):
        _kept_labels.clear()
        _kept_labels[revision] = [_host_labels(state), _switch_labels(state)]
    host_labels, switch_labels = _kept_labels[revision]
    host_values = _values(hosts) | {"retries_total": _total(hosts, "transport")}
    host_values |= {name: _total(hosts, total) * scale for name, (total, scale) in _ROCE.items()}
    in_use = switches.is_cabled | (switches.best_gbps > 0)  # A port that was never cabled is of no interest.
    for prefix, labels, values, is_shown in (
        ("netmon_port", host_labels, host_values, hosts.stale_at > now),
        ("netmon_switch_port", switch_labels, _values(switches), (switches.stale_at > now) & in_use),
    ):
        own, info = (column[is_shown] for column in labels)
        yield from encoder.column(f"{prefix}_info", info, np.ones(len(info)))
        for name, column in values.items():
            yield from encoder.column(f"{prefix}_{name}", own, column[is_shown])


def _peer_label(fabric: Fabric, peer: End | None, escaped: Callable[[str], str]) -> str:
    if peer is None:
        return ""
    # Nearly all cables end at a switch or a known host, and these two ways are several times quicker than the last.
    if (switch := fabric.topology.switches.get(peer.guid)) and peer not in fabric.lost_ends:
        return f"{escaped(switch.name)}/{peer.port}"
    if host := fabric.host_at(peer):
        return f"{escaped(host.node)}/{escaped(host.port.device)}/{host.port.port}"
    return escape(fabric.link_end(peer).label)


def _host_labels(state: State) -> tuple[Array, Array]:
    own, info = np.empty((2, len(state.hosts.columns.owner)), object)
    rail_order, escaped = cache(natural_key), cache(escape)
    for node in state.nodes.values():
        roles, name = {key: port.role for key, port in node.ports.items()}, escape(node.name)
        rails = sorted((key for key, role in roles.items() if role == "compute"), key=rail_order)
        for key, port in node.ports.items():
            fabric, device, number = state.fabric_of(port), escaped(port.port.device), port.port.port
            names = f'node="{name}",device="{device}",port="{number}",port_name="{name}/{device}/{number}"'
            about = (
                f'role="{roles[key] or ""}",rail="{rails.index(key) if key in rails else ""}",'
                f'link_layer="{escaped(port.port.link_layer or "")}",'
                f'peer="{_peer_label(fabric, fabric.peer_of(port), escaped)}"{fabric_label(fabric.name)}'
            )
            own[port.row], info[port.row] = f"{{{names}}} ".encode(), f"{{{names},{about}}} ".encode()
    return own, info


def _switch_labels(state: State) -> tuple[Array, Array]:
    own, info = np.empty((2, len(state.switches.columns.owner)), object)
    escaped = cache(escape)
    for switch in state.switches.by_guid.values():
        fabric = state.fabric_numbered(switch.fabric)
        name, last = escape(fabric.switch_name(switch.guid)), fabric_label(fabric.name)
        peers = fabric.topology.peers(switch.guid) if switch.rows else {}
        for number, row in switch.rows.items():
            peer, names = peers.get(number), f'switch="{name}",port="{number}",port_name="{name}/{number}"'
            facing = fabric.topology.facing_towards(switch.guid, peer.guid) if peer else ""
            peer_name = _peer_label(fabric, peer or fabric.peer(End(switch.guid, number)), escaped)
            own[row] = f"{{{names}{last}}} ".encode()
            info[row] = f'{{{names},peer="{peer_name}",facing="{facing}"{last}}} '.encode()
    return own, info
