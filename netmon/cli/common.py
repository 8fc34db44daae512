"""What `netmon` and `netmon-agent` share: common options, output and the way they fail."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Callable, Sequence
from typing import Annotated, NoReturn

import msgspec
import typer

from netmon import __version__
from netmon.model.errors import NetmonError
from netmon.model.health import Status
from netmon.model.text import printable

DEFAULT_COLLECTOR = "http://127.0.0.1:8493"
USAGE_EXIT = 2
STATUS_EXIT: dict[Status, int] = {"healthy": 0, "degraded": 1, "critical": 2, "unknown": 3}

CollectorOption = Annotated[
    str, typer.Option("--collector", envvar="NETMON_COLLECTOR", metavar="URL", help="The collector.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]


def new_app(description: str) -> typer.Typer:
    app = typer.Typer(help=description, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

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


def note(message: str) -> None:
    """A line for a person. Standard output is kept for the result."""
    print(printable(message), file=sys.stderr, flush=True)


def log_to_stderr() -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("httpx").setLevel(logging.WARNING)


def run(app: typer.Typer, name: str, failure_exit: Callable[[Sequence[str]], int]) -> NoReturn:
    """Runs a command. `failure_exit` gives the exit status of a failure, from the arguments."""
    arguments = sys.argv[1:] or ["--help"]
    try:
        sys.exit(app(arguments, prog_name=name, standalone_mode=False) or 0)
    except (typer.Abort, KeyboardInterrupt):
        sys.exit(130)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the exit flushes it again
        sys.exit(141)
    except typer.TyperException as error:
        note(f"{name}: {error.format_message()} (see --help)")
    except NetmonError as error:
        note(f"{name}: {error}")
    except Exception:
        # Python's own status for a crash is 1, which a scheduler's hook would take for a verdict.
        logging.getLogger(name).exception("%s crashed, which is a bug", name)
    sys.exit(failure_exit(arguments))
