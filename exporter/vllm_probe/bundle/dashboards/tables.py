"""Tables: several instant queries, joined on their labels."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from string import ascii_uppercase

from grafana_foundation_sdk.builders import common, dashboard, xychart
from grafana_foundation_sdk.builders.table import Panel as Table
from grafana_foundation_sdk.models.common import TableCellHeight, TooltipDisplayMode
from grafana_foundation_sdk.models.dashboard import FieldColorModeId
from grafana_foundation_sdk.models.prometheus import PromQueryFormat
from grafana_foundation_sdk.models.xychart import SeriesMapping, XYShowMode

from vllm_probe.bundle.dashboards import style
from vllm_probe.bundle.dashboards.panels import NO_PROBES, D, declared, described, target, transformed
from vllm_probe.bundle.dashboards.scope import Scope
from vllm_probe.bundle.dashboards.style import BLANK
from vllm_probe.bundle.figures import Formula
from vllm_probe.bundle.links import Dashboard

_MOST_DAYS = 1000


@dataclass(frozen=True)
class Column:
    title: str
    query: str | tuple[str, ...] = ()
    """In it, `...` stands for the table's `by`. Of several, a row shows the highest value."""
    unit: str = "none"
    decimals: int | None = None
    label: str = ""
    """Shows this label, of `query` or of another column's, in place of a value."""
    texts: style.Texts = field(default_factory=dict)
    colour: str = ""
    """Of every value that is not among the `texts`."""
    width: int | None = None
    blank: str = BLANK
    """Stands for a missing value."""
    link: Dashboard | None = None

    def queries(self, by: str) -> list[str]:
        return [Formula(one).by(by) for one in ([self.query] if isinstance(self.query, str) else self.query)]


POOL_COLUMN, PROBE_COLUMN = Column("Pool", label="pool"), Column("Probe", label="probe")
MEASURE_COLUMN = Column("Measure", label="budget")
WORKER_COLUMN = Column("Worker", label="worker", link=Dashboard.WORKER, width=330)
"""Wide enough for a Deployment's pods, whose names differ only at the end."""


@declared
def table(
    s: Scope,
    title: str,
    description: str,
    *columns: Column,
    by: str = "pool, worker",
    sort: Sequence[str],
    descending: bool = True,
    daily: bool = False,
    empty: str = NO_PROBES,
) -> Table:
    """Ordered by the columns titled in `sort`. A row without a value in the first is left out.

    With `daily`, its queries run once for each day of the time range, which is the first column.
    """
    panel = described(Table(), title, description, "none", empty)
    panel.cell_height(TableCellHeight.SM).min_width(70).thresholds(style.thresholds())
    groups = [Column(label.capitalize(), label=label) for label in s.groups]
    shown = [one for column in columns for one in (*(groups if column.label == "pool" else ()), column)]
    if daily:
        shown.insert(0, Column("Day", label="Time", unit="time:ddd YYYY-MM-DD", width=135))
        panel.max_data_points(_MOST_DAYS)
    return _joined(s, panel, shown, by, sort, descending=descending, daily=daily)


@declared
def scatter(s: Scope, title: str, description: str, x: Column, y: Column, *, empty: str) -> xychart.Panel:
    """A dot for each pod that has an `x`."""
    panel = (
        described(xychart.Panel(), title, description, "none", empty)
        .mapping(SeriesMapping.AUTO)  # The first number is across, and the second is up.
        .series([xychart.XYSeriesConfig()])
        .show(XYShowMode.POINTS)
        .point_size(xychart.XychartFieldConfigPointSize().fixed(9))
        .color_scheme(dashboard.FieldColor().mode(FieldColorModeId.FIXED).fixed_color(style.BLUE))
        .axis_soft_min(0)
        .legend(common.VizLegendOptions().show_legend(False))
        .tooltip(common.VizTooltipOptions().mode(TooltipDisplayMode.SINGLE))
    )
    # Without a version, Grafana takes the options for those of its old XY chart.
    panel.build().plugin_version = "12.0.0"
    for axis in (x, y):
        panel.override_by_name(axis.title, style.properties({"custom.axisLabel": axis.title}))
    columns = x, y, Column("Pod", label="worker"), POOL_COLUMN
    return _joined(s, panel, columns, "pool, worker", [x.title], descending=False, daily=False)


def _joined(
    s: Scope,
    panel: D,
    columns: Sequence[Column],
    by: str,
    sort: Sequence[str],
    *,
    descending: bool,
    daily: bool,
) -> D:
    queries = list(dict.fromkeys(one for column in columns for one in column.queries(by)))
    values = {
        one: f"Value #{ascii_uppercase[index]}" if queries[1:] else "Value"
        for index, one in enumerate(queries)
    }
    for index, query in enumerate(queries):
        rows = target(s, index, query).format(PromQueryFormat.TABLE)
        panel.with_target(rows.interval(s.steps["day"]).range() if daily else rows.instant())
    transformed(panel, ("merge", {}))

    fields = {}
    for column in columns:
        own = [values[one] for one in column.queries(by)]
        fields[column.title] = column.title if own[1:] else column.label or own[0]
        if own[1:]:
            highest = {"mode": "reduceRow", "reduce": {"reducer": "max", "include": own}}
            transformed(panel, ("calculateField", {**highest, "alias": column.title}))
        panel.override_by_name(column.title, style.properties(_look(s, column)))

    names = list(fields.values())
    unranked = {"fieldName": fields[sort[0]], "config": {"id": "isNull", "options": {}}}
    order = {
        "indexByName": {name: index for index, name in enumerate(names)},
        "renameByName": {name: heading for heading, name in fields.items()},
    }
    return transformed(
        panel,
        ("filterByValue", {"type": "exclude", "match": "any", "filters": [unranked]}),
        # Grafana sorts by one field at a time, and keeps equals in their order.
        *(("sortBy", {"sort": [{"field": fields[key], "desc": descending}]}) for key in reversed(sort)),
        ("filterFieldsByName", {"include": {"names": names}}),
        ("organize", order),
    )


def _look(s: Scope, column: Column) -> style.Look:
    # With a numeric unit, Grafana would show the version 0.10 as 0.1.
    unit = "string" if column.label and column.unit == "none" else column.unit
    look: style.Look = {"noValue": BLANK, "unit": unit}
    if column.decimals is not None:
        look["decimals"] = column.decimals
    if column.texts:
        look |= {"mappings": style.mappings(column.texts), "custom.align": "left"}
    if column.colour:
        blank = {"match": "null", "result": {"text": BLANK, "color": style.PLAIN}}
        mappings = [*style.mappings(column.texts), {"type": "special", "options": blank}]
        look |= style.fixed(column.colour) | {"mappings": mappings}
    if column.blank != BLANK:
        missing = {"text": column.blank}
        look["mappings"] = [
            {"type": "special", "options": {"match": match, "result": missing}} for match in ("null", "empty")
        ]
    if column.texts or column.colour:
        look["custom.cellOptions"] = {"type": "color-text"}
    if column.width:
        look["custom.width"] = column.width
    if column.link:
        look |= {"links": s.link(column.link, "__data.fields"), "custom.filterable": True}
    return look
