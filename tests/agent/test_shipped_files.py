"""The files under agents/slurm, agents/systemd and agents/kubernetes."""

import json
import os
import shutil
import sys
import warnings

import pytest
import yaml

from netmon.base.errors import InputError
from netmon.base.settings import load
from netmon.collector.access import Access
from netmon_agent.check.slurm import trust
from netmon_agent.settings import AgentSettings
from netmon_agent.sources import umad
from tests.agent.check.bench import DOWN, WELL, Tree
from tests.agent.fake_sysfs import write
from tests.agent.shipped import AGENTS, executable, install
from tests.lab.processes import run
from tests.needs import BIN, need_programs

BROKEN_PYTHONS = {
    "missing": None,
    "crashes": "echo 'ModuleNotFoundError: netmon_agent' >&2; exit 1",
    "is killed": "kill -KILL $$",
}


@pytest.fixture
def broken(tmp_path, request):
    script = BROKEN_PYTHONS[request.param]
    return executable(tmp_path / "python", f"#!/bin/sh\n{script}\n") if script else tmp_path / "none"


@pytest.fixture
def bad_node(tmp_path):
    """The options that check a node with a port down."""
    Tree(tmp_path / "sys").set("mlx5_4", DOWN)
    (tmp_path / "agent.toml").write_text(f'[check]\nstate_dir = "{tmp_path}"\nthresholds.state_seconds = 0.01\n')
    return ["--sysfs-root", tmp_path / "sys", "--config", tmp_path / "agent.toml"]


def nhc(python, *options):
    script = f'die() {{ echo "died: $2"; }}; . {AGENTS}/slurm/netmon.nhc; check_netmon "$@"'
    return run("bash", "-c", script, "nhc", *options, env={"NETMON_PYTHON": str(python)})


def manifests(name):
    return list(yaml.safe_load_all((AGENTS / "kubernetes" / name).read_text()))


def init_container(*options):
    (container,) = manifests("init-container.yaml")[0]["spec"]["template"]["spec"]["initContainers"]
    return run(*container["command"], *container["args"], *options, env={"PATH": f"{BIN}:{os.environ['PATH']}"})


@pytest.mark.parametrize("broken", BROKEN_PYTHONS, indirect=True)
def test_a_broken_install_fails_no_node(tmp_path, broken):
    for name in ("prolog.sh", "epilog.sh", "health-check.sh"):
        assert run("env", "-i", install(f"slurm/{name}", tmp_path, PYTHON=broken)).returncode == 0
    assert run("env", "-i", install("kubernetes/npd-check.sh", tmp_path, PYTHON=broken)).returncode == 2
    assert (nhc(broken).returncode, nhc(broken).stdout) == (0, "")


def test_a_hang_or_a_typo_in_the_script_fails_no_node(tmp_path):
    hangs = executable(tmp_path / "python", "#!/bin/sh\nsleep 200\n")
    for name in ("prolog.sh", "epilog.sh"):
        script = install(f"slurm/{name}", tmp_path, PYTHON=hangs, LIMIT_SECONDS=0.1)
        assert run("env", "-i", script, seconds=60).returncode == 0
        script.write_text(script.read_text().replace('OPTIONS=""', 'OPTIONS="--deep'))
        for shell in ("sh", "bash"):
            done = run("env", "-i", "unfit=1", f"/bin/{shell}", script)
            assert (done.returncode, bool(done.stderr)) == (0, True)


def test_nhc_npd_and_the_init_container_fail_on_a_verdict_alone(tmp_path, bad_node):
    npd = install("kubernetes/npd-check.sh", tmp_path)
    bad_node += ["--state-dir", tmp_path]
    for done in (nhc(sys.executable, *bad_node), run("env", "-i", npd, *bad_node), init_container(*bad_node)):
        assert (done.returncode, "mlx5_4/1 is down" in done.stdout) == (1, True)
    assert init_container(*bad_node, "--typo").returncode == 0


def test_the_init_container_needs_no_counters_which_a_pod_may_lack(tmp_path, bad_node):
    for folder in list(tmp_path.glob("sys/class/infiniband/*/ports/1/*counters")):
        shutil.rmtree(folder)
    assert init_container(*bad_node, "--state-dir", tmp_path / "down").returncode == 1
    write(tmp_path / "sys/class/infiniband/mlx5_4/ports/1", WELL)
    assert init_container(*bad_node, "--state-dir", tmp_path / "well").returncode == 0


def test_the_prolog_lets_the_job_run_when_the_controller_does_not_answer(tmp_path, bad_node):
    script = install("slurm/prolog.sh", tmp_path, OPTIONS=" ".join(map(str, bad_node)))
    executable(tmp_path / "bin/sinfo", "#!/bin/sh\necho 'Unable to contact slurm controller' >&2; exit 1\n")
    done = run("env", "-i", "SLURMD_NODENAME=n1", script)
    assert (done.returncode, "Unable to contact" in done.stdout) == (0, True)
    (tmp_path / "agent.toml").chmod(0o666)
    done = run("env", "-i", "SLURMD_NODENAME=n1", script)
    assert (done.returncode, "writable by no one else" in done.stdout) == (0, True)


def test_the_hooks_environment_file(tmp_path):
    (path := tmp_path / "hook.env").write_bytes('# note\r\nexport A="b=c"\r\n\r\nD=\r\n'.encode("utf-8-sig"))
    assert trust.read_environment(path) == {"A": "b=c", "D": ""}
    path.write_text("A=1  # checked\nB='x # y' # z\nC=t#n\nD= # none\n")
    assert trust.read_environment(path) == {"A": "1", "B": "x # y", "C": "t#n", "D": ""}
    path.write_text("A=1\nSLURM_CONF /etc/slurm.conf\n")
    with pytest.raises(InputError, match="line 2"):
        trust.read_environment(path)
    tmp_path.chmod(0o777)
    with pytest.raises(InputError, match="must belong to root"):
        trust.read_environment(path)


@pytest.mark.lab
def test_systemd_accepts_the_units_and_netmon_their_commands(tmp_path):
    need_programs("systemd-analyze")
    units = sorted((AGENTS / "systemd").glob("*.service"))
    assert len(units) == 3
    for unit in units:
        text = unit.read_text().replace("/opt/netmon/bin", str(BIN))
        (tmp_path / unit.name).write_text(text)
        assert run(*text.partition("\nExecStart=")[2].partition("\n")[0].split(), "--help").returncode == 0
    done = run("systemd-analyze", "verify", *(tmp_path / unit.name for unit in units))
    assert (done.returncode, [line for line in done.stderr.splitlines() if "netmon-" in line]) == (0, [])


def test_each_role_gets_its_own_token_once(tmp_path):
    command = (AGENTS / "systemd/make-tokens.sh", "http://head:8493", tmp_path)
    assert run(*command).returncode == 0
    tokens = trust.read_environment(tmp_path / "collector.env")
    assert len(set(tokens.values())) == 3
    assert not Access(tokens).is_open
    for role in ("agent", "sweeper", "operator"):
        name = f"NETMON_{role.upper()}_TOKEN"
        path = tmp_path / f"{role}.env"
        assert trust.read_environment(path) == {"NETMON_COLLECTOR": "http://head:8493", name: tokens[name]}
        assert path.stat().st_mode & 0o077 == 0
    assert run(*command).returncode == 2
    assert trust.read_environment(tmp_path / "collector.env") == tokens


def test_the_manifests_fit_the_kubernetes_schema(tmp_path):
    settings, agents, job = *manifests("agent-daemonset.yaml"), *manifests("init-container.yaml")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of the validator's own dependencies
        import kubernetes_validate

        for manifest in (settings, agents, job, *manifests("traced-job.yaml")):
            kubernetes_validate.validate(manifest, "1.33", strict=True)
        agents["spec"]["template"]["spec"]["hostNetwerk"] = True
        with pytest.raises(kubernetes_validate.ValidationError):
            kubernetes_validate.validate(agents, "1.33", strict=True)
    (tmp_path / "agent.toml").write_text(settings["data"]["agent.toml"])
    assert not load(AgentSettings, tmp_path / "agent.toml").probe.enabled


def test_a_traced_pod_and_the_patched_agent_share_a_folder():
    (patch,), (job,) = manifests("trace-patch.yaml"), manifests("traced-job.yaml")
    pods = [manifest["spec"]["template"]["spec"] for manifest in (patch, job)]
    for pod in pods:
        (container,) = pod["containers"]
        variables = {variable["name"]: variable["value"] for variable in container["env"]}
        volumes = {volume["name"]: volume for volume in pod["volumes"]}
        mounts = {mount["mountPath"]: volumes[mount["name"]] for mount in container["volumeMounts"]}
        assert mounts[variables["NETMON_TRACE_DIR"]]["hostPath"]["path"] == "/run/netmon-trace"
    assert pods[1]["initContainers"][0]["command"] == ["netmon-agent", "trace", "--install", variables["PYTHONPATH"]]


def test_the_image_has_the_library_that_a_sweep_loads_and_the_kubernetes_client():
    build, final = (AGENTS.parent / "Dockerfile").read_text().split("\nFROM ")[1:]
    assert ("[kubernetes]" in build, umad.LIBRARY.replace(".so.", "") in final.split()) == (True, True)


def test_the_npd_rule_names_its_condition_and_keeps_within_the_timeout():
    plugin = json.loads((AGENTS / "kubernetes/npd-plugin.json").read_text())
    (rule,), (condition,) = plugin["rules"], plugin["conditions"]
    assert rule["condition"] == condition["type"]
    assert int(rule["timeout"][:-1]) <= int(plugin["pluginConfig"]["timeout"][:-1])
