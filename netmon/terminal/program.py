"""Builds and runs a program that has subcommands, and turns its failures into one line and an exit status."""

from __future__ import annotations

import importlib
import logging
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import click

from netmon import __version__
from netmon.base.errors import NetmonError
from netmon.terminal.common import note

_INTERRUPTED_EXIT = 130


class _Subcommands(Mapping[str, click.Command]):
    """Imports each subcommand when it is looked up, so that the agent's daemon holds no other command in memory."""

    def __init__(self, package: str, names: Sequence[str]) -> None:
        self._package, self._names = package, names

    def __getitem__(self, name: str) -> click.Command:
        if name not in self._names:
            raise KeyError(name)
        identifier = name.replace("-", "_")
        command: click.Command = getattr(importlib.import_module(f"{self._package}.{identifier}"), identifier)
        return command

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


class Program(click.Group):
    """A program whose subcommand `scale-test` is the function `scale_test` in the module `PACKAGE.scale_test`.

    `tasks` has the subcommands for each task. A key completes the heading "Commands to ..." in the help.
    """

    def __init__(self, name: str, description: str, package: str, tasks: Mapping[str, Sequence[str]]) -> None:
        settings = {"help_option_names": ["-h", "--help"], "show_default": True}
        super().__init__(name, help=description, context_settings=settings)
        self._tasks = tasks
        subcommands = [command for commands in tasks.values() for command in commands]
        self.commands = _Subcommands(package, subcommands)  # type: ignore[assignment]
        click.version_option(__version__, message="%(version)s", help="Print the version.")(self)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        name_chars = max(map(len, self.commands))  # All the groups share one column.
        text_chars = formatter.width - 6 - name_chars
        for task, names in self._tasks.items():
            with formatter.section(f"Commands to {task}"):
                formatter.write_dl(
                    [(name.ljust(name_chars), self.commands[name].get_short_help_str(text_chars)) for name in names]
                )

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:  # click would print an empty line first
            ctx.exit(_INTERRUPTED_EXIT)

    def run(self, failure_exit: Callable[[Sequence[str]], int]) -> NoReturn:
        """Runs the command line and exits. `failure_exit` takes the arguments and returns the status for a failure."""
        arguments = sys.argv[1:] or ["--help"]
        try:
            sys.exit(self.main(arguments, prog_name=self.name, standalone_mode=False) or 0)
        except (click.Abort, KeyboardInterrupt):
            sys.exit(_INTERRUPTED_EXIT)
        except click.ClickException as error:
            note(f"{self.name}: {_usage_line(error)} (see --help)")
        except NetmonError as error:
            note(f"{self.name}: {error}")
        except Exception:
            # Python exits with 1 after a crash, which a scheduler's hook would read as a verdict.
            logging.getLogger(self.name).exception("%s crashed, which is a bug", self.name)
        sys.exit(failure_exit(arguments))


def _usage_line(error: click.ClickException) -> str:
    """Returns a usage error as one line. It keeps the first release's wording, which scripts may match."""
    if isinstance(error, click.NoSuchOption):
        similar = ", ".join(sorted(error.possibilities or []))
        return f"No such option: {error.option_name}" + (f" (Possible options: {similar})" if similar else "")
    line = " ".join(error.format_message().split())
    line = line.replace("': Directory '", "': dir '").replace("': Path '", "': path '")
    return re.sub("^Got unexpected extra arguments?", "Got unexpected extra argument(s)", line)
