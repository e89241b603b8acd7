"""How long a real Prometheus takes to evaluate the committed rules over a large pool.

    python -m benchmarks.rules_cost [--workers 500] [--fault none|slow|hung] [--prometheus 2|3]

The page is synthetic: every family that the three default probes can have, with vLLM's number of
buckets. Half an hour of history, the longest window over workers' series, is first fed in with past
timestamps. Then the page is scraped every 15 s and the rules run. Without a fault 1% of probes miss. With
one all do, which is the dearest case, since every worker then has alerts whose annotations run queries.
"""

import argparse
import itertools
import re
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import httpx

from tests.rigs.processes import LOOPBACK, wait_until
from tests.rigs.prometheus import VERSIONS, Prometheus
from vllm_probe.metrics import catalogue as metrics
from vllm_probe.metrics.family import Family, Kind
from vllm_probe.policy import VALID_ANSWERS, Health, OutlierReason, Pressure

RULE_FILES = sorted((Path(__file__).parents[1] / "alerts").glob("*.rules.yaml"))
INTERVALS = {"speech": 5, "tool-call": 30, "long-history": 30}
NOT_BY_DEFAULT = (
    *(family for section in ("Prefix cache", "Audio") for family in metrics.SECTIONS[section]),
    *(metrics.SETTING_DIFFERS, metrics.POOL_P95_RATIO, metrics.BUDGET_RATIO),
    *(metrics.FIRST_AUDIO_P95, metrics.FIRST_AUDIO_SAMPLES, metrics.FIRST_PHRASE, metrics.CONNECTION),
)
NOT_BY_DEFAULT += (metrics.OUTLIER_RATIO, metrics.OUTLIER_WORK, metrics.ADAPTATION)
NOT_BY_DEFAULT += tuple(family for family in metrics.FAMILIES if family.short_name.startswith("drift"))
FAMILIES = [family for family in metrics.FAMILIES if family not in NOT_BY_DEFAULT]
NATIVE_EDGES = [round(0.01 * 1.6**step, 3) for step in range(19)] + [0.1, 1.0]
LABEL_VALUES = {
    "pool": ["voice"],
    "probe": list(INTERVALS),
    "budget": ["first_content"],
    "health": [str(health) for health in Health if health is not Health.OFF],
    "pressure": [str(pressure) for pressure in Pressure],
    "outcome": ["good", "slow", "invalid", "error"],
    "state": ["ready", "unready", "sleeping"],
    "kind": ["prompt", "completion"],
    "of": ["requests", "tokens"],
    "cause": ["queueing"],
    "basis": ["token"],
    "why": [str(why) for why in OutlierReason],
    "phase": ["prefill", "decode"],
}
REASONS = {
    metrics.FAILURES: [str(reason) for reason in metrics.REASONS_FROM_ZERO],
    metrics.NATIVE["finished"]: ["stop", "length", "abort", "error", "repetition"],
    metrics.NATIVE["waiting_by_reason"]: ["capacity", "deferred"],
    metrics.NATIVE["shed"]: ["max_num_queued_reqs", "max_num_queued_tokens"],
    metrics.DISCARDED: ["stall", "local_error"],
}
AT_ZERO = (
    metrics.FAILURES,
    metrics.DISCARDED,
    metrics.SKIPPED,
    metrics.SWITCHED_OFF,
    metrics.NATIVE["waiting"],
)
AT_ZERO += (metrics.BUDGET_UNMEASURED, metrics.HEADROOM_LOW, metrics.WORKER_PRESSURE, metrics.PEER_OUTLIER)
AT_ZERO += (metrics.STAYING_UNREADY, metrics.UNPROBED, metrics.REAL_TRAFFIC_SLOW)
ALSO_FOR_ANSWERS = (metrics.BUDGET_BREACHED, metrics.BUDGET_EXCESS, metrics.WORKER_BUDGET_BREACHED)
ALSO_FOR_ANSWERS += (metrics.ALLOWED_MISSES, metrics.WINDOW_CHECKS, metrics.WINDOW_MISSES)
SCRAPE_SECONDS = 15
HISTORY_SECONDS, FAULT_SECONDS = 1800, 300
RECENT_SECONDS = 300
READ_FAR_BACK = (metrics.REQUESTS, metrics.BUDGET_CHECKS, metrics.BUDGET_MISSES, metrics.INTER_TOKEN)
READ_FAR_BACK += (metrics.WORKER_STATE, metrics.DISCARDED, metrics.BUDGET_NEAR_MISSES)
READ_FAR_BACK += (metrics.WORKER_DOWN, metrics.WORKER_BUDGET_BREACHED)
"""The workers' series that rules read beyond the recent past. Older pages hold only these."""
HISTORY_PAGE_BYTES = 20_000_000
SETTLING_SECONDS, MEASURED_SECONDS = 30, 120


class Page:
    def __init__(self, workers: int, fault: str):
        self.workers = [f"vllm-voice-7d9f8c6b5-{index:05}" for index in range(workers)]
        self.fault = fault
        self.started = time.time() - HISTORY_SECONDS
        self.replayed_until = self.started
        self.is_live = False

    @property
    def has_caught_up(self) -> bool:
        return self.replayed_until > time.time() - SCRAPE_SECONDS

    def send(self, write: Callable[[bytes], object]) -> None:
        """A page of history counts only once it is sent whole, so a scrape that times out leaves no gap."""
        if self.is_live:
            write(self._render(time.time(), "\n"))
            return
        at, sent = self.replayed_until, 0
        while sent < HISTORY_PAGE_BYTES and at + SCRAPE_SECONDS < time.time():
            at += SCRAPE_SECONDS
            write(body := self._render(at, f" {round(at * 1000)}\n"))
            sent += len(body)
        self.replayed_until = at

    def _render(self, now: float, line_end: str) -> bytes:
        elapsed = now - self.started
        well = elapsed if self.fault == "none" else min(elapsed, HISTORY_SECONDS - FAULT_SECONDS)
        pool, worker = [], []
        for family in FAMILIES:
            if elapsed > HISTORY_SECONDS - RECENT_SECONDS or family in READ_FAR_BACK:
                lines = self._lines(family, 0.99 * well, elapsed - 0.99 * well)
                is_for_each = "worker" in family.labels and family is not metrics.WORST_WORKERS
                (worker if is_for_each else pool).extend(lines)
        if elapsed <= HISTORY_SECONDS - RECENT_SECONDS:
            worker = [line for line in worker if "_bucket{" not in line]
        common, template = ("".join(lines).replace("\n", line_end).encode() for lines in (pool, worker))
        return b"".join([common, *(template.replace(b"WORKER", name.encode()) for name in self.workers)])

    def _lines(self, family: Family, passing: float, missing: float):
        """`passing` and `missing` are the seconds for which probes have done each."""
        choices = {**LABEL_VALUES, "worker": ["WORKER"], "reason": REASONS.get(family, [])}
        if family in ALSO_FOR_ANSWERS:
            choices["budget"] = [*choices["budget"], VALID_ANSWERS]
        if family is metrics.WORST_WORKERS:
            choices["worker"] = self.workers[:3]
        for values in itertools.product(*(choices.get(label, ["1"]) for label in family.labels)):
            labels = dict(zip(family.labels, values, strict=True))
            text = ",".join(f'{name}="{value}"' for name, value in labels.items())
            interval = INTERVALS.get(labels.get("probe"), 0.1)
            misses = missing // interval
            count = passing // interval + misses
            if family.kind is Kind.HISTOGRAM:
                edges = sorted(NATIVE_EDGES) if "engine" in labels else metrics.LATENCY_GRID
                for rank, edge in enumerate([*edges, "+Inf"], 1):
                    comma = "," if text else ""
                    yield f'{family.bucket}{{{text}{comma}le="{edge}"}} {count * min(rank, 6) // 6}\n'
            if family.kind in (Kind.HISTOGRAM, Kind.SUMMARY):
                yield f"{family.sum}{{{text}}} {count * 0.012}\n{family.count}{{{text}}} {count}\n"
            else:
                yield f"{family.name}{{{text}}} {self._value(family, labels, count, misses)}\n"

    def _value(self, family: Family, labels: dict[str, str], count: float, misses: float) -> float:
        if family in AT_ZERO or labels.get("state", "ready") != "ready":
            return 0
        missed_as = "error" if self.fault == "hung" else "slow"
        is_latency = labels.get("budget") != VALID_ANSWERS
        is_breached = self.fault == "hung" or (self.fault == "slow" and is_latency)
        health = {"none": Health.GOOD, "slow": Health.SLOW, "hung": Health.FAILING}[self.fault]
        special = {
            metrics.BUDGET_BREACHED: int(is_breached),
            metrics.BUDGET_EXCESS: len(self.workers) if is_breached else -1,
            metrics.WORKER_BUDGET_BREACHED: int(self.fault == "slow" and is_latency),
            metrics.WORKER_DOWN: int(self.fault == "hung"),
            metrics.WORKER_HEALTH: int(labels.get("health") == health),
            metrics.ALLOWED_MISSES: 0.05,
            metrics.SERVING: len(self.workers),
            metrics.REQUESTS: {"good": count - misses, missed_as: misses}.get(labels.get("outcome"), 0),
            metrics.BUDGET_MISSES: misses,
            metrics.BUDGET_NEAR_MISSES: 0,
            metrics.OBJECTIVE: 0.95,
            metrics.BUDGET: 0.25,
            metrics.INTERVAL: INTERVALS.get(labels.get("probe")),
            metrics.WORKERS: len(self.workers),
            metrics.NATIVE["kv_usage"]: 0.5,
            metrics.NATIVE_PROBE_SHARE: 0.05,
        }
        return special.get(family, count if family.kind is Kind.COUNTER else 1)


def serve(page: Page) -> HTTPServer:
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(200)
            self.send_header("Content-Type", "text/plain; version=0.0.4")
            self.end_headers()
            with suppress(ConnectionError):
                page.send(self.wfile.write)

        def log_message(self, *_: object) -> None:
            pass

    server = HTTPServer((LOOPBACK, 0), Handler)
    Thread(target=server.serve_forever, daemon=True).start()
    return server


def evaluations(prometheus: Prometheus) -> dict[tuple[str, int], list[dict]]:
    """Each group's state after every evaluation in the measured time, by its name and interval."""
    seen: dict = defaultdict(dict)
    deadline = time.monotonic() + MEASURED_SECONDS
    while time.monotonic() < deadline:
        time.sleep(SCRAPE_SECONDS)
        for group in prometheus.api("rules")["groups"]:
            if broken := [rule for rule in group["rules"] if rule["health"] == "err"]:
                raise SystemExit(f"a rule failed: {broken[0]}")
            if group["evaluationTime"]:
                seen[group["name"], group["interval"]][group["lastEvaluation"]] = group
    return {key: list(runs.values()) for key, runs in seen.items()}


def cpu_seconds(prometheus: Prometheus) -> float:
    page = httpx.get(f"{prometheus.url}/metrics", timeout=30, trust_env=False).text
    return float(re.search(r"^process_cpu_seconds_total (.+)", page, re.MULTILINE)[1])


def report(prometheus: Prometheus, verbose: bool) -> None:
    began, cpu = time.monotonic(), cpu_seconds(prometheus)
    groups = evaluations(prometheus)
    cores = (cpu_seconds(prometheus) - cpu) / (time.monotonic() - began)
    series, alerts = prometheus.query("scrape_samples_scraped")[0].value, len(prometheus.query("ALERTS"))
    print(f"{series:,.0f} series scraped, {alerts} alerts pending or firing")
    busy = 0.0
    for (name, interval), runs in groups.items():
        seconds = [run["evaluationTime"] for run in runs]
        median = statistics.median(seconds)
        busy += median / interval
        print(f"  {name:28} every {interval:2} s: median {median:.2f} s, longest {max(seconds):.2f} s")
        for rule in runs[-1]["rules"] if verbose else ():
            if rule["evaluationTime"] > 0.05:
                print(f"      {rule['evaluationTime']:.2f} s {rule['name']} {rule.get('labels', '')}")
    print(f"  all groups together take {busy:.1%} of their intervals (target: under 20%)")
    print(f"  Prometheus as a whole, its scrapes included, used {cores:.1%} of a core")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workers", type=int, default=500)
    parser.add_argument("--fault", choices=["none", "slow", "hung"], default="none", help="of every worker")
    parser.add_argument("--prometheus", choices=VERSIONS, default="3")
    parser.add_argument("--verbose", action="store_true", help="also list the slowest rules")
    options = parser.parse_args()

    page = Page(options.workers, options.fault)
    targets = [f"{LOOPBACK}:{serve(page).server_port}"]
    with Prometheus(options.prometheus, targets, scrape_interval="3s") as prometheus:
        wait_until(lambda: page.has_caught_up, 900, "the history")
        page.is_live = True
        prometheus.reload(RULE_FILES, f"{SCRAPE_SECONDS}s")
        time.sleep(SETTLING_SECONDS)
        report(prometheus, options.verbose)


if __name__ == "__main__":
    main()
