"""What the panels show for series with known answers."""

from dataclasses import replace
from functools import partial

import pytest

from tests.bundle.dashboards.written import SPEECH, rising, screen_of, series, steady
from tests.rigs.prometheus import VERSIONS

pytestmark = pytest.mark.real

LONG_AGO = steady(-5000)


@pytest.fixture(params=VERSIONS)
def screen(request):
    return partial(screen_of, version=request.param)


@pytest.mark.parametrize(
    ("failures", "started", "expected"),
    [
        pytest.param("_x10 1", LONG_AGO, 1, id="the first failure ever"),
        pytest.param("_x8 1 1 3", LONG_AGO, 2, id="later ones"),
        pytest.param("_x8 1 1 1", LONG_AGO, 0, id="an old one is not counted again"),
        pytest.param("7+0x9 2", "-5000+0x9 570", 2, id="after a restart"),
        pytest.param("7+0x7 stale _ 2", "-5000+0x7 stale _ 570", 2, id="after a restart with a gap"),
        pytest.param("7+0x7 stale _ 7", "-5000+0x7 stale _ -5000", 0, id="after failed scrapes"),
        pytest.param("_x10 900", "_x10 -5000", None, id="a new Prometheus on an old exporter"),
    ],
)
def test_each_failure_is_counted_once(screen, failures, started, expected):
    inputs = [
        series("failures_total", failures, worker="w", reason="empty", **SPEECH),
        series("start_timestamp_seconds", started),
    ]
    assert screen(inputs).values("overview", "Failure reasons").get("empty") == expected


def test_the_failures_of_a_pod_that_left_within_the_step_are_counted(screen):
    inputs = [series("failures_total", "0+0x7 3 stale", worker="w", reason="refused", **SPEECH)]
    assert screen(inputs, step=4).values("overview", "Failure reasons") == {"refused": 3}


def pods(*milliseconds, pool="voice", basis="token"):
    labels = {"pool": pool, "probe": "speech", "basis": basis}
    return [
        series("peer_inter_token_seconds", steady(value / 1000), worker=f"{pool}-{basis}-{index}", **labels)
        for index, value in enumerate(milliseconds)
    ]


def test_the_spread_is_within_one_pool_and_basis_whatever_is_chosen(screen):
    shown = screen(pods(9, 12, 18) + pods(90, 91, 92, pool="large") + pods(50, basis="chunk"))
    for title, seconds in {"Slowest": 0.018, "Median": 0.012, "Fastest": 0.009, "Spread": 0.009}.items():
        values = shown.values("pod-spread", title, worker=["voice-token-1"], probe=["tool-call"])
        assert values == pytest.approx({"voice": seconds})


def member(worker, pool="voice", outlier=None, kind="chat", of=2):
    own = {"pool": pool, "worker": worker}
    inputs = [
        series("worker_state", steady(1), **own, state="ready"),
        series("worker_health", steady(1), **own, health="good"),
    ]
    if outlier is not None:
        inputs.append(series("peer_outlier", steady(outlier), **own, why="unclear"))
        inputs.append(series("peer_ratio", steady(1 + outlier), **own, probe="speech"))
    if worker.endswith("0"):
        inputs.append(series("workload_info", steady(1), pool=pool, probe="speech", kind=kind))
        inputs.append(series("workers", steady(of), pool=pool, state="ready"))
    return inputs


@pytest.mark.parametrize(
    ("others", "said"),
    [
        (member("t0", "tts", kind="audio") + member("t1", "tts"), "No pod stands out"),
        (member("l0", "lone", of=1), "No pod stands out"),
        (member("w2"), "w2 (voice) cannot be compared"),
        (member("w2", outlier=1), "w2 (voice) streams more slowly than its peers"),
        ([series("workers", steady(1), pool="voice", state="unready")], "Some pods of voice are not Ready"),
    ],
)
def test_a_pod_without_a_verdict_is_not_passed_over_unless_it_can_have_none(screen, others, said):
    inputs = member("w0", outlier=0) + member("w1", outlier=0) + others
    assert screen(inputs).headline("pod-spread") == said


def test_names_one_setting_in_which_a_pod_differs(screen):
    differing = [
        series("worker_setting_differs", steady(1), pool="voice", worker="w1", setting=name, value="4")
        for name in ("tensor_parallel_size", "version")
    ]
    rows = screen(member("w0") + member("w1") + differing).rows("pod-spread", "Pods, most different first")
    named = {row["Worker"]: row.get("Differs in") for row in rows}
    assert (len(rows), named["w0"]) == (2, None)
    assert named["w1"] in ("tensor_parallel_size 4", "version 4")


def test_first_audio_stands_where_first_content_does_and_a_ratio_has_its_own_budget(screen):
    tts = {"pool": "voice", "probe": "tts"}
    inputs = [
        *member("w0"),
        series("first_audio_p95_seconds", steady(0.9), **tts, worker="w0"),
        *(
            series(name, steady(value), **tts, budget=budget)
            for budget, figures in {
                "first_audio": {"budget_seconds": 0.3, "pool_p95_seconds": 0.6},
                "underrun": {"budget_seconds": 0.05, "pool_p95_seconds": 0.5},
                "real_time_factor": {"budget_ratio": 0.8, "pool_p95_ratio": 0.4},
            }.items()
            for name, value in {**figures, "pool_allowed_miss_ratio": 0.05}.items()
        ),
    ]
    shown = screen(inputs)
    assert shown.values("overview", "p95 / budget") == {"p95 / budget": 2}
    rows = [
        (row["Measure"], row["p95 / budget"], row.get("Factor")) for row in shown.rows("overview", "Budgets")
    ]
    assert rows == [("underrun", 10, None), ("first_audio", 2, None), ("real_time_factor", 0.5, "0.8")]
    assert shown.rows("overview", "Workers, worst first")[0]["p95 / budget"] == pytest.approx(3)


def pressure(queue=0, kv_cache=0):
    pressures = {"queue": queue, "kv_cache": kv_cache}
    return [
        series("worker_pressure", steady(v), pool="voice", worker="w0", pressure=k)
        for k, v in pressures.items()
    ]


def of_w0(name, values, **labels):
    return [series(name, values, pool="voice", worker="w0", **labels)]


@pytest.mark.parametrize(
    ("inputs", "said", "room"),
    [
        (pressure(), "Room on every worker", "yes"),
        (pressure() + of_w0("native_preemptions_total", rising(3)), "Room on every worker", "yes"),
        (pressure(queue=1), "w0 (voice) is queueing", "queueing"),
        (pressure(1, 1), "w0 (voice) is out of KV cache", "out of KV cache"),
        ([], "Unknown on w0 (voice)", "unknown"),
        (
            pressure() + of_w0("worker_health", steady(1), health="waiting"),
            "Unknown on w0 (voice)",
            "unknown",
        ),
        (
            pressure(1) + of_w0("worker_likely_cause", steady(1), cause="engine_stalled"),
            "w0 (voice) is stalled",
            "stalled",
        ),
    ],
)
def test_whether_there_is_room(screen, inputs, said, room):
    shown = screen(member("w0") + inputs)
    assert shown.headline("engine") == said
    assert shown.rows("engine", "Workers, most pressed first")[0]["Room"] == room


def test_a_graph_keeps_the_workers_that_were_worst_earlier(screen):
    def waiting(worker, values):
        return series("native_requests_waiting", values, pool="voice", worker=worker)

    inputs = [waiting("was-bad", "0 0 40 0+0x7"), *(waiting(f"w{n}", steady(n)) for n in range(1, 8))]
    assert screen(inputs).values("engine", "Requests waiting") == {
        "highest: was-bad (voice)": 0,
        "was-bad (voice)": 0,
        **{f"w{n} (voice)": n for n in range(4, 8)},
    }


def test_the_queues_of_two_clusters_add_up_though_their_workers_have_one_name(screen):
    inputs = [
        series("native_requests_waiting", steady(waiting), cluster=cluster, pool="voice", worker="vllm-0")
        for cluster, waiting in (("east", 3), ("west", 4))
    ]
    shown = replace(screen(inputs), config="monitoring: {group_by: cluster}")
    assert shown.values("engine", "Waiting") == {"Waiting": 7}


def test_native_graphs_are_shaded_only_above_a_fifth(screen):
    for share, expected in ((0.2, []), (0.25, [0.25])):
        inputs = of_w0("native_probe_share_ratio", steady(share), of="tokens")
        assert list(screen(inputs).values("worker", "Throughput").values()) == expected


def test_lists_the_chosen_pools_alerts_and_those_of_no_pool_critical_first(screen):
    def alert(name, severity="critical", **labels):
        return series("ALERTS", steady(1), alertname=name, alertstate="firing", severity=severity, **labels)

    alerts = [
        alert("VllmProbeQueueing", "warning", pool="voice", worker="w0"),
        alert("VllmProbeExporterNotProbing"),
        alert("VllmProbeBudgetBreached", pool="other"),
        alert("NodeDown"),
    ]
    rows = screen(alerts).rows("overview", "Firing alerts", pool=["voice"])
    listed = [(row["Alert"], row["Worker"]) for row in rows]
    assert listed == [("VllmProbeExporterNotProbing", "All"), ("VllmProbeQueueing", "w0")]
    # Without the rules there would be no alert either, so none is not shown as zero.
    assert screen([]).values("overview", "Alerts firing") == {}


@pytest.mark.parametrize(
    ("history", "marked"),
    [
        pytest.param({"1": "xxx.", "2": "...x"}, "2", id="an upgrade"),
        pytest.param({"1": "xxxx", "2": "...x"}, "2", id="the first pod of a rollout"),
        pytest.param({"1": "x..x", "2": ".xx."}, "1", id="a rollback"),
        pytest.param({"1": "xx..", "2": "...x"}, "2", id="new pods after a gap"),
        pytest.param({"1": "xxxx", "2": ".xxx"}, "", id="more of the same"),
        pytest.param({"1": "xxx."}, "", id="an exporter has restarted"),
        pytest.param({"1": "...x"}, "", id="a version is learnt"),
        pytest.param({"1": "xx.x", "2": "xx.x"}, "", id="scrapes failed"),
    ],
)
def test_a_setting_is_marked_when_it_changes_and_not_when_it_is_learnt(screen, history, marked):
    """For each version, the minutes in which some worker has it."""
    inputs = [
        series(
            "pool_setting",
            " ".join(minutes).replace("x", "1").replace(".", "stale"),
            pool="voice",
            setting="version",
            value=version,
        )
        for version, minutes in history.items()
    ]
    marks = screen(inputs, at=3).values("overview", "Version or settings")
    assert list(marks) == [f"voice: version is now {version}" for version in marked]


def test_marks_only_starts_within_the_time_range(screen):
    starts = {"old": LONG_AGO, "restarted": "-5000+0x7 470+0x2"}
    inputs = [series("native_start_timestamp_seconds", v, pool="voice", worker=w) for w, v in starts.items()]
    assert screen(inputs).values("overview", "Restarts") == {"restarted (voice) started": 470_000}


def test_vram_is_that_of_our_workers_gpus_however_dcgm_is_scraped(screen):
    def gpu(mebibytes, **labels):
        return series("DCGM_FI_DEV_FB_USED", steady(mebibytes), UUID=f"GPU-{mebibytes}", **labels)

    def worker(name, **labels):
        return series("worker_info", steady(1), pool="voice", worker=name, **labels)

    pod_names = ("vllm-0", "ranked/0", "ranked/1", "ml/twin", "ml/both/0")
    inputs = [
        *(worker(name, worker_namespace="ml", worker_node="shared") for name in pod_names),
        gpu(1, pod="vllm-0", namespace="ml"),
        gpu(2, pod="dcgm-x", namespace="gpu", exported_pod="vllm-0", exported_namespace="ml"),
        gpu(4, pod="ranked", namespace="ml"),
        gpu(8, pod="twin", namespace="ml"),
        gpu(16, pod="both", namespace="ml"),
        gpu(32, pod="vllm-0", namespace="someone-else", Hostname="shared"),
        *(worker(name) for name in ("gpu-7:8000", "gpu-9.example.com:8000")),
        gpu(64, Hostname="gpu-7"),
        gpu(128, hostname="gpu-9"),
        gpu(256, Hostname="gpu-8"),
        worker("10.0.0.5:8000", worker_node="gpu-5"),
        gpu(512, Hostname="gpu-5.example.com"),
    ]
    used = {
        legend: value / 2**20 for legend, value in screen(inputs).values("engine", "VRAM, in bytes").items()
    }
    assert used == {"used, by pod": 31, "used, by host": 192, "used, by node": 512}


def test_a_pods_slowest_gpu_and_its_throttling_are_shown(screen):
    def gpu(name, value, pod, number=0):
        return series(f"DCGM_FI_DEV_{name}", steady(value), pod=pod, namespace="ml", gpu=str(number))

    inputs = [
        *(series("worker_info", steady(1), pool="voice", worker=pod, worker_namespace="ml") for pod in "abc"),
        *(gpu("SM_CLOCK", *one) for one in ((1980, "a"), (1100, "a", 1), (1980, "b"), (300, "not-ours"))),
        gpu("CLOCKS_EVENT_REASONS", 0x40, "a"),
        gpu("CLOCKS_EVENT_REASONS", 0x103, "b"),
        gpu("CLOCK_THROTTLE_REASONS", 0x4, "c"),
    ]
    assert screen(inputs).values("pod-spread", "GPU clock, in MHz") == {"a": 1100, "b": 1980}
    assert screen(inputs).values("pod-spread", "GPU throttled") == {"a": 1, "b": 0, "c": 1}


def exporter(alive=None, instance="a", up=None):
    names = ("build_info", "timing_up", "verdicts_info")
    return [
        *(series(name, alive or steady(1), instance) for name in names),
        series("up", up or steady(1), instance),
    ]


def test_a_dead_exporter_is_noticed_and_other_jobs_are_not(screen):
    other = series("up", steady(0), "node-exporter")
    assert screen([*exporter(), other]).headline("exporter") == "Yes"
    dead = exporter("1 1 1 stale", up="1 1 1 0+0x7")
    assert screen(dead).headline("exporter") == "No: scrapes fail"
    assert screen(dead, since=5).headline("exporter") == "No: scrapes fail"

    page = {"alertname": "VllmProbeExporterAbsent", "alertstate": "firing", "severity": "critical"}
    assert (
        screen([*exporter(), series("ALERTS", steady(1), **page)]).headline("exporter")
        == "No: a page on it is firing"
    )
    stuck = series("workers_unprobed", steady(1), pool="voice")
    assert screen([*exporter(), stuck]).headline("exporter") == "No: not probing"
    assert (
        screen([series("timing_up", steady(1))]).headline("exporter") == "No verdicts: upgrade the exporter"
    )


@pytest.mark.parametrize(
    ("finished", "lost", "share", "said"),
    [(16, 0, 0, "Yes"), (16, 4, 0.2, "Samples are being lost"), (0, 4, 1, "No: most samples are lost")],
)
def test_lost_samples_are_a_share_of_all_scheduled_probes(screen, finished, lost, share, said):
    shown = screen(
        [
            *exporter(),
            series("pool_runs_ended_total", rising(finished), **SPEECH, fate="counted"),
            series("pool_runs_ended_total", rising(lost * 0.75), **SPEECH, fate="discarded"),
            series("pool_runs_ended_total", rising(lost * 0.25), **SPEECH, fate="skipped"),
        ],
        step=4,
    )
    assert shown.values("exporter", "Samples lost") == pytest.approx({"Samples lost": share})
    assert shown.values("exporter", "Discarded and skipped probes") == {
        "discarded": 3 * lost,
        "skipped": lost,
    }
    assert shown.headline("exporter") == said


@pytest.mark.parametrize("name", ["10.0.0.1:8000", "[::1]:8000", "vllm-0/1"])
def test_choosing_a_worker_by_its_address_chooses_no_other(screen, name):
    others = ["10.0.0.1:8000", "10a0b0c1:8000", "[::1]:8000", "1:8000", "vllm-0/1", "vllm-0/10"]
    inputs = [series("native_requests_running", steady(1), pool="voice", worker=one) for one in others]
    assert screen(inputs).values("engine", "Running", worker=[name]) == {"Running": 1}


def test_a_missing_shard_is_noticed_but_choosing_one_hides_none(screen):
    a, b = (
        [*exporter(instance=name), series("shard_info", steady(1), name, shard=index, shards=2)]
        for index, name in enumerate("ab")
    )
    assert screen(a).headline("exporter") == "No: a shard is missing"
    assert screen(a + b).headline("exporter", instance=["a"]) == "Yes"
