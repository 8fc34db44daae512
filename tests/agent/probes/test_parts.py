import contextlib
import gzip

import pytest

from netmon.base.errors import InputError, ProbeError
from netmon.formats.nccl_transport import transports
from netmon.model.probe import Plan, Shape
from netmon.model.report import Gpu
from netmon_agent.probes import guards
from netmon_agent.probes.bench import Bench
from netmon_agent.probes.launchers import read_launch
from netmon_agent.probes.session import RankFailure, worker_environment
from netmon_agent.probes.settings import ProbeSettings
from tests.needs import sample


def bench(wrong=()):
    """Two nodes of two ranks, where rank 3 takes 2 ms and the others 1."""

    def measure(task):
        splits = {"send_bytes": [10**6] * 4, "receive_bytes": [10**6] * 4, "wrong_sources": list(wrong)}
        rest = {"passes": 3, "cpu_wait_ratio": 0.0, "ports": [], "transports": ["P2P", "NET/IB"]}
        return [[{"seconds": [2e-3 if rank == 3 else 1e-3] * 3, **splits, **rest}] for rank in task["ranks"]]

    members = [{"node": "same", "node_index": rank // 2, "backend": "nccl"} for rank in range(4)]
    return Bench(members, Shape(size_bytes=4 * 10**6), measure)


@pytest.mark.parametrize(
    ("phase", "bus", "wire"), [("alltoall", 1.5, 1.0), ("allreduce", 3.0, 1.5), ("combine", 2.0, 1.0)]
)
def test_rates_follow_the_tools_formulas_and_the_slowest_rank(phase, bus, wire):
    [run] = bench().collective(["same-0", "same-1"], [phase])
    assert (run.reported_gbytes_per_s, run.wire_gbytes_per_s) == pytest.approx((bus, wire))
    assert (run.slowest_rank, run.slowest_host, run.rank_spread_ratio) == (3, "same-1", 0.5)


def test_wrong_data_fails_the_probe():
    with pytest.raises(RankFailure, match="wrong data from rank 2"):
        bench(wrong=[2]).collective(["same-0", "same-1"], ["alltoall"])


def test_the_transport_is_read_from_real_logs():
    assert transports(sample("nccl-debug/socket-fallback-2ranks.log").read_text()) == {"NET/Socket"}
    rdma = gzip.decompress(sample("nccl-debug/ib-sharp-2node.log.gz").read_bytes()).decode()
    assert {"P2P", "NET/IBext/GDRDMA"} <= transports(rdma)


def test_a_busy_or_unreadable_gpu_is_not_probed():
    gpus = [Gpu(index=0, uuid="GPU-a", busy=False), Gpu(index=1, uuid="GPU-b", busy=True), Gpu(index=2, uuid="GPU-c")]
    guards.refuse_busy_gpus(["a"], gpus, "")
    for uuid, cause in (("b", "GPU 1 has a job"), ("c", "cannot tell"), ("d", "cannot tell")):
        with pytest.raises(ProbeError, match=cause):
            guards.refuse_busy_gpus([uuid], gpus, "")


def test_a_node_with_someone_elses_job_is_not_probed():
    guards.refuse_other_jobs("7", ["7"], True, "")
    for own, jobs in (("7", ["7", "8"]), (None, [])):
        with pytest.raises(ProbeError):
            guards.refuse_other_jobs(own, jobs, True, "")


def test_ranks_of_one_probe_share_a_node_and_two_probes_do_not(tmp_path):
    node = str(tmp_path)
    with contextlib.ExitStack() as held:
        for _ in range(2):
            held.enter_context(guards.one_probe_at_a_time(node, "a"))
        with pytest.raises(ProbeError, match="another probe"):
            held.enter_context(guards.one_probe_at_a_time(node, "b"))
    with guards.one_probe_at_a_time(node, "b"):
        pass


def test_a_worker_is_not_given_the_agents_token(monkeypatch):
    monkeypatch.setenv("NETMON_TOKEN", "secret")
    assert "secret" not in worker_environment(ProbeSettings(), Plan(), "eth0", one_node=False).values()


def test_srun_places_a_rank():
    names = ("STEP_NUM_TASKS", "PROCID", "LOCALID", "NODEID")
    environ = {f"SLURM_{name}": value for name, value in zip(names, "4311", strict=True)}
    launch = read_launch(environ | {"SLURM_STEP_NODELIST": "n[1-2]"})
    assert (launch.rank, launch.master, launch.rank_nodes) == (3, "n1", ("n1", "n1", "n2", "n2"))


@pytest.mark.parametrize("change", [{"RANK": "x"}, {"RANK": "2"}, {"MASTER_ADDR": ""}, {"MASTER_PORT": "99999"}])
def test_a_broken_launch_is_explained(change):
    with pytest.raises(InputError):
        read_launch({"RANK": "0", "WORLD_SIZE": "2", "MASTER_ADDR": "h", "MASTER_PORT": "1"} | change)
