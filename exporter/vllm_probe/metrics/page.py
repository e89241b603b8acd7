"""Prometheus's text format, written directly.

prometheus-client takes seconds and hundreds of megabytes over the 200,000 series of a large fleet.
A test holds this to the same output.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache
from itertools import islice

from prometheus_client.utils import floatToGoString

from vllm_probe.config.monitoring import Monitoring
from vllm_probe.metrics.catalogue import FAMILIES, LEAN_UNLESS_ZERO, NOT_LEAN, POOLED
from vllm_probe.metrics.family import Family, Kind

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_FORMATS_IN_A_PIECE = 250
_FORMATS = {family: f"{family.name}{{%s}} %r\n" for family in FAMILIES}
_COUNT_FORMATS = {one: f'{one.name}{{%s,{one.labels[-1]}="%s"}} %r\n' for one in FAMILIES if one.labels}

Count = tuple[tuple[Family, str], int]
"""A family and the value of its last label, which needs no escaping, and then how many."""


def labels(*outer: str, **values: str) -> str:
    """The inside of the braces: `outer` is earlier output of this function. Empty values are left out."""
    parts = list(outer)
    for name, value in values.items():
        if value:
            escaped = value.replace("\\", r"\\").replace("\n", r"\n").replace('"', r"\"")
            parts.append(f'{name}="{escaped}"')
    return ",".join(parts)


class Page:
    """It holds `%` formats and their arguments, which series share. The text would be far larger.

    Each `%` takes one argument, so a series without labels has a bare `%s` for its empty text.
    """

    is_lean = False

    def __init__(self) -> None:
        self._series: dict[Family, tuple[list[str], list[object]]] = {one: ([], []) for one in FAMILIES}

    def add(self, family: Family, label_text: str, value: float | None) -> None:
        """A value that is not known is left out."""
        if value is not None:
            formats, arguments = self._series[family]
            formats.append(_FORMATS[family] if label_text else f"{family.name}%s %r\n")
            arguments += label_text, value

    def add_verdict(self, family: Family, label_text: str, verdict: bool | None) -> None:
        self.add(family, label_text, None if verdict is None else int(verdict))

    def add_one_of(self, family: Family, label_text: str, values: Iterable[str], present: str | None) -> None:
        """A series for each of a closed set of values of the last label: 1 for the present one, or else 0."""
        self.add_counts(label_text, [((family, value), int(value == present)) for value in values])

    def add_counts(self, label_text: str, counts: Iterable[Count]) -> None:
        for (family, value), count in counts:
            formats, arguments = self._series[family]
            formats.append(_COUNT_FORMATS[family])
            arguments += label_text, value, count

    def add_summary(self, family: Family, label_text: str, count: float, total: float) -> None:
        formats, arguments = self._series[family]
        formats.append(_summary_format(family, bool(label_text)))
        arguments += label_text, count, label_text, total

    def add_histogram(
        self, family: Family, label_text: str, edges: tuple[float, ...], counts: Sequence[float], total: float
    ) -> None:
        """`edges` end with infinity, and `counts` are cumulative."""
        formats, arguments = self._series[family]
        formats.append(_buckets_format(family, edges, bool(label_text)))
        pairs: list[object] = [label_text] * (2 * len(edges))
        pairs[1::2] = counts
        arguments += pairs
        self.add_summary(family, label_text, counts[-1], total)

    def drain(self) -> Iterator[bytes]:
        """The page in pieces, letting go of each family once it is handed over."""
        for family in FAMILIES:
            formats, arguments = self._series.pop(family)
            if formats:
                header = f"# HELP {family.name} {family.help}\n# TYPE {family.name} {self._kind(family)}\n"
                yield header.encode()
            unused = iter(arguments)
            for start in range(0, len(formats), _FORMATS_IN_A_PIECE):
                piece = "".join(formats[start : start + _FORMATS_IN_A_PIECE])
                yield (piece % tuple(islice(unused, piece.count("%")))).encode(errors="replace")

    def _kind(self, family: Family) -> Kind:
        return family.kind


class LeanPage(Page):
    """With a third of the series for each worker."""

    is_lean = True

    def add(self, family: Family, label_text: str, value: float | None) -> None:
        if family not in NOT_LEAN and (value or family not in LEAN_UNLESS_ZERO):
            super().add(family, label_text, value)

    def add_counts(self, label_text: str, counts: Iterable[Count]) -> None:
        super().add_counts(label_text, [one for one in counts if one[1] or one[0][0] not in LEAN_UNLESS_ZERO])

    def add_histogram(
        self, family: Family, label_text: str, edges: tuple[float, ...], counts: Sequence[float], total: float
    ) -> None:
        if family in POOLED:
            self.add_summary(family, label_text, counts[-1], total)
        else:
            super().add_histogram(family, label_text, edges, counts, total)

    def _kind(self, family: Family) -> Kind:
        return Kind.SUMMARY if family in POOLED else family.kind


def new_page(monitoring: Monitoring) -> Page:
    return LeanPage() if monitoring.series == "lean" else Page()


@cache
def _summary_format(family: Family, has_labels: bool) -> str:
    braced = "{%s}" if has_labels else "%s"
    return f"{family.count}{braced} %r\n{family.sum}{braced} %r\n"


@lru_cache(maxsize=256)
def _buckets_format(family: Family, edges: tuple[float, ...], has_labels: bool) -> str:
    start = f"{family.bucket}{{%s{',' if has_labels else ''}"
    return "".join(f'{start}le="{floatToGoString(edge)}"}} %r\n' for edge in edges)  # type: ignore[no-untyped-call]
