from netmon_agent.sources.slurm_jobs import SlurmJobs
from tests.agent.fake_sysfs import read_once, write


def test_jobs_come_from_step_sockets_and_both_kinds_of_cgroup(tmp_path):
    spool = {"slurm": {"spool_dir": f"{tmp_path}/spool/%n"}}
    assert read_once(tmp_path, **spool).jobs == []
    names = ("n1_12.0", "n1_12.4294967291", "gpu_1_7.3.1", "cred_state", "cred_state.old", "job00099/slurm_script")
    write(tmp_path / "spool/n1", dict.fromkeys(names, ""))
    cgroups = (
        "system.slice/slurmstepd.scope/job_100",
        "system.slice/slurmstepd.scope/system",
        "system.slice/n1_slurmstepd.scope/job_101",
        "system.slice/n2_slurmstepd.scope/job_102",
        "freezer/slurm/uid_5/job_8",
    )
    write(tmp_path / "fs/cgroup", {f"{name}/cgroup.procs": "" for name in cgroups})
    assert read_once(tmp_path, **spool).jobs == ["7", "8", "12", "100", "101"]


def test_a_cgroup_named_by_sluid_gets_its_number_from_slurmstepd(tmp_path):
    scope = tmp_path / "fs/cgroup/system.slice/slurmstepd.scope"
    jobs = SlurmJobs(tmp_path, str(tmp_path / "spool"), "n1", tmp_path / "proc")
    write(scope, {"s5K1KKYAYG5D00/step_extern/slurm/cgroup.procs": "40\n41", "system/cgroup.procs": 9})
    write(tmp_path / "proc", {"40/cmdline": b"sleep\x00100000000\0", "41/cmdline": b"/usr/sbin/slurmstepd\0"})
    assert jobs.read() == []
    write(tmp_path / "proc", {"41/cmdline": b"slurmstepd: [4711.extern stepmgr]\0\0"})
    assert jobs.read() == ["4711"]
    (scope / "s5K1KKYAYG5D00").rename(tmp_path / "ended")
    assert jobs.read() == []
