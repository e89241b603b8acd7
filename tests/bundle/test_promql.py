import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vllm_probe.bundle.promql import equals, scoped


def fit(query, matcher='job="j"'):
    def matchers(metric, starred):
        return [matcher] if "pool" in starred else [matcher, 'pool=~"$pool"']

    return scoped(query, matchers, ["cluster"], 90)


@pytest.mark.parametrize(
    ("query", "fitted"),
    [
        ("workers", 'vllm_probe_workers{job="j", pool=~"$pool"}'),
        ('workers{pool=*, state="ready"}', 'vllm_probe_workers{job="j", state="ready"}'),
        ('workers{*, state=~"a.*"}', 'vllm_probe_workers{state=~"a.*"}'),
        ("rate(loop_lag_seconds_bucket{*}[2W])", "rate(vllm_probe_loop_lag_seconds_bucket[3m])"),
        ("up{*}[1W:0.25W] offset 10W", "up[1m30s:22s500ms] offset 15m"),
        ("up{*}[5m] @ end() > bool 1e-6 * $__range_s", "up[5m] @ end() > bool 1e-6 * $__range_s"),
        ("sum by (pool, le) (up{*})", "sum by (cluster, pool, le) (up)"),
        ("sum by (job, cluster) (up{*})", "sum by (cluster, job) (up)"),
        ("sum by (state) (up{*})", "sum by (state) (up)"),
        ("up{*} and on () up{*} unless on (*) up{*}", "up and on (cluster) up unless on () up"),
        ("sum by (*, le) (up{*})", "sum by (le) (up)"),
        ("sum without (pool) (up{*})", "sum without (pool) (up)"),
        ("up{*} * ignoring (job) group_left (pool) up{*}", "up * ignoring (job) group_left (pool) up"),
        ('workers{state="a,b",pool=*}', 'vllm_probe_workers{job="j", state="a,b"}'),
        ('workers{ *,state="a" }', 'vllm_probe_workers{state="a"}'),
        ("sum by(pool)(up{*}) and on() up{*}", "sum by (cluster, pool)(up) and on (cluster) up"),
        ("sum\n(up{*}) * ignoring(a) group_right(b) up{*}", "sum\n(up) * ignoring(a) group_right(b) up"),
        ("a:vllm_probe_b:c{pool=*} or (1)", 'a:vllm_probe_b:c{job="j"} or (1)'),
    ],
)
def test_a_query_is_fitted(query, fitted):
    assert fit(query) == fitted


@pytest.mark.parametrize("metric", ["wrokers", "vllm_probe_workers", "loop_lag_seconds", "workers_bucket"])
def test_a_series_that_the_exporter_does_not_have_is_refused(metric):
    with pytest.raises(LookupError, match=f"no series `{metric}`"):
        fit(f"sum({metric})")


def test_a_star_for_a_variable_that_no_dashboard_has_is_refused():
    with pytest.raises(LookupError, match="`pol` is no variable"):
        fit("workers{pol=*}")


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.lists(st.sampled_from(["workers", "7W", " by (pool)", "{", "}", '"', "\\", ", ", "*", "é", " "])))
def test_text_stays_text(pieces):
    text = "".join(pieces)
    matcher, quoted = equals("team", text), json.dumps(text)
    assert fit("up{pool=*} or up{*}[2W]", matcher) == f"up{{{matcher}}} or up[3m]"
    assert fit(f"label_join(up{{*}}, {quoted}, {quoted})") == f"label_join(up, {quoted}, {quoted})"


@pytest.mark.parametrize("pool", ["llama-70W", "70W", "up", "workers"])
def test_a_pools_name_stays_text(pool):
    assert fit(f'min_workers{{*, pool="{pool}"}}') == f'vllm_probe_min_workers{{pool="{pool}"}}'
