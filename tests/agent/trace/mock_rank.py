"""Stands in for a traced rank: a process that holds its lock, and a server that answers as it is told to."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import threading

_HOLD_THE_LOCK = (
    "import fcntl, sys; fcntl.lockf(f := open(sys.argv[1], 'w'), fcntl.LOCK_EX); print(flush=True); input()"
)
STATUS, NCCL, GLOO = "dump_nccl_trace_json?includecollectives=false", "dump_nccl_trace_json", "fr_trace_json"
STACK = """\
Thread 0x2 (most recent call first):
  File "/job/logger.py", line 3 in flush

Thread 0x1 (most recent call first):
  File "/usr/lib/python3.12/selectors.py", line 415 in select
  File "/venv/lib/python3.12/site-packages/torch/utils/data/dataloader.py", line 1251 in _try_get_data
  File "/job/train.py", line 42 in next_batch
  File "/job/train.py", line 90 in <module>
"""


def call(number, backend="nccl", group="0", **fields):
    plain = {"process_group": [group, "undefined"], "collective_seq_id": number, "time_created_ns": number}
    return plain | {"profiling_name": f"{backend}:all_reduce", "retired": True} | fields


def http(body, status=200):
    return b"HTTP/1.1 %d OK\r\nContent-Length: %d\r\n\r\n%b" % (status, len(body), body)


class MockRank:
    """`answers` has raw bytes by handler, or None for one that never answers. `asked` lists the requests."""

    def __init__(self, folder, rank=0, **record):
        self.path = folder / f"rank-{os.urandom(8).hex()}"
        self.path.mkdir(parents=True)
        command = [sys.executable, "-SIc", _HOLD_THE_LOCK, self.path / "lock"]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.process.stdout.readline()
        self.answers, self.asked, self._open = {"dump_traceback": http(STACK.encode())}, [], []
        self.record([call(1)])
        self._listener = socket.socket(socket.AF_UNIX)
        folder_fd = os.open(self.path, os.O_RDONLY)
        self._listener.bind(f"/proc/self/fd/{folder_fd}/socket")
        os.close(folder_fd)
        self._listener.listen()
        self._thread = threading.Thread(target=self._serve)
        self._thread.start()
        plain = {"job": "moe", "rank": rank, "world_size": 4, "groups": {"0": {"nccl": True}}}
        (self.path / "record.json").write_text(json.dumps(plain | record))

    def record(self, calls, handler=NCCL):
        self.answers[handler] = http(json.dumps({"entries": calls}).encode())
        if handler == NCCL:
            self.answers[STATUS] = http(json.dumps({"pg_status": {"0": calls[-1]["collective_seq_id"]}}).encode())

    def _serve(self):
        with contextlib.suppress(OSError):
            while connection := self._listener.accept()[0]:
                self._open.append(connection)  # It stays open, as when a forked worker has inherited it.
                with contextlib.suppress(OSError, IndexError):
                    self.asked.append(handler := connection.recv(4096).split()[1].decode().removeprefix("/handler/"))
                    connection.sendall(self.answers.get(handler, http(b"not found", 404)) or b"")

    def hang_up(self):
        for connection in self._open.copy():
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def kill(self):
        if self.process.returncode is None:
            self.process.kill()
            self.process.communicate()

    def close(self):
        self.kill()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        for connection in (self._listener, *self._open):
            connection.close()
