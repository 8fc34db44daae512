"""A real slurmctld and three slurmd in a network namespace of their own, with the hooks that netmon ships."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.agent import shipped
from tests.agent.check.bench import Tree
from tests.lab.namespaces import need_namespaces
from tests.lab.processes import Processes, run, wait_for
from tests.needs import need_programs

NODES = ("n1", "n2", "n3")
_CONF = """\
ClusterName=lab
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={lab}/munge.sock,cred_expire=5
SchedulerParameters=nohold_on_prolog_fail,sched_interval=1,batch_sched_delay=0
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={lab}/state
SlurmdSpoolDir={lab}/%n/spool
SlurmctldPidFile={lab}/ctld.pid
SlurmdPidFile={lab}/%n/pid
ProctrackType=proctrack/linuxproc
MpiDefault=none
Prolog={lab}/prolog.sh
Epilog={lab}/epilog.sh
HealthCheckProgram={lab}/maybe-health-check.sh
HealthCheckInterval=2
NodeName=n[1-3] NodeHostname=localhost NodeAddr=127.0.0.1 Port=[17001-17003]
PartitionName=p Nodes=ALL Default=YES
"""


class Slurm:
    def __init__(self, topology=None):
        self._topology = topology  # This is the text of a topology.conf for the tree plugin.

    def __enter__(self):
        need_namespaces()
        need_programs("slurmctld", "slurmd", "sbatch", "munged", "nsenter")
        with contextlib.ExitStack() as stack:
            # Not pytest's folder: a socket's path has to be short.
            self.folder = lab = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="netmon-")))
            lab.chmod(0o755)
            namespace = f"netmon-{os.getpid()}-slurm"
            subprocess.run(["ip", "netns", "add", namespace], check=True)
            stack.callback(subprocess.run, ["ip", "netns", "delete", namespace])
            self.inside = ["nsenter", f"--net=/run/netns/{namespace}"]  # ip netns exec would hide the cgroups
            self.env = {"SLURM_CONF": str(lab / "slurm.conf")}
            self.do("ip", "link", "set", "lo", "up")
            self.do("ip", "addr", "add", "127.0.0.2/8", "dev", "lo")  # or getaddrinfo finds no address
            self.processes = stack.enter_context(Processes(lab))
            self._install()
            self._start()
            stack.callback(self.cancel_jobs)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _install(self):
        lab = self.folder
        (lab / "state").mkdir()
        (lab / "slurm.conf").write_text(
            _CONF.format(lab=lab) + ("TopologyPlugin=topology/tree\n" if self._topology else "")
        )
        (lab / "topology.conf").write_text(self._topology or "")
        (lab / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # v2 would ask systemd for a scope
        options = f"--config {lab}/$SLURMD_NODENAME/agent.toml --sysfs-root {lab}/$SLURMD_NODENAME/sys"
        for name in ("prolog.sh", "epilog.sh", "health-check.sh"):
            shipped.install(f"slurm/{name}", lab, OPTIONS=options)
        # Only on the nodes that a test asks for, or it would find each fault before the Prolog did.
        gate = f"#!/bin/sh\n[ -e {lab}/$SLURMD_NODENAME/watched ] && exec {lab}/health-check.sh\nexit 0\n"
        shipped.executable(lab / "maybe-health-check.sh", gate)
        self.trees = {}
        for node in NODES:
            (lab / node / "spool").mkdir(parents=True)
            self.trees[node] = Tree(lab / node / "sys")
            self.configure(node)

    def _start(self):
        lab, start = self.folder, self.processes.start
        self.do("mungekey", "-c", "-k", lab / "munge.key")
        files = [f"--{name}-file={lab}/munge.{name}" for name in ("key", "pid", "seed")]
        start("munged", [*self.inside, "munged", "-F", "-f", f"--socket={lab}/munge.sock", *files])
        wait_for((lab / "munge.sock").exists, "munged")
        start("slurmctld", [*self.inside, "slurmctld", "-D"], self.env)
        for node in NODES:
            start(node, [*self.inside, "slurmd", "-D", "-N", node], self.env)
        wait_for(lambda: run(*self.inside, "sinfo", "-ho", "%T", env=self.env).stdout == "idle\n", "the nodes")

    def configure(self, node, slurm="", collector=""):
        home = self.folder / node
        (home / "hook.env").write_text(f"SLURM_CONF={self.env['SLURM_CONF']}\nNETMON_COLLECTOR={collector}\n")
        (home / "agent.toml").write_text(
            f'[check]\nexpect_ports = 8\nstate_dir = "{home}/state"\n[check.thresholds]\nstate_seconds = 0.1\n'
            f'[slurm]\nresume_seconds = 1.5\nspool_dir = "{home}/spool"\n{slurm}\n'
        )

    def reset(self):
        self.cancel_jobs()
        for node in NODES:
            (self.folder / node / "watched").unlink(missing_ok=True)
            shutil.rmtree(self.folder / node / "state", ignore_errors=True)
            self.configure(node)
            if self.state(node)[0] != "idle":
                self.do("scontrol", "update", f"NodeName={node}", "State=UNDRAIN")
        (self.folder / "syslog").write_text("")

    def cancel_jobs(self):
        self.do("scancel", "--partition=p")
        wait_for(lambda: not self.do("squeue", "-h"), "the jobs to end")

    def do(self, *command, **env):
        done = run(*self.inside, *command, env=self.env | env, seconds=120, cwd=self.folder)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def watch(self, node):
        (self.folder / node / "watched").touch()

    def start_hook(self, name, node):
        """As slurmd would, but at once."""
        return self.processes.start(name, [*self.inside, "env", "-i", f"SLURMD_NODENAME={node}", self.folder / name])

    def state(self, node):
        state, reason = self.do("sinfo", "-hN", "-n", node, "-o", "%T|%E").strip().split("|")
        return state.rstrip("*"), reason  # Slurm doubts a node that is back, until its next ping

    def submit(self, script, *options):
        return self.do("sbatch", "--parsable", *options, "--wrap", script).strip()

    def output(self, job):
        path = self.folder / f"slurm-{job}.out"

        def printed():
            text = path.read_text().strip() if path.exists() else ""
            return "Error running slurm prolog" not in text and text  # the job's next start writes the file anew

        return wait_for(printed, f"job {job}")

    @property
    def syslog(self):
        return (self.folder / "syslog").read_text()
