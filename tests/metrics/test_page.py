from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Summary, generate_latest

from vllm_probe.metrics import catalogue
from vllm_probe.metrics.buckets import Buckets
from vllm_probe.metrics.page import Page, labels
from vllm_probe.metrics.reference import reference_page

SECONDS = st.floats(0, 30) | st.sampled_from(catalogue.LATENCY_GRID)


def lines(text):
    """With each value as a number, since 1 and 1.0 are the same sample."""
    kept = [line for line in text.decode().split("\n")[:-1] if "_created" not in line.split("{")[0]]
    return [
        line if line[0] == "#" else (line.rpartition(" ")[0], float(line.rpartition(" ")[2])) for line in kept
    ]


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.text(st.sampled_from('a\\"\n{},=%s é\u2028'), min_size=1), st.lists(SECONDS), st.floats(0, 1e18))
def test_the_text_is_what_prometheus_client_writes(name, samples, number):
    registry, page, buckets = CollectorRegistry(), Page(), Buckets(catalogue.LATENCY_GRID)

    def reference(kind, family, **options):
        # The library sorts labels, so ours must come before `le` for the texts to be comparable.
        return kind(family.name, family.help, ["host"], registry=registry, **options).labels(name)

    reference(Counter, catalogue.REQUESTS).inc(number)
    histogram = reference(Histogram, catalogue.FIRST_CONTENT, buckets=catalogue.LATENCY_GRID)
    summary = reference(Summary, catalogue.DURATION)
    reference(Gauge, catalogue.GOODPUT_RATIO).set(number)
    total = 0.0
    for sample in samples:
        histogram.observe(sample)
        summary.observe(sample)
        total += sample

    buckets.observe(samples)
    page.add(catalogue.GOODPUT_RATIO, labels(host=name), number)
    page.add(catalogue.REQUESTS, labels(host=name), number)
    page.add_summary(catalogue.DURATION, labels(host=name), len(samples), total)
    buckets.write(page, catalogue.FIRST_CONTENT, labels(host=name))
    assert lines(b"".join(page.drain())) == lines(generate_latest(registry))


def test_a_family_that_is_written_in_several_pieces_keeps_each_value_with_its_labels():
    registry, page, family = CollectorRegistry(), Page(), catalogue.FIRST_CONTENT
    reference = Histogram(
        family.name, family.help, ["host"], registry=registry, buckets=catalogue.LATENCY_GRID
    )
    for number in range(1000):
        reference.labels(f"{number}%").observe(number / 100)
        (buckets := Buckets(catalogue.LATENCY_GRID)).observe([number / 100])
        buckets.write(page, family, labels(host=f"{number}%"))
    pieces = list(page.drain())
    assert len(pieces) > 3
    assert lines(b"".join(pieces)) == lines(generate_latest(registry))


def test_the_reference_page_is_current():
    assert (Path(__file__).parents[2] / "docs/metrics.md").read_text() == reference_page(), (
        "run `make generated`"
    )
