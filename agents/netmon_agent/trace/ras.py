"""Asks NCCL's RAS subsystem on this node which ranks of a job answer."""

from __future__ import annotations

import os
import re
import socket
import time
from pathlib import Path

import msgspec
import psutil

from netmon.base.errors import DamagedError, InputError, TooLargeError
from netmon.formats.traces import ras
from netmon.model.report import Report, RollCall
from netmon_agent.sources.sysfs import read_bytes
from netmon_agent.trace.streams import Stream

_DEFAULT_ADDRESS = "localhost:28028"
# RAS itself waits 5 s for a rank that has fallen silent.
GREETING_SECONDS, STATUS_SECONDS = 1.0, 8.0
# Each answer takes a message from every rank of the job, so fewer are allowed than tries.
_TRIES, _MAX_ANSWERS, _ALL_TRIES_SECONDS = 8, 4, 15.0
_MAX_JSON_BYTES, _MAX_TEXT_BYTES = 8 << 20, 1 << 20
_MAX_HOSTS, _MAX_LOCAL_PIDS = 1024, 16
_JSON_PROCESS = re.compile(r'"host": "(?P<host>[0-9a-fA-F.:]{2,45})",\s{1,40}"pid": (?P<pid>\d{1,9})\b')
_TEXT_PROCESS = re.compile(r"[Pp]rocess (?P<pid>\d{1,9}) on node (?P<host>[0-9a-fA-F.:]{2,45})")
_JOB_VARIABLE = re.compile(rb"(?:^|\0)(?:NETMON_TRACE_JOB|SLURM_JOB_ID)=([^\0]+)")


def ras_address() -> tuple[str, int]:
    # env NCCL_RAS_ADDR: The agent asks NCCL's RAS at this address. The default is `localhost:28028`.
    text = os.environ.get("NCCL_RAS_ADDR") or _DEFAULT_ADDRESS
    if not (found := re.fullmatch(r"\[?([\w.:%-]+?)\]?:([0-9]{1,5})", text)) or int(found[2]) > 65535:
        raise InputError(f"NCCL_RAS_ADDR must be HOST:PORT, and is {text!r}")
    return found[1], int(found[2])


def call_the_roll(address: tuple[str, int], report: Report) -> list[RollCall]:
    """Returns an answer for each job that gave one. The report says which jobs the node has.

    All ranks on a node share the port and any one of them takes the call, so a stopped rank or another job may get it.
    """
    answers: dict[object, RollCall] = {}
    deadline, wants_json, answered = time.monotonic() + _ALL_TRIES_SECONDS, True, 0
    for _ in range(_TRIES):
        try:
            text, is_json = _status(address, wants_json)
            answered += 1
            answer = _checked(ras.parse_json(text) if is_json else ras.parse_text(text))
        except ConnectionRefusedError:
            break  # No job here uses NCCL 2.24 or later.
        except TooLargeError:
            answer, wants_json = None, False  # The text lists only the ranks that have a problem.
        except (OSError, UnicodeError, InputError):
            answer = None
        if answer:
            answer.job = _job_of(text, _JSON_PROCESS if is_json else _TEXT_PROCESS, report)
            answers[answer.job or answer.size] = answer
        if len(answers) >= max(len(report.jobs), 1) or answered == _MAX_ANSWERS or time.monotonic() > deadline:
            break
    return list(answers.values())


def _status(address: tuple[str, int], wants_json: bool) -> tuple[str, bool]:
    """Returns the answer, and whether it is JSON. NCCL before 2.28.7 refuses that format and goes on in text."""
    with socket.create_connection(address, GREETING_SECONDS) as connection:
        stream = Stream(connection, GREETING_SECONDS)
        connection.sendall(b"CLIENT PROTOCOL 2\n")
        if not stream.until(b"\n").startswith(b"SERVER PROTOCOL "):
            raise DamagedError("it is not RAS")
        if wants_json:
            connection.sendall(b"SET FORMAT json\n")
        is_json = wants_json and stream.until(b"\n").strip() == b"OK"
        stream.allow(STATUS_SECONDS)
        connection.sendall(b"VERBOSE STATUS\n")
        return stream.rest(_MAX_JSON_BYTES if is_json else _MAX_TEXT_BYTES).decode(errors="replace"), is_json


def _checked(answer: RollCall | None) -> RollCall | None:
    """Makes the answer small, and sure to be valid, since the collector would refuse the whole report."""
    if answer is None:
        return None
    if len(answer.hosts) > _MAX_HOSTS:
        answer.hosts = {rank: answer.hosts[rank] for rank in sorted(answer.missing & answer.hosts.keys())[:_MAX_HOSTS]}
    try:
        return msgspec.json.decode(msgspec.json.encode(answer), type=RollCall)
    except (msgspec.DecodeError, OverflowError) as error:
        raise DamagedError(str(error)) from None


def _job_of(text: str, process: re.Pattern[str], report: Report) -> str | None:
    """Returns the one job of this node that has processes in the answer."""
    hosts = {own.address.partition("%")[0] for addresses in psutil.net_if_addrs().values() for own in addresses}
    local = list({int(found["pid"]) for found in process.finditer(text) if found["host"] in hosts})[:_MAX_LOCAL_PIDS]
    jobs = {rank.job for rank in report.ranks if rank.pid in local and rank.state != "gone"}
    for pid in () if jobs else local:
        named = _JOB_VARIABLE.findall(read_bytes(Path(f"/proc/{pid}/environ"), 1 << 20))
        jobs |= {name.decode(errors="replace") for name in named}.intersection(report.jobs)
    return jobs.pop() if len(jobs) == 1 else None
