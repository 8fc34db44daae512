"""The few kinds of panel that the dashboards use, all of them core panels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from string import ascii_uppercase
from typing import NamedTuple, TypeVar

from grafana_foundation_sdk.builders import barchart, common, prometheus, stat, table, timeseries
from grafana_foundation_sdk.models import common as ui
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from dashboards.generator.board import DATA_SOURCE, scoped
from dashboards.generator.looks import COUNT, GREY, Look

P = TypeVar("P", stat.Panel, table.Panel, timeseries.Panel, barchart.Panel)
UNKNOWN = "unknown"
_FILLED = ui.TableColoredBackgroundCellOptions(mode=ui.TableCellBackgroundDisplayMode.BASIC)


class Column(NamedTuple):
    """A table's column of label values."""

    title: str
    width: int | None = None  # without one it takes the room that is left, and wraps
    opens: tuple[str, str] | None = None  # a dashboard, and the column that holds its variable
    link: tuple[str, str] | None = None  # a title and an address outside Grafana


class Figure(NamedTuple):
    """A table's column of numbers."""

    title: str
    expression: str
    look: Look


def cell(column: str) -> str:
    """Stands in a link for the value that the clicked row has in a column."""
    return f'${{__data.fields["{column}"]:percentencode}}'


def drill_down(name: str, column: str, fabric_column: str | None = None) -> list[dict[str, str]]:
    variable = {"node": "node", "link": "port_name", "jobs": "job_id"}[name]
    context = "${__url_time_range}&${datasource:queryparam}&${collector:queryparam}"
    url = f"/d/netmon-{name}?{context}&var-{variable}={cell(column)}"
    if name == "link" and fabric_column:
        url += f"&var-fabric={cell(fabric_column)}"
    return [{"title": f"Open this {name.removesuffix('s')}", "url": url}]


def _query(expression: str, index: int = 0) -> prometheus.Dataquery:
    return prometheus.Dataquery().datasource(DATA_SOURCE).expr(scoped(expression)).ref_id(ascii_uppercase[index])


def _rows(expression: str, index: int = 0) -> prometheus.Dataquery:
    return _query(expression, index).instant().format(PromQueryFormat.TABLE)


def _step(name: str, **options: object) -> model.DataTransformerConfig:
    return model.DataTransformerConfig(id_val=name, options=options)


def _sort(field: str, descending: bool = False) -> model.DataTransformerConfig:
    return _step("sortBy", sort=[{"field": field, "desc": descending}])


def _set(options: Mapping[str, object]) -> list[model.DynamicConfigValue]:
    return [model.DynamicConfigValue(name, value) for name, value in options.items() if value is not None]


def _dress(panel: P, title: str, description: str, look: Look, width: int, height: int) -> P:
    panel.title(title).description(description).datasource(DATA_SOURCE).span(width).height(height)
    panel.unit(look.unit).thresholds(look.thresholds()).mappings(look.mappings()).no_value(UNKNOWN)
    if look.from_zero:
        panel.min(0)
    return panel.max(look.maximum) if look.maximum else panel


def _legend() -> common.VizLegendOptions:
    listed = common.VizLegendOptions().display_mode(ui.LegendDisplayMode.LIST)
    return listed.show_legend(True).placement(ui.LegendPlacement.BOTTOM)


def _tooltip() -> common.VizTooltipOptions:
    return common.VizTooltipOptions().mode(ui.TooltipDisplayMode.MULTI).sort(ui.SortOrder.DESCENDING)


def number(title: str, description: str, expression: str, look: Look, width: int, loud: bool = False) -> stat.Panel:
    """An instant query, so that a collector that has gone reads as unknown and not as its last value."""
    return (
        _dress(stat.Panel(), title, description, look, width, 3)
        .with_target(_query(expression).instant())
        .reduce_options(common.ReduceDataOptions().calcs(["last"]))
        .graph_mode(ui.BigValueGraphMode.NONE)
        .text_mode(ui.BigValueTextMode.VALUE)
        .color_mode(ui.BigValueColorMode.BACKGROUND_SOLID if loud else ui.BigValueColorMode.VALUE)
    )


def graph(title: str, description: str, lines: Mapping[str, str], look: Look, width: int = 12) -> timeseries.Panel:
    """`lines` has an expression for each legend. A gap in the data stays a gap."""
    panel = _dress(timeseries.Panel(), title, description, look, width, 8)
    for index, (legend, expression) in enumerate(lines.items()):
        panel.with_target(_query(expression, index).range().legend_format(legend))
    style = ui.GraphThresholdsStyleMode.DASHED if len(look.steps) > 1 else ui.GraphThresholdsStyleMode.OFF
    panel.thresholds_style(common.GraphThresholdsStyleConfig().mode(style))
    return panel.span_nulls(False).line_width(2).legend(_legend()).tooltip(_tooltip())


def _join(panel: P, columns: Mapping[str, Column], figures: Sequence[Figure]) -> P:
    """One row for each set of labels, with a column for each figure."""
    names = {label: column.title for label, column in columns.items()}
    for index, figure in enumerate(figures):
        panel.with_target(_rows(figure.expression, index))
        names[f"Value #{ascii_uppercase[index]}"] = figure.title
    names["Value"] = figures[0].title  # Grafana's name for it when only one query answers
    order = {name: index for index, name in enumerate(names)}
    organize = _step(
        "organize", includeByName=dict.fromkeys(names, True), excludeByName={}, indexByName=order, renameByName=names
    )
    return panel.with_transformation(_step("merge")).with_transformation(organize)


def listing(
    title: str,
    description: str,
    columns: Mapping[str, Column | None],
    figures: Sequence[Figure],
    when_empty: str,
    size: tuple[int, int],
    order_by: str | None = None,
) -> table.Panel:
    """By default the first figure's largest comes first. A column of None is hidden, and there for a link to use."""
    panel = _dress(table.Panel(), title, description, COUNT, *size).no_value(when_empty)
    _join(panel, {label: column or Column(label) for label, column in columns.items()}, figures)
    panel.with_transformation(_sort(order_by or figures[0].title, descending=not order_by))
    fabric_column = (columns["fabric"] or Column("fabric")).title if "fabric" in columns else None
    for label, column in columns.items():
        if column is None:
            panel.override_by_name(label, _set({"custom.hidden": True}))
            continue
        links = column.opens and drill_down(*column.opens, fabric_column)
        if column.link:
            links = [{"title": column.link[0], "url": column.link[1]}]
        options: dict[str, object] = {"custom.width": column.width, "unit": "string", "noValue": "-", "links": links}
        if not (column.width or column.opens):
            options |= {"custom.cellOptions": ui.TableAutoCellOptions(wrap_text=True), "custom.inspect": True}
        panel.override_by_name(column.title, _set(options))
    for name, _, look in figures:
        shown = {"unit": look.unit, "thresholds": look.thresholds().build(), "mappings": look.mappings()}
        style = _FILLED if look.words else ui.TableColorTextCellOptions()
        panel.override_by_name(
            name, _set({**shown, "noValue": UNKNOWN, "custom.cellOptions": style, "custom.width": 110})
        )
    return panel


def matrix(
    title: str, description: str, expression: str, axes: tuple[str, str], look: Look, size: tuple[int, int]
) -> table.Panel:
    """`axes` are the labels of the rows, which are nodes, and of the columns."""
    row, column = axes
    corner = f"{row}\\{column}"
    heading = {
        "custom.cellOptions": ui.TableAutoCellOptions(),
        "custom.width": 150,
        "unit": "string",
        "links": drill_down("node", "Node"),
    }
    return (
        _dress(table.Panel(), title, description, look, *size)
        .with_target(_rows(expression))
        .with_transformation(_sort(column))
        .with_transformation(
            _step("groupingToMatrix", rowField=row, columnField=column, valueField="Value", emptyValue="null")
        )
        .with_transformation(_step("organize", excludeByName={}, indexByName={}, renameByName={corner: "Node"}))
        .with_transformation(_sort("Node"))
        .cell_options(_FILLED)
        .min_width(60)
        .override_by_name("Node", _set(heading))
    )


def bars(title: str, description: str, figures: Sequence[Figure], size: tuple[int, int]) -> barchart.Panel:
    """A group of bars for each node count. The last figure is the yardstick."""
    panel = _join(
        _dress(barchart.Panel(), title, description, figures[0].look, *size), {"nodes": Column("Nodes")}, figures
    )
    as_number, as_text = (
        _step("convertFieldType", conversions=[{"targetField": "Nodes", "destinationType": kind}])
        for kind in ("number", "string")
    )
    for step in (as_number, _sort("Nodes"), as_text):  # or 16 would come before 2
        panel.with_transformation(step)
    for figure, colour in zip(figures, ("blue", GREY), strict=True):
        fixed = model.FieldColor(mode=model.FieldColorModeId.FIXED, fixed_color=colour)
        panel.override_by_name(figure.title, _set({"color": fixed}))
    panel.override_by_name("Nodes", _set({"unit": "suffix:nodes"}))
    return panel.x_field("Nodes").show_value(ui.VisibilityMode.ALWAYS).legend(_legend()).tooltip(_tooltip())
