"""A real agent reads an unchanged PyTorch job under torchrun."""

import contextlib
import signal
from pathlib import Path

import psutil

from netmon.model.traces import unpack_calls
from tests.agent.fake_collector import collector
from tests.lab.bare_python import bare_python
from tests.lab.processes import Processes, wait_for
from tests.needs import AGENT

JOB = Path(__file__).with_name("steered_job.py")


def test_a_job_is_followed_through_a_stall_a_stop_a_restart_and_its_end(tmp_path):
    follow_a_job(tmp_path, "gloo")


def follow_a_job(folder, backend):
    traces = folder / ("longer-than-the-path-of-a-socket-" * 4)
    env = {"NETMON_TRACE_DIR": str(traces), "OMP_NUM_THREADS": "1"}
    torchrun = [bare_python(folder / "venv"), "-m", "torch.distributed.run", "--nproc-per-node=3", "--max-restarts=1"]
    torchrun += ["--standalone", "--local-addr=127.0.0.1", "--monitor-interval=1"]
    with collector() as server, Processes(folder) as processes, contextlib.ExitStack() as stack:

        def ranks_when(what, condition):
            start = len(server.taken)

            def found():
                assert job.poll() in (None, 0), job.log.read_text()
                return next((report for report in server.taken[start:] if condition(report.ranks)), None)

            return wait_for(found, what, seconds=120).ranks

        def states(ranks):
            return [rank.state for rank in ranks]

        processes.agent("n1", server.url, "--interval", "0.2", "--sysfs-root", folder, env=env)
        command = [AGENT, "trace", "--job", "moe", "--", *torchrun, JOB, backend, folder]
        job = processes.start("job", command, env, cwd=folder)
        ranks = ranks_when("the ranks", lambda ranks: states(ranks) == ["running"] * 3)
        assert [(rank.job, rank.rank, rank.world_size) for rank in ranks] == [("moe", number, 3) for number in range(3)]
        assert {rank.pid for rank in ranks} == {child.pid for child in psutil.Process(job.pid).children()}
        stack.callback(signal_if_alive, last := psutil.Process(ranks[2].pid), signal.SIGCONT)
        assert {entry.stat().st_mode & 0o777 for entry in traces.iterdir()} == {0o700}

        wait_for((folder / "training").exists, "the first step", seconds=120)
        (folder / "stall").touch()
        ranks = ranks_when("the places", lambda ranks: len(ranks) == 3 and all(rank.place for rank in ranks))
        assert ranks[2].place.startswith(f"{JOB}:") and ranks[2].place.endswith("in wait_for_data")
        assert min(rank.still_seconds for rank in ranks) >= 5 and server.taken[-1].jobs == ["moe"]
        sent = {rank.rank: unpack_calls(rank.calls) for report in server.taken for rank in report.ranks if rank.calls}
        waits = [[call.process_group[0] for call in sent[rank].calls if not call.is_done] for rank in range(3)]
        assert waits == [["1", *["0"] * (backend == "nccl")], ["0"], []]  # NCCL lets the CPU run ahead.
        assert [sent[rank].members for rank in range(3)] == [{"1": (0, 2)}, {}, {"1": (0, 2)}]
        assert {call.operation for call in sent[0].calls} == {"all_reduce"}  # The broadcast was before the re-init.

        last.suspend()
        ranks_when("the stop", lambda ranks: states(ranks) == ["running", "running", "stopped"])
        (folder / "stall").unlink()
        last.kill()
        ranks_when("the kill", lambda ranks: states(ranks)[2:] == ["gone"])
        ranks = ranks_when("the restart", lambda ranks: states(ranks) == ["running"] * 3)
        assert last.pid not in {rank.pid for rank in ranks}

        (folder / "end").touch()
        assert job.wait(120) == 0, job.log.read_text()
        ranks_when("the end", lambda ranks: not ranks)
        assert len(list(traces.iterdir())) == 3  # These are the dead of the first attempt.
        assert "netmon:" not in job.log.read_text()


def signal_if_alive(process, number):
    with contextlib.suppress(psutil.NoSuchProcess):
        process.send_signal(number)
