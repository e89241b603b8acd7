"""An example Alertmanager config, in which one incident is one thread of notifications."""

from collections.abc import Iterator
from typing import Any

from vllm_probe.bundle.promql import equals, one_of
from vllm_probe.bundle.rules.scope import Scope
from vllm_probe.diagnosis.causes import Cause
from vllm_probe.policy import OutlierReason

TEMPLATE_FILE = "vllm-probe.tmpl"
PAGE, TICKET = "vllm-probe-page", "vllm-probe-ticket"
PAGE_WAIT = 1 / 6
"""Windows for which a new page waits for others of its pool."""
PAGE_INTERVAL = 1 / 2
"""Windows between a page and its updates."""
OUTLIER_WAIT = 1 / 2
"""Windows for which an outlier's warning waits. Its rule has let any page for the same fault go first."""

_MEANINGS = "".join(
    f'{{{{- if eq . "{word}" }}}} {word.meaning}{{{{ end }}}}\n'
    for word in (*Cause, *OutlierReason)
    if word is not Cause.UNKNOWN
)

TEMPLATE = """\
{{/* The title tells of the most specific alert: one worker's before a pool's, a known cause before none,
and then the oldest. So it never gets vaguer as alerts join. */}}
{{ define "vllm_probe.title" -}}
{{ $alerts := or .Alerts.Firing .Alerts -}}
{{ $best := index $alerts 0 }}{{ $bestRank := "" }}{{ $poolCause := "" -}}
{{ range $alerts -}}
  {{ $known := and (ne .Annotations.cause "") (ne .Annotations.cause "unknown") -}}
  {{ $rank := print (ne .Labels.worker "") $known (ne .Annotations.worker "") -}}
  {{ if or (gt $rank $bestRank) (and (eq $rank $bestRank) (.StartsAt.Before $best.StartsAt)) -}}
    {{ $best = . }}{{ $bestRank = $rank -}}
  {{ end -}}
  {{ if and $known (not .Labels.worker) (not $poolCause) }}{{ $poolCause = .Annotations.cause }}{{ end -}}
{{ end -}}
[{{ if eq .Status "firing" }}{{ .CommonLabels.severity | toUpper }}{{ else }}RESOLVED{{ end }}] vLLM
{{- range .GroupLabels.SortedPairs }} {{ .Name }} {{ .Value }}{{ end }}
{{- with $best.Labels.worker }} worker {{ . }}{{ end }}: {{ $best.Annotations.summary }}
{{- if eq .Status "firing" }}
  {{- with $best.Annotations.worker }} Worst worker: {{ . }}.{{ end }}
  {{- with $best.Annotations.why }} Verdict: {{ . }}. {{ $best.Annotations.action }}{{ end }}
  {{- $cause := or $best.Annotations.cause "unknown" }}
  {{- if ne $cause "unknown" }} Likely cause: {{ $cause }}.
  {{- else }}
    {{- with $best.Annotations.reason }} Reason: {{ . }}.{{ end }}
    {{- with $poolCause }} Likely cause in the pool: {{ . }}.{{ end }}
  {{- end }}
  {{- if gt (len $alerts) 1 }} ({{ len $alerts }} alerts){{ end }}
{{- end }}
{{- end }}

{{/* At most eight alerts, and each kind once for a worker. $shown counts them in dots. */}}
{{ define "vllm_probe.text" -}}
{{ $firing := .Alerts.Firing }}{{ $shown := "" -}}
{{ range $i, $alert := $firing }}{{ if lt (len $shown) 8 -}}
{{ $repeats := false -}}
{{ range slice $firing 0 $i -}}
  {{ if and .Labels.worker (eq .Labels.worker $alert.Labels.worker) -}}
    {{ if eq .Labels.alertname $alert.Labels.alertname }}{{ $repeats = true }}{{ end -}}
  {{ end -}}
{{ end -}}
{{ if not $repeats }}{{ $shown = print $shown "." -}}
{{ .Annotations.description }}{{ template "vllm_probe.meaning" .Annotations.cause }}
{{- with .Annotations.why }} Verdict: {{ . }}.{{ template "vllm_probe.meaning" . }}{{ end }}
{{- with .Annotations.action }} {{ . }}{{ end }}
Runbook: {{ .Annotations.runbook_url }}
{{ with .Annotations.dashboard_url }}Dashboard: {{ . }}
{{ end }}
{{ end }}{{ end }}{{ end -}}
{{ if gt (len $firing) (len $shown) }}These are {{ len $shown }} of {{ len $firing }} alerts.
{{ end -}}
{{ range $i, $alert := .Alerts.Resolved }}{{ if lt $i 8 -}}
Resolved: {{ .Labels.alertname }}{{ with .Labels.worker }} {{ . }}{{ end }}
{{- with .Labels.probe }} {{ . }}{{ end }}{{ with .Labels.budget }} {{ . }}{{ end }}
{{ end }}{{ end -}}
{{ end }}

{{ define "vllm_probe.meaning" }}
@meanings@{{- end }}
""".replace("@meanings@", _MEANINGS)

_OURS = 'alertname=~"VllmProbe.*"'
_TITLE, _TEXT = (f'{{{{ template "vllm_probe.{part}" . }}}}' for part in ("title", "text"))


def alertmanager_config(scope: Scope) -> dict[str, Any]:
    def route(
        severity: str, receiver: str, wait: float, interval: float, repeat: str, names: str = _OURS
    ) -> dict[str, Any]:
        return {
            "matchers": [names, f'severity="{severity}"'],
            "receiver": receiver,
            "group_by": [*scope.site, "pool"],
            "group_wait": scope.span(wait),
            "group_interval": scope.span(interval),
            "repeat_interval": repeat,
        }

    page = {
        "routing_key_file": "/etc/alertmanager/secrets/pagerduty-routing-key",
        "description": _TITLE,
        "details": {"firing": _TEXT},
    }
    ticket = {
        "api_url_file": "/etc/alertmanager/secrets/slack-webhook-url",
        "send_resolved": True,
        "title": _TITLE,
        "text": _TEXT,
    }
    return {
        "templates": [TEMPLATE_FILE],
        "route": {
            "receiver": TICKET,
            "routes": [
                route("critical", PAGE, PAGE_WAIT, PAGE_INTERVAL, "4h"),
                route("warning", TICKET, OUTLIER_WAIT, OUTLIER_WAIT, "24h", _named("InterTokenOutlier")),
                # A warning waits, so that the page which it may be a symptom of can inhibit it.
                route("warning", TICKET, 3, 10, "24h"),
            ],
        },
        "inhibit_rules": _inhibit_rules(scope),
        "receivers": [
            {"name": PAGE, "pagerduty_configs": [page]},
            {"name": TICKET, "slack_configs": [ticket]},
        ],
    }


def _named(alert: str) -> str:
    return equals("alertname", f"VllmProbe{alert}")


def _inhibit_rules(scope: Scope) -> list[dict[str, Any]]:
    """Pages never inhibit each other: the inhibited one would wake someone again when the first ended."""

    def rule(sources: str, targets: str, *within: str) -> dict[str, Any]:
        source, target = ([f"VllmProbe{name}" for name in names.split()] for names in (sources, targets))
        return _inhibit(scope, [one_of("alertname", source)], [one_of("alertname", target)], *within)

    burning, signs = _named("ErrorBudgetBurning"), "InterTokenOutlier Queueing KvCachePressure"
    return [
        rule("BudgetBreached", f"WorkerBudgetBreached {signs} BudgetHeadroomLow RealTrafficSlow"),
        rule("GoodputLow", "WorkerGoodputLow"),
        rule("WorkerFailing", f"WorkerBudgetBreached {signs} WorkerGoodputLow NativeScrapeFailing", "worker"),
        rule("BudgetBreached GoodputLow", "ErrorBudgetBurning", "probe"),
        rule("WorkerFailing PoolBelowMinWorkers", "ErrorBudgetBurning"),
        # Errors burn every budget of their probe.
        _inhibit(scope, [burning, 'budget="valid_answers"'], [burning, 'budget!="valid_answers"'], "probe"),
        # One slow worker is one warning: the missed budget names the cause, of which the others are signs.
        rule("WorkerBudgetBreached", signs, "worker"),
        *_one_probe_for_a_worker(scope),
        rule("KvCachePressure Queueing", "InterTokenOutlier", "worker"),
        rule("KvCachePressure", "Queueing PrefixCacheInert", "worker"),
        rule("PoolBelowMinWorkers WorkerFailing", "WorkersUnready"),
        rule("ExporterDiscardingMost ExporterNotProbing", "SamplesDiscarded"),
    ]


def _inhibit(scope: Scope, source: list[str], target: list[str], *within: str) -> dict[str, Any]:
    return {"source_matchers": source, "target_matchers": target, "equal": [*scope.site, "pool", *within]}


def _one_probe_for_a_worker(scope: Scope) -> Iterator[dict[str, Any]]:
    """A slow worker's rarer probes find it out minutes later, and would each notify again."""
    probes = [probe for pool in scope.config.pools for probe in pool.probes]
    names = list(dict.fromkeys(one.name for one in sorted(probes, key=lambda one: one.spec.interval)))
    breached = _named("WorkerBudgetBreached")
    for index, name in enumerate(names[:-1]):
        later = [f'probe!="{sooner}"' for sooner in names[: index + 1]]
        yield _inhibit(scope, [breached, equals("probe", name)], [breached, *later], "worker")
