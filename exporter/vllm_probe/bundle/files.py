"""Everything that `generate` writes, as text."""

import json
from typing import Any

from vllm_probe.bundle import alertmanager
from vllm_probe.bundle.promql import duration
from vllm_probe.bundle.rules.groups import rule_files
from vllm_probe.bundle.rules.scope import Scope
from vllm_probe.bundle.sloth import sloth_spec
from vllm_probe.bundle.yaml_text import HEADER, to_yaml
from vllm_probe.config.model import Config

_EXAMPLE = "An example from `vllm-probe generate`. Copy what you need into your own config."


def bundle_files(config: Config) -> dict[str, str]:
    """Relative path to text. The same config always gives the same files."""
    # Grafana's SDK is slow to import, and most commands never need it.
    from vllm_probe.bundle.grafana import grafana_files

    return alert_files(config) | grafana_files(config)


def alert_files(config: Config) -> dict[str, str]:
    scope = Scope(config)
    groups = rule_files(scope)
    every_group = [group for found in groups.values() for group in found]
    return {
        **{f"alerts/{stem}.rules.yaml": to_yaml({"groups": found}) for stem, found in groups.items()},
        "alerts/kubernetes/prometheusrule.yaml": to_yaml(
            _prometheus_rule(scope, every_group),
            f"{HEADER}\nAdd the labels that your Prometheus's ruleSelector asks for.",
        ),
        "alerts/examples/prometheus.yml": to_yaml(_prometheus_config(scope), _EXAMPLE),
        "alerts/examples/alertmanager.yml": to_yaml(alertmanager.alertmanager_config(scope), _EXAMPLE),
        f"alerts/examples/{alertmanager.TEMPLATE_FILE}": alertmanager.TEMPLATE,
        "alerts/examples/sloth.yml": to_yaml(sloth_spec(scope), _EXAMPLE),
    }


def _prometheus_rule(scope: Scope, groups: list[dict[str, Any]]) -> dict[str, Any]:
    # The Helm chart refuses rules that were made for another config than its own.
    made_for = {
        "selector": scope.config.monitoring.selector,
        "window_ms": round(scope.seconds(1) * 1000),
        "pools": scope.named_pools,
    }
    metadata = {
        "name": "vllm-probe",
        "labels": {"app.kubernetes.io/name": "vllm-probe"},
        "annotations": {"vllm-probe/made-for": json.dumps(made_for, sort_keys=True)},
    }
    return {
        "apiVersion": "monitoring.coreos.com/v1",
        "kind": "PrometheusRule",
        "metadata": metadata,
        "spec": {"groups": groups},
    }


def _prometheus_config(scope: Scope) -> dict[str, Any]:
    monitoring = scope.config.monitoring
    labels = {name: value for name, value in sorted(monitoring.selector.items()) if name != "job"}
    exporter = {"targets": ["localhost:28556"], **({"labels": labels} if labels else {})}
    return {
        "rule_files": ["../*.rules.yaml"],
        "alerting": {"alertmanagers": [{"static_configs": [{"targets": ["localhost:9093"]}]}]},
        "scrape_configs": [
            {
                "job_name": monitoring.selector.get("job", "vllm-probe"),
                "scrape_interval": duration(monitoring.scrape_interval),
                "static_configs": [exporter],
            }
        ],
    }
