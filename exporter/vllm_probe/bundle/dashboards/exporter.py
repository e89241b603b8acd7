"""Exporter health: can the other dashboards be trusted?"""

from vllm_probe.bundle.dashboards import common, states, style
from vllm_probe.bundle.dashboards.common import NO_NATIVE, RECENT, per_step
from vllm_probe.bundle.dashboards.frame import Layout, Line, Section
from vllm_probe.bundle.dashboards.panels import Series, bars, graph, tile
from vllm_probe.bundle.dashboards.states import State
from vllm_probe.bundle.dashboards.style import BAD, BLUE, GOOD, PERCENT, PURPLE, WARN, WATCH
from vllm_probe.bundle.dashboards.tables import Column, table
from vllm_probe.bundle.figures import LOST_RUNS, SAMPLED_RUNS, WINDOW, quantile, rate
from vllm_probe.bundle.links import Dashboard
from vllm_probe.policy import BACKLOG_SHEDS, LEAST_LOST, LOST_SHARE_PAGES, LOST_SHARE_WARNS

_NO_EXPORTER = "No data: no exporter is scraped"
_LAG_LIMIT = 0.01
_CRASH_SHOWN = "15m"
"""As long as its warning lasts."""
_TOKEN_SHARE = 'native_probe_share_ratio{of="tokens"}'
_UNREADABLE = "sum(1 - max by (pool, worker) (native_up))"


def _of_target(metric: str) -> str:
    """One of Prometheus's own series, for the targets that were this exporter in the range, or lately."""
    seen = (f"last_over_time(build_info[{span}] @ end())" for span in ("$__range", states.REMEMBERED))
    return f"max by (job, instance) ({metric} and on (job, instance) ({' or '.join(seen)}))"


def _lag(rank: float = 0.99, window: str = WINDOW) -> str:
    return quantile("loop_lag_seconds", rank).by("job, instance", window)


def _lost_share(least: int = LEAST_LOST) -> str:
    lost, sampled = (
        f"sum(increase(pool_runs_ended_total{{probe=*, {fates}}}[{WINDOW}]))"
        for fates in (LOST_RUNS, SAMPLED_RUNS)
    )
    return f"({lost} >= {least}) / ({sampled} > 0)"


_BEHIND = f"judging_backlog_seconds > {BACKLOG_SHEDS:g} or increase(shed_runs_total[{WINDOW}]) > 0"
_CRASHED = f"increase(task_restarts_total[{_CRASH_SHOWN}]) > 0"
_HEADLINE = states.headline(
    "Can the numbers be trusted?",
    f"Give the exporter more CPU if samples are being lost (over {LOST_SHARE_WARNS:.0%} of probes "
    f"discarded or skipped in five minutes) or timing lags (p99 over {_LAG_LIMIT * 1000:g} ms). While "
    "discovery fails or the config on disk is refused, the last good worker list or config stands; the "
    f"exporter's log says why. It is overloaded while results wait over {BACKLOG_SHEDS:g} s to be "
    f"judged, or runs were shed in five minutes. A task's crash shows for {_CRASH_SHOWN}.",
    State("No: scrapes fail", BAD, f"{_of_target('up')} == 0"),
    State("No: not probing", BAD, "timing_up == 0 or workers_unprobed > 0"),
    State("No: a shard is missing", BAD, states.MISSING_SHARDS),
    State("No: most samples are lost", BAD, f"{_lost_share()} > {LOST_SHARE_PAGES}"),
    State("No: a page on it is firing", BAD, states.firing("(Exporter|Shard).+", severity="critical")),
    State("No verdicts: upgrade the exporter", WARN, "timing_up unless verdicts_info"),
    State("The exporter is overloaded", WARN, _BEHIND),
    State("Samples are being lost", WARN, f"{_lost_share()} > {LOST_SHARE_WARNS}"),
    State("A task crashed", WARN, _CRASHED, "The task {{task}} crashed and was restarted"),
    State("Discovery is failing", WARN, "discovery_up == 0"),
    State("Yes, but the config is refused", WATCH, "config_last_reload_successful == 0"),
    State("Yes, but timing lags", WATCH, f"{_lag()} > {_LAG_LIMIT}"),
    State("Yes", GOOD, "timing_up"),
    otherwise=_NO_EXPORTER,
)
_TILES = [
    tile(
        "Timing lag, p99",
        "How late the worst timing process ran in five minutes. A timing can be off by this much.",
        "s",
        f"max({_lag()})",
    ),
    tile(
        "Samples lost",
        "The share of the chosen pools' scheduled probes that were discarded or skipped in five minutes, "
        "through the exporter's own fault. They count neither for nor against a worker.",
        PERCENT,
        f"{_lost_share(least=0)} >= 0",
        decimals=1,
    ),
    tile(
        "Native scrapes failing",
        "Workers whose own /metrics the exporter cannot read. Probes go on, but causes cannot be told.",
        "none",
        Series(_UNREADABLE, "", WARN),
    ),
    tile(
        "Probes' share of tokens",
        "What probing costs the median worker. It is high on a quiet one, where nobody loses by it.",
        PERCENT,
        f"quantile(0.5, {_TOKEN_SHARE})",
        decimals=1,
    ),
]
_LAG = graph(
    "Timing lag",
    "How late a 10 ms tick ran in the process that times the probes, on the worst exporter. Above the "
    "dashed line, the exporter is short of CPU and inter-token figures suffer first.",
    "s",
    Series(f"max({_lag(0.99, RECENT)})", "p99", BLUE),
    Series(f"max({_lag(0.9, RECENT)})", "p90", style.GREY),
    limit=_LAG_LIMIT,
    empty=_NO_EXPORTER,
)
_BACKLOG = graph(
    "Judging backlog",
    "The longest that a result waited to be judged, on the worst exporter. Above the dashed line it "
    "sheds runs to catch up. Timings stay true, but verdicts come late.",
    "s",
    Series("max(max_over_time(judging_backlog_seconds[$__interval]))", "backlog", BLUE),
    limit=BACKLOG_SHEDS,
    empty=_NO_EXPORTER,
)
_LOST = bars(
    "Discarded and skipped probes",
    "A discarded probe was spoiled by the exporter's own delay or error, such as no free file "
    "descriptor; a skipped probe was never sent.",
    Series(per_step(f"pool_runs_ended_total{{{LOST_RUNS}}}", "fate"), "{{fate}}"),
    shades={"discarded": WARN, "skipped": WATCH},
)
_COST = graph(
    f"Probes' share of tokens, {common.MOST_LINES} highest workers",
    "Over five minutes. If it is high on a busy worker, lengthen the intervals of the costliest probes.",
    PERCENT,
    *common.highest(_TOKEN_SHARE),
    empty=NO_NATIVE,
)
_UP, _LOADED = {0: ("down", BAD), 1: ("up", GOOD)}, {0: ("refused", WARN), 1: ("loaded", GOOD)}
_EXPORTERS = table(
    "Exporters",
    "One row for each exporter or shard. Restarts are those of its timing process in this time range. "
    "Beyond 500 workers, add a shard.",
    Column("Instance", label="instance", width=220),
    Column("Job", label="job"),
    Column("Scrape", _of_target("up"), texts=_UP),
    Column("Timing", "min by (...) (timing_up)", texts=_UP),
    Column("Config", "min by (...) (config_last_reload_successful)", texts=_LOADED),
    Column("Shard", "group by (..., shard) (shard_info)", label="shard"),
    Column("Version", "group by (..., version) (build_info)", label="version"),
    Column("Up for", "time() - max by (...) (start_timestamp_seconds)", "s", decimals=0),
    Column("Restarts", "round(sum by (...) (increase(timing_restarts_total[$__range])))"),
    Column("Workers", f"count by (...) ({states.READY})"),
    Column("Series", _of_target("scrape_samples_scraped"), "locale"),
    Column("Lag p99", _lag(), "s"),
    by="job, instance",
    sort=("Scrape",),
    descending=False,
    empty=_NO_EXPORTER,
)
_SHED = bars(
    "Shed runs",
    "Runs that were not sent, to keep the backlog short. They are among the skipped probes.",
    Series(per_step("shed_runs_total"), "shed", PURPLE),
    empty=_NO_EXPORTER,
)
_CRASHES = bars(
    "Task restarts",
    "Crashes of the exporter's own tasks, each of which was started again. The log has the error.",
    Series(per_step("task_restarts_total", "task"), "{{task}}"),
    empty=_NO_EXPORTER,
)
_FAILING_SCRAPES = graph(
    "Failing scrapes",
    "Exporters that Prometheus cannot read, and workers whose /metrics an exporter cannot.",
    "none",
    Series(f"sum(1 - {_of_target('up')})", "exporters", style.PINK),
    Series(_UNREADABLE, "workers", BLUE),
    empty=_NO_EXPORTER,
    soft_max=2,
    decimals=0,
)
_OWN_SCRAPES = graph(
    "Time to scrape the exporter",
    "It grows with the number of workers, and must stay under Prometheus's timeout, 10 s by default.",
    "s",
    Series(_of_target("scrape_duration_seconds"), "{{instance}}"),
    empty=_NO_EXPORTER,
)
_NATIVE_SCRAPES = graph(
    "Time to scrape a worker",
    "A worker that is slow to serve /metrics has a busy API server, which delays its streams too.",
    "s",
    Series("max(native_scrape_duration_seconds)", "slowest", PURPLE),
    Series("quantile(0.5, native_scrape_duration_seconds)", "median", BLUE),
    empty=NO_NATIVE,
)
_FINISHED = graph(
    "Probes finished",
    "It should be flat at the number of ready workers over the probe's interval.",
    style.REQUEST_RATE,
    Series(rate("requests_total").by("probe"), "{{probe}}"),
    by_probe=True,
)
_TOKENS = graph(
    "Tokens that probes cost",
    "Prompt and output tokens. Those from the prefix cache count, though they cost the GPU little.",
    style.TOKEN_RATE,
    Series(rate("tokens_total").by("probe"), "{{probe}}"),
    by_probe=True,
)
_UNSCHEDULED = bars(
    "Extra, held-back and retried probes",
    "Extra probes confirm a breach or its end. A long prompt is held back by our last on a slow "
    "worker. A retry follows a reused connection that had closed; many point at a proxy.",
    Series(per_step("extra_probes_total"), "extra", BLUE),
    Series(per_step("held_back_runs_total"), "held back", PURPLE),
    Series(per_step("retries_total"), "retried", style.TEAL),
)
_RESOURCES = [
    graph(
        title,
        f"{description} With shards, the highest.",
        unit,
        Series(f"max by (process) ({query})", "{{process}}"),
        colours={"timing": BLUE, "main": PURPLE},
        empty=_NO_EXPORTER,
    )
    for title, description, unit, query in (
        ("CPU", "Of one core. Timing needs slack.", PERCENT, f"rate(cpu_seconds_total[{RECENT}])"),
        ("Memory", "It should level off once the windows fill.", "bytes", "resident_memory_bytes"),
        ("Open files", "Mostly connections. Hung workers add some.", "short", "open_fds"),
    )
]

LAYOUT = Layout(
    Dashboard.EXPORTER,
    "Can the numbers be trusted?",
    Line(3, _HEADLINE, *_TILES, widths=(8, 4, 4, 4, 4)),
    Line(8, _LAG, _BACKLOG, _LOST, _COST),
    Line(6, _EXPORTERS),
    Section("Shed runs and crashed tasks"),
    Line(7, _SHED, _CRASHES),
    Section("Scrapes"),
    Line(7, _FAILING_SCRAPES, _OWN_SCRAPES, _NATIVE_SCRAPES),
    Section("Probing"),
    Line(7, _FINISHED, _TOKENS, _UNSCHEDULED),
    Section("Resources"),
    Line(7, *_RESOURCES),
)
