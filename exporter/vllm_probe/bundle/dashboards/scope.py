"""What the config changes in a dashboard: what a query may see, its steps, legends and links."""

import math

from vllm_probe.bundle.links import Dashboard
from vllm_probe.bundle.promql import SERIES, equals, scoped
from vllm_probe.config.model import DEFAULT_PROBES, Config

SHARED_VARIABLES = ("pool", "probe", "worker")


class Scope:
    def __init__(self, config: Config, more_variables: tuple[str, ...] = ()):
        monitoring = config.monitoring
        self.groups = monitoring.group_by
        self._more_variables = more_variables
        self._selector = [_literal(equals(*pair)) for pair in sorted(monitoring.selector.items())]
        self.group_label = "exported_group" if "group" in (*monitoring.selector, *self.groups) else "group"
        """Of `worker_info`. Prometheus renames our label when the scrape has one of the same name."""
        probes = [probe.name for pool in config.pools for probe in pool.probes]
        self.probe_names = tuple(dict.fromkeys((*DEFAULT_PROBES, *probes)))
        # A step of two scrapes always holds a sample, whatever the data source believes the interval to be.
        fine, coarse = (_step(scrapes * monitoring.scrape_interval) for scrapes in (2, 4))
        self.steps = {"fine": fine, "coarse": coarse, "day": "1d"}

    def query(self, text: str) -> str:
        return scoped(" ".join(text.split()), self._matchers_of, self.groups)

    def matchers(self, *variables: str) -> list[str]:
        return self._selector + [f'{name}=~"${name}"' for name in dict.fromkeys(variables)]

    def _matchers_of(self, metric: str, starred: list[str]) -> list[str]:
        if metric == "ALERTS":  # one without the label, such as on the exporter itself, concerns every choice
            return self._selector + [f'{name}=~"${name}|"' for name in (*self.groups, *SHARED_VARIABLES)]
        if metric.startswith("DCGM_"):  # another job, to which the selector does not apply
            return [f'{name}=~"${name}"' for name in self.groups if name not in ("job", "namespace")]
        own = [name for name in SHARED_VARIABLES if metric in SERIES and name in SERIES[metric].labels]
        return self.matchers(
            *self.groups, *(one for one in (*self._more_variables, *own) if one not in starred)
        )

    def legend(self, text: str) -> str:
        return text.replace("{{pool}}", " ".join(f"{{{{{label}}}}}" for label in (*self.groups, "pool")))

    def link(self, dashboard: Dashboard, source: str) -> list[dict[str, str]]:
        """Chooses what the clicked row or line is of, and keeps the other variables and the time range."""
        titles = {Dashboard.WORKER: "Open worker", Dashboard.SPREAD: "Compare pods"}
        labels = (*self.groups, "pool", "worker" if dashboard is Dashboard.WORKER else "probe")
        parts = [f"var-{label}=${{{source}.{label}:percentencode}}" for label in labels]
        parts += [
            f"${{{name}:queryparam}}" for name in ("datasource", *SHARED_VARIABLES) if name not in labels
        ]
        url = f"/d/{dashboard}?{'&'.join(parts)}&${{__url_time_range}}"
        return [{"title": titles.get(dashboard, "Open the Overview"), "url": url}]


def _step(seconds: float) -> str:
    """Whole minutes from one minute on: Grafana writes an `$__interval` of 80 s as `1m`."""
    return f"{math.ceil(seconds)}s" if seconds <= 59 else f"{math.ceil(seconds / 60)}m"


def _literal(matcher: str) -> str:
    """Spelt so that Grafana finds no variable in it, neither `$name` nor `[[name]]`."""
    return matcher.replace("$", r"\x24").replace("[", r"\x5b")
