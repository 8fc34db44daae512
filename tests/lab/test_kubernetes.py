"""The chart and the manifests on a real control plane. The pods' commands run as processes, on made-up ports."""

import json

import httpx
import pytest
import yaml

from netmon import __version__
from netmon.collector.kubernetes import api
from tests.agent.fake_sysfs import add_device, write
from tests.lab.ibsim import Lab, fat_tree, need_ibsim
from tests.lab.kube import PROGRAMS, ControlPlane, free_ports
from tests.lab.processes import Processes, run, run_json, wait_for
from tests.needs import NETMON, ROOT, need_programs, need_root

FILES = ROOT / "agents/kubernetes"
NODES = ("node0", "node1")
NOT_READY = {"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}  # The server gives it to a new node.
OURS = {"key": "netmon/fault", "value": "link_degraded", "effect": "NoSchedule"}
LEVEL = "pod-security.kubernetes.io/enforce"
GPUS = {"containers": [{"name": "a", "image": "a", "resources": {"limits": {"nvidia.com/gpu": 8}}}]}


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    need_programs(*PROGRAMS)
    need_root()
    with ControlPlane(tmp_path_factory.mktemp("kube")) as plane:
        plane.start()
        for name, level in (("netmon", "privileged"), ("ml", "baseline"), ("strict", "restricted")):
            plane.create("/api/v1/namespaces", name, {LEVEL: level})
        for name in NODES:
            plane.create("/api/v1/nodes", name, {"nvidia.com/gpu.present": "true"})
        plane.create("/api/v1/nodes", "cpu0")
        yield plane


def helm(plane, *words, **values):
    settings = [f"--set={key.replace('_', '.')}={value}" for key, value in values.items()]
    return plane.output("helm", "-n", "netmon", *words, *settings)


def pods_of(plane, component, count=1):
    return plane.pods("netmon", f"app.kubernetes.io/component={component}", count)


def may(plane, verb, resource):
    spec = {
        "user": "system:serviceaccount:netmon:netmon-collector",
        "resourceAttributes": {"verb": verb, "resource": resource},
    }
    return plane.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", "", spec=spec)["status"]["allowed"]


def add_operators_kinds(plane):
    """These stand for the Prometheus Operator's definitions, and have no schema."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    for kind in ("ServiceMonitor", "PrometheusRule"):
        spec = {
            "group": "monitoring.coreos.com",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": f"{kind.lower()}s"},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        }
        name = f"{kind.lower()}s.monitoring.coreos.com"
        plane.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", name, spec=spec)
    wait_for(lambda: plane.http.get("/apis/monitoring.coreos.com/v1/prometheusrules").is_success, "the new kinds")


def test_the_chart_installs_upgrades_works_and_uninstalls(plane, tmp_path):
    need_ibsim()
    [port] = free_ports(1)
    helm(plane, "install", "netmon", FILES / "chart", collector_host="127.0.0.1", collector_port=port)
    [collector], agents = pods_of(plane, "collector"), pods_of(plane, "agent", 2)
    assert collector["spec"]["containers"][0]["image"] == f"netmon:{__version__}"
    assert "runtimeClassName" not in agents[0]["spec"]
    asked = [(verb, kind) for verb in ("list", "watch", "patch", "delete") for kind in ("pods", "nodes", "secrets")]
    assert [pair for pair in asked if may(plane, *pair)] == [("list", "pods"), ("watch", "pods")]
    plane.create("/api/v1/namespaces/strict/pods", "a", spec=collector["spec"] | {"serviceAccountName": "default"})
    tokens = plane.variables_of(collector)

    add_operators_kinds(plane)
    plane.create("/apis/node.k8s.io/v1/runtimeclasses", "nvidia", handler="nvidia")
    values = {
        "collector": {"settings": "[thresholds]\nstate_seconds = 1\nclear_seconds = 1"},
        "agent": {"settings": "interval_seconds = 1"},
        "sweeper": {"enabled": True, "intervalSeconds": 1},
        "taint": {"enabled": True, "resumeSeconds": 2},
    }
    (tmp_path / "values.yaml").write_text(json.dumps(values))
    upgrade = ["upgrade", "netmon", FILES / "chart", "--reuse-values", "-f", tmp_path / "values.yaml"]
    helm(plane, *upgrade, taint_maxRatio=0.5)

    def upgraded():
        [pod] = pods_of(plane, "collector")
        return pod["metadata"]["annotations"] != collector["metadata"]["annotations"] and pod

    collector = wait_for(upgraded, "a collector with the new settings")
    assert plane.variables_of(collector) == tokens
    agents = plane.get("/apis/apps/v1/namespaces/netmon/daemonsets/netmon-agent")["spec"]["template"]
    assert agents["spec"]["runtimeClassName"] == "nvidia"
    with Processes(tmp_path) as processes, Lab(tmp_path / "fabric", fat_tree(2, 1, 2)) as fabric:
        served = processes.start("collector", *plane.command_of(collector))
        check_the_monitoring(plane)
        check_that_it_may_change_only_its_own_taint(plane)
        wait_for(lambda: "listening" in served.log.read_text() or served.poll(), "the collector")
        for node in NODES:
            for device in ("mlx5_0", "mlx5_1"):
                add_device(
                    tmp_path / node, device, {"gids/0": f"fe80:0000:0000:0000:0002:c903:{node[-1]:0>4}:000{device[-1]}"}
                )
            pod = agents | {"metadata": {"namespace": "netmon"}}
            processes.start(node, *plane.command_of(pod, node, tmp_path / node))
        check_jobs_and_taints(plane, tokens, tmp_path / "node1/class/infiniband/mlx5_1/ports/1")
        command, variables = plane.command_of(*pods_of(plane, "sweeper"))
        processes.start("sweeper", command, fabric.env | variables, cwd=fabric.directory)
        wait_for(lambda: health(tokens)["coverage"]["switch_ports"], "a sweep")

        helm(plane, "uninstall", "netmon")
    kinds = "deploy,ds,svc,cm,secret,sa,pvc,clusterrole,clusterrolebinding,servicemonitor,prometheusrule"
    kinds += ",validatingadmissionpolicy,validatingadmissionpolicybinding"
    left = plane.output("kubectl", "-n", "netmon", "get", kinds, "-l", "app.kubernetes.io/name=netmon", "-o", "name")
    assert left.split() == ["persistentvolumeclaim/netmon-collector"]
    assert "Traceback" not in served.log.read_text()


def check_the_monitoring(plane):
    [rules] = plane.get("/apis/monitoring.coreos.com/v1/prometheusrules")["items"]
    shipped = [yaml.safe_load((ROOT / f"dashboards/prometheus/{n}.yml").read_text()) for n in ("recording", "alerts")]
    assert rules["spec"]["groups"] == [group for file in shipped for group in file["groups"]]
    [monitor] = plane.get("/apis/monitoring.coreos.com/v1/servicemonitors")["items"]
    service = plane.get("/api/v1/namespaces/netmon/services/netmon-collector")
    assert monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert monitor["spec"]["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"]
    maps = plane.get("/api/v1/configmaps", labelSelector="grafana_dashboard=1")["items"]
    boards = {path.name: path.read_text() for path in (ROOT / "dashboards/grafana/dashboards").iterdir()}
    assert {name: text for own in maps for name, text in own["data"].items()} == boards


def check_that_it_may_change_only_its_own_taint(plane):
    token = plane.token_of("netmon", "netmon-collector")

    def answer(change):
        return plane.patch("/api/v1/nodes/cpu0?dryRun=All", change, token)

    wait_for(lambda: "only its own taint" in answer({"spec": {"taints": []}}).text, "the policy")
    for change in (
        {"spec": {"unschedulable": True}},
        *({"metadata": {k: {"a": "b"}}} for k in ("labels", "annotations")),
    ):
        assert "netmon may" in answer(change).text
    assert answer({"spec": {"taints": [NOT_READY, OURS]}}).is_success


def health(tokens, **query):
    headers = {"Authorization": f"Bearer {tokens['NETMON_READER_TOKEN']}"}
    url = f"{tokens['NETMON_COLLECTOR']}/health/fabric"
    return httpx.get(url, params=query, headers=headers, trust_env=False, verify=False, timeout=60).json()


def check_jobs_and_taints(plane, tokens, port):
    def node():
        return plane.get("/api/v1/nodes/node1")

    def job_nodes():
        return health(tokens, job="ml/train")["coverage"]["nodes"]

    job = {"parallelism": 2, "completions": 2, "template": {"spec": GPUS | {"restartPolicy": "Never"}}}
    plane.create("/apis/batch/v1/namespaces/ml/jobs", "train", spec=job)
    names = [pod["metadata"]["name"] for pod in plane.pods("ml", "job-name=train", 2)]
    for name, own in zip(names, NODES, strict=True):
        plane.create(f"/api/v1/namespaces/ml/pods/{name}/binding", name, target={"name": own})
    wait_for(lambda: job_nodes() == 2, "the job", pause_seconds=0.2)

    write(port, {"rate": "200 Gb/sec (2X NDR)"})
    wait_for(lambda: node()["spec"]["taints"] == [NOT_READY, OURS], "the taint", pause_seconds=0.2)
    assert node()["metadata"]["annotations"]["netmon/fault"].startswith("mlx5_1/1 runs at 200")
    [finding] = run_json(NETMON, "status", "--job", "ml/train", env=tokens)["findings"]
    assert (finding["kind"], finding["jobs"]) == ("link_degraded", ["ml/train"])
    write(port, {"rate": "400 Gb/sec (4X NDR)"})
    assert "mlx5_1/1" in run(NETMON, "history", "--job", "ml/train", env=tokens).stdout
    assert "ml/train" in run_json(NETMON, "why", "train", env=tokens)["next_step"]
    wait_for(lambda: node()["spec"]["taints"] == [NOT_READY], "the taint to go", pause_seconds=0.2)
    assert "annotations" not in node()["metadata"]

    for name in names:
        plane.patch(f"/api/v1/namespaces/ml/pods/{name}/status", {"status": {"phase": "Succeeded"}}).raise_for_status()
    wait_for(lambda: job_nodes() == 0, "the job to end", pause_seconds=0.2)
    assert run_json(NETMON, "why", "ml/train", env=tokens)["state"] == "ended"


def test_the_manifests_make_pods_and_the_agent_leaves_for_a_driver_upgrade(plane):
    plane.http.delete("/apis/node.k8s.io/v1/runtimeclasses/nvidia")  # The init container has never needed one.
    plane.output("kubectl", "-n", "ml", "apply", "-f", FILES / "init-container.yaml")
    [name] = [job["metadata"]["name"] for job in yaml.safe_load_all((FILES / "init-container.yaml").read_text())]
    assert plane.pods("ml", f"job-name={name}", 1)[0]["spec"]["initContainers"]
    plane.create("/apis/node.k8s.io/v1/runtimeclasses", "nvidia", handler="nvidia")
    plane.output("kubectl", "apply", "-f", FILES / "agent-daemonset.yaml")
    name = plane.pods("netmon", "app.kubernetes.io/name=netmon-agent", 2)[0]["metadata"]["name"]
    pod = plane.get(path := f"/api/v1/namespaces/netmon/pods/{name}")
    [term] = pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"][
        "nodeSelectorTerms"
    ]
    plane.create(f"{path}/binding", name, target={"name": (node := term["matchFields"][0]["values"][0])})
    label = f"label node {node} nvidia.com/gpu.deploy.client"
    plane.output("kubectl", *f"{label}=paused-for-driver-upgrade".split())
    wait_for(lambda: "deletionTimestamp" in plane.get(path)["metadata"], "the agent to be told to go")
    plane.output("kubectl", *f"{label}-".split())
    plane.output("kubectl", "-n", "netmon", "patch", "ds", "netmon-agent", "--patch-file", FILES / "trace-patch.yaml")
    plane.output("kubectl", "delete", "-f", FILES / "agent-daemonset.yaml")


def test_the_chart_takes_every_option_and_refuses_a_bad_one(plane, tmp_path):
    plane.output("helm", "package", FILES / "chart", "-d", tmp_path)
    trial = ["template", "7", tmp_path / f"netmon-{__version__}.tgz"]
    values = {
        "image": {"tag": "1.0", "pullSecrets": ["registry"]},
        "tokens": {"existingSecret": "ours", "protectReading": False},
        "collector": {"storage": {"className": "fast"}, "extraEnv": [{"name": "A", "value": "b: #c"}]},
        "agent": {"tracing": True, "privileged": True, "nodeSelector": {"nvidia.com/gpu.present": None, "a": "b"}},
        "sweeper": {
            "enabled": True,
            "fabrics": [{"name": "a", "device": "mlx5_0"}, {"name": "b", "ufm": ["http://u"]}],
        },
        "taint": {"enabled": True, "dryRun": True},
        "prometheusRule": {"enabled": False},
    }
    (tmp_path / "values.yaml").write_text(json.dumps(values))
    (tmp_path / "all.yaml").write_text(text := helm(plane, *trial, "-f", tmp_path / "values.yaml"))
    plane.output("kubectl", "apply", "--dry-run=server", "--validate=strict", "-f", tmp_path / "all.yaml")
    made = {own["kind"]: own for own in yaml.safe_load_all(text) if own}
    assert made["DaemonSet"]["spec"]["template"]["spec"]["nodeSelector"] == {"a": "b"}
    assert ("Secret" in made, made["ClusterRole"]["rules"][1]["verbs"]) == (False, ["list"])
    for setting, message in (
        ("taint.maxRatio=10", "maxRatio"),
        ("sweeper.enable=true", "enable"),
        ("taint.enabled=true,jobs.enabled=false", "needs jobs.enabled"),
    ):
        done = run("helm", *trial, "--set", setting, env=plane.env)
        assert (done.returncode, message in done.stderr) == (1, True)


def test_nodes_come_in_pages_and_one_that_has_changed_is_not_overwritten(plane, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", plane.env["KUBECONFIG"])
    monkeypatch.setattr(api, "_PAGE_ITEMS", 2)
    nodes = (server := api.Api()).nodes()
    assert [node.metadata.name for node in nodes] == ["cpu0", *NODES]
    plane.patch("/api/v1/nodes/cpu0", {"metadata": {"labels": {"changed": "true"}}})
    with pytest.raises(api.ApiError, match="cannot change the taints of cpu0") as conflict:
        server.set_taints(nodes[0], [], {})
    assert conflict.value.status_code == 409
