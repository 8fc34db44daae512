import json
import os
import pty
import signal
import subprocess
import sys
from itertools import count
from types import SimpleNamespace

import msgspec
import pytest

from netmon.model.logs import Rate, Section
from netmon.model.report import Report
from netmon_agent.jobs.observer import Observer
from netmon_agent.jobs.output import launched_nodes
from tests.agent.fake_sysfs import add_device
from tests.fleet import START, Node
from tests.lab.processes import Processes, run, run_json, wait_for
from tests.logs import deepep_log, explained, kinds, wire
from tests.needs import AGENT, NETMON, ROOT

# Stands in for a job and for the adapter under it: 4 GB sent, and as long spent waiting.
JOB = """
import os, pathlib, sys, time
from tests.agent.fake_sysfs import write
counters = pathlib.Path(sys.argv[1], "counters")
for step in range(1, 6):
    write(counters, {"port_xmit_data": step * 2 * 10**8, "port_xmit_wait": step * 10**8})
    time.sleep(0.15)
write(counters, {"symbol_error": 3})
print(os.environ["RESULT"])
"""


@pytest.fixture
def watch(tmp_path):
    (tmp_path / "empty").mkdir()
    return [AGENT, "watch", "--sysfs-root", str(tmp_path / "empty")]


def test_input_output_descriptors_and_status_pass_through(watch):
    reading, writing = os.pipe()
    script = f"cat; printf '\\377\\r\\0'; echo problem >&2; echo extra >/dev/fd/{writing}; exit 7"
    done = subprocess.run([*watch, "sh", "-c", script], input=b"in", capture_output=True, pass_fds=[writing])
    assert (done.returncode, done.stdout, os.read(reading, 99)) == (7, b"in\xff\r\0", b"extra\n")
    assert done.stderr.startswith(b"problem\n")
    assert b"ended with status 7" in done.stderr
    os.close(reading), os.close(writing)


def test_a_command_that_cannot_start(watch, tmp_path):
    assert run(*watch, "--record", tmp_path / "runs", "--", tmp_path / "absent").returncode == 127
    assert not list((tmp_path / "runs").iterdir())
    done = run(*watch, "--record", "/dev/null/x", "--", "touch", tmp_path / "ran")
    assert (done.returncode, "--record" in done.stderr, (tmp_path / "ran").exists()) == (2, True, False)


@pytest.mark.parametrize(("trap", "status"), [("trap 'exit 5' TERM", 5), (":", -signal.SIGTERM)])
def test_signals_pass_both_ways(watch, tmp_path, trap, status):
    with Processes(tmp_path) as processes:
        process = processes.start("watch", [*watch, "--", "sh", "-c", f"{trap}; echo up; while :; do sleep .1; done"])
        wait_for(process.out.read_text, "the command")
        process.terminate()
        assert process.wait(30) == status
        assert "UNDETERMINED" in process.log.read_text()


def test_on_a_terminal_the_command_has_one_and_gets_ctrl_c_once(watch):
    script = (
        "import signal, sys, time; seen = []; signal.signal(2, lambda *_: seen.append(1))\n"
        "print('tty', sys.stdout.isatty())\nwhile not seen: time.sleep(0.01)\ntime.sleep(0.4); sys.exit(10 + len(seen))"
    )
    ours, theirs = pty.openpty()
    command = ["setsid", "--ctty", "--wait", *watch, "--", sys.executable, "-c", script]
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=subprocess.DEVNULL) as process:
        said = b""
        while b"\n" not in said:
            said += os.read(ours, 99)
        os.write(ours, b"\x03")
        assert (said.strip(), process.wait(30)) == (b"tty True", 11)
    os.close(ours), os.close(theirs)


def test_a_closed_pipe_ends_the_command(watch):
    with subprocess.Popen([*watch, "yes"], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        process.stdout.read(10)
        process.stdout.close()
        assert process.wait(30) == -signal.SIGPIPE


def test_a_process_left_behind_does_not_hold_it(watch):
    done = run(*watch, "sh", "-c", "sleep 60 & echo $!", seconds=30)
    os.kill(int(done.stdout), signal.SIGKILL)
    assert done.returncode == 0


def test_recordings_of_two_nodes_are_explained_and_replayed_together(tmp_path):
    env = {"NCCL_IB_HCA": "mlx5", "NCCL_API_KEY": "hunter2", "HF_TOKEN": "hunter2", "WORLD_SIZE": "2"}
    env["RESULT"] = deepep_log(12)
    shared = tmp_path / "recorded"
    with Processes(tmp_path) as processes:
        started = []
        for node in ("gpu01", "gpu02"):
            port = add_device(tmp_path / node, "mlx5_0")
            for number in range(1, 8):
                add_device(tmp_path / node, f"mlx5_{number}")
            # Neither job begins until both are watched.
            meet = f"import os, time; open('{tmp_path}/{node}/up', 'w')\n"
            meet += f"while not all(os.path.exists(f'{tmp_path}/gpu0{{n}}/up') for n in (1, 2)): time.sleep(0.01)\n"
            job = [sys.executable, "-c", meet + JOB, port, "--token=hunter2"]
            options = ["--json", "--node", node, "--sysfs-root", tmp_path / node, "--record", shared]
            started.append(processes.start(node, [AGENT, "watch", *options, "--", *job], env, cwd=ROOT))
        assert [process.wait(60) for process in started] == [0, 0]
    own = json.loads(started[0].out.read_text())
    busy = own["ports"][0]
    assert (busy["tx_bytes"], busy["events"]) == (4 * 10**9, {"symbol_error": 3})
    assert busy["stall_ratio"] == pytest.approx(0.5, abs=0.1)
    assert busy["peak_tx_bytes_per_s"] > 0 == own["ports"][1]["peak_tx_bytes_per_s"]
    assert own["settings"] == {"NCCL_API_KEY": "(hidden)", "NCCL_IB_HCA": "mlx5", "NCCL_RAS_ENABLE": "0"}
    assert not any(b"hunter2" in path.read_bytes() for path in shared.rglob("*") if path.is_file())

    result = explained(shared)
    assert explained(shared / "gpu01", shared / "gpu02")["summary"] == result["summary"]
    assert (result["verdict"], wire(result, "dispatch_bf16")) == ("slow", [6])
    assert result["runs"][0]["hosts"] == ["gpu01", "gpu02"]
    assert "congestion" in kinds(result)
    assert [suspect["cause"] for suspect in result["suspects"][:2]] == [
        "Congestion between the nodes",
        "GPUs share an adapter",
    ]
    assert run_json(NETMON, "replay", shared)["coverage"]["nodes"] == 2


def test_world_size_counts_nodes_only_for_deepep():
    deepep = Section(rates=[Rate(tool="deepep", phase="combine", gbytes_per_s=1)])
    assert launched_nodes({"WORLD_SIZE": "4"}, deepep) == 4
    assert launched_nodes({"WORLD_SIZE": "32", "LOCAL_RANK": "0"}, deepep) is None
    assert launched_nodes({"WORLD_SIZE": "32", "SLURM_STEP_NUM_NODES": "4"}, Section()) == 4


def test_streams_that_share_a_file_keep_their_order(watch):
    command = [*watch, "sh", "-c", "for n in 1 2 3; do echo out$n; echo err$n >&2; done"]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.stdout.split()[:6] == ["out1", "err1", "out2", "err2", "out3", "err3"]


def test_a_script_with_no_first_line_runs_and_streams_may_be_closed(watch, tmp_path):
    script = tmp_path / "job"
    script.write_text('echo "$1"; exit 7\n')
    script.chmod(0o755)
    done = run("sh", "-c", '"$@" <&- 2>&-', "sh", *watch, script, "ran")
    assert (done.returncode, done.stdout) == (7, "ran\n")


def test_a_fault_that_has_faded_is_reported_as_it_was_at_its_worst():
    node, times = Node(), count(START, 5)
    sampler = SimpleNamespace(read=lambda everything: msgspec.convert(node.report(next(times)), Report))
    observer = Observer(sampler, lambda _: None)
    for errors in [2000] * 3 + [20] + [0] * 90:
        node.load[0] = {"events": {"symbol_error": errors}}
        observer.read()
    (finding,) = observer.findings()
    assert (finding.severity, finding.evidence["errors"]) == ("critical", {"symbol_error": 6020})
