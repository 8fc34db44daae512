"""Turns each training run into a `Run`, with its throughput, its MFU and the traffic that it must send."""

from __future__ import annotations

from netmon.base.errors import InputError
from netmon.explain import job as arithmetic
from netmon.explain.placing import Placed, ports_of
from netmon.model.logs import Given, Steps
from netmon.model.scaling import Run


def to_run(placed: Placed, nodes: int, steps: Steps, given: Given, notes: list[str]) -> Run:
    job, gpus = placed.job, placed.gpus
    run = Run(tool=steps.tool, nodes=nodes, phase="step", ranks=gpus, hosts=placed.hosts, source=placed.log.name)
    run.ports, run.step_seconds, run.sequences_per_s = ports_of(placed.log), steps.seconds, steps.sequences_per_s
    run.tokens_per_gpu_per_s = steps.tokens_per_gpu_per_s
    if steps.tokens_per_gpu_per_s and gpus and "sequence" in job:
        run.sequences_per_s = steps.tokens_per_gpu_per_s * gpus / job["sequence"]
    if "batch" in job and steps.seconds:
        run.sequences_per_s = job["batch"] / steps.seconds
    elif "batch" in job and run.sequences_per_s:
        run.step_seconds = job["batch"] / run.sequences_per_s
    if gpus and not arithmetic.fits(job, gpus):
        sizes = ", ".join(f"{key}={job[key]}" for key in ("tp", "cp", "pp", "ep", "etp") if key in job)
        problem = f"{placed.log.name}: {sizes} cannot be laid out on {gpus} GPUs"
        if given.job or given.gpus_per_node or given.node_counts:
            raise InputError(problem)
        notes.append(problem)
        return run
    _add_mfu(run, placed, steps, given, notes)
    if nodes > 1:
        _add_traffic(run, placed, given, notes)
    return run


def _add_mfu(run: Run, placed: Placed, steps: Steps, given: Given, notes: list[str]) -> None:
    if steps.mfu_ratio is not None and not (given.peak_tflops and steps.tflops_per_gpu):
        run.tflops_per_gpu, run.mfu_ratio = steps.tflops_per_gpu, steps.mfu_ratio
        return
    job, needs = placed.job, []
    missing = arithmetic.missing_shape(job) + ["batch"] * (run.sequences_per_s is None and "batch" not in job)
    # Use the tool's own figure if the model's shape is incomplete, or if its layers are not all alike.
    if steps.tflops_per_gpu and (missing or not run.ranks or not run.sequences_per_s or job.get("irregular")):
        run.tflops_per_gpu = steps.tflops_per_gpu
    elif job.get("irregular"):
        needs.append("Megatron's --log-throughput, since this model is not a plain transformer")
    elif missing or not run.ranks:
        needs += [f"--model with {', '.join(missing)}"] * bool(missing) + ["--gpus-per-node"] * (not run.ranks)
    else:
        run.tflops_per_gpu = arithmetic.flops_per_sequence(job) * (run.sequences_per_s or 0) / run.ranks / 1e12
    if not given.peak_tflops:
        needs.append("--peak-tflops")
    elif run.tflops_per_gpu:
        run.mfu_ratio = run.tflops_per_gpu / given.peak_tflops
        if run.mfu_ratio > 1:
            raise InputError(f"{run.source}: the MFU would be {run.mfu_ratio:.0%}: check --peak-tflops and the model")
    if needs:
        notes.append(f"For the MFU, give {' and '.join(needs)}")


def _add_traffic(run: Run, placed: Placed, given: Given, notes: list[str]) -> None:
    job, domain_gpus = placed.job, given.nvlink_domain_gpus or placed.gpus_per_node
    has_layout = any(key in job for key in ("tp", "cp", "pp", "ep", "layers"))
    needs = ["--layout (such as tp=1,ep=8)"] * (not has_layout) + ["--gpus-per-node"] * (not run.ranks)
    needs += ["--nvlink-domain"] * ("multi_node_nvlink" in placed.section.signs and not given.nvlink_domain_gpus)
    if needs or not run.ranks or not domain_gpus:
        notes.append(f"To see which traffic crosses the fabric, give {' and '.join(needs)}")
        return
    run.traffic = arithmetic.traffic(job, run.ranks, domain_gpus)
    if arithmetic.missing_shape(job) or job.get("irregular") or run.traffic.get("dp") != "fabric":
        return
    if not given.link_gbps:
        notes.append("For the time that gradients and parameters need on the fabric, give --link-gbps")
        return
    gradient_bytes, parameter_bytes = arithmetic.synchronised_bytes(job, run.ranks, domain_gpus)
    bytes_per_s = given.link_gbps * 1e9 / 8
    run.gradient_seconds, run.parameter_seconds = gradient_bytes / bytes_per_s, parameter_bytes / bytes_per_s
