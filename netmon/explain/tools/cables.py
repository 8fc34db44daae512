"""Judges what mlxlink printed, by the limits that the live readings of cables have."""

from __future__ import annotations

import re

from netmon.base.units import count_text, duration_text
from netmon.explain.tools.base import LIMITS, Answer, Evidence, at
from netmon.model.cables import KnownCableEnd
from netmon.model.health import Severity
from netmon.model.tools import ListedCable
from netmon.rules.links import signal

_BAD_SIGNAL = re.compile(r"signal|\bBER\b|fault|temperature|power budget|unsupported cable", re.IGNORECASE)
_MISSING = re.compile(r"unplugged|closed by command", re.IGNORECASE)
_UNCORRECTABLE_RAW_RATIO = 2e-4  # The usual Reed-Solomon code corrects no more.


def judge(evidence: Evidence) -> Answer:
    answer = Answer()
    cables = [(place, cable) for place, own in evidence.listings(lambda o: o.cables) for cable in own.values()]
    for number, (place, cable) in enumerate(cables, 1):
        name = cable.name or (f"Port {number} in mlxlink's output" if len(cables) > 1 else "The port")
        if cable.reading.is_up is False:
            advice = f'. mlxlink says "{cable.reading.advice}"' if cable.reading.advice else ""
            # A loop over all ports also meets the spare ones.
            severity: Severity = "info" if len(cables) > 1 and _MISSING.search(advice) else "warning"
            answer.add(place, "link_down", severity, f"{name} has no link ({cable.state}){advice}")
        else:
            _working(answer, place, name, cable, evidence.given.link_gbps)
    if len(cables) == 1:
        answer.facts.append(at(cables[0][0], f"mlxlink shows {_figures(cables[0][1]) or 'part of a port'}"))
    elif cables:
        up = sum(bool(cable.reading.is_up) for _, cable in cables)
        answer.facts.append(f"mlxlink shows {len(cables)} ports" + (f", {up} of them up" if up else ""))
    return answer


def _figures(cable: ListedCable) -> str:
    reading = cable.reading
    figures = (
        ("the state {}", cable.state),
        ("{:g} Gb/s", reading.rate_gbps if reading.is_up else None),
        ("a raw bit error rate of {:.2g}", reading.raw_bit_error_ratio),
        ("{} errors after correction", reading.uncorrected[1]),
        ("{:g} dBm on the weakest lane", reading.receive_power_dbm),
        ("a module at {:g} C", reading.module_temperature_celsius),
    )
    return ", ".join(form.format(value) for form, value in figures if value is not None)


def _working(answer: Answer, place: str | None, name: str, cable: ListedCable, link_gbps: float | None) -> None:
    reading, clean = cable.reading, signal.STEPS["errors"]
    signs = signal.signs_of(KnownCableEnd(reading, 0.0, 0.0, 0.0), reading.rate_gbps, 0.0, ())
    for sign in {sign.topic: sign for sign in signs}.values():
        step = signal.STEPS[sign.topic]
        answer.add(place, "link_marginal", sign.severity, f"{name} {sign.problem}", step, **sign.evidence)
    if reading.advice and _BAD_SIGNAL.search(reading.advice):
        summary = f'{name} has a suspect cable or optics: mlxlink says "{reading.advice}"'
        answer.add(place, "link_marginal", "warning", summary, clean)
    elif reading.advice:
        summary = f'{name} gets this advice from mlxlink: "{reading.advice}"'
        answer.add(place, "link_marginal", "info", summary, "Compare it with a port that works.")
    if (raw := reading.raw_bit_error_ratio or 0.0) > _UNCORRECTABLE_RAW_RATIO:
        summary = f"{name} has a raw bit error rate of {raw:.2g}, which is more than error correction is made for"
        answer.add(place, "link_marginal", "warning", summary, clean, value=raw)
    if link_gbps and reading.is_up and 0 < (reading.rate_gbps or 0) < 0.9 * link_gbps:
        summary = f"{name} runs at {reading.rate_gbps:g} Gb/s, where it should run at {link_gbps:g}"
        answer.add(place, "link_degraded", "warning", summary)
    if (downs := cable.link_downs or 0) >= LIMITS.flaps:
        seconds = reading.counted_seconds
        span = f"in {duration_text(seconds)}" if seconds else "since its counters were cleared"
        is_often = bool(seconds) and downs / LIMITS.flaps >= (seconds or 0) / LIMITS.flap_window_seconds
        step = "Restarts of either end count too. Read it again later, and replace the cable if the count rises."
        summary = f"{name} lost its link {count_text(downs, 'time')} {span}"
        answer.add(place, "link_flapping", "warning" if is_often else "info", summary, step, link_downs=downs)
