"""Reads the ports that ibstat, ibstatus, ibv_devinfo, ibdev2netdev and `rdma link` list."""

from __future__ import annotations

import re

from msgspec.structs import replace

from netmon.formats.logs.tools.base import Parser
from netmon.model.report import HostPort
from netmon.model.tools import MAX_ITEMS, NO_INTERFACE, UNNAMED, ToolOutput

_DEVICE = re.compile(r"\bCA:? '([\w.-]{1,64})'|\bhca_id: ([\w.-]{1,64})")
_PORT = re.compile(r"(?:^| )(?:Port (\d{1,3}):|port: (\d{1,3}))$")
_ONE_LINE = re.compile(
    r"Infiniband device '(?P<a>[\w.-]{1,64})' port (?P<b>\d{1,3}) status"
    r"|link (?P<c>[\w.-]{1,64})/(?P<d>\d{1,3}) (?:subnet_prefix .*)?"
    r"state (?P<state>[A-Z]+) physical_state (?P<phys>\w{1,40})"
    r"|(?P<e>[\w.-]{1,64})(?: \(MT.*)? port (?P<f>\d{1,3}) (?:\((?P<verbose>\w+) ?\) )?"
    r"==> (?P<netdev>\S+) \((?P<carrier>Up|Down)\)"
)
_FIELD = re.compile(
    r"(?:^| )(CA type|vendor_part_id|board_id|System image GUID|sys_image_guid|Physical state|phys[ _]state|[Ss]tate"
    r"|[Rr]ate|Link layer|link_layer|active_width|active_speed): (?:\d: )?(?:PORT_)?([\w.:]{1,64})"
)
_STATES = {"DOWN": "DOWN", "INIT": "INIT", "INITIALIZING": "INIT", "ARMED": "ARMED", "ACTIVE": "ACTIVE"}
_NUMBER = re.compile(r"\d{1,4}(?:\.\d{1,4})?", re.ASCII)


class Ports(Parser):
    marks = (
        *("CA type:", "Physical state:", "hca_id:", "phys state:", " physical_state "),
        *("PORT_ACTIVE (", "PORT_DOWN (", "PORT_INIT (", " (Up)", " (Down)"),
    )

    def __init__(self, output: ToolOutput) -> None:
        super().__init__(output)
        self._devices: dict[str | None, HostPort] = {}  # Each holds what the ports of a host's last device share.
        self._ports: dict[str | None, HostPort] = {}

    def line(self, host: str | None, line: str) -> None:
        if max(len(self._devices), len(self._ports)) > MAX_ITEMS:
            return
        line = line[:300]
        if found := _DEVICE.search(line):
            self._devices[host] = HostPort(device=found[1] or found[2], port=1)
            self._ports.pop(host, None)
        elif host in self._devices and (found := _PORT.search(line)):
            self._add(host, replace(self._devices[host], port=int(found[1] or found[2])))
        elif ("port " in line or "link " in line) and (found := _ONE_LINE.search(line)):
            device, number = found["a"] or found["c"] or found["e"], found["b"] or found["d"] or found["f"]
            port = self._add(host, HostPort(device=device, port=int(number), phys_state=_phys_state(found["phys"])))
            port.state = _STATES.get(found["state"] or found["verbose"]) or _state_behind(found)
        elif found := _FIELD.search(line):
            self._field(host, found[1].lower().replace("_", " "), found[2], line)

    def _add(self, host: str | None, port: HostPort) -> HostPort:
        self._ports[host] = port
        return self._output.ports.add(host, port.key, port)

    def _field(self, host: str | None, name: str, value: str, line: str) -> None:
        device, port = self._devices.get(host), self._ports.get(host)
        number = float(found[0]) if (found := _NUMBER.match(value)) else None
        if name == "state" and value.upper() in _STATES and re.search(r"State: \w+$|state: (?:PORT_|\d: )", line):
            if port is None or port.state:  # The text was cut, or has been through grep.
                is_first = device and port is None
                port = self._add(host, replace(device) if device and is_first else HostPort(device=UNNAMED, port=1))
            port.state = _STATES[value.upper()]
        elif device and name in ("ca type", "vendor part id"):
            device.hca_type = value
        elif device and name == "board id":
            device.board_id = value
        elif device and name in ("system image guid", "sys image guid"):
            device.pci_address = f"{value}.0"  # The rules tell by this address which ports share a card.
        elif port is None:
            return
        elif name in ("physical state", "phys state"):
            port.phys_state = port.phys_state or _phys_state(value)
        elif name == "link layer":
            port.link_layer = "InfiniBand" if value == "IB" else value
        elif name == "rate":
            port.rate_gbps = port.rate_gbps or number
        elif name == "active width":
            port.lanes = int(number) if number in (1, 2, 4, 8, 12) else None
        elif name == "active speed" and port.lanes and number:
            port.rate_gbps = port.lanes * number


def _state_behind(found: re.Match[str]) -> str | None:
    """ibdev2netdev shows the network interface's carrier. An InfiniBand port works without that interface."""
    if found["carrier"] == "Down":
        return "DOWN" if found["netdev"].startswith(("en", "eth", "bond")) else NO_INTERFACE
    return found["carrier"] and "ACTIVE"


def _phys_state(printed: str | None) -> str | None:
    """Returns ibstat's spelling of a state that other tools print as LINK_UP."""
    return printed.title().replace("_", "") if printed and printed.isupper() else printed
