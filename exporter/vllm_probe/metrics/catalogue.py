"""Every metric, declared once. The page, the rules, the dashboards and docs/metrics.md all read this."""

from vllm_probe.metrics.family import Family, Kind
from vllm_probe.native.signals import Shape
from vllm_probe.native.snapshot import SIGNALS
from vllm_probe.probing.reasons import NOBODY_LISTENS, Reason

# fmt: off
LATENCY_GRID = (
    0.004, 0.006, 0.008, 0.01, 0.012, 0.014, 0.017, 0.02, 0.025, 0.03, 0.04, 0.05, 0.065, 0.08,
    0.1, 0.125, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.75, 1.0, 1.5, 2.5, 5.0, 10.0,
)
CHECK_GRID = (
    0.005, 0.0075, 0.01, 0.0125, 0.015, 0.02, 0.025, 0.03, 0.04, 0.05, 0.06, 0.08,
    0.1, 0.125, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.8,
    1.0, 1.25, 1.5, 2.0, 2.5, 3.0, 4.0, 5.0, 6.0, 8.0, 10.0, 15.0, 20.0, 30.0, 60.0,
)
# fmt: on
LAG_GRID = (0.001, 0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0)

REASONS_FROM_ZERO = (*NOBODY_LISTENS, Reason.TIMEOUT)
"""The other reasons get a series at their first failure, which keeps a worker's series few."""

SETTINGS = (
    "model",
    "version",
    "block_size",
    "kv_cache_dtype",
    "prefix_caching",
    "gpu_memory_utilization",
    "max_model_len",
    "max_num_seqs",
    "max_num_batched_tokens",
    "tensor_parallel_size",
    "config_hash",
)
"""The labels of `worker_info` that should be the same throughout a pool."""

SECTIONS: dict[str, list[Family]] = {}

_COUNTER, _GAUGE, _HISTOGRAM, _SUMMARY = Kind.COUNTER, Kind.GAUGE, Kind.HISTOGRAM, Kind.SUMMARY
_POOL = ("pool",)
_WORKER = ("pool", "worker")
_PROBE = ("pool", "worker", "probe")
_BUDGET = (*_PROBE, "budget")
_ENGINE = (*_WORKER, "engine")
_POOL_BUDGET = ("pool", "probe", "budget")


def _declare(short_name: str, kind: Kind, labels: tuple[str, ...], help_text: str) -> Family:
    family = Family(short_name, kind, labels, help_text)
    next(reversed(SECTIONS.values())).append(family)
    return family


SECTIONS["Verdicts"] = []
VERDICTS_INFO = _declare("verdicts_info", _GAUGE, (), "1. This exporter publishes verdicts.")
BUDGET_BREACHED = _declare(
    "budget_breached",
    _GAUGE,
    _POOL_BUDGET,
    "1 if the pool misses the budget too often, 0 if not. Errors and invalid answers are valid_answers.",
)
BUDGET_EXCESS = _declare(
    "budget_excess_workers",
    _GAUGE,
    (*_POOL_BUDGET, "shard"),
    "This shard's vote on a breach, weighted by its workers. The pool is in breach if the sum is above 0.",
)
BUDGET_UNMEASURED = _declare(
    "budget_unmeasured", _GAUGE, _POOL_BUDGET, "1 if the pool's valid answers give no value for the budget."
)
HEADROOM_LOW = _declare(
    "budget_headroom_low", _GAUGE, _POOL_BUDGET, "1 if the pool meets the budget with under 10% to spare."
)
WORKER_HEALTH = _declare(
    "worker_health",
    _GAUGE,
    (*_WORKER, "health"),
    "1 for the present one of good, slow, failing, unready, sleeping, paused, waiting and unknown; else 0.",
)
WORKER_DOWN = _declare(
    "worker_down", _GAUGE, _WORKER, "1 if the worker gives no valid answer, and no restart explains it."
)
WORKER_BUDGET_BREACHED = _declare(
    "worker_budget_breached", _GAUGE, _BUDGET, "As budget_breached, for one worker. 0 while it is down."
)
WORKER_PRESSURE = _declare(
    "worker_pressure",
    _GAUGE,
    (*_WORKER, "pressure"),
    "1 if requests keep waiting (queue), or the KV cache is full and preempts (kv_cache).",
)
PEER_OUTLIER = _declare(
    "peer_outlier",
    _GAUGE,
    (*_WORKER, "why"),
    "1 while the worker streams more slowly than its peers or its own past: slow_worker, busy or unclear.",
)
ADAPTER_FAILING = _declare(
    "adapter_failing",
    _GAUGE,
    (*_PROBE, "adapter"),
    "1 for a LoRA adapter whose last two probes failed. At most five are named for a worker.",
)
DRIFTED = _declare(
    "drifted",
    _GAUGE,
    _WORKER,
    "1 while the drift probe finds that the worker computes the wrong probabilities.",
)
DRIFT_DISTANCE = _declare(
    "drift_distance",
    _GAUGE,
    _WORKER,
    "The share of token probability, 0 to 1, that is not where it is expected.",
)
DRIFT_LIMIT = _declare(
    "drift_limit", _GAUGE, _WORKER, "The distance that counts as drift, from the noise that was measured."
)
DRIFT_SIGN = _declare(
    "drift_sign",
    _GAUGE,
    (*_WORKER, "sign"),
    "1 for what shows a drift: nan, cache, reference, peers or past.",
)
DRIFT_SPLIT = _declare(
    "drift_split",
    _GAUGE,
    _POOL,
    "1 while the workers compute differently, and nothing tells which are right.",
)
DRIFT_UNMEASURED = _declare(
    "drift_unmeasured_workers", _GAUGE, _POOL, "Workers that answer the drift probe without logprobs."
)
POOL_IN_GRACE = _declare(
    "pool_in_grace", _GAUGE, _POOL, "1 while a shortage of ready workers would be put down to a restart."
)
STAYING_UNREADY = _declare(
    "workers_staying_unready", _GAUGE, _POOL, "Workers that have mostly been unready for the restart grace."
)
SERVING = _declare(
    "pool_serving_workers",
    _GAUGE,
    (*_POOL, "shard"),
    "This shard's workers that count towards min_workers: ready, or still awaiting their first probe.",
)
UNPROBED = _declare("workers_unprobed", _GAUGE, _POOL, "Awake workers on which no probe finishes.")

SECTIONS["Evidence for the verdicts"] = []
ALLOWED_MISSES = _declare(
    "pool_allowed_miss_ratio", _GAUGE, _POOL_BUDGET, "The share of checks that may miss, for each verdict."
)
WINDOW_CHECKS = _declare(
    "pool_window_checks", _GAUGE, _POOL_BUDGET, "The pool's checks in the window. Absent if there are none."
)
WINDOW_MISSES = _declare("pool_window_misses", _GAUGE, _POOL_BUDGET, "How many of those missed.")
POOL_P95 = _declare(
    "pool_p95_seconds", _GAUGE, _POOL_BUDGET, "Nearest-rank p95 of this shard's samples in the window."
)
POOL_P95_RATIO = _declare("pool_p95_ratio", _GAUGE, _POOL_BUDGET, "The same, for real_time_factor.")
WORST_WORKERS = _declare(
    "pool_worst_worker_miss_ratio",
    _GAUGE,
    (*_POOL_BUDGET, "worker"),
    "During a breach, the miss share of the three workers that missed most.",
)
POOL_CAUSE = _declare(
    "pool_likely_cause",
    _GAUGE,
    (*_POOL_BUDGET, "cause"),
    "During a breach, the cause behind most misses. The value is how many it is behind.",
)
POOL_FAILURE = _declare(
    "pool_failure_reason",
    _GAUGE,
    (*_POOL, "probe", "reason"),
    "The commonest reason for the window's errors and invalid answers. The value is its count.",
)
WORKER_MISSES = _declare(
    "worker_miss_ratio", _GAUGE, _BUDGET, "During a worker's breach, its miss share in the window."
)
WORKER_CAUSE = _declare(
    "worker_likely_cause", _GAUGE, (*_WORKER, "cause"), "1. The worker's one cause, if any probe has one."
)
WORKER_FAILURE = _declare(
    "worker_failure_reason",
    _GAUGE,
    (*_WORKER, "reason"),
    "1. While the worker is failing or unready, the reason of its latest failure.",
)
PEER_INTER_TOKEN = _declare(
    "peer_inter_token_seconds",
    _GAUGE,
    (*_PROBE, "basis"),
    "What peers are compared by: the median, over the latest probes, of the mean time between tokens.",
)
PEER_RATIO = _declare(
    "peer_ratio",
    _GAUGE,
    _PROBE,
    "The worker's time between tokens over its peers', on one probe; for a lone outlier, over its past's.",
)
WORK = _declare(
    "worker_work_tokens_per_second",
    _GAUGE,
    (*_WORKER, "phase"),
    "An engine's prefill (without cached tokens) and decode, over the same time as peer_inter_token_seconds.",
)
OUTLIER_RATIO = _declare(
    "peer_outlier_ratio",
    _GAUGE,
    (*_PROBE, "why", "against"),
    "Only for an outlier: its time between tokens over that of its peers, or of its own past.",
)
OUTLIER_WORK = _declare(
    "peer_outlier_work_ratio",
    _GAUGE,
    (*_WORKER, "phase"),
    "Only for an outlier: its prefill, decode and context tokens a second, over those of the same yardstick.",
)
OUTLIER_FACTOR = _declare("peer_outlier_factor", _GAUGE, _POOL, "The configured ratio that makes an outlier.")
POOL_SETTING = _declare(
    "pool_setting", _GAUGE, (*_POOL, "setting", "value"), "Workers that have this value of the setting."
)
SETTING_DIFFERS = _declare(
    "worker_setting_differs",
    _GAUGE,
    (*_WORKER, "setting", "value"),
    "1. Most of the worker's peers have another value.",
)
SETTINGS_UNKNOWN = _declare(
    "worker_settings_unknown", _GAUGE, _WORKER, "How many of worker_info's settings are not known."
)
REAL_TRAFFIC_SAMPLES = _declare(
    "real_traffic_samples_total",
    _COUNTER,
    (*_POOL, "threshold"),
    "vLLM's own first-token or inter-token samples, on workers whose traffic is mostly not ours.",
)
REAL_TRAFFIC_SLOW = _declare(
    "real_traffic_slow_samples_total", _COUNTER, (*_POOL, "threshold"), "How many were over the threshold."
)

SECTIONS["Outcomes and budgets"] = []
REQUESTS = _declare(
    "requests_total", _COUNTER, (*_PROBE, "outcome"), "Finished probes: good, slow, invalid or error."
)
POOL_REQUESTS = _declare(
    "pool_requests_total",
    _COUNTER,
    (*_POOL, "probe", "outcome"),
    "The same, for the pool's workers together.",
)
EXTRA_PROBES = _declare(
    "extra_probes_total",
    _COUNTER,
    (*_POOL, "probe"),
    "Short probes sent to confirm a breach or its end. They are in no other counter or histogram.",
)
FAILURES = _declare("failures_total", _COUNTER, (*_PROBE, "reason"), "Why probes were invalid or errors.")
BUDGET_CHECKS = _declare(
    "budget_checks_total", _COUNTER, _BUDGET, "Probes whose measure was known, or known to be over budget."
)
BUDGET_MISSES = _declare("budget_misses_total", _COUNTER, _BUDGET, "Checks that were over the budget.")
BUDGET_NEAR_MISSES = _declare(
    "budget_near_misses_total", _COUNTER, _BUDGET, "Checks that met the budget with under 10% to spare."
)
POOL_CHECKS = _declare(
    "pool_budget_checks_seconds",
    _HISTOGRAM,
    _POOL_BUDGET,
    "What a pool's checks measured, for budgets other than first_content and first_audio.",
)
POOL_CHECKS_RATIO = _declare(
    "pool_budget_checks_ratio", _HISTOGRAM, _POOL_BUDGET, "The same, for real_time_factor."
)
LAST_SUCCESS = _declare(
    "last_success_timestamp_seconds", _GAUGE, _PROBE, "When the last valid answer, good or slow, arrived."
)
LIKELY_CAUSE = _declare(
    "likely_cause", _GAUGE, (*_PROBE, "cause"), "1, and present only while the probe is slow or timing out."
)
TOKENS = _declare(
    "tokens_total", _COUNTER, (*_PROBE, "kind"), "The prompt and completion tokens that probes cost."
)

SECTIONS["Objectives over time"] = []
OBSERVED_TIME = _declare(
    "pool_observed_seconds_total",
    _COUNTER,
    _POOL_BUDGET,
    "Each probe that met or missed the budget adds its interval, divided by the workers of all shards.",
)
MISSED_TIME = _declare(
    "pool_missed_seconds_total",
    _COUNTER,
    _POOL_BUDGET,
    "The part of that time which missed. Errors, invalid answers and an empty pool miss every budget.",
)
ALLOWED_TIME = _declare(
    "pool_allowed_seconds_total",
    _COUNTER,
    _POOL_BUDGET,
    "The part of that time which the objective allows to miss: the error budget.",
)

SECTIONS["Timings"] = []
FIRST_CONTENT = _declare(
    "first_content_seconds",
    _HISTOGRAM,
    _PROBE,
    "Time to the first text or tool-call fragment. A timeout enters at the time it waited.",
)
INTER_TOKEN = _declare(
    "inter_token_seconds",
    _HISTOGRAM,
    (*_PROBE, "basis"),
    "Time between tokens, or between chunks (basis chunk) if the worker sends no running usage.",
)
FIRST_TOKEN = _declare(
    "first_token_seconds", _SUMMARY, _PROBE, "Time to the first token, even if a parser holds it back."
)
TOOL_CALL = _declare("tool_call_seconds", _SUMMARY, _PROBE, "Time to the last fragment of a valid tool call.")
MAX_GAP = _declare("max_gap_seconds", _SUMMARY, _PROBE, "Each probe's longest wait between two outputs.")
DURATION = _declare("duration_seconds", _SUMMARY, _PROBE, "Time to the end of the stream.")
FIRST_PHRASE = _declare(
    "first_phrase_seconds", _SUMMARY, _PROBE, "Time to the first clause, for probes with a budget for it."
)
CONNECTION = _declare(
    "connection_seconds",
    _SUMMARY,
    (*_PROBE, "phase"),
    "The dns, connect and tls times of probes that ask for fresh connections.",
)
COLD_START = _declare(
    "cold_start_seconds",
    _GAUGE,
    (*_PROBE, "arrival"),
    "A worker's first sample of first content or first audio, after it joined, started or was found running.",
)

SECTIONS["Prefix cache"] = []
FIRST_CONTENT_BY_CACHE = _declare(
    "first_content_by_cache_seconds",
    _SUMMARY,
    (*_PROBE, "prefix", "cached"),
    "First content by the prefix asked for, and by what was cached: hit, partial, miss or unknown.",
)
PREFIX_SAVING = _declare(
    "prefix_cache_saving_seconds",
    _GAUGE,
    _PROBE,
    "The median of how much later this probe's first token came than its twin's, whose prefix is reusable.",
)
PREFIX_INERT = _declare(
    "prefix_cache_inert",
    _GAUGE,
    _PROBE,
    "1 if this probe's twin gains nothing from the cache, 0 if it does. Absent without enough evidence.",
)

SECTIONS["Audio"] = []
FIRST_AUDIO = _declare(
    "first_audio_seconds",
    _HISTOGRAM,
    _PROBE,
    "Time to the first sample of audio. A timeout enters at the time it waited.",
)
FIRST_AUDIO_SPLIT = _declare(
    "first_audio_split_seconds",
    _SUMMARY,
    (*_PROBE, "part"),
    "First audio's model part, from the backbone's means around each probe, and the rest, its decoder part.",
)
AUDIO_LENGTH = _declare("audio_length_seconds", _SUMMARY, _PROBE, "How long each valid answer plays.")
REAL_TIME_FACTOR = _declare(
    "real_time_factor", _SUMMARY, _PROBE, "Generation time over audio length. Above 1 is slower than speech."
)
UNDERRUN = _declare(
    "underrun_seconds", _SUMMARY, _PROBE, "How long a player that starts at first audio has nothing to play."
)

SECTIONS["Sliding window"] = []
FIRST_CONTENT_P95 = _declare(
    "first_content_p95_seconds", _GAUGE, _PROBE, "Nearest-rank p95 of first content over the window."
)
FIRST_CONTENT_SAMPLES = _declare(
    "first_content_window_samples", _GAUGE, _PROBE, "First-content samples in the window."
)
FIRST_AUDIO_P95 = _declare(
    "first_audio_p95_seconds", _GAUGE, _PROBE, "Nearest-rank p95 of first audio over the window."
)
FIRST_AUDIO_SAMPLES = _declare(
    "first_audio_window_samples", _GAUGE, _PROBE, "First-audio samples in the window."
)
INTER_TOKEN_P95 = _declare(
    "inter_token_p95_seconds", _GAUGE, (*_PROBE, "basis"), "Nearest-rank p95 between tokens over the window."
)
INTER_TOKEN_SAMPLES = _declare(
    "inter_token_window_samples", _GAUGE, (*_PROBE, "basis"), "Inter-token samples in the window."
)
LONGEST_GAP = _declare(
    "longest_gap_seconds", _GAUGE, _PROBE, "The longest wait between two outputs in the window."
)
GOODPUT_RATIO = _declare("goodput_ratio", _GAUGE, _PROBE, "Good probes over attempted ones in the window.")
GOODPUT_RATE = _declare("goodput_per_second", _GAUGE, _PROBE, "Good probes per second over the window.")
GOODPUT_SAMPLES = _declare("goodput_window_samples", _GAUGE, _PROBE, "Probes attempted in the window.")

SECTIONS["Pools and workers"] = []
WORKERS = _declare(
    "workers", _GAUGE, (*_POOL, "state"), "Workers that are ready, unready, sleeping or paused."
)
WORKER_STATE = _declare(
    "worker_state",
    _GAUGE,
    (*_WORKER, "state"),
    "1 for the worker's state, and 0 for others. Absent if it is not known.",
)
WORKER_INFO = _declare(
    "worker_info",
    _GAUGE,
    (*_WORKER, *SETTINGS, "worker_namespace", "worker_node", "group"),
    "1. What the worker tells of itself or the config declares; an unknown label is left out.",
)
MIN_WORKERS = _declare("min_workers", _GAUGE, _POOL, "The pool's configured least number of workers.")
CAPACITY = _declare(
    "worker_capacity_requests_per_second", _GAUGE, _POOL, "What the config says that one worker can serve."
)
RESTART_GRACE = _declare(
    "restart_grace_seconds", _GAUGE, _POOL, "The configured time that a restart may take."
)
BUDGET = _declare("budget_seconds", _GAUGE, _POOL_BUDGET, "The configured budget, if a time.")
BUDGET_RATIO = _declare("budget_ratio", _GAUGE, _POOL_BUDGET, "The configured budget for real_time_factor.")
WORKLOAD_INFO = _declare(
    "workload_info", _GAUGE, (*_POOL, "probe", "kind", "prefix", "connection"), "1. What the probe asks for."
)
OBJECTIVE = _declare("budget_objective_ratio", _GAUGE, _POOL_BUDGET, "The share of checks that must meet it.")
INTERVAL = _declare("interval_seconds", _GAUGE, (*_POOL, "probe"), "The configured time between probes.")
SWITCHED_OFF = _declare(
    "switched_off", _GAUGE, (*_POOL, "probe"), "1 for a default probe that no worker of the pool accepts."
)
ADAPTATION = _declare(
    "adaptation_info",
    _GAUGE,
    (*_POOL, "probe", "thinking", "system"),
    "For a probe that was adapted to its model: how thinking is handled, and if the system text is `folded`.",
)
DISCOVERY_UP = _declare(
    "discovery_up", _GAUGE, _POOL, "0 while a source of the pool's workers fails and its last list stands."
)

SECTIONS["Native metrics"] = []
NATIVE_UP = _declare(
    "native_up", _GAUGE, _WORKER, "1 if the last scrape of the worker's /metrics held engine series."
)
NATIVE_SCRAPE_DURATION = _declare(
    "native_scrape_duration_seconds", _GAUGE, _WORKER, "How long the last scrape took."
)
NATIVE_LAST_SUCCESS = _declare(
    "native_last_success_timestamp_seconds", _GAUGE, _WORKER, "When the worker's /metrics was last read."
)
NATIVE_START = _declare(
    "native_start_timestamp_seconds", _GAUGE, _WORKER, "When vLLM started, by the worker's own clock."
)
NATIVE_PROBE_SHARE = _declare(
    "native_probe_share_ratio",
    _GAUGE,
    (*_WORKER, "of"),
    "The probes' share of the worker's requests, and of its tokens, over the last five minutes.",
)
_KINDS = {Shape.COUNTER: _COUNTER, Shape.HISTOGRAM: _HISTOGRAM, Shape.MEAN: _SUMMARY}
NATIVE = {
    field: _declare(
        f"native_{signal.name}",
        _KINDS.get(signal.shape, _GAUGE),
        (*_ENGINE, "reason") if signal.by else _ENGINE,
        signal.help,
    )
    for field, signal in SIGNALS.items()
    if signal.name
}
"""vLLM's own metrics, by their row of `Engine`."""

SECTIONS["Only with `series: lean`"] = []
POOLED = {
    family: _declare(
        f"pool_{family.short_name}",
        _HISTOGRAM,
        tuple(label for label in family.labels if label not in ("worker", "engine")),
        f"The buckets of {family.short_name}, for the pool's workers together.",
    )
    for family in (FIRST_CONTENT, INTER_TOKEN, FIRST_AUDIO, *NATIVE.values())
    if family.kind is _HISTOGRAM
}
"""By the worker's histogram, of which a lean page keeps only the sum and the count."""

SECTIONS["The exporter itself"] = []
BUILD_INFO = _declare("build_info", _GAUGE, ("version", "python_version"), "1. Which exporter this is.")
START = _declare("start_timestamp_seconds", _GAUGE, (), "When the exporter started.")
SHARD_INFO = _declare(
    "shard_info", _GAUGE, ("shard", "shards"), "1. Which share of the workers this is, of how many."
)
RELOAD_SUCCESSFUL = _declare(
    "config_last_reload_successful",
    _GAUGE,
    (),
    "0 while the files on disk are refused and an older config runs.",
)
RELOAD_TIMESTAMP = _declare(
    "config_last_reload_success_timestamp_seconds", _GAUGE, (), "When the running config was loaded."
)
TIMING_UP = _declare("timing_up", _GAUGE, (), "1 while the process that sends the probes is running.")
TIMING_RESTARTS = _declare("timing_restarts_total", _COUNTER, (), "Times that process had to be replaced.")
TASK_RESTARTS = _declare(
    "task_restarts_total", _COUNTER, ("task",), "Times that one of the exporter's tasks crashed and went on."
)
BACKLOG = _declare("judging_backlog_seconds", _GAUGE, (), "How long a result waits before it is judged.")
SHED = _declare("shed_runs_total", _COUNTER, (), "Runs that were skipped to keep that backlog short.")
LOG_DROPPED = _declare("log_dropped_lines_total", _COUNTER, (), "Log lines that stderr did not take.")
RUNS_DUE = _declare(
    "pool_runs_due_total",
    _COUNTER,
    (*_POOL, "probe"),
    "Runs that the schedule called for. It equals those ended plus those in flight.",
)
RUNS_ENDED = _declare(
    "pool_runs_ended_total",
    _COUNTER,
    (*_POOL, "probe", "fate"),
    "What became of them: counted, discarded, skipped, held_back, or set_aside as a worker left or slept.",
)
RUNS_IN_FLIGHT = _declare(
    "pool_runs_in_flight", _GAUGE, (*_POOL, "probe"), "Runs that are due, and have not been judged yet."
)
LOOP_LAG = _declare("loop_lag_seconds", _HISTOGRAM, (), "How late a 10 ms tick ran in the timing process.")
DISCARDED = _declare(
    "discarded_total",
    _COUNTER,
    (*_PROBE, "reason"),
    "Probes with no outcome, because of the exporter's own stall or local_error.",
)
SKIPPED = _declare("skipped_runs_total", _COUNTER, _PROBE, "Scheduled probes that the exporter did not send.")
HELD_BACK = _declare(
    "held_back_runs_total",
    _COUNTER,
    _PROBE,
    "Runs of a long prompt that had to wait for, or give way to, another long prefill of ours.",
)
RETRIES = _declare(
    "retries_total", _COUNTER, _WORKER, "Requests sent again because a reused connection had closed."
)
CPU = _declare("cpu_seconds_total", _COUNTER, ("process",), "CPU time of the main and timing processes.")
MEMORY = _declare("resident_memory_bytes", _GAUGE, ("process",), "Resident memory of each process.")
OPEN_FILES = _declare("open_fds", _GAUGE, ("process",), "Open file descriptors of each process.")

LEAN_UNLESS_ZERO = (FAILURES, DISCARDED, SKIPPED, HELD_BACK, RETRIES)
NOT_LEAN = (FIRST_CONTENT_SAMPLES, FIRST_AUDIO_SAMPLES, INTER_TOKEN_SAMPLES, GOODPUT_RATE)

FAMILIES = tuple(family for families in SECTIONS.values() for family in families)
