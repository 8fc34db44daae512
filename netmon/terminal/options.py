"""Option types, and the options that many commands take. The error messages are those of the first release."""

from __future__ import annotations

import re
import time
from pathlib import Path
from typing import Any

import click

from netmon.base.errors import InputError
from netmon.base.times import iso_text, parse_time
from netmon.model.report import FABRIC_NAME_PATTERN

DEFAULT_COLLECTOR = "http://127.0.0.1:8493"


class Number(click.FloatRange):
    """An int or a float, with optional bounds. Unlike click's own ranges, a bound also refuses nan."""

    def __init__(self, kind: type[int | float], min: float | None = None, max: float | None = None) -> None:
        super().__init__(min, max)
        self._kind = kind
        self.name = "integer" if kind is int else "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        try:
            number = self._kind(re.sub(r"(?<=\d)\.0+$", "", str(value)))  # 8.0 is an integer too
        except ValueError:
            article = "an" if self._kind is int else "a"
            self.fail(f"Input should be a valid {self.name}, unable to parse string as {article} {self.name}")
        if self.max is not None and not number <= self.max:
            self.fail(f"Input should be less than or equal to {self.max}")
        if self.min is not None and not number >= self.min:
            self.fail(f"Input should be greater than or equal to {self.min}")
        return number

    def _describe_range(self) -> str:
        return "" if self.min is None and self.max is None else super()._describe_range()


class Choice(click.Choice[str]):
    def get_invalid_choice_message(self, value: Any, ctx: click.Context | None) -> str:
        return f"Value error, {super().get_invalid_choice_message(value, ctx)}"


INT, FLOAT = Number(int), Number(float)
PATH = click.Path(path_type=Path)


def positive(_context: click.Context, _parameter: click.Parameter, value: float | None) -> float | None:
    """Refuses a value that is not above 0, including nan. It is the `callback` of an option."""
    if value is not None and not 1e-6 <= value <= 1e9:
        raise click.BadParameter("it must be a number above 0")
    return value


# env NETMON_COLLECTOR: This is the collector's URL (`--collector`). The default is `http://127.0.0.1:8493`, but the
#   check and the Slurm hooks ask no collector without it.
collector = click.option(
    "--collector",
    default=DEFAULT_COLLECTOR,
    envvar="NETMON_COLLECTOR",
    show_envvar=True,
    metavar="URL",
    help="The collector's address.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")


def _fabric_name(_context: click.Context, _option: click.Parameter, name: str | None) -> str | None:
    if name is not None and not re.fullmatch(FABRIC_NAME_PATTERN, name):
        raise click.BadParameter(
            "a fabric's name is up to 63 letters, digits and _.-, and starts with a letter or digit"
        )
    return name


only_fabric = click.option("--fabric", metavar="NAME", callback=_fabric_name, help="Show only this fabric.")
own_fabric = click.option(
    "--fabric", metavar="NAME", callback=_fabric_name, help="This subnet's name, where a collector has several."
)
only_nodes = click.option("--nodes", metavar="HOSTLIST", help="Show only what concerns these nodes.")


def _time(context: click.Context, option: click.Parameter, text: str | None) -> float | None:
    """Reads `--since` or `--until`. Whichever of them is read second checks their order."""
    if text is None:
        return None
    try:
        seconds = parse_time(text, context.meta.setdefault("netmon.now", time.time()))
    except InputError as error:
        raise click.BadParameter(str(error)) from None
    read = {**context.params, option.name: seconds}
    start, end = read.get("since"), read.get("until")
    if isinstance(start, float) and isinstance(end, float) and end < start:
        raise click.UsageError(f"--until ({iso_text(end)}) is before --since ({iso_text(start)})")
    return seconds


since = click.option(
    "--since",
    metavar="TIME",
    callback=_time,
    help="From this time on: an age (90m), a time of day (02:00), ISO 8601 or Unix seconds.",
)
until = click.option("--until", metavar="TIME", callback=_time, help="Up to this time, written as for --since.")
