"""A model of GB200 NVL72 racks. No rate here was measured, and the ranks stand in for NCCL and the hardware."""

from netmon.formats.nccl_transport import path_settings, transports
from netmon.model.probe import Plan
from netmon_agent.probes import conductor
from netmon_agent.probes.session import worker_environment
from netmon_agent.probes.settings import ProbeSettings
from tests.fleet import Node, gpu

GPUS = 4
LINE_GBYTES_PER_S = 50  # Each GPU has a 400G adapter.
ADAPTER_GBYTES_PER_S, NVLINK_GBYTES_PER_S = 0.95 * LINE_GBYTES_PER_S, 0.75 * 900
EP_BYTES = 4096 * 7168 * 2


def clique(rack):
    return rack and f"9c6f5af3-53bf-49b5-a436-b66766c4130{rack}.32766"


def name_of(node):
    return f"gpu{node + 1:02}"


class Trays:
    """Answers as a session does, given the environment that the real workers would get.

    `racks` has a letter for each node. `adapters` and `nvlinks` give, by node, the share of the rate that it keeps.
    """

    seconds_left, versions = 600.0, {}

    def __init__(self, racks, adapters=None, nvlinks=None, overruled=None, nccl_conf=None):
        self._racks, self._adapters, self._nvlinks = racks, adapters or {}, nvlinks or {}
        self._overruled, self._nccl_conf, self.tasks = overruled or {}, nccl_conf or {}, []

    def probe(self, hold_seconds=0.0, **fields):
        plan = Plan(**fields)
        self._environment = worker_environment(ProbeSettings(), plan, "eth0", one_node=False) | self._overruled
        return conductor.lead(self, conductor.Brief(plan, 0.7, hold_seconds), [], lambda _: None)

    def members(self):
        return [
            {"node": name_of(node), "node_index": node, "backend": "nccl", "nvlink_domain": clique(rack)}
            for node, rack in enumerate(self._racks)
            for _ in range(GPUS)
        ]

    def stop(self):
        pass

    def measure(self, task):
        self.tasks.append(task)
        return [[self._phase(task, me, phase) for phase in task["phases"]] for me in range(len(task["ranks"]))]

    def _settings(self, node):
        return self._nccl_conf.get(node, {}) | self._environment

    def _is_nvlink(self, a, b):
        return a == b or (self._racks[a] == self._racks[b] and self._settings(a).get("NCCL_MNNVL_ENABLE") != "0")

    def _phase(self, task, me, phase):
        nodes, size = [rank // GPUS for rank in task["ranks"]], task["shape"]["size_bytes"]
        own, places = nodes[me], range(len(nodes))
        if phase["traffic"] == "pairs":
            splits = [size * (place == phase["peers"][me]) for place in places]
        elif phase["traffic"] == "alltoall":
            splits = [size // len(nodes)] * len(nodes)
        else:
            splits = [EP_BYTES * (place % GPUS == me % GPUS) for place in places]
        seconds = {True: 1e-9, False: 0.0}  # NVLink and the adapter work at the same time.
        for place in set(places) - {me}:
            is_nvlink = self._is_nvlink(own, nodes[place])
            full, kept = (NVLINK_GBYTES_PER_S, self._nvlinks) if is_nvlink else (ADAPTER_GBYTES_PER_S, self._adapters)
            seconds[is_nvlink] += splits[place] / 1e9 / full / min(kept.get(own, 1), kept.get(nodes[place], 1))
        port = {"node": "", "port": 1, "seconds": 1, "capacity_bytes_per_s": LINE_GBYTES_PER_S * 1e9}
        log = self._log(own, set(nodes))
        return {
            "send_bytes": splits,
            "receive_bytes": splits,
            "seconds": [max(seconds.values())],
            "passes": 1,
            "cpu_wait_ratio": 0,
            "wrong_sources": [],
            "transports": sorted(transports(log)),
            "settings": path_settings(log),
            "ports": [port | {"device": f"mlx5_{number}"} for number in range(GPUS * (me % GPUS == 0))],
        }

    def _log(self, own, nodes):
        settings = self._settings(own)
        near = "P2P/CUMEM" if settings.get("NCCL_MNNVL_ENABLE") == "0" else "P2P/MNNVL"
        ways = {near if self._is_nvlink(own, node) else "NET/IB/0/GDRDMA" for node in nodes}
        lines = [f"Channel 00/0 : 0[0] -> 4[0] via {way}" for way in ways]
        if "ENV" in settings["NCCL_DEBUG_SUBSYS"]:
            lines += [f"{name} set by environment to {value}." for name, value in settings.items() if "NCCL_" in name]
        return "" if settings.get("NCCL_DEBUG_FILE") else "\n".join(f"NCCL INFO {line}" for line in lines)


class Tray(Node):
    """A node that reports its rack, and sends on its NVLinks while `nvlink_bytes_per_s` is set."""

    def __init__(self, node, rack, job=None):
        super().__init__(name_of(node), ports=2)
        self.nvlink_bytes_per_s, self._sent_bytes = 0, 0
        self.extra = {"jobs": [job] if job else [], "gpus": [gpu(index, name="NVIDIA GB200") for index in range(2)]}
        self.register(state="completed", clique=clique(rack))

    def register(self, **fabric):
        for own in self.extra["gpus"]:
            own["fabric"] = fabric

    def report(self, time, seconds=5):
        self._sent_bytes += int(self.nvlink_bytes_per_s * seconds)
        for own in self.extra["gpus"]:
            own["nvlinks"]["tx_bytes"] = [self._sent_bytes]
        return super().report(time, seconds)


def trays(racks, job=None):
    return [Tray(node, rack, job) for node, rack in enumerate(racks)]
