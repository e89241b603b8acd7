"""Overview: are we within budget?"""

from dataclasses import replace

from vllm_probe.bundle import figures
from vllm_probe.bundle.dashboards import common, states, style
from vllm_probe.bundle.dashboards.common import FIRST_OUTPUT, FIRST_P95, full_or_lean
from vllm_probe.bundle.dashboards.frame import Layout, Line, Section, per_probe
from vllm_probe.bundle.dashboards.panels import Drawn, Series, graph, tile
from vllm_probe.bundle.dashboards.scope import SHARED_VARIABLES, Scope
from vllm_probe.bundle.dashboards.states import POD, State, firing
from vllm_probe.bundle.dashboards.style import BAD, GREY, LIMIT, PERCENT, TIMES, WARN, WATCH
from vllm_probe.bundle.dashboards.tables import (
    MEASURE_COLUMN,
    POOL_COLUMN,
    PROBE_COLUMN,
    WORKER_COLUMN,
    Column,
    table,
)
from vllm_probe.bundle.links import Dashboard
from vllm_probe.bundle.promql import copied, with_label
from vllm_probe.policy import HEADROOM, VALID_ANSWERS, Health

_MEANINGS = f"""\
- **Failing**, **Over budget**: the verdict on {VALID_ANSWERS} or on a budget, as the page reads it.
- **Page firing**: there is no such verdict now, but the alert still fires.
- **Unknown**: some workers go unjudged. See Exporter health.
- **Not measurable**: valid answers give no value for the budget, as behind a proxy that buffers.
- **Little headroom**: within budget, with under {HEADROOM:.0%} to spare.
- **No results**, **Too early to tell**: workers are ready, but there are no checks, or too few.
- **No breach**: any misses are too few or too recent to be more than a stall.
- **Not probed**: the probe is switched off, or no worker is ready, as when all are paused."""
_SHARDS = "The p95 is exact; with shards it is the highest shard's, so the pool's own may be lower."
_PROBE, _BUDGET = "{{pool}} {{probe}}", "pool, probe, budget"

_GOODPUT = figures.share('pool_requests_total{outcome="good"}', "pool_requests_total").by("pool, probe")
_MISSED = f"sum by ({_BUDGET}) (pool_window_misses) / sum by ({_BUDGET}) (pool_window_checks)"
_OF_BUDGET = (
    f"max by ({_BUDGET}) (pool_p95_seconds{FIRST_OUTPUT}) / max by ({_BUDGET}) (budget_seconds{FIRST_OUTPUT})"
)
_POOL_P95 = f"max by (pool, probe) (pool_p95_seconds{FIRST_OUTPUT})"
_FIRST_BUDGET = f"max by (pool, probe) (budget_seconds{FIRST_OUTPUT})"


def _of_probe(text: str, colour: str, when: str) -> State:
    return State(text, colour, when, f"{text}: {_PROBE}")


_AGREED = f"sum by ({_BUDGET}) (max by ({_BUDGET}, shard) (budget_excess_workers)) > 0"
_BREACHES = [
    _of_probe(
        text, BAD, f'max by ({_BUDGET}) (budget_breached{{budget{test}"{VALID_ANSWERS}"}}) == 1 and {_AGREED}'
    )
    for text, test in (("Failing", "="), ("Over budget", "!="))
]
_DUE = """pool_allowed_miss_ratio and on (pool) workers{state="ready"} > 0
    unless on (pool, probe) switched_off{probe=*} == 1"""
_SHORT_OF_A_BREACH = [
    _of_probe("Not measurable", WARN, "budget_unmeasured == 1"),
    _of_probe("Little headroom", WATCH, "budget_headroom_low == 1"),
    _of_probe("No results", GREY, f"{_DUE} unless on ({_BUDGET}) pool_window_checks"),
    _of_probe("Too early to tell", GREY, f"pool_window_checks unless on ({_BUDGET}) budget_breached"),
    State("No breach", style.GOOD, "budget_breached", "Within budget"),
    State("Not probed", GREY, "pool_allowed_miss_ratio"),
]
# Each worker once, however often it is scraped. One that awaits its first probe is not missed.
_TOO_FEW = """sum by (pool) (max by (pool, worker)
    (worker_health{worker=*, health!~"unready|sleeping"} or -min_workers)) < 0"""
_UNEXCUSED = '(max by (pool) (pool_in_grace) == 0 or max by (pool) (workers{state="ready"}) == 0)'
_UNWELL = 'worker_health{worker=*, health=~"unready|failing|slow"} == 1'
_HEADLINE = states.headline(
    "Are we within budget?",
    "The worst state in the table below, or a worker in trouble, or fewer ready workers than "
    f"`min_workers`. It is of whole pools, whichever workers are chosen.\n\n{_MEANINGS}",
    *_BREACHES,
    State("Worker down", BAD, "worker_down{worker=*} == 1", f"Worker down: {POD}"),
    *states.blind_spots(),
    State("Too few workers", BAD, f"{_TOO_FEW} and {_UNEXCUSED}", "Too few workers: {{pool}}"),
    State("Page firing", BAD, firing(severity="critical"), "Page firing: {{alertname}}"),
    State("Waiting for workers", WATCH, _TOO_FEW, "Waiting for workers: {{pool}}"),
    State("Worker unwell", WATCH, _UNWELL, "No breach so far, but " + POD + " is {{health}}"),
    *_SHORT_OF_A_BREACH,
    otherwise="No data: see Exporter health",
)


def _workers(legend: str, colour: str, *healths: Health) -> Series:
    found = f"count(group by (pool, worker) ({states.health_is(*healths)}))"
    return Series(f"{found} or 0 * group(verdicts_info)", legend, colour)


_SEVERITIES = {"critical": BAD, "warning": WARN}
_TILES = [
    tile(
        "p95 / budget",
        f"The highest p95 of first content or first audio, as a multiple of its budget. {_SHARDS}",
        TIMES,
        f"max({_OF_BUDGET})",
        decimals=2,
    ),
    tile(
        "Lowest goodput",
        "The share of probes that were valid and within every budget in the last five minutes, for the "
        "pool and probe where it is lowest.",
        PERCENT,
        f"min({_GOODPUT})",
        decimals=1,
    ),
    tile(
        "Workers",
        "By health. Unready counts whole pools, with pods that are not Ready, which no table can name. "
        "Other is unknown, waiting, sleeping or paused.",
        "none",
        *(
            _workers(one, states.HEALTHS[one].colour, one)
            for one in (Health.GOOD, Health.SLOW, Health.FAILING)
        ),
        Series('sum(workers{state="unready"})', "unready", BAD),
        _workers("other", style.PLAIN, Health.UNKNOWN, Health.WAITING, Health.SLEEPING, Health.PAUSED),
    ),
    tile(
        "Alerts firing",
        "This exporter's alerts, for the choice above. It cannot tell whether the rule files are loaded.",
        "none",
        *(Series(f"count({firing(severity=one)})", one, colour) for one, colour in _SEVERITIES.items()),
        empty="None seen",
    ),
]

_PAGING = f"""{firing("BudgetBreached")}
    or pool_allowed_miss_ratio{{budget="{VALID_ANSWERS}"}} and on (pool, probe) {firing("GoodputLow")}"""
_VERDICTS = *_BREACHES, State("Page firing", BAD, _PAGING), *states.blind_spots("pool_allowed_miss_ratio")
_REASONS = copied(with_label("pool_failure_reason", "budget", VALID_ANSWERS), "cause", "reason")
_WHY = f"topk by (...) (1, sum by (..., cause) (pool_likely_cause) or sum by (..., cause) ({_REASONS}))"
_MULTIPLES = tuple(
    f"max by (...) (pool_p95_{unit}) / max by (...) (budget_{unit})" for unit in ("seconds", "ratio")
)
_BUDGETS = table(
    "Budgets",
    "Each pool, probe and budget, worst first. The figures cover five minutes, or 40 intervals if that "
    f"is longer, so they trail the state. {_SHARDS} Click a probe to compare pods.\n\n{_MEANINGS}",
    states.column("State", *_VERDICTS, *_SHORT_OF_A_BREACH, width=130),
    POOL_COLUMN,
    replace(PROBE_COLUMN, link=Dashboard.SPREAD, width=130),
    replace(MEASURE_COLUMN, width=125),
    Column("Budget", "max by (...) (budget_seconds)", "s", width=75),
    # A column has one unit, so a ratio needs its own. As a label, it is drawn only if some row has it.
    Column(
        "Factor", 'count_values by (...) ("factor", max by (...) (budget_ratio))', label="factor", width=65
    ),
    Column("p95", "max by (...) (pool_p95_seconds)", "s", width=75),
    Column("p95 / budget", _MULTIPLES, TIMES, decimals=2, width=110),
    Column("Missed", _MISSED, PERCENT, decimals=1, width=75),
    Column("Allowed", "min by (...) (pool_allowed_miss_ratio)", PERCENT, decimals=1, width=75),
    Column("Why", _WHY, label="cause", colour=WARN, width=135),
    by=_BUDGET,
    sort=("State", "Missed", "p95 / budget"),
    empty="No data: no exporter with verdicts is scraped",
)
_SHARE_OF_BUDGET = graph(
    "First-content p95 / budget",
    "Every pool and probe on one logarithmic scale. Above the dashed line is over budget. For an audio "
    f"probe it is first audio. {_SHARDS}",
    TIMES,
    Series(_OF_BUDGET, _PROBE),
    by_probe=True,
    limit=1,
    decimals=2,
    logarithmic=True,
)
_WORKER_OF_BUDGET = f"{FIRST_P95.by('..., probe')} / on (pool, probe) group_left () {_FIRST_BUDGET}"
_WORKERS = table(
    "Workers, worst first",
    "Click a worker to see why it is slow. Goodput and the p95 of first content are its worst probe's, over "
    f"five minutes or 40 probes, so they trail its health.\n\n{states.HEALTH_MEANINGS}\n\n"
    f"{common.CAUSE_MEANINGS}",
    WORKER_COLUMN,
    POOL_COLUMN,
    states.HEALTH_COLUMN,
    common.label_column("Likely cause", "worker_likely_cause", "cause"),
    common.label_column("Failing with", "worker_failure_reason", "reason"),
    Column("Goodput", "min by (...) (goodput_ratio)", PERCENT, decimals=0),
    Column("p95 / budget", f"max by (...) ({_WORKER_OF_BUDGET})", TIMES, decimals=2),
    sort=("Health", "p95 / budget"),
)


def _alerts(s: Scope) -> Drawn:
    rows = f"group by (pool, worker, probe, budget, alertname, severity) ({firing()})"
    for label in (*s.groups, *SHARED_VARIABLES):  # Grafana takes this for a variable's All.
        rows = f'label_replace({rows}, "{label}", "All", "{label}", "")'
    severities = {one: (one, colour) for one, colour in _SEVERITIES.items()}
    return table(
        "Firing alerts",
        "Critical first. Click a pool to compare its pods, or a worker to see why it is slow.",
        Column("Alert", rows, label="alertname", width=320),
        Column("Severity", label="severity", texts=severities, width=90),
        replace(POOL_COLUMN, link=Dashboard.SPREAD),
        WORKER_COLUMN,
        PROBE_COLUMN,
        MEASURE_COLUMN,
        sort=("Severity",),
        descending=False,
        empty="No alert is firing, or the rule files are not loaded",
    )(s)


_FIRST_CONTENT = graph(
    "First content against its budget: $probe",
    "The time until a caller could hear something. The pool's p95 should stay under the dashed budget. "
    f"{_SHARDS} If only the slowest worker's is over, look at that worker.",
    "s",
    Series(_POOL_P95, "{{pool}} p95", style.BLUE),
    Series(FIRST_P95.by("pool, probe"), "{{pool}} slowest worker", style.PURPLE, style.THIN),
    Series(_FIRST_BUDGET, "{{pool}} budget", look=LIMIT),
)
_STRICTEST = "min(pool_allowed_miss_ratio)"
_MISSES = graph(
    "Checks that missed their budget",
    f"The share over five minutes, or 40 intervals. Errors and invalid answers miss {VALID_ANSWERS}.",
    PERCENT,
    Series(_MISSED, _PROBE + " {{budget}}"),
    Series(_STRICTEST, "allowed", look=LIMIT),
    Series(f"max(pool_allowed_miss_ratio) > {_STRICTEST}", "allowed by the loosest objective", look=LIMIT),
    by_probe=True,
    soft_max=0.1,
)
_GOOD = graph(
    "Goodput",
    "The share of probes that were valid and within every budget, over five minutes. Errors count "
    "against it, though they are no latency sample. It describes the probes, and is not a capacity.",
    PERCENT,
    Series(_GOODPUT, _PROBE),
    by_probe=True,
    soft_max=1,
)
_ALL_TRAFFIC = Series("", "{{pool}} all traffic", style.PLAIN, style.THICK)
_OF_PROBES = Series(_POOL_P95, f"{_PROBE} probe", look=style.DASHED | style.THIN)
_REAL_FIRST_TOKEN = common.native_graph(
    "First token of all traffic, and first content of probes (p95)",
    "vLLM's time to first token leaves out the network, and real prompts differ from the probes'. "
    "If it rises while the probes stay flat, callers suffer from something that no probe sends.",
    "s",
    *full_or_lean(figures.FIRST_TOKEN_P95, "pool", _ALL_TRAFFIC),
    _OF_PROBES,
    by_probe=True,
)
_REAL_INTER_TOKEN = common.native_graph(
    "Inter-token latency of all traffic, and of probes (p95)",
    "vLLM's buckets are coarse: they read about 24 ms for both 12 ms and 16 ms. Compare how the "
    "lines move, and trust the probes for the level.",
    "s",
    *full_or_lean(figures.INTER_TOKEN_P95, "pool", _ALL_TRAFFIC),
    *full_or_lean(figures.PROBE_INTER_TOKEN_P95, "pool, probe, basis", _OF_PROBES),
    by_probe=True,
)

LAYOUT = Layout(
    Dashboard.OVERVIEW,
    "Are we within budget?",
    Line(3, _HEADLINE, *_TILES, widths=(8, 3, 3, 6, 4)),
    Line(8, _BUDGETS, _SHARE_OF_BUDGET, widths=(17, 7)),
    Line(7, _WORKERS),
    Section("Alerts"),
    Line(6, _alerts),
    Section("History of pool $pool", repeat="pool"),
    per_probe(8, _FIRST_CONTENT),
    Line(8, _MISSES, _GOOD),
    Line(8, *common.outcomes("pool_requests_total")),
    Section("Real traffic beside the probes"),
    Line(8, _REAL_FIRST_TOKEN, _REAL_INTER_TOKEN),
)
