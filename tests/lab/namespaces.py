"""Hosts under two leaves joined by one uplink, as network namespaces with shaped links. They have no way out."""

import os
import subprocess

from tests.needs import need, need_programs, need_root

_MANAGEMENT = "10.77.0.254"


def need_namespaces():
    need_root()
    need_programs("ip", "tc", "unshare")
    need(subprocess.run(["unshare", "-n", "true"], capture_output=True).returncode == 0, "network namespaces")


class Network:
    """The first half of the hosts is under leaf0, the rest under leaf1."""

    def __init__(self, hosts=4, host_mbit=200, uplink_mbit=100, queue="burst 32kb latency 20ms"):
        self.hosts = [f"gpu{number:02}" for number in range(1, hosts + 1)]
        self._host_mbit, self._uplink_mbit, self._queue = host_mbit, uplink_mbit, queue
        self._made = []
        self.management_address = _MANAGEMENT

    def __enter__(self):
        try:
            self._build()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for name in self._made:
            subprocess.run(["ip", "netns", "delete", name], check=False)

    def _name(self, place):
        return f"netmon-{os.getpid()}-{place}"

    def _do(self, program, place, arguments):
        subprocess.run([program, "-n", self._name(place), *arguments.split()], check=True)

    def _build(self):
        for place in ("fabric", *self.hosts):
            subprocess.run(["ip", "netns", "add", self._name(place)], check=True)
            self._made.append(self._name(place))
            self._do("ip", place, "link set lo up")
        self._do("ip", "fabric", "link add up0 type veth peer name up1")
        for leaf in (0, 1):
            self._do("ip", "fabric", f"link add leaf{leaf} up type bridge")
            self._do("ip", "fabric", f"link set up{leaf} master leaf{leaf} up")
        self._do("ip", "fabric", f"addr add {_MANAGEMENT}/24 dev leaf0")
        for index, host in enumerate(self.hosts):
            self._do("ip", "fabric", f"link add {host} type veth peer name eth0 netns {self._name(host)}")
            self._do("ip", "fabric", f"link set {host} master leaf{index * 2 // len(self.hosts)} up")
            self._do("ip", host, f"addr add {self.address(host)}/24 dev eth0")
            self._do("ip", host, "link set eth0 up")
            self.shape_host(host, self._host_mbit)
        self.shape_uplink(self._uplink_mbit)

    def _shape(self, place, device, mbit):
        self._do("tc", place, f"qdisc replace dev {device} root tbf rate {mbit}mbit {self._queue}")

    def shape_host(self, host, mbit):
        self._shape("fabric", host, mbit)
        self._shape(host, "eth0", mbit)

    def shape_uplink(self, mbit):
        for device in ("up0", "up1"):
            self._shape("fabric", device, mbit)

    def address(self, host):
        return f"10.77.0.{self.hosts.index(host) + 1}"

    def inside(self, place):
        """The start of a command that runs on a host, or on "fabric", where the collector lives."""
        return ["ip", "netns", "exec", self._name(place)]
