"""Each figure's PromQL, once: the rules record it, and dashboards query it without the rules.

A figure with no samples behind it has no value: never zero, and never NaN.
"""

from dataclasses import dataclass

from vllm_probe.metrics.family import PREFIX

WINDOW = "5m"
LOST_RUNS = 'fate=~"discarded|skipped"'
SAMPLED_RUNS = 'fate=~"counted|discarded|skipped"'
"""Those that were meant to have an outcome."""


class Formula(str):
    """PromQL over WINDOW, in which `...` stands for the labels that it keeps."""

    def by(self, labels: str, window: str = WINDOW) -> str:
        return self.replace("...", labels).replace(f"[{WINDOW}]", f"[{window}]")


def rate(series: str, function: str = "rate") -> Formula:
    return Formula(f"sum by (...) ({function}({series}[{WINDOW}]))")


def share(part: str, whole: str) -> Formula:
    return Formula(f"{rate(part)} / ({rate(whole)} > 0)")


def mean(metric: str) -> Formula:
    return share(f"{metric}_sum", f"{metric}_count")


def quantile(metric: str, rank: float = 0.95) -> Formula:
    # Empty buckets give NaN, which fails every comparison.
    return Formula(f"histogram_quantile({rank}, {rate(f'{metric}_bucket').by('..., le')}) >= 0")


def across_workers(per_worker: str, by: str) -> dict[str, str]:
    highest, lowest = f"max by ({by}) ({per_worker})", f"min by ({by}) ({per_worker})"
    median = f"quantile by ({by}) (0.5, {per_worker})"
    return {"max": highest, "median": median, "min": lowest, "spread": f"{highest} - {lowest}"}


@dataclass(frozen=True)
class Figure:
    title: str
    metric: str
    operation: str
    formula: str
    within: tuple[str, ...] = ()
    """Labels that it must never be pooled across. The rules keep them; a dashboard filters or keeps them."""

    def by(self, labels: str, window: str = WINDOW) -> str:
        return Formula(self.formula).by(labels, window)

    @property
    def lean(self) -> Formula | None:
        """For a p95: the same of the pool's histogram, which alone has buckets with `series: lean`."""
        return quantile(f"pool_{self.metric}") if self.operation.startswith("p95") else None

    def rule_name(self, level: str) -> str:
        """`level` is `worker` or `pool`."""
        levels = [level, *(label for label in self.within if label != "basis")]
        return f"{'_'.join(levels)}:{PREFIX}{self.metric}:{self.operation}"


def _p95(title: str, metric: str, *within: str) -> Figure:
    return Figure(f"{title}, p95", metric, f"p95_rate{WINDOW}", quantile(metric), within)


def _average(title: str, metric: str, *within: str) -> Figure:
    return Figure(f"{title}, average", metric, f"mean{WINDOW}", mean(metric), within)


def _per_second(title: str, metric: str, series: str = "", *within: str) -> Figure:
    return Figure(title, metric, f"rate{WINDOW}", rate(series or f"{metric}_total"), within)


def _ratio(title: str, metric: str, formula: str, *within: str) -> Figure:
    return Figure(title, metric, f"ratio_rate{WINDOW}", formula, within)


def _current(title: str, metric: str) -> Figure:
    # While one exporter replaces another, both report the same engine.
    return Figure(title, metric, "sum", f"sum by (...) (max by (pool, worker, engine) ({metric}))")


_GOOD = 'requests_total{outcome="good"}'
_MISSED = share("budget_misses_total", "budget_checks_total")
PROBE_FIGURES = (
    _p95("Probe first content", "first_content_seconds", "probe"),
    _ratio("Goodput ratio", "goodput", share(_GOOD, "requests_total"), "probe"),
    _per_second("Good probes per second", "goodput", _GOOD, "probe"),
    _ratio("Budget miss share", "budget_misses_per_check", _MISSED, "probe", "budget"),
    _p95("Probe first audio", "first_audio_seconds", "probe"),
    _average("Real-time factor", "real_time_factor", "probe"),
    _average("Playback underrun", "underrun_seconds", "probe"),
)
"""Recorded per worker and per pool."""
PROBE_INTER_TOKEN_P95 = _p95("Probe inter-token latency", "inter_token_seconds", "probe", "basis")

_KV = "native_kv_cache_usage_ratio"
_KV_MEAN = f"{rate(_KV, 'sum_over_time')} / {rate(_KV, 'count_over_time')}"
_KV_PEAK = f"max by (...) (max_over_time({_KV}[{WINDOW}]))"
_SUCCESSFUL = 'native_requests_finished_total{reason=~"stop|length"}'
_HITS = share("native_prefix_cache_hits_total", "native_prefix_cache_queries_total")
_HITS_OF_V0 = "avg by (...) (native_prefix_cache_hit_ratio)"
WORKER_FIGURES = (
    END_TO_END_P95 := _p95("End-to-end latency", "native_end_to_end_seconds"),
    END_TO_END_MEAN := _average("End-to-end latency", "native_end_to_end_seconds"),
    FIRST_TOKEN_P95 := _p95("Time to first token", "native_first_token_seconds"),
    FIRST_TOKEN_MEAN := _average("Time to first token", "native_first_token_seconds"),
    INTER_TOKEN_P95 := _p95("Inter-token latency", "native_inter_token_seconds"),
    INTER_TOKEN_MEAN := _average("Inter-token latency", "native_inter_token_seconds"),
    INPUT_LENGTH_P95 := _p95("Input length", "native_prompt_length_tokens"),
    INPUT_LENGTH_MEAN := _average("Input length", "native_prompt_length_tokens"),
    OUTPUT_LENGTH_P95 := _p95("Output length", "native_output_length_tokens"),
    OUTPUT_LENGTH_MEAN := _average("Output length", "native_output_length_tokens"),
    SUCCESS_RATE := _per_second("Successful requests per second", "native_requests_successful", _SUCCESSFUL),
    PREFILL_THROUGHPUT := _per_second("Prefill throughput", "native_prompt_tokens"),
    DECODE_THROUGHPUT := _per_second("Decode throughput", "native_generation_tokens"),
    RUNNING := _current("Requests running", "native_requests_running"),
    WAITING := _current("Requests waiting", "native_requests_waiting"),
    KV_USAGE_MEAN := Figure("KV usage, average", _KV, f"avg{WINDOW}", _KV_MEAN),
    KV_USAGE_PEAK := Figure("KV usage, peak", _KV, f"max{WINDOW}", _KV_PEAK),
    PREEMPTION_RATE := _per_second("Preemptions per second", "native_preemptions"),
    PREFIX_HIT_RATE := _ratio(
        "Prefix-cache hit rate", "native_prefix_cache_hits_per_query", f"{_HITS} or {_HITS_OF_V0}"
    ),
)
FLEET_FIGURES = (END_TO_END_P95, INTER_TOKEN_P95, SUCCESS_RATE, KV_USAGE_MEAN)
"""Also recorded per pool."""

# Only the dashboards draw these.
SHED_RATE = _per_second("Requests shed per second", "native_requests_shed")
CORRUPTED_RATE = _per_second("Corrupted requests per second", "native_requests_corrupted")
FAILED_TRANSFER_RATE = _per_second("Failed KV transfers per second", "native_kv_transfers_failed")
