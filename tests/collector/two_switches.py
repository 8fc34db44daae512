"""The smallest fabric with a cable between switches, as a sweeper would send it."""

LEAF, SPINE = "0x00000000000000a1", "0x00000000000000b1"
TOPOLOGY = """\
Switch 4 "S-00000000000000a1" # "leaf1" enhanced port 0 lid 1 lmc 0
[1] "H-0000000000000011"[1](11) # "gpu01 mlx5_0" lid 3 4xNDR
[3] "S-00000000000000b1"[1] # "spine1" lid 2 4xNDR

Switch 4 "S-00000000000000b1" # "spine1" enhanced port 0 lid 2 lmc 0
[1] "S-00000000000000a1"[3] # "leaf1" lid 1 4xNDR

Ca 1 "H-0000000000000011" # "gpu01 mlx5_0"
[1](11) "S-00000000000000a1"[1] # lid 3 lmc 0 "leaf1" lid 1 4xNDR
"""
ROUTES = """\
Unicast lids [0x0-0x3] of switch Lid 1 guid 0x00000000000000a1 (leaf1):
0x0002 003
0x0003 001
2 valid lids dumped
"""


class Sweeper:
    """Reports like a `Node` of tests/fleet.py."""

    def __init__(self, uplink="ACTIVE"):
        self.uplink = uplink

    def report(self, time):
        ends = ((LEAF, 1, "ACTIVE"), (LEAF, 3, self.uplink), (SPINE, 1, self.uplink))
        counters = {"port_xmit_data": 0, "port_rcv_data": 0, "port_xmit_wait_64": 0}
        ports = [{"guid": g, "port": p, "state": state, "rate_gbps": 400, "counters": counters} for g, p, state in ends]
        return {"schema": 1, "node": "sm", "boot_id": "b", "time": time, "interval_seconds": 1, "switch_ports": ports}
