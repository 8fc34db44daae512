"""`netmon why --traces` on real captures, whole and in part."""

import gzip
import json
import pickle
import shutil
import subprocess
import tarfile

import pytest

from netmon.base.errors import InputError
from netmon.formats.traces.folder import read_traces
from netmon.rules.jobs.verdict import judge_traces
from tests.needs import NETMON, sample

ANSWERS = {
    "healthy": ("healthy", None, []),
    "hot": ("slow", "hot_rank", [2]),
    "late": ("slow", "late_rank", [2]),
    "link": ("slow", "network", []),
    "kill": ("failed", "dead_rank", [2]),
    "stop": ("hung", "dead_rank", [2]),
    "linkdown": ("hung", "dead_rank", [2]),
    "stall": ("hung", "stuck_rank", [2]),
    "mismatch": ("hung", "mismatch", [2]),
    "other": ("undetermined", None, []),
}


def answer(folder, link_gbps=4):
    result = judge_traces(read_traces(folder), link_gbps)
    return result.verdict, result.cause, result.ranks


def copied(folder, capture, pattern="*"):
    for path in sample(f"traces/{capture}").glob(pattern):
        shutil.copyfile(path, folder / path.name)
    return folder


def why(*arguments):
    return subprocess.run(
        [NETMON, "why", "--traces", *map(str, arguments)], capture_output=True, text=True, check=False
    )


@pytest.mark.parametrize("capture", ANSWERS)
def test_each_capture_gets_its_answer(capture):
    assert answer(sample(f"traces/{capture}")) == ANSWERS[capture]


@pytest.mark.parametrize("pattern", ["fr_?.json", "*.pickle", "ras.json", "ras*.txt", "*.log"])
@pytest.mark.parametrize("capture", ANSWERS)
def test_part_of_a_capture_gets_the_same_answer_or_none(tmp_path, capture, pattern):
    try:
        verdict, cause, ranks = answer(copied(tmp_path, capture, pattern))
    except InputError as error:
        assert "holds no Flight Recorder dump" in str(error)
        assert not list(tmp_path.glob("*fr_*"))
    else:
        assert (verdict, cause, ranks) == ANSWERS[capture] or (verdict != "healthy" and (cause, ranks) == (None, []))


@pytest.mark.parametrize("capture", ["hot", "late", "stall", "mismatch", "stop"])
def test_the_rank_is_the_last_number_in_a_dumps_name(tmp_path, capture):
    for path in sample(f"traces/{capture}").glob("fr_?.json"):
        rank = (int(path.stem[-1]) + 1) % 4
        (node := tmp_path / f"node{rank // 2}").mkdir(exist_ok=True)
        (node / f"job 4100 rank {rank}.gz").write_bytes(gzip.compress(path.read_text().encode("utf-16")))
    assert answer(tmp_path) == (*ANSWERS[capture][:2], [3])


def test_two_ranks_that_hold_the_gil_in_a_job_with_every_kind_of_parallelism(tmp_path):
    with tarfile.open(sample("flight-recorder/lock_gil_1st.tar.gz")) as archive:
        archive.extractall(tmp_path, filter="data")
    assert answer(tmp_path) == ("hung", "stuck_rank", [9, 14])


def test_ras_asked_at_the_cut_off_rank_blames_that_rank(tmp_path):
    assert answer(copied(tmp_path, "linkdown", "ras_asked*")) == ANSWERS["linkdown"]


@pytest.mark.parametrize("capture", ["healthy", "link"])
def test_without_the_links_rate_an_even_job_is_undetermined(capture):
    result = judge_traces(read_traces(sample(f"traces/{capture}")))
    assert (result.verdict, "--link-gbps" in result.next_step) == ("undetermined", True)


@pytest.mark.parametrize("size", [0, 5000])
def test_a_dump_that_was_cut_short_is_no_dead_rank(tmp_path, size):
    path = copied(tmp_path, "stall", "*.pickle") / "fr_timeout_0.pickle"
    path.write_bytes(path.read_bytes()[:size])
    result = judge_traces(read_traces(tmp_path))
    assert (result.cause, result.ranks) == ("stuck_rank", [2])
    assert any("fr_timeout_0.pickle is damaged" in sentence for sentence in result.blind_spots)


def test_the_dumps_of_several_runs_are_refused():
    with pytest.raises(InputError, match="give the folder of one run"):
        read_traces(sample("traces"))


@pytest.mark.parametrize(("protocol", "name"), [(0, "fr_0.pickle"), (2, "_dump_0"), (5, "fr_0.json")])
def test_a_pickle_with_code_is_refused_and_never_run(tmp_path, protocol, name):
    class Maker:
        def __reduce__(self):
            return open, (str(tmp_path / "made"), "w")

    (tmp_path / name).write_bytes(pickle.dumps({"pg_config": {}, "entries": [Maker()]}, protocol))
    refused = why(tmp_path)
    assert (refused.returncode, (tmp_path / "made").exists()) == (2, False)
    assert f"{name}: the pickle holds more than plain data" in refused.stderr


def test_the_command_prints_a_job_document_and_fails_only_if_strict():
    printed, strict = why(sample("traces/stall"), "--json"), why(sample("traces/stall"), "--strict")
    document = json.loads(printed.stdout)
    assert (printed.returncode, strict.returncode) == (0, 1)
    expected = {"job": "stall", "state": "ended", "verdict": "hung", "cause": "stuck_rank", "ranks": [2]}
    assert document.items() >= (expected | {"nodes": ["10.78.0.3"], "timeline": [], "findings": []}).items()
    assert "Rank 2 is at /job/job.py:79, in plant" in strict.stdout
