"""Did we meet it? The first screen reads three counters a budget, however many workers there are."""

from dataclasses import replace

from vllm_probe.bundle.dashboards import states, style
from vllm_probe.bundle.dashboards.frame import Layout, Line, Section
from vllm_probe.bundle.dashboards.panels import Series, graph, tile
from vllm_probe.bundle.dashboards.states import State
from vllm_probe.bundle.dashboards.style import PERCENT, TIMES
from vllm_probe.bundle.dashboards.tables import (
    MEASURE_COLUMN,
    POOL_COLUMN,
    PROBE_COLUMN,
    WORKER_COLUMN,
    Column,
    table,
)
from vllm_probe.bundle.links import Dashboard
from vllm_probe.bundle.promql import with_label
from vllm_probe.policy import VALID_ANSWERS

_RANGE, _MONTH, _LATELY = "[$__range]", "[30d]", "[6h]"
_EACH_DAY = "[1d] offset -1d"
"""The day that begins at each point, so that a point has its day's date, and today has one."""
_NOTHING = "No data: nothing was observed in this time range"

_COUNTED = f"""\
**What is counted.** Each probe stands for its interval, divided by the pool's workers. It meets a budget \
only with a valid answer within that budget. An error or invalid answer misses {VALID_ANSWERS} and every \
latency budget, so a dead worker misses for as long as it is listed, even in its restart grace. A pod \
that is not Ready is no part of the pool, but a pool with no worker left misses everything.

**Unobserved time** is neither met nor missed, and earns no error budget: the exporter or a shard was away, \
runs were skipped or discarded, a worker was paused or asleep, the budget could not be measured, or a pool \
with `min_workers: 0` was scaled to zero."""
_MEANINGS = """\
- **Missed**: more of the observed time missed than the objective allows.
- **Not observed**: nothing is known of this time range.
- **Met while observed**: the unobserved time could have used up the rest of the error budget.
- **Met**: even if all unobserved time is charged to the error budget."""
_BURN = "At 1x the error budget lasts exactly; at 2x a month's is gone in 15 days."


def _time(which: str, span: str = _RANGE) -> str:
    return f"sum by (pool, probe, budget) (increase(pool_{which}_seconds_total{span}))"


def _attained(span: str) -> str:
    return f"1 - {_time('missed', span)} / ({_time('observed', span)} > 0)"


def _burn(span: str) -> str:
    return f"{_time('missed', span)} / ({_time('allowed', span)} > 0)"


def _observed(span: str) -> str:
    """Two exporters overlap while one replaces the other."""
    return f"clamp_max({_time('observed', span)} / {'(30 * 86400)' if span == _MONTH else '$__range_s'}, 1)"


_WHICH, _IS_OFF = "{{pool}} {{probe}} {{budget}}", "on (pool, probe) switched_off == 1"
_DOUBTFUL = f"$__range_s - ({_time('observed')} > 0) + {_time('missed')} - {_time('allowed')} > 0"
_STATES = [
    State("Missed", style.BAD, f"{_time('missed')} / {_time('allowed')} > 1", f"Missed: {_WHICH}"),
    State(
        "Not observed", style.GREY, f"{_time('observed')} == 0 unless {_IS_OFF}", f"Not observed: {_WHICH}"
    ),
    State("Met while observed", style.WATCH, _DOUBTFUL, f"Met while observed, with gaps: {_WHICH}"),
    State("Met", style.GOOD, f"{_time('observed')} > 0", "Met: every objective"),
    State("Not probed", style.GREY, f"pool_allowed_miss_ratio and {_IS_OFF}"),
]
_HEADLINE = states.headline(
    "Did we meet it, in this time range?",
    "The worst state in the table below. It is of whole pools, whichever workers are chosen.\n\n"
    f"{_MEANINGS}\n\n{_COUNTED}",
    *_STATES,
    otherwise=_NOTHING,
)
_TILES = [
    tile(
        "Error budget left, 30 d",
        "The lowest in the table. Only observed time earns any. Below zero, the objective was missed.",
        PERCENT,
        f"1 - max({_burn(_MONTH)})",
        decimals=0,
    ),
    tile(
        "Fastest burn, 6 h",
        f"Misses over those that the objective allows. {_BURN}",
        TIMES,
        f"max({_burn(_LATELY)})",
        decimals=2,
    ),
    tile(
        "Least observed",
        "The share of this time range that was observed, for the budget where it is lowest. Probes that "
        "are switched off are left out.",
        PERCENT,
        f"min({_observed(_RANGE)} unless {_IS_OFF})",
        decimals=1,
    ),
]
_BUDGET = (
    POOL_COLUMN,
    replace(PROBE_COLUMN, link=Dashboard.OVERVIEW, width=115),
    replace(MEASURE_COLUMN, width=120),
)
_OBJECTIVES = table(
    "Objectives: an error misses every budget, and unobserved time is never met",
    "The state and the first figures are for the chosen time range; the others are for the 30 days, "
    "6 hours and hour up to its end. Objective is the present one; each moment is judged by the one it "
    f"had. {_BURN}\n\n{_MEANINGS}\n\n{_COUNTED}",
    states.column("State", *_STATES, width=150),
    *_BUDGET,
    Column("Objective", "1 - min by (...) (pool_allowed_miss_ratio)", PERCENT, width=86),
    Column("Attained", _attained(_RANGE), PERCENT, decimals=2, width=82),
    Column("Budget left", f"1 - {_burn(_RANGE)}", PERCENT, decimals=0, width=100),
    Column("Observed", _observed(_RANGE), PERCENT, decimals=1, width=88),
    Column("Attained 30 d", _attained(_MONTH), PERCENT, decimals=2, width=114),
    Column("Budget left 30 d", f"1 - {_burn(_MONTH)}", PERCENT, decimals=0, width=132),
    Column("Observed 30 d", _observed(_MONTH), PERCENT, decimals=1, width=120),
    Column("Burn 6 h", _burn(_LATELY), TIMES, decimals=2, width=80),
    Column("Burn 1 h", _burn("[1h]"), TIMES, decimals=2, width=80),
    by="pool, probe, budget",
    sort=("State", "Burn 6 h"),
    empty=_NOTHING,
)
_WORST_DAYS = table(
    "Worst days",
    f"Each day that this time range touches, by its burn rate. {_BURN} A day with little observed time "
    "says little, and one with none is not listed.",
    *_BUDGET,
    Column("Burn", _burn(_EACH_DAY), TIMES, decimals=2, width=80),
    Column("Attained", _attained(_EACH_DAY), PERCENT, decimals=2, width=85),
    Column("Observed", f"{_time('observed', _EACH_DAY)} / 3600", "suffix: h", decimals=1),
    sort=("Burn",),
    daily=True,
    empty=_NOTHING,
)
_BURN_BY_DAY = graph(
    "Burn rate by day, of each probe's worst budget",
    f"Above the dashed line, a day used more than its share of the error budget. {_BURN} Each point is "
    "at the start of its day, so choose a time range of several days.",
    TIMES,
    Series(f"max by (pool, probe) ({_burn(_EACH_DAY)})", "{{pool}} {{probe}}"),
    by_probe=True,
    limit=1,
    step="day",
    empty=_NOTHING,
)

# These gauges exist only during trouble, so a month of them is little to read.
_OF_SCRAPES = "/ on () group_left () max by () (sum by (job, shard) (count_over_time(shard_info[$__range])))"
_IN_BREACH = "sum by (..., probe, budget) (count_over_time(worker_miss_ratio[$__range]))"
_BREACHED = f"max by (...) ({_IN_BREACH}) {_OF_SCRAPES}"
_FAILING = f"sum by (...) (count_over_time(worker_failure_reason[$__range])) {_OF_SCRAPES}"
_WORST_WORKERS = table(
    "Workers, longest in trouble first",
    "The share of the scraped time in which the exporter found a worker in breach of a budget, or "
    "failing. Workers that have since left are included. One whose misses never made a breach is not.",
    WORKER_COLUMN,
    POOL_COLUMN,
    Column("In trouble, at least", (_BREACHED, _FAILING), PERCENT, decimals=2),
    Column("In breach", _BREACHED, PERCENT, decimals=2),
    Column("Failing or unready", _FAILING, PERCENT, decimals=2),
    Column("Longest breach on", f"topk by (...) (1, {_IN_BREACH})", label="probe"),
    Column("Measure", f"topk by (...) (1, {_IN_BREACH})", label="budget"),
    sort=("In trouble, at least",),
    empty="No worker was in breach or failing in this time range",
)
_FAILED = f'sum by (..., probe) (increase(requests_total{{outcome=~"invalid|error"}}{_LATELY}))'
_MISSES = f"sum by (..., probe, budget) (increase(budget_misses_total{_LATELY}))"
_RECENT_MISSES = table(
    "Workers, most misses first",
    "The 50 highest counts in the 6 hours up to the end of the time range. If they are level, the whole "
    f"pool is slow. Here errors and invalid answers are under {VALID_ANSWERS}.",
    WORKER_COLUMN,
    POOL_COLUMN,
    PROBE_COLUMN,
    MEASURE_COLUMN,
    Column("Misses", f"topk(50, round({_MISSES} or {with_label(_FAILED, 'budget', VALID_ANSWERS)}) > 0)"),
    sort=("Misses",),
    empty="No probe missed in these 6 hours, or none was scraped",
)

LAYOUT = Layout(
    Dashboard.OBJECTIVE,
    "Did we meet it?",
    Line(3, _HEADLINE, *_TILES, widths=(12, 4, 4, 4)),
    Line(9, _OBJECTIVES),
    Line(6, _WORST_DAYS, _BURN_BY_DAY, widths=(14, 10)),
    Section("Worst workers in this time range"),
    Line(8, _WORST_WORKERS),
    Section("Misses by worker in the last 6 hours"),
    Line(8, _RECENT_MISSES),
)
