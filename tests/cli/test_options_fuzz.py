"""Whatever is typed into an option, a variable or a settings file gives a value or an InputError."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from netmon.base import hostlists, settings, times, tokens
from netmon.base.errors import InputError
from netmon.cli import explain
from netmon.client import Client
from netmon.collector.settings import CollectorSettings
from netmon.model.logs import LAYOUT_KEYS
from netmon.terminal import probe_options
from netmon_agent.check.slurm.trust import read_environment
from netmon_agent.probes.launchers import read_launch
from netmon_agent.settings import AgentSettings
from tests.damage import damaged_file, damaged_text, quick

SECRET = "s" * 24


def launch(text):
    return read_launch(dict(word.partition("=")[::2] for word in text.split(" ")))


def client(url):
    with Client(url, "reader") as made:  # which connects to nothing
        return made.url


OPTIONS = {
    "hostlist": (lambda text: hostlists.compress(hostlists.expand(text)), "gpu[01-04,07]r[1-2],head"),
    "names": (lambda text: hostlists.brief(text.split(" ")), "gpu01 gpu02 rack1n3 head"),
    "size": (probe_options.parse_size, "64 MiB"),
    "counts": (lambda text: probe_options.parse_counts(text, "--steps"), "2,4, 8"),
    "layout": (lambda text: explain._parse_job(text, "--layout", LAYOUT_KEYS), "tp=2,overlap_grad_reduce=on"),
    "time": (lambda text: times.iso_text(times.parse_time(text, 1.8e9)), "2026-03-01T02:00:00.5+01:00"),
    "url": (client, "http://[::1]:8493/netmon"),
    "token": (lambda text: tokens.node_of(SECRET, text), tokens.node_token(SECRET, "gpu 01")),
    "torchrun": (launch, "RANK=1 WORLD_SIZE=2 LOCAL_RANK=0 MASTER_ADDR=a MASTER_PORT=9"),
    "srun": (
        launch,
        "SLURM_STEP_NUM_TASKS=4 SLURM_STEP_NODELIST=n[1-2] SLURM_PROCID=1 SLURM_LOCALID=1 SLURM_NODEID=0",
    ),
}
FILES = {
    "collector.toml": (
        lambda path: settings.load(CollectorSettings, path),
        "history_days = 30\nper_nvlink_metrics = true\n[thresholds]\nstall_ratio = 0.3\nflaps = 3\n",
    ),
    "agent.toml": (
        lambda path: settings.load(AgentSettings, path).node_name(),
        'node = "n1"\ndevices = ["mlx5_*"]\n[probe]\nmax_buffer_bytes = 9000\nenvironment = {A = "b"}\n',
    ),
    "hook.env": (read_environment, '# for the hook\nexport NETMON_TOKEN="t"\nA=b\n'),
}


@pytest.mark.parametrize("name", OPTIONS)
@quick
@given(data=st.data())
def test_an_option(name, data):
    parse, text = OPTIONS[name]
    assert parse(text)
    with contextlib.suppress(InputError):
        parse(data.draw(damaged_text(text)))


@pytest.mark.parametrize("name", FILES)
def test_a_settings_file(tmp_path, name):
    (parse, text), path = FILES[name], tmp_path / name
    path.write_text(text)
    path.chmod(0o600)
    assert parse(path)

    @quick
    @given(damaged_file(text))
    def check(data):
        path.write_bytes(data)
        with contextlib.suppress(InputError):
            parse(path)

    check()
