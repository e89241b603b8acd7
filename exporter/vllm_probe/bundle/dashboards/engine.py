"""Engine and capacity: is there room left?"""

from vllm_probe.bundle import figures as f
from vllm_probe.bundle.dashboards import common, gpus, states, style
from vllm_probe.bundle.dashboards.common import native_graph, over_range
from vllm_probe.bundle.dashboards.frame import Layout, Line, Section
from vllm_probe.bundle.dashboards.panels import Panel, Series, tile
from vllm_probe.bundle.dashboards.states import POD, READY, State, health_is
from vllm_probe.bundle.dashboards.style import BAD, GREY, PERCENT, REQUEST_RATE, TOKEN_RATE, TOKENS
from vllm_probe.bundle.dashboards.tables import POOL_COLUMN, WORKER_COLUMN, Column, table
from vllm_probe.bundle.links import Dashboard
from vllm_probe.policy import MOSTLY_PROBES, Health

_SOFT_MAX = {PERCENT: 1, "short": 4, REQUEST_RATE: 0.1}
_ESTIMATE = "Estimated from vLLM's coarse buckets, so it can even read below the exact average."
_PER_STEP = "With speculative decoding it is the time between steps, which give several tokens each."
_READINGS = {
    f.RUNNING: ("short", "A flat top is max_num_seqs, or a full KV cache."),
    f.WAITING: ("short", "Anything lasting above zero adds to every first token."),
    f.KV_USAGE_MEAN: (PERCENT, "What is left is the room for more callers."),
    f.KV_USAGE_PEAK: (PERCENT, "Over five minutes. Near 100%, preemption begins."),
    f.PREEMPTION_RATE: (REQUEST_RATE, "Requests thrown out of a full KV cache."),
    f.PREFIX_HIT_RATE: (PERCENT, "Prompt tokens found in the cache. Lower means more prefill."),
    f.SUCCESS_RATE: (REQUEST_RATE, "Finished by stop or length. A pool's workers should be level."),
    f.PREFILL_THROUGHPUT: (TOKEN_RATE, "Bursts of prefill delay others' tokens."),
    f.DECODE_THROUGHPUT: (TOKEN_RATE, "Flat under a growing queue is the limit."),
    f.FIRST_TOKEN_P95: ("s", _ESTIMATE),
    f.FIRST_TOKEN_MEAN: ("s", "Queueing is included, and the network left out."),
    f.INTER_TOKEN_P95: ("s", f"{_ESTIMATE} {_PER_STEP}"),
    f.INTER_TOKEN_MEAN: ("s", f"It rises with the size of the batch. {_PER_STEP}"),
    f.END_TO_END_P95: ("s", _ESTIMATE),
    f.END_TO_END_MEAN: ("s", "It grows with output length, so read the two together."),
    f.INPUT_LENGTH_P95: (TOKENS, _ESTIMATE),
    f.INPUT_LENGTH_MEAN: (TOKENS, "Longer prompts need more prefill and KV cache."),
    f.OUTPUT_LENGTH_P95: (TOKENS, _ESTIMATE),
    f.OUTPUT_LENGTH_MEAN: (TOKENS, "Longer answers mean fewer requests a second."),
    f.SHED_RATE: (REQUEST_RATE, "Turned away at a queue limit, which no latency figure shows."),
    f.CORRUPTED_RATE: (REQUEST_RATE, "Their logits held NaN, so their answers are garbage."),
    f.FAILED_TRANSFER_RATE: (REQUEST_RATE, "Probes sent straight to a worker never test these transfers."),
}

_SHORTAGES = [
    State("stalled", BAD, 'worker_likely_cause{cause="engine_stalled"}', f"{POD} is stalled"),
    State("out of KV cache", BAD, 'worker_pressure{pressure="kv_cache"} == 1', f"{POD} is out of KV cache"),
    State("queueing", style.WARN, 'worker_pressure{pressure="queue"} == 1', f"{POD} is queueing"),
    states.NOT_ANSWERING,
]
_UNKNOWN = f"{READY} == 1 unless on (pool, worker) worker_pressure or {health_is(Health.WAITING)}"
_NO_SHORTAGE = [
    State("unknown", GREY, _UNKNOWN, f"Unknown on {POD}"),
    State("yes", style.GOOD, f"worker_pressure and on (pool, worker) {READY} == 1", "Room on every worker"),
    State("paused", GREY, health_is(Health.PAUSED), "Every worker is paused or sleeping"),
    State("sleeping", GREY, health_is(Health.SLEEPING), "Every worker is sleeping"),
]
_HEADLINE = states.headline(
    "Is there room left?",
    "The exporter's verdict on the most pressed worker, by the pool's `waiting_requests` and `kv_usage`. "
    "A stalled engine's figures are frozen. Room is unknown on a worker without native metrics or recent "
    "results. For how much more load would fit, run `vllm-probe sweep`.",
    *_SHORTAGES,
    *states.blind_spots(),
    *_NO_SHORTAGE,
    otherwise="No data: see Exporter health",
)
_TILES = [
    tile(title, description, unit, figure.by("*"), decimals=decimals)
    for title, description, unit, figure, decimals in (
        ("Fullest KV", "The most that any chosen worker used in five minutes.", PERCENT, f.KV_USAGE_PEAK, 0),
        ("Waiting", "Requests in the queues of all chosen workers.", "locale", f.WAITING, 0),
        ("Running", "Requests in the batches of all chosen workers.", "locale", f.RUNNING, 0),
        ("Preempted", "On all chosen workers, over five minutes.", "reqps", f.PREEMPTION_RATE, 2),
        ("Requests", "Finished by stop or length, over five minutes.", "reqps", f.SUCCESS_RATE, 1),
    )
]
_CAPACITY = 'sum by (pool) (workers{state="ready"}) * max by (pool) (worker_capacity_requests_per_second)'
_LOAD = native_graph(
    "Load against capacity",
    "Requests that each whole pool finished, over five minutes, probes included. The dashed line is its "
    "ready workers times `capacity.requests_per_second`, if the pool declares that. It holds for "
    "requests like the sweep's. An overloaded pool finishes no more, so look at the queue too. A worker "
    "without native metrics adds capacity but no load.",
    REQUEST_RATE,
    Series(f.rate("native_requests_finished_total{worker=*}").by("pool"), "{{pool}} load"),
    Series(_CAPACITY, "{{pool}} capacity", look=style.LIMIT),
)
_WORKERS = table(
    "Workers, most pressed first",
    "Room is the exporter's verdict. The rest are vLLM's own figures, over five minutes. Where Probes "
    f"is over {MOSTLY_PROBES:.0%} of the traffic, the row says little of real callers.",
    WORKER_COLUMN,
    POOL_COLUMN,
    states.column("Room", *_SHORTAGES, *_NO_SHORTAGE, width=150),
    Column("KV peak", f.KV_USAGE_PEAK.formula, PERCENT, decimals=0),
    Column("Running", f.RUNNING.formula, "short", decimals=0),
    Column("Waiting", f.WAITING.formula, "short", decimals=0),
    Column("Preempted/s", f.PREEMPTION_RATE.formula, decimals=2),
    Column("Requests/s", f.SUCCESS_RATE.formula, decimals=2),
    Column("Prefill tok/s", f.PREFILL_THROUGHPUT.formula, "short"),
    Column("Decode tok/s", f.DECODE_THROUGHPUT.formula, "short"),
    Column("Prefix hits", f.PREFIX_HIT_RATE.formula, PERCENT, decimals=0),
    Column("TTFT mean", f.FIRST_TOKEN_MEAN.formula, "s"),
    Column("Probes", "max by (...) (native_probe_share_ratio)", PERCENT, decimals=0),
    sort=("Room", "Waiting", "KV peak"),
    empty=common.NO_NATIVE,
)
_KV_SIZE = "max by (pool, worker, engine) (native_kv_cache_capacity_tokens)"
_KV_USED = f"{_KV_SIZE} * max by (pool, worker, engine) (native_kv_cache_usage_ratio)"
_KV_TOKENS = native_graph(
    "KV cache in tokens, which is not VRAM",
    "What the pool's caches can hold, and what they do. Capacity over a request's prompt and output is "
    "about how many fit at once. This, not VRAM, is the memory that runs out under load.",
    TOKENS,
    Series(f"sum by (pool) ({_KV_SIZE})", "{{pool}} capacity", style.PLAIN, style.DASHED),
    Series(f"sum by (pool) ({_KV_USED})", "{{pool}} in use", style.BLUE),
)


def _per_pool(figure: f.Figure) -> Panel:
    unit, description = _READINGS[figure]
    description += " Each pool's chosen workers together, over five minutes."
    if figure.lean:
        description += " With `series: lean` it is the whole pool, whichever workers are chosen."
    lines = common.full_or_lean(figure, "pool", Series("", "{{pool}}"))
    return native_graph(f"{figure.title}, by pool", description, unit, *lines, soft_max=_SOFT_MAX.get(unit))


def _per_worker(figure: f.Figure) -> Panel:
    (unit, description), query = _READINGS[figure], figure.by("pool, worker")
    counter = "native_requests_finished_total" if figure is f.SUCCESS_RATE else f"{figure.metric}_total"
    if figure.operation.startswith(("mean", "avg", "ratio")):  # too long to be ranked as well
        lines = common.band(query)
        description += " Across each pool's chosen workers."
    else:
        what, rank = _rank(figure, counter)
        lines = common.leaders(query, rank)
        description += f" The {common.MOST_LINES} workers whose {what} was highest in this time range."
    if figure in f.WORKER_FIGURES:
        description += f" The rules record it as `{figure.rule_name('worker')}`."
    needs = counter if counter in common.NEEDS else ""
    empty = common.NO_BUCKETS if figure.lean else common.NO_NATIVE
    return native_graph(
        figure.title, description, unit, *lines, soft_max=_SOFT_MAX.get(unit), needs=needs, empty=empty
    )


def _rank(figure: f.Figure, counter: str) -> tuple[str, str]:
    if figure.operation.startswith("p95"):  # The mean spares a second pass over every bucket.
        total, count = (over_range("rate", f"{figure.metric}_{part}") for part in ("sum", "count"))
        return "average", f"max by (pool, worker) ({total} / ({count} > 0))"
    if figure.operation.startswith("rate"):
        return "average", f"sum by (pool, worker) ({over_range('rate', counter)})"
    return "peak", common.peak(figure.metric)


def _line(*figures: f.Figure) -> Line:
    return Line(7, *map(_per_worker, figures))


LAYOUT = Layout(
    Dashboard.ENGINE,
    "Is there room left?",
    Line(3, _HEADLINE, *_TILES, widths=(9, 3, 3, 3, 3, 3)),
    Line(7, _LOAD, *map(_per_worker, (f.RUNNING, f.WAITING, f.KV_USAGE_PEAK))),
    Line(8, _WORKERS),
    Section("Whole pools, and memory"),
    Line(7, *map(_per_pool, (f.KV_USAGE_MEAN, f.SUCCESS_RATE, f.END_TO_END_P95, f.INTER_TOKEN_P95))),
    Line(7, _KV_TOKENS, gpus.VRAM),
    Section("Cache and throughput"),
    _line(f.KV_USAGE_MEAN, f.PREEMPTION_RATE, f.PREFIX_HIT_RATE),
    _line(f.SUCCESS_RATE, f.PREFILL_THROUGHPUT, f.DECODE_THROUGHPUT),
    Section("Latency"),
    _line(f.FIRST_TOKEN_MEAN, f.INTER_TOKEN_MEAN, f.END_TO_END_MEAN),
    _line(f.FIRST_TOKEN_P95, f.INTER_TOKEN_P95, f.END_TO_END_P95),
    Section("Shed and failed"),
    _line(f.SHED_RATE, f.CORRUPTED_RATE, f.FAILED_TRANSFER_RATE),
    Section("Request lengths"),
    _line(f.INPUT_LENGTH_MEAN, f.OUTPUT_LENGTH_MEAN),
    _line(f.INPUT_LENGTH_P95, f.OUTPUT_LENGTH_P95),
)
