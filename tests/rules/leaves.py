"""A small fabric with exact, hand-made counters."""

from netmon.topology.graph import Adapter, Cable, End, Switch, Topology
from tests.fleet import BYTES_PER_S, Fleet, Node

SWITCHES = {name: f"0x{n:016x}" for n, name in enumerate(("leaf0", "leaf1", "spine0", "spine1", "leaf2"), 1)}
HOSTS = {f"gpu{n}": (f"0x{100 + n:016x}", f"leaf{n // 4}", n % 4 + 1) for n in range(12)}


class Leaves(Fleet):
    """Four hosts under each leaf. Leaf ports 33 and 34 lead to spine0 and spine1, whose ports from 1 on lead back."""

    def __init__(self, leaves=2, is_ring=False):
        """A ring has no spines. Port 33 of each leaf leads to port 34 of the next."""
        hosts = dict(list(HOSTS.items())[: 4 * leaves])
        super().__init__(*(Node(name, ports=1, guid=guid) for name, (guid, _, _) in hosts.items()))
        cables = [Cable(End(guid, 1), End(SWITCHES[leaf], port), 4, "NDR") for guid, leaf, port in hosts.values()]
        for leaf in range(leaves):
            if is_ring:
                ends = End(SWITCHES[f"leaf{leaf}"], 33), End(SWITCHES[f"leaf{(leaf + 1) % leaves}"], 34)
                cables.append(Cable(*ends, 4, "NDR"))
            for spine in () if is_ring else (0, 1):
                ends = End(SWITCHES[f"leaf{leaf}"], 33 + spine), End(SWITCHES[f"spine{spine}"], 1 + leaf)
                cables.append(Cable(*ends, 4, "NDR"))
        switches = [Switch(guid=guid, description=name) for name, guid in list(SWITCHES.items())[: leaves + 2]]
        adapters = [Adapter(guid=guid, port=1, description="localhost HCA-1") for guid, _, _ in hosts.values()]
        self.engine.set_topology(Topology("ibnetdiscover", switches, adapters, cables))
        self.switch_ends = [end for cable in cables for end in (cable.a, cable.b) if end.guid in SWITCHES.values()]
        self.loads, self.down, self.extra = {}, set(), {}
        self.nodes.append(self)

    def load(self, label, send, wait=0.0):
        if label in HOSTS:
            self.nodes[int(label[3:])].set_load(send=send, wait=wait)
        else:
            name, port = label.split("/")
            self.loads[End(SWITCHES[name], int(port))] = (send, wait)

    def start_job(self, job_id, hosts, send, wait=0.0):
        """Each host sends and takes in the same share."""
        for number in hosts:
            self.nodes[number].extra["jobs"] = [job_id] if job_id else []
            self.load(f"gpu{number}", send, wait)
            self.load(f"leaf{number // 4}/{number % 4 + 1}", send)

    def stick_host_counters(self):
        for node in self.nodes[:-1]:
            counters = node.ports[0]["counters"]
            del counters["port_xmit_wait_64"]
            counters["port_xmit_wait"] = 2**32 - 1

    def report(self, time):
        def port(end):
            send, wait = (share * BYTES_PER_S * (time % 1e5) for share in self.loads.get(end, (0, 0)))
            counters = {"port_xmit_data": int(send / 4), "port_rcv_data": 0, "port_xmit_wait_64": int(wait / 8)}
            state = "DOWN" if end in self.down else "ACTIVE"
            return {"guid": end.guid, "port": end.port, "state": state, "rate_gbps": 400, "counters": counters}

        ports = [port(end) for end in self.switch_ends]
        return {"schema": 1, "node": "sweeper", "boot_id": "b", "time": time, "switch_ports": ports} | self.extra
