"""Recorded series that are public names, for users' own rules and dashboards. Nothing of ours reads them.

Within each group, a rule may read the ones before it.
"""

from collections.abc import Iterator

from vllm_probe.bundle.figures import mean
from vllm_probe.bundle.promql import one_of, with_label
from vllm_probe.bundle.rules.exporter import LOST_SHARE
from vllm_probe.bundle.rules.scope import STEP, Rule, Scope
from vllm_probe.policy import VALID_ANSWERS
from vllm_probe.probing.reasons import NOBODY_LISTENS

_FAILED = 'requests_total{outcome=~"invalid|error"}'
_OF_POOL = "on (pool, probe, budget) group_left ()"
_ALLOWED = "max by (pool, probe, budget) (pool_allowed_miss_ratio)"
_INDEPENDENT_WORKERS = 4
"""A pool's workers miss together, so no more than this many count as separate evidence."""


def pool_series(s: Scope) -> Iterator[Rule]:
    def name(rest: str) -> str:
        return f"pool_probe_budget:vllm_probe_{rest}"

    tally, sums, share = name("tally:increase"), name("tally:sum"), name("miss_share:ratio")
    for of, query in zip(("checks", "misses"), _checks_and_misses("pool, probe", 1), strict=True):
        yield s.record(tally, query, of=of)
    yield s.record(tally, _count("budget_near_misses_total", "pool, probe, budget"), of="near_misses")
    checks = f'max by (pool, probe, budget) ({tally}{{of="checks"}})'
    most = f"clamp_min({s.seconds(_INDEPENDENT_WORKERS):g} / max by (pool, probe) (interval_seconds), 2)"
    capped = f"0 * {checks} + on (pool, probe) group_left () {most} < {checks}\nor {checks}"
    yield s.record(tally, capped, of="independent_checks")
    for span in (1, 2, 3, 5, 6, 10, 20, 60):
        # Just short of the span, because Prometheus 2 includes a sample on the far edge and 3 does not.
        yield s.record(sums, f"sum_over_time({tally}[{s.span(span - STEP / 15)}:1W])", span=str(span))
    yield s.record(name("allowed_miss_share:min"), "min by (pool, probe, budget) (pool_allowed_miss_ratio)")
    missed, checked = (f'sum without (of) ({sums}{{of="{of}"}})' for of in ("misses", "checks"))
    yield s.record(share, f"{missed} / ({checked} > 0)")
    shares = f'max by (pool, probe, budget, span) ({share}{{span=~"2|5|10|60"}})'
    independent = f'max by (pool, probe, budget, span) ({sums}{{of="independent_checks"}})'
    evidence = f"{independent} * {_divergence(shares)}\nand {shares} > {_OF_POOL} {_ALLOWED}"
    yield s.record(name("breach_evidence:log_likelihood_ratio"), evidence)
    yield s.record("pool:vllm_probe_discarded_per_run:ratio", LOST_SHARE)


def worker_series(s: Scope) -> Iterator[Rule]:
    answers, failures = "worker:vllm_probe_valid_answers:increase", "worker:vllm_probe_failures:increase"
    refusing_since = "worker:vllm_probe_refusing_since_timestamp_seconds:min"
    refused = _count(f"failures_total{{{one_of('reason', NOBODY_LISTENS)}}}") + " > 0"
    ready = 'worker_state{state="ready"}'
    is_ready = f"max by (pool, worker) ({ready})"
    gap = mean("inter_token_seconds").by("pool, worker, probe, basis", "15W")
    queries = {
        answers: _count('requests_total{outcome=~"good|slow"}') + " > 0",
        failures: f"{_count(_FAILED)} > 0",
        "worker:vllm_probe_failures_without_answer:increase": f"{failures} >= 5 unless {answers}",
        refusing_since: f"""min by (pool, worker) (last_over_time({refusing_since}[2W]))
            and ({refused} or {is_ready} == 0)
            or time() + 0 * ({refused})""",
        "worker:vllm_probe_restart_grace_left_seconds:min": f"""{refusing_since} - time()
            + on (pool) group_left () max by (pool) (restart_grace_seconds) > 0
            unless on (pool, worker) worker_down == 1""",
        "pool:vllm_probe_workers_ready:sum": f"""sum by (pool) ({is_ready})
            or max by (pool) (workers{{state="ready"}})""",
        "pool:vllm_probe_workers_newly_ready:count": f"""count by (pool) ({is_ready} == 1
            and on (pool, worker) {ready} offset 1W == 1
            unless on (pool, worker) {ready} offset 10W == 1)""",
        "worker_probe:vllm_probe_inter_token_seconds:mean": f"{gap}\nand on (pool, worker) {ready} == 1",
    }
    yield from (s.record(name, query) for name, query in queries.items())
    excess = "worker_probe_budget:vllm_probe_excess_miss_share:ratio"
    evidence = "worker_probe_budget:vllm_probe_breach_evidence:log_likelihood_ratio"
    for span in (5, 30):
        checks, misses = _checks_and_misses("pool, worker, probe", span)
        share = f'max by (pool, worker, probe, budget) ({excess}{{span="{span}"}})'
        yield s.record(excess, f"({misses}) / ({checks}) > {_OF_POOL} {_ALLOWED}", span=str(span))
        yield s.record(evidence, f"({checks}) * {_divergence(share)}", span=str(span))


def _count(series: str, by: str = "pool, worker", windows: int = 1) -> str:
    return f"sum by ({by}) (increase({series}[{windows}W]))"


def _checks_and_misses(by: str, windows: int) -> Iterator[str]:
    for budgets, answers in (("budget_checks_total", "requests_total"), ("budget_misses_total", _FAILED)):
        of_answers = with_label(_count(answers, by, windows), "budget", VALID_ANSWERS)
        yield f"{_count(budgets, f'{by}, budget', windows)}\nor {of_answers}"


def _divergence(share: str) -> str:
    """How much one check at this miss share counts against the allowed one (Kullback-Leibler)."""
    p, q = f"clamp({share}, 1e-6, 1 - 1e-6)", _ALLOWED
    return f"({p} * ln({p} / {_OF_POOL} {q})\n+ (1 - {p}) * ln((1 - {p}) / {_OF_POOL} (1 - {q})))"
