"""Simulates the Flight Recorder dumps of a job whose ranks wait for each other. Each host has a clock of its own."""

import json
from collections import defaultdict


class Job:
    def __init__(self, size):
        self.size, self.now = size, [0.0] * size
        self.entries, self.groups, self._numbers = defaultdict(list), {"0": list(range(size))}, defaultdict(int)

    def compute(self, seconds, ranks=None):
        for rank in range(self.size) if ranks is None else ranks:
            self.now[rank] += seconds

    def collective(self, name, group="0", seconds=0.005, floats=1024, received=None, absent=()):
        """It never finishes if some ranks are `absent`. `received` has the floats that some ranks get instead."""
        self._numbers[group] += 1
        ranks = [rank for rank in self.groups[group] if rank not in absent]
        end = None if absent else max(self.now[rank] for rank in ranks) + seconds
        for rank in ranks:
            sizes = {"input_sizes": [[floats]], "output_sizes": [[(received or {}).get(rank, floats)]]}
            self._record(rank, group, name, end, **sizes)

    def transfer(self, sender, receiver, is_sent=True):
        end = max(self.now[sender], self.now[receiver]) + 0.001 if is_sent else None
        if is_sent:
            self._record(sender, "0", f"send {sender}->{receiver}", self.now[sender] + 0.001, is_p2p=True)
        self._record(receiver, "0", f"recv {receiver}<-{sender}", end, is_p2p=True)

    def _record(self, rank, group, name, end, **fields):
        entry = {
            "process_group": [group, "default_pg" if group == "0" else "undefined"],
            "collective_seq_id": self._numbers[group],
            "profiling_name": f"nccl:{name}",
            "time_created_ns": int((self.now[rank] + 1000 * (rank % 7)) * 1e9),
            "input_dtypes": ["Float"],
            "state": "completed" if end else "started",
            "retired": bool(end),
        }
        if end:
            entry["duration_ms"], self.now[rank] = (end - self.now[rank]) * 1e3, end
        self.entries[rank].append(entry | fields)

    def write(self, folder):
        configs = defaultdict(dict)
        for name, ranks in self.groups.items():
            config = {"name": name, "ranks": str(ranks)}
            for rank in ranks:
                configs[rank][name] = config
        for rank in range(self.size):
            dump = {"version": "2.10", "pg_config": configs[rank], "entries": self.entries[rank]}
            (folder / f"fr_{rank}.json").write_text(json.dumps(dump))
        return folder


def grid(size, width, steps, late=(), hot=()):
    """Each step has an all-reduce in each row of ranks, then one in each column, and then an all-to-all in each row."""
    job = Job(size)
    rows = {f"row{n}": list(range(n, n + width)) for n in range(0, size, width)}
    columns = {f"column{n}": list(range(n, size, width)) for n in range(width)}
    job.groups |= rows | columns
    for _ in range(steps):
        job.compute(0.2)
        job.compute(0.1, late)
        for group in (*rows, *columns):
            job.collective("all_reduce", group)
        for group in rows:
            job.collective("all_to_all", group, received=dict.fromkeys(hot, 4096))
    return job
