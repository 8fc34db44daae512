"""Which cables to look at: those with findings, errors, losses of the link, or the worst readings."""

from __future__ import annotations

from grafana_foundation_sdk.builders import table
from grafana_foundation_sdk.builders.dashboard import Dashboard

from dashboards.generator import looks, shared
from dashboards.generator.board import board
from dashboards.generator.panels import Column, Figure, listing, number
from dashboards.generator.queries import any_port, by_node, by_switch, in_their_fabrics, with_fabric

_KINDS = 'kind=~"link_.*|packet_loss|miscabled", '
_LISTED = 20


def _ports(title: str, description: str, figure: Figure, when_empty: str, order_by: str | None = None) -> table.Panel:
    figure = figure._replace(expression=in_their_fabrics(figure.expression))
    columns = {"port_name": Column("Port", opens=("link", "Port")), "fabric": shared.FABRIC}
    return listing(title, description, columns, [figure], when_empty, (12, 8), order_by)


def _counted(title: str, counter: str) -> list[table.Panel]:
    growth = f"increase(PORT_{counter}[$__range])"
    owners = f"{by_node('sum', growth, growth)} or {with_fabric(by_switch('sum', growth, growth))}"
    when_empty = f"No {title.lower()} are known. Ports that are not read cannot show any."
    return [
        _ports(
            f"{title} by port",
            f"The {_LISTED} ports that counted most in this time range, of those that had series.",
            Figure(title, f"topk({_LISTED}, round({any_port(growth)}) > 0)", looks.FAULTS),
            when_empty,
        ),
        listing(
            f"{title} by node and switch",
            f"The {_LISTED} that counted most in this time range, which takes in every port on a large cluster too.",
            {"node": Column("Node", opens=("node", "Node")), "switch": Column("Switch", 200), "fabric": shared.FABRIC},
            [Figure(title, f"topk({_LISTED}, round({owners}) > 0)", looks.FAULTS)],
            when_empty,
            (12, 8),
        ),
    ]


def _worst(title: str, description: str, gauge: str, look: looks.Look, pick: str = "topk") -> table.Panel:
    figure = Figure("Reading", f"{pick}({_LISTED}, {any_port(f'PORT_{gauge}')})", look)
    when_empty = "No reading: cables are not read, or on a large cluster none is of interest."
    return _ports(title, description, figure, when_empty, "Reading" if pick == "bottomk" else None)


def build() -> Dashboard:
    known = '(netmon_fabric_status{status="unknown"} == 0)'
    return board(
        "cables",
        "Cables",
        "The cables that fail, count errors or have the worst readings.",
        [],
        [
            shared.verdict(6),
            number(
                "Cable findings",
                "Open warnings and critical findings on cables, which is unknown while the verdict is.",
                f'count(netmon_finding_info{{{_KINDS}severity!="info"}}) or max({known})',
                looks.ALARMS,
                6,
            ),
            number(
                "Ports with readings",
                "Ports with a series for the bit error rate, the light or the temperature.",
                'count(count by (port_name, fabric) ({__name__=~"netmon_(switch_)?port_.*_(error_ratio|dbm|celsius)", '
                'instance="$collector"}))',
                looks.COUNT,
                6,
            ),
            shared.detail(6),
            shared.findings("Findings on cables", "None is known. The verdict says whether netmon can tell.", _KINDS),
            *_counted("Errors", "errors_total"),
            *_counted("Link losses", "link_downs_total"),
            _worst(
                "Bit errors after correction",
                "The highest rates of errors that forward error correction could not repair.",
                "effective_bit_error_ratio",
                looks.BIT_ERRORS,
            ),
            _worst(
                "Bit errors before correction",
                "The highest raw rates, where one far above those of like cables is an early sign.",
                "raw_bit_error_ratio",
                looks.BIT_ERRORS,
            ),
            _worst(
                "Weakest light",
                "The modules that receive the least light, often through a dirty or bent fibre.",
                "receive_power_dbm",
                looks.LIGHT,
                "bottomk",
            ),
            _worst("Hottest modules", "The highest temperatures of modules.", "module_temperature_celsius", looks.HEAT),
        ],
    ).refresh("5m")  # Its sums read every port over the whole time range.
