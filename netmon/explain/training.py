"""Judges whether training steps get shorter on more nodes, and whether the fabric could be the cause if not."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Sequence

from netmon.base.units import count_text
from netmon.explain import steps
from netmon.explain.job import Job, is_moe
from netmon.explain.outcome import Outcome
from netmon.explain.placing import Placed
from netmon.explain.suspects import WATCH
from netmon.model.logs import Given, Steps
from netmon.model.scaling import Run, Scaling, StepFit, Suspect
from netmon.rules.probes.findings import port_evidence

_PLATEAU_GAIN_RATIO = 0.1  # for twice the nodes or more
_GOOD_MFU_RATIO, _LOW_MFU_RATIO, _LOW_MOE_MFU_RATIO = 0.35, 0.25, 0.15
_TRAFFIC_NAMES = {"ep": "expert", "tp": "tensor", "cp": "context", "dp": "data", "pp": "pipeline"}
# These tools do not have Megatron's flags for overlapping the traffic of data parallelism.
_SHARDING_TRIALS = {
    "torchtitan": "shard within a node and replicate across nodes (data_parallel_replicate_degree)",
    "deepspeed": 'run with "overlap_comm": true, with a lower ZeRO stage, or with more gradient accumulation',
}
_GROWING_WORK = Suspect(
    cause="Something that builds up in the job or on a node",
    why="leaked memory, garbage collection, hot GPUs, longer sequences and uneven experts all make later steps longer",
    confirm="restart from a checkpoint to see whether the first steps are fast again, and profile a late step",
)


def judge_training(placed: Sequence[Placed], given: Given, doc: Scaling) -> list[Outcome]:
    made: list[tuple[Run, Job]] = []
    outcomes = []
    for one in placed:
        if not (measured := one.section.steps):
            continue
        run = steps.to_run(one, one.nodes, measured, given, doc.notes) if one.nodes else None
        if measured.warming_up:
            doc.runs += [run] if run else []
            why = f"{one.log.name} has only the job's first step, which includes warming up: add later steps"
            outcomes.append(Outcome("step", "undetermined", why))
            continue
        made += [(run, one.job)] if run else []
        if measured.growth_ratios:
            outcomes.append(_growth(measured, measured.growth_ratios, run))
            doc.suspects.append(_GROWING_WORK)
        elif not run and measured.mfu_ratio is not None and _is_low(measured.mfu_ratio, one.job):
            outcomes.append(Outcome("step", "slow", f"{one.log.name} has an MFU of {measured.mfu_ratio:.2%}"))
    if made:
        grown = [outcome for outcome in outcomes if outcome.verdict == "slow"]
        outcomes.insert(0, _compared(made, given, doc))
        if outcomes[0].verdict in ("plateau", "slow"):
            doc.notes += [outcome.summary for outcome in grown]
            doc.suspects += _suspects(*made[-1])
        elif grown and _uses_fabric(made[-1][0]):
            doc.suspects.append(_fabric_suspect(made[-1][0])[0])
    return outcomes


def _growth(measured: Steps, ratios: tuple[float, float], run: Run | None) -> Outcome:
    early, late = ratios
    seconds = run.step_seconds if run else measured.seconds
    span = f"from {early * seconds:.3g} to {late * seconds:.3g} s, " if seconds else ""
    where = f" on {count_text(run.nodes, 'node')}" if run else ""
    text = f"The step time grows during the run{where}, {span}to {late / early:.2f} times what it was"
    return Outcome("step", "slow", text + (_off_fabric(run) if run else ""))


def _compared(made: list[tuple[Run, Job]], given: Given, doc: Scaling) -> Outcome:
    made.sort(key=lambda entry: entry[0].nodes)
    runs = [run for run, _ in made]
    doc.runs += runs
    last, job = made[-1]
    doc.notes += filter(None, (_traffic_note(last, job), _overlap_note(last)))
    if differing := [
        key for key in ("layers", "hidden", "sequence") if len({j.get(key) for _, j in made} - {None}) > 1
    ]:
        why = f"The training runs differ in {', '.join(differing)}, so their steps cannot be compared"
        return Outcome("step", "undetermined", why)
    batches = {j.get("batch") for _, j in made} - {None}
    speeds = _speeds(runs, batches, doc.notes)
    scaled = _scaling(runs, speeds, batches, given, doc) if speeds else None
    unlike = _unlike(made, speeds, given.collapse_ratio) if speeds else None
    if scaled and scaled.verdict != "healthy":
        doc.notes += [unlike.summary] if unlike else []
        return scaled
    return unlike or scaled or _single(last, job, runs[0].nodes == last.nodes)


def _speeds(runs: Sequence[Run], batches: set[int | None], notes: list[str]) -> list[float] | None:
    """Returns the work that each run does in a second, in the best unit that all of them have."""
    counted = all(run.ranks for run in runs)
    sizes = [(counted and run.ranks) or run.nodes for run in runs]
    for speeds in (
        [run.sequences_per_s or 0 for run in runs],
        [(run.tokens_per_gpu_per_s or 0) * size for run, size in zip(runs, sizes, strict=True)],
        [(run.tflops_per_gpu or 0) * size for run, size in zip(runs, sizes, strict=True)],
    ):
        if all(speeds):
            return speeds
    if len(batches) > 1 or not all(run.step_seconds for run in runs):
        notes.append("The runs cannot be compared until each one's batch size is known")
        return None
    if len(runs) > 1:
        notes.append("The logs do not give the batch size: the speed-up holds if it was the same in every run")
    return [1 / (run.step_seconds or 1) for run in runs]


def _unlike(made: Sequence[tuple[Run, Job]], speeds: Sequence[float], ratio: float) -> Outcome | None:
    """Returns an outcome if two runs with the same settings, on as many nodes and GPUs, differ much in speed."""
    like = defaultdict(list)
    for speed, (run, job) in sorted(zip(speeds, made, strict=True), key=lambda entry: entry[0]):
        like[run.tool, run.nodes, run.ranks, frozenset(job.items())].append((speed, run))
    worst = min(like.values(), key=lambda runs: runs[0][0] / runs[-1][0])
    kept, slow, fast = worst[0][0] / worst[-1][0], worst[0][1], worst[-1][1]
    if kept >= ratio:
        return None
    one, other = (_speed_text(run) + f" in {run.source}" * (slow.source != fast.source) for run in (slow, fast))
    text = f"Like runs on {count_text(slow.nodes, 'node')} differ: one has {kept:.0%} of another's speed"
    return Outcome("step", "slow", f"{text}. {one}. {other}{_off_fabric(slow)}")


def _scaling(
    runs: Sequence[Run], speeds: Sequence[float], batches: set[int | None], given: Given, doc: Scaling
) -> Outcome | None:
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


def _speed_text(run: Run) -> str:
    if run.step_seconds:
        return f"A step takes {run.step_seconds:.3g} s"
    if run.tokens_per_gpu_per_s:
        return f"A GPU trains on {run.tokens_per_gpu_per_s:.0f} tokens/s"
    return f"The job trains on {run.sequences_per_s:g} sequences/s"


def _off_fabric(run: Run) -> str:
    where = "on one node" if run.nodes == 1 else "in one NVLink domain"
    return "" if _uses_fabric(run) else f". It runs {where}, so the fabric is not involved"


def _is_low(mfu_ratio: float, job: Job) -> bool:
    return mfu_ratio < (_LOW_MOE_MFU_RATIO if is_moe(job) else _LOW_MFU_RATIO)


def _single(run: Run, job: Job, one_count: bool) -> Outcome:
    text = f"{_speed_text(run)} on {count_text(run.nodes, 'node')}"
    if run.mfu_ratio is not None:
        text += f", an MFU of {run.mfu_ratio:.2%}"
    text += _off_fabric(run)
    if run.mfu_ratio is not None and run.mfu_ratio >= _GOOD_MFU_RATIO:
        return Outcome("step", "healthy", text)
    if run.mfu_ratio is not None and _is_low(run.mfu_ratio, job):
        return Outcome("step", "slow", text)
    if _uses_fabric(run) and one_count:
        text += ". To see whether the fabric holds it back, add a log on another node count"
    return Outcome("step", "undetermined", text)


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
    if trial := _SHARDING_TRIALS.get(run.tool):
        why = "gradients, and parameters if they are sharded, cross the fabric in every step"
        return Suspect(cause="Gradient and parameter traffic that is not overlapped", why=why, confirm=trial), 1.5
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


def _fabric_suspect(run: Run) -> tuple[Suspect, float]:
    stalled = port_evidence(run).get("stall_ratio_by_port")
    fabric = Suspect(
        cause="A slow or congested fabric",
        why=f"{count_text(len(stalled), 'port')} waited during the run" if stalled else "step times cannot rule it out",
        confirm=f"{WATCH} shows whether the ports are busy, waiting or idle; or netmon-agent probe allreduce",
    )
    return fabric, 4.0 if stalled else 1.0


def _suspects(run: Run, job: Job) -> list[Suspect]:
    own_work = Suspect(
        cause="Time that is not communication",
        why="data loading, logging, the optimizer, small micro-batches and pipeline bubbles do not scale",
        confirm="profile one step (nsys profile, or Megatron's --timing-log-level 2)",
    )
    if not _uses_fabric(run):
        own_work.why = "data loading, small micro-batches, recomputation and unfused kernels all lower the MFU"
        return [own_work]
    ranked = [(own_work, 2.0), _fabric_suspect(run), *filter(None, [_overlap_suspect(run, job)])]
    if chatty := [key.upper() for key in ("tp", "ep", "cp") if run.traffic.get(key) == "fabric"]:
        layout = Suspect(
            cause="The parallel layout",
            why=f"{' and '.join(chatty)} traffic crosses the fabric in every layer",
            confirm="run with a layout that keeps it inside an NVLink domain",
        )
        ranked.append((layout, 3.5))
    return [suspect for suspect, _ in sorted(ranked, key=lambda entry: -entry[1])]
