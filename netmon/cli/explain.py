"""`netmon explain`"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from netmon.base.errors import InputError
from netmon.model.logs import LAYOUT_KEYS, MODEL_KEYS, SWITCH_KEYS, Given, Log, Section, Steps
from netmon.model.probe import ProbeStatus
from netmon.model.scaling import DEFAULT_COLLAPSE_RATIO
from netmon.terminal import common
from netmon.terminal import probe_options as opt

_SWITCHES = {"1": 1, "on": 1, "true": 1, "yes": 1, "": 1, "0": 0, "off": 0, "false": 0, "no": 0}


def explain(
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="FILE", help="Logs, folders of logs, or recordings of watch. - is standard input."),
    ] = None,
    node_counts: Annotated[
        str | None, typer.Option(metavar="N,N...", help="For the files in order, where the logs do not say.")
    ] = None,
    link_gbps: Annotated[float | None, typer.Option(callback=opt.positive, help="The rate of one GPU's link.")] = None,
    gpus_per_node: Annotated[int | None, typer.Option(callback=opt.positive, help="Where the logs do not say.")] = None,
    nvlink_domain: Annotated[
        int | None, typer.Option(callback=opt.positive, metavar="GPUS", help="The job's GPUs in one NVL72 rack.")
    ] = None,
    model: Annotated[str, typer.Option(metavar="KEY=N,...", help=f"Training: {', '.join(MODEL_KEYS)}.")] = "",
    layout: Annotated[str, typer.Option(metavar="KEY=N,...", help=f"Training: {', '.join(LAYOUT_KEYS)}.")] = "",
    peak_tflops: Annotated[
        float | None, typer.Option(callback=opt.positive, help="One GPU's peak, for the MFU.")
    ] = None,
    sequences_per_second: Annotated[
        float | None, typer.Option(callback=opt.positive, help="A training run's throughput, in place of its log.")
    ] = None,
    collapse_ratio: opt.CollapseRatio = DEFAULT_COLLAPSE_RATIO,
    strict: opt.Strict = False,
    push: Annotated[bool, typer.Option("--push", help="Store the runs in the collector.")] = False,
    collector: common.CollectorOption = common.DEFAULT_COLLECTOR,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown, for a bug report.")] = False,
    as_json: common.JsonOption = False,
) -> None:
    """Explain a slow run from its logs. Say whether it is the network, and what to check next."""
    from netmon.explain.verdict import explain as judge
    from netmon.formats.logs.files import read_logs
    from netmon.terminal import explain_output

    if markdown and as_json:
        raise InputError("give --json or --markdown, not both")
    if not files and not sequences_per_second:
        raise InputError("give the logs to explain, or - for standard input")
    given = Given(
        node_counts=[] if node_counts is None else opt.parse_counts(node_counts, "--node-counts"),
        link_gbps=link_gbps,
        gpus_per_node=gpus_per_node,
        nvlink_domain_gpus=nvlink_domain,
        peak_tflops=peak_tflops,
        job=_parse_job(model, "--model", MODEL_KEYS) | _parse_job(layout, "--layout", LAYOUT_KEYS),
        collapse_ratio=collapse_ratio,
    )
    if 0 in given.node_counts:
        raise InputError("--node-counts: a run has at least 1 node")
    logs = read_logs(files or [])
    if sequences_per_second:
        steps = Steps(tool="given", sequences_per_s=sequences_per_second)
        logs.append(Log(name="--sequences-per-second", sections=[Section(steps=steps)]))
    result = judge(logs, given)
    if as_json:
        common.print_json(result)
    elif markdown:
        print(explain_output.markdown(result, logs), flush=True)
    else:
        explain_output.print_explanation(result, logs)
    if push:
        from netmon.client import Client

        if not result.runs:
            raise InputError("there are no runs to push")
        if not any(log.probe for log in logs):
            result.pairs = []  # the collector would take them for a fresh probe, which clears findings
        with Client(collector, "operator") as client:
            common.note(f"pushed to the collector as {client.call('POST', '/api/v1/runs', ProbeStatus, result).id}")
    raise typer.Exit(opt.exit_status(result.verdict, strict))


def _parse_job(text: str, flag: str, keys: Sequence[str]) -> dict[str, int]:
    job = {}
    for entry in text.replace(",", " ").split():
        key, _, value = entry.lower().replace("-", "_").partition("=")
        if key not in keys:
            raise InputError(f"{flag}: {key[:40]!r} is not one of {', '.join(keys)}")
        if key in SWITCH_KEYS and value in _SWITCHES:
            job[key] = _SWITCHES[value]
        elif key not in SWITCH_KEYS and value.isdecimal() and len(value) < 10 and int(value):
            job[key] = int(value)
        else:
            raise InputError(f"{flag}: {key} must be {'on or off' if key in SWITCH_KEYS else 'a whole number above 0'}")
    return job
