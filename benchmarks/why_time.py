"""Times `netmon why --traces` on the simulated dumps of 4,096 ranks, against only decoding their JSON."""

import json
import tempfile
import time
from pathlib import Path

from netmon.formats.traces.folder import read_traces
from netmon.rules.jobs.verdict import judge_traces
from tests.why.dumps import grid


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = grid(4096, 8, 27, late=[1234]).write(Path(name))
        started = time.process_time()
        for path in folder.iterdir():
            json.loads(path.read_bytes())
        decoded = time.process_time()
        result = judge_traces(read_traces(folder), 400)
        seconds = time.process_time() - decoded
    print(f"4096 simulated ranks of 81 calls: {result.cause} {result.ranks}, where the late rank is 1234")
    print(f"{seconds:.2f} CPU seconds, {seconds / (decoded - started):.1f} times what json.loads takes")


if __name__ == "__main__":
    main()
