"""The `netmon` command. Subcommands import what is heavy only when they run."""

from __future__ import annotations

from collections.abc import Sequence

from netmon.cli import (
    demo,
    explain,
    forget,
    history,
    qualify,
    record,
    scale_test,
    serve,
    silence,
    status,
    token,
    topology,
)
from netmon.terminal import common

app = common.new_app("Network health and InfiniBand congestion monitor for GPU clusters.")
app.command()(serve.serve)
app.command()(status.status)
app.command()(history.history)
app.command()(scale_test.scale_test)
app.command()(explain.explain)
app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})(qualify.qualify)
app.command()(topology.topology)
app.command()(record.record)
app.command()(record.replay)
app.command()(demo.demo)
app.command()(silence.silence)
app.command()(forget.forget)
app.command()(token.token)


def _failure_exit(arguments: Sequence[str]) -> int:
    return common.STATUS_EXIT["unknown"] if arguments[0] in ("status", "qualify") else common.USAGE_EXIT


def main() -> None:
    common.run(app, "netmon", _failure_exit)
