"""How long the quick check takes from the start of its process, beside a Python that only starts.

python benchmarks/check_time.py SYSFS_ROOT
"""

import socket
import statistics
import subprocess
import sys
import tempfile
import time

ROUNDS = 15


def seconds(command):
    started = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def main(root):
    with (
        tempfile.TemporaryDirectory() as state,
        socket.create_server(("127.0.0.1", 0), backlog=ROUNDS) as silent,
        socket.socket() as refusing,
    ):
        refusing.bind(("127.0.0.1", 0))
        python = [sys.executable, "-I"]
        check = [*python, "-m", "netmon_agent", "check", "--sysfs-root", root, "--state-dir", state]
        asking = [*check, "--format", "slurm", "--collector"]
        cases = {
            "python -c pass": [*python, "-c", "pass"],
            "--format slurm": [*check, "--format", "slurm"],
            "--format table": check,
            "a collector that refuses": [*asking, f"127.0.0.1:{refusing.getsockname()[1]}"],
            "a collector that is silent": [*asking, f"127.0.0.1:{silent.getsockname()[1]}"],
        }
        rounds = [{name: seconds(command) for name, command in cases.items()} for _ in range(ROUNDS)]
    bare = statistics.median(times["python -c pass"] for times in rounds)
    for name in cases:
        taken = [times[name] for times in rounds]
        median = statistics.median(taken)
        print(f"{name:28} median {median:.2f} s, worst {max(taken):.2f} s, {median / bare:.0f} times Python's start")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
