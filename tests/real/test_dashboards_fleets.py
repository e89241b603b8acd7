"""What the dashboards show of scripted workers, as the exporter's own code judges them."""

import pytest

from tests.bundle.dashboards.showing import Replay, Screen
from tests.bundle.fleet import MINUTE, Does, Fleet, between, by_chance, healthy, restarted
from tests.bundle.promtool import SCRAPE_INTERVAL
from tests.support.simulation import slowing, working
from vllm_probe.native.snapshot import Engine

pytestmark = pytest.mark.real

WORKERS, PODS, ROOM = "Workers, worst first", "Pods, most different first", "Workers, most pressed first"


def played(*scripts, minutes=8, **settings):
    fleet = Fleet(minutes)
    fleet.pool("voice", *scripts, **settings)
    inputs = fleet.input_series()
    return lambda minute=minutes: Screen(Replay(inputs, minute * MINUTE + 1, SCRAPE_INTERVAL))


def by_worker(rows, column):
    return {row["Worker"]: row.get(column) for row in rows}


def states(screen):
    return {row["Measure"]: row["State"] for row in screen.rows("overview", "Budgets")}


def test_a_healthy_pool_is_green_only_once_there_is_evidence():
    at = played(healthy, healthy, gaps=(0.012, 0.012))
    assert at(0.5).headline("overview") == "Too early to tell: voice speech"
    said = [at().headline(name) for name in ("overview", "pod-spread", "worker", "exporter")]
    assert said == ["Within budget", "No pod stands out", "2 workers are good", "Yes"]
    assert {one.colour for one in said} == {"green"}
    assert at().values("overview", "Lowest goodput") == {"Lowest goodput": 1}


def test_a_slow_worker_is_named_with_the_pools_breach_and_the_figures_behind_it():
    screen = played(healthy, lambda _: Does.MISS, healthy, healthy)()
    assert screen.headline("overview") == "Over budget: voice speech"
    worst = screen.rows("overview", "Budgets")[0]
    assert (worst["Measure"], worst["Missed"], worst["Budget"]) == ("first_content", 0.25, 0.25)
    assert worst["p95 / budget"] == worst["p95"] / 0.25 > 1
    assert screen.rows("overview", WORKERS)[0]["Worker"] == "w1"
    assert screen.headline("pod-spread") == "w1 (voice) is slow"
    assert screen.headline("worker", worker=["w1"]).startswith("w1 (voice) is slow")
    assert screen.headline("worker", worker=["w0"]) == "w0 (voice) is good"
    [probe] = screen.rows("worker", "Probes, lowest goodput first", worker=["w1"])
    assert (probe["In breach of"], probe["Goodput"], probe["Budget"]) == ("first_content", 0, 0.25)


def test_errors_are_failing_on_every_dashboard():
    screen = played(*(by_chance(0.1, seed, Does.FAIL) for seed in range(4)), minutes=20)()
    assert screen.headline("overview") == "Failing: voice speech"
    assert states(screen) == {"valid_answers": "Failing", "first_content": "No breach"}
    assert screen.rows("overview", "Budgets")[0]["Why"] == "server_error"
    worst = screen.rows("overview", WORKERS)[0]
    assert (worst["Health"], worst["Health"].colour) == ("failing", "red")
    said = screen.headline("worker", worker=[worst["Worker"]])
    assert (said, said.colour) == (f"{worst['Worker']} (voice) is failing: server_error", "red")


@pytest.mark.parametrize(("factor", "outliers"), [(1.25, {"w2", "w3"}), (1.5, set())])
def test_two_slow_pods_of_four_are_outliers_by_the_pools_own_factor(factor, outliers):
    settings = f"alerts: {{outlier_factor: {factor}}}"
    screen = played(*[healthy] * 4, gaps=(0.012, 0.012, 0.016, 0.016), settings=settings)()
    verdicts = by_worker(screen.rows("pod-spread", PODS), "Verdict")
    assert verdicts == {f"w{n}": "outlier" if f"w{n}" in outliers else "like its peers" for n in range(4)}
    assert set(list(verdicts)[: len(outliers)]) == outliers
    assert (screen.headline("pod-spread").colour == "green") == (not outliers)
    assert screen.values("pod-spread", "Spread") == pytest.approx({"voice": 0.004})


@pytest.mark.parametrize(("does", "health"), [(Does.HANG, "failing"), (Does.REFUSE, "unready")])
def test_the_fastest_worker_shows_no_green_once_it_has_died(does, health):
    at = played(
        between(6, 99, does),
        healthy,
        healthy,
        gaps=(0.01, 0.012, 0.012),
        engine=lambda *_: Engine(running=1, waiting=0, kv_usage=0.1, preemptions=0),
    )
    assert at(6).values("pod-spread", "Fastest") == pytest.approx({"voice": 0.01})
    assert at(6).headline("engine") == "Room on every worker"

    screen = at(7)
    assert screen.values("pod-spread", "Fastest") == pytest.approx({"voice": 0.012})
    assert screen.values("overview", "Workers")["good"] == 2
    for dashboard, table in (("overview", WORKERS), ("pod-spread", PODS), ("engine", ROOM)):
        dead = screen.rows(dashboard, table)[0]
        assert (dead["Worker"], dead.get("Health", health)) == ("w0", health)
        assert "green" not in {getattr(cell, "colour", None) for cell in dead.values()}
    for dashboard in ("pod-spread", "worker", "engine"):
        said = screen.headline(dashboard)
        assert (said.split()[0], said.colour) == ("w0", "red")


def test_a_first_token_budget_is_shown_like_any_other():
    screen = played(lambda _: Does.MISS, probe="budget: {first_content: 1s, first_token: 250ms}")()
    worst = screen.rows("overview", "Budgets")[0]
    assert (worst["Measure"], worst["State"], worst["p95"]) == (
        "first_token",
        "Over budget",
        pytest.approx(0.6),
    )


def test_a_budget_that_cannot_be_measured_is_not_met():
    screen = played(lambda _: Does.BUFFER, probe="budget: {inter_token: 50ms}", gaps=(0.012,))()
    assert screen.headline("overview") == "Not measurable: voice speech"
    assert states(screen)["inter_token"] == "Not measurable"
    assert screen.headline("worker") == "w0 (voice) is unknown: a budget cannot be measured"


def test_one_slow_worker_in_fifty_is_outvoted_though_alone_in_its_shard():
    screen = played(
        lambda _: Does.MISS, *[healthy] * 49, minutes=5, exporter=lambda n, _: f"shard-{min(n, 1)}"
    )()
    assert screen.headline("overview") == "No breach so far, but w0 (voice) is slow"
    assert set(states(screen).values()) == {"No breach"}
    assert screen.rows("overview", WORKERS)[0]["Health"] == "slow"


def test_a_restarted_exporter_is_not_green_until_it_has_judged_again():
    at = played(healthy, healthy, exporter=restarted(5, 6))
    assert at(5.5).headline("overview") == "No data: see Exporter health"
    assert at(6.5).headline("overview") == "Too early to tell: voice speech"


def test_pod_spread_tells_a_slow_pod_from_a_busy_one_and_plots_both_against_their_work():
    gaps = (0.018, 0.018, 0.012, 0.012, 0.012)
    screen = played(*[healthy] * 5, minutes=3, gaps=gaps, engine=working(1, 5))()
    assert screen.headline("pod-spread") == "w0 (voice) is a slow worker: drain it"
    assert [
        (row["Verdict"], row["Decode/s"], row["Differs in"]) for row in screen.rows("pod-spread", PODS)[:3]
    ] == [
        ("slow worker: drain", 500, "not known"),
        ("busy: rebalance", 2500, "not known"),
        ("like its peers", 500, "not known"),
    ]
    dots = {
        row["Pod"]: list(row.values())[:2]
        for row in screen.rows("pod-spread", "Time between tokens against work done")
    }
    assert (dots["w0"], dots["w1"], dots["w2"]) == ([1500, 0.018], [7500, 0.018], [1500, 0.012])


def test_a_lone_pod_is_set_beside_its_past():
    at = played(healthy, gaps=[slowing(0.012, 0.018, minute=5)], engine=working())
    assert by_worker(at(5).rows("pod-spread", PODS), "Verdict") == {"w0": "like its past"}
    assert at(8).headline("pod-spread") == "w0 (voice) is slower than before: check its GPU and node"
