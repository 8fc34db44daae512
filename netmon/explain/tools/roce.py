"""Judges an adapter's counters from sysfs, `rdma statistic` and `ethtool -S`. They have no times, and so no rates."""

from __future__ import annotations

from collections import Counter, defaultdict

from netmon.base.units import count_text
from netmon.explain.counters import cable_findings, some
from netmon.explain.tools.base import Answer, Evidence
from netmon.formats.logs.tools.roce import counter_of
from netmon.model.health import Kind, Severity
from netmon.rules.links.timeouts import LEAST_TIMEOUTS

_LOSSLESS = "On RoCE, check that PFC and ECN are set for this traffic class on every hop (mlnx_qos, NCCL_IB_TC)."
# The key is a counter's loss or meaning. Each row says what was counted, and what to do about it.
# fmt: off
_TOPICS: dict[str, tuple[Kind, str, str]] = {
    "timeouts": ("packet_loss", "transport timeouts, so packets or their acknowledgements were lost",
                 f"A peer that dies causes a few hundred. Otherwise look for discards on the switches. {_LOSSLESS}"),
    "discards": ("packet_loss", "discarded packets", _LOSSLESS),
    "transport": ("packet_loss", "packets that were sent again or came out of order",
                  f"Adaptive routing also reorders packets. {_LOSSLESS}"),
    "discard": ("packet_loss", "packets for which it had no buffer or no use", "These are routine in small numbers."),
    "error": ("link_errors", "errors on its cable", "mlxlink -m -c shows the bit error rate."),
    "downed": ("link_flapping", "losses of its link", "Restarts of either end count too."),
    "pushback": ("congestion", "congestion notices or pauses", "Congestion control causes these under any heavy load."),
}
# fmt: on


def judge(evidence: Evidence) -> Answer:
    answer = Answer()
    ports: dict[tuple[str | None, str], list[tuple[str | None, dict[str, list[int]]]]] = defaultdict(list)
    for name, output in evidence.outputs:
        for key, counters in output.counters.items():
            ports[key].append((name, counters))
    compared = totals = 0
    for (host, device), parts in ports.items():
        series: dict[str, list[int]] = defaultdict(list)
        for _, counters in parts:
            for counter, values in counters.items():
                series[counter] += values
        rises = {counter: values[-1] - values[0] for counter, values in series.items() if len(values) > 1}
        if rises and min(rises.values()) >= 0:
            compared += 1
            _counted(answer, host, device, rises, is_rise=True)
            continue
        if rises:
            answer.facts.append(f"Counters went down on {device or 'the port'}: a reset, or readings of two ports")
        for name, counters in parts:
            totals += 1
            _counted(answer, host or name, device, {key: values[-1] for key, values in counters.items()}, is_rise=False)
    if totals:
        names = dict.fromkeys(name for own in answer.findings for name in own.evidence.get("counts", ()))
        seen = f"has totals of {some(list(names))}. Add a second reading, taken after a run, to see what still rises"
        answer.facts.append(
            f"One reading of {count_text(totals, 'port')} {seen if names else 'has no errors or losses'}"
        )
    if compared:
        answer.facts.append(f"The readings of {count_text(compared, 'port')} were compared as earlier and later ones")
    return answer


def _counted(answer: Answer, place: str | None, device: str, counts: dict[str, int], is_rise: bool) -> None:
    by_topic: dict[str, Counter[str]] = defaultdict(Counter)
    for name, count in counts.items():
        if count and (counter := counter_of(name)):
            by_topic[counter.loss or counter.meaning][name] = count
    label = device or "The port"
    if is_rise:
        for own in cable_findings(label, by_topic.pop("error", {}), by_topic.pop("downed", {})):
            answer.add(place, own.kind, own.severity, own.summary, own.next_step, **own.evidence)
    for topic, (kind, meaning, step) in _TOPICS.items():
        if own_counts := by_topic.get(topic):
            listed = some([f"{name} {'+' * is_rise}{count}" for name, count in own_counts.most_common()])
            when = "between the readings" if is_rise else "at some time since its counters started"
            is_loss = topic in ("timeouts", "discards") and own_counts.total() >= LEAST_TIMEOUTS
            severity: Severity = "warning" if is_rise and is_loss else "info"
            summary = f"{label} counted {meaning} ({listed}) {when}"
            answer.add(place, kind, severity, summary, step, counts=dict(own_counts))
