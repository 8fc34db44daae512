"""CPU time that the reader of errors adds to `netmon explain`, and the whole against another release's.

Run: python benchmarks/explain_errors.py [MEGABYTES [OTHER_NETMON]]
"""

import itertools
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from explain_big_log import STEP, write_log

WARNING = "gpu01:19639:20040 [7] net_ib.cc:93 NCCL WARN NET/IB : Got async event : client reregistration\n"
RANK = "#  Rank {:2} Group  0 Pid 7 on gpu{:02} device {:2} [0x1b] NVIDIA H100\n"
HEADER = "#  size  count  type  redop  root  time  algbw  busbw #wrong  time  algbw  busbw #wrong\n"
ROW = "  {0}  {1}  float  none  -1  {2:.1f}  98.13  92.00  0  {2:.1f}  98.13  92.00  N/A\n"
# This runs the command, and prints the CPU seconds of the reader of errors. Within one process, noise cancels out.
TIMED = """
import atexit, sys, time
from netmon.cli.main import app
from netmon.formats.logs.errors import Reader
seconds, read = [], Reader.raw_piece
def timed(*arguments):
    started = time.process_time()
    read(*arguments)
    seconds.append(time.process_time() - started)
Reader.raw_piece = timed
atexit.register(lambda: print(sum(seconds), file=sys.stderr))
app()
"""


def repeated(path, megabytes, block):
    with path.open("w") as file:
        for _ in range(megabytes * 10**6 // len(block)):
            file.write(block)


def write_warnings(path, megabytes):
    """The same job, with a harmless warning at every step."""
    write_log(path, 1)
    repeated(path, megabytes, path.read_text().replace("\n iteration ", f"\n{WARNING} iteration "))


def write_prose(path, megabytes):
    """A job that prints generated text, so that no two lines are alike. This is the worst case."""
    words = [word for word in Path(os.__file__).read_text().split() if word.isalpha()]
    rng = random.Random(0)
    lines = (" ".join(rng.choices(words, k=20)) + "\n" if n % 30 else STEP.format(n, 2000) for n in range(20_000))
    repeated(path, megabytes, "".join(lines))


def write_pairs(folder, _megabytes):
    """One small log of nccl-tests for each pair of 50 nodes."""
    folder.mkdir()
    rows = "".join(ROW.format(1 << n, 1 << n - 2, (1 << n) / 98130) for n in range(22, 34))
    for pair in itertools.combinations(range(50), 2):
        ranks = "".join(RANK.format(rank, pair[rank // 8], rank % 8) for rank in range(16))
        text = f"# Collective test starting: alltoall_perf\n{ranks}{HEADER}{rows}# Avg bus bandwidth    : 92\n"
        (folder / "{}-{}.log".format(*pair)).write_text(text)


def measured(program, path):
    """Returns CPU seconds, peak megabytes and what it wrote to standard error."""
    command = [*program, "explain", str(path), "--json", *(("--node-counts", "2") if path.is_file() else ())]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        said = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(said)
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, said


def main():
    megabytes = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    with tempfile.TemporaryDirectory() as folder:
        writers = {"training": write_log, "warnings": write_warnings, "prose": write_prose, "pairs": write_pairs}
        for name, write in writers.items():
            path = Path(folder) / ("pairs" if write is write_pairs else "train.log")
            write(path, megabytes)
            seconds, peak, said = measured([sys.executable, "-c", TIMED], path)
            line = f"{name}: {peak:.0f} MB, {seconds:.1f} s, errors add {float(said) / (seconds - float(said)):.0%}"
            if len(sys.argv) > 2:
                line += f", {seconds / measured(sys.argv[2:], path)[0]:.2f} times the other release"
            print(line, flush=True)


if __name__ == "__main__":
    main()
