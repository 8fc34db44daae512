"""A shaped network with a real collector, and a real agent on each host."""

import contextlib
import ctypes
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx

from tests.lab.namespaces import Network, need_namespaces
from tests.lab.processes import Processes, run, run_json, wait_for
from tests.needs import AGENT, BIN, NETMON

SMALL_EP = ("--tokens", 256, "--hidden", 4096, "--measure-seconds", 0.5)


class Cluster:
    def __init__(self, folder, agent_options=(), host_env=None, **network):
        self.network, self.processes = Network(**network), Processes(folder)
        self.hosts = self.network.hosts
        self._agent_options = agent_options
        self.host_env = host_env or (lambda host: {})
        self.env = {"NETMON_TOKEN": "lab-token"}

    def __enter__(self):
        need_namespaces()
        with contextlib.ExitStack() as stack:
            network = stack.enter_context(self.network)
            stack.enter_context(self.processes)
            self.collector = self.processes.collector(
                "--host", network.management_address, prefix=network.inside("fabric"), env=self.env
            )
            self.env["NETMON_COLLECTOR"] = self.collector.url
            self.agents = {}
            for host in self.hosts:
                self.start_agent(host)
            wait_for(lambda: self.netmon("status")["coverage"]["nodes"] == len(self.hosts), "the agents")
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def start_agent(self, host):
        self.agents[host] = self.processes.agent(
            host,
            self.collector.url,
            *self._agent_options,
            prefix=self.network.inside(host),
            env={**self.env, **self.host_env(host)},
        )

    def netmon(self, *arguments):
        return run_json(*self.network.inside("fabric"), NETMON, *arguments, env=self.env)

    def get(self, path):
        script = "import sys, httpx; print(httpx.get(sys.argv[1], trust_env=False).text)"
        return run(*self.network.inside("fabric"), BIN / "python", "-c", script, self.collector.url + path).stdout

    def get_json(self, path):
        """Asks from a thread that has entered the collector's namespace, which is far cheaper than a process."""

        def ask():
            with Path("/run/netns", self.network.inside("fabric")[-1]).open() as namespace:
                assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0
            headers = {"Authorization": f"Bearer {self.env['NETMON_TOKEN']}"}
            return httpx.get(
                self.collector.url + path, headers=headers, trust_env=False, verify=False, timeout=60
            ).json()

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(ask).result()

    def launch(self, hosts, *arguments, torchrun=False, program=AGENT):
        """`netmon-agent ARGUMENTS --json` with a rank on each host and no collector. Returns rank 0's document."""
        master, ranks = self.network.address(hosts[0]), []
        for rank, host in enumerate(hosts):
            place = {"RANK": str(rank), "WORLD_SIZE": str(len(hosts)), "MASTER_ADDR": master, "MASTER_PORT": "29500"}
            launcher = [BIN / "python", "-m", "torch.distributed.run", "--no-python", f"--nnodes={len(hosts)}"]
            launcher += [f"--node-rank={rank}", f"--master-addr={master}", "--"]
            command = [*(launcher if torchrun else ()), program, *arguments, "--node", host, "--json"]
            env = {**({} if torchrun else place), **self.host_env(host)}
            ranks.append(self.processes.start(f"rank{rank}", [*self.network.inside(host), *command], env))
        for process in ranks:
            assert process.wait(280) in (0, 1, 2), process.log.read_text()
        assert all(not process.out.read_text() for process in ranks[1:])
        assert ranks[0].out.read_text(), ranks[0].log.read_text()
        return json.loads(ranks[0].out.read_text())
