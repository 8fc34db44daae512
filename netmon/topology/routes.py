"""The switches' forwarding tables. With adaptive routing they are only a hint."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from netmon.topology.graph import End, Topology

NO_ROUTE = 255
MAX_UNICAST_LID = 0xBFFF


class Routes:
    """For each switch's GUID, one byte for each destination LID: the egress port, as the switch itself keeps it."""

    def __init__(self, tables: dict[str, bytes] | None = None, first_lids: dict[str, int] | None = None) -> None:
        self.tables = tables or {}
        self.first_lids = first_lids or {}  # where a dump covered only the LIDs from there on

    def __len__(self) -> int:
        return len(self.tables)

    def update(self, newer: Routes) -> None:
        """Takes over the switches, and within each the range of LIDs, that `newer` covers."""
        for guid, table in newer.tables.items():
            old, first = self.tables.get(guid, b""), newer.first_lids.get(guid, 0)
            self.tables[guid] = old[:first].ljust(first, bytes([NO_ROUTE])) + table[first:] + old[len(table) :]
            self.first_lids[guid] = min(first, self.first_lids.get(guid, 0) if old else first)

    def only(self, guids: Iterable[str]) -> Routes:
        return Routes({guid: self.tables[guid] for guid in guids if guid in self.tables})

    def drop(self, guids: Iterable[str]) -> None:
        for guid in guids:
            self.tables.pop(guid, None)
            self.first_lids.pop(guid, None)

    def batches(self, lids: int = 200_000) -> Iterator[Routes]:
        """Splits the tables into parts whose text is a few megabytes, so that each upload is quick."""
        guids = list(self.tables)
        size = max(lids // max([1, *map(len, self.tables.values())]), 1)
        for start in range(0, len(guids), size):
            yield self.only(guids[start : start + size])

    def egress(self, switch_guid: str, lid: int) -> int | None:
        table = self.tables.get(switch_guid, b"")
        return table[lid] if 0 < lid < len(table) and table[lid] != NO_ROUTE else None

    def trace(self, topology: Topology, source_guid: str, destination_guid: str) -> list[End] | None:
        """Returns the ports that send a packet from one adapter's port to another's, the source's own first.

        Returns None where a table is missing, or the tables do not lead there over this topology's cables.
        """
        source, destination = topology.adapters.get(source_guid), topology.adapters.get(destination_guid)
        if source is None or destination is None or not destination.lid:
            return None
        if source is destination:
            return []
        path = [source.end]
        while (arrival := topology.peer(path[-1])) != destination.end:
            port = self.egress(arrival.guid, destination.lid) if arrival else None
            if arrival is None or port is None or End(arrival.guid, port) in path:
                return None
            path.append(End(arrival.guid, port))
        return path
