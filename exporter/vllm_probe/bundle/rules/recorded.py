"""The recorded figures, for people and their own dashboards."""

from vllm_probe.bundle import figures as f
from vllm_probe.bundle.rules.scope import Rule, Scope


def figure_rules(s: Scope) -> dict[str, list[Rule]]:
    """By group. A figure across workers is in the same group as the one it reads."""

    def of_worker(figure: f.Figure) -> Rule:
        return s.record(figure.rule_name("worker"), figure.by(", ".join(("pool", "worker", *figure.within))))

    def of_pool(figure: f.Figure) -> Rule:
        by = ", ".join(("pool", *figure.within))
        lean = f" or {figure.lean.by(by)}" if figure.lean else ""
        return s.record(figure.rule_name("pool"), figure.by(by) + lean)

    def across_workers(figure: f.Figure, statistic: str) -> Rule:
        queries = f.across_workers(figure.rule_name("worker"), ", ".join(("pool", *figure.within)))
        return s.record(figure.rule_name("pool").replace(":p95", f":{statistic}_p95"), queries[statistic])

    compared = (f.INTER_TOKEN_P95, f.PROBE_INTER_TOKEN_P95)
    return {
        "figures": [*map(of_worker, f.PROBE_FIGURES), *map(of_pool, f.PROBE_FIGURES)],
        "figures-engines": [of_worker(figure) for figure in f.WORKER_FIGURES if figure not in compared],
        "figures-pools": [
            *map(of_pool, f.FLEET_FIGURES),
            *map(of_worker, compared),
            *(across_workers(figure, how) for figure in compared for how in ("max", "min", "spread")),
        ],
    }
