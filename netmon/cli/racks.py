"""The command `netmon racks`."""

from __future__ import annotations

import click

from netmon.base.errors import InputError
from netmon.base.hostlists import brief, compress
from netmon.model.racks import RacksDocument
from netmon.terminal import common, options

_NONE = "no node has reported an NVLink domain that spans nodes"


@click.command()
@click.option(
    "--format",
    "slurm_format",
    type=options.Choice(["slurm-block"]),
    help="Print Slurm's topology.conf for the block plugin, with a block for each domain.",
)
@options.collector
@options.as_json
def racks(slurm_format: str | None, collector: str, as_json: bool) -> None:
    """List the NVLink domains (NVL72 racks) and their nodes."""
    from netmon.client import Client

    if slurm_format and as_json:
        raise InputError("--format prints only a topology.conf, so it does not go with --json")
    with Client(collector, "reader", timeout_seconds=30) as client:
        too_old = f"the collector at {client.url} is too old to know of NVLink domains: upgrade it"
        document = client.call("GET", "/api/v1/racks", RacksDocument, too_old=too_old)
    (common.print_json if as_json else _print_blocks if slurm_format else _print_table)(document)


def _print_table(document: RacksDocument) -> None:
    from netmon.terminal.render import console, print_table

    if not document.racks:
        common.note(_NONE)
        return
    listed = [(rack.nvlink_domain, rack.nodes) for rack in document.racks] + [("none", document.other_nodes)]
    rows = ([domain, str(len(nodes)), compress(nodes)] for domain, nodes in listed if nodes)
    print_table(console(), ["NVLink domain", "count", "nodes"], rows, gap=False)


def _print_blocks(document: RacksDocument) -> None:
    from netmon.formats.slurm_writer import format_racks

    # A block of one node would make 1 the size that Slurm plans by.
    blocks = [rack for rack in document.racks if len(rack.nodes) > 1]
    if not blocks:
        raise InputError(f"{_NONE}. `netmon topology FILE --format slurm-block` makes blocks of the leaves")
    conf = format_racks(blocks)
    if alone := [rack.nodes[0] for rack in document.racks if len(rack.nodes) == 1] + document.other_nodes:
        common.note(f"warning: left out {brief(alone)}, which NVLink is not known to join to another node")
    least, most = (pick((rack.nodes for rack in blocks), key=len) for pick in (min, max))
    if len(least) < len(most):
        common.note(
            f"warning: BlockSizes starts at {len(least)}, the size of {brief(least)}, where the largest block has "
            f"{len(most)} nodes: check that every node of that rack has reported"
        )
    print(conf, end="")
