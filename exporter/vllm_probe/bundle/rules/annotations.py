"""What an alert says. The rule engine expands these Go templates, and runs their queries, at each evaluation.

They use only the functions that Prometheus and vmalert both have.
"""

from collections.abc import Mapping
from functools import partial

from vllm_probe.bundle.links import Dashboard
from vllm_probe.bundle.promql import equals, full_name, scoped, select
from vllm_probe.bundle.rules.scope import MEMORY, Rule, Scope
from vllm_probe.diagnosis.causes import Cause
from vllm_probe.metrics.family import PREFIX

RUNBOOK = "Set monitoring.runbook_url to get a link. In vllm-probe's source, see docs/runbook.md"
WHERE = "{{$labels.worker}} in pool {{$labels.pool}}"
SHARE = "{{humanizePercentage $value}}"

_LINK_WINDOWS = 60


def _alert(
    severity: str,
    s: Scope,
    name: str,
    summary: str,
    description: str,
    *,
    when: str,
    wait: float = 0,
    link: Dashboard = Dashboard.EXPORTER,
    variant: Mapping[str, str] | None = None,
    **more: str,
) -> Rule:
    """`wait` is in windows. `more` are further annotations.

    `variant` repeats a label of `when`, since promtool takes rules of one name and labels for duplicates.
    """
    monitoring = s.config.monitoring
    annotations = {"summary": summary, "description": description, **more}
    # The Helm chart keeps what follows the #.
    annotations["runbook_url"] = f"{monitoring.runbook_url or RUNBOOK}#{name.lower()}"
    if monitoring.grafana_url:
        annotations["dashboard_url"] = f"{monitoring.grafana_url.rstrip('/')}/d/{link}?{_link_query(s, link)}"
    # Prometheus expands label values as templates too.
    added = {key: text.replace("{{", '{{ "{{" }}') for key, text in sorted(monitoring.alert_labels.items())}
    labels = {"severity": severity, **added, **(variant or {})}
    waiting = {"for": s.span(wait)} if wait else {}
    return {"alert": name, "expr": s.query(when), **waiting, "labels": labels, "annotations": annotations}


page, warning = partial(_alert, "critical"), partial(_alert, "warning")


def _link_query(s: Scope, link: Dashboard) -> str:
    """From a fixed time before the notification up to the click, so it shows the onset and the present."""
    start = f'query "vector(1000 * (time() - {s.seconds(_LINK_WINDOWS):g}))"'
    # On Pod spread, choosing the worker would hide the peers that it is compared with.
    linked = ("pool", "probe") if link is Dashboard.SPREAD else ("pool", "probe", "worker")
    names = (*s.config.monitoring.group_by, *linked)
    chosen = "".join(
        f"{{{{with $labels.{name}}}}}&var-{name}={{{{urlquery .}}}}{{{{end}}}}" for name in names
    )
    return f'{{{{range {start}}}}}from={{{{printf "%.0f" .Value}}}}&{{{{end}}}}to=now{chosen}'


def _own_matchers(
    s: Scope, labels: tuple[str, ...], source: str, optional: tuple[str, ...] = ()
) -> tuple[str, str]:
    """A format for `printf`, and its arguments. No label's value can be read as PromQL or as a format."""
    selector = s.config.monitoring.selector
    matchers, arguments = [], []
    for name in dict.fromkeys((*s.site, *labels, *optional)):
        if "%" in selector.get(name, ""):
            matchers.append(equals(name, selector[name]).replace("%", r"\x25").replace("`", r"\x60"))
        elif name in selector or name in labels:
            matchers.append(f"{name}=%q")
            arguments.append(f"{source}.{name}")
        else:
            # Optional, or of `group_by`: vmalert has external labels in $labels, and series lack them.
            matchers.append(f'{name}=~"%s|"')
            arguments.append(rf'(reReplaceAll `\W` "." {source}.{name})')
    return ",".join(matchers), " ".join(arguments)


def for_each(s: Scope, labels: tuple[str, ...], query: str, text: str) -> str:
    """`text` for each result of `query`, which sees the series that share these labels with the alert."""
    matchers, arguments = _own_matchers(s, labels, "$labels")
    own = scoped(query, lambda *_: ["%[1]s"], (), s.seconds(1))
    return f"{{{{range query (printf `{own}` (printf `{matchers}` {arguments}))}}}}{text}{{{{end}}}}"


def with_lookups(
    s: Scope, labels: tuple[str, ...], text: str, *more: str, optional: tuple[str, ...] = ()
) -> str:
    """For a text with several queries. In it `.pool` is a label, and `top` looks a metric up.

    A series must share the alert's `labels`, and those of the `optional` ones that it has.
    """
    matchers, arguments = _own_matchers(s, labels, "", optional)
    lookup = f"{{{{$q:=printf `topk(%%d,{PREFIX}%%s{{{','.join((matchers, *more))}}})` {arguments}}}}}"
    return f"{{{{with $labels}}}}{lookup}{text}{{{{end}}}}"


def top(metric: str, text: str, count: int = 1) -> str:
    """`text` for each of the metric's highest series; for use inside `with_lookups`."""
    return (
        f'{{{{range printf $q {count} "{full_name(metric).removeprefix(PREFIX)}"|query}}}}{text}{{{{end}}}}'
    )


def top_label(s: Scope, labels: tuple[str, ...], series: str, label: str, otherwise: str = "") -> str:
    """The label's value with the highest sum. While the exporter has no verdict, the last one."""
    verdict = "worker_down" if "worker" in labels else "budget_breached"
    earlier = f"last_over_time({series}[{MEMORY}]) unless on () {verdict}"
    text = f"{{{{.Labels.{label}}}}}" + (f"{{{{else}}}}{otherwise}" if otherwise else "")
    return for_each(s, labels, f"topk(1, sum by ({label}) ({series} or on () {earlier}))", text)


def cause(s: Scope, labels: tuple[str, ...], metric: str) -> str:
    """A known cause outweighs `unknown`, however many shards report that."""
    return top_label(s, labels, select(metric, f'cause!="{Cause.UNKNOWN}"'), "cause", Cause.UNKNOWN)
