"""The rules in their groups. No alert depends on another rule, or on how often it is evaluated."""

from collections.abc import Iterable
from typing import Any

from vllm_probe.bundle.rules import budgets, drift, engine, exporter, helper_series, liveness
from vllm_probe.bundle.rules.recorded import figure_rules
from vllm_probe.bundle.rules.scope import STEP, Rule, Scope

MOST_RULES = 20
"""In one group: Mimir's default limit."""


def rule_files(s: Scope) -> dict[str, list[dict[str, Any]]]:
    """File stem to groups. Only what decides how soon a worker's fault pages runs at every step."""

    def group(name: str, rules: Iterable[Rule], windows: float = 1) -> dict[str, Any]:
        return {"name": f"vllm-probe-{name}", "interval": s.span(windows), "rules": list(rules)}

    alerts = [
        group("paging", [*budgets.pages(s), *liveness.pages(s)], STEP),
        group("workers", [*budgets.warnings(s), liveness.unready(s), *engine.warnings(s)]),
        group("objective", [budgets.slow_burn(s)]),
        group("maintenance", [liveness.long_pause(s)]),
        group("adapters", [liveness.adapter_failing(s)]),
        group("drift", drift.warnings(s)),
        group("exporter", exporter.alerts(s)),
    ]
    pools = [exporter.named_pool_absent(s, pool) for pool in s.named_pools]
    for number, first in enumerate(range(0, len(pools), MOST_RULES), 1):
        alerts.append(group(f"pools-{number}", pools[first : first + MOST_RULES]))
    if s.config.monitoring.helper_series:
        alerts.append(group("helpers-pools", helper_series.pool_series(s)))
        alerts.append(group("helpers-workers", helper_series.worker_series(s)))
    return {"figures": [group(*named) for named in figure_rules(s).items()], "alerts": alerts}
