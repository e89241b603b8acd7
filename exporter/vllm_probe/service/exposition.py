"""The exporter's state as a metrics page."""

import asyncio
import os
import platform
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import TypeVar

from vllm_probe import VERSION
from vllm_probe.exposition.pool import write_pool
from vllm_probe.exposition.worker import write_worker
from vllm_probe.logs import LOG
from vllm_probe.metrics import catalogue
from vllm_probe.metrics.page import Page, labels, new_page
from vllm_probe.metrics.process import write_process
from vllm_probe.service.exporter import Exporter
from vllm_probe.service.supervisor import Task
from vllm_probe.state.pool import PoolState

_SLICE_SECONDS = 0.05

T = TypeVar("T")


async def in_slices(items: Iterable[T]) -> AsyncIterator[T]:
    """Lets other tasks run now and then while the items are worked on."""
    slice_ends = time.monotonic() + _SLICE_SECONDS
    for item in items:
        yield item
        if time.monotonic() > slice_ends:
            await asyncio.sleep(0)
            slice_ends = time.monotonic() + _SLICE_SECONDS


async def metrics_page(exporter: Exporter) -> Page:
    page = new_page(exporter.config.monitoring)
    _write_exporter(page, exporter)
    async for pool, worker in in_slices(_parts(exporter)):
        if worker is None:
            write_pool(page, pool, exporter.shard.index, time.monotonic())
        elif worker in pool.workers:  # each in one go, so that its counters agree with each other
            write_worker(page, pool, pool.workers[worker], time.monotonic())
    return page


def _parts(exporter: Exporter) -> Iterator[tuple[PoolState, str | None]]:
    """Each pool with None, for its own series, and then with each worker's name."""
    for pool in list(exporter.pools.values()):
        for worker in (None, *pool.workers):
            yield pool, worker


def _write_exporter(page: Page, exporter: Exporter) -> None:
    page.add(catalogue.BUILD_INFO, labels(version=VERSION, python_version=platform.python_version()), 1)
    page.add(catalogue.VERDICTS_INFO, "", 1)
    page.add(catalogue.START, "", exporter.started_at)
    page.add(
        catalogue.SHARD_INFO, labels(shard=str(exporter.shard.index), shards=str(exporter.shard.count)), 1
    )
    page.add(catalogue.RELOAD_SUCCESSFUL, "", int(not exporter.reload_error))
    page.add(catalogue.RELOAD_TIMESTAMP, "", exporter.loaded_at)
    page.add(catalogue.TIMING_UP, "", int(exporter.timing.is_running))
    page.add(catalogue.TIMING_RESTARTS, "", exporter.supervisor.restarts[Task.TIMING])
    for task in Task:
        page.add(catalogue.TASK_RESTARTS, labels(task=task), exporter.supervisor.restarts[task])
    page.add(catalogue.BACKLOG, "", exporter.backlog.seconds(time.monotonic()))
    page.add(catalogue.SHED, "", exporter.backlog.shed_runs)
    page.add(catalogue.LOG_DROPPED, "", LOG.dropped)
    exporter.loop_lag.buckets.write(page, catalogue.LOOP_LAG, "")
    write_process(page, "main", os.getpid())
    if exporter.timing.pid:
        write_process(page, "timing", exporter.timing.pid)
