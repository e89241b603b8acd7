"""States in words. Each is one short query of the exporter's verdicts, and the first that holds is shown."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from grafana_foundation_sdk.builders import common, stat
from grafana_foundation_sdk.models import common as options

from vllm_probe.bundle.dashboards import style
from vllm_probe.bundle.dashboards.panels import Series, declared, tile, transformed
from vllm_probe.bundle.dashboards.scope import Scope
from vllm_probe.bundle.dashboards.style import BAD, GOOD, GREY, WARN
from vllm_probe.bundle.dashboards.tables import Column
from vllm_probe.bundle.promql import equals, one_of, select
from vllm_probe.policy import Health

POD = "{{worker}} ({{pool}})"
"""A worker's name is unique only within its pool."""
READY = 'worker_state{state="ready"}'
"""Every listed worker has this series, which is 1 while it is ready."""
REMEMBERED = "6h"
"""For how long an exporter that is down is still missed, as in the alert on its absence."""


@dataclass(frozen=True)
class State:
    text: str
    colour: str
    when: str
    """Has a series while the state holds."""
    sentence: str = ""
    """What a headline says in place of `text`. It may name labels, as a legend does."""


def ranked(states: Sequence[State]) -> dict[int, State]:
    return dict(zip(range(len(states), 0, -1), states, strict=True))


def texts(states: Sequence[State]) -> style.Texts:
    return {rank: (state.text, state.colour) for rank, state in ranked(states).items()}


def column(title: str, *states: State, width: int) -> Column:
    ranks = tuple(f"{rank} * group by (...) ({state.when})" for rank, state in ranked(states).items())
    return Column(title, ranks, texts=texts(states), width=width)


@declared
def headline(s: Scope, title: str, description: str, *states: State, otherwise: str) -> stat.Panel:
    """A dashboard's answer: the legend of the highest-ranked query that has a series."""
    states = (*states, State(otherwise, GREY, "vector(1)"))
    series = []
    # Grafana's reduce takes its column types from the first query, so that one must always have a series.
    for rank, state in reversed(ranked(states).items()):
        named = ", ".join(re.findall(r"\{\{(\w+)\}\}", legend := state.sentence or state.text))
        holds = f"group by ({named}) (topk(1, {state.when}))" if named else f"group({state.when})"
        series.append(Series(f"{rank} * {holds}", legend))
    panel = (
        tile(title, description, "none", *series)(s)
        .mappings(style.mappings(texts(states)))
        .thresholds(style.thresholds((), GREY))
        .color_mode(options.BigValueColorMode.BACKGROUND_SOLID)
        .text_mode(options.BigValueTextMode.NAME)
        .text(common.VizTextDisplayOptions().value_size(22))
        .reduce_options(common.ReduceDataOptions().values(True).calcs([]))
    )
    highest_first = "sortBy", {"sort": [{"field": "Max", "desc": True}]}
    return transformed(panel, ("reduce", {"reducers": ["max"]}), highest_first, ("limit", {"limitField": 1}))


def health_is(*healths: Health) -> str:
    matcher = one_of("health", healths) if healths[1:] else equals("health", healths[0])
    return f"worker_health{{{matcher}}} == 1"


_HEALTH_COLOURS = {Health.UNREADY: BAD, Health.FAILING: BAD, Health.SLOW: WARN, Health.GOOD: GOOD}
HEALTHS: dict[Health, State] = {
    health: State(health, _HEALTH_COLOURS.get(health, GREY), health_is(health))
    for health in Health
    if health is not Health.OFF
}
HEALTH_COLUMN = column(
    "Health",
    *HEALTHS.values(),
    State("no verdict", GREY, READY),
    State("gone", GREY, f"last_over_time({READY}[5m])"),
    width=90,
)
HEALTH_MEANINGS = (
    "Health is the exporter's verdict. **unknown**: a budget cannot be measured on the worker's answers. "
    "**waiting**: no recent results. **paused**: taken out for maintenance, and not probed. "
    "**no verdict**: its exporter needs an upgrade. **gone**: it has left "
    "discovery, is a pod that is no longer Ready, or its exporter is down."
)
NOT_ANSWERING = State(
    "failing or unready", BAD, health_is(Health.UNREADY, Health.FAILING), POD + " is {{health}}"
)

_SHARDS = "count by (job, shards) (group by (job, shards, shard) (shard_info{instance=*}))"
MISSING_SHARDS = f'({_SHARDS} unless count_values by (job) ("shards", {_SHARDS}))'
"""Of whole jobs. `count_values` makes a label to match with `shards`."""


def blind_spots(rows: str = "min_workers") -> list[State]:
    """A pool's series of the metric `rows`, while some of its workers go unjudged by an exporter's fault."""
    outdated = "min_workers unless on (job, instance) verdicts_info"
    faults = {
        "a shard is missing": f"{rows} and on (job) {MISSING_SHARDS}",
        "probing has stopped": f"{rows} and on (job, instance) timing_up == 0",
        "the exporter needs an upgrade": f"{rows} and on (pool) ({outdated})",
    }
    if rows == "min_workers":  # Only this one is remembered for an exporter that is down.
        down = f"last_over_time(min_workers[{REMEMBERED}]) and on (job, instance) up == 0"
        faults = {"an exporter is down": f"{down} unless on (pool) min_workers", **faults}
    return [State("Unknown", WARN, when, f"Unknown: {fault}") for fault, when in faults.items()]


def firing(names: str = ".+", **labels: str) -> str:
    more = (equals(*pair) for pair in labels.items())
    return select("ALERTS", f'alertname=~"VllmProbe{names}"', 'alertstate="firing"', *more)
