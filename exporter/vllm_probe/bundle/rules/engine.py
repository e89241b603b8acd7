"""Warnings about a pool's workers and their engines: what tends to come before a page."""

from collections.abc import Iterator

from vllm_probe import policy
from vllm_probe.bundle.links import Dashboard
from vllm_probe.bundle.rules.annotations import SHARE, WHERE, for_each, top, warning, with_lookups
from vllm_probe.bundle.rules.scope import WORKER, Rule, Scope
from vllm_probe.policy import OUTLIER_ACTIONS, OutlierReason, Yardstick

_WAIT = 5
_LATELY = f"{_WAIT - 1}W"
"""It outlasts an exporter's restart, yet too briefly for one sample to raise an alert."""
_SLOWER = 'the time between tokens is {{printf "%.2f" $value}} times'


def is_set(verdict: str, by: str) -> str:
    """For a verdict that a restarted exporter needs some minutes for. Its absence is no sign of a cure."""
    return f"(max by ({by}) ({verdict})\nor max by ({by}) (last_over_time({verdict}[5W]))) == 1"


def warnings(s: Scope) -> Iterator[Rule]:
    yield from _outliers(s)
    yield from _pressures(s)
    least, share = policy.LEAST_SLOW_SAMPLES, policy.REAL_TRAFFIC_SLOW_SHARE
    yield warning(
        s,
        "VllmProbeRealTrafficSlow",
        "Real traffic is slow although the probes pass.",
        "In pool {{$labels.pool}}, " + SHARE + " of vLLM's own samples are over the "
        "threshold ({{$labels.threshold}}), while the probes raise no page.",
        when=f"""(sum by (pool, threshold) (increase(real_traffic_slow_samples_total[5W])) >= {least})
            / sum by (pool, threshold) (increase(real_traffic_samples_total[5W])) > {share}
            unless on (pool)
            sum without (shard) (max by (pool, probe, budget, shard) (budget_excess_workers)) > 0
            unless on (pool) worker_down == 1""",
        wait=10,
        link=Dashboard.ENGINE,
    )
    yield warning(
        s,
        "VllmProbePrefixCacheInert",
        "A worker's prefix cache saves no time.",
        f"On {WHERE}, a prompt that was sent before is served no better than a new one.",
        when=is_set("prefix_cache_inert", "pool, worker"),
        wait=15,
        link=Dashboard.WORKER,
    )
    yield warning(
        s,
        "VllmProbeNativeScrapeFailing",
        "A worker's own metrics cannot be read.",
        f"{WHERE} takes probes, but its /metrics gives no engine series, so its pages can name few causes.",
        when="""max by (pool, worker) (native_up) == 0
            and max by (pool, worker) (worker_state{state="ready"}) == 1""",
        wait=10,
        link=Dashboard.WORKER,
    )
    yield warning(
        s,
        "VllmProbeSettingsDiffer",
        "Workers of one pool are set up differently.",
        "The workers of pool {{$labels.pool}} have {{$value}} different values of {{$labels.setting}}.",
        when="""count by (pool, setting)
            (max by (pool, setting, value) (pool_setting{setting!="config_hash"})) > 1
            or on (pool) count by (pool, setting)
            (max by (pool, setting, value) (pool_setting{setting="config_hash"})) > 1""",
        wait=30,
        link=Dashboard.SPREAD,
    )


def _outliers(s: Scope) -> Iterator[Rule]:
    yardstick = '{{if eq .Labels.against "past"}}what it was{{else}}that of its peers{{end}}{{else}}the usual'
    evidence = (
        f"On {{{{.worker}}}} in pool {{{{.pool}}}}, {_SLOWER} {top('peer_outlier_ratio', yardstick)}"
        + ", for the {{.probe}} probe."
        + top("peer_outlier_work_ratio", " Its {{.Labels.phase}} work is {{.Value}} times as much.", 3)
    )
    actions = "{{else ".join(
        f'if eq $v "{why}{against}"}}}}{action}' for (why, against), action in OUTLIER_ACTIONS.items()
    )
    latest = f"topk(1,peer_outlier_ratio or on() last_over_time(peer_outlier_ratio[{_WAIT}W]))"
    yield warning(
        s,
        "VllmProbeInterTokenOutlier",
        "One worker streams more slowly than its peers, or than it used to.",
        with_lookups(s, WORKER, evidence),
        # A slow worker is warned of after one window. Any other outlier must have been one for five.
        when=f"""max by (pool, probe, worker) (peer_outlier_ratio
            or on (pool, worker) last_over_time(peer_outlier_ratio[{_LATELY}]))
            and on (pool, worker) last_over_time(peer_outlier{{*}}[{_LATELY}]) == 1
            and on (pool, worker) (last_over_time(peer_outlier_ratio{{*, why="slow_worker"}}[{_LATELY}])
            or last_over_time(peer_outlier_ratio{{*}}[{_LATELY}] offset {_LATELY}))""",
        wait=1,
        link=Dashboard.SPREAD,
        why=for_each(s, WORKER, latest, "{{.Labels.why}}"),
        action=for_each(
            s, WORKER, latest, "{{$v:=print .Labels.why .Labels.against}}{{" + actions + "{{end}}"
        ),
    )
    gap, peers = "peer_inter_token_seconds{*}", "(pool, probe, basis)"
    yield warning(
        s,
        "VllmProbeInterTokenOutlier",
        "One worker streams more slowly than its peers.",
        f"On {WHERE}, {_SLOWER} that of its peers, for the {{{{$labels.probe}}}} probe.",
        # For a worker with no peer in its own shard, and so no verdict. Its ratio to the lower median must
        # pass the pool's factor, and the ratio at which it is slower by just the smallest excess.
        when=f"""max by (pool, probe, worker) (peer_inter_token_seconds / on {peers} group_left
            max by {peers} ({gap} <= on {peers} group_left quantile by {peers} (0.5, {gap}))
            > on (job, instance, pool) group_left peer_outlier_factor{{*}}
            > {gap} / ({gap} - {policy.OUTLIER_LEAST_EXCESS} > 0)
            unless ignoring (probe, basis) peer_ratio{{*}})""",
        wait=_WAIT,
        link=Dashboard.SPREAD,
        variant={"worker": "{{$labels.worker}}"},
        why=OutlierReason.UNCLEAR,
        action=OUTLIER_ACTIONS[OutlierReason.UNCLEAR, Yardstick.PEERS],
    )


def _is_under(pressure: policy.Pressure) -> str:
    return f'max by (pool, worker) (last_over_time(worker_pressure{{pressure="{pressure}"}}[{_LATELY}])) == 1'


def _pressures(s: Scope) -> Iterator[Rule]:
    # A slow worker's queue and cache fill up too, and more room is not the cure.
    advice = "It is a slow_worker, so look at its GPU before adding room."
    action = for_each(s, WORKER, 'max(peer_outlier{why="slow_worker"}) == 1', advice)
    usual = "max(quantile_over_time(0.5, native_requests_waiting[3W]))"
    yield warning(
        s,
        "VllmProbeQueueing",
        "Requests keep waiting in a worker's queue.",
        f"On {WHERE}, requests keep waiting in the engine's queue."
        + for_each(s, WORKER, usual, " It usually holds {{.Value}}."),
        when=_is_under(policy.Pressure.QUEUE),
        wait=_WAIT,
        link=Dashboard.ENGINE,
        action=action,
    )
    peak = "max(max_over_time(native_kv_cache_usage_ratio[2W]))"
    yield warning(
        s,
        "VllmProbeKvCachePressure",
        "A worker's KV cache is full, and it preempts requests.",
        f"On {WHERE}, the KV cache is too small for the load."
        + for_each(s, WORKER, peak, " Its usage reaches {{humanizePercentage .Value}}."),
        when=_is_under(policy.Pressure.KV_CACHE),
        wait=_WAIT,
        link=Dashboard.ENGINE,
        action=action,
    )
