"""Knows what agents and sweepers read. They see more than Prometheus does, so its reports of that are passed over."""

from __future__ import annotations

from msgspec.structs import replace

from netmon.model.links import guid_or_text
from netmon.model.report import IMPORTER, Report, is_imported
from netmon.state.clock import Stamp
from netmon.state.readings import SweptPorts
from netmon.state.state import State


class FirstHand:
    """It goes by the reports that were taken, since the state does not show those that are still queued."""

    def __init__(self, state: State) -> None:
        self._state = state
        self.nodes_until: dict[str, float] = {}
        self._switches_until: dict[str, float] = {}
        self._adapters_until: dict[str, float] = {}  # The key is a fabric's name.

    def note(self, report: Report, swept: list[SweptPorts], fabric: str, stamp: Stamp) -> None:
        if is_imported(report.boot_id):
            return
        if report.is_from_host:
            self.nodes_until[report.node] = stamp.stale_at
        elif report.interval_seconds:  # One sweep by hand displaces nothing.
            self._switches_until.update((guid, stamp.stale_at) for part in swept for guid, _ in part.switches)
            if report.adapter_ports:
                self._adapters_until[fabric] = stamp.stale_at

    def rest_of(self, imported: Report, fabric: str, now: float) -> Report | None:
        """Returns what only Prometheus has. A node goes as a whole, since its agent leaves ports out on purpose."""
        if imported.is_from_host:
            return None if self._has_agent(imported, now) else imported
        guids = {port.guid for port in imported.switch_ports}
        swept = {guid for guid in guids if self._switches_until.get(guid_or_text(guid), 0.0) > now}
        if swept:
            imported = replace(imported, switch_ports=[p for p in imported.switch_ports if p.guid not in swept])
        if swept and swept == guids:
            self._state.sweepers.pop((IMPORTER, fabric), None)  # It must not be missed.
        if self._adapters_until.get(fabric, 0.0) > now:
            imported = replace(imported, adapter_ports=[])
        return imported if imported.has_sweep else None

    def _has_agent(self, imported: Report, now: float) -> bool:
        state = self._state
        node = state.nodes.get(imported.node)
        if node and node.awaited_until > now and not node.is_imported:
            return True  # The collector has just started, and its agent is yet to report.
        owners = (state.hosts.by_guid.get(port.guid or "") for port in imported.ports)
        names = {imported.node, *(port.node for port in owners if port)}  # An agent may have another name for it.
        return any(self.nodes_until.get(name, 0.0) > now for name in names)
