"""Alerts on the monitor itself: silence must mean that all is well."""

from collections.abc import Iterator

from vllm_probe import policy
from vllm_probe.bundle.figures import LOST_RUNS, SAMPLED_RUNS
from vllm_probe.bundle.promql import equals, select
from vllm_probe.bundle.rules.annotations import SHARE, for_each, page, warning
from vllm_probe.bundle.rules.scope import STEP, Rule, Scope

LOST_SHARE = f"""(sum by (pool) (increase(pool_runs_ended_total{{{LOST_RUNS}}}[5W])) >= {policy.LEAST_LOST})
/ sum by (pool) (increase(pool_runs_ended_total{{{SAMPLED_RUNS}}}[5W]))"""

_REMEMBERED = "360W"
_STEADY_SCRAPES = 4
"""In two windows. A glimpse of an exporter in a crash loop has fewer."""
_LOST = f"The exporter discarded or skipped {SHARE} of its recent probes of pool {{{{$labels.pool}}}}"


def _steady(metric: str) -> str:
    return f"({metric} and count_over_time({metric}[2W]) >= {_STEADY_SCRAPES})"


def _on_a_target_that_is_down(pools: str) -> str:
    """A pool that was only removed from the config has none."""
    return f"last_over_time({pools}[{_REMEMBERED}]) and on (job, instance) up == 0"


def _absent(s: Scope, when: str, **variant: str) -> Rule:
    description = (
        "Prometheus gets no metrics, or too few scrapes, from vllm-probe"
        "{{with $labels.pool}} for pool {{.}}{{end}}, so a breach would page nobody."
    )
    return page(
        s, "VllmProbeExporterAbsent", "The exporter is gone.", description, when=when, wait=5, variant=variant
    )


def named_pool_absent(s: Scope, pool: str) -> Rule:
    """Only the config tells of a pool that was never seen, or whose target has vanished.

    The Helm chart has a copy of this expression.
    """
    named = select("min_workers", equals("pool", pool))
    when = f"""absent({named})
        unless on (*) ({_on_a_target_that_is_down(named)})
        and on (*) {_steady("build_info")}"""
    return _absent(s, when, pool=pool)


def alerts(s: Scope) -> Iterator[Rule]:
    known, never_seen = "build_info", "absent(build_info)"
    if s.config.monitoring.group_by:
        known = f"last_over_time(build_info[{_REMEMBERED}])"
        never_seen += f" unless on (*) {known}"
    yield _absent(s, f"group by () ({known})\nunless group by () {_steady('build_info')}\nor {never_seen}")
    seen_pool = f"""group by (pool) (min_workers or {_on_a_target_that_is_down("min_workers")})
        unless on (pool) {_steady("min_workers")}
        and on () {_steady("build_info")}"""
    yield _absent(s, seen_pool, pool="{{$labels.pool}}")
    yield page(
        s,
        "VllmProbeExporterOutdated",
        "The exporter is too old for these rules.",
        "{{$labels.instance}} publishes no verdicts, so a breach would page nobody. Upgrade it.",
        when="max by (job, instance) (build_info) unless max by (job, instance) (verdicts_info)",
        wait=5,
    )
    reporting = for_each(s, ("job", "shards"), "count(group by (shard) (shard_info))", "{{.Value}}")
    yield page(
        s,
        "VllmProbeShardMissing",
        "A shard of the exporter is missing.",
        f"Only {reporting} of {{{{$labels.shards}}}} shards report, so some workers are not probed.",
        # Each shard has its own clock: in a rolling update one is always away, but none for long.
        # `count_values` turns the number that are there into a label. The last part excuses a resizing.
        when=f"""group by (job, shards) (shard_info{{shards!="1"}})
            and on (job, shards) shard_info{{*}} offset 4W
            unless count_values without () ("shards", count without (shard) (group by (job, shards, shard)
            (max_over_time(count_over_time(shard_info{{*}}[2W])[3W:{STEP}W]) >= {_STEADY_SCRAPES})))
            unless on (job) (
              shard_info{{*}} unless on (job, shards) shard_info{{*}} offset 30W
              and on (job) count without (shards)
              (group by (job, shards) (last_over_time(shard_info{{*}}[5W]))) > 1
            )""",
        wait=1,
    )
    yield page(
        s,
        "VllmProbeExporterNotProbing",
        "The exporter is up, but has stopped probing.",
        "No probe finishes on {{$value}} of the workers in pool {{$labels.pool}}, so a breach there would "
        "page nobody.",
        when="sum by (pool) (workers_unprobed) > 0",
        wait=2,
    )
    yield page(
        s,
        "VllmProbeExporterDiscardingMost",
        "The exporter discards most of its samples.",
        f"{_LOST}, so its figures cannot be trusted.",
        when=f"{LOST_SHARE} > {policy.LOST_SHARE_PAGES}",
        wait=3,
    )
    yield warning(
        s,
        "VllmProbeSamplesDiscarded",
        "The exporter discards samples.",
        f"{_LOST}.",
        when=f"{LOST_SHARE} > {policy.LOST_SHARE_WARNS}",
        wait=10,
    )
    yield warning(
        s,
        "VllmProbeExporterOverloaded",
        "The exporter cannot keep up.",
        "{{$labels.instance}} judges its results late, and skips probes to catch up.",
        when=f"""max by (job, instance) (judging_backlog_seconds) > {policy.BACKLOG_SHEDS:g}
            or sum by (job, instance) (increase(shed_runs_total[2W])) > 0""",
        wait=5,
    )
    yield warning(
        s,
        "VllmProbeTaskRestarting",
        "A task of the exporter has crashed.",
        "{{$labels.instance}} has had to start a task again. Its log says which, and why.",
        when="sum by (job, instance) (increase(task_restarts_total[15W])) > 0",
        wait=1,
    )
    yield warning(
        s,
        "VllmProbeSwitchedOff",
        "A default probe is switched off.",
        "No worker of pool {{$labels.pool}} accepts the {{$labels.probe}} probe, so it is not sent.",
        when="max by (pool, probe) (switched_off) == 1",
        wait=5,
    )
    yield warning(
        s,
        "VllmProbeScrapedTooSeldom",
        "The exporter is scraped too seldom for these rules.",
        f"Prometheus got {{{{$value}}}} scrapes of {{{{$labels.instance}}}} in {s.span(5)}. "
        f"With under two in every {s.span(1)}, pages come late and the exporter counts as absent.",
        when="""max by (job, instance) (count_over_time(build_info[5W])) < 9
            and max by (job, instance) (build_info)""",
        wait=15,
    )
    yield warning(
        s,
        "VllmProbeDiscoveryFailing",
        "Workers cannot be discovered.",
        "Discovery fails for pool {{$labels.pool}}. The exporter probes the last workers it knew of.",
        when="min by (pool) (discovery_up) == 0",
        wait=5,
    )
    yield warning(
        s,
        "VllmProbeConfigReloadFailed",
        "The exporter refused its new config.",
        "{{$labels.instance}} keeps all or part of its old config, and would not start with the new one.",
        when="max by (job, instance) (config_last_reload_successful) == 0",
        wait=5,
    )
