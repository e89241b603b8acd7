"""The objectives as an example for Sloth, which turns them into its own rules and dashboards."""

import re
from typing import Any

from vllm_probe.bundle.promql import equals, full_name, select
from vllm_probe.bundle.rules.scope import Scope
from vllm_probe.config.model import Pool, Probe
from vllm_probe.policy import VALID_ANSWERS


def sloth_spec(scope: Scope) -> dict[str, Any]:
    slos: dict[str, dict[str, Any]] = {}
    for pool in scope.config.pools:
        for probe in pool.probes:
            objectives: dict[str, float] = {VALID_ANSWERS: pool.spec.alerts.valid_answers}
            objectives |= {measure: probe.spec.objective_for(measure) for measure in probe.spec.budget}
            for budget, objective in objectives.items():
                # Sloth is stricter about names, and refuses two that are the same.
                name = re.sub(r"[^A-Za-z0-9_.]+", "-", f"{pool.name}-{probe.name}-{budget}").lstrip("-_.")
                name += f"-{len(slos)}" if name in slos else ""
                slos[name] = {"name": name, **_slo(scope, pool, probe, budget, objective)}
    return {"version": "prometheus/v1", "service": "vllm", "slos": list(slos.values())}


def _slo(scope: Scope, pool: Pool, probe: Probe, budget: str, objective: float) -> dict[str, Any]:
    # Like the rules, an example for a config that names no pool covers whichever there are.
    named = [equals("pool", pool.name)] if pool.name in scope.named_pools else []
    matchers = (*scope.matchers, *named, equals("probe", probe.name), equals("budget", budget))

    def rate(metric: str) -> str:
        # Sloth expands a query as a Go template.
        series = select(full_name(metric), *(matcher.replace("{", r"\x7b") for matcher in matchers))
        return f"sum by ({', '.join((*scope.site, 'pool'))}) (rate({series}[{{{{.window}}}}]))"

    return {
        "objective": round(100 * objective, 10),
        "description": f"The share of observed time in which {probe.name} probes met {budget}.",
        "sli": {
            "events": {
                "error_query": rate("pool_missed_seconds_total"),
                # Unobserved time must give no ratio: a NaN would spoil Sloth's whole period.
                "total_query": f"{rate('pool_observed_seconds_total')} > 0",
            }
        },
        # The generated rules page and warn already.
        "alerting": {
            "name": "VllmObjectiveBurning",
            "page_alert": {"disable": True},
            "ticket_alert": {"disable": True},
        },
    }
