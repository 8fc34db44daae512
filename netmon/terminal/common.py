"""What `netmon` and `netmon-agent` share: common options, output and the way they fail."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Annotated, NoReturn

import msgspec
import typer

from netmon import __version__
from netmon.base.errors import InputError
from netmon.model.health import Status
from netmon.terminal.process import DEFAULT_COLLECTOR as DEFAULT_COLLECTOR
from netmon.terminal.process import USAGE_EXIT as USAGE_EXIT
from netmon.terminal.process import log_to_stderr as log_to_stderr
from netmon.terminal.process import note as note
from netmon.terminal.process import run_and_exit

STATUS_EXIT: dict[Status, int] = {"healthy": 0, "degraded": 1, "critical": 2, "unknown": 3}

CollectorOption = Annotated[
    str, typer.Option("--collector", envvar="NETMON_COLLECTOR", metavar="URL", help="The collector.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]


def new_app(description: str) -> typer.Typer:
    app = typer.Typer(
        help=description,
        context_settings={"help_option_names": ["-h", "--help"]},
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )

    @app.callback()
    def options(
        version: Annotated[
            bool, typer.Option("--version", is_eager=True, callback=_version, help="Print the version.")
        ] = False,
    ) -> None:
        pass

    return app


def _version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


def print_json(document: object) -> None:
    print(msgspec.json.format(msgspec.json.encode(document)).decode(), flush=True)


def run(app: typer.Typer, name: str, failure_exit: Callable[[Sequence[str]], int]) -> NoReturn:
    """Runs a command. `failure_exit` gives the exit status of a failure, from the arguments."""
    arguments = sys.argv[1:] or ["--help"]

    def command() -> int | None:
        try:
            status: int | None = app(arguments, prog_name=name, standalone_mode=False)
        except typer.Abort:
            raise KeyboardInterrupt from None
        except typer.TyperException as error:
            raise InputError(f"{' '.join(error.format_message().split())} (see --help)") from None
        return status

    run_and_exit(name, command, lambda: failure_exit(arguments))
