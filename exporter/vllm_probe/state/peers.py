"""Which pod streams more slowly than its peers or than it used to, and how it is set up differently."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from math import sqrt
from typing import NamedTuple

from msgspec.structs import replace

from vllm_probe.metrics.catalogue import SETTINGS
from vllm_probe.native.settings import CONFIG_HASH, Settings
from vllm_probe.policy import OUTLIER_GAPS, OUTLIER_PROBES, OUTLIER_TAIL, OutlierReason, Yardstick
from vllm_probe.quantiles import nearest_rank_of_runs
from vllm_probe.state.history import InterToken, ProbeHistory
from vllm_probe.state.pace import Pace, Past, latest_rows
from vllm_probe.state.slowness import is_slow_worker, slower_than_before, stands_out, why_slower
from vllm_probe.state.work import Work
from vllm_probe.untracked import Untracked


class Stream(Untracked, frozen=True):
    """What one probe has seen of one worker."""

    figures: InterToken
    """Over the probe's whole window."""
    pace: Pace
    past: Past
    history: ProbeHistory

    @property
    def has_enough(self) -> bool:
        return self.figures.gaps >= OUTLIER_GAPS and self.figures.probes >= OUTLIER_PROBES


class Outlier(NamedTuple):
    why: OutlierReason
    against: Yardstick
    ratio: float
    usual: Pace
    """The yardstick's."""


class Peer(Untracked, frozen=True):
    """One worker's figures on one probe, beside those of the others."""

    stream: Stream
    ratio: float | None = None
    """Its time between tokens over its peers' median. None unless it and another have enough samples."""
    outlier: Outlier | None = None


class Difference(NamedTuple):
    setting: str
    value: str
    peers: str


class _Others(Untracked, frozen=True):
    """The medians of one worker's peers."""

    pace: Pace
    typical: float
    typical_at_most: float
    p95: float
    longest: float


def compare(streams: Mapping[str, Stream], factor: float, since: float) -> dict[str, Peer]:
    """By worker. A wait for a chunk is not comparable with a wait for a token, so the rarer is left out.

    The latest stretch began at `since`.
    """
    bases = Counter(one.figures.basis for one in streams.values())
    basis = max(bases, key=bases.__getitem__, default=None)
    alike = {worker: one for worker, one in streams.items() if one.figures.basis is basis}
    judged = {worker: one for worker, one in alike.items() if one.has_enough}
    others = _others(judged)
    return {
        worker: _judge(one, others.get(worker), factor, since) if worker in judged else Peer(one)
        for worker, one in alike.items()
    }


def by_probe(compared: Mapping[str, Mapping[str, Peer]], worker: str) -> dict[str, Peer]:
    return {probe: found[worker] for probe, found in compared.items() if worker in found}


def deciding_probe(own: Mapping[str, Peer]) -> str | None:
    """Of one worker's comparisons, by probe: the one that says most against it, or else the first made."""

    def rank(probe: str) -> tuple[bool, bool, bool]:
        outlier = own[probe].outlier
        return not outlier, not outlier or outlier.why is not OutlierReason.SLOW_WORKER, not own[probe].ratio

    return min((probe for probe, peer in own.items() if peer.stream.has_enough), key=rank, default=None)


def differences(settings: Mapping[str, Settings]) -> dict[str, list[Difference]]:
    """By worker: its settings for which most of the other workers that tell theirs have another value."""
    values: dict[str, Counter[str]] = defaultdict(Counter)
    for told in settings.values():
        for name, value in told.items():
            values[name][value] += 1
    found = {
        worker: [
            Difference(name, value, usual)
            for name, value in told.items()
            for usual, count in values[name].items()
            if usual != value and count * 2 > values[name].total() - 1
        ]
        for worker, told in settings.items()
    }
    return {
        worker: [one for one in odd if one.setting != CONFIG_HASH] or odd for worker, odd in found.items()
    }


def untold(settings: Settings) -> list[str]:
    """A worker may differ from its peers in these without anybody knowing."""
    return [name for name in SETTINGS if name not in settings]


def _judge(own: Stream, others: _Others | None, factor: float, since: float) -> Peer:
    ratio = outlier = None
    if others:
        outlier = _among_peers(own, others, factor, since)
        ratio = outlier.ratio if outlier else round(own.pace.typical / others.pace.typical, 3)
    is_settled = outlier and outlier.why is OutlierReason.SLOW_WORKER
    if not is_settled and (before := slower_than_before(own.pace, own.past.paces, factor)):
        slowdown = round(own.pace.typical / before.typical, 3)
        outlier = Outlier(OutlierReason.SLOW_WORKER, Yardstick.PAST, slowdown, before)
    return Peer(own, ratio, outlier)


def _among_peers(own: Stream, others: _Others, factor: float, since: float) -> Outlier | None:
    """Load comes and goes by chance, so only a slow worker is named before the whole window agrees."""
    pace, usual = own.pace, others.pace
    ratio = pace.typical / usual.typical
    figures = own.figures
    if is_slow_worker(pace, usual, factor) or (
        stands_out(figures.typical, others.typical, factor)
        and figures.typical_between[0] > others.typical_at_most
        and ratio > sqrt(factor)
    ):
        return Outlier(why_slower(pace, usual, factor, ratio), Yardstick.PEERS, round(ratio, 3), usual)
    # If one gap in twenty is long on every pod, chance decides on which side of them a p95 falls.
    if (
        not stands_out(figures.p95, others.p95, factor * OUTLIER_TAIL)
        or figures.p95 <= others.longest * factor
    ):
        return None
    tail = nearest_rank_of_runs([row.gaps for row in latest_rows(own.history, since)], 0.95)
    if not stands_out(tail, others.p95, factor * OUTLIER_TAIL):
        return None
    # Stutters are no sign of a slow GPU. They cost less time than their length suggests.
    is_busy = why_slower(pace, usual, factor, max(ratio, factor)) is OutlierReason.BUSY
    why = OutlierReason.BUSY if is_busy else OutlierReason.UNCLEAR
    return Outlier(why, Yardstick.PEERS, round(tail / others.p95, 3), usual)


def _others(streams: Mapping[str, Stream]) -> dict[str, _Others]:
    if len(streams) < 2:
        return {}
    figures = _medians_by_column(
        {
            worker: (
                one.pace.typical,
                one.pace.quick,
                one.figures.typical,
                one.figures.typical_between[1],
                one.figures.p95,
                one.figures.longest,
            )
            for worker, one in streams.items()
        }
    )
    works = {worker: work[:3] for worker, one in streams.items() if (work := one.pace.work)}
    # The work of a few says nothing of the pace of the rest.
    usual_works = _medians_by_column(works) if len(works) - 1 >= (len(streams) - 1) / 2 else {}
    found = {}
    for worker, (lately, quick, *of_the_window) in figures.items():
        rates = usual_works.get(worker)
        work = Work(rates[0], rates[1], rates[2]) if rates else None
        found[worker] = _Others(
            replace(streams[worker].pace, typical=lately, quick=quick, work=work), *of_the_window
        )
    return found


def _medians_by_column(rows: Mapping[str, tuple[float, ...]]) -> dict[str, tuple[float, ...]]:
    columns = [
        _medians_of_others(dict(zip(rows, column, strict=True)))
        for column in zip(*rows.values(), strict=True)
    ]
    return {worker: tuple(column[worker] for column in columns) for worker in rows}


def _medians_of_others(values: Mapping[str, float]) -> dict[str, float]:
    """Among two pods, the slow one must not be half of its own yardstick."""
    workers = sorted(values, key=values.__getitem__)
    middle = (len(workers) - 2) // 2, (len(workers) - 1) // 2
    return {
        worker: sum(values[workers[index + (index >= place)]] for index in middle) / 2
        for place, worker in enumerate(workers)
    }
