"""Logs of jobs that failed, and logs that only look like it."""

import re

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from netmon.explain.verdict import explain
from netmon.formats.failures import scanner
from netmon.formats.failures.causes import Setup
from netmon.formats.failures.signatures import SIGNATURES, Role
from netmon.formats.logs.files import read_logs
from netmon.formats.logs.reader import LogReader
from netmon.formats.traces.folder import read_traces
from netmon.model.logs import WATCH_FILE, Given, Log, Section, Watched
from netmon.rules.jobs.verdict import judge_traces
from netmon.terminal.explain_output import markdown
from tests.damage import damaged_text, quick
from tests.explain.failure_lines import (
    ERROR_12,
    LINES,
    NOT_JOINED,
    OUT_OF_MEMORY,
    RAS_COUNTS,
    TORCHRUN,
    WRONG_SIZE,
    idle,
    info,
    torch,
    ucx,
    warn,
    watchdog,
)
from tests.logs import megatron_log, nccl_log, run_explain, saved
from tests.needs import sample

GIVEN = Given(collapse_ratio=0.7, link_gbps=400)
GOOD = nccl_log("alltoall", 2, 92)
ROCE = info("NET/IB : Using [0]mlx5_0:1/RoCE [RO]; OOB eth0:10.0.0.1<0>")
ROWS = pytest.mark.parametrize("row", SIGNATURES, ids=lambda row: row.id)


def log_of(text, name="job.log"):
    reader = LogReader()
    reader.feed(text)
    return Log(name=name, sections=reader.finish())


def judged(*texts):
    return explain([log_of(text, f"{index}.log") for index, text in enumerate(texts)], GIVEN)


def scanned(*pieces):
    reader = scanner.Scanner()
    for piece in pieces:
        reader.feed(piece)
    return reader.finish()


def suspects(*texts):
    return " ".join(one.cause for one in judged(*texts).suspects)


def first(*texts):
    doc = judged(*texts)
    assert doc.verdict == "failed"
    return doc.findings[0].evidence["signature"], doc.errors[0].host, doc.errors[0].rank


@ROWS
def test_each_row_names_its_line_and_has_a_source(row):
    assert [event.signature for event in scanned(LINES[row.id]).events] == [row.id] * (row.role is not Role.NOISE)
    assert all(source.startswith("https://") for source in (row.source, *(cause.source for cause in row.causes)))
    assert row.role >= Role.HARMLESS or row.next_step or any(cause.fits(Setup()) for cause in row.causes)


@ROWS
def test_no_error_after_good_steps_passes_without_a_word(row):
    doc = judged(megatron_log(2.0) + LINES[row.id])
    is_fatal = row.role < Role.MENTION and row.role not in (Role.WARNING, Role.UNKNOWN)
    assert (doc.verdict == "failed") == is_fatal
    assert bool(doc.findings) == bool(doc.errors) == (row.role < Role.HARMLESS)


@pytest.mark.parametrize(
    "prefix", [" 3: ", "> ", "[default0]:", "2026-01-05T10:11:12.123Z ", "(Worker pid=7) ", "\x1b[31m"]
)
def test_a_prefix_changes_no_error(prefix):
    for text in (*LINES.values(), NOT_JOINED, RAS_COUNTS):
        clean, other = scanned(text), scanned("".join(prefix + line for line in text.splitlines(keepends=True)))
        assert [(e.signature, e.text) for e in other.events] == [(e.signature, e.text) for e in clean.events]
        assert (other.absences, other.counts) == (clean.absences, clean.counts)


@pytest.mark.parametrize(
    "line",
    [
        LINES["async_notice"],
        LINES["fallback"],
        LINES["nccl_warning"],
        OUT_OF_MEMORY,
        info("Call to ibv_modify_qp failed with 110 Connection timed out, retrying 1/34 after 100 msec"),
        info("socketProgress: Connection closed by remote peer gpu02<5000>"),
        "ModuleNotFoundError: No module named 'apex'\n",
    ],
)
def test_a_run_that_goes_on_is_healthy(line):
    doc = judged(line + GOOD)
    assert (doc.verdict, doc.findings) == ("healthy", [])
    assert any(line.split()[-1] in note for note in doc.notes) == ("NCCL INFO" not in line)


@pytest.mark.parametrize(
    "text",
    [
        "Exception ignored in: <function Pool.__del__>\nTraceback (most recent call last):\nAttributeError: no\n",
        "# set this if you see a CUDA error\nexport TORCH_NCCL_ASYNC_ERROR_HANDLING=1\n  on_error ..... raise\n",
        LINES["exit"],
        warn("commReclaim: comm 0x1 (rank = 0) in commDestroySync, error 1"),
    ],
)
def test_a_finished_run_is_not_failed_by_its_last_lines(text):
    assert judged(GOOD + text).verdict == "healthy"


def test_a_link_that_went_down_is_a_warning_even_if_the_run_went_on():
    doc = judged(LINES["port_error"] + GOOD)
    assert (doc.verdict, doc.findings[0].nodes) == ("undetermined", ["gpu01"])


def test_the_first_cause_leads_in_any_order_of_the_logs():
    logs = [watchdog(0), f"[rank3]: {OUT_OF_MEMORY}", warn(ERROR_12) + LINES["exit"], watchdog(1)]
    for turn in range(4):
        turned = logs[turn:] + logs[:turn]
        assert first(*turned) == ("gpu_memory", None, 3)
        assert first(megatron_log(2.0).join(f"{log}\n" for log in turned)) == ("gpu_memory", None, 3)


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        ([warn(ERROR_12, "gpu02", "17:49:30"), watchdog(4)], ("watchdog", None, 4)),
        ([watchdog(4), warn(ERROR_12, "gpu02", "17:38:30")], ("retries_spent", "gpu02", None)),
        ([warn(ERROR_12, "gpu01", "10:00:09"), warn(ERROR_12, "gpu05", "10:00:01")], ("retries_spent", "gpu05", None)),
        (
            [warn("NET/IB: Got CQE with error (devIndex=0)") + LINES["flushed"] + warn(ERROR_12)],
            ("retries_spent", "gpu01", None),
        ),
        ([warn(ERROR_12), LINES["port_error"].replace("gpu01", "gpu02")], ("port_error", "gpu02", None)),
        ([LINES["port_error"] + megatron_log(2.0) + watchdog(1)], ("watchdog", None, 1)),
        ([LINES["peer_closed"] + TORCHRUN], ("killed", "gpu07", 51)),
        ([f"{LINES['time_limit']}\n{LINES['peer_closed']}{LINES['killed']}"], ("time_limit", None, None)),
        ([f"{watchdog(1)}{LINES['time_limit']}"], ("watchdog", None, 1)),
        (["failed (exitcode: 1) local_rank: 0\n  exitcode  : -9 (pid: 4711)\n"], ("exit", None, None)),
        ([warn(ERROR_12, time="22:26:02").replace("811:902", "XXXX")], ("retries_spent", "gpu01", None)),
        (["(Engine pid=7) ERROR 08-11 10:45:18 [core.py:511] ValueError: no memory"], ("exception", None, None)),
        (["run.sh: line 9: 4711 Killed    python train.py"], ("killed", None, None)),
        ([watchdog(51) + TORCHRUN], ("watchdog", None, 51)),
        ([watchdog(1) + "[rank1]: RuntimeError: the engine died\n"], ("watchdog", None, 1)),
        ([watchdog(1) + LINES["exception"]], ("exception", None, 5)),
        ([LINES["launch_failure"], LINES["deepep_kernel"]], ("deepep_kernel", None, None)),
        ([info("comm 0x1 rank 9 nranks 16 cudaDev 1") + LINES["registration"]], ("registration", "gpu01", 9)),
        (
            [torch(2, "NCCL error in: a.cpp") + "Last error:\nProxy append out of bounds\n"],
            ("nccl_warning", None, 2),
        ),
    ],
)
def test_which_error_comes_first(texts, expected):
    assert first(*texts) == expected


def test_a_timeout_blames_nothing_by_itself():
    doc = judged(watchdog(0) + watchdog(1, time="17:48:00"))
    [finding] = doc.findings
    assert (finding.kind, finding.nodes, finding.evidence["ranks"], finding.evidence["cause"]) == (
        "job_hung",
        [],
        [],
        None,
    )
    assert doc.summary.startswith("Ranks 0, 1 timed out after 600 s in ALLREDUCE number 1580 of the default group")


@pytest.mark.parametrize(
    ("text", "cause", "ranks"),
    [
        (watchdog(0) + watchdog(1) + watchdog(2, elements=65), "mismatch", [2]),
        (watchdog(0) + watchdog(1) + watchdog(2).replace("NumelIn=", "Num"), None, []),
        (watchdog(0) + watchdog(1) + watchdog(2, elements=0), "mismatch", [2]),
        (watchdog(0) + watchdog(1, operation="BROADCAST"), "mismatch", []),
        (watchdog(0) + watchdog(1, operation="BROADCAST", group="7(TENSOR)"), None, []),
        (watchdog(0, 9, "ALLTOALL_BASE") + watchdog(1, 9, "ALLTOALL_BASE", 65), None, []),
        (watchdog(0) + idle(2), "stuck_rank", [2]),
        (watchdog(0, group="7(TENSOR)") + idle(2), None, []),
        (NOT_JOINED, None, [2, 9]),
        (WRONG_SIZE, "mismatch", [6]),
        (WRONG_SIZE.replace("sequence number: 4 has", "4 at entry 3"), "mismatch", [6]),
        ("  - [3] finished collective #8, but didn't join collective #9 (count from 1)\n", None, [3]),
        ("RuntimeError: [Rank 0]: Ranks 1, 4 failed to pass monitoredBarrier in 2000 ms\n", None, [1, 4]),
    ],
)
def test_ranks_are_named_only_on_evidence(text, cause, ranks):
    evidence = judged(text).findings[0].evidence
    assert (evidence["cause"], evidence["ranks"]) == (cause, ranks)


def test_counts_of_ras_say_who_is_behind_but_prove_no_hang():
    doc = judged(RAS_COUNTS)
    assert doc.verdict == "undetermined"
    assert "ranks 4, 5 (on 10.0.0.2) are at operation 90, behind 6 ranks at 91" in doc.summary


def test_suspects_that_the_log_rules_out_are_left_out():
    error, on_infiniband = warn(ERROR_12), ROCE.replace("RoCE", "IB")
    assert suspects(ROCE + error).startswith("The GID index An adapter")
    assert suspects(ROCE + info("NCCL_IB_GID_INDEX set by environment to 3.") + error).startswith(
        "The GID index that was"
    )
    assert "GID" not in suspects(on_infiniband + error) + suspects(ROCE + megatron_log(2.0) + error)
    assert "rails" in suspects(LINES["no_route"])
    assert "rails" not in suspects(info("NCCL_CROSS_NIC set by environment to 0.") + LINES["no_route"])
    assert "ACS" in suspects(LINES["protection"])
    assert "ACS" not in suspects(info("Channel 00/0 : 0[0] -> 8[0] [send] via NET/IB/0") + LINES["protection"])
    assert "locked memory" in suspects(LINES["registration"])
    timeout = "RuntimeError: DeepEP error: timeout (dispatch CPU)\n"
    assert "NVSHMEM version" in suspects(f"NVSHMEM v3.6.5\n{timeout}")
    assert "NVSHMEM version" not in suspects(f"NVSHMEM v3.4.5\n{timeout}") + suspects(LINES["deepep_host"])


def test_a_peer_is_named_by_its_host():
    assert "peer gpu02" in judged(warn(ERROR_12), info("Bootstrap : Using eth0:10.0.0.2<0>", "gpu02")).summary


def test_a_quoted_line_shows_no_secret_and_no_control_character():
    doc = judged("OSError: \x07no answer from https://me:hunter2@store/a?token=hunter2\n")
    assert not re.search(r"hunter2|\\u0007", msgspec.json.encode(doc).decode())


def test_the_command_prints_the_line_and_strict_exits_1(tmp_path):
    paths = saved(tmp_path, GOOD, LINES["nccl_warning"])
    done = run_explain(*paths, "--strict")
    assert (done.exit_code, run_explain(*paths).exit_code) == (1, 0)
    assert re.match(r"FAILED  gpu01 .*`Proxy append out of bounds` \(in .*b1.log\)", done.stdout)


def test_recordings_of_watch_keep_their_errors(tmp_path):
    released = [Section(signs={"completion_error": ERROR_12})]
    for sections in (log_of(warn(ERROR_12)).sections, released):
        watched = Watched(node="gpu01", program="x", started_at=0, ended_at=9, exit_status=1, sections=sections)
        (tmp_path / WATCH_FILE).write_bytes(msgspec.json.encode(watched))
        assert "RDMA transfer time out" in explain(read_logs([tmp_path]), GIVEN).summary


@pytest.mark.parametrize(("status", "has_failed"), [(0, False), (-15, False), (-11, True), (1, True)])
def test_a_watched_job_that_crashes_in_silence_has_failed(status, has_failed):
    sections = log_of(megatron_log(2.0)).sections
    watched = Watched(node="gpu01", program="x", started_at=0, ended_at=9, exit_status=status, sections=sections)
    assert explain([Log(name="x", sections=sections, watched=[watched])], GIVEN).failed == has_failed


@pytest.mark.parametrize("name", ["kill", "stop", "stall", "linkdown"])
def test_explain_and_why_name_the_same_rank_in_real_logs(name):
    folder = sample(f"traces/{name}")
    doc = explain(read_logs([*folder.glob("*.log"), *folder.glob("ras*.txt")]), GIVEN)
    assert (doc.verdict, doc.findings[0].evidence["ranks"]) == ("failed", [2])


def test_why_leads_with_the_first_cause_in_the_logs(tmp_path):
    (tmp_path / "rank0.log").write_text(watchdog(0))
    (tmp_path / "rank3.log").write_text(OUT_OF_MEMORY)
    job = judge_traces(read_traces(tmp_path))
    assert (job.verdict, job.ranks, job.summary.split(":")[0]) == ("failed", [3], "Rank 3 ran out of GPU memory")


def test_the_error_itself_rules_suspects_out():
    assert ["GID" in suspects(ucx("Transport retry count exceeded", layer)) for layer in ("RoCE", "IB")] == [1, 0]
    assert "NCCL_" not in " ".join(one.confirm for one in judged(LINES["verbs_retries"]).suspects)
    for reason, fits in (("Cannot allocate memory", True), ("Invalid argument", False), ("Bad address", False)):
        assert ("locked memory" in suspects(warn(f"Call to ibv_reg_mr failed with error {reason}"))) == fits


@pytest.mark.parametrize("reason", ["nvshmem_transport", "nvshmem_mismatch", "nvshmem_bootstrap", "nvshmem"])
def test_nvshmem_leads_with_the_reason_and_not_with_its_last_words(reason):
    assert first(f"{LINES[reason]}\n{LINES['nvshmem_stopped']}")[0] == reason


def test_an_unknown_error_in_the_layout_of_glog_is_shown():
    for date in ("0603", "1103", "20261103"):
        assert "no such segment" in judged(f"E{date} 17:48:01.000001  811 store.cc:93] no such segment\n").summary
    assert not scanned("I1103 17:48:01.000001  811 store.cc:93] rate 1.0E10 on E0 1\n").events


def test_the_first_unknown_error_leads():
    assert "zeta" in judged("2026-06-03 17:48:01.1: E a.cc:1] zeta broke\nERROR: alpha is gone\n").summary


@pytest.mark.parametrize(
    ("line", "signature"),
    [
        ("E0603 17:48:01.000001 811 pool.cpp:93] A slice failed: transport retry counter exceeded", "verbs_retries"),
        ("A slice on mlx5_0 failed: remote access error", "verbs_completion"),
        ("libfabric:811:1780000000::efa:cq:efa_rdm_rxe_handle_error():93<warn> err: 5", "ofi_completion"),
    ],
)
def test_other_libraries_report_failed_transfers_too(line, signature):
    assert first(line)[0] == signature
    assert not scanned("The bucket gave a remote access error\n").events


def test_an_old_libfabric_is_suspected_only_where_it_is_used():
    texts = ("NET/OFI Unable to register memory. Error: Invalid argument", "ibv_reg_mr failed: Invalid argument")
    assert ["libfabric" in suspects(warn(text)) for text in texts] == [True, False]


def test_the_source_in_a_traceback_is_no_error():
    lines = ['  File "a.py", line 3, in f', '    raise OSError("CUDA error")', "    f(x)", "KeyError: 'labels'"]
    doc = judged("".join(f"ERROR 06-03 17:48:01 worker.py:93] {line}\n" for line in lines))
    assert [error.text for error in doc.errors] == ["KeyError: 'labels'"]


def test_another_error_is_seen_amid_a_flood_that_has_its_marks(monkeypatch):
    monkeypatch.setattr(scanner, "_MAX_LINES_A_KIND", 10)
    flood = LINES["async_notice"] * 20
    assert "port_error" in [event.signature for event in scanned(flood + LINES["port_error"] + flood).events]


def test_where_a_log_is_cut_into_pieces_changes_nothing():
    text = megatron_log(2.0) + OUT_OF_MEMORY + megatron_log(2.0) + NOT_JOINED + watchdog(1) + RAS_COUNTS + TORCHRUN
    assert scanned(*text.splitlines(keepends=True)) == scanned(text)


def test_a_flood_of_errors_keeps_the_first_and_the_last(monkeypatch):
    monkeypatch.setattr(scanner, "_MAX_LINES_A_KIND", 100)
    words = ["".join(chr(103 + int(digit)) for digit in str(number)) for number in range(400)]
    lines = [f"ValueError: {word}\n" for word in words]
    events = scanned(*lines[:50], "".join(lines[50:]), watchdog(7)).events
    assert (events[0].text, events[-2].signature, len(events) < 20) == ("ValueError: g", "watchdog", True)


PARTS = [*LINES.values(), TORCHRUN, RAS_COUNTS, NOT_JOINED, WRONG_SIZE, ROCE, GOOD, megatron_log(2.0)]
PARTS += [watchdog(0) + watchdog(1, elements=3), info("comm 0x1 rank 1 nranks 2 cudaDev 1"), "Last error:\n"]


@settings(max_examples=quick.max_examples // 2)
@given(st.lists(st.sampled_from(PARTS), min_size=1, max_size=6).map("\n".join), st.data())
def test_damaged_logs_are_judged(text, data):
    log = log_of(data.draw(damaged_text(text)))
    doc = explain([log], GIVEN)
    assert markdown(doc, [log]).startswith(f"**{doc.verdict}**")
    assert (doc.verdict == "failed") == doc.failed
    assert msgspec.json.decode(msgspec.json.encode(log), type=Log) == log


@pytest.mark.parametrize("width", [60, 97, 116])
def test_a_wrapped_error_keeps_its_rank_and_its_line(width, tmp_path):
    stuck = torch(5, "ProcessGroupNCCL's watchdog got stuck for 480 seconds without making progress in monitoring")
    for text in (stuck, watchdog(5)):
        pieces = [line[at : at + width] for line in text.splitlines() for at in range(0, len(line), width)]
        clean, wrapped = (explain(read_logs(saved(tmp_path, own)), GIVEN) for own in (text, "\n".join(pieces)))
        assert (wrapped.summary, wrapped.errors[0].rank) == (clean.summary, 5)


@pytest.mark.parametrize(
    "words",
    [
        "Terminating the process after attempting to dump debug info, due to ProcessGroupNCCL watchdog hang.",
        "Terminating the process after attempting to dump debug info, due to collective timeout or exception.",
        "Work timeout is detected by watchdog at work: 7, last enqueued NCCL work: 9, last completed NCCL work: 6.",
    ],
)
def test_the_last_line_of_a_hang_is_enough(words):
    assert judged(megatron_log(2.0) + torch(1, words)).verdict == "failed"


def test_a_missing_route_rules_out_a_missing_peer():
    refused, unrouted = (
        suspects(warn(f"socketStartConnect: Connect to 10.0.0.2<5000> failed : {reason}"))
        for reason in ("Connection refused", "No route to host")
    )
    assert "peer ended" in refused
    assert unrouted == "The wrong network interface, or a firewall"


def test_a_failure_of_nvshmem_gets_no_setting_of_nccl():
    doc = judged(LINES["nvshmem_transport"])
    assert doc.suspects
    assert not any("NCCL_" in one.confirm for one in doc.suspects)


def test_the_line_number_is_that_of_the_quoted_line():
    doc = judged("[rank2]: x\nKeyError: 'a'\n[rank1]: KeyError: 'a'\n")
    assert (doc.errors[0].rank, doc.errors[0].line) == (1, 3)


@pytest.mark.parametrize(
    "text",
    [
        "+ grep -c 'CUDA error' job.log\n",
        "loader.py:12: UserWarning: Too many open files may occur\n",
        "ImportError: no flash_attn\n"
        + "".join(f"Epoch 1: {n}%|## | {n}/100 [00:10<00:30, 2it/s]\n" for n in (1, 2, 3)),
    ],
)
def test_words_of_an_error_in_a_run_that_works_do_not_fail_it(text):
    assert judged(megatron_log(2.0) + text).verdict != "failed"


@pytest.mark.parametrize(
    "text",
    [
        "Killed\n",
        "Aborted\n",
        "[rank0]: StopIteration\n",
        "ray.exceptions.RayTaskError(KeyError): x\n",
        "a.py:1: UserWarning: slow[rank0]: torch.OutOfMemoryError: CUDA out of memory\n",
        "KeyError: 'a'\n" + "".join(f"Loading shards: {n}%|## | {n}/100 [00:10<00:30, 2it/s]\n" for n in (1, 2, 3)),
        GOOD.replace("0 OK", "8 FAILED"),
    ],
)
def test_other_ways_to_end_fail_a_run(text):
    assert judged(megatron_log(2.0) + text).verdict == "failed"


@pytest.mark.parametrize(("root", "expected"), [(1, ("exit", "gpu01", 1)), (0, ("peer_closed", None, 0))])
def test_a_rank_that_left_without_a_word_leads(root, expected):
    lost = "[rank0]: RuntimeError: [gloo/transport/tcp/pair.cc:553] Connection closed by peer [10.0.0.2]:2000\n"
    report = f"Root Cause (first observed failure):\n  host      : gpu01\n  rank      : {root} (local_rank: {root})\n"
    assert first(f"{lost}{report}  exitcode  : 3 (pid: 7)\n") == expected


def test_a_link_in_a_log_is_none_in_markdown():
    assert "](" not in markdown(judged("ValueError: ![a](http://example.com/a.png)\n"), [])


def test_ucx_reports_the_events_of_a_port_too():
    event = "[1700000000.5] [gpu07:811 :async] ib_device.c:9 UCX WARN IB Async event on mlx5_2: {} on port 1\n"
    assert first(event.format("port error") + watchdog(0))[:2] == ("port_error", "gpu07")
    assert "address" in judged(event.format("GID table change")).summary
    assert not judged(GOOD + event.format("client reregistration")).findings


def test_pytorchs_copy_of_a_warning_is_read_like_the_warning():
    assert first("ncclInvalidUsage: a misuse.\nLast error:\nCould not find NET with id 5\n")[0] == "topology"


def test_nvshmem_gets_no_advice_on_nccls_settings():
    for name in ("nvshmem_retries", "nvshmem_protection", "nvshmem_connect"):
        assert not [one for one in judged(LINES[name]).suspects if "NCCL_" in one.confirm]


@pytest.mark.parametrize("link", ["[{0}](http://{0}/)", "<http://{0}|{0}>"])
def test_an_address_that_was_made_a_link_is_still_the_peer(tmp_path, link):
    path = tmp_path / "paste.txt"
    path.write_text(warn(f"NET/IB : Got completion from peer {link.format('10.0.0.9')}<4242> with status=12 vendor"))
    assert "with peer 10.0.0.9" in explain(read_logs([path]), GIVEN).summary


@pytest.mark.parametrize(("gap", "is_quoted"), [(0, True), (50, False)])
def test_a_crash_comes_with_the_error_just_before_it(gap, is_quoted):
    text = "keys.c:9 UCX ERROR no such key\n" + "\n" * gap + LINES["segfault"]
    assert first(text)[0] == "segfault"
    assert ("no such key" in judged(text).summary) == is_quoted


@pytest.mark.parametrize(("gid", "is_suspect"), [("fe80::1", True), ("::ffff:10.0.0.1", False), ("fd00::1", False)])
def test_a_routable_gid_in_the_line_rules_out_the_default_one(gid, is_suspect):
    assert ("The GID index" in suspects(warn(f"{ERROR_12} localGid {gid}"))) == is_suspect


def test_another_librarys_failed_registration_is_a_failure():
    assert first("E0603 17:48:01.000001 811 context.cpp:9] Failed to register memory 0x10: Bad address")[0] == (
        "registration"
    )


@pytest.mark.parametrize(
    "message",
    [
        "Could not find a path for pattern 4, falling back to simple order",
        "No NVML device handle. Skipping nvlink detection.",
        "Unable to create thread context due to old driver, disabling.",
        "SHARP group create: No resources(-7)",
        "Cannot initialize CollNet, using point-to-point network instead",
    ],
)
def test_what_nccl_goes_on_from_is_no_failure(message):
    assert judged(warn(message)).verdict == "undetermined"
    assert judged(warn(message) + GOOD).verdict == "healthy"
    assert first(warn(message) + watchdog(1))[0] == "watchdog"


@pytest.mark.parametrize(("name", "row"), [("ABRT", "exit"), ("SEGV", "segfault"), ("BUS", "bus_error")])
def test_a_signal_handlers_report_is_a_crash(name, row):
    assert first(f"(Worker pid=7) *** SIG{name} received at time=1700000000 on cpu 3 ***\n")[0] == row


def test_shared_memory_that_is_gone_was_not_too_small():
    error = "Error while {} shared memory segment /dev/shm/nccl-a (size 64), error: {}"
    assert suspects(warn(error.format("attaching to", "No such file or directory"))).startswith("A peer's")
    assert suspects(warn(error.format("creating", "No space left on device"))) == "Too little shared memory"
