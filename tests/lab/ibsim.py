"""A real ibsim with a real OpenSM on it. The management plane is true to life; there is no data traffic.

with Lab(directory, fat_tree(leaves=4, spines=2, hosts_per_leaf=4)) as lab:
    lab.set_counters("leaf3", 5, {"PortCounters.PortXmitWait": 123456})
    lab.run(AGENT, "sweep", "--collector", url)
"""

import contextlib
import os
import re
import shutil
import subprocess
import time
import uuid
from pathlib import Path

from netmon.formats.topology import parse_topology
from netmon.topology.graph import End
from tests.lab.processes import wait_for
from tests.needs import need

PROGRAMS = ("ibsim", "opensm", "ibnetdiscover", "ibportstate")
PRELOAD = next(Path("/usr/lib").glob("*/umad2sim/libumad2sim.so"), None)
_PATH = os.environ.get("PATH", "") + ":/usr/sbin"


def is_installed():
    return PRELOAD is not None and all(shutil.which(name, path=_PATH) for name in PROGRAMS)


def need_ibsim():
    need(is_installed(), "ibsim, OpenSM and infiniband-diags (.ci/run lists the packages)")


def fat_tree(leaves=4, spines=2, hosts_per_leaf=4, spare_ports=0):
    """ibsim's net file. A leaf has node0, node1... on its first ports, then spine0, spine1..., then the spare ones."""
    ports = {f"leaf{n}": [] for n in range(leaves)} | {f"spine{n}": [] for n in range(spines)}

    def cable(a, b):
        near, far = ports[a], ports.setdefault(b, [])
        near.append(f'[{len(near) + 1}] "{b}"[{len(far) + 1}] # lid 0 4xHDR\n')
        far.append(f'[{len(far) + 1}] "{a}"[{len(near)}] # lid 0 4xHDR\n')

    for leaf in range(leaves):
        for host in range(hosts_per_leaf):
            cable(f"leaf{leaf}", f"node{leaf * hosts_per_leaf + host}")
        for spine in range(spines):
            cable(f"leaf{leaf}", f"spine{spine}")

    def heading(name):
        if name.startswith("node"):
            return f'Hca 1 "{name}" # "{name} mlx5_0"\n'
        return f'Switch {len(ports[name]) + spare_ports} "{name}"\n'

    return "\n".join(heading(name) + "".join(lines) for name, lines in ports.items())


class Lab:
    """Programs run as if on node0. `topology` is the fabric as it was at the start."""

    def __init__(self, directory, net, sim_options=(), engine="ftree"):
        self.directory, self._net, self._sim_options, self._engine = Path(directory), net, sim_options, engine
        self._stack = contextlib.ExitStack()
        self._base_env = {**os.environ, "PATH": _PATH, "IBSIM_SOCKNAME": f"netmon{uuid.uuid4().hex[:8]}"}
        self.env = {**self._base_env, "LD_PRELOAD": str(PRELOAD), "SIM_HOST": "node0"}

    def __enter__(self):
        with contextlib.ExitStack() as self._stack:
            self.directory.mkdir(parents=True, exist_ok=True)
            (self.directory / "fabric.net").write_text(self._net)
            self._sim = self._start("sim.log", self._base_env, "ibsim", *self._sim_options, "-s", "fabric.net")
            self._sync()
            self.master = self.start_opensm("osm", "node0", self._engine, priority=10)
            wait_for(self._subnet_ups, "OpenSM to bring the subnet up")
            self.topology = parse_topology(self.output("ibnetdiscover"))
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def run(self, *command, timeout=60):
        """Each client leaves a fake sysfs in its working directory, which is why that is the lab's."""
        return subprocess.run(
            list(map(str, command)), env=self.env, cwd=self.directory, capture_output=True, text=True, timeout=timeout
        )

    def output(self, *command):
        done = self.run(*command)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def start(self, log_name, *command):
        """A client that keeps running, until the lab closes at the latest."""
        return self._start(log_name, self.env, *command)

    def start_opensm(self, name, host, engine, priority, more_settings=""):
        """One with a lower priority becomes a standby, and takes over within about two seconds."""
        state = self.directory / f"{name}.state"
        state.mkdir()
        # By default OpenSM widens a narrowed link again.
        settings = f"force_link_width 0\nsm_priority {priority}\nsminfo_polling_timeout 1000\npolling_retry_number 2\n"
        (self.directory / f"{name}.conf").write_text(settings + more_settings)
        env = self.env | {"SIM_HOST": host, "OSM_TMP_DIR": str(state), "OSM_CACHE_DIR": str(state)}
        log = self.directory / f"{name}.log"
        return self._start(f"{name}.out", env, "opensm", "-R", engine, "-f", log, "-d2", "-F", f"{name}.conf")

    def switch(self, name):
        return next(switch for switch in self.topology.switches.values() if switch.name == name)

    def end(self, name, port):
        return End(self.switch(name).guid, port)

    def command(self, *lines):
        """Lines for ibsim's console. They have taken effect when this returns."""
        self._sim.stdin.write("".join(f"{line}\n" for line in lines).encode())
        self._sync()

    def set_counters(self, name, port, values):
        """Names such as PortCounters.SymbolErrorCounter and PortCountersExtended.PortXmitData."""
        self.command(*(f'PerformanceSet "{name}"[{port}] {counter}={value}' for counter, value in values.items()))

    def narrow(self, name, port):
        """Takes a link down to one lane. If OpenSM is in a sweep just then, it puts the old width back."""
        lid = self.switch(name).lid

        def stays_narrow():
            self.output("ibportstate", lid, port, "width", "1")
            time.sleep(0.5)
            return re.search(r"LinkWidthActive:\.+1X", self.output("smpquery", "portinfo", lid, port))

        wait_for(stays_narrow, "the link to stay narrow")

    def unlink(self, name, port=None):
        """Without a port it pulls all of a switch's cables at once, which is how a dead switch looks."""
        self._reroute_after(f'Unlink "{name}"' + (f"[{port}]" if port else ""))

    def relink(self, name, port=None):
        self._reroute_after(f'ReLink "{name}"' + (f"[{port}]" if port else ""))

    def _reroute_after(self, line):
        before = self._subnet_ups()
        self.command(line)
        wait_for(lambda: self._subnet_ups() > before, "OpenSM to reroute")

    def _subnet_ups(self):
        return self._log("osm.log").count("SUBNET UP")

    def _log(self, name):
        path = self.directory / name
        return path.read_text(errors="replace") if path.exists() else ""

    def _sync(self):
        """The console answers in order, so its complaint about an unknown word shows that it has caught up."""
        word = f"zz{uuid.uuid4().hex[:8]}"
        self._sim.stdin.write(f"{word}\n".encode())
        wait_for(lambda: word in self._log("sim.log"), "ibsim's console")

    def _start(self, log_name, env, *command):
        with (self.directory / log_name).open("wb") as log:
            process = subprocess.Popen(
                list(map(str, command)),
                env=env,
                cwd=self.directory,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                bufsize=0,
            )
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process
