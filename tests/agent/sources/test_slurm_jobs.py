from tests.agent.fake_sysfs import read_once, write


def test_jobs_come_from_step_sockets_and_both_kinds_of_cgroup(tmp_path):
    spool = {"slurm": {"spool_dir": f"{tmp_path}/spool/%n"}}
    assert read_once(tmp_path, **spool).jobs == []
    names = ("n1_12.0", "n1_12.4294967291", "gpu_1_7.3.1", "cred_state", "cred_state.old", "job00099/slurm_script")
    write(tmp_path / "spool/n1", dict.fromkeys(names, ""))
    cgroups = (
        "system.slice/slurmstepd.scope/job_100",
        "system.slice/slurmstepd.scope/system",
        "freezer/slurm/uid_5/job_8",
    )
    write(tmp_path / "fs/cgroup", {f"{name}/cgroup.procs": "" for name in cgroups})
    assert read_once(tmp_path, **spool).jobs == ["7", "8", "12", "100"]
