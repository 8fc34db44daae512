"""A made-up fabric that answers datagrams byte by byte, for what ibsim cannot play. A timeout takes no time."""

import struct
from collections import Counter, deque

import msgspec

from netmon.formats.topology import parse_topology
from netmon.model.report import Report
from netmon_agent.switches.access import channels_over
from netmon_agent.switches.sweeper import Sweeper

MELLANOX = (0x0002C9).to_bytes(3, "big")


class Device:
    def __init__(self, name, number, port_count, is_switch):
        self.name, self.lid, self.port_count, self.is_switch = name, number, port_count, is_switch
        self.guid = f"0x{0xA000 + number:016x}"
        self.peers, self.counts, self.narrow = {}, Counter(), set()  # A count's key is a port and a byte offset.
        self.manager, self.is_adaptive, self.is_silent, self.table = None, True, False, bytes([255] + [1] * 63)

    def subnet(self, attribute, modifier, arrival, master_lid):
        guid = bytes.fromhex(self.guid[2:])
        if attribute == 0x10:
            return self.name.encode()
        if attribute == 0x11:
            return struct.pack(
                ">2xBB8x8s8s2xH4xB3s", 1 + self.is_switch, self.port_count, guid, guid, 0xD2F2, arrival, MELLANOX
            )
        if attribute == 0x15:
            info, is_up = bytearray(64), modifier in self.peers or not modifier
            struct.pack_into(">HHI", info, 16, self.lid, master_lid, 0x4000 | 2 * bool(self.manager))
            info[31:34], info[62] = (1 if modifier in self.narrow else 2, *((4, 0x50) if is_up else (1, 0x20))), 0x80
            return info
        if attribute == 0x20:
            return struct.pack(">8s12xB", guid, self.manager)
        return {
            0x12: struct.pack(">6xH", 63),
            0x19: self.table,
            0xFF20: struct.pack(">II", 6 | self.is_adaptive, 2048),
        }[attribute]

    def performance(self, attribute, port):
        if attribute == 1:
            return struct.pack(">2xHI", 0x5300, 2 << 5)
        return b"".join(self.counts[port, offset].to_bytes(8, "big") for offset in range(0, 192, 8))


class MadeUp:
    """gpuN is on port N % 2 + 1 of leaf N // 2. A leaf's ports 3 and 4 lead to spine0 and spine1. gpu0 sweeps."""

    def __init__(self, leaves=3):
        names = [f"leaf{n}" for n in range(leaves)] + ["spine0", "spine1"] + [f"gpu{n}" for n in range(2 * leaves)]
        self.devices = {
            name: Device(name, number, 1 if "gpu" in name else max(leaves, 5), "gpu" not in name)
            for number, name in enumerate(names, 1)
        }
        for leaf in range(leaves):
            for n in (0, 1):
                self.plug(f"leaf{leaf}", 1 + n, f"gpu{2 * leaf + n}", 1)
                self.plug(f"leaf{leaf}", 3 + n, f"spine{n}", 1 + leaf)
        self["gpu0"].manager, self.master_lid = 0xA3, self["gpu0"].lid
        self.m_key, self.lose_every, self.packets = 0, 0, []

    def __getitem__(self, name):
        return self.devices[name]

    def plug(self, name, port, other, other_port):
        self[name].peers[port], self[other].peers[other_port] = (self[other], other_port), (self[name], port)

    def pull(self, name, port, is_counted=True):
        far, far_port = self[name].peers.pop(port)
        del far.peers[far_port]
        self[name].counts[port, 88] += is_counted
        far.counts[far_port, 88] += is_counted

    def carry_traffic(self):
        for device in self.devices.values():
            device.counts.update((port, 16) for port in device.peers)

    def answer(self, packet):
        """Returns the data's offset in the datagram and the data, or None."""
        self.packets.append(packet)
        lid, mad = int.from_bytes(packet[28:30], "big"), packet[64:]
        attribute, modifier, m_key = struct.unpack_from(">H2xIQ", mad, 16)
        if self.lose_every and len(self.packets) % self.lose_every == 0:
            return None
        if mad[1] == 0x81:
            device, arrival = self["gpu0"], 1
            for port in mad[129 : 129 + mad[7]]:
                if port not in device.peers:
                    return None
                device, arrival = device.peers[port]
            is_deaf = device.is_silent or m_key != self.m_key
            return None if is_deaf else (64, device.subnet(attribute, modifier, arrival, self.master_lid))
        device = next(
            (own for own in self.devices.values() if own.lid == lid and own.peers and not own.is_silent), None
        )
        if device and mad[1] == 0x0A:
            return 24, struct.pack(">56x16s4xIII", b"MT_0000000579", 31, 2012, 1024)
        return device and (64, device.performance(attribute, mad[65]))

    def sweeper(self, m_key=0):
        sink = Sink()
        return Sweeper(channels_over(lambda _: Wire(self.answer), 60, 0, m_key), sink), sink


class Wire:
    """A transport. `answer` may also return a status as a third item."""

    def __init__(self, answer):
        self._answer, self.waiting, self.most_waiting = answer, deque(), []

    def send(self, packet, timeout_ms):
        assert (len(packet), packet[67]) == (320, 0x01), "only Get may be sent"
        reply = bytearray(packet)
        if answer := self._answer(packet):
            offset, data, status = (*answer, 0)[:3]
            reply[64 + offset :] = bytes(data).ljust(256 - offset, b"\0")
            reply[67], reply[68:70], reply[72:76] = (
                0x81,
                (status | 0x8000 * (packet[65] == 0x81)).to_bytes(2, "big"),
                b"high",
            )
        else:
            reply[4:8] = struct.pack("=I", 110)
        self.waiting.append(bytes(reply))
        self.most_waiting = max(self.most_waiting, list(self.waiting), key=len)

    def receive(self, timeout_ms):
        return self.waiting.popleft() if self.waiting else None

    def close(self):
        pass


class Sink:
    """It stands in for the uploader."""

    node, boot_id, interval_seconds = "gpu0", "boot", 10.0

    def __init__(self):
        self.texts, self.reports, self.with_agents = {"topology": [], "routes": []}, [], []

    def coverage(self):
        return None

    def put(self, path, text):
        self.texts[path.rpartition("/")[2]].append(text)

    def report(self, report, _):
        self.reports.append(msgspec.json.decode(msgspec.json.encode(report), type=Report))
        return self.with_agents

    @property
    def cables(self):
        topology = parse_topology(self.texts["topology"][-1])
        return {frozenset(topology.link_end(end).label for end in (own.a, own.b)) for own in topology.cables}
