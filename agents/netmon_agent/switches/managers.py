"""Finds the subnet managers, and asks each for its state."""

from __future__ import annotations

from netmon.model.report import SubnetManager
from netmon_agent.sources.mad import Channel
from netmon_agent.switches import subnet
from netmon_agent.switches.discovery import Walker

_MAX_MANAGERS = 64  # The collector refuses a report with more.


class Managers:
    def __init__(self, channel: Channel, walker: Walker) -> None:
        self._channel, self._walker = channel, walker
        self._hosts: set[str] = set()  # These have had a subnet manager, and are the likeliest to have one again.

    def read(self) -> list[SubnetManager] | None:
        """Returns None if the master may be somewhere that the walk did not reach."""
        walker, devices = self._walker, self._walker.devices
        master_lids = {switch.address.master_lid for switch in walker.switches} - {0}
        named = {guid for guid, device in devices.items() if device.address.lid in master_lids}
        self._hosts |= named | {guid for guid, device in devices.items() if device.address.has_manager}
        hosts = [devices[guid] for guid in sorted(self._hosts & devices.keys())]
        walker.read_addresses([host for host in hosts if not host.is_switch])
        hosts = [host for host in hosts if host.address.has_manager]
        managers = []
        for host, answer in zip(hosts, self._channel.get([own.query(subnet.SM_INFO) for own in hosts]), strict=True):
            state, priority = subnet.manager_of(answer[0]) if answer else ("silent", None)
            managers.append(SubnetManager(guid=host.guid, state=state, priority=priority, description=host.description))
        managers.sort(key=lambda manager: manager.state != "master")
        has_master = bool(managers) and managers[0].state == "master"
        has_gaps = walker.dead_ends or any(switch.unanswered for switch in walker.switches)
        return None if has_gaps and master_lids and not (has_master or named) else managers[:_MAX_MANAGERS]
