"""Every link of a fabric with its load, as arrays. A link is one direction of a cable, named by the port that sends."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from netmon.model.health import Link
from netmon.rules.congestion import parameters
from netmon.state import window
from netmon.state.columns import Array
from netmon.state.fabric import Fabric
from netmon.state.port_columns import PortColumns
from netmon.state.ports import PortState
from netmon.topology.graph import End

_HOST_TIER, _OTHER_TIER = -1, -2


class Links:
    """Shares of the time are over the load window. A link that neither of its ends shows counts as idle."""

    def __init__(self, fabric: Fabric, now: float) -> None:
        self.fabric, self.now, topology = fabric, now, fabric.topology
        self._guids, ends = topology.numbered_ends
        self._starts, self._ports = ends.starts, ends.ports
        self.tail, self.back = np.array(ends.devices, np.intp), np.array(ends.peers, np.intp)
        self.head = self.tail[self.back]
        self.switch_count = len(topology.switches)
        self.tiers = np.array(
            [switch.tier for switch in topology.switches.values()]
            + [_HOST_TIER if adapter.kind == "host" else _OTHER_TIER for adapter in topology.adapters.values()]
        )
        from_tier, to_tier = self.tiers[self.tail], self.tiers[self.head]
        self.is_trunk = (from_tier >= 0) & (to_tier >= 0)
        self.from_host, self.to_host = (
            (from_tier == _HOST_TIER) & (to_tier >= 0),
            (to_tier == _HOST_TIER) & (from_tier >= 0),
        )
        self.goes_up, self.goes_down = to_tier > from_tier, to_tier < from_tier

        self.hosts = {link: port for link in self.where(self.from_host) if (port := fabric.host_at(self.end(link)))}
        count = len(self.tail)
        self.busy, self.wait, self.capacity_bytes_per_s, self.seconds, self._received = np.zeros((5, count))
        self.is_read, self.is_exact, self.overflows, self.tick_is_in_doubt = np.zeros((4, count), bool)
        self._read(fabric.switches.columns, self._switch_rows(), now)
        self._read(fabric.hosts.columns, {link: port.row for link, port in self.hosts.items()}, now)
        self.is_swept_host = np.zeros(count, bool)  # A sweep read this adapter, since no agent does.
        unread = self.where(self.from_host & ~self.is_read) if fabric.adapters.by_guid else []
        swept = {link: own.row for link in unread if (own := fabric.swept_adapter(self.end(link), now))}
        self._read(fabric.adapters.columns, swept, now)
        self.is_swept_host[list(swept)] = True
        self._take_from_far_ends()
        self.active = self.busy + self.wait
        self.stall = self.wait / np.maximum(self.active, 1e-9)
        self.bytes_per_s = self.busy * self.capacity_bytes_per_s

    def _switch_rows(self) -> dict[int, int]:
        known, ports = self.fabric.switches.by_guid, self._ports
        return {
            link: row
            for number, guid in enumerate(self._guids[: self.switch_count])
            if (switch := known.get(guid))
            for link in range(self._starts[number], self._starts[number + 1])
            if (row := switch.rows.get(ports[link])) is not None
        }

    def _read(self, columns: PortColumns, row_by_link: dict[int, int], now: float) -> None:
        links, rows = np.array(list(row_by_link), np.intp), np.array(list(row_by_link.values()), np.intp)
        is_fresh = columns.is_up[rows] & (columns.stale_at[rows] > now) & (columns.sums[window.MEASURED, rows] > 0)
        links, rows = links[is_fresh], rows[is_fresh]
        sums = columns.sums[:, rows]
        shares = sums / sums[window.MEASURED]
        self.is_read[links], self.seconds[links] = True, sums[window.MEASURED]
        self.busy[links], self.wait[links] = shares[window.SENDING], shares[window.WAITING]
        self._received[links], self.capacity_bytes_per_s[links] = (
            shares[window.RECEIVING],
            columns.capacity_bytes_per_s[rows],
        )
        self.is_exact[links] = sums[window.INEXACT] == 0
        has_shot_up = columns.observed_seconds[rows] < columns.filled_until[rows]
        self.overflows[links] = ~self.is_exact[links] & (
            has_shot_up | (shares[window.WRAPPED] >= parameters.WRAPPING_RATIO)
        )
        self.tick_is_in_doubt[links] = columns.tick_is_in_doubt[rows] & self.from_host[links]

    def _take_from_far_ends(self) -> None:
        """What a port sends, its far end receives. A host is measured at its leaf, so that all windows are the same."""
        arrived = self._received[self.back]
        is_taken = (arrived > 0) & (self.from_host | ~self.is_read)
        is_scaled = is_taken & (self.busy > 0)
        self.wait[is_scaled] *= np.clip(arrived[is_scaled] / self.busy[is_scaled], 0.5, 2)
        is_silent = self.from_host & (self.busy < parameters.SILENT_RATIO) & (self.wait < parameters.BRIEF_WAIT_RATIO)
        self.wait[is_silent] = 0  # With SR-IOV, this is the wait of its virtual functions.
        self.busy[is_taken] = arrived[is_taken]
        is_new = is_taken & ~self.is_read
        for column in (self.capacity_bytes_per_s, self.seconds):
            column[is_new] = column[self.back[is_new]]

    @staticmethod
    def where(is_wanted: Array) -> list[int]:
        found: list[int] = np.flatnonzero(is_wanted).tolist()
        return found

    def out_of(self, switch: int) -> Array:
        return np.arange(self._starts[switch], self._starts[switch + 1])

    def into(self, switch: int) -> Array:
        return self.back[self._starts[switch] : self._starts[switch + 1]]

    def feeders(self, link: int) -> Array:
        """Returns the links whose traffic may go on by this one. What has come down does not go up again."""
        inputs = self.into(self.tail[link])
        may_go_on: Array = (inputs != self.back[link]) & ~(self.goes_down[inputs] & self.goes_up[link])
        return inputs[may_go_on]

    def parallel(self, link: int) -> Array:
        """Returns the links that could carry a trunk link's traffic, itself included."""
        if self.goes_down[link]:
            inputs = self.into(self.head[link])
            return inputs[self.goes_down[inputs]]
        outputs = self.out_of(self.tail[link])
        return outputs[self.goes_up[outputs] if self.goes_up[link] else self.head[outputs] == self.head[link]]

    def usual_parallel_count(self, link: int) -> int:
        """Returns the usual number of uplinks in the tier of a trunk link's lower switch, or 0 for a sideways link."""
        lower = self.head[link] if self.goes_down[link] else self.tail[link]
        return self._usual_uplinks[self.tiers[lower]] if self.goes_up[link] or self.goes_down[link] else 0

    @cached_property
    def _usual_uplinks(self) -> dict[int, int]:
        counts = np.bincount(self.tail[self.is_trunk & self.goes_up], minlength=len(self.tiers))
        tiers = np.unique(self.tiers[counts > 0]).tolist()
        return {tier: int(np.median(counts[(self.tiers == tier) & (counts > 0)])) for tier in tiers}

    def hosts_below(self, switch: int) -> Array:
        inputs = self.into(switch)
        below = inputs[self.goes_up[inputs]]
        switches = np.unique(self.tail[below[self.is_trunk[below]]]).tolist()
        return np.concatenate([below[self.from_host[below]], *map(self.hosts_below, switches)])

    def end(self, link: int) -> End:
        return End(self._guids[self.tail[link]], self._ports[link])

    def port(self, link: int) -> PortState | None:
        """Returns the port that sends on a link, if it was read."""
        port_at = self.fabric.adapters.port if self.is_swept_host[link] else self.fabric.port_at
        return port_at(self.end(link)) if self.is_read[link] else None

    def link(self, link: int) -> Link:
        return self.fabric.link(self.end(link))

    def receiver_of(self, link: int) -> str | None:
        return self.node_of(int(self.back[link]))

    def label(self, link: int) -> str:
        return self.fabric.link_end(self.end(link)).label

    def node_of(self, link: int) -> str | None:
        """Returns the node that sends on a link."""
        return self.hosts[link].node if link in self.hosts else self.fabric.node_at(self.end(link))
