"""The declaration of one metric."""

from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

PREFIX = "vllm_probe_"


class Kind(StrEnum):
    COUNTER = "counter"
    GAUGE = "gauge"
    HISTOGRAM = "histogram"
    SUMMARY = "summary"
    """A sum and a count, without quantiles."""


@dataclass(frozen=True, eq=False)
class Family:
    short_name: str
    kind: Kind
    labels: tuple[str, ...]
    help: str

    @cached_property
    def name(self) -> str:
        return PREFIX + self.short_name

    @cached_property
    def bucket(self) -> str:
        return self._part("bucket", Kind.HISTOGRAM)

    @cached_property
    def sum(self) -> str:
        return self._part("sum", Kind.HISTOGRAM, Kind.SUMMARY)

    @cached_property
    def count(self) -> str:
        return self._part("count", Kind.HISTOGRAM, Kind.SUMMARY)

    @property
    def series_names(self) -> tuple[str, ...]:
        if self.kind is Kind.HISTOGRAM:
            return self.bucket, self.sum, self.count
        return (self.sum, self.count) if self.kind is Kind.SUMMARY else (self.name,)

    def _part(self, suffix: str, *kinds: Kind) -> str:
        if self.kind not in kinds:
            raise TypeError(f"{self.name} is a {self.kind}, and has no _{suffix} series")
        return f"{self.name}_{suffix}"
