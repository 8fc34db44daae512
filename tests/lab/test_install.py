"""As a user installs it: outside the checkout, without torch."""

import shutil
import sys
import zipfile

import httpx
import pytest

from tests.lab.processes import Processes, run, run_json, wait_for
from tests.needs import ROOT, need_programs


def must(*command, **options):
    done = run(*command, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository of the working tree as it stands."""
    need_programs("git")
    folder = tmp_path_factory.mktemp("source")
    for name in ("netmon", "agents", "docs", "dashboards"):
        shutil.copytree(ROOT / name, folder / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    for words in ("init -q", "add .", "-c user.name=test -c user.email=test@example.org commit -qm test"):
        must("git", *words.split(), cwd=folder)
    return folder


def test_a_wheel_and_a_git_url_both_give_working_commands(source, tmp_path):
    must(sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, source)
    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as packed:
        assert {name.split("/")[0] for name in packed.namelist() if ".dist-info" not in name} == {
            "netmon",
            "netmon_agent",
        }
    must(sys.executable, "-m", "venv", tmp_path / "env")
    pip, netmon, agent = (tmp_path / "env/bin" / name for name in ("pip", "netmon", "netmon-agent"))
    for number, target in enumerate((wheel, f"git+file://{source}")):
        must(pip, "uninstall", "-qy", "netmon-fabric")
        must(pip, "install", "-q", "--no-compile", target)
        (folder := tmp_path / str(number)).mkdir()
        with Processes(folder) as processes:
            url = processes.collector(program=netmon).url
            assert 'id="link_down"' in httpx.get(f"{url}/runbook", trust_env=False).text
            for name in ("i1", "i2", "i3"):
                processes.agent(name, url, program=agent)

            def seen(url=url):
                return run_json(netmon, "status", "--collector", url, cwd="/")["coverage"]["nodes"]

            wait_for(lambda: seen() == 3, "the agents")
            result = run_json(netmon, "scale-test", "--nodes", "i[1-3]", "--steps", "2,3", "--collector", url)
            assert (result["verdict"], "pip install torch" in result["summary"]) == ("undetermined", True)
        done = run(agent, "probe", "alltoall", "--node", "i0", cwd="/")
        assert (done.returncode, "pip install torch" in done.stderr) == (2, True)
