"""Alerts on missed budgets and failed answers, for a pool and for one worker."""

from collections.abc import Iterator

from vllm_probe import policy
from vllm_probe.bundle.links import Dashboard
from vllm_probe.bundle.rules.annotations import SHARE, cause, page, top, top_label, warning, with_lookups
from vllm_probe.bundle.rules.scope import AWAY, BUDGET, MEMORY, POOL, PROBE, STEP, WORKER, Rule, Scope

_HOLD = policy.SHARD_VOTE_HOLD
_ANSWERS = 'budget="valid_answers"'
_ANSWERS_IF_LABELLED = 'budget=~"valid_answers|"'
_OF_SECONDS, _OF_RATIO = (
    top("budget_seconds", " of {{humanize .Value}}s"),
    top("budget_ratio", " of {{.Value}}"),
)
_WORST = top("pool_worst_worker_miss_ratio", " {{.Labels.worker}}", 3)
_POOL_SHARE = "Pool {{.pool}}: " + SHARE + " of {{.probe}} probes"
_WORKER_SHARE = "On {{.worker}} in pool {{.pool}}, " + top(
    "worker_miss_ratio", "{{humanizePercentage .Value}} of "
)


def _pool_breach(budgets: str) -> str:
    """The miss share, where a shard finds a breach and the shards' votes agree.

    A restarted exporter has no verdict at first, so each shard's last one stands until it has.
    """
    votes = "max by (pool, probe, budget, shard)"
    return f"""sum by (pool, probe, budget) (last_over_time(pool_window_misses{{{budgets}}}[{AWAY}]))
        / sum by (pool, probe, budget) (last_over_time(pool_window_checks{{*}}[{AWAY}]))
        and on (pool, probe, budget) last_over_time(budget_breached{{*}}[{MEMORY}]) == 1
        and max_over_time(sum without (shard) ({votes} (budget_excess_workers{{*}})
        or {votes} (last_over_time(budget_excess_workers{{*}}[{MEMORY}])))[{_HOLD}W:{STEP}W]) > 0"""


def _budget_breached(s: Scope, budgets: str, amounts: str, variant: dict[str, str] | None = None) -> Rule:
    likely = top("pool_likely_cause", ". Likely cause: {{.Labels.cause}}. Worst:")
    return page(
        s,
        "VllmProbeBudgetBreached",
        "A pool is missing a latency budget.",
        with_lookups(s, BUDGET, _POOL_SHARE + " missed {{.budget}}" + f"{amounts}{likely}{_WORST}."),
        when=_pool_breach(budgets),
        link=Dashboard.OVERVIEW,
        variant=variant,
        cause=cause(s, BUDGET, "pool_likely_cause"),
        worker=top_label(s, BUDGET, "pool_worst_worker_miss_ratio", "worker"),
    )


def pages(s: Scope) -> Iterator[Rule]:
    # Each shard knows its own p95, and the pool's is no higher than the highest.
    p95 = top("pool_p95_seconds", ", p95 up to {{humanize .Value}}s")
    yield _budget_breached(s, 'budget!~"valid_answers|real_time_factor"', _OF_SECONDS + p95)
    # The one budget that is no time has a rule of its own, so that each text has one unit.
    p95 = top("pool_p95_ratio", ', p95 up to {{printf "%.3g" .Value}}')
    yield _budget_breached(s, 'budget="real_time_factor"', _OF_RATIO + p95, {"budget": "real_time_factor"})

    reason = top("pool_failure_reason", ". Commonest reason: {{.Labels.reason}}")
    worst = top("pool_worst_worker_miss_ratio", ". Worst:") + _WORST
    yield page(
        s,
        "VllmProbeGoodputLow",
        "A pool gives too many errors or invalid answers.",
        with_lookups(s, PROBE, f"{_POOL_SHARE} were errors or invalid{reason}{worst}.", _ANSWERS_IF_LABELLED),
        when=f"sum without (budget) ({_pool_breach(_ANSWERS)})",
        link=Dashboard.OVERVIEW,
        reason=top_label(s, PROBE, "pool_failure_reason", "reason"),
        worker=top_label(s, PROBE, f"pool_worst_worker_miss_ratio{{{_ANSWERS}}}", "worker"),
    )


def _worker_breach(by: str, budgets: str) -> str:
    """After several restarts, a remembered verdict is 1 only if every instance left it so."""
    return f"""(max by ({by}) (worker_budget_breached{{{budgets}}})
        or min by ({by}) (last_over_time(worker_budget_breached{{{budgets}}}[{MEMORY}]))) == 1
        and on (pool, worker) last_over_time(worker_state{{state="ready"}}[4W]) == 1"""


def warnings(s: Scope) -> Iterator[Rule]:
    missed = "{{.probe}} probes missed {{.budget}}." + top(
        "worker_likely_cause", " Likely cause: {{.Labels.cause}}."
    )
    yield warning(
        s,
        "VllmProbeWorkerBudgetBreached",
        "One worker is missing a latency budget.",
        with_lookups(s, POOL, _WORKER_SHARE + missed, optional=("worker", "probe", "budget")),
        when=_worker_breach("pool, worker, probe, budget", 'budget!="valid_answers"'),
        wait=1,
        link=Dashboard.WORKER,
        cause=cause(s, WORKER, "worker_likely_cause"),
    )
    failed = "{{.probe}} probes were errors or invalid." + top(
        "worker_failure_reason", " Reason: {{.Labels.reason}}."
    )
    yield warning(
        s,
        "VllmProbeWorkerGoodputLow",
        "One worker gives too many errors or invalid answers.",
        with_lookups(s, POOL, _WORKER_SHARE + failed, _ANSWERS_IF_LABELLED, optional=("worker", "probe")),
        when=_worker_breach("pool, worker, probe", _ANSWERS),
        wait=1,
        link=Dashboard.WORKER,
    )
    near = 'In pool {{.pool}}, {{printf "%.2g" $value|humanizePercentage}} of {{.probe}} probes came within '
    near += f"{policy.HEADROOM:.0%} of the {{{{.budget}}}} budget{_OF_SECONDS}{_OF_RATIO}, or missed it."
    yield warning(
        s,
        "VllmProbeBudgetHeadroomLow",
        f"A budget is met, with under {policy.HEADROOM:.0%} to spare.",
        with_lookups(s, BUDGET, near),
        # A shard sees only its own workers, so the whole pool's counters must agree with it.
        when=f"""sum by (pool, probe, budget) (increase(budget_near_misses_total{{*}}[30W])
            + increase(budget_misses_total{{*}}[30W]))
            / sum by (pool, probe, budget) (increase(budget_checks_total[30W]))
            > max by (pool, probe, budget) (last_over_time(pool_allowed_miss_ratio{{*}}[{AWAY}]))
            and on (pool, probe, budget) last_over_time(budget_headroom_low{{*}}[{AWAY}]) == 1""",
        wait=5,
        link=Dashboard.OVERVIEW,
    )
    yield warning(
        s,
        "VllmProbeBudgetNotMeasured",
        "A budget cannot be measured.",
        "In pool {{$labels.pool}}, the answers to {{$labels.probe}} probes give no value for "
        "{{$labels.budget}}, so a breach of that budget would page nobody.",
        when=f"min by (pool, probe, budget) (last_over_time(budget_unmeasured[{AWAY}])) == 1",
        wait=10,
        link=Dashboard.OVERVIEW,
    )


def slow_burn(s: Scope) -> Rule:
    """For a pool that misses its objective by too little to page.

    An outage that has paged stays in the window for hours, and must not come back as a warning.
    One shard's breach is not enough for that, as the others may have outvoted it.
    """
    span, least = f"[{policy.SLOW_BURN_WINDOWS}W]", policy.SLOW_BURN_LEAST
    return warning(
        s,
        "VllmProbeErrorBudgetBurning",
        "A pool is using up its error budget.",
        f"Over {s.span(policy.SLOW_BURN_WINDOWS)}, "
        "{{$labels.probe}} probes in pool {{$labels.pool}} missed {{$labels.budget}} "
        '{{printf "%.1f" $value}} times as often as the objective allows. Errors and invalid answers count '
        "as misses.",
        when=f"""sum by (pool, probe, budget) (increase(pool_missed_seconds_total{span}))
            / sum by (pool, probe, budget) (increase(pool_allowed_seconds_total{span})) > {policy.SLOW_BURN}
            and on (pool, probe)
            sum by (pool, probe) (increase(pool_requests_total{{outcome!="good"}}{span})) >= {least}
            unless on (pool, probe) min without (shard)
            (max by (pool, probe, budget, shard) (max_over_time(budget_excess_workers{{*}}{span}))) > 0""",
        wait=policy.SLOW_BURN_WAIT,
        link=Dashboard.OBJECTIVE,
    )
