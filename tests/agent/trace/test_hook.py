"""`netmon-agent trace` and its hook, in a job whose PyTorch is a stand-in. tests/lab/test_trace.py has the real one."""

import json
import os
import shlex
import signal
import sys
from pathlib import Path
from unittest import mock

import pytest

from netmon_agent.trace import launch
from netmon_agent.trace.hook import netmon_rank
from tests.agent.shipped import AGENTS, executable
from tests.lab.processes import run
from tests.needs import AGENT

TORCH = {
    "__init__.py": """
import socket, types
from . import version
class _WorkerServer(socket.socket):
    def __init__(self, path):
        super().__init__(socket.AF_UNIX)
        self.bind(path)
class cuda:
    class CUDAGraph:
        def capture_begin(self, pool=None, capture_error_mode="global"):
            print(pool, capture_error_mode)
_C = types.SimpleNamespace(_distributed_c10d=types.SimpleNamespace(_WorkerServer=_WorkerServer))
""",
    "version.py": '__version__, cuda, hip = "2.6.0+cu124", "12.4", None',
    "distributed/__init__.py": "from .distributed_c10d import *",
    "distributed/distributed_c10d.py": """
import types
_world = types.SimpleNamespace(default_pg=None, pg_names={}, pg_group_ranks={}, pg_backend_config={})
_default_pg_init_method = "env://"
get_rank, get_world_size, get_backend_config = lambda: 1, lambda: 8, lambda: "cuda:nccl"
is_initialized = lambda: bool(_world.pg_names)
def _add(ranks):
    _world.pg_names[group := object()] = str(len(_world.pg_names))
    _world.pg_group_ranks[group] = {rank: index for index, rank in enumerate(ranks)}
    _world.pg_backend_config[group] = "cuda:nccl"
    return group
def init_process_group():
    _world.default_pg = _add(range(8))
def new_group(ranks):
    return _add(ranks)
def destroy_process_group():
    _world.pg_names.clear()
""",
}
START = "import os, sys, torch, torch.distributed as dist\n"


@pytest.fixture
def job(tmp_path, monkeypatch):
    """Runs some code with tracing on. Returns how it ended, and the records that it left."""
    for name, text in TORCH.items():
        (path := tmp_path / "packages/torch" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "packages"))
    monkeypatch.setenv("NETMON_TRACE_DIR", str(tmp_path / "traces"))

    def run_job(code, **env):
        env = launch.trace_variables(launch.HOOK_FOLDER, "moe") | env
        done = run(sys.executable, "-c", START + code, env=env, cwd=tmp_path, seconds=60)
        return done, [json.loads(path.read_text()) for path in tmp_path.glob("traces/*/record.json")]

    return run_job


def test_a_killed_rank_leaves_a_private_entry_that_says_who_it_was(job, tmp_path):
    code = "dist.init_process_group(); dist.new_group([5, 1]); dist.new_group(range(5000))\n"
    code += "print(os.environ['TORCH_NCCL_ENABLE_TIMING'], os.environ['TORCH_NCCL_TRACE_BUFFER_SIZE'], flush=True)\n"
    done, (record,) = job(code + "os.kill(os.getpid(), 9)")
    assert (done.stdout, done.stderr) == ("1 2000\n", "")
    assert (record["job"], record["rank"], record["world_size"], record["since_ns"]) == ("moe", 1, 8, 0)
    assert {name: group["ranks"] for name, group in record["groups"].items()} == {"0": [], "1": [5, 1], "2": []}
    (entry,) = (tmp_path / "traces").iterdir()
    assert [path.stat().st_mode & 0o7777 for path in (entry.parent, entry)] == [0o1777, 0o700]
    assert (entry / "socket").is_socket()


IN_A_CHILD = """import multiprocessing
def main():
    dist.init_process_group()
    {}
(child := multiprocessing.get_context("fork").Process(target=main)).start(); child.join()
"""
ENDINGS = {
    "returns": ("dist.init_process_group()", 0),
    "raises": ("dist.init_process_group(); 1 / 0", 1),
    "raises and tidies up": ("dist.init_process_group()\ntry: 1 / 0\nfinally: dist.destroy_process_group()", 1),
    "is killed afterwards": ("dist.init_process_group(); dist.destroy_process_group(); os.kill(os.getpid(), 9)", 0),
    "is killed after a child's exit": ("dist.init_process_group(); os.fork() or sys.exit(); os.wait(); os._exit(1)", 1),
    "is a forked rank that returns": (IN_A_CHILD.format("pass"), 0),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_only_a_rank_that_fails_leaves_its_record(job, ending):
    code, records = ENDINGS[ending]
    done, left = job(code)
    assert (len(left), "netmon" in done.stderr) == (records, False)


def test_a_second_init_keeps_the_entry_and_hides_the_old_calls(job):
    _, (record,) = job("dist.init_process_group(); dist.destroy_process_group(); dist.init_process_group(); 1 / 0")
    assert record["since_ns"] > 0


@pytest.mark.parametrize(
    ("code", "env"),
    [
        ("", {"NETMON_TRACE_DIR": "/dev/null/traces"}),
        ("del torch._C._distributed_c10d._WorkerServer", {}),
        ("", {"TORCH_NCCL_BLOCKING_WAIT": "1"}),
    ],
)
def test_a_job_that_cannot_be_traced_runs_and_is_told(job, tmp_path, code, env):
    done, _ = job(
        f"{code}\ndist.init_process_group(); dist.new_group([1]); print('trained', flush=True); os._exit(0)", **env
    )
    assert (done.returncode, done.stdout, list(tmp_path.glob("traces/*"))) == (0, "trained\n", [])
    assert done.stderr.startswith("netmon: this rank is not traced: ") and done.stderr.count("\n") == 1


def test_a_graph_is_captured_in_a_mode_that_a_dump_cannot_spoil(job):
    code = "dist.init_process_group(); begin = torch.cuda.CUDAGraph().capture_begin\n"
    done, _ = job(code + "begin(); begin(7, capture_error_mode='global'); begin(capture_error_mode='relaxed')")
    assert done.stdout == "None thread_local\n7 thread_local\nNone relaxed\n"


def test_two_copies_of_the_hook_trace_once_and_another_sitecustomize_still_runs(job, tmp_path, monkeypatch):
    launch.install_hook(tmp_path / "copy")
    (tmp_path / "packages/sitecustomize.py").write_text("import sys; print('torch' in sys.modules); OWNER = 'site'")
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}/copy:{tmp_path}/packages")
    done, records = job("import sitecustomize; print(sitecustomize.OWNER); dist.init_process_group(); 1 / 0")
    assert (done.stdout, len(records)) == ("False\nsite\n", 1)


def test_dead_entries_do_not_pile_up_without_an_agent(job, tmp_path):
    for number in range(300):
        (entry := tmp_path / f"traces/rank-{number:016x}").mkdir(0o700, parents=True)
        (entry / "lock").touch()
        (entry / "record.json").write_text("{}")
    with (entry / "lock").open("w") as lock:
        os.lockf(lock.fileno(), os.F_LOCK, 0)
        job("dist.init_process_group()")
    assert list(entry.parent.iterdir()) == [entry]


def test_the_id_is_the_schedulers_or_comes_from_where_the_ranks_meet():
    def job_id(init_method="env://", **variables):
        with mock.patch.dict(os.environ, variables, clear=True):
            return netmon_rank.job_id(init_method)

    assert job_id(NETMON_TRACE_JOB="moe", SLURM_JOB_ID="7") == "moe"
    assert job_id(SLURM_JOB_ID="7", TORCHELASTIC_RUN_ID="run") == "7"
    assert job_id(TORCHELASTIC_RUN_ID="run") == "run"
    assert job_id(TORCHELASTIC_RUN_ID="none", MASTER_PORT="1") == job_id(MASTER_PORT="1") != job_id(MASTER_PORT="2")
    assert job_id("tcp://a:1?rank=0") == job_id("tcp://a:1?rank=1") != job_id("tcp://b:1")


def test_the_command_takes_the_place_of_trace(tmp_path):
    script = tmp_path / "script"  # It has no #! line.
    script.write_text('echo $PPID "$NETMON_TRACE_JOB" "$PYTHONPATH" "$1"; kill -PIPE $$')
    script.chmod(0o755)
    done = run(AGENT, "trace", "--job", "moe", script, "--job", env={"PYTHONPATH": "/own"})
    assert done.stdout.split() == [str(os.getpid()), "moe", f"{launch.HOOK_FOLDER}:/own", "--job"]
    assert done.returncode == -signal.SIGPIPE


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [([], 2, "command"), (["--job", "", "true"], 2, "--job"), (["no-such-program"], 127, "no-such-program")],
)
def test_bad_usage(arguments, status, words):
    done = run(AGENT, "trace", *arguments)
    assert (done.returncode, done.stderr.count("\n"), words in done.stderr) == (status, 1, True)


def test_the_variables_and_the_task_prolog_name_an_installed_hook(tmp_path):
    done = run(AGENT, "trace", "--install", tmp_path / "a hook", "--variables", env={"PYTHONPATH": ""})
    variables = dict(shlex.split(line)[1].split("=") for line in done.stdout.splitlines())
    assert variables == {"PYTHONPATH": f"{tmp_path}/a hook", "NETMON_TRACE_DIR": os.environ["NETMON_TRACE_DIR"]}
    assert {path.name for path in Path(variables["PYTHONPATH"]).iterdir()} == {"sitecustomize.py", "netmon_rank.py"}
    launch.install_hook(tmp_path / "hook")
    text = (AGENTS / "slurm/task-prolog.sh").read_text()
    prolog = executable(tmp_path / "prolog", text.replace("/opt/netmon", str(tmp_path)))
    assert run("env", "-i", prolog).stdout == f"export PYTHONPATH={tmp_path}/hook\n"
    assert run("env", "-i", "PYTHONPATH=/own", prolog).stdout == f"export PYTHONPATH={tmp_path}/hook:/own\n"
    assert run("env", "-i", "NETMON_TRACE=0", prolog).stdout == ""


def test_install_spares_another_sitecustomize(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("mine")
    with pytest.raises(launch.InputError, match="another"):
        launch.install_hook(tmp_path)
    assert (tmp_path / "sitecustomize.py").read_text() == "mine"
