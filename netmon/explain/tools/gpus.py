"""Judges the NVLinks and the paths that nvidia-smi lists."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

from netmon.base.units import count_text
from netmon.explain.counters import some
from netmon.explain.tools.base import LIMITS, Answer, Evidence, live_findings
from netmon.model.health import Severity
from netmon.model.links import BRIDGE_CARD
from netmon.model.report import Gpu, NvLinks
from netmon.model.tools import GpuPaths, ListedGpu

_BUILT_WITH_FEWER = re.compile(r"\b[AH]800\b")
_MAX_LINKS = 64  # A report has no more.
_RESET = "stop any netmon-agent and reset the GPUs."
_MAY_BE_OFF = "MIG mode turns NVLink off, and so does a virtual machine with part of a node. Otherwise"
Errors = dict[tuple[str, int], int]


def judge_links(evidence: Evidence) -> Answer:
    answer, tally = Answer(), Counter[str]()
    readings: dict[tuple[str | None, str, object], list[Errors]] = {}
    for place, listed in evidence.listings(lambda output: output.gpus):
        gpus = [gpu for gpu in listed.values() if gpu.is_up or gpu.has_no_links]
        tally.update(f"{sum(gpu.is_up.values())} NVLinks up" for gpu in gpus)
        _states(answer, place, [gpu for gpu in gpus if any(gpu.is_up.values()) or not BRIDGE_CARD.search(gpu.name)])
        for gpu in filter(lambda gpu: gpu.errors, listed.values()):
            # Only its UUID shows that a second reading is of the same GPU.
            key = gpu.uuid if re.fullmatch(r"GPU-[\da-f-]{36}", gpu.uuid) else id(gpu)
            place_before = next((at for at, name, own in readings if (name, own) == (_name(gpu), key)), place)
            readings.setdefault((place_before, _name(gpu), key), []).append(gpu.errors)
    if tally:
        listed_text = some([f"{count_text(count, 'GPU')} with {state}" for state, count in tally.most_common()])
        answer.facts.append(f"nvidia-smi lists {listed_text}")
    counting = [_errors(answer, place, name, series) for (place, name, _), series in readings.items()]
    if counting:
        counted = f"errors on {sum(counting)}" if any(counting) else "no errors"
        answer.facts.append(f"The NVLink counters of {count_text(len(counting), 'GPU')} show {counted}")
    return answer


def _name(gpu: ListedGpu) -> str:
    return "A GPU" if gpu.index is None else f"GPU {gpu.index}"


def _inactive(gpu: ListedGpu) -> str:
    down = [str(link) for link, is_up in gpu.is_up.items() if not is_up]
    if not any(gpu.is_up.values()):
        return "all its links are inactive"
    return f"links {some(down)} are inactive" if down[1:] else f"link {down[0]} is inactive"


def _states(answer: Answer, place: str | None, gpus: Sequence[ListedGpu]) -> None:
    count = min(max((link + 1 for gpu in gpus for link in gpu.is_up), default=1), _MAX_LINKS)
    by_index = {gpu.index: gpu for gpu in gpus if gpu.index is not None}
    reported = [
        Gpu(index=index, name=gpu.name, nvlinks=NvLinks(states=[_state(gpu, link) for link in range(count)]))
        for index, gpu in by_index.items()
    ]
    faulty = [gpu for gpu in gpus if not gpu.is_up or not all(gpu.is_up.values())]
    found = live_findings(("nvlink_down",), gpus=reported) if faulty and reported else []
    for own in found:
        answer.adopt(place, own, f": {_inactive(by_index[own.evidence['gpu']])}")
    if found or not faulty:
        return
    # No sibling does better. Cards with a bridge, some models and some boards leave links unused on every GPU.
    gpu, are_dark = faulty[0], not any(is_up for gpu in gpus for is_up in gpu.is_up.values())
    is_by_design = not gpu.name or BRIDGE_CARD.search(gpu.name) or _BUILT_WITH_FEWER.search(gpu.name)
    is_odd = len(gpus) > 1 if are_dark else len(gpus) == 1
    severity: Severity = "warning" if is_odd and not is_by_design else "info"
    summary = f"{_name(gpu)} has {sum(gpu.is_up.values())} NVLinks up: {_inactive(gpu)}"
    summary += f", and {count_text(len(faulty) - 1, 'other GPU')} can do no better" if faulty[1:] else ""
    step = (
        f"{_MAY_BE_OFF} check that nvidia-fabricmanager runs, look for Xids in dmesg, {_RESET}"
        if are_dark
        else f"Some boards leave links unused: compare with a node that works. If it has more, {_RESET}"
    )
    answer.add(place, "nvlink_down", severity, summary, step)


def _state(gpu: ListedGpu, link: int) -> int | None:
    return 0 if not gpu.is_up else int(gpu.is_up[link]) if link in gpu.is_up else None


def _errors(answer: Answer, place: str | None, name: str, series: Sequence[Errors]) -> bool:
    """Returns True if the GPU has counted errors."""
    first, last = series[0], series[-1]
    rises = Counter({key: count - first[key] for key, count in last.items() if count > first.get(key, count)})
    if not (counts := rises or +Counter(last)):
        return False
    listed = ", ".join(f"{count} {kind} on link {link}" for (kind, link), count in counts.most_common(3))
    is_bad = any(kind == "recovery_failed" for kind, _ in counts) or rises.total() >= LIMITS.nvlink_errors
    is_bad |= sum(count for (kind, _), count in rises.items() if kind == "recovery") > 1
    when = "between the readings" if rises else "since its last reset" + ", and no more since" * (len(series) > 1)
    step = "" if len(series) > 1 or is_bad else "Add a second reading, taken after a run, to see whether they rise."
    summary = f"{name} counted NVLink errors {when}: {listed}"
    answer.add(place, "nvlink_errors", "warning" if is_bad else "info", summary, step)
    return True


def judge_paths(evidence: Evidence) -> Answer:
    answer = Answer()
    for place, rows in evidence.listings(lambda output: output.paths):
        between = Counter(path for row in rows.values() for path in row.to_gpus if path != "X")
        fact = f"nvidia-smi's matrix has {count_text(len(rows), 'GPU')}"
        fact += f", joined by {some(list(between))}" if between else ""
        if adapters := max(len(row.to_adapters) for row in rows.values()):
            near = sum(not {"PIX", "PXB"}.isdisjoint(row.to_adapters) for row in rows.values())
            fact += f", and {count_text(adapters, 'adapter')}; {count_text(near, 'GPU')} can reach one on a PCIe switch"
            _far_adapters(answer, place, rows)
        answer.facts.append(fact)
        _odd_gpus(answer, place, rows)
    return answer


def _far_adapters(answer: Answer, place: str | None, rows: dict[str, GpuPaths]) -> None:
    """A virtual machine often hides the real layout, and a node with few adapters is built that way."""
    if far := [index for index, row in rows.items() if set(row.to_adapters) <= {"SYS", "SOC"}]:
        summary = f"GPU {some(far)} can reach an adapter only through the other CPU, which slows GPUDirect RDMA"
        step = "Compare with a node that works: an adapter may be missing or in the wrong slot."
        answer.add(place, "misconfigured", "info", summary, step)


def _odd_gpus(answer: Answer, place: str | None, rows: dict[str, GpuPaths]) -> None:
    """Only where all the other GPUs are joined alike, as by NVSwitches, is it clear what a GPU should have."""
    best = {i: max((int(path[2:]) for path in row.to_gpus if path[:2] == "NV"), default=0) for i, row in rows.items()}
    top = max(best.values())
    sound, odd = [i for i in rows if best[i] == top], [i for i in rows if best[i] < top]
    paths = {path for i in sound for column, path in enumerate(rows[i].to_gpus) if str(column) in sound}
    if odd and len(sound) > max(len(odd), 2) and paths == {"X", f"NV{top}"}:
        summary = f"GPU {some(odd)} is joined to the others by {best[odd[0]]} NVLinks, where they have {top}"
        answer.add(place, "nvlink_down", "warning", summary)
