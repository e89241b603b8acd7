"""Queries, panels and columns that more than one dashboard has."""

from dataclasses import replace

from vllm_probe.bundle.dashboards import style
from vllm_probe.bundle.dashboards.panels import Panel, Series, bars, graph
from vllm_probe.bundle.dashboards.states import POD
from vllm_probe.bundle.dashboards.tables import Column
from vllm_probe.bundle.figures import WINDOW, Figure, Formula, across_workers
from vllm_probe.diagnosis.causes import Cause
from vllm_probe.policy import MOSTLY_PROBES
from vllm_probe.probing.reasons import Outcome, Reason

NO_NATIVE = "No data: no native metrics, or no requests, for this choice"
NO_AUDIO = "No data: needs a valid answer to an audio probe"
NO_BUCKETS = "No data: no samples for this choice, or series: lean, which keeps no buckets for a worker"
NOT_KNOWN = "not known"
CAUSE_MEANINGS = "\n".join(f"- **{cause}**: {cause.meaning}" for cause in Cause)

MOST_LINES = 5
RECENT = "$__rate_interval"
"""The shortest window that the scrapes allow. It shows when something began, but is noisy for a p95."""
FIRST_OUTPUT = '{budget=~"first_content|first_audio"}'
FIRST_P95 = Formula("max by (...) (first_content_p95_seconds or first_audio_p95_seconds)")
"""From the exporter's window: the highest of any worker."""

NEEDS = {
    "native_draft_tokens_total": "speculative decoding, and requests",
    "native_requests_waiting_by_reason": "a vLLM that tells why requests wait, such as 0.20.2 or later",
    "native_requests_shed_total": "a vLLM that counts what its queue limits turn away, such as 0.35",
    "native_requests_corrupted_total": "vLLM 0.13 or later, run with VLLM_COMPUTE_NANS_IN_LOGITS=1",
    "native_kv_transfers_failed_total": "the NIXL or Mooncake KV connector",
}
"""For the native metrics that not every worker has."""

_OUTCOME_COLOURS = {
    Outcome.GOOD: style.GOOD,
    Outcome.SLOW: style.WATCH,
    Outcome.INVALID: style.WARN,
    Outcome.ERROR: style.BAD,
}
_SHADED = {
    "unit": style.PERCENT,
    "min": 0,
    "max": MOSTLY_PROBES,
    **style.fixed(style.GREY),
    "custom.axisPlacement": "hidden",
    "custom.fillOpacity": 12,
    "custom.lineWidth": 0,
    "custom.showPoints": "never",
    "custom.thresholdsStyle": {"mode": "off"},
}
_BAND = {
    "max": (style.PINK, {}),
    "median": (style.PLAIN, style.DASHED | style.THIN),
    "min": (style.BLUE, {}),
    "spread": (style.PURPLE, style.DASHED | style.THIN),
}
# A title and a width, for each label of `worker_info`.
_SETTINGS = {
    "model": ("Model", 200),
    "version": ("vLLM", 90),
    "block_size": ("Block", 60),
    "kv_cache_dtype": ("KV type", None),
    "prefix_caching": ("Prefix cache", None),
    "gpu_memory_utilization": ("GPU share", None),
    "max_model_len": ("Context", None),
    "max_num_seqs": ("Max seqs", 90),
    "max_num_batched_tokens": ("Batch tokens", 115),
    "tensor_parallel_size": ("TP", 50),
    "config_hash": ("Config hash", 105),
    "worker_node": ("Node", 220),
}


def native_graph(
    title: str,
    description: str,
    unit: str,
    *series: Series,
    soft_max: float | None = None,
    by_probe: bool = False,
    needs: str = "",
    empty: str = NO_NATIVE,
) -> Panel:
    """A graph of vLLM's own metrics, shaded for as long as they mostly describe our probes."""
    shares = "native_probe_share_ratio"
    if needs:
        # Shading alone would count as data, and hide the reason why there is none.
        told = f"rate({needs}[{WINDOW}])" if needs.endswith("_total") else needs
        shares += f" and on (pool, worker) {told}"
        empty = f"No data: needs {NEEDS[needs]}"
        description += f" A worker is left out unless it has {NEEDS[needs]}."
    legend = f"shaded: probes are over {MOSTLY_PROBES:.0%} of a worker's traffic"
    shading = Series(f"max({shares}) > {MOSTLY_PROBES}", legend, look=_SHADED)
    description += "\n\nvLLM counts probes too. Where the graph is shaded, it says little of real callers."
    return graph(
        title, description, unit, *series, shading, empty=empty, soft_max=soft_max, by_probe=by_probe
    )


def full_or_lean(figure: Figure, by: str, line: Series) -> list[Series]:
    """A pool's line, and what stands in for a p95 with `series: lean`. No choice of workers narrows that."""
    formulas = {line.legend: figure, f"{line.legend} (whole pool)": figure.lean}
    return [replace(line, query=one.by(by), legend=legend) for legend, one in formulas.items() if one]


def over_range(function: str, series: str) -> str:
    """One value for the whole time range. Unlike a subquery, it is cheap and works on Thanos before 0.38."""
    return f"{function}({series}[$__range] @ end())"


def peak(series: str) -> str:
    return f"max by (pool, worker) ({over_range('max_over_time', series)})"


def highest_ranked(query: str, rank: str, lines: int = MOST_LINES) -> str:
    """The workers that `rank` puts first. Ranked `over_range`, they stay the same along a graph."""
    return f"{query} and on (pool, worker) topk({lines}, {rank})"


def leaders(query: str, rank: str) -> list[Series]:
    """The few workers that `rank` puts first. Grafana's palettes hold red and green, so one is drawn pink."""
    return [
        Series(highest_ranked(query, rank), POD),
        Series(highest_ranked(query, f"{rank} > 0", 1), f"highest: {POD}", style.PINK, style.THICK),
    ]


def highest(series: str) -> list[Series]:
    return leaders(f"max by (pool, worker) ({series})", peak(series))


def band(per_worker: str, *more: str, by: str = "pool") -> list[Series]:
    """For each pool, lines of its workers' max, median and min, and of any `more` statistics."""
    queries = across_workers(per_worker, by)
    return [
        Series(queries[name], "{{pool}} " + name, *_BAND[name]) for name in ("max", "median", "min", *more)
    ]


def per_step(series: str, by: str = "*") -> str:
    return f"round(sum by ({by}) (increase({series}[$__interval])))"


def outcomes(metric: str) -> list[Panel]:
    # Unlike increase(), this includes the event that a series is born with. One that is new, or has fallen,
    # counts from zero if the exporter was scraped before the step.
    failures = f"""sum by (reason) (last_over_time(failures_total[$__interval])
        - last_over_time(failures_total[{WINDOW}] offset $__interval) >= 0
        or failures_total
        and on (job) last_over_time(start_timestamp_seconds[{WINDOW}] offset $__interval))"""
    reasons = {
        "|".join(reason for reason in Reason if reason.outcome is outcome): _OUTCOME_COLOURS[outcome]
        for outcome in (Outcome.ERROR, Outcome.INVALID)
    }
    return [
        bars(
            "Outcomes",
            "Finished probes in each step. Slow is valid but over a budget, invalid is complete but wrong, "
            "and an error never completed. Only good counts towards goodput. A gap means that nothing was "
            "scraped.",
            Series(per_step(metric, "outcome"), "{{outcome}}"),
            shades={str(outcome): colour for outcome, colour in _OUTCOME_COLOURS.items()},
        ),
        bars(
            "Failure reasons",
            "Why probes were errors (red) or invalid (orange), in each step. The status page has the "
            "replies.",
            Series(failures, "{{reason}}"),
            shades=reasons,
        ),
    ]


def label_column(title: str, metric: str, label: str) -> Column:
    """The label of each row's highest series. Grafana draws the column only while some row has one."""
    query = f"topk by (...) (1, sum by (..., {label}) ({metric}))"
    return Column(title, query, label=label, colour=style.WARN, width=140)


def setting_columns(query: str, *labels: str) -> list[Column]:
    return [
        Column(_SETTINGS[one][0], query, label=one, width=_SETTINGS[one][1], blank=NOT_KNOWN)
        for one in labels
    ]
