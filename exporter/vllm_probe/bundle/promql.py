"""Queries are written as PromQL, with metrics under their short names. `scoped` fits one to a config.

A series gets the prefix, and matchers for the selector and for Grafana's variables. A `by` or `on` list
that is empty, or has `pool` or `job`, gets the grouping labels: two clusters may have a pool of one name.
A star holds back what would be added:

    workers{pool=*}   no matcher for the variable `pool`
    workers{*}        no matchers. Only in a rule, joined on the grouping labels with a series that has them.
    sum by (*) (x)    no grouping labels, so one sum of everything

In a rule, `7W` is seven times `monitoring.window`. In a figure or a table's column, `by (...)` is filled
with the labels that its user asks for.
"""

import json
import re
from collections.abc import Callable, Iterable, Sequence

from vllm_probe.metrics.catalogue import FAMILIES
from vllm_probe.metrics.family import PREFIX
from vllm_probe.policy import WINDOW_SECONDS

SERIES = {name.removeprefix(PREFIX): family for family in FAMILIES for name in family.series_names}

_UNITS = (("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1))
_NOT_THE_EXPORTERS = re.compile(r"up|ALERTS|scrape_\w+|DCGM_\w+|\w+:\w+:\w+")
_TEXT = r'"(?:[^"\\]|\\.)*"'
_MATCHER = re.compile(rf'(?:{_TEXT}|[^,"])+')
_PART = re.compile(
    rf"""{_TEXT} | \$\w+ | \b(?:without|ignoring|group_left|group_right)\s*\([^)]*\)
    | \b(?P<clause>by|on)\s*\((?P<labels>[^)]*)\)
    | \b(?:and|or|unless|offset|bool|group_left|group_right)\b
    | \b(?P<windows>[\d.]+)W\b
    | \b(?P<metric>[A-Za-z][\w:]*+)(?!\s*(?:by|without)?\s*\()(?:\{{(?P<matchers>(?:{_TEXT}|[^}}"])*)\}})?""",
    re.VERBOSE,
)


def scoped(
    query: str,
    matchers: Callable[[str, list[str]], Sequence[str]],
    grouping: Sequence[str],
    window: float = WINDOW_SECONDS,
) -> str:
    """`matchers` gets a metric and its starred labels. In one pass, so no config's text is read as PromQL."""

    def fitted(part: re.Match[str]) -> str:
        if part["windows"]:
            return duration(float(part["windows"]) * window)
        if part["clause"]:
            labels = re.findall(r"\w+", part["labels"])
            if "*" not in part["labels"] and (not labels or {"pool", "job"} & {*labels}):
                labels = [*grouping, *labels]
            return f"{part['clause']} ({', '.join(dict.fromkeys(labels))})"
        if not (metric := part["metric"]):
            return part[0]
        own = [one.strip() for one in _MATCHER.findall(part["matchers"] or "")]
        starred = [one.removesuffix("=*") for one in own if one.endswith("=*")]
        if unknown := {*starred} - {"pool", "probe", "worker", "instance"}:
            raise LookupError(f"`{unknown.pop()}` is no variable of the dashboards")
        added = () if "*" in own else matchers(metric, starred)
        return select(full_name(metric), *added, *(one for one in own if not one.endswith("*")))

    return _PART.sub(fitted, query)


def full_name(metric: str) -> str:
    if metric not in SERIES and not _NOT_THE_EXPORTERS.fullmatch(metric):
        raise LookupError(f"the catalogue has no series `{metric}`")
    return PREFIX + metric if metric in SERIES else metric


def equals(label: str, value: str) -> str:
    return f"{label}={json.dumps(value, ensure_ascii=False)}"


def one_of(label: str, values: Iterable[str]) -> str:
    """For values that hold no character special to a regular expression."""
    return f'{label}=~"{"|".join(values)}"'


def select(name: str, *matchers: str) -> str:
    return f"{name}{{{', '.join(matchers)}}}" if matchers else name


def with_label(query: str, label: str, value: str) -> str:
    return f'label_replace({query}, "{label}", "{value}", "", "")'


def copied(query: str, target: str, source: str, pattern: str = "(.+)") -> str:
    """Sets the label `target` to what the pattern captures of `source`, wherever it fits."""
    return f'label_replace({query}, "{target}", "$1", "{source}", "{pattern}")'


def duration(seconds: float) -> str:
    left, parts = round(seconds * 1000), []
    for unit, size in _UNITS:
        count, left = divmod(left, size)
        if count:
            parts.append(f"{count}{unit}")
    return "".join(parts) or "0s"
