"""What the map sends to the browser: rows of boxes, and lines between them. The browser only lays them out."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

Look = Literal["sound", "unseen", "affected", "fault"]
LOOKS: tuple[Look, ...] = ("sound", "unseen", "affected", "fault")  # Of two that apply, the later one is shown.
SOUND, UNSEEN, AFFECTED, FAULT = range(4)
# A cable is `lost` if its switch is what is at fault. An `unknown` line is no cable: it stands for a route.
Role = Literal["plain", "lost", "waits", "fault", "routed", "unknown"]


class Address(Struct, omit_defaults=True):
    """A view of the console, such as `map`, `node` or `port`."""

    view: str
    name: str | None = None
    query: dict[str, str] = {}


class Text(Struct, omit_defaults=True):
    text: str
    to: Address | None = None
    look: Look | None = None


class Box(Struct, kw_only=True, omit_defaults=True):
    key: str
    title: str
    look: Look
    to: Address | None = None
    notes: list[Text] = []
    shares: list[int] = []  # For a group, this has the number of its devices with each of LOOKS.


class Row(Struct):
    title: str
    boxes: list[Box]


class Line(Struct):
    start: str
    end: str
    role: Role


class Panel(Struct, kw_only=True):
    title: Text | None = None
    is_path: bool = False
    rows: list[Row] = []
    lines: list[Line] = []
    links: list[Text] = []  # These put the marked lines into words.
    remarks: list[str] = []


class Map(Struct, kw_only=True):
    trail: list[Text] = []  # This leads from the whole map to what is open.
    panels: list[Panel] = []
    findings: list[Text] = []
    remarks: list[str] = []


def on_map(**query: str) -> Address:
    return Address("map", query=query)


def page_of(view: str, name: str, fabric: str | None = None) -> Address:
    return Address(view, name, {"fabric": fabric} if fabric else {})
