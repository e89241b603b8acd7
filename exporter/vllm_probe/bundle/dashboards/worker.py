"""Worker: why is it slow?"""

from dataclasses import replace

from vllm_probe.bundle.dashboards import common, states
from vllm_probe.bundle.dashboards import worker_engine as engine
from vllm_probe.bundle.dashboards import worker_probes as probes
from vllm_probe.bundle.dashboards.frame import Layout, Line, Section, per_probe
from vllm_probe.bundle.dashboards.panels import Series, tile, timeline
from vllm_probe.bundle.dashboards.states import HEALTHS, POD, READY, State
from vllm_probe.bundle.dashboards.style import GREY, PERCENT, PINK, PLAIN, WARN
from vllm_probe.bundle.dashboards.tables import POOL_COLUMN, PROBE_COLUMN, WORKER_COLUMN, Column, table
from vllm_probe.bundle.links import Dashboard
from vllm_probe.metrics.catalogue import SETTINGS
from vllm_probe.policy import MOSTLY_PROBES, Health

_CAUSE, _REASON = ("worker_likely_cause", "likely cause {{cause}}"), ("worker_failure_reason", "{{reason}}")


def _is(health: Health, *evidence: tuple[str, str], words: str = "") -> list[State]:
    """The health with each kind of evidence for it, and then without any."""
    plain = replace(HEALTHS[health], sentence=f"{POD} is {words or health}")
    explained = [
        State(
            health, plain.colour, f"{metric} and on (pool, worker) {plain.when}", f"{plain.sentence}: {why}"
        )
        for metric, why in evidence
    ]
    return [*explained, plain]


_SEVERAL = f'count_values("count", count(group by (pool, worker) ({HEALTHS[Health.GOOD].when})) > 1)'
_HEADLINE = states.headline(
    "Why is it slow?",
    "The exporter's verdict on the worst chosen worker. A likely cause is a lead: check it against "
    f"the graphs. A good worker can still be slower than its peers.\n\n{common.CAUSE_MEANINGS}",
    *_is(Health.UNREADY, _REASON),
    *_is(Health.FAILING, _CAUSE, _REASON),
    *_is(Health.SLOW, _CAUSE),
    *states.blind_spots(),
    *_is(Health.UNKNOWN, words="unknown: a budget cannot be measured"),
    *_is(Health.WAITING, words="waiting for results"),
    *_is(Health.SLEEPING),
    *_is(Health.PAUSED, words="paused for maintenance"),
    replace(HEALTHS[Health.GOOD], when=_SEVERAL, sentence="{{count}} workers are good"),
    *_is(Health.GOOD),
    otherwise="No data: gone, or not scraped",
)
_TILES = [
    tile(
        "Workers shown",
        "With several, every graph pools them. Click one in the table to see it alone.",
        "none",
        f"count(group by (pool, worker) ({READY}))",
    ),
    tile(
        "Up for",
        "The time since vLLM started, by the worker's clock; of several workers, the youngest. It needs "
        "native metrics, and vLLM does not tell it when it runs several API servers.",
        "s",
        "time() - max(native_start_timestamp_seconds)",
        decimals=0,
        empty="No start time",
    ),
    tile(
        "Probes' share",
        f"Of its requests or tokens, whichever is higher. Above {MOSTLY_PROBES:.0%}, the engine's "
        "graphs are shaded: they then say little of real callers.",
        PERCENT,
        "max(native_probe_share_ratio)",
        decimals=0,
    ),
]

_BREACHED = "group by (..., budget) (topk by (...) (1, worker_budget_breached == 1))"
_BUDGET = f"""group by (...) (goodput_window_samples)
    * on (pool, probe) group_left () max by (pool, probe) (budget_seconds{common.FIRST_OUTPUT})"""
_PROBES = table(
    "Probes, lowest goodput first",
    "Over five minutes or 40 probes, so the figures trail the verdict above. First content and ITL are "
    "exact p95s, and Stall is the longest wait between two outputs.",
    replace(WORKER_COLUMN, width=250),
    POOL_COLUMN,
    replace(PROBE_COLUMN, width=120),
    Column("Goodput", "min by (...) (goodput_ratio)", PERCENT, decimals=0, width=80),
    Column("In breach of", _BREACHED, label="budget", colour=WARN, width=120),
    Column("First p95", common.FIRST_P95, "s", width=85),
    Column("Budget", _BUDGET, "s", width=75),
    Column("ITL p95", "max by (...) (inter_token_p95_seconds)", "s", width=80),
    Column("Stall", "max by (...) (longest_gap_seconds)", "s", width=80),
    by="pool, worker, probe",
    sort=("Goodput",),
    descending=False,
)
_ROWS = [*HEALTHS.values(), State("likely cause", PINK, "worker_likely_cause", "{{cause}}")]
_HEALTH_OVER_TIME = timeline(
    "Health and likely cause over time",
    "A row for each health and cause that any chosen worker had. Look here once trouble has passed.",
    *(
        Series(f"{rank} * group by (cause) ({state.when})", state.sentence or state.text)
        for rank, state in states.ranked(_ROWS).items()
    ),
    texts=states.texts(_ROWS),
)
_SETTINGS = table(
    "Version and settings",
    "What the worker tells of itself, or the config declares. Pod spread shows whether its peers differ.",
    WORKER_COLUMN,
    POOL_COLUMN,
    *common.setting_columns("group by (...) (worker_info)", *SETTINGS, "worker_node"),
    by=", ".join(("pool", "worker", *SETTINGS, "worker_node")),
    sort=("Worker",),
    descending=False,
)
_ARRIVALS = {
    "joined": ("it joined the pool", PLAIN),
    "started": ("it started", PLAIN),
    "found": ("found running: maybe not cold", GREY),
}
_COLD_STARTS = table(
    "Cold start",
    "Each probe's first sample of first content or first audio on a worker, beside its p95 now. If the "
    "first is far higher, warm new workers with `vllm-probe check --warmup` before they take calls.",
    WORKER_COLUMN,
    POOL_COLUMN,
    PROBE_COLUMN,
    Column("First sample", "max by (..., arrival) (cold_start_seconds)", "s"),
    Column("p95 now", common.FIRST_P95, "s"),
    Column("Taken after", label="arrival", texts=_ARRIVALS),
    by="pool, worker, probe",
    sort=("First sample",),
)

LAYOUT = Layout(
    Dashboard.WORKER,
    "Why is it slow?",
    Line(3, _HEADLINE, *_TILES, widths=(12, 4, 4, 4)),
    Line(8, engine.FIRST_TOKEN, engine.QUEUE, engine.KV_CACHE, widths=(10, 7, 7)),
    Line(7, _PROBES, _HEALTH_OVER_TIME, widths=(16, 8)),
    Section("The engine's work"),
    Line(7, engine.BETWEEN_TOKENS, engine.THROUGHPUT, engine.LENGTHS, engine.PREFIX_HITS),
    Section("Waiting, prefill, decode and speculation"),
    Line(7, engine.WAITING, engine.PHASES, engine.STEP_TOKENS, engine.DRAFTS),
    Section("Each probe"),
    per_probe(8, probes.TIMINGS),
    per_probe(8, probes.heatmap("First content", "first_content_seconds", "first_audio_seconds")),
    per_probe(8, probes.heatmap("Between tokens", "inter_token_seconds")),
    Line(7, *common.outcomes("requests_total")),
    Section("Settings and cold start"),
    Line(4, _SETTINGS),
    Line(6, _COLD_STARTS),
    Section("Prefix cache and fresh connections"),
    Line(7, probes.PREFIX_CACHE, probes.PREFIX_SAVING, probes.CONNECTIONS),
    Section("Audio"),
    Line(7, *probes.AUDIO),
)
