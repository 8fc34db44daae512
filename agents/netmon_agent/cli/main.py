"""The `netmon-agent` command. Subcommands import what is heavy only when they run."""

from __future__ import annotations

from netmon.cli import common

app = common.new_app("Reads a node's RDMA ports and GPUs, and runs probes for netmon.")


def main() -> None:
    common.run(app, "netmon-agent", lambda _: common.USAGE_EXIT)
