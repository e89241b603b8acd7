# Written by `vllm-probe generate`. Change the config and run it again, rather than editing this.
# Add the labels that your Prometheus's ruleSelector asks for.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: vllm-probe
  labels:
    app.kubernetes.io/name: vllm-probe
  annotations:
    vllm-probe/made-for: '{"pools": [], "selector": {}, "window_ms": 60000}'
spec:
  groups:
  - name: vllm-probe-figures
    interval: 1m
    rules:
    - record: worker_probe:vllm_probe_first_content_seconds:p95_rate5m
      expr: histogram_quantile(0.95, sum by (pool, worker, probe, le) (rate(vllm_probe_first_content_seconds_bucket[5m]))) >= 0
    - record: worker_probe:vllm_probe_goodput:ratio_rate5m
      expr: sum by (pool, worker, probe) (rate(vllm_probe_requests_total{outcome="good"}[5m])) / (sum by (pool, worker, probe) (rate(vllm_probe_requests_total[5m])) > 0)
    - record: worker_probe:vllm_probe_goodput:rate5m
      expr: sum by (pool, worker, probe) (rate(vllm_probe_requests_total{outcome="good"}[5m]))
    - record: worker_probe_budget:vllm_probe_budget_misses_per_check:ratio_rate5m
      expr: sum by (pool, worker, probe, budget) (rate(vllm_probe_budget_misses_total[5m])) / (sum by (pool, worker, probe, budget) (rate(vllm_probe_budget_checks_total[5m])) > 0)
    - record: worker_probe:vllm_probe_first_audio_seconds:p95_rate5m
      expr: histogram_quantile(0.95, sum by (pool, worker, probe, le) (rate(vllm_probe_first_audio_seconds_bucket[5m]))) >= 0
    - record: worker_probe:vllm_probe_real_time_factor:mean5m
      expr: sum by (pool, worker, probe) (rate(vllm_probe_real_time_factor_sum[5m])) / (sum by (pool, worker, probe) (rate(vllm_probe_real_time_factor_count[5m])) > 0)
    - record: worker_probe:vllm_probe_underrun_seconds:mean5m
      expr: sum by (pool, worker, probe) (rate(vllm_probe_underrun_seconds_sum[5m])) / (sum by (pool, worker, probe) (rate(vllm_probe_underrun_seconds_count[5m])) > 0)
    - record: pool_probe:vllm_probe_first_content_seconds:p95_rate5m
      expr: histogram_quantile(0.95, sum by (pool, probe, le) (rate(vllm_probe_first_content_seconds_bucket[5m]))) >= 0 or histogram_quantile(0.95, sum by (pool, probe, le) (rate(vllm_probe_pool_first_content_seconds_bucket[5m]))) >= 0
    - record: pool_probe:vllm_probe_goodput:ratio_rate5m
      expr: sum by (pool, probe) (rate(vllm_probe_requests_total{outcome="good"}[5m])) / (sum by (pool, probe) (rate(vllm_probe_requests_total[5m])) > 0)
    - record: pool_probe:vllm_probe_goodput:rate5m
      expr: sum by (pool, probe) (rate(vllm_probe_requests_total{outcome="good"}[5m]))
    - record: pool_probe_budget:vllm_probe_budget_misses_per_check:ratio_rate5m
      expr: sum by (pool, probe, budget) (rate(vllm_probe_budget_misses_total[5m])) / (sum by (pool, probe, budget) (rate(vllm_probe_budget_checks_total[5m])) > 0)
    - record: pool_probe:vllm_probe_first_audio_seconds:p95_rate5m
      expr: histogram_quantile(0.95, sum by (pool, probe, le) (rate(vllm_probe_first_audio_seconds_bucket[5m]))) >= 0 or histogram_quantile(0.95, sum by (pool, probe, le) (rate(vllm_probe_pool_first_audio_seconds_bucket[5m]))) >= 0
    - record: pool_probe:vllm_probe_real_time_factor:mean5m
      expr: sum by (pool, probe) (rate(vllm_probe_real_time_factor_sum[5m])) / (sum by (pool, probe) (rate(vllm_probe_real_time_factor_count[5m])) > 0)
    - record: pool_probe:vllm_probe_underrun_seconds:mean5m
      expr: sum by (pool, probe) (rate(vllm_probe_underrun_seconds_sum[5m])) / (sum by (pool, probe) (rate(vllm_probe_underrun_seconds_count[5m])) > 0)
  - name: vllm-probe-figures-engines
    interval: 1m
    rules:
    - record: worker:vllm_probe_native_end_to_end_seconds:p95_rate5m
      expr: histogram_quantile(0.95, sum by (pool, worker, le) (rate(vllm_probe_native_end_to_end_seconds_bucket[5m]))) >= 0
    - record: worker:vllm_probe_native_end_to_end_seconds:mean5m
      expr: sum by (pool, worker) (rate(vllm_probe_native_end_to_end_seconds_sum[5m])) / (sum by (pool, worker) (rate(vllm_probe_native_end_to_end_seconds_count[5m])) > 0)
    - record: worker:vllm_probe_native_first_token_seconds:p95_rate5m
      expr: histogram_quantile(0.95, sum by (pool, worker, le) (rate(vllm_probe_native_first_token_seconds_bucket[5m]))) >= 0
    - record: worker:vllm_probe_native_first_token_seconds:mean5m
      expr: sum by (pool, worker) (rate(vllm_probe_native_first_token_seconds_sum[5m])) / (sum by (pool, worker) (rate(vllm_probe_native_first_token_seconds_count[5m])) > 0)
    - record: worker:vllm_probe_native_inter_token_seconds:mean5m
      expr: sum by (pool, worker) (rate(vllm_probe_native_inter_token_seconds_sum[5m])) / (sum by (pool, worker) (rate(vllm_probe_native_inter_token_seconds_count[5m])) > 0)
    - record: worker:vllm_probe_native_prompt_length_tokens:p95_rate5m
      expr: histogram_quantile(0.95, sum by (pool, worker, le) (rate(vllm_probe_native_prompt_length_tokens_bucket[5m]))) >= 0
    - record: worker:vllm_probe_native_prompt_length_tokens:mean5m
      expr: sum by (pool, worker) (rate(vllm_probe_native_prompt_length_tokens_sum[5m])) / (sum by (pool, worker) (rate(vllm_probe_native_prompt_length_tokens_count[5m])) > 0)
    - record: worker:vllm_probe_native_output_length_tokens:p95_rate5m
      expr: histogram_quantile(0.95, sum by (pool, worker, le) (rate(vllm_probe_native_output_length_tokens_bucket[5m]))) >= 0
    - record: worker:vllm_probe_native_output_length_tokens:mean5m
      expr: sum by (pool, worker) (rate(vllm_probe_native_output_length_tokens_sum[5m])) / (sum by (pool, worker) (rate(vllm_probe_native_output_length_tokens_count[5m])) > 0)
    - record: worker:vllm_probe_native_requests_successful:rate5m
      expr: sum by (pool, worker) (rate(vllm_probe_native_requests_finished_total{reason=~"stop|length"}[5m]))
    - record: worker:vllm_probe_native_prompt_tokens:rate5m
      expr: sum by (pool, worker) (rate(vllm_probe_native_prompt_tokens_total[5m]))
    - record: worker:vllm_probe_native_generation_tokens:rate5m
      expr: sum by (pool, worker) (rate(vllm_probe_native_generation_tokens_total[5m]))
    - record: worker:vllm_probe_native_requests_running:sum
      expr: sum by (pool, worker) (max by (pool, worker, engine) (vllm_probe_native_requests_running))
    - record: worker:vllm_probe_native_requests_waiting:sum
      expr: sum by (pool, worker) (max by (pool, worker, engine) (vllm_probe_native_requests_waiting))
    - record: worker:vllm_probe_native_kv_cache_usage_ratio:avg5m
      expr: sum by (pool, worker) (sum_over_time(vllm_probe_native_kv_cache_usage_ratio[5m])) / sum by (pool, worker) (count_over_time(vllm_probe_native_kv_cache_usage_ratio[5m]))
    - record: worker:vllm_probe_native_kv_cache_usage_ratio:max5m
      expr: max by (pool, worker) (max_over_time(vllm_probe_native_kv_cache_usage_ratio[5m]))
    - record: worker:vllm_probe_native_preemptions:rate5m
      expr: sum by (pool, worker) (rate(vllm_probe_native_preemptions_total[5m]))
    - record: worker:vllm_probe_native_prefix_cache_hits_per_query:ratio_rate5m
      expr: sum by (pool, worker) (rate(vllm_probe_native_prefix_cache_hits_total[5m])) / (sum by (pool, worker) (rate(vllm_probe_native_prefix_cache_queries_total[5m])) > 0) or avg by (pool, worker) (vllm_probe_native_prefix_cache_hit_ratio)
  - name: vllm-probe-figures-pools
    interval: 1m
    rules:
    - record: pool:vllm_probe_native_end_to_end_seconds:p95_rate5m
      expr: histogram_quantile(0.95, sum by (pool, le) (rate(vllm_probe_native_end_to_end_seconds_bucket[5m]))) >= 0 or histogram_quantile(0.95, sum by (pool, le) (rate(vllm_probe_pool_native_end_to_end_seconds_bucket[5m]))) >= 0
    - record: pool:vllm_probe_native_inter_token_seconds:p95_rate5m
      expr: histogram_quantile(0.95, sum by (pool, le) (rate(vllm_probe_native_inter_token_seconds_bucket[5m]))) >= 0 or histogram_quantile(0.95, sum by (pool, le) (rate(vllm_probe_pool_native_inter_token_seconds_bucket[5m]))) >= 0
    - record: pool:vllm_probe_native_requests_successful:rate5m
      expr: sum by (pool) (rate(vllm_probe_native_requests_finished_total{reason=~"stop|length"}[5m]))
    - record: pool:vllm_probe_native_kv_cache_usage_ratio:avg5m
      expr: sum by (pool) (sum_over_time(vllm_probe_native_kv_cache_usage_ratio[5m])) / sum by (pool) (count_over_time(vllm_probe_native_kv_cache_usage_ratio[5m]))
    - record: worker:vllm_probe_native_inter_token_seconds:p95_rate5m
      expr: histogram_quantile(0.95, sum by (pool, worker, le) (rate(vllm_probe_native_inter_token_seconds_bucket[5m]))) >= 0
    - record: worker_probe:vllm_probe_inter_token_seconds:p95_rate5m
      expr: histogram_quantile(0.95, sum by (pool, worker, probe, basis, le) (rate(vllm_probe_inter_token_seconds_bucket[5m]))) >= 0
    - record: pool:vllm_probe_native_inter_token_seconds:max_p95_rate5m
      expr: max by (pool) (worker:vllm_probe_native_inter_token_seconds:p95_rate5m)
    - record: pool:vllm_probe_native_inter_token_seconds:min_p95_rate5m
      expr: min by (pool) (worker:vllm_probe_native_inter_token_seconds:p95_rate5m)
    - record: pool:vllm_probe_native_inter_token_seconds:spread_p95_rate5m
      expr: max by (pool) (worker:vllm_probe_native_inter_token_seconds:p95_rate5m) - min by (pool) (worker:vllm_probe_native_inter_token_seconds:p95_rate5m)
    - record: pool_probe:vllm_probe_inter_token_seconds:max_p95_rate5m
      expr: max by (pool, probe, basis) (worker_probe:vllm_probe_inter_token_seconds:p95_rate5m)
    - record: pool_probe:vllm_probe_inter_token_seconds:min_p95_rate5m
      expr: min by (pool, probe, basis) (worker_probe:vllm_probe_inter_token_seconds:p95_rate5m)
    - record: pool_probe:vllm_probe_inter_token_seconds:spread_p95_rate5m
      expr: max by (pool, probe, basis) (worker_probe:vllm_probe_inter_token_seconds:p95_rate5m) - min by (pool, probe, basis) (worker_probe:vllm_probe_inter_token_seconds:p95_rate5m)
  - name: vllm-probe-paging
    interval: 15s
    rules:
    - alert: VllmProbeBudgetBreached
      expr: |-
        sum by (pool, probe, budget) (last_over_time(vllm_probe_pool_window_misses{budget!~"valid_answers|real_time_factor"}[7m]))
        / sum by (pool, probe, budget) (last_over_time(vllm_probe_pool_window_checks[7m]))
        and on (pool, probe, budget) last_over_time(vllm_probe_budget_breached[15m]) == 1
        and max_over_time(sum without (shard) (max by (pool, probe, budget, shard) (vllm_probe_budget_excess_workers)
        or max by (pool, probe, budget, shard) (last_over_time(vllm_probe_budget_excess_workers[15m])))[1m:15s]) > 0
      labels:
        severity: critical
      annotations:
        summary: A pool is missing a latency budget.
        description: '{{with $labels}}{{$q:=printf `topk(%%d,vllm_probe_%%s{pool=%q,probe=%q,budget=%q})` .pool .probe .budget}}Pool {{.pool}}: {{humanizePercentage $value}} of {{.probe}} probes missed {{.budget}}{{range printf $q 1 "budget_seconds"|query}} of {{humanize .Value}}s{{end}}{{range printf $q 1 "pool_p95_seconds"|query}}, p95 up to {{humanize .Value}}s{{end}}{{range printf $q 1 "pool_likely_cause"|query}}. Likely cause: {{.Labels.cause}}. Worst:{{end}}{{range printf $q 3 "pool_worst_worker_miss_ratio"|query}} {{.Labels.worker}}{{end}}.{{end}}'
        cause: '{{range query (printf `topk(1, sum by (cause) (vllm_probe_pool_likely_cause{%[1]s, cause!="unknown"} or on () last_over_time(vllm_probe_pool_likely_cause{%[1]s, cause!="unknown"}[15m]) unless on () vllm_probe_budget_breached{%[1]s}))` (printf `pool=%q,probe=%q,budget=%q` $labels.pool $labels.probe $labels.budget))}}{{.Labels.cause}}{{else}}unknown{{end}}'
        worker: '{{range query (printf `topk(1, sum by (worker) (vllm_probe_pool_worst_worker_miss_ratio{%[1]s} or on () last_over_time(vllm_probe_pool_worst_worker_miss_ratio{%[1]s}[15m]) unless on () vllm_probe_budget_breached{%[1]s}))` (printf `pool=%q,probe=%q,budget=%q` $labels.pool $labels.probe $labels.budget))}}{{.Labels.worker}}{{end}}'
        runbook_url: Set monitoring.runbook_url to get a link. In vllm-probe's source, see docs/runbook.md#vllmprobebudgetbreached
    - alert: VllmProbeBudgetBreached
      expr: |-
        sum by (pool, probe, budget) (last_over_time(vllm_probe_pool_window_misses{budget="real_time_factor"}[7m]))
        / sum by (pool, probe, budget) (last_over_time(vllm_probe_pool_window_checks[7m]))
        and on (pool, probe, budget) last_over_time(vllm_probe_budget_breached[15m]) == 1
        and max_over_time(sum without (shard) (max by (pool, probe, budget, shard) (vllm_probe_budget_excess_workers)
        or max by (pool, probe, budget, shard) (last_over_time(vllm_probe_budget_excess_workers[15m])))[1m:15s]) > 0
      labels:
        severity: critical
        budget: real_time_factor
      annotations:
        summary: A pool is missing a latency budget.
        description: '{{with $labels}}{{$q:=printf `topk(%%d,vllm_probe_%%s{pool=%q,probe=%q,budget=%q})` .pool .probe .budget}}Pool {{.pool}}: {{humanizePercentage $value}} of {{.probe}} probes missed {{.budget}}{{range printf $q 1 "budget_ratio"|query}} of {{.Value}}{{end}}{{range printf $q 1 "pool_p95_ratio"|query}}, p95 up to {{printf "%.3g" .Value}}{{end}}{{range printf $q 1 "pool_likely_cause"|query}}. Likely cause: {{.Labels.cause}}. Worst:{{end}}{{range printf $q 3 "pool_worst_worker_miss_ratio"|query}} {{.Labels.worker}}{{end}}.{{end}}'
        cause: '{{range query (printf `topk(1, sum by (cause) (vllm_probe_pool_likely_cause{%[1]s, cause!="unknown"} or on () last_over_time(vllm_probe_pool_likely_cause{%[1]s, cause!="unknown"}[15m]) unless on () vllm_probe_budget_breached{%[1]s}))` (printf `pool=%q,probe=%q,budget=%q` $labels.pool $labels.probe $labels.budget))}}{{.Labels.cause}}{{else}}unknown{{end}}'
        worker: '{{range query (printf `topk(1, sum by (worker) (vllm_probe_pool_worst_worker_miss_ratio{%[1]s} or on () last_over_time(vllm_probe_pool_worst_worker_miss_ratio{%[1]s}[15m]) unless on () vllm_probe_budget_breached{%[1]s}))` (printf `pool=%q,probe=%q,budget=%q` $labels.pool $labels.probe $labels.budget))}}{{.Labels.worker}}{{end}}'
        runbook_url: Set monitoring.runbook_url to get a link. In vllm-probe's source, see docs/runbook.md#vllmprobebudgetbreached
    - alert: VllmProbeGoodputLow
      expr: |-
        sum without (budget) (sum by (pool, probe, budget) (last_over_time(vllm_probe_pool_window_misses{budget="valid_answers"}[7m]))
        / sum by (pool, probe, budget) (last_over_time(vllm_probe_pool_window_checks[7m]))
        and on (pool, probe, budget) last_over_time(vllm_probe_budget_breached[15m]) == 1
        and max_over_time(sum without (shard) (max by (pool, probe, budget, shard) (vllm_probe_budget_excess_workers)
        or max by (pool, probe, budget, shard) (last_over_time(vllm_probe_budget_excess_workers[15m])))[1m:15s]) > 0)
      labels:
        severity: critical
      annotations:
        summary: A pool gives too many errors or invalid answers.
        description: '{{with $labels}}{{$q:=printf `topk(%%d,vllm_probe_%%s{pool=%q,probe=%q,budget=~"valid_answers|"})` .pool .probe}}Pool {{.pool}}: {{humanizePercentage $value}} of {{.probe}} probes were errors or invalid{{range printf $q 1 "pool_failure_reason"|query}}. Commonest reason: {{.Labels.reason}}{{end}}{{range printf $q 1 "pool_worst_worker_miss_ratio"|query}}. Worst:{{end}}{{range printf $q 3 "pool_worst_worker_miss_ratio"|query}} {{.Labels.worker}}{{end}}.{{end}}'
        reason: '{{range query (printf `topk(1, sum by (reason) (vllm_probe_pool_failure_reason{%[1]s} or on () last_over_time(vllm_probe_pool_failure_reason{%[1]s}[15m]) unless on () vllm_probe_budget_breached{%[1]s}))` (printf `pool=%q,probe=%q` $labels.pool $labels.probe))}}{{.Labels.reason}}{{end}}'
        worker: '{{range query (printf `topk(1, sum by (worker) (vllm_probe_pool_worst_worker_miss_ratio{%[1]s, budget="valid_answers"} or on () last_over_time(vllm_probe_pool_worst_worker_miss_ratio{%[1]s, budget="valid_answers"}[15m]) unless on () vllm_probe_budget_breached{%[1]s}))` (printf `pool=%q,probe=%q` $labels.pool $labels.probe))}}{{.Labels.worker}}{{end}}'
        runbook_url: Set monitoring.runbook_url to get a link. In vllm-probe's source, see docs/runbook.md#vllmprobegoodputlow
    - alert: VllmProbeWorkerFailing
      expr: |-
        (max by (pool, worker) (vllm_probe_worker_down)
        or min by (pool, worker) (last_over_time(vllm_probe_worker_down[15m]))
        and on (pool, worker) ((
          last_over_time(vllm_probe_worker_state{state="ready"}[2m])
          or last_over_time(vllm_probe_worker_state{state="ready"}[7m])
          unless on (job, instance) vllm_probe_build_info offset 1m
        ) unless on (job, instance) time() - vllm_probe_start_timestamp_seconds > 900)) == 1
      labels:
        severity: critical
      annotations:
        summary: A worker fails every probe.
        description: '{{$labels.worker}} in pool {{$labels.pool}} gives no valid answer to any probe.{{with $labels}}{{$q:=printf `topk(%%d,vllm_probe_%%s{pool=%q,worker=~"%s|"})` .pool (reReplaceAll `\W` "." .worker)}}{{range printf $q 1 "worker_failure_reason"|query}} Reason: {{.Labels.reason}}.{{end}}{{range printf $q 1 "worker_likely_cause"|query}} Likely cause: {{.Labels.cause}}.{{end}}{{end}}'
        cause: '{{range query (printf `topk(1, sum by (cause) (vllm_probe_worker_likely_cause{%[1]s, cause!="unknown"} or on () last_over_time(vllm_probe_worker_likely_cause{%[1]s, cause!="unknown"}[15m]) unless on () vllm_probe_worker_down{%[1]s}))` (printf `pool=%q,worker=%q` $labels.pool $labels.worker))}}{{.Labels.cause}}{{else}}unknown{{end}}'
        reason: '{{range query (printf `topk(1, sum by (reason) (vllm_probe_worker_failure_reason{%[1]s} or on () last_over_time(vllm_probe_worker_failure_reason{%[1]s}[15m]) unless on () vllm_probe_worker_down{%[1]s}))` (printf `pool=%q,worker=%q` $labels.pool $labels.worker))}}{{.Labels.reason}}{{end}}'
        runbook_url: Set monitoring.runbook_url to get a link. In vllm-probe's source, see docs/runbook.md#vllmprobeworkerfailing
    - alert: VllmProbePoolBelowMinWorkers
      expr: |-
        last_over_time((
          sum without (shard) (max by (pool, shard) (vllm_probe_pool_serving_workers or -vllm_probe_min_workers))
          unless on () (vllm_probe_shard_info unless on (job, shards) count_values without () ("shards",
          count without (shard) (group by (job, shards, shard) (vllm_probe_shard_info))))
        )[3m:15s]) < 0
        and (last_over_time(max by (pool) (vllm_probe_pool_in_grace)[15m:15s]) == 0
        or max by (pool) (last_over_time(vllm_probe_pool_serving_workers[3m])) == 0)
      for: 2m
      labels:
        severity: critical
      annotations:
        summary: A pool has too few ready workers.
        description: Pool {{$labels.pool}} has {{range query (printf `count(max by (worker) (vllm_probe_worker_state{%[1]s, state="ready"}) == 1) or vector(0)` (printf `pool=%q` $labels.pool))}}{{.Value}}{{end}} ready workers{{range query (printf `max(vllm_probe_min_workers{%[1]s})` (printf `pool=%q` $labels.pool))}} and needs {{.Value}}{{end}}.
        runbook_url: Set monitoring.runbook_url to get a link. In vllm-probe's source, see docs/runbook.md#vllmprobepoolbelowminworkers
  - name: vllm-probe-workers
    interval: 1m
    rules:
    - alert: VllmProbeWorkerBudgetBreached
      expr: |-
        (max by (pool, worker, probe, budget) (vllm_probe_worker_budget_breached{budget!="valid_answers"})
        or min by (pool, worker, probe, budget) (last_over_time(vllm_probe_worker_budget_breached{budget!="valid_answers"}[15m]))) == 1
        and on (pool, worker) last_over_time(vllm_probe_worker_state{state="ready"}[4m]) == 1
      for: 1m
      labels:
        severity: warning
      annotations:
        summary: One worker is missing a latency budget.
        description: '{{with $labels}}{{$q:=printf `topk(%%d,vllm_probe_%%s{pool=%q,worker=~"%s|",probe=~"%s|",budget=~"%s|"})` .pool (reReplaceAll `\W` "." .worker) (reReplaceAll `\W` "." .probe) (reReplaceAll `\W` "." .budget)}}On {{.worker}} in pool {{.pool}}, {{range printf $q 1 "worker_miss_ratio"|query}}{{humanizePercentage .Value}} of {{end}}{{.probe}} probes missed {{.budget}}.{{range printf $q 1 "worker_likely_cause"|query}} Likely cause: {{.Labels.cause}}.{{end}}{{end}}'
        cause: '{{range query (printf `topk(1, sum by (cause) (vllm_probe_worker_likely_cause{%[1]s, cause!="unknown"} or on () last_over_time(vllm_probe_worker_likely_cause{%[1]s, cause!="unknown"}[15m]) unless on () vllm_probe_worker_down{%[1]s}))` (printf `pool=%q,worker=%q` $labels.pool $labels.worker))}}{{.Labels.cause}}{{else}}unknown{{end}}'
        runbook_url: Set monitoring.runbook_url to get a link. In vllm-probe's source, see docs/runbook.md#vllmprobeworkerbudgetbreached
    - alert: VllmProbeWorkerGoodputLow
      expr: |-
        (max by (pool, worker, probe) (vllm_probe_worker_budget_breached{budget="valid_answers"})
        or min by (pool, worker, probe) (last_over_time(vllm_probe_worker_budget_breached{budget="valid_answers"}[15m]))) == 1
        and on (pool, worker) last_over_time(vllm_probe_worker_state{state="ready"}[4m]) == 1
      for: 1m
      labels:
        severity: warning
      annotations:
        summary: One worker gives too many errors or invalid answers.
        description: '{{with $labels}}{{$q:=printf `topk(%%d,vllm_probe_%%s{pool=%q,worker=~"%s|",probe=~"%s|",budget=~"valid_answers|"})` .pool (reReplaceAll `\W` "." .worker) (reReplaceAll `\W` "." .probe)}}On {{.worker}} in pool {{.pool}}, {{range printf $q 1 "worker_miss_ratio"|query}}{{humanizePercentage .Value}} of {{end}}{{.probe}} probes were errors or invalid.{{range printf $q 1 "worker_failure_reason"|query}} Reason: {{.Labels.reason}}.{{end}}{{end}}'
        runbook_url: Set monitoring.runbook_url to get a link. In vllm-probe's source, see docs/runbook.md#vllmprobeworkergoodputlow
    - alert: VllmProbeBudgetHeadroomLow
      expr: |-
        sum by (pool, probe, budget) (increase(vllm_probe_budget_near_misses_total[30m])
        + increase(vllm_probe_budget_misses_total[30m]))
        / sum by (pool, probe, budget) (increase(vllm_probe_budget_checks_total[30m]))
        > max by (pool, probe, budget) (last_over_time(vllm_probe_pool_allowed_miss_ratio[7m]))
        and on (pool, probe, budget) last_over_time(vllm_probe_budget_headroom_low[7m]) == 1
      for: 5m
      labels:
        severity: warning
      annotations:
        summary: A budget is met, with under 10% to spare.
        description: '{{with $labels}}{{$q:=printf `topk(%%d,vllm_probe_%%s{pool=%q,probe=%q,budget=%q})` .pool .probe .budget}}In pool {{.pool}}, {{printf "%.2g" $value|humanizePercentage}} of {{.probe}} probes came within 10% of the {{.budget}} budget{{range printf $q 1 "budget_seconds"|query}} of {{humanize .Value}}s{{end}}{{range printf $q 1 "budget_ratio"|query}} of {{.Value}}{{end}}, or missed it.{{end}}'
        runbook_url: Set monitoring.runbook_url to get a link. In vllm-probe's source, see docs/runbook.md#vllmprobebudgetheadroomlow
    - alert: VllmProbeBudgetNotMeasured
      expr: min by (pool, probe, budget) (last_over_time(vllm_probe_budget_unmeasured[7m])) == 1
      for: 10m
      labels:
        severity: warning
      annotations:
        summary: A budget cannot be measured.
        description: In pool {{$labels.pool}}, the answers to {{$labels.probe}} probes give no value for {{$labels.budget}}, so a breach of that budget would page nobody.
        runbook_url: Set monitoring.runbook_url to get a link. In vllm-probe's source, see docs/runbook.md#vllmprobebudgetnotmeasured
    - alert: VllmProbeWorkersUnready
      expr: |-
        last_over_time(sum by (pool) (vllm_probe_workers_staying_unready)[15m:15s]) > 0
        and on (pool) last_over_time(vllm_probe_min_workers[7m])
      for: 10m
      labels:
        severity: warning
      annotations:
        summary: Workers stay unready.
        description: 'Unready workers in pool {{$labels.pool}}: {{$value}}.{{range query (printf `topk(5, max by (worker) (vllm_probe_worker_state{%[1]s, state="unready"}) == 1)` (printf `pool=%q` $labels.pool))}} {{.Labels.worker}} is unready.{{end}}'
        runbook_url: Set monitoring.runbook_url to get a link. In vllm-probe's source, see docs/runbook.md#vllmprobeworkersunready
    - alert: VllmProbeInterTokenOutlier
      expr: |-
        max by (pool, probe, worker) (vllm_probe_peer_outlier_ratio
        or on (pool, worker) last_over_time(vllm_probe_peer_outlier_ratio[4m]))
        and on (pool, worker) last_over_time(vllm_probe_peer_outlier[4m]) == 1
        and on (pool, worker) (last_over_time(vllm_probe_peer_outlier_ratio{why="slow_worker"}[4m])
        or last_over_time(vllm_probe_peer_outlier_ratio[4m] offset 4m))
      for: 1m
      labels:
        severity: warning
      annotations:
        summary: One worker streams more slowly than its peers, or than it used to.
        description: '{{with $labels}}{{$q:=printf `topk(%%d,vllm_probe_%%s{pool=%q,worker=%q})` .pool .worker}}On {{.worker}} in pool {{.pool}}, the time between tokens is {{printf "%.2f" $value}} times {{range printf $q 1 "peer_outlier_ratio"|query}}{{if eq .Labels.against "past"}}what it was{{else}}that of its peers{{end}}{{else}}the usual{{end}}, for the {{.probe}} probe.{{range printf $q 3 "peer_outlier_work_ratio"|query}} Its {{.Labels.phase}} work is {{.Value}} times as much.{{end}}{{end}}'
        why: '{{range query (printf `topk(1,vllm_probe_peer_outlier_ratio{%[1]s} or on () last_over_time(vllm_probe_peer_outlier_ratio{%[1]s}[5m]))` (printf `pool=%q,worker=%q` $labels.pool $labels.worker))}}{{.Labels.why}}{{end}}'
        action: '{{range query (printf `topk(1,vllm_probe_peer_outlier_ratio{%[1]s} or on () last_over_time(vllm_probe_peer_outlier_ratio{%[1]s}[5m]))` (printf `pool=%q,worker=%q` $labels.pool $labels.worker))}}{{$v:=print .Labels.why .Labels.against}}{{if eq $v "slow_workerpast"}}Check its GPU; drain it only if others are well.{{else if eq $v "slow_workerpeers"}}Drain this pod.{{else if eq $v "busypeers"}}Rebalance the traffic; do not drain it.{{else if eq $v "unclearpeers"}}Compare its load and settings with its peers''.{{end}}{{end}}'
        runbook_url: Set monitoring.runbook_url to get a link. In vllm-probe's source, see docs/runbook.md#vllmprobeintertokenoutlier
    - alert: VllmProbeInterTokenOutlier
      expr: |-
        max by (pool, probe, worker) (vllm_probe_peer_inter_token_seconds / on (pool, probe, basis) group_left
        max by (pool, probe, basis) (vllm_probe_peer_inter_token_seconds <= on (pool, probe, basis) group_left quantile by (pool, probe, basis) (0.5, vllm_probe_peer_inter_token_seconds))
        > on (job, instance, pool) group_left vllm_probe_peer_outlier_factor
        > vllm_probe_peer_inter_token_seconds / (vllm_probe_peer_inter_token_seconds - 0.002 > 0)
        unless ignoring (probe, basis) vllm_probe_peer_ratio)
      for: 5m
      labels:
        severity: warning
        worker: '{{$labels.worker}}'
      annotations:
        summary: One worker streams more slowly than its peers.
        description: On {{$labels.worker}} in pool {{$labels.pool}}, the time between tokens is {{printf "%.2f" $value}} times that of its peers, for the {{$labels.probe}} probe.
        why: unclear
        action: Compare its load and settings with its peers'.
        runbook_url: Set monitoring.runbook_url to get a link. In vllm-probe's source, see docs/runbook.md#vllmprobeintertokenoutlier
    - alert: VllmProbeQueueing
      expr: max by (pool, worker) (last_over_time(vllm_probe_worker_pressure{pressure="queue"}[4m])) == 1
      for: 5m
      labels:
        severity: warning
      annotations:
        summary: Requests keep waiting in a worker's queue.
        description: On {{$labels.worker}} in pool {{$labels.pool}}, requests keep waiting in the engine's queue.{{range query (printf `max(quantile_over_time(0.5, vllm_probe_native_requests_waiting{%[1]s}[3m]))` (printf `pool=%q,worker=%q` $labels.pool $labels.worker))}} It usually holds {{.Value}}.{{end}}
        action: '{{range query (printf `max(vllm_probe_peer_outlier{%[1]s, why="slow_worker"}) == 1` (printf `pool=%q,worker=%q` $labels.pool $labels.worker))}}It is a slow_worker, so look at its GPU before adding room.{{end}}'
        runbook_url: Set monitoring.runbook_url to get a link. In vllm-probe's source, see docs/runbook.md#vllmprobequeueing
    - alert: VllmProbeKvCachePressure
      expr: max by (pool, worker) (last_over_time(vllm_probe_worker_pressure{pressure="kv_cache"}[4m])) == 1
      for: 5m
      labels:
        severity: warning
      annotations:
        summary: A worker's KV cache is full, and it preempts requests.
        description: On {{$labels.worker}} in pool {{$labels.pool}}, the KV cache is too small for the load.{{range query (printf `max(max_over_time(vllm_probe_native_kv_cache_usage_ratio{%[1]s}[2m]))` (printf `pool=%q,worker=%q` $labels.pool $labels.worker))}} Its usage reaches {{humanizePercentage .Value}}.{{end}}
        action: '{{range query (printf `max(vllm_probe_peer_outlier{%[1]s, why="slow_worker"}) == 1` (printf `pool=%q,worker=%q` $labels.pool $labels.worker))}}It is a slow_worker, so look at its GPU before adding room.{{end}}'
        runbook_url: Set monitoring.runbook_url to get a link. In vllm-probe's source, see docs/runbook.md#vllmprobekvcachepressure
    - alert: VllmProbeRealTrafficSlow
      expr: |-
        (sum by (pool, threshold) (increase(vllm_probe_real_traffic_slow_samples_total[5m])) >= 10)
        / sum by (pool, threshold) (increase(vllm_probe_real_traffic_samples_total[5m])) > 0.05
        unless on (pool)
        sum without (shard) (max by (pool, probe, budget, shard) (vllm_probe_budget_excess_workers)) > 0
        unless on (pool) vllm_probe_worker_down == 1
      for: 10m
      labels:
        severity: warning
      annotations:
        summary: Real traffic is slow although the probes pass.
        description: In pool {{$labels.pool}}, {{humanizePercentage $value}} of vLLM's own samples are over the threshold ({{$labels.threshold}}), while the probes raise no page.
        runbook_url: Set monitoring.runbook_url to get a link. In vllm-probe's source, see docs/runbook.md#vllmproberealtrafficslow
    - alert: VllmProbePrefixCacheInert
      expr: |-
        (max by (pool, worker) (vllm_probe_prefix_cache_inert)
        or max by (pool, worker) (last_over_time(vllm_probe_prefix_cache_inert[5m]))) == 1
      for: 15m
      labels:
        severity: warning
      annotations:
        summary: A worker's prefix cache saves no time.
        description: On {{$labels.worker}} in pool {{$labels.pool}}, a prompt that was sent before is served no better than a new one.
        runbook_url: Set monitoring.runbook_url to get a link. In vllm-probe's source, see docs/runbook.md#vllmprobeprefixcacheinert
    - alert: VllmProbeNativeScrapeFailing
      expr: |-
        max by (pool, worker) (vllm_probe_native_up) == 0
        and max by (pool, worker) (vllm_probe_worker_state{state="ready"}) == 1
      for: 10m
      labels:
        severity: warning
      annotations:
        summary: A worker's own metrics cannot be read.
        description: '{{$labels.worker}} in pool {{$labels.pool}} takes probes, but its /metrics gives no engine series, so its pages can name few causes.'
        runbook_url: Set monitoring.runbook_url to get a link. In vllm-probe's source, see docs/runbook.md#vllmprobenativescrapefailing
    - alert: VllmProbeSettingsDiffer
      expr: |-
        count by (pool, setting)
        (max by (pool, setting, value) (vllm_probe_pool_setting{setting!="config_hash"})) > 1
        or on (pool) count by (pool, setting)
        (max by (pool, setting, value) (vllm_probe_pool_setting{setting="config_hash"})) > 1
      for: 30m
      labels:
        severity: warning
      annotations:
        summary: Workers of one pool are set up differently.
        description: The workers of pool {{$labels.pool}} have {{$value}} different values of {{$labels.setting}}.
        runbook_url: Set monitoring.runbook_url to get a link. In vllm-probe's source, see docs/runbook.md#vllmprobesettingsdiffer
  - name: vllm-probe-objective
    interval: 1m
    rules:
    - alert: VllmProbeErrorBudgetBurning
      expr: |-
        sum by (pool, probe, budget) (increase(vllm_probe_pool_missed_seconds_total[6h]))
        / sum by (pool, probe, budget) (increase(vllm_probe_pool_allowed_seconds_total[6h])) > 1.1
        and on (pool, probe)
        sum by (pool, probe) (increase(vllm_probe_pool_requests_total{outcome!="good"}[6h])) >= 20
        unless on (pool, probe) min without (shard)
        (max by (pool, probe, budget, shard) (max_over_time(vllm_probe_budget_excess_workers[6h]))) > 0
      for: 1h
      labels:
        severity: warning
      annotations:
        summary: A pool is using up its error budget.
        description: Over 6h, {{$labels.probe}} probes in pool {{$labels.pool}} missed {{$labels.budget}} {{printf "%.1f" $value}} times as often as the objective allows. Errors and invalid answers count as misses.
        runbook_url: Set monitoring.runbook_url to get a link. In vllm-probe's source, see docs/runbook.md#vllmprobeerrorbudgetburning
  - name: vllm-probe-maintenance
    interval: 1m
    rules:
    - alert: VllmProbeWorkerPausedTooLong
      expr: max by (pool, worker) (max_over_time(vllm_probe_worker_state{state="paused"}[7m])) == 1
      for: 6h
      labels:
        severity: warning
      annotations:
        summary: A worker is still paused.
        description: '{{$labels.worker}} in pool {{$labels.pool}} has not been probed for 6h, as it is paused.'
        runbook_url: Set monitoring.runbook_url to get a link. In vllm-probe's source, see docs/runbook.md#vllmprobeworkerpausedtoolong
  - name: vllm-probe-adapters
    interval: 1m
    rules:
    - alert: VllmProbeAdapterFailing
      expr: count by (pool) (vllm_probe_adapter_failing)
      for: 2m
      labels:
        severity: warning
      annotations:
        summary: A LoRA adapter fails its probes.
        description: In pool {{$labels.pool}}, these adapters give no valid answer:{{range query (printf `topk(5, vllm_probe_adapter_failing{%[1]s})` (printf `pool=%q` $labels.pool))}} {{.Labels.adapter}} on {{.Labels.worker}}.{{end}}
        runbook_url: Set monitoring.runbook_url to get a link. In vllm-probe's source, see docs/runbook.md#vllmprobeadapterfailing
  - name: vllm-probe-drift
    interval: 1m
    rules:
    - alert: VllmProbeWorkerDrifted
      expr: |-
        (max by (pool, worker) (vllm_probe_drifted)
        or max by (pool, worker) (last_over_time(vllm_probe_drifted[5m]))) == 1
      for: 1m
      labels:
        severity: warning
      annotations:
        summary: A worker computes the wrong token probabilities.
        description: '{{with $labels}}{{$q:=printf `topk(%%d,vllm_probe_%%s{pool=%q,worker=%q})` .pool .worker}}{{.worker}} in pool {{.pool}} answers, but with the wrong token probabilities.{{range printf $q 1 "drift_sign"|query}} Sign: {{.Labels.sign}}.{{end}}{{range printf $q 1 "drift_distance"|query}} Distance {{printf "%.3f" .Value}}{{end}}{{range printf $q 1 "drift_limit"|query}}, limit {{printf "%.3f" .Value}}.{{end}}{{end}}'
        runbook_url: Set monitoring.runbook_url to get a link. In vllm-probe's source, see docs/runbook.md#vllmprobeworkerdrifted
    - alert: VllmProbeWorkersDisagree
      expr: |-
        (max by (pool) (vllm_probe_drift_split)
        or max by (pool) (last_over_time(vllm_probe_drift_split[5m]))) == 1
      for: 10m
      labels:
        severity: warning
      annotations:
        summary: A pool's workers compute different token probabilities.
        description: The workers of pool {{$labels.pool}} give different token probabilities for the same prompts. None has a majority, so none is blamed.
        runbook_url: Set monitoring.runbook_url to get a link. In vllm-probe's source, see docs/runbook.md#vllmprobeworkersdisagree
  - name: vllm-probe-exporter
    interval: 1m
    rules:
    - alert: VllmProbeExporterAbsent
      expr: |-
        group by () (vllm_probe_build_info)
        unless group by () (vllm_probe_build_info and count_over_time(vllm_probe_build_info[2m]) >= 4)
        or absent(vllm_probe_build_info)
      for: 5m
      labels:
        severity: critical
      annotations:
        summary: The exporter is gone.
        description: Prometheus gets no metrics, or too few scrapes, from vllm-probe{{with $labels.pool}} for pool {{.}}{{end}}, so a breach would page nobody.
        runbook_url: Set monitoring.runbook_url to get a link. In vllm-probe's source, see docs/runbook.md#vllmprobeexporterabsent
    - alert: VllmProbeExporterAbsent
      expr: |-
        group by (pool) (vllm_probe_min_workers or last_over_time(vllm_probe_min_workers[6h]) and on (job, instance) up == 0)
        unless on (pool) (vllm_probe_min_workers and count_over_time(vllm_probe_min_workers[2m]) >= 4)
        and on () (vllm_probe_build_info and count_over_time(vllm_probe_build_info[2m]) >= 4)
      for: 5m
      labels:
        severity: critical
        pool: '{{$labels.pool}}'
      annotations:
        summary: The exporter is gone.
        description: Prometheus gets no metrics, or too few scrapes, from vllm-probe{{with $labels.pool}} for pool {{.}}{{end}}, so a breach would page nobody.
        runbook_url: Set monitoring.runbook_url to get a link. In vllm-probe's source, see docs/runbook.md#vllmprobeexporterabsent
    - alert: VllmProbeExporterOutdated
      expr: max by (job, instance) (vllm_probe_build_info) unless max by (job, instance) (vllm_probe_verdicts_info)
      for: 5m
      labels:
        severity: critical
      annotations:
        summary: The exporter is too old for these rules.
        description: '{{$labels.instance}} publishes no verdicts, so a breach would page nobody. Upgrade it.'
        runbook_url: Set monitoring.runbook_url to get a link. In vllm-probe's source, see docs/runbook.md#vllmprobeexporteroutdated
    - alert: VllmProbeShardMissing
      expr: |-
        group by (job, shards) (vllm_probe_shard_info{shards!="1"})
        and on (job, shards) vllm_probe_shard_info offset 4m
        unless count_values without () ("shards", count without (shard) (group by (job, shards, shard)
        (max_over_time(count_over_time(vllm_probe_shard_info[2m])[3m:15s]) >= 4)))
        unless on (job) (
          vllm_probe_shard_info unless on (job, shards) vllm_probe_shard_info offset 30m
          and on (job) count without (shards)
          (group by (job, shards) (last_over_time(vllm_probe_shard_info[5m]))) > 1
        )
      for: 1m
      labels:
        severity: critical
      annotations:
        summary: A shard of the exporter is missing.
        description: Only {{range query (printf `count(group by (shard) (vllm_probe_shard_info{%[1]s}))` (printf `job=%q,shards=%q` $labels.job $labels.shards))}}{{.Value}}{{end}} of {{$labels.shards}} shards report, so some workers are not probed.
        runbook_url: Set monitoring.runbook_url to get a link. In vllm-probe's source, see docs/runbook.md#vllmprobeshardmissing
    - alert: VllmProbeExporterNotProbing
      expr: sum by (pool) (vllm_probe_workers_unprobed) > 0
      for: 2m
      labels:
        severity: critical
      annotations:
        summary: The exporter is up, but has stopped probing.
        description: No probe finishes on {{$value}} of the workers in pool {{$labels.pool}}, so a breach there would page nobody.
        runbook_url: Set monitoring.runbook_url to get a link. In vllm-probe's source, see docs/runbook.md#vllmprobeexporternotprobing
    - alert: VllmProbeExporterDiscardingMost
      expr: |-
        (sum by (pool) (increase(vllm_probe_pool_runs_ended_total{fate=~"discarded|skipped"}[5m])) >= 3)
        / sum by (pool) (increase(vllm_probe_pool_runs_ended_total{fate=~"counted|discarded|skipped"}[5m])) > 0.5
      for: 3m
      labels:
        severity: critical
      annotations:
        summary: The exporter discards most of its samples.
        description: The exporter discarded or skipped {{humanizePercentage $value}} of its recent probes of pool {{$labels.pool}}, so its figures cannot be trusted.
        runbook_url: Set monitoring.runbook_url to get a link. In vllm-probe's source, see docs/runbook.md#vllmprobeexporterdiscardingmost
    - alert: VllmProbeSamplesDiscarded
      expr: |-
        (sum by (pool) (increase(vllm_probe_pool_runs_ended_total{fate=~"discarded|skipped"}[5m])) >= 3)
        / sum by (pool) (increase(vllm_probe_pool_runs_ended_total{fate=~"counted|discarded|skipped"}[5m])) > 0.02
      for: 10m
      labels:
        severity: warning
      annotations:
        summary: The exporter discards samples.
        description: The exporter discarded or skipped {{humanizePercentage $value}} of its recent probes of pool {{$labels.pool}}.
        runbook_url: Set monitoring.runbook_url to get a link. In vllm-probe's source, see docs/runbook.md#vllmprobesamplesdiscarded
    - alert: VllmProbeExporterOverloaded
      expr: |-
        max by (job, instance) (vllm_probe_judging_backlog_seconds) > 2
        or sum by (job, instance) (increase(vllm_probe_shed_runs_total[2m])) > 0
      for: 5m
      labels:
        severity: warning
      annotations:
        summary: The exporter cannot keep up.
        description: '{{$labels.instance}} judges its results late, and skips probes to catch up.'
        runbook_url: Set monitoring.runbook_url to get a link. In vllm-probe's source, see docs/runbook.md#vllmprobeexporteroverloaded
    - alert: VllmProbeTaskRestarting
      expr: sum by (job, instance) (increase(vllm_probe_task_restarts_total[15m])) > 0
      for: 1m
      labels:
        severity: warning
      annotations:
        summary: A task of the exporter has crashed.
        description: '{{$labels.instance}} has had to start a task again. Its log says which, and why.'
        runbook_url: Set monitoring.runbook_url to get a link. In vllm-probe's source, see docs/runbook.md#vllmprobetaskrestarting
    - alert: VllmProbeSwitchedOff
      expr: max by (pool, probe) (vllm_probe_switched_off) == 1
      for: 5m
      labels:
        severity: warning
      annotations:
        summary: A default probe is switched off.
        description: No worker of pool {{$labels.pool}} accepts the {{$labels.probe}} probe, so it is not sent.
        runbook_url: Set monitoring.runbook_url to get a link. In vllm-probe's source, see docs/runbook.md#vllmprobeswitchedoff
    - alert: VllmProbeScrapedTooSeldom
      expr: |-
        max by (job, instance) (count_over_time(vllm_probe_build_info[5m])) < 9
        and max by (job, instance) (vllm_probe_build_info)
      for: 15m
      labels:
        severity: warning
      annotations:
        summary: The exporter is scraped too seldom for these rules.
        description: Prometheus got {{$value}} scrapes of {{$labels.instance}} in 5m. With under two in every 1m, pages come late and the exporter counts as absent.
        runbook_url: Set monitoring.runbook_url to get a link. In vllm-probe's source, see docs/runbook.md#vllmprobescrapedtooseldom
    - alert: VllmProbeDiscoveryFailing
      expr: min by (pool) (vllm_probe_discovery_up) == 0
      for: 5m
      labels:
        severity: warning
      annotations:
        summary: Workers cannot be discovered.
        description: Discovery fails for pool {{$labels.pool}}. The exporter probes the last workers it knew of.
        runbook_url: Set monitoring.runbook_url to get a link. In vllm-probe's source, see docs/runbook.md#vllmprobediscoveryfailing
    - alert: VllmProbeConfigReloadFailed
      expr: max by (job, instance) (vllm_probe_config_last_reload_successful) == 0
      for: 5m
      labels:
        severity: warning
      annotations:
        summary: The exporter refused its new config.
        description: '{{$labels.instance}} keeps all or part of its old config, and would not start with the new one.'
        runbook_url: Set monitoring.runbook_url to get a link. In vllm-probe's source, see docs/runbook.md#vllmprobeconfigreloadfailed
  - name: vllm-probe-helpers-pools
    interval: 1m
    rules:
    - record: pool_probe_budget:vllm_probe_tally:increase
      expr: |-
        sum by (pool, probe, budget) (increase(vllm_probe_budget_checks_total[1m]))
        or label_replace(sum by (pool, probe) (increase(vllm_probe_requests_total[1m])), "budget", "valid_answers", "", "")
      labels:
        of: checks
    - record: pool_probe_budget:vllm_probe_tally:increase
      expr: |-
        sum by (pool, probe, budget) (increase(vllm_probe_budget_misses_total[1m]))
        or label_replace(sum by (pool, probe) (increase(vllm_probe_requests_total{outcome=~"invalid|error"}[1m])), "budget", "valid_answers", "", "")
      labels:
        of: misses
    - record: pool_probe_budget:vllm_probe_tally:increase
      expr: sum by (pool, probe, budget) (increase(vllm_probe_budget_near_misses_total[1m]))
      labels:
        of: near_misses
    - record: pool_probe_budget:vllm_probe_tally:increase
      expr: |-
        0 * max by (pool, probe, budget) (pool_probe_budget:vllm_probe_tally:increase{of="checks"}) + on (pool, probe) group_left () clamp_min(240 / max by (pool, probe) (vllm_probe_interval_seconds), 2) < max by (pool, probe, budget) (pool_probe_budget:vllm_probe_tally:increase{of="checks"})
        or max by (pool, probe, budget) (pool_probe_budget:vllm_probe_tally:increase{of="checks"})
      labels:
        of: independent_checks
    - record: pool_probe_budget:vllm_probe_tally:sum
      expr: sum_over_time(pool_probe_budget:vllm_probe_tally:increase[59s:1m])
      labels:
        span: '1'
    - record: pool_probe_budget:vllm_probe_tally:sum
      expr: sum_over_time(pool_probe_budget:vllm_probe_tally:increase[1m59s:1m])
      labels:
        span: '2'
    - record: pool_probe_budget:vllm_probe_tally:sum
      expr: sum_over_time(pool_probe_budget:vllm_probe_tally:increase[2m59s:1m])
      labels:
        span: '3'
    - record: pool_probe_budget:vllm_probe_tally:sum
      expr: sum_over_time(pool_probe_budget:vllm_probe_tally:increase[4m59s:1m])
      labels:
        span: '5'
    - record: pool_probe_budget:vllm_probe_tally:sum
      expr: sum_over_time(pool_probe_budget:vllm_probe_tally:increase[5m59s:1m])
      labels:
        span: '6'
    - record: pool_probe_budget:vllm_probe_tally:sum
      expr: sum_over_time(pool_probe_budget:vllm_probe_tally:increase[9m59s:1m])
      labels:
        span: '10'
    - record: pool_probe_budget:vllm_probe_tally:sum
      expr: sum_over_time(pool_probe_budget:vllm_probe_tally:increase[19m59s:1m])
      labels:
        span: '20'
    - record: pool_probe_budget:vllm_probe_tally:sum
      expr: sum_over_time(pool_probe_budget:vllm_probe_tally:increase[59m59s:1m])
      labels:
        span: '60'
    - record: pool_probe_budget:vllm_probe_allowed_miss_share:min
      expr: min by (pool, probe, budget) (vllm_probe_pool_allowed_miss_ratio)
    - record: pool_probe_budget:vllm_probe_miss_share:ratio
      expr: sum without (of) (pool_probe_budget:vllm_probe_tally:sum{of="misses"}) / (sum without (of) (pool_probe_budget:vllm_probe_tally:sum{of="checks"}) > 0)
    - record: pool_probe_budget:vllm_probe_breach_evidence:log_likelihood_ratio
      expr: |-
        max by (pool, probe, budget, span) (pool_probe_budget:vllm_probe_tally:sum{of="independent_checks"}) * (clamp(max by (pool, probe, budget, span) (pool_probe_budget:vllm_probe_miss_share:ratio{span=~"2|5|10|60"}), 1e-6, 1 - 1e-6) * ln(clamp(max by (pool, probe, budget, span) (pool_probe_budget:vllm_probe_miss_share:ratio{span=~"2|5|10|60"}), 1e-6, 1 - 1e-6) / on (pool, probe, budget) group_left () max by (pool, probe, budget) (vllm_probe_pool_allowed_miss_ratio))
        + (1 - clamp(max by (pool, probe, budget, span) (pool_probe_budget:vllm_probe_miss_share:ratio{span=~"2|5|10|60"}), 1e-6, 1 - 1e-6)) * ln((1 - clamp(max by (pool, probe, budget, span) (pool_probe_budget:vllm_probe_miss_share:ratio{span=~"2|5|10|60"}), 1e-6, 1 - 1e-6)) / on (pool, probe, budget) group_left () (1 - max by (pool, probe, budget) (vllm_probe_pool_allowed_miss_ratio))))
        and max by (pool, probe, budget, span) (pool_probe_budget:vllm_probe_miss_share:ratio{span=~"2|5|10|60"}) > on (pool, probe, budget) group_left () max by (pool, probe, budget) (vllm_probe_pool_allowed_miss_ratio)
    - record: pool:vllm_probe_discarded_per_run:ratio
      expr: |-
        (sum by (pool) (increase(vllm_probe_pool_runs_ended_total{fate=~"discarded|skipped"}[5m])) >= 3)
        / sum by (pool) (increase(vllm_probe_pool_runs_ended_total{fate=~"counted|discarded|skipped"}[5m]))
  - name: vllm-probe-helpers-workers
    interval: 1m
    rules:
    - record: worker:vllm_probe_valid_answers:increase
      expr: sum by (pool, worker) (increase(vllm_probe_requests_total{outcome=~"good|slow"}[1m])) > 0
    - record: worker:vllm_probe_failures:increase
      expr: sum by (pool, worker) (increase(vllm_probe_requests_total{outcome=~"invalid|error"}[1m])) > 0
    - record: worker:vllm_probe_failures_without_answer:increase
      expr: worker:vllm_probe_failures:increase >= 5 unless worker:vllm_probe_valid_answers:increase
    - record: worker:vllm_probe_refusing_since_timestamp_seconds:min
      expr: |-
        min by (pool, worker) (last_over_time(worker:vllm_probe_refusing_since_timestamp_seconds:min[2m]))
        and (sum by (pool, worker) (increase(vllm_probe_failures_total{reason=~"refused|unreachable|dns"}[1m])) > 0 or max by (pool, worker) (vllm_probe_worker_state{state="ready"}) == 0)
        or time() + 0 * (sum by (pool, worker) (increase(vllm_probe_failures_total{reason=~"refused|unreachable|dns"}[1m])) > 0)
    - record: worker:vllm_probe_restart_grace_left_seconds:min
      expr: |-
        worker:vllm_probe_refusing_since_timestamp_seconds:min - time()
        + on (pool) group_left () max by (pool) (vllm_probe_restart_grace_seconds) > 0
        unless on (pool, worker) vllm_probe_worker_down == 1
    - record: pool:vllm_probe_workers_ready:sum
      expr: |-
        sum by (pool) (max by (pool, worker) (vllm_probe_worker_state{state="ready"}))
        or max by (pool) (vllm_probe_workers{state="ready"})
    - record: pool:vllm_probe_workers_newly_ready:count
      expr: |-
        count by (pool) (max by (pool, worker) (vllm_probe_worker_state{state="ready"}) == 1
        and on (pool, worker) vllm_probe_worker_state{state="ready"} offset 1m == 1
        unless on (pool, worker) vllm_probe_worker_state{state="ready"} offset 10m == 1)
    - record: worker_probe:vllm_probe_inter_token_seconds:mean
      expr: |-
        sum by (pool, worker, probe, basis) (rate(vllm_probe_inter_token_seconds_sum[15m])) / (sum by (pool, worker, probe, basis) (rate(vllm_probe_inter_token_seconds_count[15m])) > 0)
        and on (pool, worker) vllm_probe_worker_state{state="ready"} == 1
    - record: worker_probe_budget:vllm_probe_excess_miss_share:ratio
      expr: |-
        (sum by (pool, worker, probe, budget) (increase(vllm_probe_budget_misses_total[5m]))
        or label_replace(sum by (pool, worker, probe) (increase(vllm_probe_requests_total{outcome=~"invalid|error"}[5m])), "budget", "valid_answers", "", "")) / (sum by (pool, worker, probe, budget) (increase(vllm_probe_budget_checks_total[5m]))
        or label_replace(sum by (pool, worker, probe) (increase(vllm_probe_requests_total[5m])), "budget", "valid_answers", "", "")) > on (pool, probe, budget) group_left () max by (pool, probe, budget) (vllm_probe_pool_allowed_miss_ratio)
      labels:
        span: '5'
    - record: worker_probe_budget:vllm_probe_breach_evidence:log_likelihood_ratio
      expr: |-
        (sum by (pool, worker, probe, budget) (increase(vllm_probe_budget_checks_total[5m]))
        or label_replace(sum by (pool, worker, probe) (increase(vllm_probe_requests_total[5m])), "budget", "valid_answers", "", "")) * (clamp(max by (pool, worker, probe, budget) (worker_probe_budget:vllm_probe_excess_miss_share:ratio{span="5"}), 1e-6, 1 - 1e-6) * ln(clamp(max by (pool, worker, probe, budget) (worker_probe_budget:vllm_probe_excess_miss_share:ratio{span="5"}), 1e-6, 1 - 1e-6) / on (pool, probe, budget) group_left () max by (pool, probe, budget) (vllm_probe_pool_allowed_miss_ratio))
        + (1 - clamp(max by (pool, worker, probe, budget) (worker_probe_budget:vllm_probe_excess_miss_share:ratio{span="5"}), 1e-6, 1 - 1e-6)) * ln((1 - clamp(max by (pool, worker, probe, budget) (worker_probe_budget:vllm_probe_excess_miss_share:ratio{span="5"}), 1e-6, 1 - 1e-6)) / on (pool, probe, budget) group_left () (1 - max by (pool, probe, budget) (vllm_probe_pool_allowed_miss_ratio))))
      labels:
        span: '5'
    - record: worker_probe_budget:vllm_probe_excess_miss_share:ratio
      expr: |-
        (sum by (pool, worker, probe, budget) (increase(vllm_probe_budget_misses_total[30m]))
        or label_replace(sum by (pool, worker, probe) (increase(vllm_probe_requests_total{outcome=~"invalid|error"}[30m])), "budget", "valid_answers", "", "")) / (sum by (pool, worker, probe, budget) (increase(vllm_probe_budget_checks_total[30m]))
        or label_replace(sum by (pool, worker, probe) (increase(vllm_probe_requests_total[30m])), "budget", "valid_answers", "", "")) > on (pool, probe, budget) group_left () max by (pool, probe, budget) (vllm_probe_pool_allowed_miss_ratio)
      labels:
        span: '30'
    - record: worker_probe_budget:vllm_probe_breach_evidence:log_likelihood_ratio
      expr: |-
        (sum by (pool, worker, probe, budget) (increase(vllm_probe_budget_checks_total[30m]))
        or label_replace(sum by (pool, worker, probe) (increase(vllm_probe_requests_total[30m])), "budget", "valid_answers", "", "")) * (clamp(max by (pool, worker, probe, budget) (worker_probe_budget:vllm_probe_excess_miss_share:ratio{span="30"}), 1e-6, 1 - 1e-6) * ln(clamp(max by (pool, worker, probe, budget) (worker_probe_budget:vllm_probe_excess_miss_share:ratio{span="30"}), 1e-6, 1 - 1e-6) / on (pool, probe, budget) group_left () max by (pool, probe, budget) (vllm_probe_pool_allowed_miss_ratio))
        + (1 - clamp(max by (pool, worker, probe, budget) (worker_probe_budget:vllm_probe_excess_miss_share:ratio{span="30"}), 1e-6, 1 - 1e-6)) * ln((1 - clamp(max by (pool, worker, probe, budget) (worker_probe_budget:vllm_probe_excess_miss_share:ratio{span="30"}), 1e-6, 1 - 1e-6)) / on (pool, probe, budget) group_left () (1 - max by (pool, probe, budget) (vllm_probe_pool_allowed_miss_ratio))))
      labels:
        span: '30'
