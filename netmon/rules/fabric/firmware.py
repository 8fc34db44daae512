"""Like devices that run different firmware. Devices are alike if they have the same PSID."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from msgspec import UNSET

from netmon.base.hostlists import brief
from netmon.base.text import natural_key
from netmon.model.health import Finding, Severity
from netmon.model.inventory import Device
from netmon.model.kinds import KINDS
from netmon.rules.fabric.cable_findings import some
from netmon.rules.registry import cluster_rule
from netmon.state.state import State


@cluster_rule
def adapter_firmware(state: State, now: float) -> list[Finding]:
    """It is `info` here, since every rolling upgrade passes through it. An audit makes it a warning."""
    return state.derived(_of_adapters, state)


def _of_adapters(state: State) -> list[Finding]:
    nodes = state.nodes.values()
    pairs = {(own.port.board_id, own.port.firmware) for node in nodes for own in node.ports.values()}
    versions = Counter(board for board, firmware in pairs if board and firmware)
    if not (mixed := {board for board, count in versions.items() if count > 1}):
        return []
    ports = ((node.name, own.port) for node in nodes for own in node.ports.values() if own.port.board_id in mixed)
    return list(mixed_firmware(filter(None, (Device.of_adapter(*own) for own in ports)), "info"))


def mixed_firmware(devices: Iterable[Device], severity: Severity) -> Iterator[Finding]:
    """Yields a finding for each PSID. As ibdiagnet does, it names the devices that are behind the newest version."""
    alike: dict[str, dict[str, Device]] = defaultdict(dict)
    for device in devices:
        alike[device.board_id][device.name] = device
    for board_id, by_name in alike.items():
        versions = Counter(device.firmware for device in by_name.values())
        if len(versions) < 2:
            continue
        order = sorted(versions, key=natural_key)
        behind = sorted((own for own in by_name.values() if own.firmware != order[-1]), key=natural_key)
        is_switch, nodes = behind[0].is_switch, sorted({own.node for own in behind if own.node})
        names = [own.name for own in behind]
        yield Finding(
            id=f"firmware_mixed:{board_id}",
            kind="firmware_mixed",
            severity=severity,
            switches=names if is_switch else UNSET,
            affected=nodes,
            summary=f"{len(behind)} of {len(by_name)} {'switches' if is_switch else 'adapters'} with the PSID "
            f"{board_id} {'runs' if len(behind) == 1 else 'run'} older firmware ({some(order[:-1])}) than the "
            f"{order[-1]} of the rest: {brief(nodes) if len(names) > 4 and nodes else some(names)}",
            evidence={"board_id": board_id, "versions": dict(versions), "behind": names},
            next_step=KINDS["firmware_mixed"].action,
        )
