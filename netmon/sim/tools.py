"""Prints the simulated fabric as `ibnetdiscover` and `dump_fts` would."""

from __future__ import annotations

from collections.abc import Sequence

from netmon.sim.fabric import NO_SWITCH, Fabric, adapter_guid, switch_guid
from netmon.sim.routing import Routes, Setup, widths


class Printer:
    """Prints a fabric. Without `named`, adapters have their factory description, so only GUIDs identify their nodes.

    `identities` has each adapter's node, device and GUID, where they are no longer those that it was built with.
    """

    def __init__(self, fabric: Fabric, named: bool = True, identities: Sequence[tuple[str, str, int]] = ()) -> None:
        self._fabric = fabric
        ndr = fabric.shape.gbps == 400
        self._device_ids = (0xD2F2, 0x1021) if ndr else (0xD2F0, 0x101B)
        self._switches = [f"MF0;{name}:{'MQM9700' if ndr else 'MQM8700'}/U1" for name in fabric.switches]
        factory = f"{'MT4129 ConnectX7' if ndr else 'MT4123 ConnectX6'}   Mellanox Technologies"
        places = enumerate(map(fabric.place, range(fabric.adapters)))
        identities = identities or [(fabric.nodes[node], device, adapter_guid(a)) for a, (node, device) in places]
        self._adapters = [f"{node} {device}" if named else factory for node, device, _ in identities]
        self._guids = [guid for _, _, guid in identities]

    def _adapter_lid(self, adapter: int) -> int:
        return len(self._switches) + adapter + 1

    def topology(self, setup: Setup) -> str:
        fabric = self._fabric
        rates = [width and f"{width.lanes}x{width.speed}" for width in widths(fabric, setup)]
        tails, heads = fabric.tail.tolist(), fabric.head.tolist()
        cables: list[list[str]] = [[] for _ in self._switches]
        for link in sorted(range(fabric.links), key=fabric.port.__getitem__):
            if tails[link] == NO_SWITCH or not rates[link]:
                continue
            if (peer := heads[link]) == NO_SWITCH:
                guid = self._guids[adapter := link // 2]
                far = f'"H-{guid:016x}"[1]({guid:x}) \t\t# "{self._adapters[adapter]}" lid {self._adapter_lid(adapter)}'
            else:
                guid, port = switch_guid(peer), fabric.port[link ^ 1]
                far = f'"S-{guid:016x}"[{port}]\t\t# "{self._switches[peer]}" lid {peer + 1}'
            cables[tails[link]].append(f"[{fabric.port[link]}]\t{far} {rates[link]}")
        origin = f"{self._guids[0]:016x}"
        lines = ["#", "# Topology file: simulated by netmon", "#", f"# Initiated from node {origin} port {origin}"]
        for switch, description in enumerate(self._switches):
            if not cables[switch]:  # Discovery cannot reach it.
                continue
            guid = switch_guid(switch)
            lines += [
                *_identity(self._device_ids[0], guid),
                f"switchguid={guid:#x}({guid:x})",
                f'Switch\t{fabric.radix} "S-{guid:016x}"\t\t# "{description}" enhanced port 0 lid {switch + 1} lmc 0',
                *cables[switch],
            ]
        for adapter, description in enumerate(self._adapters):
            guid, leaf = self._guids[adapter], heads[2 * adapter]
            if rate := rates[2 * adapter]:
                lines += [
                    *_identity(self._device_ids[1], guid),
                    f"caguid={guid:#x}",
                    f'Ca\t1 "H-{guid:016x}"\t\t# "{description}"',
                    f'[1]({guid:x}) \t"S-{switch_guid(leaf):016x}"[{fabric.port[2 * adapter + 1]}]\t\t'
                    f'# lid {self._adapter_lid(adapter)} lmc 0 "{self._switches[leaf]}" lid {leaf + 1} {rate}',
                ]
        return "\n".join(lines) + "\n"

    def _directed_routes(self) -> dict[int, str]:
        """Returns the directed route from the first adapter to each switch, which is how dump_fts addresses it."""
        fabric = self._fabric
        cables = list(zip(fabric.tail.tolist(), fabric.head.tolist(), fabric.port, strict=True))
        paths = {cables[0][1]: "0,1"}
        for _ in range(4):
            paths = {h: f"{paths[t]},{port}" for t, h, port in cables if t in paths and h != NO_SWITCH} | paths
        return paths

    def routes(self, routes: Routes) -> str:
        """Returns the routes to adapters and to each switch itself.

        Under adaptive routing they are only the fallback.
        """
        fabric, paths, lines = self._fabric, self._directed_routes(), []
        targets = [
            (f"{self._adapter_lid(a):#06x}", f"(Channel Adapter portguid {self._guids[a]:#018x}: '{description}')")
            for a, description in enumerate(self._adapters)
        ]
        for switch, description in enumerate(self._switches):
            if not routes.gbps[fabric.tail == switch].any():
                continue
            guid = f"{switch_guid(switch):#018x}"
            exits = zip(targets, routes.table[switch].tolist(), strict=True)
            lines += [
                f"Unicast lids [0x0-{self._adapter_lid(fabric.adapters - 1):#x}] of switch "
                f"DR path slid 0; dlid 0; {paths[switch]} guid {guid} ({description}):",
                "  Lid  Out   Destination",
                "       Port     Info ",
                f"{switch + 1:#06x} 000 : (Switch portguid {guid}: '{description}')",
                *(f"{lid} {fabric.port[link]:03d} : {target}" for (lid, target), link in exits),
                f"{len(targets) + 1} valid lids dumped ",
            ]
        return "\n".join(lines) + "\n"


def _identity(device_id: int, guid: int) -> list[str]:
    return ["", "vendid=0x2c9", f"devid={device_id:#x}", f"sysimgguid={guid:#x}"]
