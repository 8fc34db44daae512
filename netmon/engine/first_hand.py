"""Knows what agents and sweepers read. They see more than Prometheus does, so its reports of that are passed over."""

from __future__ import annotations

from netmon.model.report import IMPORTER, Report, is_imported
from netmon.state.clock import Stamp
from netmon.state.state import State


class FirstHand:
    """It goes by the reports that were taken, since the state does not show those that are still queued."""

    def __init__(self, state: State) -> None:
        self._state = state
        self.nodes_until: dict[str, float] = {}
        self._fabrics_until: dict[str, float] = {}

    def note(self, report: Report, fabric: str, stamp: Stamp) -> None:
        if is_imported(report.boot_id):
            return
        if report.is_from_host:
            self.nodes_until[report.node] = stamp.stale_at
        elif report.switch_ports and report.interval_seconds:  # One sweep by hand displaces nothing.
            self._fabrics_until[fabric] = stamp.stale_at

    def displaces(self, imported: Report, fabric: str, now: float) -> bool:
        state = self._state
        if not imported.is_from_host:
            if is_swept := self._fabrics_until.get(fabric, 0.0) > now:
                state.sweepers.pop((IMPORTER, fabric), None)  # It must not be missed.
            return is_swept
        node = state.nodes.get(imported.node)
        if node and node.awaited_until > now and not is_imported(node.stored_boot_id):
            return True  # The collector has just started, and its agent is yet to report.
        owners = (state.hosts.by_guid.get(port.guid or "") for port in imported.ports)
        names = {imported.node, *(port.node for port in owners if port)}  # An agent may have another name for it.
        return any(self.nodes_until.get(name, 0.0) > now for name in names)
