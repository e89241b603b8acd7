"""Pod spread's comparison of a pool's groups, such as a canary and the stable pods."""

from vllm_probe.bundle.dashboards import style
from vllm_probe.bundle.dashboards.frame import Line, Section
from vllm_probe.bundle.dashboards.panels import Drawn, Panel, Series, graph
from vllm_probe.bundle.dashboards.scope import Scope
from vllm_probe.bundle.dashboards.tables import POOL_COLUMN, PROBE_COLUMN, Column, table

UNGROUPED = "(none)"

_NO_GROUPS = (
    "No data: no worker has a group, or none has such samples. Set group on a target or in a file_sd file, "
    "or group_label for pods"
)
_WHO = (
    f"It covers all workers of each pool that has a group; those without one are in {UNGROUPED}. "
    "A busier group is slower too, so see the pods' load above before blaming a version."
)
_OF_PACE = "The median of the group's pods' times between tokens, on the probe that pods are compared by."
_OF_FIRST = "The median of the group's pods' own p95s of first content."
_OF_GOOD = "The mean of the group's pods' shares of probes that were valid and within budget."
_OF_SIZE = "How far a rollout has come. Pods that are not Ready are not counted."

# In these, GROUP is the scope's label, and MEMBERS has one series for each worker, even with two exporters.
_JOIN = "* on (pool, worker) group_left (GROUP) MEMBERS"
# The exporter chooses the probe that it compares pods on, so the variable must not hide it.
_PACE = (
    f"quantile by (pool, probe, basis, GROUP) (0.5, peer_inter_token_seconds{{worker=*, probe=*}} {_JOIN})"
)
_FIRST = f"quantile by (pool, probe, GROUP) (0.5, first_content_p95_seconds{{worker=*}} {_JOIN})"
_GOOD = f"avg by (pool, probe, GROUP) (goodput_ratio{{worker=*}} {_JOIN})"
_SIZE = "count by (pool, GROUP) (MEMBERS)"
_EVERYONE = f"""label_replace(topk by (pool, worker) (1, worker_info{{worker=*}}
    and on (pool) worker_info{{worker=*, GROUP!=""}}), "GROUP", "{UNGROUPED}", "GROUP", "")"""
_SMALLEST = """topk by (pool, worker) (1, worker_info{worker=*} and on (pool, GROUP)
    bottomk by (pool) (1, count by (pool, GROUP) (worker_info{worker=*, GROUP!=""} @ end())))"""
"""Those of each pool's smallest group at the end of the time range, which a canary is."""


def _of(s: Scope, query: str, members: str = _EVERYONE) -> str:
    return query.replace("MEMBERS", members).replace("GROUP", s.group_label)


def _table(s: Scope) -> Drawn:
    return table(
        "Groups, probe by probe",
        f"{_WHO}\n\n- **Between tokens**: {_OF_PACE}\n- **First content**: {_OF_FIRST}\n"
        f"- **Good**: {_OF_GOOD}",
        POOL_COLUMN,
        PROBE_COLUMN,
        Column("Worker group", label=s.group_label),
        Column("Between tokens", _of(s, _PACE), "s"),
        Column("Per", _of(s, _PACE), label="basis"),
        Column("First content", _of(s, _FIRST), "s"),
        Column("Good", _of(s, _GOOD), style.PERCENT, decimals=1),
        Column("Workers", _of(s, _SIZE)),  # merged last, so that it reaches each probe's row
        sort=("Pool", "Probe", "Worker group"),
        descending=False,
        empty=_NO_GROUPS,
    )(s)


def _graph(title: str, description: str, unit: str, query: str) -> Panel:
    is_count = unit == "none"
    legend = "{{GROUP}} ({{pool}})" if is_count else "{{GROUP}} ({{pool}} {{probe}})"
    return lambda s: graph(
        f"{title}, by group",
        f"{description} The group that is now the smallest is drawn pink. {_WHO}",
        unit,
        Series(_of(s, query), _of(s, legend)),
        Series(_of(s, query, _SMALLEST), f"smallest: {_of(s, legend)}", style.PINK),
        decimals=0 if is_count else None,
        empty=_NO_GROUPS,
        step="coarse",
    )(s)


LINES: list[Line | Section] = [
    Section("Groups: a canary beside the rest of its pool"),
    Line(8, _table),
    Line(
        8,
        _graph("Time between tokens", _OF_PACE, "s", _PACE),
        _graph("First content", _OF_FIRST, "s", _FIRST),
    ),
    Line(
        8, _graph("Good answers", _OF_GOOD, style.PERCENT, _GOOD), _graph("Workers", _OF_SIZE, "none", _SIZE)
    ),
]
