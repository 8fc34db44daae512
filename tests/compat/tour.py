"""A tour of a real collector and the commands. It notes who is admitted, what comes back, and each exit status."""

import json
import time

import httpx
import msgspec
from prometheus_client.parser import text_string_to_metric_families

from netmon.sim import Cluster
from tests.agent.fake_sysfs import add_device, write
from tests.compat.commands import call
from tests.compat.facts import HERE, INPUTS, Facts
from tests.lab.processes import Processes, wait_for

ROLES = ("agent", "sweeper", "operator", "reader")
TOKENS = {f"NETMON_{role.upper()}_TOKEN": f"the-{role}-token-0123456789" for role in ROLES}
TOKENS |= {"NETMON_TOKEN": "the-shared-token-0123456789", "NETMON_NODE_SECRET": "0123456789abcdef" * 3}
ROUTES = {
    "GET": "/ /healthz /health/fabric /metrics /openapi.json history peers?node=x probes probes/x silences "
    "recording recording/reports",
    "POST": "reports probes probes/x/updates runs silences",
    "PUT": "topology routes",
    "DELETE": "probes/x silences/x roster?name=x",
}
SHORT_WAITS = "[thresholds]\ncongestion_seconds = 5\nload_window_seconds = 8\nstate_seconds = 1\nstale_seconds = 600\n"
# The checks that read the machine itself, and not the made-up sysfs.
PORTS_ONLY = """[check]
skip = ["nvlinks", "pcie", "gpu_fabric", "xids", "gpudirect", "acs", "memlock", "affinity", "sources"]
"""
ENUMERATED_LABELS = ("status", "what", "outcome", "verdict")


def as_json(reports):
    return msgspec.json.decode(msgspec.json.encode(reports))


def roce_report(count):
    """Holds what the simulator lacks: RoCE, plain Ethernet, a throttled GPU and a source's state."""
    names = "port_xmit_data port_rcv_data rp_cnp_handled np_ecn_marked_roce_packets"
    counters = dict.fromkeys([*names.split(), "rx_pause_duration_us", "tx_pause_duration_us"], count)
    port = {"device": "mlx5_0", "port": 1, "link_layer": "Ethernet", "state": "ACTIVE", "rate_gbps": 400}
    traffic = {f"{way}_{what}": 0 for way in ("tx", "rx") for what in ("bytes", "errors", "drops")}
    return {
        "schema": 1,
        "node": "roce1",
        "boot_id": "b",
        "time": time.time(),
        "ports": [{**port, "counters": counters | {"local_ack_timeout_err": 0}}],
        "interfaces": [{"name": "eth0", "up": True, "counters": traffic}],
        "gpus": [{"index": 0, "clock_event_reasons": ["power_cap"]}],
        "sources": [{"name": "rdma", "state": "ok"}],
    }


def make_sysfs(root, number=0, adapters=2):
    """Returns the ports' folders."""
    gid = "fe80:0000:0000:0000:0002:c903:{:04x}:100{}"
    return [add_device(root, f"mlx5_{n}", {"gids/0": gid.format(number, n)}) for n in range(adapters)]


def note_metrics(facts, text):
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            facts.note(sample.name, family.type, f"labels {sorted(sample.labels)}")
            facts.note(sample.name, *(f"{k}={v}" for k, v in sample.labels.items() if k in ENUMERATED_LABELS))


class Tour:
    def __init__(self, folder):
        self.folder, self.env, self.cluster = folder, {}, Cluster()
        self.roles, self.replies, self.outputs, self.exits, self.metrics = (Facts() for _ in range(5))

    def take(self):
        (self.folder / "collector.toml").write_text(f"per_nvlink_metrics = true\n{SHORT_WAITS}")
        (self.folder / "agent.toml").write_text(f"interfaces = []\n{PORTS_ONLY}[probe]\nenabled = false\n")
        with Processes(self.folder) as processes:
            collector = processes.collector("--config", self.folder / "collector.toml", env=TOKENS)
            self.env = {"NETMON_COLLECTOR": collector.url, "NETMON_TOKEN": TOKENS["NETMON_TOKEN"]}
            with httpx.Client(base_url=collector.url, trust_env=False, timeout=60) as self.http:
                self.try_every_role()
                self.go_from_unknown_to_critical()
                self.run_probes(processes)
                self.maintain()
                self.judge_files()
            processes.stop(collector)
            self.exits.note("netmon serve, on SIGTERM", f"exits {collector.returncode}")
            self.run("netmon status", "with no collector")
        self.env = {}
        self.check_a_node()
        self.read_a_node()
        return self

    def send(self, method, path, token=TOKENS["NETMON_TOKEN"], **options):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return self.http.request(method, path if path[0] == "/" else f"/api/v1/{path}", headers=headers, **options)

    def ask(self, method, path, identifier="", **options):
        reply = self.send(method, path.replace("ID", identifier), **options)
        self.replies.note_shape(f"{method} {path} {reply.status_code}", reply.json())
        return reply.json()

    def run(self, line, case="", name=""):
        done = call(line, env=self.env, cwd=self.folder, seconds=120)
        self.exits.note(f"{line}, {case}" if case else line, f"exits {done.returncode}")
        if name:
            assert done.stdout, f"{line}: {done.stderr}"
            self.outputs.note_shape(name, json.loads(done.stdout))
        return done.stdout

    def try_every_role(self):
        made = call("netmon token n1 --json", env=TOKENS).stdout
        self.outputs.note_shape("token", json.loads(made))
        self.roles.note("the token of node n1", json.loads(made)["n1"])
        callers = {role: TOKENS[f"NETMON_{role.upper()}_TOKEN"] for role in ROLES}
        callers |= {"shared": TOKENS["NETMON_TOKEN"], "node": json.loads(made)["n1"], "nobody": None}
        for method, paths in ROUTES.items():
            for path in paths.split():
                for caller, token in callers.items():
                    self.roles.note(f"{method} {path}", f"{caller} {self.send(method, path, token).status_code}")

    def feed_until(self, status, *kinds, without_a_port=False):
        def reached():
            reports = as_json(self.cluster.advance(1, time.time()))
            if without_a_port:
                reports[8]["ports"][0] |= {"state": "DOWN", "phys_state": "Polling"}
            self.send("POST", "reports", json=[*reports, roce_report(int(time.time()))]).raise_for_status()
            time.sleep(0.15)
            health = self.send("GET", "/health/fabric").json()
            serious = {finding["kind"] for finding in health["findings"] if finding["severity"] != "info"}
            return health["status"] == status and serious >= set(kinds)

        wait_for(reached, f"{status} with {kinds}")
        self.ask("GET", "/health/fabric")
        self.run("netmon status --json", status, "status")

    def go_from_unknown_to_critical(self):
        self.run("netmon status", "unknown")
        self.ask("GET", "/healthz")
        self.ask("POST", "reports", json=[roce_report(0), {}])
        self.ask("POST", "reports", json={})
        self.ask("PUT", "topology", content=self.cluster.topology_text())
        self.ask("PUT", "routes", content=self.cluster.routes_text())
        self.feed_until("healthy")
        self.cluster.plant("route_imbalance")
        self.cluster.start_job(self.cluster.nodes[:4])
        (self.folder / "topology.txt").write_text(self.cluster.topology_text())
        (self.folder / "routes.txt").write_text(self.cluster.routes_text())
        self.run("netmon topology topology.txt --routes routes.txt --push --json", name="topology")
        self.feed_until("degraded", "route_imbalance")
        self.feed_until("critical", "route_imbalance", "link_down", without_a_port=True)
        self.run("netmon status --nodes gpu[15-16]", "which are healthy")
        self.run("netmon status --job 4100", "which is congested")
        note_metrics(self.metrics, self.send("GET", "/metrics").text)
        demo = json.loads((HERE / "version1/demo/answers.json").read_text())["probes"][-1]["result"]
        self.ask("POST", "runs", json=demo)
        wait_for(lambda: "\nnetmon_probe_flagged_link_info" in self.send("GET", "/metrics").text, "the probe's metrics")
        note_metrics(self.metrics, self.send("GET", "/metrics").text)
        self.ask("GET", "peers?node=gpu01")
        wait_for(lambda: "gpu09" in self.send("GET", "history").text, "the history")
        self.ask("GET", "history?since=0&limit=10000")
        self.run("netmon history --hours 0.5 --limit 10000 --json", name="history")
        self.run("netmon record recording --follow 0.1")
        self.run("netmon replay recording --nodes gpu[01-16] --json", name="replay")

    def run_probes(self, processes):
        probe = self.ask("POST", "probes", json={"nodes": ["gpu05", "gpu06"], "plan": {"kind": "pairs"}})["id"]
        self.ask("POST", "probes", json={"nodes": ["gpu05", "gpu06"], "plan": {"kind": "pairs"}})
        self.ask("POST", "reports", json=as_json(self.cluster.advance(1, time.time()))[4])
        for node in ("gpu05", "gpu06"):
            update = {"node": node, "state": "ready", "ranks": 1, "rendezvous": {"address": "127.0.0.1", "port": 1}}
            self.ask("POST", "probes/ID/updates", probe, json=update)
        self.ask("GET", "probes/ID", probe)
        self.ask("DELETE", "probes/ID", probe)
        self.ask("GET", "probes?limit=200")
        for number, node in enumerate(("n1", "n2", "n3"), 1):  # they refuse probes, so that none needs PyTorch
            make_sysfs(self.folder / node, number)
            options = ("--sysfs-root", self.folder / node, "--config", self.folder / "agent.toml")
            agent = processes.agent(node, self.env["NETMON_COLLECTOR"], *options, env=self.env)
        wait_for(lambda: self.send("GET", "/health/fabric").json()["coverage"]["nodes"] == 20, "the agents")
        self.run("netmon scale-test --nodes n[1-3] --steps 2,3 --json", "undetermined", "scale-test")
        self.run("netmon scale-test --nodes n[1-3] --steps 2,3 --strict", "undetermined")
        self.run("netmon qualify --nodes n[1-3] --json", "undetermined", "qualify")
        self.exits.note("netmon-agent run, on SIGTERM", f"exits {processes.stop(agent)}")

    def maintain(self):
        silence = self.ask("POST", "silences", json={"nodes": ["gpu12"], "links": ["leaf7/33"], "seconds": 600})
        self.ask("GET", "silences")
        self.ask("DELETE", "silences/ID", silence["id"])
        self.ask("DELETE", "silences/ID", silence["id"])
        line = "netmon silence --nodes gpu12 --link leaf7/33 --link leaf7/34 --for 1h30m --reason work --json"
        [made] = json.loads(self.run(line, name="silence"))
        self.outputs.note("silence, with --link twice", *made["links"])
        self.ask("GET", "recording")
        self.ask("GET", "recording/reports?after=0")
        self.ask("DELETE", "roster?name=roce1")
        self.run("netmon forget gpu16")
        self.run("netmon forget nobody")

    def judge_files(self):
        for name in ("2-nodes.log", "4-nodes.log", "perfquery.txt"):
            (self.folder / name).symlink_to(INPUTS / name)
        self.run("netmon explain 2-nodes.log 4-nodes.log --link-gbps 400.5 --push --json", "a collapse", "explain")
        self.run("netmon explain 2-nodes.log 4-nodes.log --strict", "a collapse")
        self.run("netmon topology topology.txt --counters perfquery.txt --json", name="topology")
        for command in ("explain", "topology", "replay"):
            self.run(f"netmon {command} no-such-file")
        for command in ("netmon", "netmon status", "netmon qualify", "netmon-agent", "netmon-agent run"):
            self.run(f"{command} --no-such-option")
        for command in ("netmon", "netmon-agent"):
            self.run(f"{command} --version")

    def check_a_node(self):
        ports = make_sysfs(self.folder / "sys")
        self.env = {"NETMON_AGENT_CONFIG": "agent.toml", "XDG_STATE_HOME": str(self.folder / "state")}

        def check(case, options=""):
            for output in ("table", "json", "slurm", "nagios", "npd"):
                line = f"netmon-agent check --node n1 --sysfs-root sys --format {output} {options}".strip()
                self.run(line, case, "check" if output == "json" and case != "bad usage" else "")

        check("healthy", "--expect-ports 2 --expect-gbps 400.0")
        check("bad usage", "--no-such-option")
        write(ports[0], {"counters/symbol_error": 150})
        check("degraded")
        write(ports[1], {"state": "1: DOWN", "phys_state": "2: Polling"})
        check("critical")

    def read_a_node(self):
        port = add_device(self.folder / "full", "mlx5_0", counters=(INPUTS / "counters.txt").read_text().split())
        write(port.parent.parent, {"board_id": "MT_1", "fw_ver": "28.1", "hca_type": "MT4129"})
        node = "--node n1 --sysfs-root full"
        note_metrics(self.metrics, self.run(f"netmon-agent snapshot {node} --format node-exporter"))
        self.run(f"netmon-agent snapshot {node} --format report", name="snapshot")
        self.run(f"netmon-agent watch {node} --record watched --json -- cat 2-nodes.log", name="watch")
        self.run("netmon replay watched watched/n1")
        self.run(f"netmon-agent watch {node} false --an-option-of-its-own")
        self.run(f"netmon-agent watch {node} -- no-such-program")


def observe_thresholds(folder):
    """The defaults of the `[thresholds]` table."""
    with Processes(folder) as processes:
        reply = httpx.get(f"{processes.collector().url}/api/v1/recording", trust_env=False, timeout=60)
    facts = Facts()
    for key, value in reply.json()["thresholds"].items():
        facts.note(key, f"default {value}")
    return facts


def observe_ranks(folder):
    """The output of the commands that need PyTorch, each as the only rank."""
    facts = Facts()
    for command in ("probe alltoall", "qualify"):
        done = call(f"netmon-agent {command} --node n1 --measure-seconds 0.05 --json --sysfs-root", folder)
        facts.note(command, f"exits {done.returncode}")
        facts.note_shape(command, json.loads(done.stdout))
    return facts
