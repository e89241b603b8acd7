"""What the config changes in every rule: which series it reads, how it groups them, and its clock."""

from dataclasses import dataclass
from inspect import cleandoc
from typing import Any

from vllm_probe.bundle.promql import duration, equals, scoped
from vllm_probe.config.model import DEFAULT_POOL, Config
from vllm_probe.policy import VERDICT_MEMORY

Rule = dict[str, Any]
"""As in a Prometheus rule file."""

POOL = ("pool",)
WORKER = ("pool", "worker")
PROBE = ("pool", "probe")
BUDGET = ("pool", "probe", "budget")

STEP = 0.25
"""Windows between evaluations of the alerts that page."""
AWAY = "7W"
"""For how long an alert outlasts an exporter that is away. By then its absence has paged."""
MEMORY = f"{VERDICT_MEMORY}W"


@dataclass(frozen=True)
class Scope:
    config: Config

    @property
    def matchers(self) -> list[str]:
        return [equals(*pair) for pair in sorted(self.config.monitoring.selector.items())]

    @property
    def site(self) -> tuple[str, ...]:
        """Labels that every result keeps. With the selector's, two sets of rules can share a Prometheus."""
        monitoring = self.config.monitoring
        return tuple(dict.fromkeys((*monitoring.group_by, *sorted(monitoring.selector))))

    @property
    def named_pools(self) -> list[str]:
        return [pool.name for pool in self.config.pools if pool.name != DEFAULT_POOL]

    def seconds(self, windows: float) -> float:
        return windows * self.config.monitoring.base_window

    def span(self, windows: float) -> str:
        return duration(self.seconds(windows))

    def query(self, text: str) -> str:
        return scoped(cleandoc(text), lambda *_: self.matchers, self.site, self.seconds(1))

    def record(self, name: str, query: str, **labels: str) -> Rule:
        return {"record": name, "expr": self.query(query), **({"labels": labels} if labels else {})}
