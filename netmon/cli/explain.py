"""The command `netmon explain`."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path

import click

from netmon.base.errors import InputError
from netmon.model.logs import LAYOUT_KEYS, MODEL_KEYS, SWITCH_KEYS, Given, Log, Section, Steps
from netmon.model.probe import ProbeStatus
from netmon.terminal import common, options, probe_options
from netmon.terminal.options import FLOAT, INT, positive

_SWITCHES = {"1": 1, "on": 1, "true": 1, "yes": 1, "": 1, "0": 0, "off": 0, "false": 0, "no": 0}


@click.command()
@click.argument(
    "files",
    nargs=-1,
    type=options.PATH,
    metavar="[FILE]...",
    help="Logs, folders of logs, or recordings made by watch. - is standard input.",
)
@click.option("--node-counts", metavar="N,N...", help="The node count of each file in order, if the logs do not say.")
@click.option("--link-gbps", type=FLOAT, callback=positive, help="The rate of one GPU's link.")
@click.option("--gpus-per-node", type=INT, callback=positive, help="The GPUs in a node, if the logs do not say.")
@click.option("--nvlink-domain", type=INT, callback=positive, metavar="GPUS", help="The job's GPUs in one NVL72 rack.")
@click.option(
    "--model",
    default="",
    show_default=False,
    metavar="KEY=N,...",
    help=f"Training: {', '.join(MODEL_KEYS)}. gated is on or off. Unless stated, ffn is 4 times hidden.",
)
@click.option(
    "--layout",
    default="",
    show_default=False,
    metavar="KEY=N,...",
    help=f"Training: {', '.join(LAYOUT_KEYS)}. The last four are on or off. Unless stated, etp is tp, "
    "the other sizes are 1, the optimizer is distributed, and gradients have 16 bits.",
)
@click.option("--peak-tflops", type=FLOAT, callback=positive, help="One GPU's peak rate, for the MFU.")
@click.option(
    "--sequences-per-second", type=FLOAT, callback=positive, help="A training run's throughput, in place of its log."
)
@probe_options.collapse_ratio
@probe_options.strict
@click.option("--push", is_flag=True, help="Store the runs in the collector.")
@options.collector
@click.option("--markdown", is_flag=True, help="Print Markdown, for a bug report.")
@options.as_json
def explain(
    files: Sequence[Path],
    node_counts: str | None,
    link_gbps: float | None,
    gpus_per_node: int | None,
    nvlink_domain: int | None,
    model: str,
    layout: str,
    peak_tflops: float | None,
    sequences_per_second: float | None,
    collapse_ratio: float,
    strict: bool,
    push: bool,
    collector: str,
    markdown: bool,
    as_json: bool,
) -> None:
    """Explain a slow or failed run from its logs. Say whether the network is the cause, and what to check next."""
    from netmon.explain.verdict import explain as judge
    from netmon.formats.logs.files import read_logs
    from netmon.terminal import explain_output

    if markdown and as_json:
        raise InputError("give --json or --markdown, not both")
    if not files and not sequences_per_second:
        raise InputError("give the logs to explain, or - for standard input")
    given = Given(
        node_counts=[] if node_counts is None else probe_options.parse_counts(node_counts, "--node-counts"),
        link_gbps=link_gbps,
        gpus_per_node=gpus_per_node,
        nvlink_domain_gpus=nvlink_domain,
        peak_tflops=peak_tflops,
        job=_parse_job(model, "--model", MODEL_KEYS) | _parse_job(layout, "--layout", LAYOUT_KEYS),
        collapse_ratio=collapse_ratio,
    )
    if 0 in given.node_counts:
        raise InputError("--node-counts: a run has at least 1 node")
    logs = read_logs(list(files))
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
            result.pairs = []  # The collector would treat them as a new probe, and clear its findings.
        with Client(collector, "operator") as client:
            common.note(f"pushed to the collector as {client.call('POST', '/api/v1/runs', ProbeStatus, result).id}")
    sys.exit(common.verdict_exit(result.verdict, strict))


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
