"""Roll calls, against a mock of NCCL's RAS on a port of its own."""

import contextlib
import json
import os
import socket
import socketserver
import subprocess
import threading

import pytest

from netmon.base.errors import InputError
from netmon.model.report import Rank, Report, RollCall
from netmon_agent.trace import ras
from tests.agent.fake_collector import collector
from tests.agent.fake_sysfs import eventually
from tests.lab.processes import Processes
from tests.needs import sample

ELSEWHERE = "198.51.100.7"  # It appears only in the text of answers.
HANGS = object()


@contextlib.contextmanager
def mock_ras(*answers, text=None, has_json=True):
    """Each connection gets the next answer, and all after the last get that one."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            answer, is_json = answers[min(server.calls, len(answers) - 1)], False
            server.calls += 1
            with contextlib.suppress(OSError):
                for line in self.rfile:
                    if answer is HANGS:
                        continue
                    if line == b"VERBOSE STATUS\n":
                        return self.wfile.write((answer if is_json else text).encode())
                    is_json = has_json and line == b"SET FORMAT json\n"
                    other = b"OK\n" if is_json else b"ERROR: Unknown command\n"
                    self.wfile.write(b"SERVER PROTOCOL 2\n" if line == b"CLIENT PROTOCOL 2\n" else other)
            return None

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.calls = 0
        threading.Thread(target=server.serve_forever, args=(0.005,)).start()
        try:
            yield server
        finally:
            server.shutdown()


def answer_of(*processes, missing=0):
    ranks = [{"rank": rank, "host": host, "pid": pid} for rank, (host, pid) in enumerate(processes)]
    present = len(ranks) - missing
    communicator = {"size": len(ranks), "ranks": ranks[:present], "missing_ranks": ranks[present:]}
    return json.dumps({"communicators": [communicator]})


def report_of(*jobs, **pids):
    ranks = [Rank(job=job, rank=0, world_size=2, pid=pid) for job, pid in pids.items()]
    return Report(schema=1, node="n1", boot_id="b", time=0, jobs=[*jobs, *pids], ranks=ranks)


@pytest.fixture(autouse=True)
def _patience(monkeypatch):
    monkeypatch.setattr(ras, "GREETING_SECONDS", 20)


@pytest.mark.parametrize("has_json", [True, False])
def test_a_real_answer_in_either_format_names_the_stopped_rank(has_json):
    answer, text = (sample(f"traces/stop/ras.{kind}").read_text() for kind in ("json", "txt"))
    with mock_ras(answer, text=text, has_json=has_json) as server:
        (roll_call,) = ras.call_the_roll(server.server_address, report_of())
    assert (roll_call.size, roll_call.missing, roll_call.hosts[2], server.calls) == (4, {2}, "10.78.0.3", 1)


def test_an_answer_that_is_too_large_is_asked_for_again_as_text(monkeypatch):
    monkeypatch.setattr(ras, "_MAX_JSON_BYTES", 100)
    with mock_ras(" " * 200, text=sample("traces/stop/ras.txt").read_text()) as server:
        assert [own.missing for own in ras.call_the_roll(server.server_address, report_of())] == [{2}]


def test_a_call_that_a_stopped_rank_takes_is_made_again(monkeypatch):
    monkeypatch.setattr(ras, "GREETING_SECONDS", 0.2)
    with mock_ras(HANGS, answer_of((ELSEWHERE, 5))) as server:
        assert [own.size for own in ras.call_the_roll(server.server_address, report_of())] == [1]


def test_each_job_on_the_node_gets_its_own_answer():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env=os.environ | {"SLURM_JOB_ID": "77"}) as untraced:
        traced = answer_of(("127.0.0.1", 5), (ELSEWHERE, untraced.pid))
        with mock_ras(traced, traced, answer_of((ELSEWHERE, 5), ("127.0.0.1", untraced.pid), missing=1)) as server:
            answers = ras.call_the_roll(server.server_address, report_of("77", moe=5))
    assert ([(own.job, own.missing) for own in answers], server.calls) == ([("moe", set()), ("77", {1})], 3)


def test_a_large_job_keeps_only_the_hosts_of_missing_ranks():
    with mock_ras(answer_of(*((ELSEWHERE, pid) for pid in range(2000)), missing=1)) as server:
        answers = ras.call_the_roll(server.server_address, report_of(moe=5))
    assert answers == [RollCall(size=2000, missing={1999}, hosts={1999: ELSEWHERE})]


@pytest.mark.parametrize(
    "answer",
    ["", "[" * 10_000, answer_of(("", 1)), answer_of((ELSEWHERE, 1)).replace('"rank": 0', f'"rank": {2**70}')],
    ids=["empty", "too deep", "no host", "no such rank"],
)
@pytest.mark.parametrize("has_json", [True, False])
def test_a_bad_answer_is_dropped_after_a_few_tries(answer, has_json):
    with mock_ras(answer, text="(total)" + "\n" * 100_000 + answer, has_json=has_json) as server:
        assert (ras.call_the_roll(server.server_address, report_of()), server.calls) == ([], 4)


def test_no_listener_is_no_error():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert ras.call_the_roll(closed.getsockname(), report_of()) == []


def test_the_address_is_read_as_nccl_reads_it(monkeypatch):
    for text, address in {"[::1]:5": ("::1", 5), "gpu-1.lan:6": ("gpu-1.lan", 6), "": ("localhost", 28028)}.items():
        monkeypatch.setenv("NCCL_RAS_ADDR", text)
        assert ras.ras_address() == address
    monkeypatch.setenv("NCCL_RAS_ADDR", "localhost:99999")
    with pytest.raises(InputError, match="HOST:PORT"):
        ras.ras_address()


def test_the_agent_asks_once_when_the_collector_wants_it(tmp_path):
    def answer(_reports):
        return 200, {"wants_roll_call": len(head.attempts) == 2}

    with mock_ras(answer_of((ELSEWHERE, 5))) as server, collector(answer) as head, Processes(tmp_path) as processes:
        env = {"NCCL_RAS_ENABLE": "1", "NCCL_RAS_ADDR": f"127.0.0.1:{server.server_address[1]}"}
        processes.agent("n1", head.url, "--interval", "0.1", "--sysfs-root", tmp_path, env=env)
        eventually(lambda: any(report.roll_calls for report in head.taken[:-1]), seconds=60)
    assert [own for report in head.taken for own in report.roll_calls] == [RollCall(size=1, hosts={0: ELSEWHERE})]
    assert not head.taken[1].roll_calls
