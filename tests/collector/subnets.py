"""Simulated subnets that have the same switch names and LIDs, and differ in their GUIDs and their nodes' names."""

import json

import msgspec

from netmon.sim import Cluster


class Subnet:
    """It has the nodes PREFIX[01-16], and a job on the first four. `fabric` is the name that its sweeper gives."""

    def __init__(self, prefix="gpu", fabric=None, fault=None):
        self.prefix, self.fabric, self.cluster = prefix, fabric, Cluster(oversubscribed=fault == "oversubscription")
        self.topology, self.routes = self._own(self.cluster.topology_text()), self._own(self.cluster.routes_text())
        self.cause = fault and self.cluster.plant(fault)
        self.cluster.start_job(self.cluster.nodes[:4])

    def _own(self, text):
        if self.prefix == "gpu":
            return text
        for old in ("gpu0", "gpu1"):
            text = text.replace(old, self.prefix + old[-1])
        return text.replace("2c90300", "2c90377").replace('"sweeper"', f'"{self.prefix}-sweeper"')

    def reports(self, now, seconds=5):
        """Returns the reports of the job's nodes, and the sweep."""
        *hosts, sweep = self.cluster.advance(seconds, now)
        sweep.fabric, sweep.interval_seconds = self.fabric, seconds
        for host in hosts:
            host.gpus = []
        return json.loads(self._own(msgspec.json.encode([*hosts[:4], sweep]).decode()))

    def push(self, served):
        """Sends the topology and the routes, and returns the reply to the topology."""
        params = {"fabric": self.fabric} if self.fabric else {}
        reply = served.request("PUT", "/api/v1/topology", content=self.topology, params=params).raise_for_status()
        served.request("PUT", "/api/v1/routes", content=self.routes, params=params).raise_for_status()
        return reply.json()


def run(served, subnets, rounds, seconds=10):
    """Returns the health document at the end."""
    for _ in range(rounds):
        served.now += seconds
        reports = [report for subnet in subnets for report in subnet.reports(served.now, seconds)]
        assert served.post(reports).json()["refused"] == []
    return served.get("/health/fabric").json()
