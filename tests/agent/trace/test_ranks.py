"""The source of ranks, against mock ranks and on a clock that only the test moves."""

import json
import os
import shutil
import signal
import socket
import threading
import types

import pytest

from netmon.model.traces import SENT_CALLS, unpack_calls
from netmon_agent import sampler as sampler_module
from netmon_agent.sources import ranks as source
from netmon_agent.trace import poller, processes, recorder, streams, watcher
from tests.agent.fake_sysfs import as_received, eventually, sampler_of, status
from tests.agent.trace.mock_rank import GLOO, NCCL, STATUS, MockRank, call, http


class Node:
    def __init__(self, folder, sampler):
        self.folder, self.sampler, self.mocks, self.now = folder, sampler, [], 1000.0

    def add(self, rank=0, **record):
        self.mocks.append(MockRank(self.folder, rank, **record))
        return self.mocks[-1]

    def read(self, after_seconds=0):
        self.now += after_seconds
        return as_received(self.sampler.read())

    def rank(self, after_seconds=0):
        (rank,) = self.read(after_seconds).ranks
        return rank


@pytest.fixture
def node(tmp_path, monkeypatch):
    monkeypatch.setenv("NETMON_TRACE_DIR", str(tmp_path / "traces"))
    monkeypatch.setattr(sampler_module, "SOURCES", ["netmon_agent.sources.ranks:RankSource"])
    monkeypatch.setattr(watcher, "WAIT_SECONDS", 60)
    monkeypatch.setattr(recorder, "ANSWER_SECONDS", 60)
    monkeypatch.setattr(poller, "_NEAR_SECONDS", 0)  # Its timer goes by the real clock.
    with sampler_of(tmp_path, 100) as sampler:
        node = Node(tmp_path / "traces", sampler)
        clock = types.SimpleNamespace(time=lambda: node.now, monotonic=lambda: node.now)
        monkeypatch.setattr(sampler_module, "time", clock)
        monkeypatch.setattr(poller, "time", clock)
        yield node
    for mock in node.mocks:
        mock.close()


def finish_polls():
    for thread in threading.enumerate():
        if thread.name == "netmon-rank":
            thread.join()


def test_a_rank_is_reported_with_its_job_until_it_ends_cleanly(node):
    assert status(node.read(), "trace").state == "absent"
    mock = node.add(3, pid=1)  # That is its pid in its own container.
    report = node.read()
    (rank,) = report.ranks
    assert (rank.job, rank.rank, rank.world_size, rank.pid, rank.state) == ("moe", 3, 4, mock.process.pid, "running")
    assert (report.jobs, status(report, "trace").state) == (["moe"], "ok")
    shutil.rmtree(mock.path)
    mock.kill()
    report = node.read(1)
    assert (report.ranks, report.jobs) == ([], [])


@pytest.mark.parametrize(("world_size", "times"), [(4, [1000, 1012, 1020, 1032, 1040]), (640, [1000, 1020, 1040])])
def test_the_calls_of_a_rank_that_moves_are_sent_by_the_wall_clock(node, world_size, times):
    mock, sent_at = node.add(world_size=world_size), []
    for step in range(11):
        mock.record([call(step)])
        assert node.sampler.read(everything=True).ranks == []
        rank = node.rank()
        assert (rank.still_seconds, rank.place) == (0, "")
        sent_at += [node.now] if rank.calls else []
        node.now += 4
    assert (sent_at, mock.asked.count(NCCL), set(mock.asked)) == (times, len(times), {STATUS, NCCL})


def test_the_calls_are_taken_as_the_period_ends_and_not_at_the_next_reading(node, monkeypatch):
    mock = node.add()
    node.rank()
    mock.record([call(2)])
    monkeypatch.setattr(poller, "_NEAR_SECONDS", 1)
    early = node.rank(9.9).calls
    for timer in [thread for thread in threading.enumerate() if isinstance(thread, threading.Timer)]:
        timer.join()
    mock.record([call(3)])
    assert [own.collective_seq_id for own in unpack_calls(node.rank(4).calls or early).calls] == [2]


def test_a_rank_that_stands_still_sends_its_calls_and_its_place(node):
    mock = node.add(world_size=32_000)
    ranks = [node.rank(3 * bool(step)) for step in range(14)]
    assert [rank.still_seconds for rank in ranks if rank.calls] == [0, 6, 36]
    assert [rank.place for rank in ranks] == [""] * 2 + ["/job/train.py:42, in next_batch"] * 12
    assert mock.asked.count("dump_traceback") == 2
    mock.record([call(2)])
    assert (node.rank(3).place, node.rank(4).still_seconds, bool(node.rank(1).calls)) == ("", 4, True)


def test_a_rank_that_gave_no_stack_is_not_asked_again_until_it_has_moved(node):
    mock = node.add()
    mock.answers["dump_traceback"] = http(b"", 500)
    assert {(rank.state, rank.place) for rank in (node.rank(40) for _ in range(4))} == {("running", "")}
    assert mock.asked.count("dump_traceback") == 1
    mock.record([call(2)])
    assert [node.rank(40).still_seconds for _ in range(2)] == [0, 40]
    assert mock.asked.count("dump_traceback") == 2


def test_gloo_moves_by_its_calls_and_its_groups_come_from_the_record(node):
    groups = {name: {"gloo": True, "ranks": ranks} for name, ranks in {"0": [], "1": [2, 0], "2": [0, 1]}.items()}
    mock = node.add(groups=groups, since_ns=2)
    mock.record([call(1, "gloo"), call(2, "gloo"), call(3, "gloo", "1", retired=False)], GLOO)
    trace = unpack_calls(node.rank().calls)
    assert ([own.collective_seq_id for own in trace.calls], trace.members) == ([2, 3], {"1": (2, 0)})
    assert node.rank(2).still_seconds == 2
    mock.record([call(1, "gloo"), call(2, "gloo"), call(3, "gloo", "1")], GLOO)
    assert (node.rank(2).still_seconds, set(mock.asked)) == (0, {GLOO})


def test_the_calls_of_two_backends_are_merged_and_kept_apart(node):
    mock = node.add(groups={"0": {"nccl": True, "gloo": True, "ranks": [0, 1]}, "1": {"gloo": True}})
    mock.record([call(1), call(4)])
    mock.record([call(2, "gloo"), call(3, "gloo", "1")], GLOO)
    trace = unpack_calls(node.rank().calls)
    assert [own.process_group[0] for own in trace.calls] == ["0", "0/gloo", "1", "0"]
    assert trace.members == {"0": (0, 1), "0/gloo": (0, 1)}
    mock.record([call(5, "gloo")], GLOO)
    assert [node.rank(1).still_seconds for _ in range(2)] == [0, 1]


def test_a_long_dump_gives_its_latest_calls(node):
    node.add().record([call(number, thread_name="x" * 1000) for number in range(2500)])
    assert [own.collective_seq_id for own in unpack_calls(node.rank().calls).calls] == [*range(2500)][-SENT_CALLS:]


def test_a_stopped_rank_is_not_asked_and_a_dead_one_is_kept_for_two_minutes(node):
    mock = node.add()
    node.read()
    mock.process.send_signal(signal.SIGSTOP)
    eventually(lambda: processes.is_stopped(mock.process.pid))
    asked = len(mock.asked)
    rank = node.rank(7)
    assert (rank.state, rank.still_seconds) == ("stopped", 7)
    mock.kill()
    assert [(rank.state, rank.still_seconds) for rank in (node.rank(1), node.rank(119))] == [("gone", 8), ("gone", 127)]
    assert (node.read(2).ranks, list(node.folder.iterdir()), len(mock.asked)) == ([], [], asked)


def test_a_restart_replaces_the_dead_ranks_of_its_job(node):
    old = [node.add(0), node.add(1), node.add(0, job="other")]
    node.read()
    for mock in old:
        mock.kill()
    assert [rank.state for rank in node.read(1).ranks] == ["gone"] * 3
    new = node.add(0)
    assert [(rank.job, rank.state) for rank in node.read(1).ranks] == [("moe", "running"), ("other", "gone")]
    shutil.rmtree(new.path)
    assert node.read(1).jobs == ["other"]


def test_a_rank_that_died_long_before_the_agent_started_is_only_cleaned_up(node):
    old, recent = node.add(0), node.add(1)
    old.kill()
    recent.kill()
    os.utime(old.path / "record.json", (0, 0))
    assert [(rank.rank, rank.state) for rank in (node.rank(), node.rank(60))] == [(1, "gone")] * 2
    assert (node.read(61).ranks, list(node.folder.iterdir())) == ([], [])


def test_a_hung_socket_holds_up_no_report(node, monkeypatch):
    mock = node.add()
    node.read()
    mock.answers[STATUS] = None
    monkeypatch.setattr(watcher, "WAIT_SECONDS", 0.01)
    assert [node.rank(1).state for _ in range(3)] == ["running"] * 3
    eventually(lambda: mock.asked.count(STATUS) == 2)  # That request is still open, and no other was made.
    mock.hang_up()
    finish_polls()
    monkeypatch.setattr(watcher, "WAIT_SECONDS", 600)  # A silent rank is not waited for at all.
    rank = node.rank(1)
    assert (rank.state, rank.still_seconds) == ("silent", 4)
    eventually(lambda: mock.asked.count(STATUS) == 3)
    mock.hang_up()
    finish_polls()
    mock.record([call(2)])
    node.read(1)
    finish_polls()
    rank = node.rank(1)
    assert (rank.state, rank.still_seconds) == ("running", 1)


def test_a_stream_ends_at_its_deadline_though_bytes_still_come():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        theirs.sendall(b"x")
        stream = streams.Stream(ours, 0.01)
        with pytest.raises(TimeoutError):
            stream.exactly(2)
        theirs.sendall(b"y")
        with pytest.raises(TimeoutError):
            stream.exactly(2)


BAD_ANSWERS = {
    "not HTTP": (b"junk\r\n\r\n", "an error"),
    "an error": (http(b"", 500), "an error"),
    "an endless header": (b"x" * 10_000, "no proper start"),
    "too large": (b"HTTP/1.1 200 OK\r\nContent-Length: 99999999999\r\n\r\n", "too large"),
    "too many values": (http(b'{"entries":[%b1]}' % (b"1," * 1_000_001)), "values"),
    "not JSON": (http(b"\x80\x04K\x01."), "damaged"),
    "too deep": (http(b'{"entries":' + b"[" * 100_000), "damaged"),
    "a wrong type": (http(json.dumps({"entries": [call(-1)]}).encode()), "collective_seq_id"),
}


@pytest.mark.parametrize("name", BAD_ANSWERS)
def test_a_bad_answer_costs_only_that_rank_its_calls(node, name):
    answer, words = BAD_ANSWERS[name]
    node.add(0).answers[NCCL] = answer
    node.add(1, groups={"0": {"gloo": True}}).answers[GLOO] = answer
    node.add(2)
    report = node.read()
    seen = [(rank.state, bool(rank.calls)) for rank in report.ranks]
    assert seen == [("running", False), ("silent", False), ("running", True)]
    assert status(report, "trace").state == "ok" and words in status(report, "trace").detail


@pytest.mark.parametrize("record", [{"rank": 4}, {"rank": -1}, {"job": ""}, {"job": "a\nb"}, {"x": "x" * 2**20}])
def test_a_bad_record_is_named_and_left_out(node, record):
    node.add(**record)
    report = node.read()
    assert (report.ranks, status(report, "trace").detail) == ([], "a rank cannot be read: its record is damaged")


def test_bad_members_of_a_group_are_never_sent(node):
    node.add(groups={"0": {"nccl": True, "ranks": [2**40]}})
    report = node.read()
    assert (report.ranks[0].calls, "record is damaged" in status(report, "trace").detail) == (b"", True)


@pytest.mark.parametrize("name", ["record.json", "lock", "socket"])
@pytest.mark.parametrize("swap", [os.symlink, lambda _, path: os.mkfifo(path)], ids=["link", "fifo"])
def test_a_link_or_a_pipe_in_an_entry_is_not_read(node, tmp_path, name, swap):
    mock = node.add()
    swap((mock.path / name).rename(tmp_path / name), mock.path / name)
    assert [rank.state for rank in node.read().ranks] == ["silent"] * (name == "socket")
    assert mock.asked == []


def test_cleaning_up_follows_no_link_and_takes_nothing_but_a_ranks_files(node, tmp_path):
    mock = node.add()
    mock.kill()
    elsewhere = shutil.copytree(mock.path, tmp_path / "elsewhere", ignore=shutil.ignore_patterns("socket"))
    (node.folder / f"rank-{'0' * 16}").symlink_to(elsewhere)
    other = shutil.copytree(elsewhere, node.folder / "other")
    (mock.path / "notes").touch()
    assert (len(node.read().ranks), node.read(121).ranks) == (1, [])
    left = [{path.name for path in folder.iterdir()} for folder in (elsewhere, other, mock.path)]
    assert left == [{"lock", "record.json"}, {"lock", "record.json"}, {"notes"}]


def test_a_flood_of_entries_is_bounded_and_pushes_out_no_rank(node):
    node.add(job="zebra")
    node.read()
    for number in range(source.MAX_ENTRIES + 10):
        (entry := node.folder / f"rank-{number:016x}").mkdir()
        (entry / "lock").touch()
        (entry / "record.json").write_text(json.dumps({"job": "junk", "rank": number, "world_size": 1000}))
    report = node.read(1)
    assert (len(report.ranks), report.ranks[-1].job) == (watcher.MAX_REPORTED_RANKS, "zebra")
    assert "only 128 of 512 ranks" in status(report, "trace").detail


def test_only_traffic_with_storage_counts_as_writing(node, monkeypatch):
    pid = node.add().process.pid
    files = {f"/proc/{pid}/task/{pid}/children": b"7 "}
    monkeypatch.setattr(processes, "read_bytes", lambda path, _: files.get(str(path), b""))

    def is_writing(own_pid, text, after_seconds=5):
        files[f"/proc/{own_pid}/io"] = text
        return node.rank(after_seconds).is_writing

    assert not is_writing(pid, b"wchar: 0\nread_bytes: 9000000000\nwrite_bytes: 0\n")
    assert not is_writing(pid, b"wchar: 9000000000\nread_bytes: 9000000000\nwrite_bytes: 50000\n")
    assert is_writing(7, b"write_bytes: 90000000\n")
    assert [is_writing(7, b"", seconds) for seconds in (5, 6)] == [True, False]
