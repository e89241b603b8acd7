"""Pod spread: which pod is different?"""

from vllm_probe.bundle import figures
from vllm_probe.bundle.dashboards import common, gpus, groups, states
from vllm_probe.bundle.dashboards.common import MOST_LINES, NO_AUDIO, NOT_KNOWN, band, highest, highest_ranked
from vllm_probe.bundle.dashboards.frame import Layout, Line, Section
from vllm_probe.bundle.dashboards.panels import Series, graph, tile
from vllm_probe.bundle.dashboards.states import POD, READY, State
from vllm_probe.bundle.dashboards.style import (
    BAD,
    BLUE,
    GOOD,
    GREY,
    PERCENT,
    PLAIN,
    THIN,
    TIMES,
    TOKEN_RATE,
    WARN,
    WATCH,
)
from vllm_probe.bundle.dashboards.tables import POOL_COLUMN, WORKER_COLUMN, Column, scatter, table
from vllm_probe.bundle.links import Dashboard
from vllm_probe.bundle.promql import one_of, with_label
from vllm_probe.config.kinds import ProbeKind
from vllm_probe.metrics.catalogue import SETTINGS
from vllm_probe.policy import Health

_OF_PACE = (
    "A pod's time between tokens is the median, over its latest probes, of each answer's mean. A pod that "
    "has stopped answering has none."
)
_OF_WORK = "Work is the tokens that an engine computes, for probes too: prefill, less cache hits, and decode."
_NO_TOKENS = "No data: no inter-token samples. Audio, failed and buffered streams give none"
_NO_WORK = "No data: needs inter-token samples, and a minute of vLLM's own metrics"

# The exporter chooses the probe that it compares pods on, so the variable must not hide it.
_RATIO, _EVERY_PACE = "peer_ratio{probe=*}", "peer_inter_token_seconds{probe=*, worker=*}"
_PACE = "max by (pool, worker) (peer_inter_token_seconds{probe=*})"
_WORK = "sum by (pool, worker) (max by (pool, worker, phase) (worker_work_tokens_per_second))"
_AMONG = "pool, probe, basis"
"""A time per chunk is never compared with a time per token."""

# The most urgent first.
_OUTLIERS = [
    State(
        text, WARN, f'peer_outlier_ratio{{probe=*, why="{why}", against="{against}"}}', f"{POD} is {advice}"
    )
    for text, why, against, advice in (
        ("slow worker: drain", "slow_worker", "peers", "a slow worker: drain it"),
        ("slower than before", "slow_worker", "past", "slower than before: check its GPU and node"),
        ("busy: rebalance", "busy", "peers", "busier than its peers: rebalance"),
    )
]
_STREAMS = one_of("kind", (kind for kind in ProbeKind if kind.streams_tokens))
_UNJUDGED = f"""{READY} == 1 unless on (pool, worker) peer_outlier
    and on (pool) (sum by (pool) (workers{{state="ready"}}) > 1
    and on (pool) workload_info{{probe=*, {_STREAMS}}})"""
_ANY_OUTLIER = f"{_RATIO} and on (pool, worker) peer_outlier == 1"
_HEADLINE = states.headline(
    "Which pod is different?",
    "A pod that has drifted or fails, then an outlier whose verdict is known, then a pod that misses a "
    "budget, then any other outlier. The table lists them all. A pod is not compared until it has enough "
    "samples, and a peer in its shard or a past of its own.",
    State("Drifted", BAD, "drifted == 1", f"{POD} computes wrongly"),
    states.NOT_ANSWERING,
    State("Pods disagree", WARN, "drift_split == 1", "The pods of {{pool}} compute differently"),
    *_OUTLIERS,
    State("Slow", WARN, states.health_is(Health.SLOW), f"{POD} is slow"),
    State("Outlier", WARN, _ANY_OUTLIER, f"{POD} streams more slowly than its peers"),
    *states.blind_spots(),
    State("Not Ready", WATCH, 'workers{state="unready"} > 0', "Some pods of {{pool}} are not Ready"),
    State("Not compared", GREY, _UNJUDGED, f"{POD} cannot be compared"),
    State("No pod stands out", GOOD, "peer_outlier"),
    otherwise="No pods to compare",
)
_STATISTICS = figures.across_workers(_EVERY_PACE, _AMONG)
_WIDEST = f"topk(1, {_STATISTICS['spread']})"
_TILES = [
    tile(
        title,
        f"Time between tokens, over all pods of the pool whose spread is widest. {_OF_PACE}",
        "s",
        Series(_WIDEST if name == "spread" else f"{_STATISTICS[name]} and {_WIDEST}", "{{pool}}"),
    )
    for name, title in (("max", "Slowest"), ("median", "Median"), ("min", "Fastest"), ("spread", "Spread"))
]


def _furthest(query: str) -> str:
    return highest_ranked(query, common.peak(_RATIO), lines=8)


_PER_POD = graph(
    "Time between tokens, pod by pod",
    "The eight pods that went furthest above their peers in this time range. A line is orange while its "
    f"pod is an outlier. Choose workers above to see others, or click a line to open its pod. {_OF_PACE}",
    "s",
    Series(_furthest(_PACE), POD, look=THIN),
    Series(_furthest(_PACE + " and on (pool, worker) peer_outlier_ratio{probe=*}"), f"outlier: {POD}", WARN),
    empty="No data: no pod has a peer and inter-token samples",
    step="coarse",  # The figure moves slowly, and this halves the cost.
)
_AGAINST_WORK = scatter(
    "Time between tokens against work done",
    "A dot for each pod; choose one pool. A dot straight above the others, or to their left, is a slow "
    f"worker. One above them and far to the right is busy. {_OF_WORK}",
    Column("Work, in tokens a second", _WORK, "short"),
    Column("Between tokens", _PACE, "s"),
    empty=_NO_WORK,
)
_BAND = graph(
    "Fastest to slowest pod",
    "Over every pod of each pool. If only the max rises, a few pods are to blame; if the median rises "
    f"too, the whole pool is. {_OF_PACE}",
    "s",
    *band(_EVERY_PACE, "spread", by=_AMONG),
    empty=_NO_TOKENS,
    step="coarse",
)

_STANDINGS = [
    State("outlier", WARN, "peer_outlier == 1"),
    State("like its peers", PLAIN, _RATIO),
    State("like its past", PLAIN, "peer_outlier"),
    State("not compared", GREY, READY),
]
_WITH_BASIS = "topk by (...) (1, max by (..., basis) (peer_inter_token_seconds{probe=*}))"
_DIFFERS = f"""group by (..., differs)
    (topk by (...) (1, label_join(worker_setting_differs, "differs", " ", "setting", "value"))
    or on (...) {with_label("worker_settings_unknown > 0", "differs", NOT_KNOWN)})"""
_PLACE = "group by (..., version, worker_node) (topk by (...) (1, worker_info))"
_PODS = table(
    "Pods, most different first",
    "Click a pod to see why it is slow. A **slow worker** is slower than its work explains, and a "
    "**busy** one is not; of a plain **outlier**, that is not known. Per says whether samples are tokens "
    "or, where the worker sends no running usage, chunks. Differs in names one setting that most of its "
    f"peers do not share; {NOT_KNOWN} means that the worker does not tell them all. {_OF_PACE} {_OF_WORK}"
    f"\n\n{states.HEALTH_MEANINGS}",
    WORKER_COLUMN,
    POOL_COLUMN,
    states.HEALTH_COLUMN,
    states.column("Verdict", *_OUTLIERS, *_STANDINGS, width=150),
    Column("Between tokens", _WITH_BASIS, "s", width=130),
    Column("Per", _WITH_BASIS, label="basis", width=60),
    Column("Of peers", f"max by (...) ({_RATIO})", TIMES, decimals=2, width=85),
    Column(
        "Prefill/s", 'max by (...) (worker_work_tokens_per_second{phase="prefill"})', decimals=0, width=85
    ),
    Column("Decode/s", 'max by (...) (worker_work_tokens_per_second{phase="decode"})', decimals=0, width=85),
    Column("Waiting", figures.WAITING.formula, width=75),
    Column("KV used", "max by (...) (native_kv_cache_usage_ratio)", PERCENT, decimals=0, width=80),
    common.label_column("Likely cause", "worker_likely_cause", "cause"),
    Column(
        "Differs in", _DIFFERS, label="differs", texts={NOT_KNOWN: (NOT_KNOWN, GREY)}, colour=WARN, width=190
    ),
    *common.setting_columns(_PLACE, "version", "worker_node"),
    sort=("Health", "Verdict", "Of peers"),
)

_WORK_DONE = graph(
    "Work done, pod by pod",
    f"The same eight pods as in the graph of the time between tokens. {_OF_WORK}",
    TOKEN_RATE,
    Series(_furthest(_WORK), POD, look=THIN),
    empty=_NO_WORK,
    step="coarse",
)
_PROBE_P95 = graph(
    f"From probes: the {MOST_LINES} slowest pods",
    "The exact p95 of each pod's worst chosen probe, over five minutes or 40 probes. It shows "
    "stalls that a mean hides, and lasts that long after a pod has stopped.",
    "s",
    *highest("inter_token_p95_seconds"),
    empty=_NO_TOKENS,
)
_NATIVE_P95 = common.native_graph(
    "From all traffic: fastest to slowest pod",
    "Over the chosen pods' own inter-token p95s; Engine and capacity names the slowest. vLLM's buckets "
    "read about 24 ms for both a 12 ms and a 16 ms pod, so trust the probes for the level.",
    "s",
    *band(figures.INTER_TOKEN_P95.by("pool, worker"), "spread"),
    empty=common.NO_BUCKETS,
)
_DRIFT = graph(
    f"Drift of the {MOST_LINES} furthest pods",
    "The share of token probability that is not where the pod's peers, its past or the saved reference "
    "have it. Rounding alone moves a little; the limit is learnt from that, and the median pod's is shown.",
    PERCENT,
    *highest("drift_distance"),
    Series("quantile by (pool) (0.5, drift_limit)", "limit: {{pool}}", WARN),
    empty="No data: needs the drift probe, and three minutes of its answers",
    step="coarse",
)
_PODS_OF_SETUP = "count by (...) (group by (..., worker) (worker_info{worker=*}))"
_UNTOLD = """max by (...) (max by (pool, worker) (worker_settings_unknown{worker=*})
    * on (pool, worker) group_right worker_info{worker=*})"""
_SETUPS = table(
    "Versions and settings in use",
    "One row for each different setup in a pool. More than one means a rollout or drift. Pods of one "
    "row may still differ in a setting that is not known, and one that no pod tells has no column.",
    POOL_COLUMN,
    Column("Pods", _PODS_OF_SETUP, width=60),
    Column("Not known", _UNTOLD, width=95),
    *common.setting_columns(_PODS_OF_SETUP, *SETTINGS),
    by=", ".join(("pool", *SETTINGS)),
    sort=("Pods",),
)
_POD_COUNT = graph(
    "Pods by state",
    "All pods of the chosen pools. When some are lost, the rest take their load and slow down together.",
    "none",
    Series("sum by (state) (workers)", "{{state}}"),
    colours={"sleeping": GREY, "unready": WARN, "ready": BLUE},
    decimals=0,
)
_FIRST_AUDIO = graph(
    f"First audio p95 of the {MOST_LINES} slowest pods",
    "The time to the first sample, for each pod's worst audio probe. Click a line to open its pod.",
    "s",
    *highest("first_audio_p95_seconds"),
    empty=NO_AUDIO,
)
_REAL_TIME_FACTOR = graph(
    "Real-time factor, across pods",
    "Five-minute means. Above the dashed line, a pod is slower than speech.",
    "none",
    *band(figures.mean("real_time_factor").by("pool, worker")),
    limit=1,
    empty=NO_AUDIO,
)

LAYOUT = Layout(
    Dashboard.SPREAD,
    "Which pod is different?",
    Line(3, _HEADLINE, *_TILES, widths=(12, 3, 3, 3, 3)),
    Line(7, _PER_POD, _AGAINST_WORK, _BAND, widths=(9, 7, 8)),
    Line(8, _PODS),
    Section("Slow or busy: work done, and the GPUs' clocks and throttling"),
    Line(8, _WORK_DONE, gpus.CLOCK, gpus.THROTTLED, gpus.TEMPERATURE),
    Section("Inter-token p95, from probes and from all traffic"),
    Line(8, _PROBE_P95, _NATIVE_P95),
    Section("Drift: does each pod compute what it should?"),
    Line(8, _DRIFT),
    *groups.LINES,
    Section("Versions, settings and pod counts"),
    Line(6, _SETUPS, _POD_COUNT, widths=(18, 6)),
    Section("Audio, which has no tokens to compare"),
    Line(8, _FIRST_AUDIO, _REAL_TIME_FACTOR),
)
