"""Pods become jobs. tests/lab/test_kubernetes.py has the real API server."""

import copy
import json

import msgspec
import pytest

from netmon.collector.kubernetes.api import Pod
from netmon.collector.kubernetes.cluster import Cluster
from netmon.collector.kubernetes.pods import PodJobs, job_of
from netmon.collector.settings import KubernetesSettings
from netmon.model.report import Report
from tests.fleet import Fleet, Node
from tests.lab.processes import run
from tests.needs import NETMON

JOB = {"job-name": "train"}
GPUS = {"resources": {"limits": {"nvidia.com/gpu": "8"}}}


def pod(labels=JOB, container=GPUS, node="gpu01", spec=None, **metadata):
    metadata = {"namespace": "ml", "uid": "1", "labels": labels, **metadata}
    spec = {"nodeName": node, "containers": [{}, container], **(spec or {})}
    return msgspec.convert({"metadata": metadata, "spec": spec}, Pod)


@pytest.mark.parametrize(
    ("labels", "job"),
    [
        ({"jobset.sigs.k8s.io/jobset-name": "a", "batch.kubernetes.io/job-name": "a-workers-0"}, "ml/a"),
        ({"training.kubeflow.org/job-name": "a", "job-name": "a-launcher"}, "ml/a"),
        ({"volcano.sh/job-name": "a"}, "ml/a"),
        ({"ray.io/cluster": "a"}, "ml/a"),
        ({"leaderworkerset.sigs.k8s.io/name": "a", "leaderworkerset.sigs.k8s.io/group-index": "2"}, "ml/a-2"),
        ({"batch.kubernetes.io/job-name": "a"}, "ml/a"),
        ({"job-name": ""}, None),
        ({"app": "a"}, None),
    ],
)
def test_the_outermost_owner_names_the_job(labels, job):
    assert job_of(pod(labels)) == job


@pytest.mark.parametrize(
    ("name", "count", "is_job"),
    [
        ("nvidia.com/mig-3g.40gb", "1", True),
        ("rdma/hca_shared", "1k", True),
        ("vpc.amazonaws.com/efa", "32", True),
        ("volcano.sh/vgpu-number", "1", True),
        ("example.com/default-licence", "1", False),
        ("nvidia.com/gpu", "0", False),
        ("cpu", "64", False),
    ],
)
def test_only_a_pod_with_a_device_is_part_of_a_job(name, count, is_job):
    assert bool(job_of(pod(container={"resources": {"limits": {name: count}}}))) == is_job


def test_a_claim_stands_for_a_device():
    assert job_of(pod(container={}, spec={"resourceClaims": [{"name": "gpus"}]})) == "ml/train"


@pytest.mark.parametrize(
    ("variable", "job"),
    [
        ({"value": "run-7"}, "run-7"),
        ({"valueFrom": {"fieldRef": {"fieldPath": "metadata.labels['job-name']"}}}, "train"),
        ({"value": "$(NAMESPACE)/$(JOB)"}, "ml/train"),
        ({"valueFrom": {"configMapKeyRef": {"name": "a", "key": "b"}}}, "ml/train"),
        ({"value": "x" * 256}, "ml/train"),
    ],
)
def test_a_traced_pod_keeps_the_id_of_its_ranks(variable, job):
    assert job_of(pod(container={**GPUS, "env": [{"name": "NETMON_TRACE_JOB", **variable}]})) == job


def test_a_late_report_gets_the_jobs_of_its_own_time():
    jobs = PodJobs()
    jobs.note_all([pod(), pod(uid="2", node="gpu02"), pod(uid="3", node="gpu03")], 100)
    jobs.note(pod(), 200, is_gone=True)
    jobs.note(pod(uid="2", node="gpu02", deletionTimestamp="2026-01-01T00:00:00Z"), 200)
    jobs.note_all([pod({"job-name": "next"}, uid="4")], 300)
    assert [jobs.on("gpu01", at) for at in (50, 150, 250, 350)] == [[], ["ml/train"], [], ["ml/next"]]
    assert [jobs.on(node, 250) for node in ("gpu02", "gpu03")] == [[], ["ml/train"]]
    assert jobs.on("gpu03", 350) == []


def test_nothing_is_kept_of_a_node_whose_pods_ended_an_hour_ago():
    jobs, passing = PodJobs(), pod(uid="2", node="spot1.example")
    jobs.note_all([pod()], 100)
    before = copy.deepcopy(vars(jobs))
    jobs.note(passing, 100)
    jobs.note(passing, 200, is_gone=True)
    jobs.forget_old(3700)
    assert jobs.on("spot1", 150) == ["ml/train"]
    jobs.forget_old(3800)
    assert vars(jobs) == before


def test_jobs_go_on_after_a_restart_until_the_pods_are_listed():
    fleet = Fleet(node := Node())
    node.extra = {"jobs": ["41", "ml/train"]}
    fleet.run(5)
    cluster = Cluster(None, fleet.engine, KubernetesSettings(), lambda: fleet.now)

    def jobs():
        sent = node.report(fleet.now) | {"jobs": ["42"], "of_a_later_release": [1]}
        report = msgspec.convert(sent, Report)
        assert json.loads(cluster.add_jobs(report, json.dumps(sent).encode(), fleet.now)) == sent | {
            "jobs": report.jobs
        }
        return report.jobs

    assert jobs() == ["42", "ml/train"]
    cluster.jobs.note_all([], fleet.now)
    assert jobs() == ["42"]


def test_a_report_without_the_domain_gets_the_jobs_of_the_one_node_that_it_can_be():
    jobs, names = PodJobs(), ["a.example", "b.east", "b.west", "10.0.0.1"]
    jobs.note_all([pod(uid=name, node=name) for name in names], 100)
    assert [jobs.on(name, 100) for name in ("a", "b", "b.east", "10")] == [["ml/train"], [], ["ml/train"], []]


def test_ranks_that_named_themselves_are_of_their_pods_job():
    fleet, node = Fleet(), Node()
    cluster = Cluster(None, fleet.engine, KubernetesSettings(), lambda: fleet.now)
    traced = {**GPUS, "env": [{"name": "NETMON_TRACE_DIR", "value": "/traces"}]}

    def jobs_of_ranks(pods, **states):
        cluster.jobs.note_all(pods, fleet.now)
        ranks = [{"job": job, "rank": 0, "world_size": 2, "state": state} for job, state in states.items()]
        sent = node.report(fleet.now) | {"jobs": list(states), "ranks": ranks}
        report = msgspec.convert(sent | {"roll_calls": [{"size": 2, "job": ranks[0]["job"]}]}, Report)
        body = cluster.add_jobs(report, msgspec.json.encode(report), fleet.now)
        assert msgspec.json.decode(body, type=Report) == report
        assert report.roll_calls[0].job == report.ranks[0].job
        assert not (set(states) - {rank.job for rank in report.ranks}) & set(report.jobs)
        return [rank.job for rank in report.ranks]

    first, second = pod(container=traced), pod({"job-name": "next"}, traced, uid="2")
    assert jobs_of_ranks([pod(uid="0")], a="running") == ["a"]  # That pod is not traced.
    assert jobs_of_ranks([first, second], a="running") == ["a"]
    assert jobs_of_ranks([first], a="running") == ["ml/train"]
    assert jobs_of_ranks([first, second], a="running", b="running") == ["ml/train", "ml/next"]
    assert jobs_of_ranks([second], a="gone", b="running") == ["ml/train", "ml/next"]
    assert jobs_of_ranks([second], a="running") == ["ml/next"]
    assert jobs_of_ranks([second], a="gone", c="running") == ["a", "ml/next"]


@pytest.mark.lab
@pytest.mark.parametrize(
    ("options", "text", "message"),
    [
        (["--kubernetes"], None, "needs a pod's service account or a file in KUBECONFIG"),
        (["--kubernetes"], "clusters: [", "needs a pod's service account or a file in KUBECONFIG"),
        ([], None, "kubernetes.taint in"),
    ],
)
def test_a_collector_that_could_never_reach_the_cluster_does_not_start(tmp_path, options, text, message):
    (tmp_path / "collector.toml").write_text("kubernetes.taint = true\n")
    if text:
        (tmp_path / "kubeconfig").write_text(text)
    options = ["--port", 0, "--data-dir", tmp_path, "--config", tmp_path / "collector.toml", *options]
    done = run(NETMON, "serve", *options, env={"KUBECONFIG": str(tmp_path / "kubeconfig")}, seconds=60)
    assert (done.returncode, message in done.stderr, "Traceback" in done.stderr) == (2, True, False)
