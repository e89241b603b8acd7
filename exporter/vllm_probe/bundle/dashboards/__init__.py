"""The Grafana dashboards. Each has a module here, which declares its panels and ends with their layout."""

from typing import Any

from vllm_probe.bundle.dashboards import engine, exporter, objective, overview, spread, worker
from vllm_probe.bundle.dashboards.frame import assemble
from vllm_probe.config.model import Config


def build_dashboards(config: Config) -> list[dict[str, Any]]:
    """Each dashboard's JSON model."""
    return [
        assemble(config, module.LAYOUT) for module in (overview, spread, worker, engine, exporter, objective)
    ]
