"""What surrounds the panels: variables, links, annotations and the grid."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

from grafana_foundation_sdk.builders import dashboard as builders
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import dashboard as models

from vllm_probe.bundle.dashboards import style
from vllm_probe.bundle.dashboards.panels import DATASOURCE, Panel
from vllm_probe.bundle.dashboards.scope import Scope
from vllm_probe.bundle.links import Dashboard
from vllm_probe.bundle.promql import full_name, select
from vllm_probe.config.model import Config

NAMES = {
    Dashboard.OVERVIEW: "Overview",
    Dashboard.SPREAD: "Pod spread",
    Dashboard.WORKER: "Worker",
    Dashboard.ENGINE: "Engine and capacity",
    Dashboard.EXPORTER: "Exporter health",
    Dashboard.OBJECTIVE: "Did we meet it?",
}
_COLUMNS = 24
_LATELY = "last_over_time(pool_setting[30m] offset $__interval)"
"""A worker may take this long to come back with other settings."""
_NEW_SETTINGS = f"""group by (pool, setting, value) (pool_setting
    unless on (pool, setting, value) (pool_setting offset $__interval or on (pool, setting) {_LATELY})
    and on (pool, setting) {_LATELY})"""
"""A value that no worker of the pool had a step ago. A setting that is first learnt is no change."""


class Line:
    """Panels side by side. Without `widths`, which add up to 24, they share the line equally."""

    def __init__(self, height: int, *panels: Panel, widths: Sequence[int] = ()):
        self.height = height
        self.panels = list(zip(panels, widths or [_COLUMNS // len(panels)] * len(panels), strict=True))


def per_probe(height: int, panel: Panel) -> Line:
    """Grafana draws one copy for each chosen probe, so a new probe needs no new panel."""
    return Line(height, lambda s: panel(s).repeat("probe").max_per_row(3))


@dataclass(frozen=True)
class Section:
    """A folded row of the lines that follow it. Grafana runs their queries only once it is opened."""

    title: str
    repeat: str = ""


class Layout:
    def __init__(self, uid: Dashboard, question: str, *lines: Line | Section):
        self.uid, self.question, self.lines = uid, question, lines
        self.is_long_term = uid is Dashboard.OBJECTIVE
        """It opens on 30 days, so it does not refresh, and its marks, which read every worker, are off."""


def assemble(config: Config, layout: Layout) -> dict[str, Any]:
    s, own = Scope(config), ("job", "instance") if layout.uid is Dashboard.EXPORTER else ()
    source = builders.DatasourceVariable("datasource").label("Data source").type("prometheus")
    # Without it, Grafana takes the first data source by name.
    default = models.VariableOption(text="default", value="default")
    board = (
        builders.Dashboard(f"vLLM probe: {NAMES[layout.uid]}")
        .uid(layout.uid)
        .description(layout.question)
        .tags(["vllm-probe"])
        .readonly()
        .tooltip(models.DashboardCursorSync.CROSSHAIR)
        .time("now-30d" if layout.is_long_term else "now-1h", "now")
        .refresh("" if layout.is_long_term else "1m")
        .with_variable(source.current(default))
    )
    for variable in _variables(s, layout.uid, own):
        board.with_variable(variable)
    for annotation in _annotations(s, layout.uid):
        board.annotation(annotation.enable(not layout.is_long_term))
    for uid, name in NAMES.items():
        if uid != layout.uid:
            link = builders.DashboardLink(name).url(f"/d/{uid}").icon("dashboard")
            board.link(link.include_vars(True).keep_time(True))
    _lay_out(Scope(config, own), board, layout.lines)

    model: dict[str, Any] = json.loads(JSONEncoder().encode(board.build()))
    # The SDK always tucks links and annotation switches away in a menu.
    for control in (*model["links"], *model["annotations"]["list"]):
        del control["placement"]
    return model


def _lay_out(s: Scope, board: builders.Dashboard, lines: Sequence[Line | Section]) -> None:
    ids, y = count(1), 0
    folded: builders.Row | None = None
    for line in lines:
        if isinstance(line, Section):
            row = builders.Row(line.title).id(next(ids)).grid_pos(models.GridPos(1, _COLUMNS, 0, y))
            board.with_row(row.repeat(line.repeat) if line.repeat else row)
            folded = row
            y += 1
            continue
        x = 0
        for panel, width in line.panels:
            place = models.GridPos(line.height, width, x, y)
            (folded or board).with_panel(panel(s).id(next(ids)).grid_pos(place))
            x += width
        y += line.height


def _variables(s: Scope, uid: Dashboard, own: Sequence[str]) -> list[builders.QueryVariable]:
    def of_exporter(label: str, *earlier: str) -> builders.QueryVariable:
        return _variable(label, select(full_name("build_info"), *s.matchers(*earlier)))

    probe = _variable("probe", s.query("interval_seconds{probe=*}"))
    if uid is Dashboard.ENGINE:
        probe.hide(models.VariableHide.HIDE_VARIABLE)  # Unused there, but passed on by its links.
    return [
        # A grouping label may be missing from the series, as an external label is; `.*` lets those through.
        *(of_exporter(label, *s.groups[:index]).all_value(".*") for index, label in enumerate(s.groups)),
        _variable("pool", s.query("workers{pool=*}")),
        probe,
        _variable("worker", s.query('worker_state{worker=*, state="ready"}')),
        *(
            of_exporter(label, *s.groups, *own[:index])
            for index, label in enumerate(own)
            if label not in s.groups
        ),
    ]


def _variable(label: str, series: str) -> builders.QueryVariable:
    lookup = f"label_values({series}, {label})"
    return (
        builders.QueryVariable(label)
        .label(label.capitalize())
        .datasource(DATASOURCE)
        .query(lookup)
        .definition(lookup)
        .refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(models.VariableSort.ALPHABETICAL_ASC)
        .multi(True)
        .include_all(True)
        .all_value(".+")
        .current(models.VariableOption(selected=True, text="All", value="$__all"))
    )


def _annotations(s: Scope, uid: Dashboard) -> Iterator[builders.AnnotationQuery]:
    def marks(name: str, colour: str, query: str, title: str) -> builders.AnnotationQuery:
        found = builders.AnnotationQuery().name(name).datasource(DATASOURCE).icon_color(colour)
        return found.expr(s.query(query)).title_format(s.legend(title)).step(s.steps["coarse"])

    # The value is the time, so the mark is exact and a pod that replaces another gets one too.
    workers = "max by (pool, worker) (native_start_timestamp_seconds) * 1000 > $__from"
    yield marks("Restarts", style.TEAL, workers, "{{worker}} ({{pool}}) started").use_value_for_time(True)
    yield marks("Version or settings", style.PINK, _NEW_SETTINGS, "{{pool}}: {{setting}} is now {{value}}")
    if uid is Dashboard.EXPORTER:
        exporters = "max by (instance) (start_timestamp_seconds) * 1000 > $__from"
        title = "The exporter at {{instance}} started"
        yield marks("Exporter starts", style.PURPLE, exporters, title).use_value_for_time(True)
