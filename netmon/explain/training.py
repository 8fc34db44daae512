"""Judges whether training steps get shorter on more nodes, and whether the fabric could be the cause if not."""

from __future__ import annotations

import statistics
from collections.abc import Sequence

from netmon.base.units import count_text
from netmon.explain import steps
from netmon.explain.job import Job, is_moe
from netmon.explain.outcome import Outcome
from netmon.explain.placing import Placed
from netmon.explain.suspects import WATCH
from netmon.model.logs import Given
from netmon.model.scaling import Run, Scaling, StepFit, Suspect
from netmon.rules.probes.findings import port_evidence

_PLATEAU_GAIN_RATIO = 0.1  # for twice the nodes or more
_GOOD_MFU_RATIO, _LOW_MFU_RATIO, _LOW_MOE_MFU_RATIO = 0.35, 0.25, 0.15
_TRAFFIC_NAMES = {"ep": "expert", "tp": "tensor", "cp": "context", "dp": "data", "pp": "pipeline"}


def judge_training(placed: Sequence[Placed], given: Given, doc: Scaling) -> list[Outcome]:
    made = [
        (steps.to_run(one, one.nodes, one.section.steps, given, doc.notes), one.job)
        for one in placed
        if one.nodes and one.section.steps
    ]
    if not made:
        return []
    made.sort(key=lambda entry: entry[0].nodes)
    doc.runs += [run for run, _ in made]
    last, job = made[-1]
    doc.notes += filter(None, (_traffic_note(last, job), _overlap_note(last)))
    if differing := [
        key for key in ("layers", "hidden", "sequence") if len({j.get(key) for _, j in made} - {None}) > 1
    ]:
        why = f"The training runs differ in {', '.join(differing)}, so their steps cannot be compared"
        return [Outcome("step", "undetermined", why)]
    outcome = _scaling([run for run, _ in made], {j.get("batch") for _, j in made} - {None}, given, doc)
    outcome = outcome or _single(last, job)
    if outcome.verdict in ("plateau", "slow"):
        doc.suspects += _suspects(last, job)
    return [outcome]


def _scaling(runs: Sequence[Run], batches: set[int | None], given: Given, doc: Scaling) -> Outcome | None:
    by_sequences = all(run.sequences_per_s for run in runs)
    if not by_sequences and (len(batches) > 1 or not all(run.step_seconds for run in runs)):
        doc.notes.append("The runs cannot be compared until each one's batch size is known")
        return None
    speeds = [(run.sequences_per_s or 0) if by_sequences else 1 / (run.step_seconds or 1) for run in runs]
    speed_of = {
        nodes: statistics.median(speed for run, speed in zip(runs, speeds, strict=True) if run.nodes == nodes)
        for nodes in dict.fromkeys(run.nodes for run in runs)
    }
    if len(speed_of) < 2:
        return None
    fewest, most = runs[0].nodes, runs[-1].nodes
    for run, speed in zip(runs, speeds, strict=True):
        run.speedup_ratio = speed / speed_of[fewest]
        run.efficiency_ratio = run.speedup_ratio * fewest / run.nodes
    if not by_sequences:
        doc.notes.append("The logs do not give the batch size: the speed-up holds if it was the same in every run")
    if len(batches) <= 1 and all(run.step_seconds for run in runs):
        _fit(runs, doc)
    efficiency_of = {nodes: speed / speed_of[fewest] * fewest / nodes for nodes, speed in speed_of.items()}
    doc.plateau_from_nodes = start = _plateau_start(speed_of)
    # Report a smaller run that scales badly even if the largest run scales well.
    losing = [nodes for nodes, efficiency in efficiency_of.items() if efficiency < given.collapse_ratio]
    last = losing[-1] if losing and not start else most
    text = f"from {fewest} to {last} nodes training gets {speed_of[last] / speed_of[fewest]:.2f} times as fast"
    text += f" ({efficiency_of[last]:.0%} efficiency)"
    if start:
        at = next(run for run in runs if run.nodes == start)
        times = f", at {at.step_seconds:.3g} s a step" if at.step_seconds else ""
        trend = "slower" if speed_of[most] < (1 - _PLATEAU_GAIN_RATIO) * speed_of[start] else "no faster"
        return Outcome("step", "plateau", f"Training gets {trend} from {count_text(start, 'node')} on{times}: {text}")
    return Outcome("step", "slow" if losing else "healthy", text.capitalize())


def _plateau_start(speed_of: dict[int, float]) -> int | None:
    for nodes in list(speed_of)[:-1]:
        gains = [(more / nodes - 1, speed / speed_of[nodes] - 1) for more, speed in speed_of.items() if more > nodes]
        if all(gain < _PLATEAU_GAIN_RATIO * min(ideal, 1) for ideal, gain in gains):
            return nodes
    return None


def _fit(runs: Sequence[Run], doc: Scaling) -> None:
    scaling, fixed = statistics.linear_regression([1 / r.nodes for r in runs], [r.step_seconds or 0 for r in runs])
    if scaling > 0 and fixed >= 0:
        doc.step_fit = StepFit(fixed_seconds=fixed, scaling_seconds=scaling)
        doc.notes.append(
            f"A step takes about {fixed:.3g} s that more nodes do not shorten, plus {scaling:.3g} s / nodes"
        )


def _single(run: Run, job: Job) -> Outcome:
    speed = f"A step takes {run.step_seconds:.3g} s" if run.step_seconds else f"{run.sequences_per_s:g} sequences/s"
    text = f"{speed} on {count_text(run.nodes, 'node')}"
    if run.mfu_ratio is not None:
        text += f", an MFU of {run.mfu_ratio:.2%}"
    if not _uses_fabric(run):
        text += (
            f". It runs {'on one node' if run.nodes == 1 else 'in one NVLink domain'}, so the fabric is not involved"
        )
    if run.mfu_ratio is not None and run.mfu_ratio >= _GOOD_MFU_RATIO:
        return Outcome("step", "healthy", text)
    if run.mfu_ratio is not None and run.mfu_ratio < (_LOW_MOE_MFU_RATIO if is_moe(job) else _LOW_MFU_RATIO):
        return Outcome("step", "slow", text)
    more = ". To see whether the fabric holds it back, add a log on another node count" if _uses_fabric(run) else ""
    return Outcome("step", "undetermined", text + more)


def _uses_fabric(run: Run) -> bool:
    return run.nodes > 1 and (not run.traffic or "fabric" in run.traffic.values())


def _traffic_note(run: Run, job: Job) -> str | None:
    parts = [
        f"{name} traffic ({key.upper()}) {'stays on NVLink' if run.traffic[key] == 'nvlink' else 'crosses the fabric'}"
        for key, name in _TRAFFIC_NAMES.items()
        if key in run.traffic
    ]
    unstated = "" if "tp" in job else " (with TP=1, since no other size is stated)"
    return f"On {run.nodes} nodes {'; '.join(parts)}{unstated}" if parts else None


def _overlap_note(run: Run) -> str | None:
    if run.gradient_seconds is None:
        return None
    total = run.gradient_seconds + (run.parameter_seconds or 0)
    gathered = f" and parameters {run.parameter_seconds:.3g} s" if run.parameter_seconds else ""
    share = f" ({total / run.step_seconds:.1%} of it)" if run.step_seconds else ""
    return (
        f"At the link rate on {run.nodes} nodes, gradients need at least {run.gradient_seconds:.3g} s{gathered}. "
        f"Without overlap_grad_reduce and overlap_param_gather that adds {total:.3g} s to a step{share}, "
        "on a healthy fabric too; with them, computation can hide nearly all of it"
    )


def _overlap_suspect(run: Run, job: Job) -> tuple[Suspect, float] | None:
    least = {"overlap_grad_reduce": run.gradient_seconds, "overlap_param_gather": run.parameter_seconds}
    if job.get("distributed_optimizer") == 0:
        del least["overlap_param_gather"]
    names = [name for name in least if not job.get(name)]
    if not names:
        return None
    off = [name for name in names if name in job]
    exposed = sum(least[name] or 0 for name in off)
    why = (
        f"{' and '.join(off)} off"
        if off
        else "unless it overlaps with computation, it does not get shorter on more nodes"
    )
    why += f", which adds at least {exposed:.3g} s to a step" if exposed else ""
    flags = " ".join(f"--{name.replace('_', '-')}" for name in names)
    minor = bool(exposed and run.step_seconds and exposed < 0.02 * run.step_seconds)
    suspect = Suspect(
        cause="Gradient and parameter traffic that is not overlapped", why=why, confirm=f"run with {flags}"
    )
    return suspect, 0.5 if minor else 3 if off else 1.5


def _suspects(run: Run, job: Job) -> list[Suspect]:
    own_work = Suspect(
        cause="Time that is not communication",
        why="data loading, logging, the optimizer, small micro-batches and pipeline bubbles do not scale",
        confirm="profile one step (nsys profile, or Megatron's --timing-log-level 2)",
    )
    if not _uses_fabric(run):
        own_work.why = "data loading, small micro-batches, recomputation and unfused kernels all lower the MFU"
        return [own_work]
    stalled = port_evidence(run).get("stall_ratio_by_port")
    fabric = Suspect(
        cause="A slow or congested fabric",
        why=f"{count_text(len(stalled), 'port')} waited during the run" if stalled else "step times cannot rule it out",
        confirm=f"{WATCH} shows whether the ports are busy, waiting or idle; or netmon-agent probe allreduce",
    )
    ranked = [(own_work, 2.0), (fabric, 4.0 if stalled else 1.0), *filter(None, [_overlap_suspect(run, job)])]
    if chatty := [key.upper() for key in ("tp", "ep", "cp") if run.traffic.get(key) == "fabric"]:
        layout = Suspect(
            cause="The parallel layout",
            why=f"{' and '.join(chatty)} traffic crosses the fabric in every layer",
            confirm="run with a layout that keeps it inside an NVLink domain",
        )
        ranked.append((layout, 3.5))
    return [suspect for suspect, _ in sorted(ranked, key=lambda entry: -entry[1])]
