"""Reports the known messages of the kernel, OpenSM, Fabric Manager and the tools, and the links that they saw fall."""

from __future__ import annotations

from collections import defaultdict

from netmon.base.units import count_text, duration_text
from netmon.explain.counters import some
from netmon.explain.tools.base import LIMITS, Answer, Evidence
from netmon.model.health import Severity
from netmon.model.tools import LinkHistory, Meaning, Message


def judge(evidence: Evidence) -> Answer:
    answer = Answer()
    groups: dict[tuple[str | None, Meaning, bool], dict[str, Message]] = defaultdict(dict)
    for name, output in evidence.outputs:
        for (host, device, meaning), message in output.messages.items():
            groups[host or name, meaning, message.is_over][device] = message
        for (host, link), history in output.links.items():
            _link(answer, host or name, link, history)
    explained = {
        _subject(place, meaning, device)
        for (place, meaning, _), by_device in groups.items()
        for device in by_device
        if not meaning.is_echo
    }
    for (place, meaning, is_over), by_device in groups.items():
        if meaning.is_echo and all(_subject(place, meaning, device) in explained for device in by_device):
            continue
        first, count = next(iter(by_device.values())), sum(message.count for message in by_device.values())
        devices = [device for device in by_device if device]
        summary = " ".join([*devices[:1], meaning.problem])
        summary += f", and the same goes for {some(devices[1:])}" if devices[1:] else ""
        summary += ", though the subnet came up afterwards" * is_over
        summary += f' ({f"{count} lines, the first " if count > 1 else ""}"{first.text}")'
        severity = "info" if is_over else meaning.severity
        answer.add(
            place, meaning.kind, severity, summary, meaning.next_step, tool=meaning.tool, count=count, devices=devices
        )
    logs = sorted({tool for _, output in evidence.outputs for tool in output.logs})
    if logs and not answer.findings and not any(output.xids for _, output in evidence.outputs):
        answer.facts.append(f"The lines from {' and '.join(logs)} have no error that netmon knows")
    return answer


def _subject(place: str | None, meaning: Meaning, device: str) -> tuple[object, ...]:
    """Only a message that is as grave, and of the same card, explains an echo. A card's functions fail together."""
    return place, meaning.tool, meaning.severity, device.rpartition(".")[0]


def _link(answer: Answer, place: str | None, name: str, link: LinkHistory) -> None:
    times, span = count_text(link.losses, "time"), link.shortest_flaps_seconds
    if span is not None and span <= LIMITS.flap_window_seconds:
        summary = f"The link of {name} went down {times}, {LIMITS.flaps} of them within {duration_text(span)}"
        answer.add(place, "link_flapping", "warning", summary, link_downs=link.losses)
    elif link.losses and not link.is_up:
        summary = f"The link of {name} went down, and the log does not show it coming back"
        step = "Unless one end was shut down, reseat or replace the cable. mlxlink gives the reason."
        answer.add(place, "link_down", "warning", summary, step, link_downs=link.losses)
    elif link.losses:
        # Without times, many losses may as well have come at once.
        severity: Severity = "warning" if span is None and link.losses >= LIMITS.flaps else "info"
        step = "A restart of either end does this. If there was none, read the cable with mlxlink -m -c."
        summary = f"The link of {name} went down {times} and came back"
        answer.add(place, "link_flapping", severity, summary, step, link_downs=link.losses)
