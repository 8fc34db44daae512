"""Limits that the wire types cannot state. What passes them can be computed with, exported and stored."""

from __future__ import annotations

from typing import Annotated

import msgspec

from netmon.base.errors import InputError
from netmon.base.ranges import check_ranges
from netmon.model.report import Report, Small
from netmon.model.scaling import Scaling

MAX_RUNS = MAX_FINDINGS = 10_000
_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_LONG_NUMBER = b"0" * 25


class _Evidence(msgspec.Struct):
    """The parts of a finding's evidence that the collector computes with."""

    lost_gbytes_per_s: Annotated[float, msgspec.Meta(ge=0)] = 0.0
    rail: Small = 0
    rails: list[Small] = []


def check_report(report: Report, body: bytes) -> None:
    """msgspec cannot bound a 64-bit counter, and a look at each would be slow, so the text is searched first."""
    if _LONG_NUMBER in body.translate(_DIGITS_AS_ZEROS):
        check_ranges(msgspec.to_builtins(report), "report")


def check_result(result: Scaling) -> None:
    if len(result.runs) > MAX_RUNS or len(result.findings) > MAX_FINDINGS:
        raise InputError(f"a result may hold {MAX_RUNS} runs and {MAX_FINDINGS} findings")
    for finding in result.findings:
        check_ranges(finding.evidence, "evidence", 3)  # first, since it is of any depth
        try:
            msgspec.convert(finding.evidence, _Evidence)
        except msgspec.ValidationError as error:
            raise InputError(f"a finding's evidence: {error}") from None
    if any(run.nodes < 0 or (run.ranks or 0) < 0 or (run.tool == "netmon" and not run.nodes) for run in result.runs):
        raise InputError("a run's `nodes` or `ranks` is out of range")
    check_ranges(msgspec.to_builtins(result), "result")
