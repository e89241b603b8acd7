"""The kinds of panel, each with the settings that every dashboard wants."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle
from string import ascii_uppercase
from typing import Any, Concatenate, Literal, ParamSpec, TypeVar

from grafana_foundation_sdk.builders import (
    common,
    dashboard,
    heatmap,
    prometheus,
    stat,
    statetimeline,
    table,
    timeseries,
    xychart,
)
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models.dashboard import DataTransformerConfig, FieldColorModeId
from grafana_foundation_sdk.models.heatmap import HeatmapColorMode
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from vllm_probe.bundle.dashboards import style
from vllm_probe.bundle.dashboards.scope import Scope
from vllm_probe.bundle.dashboards.style import BLANK, Look, properties
from vllm_probe.bundle.links import Dashboard

Drawn = timeseries.Panel | stat.Panel | table.Panel | heatmap.Panel | statetimeline.Panel | xychart.Panel
Panel = Callable[[Scope], Drawn]
D = TypeVar("D", timeseries.Panel, stat.Panel, table.Panel, heatmap.Panel, statetimeline.Panel, xychart.Panel)
P = ParamSpec("P")

DATASOURCE = options.DataSourceRef(type_val="prometheus", uid="${datasource}")
NO_PROBES = "No data: no probe results for this choice"

# Fewer points than pixels, which keeps a query over 500 workers quick.
_POINTS, _BARS = 240, 90


@dataclass(frozen=True)
class Series:
    query: str
    legend: str
    colour: str = ""
    look: Look = field(default_factory=dict)


def declared(draw: Callable[Concatenate[Scope, P], D]) -> Callable[P, Callable[[Scope], D]]:
    """A panel is declared without its scope, and drawn once the config is known."""
    return lambda *arguments, **settings: lambda s: draw(s, *arguments, **settings)


def described(panel: D, title: str, description: str, unit: str, empty: str) -> D:
    return panel.title(title).description(description).datasource(DATASOURCE).unit(unit).no_value(empty)


def target(s: Scope, index: int, query: str) -> prometheus.Dataquery:
    return prometheus.Dataquery().ref_id(ascii_uppercase[index]).datasource(DATASOURCE).expr(s.query(query))


def transformed(panel: D, *steps: tuple[str, dict[str, Any]]) -> D:
    for name, settings in steps:
        panel.with_transformation(DataTransformerConfig(name, options=settings))
    return panel


@declared
def graph(
    s: Scope,
    title: str,
    description: str,
    unit: str,
    *series: Series,
    empty: str = NO_PROBES,
    by_probe: bool = False,
    colours: Mapping[str, str] | None = None,
    limit: float | None = None,
    soft_max: float | None = None,
    decimals: int | None = None,
    logarithmic: bool = False,
    step: Literal["fine", "coarse", "day"] = "fine",
) -> timeseries.Panel:
    """`colours` go to the lines whose names hold each word, and `by_probe` gives each probe its own."""
    panel = _timeseries(title, description, unit, empty).max_data_points(_POINTS).line_width(2).point_size(4)
    if unit in style.COUNTS:
        panel.unit("short").override_by_field_type("number", properties({"custom.axisLabel": unit}))
    of_probes = dict(zip(s.probe_names, cycle(style.NEUTRALS))) if by_probe else {}
    for word, colour in {**of_probes, **(colours or {})}.items():
        panel.override_by_regexp(f"/(^| ){re.escape(word)}( |$)/", properties(style.fixed(colour)))
    _with_series(s, panel, series, step).legend(_legend())
    for letter, one in zip(ascii_uppercase, series, strict=False):
        if "{{worker}}" in one.legend:
            panel.override_by_query(letter, properties({"links": s.link(Dashboard.WORKER, "__field.labels")}))
    if limit is not None:
        dashed = common.GraphThresholdsStyleConfig().mode(options.GraphThresholdsStyleMode.DASHED)
        panel.thresholds(style.thresholds([(limit, style.BAD)], "transparent")).thresholds_style(dashed)
    if logarithmic:
        panel.scale_distribution(common.ScaleDistributionConfig().type(options.ScaleDistribution.LOG).log(10))
    else:
        panel.axis_soft_min(0)
    if highest := limit * 1.1 if limit else soft_max:
        panel.axis_soft_max(highest)
    return panel if decimals is None else panel.decimals(decimals)


@declared
def bars(
    s: Scope,
    title: str,
    description: str,
    *series: Series,
    shades: Mapping[str, str] | None = None,
    empty: str = NO_PROBES,
) -> timeseries.Panel:
    """Counts per step, stacked, with totals in the legend. `shades` go to the names that fit each pattern."""
    panel = _with_series(s, _timeseries(title, description, "locale", empty), series, "coarse")
    for pattern, colour in (shades or {}).items():
        panel.override_by_regexp(
            f"/^({pattern})$/", properties({"color": {"mode": "shades", "fixedColor": colour}})
        )
    panel.draw_style(options.GraphDrawStyle.BARS).bar_alignment(options.BarAlignment.BEFORE)
    panel.show_points(options.VisibilityMode.NEVER).bar_width_factor(0.9).fill_opacity(80).line_width(0)
    panel.stacking(common.StackingConfig().mode(options.StackingMode.NORMAL).group("A")).max_data_points(
        _BARS
    )
    return panel.decimals(0).axis_soft_min(0).axis_soft_max(4).legend(_legend().calcs(["sum"]))


@declared
def tile(
    s: Scope,
    title: str,
    description: str,
    unit: str,
    *series: Series | str,
    empty: str = "No data",
    decimals: int | None = None,
) -> stat.Panel:
    """Values at the end of the time range. A Series shows its legend too, and its colour from 1 upwards."""
    is_named = isinstance(series[0], Series) and series[0].legend
    panel = (
        described(stat.Panel(), title, description, unit, empty)
        .graph_mode(options.BigValueGraphMode.NONE)
        .color_mode(options.BigValueColorMode.VALUE)
        .color_scheme(dashboard.FieldColor().mode(FieldColorModeId.THRESHOLDS))
        .text_mode(options.BigValueTextMode.VALUE_AND_NAME if is_named else options.BigValueTextMode.VALUE)
        .justify_mode(options.BigValueJustifyMode.CENTER)
        .wide_layout(False)
        .text(common.VizTextDisplayOptions().title_size(13).value_size(26))
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .thresholds(style.thresholds())
    )
    for index, one in enumerate(Series(one, "") if isinstance(one, str) else one for one in series):
        panel.with_target(target(s, index, one.query).legend_format(s.legend(one.legend or title)).instant())
        if one.colour:
            steps = style.thresholds([(1, one.colour)]).build()
            panel.override_by_query(ascii_uppercase[index], properties({"thresholds": steps}))
    return panel if decimals is None else panel.decimals(decimals)


@declared
def timeline(
    s: Scope, title: str, description: str, *series: Series, texts: style.Texts, empty: str = NO_PROBES
) -> statetimeline.Panel:
    panel = described(statetimeline.Panel(), title, description, "none", empty).max_data_points(_POINTS)
    # In the thresholds mode, a timeline would name threshold ranges in place of these texts.
    panel.color_scheme(dashboard.FieldColor().mode(FieldColorModeId.FIXED).fixed_color(style.GREY))
    panel.mappings(style.mappings(texts)).merge_values(True).legend(_legend().show_legend(False))
    return _with_series(
        s, panel.override_by_field_type("number", properties({"noValue": BLANK})), series, "fine"
    )


@declared
def distribution(s: Scope, title: str, description: str, buckets: str, *, empty: str) -> heatmap.Panel:
    counts = target(s, 0, buckets).legend_format("{{le}}").format(PromQueryFormat.HEATMAP)
    colours = heatmap.HeatmapColorOptions().mode(HeatmapColorMode.SCHEME).scheme("Blues").steps(64)
    panel = described(heatmap.Panel(), title, description, "short", empty).max_data_points(_BARS)
    panel.with_target(counts.interval(s.steps["coarse"]).range())
    return panel.calculate(False).color(colours).y_axis(heatmap.YAxisConfig().unit("s"))


def _timeseries(title: str, description: str, unit: str, empty: str) -> timeseries.Panel:
    tooltip = common.VizTooltipOptions().mode(options.TooltipDisplayMode.MULTI)
    return (
        described(timeseries.Panel(), title, description, unit, empty)
        .color_scheme(dashboard.FieldColor().mode(FieldColorModeId.SHADES).fixed_color(style.BLUE))
        .tooltip(tooltip.sort(options.SortOrder.DESCENDING))
        .override_by_field_type("number", properties({"noValue": BLANK}))
    )


def _with_series(s: Scope, panel: D, series: Sequence[Series], step: str) -> D:
    for index, one in enumerate(series):
        lines = target(s, index, one.query).legend_format(s.legend(one.legend))
        panel.with_target(lines.interval(s.steps[step]).range())
        if look := (style.fixed(one.colour) if one.colour else {}) | one.look:
            panel.override_by_query(ascii_uppercase[index], properties(look))
    return panel


def _legend() -> common.VizLegendOptions:
    legend = common.VizLegendOptions().show_legend(True).display_mode(options.LegendDisplayMode.LIST)
    return legend.placement(options.LegendPlacement.BOTTOM)
