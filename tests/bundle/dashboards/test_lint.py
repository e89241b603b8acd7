"""The rules of Grafana's dashboard-linter, and the traps of importing. tests/real runs the queries."""

import json
import re
from itertools import product

import pytest

from tests.bundle.dashboards.reading import CUSTOM, dashboards, lookups, panels, queries, unfolded, variables
from vllm_probe.bundle import figures
from vllm_probe.bundle.links import Dashboard
from vllm_probe.bundle.promql import scoped
from vllm_probe.metrics import catalogue
from vllm_probe.metrics.family import Kind

DATASOURCE = {"type": "prometheus", "uid": "${datasource}"}
UNITS = {"s", "percentunit", "short", "none", "locale", "string", "bytes", "reqps", "suffix:x"}
UNITS |= {"suffix: h", "time:ddd YYYY-MM-DD"}
BY_DAY = {"Worst days", "Burn rate by day, of each probe's worst budget"}

BUILT_IN = {"__interval", "__interval_ms", "__rate_interval", "__range", "__range_s", "__from"}
SELECTOR = re.compile(r'([A-Za-z_][\w:]*)\{((?:"(?:[^"\\]|\\.)*"|[^}"])*)\}')

# Where the dashboards depart from the linter, and why.
_ONE_SHARD = "job and instance name an exporter, not a worker; choosing one shard would show part of a pool"
WITHOUT_JOB_AND_INSTANCE = dict.fromkeys(
    ["overview", "pod-spread", "worker", "engine", "objective"], _ONE_SHARD
)
OF_EVERY_INSTANCE = {catalogue.SHARD_INFO.name: "only a count of all of a job's shards shows a missing one"}
OTHER_RATE_WINDOWS = {
    figures.WINDOW: "a figure must equal its recording rule, and a p95 of probes needs that many samples",
    "$__range": "it ranks workers, the same throughout the time range",
}
COUNTER_OUTSIDE_RATE = {
    r"last_over_time\(@|or @ and on": "increase() cannot see the first event of a series that is born at 1",
}
FOREIGN_METRICS = {"ALERTS", "up", "scrape_duration_seconds", "scrape_samples_scraped"}
FOREIGN_METRICS |= {
    "DCGM_FI_DEV_FB_USED",
    "DCGM_FI_DEV_FB_FREE",
    "DCGM_FI_DEV_SM_CLOCK",
    "DCGM_FI_DEV_GPU_TEMP",
}
FOREIGN_METRICS |= {"DCGM_FI_DEV_CLOCKS_EVENT_REASONS", "DCGM_FI_DEV_CLOCK_THROTTLE_REASONS"}


@pytest.fixture(params=list(product(dashboards(), ("", CUSTOM))), ids=lambda p: p[0] + "-custom" * bool(p[1]))
def model(request):
    name, config = request.param
    return dashboards(config)[name]


def expressions(model):
    return [query.expression for query in queries(model)] + [series for series, _ in lookups(model)]


def overridden(panel, option):
    overrides = panel["fieldConfig"]["overrides"]
    return [one["value"] for override in overrides for one in override["properties"] if one["id"] == option]


def test_uids_are_the_ones_that_alerts_link_to():
    uids = [model["uid"] for model in dashboards().values()]
    assert uids == list(Dashboard)
    assert all(re.fullmatch(r"[\w-]{1,40}", uid) for uid in uids)


def test_is_a_classic_read_only_dashboard_that_needs_no_import_dialog(model):
    assert model["editable"] is False
    assert model["schemaVersion"] >= 36
    assert not {"id", "__inputs", "apiVersion"} & model.keys()
    assert "DS_PROMETHEUS" not in json.dumps(model)


def test_everything_reads_the_data_source_variable(model):
    source, *others = variables(model).values()
    assert (source["name"], source["type"], source["label"]) == ("datasource", "datasource", "Data source")
    assert (source["current"]["text"], source["current"]["value"]) == ("default", "default")
    targets = [target for panel in panels(model) for target in panel["targets"]]
    for user in (*others, *panels(model), *targets, *model["annotations"]["list"]):
        assert user["datasource"] == DATASOURCE


def test_variables_take_several_values_and_follow_the_time_range(model):
    _, *found = variables(model).values()
    assert {"pool", "probe", "worker"} <= {variable["name"] for variable in found}
    assert len(found) + 1 == len(model["templating"]["list"])
    for index, variable in enumerate(found):
        assert (variable["multi"], variable["includeAll"], variable["refresh"]) == (True, True, 2)
        assert variable["label"] == variable["name"].capitalize()
        assert variable["allValue"] == (".*" if variable["name"] in ("cluster", "namespace") else ".+")
        assert set(re.findall(r"\$(\w+)", variable["query"])) <= {
            earlier["name"] for earlier in found[:index]
        }


def test_job_and_instance_narrow_every_selector(model):
    if model["uid"].removeprefix("vllm-probe-") in WITHOUT_JOB_AND_INSTANCE:
        assert not {"job", "instance"} & variables(model).keys()
        return
    for target in (target for panel in panels(model) for target in panel["targets"]):
        for name, matchers in SELECTOR.findall(target["expr"]):
            if name == "ALERTS":  # An alert on a pool names no exporter.
                continue
            assert 'job=~"$job"' in matchers
            assert 'instance=~"$instance"' in matchers or name in OF_EVERY_INSTANCE


def test_variables_exist_and_are_matched_as_patterns(model):
    for expression in expressions(model):
        used = set(re.findall(r"\$([A-Za-z_]\w*)", expression))
        assert used <= variables(model).keys() | BUILT_IN
        assert not re.search(r'[^~]"\$[a-z]', expression)
        assert "[[" not in expression


def test_every_panel_says_what_it_is_and_what_no_data_means(model):
    titles = [panel["title"] for panel in panels(model)]
    assert len(set(titles)) == len(titles)
    for panel in panels(model):
        defaults = panel["fieldConfig"]["defaults"]
        assert panel["title"]
        assert len(panel["description"]) > 30, panel["title"]
        assert {defaults["unit"], *overridden(panel, "unit")} <= UNITS, panel["title"]
        assert re.match("No |None seen", defaults["noValue"]), panel["title"]
        if panel["type"] in ("timeseries", "state-timeline", "table"):  # or a legend shows the sentence
            assert set(overridden(panel, "noValue")) == {"-"}, panel["title"]
        assert panel["targets"]


def test_no_data_is_never_shown_as_zero_or_as_good(model):
    assert not any("vector(0)" in expression for expression in expressions(model))
    for panel in panels(model):
        if panel["type"] in ("stat", "table"):
            for thresholds in (
                panel["fieldConfig"]["defaults"]["thresholds"],
                *overridden(panel, "thresholds"),
            ):
                assert thresholds["steps"][0]["color"] != "green", panel["title"]


def test_lines_never_get_a_state_colour_by_chance(model):
    for panel in panels(model):
        if panel["type"] == "timeseries":
            assert not panel["fieldConfig"]["defaults"]["color"]["mode"].startswith("palette")
            assert panel["options"]["legend"]["showLegend"]


def test_panels_and_queries_have_ids_of_their_own(model):
    ids = [panel["id"] for panel in unfolded(model)]
    assert len(set(ids)) == len(ids)
    assert 0 not in ids
    for panel in panels(model):
        references = [target["refId"] for target in panel["targets"]]
        assert len(set(references)) == len(references)
        for override in panel["fieldConfig"]["overrides"]:
            if override["matcher"]["id"] == "byFrameRefID":
                assert override["matcher"]["options"] in references


def test_panels_fill_the_grid_without_overlap(model):
    cells = [
        cell
        for box in (panel["gridPos"] for panel in unfolded(model))
        for cell in product(range(box["x"], box["x"] + box["w"]), range(box["y"], box["y"] + box["h"]))
    ]
    assert sorted(cells) == list(product(range(24), range(len(cells) // 24)))


def test_the_answer_fits_a_screen_and_the_rest_is_folded(model):
    rows = [panel for panel in model["panels"] if panel["type"] == "row"]
    assert rows[0]["gridPos"]["y"] <= 18
    assert all(row["collapsed"] and row["panels"] for row in rows)


def test_the_first_screen_reads_no_workers_buckets(model):
    for panel in model["panels"]:
        for target in panel.get("targets", ()):
            assert set(re.findall(r"\w+_bucket", target["expr"])) <= {catalogue.LOOP_LAG.bucket}


@pytest.mark.parametrize("config", ["", "monitoring: {selector: {job: vllm-probe}, group_by: cluster}"])
def test_no_query_passes_600_characters(config):
    for model in dashboards(config).values():
        assert [one for one in expressions(model) if len(one) > 600] == []


def test_only_a_verdict_is_green(model):
    """A figure's window outlasts its worker, so a threshold would keep a dead one green."""
    for panel in panels(model):
        config = panel["fieldConfig"]
        steps = [config["defaults"].get("thresholds"), *overridden(panel, "thresholds")]
        if "green" in json.dumps(steps):
            assert panel["title"] == "Workers"
        if panel["type"] == "table" and model["uid"] != Dashboard.EXPORTER:
            green = {one["matcher"]["options"] for one in config["overrides"] if "green" in json.dumps(one)}
            assert green <= {"State", "Health", "Room"}


def test_rates_use_the_rate_interval(model):
    for query in queries(model):
        windows = re.findall(r"\bi?rate\(@\[([^]]+)\]", SELECTOR.sub("@", query.expression))
        assert set(windows) <= {"$__rate_interval", *OTHER_RATE_WINDOWS}


def test_a_headlines_first_query_always_has_a_series(model):
    """Or Grafana's reduce finds no number, and the panel is blank."""
    assert model["panels"][0]["targets"][0]["expr"] == "1 * group(vector(1))"


def test_there_is_no_subquery(model):
    """One is costly, and pinning it to the range's end needs Thanos 0.38."""
    assert not [one for one in expressions(model) if re.search(r"\[[\w$]+:[\w$]*\]", one)]


def test_intervals_follow_the_configured_scrapes_not_the_data_source():
    for model in dashboards(CUSTOM).values():
        steps = [mark["step"] for mark in model["annotations"]["list"]]
        for panel in panels(model):
            for target in panel["targets"]:
                if panel["title"] in BY_DAY:
                    assert target["interval"] == "1d"
                elif target["range"]:
                    steps.append(target["interval"])
        assert set(steps) <= {"2m", "4m"}


def test_counters_are_read_through_rate_or_increase(model):
    for expression in expressions(model):
        marked = SELECTOR.sub(lambda match: "@" if match[1].endswith("_total") else "x", expression)
        marked = re.sub("|".join((r"(rate|increase)\(@", *COUNTER_OUTSIDE_RATE, "@ end")), "", marked)
        assert "@" not in marked, expression


def test_metrics_and_their_labels_are_the_catalogues(model):
    known = {}
    for family in catalogue.FAMILIES:
        parts = {Kind.HISTOGRAM: ("_bucket", "_sum", "_count"), Kind.SUMMARY: ("_sum", "_count")}
        known |= {family.name + part: set(family.labels) for part in parts.get(family.kind, ("",))}
    from_prometheus = {"job", "instance", "env", "cluster", "namespace"}
    for expression in expressions(model):
        for name, matchers in SELECTOR.findall(expression):
            if name not in FOREIGN_METRICS:
                assert set(re.findall(r'(?:^|, )(\w+)[=!]~?=?"', matchers)) <= known[name] | from_prometheus


def test_nothing_reads_a_recorded_series(model):
    assert not [one for one in expressions(model) if re.search(r"\w:vllm_probe", one)]


def test_a_present_state_does_not_depend_on_the_zoom(model):
    """Grafana derives both intervals from the time range, even for an instant query."""
    for query in queries(model):
        assert not (query.instant and re.search(r"\$__(rate_)?interval", query.expression)), query.panel


def test_a_worker_is_named_and_linked_with_all_that_makes_it_unique():
    for model in dashboards(CUSTOM).values():
        for query in queries(model):
            if "{{worker}}" in query.legend:
                assert "({{cluster}} {{namespace}} {{pool}})" in query.legend, query.panel
        for [link] in (link for panel in panels(model) for link in overridden(panel, "links")):
            assert {"cluster", "namespace", "pool"} <= set(re.findall(r"var-(\w+)=\$\{__", link["url"]))


def test_pools_and_jobs_of_one_name_in_two_clusters_are_never_merged():
    for model in dashboards(CUSTOM).values():
        for expression in expressions(model):
            for labels in re.findall(r"\b(?:by|on) \(([^)]*\b(?:pool|job)\b[^)]*)\)", expression):
                assert {"cluster", "namespace"} <= set(labels.split(", ")), expression


def test_the_configs_selector_is_in_every_query_as_text():
    for model in dashboards(CUSTOM).values():
        for expression in expressions(model):
            assert not re.search(r"\bvllm_probe_\w+(?![\w:{])", expression)
            for name, matchers in SELECTOR.findall(expression):
                if not name.startswith("DCGM"):
                    assert r'env="pr\"od \x24pool \x5b\x5bprobe]] \\"' in matchers


def test_links_keep_the_variables_and_the_time_range(model):
    assert {link["url"] for link in model["links"]} == {
        f"/d/{uid}" for uid in Dashboard if uid != model["uid"]
    }
    assert all(link["includeVars"] and link["keepTime"] for link in model["links"])
    assert "inControlsMenu" not in json.dumps(model)
    shared = variables(model).keys() - {"job", "instance"}
    for panel in panels(model):
        for [link] in overridden(panel, "links"):
            path, _, parameters = link["url"].partition("?")
            assert path.removeprefix("/d/") in list(Dashboard)
            assert set(re.findall(r"(?:var-|\$\{)(\w+)(?:=|:queryparam)", parameters)) == shared
            assert parameters.endswith("${__url_time_range}")


def test_every_worker_in_a_table_links_to_its_dashboard(model):
    for table in (panel for panel in panels(model) if panel["type"] == "table"):
        shown = table["transformations"][-1]["options"]["renameByName"]
        urls = [link["url"] for [link] in overridden(table, "links")]
        assert any(Dashboard.WORKER in url for url in urls) == ("worker" in shown)
        assert set(re.findall(r"__data\.fields\.(\w+)", "".join(urls))) <= shown.keys()


def test_table_columns_name_values_as_grafana_does(model):
    for table in (panel for panel in panels(model) if panel["type"] == "table"):
        references = [target["refId"] for target in table["targets"]]
        values = {f"Value #{reference}" for reference in references} if references[1:] else {"Value"}
        assert set(re.findall(r'"(Value[^"]*)"', json.dumps(table["transformations"]))) <= values
        kinds = {(target["instant"], target["format"]) for target in table["targets"]}
        assert kinds == {(table["title"] not in BY_DAY, "table")}


def test_opening_a_month_reads_no_series_of_a_worker():
    model = dashboards()["objective"]
    of_workers = {family.name for family in catalogue.FAMILIES if "worker" in family.labels}
    asked = [target["expr"] for panel in model["panels"] for target in panel.get("targets", ())]
    assert not of_workers & {name for one in asked for name, _ in SELECTOR.findall(one)}
    assert not any(mark["enable"] for mark in model["annotations"]["list"])
    assert not model["refresh"]


def test_restarts_and_changes_are_marked(model):
    marks = model["annotations"]["list"]
    assert [mark["name"] for mark in marks[:2]] == ["Restarts", "Version or settings"]
    assert not any(re.search(r"== 0\b", mark["expr"]) for mark in marks)  # Grafana skips samples of 0


def test_graphs_of_native_figures_say_when_probes_dominate(model):
    if model["uid"] == Dashboard.EXPORTER:
        return
    for panel in panels(model):
        texts = [target["expr"] for target in panel["targets"]]
        if panel["type"] == "timeseries" and any("vllm_probe_native_" in text for text in texts):
            assert re.search(r"native_probe_share_ratio.* > 0\.2$", texts[-1]), panel["title"]


def test_all_26_native_figures_are_drawn_with_the_rules_own_promql():
    across = figures.across_workers(figures.INTER_TOKEN_P95.by("pool, worker"), "pool")
    unscoped = [
        *(figure.by("pool, worker") for figure in figures.WORKER_FIGURES),
        *(figure.by("pool") for figure in figures.FLEET_FIGURES),
        *(across[statistic] for statistic in ("max", "min", "spread")),
    ]
    wanted = [scoped(one, lambda *_: ['pool=~"$pool"', 'worker=~"$worker"'], (), 60) for one in unscoped]
    models = dashboards()["engine"], dashboards()["pod-spread"]
    graphs = [query.expression for model in models for query in queries(model) if not query.instant]
    assert len(wanted) == 26
    assert [one for one in wanted if not any(one in graph for graph in graphs)] == []
