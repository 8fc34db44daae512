"""Limits that the wire types cannot state. What passes them can be computed with, exported and stored."""

from __future__ import annotations

from typing import Annotated

import msgspec

from netmon.model.errors import InputError
from netmon.model.report import Report, Small
from netmon.model.scaling import Scaling

MAX_DEPTH = 16
MAX_TEXT_CHARS = 100_000
MAX_RUNS = MAX_FINDINGS = 10_000
_LARGEST, _SMALLEST = 1 << 64, 1e-30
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
        _check(msgspec.to_builtins(report), "report", 0)


def check_result(result: Scaling) -> None:
    if len(result.runs) > MAX_RUNS or len(result.findings) > MAX_FINDINGS:
        raise InputError(f"a result may hold {MAX_RUNS} runs and {MAX_FINDINGS} findings")
    for finding in result.findings:
        _check(finding.evidence, "evidence", 3)  # first, since it is of any depth
        try:
            msgspec.convert(finding.evidence, _Evidence)
        except msgspec.ValidationError as error:
            raise InputError(f"a finding's evidence: {error}") from None
    if any(run.nodes < 0 or (run.ranks or 0) < 0 or (run.tool == "netmon" and not run.nodes) for run in result.runs):
        raise InputError("a run's `nodes` or `ranks` is out of range")
    _check(msgspec.to_builtins(result), "result", 0)


def _check(value: object, name: str, depth: int) -> None:
    if isinstance(value, str):
        if len(value) > MAX_TEXT_CHARS:
            raise InputError(f"`{name[:80]}` is longer than {MAX_TEXT_CHARS} characters")
    elif isinstance(value, int | float):
        if value and not _SMALLEST <= abs(value) <= _LARGEST:
            raise InputError(f"`{name[:80]}` is out of range")
    elif depth > MAX_DEPTH:
        raise InputError(f"`{name[:80]}` is nested more than {MAX_DEPTH} deep")
    elif isinstance(value, dict):
        for key, item in value.items():
            _check(item, key, depth + 1)
    elif isinstance(value, list):
        for item in value:
            _check(item, name, depth + 1)
