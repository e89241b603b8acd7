"""Every recording rule against a value worked out apart from it.

Workers a and b serve, on two shards. Worker idle has series but no samples.
"""

import pytest

from tests.bundle.fleet import MINUTE, Does, Fleet, between, every, healthy
from tests.bundle.promtool import play
from tests.rigs.prometheus import VERSIONS
from vllm_probe.bundle.rules.groups import rule_files
from vllm_probe.bundle.rules.scope import Scope
from vllm_probe.config.load import load_config
from vllm_probe.metrics import catalogue as metrics

AT = 6 * MINUTE
WORKERS = ("a", "b", "idle")
EDGES = (1, 2, 4, "+Inf")
# Samples a second at or under each edge. a's 95th is 5/10 of the way through 1..2 and b's 10/15 through 2..4.
# Together, the 380th of 400 is 25/45 of the way through 2..4. The means are 0.6 and 1.5.
CUMULATIVE = {"a": (90, 100, 100, 100), "b": (30, 255, 300, 300), "idle": (0, 0, 0, 0)}
SUMS = {"a": 60, "b": 450, "idle": 0}
P95_A, P95_B, P95_POOLED = 1.5, 2 + 2 * 10 / 15, 2 + 2 * 25 / 45
# A scale for each histogram, so that reading the wrong one shows.
SCALES = {
    metrics.NATIVE["end_to_end"]: 1,
    metrics.NATIVE["first_token"]: 0.1,
    metrics.NATIVE["inter_token"]: 0.01,
    metrics.NATIVE["prompt_length"]: 1000,
    metrics.NATIVE["output_length"]: 100,
    metrics.FIRST_CONTENT: 0.2,
    metrics.INTER_TOKEN: 0.004,
    metrics.FIRST_AUDIO: 0.3,
}
SUMMARY_SCALES = {metrics.REAL_TIME_FACTOR: 0.5, metrics.UNDERRUN: 0.02}


def build() -> Fleet:
    fleet = Fleet(AT // MINUTE)

    def gauge(source, worker, value, **labels):
        fleet.add(source, value, **{"pool": "p", "worker": worker, "instance": f"shard-{worker}", **labels})

    def counter(source, worker, per_second, **labels):
        gauge(source, worker, lambda minute: 1e6 + per_second * minute * MINUTE, **labels)

    for family, scale in SCALES.items():
        labels = {
            name: value for name, value in (("probe", "s"), ("basis", "token")) if name in family.labels
        }
        for worker in WORKERS:
            for edge, count in zip(EDGES, CUMULATIVE[worker], strict=True):
                counter(
                    family.bucket, worker, count, le=edge if edge == "+Inf" else f"{edge * scale:g}", **labels
                )
            counter(family.sum, worker, SUMS[worker] * scale, **labels)
            counter(family.count, worker, CUMULATIVE[worker][-1], **labels)

    for family, scale in SUMMARY_SCALES.items():
        for worker in WORKERS:
            counter(family.sum, worker, SUMS[worker] * scale, probe="s")
            counter(family.count, worker, CUMULATIVE[worker][-1], probe="s")

    for worker, good, slow, error in (("a", 0.2, 0, 0), ("b", 0.3, 0.2, 0.1), ("idle", 0, 0, 0)):
        gauge(metrics.WORKER_STATE, worker, 1, state="ready")
        for outcome, rate in (("good", good), ("slow", slow), ("error", error)):
            counter(metrics.REQUESTS, worker, rate, probe="s", outcome=outcome)
        counter(metrics.BUDGET_CHECKS, worker, good + slow, probe="s", budget="first_content")
        counter(metrics.BUDGET_MISSES, worker, slow, probe="s", budget="first_content")

    for reason, rate in (("stop", 3), ("length", 1), ("abort", 50), ("error", 70)):
        counter(metrics.NATIVE["finished"], "a", rate, reason=reason)
    counter(metrics.NATIVE["finished"], "b", 2, reason="stop")
    for engine, share in (("0", 1), ("1", 2)):
        counter(metrics.NATIVE["prompt_tokens"], "a", 1000 * share, engine=engine)
        counter(metrics.NATIVE["generation_tokens"], "a", 100 * share, engine=engine)
        counter(metrics.NATIVE["preemptions"], "a", 0.1 * share, engine=engine)
        counter(metrics.NATIVE["prefix_queries"], "a", 100 * share, engine=engine)
        counter(metrics.NATIVE["prefix_hits"], "a", 30, engine=engine)
        for exporter in ("old", "new"):
            gauge(metrics.NATIVE["running"], "a", 10 * share, engine=engine, instance=exporter)
            gauge(metrics.NATIVE["waiting"], "a", share, engine=engine, instance=exporter)
    gauge(metrics.NATIVE["prefix_hit_ratio"], "b", 0.7)
    counter(metrics.NATIVE["prefix_queries"], "idle", 0)
    counter(metrics.NATIVE["prefix_hits"], "idle", 0)
    gauge(metrics.NATIVE["kv_usage"], "a", lambda minute: 0.8 if minute % 0.5 else 0.2)
    gauge(metrics.NATIVE["kv_usage"], "b", 0.3)

    # For the rules that the alerts are built from: 3 checks a scrape, of which one misses or is discarded.
    fleet.pool("six", *[every(3, Does.MISS)] * 6)
    fleet.pool("lossy", every(3, Does.BE_DISCARDED))
    fleet.pool("down", between(3, 9, Does.REFUSE), between(0, 5.5, Does.BE_NOT_READY), healthy)
    return fleet


def histogram(family):
    scale = SCALES[family]
    return {
        f"worker:{family.name}:p95_rate5m": {"a": P95_A * scale, "b": P95_B * scale},
        f"worker:{family.name}:mean5m": {"a": 0.6 * scale, "b": 1.5 * scale},
    }


def spread(level, family):
    scale = SCALES[family]
    return {
        f"{level}:{family.name}:max_p95_rate5m": {"": P95_B * scale},
        f"{level}:{family.name}:min_p95_rate5m": {"": P95_A * scale},
        f"{level}:{family.name}:spread_p95_rate5m": {"": (P95_B - P95_A) * scale},
    }


FIGURES = {
    "worker_probe:vllm_probe_first_content_seconds:p95_rate5m": {"a": P95_A * 0.2, "b": P95_B * 0.2},
    "pool_probe:vllm_probe_first_content_seconds:p95_rate5m": {"": P95_POOLED * 0.2},
    "worker_probe:vllm_probe_inter_token_seconds:p95_rate5m": {"a": P95_A * 0.004, "b": P95_B * 0.004},
    "worker_probe:vllm_probe_inter_token_seconds:mean": {"a": 0.6 * 0.004, "b": 1.5 * 0.004},
    "worker_probe:vllm_probe_first_audio_seconds:p95_rate5m": {"a": P95_A * 0.3, "b": P95_B * 0.3},
    "pool_probe:vllm_probe_first_audio_seconds:p95_rate5m": {"": P95_POOLED * 0.3},
    f"worker_probe:{metrics.REAL_TIME_FACTOR.name}:mean5m": {"a": 0.3, "b": 0.75},
    f"pool_probe:{metrics.REAL_TIME_FACTOR.name}:mean5m": {"": 255 / 400},
    "worker_probe:vllm_probe_underrun_seconds:mean5m": {"a": 0.012, "b": 0.03},
    "pool_probe:vllm_probe_underrun_seconds:mean5m": {"": 10.2 / 400},
    "worker_probe:vllm_probe_goodput:ratio_rate5m": {"a": 1, "b": 0.5},
    "pool_probe:vllm_probe_goodput:ratio_rate5m": {"": 5 / 8},
    "worker_probe:vllm_probe_goodput:rate5m": {"a": 0.2, "b": 0.3, "idle": 0},
    "pool_probe:vllm_probe_goodput:rate5m": {"": 0.5},
    "worker_probe_budget:vllm_probe_budget_misses_per_check:ratio_rate5m": {"a": 0, "b": 0.4},
    "pool_probe_budget:vllm_probe_budget_misses_per_check:ratio_rate5m": {"": 2 / 7},
    **{name: values for family in list(SCALES)[:5] for name, values in histogram(family).items()},
    "worker:vllm_probe_native_requests_successful:rate5m": {"a": 4, "b": 2},
    "worker:vllm_probe_native_prompt_tokens:rate5m": {"a": 3000},
    "worker:vllm_probe_native_generation_tokens:rate5m": {"a": 300},
    "worker:vllm_probe_native_requests_running:sum": {"a": 30},
    "worker:vllm_probe_native_requests_waiting:sum": {"a": 3},
    "worker:vllm_probe_native_kv_cache_usage_ratio:avg5m": {"a": 0.5, "b": 0.3},
    "worker:vllm_probe_native_kv_cache_usage_ratio:max5m": {"a": 0.8, "b": 0.3},
    "worker:vllm_probe_native_preemptions:rate5m": {"a": 0.3},
    "worker:vllm_probe_native_prefix_cache_hits_per_query:ratio_rate5m": {"a": 0.2, "b": 0.7},
    "pool:vllm_probe_native_end_to_end_seconds:p95_rate5m": {"": P95_POOLED},
    "pool:vllm_probe_native_inter_token_seconds:p95_rate5m": {"": P95_POOLED * 0.01},
    "pool:vllm_probe_native_requests_successful:rate5m": {"": 6},
    "pool:vllm_probe_native_kv_cache_usage_ratio:avg5m": {"": 0.4},
    **spread("pool", metrics.NATIVE["inter_token"]),
    **spread("pool_probe", metrics.INTER_TOKEN),
}

# A third missed where a twentieth may: ln(20/3) / 3 + 2 ln(40/57) / 3 for each check.
NATS = 0.396259
SIX = 'pool="six", budget="first_content"'
WORKING = {
    f'pool_probe_budget:vllm_probe_tally:increase{{{SIX}, of="checks"}}': 6 * 12,
    f'pool_probe_budget:vllm_probe_tally:increase{{{SIX}, of="misses"}}': 6 * 4,
    f'pool_probe_budget:vllm_probe_tally:increase{{{SIX}, of="near_misses"}}': 0,
    f'pool_probe_budget:vllm_probe_tally:increase{{{SIX}, of="independent_checks"}}': 4 * 12,
    f'pool_probe_budget:vllm_probe_tally:sum{{{SIX}, of="checks", span="3"}}': 6 * 36,
    f"pool_probe_budget:vllm_probe_allowed_miss_share:min{{{SIX}}}": 0.05,
    f'pool_probe_budget:vllm_probe_miss_share:ratio{{{SIX}, span="2"}}': 1 / 3,
    f'pool_probe_budget:vllm_probe_breach_evidence:log_likelihood_ratio{{{SIX}, span="2"}}': 4 * 24 * NATS,
    f'worker_probe_budget:vllm_probe_excess_miss_share:ratio{{{SIX}, worker="w1", span="5"}}': 1 / 3,
    f'worker_probe_budget:vllm_probe_breach_evidence:log_likelihood_ratio{{{SIX}, worker="w1", span="5"}}': 60
    * NATS,
    'worker:vllm_probe_valid_answers:increase{pool="lossy"}': 8,
    'worker:vllm_probe_failures:increase{pool="down"}': 12,
    'worker:vllm_probe_failures_without_answer:increase{pool="down"}': 12,
    # The first refusal is scraped at 195 s, and evaluated at 210 s.
    'worker:vllm_probe_refusing_since_timestamp_seconds:min{pool="down"}': 210,
    'worker:vllm_probe_restart_grace_left_seconds:min{pool="down"}': 210 + 600 - AT,
    'pool:vllm_probe_workers_ready:sum{pool="down"}': 2,
    # Only w2: w1 has been ready for half a minute, and has yet to stay.
    'pool:vllm_probe_workers_newly_ready:count{pool="down"}': 1,
    'pool:vllm_probe_discarded_per_run:ratio{pool="lossy"}': 1 / 3,
}


@pytest.fixture(scope="module", params=VERSIONS)
def values(request):
    queries = [*(f'{name}{{pool="p"}}' for name in FIGURES), *WORKING]
    played = play(request.param, build().input_series(), AT, queries=[(query, AT) for query in queries])
    return {query: played.values[query, AT] for query in queries}


@pytest.mark.real
@pytest.mark.parametrize("name", FIGURES)
def test_figure(values, name):
    samples = values[f'{name}{{pool="p"}}']
    assert len(samples) == len(FIGURES[name])
    found = {sample.labels.get("worker", ""): sample.value for sample in samples}
    assert found == pytest.approx(FIGURES[name], rel=1e-3)


@pytest.mark.real
@pytest.mark.parametrize("query", WORKING)
def test_working_rule(values, query):
    assert [sample.value for sample in values[query]] == [pytest.approx(WORKING[query], rel=1e-3)]


def test_every_recording_rule_has_a_case():
    groups = [group for found in rule_files(Scope(load_config(None))).values() for group in found]
    recorded = {rule["record"] for group in groups for rule in group["rules"] if "record" in rule}
    assert recorded == {*FIGURES, *(query.partition("{")[0] for query in WORKING)}
