"""Republishes a scrape under our names and labels."""

from vllm_probe.metrics import catalogue
from vllm_probe.metrics.family import Kind
from vllm_probe.metrics.page import Page, labels
from vllm_probe.native.scraper import Scrape
from vllm_probe.native.snapshot import Engine, Histogram


def write_scrape(page: Page, worker_labels: str, scrape: Scrape) -> None:
    page.add(catalogue.NATIVE_UP, worker_labels, int(scrape.snapshot is not None))
    page.add(catalogue.NATIVE_SCRAPE_DURATION, worker_labels, scrape.seconds)
    if scrape.snapshot is not None:
        page.add(catalogue.NATIVE_START, worker_labels, scrape.snapshot.started_at)
        for name, engine in scrape.snapshot.engines.items():
            _write_engine(page, labels(worker_labels, engine=name), engine)


def _write_engine(page: Page, label_text: str, engine: Engine) -> None:
    for field, family in catalogue.NATIVE.items():
        value = getattr(engine, field)
        if isinstance(value, dict):
            page.add_counts(label_text, [((family, reason), count) for reason, count in value.items()])
        elif not isinstance(value, Histogram):
            page.add(family, label_text, value)
        elif family.kind is Kind.SUMMARY:
            page.add_summary(family, label_text, value.count, value.sum)
        else:
            page.add_histogram(family, label_text, value.edges, value.counts, value.sum)
