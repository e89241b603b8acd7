"""Warnings of fluent but wrong computation, as the drift probe finds it."""

from collections.abc import Iterator

from vllm_probe.bundle.links import Dashboard
from vllm_probe.bundle.rules.annotations import top, warning, with_lookups
from vllm_probe.bundle.rules.engine import is_set
from vllm_probe.bundle.rules.scope import WORKER, Rule, Scope

_EVIDENCE = (
    "{{.worker}} in pool {{.pool}} answers, but with the wrong token probabilities."
    + top("drift_sign", " Sign: {{.Labels.sign}}.")
    + top("drift_distance", ' Distance {{printf "%.3f" .Value}}')
    + top("drift_limit", ', limit {{printf "%.3f" .Value}}.')
)


def warnings(s: Scope) -> Iterator[Rule]:
    yield warning(
        s,
        "VllmProbeWorkerDrifted",
        "A worker computes the wrong token probabilities.",
        with_lookups(s, WORKER, _EVIDENCE),
        when=is_set("drifted", "pool, worker"),
        wait=1,
        link=Dashboard.SPREAD,
    )
    yield warning(
        s,
        "VllmProbeWorkersDisagree",
        "A pool's workers compute different token probabilities.",
        "The workers of pool {{$labels.pool}} give different token probabilities for the same prompts. "
        "None has a majority, so none is blamed.",
        when=is_set("drift_split", "pool"),
        wait=10,  # for the middle of a rollout, when neither model has the majority
        link=Dashboard.SPREAD,
    )
