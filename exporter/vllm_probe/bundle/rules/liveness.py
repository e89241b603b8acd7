"""Workers that answer nothing, and pools that have too few. Subqueries cost too much on workers' series."""

from collections.abc import Iterator

from vllm_probe import policy
from vllm_probe.bundle.links import Dashboard
from vllm_probe.bundle.rules.annotations import (
    WHERE,
    cause,
    for_each,
    page,
    top,
    top_label,
    warning,
    with_lookups,
)
from vllm_probe.bundle.rules.scope import AWAY, MEMORY, POOL, STEP, WORKER, Rule, Scope


def pages(s: Scope) -> Iterator[Rule]:
    why = top("worker_failure_reason", " Reason: {{.Labels.reason}}.")
    why += top("worker_likely_cause", " Likely cause: {{.Labels.cause}}.")
    settled = s.seconds(policy.VERDICT_MEMORY)
    yield page(
        s,
        "VllmProbeWorkerFailing",
        "A worker fails every probe.",
        f"{WHERE} gives no valid answer to any probe." + with_lookups(s, POOL, why, optional=("worker",)),
        # The last verdict stands while the worker's exporter is away, or too young to have its own.
        when=f"""(max by (pool, worker) (worker_down)
            or min by (pool, worker) (last_over_time(worker_down[{MEMORY}]))
            and on (pool, worker) ((
              last_over_time(worker_state{{*, state="ready"}}[2W])
              or last_over_time(worker_state{{*, state="ready"}}[{AWAY}])
              unless on (job, instance) build_info{{*}} offset 1W
            ) unless on (job, instance) time() - start_timestamp_seconds{{*}} > {settled:g})) == 1""",
        link=Dashboard.WORKER,
        cause=cause(s, WORKER, "worker_likely_cause"),
        reason=top_label(s, WORKER, "worker_failure_reason", "reason"),
    )
    ready = 'count(max by (worker) (worker_state{state="ready"}) == 1) or vector(0)'
    has, needs = (
        for_each(s, POOL, ready, "{{.Value}}"),
        for_each(s, POOL, "max(min_workers)", " and needs {{.Value}}"),
    )
    yield page(
        s,
        "VllmProbePoolBelowMinWorkers",
        "A pool has too few ready workers.",
        f"Pool {{{{$labels.pool}}}} has {has} ready workers{needs}.",
        # Each shard once, however often it is scraped, less min_workers; but not while a shard is away.
        when=f"""last_over_time((
              sum without (shard) (max by (pool, shard) (pool_serving_workers or -min_workers))
              unless on () (shard_info{{*}} unless on (job, shards) count_values without () ("shards",
              count without (shard) (group by (job, shards, shard) (shard_info{{*}}))))
            )[3W:{STEP}W]) < 0
            and (last_over_time(max by (pool) (pool_in_grace{{*}})[{MEMORY}:{STEP}W]) == 0
            or max by (pool) (last_over_time(pool_serving_workers{{*}}[3W])) == 0)""",
        wait=2,
        link=Dashboard.OVERVIEW,
    )


def adapter_failing(s: Scope) -> Rule:
    return warning(
        s,
        "VllmProbeAdapterFailing",
        "A LoRA adapter fails its probes.",
        "In pool {{$labels.pool}}, these adapters give no valid answer:"
        + for_each(s, POOL, "topk(5, adapter_failing)", " {{.Labels.adapter}} on {{.Labels.worker}}."),
        when="count by (pool) (adapter_failing)",
        wait=2,
        link=Dashboard.OVERVIEW,
    )


def long_pause(s: Scope) -> Rule:
    return warning(
        s,
        "VllmProbeWorkerPausedTooLong",
        "A worker is still paused.",
        f"{WHERE} has not been probed for {s.span(policy.LONG_PAUSE)}, as it is paused.",
        # An exporter's restart must not start the wait again.
        when=f'max by (pool, worker) (max_over_time(worker_state{{state="paused"}}[{AWAY}])) == 1',
        wait=policy.LONG_PAUSE,
        link=Dashboard.WORKER,
    )


def unready(s: Scope) -> Rule:
    named = 'topk(5, max by (worker) (worker_state{state="unready"}) == 1)'
    return warning(
        s,
        "VllmProbeWorkersUnready",
        "Workers stay unready.",
        "Unready workers in pool {{$labels.pool}}: {{$value}}."
        + for_each(s, POOL, named, " {{.Labels.worker}} is unready."),
        when=f"""last_over_time(sum by (pool) (workers_staying_unready)[{MEMORY}:{STEP}W]) > 0
            and on (pool) last_over_time(min_workers[{AWAY}])""",
        wait=10,
        link=Dashboard.OVERVIEW,
    )
