import json
import sys
from functools import partial

import msgspec
import pytest

from netmon.sim import scenario
from netmon.sim.scenarios import kind_of
from tests.agent import shipped
from tests.agent.check.bench import DOWN, HALF_RATE, WELL
from tests.lab.processes import wait_for
from tests.lab.slurm import NODES, Slurm
from tests.needs import AGENT, BIN, NETMON

pytestmark = pytest.mark.timed  # for one lab, which the tests share
WHERE = "echo $SLURMD_NODENAME"
_CALL = """
import pathlib, sys, httpx
method, url, *body = sys.argv[1:]
print(httpx.request(method, url, content=body and pathlib.Path(*body).read_bytes(), trust_env=False, timeout=60).text)
"""


@pytest.fixture(scope="module")
def cluster():
    with Slurm() as slurm:
        yield slurm


@pytest.fixture
def slurm(cluster):
    yield cluster
    for tree in cluster.trees.values():
        tree.set("mlx5_4", WELL)
    cluster.reset()


@pytest.fixture
def collector(slurm, tmp_path):
    process = slurm.processes.collector("--data-dir", tmp_path, prefix=slurm.inside)
    yield process.url
    slurm.processes.stop(process)


def call(slurm, method, url, body=None):
    if body:
        (slurm.folder / "body").write_bytes(body)
    return json.loads(slurm.do(sys.executable, "-c", _CALL, method, url, *(["body"] if body else [])))


def test_a_degraded_node_is_drained_its_job_runs_elsewhere_and_its_repair_resumes_it(slurm):
    slurm.trees["n1"].set("mlx5_4", HALF_RATE)
    assert slurm.output(slurm.submit(WHERE)) == "n2"
    reason = "netmon: mlx5_4/1 runs at 200 Gb/s (2X NDR), where its sibling ports run at 400"
    assert slurm.state("n1") == ("drained", reason)
    slurm.trees["n1"].set("mlx5_4", WELL)
    slurm.watch("n1")
    wait_for(lambda: "resumed n1" in slurm.syslog, "n1 to be resumed")
    assert slurm.state("n1") == ("idle", "none")
    assert "n1 has been healthy for 0 of 1.5 s" in slurm.syslog


def test_congestion_a_dead_collector_and_a_typo_all_let_the_job_run(slurm, collector):
    recording = scenario(next(seed for seed in range(100) if kind_of(seed) == "oversubscription"))
    end = recording.reports[-1].time
    reports = [msgspec.structs.replace(report, age_seconds=end - report.time) for report in recording.reports]
    call(slurm, "PUT", f"{collector}/api/v1/topology", recording.topology_text.encode())
    call(slurm, "PUT", f"{collector}/api/v1/routes", recording.routes_text.encode())
    for start in range(0, len(reports), 200):
        call(slurm, "POST", f"{collector}/api/v1/reports", msgspec.json.encode(reports[start : start + 200]))

    def victim():
        findings = call(slurm, "GET", f"{collector}/health/fabric")["findings"]
        return next((f["affected"][0] for f in findings if f["kind"] == "oversubscription"), None)

    slurm.configure("n1", collector=collector)
    config = slurm.folder / "n1/agent.toml"
    config.write_text(f'node = "{wait_for(victim, "the congestion")}"\n{config.read_text()}')
    slurm.configure("n2", collector="http://127.0.0.1:9")
    slurm.configure("n3", slurm="dry_rum = true")
    slurm.trees["n3"].set("mlx5_4", DOWN)
    for node in NODES:
        assert slurm.output(slurm.submit(WHERE, "-w", node)) == node
    slurm.cancel_jobs()
    assert [slurm.state(node) for node in NODES] == [("idle", "none")] * 3
    assert "n1 is degraded" in slurm.syslog
    assert "says the collector" in slurm.syslog
    assert "dry_rum" in slurm.syslog


def test_someone_elses_drain_is_left_alone(slurm):
    slurm.do("scontrol", "update", "NodeName=n[1-2]", "State=DRAIN", "Reason=new fans")
    slurm.trees["n1"].set("mlx5_4", DOWN)
    config = slurm.folder / "n2/agent.toml"
    config.write_text(config.read_text().replace("resume_seconds = 1.5", "resume_seconds = 0"))
    for hook in [slurm.start_hook("health-check.sh", node) for node in ("n1", "n2")]:
        assert hook.wait(60) == 0
    assert "n1 is critical" in slurm.syslog
    assert slurm.state("n1") == slurm.state("n2") == ("drained", "new fans")


def test_a_dry_run_and_the_cap_hold_drains_back(slurm):
    for node in NODES:
        slurm.trees[node].set("mlx5_4", DOWN)
        slurm.configure(node, slurm="dry_run = true")
    assert slurm.start_hook("prolog.sh", "n1").wait(60) == 0
    assert "dry run: would drain n1 (netmon: mlx5_4/1 is down" in slurm.syslog
    assert slurm.state("n1")[0] == "idle"
    for node in NODES:
        slurm.configure(node, slurm="max_drained_nodes = 2")
    assert slurm.start_hook("epilog.sh", "n1").wait(60) == 0
    assert slurm.state("n1")[0] == "drained"
    racing = {node: slurm.start_hook("prolog.sh", node) for node in ("n2", "n3")}
    failed = [node for node, hook in racing.items() if hook.wait(60)]
    assert len(failed) <= 1
    assert [node for node in racing if slurm.state(node)[0] == "drained"] == failed
    assert "max_drained_nodes is 2" in slurm.syslog


def test_a_probe_runs_under_srun(slurm):
    probe = (AGENT, "probe", "alltoall", "--json", "--measure-seconds", 0.1)
    (run,) = json.loads(slurm.do("srun", "-N3", *probe, MASTER_ADDR="127.0.0.1"))["runs"]
    assert (run["hosts"], run["verified"]) == (list(NODES), True)


def test_agents_learn_their_jobs_and_the_periodic_test_runs_inside_one(slurm, collector):
    agents = [
        slurm.processes.agent(node, collector, "--config", slurm.folder / node / "agent.toml", prefix=slurm.inside)
        for node in NODES
    ]
    wait_for(lambda: call(slurm, "GET", f"{collector}/health/fabric")["coverage"]["nodes"] == 3, "the agents")
    arguments = ("--steps", "2,3", "--probe", "alltoall", "--measure-seconds", 0.1, "--json")
    env = {"NETMON_BIN": str(BIN), "NETMON_COLLECTOR": collector, "NETMON_ENV_FILE": str(slurm.folder / "none")}
    script = shipped.AGENTS / "slurm/scale-test.sbatch"
    job = slurm.do("sbatch", "--parsable", "-N3", "-o", "slurm-%j.out", "-e", "log", script, *arguments, **env).strip()
    # A batch script is a step on its first node only.
    wait_for(lambda: call(slurm, "GET", f"{collector}/health/fabric?job={job}")["coverage"]["nodes"] == 1, "the job")
    assert [run["hosts"] for run in json.loads(slurm.output(job))["runs"]] == [["n1", "n2"], list(NODES)]
    job = slurm.submit("srun sleep 60", "-w", "n[2-3]", "-N2")
    wait_for(lambda: call(slurm, "GET", f"{collector}/health/fabric?job={job}")["coverage"]["nodes"] == 2, "its step")
    for agent in agents:
        slurm.processes.stop(agent)


def test_a_job_that_suffered_a_fault_and_has_ended_is_explained_after_a_restart(slurm, tmp_path):
    def why(job):
        return json.loads(slurm.do(NETMON, "why", job, "--json", "--collector", collector.url))

    (settings := tmp_path / "collector.toml").write_text("[thresholds]\nstate_seconds = 2\n")
    start = partial(slurm.processes.collector, "--data-dir", tmp_path, "--config", settings, prefix=slurm.inside)
    collector, agents = start(), []
    for node in NODES[:2]:
        options = ("--config", slurm.folder / node / "agent.toml", "--sysfs-root", slurm.trees[node].root)
        agents.append(slurm.processes.agent(node, collector.url, *options, prefix=slurm.inside))
    job = slurm.submit("srun sleep 300", "-w", "n[1-2]", "-N2")
    wait_for(lambda: "n[1-2]" in str(why(job)["timeline"]), "the job on both nodes")
    for node in NODES[:2]:
        slurm.trees[node].add("mlx5_4", "port_xmit_data", 10**9)
    wait_for(lambda: "GB/s" in why(job)["summary"], "its traffic")
    slurm.trees["n2"].set("mlx5_4", HALF_RATE)
    wait_for(lambda: why(job)["verdict"] == "slow", "the fault")
    slurm.trees["n2"].set("mlx5_4", WELL)
    slurm.do("scancel", job)
    wait_for(lambda: why(job)["state"] == "ended", "the end of the job")
    for process in (*agents, collector):
        slurm.processes.stop(process)

    collector = start()
    result = why(job)
    slurm.processes.stop(collector)
    assert (result["state"], result["verdict"], result["cause"], result["nodes"]) == (
        "ended",
        "slow",
        "network",
        ["n2"],
    )
    assert result["findings"][0]["links"][0]["from"] == "n2/mlx5_4/1"
