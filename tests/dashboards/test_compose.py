"""What can be checked with no Docker engine."""

import json
import re
from pathlib import Path

import pytest
import yaml

from netmon import __version__
from tests.collector.served import Served
from tests.lab.processes import run
from tests.lab.prometheus import CONFIG
from tests.needs import BIN, ROOT, need_programs

SECRETS = {"NETMON_TOKEN": "a-token", "GRAFANA_PASSWORD": "a-password"}


def config(*profiles, env=SECRETS):
    need_programs("docker-compose")
    options = [f"--profile={name}" for name in profiles]
    return run("docker-compose", "--env-file=/dev/null", *options, "config", "--format=json", cwd=ROOT, env=env)


@pytest.fixture(scope="module")
def services():
    return json.loads(config("demo", "agent").stdout)["services"]


@pytest.mark.parametrize("profiles", [(), ("demo",), ("agent",), ("demo", "agent")])
@pytest.mark.lab
def test_compose_accepts_every_profile(profiles):
    done = config(*profiles)
    assert (done.returncode, done.stderr) == (0, "")
    assert set(json.loads(done.stdout)["services"]) == {"collector", "prometheus", "alertmanager", "grafana", *profiles}


@pytest.mark.parametrize("name", SECRETS)
@pytest.mark.lab
def test_a_missing_secret_is_asked_for(name):
    done = config(env={**SECRETS, name: ""})
    assert done.returncode != 0 and f"{name} is missing a value: set it in .env" in done.stderr


@pytest.mark.lab
def test_services_are_pinned_checked_not_root_and_on_loopback(services):
    for name, service in services.items():
        assert re.search(r":v?\d+\.\d+\.\d+$", service["image"]), name
        assert int(service["user"].partition(":")[0]) > 0, name
        assert {port["host_ip"] for port in service.get("ports", [])} <= {"127.0.0.1"}, name
        assert ("healthcheck" in service) == ("ports" in service), name
        for mount in service.get("volumes", []):
            assert mount["type"] == "volume" or (mount["read_only"] and Path(mount["source"]).exists()), name


@pytest.mark.lab
def test_the_commands_are_ones_that_netmon_takes(services):
    for name in ("collector", "demo", "agent"):
        program, *arguments = services[name]["command"]
        assert services[name]["image"] == f"netmon:{__version__}"
        assert run(BIN / program, *arguments, "--help").returncode == 0  # an unknown option fails before --help


@pytest.mark.lab
def test_the_collectors_health_check_passes_only_while_it_serves(services, tmp_path):
    script = services["collector"]["healthcheck"]["test"][-1]
    with Served(tmp_path) as served:
        check = (BIN / "python", "-c", script.replace("8493", str(served.port)))
        assert run(*check).returncode == 0
    assert run(*check).returncode == 1


@pytest.mark.lab
def test_the_services_find_each_other_and_their_files(services):
    provisioning = ROOT / "dashboards" / "grafana" / "provisioning"
    [source] = yaml.safe_load((provisioning / "datasources/netmon.yml").read_text())["datasources"]
    [provider] = yaml.safe_load((provisioning / "dashboards/netmon.yml").read_text())["providers"]
    scraping = yaml.safe_load(CONFIG.read_text())
    real, demo = scraping["scrape_configs"]
    addresses = {f"{name}:{port['target']}" for name, one in services.items() for port in one.get("ports", [])}
    [by_dns] = demo["dns_sd_configs"]
    named = {source["url"].removeprefix("http://"), *real["static_configs"][0]["targets"]}
    named.update(scraping["alerting"]["alertmanagers"][0]["static_configs"][0]["targets"])
    for name, key, target in (
        ("collector", "CONSOLE", "collector"),
        ("demo", "CONSOLE", "demo"),
        ("demo", "GRAFANA", "grafana"),
    ):
        [port] = services[target]["ports"]
        assert services[name]["environment"][f"NETMON_{key}_URL"] == f"http://{port['host_ip']}:{port['published']}"
    assert {*named, f"{by_dns['names'][0].rstrip('.')}:{by_dns['port']}"} <= addresses
    assert not source.get("isDefault")  # Grafana does not start with two.
    assert source["jsonData"]["timeInterval"] == scraping["global"]["scrape_interval"]
    mounted = {mount["target"]: Path(mount["source"]) for mount in services["grafana"]["volumes"]}
    home = Path(services["grafana"]["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    assert str(home.parent) == provider["options"]["path"] and (mounted[str(home.parent)] / home.name).is_file()
