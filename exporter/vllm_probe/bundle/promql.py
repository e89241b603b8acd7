"""Queries are written as PromQL, with metrics under their short names. `scoped` fits one to a config.

workers{state="ready"}    gets the prefix, and the matchers of the selector and of Grafana's variables
workers{pool=*}           of every pool, whichever is chosen in Grafana
workers{*}                gets no matchers: it is joined with a series that has them, and stays short
by (pool), on (job), ()   get the grouping labels, as two clusters may each have a pool of one name
on (*)                    gets none
[7W]                      seven times `monitoring.window`
"""

import json
import re
from collections.abc import Callable, Iterable, Sequence

from vllm_probe.metrics.catalogue import FAMILIES
from vllm_probe.metrics.family import PREFIX

SERIES = {name.removeprefix(PREFIX): family for family in FAMILIES for name in family.series_names}

_UNITS = (("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1))
_NOT_THE_EXPORTERS = re.compile(r"up|ALERTS|scrape_\w+|DCGM_\w+|\w+:\w+:\w+")
_TEXT = r'"(?:[^"\\]|\\.)*"'
_PART = re.compile(
    rf"""{_TEXT} | \$\w+ | \b(?:without|ignoring|group_left)\ \([^)]*\)
    | \b(?P<clause>by|on)\ \((?P<labels>[^)]*)\)
    | \b(?:and|or|unless|offset|bool|group_left|group_right)\b
    | \b(?P<windows>[\d.]+)W\b
    | \b(?P<metric>[A-Za-z][\w:]*+)(?!\(|\ by\ |\ without\ )(?:\{{(?P<matchers>(?:{_TEXT}|[^}}"])*)\}})?""",
    re.VERBOSE,
)


def scoped(
    query: str, matchers: Callable[[str, list[str]], Sequence[str]], grouping: Sequence[str], window: float
) -> str:
    """`matchers` gets a metric and its starred labels. In one pass, so no config's text is read as PromQL."""

    def fitted(part: re.Match[str]) -> str:
        if part["windows"]:
            return duration(float(part["windows"]) * window)
        if part["clause"]:
            labels = re.findall(r"\w+", part["labels"])
            is_grouped = "*" not in part["labels"] and (not labels or {"pool", "job"} & {*labels})
            return (
                f"{part['clause']} ({', '.join(dict.fromkeys((*(grouping if is_grouped else ()), *labels)))})"
            )
        if not (metric := part["metric"]):
            return part[0]
        own = part["matchers"].split(", ") if part["matchers"] else []
        starred = [one.removesuffix("=*") for one in own if one.endswith("*")]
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
