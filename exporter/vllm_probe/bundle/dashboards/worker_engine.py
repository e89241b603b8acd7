"""The Worker dashboard's graphs of vLLM's own metrics. They pool the chosen workers, normally one."""

from vllm_probe.bundle import figures as f
from vllm_probe.bundle.dashboards import style
from vllm_probe.bundle.dashboards.common import RECENT, native_graph
from vllm_probe.bundle.dashboards.panels import Series
from vllm_probe.bundle.dashboards.style import BLUE, DASHED, FILLED, PERCENT, PINK, PLAIN, PURPLE, RIGHT


def _lately(figure: f.Figure | f.Formula) -> str:
    return figure.by("*", RECENT)


def _peak(series: str, operator: str = "sum") -> str:
    """Each engine's highest sample in the step, so that a short spike shows at any zoom."""
    return f"{operator}(max by (pool, worker, engine) (max_over_time({series}[$__interval])))"


_QUEUE_TIME = _lately(f.mean("native_queue_time_seconds"))
FIRST_TOKEN = native_graph(
    "First token: probes beside the engine (means)",
    "If queue time rises with the probes, requests wait for a slot. If its first token rises "
    "without the queue, prefill is slow. If only the probes rise, the time is lost outside the engine. "
    "The engine's means cover other requests too, so compare them with the probes, but do not subtract.",
    "s",
    Series(f.mean("first_token_seconds").by("probe", RECENT), "{{probe}} probe"),
    Series(_lately(f.FIRST_TOKEN_MEAN), "engine's first token", PLAIN, DASHED),
    Series(_QUEUE_TIME, "engine's queue", PINK, DASHED | FILLED),
    by_probe=True,
)
QUEUE = native_graph(
    "Requests running and waiting",
    "If waiting grows while running is flat, the batch is full: at max_num_seqs, or out of KV cache.",
    "short",
    Series(_peak("native_requests_running"), "running", BLUE),
    Series(_peak("native_requests_waiting"), "waiting", PINK, FILLED),
    soft_max=4,
)
KV_CACHE = native_graph(
    "KV cache in use, and preemptions",
    "The fullest engine's share. Near 100%, vLLM holds requests back, or preempts and recomputes them.",
    PERCENT,
    Series(_peak("native_kv_cache_usage_ratio", "max"), "in use", BLUE, FILLED),
    Series(_lately(f.PREEMPTION_RATE), "preemptions, right axis", PINK, {"unit": "reqps"} | RIGHT),
    soft_max=1,
)

# vLLM times the gaps between steps, and with speculation a step gives a request several tokens.
_LATER_TOKENS = f"{f.rate('native_generation_tokens_total')} - {f.rate('native_first_token_seconds_count')}"
_PER_TOKEN = f.Formula(f"{f.rate('native_inter_token_seconds_sum')} / ({_LATER_TOKENS} > 0)")
BETWEEN_TOKENS = native_graph(
    "Between tokens (means)",
    "The probes and the engine should agree. They rise together with a larger batch or a slower GPU.",
    "s",
    Series(f.mean("inter_token_seconds").by("probe, basis", RECENT), "{{probe}} per {{basis}}"),
    Series(_lately(_PER_TOKEN), "engine", PLAIN, DASHED),
    by_probe=True,
)
THROUGHPUT = native_graph(
    "Throughput",
    "Prompts read and tokens written. Decode at zero while requests are running is a stalled engine.",
    style.TOKEN_RATE,
    Series(_lately(f.PREFILL_THROUGHPUT), "prefill", PURPLE),
    Series(_lately(f.DECODE_THROUGHPUT), "decode, right axis", BLUE, RIGHT),
)
LENGTHS = native_graph(
    "Request lengths (means)",
    "Longer prompts delay everyone else's tokens, and longer outputs hold their slot for longer.",
    style.TOKENS,
    Series(_lately(f.INPUT_LENGTH_MEAN), "prompt", PURPLE),
    Series(_lately(f.OUTPUT_LENGTH_MEAN), "output, right axis", BLUE, RIGHT),
)
PREFIX_HITS = native_graph(
    "Prefix-cache hit rate",
    "The share of prompt tokens found in the cache. When it falls, first tokens come later.",
    PERCENT,
    Series(_lately(f.PREFIX_HIT_RATE), "hit rate", BLUE),
    soft_max=1,
)

WAITING = native_graph(
    "Waiting, by reason",
    "More replicas help a lack of capacity. Deferred requests wait for a KV transfer, an adapter or a "
    "grammar.",
    "short",
    Series(_peak('native_requests_waiting_by_reason{reason="capacity"}'), "capacity", PINK, FILLED),
    Series(_peak('native_requests_waiting_by_reason{reason="deferred"}'), "deferred", PURPLE),
    soft_max=4,
    needs="native_requests_waiting_by_reason",
)
PHASES = native_graph(
    "A request's time in the engine (means)",
    "Of finished requests. Prefill that grows while prompts do not, or decode while outputs do not, "
    "means slower or fuller steps.",
    "s",
    Series(_QUEUE_TIME, "queue", PINK),
    Series(_lately(f.mean("native_prefill_time_seconds")), "prefill", PURPLE),
    Series(_lately(f.mean("native_decode_time_seconds")), "decode, right axis", BLUE, RIGHT),
)
STEP_TOKENS = native_graph(
    "Tokens a step (mean)",
    "Far above the number of running requests, prefill is filling the steps. If it stays level while "
    "tokens slow down, the steps are slower. A chunked prompt counts whole in its last step.",
    style.TOKENS,
    Series(_lately(f.mean("native_step_tokens")), "tokens a step", PURPLE),
)
_KEPT_PER_DRAFT = _lately(f.share("native_draft_tokens_accepted_total", "native_drafts_total"))
DRAFTS = native_graph(
    "Draft acceptance",
    "The share of drafted tokens that are kept. When it falls, tokens slow down but steps do not.",
    PERCENT,
    Series(
        _lately(f.share("native_draft_tokens_accepted_total", "native_draft_tokens_total")), "accepted", BLUE
    ),
    Series(_KEPT_PER_DRAFT, "tokens kept of each draft, right axis", PURPLE, RIGHT | {"unit": "short"}),
    soft_max=1,
    needs="native_draft_tokens_total",
)
