"""The command `netmon why`."""

from __future__ import annotations

import sys
from pathlib import Path

import click
from msgspec.structs import replace

from netmon.base.text import printable
from netmon.terminal import common, options
from netmon.terminal.options import FLOAT, positive


@click.command()
@click.option(
    "--traces",
    "folder",
    type=options.PATH,
    required=True,
    metavar="DIR",
    help="The Flight Recorder dumps, RAS answers and logs of one run. A dump's rank is the last number in its name.",
)
@click.option("--link-gbps", type=FLOAT, callback=positive, help="The rate of one GPU's link.")
@click.option("--strict", is_flag=True, help="Exit 1 unless the job is healthy, and 3 if that is undetermined.")
@options.as_json
def why(folder: Path, link_gbps: float | None, strict: bool, as_json: bool) -> None:
    """Say why a PyTorch job hung, failed or is slow, and which rank is at fault."""
    from netmon.formats.traces.folder import read_traces
    from netmon.rules.jobs.verdict import judge_traces
    from netmon.terminal.render import print_job

    result = replace(judge_traces(read_traces(folder), link_gbps), job=printable(folder.resolve().name))
    (common.print_json if as_json else print_job)(result)
    sys.exit(common.verdict_exit(result.verdict, strict))
