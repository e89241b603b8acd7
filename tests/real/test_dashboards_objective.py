""" "Did we meet it?" and the Sloth example on 30 days of history, against values that were worked out apart.

The exporter's own counters are fed a made-up month, and their pages are backfilled into real Prometheus.
"""

from functools import cache
from types import SimpleNamespace

import pytest
import yaml

from tests.bundle.dashboards.backfill import DAY, Backfilled
from tests.bundle.dashboards.showing import Live, Screen
from tests.rigs.prometheus import VERSIONS
from vllm_probe.bundle.files import alert_files
from vllm_probe.config.load import parse_config
from vllm_probe.config.measures import Measure
from vllm_probe.metrics.objective import ObjectiveCounters
from vllm_probe.probing.reasons import Discard, Failure, Outcome, Reason
from vllm_probe.probing.verdict import BudgetCheck, Verdict

pytestmark = pytest.mark.real

STEP, ORIGIN = 120, 20_000 * DAY
CONFIG = """
monitoring: {group_by: cluster, scrape_interval: 2m}
pools: [{name: voice, targets: [gpu-0], probes: [speech]}]
probes: {speech: {interval: 2m}}
"""
TABLE = "Objectives: an error misses every budget, and unobserved time is never met"
ALLOWED = {("speech", "valid_answers"): 0.05, ("speech", "first_content"): 0.05}

GOOD = Verdict(Outcome.GOOD, checks=(BudgetCheck(Measure.FIRST_CONTENT, 0.25, 0.1, False),))
SLOW = Verdict(Outcome.SLOW, checks=(BudgetCheck(Measure.FIRST_CONTENT, 0.25, 0.6, True),))
REFUSED = Verdict(Outcome.ERROR, Failure(Reason.REFUSED, "connection refused"))
DISCARDED = Verdict(None, discard=Discard.STALL)

# In days. The exporters are away for 1.5, one of two shards for 0.5, and half of one day's runs are lost.
OBSERVED = 30 - 1.5 - 0.5 / 2 - 0.5
DEAD = 1 / 4
"""One worker of four, for a day."""
# One run in 40 is slow, and none of those is lost. The dead worker and six slow hours miss the other 39 too.
LATE = (30 - 1.5 - 0.5 / 2) / 40 + (DEAD + 6 / 24) * 39 / 40


def verdict(cluster, step, worker):
    day = step * STEP / DAY
    if cluster == "west" or (5 <= day < 6 and worker == 0):
        return REFUSED
    if 25 <= day < 26 and step % 2:
        return DISCARDED
    return SLOW if step % 40 == 20 or 12.25 <= day < 12.5 else GOOD


def life(cluster, shard, day):
    """The exporter's address and its start, or None while it is away. Every other restart moves it."""
    if 15 <= day < 16.5 or (shard == 1 and 22 <= day < 22.5) or (cluster == "west" and day < 28):
        return None
    restarts = int((day + shard + 0.3) // 3)
    return f"exporter-{shard}-{restarts // 2}", restarts, day >= 15, shard == 1 and day >= 22


def scrapes(cluster, shard):
    [pool], running, counters = parse_config(CONFIG.encode()).pools, None, None
    for step in range(30 * DAY // STEP):
        day = step * STEP / DAY
        if (now := life(cluster, shard, day)) is None:
            continue
        if now != running:
            running, counters = now, ObjectiveCounters()
            counters.follow(pool)
        size = (4, 8, 2)[int(day // 10)]
        for worker in range(shard, size, 2):
            key = SimpleNamespace(worker=f"pod-{int(day)}-{worker}")  # Every pod is replaced each day.
            counters.add(SimpleNamespace(probe="speech", worker=key, verdict=verdict(cluster, step, worker)))
        counters.settle(size // 2, size // 2, ALLOWED)

        target, found = f'cluster="{cluster}",job="probe",instance="{now[0]}"', []
        page = SimpleNamespace(add=lambda family, *rest, found=found: found.append((family.name, *rest)))
        counters.write(page, f'{target},pool="voice"')
        found.append(("vllm_probe_shard_info", f'{target},shard="{shard}",shards="2"', 1))
        if cluster == "east" and shard == 0 and 5 <= day < 6:
            failing = f'{target},pool="voice",worker="pod-5-0",reason="refused"'
            found.append(("vllm_probe_worker_failure_reason", failing, 1))
        if cluster == "east" and 12.25 <= day < 12.5:
            slow = f'{target},pool="voice",worker="pod-12-{shard}",probe="speech",budget="first_content"'
            found.append(("vllm_probe_worker_miss_ratio", slow, 1))
        at = ORIGIN + (step + 1) * STEP - 1
        yield from (f"{name}{{{labels}}} {value} {at}" for name, labels, value in found)


@cache
def history():
    return [line for cluster in ("east", "west") for shard in (0, 1) for line in scrapes(cluster, shard)]


@pytest.fixture(scope="module", params=VERSIONS)
def prometheus(request):
    with Backfilled(request.param, [history()]) as running:
        yield running


def days(prometheus, first, last):
    return Screen(Live(prometheus, ORIGIN + last * DAY, (last - first) * DAY), CONFIG)


def by_measure(screen):
    return {row["Measure"]: row for row in screen.rows("objective", TABLE, cluster=["east"])}


@pytest.mark.parametrize(("measure", "missed"), [("first_content", LATE), ("valid_answers", DEAD)])
@pytest.mark.parametrize(("first_day", "suffix"), [(0, ""), (29, " 30 d")])
def test_a_month_of_restarts_shards_churn_and_gaps(prometheus, measure, missed, first_day, suffix):
    row = by_measure(days(prometheus, first_day, 30))[measure]
    assert row[f"Attained{suffix}"] == pytest.approx(1 - missed / OBSERVED, abs=0.00005)
    assert row[f"Budget left{suffix}"] == pytest.approx(1 - missed / (0.05 * OBSERVED), abs=0.001)
    assert row[f"Observed{suffix}"] == pytest.approx(OBSERVED / 30, abs=0.0005)


@pytest.mark.parametrize(
    ("first", "last", "said", "colour"),
    [
        (0, 5, "Met: every objective", "green"),
        (0, 30, "Met while observed, with gaps: east voice speech first_content", "yellow"),
        (22, 23, "Met while observed, with gaps: east voice speech first_content", "yellow"),
        (12, 13, "Missed: east voice speech first_content", "red"),
        (15.25, 16.25, "No data: nothing was observed in this time range", "#8e94a3"),
    ],
)
def test_unobserved_time_is_never_met(prometheus, first, last, said, colour):
    headline = days(prometheus, first, last).headline("objective", cluster=["east"])
    assert (headline, headline.colour) == (said, colour)


def test_a_dead_worker_misses_its_share_of_the_latency_budget_too(prometheus):
    rows = by_measure(days(prometheus, 5, 6))
    assert [row["State"] for row in rows.values()] == ["Missed", "Missed"]
    assert rows["valid_answers"]["Burn 6 h"] == pytest.approx(DEAD / 0.05, rel=0.01)
    assert rows["first_content"]["Attained"] == pytest.approx(3 / 4 * 39 / 40, abs=0.001)


def test_a_pool_of_the_same_name_in_another_cluster_stays_apart(prometheus):
    screen = days(prometheus, 0, 30)
    worst = screen.rows("objective", TABLE)[0]
    assert (worst["Cluster"], worst["State"], worst["Attained"]) == ("west", "Missed", pytest.approx(0))
    assert worst["Observed"] == pytest.approx(2 / 30, abs=0.0005)
    assert list(screen.values("objective", "Error budget left, 30 d").values()) == [pytest.approx(-19)]


def test_the_worst_days_come_first_under_their_own_dates(prometheus):
    rows = days(prometheus, 0, 29.5).rows("objective", "Worst days", cluster=["east"])
    late = {(row["Day"] - ORIGIN) / DAY: row for row in rows if row["Measure"] == "first_content"}
    assert set(list(late)[:2]) == {5, 12}
    assert late[12]["Burn"] == pytest.approx((1 / 4 + 3 / 4 / 40) / 0.05, rel=0.01)
    assert set(late) == set(range(30)) - {15}
    assert [late[day]["Observed"] for day in (3, 16, 22, 25)] == pytest.approx([24, 12, 18, 12], abs=0.1)


def test_the_worst_workers_include_those_that_have_left(prometheus):
    rows = days(prometheus, 0, 30).rows("objective", "Workers, longest in trouble first", cluster=["east"])
    assert [(row["Worker"], row.get("Measure")) for row in rows[:1]] == [("pod-5-0", None)]
    assert rows[0]["Failing or unready"] == pytest.approx(1 / 28.5, rel=0.001)
    assert {row["Worker"]: (row["Measure"], row["In breach"]) for row in rows[1:]} == dict.fromkeys(
        ["pod-12-0", "pod-12-1"], ("first_content", pytest.approx(0.25 / 28.5, rel=0.001))
    )


def test_the_sloth_examples_queries_give_the_same_figures_and_nothing_for_a_gap(prometheus):
    spec = yaml.safe_load(alert_files(parse_config(CONFIG.encode()))["alerts/examples/sloth.yml"])

    def error_ratios(window, day):
        ratios = ["({error_query}) / ({total_query})".format(**slo["sli"]["events"]) for slo in spec["slos"]]
        found = Live(prometheus, ORIGIN + day * DAY).evaluate(
            [ratio.replace("{{.window}}", window) for ratio in ratios]
        )
        return [value for samples in found for labels, value in samples if labels["cluster"] == "east"]

    assert error_ratios("30d", 30) == pytest.approx([DEAD / OBSERVED, LATE / OBSERVED], abs=0.00005)
    assert error_ratios("1h", 16) == []
