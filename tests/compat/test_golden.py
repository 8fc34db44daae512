"""Today's netmon keeps all that the first release showed from outside."""

import pytest

from tests.compat.commands import call
from tests.compat.facts import INPUTS
from tests.compat.make_golden import OBSERVERS, OF_THE_TOUR
from tests.compat.tour import Tour, make_sysfs
from tests.lab.processes import Processes


@pytest.fixture(scope="module")
def tour(tmp_path_factory):
    return Tour(tmp_path_factory.mktemp("tour")).take()


def assert_kept(facts, name):
    problems = facts.missing(name)
    assert not problems, "\n".join([f"golden/{name}.txt no longer holds:", *problems])


@pytest.mark.parametrize("name", OF_THE_TOUR)
@pytest.mark.lab
def test_a_running_site_keeps(tour, name):
    assert_kept(getattr(tour, name), name)


@pytest.mark.parametrize("name", [pytest.param(n, marks=[pytest.mark.lab] * (n == "ranks")) for n in OBSERVERS])
def test_the_release_keeps(tmp_path, name):
    assert_kept(OBSERVERS[name](tmp_path), name)


def test_the_collector_takes_every_released_setting(tmp_path):
    with Processes(tmp_path) as processes:
        assert call("netmon history --collector", processes.collector("--config", INPUTS / "collector.toml").url).stdout


def test_the_agent_takes_every_released_setting(tmp_path):
    make_sysfs(tmp_path)
    done = call("netmon-agent snapshot --format report --sysfs-root . --config", INPUTS / "agent.toml", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert '"gpu01"' in done.stdout


@pytest.mark.parametrize(
    ("line", "variable"),
    [
        ("netmon serve --port 0 --data-dir data", "NETMON_CONFIG"),
        ("netmon-agent snapshot --sysfs-root .", "NETMON_AGENT_CONFIG"),
    ],
)
def test_an_unknown_setting_is_refused(tmp_path, line, variable):
    """Otherwise a renamed key would pass the two tests above."""
    (tmp_path / "bad.toml").write_text("no_such_key = 1\n")
    done = call(line, env={variable: "bad.toml"}, cwd=tmp_path, seconds=60)
    assert (done.returncode, "no_such_key" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("line", "variable"),
    [
        ("netmon serve --port 0", "NETMON_DATA_DIR"),
        ("netmon serve --port 0 --data-dir data", "NETMON_TLS_CERT"),
        ("netmon serve --port 0 --data-dir data --tls-cert a-file", "NETMON_TLS_KEY"),
    ],
)
def test_a_variable_that_names_a_path_is_read(tmp_path, line, variable):
    (tmp_path / "a-file").touch()
    env = {variable: "a-file/unusable", "XDG_STATE_HOME": str(tmp_path)}
    done = call(line, env=env, cwd=tmp_path, seconds=60)
    assert (done.returncode, "a-file/unusable" in done.stderr) == (2, True), done.stderr


def test_clients_read_the_variables_of_their_roles_and_of_the_ca(tmp_path):
    tokens = {"NETMON_READER_TOKEN": "reader-0123456789", "NETMON_OPERATOR_TOKEN": "operator-0123456789"}
    with Processes(tmp_path) as processes:
        url = processes.collector(env=tokens).url
        assert call("netmon history --collector", url).returncode == 2
        assert call("netmon history --collector", url, env=tokens).returncode == 0
        assert call("netmon silence --end x --collector", url, env=tokens).stderr.count("404") == 1
        done = call("netmon history --collector", url.replace("http", "https"), env={"NETMON_CA_FILE": "no-such-ca"})
        assert "no-such-ca" in done.stderr
