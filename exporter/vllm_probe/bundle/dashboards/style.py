"""Colours, units and looks. Green, yellow, orange and red mean a verdict, and nothing else."""

from collections.abc import Mapping, Sequence
from typing import Any

from grafana_foundation_sdk.builders import dashboard as builders
from grafana_foundation_sdk.models import dashboard as models

GOOD, WATCH, WARN, BAD, PLAIN = "green", "yellow", "orange", "red", "text"
NEUTRALS = BLUE, PURPLE, TEAL, PINK, GREY = "blue", "purple", "#3fb8c4", "#d98cc4", "#8e94a3"

PERCENT, TIMES = "percentunit", "suffix:x"
# Counts that Grafana has no unit for. They are drawn as plain numbers, on an axis with this label.
COUNTS = TOKENS, TOKEN_RATE, REQUEST_RATE = "tokens", "tokens a second", "requests a second"
BLANK = "-"
"""For one missing value. Grafana would otherwise show a panel's whole no-data sentence in its place."""

Look = dict[str, object]
"""Grafana's field options."""
Texts = Mapping[Any, tuple[str, str]]
"""For a value, the text and colour that stand for it."""


def fixed(colour: str) -> Look:
    return {"color": {"mode": "fixed", "fixedColor": colour}}


THIN: Look = {"custom.lineWidth": 1}
THICK: Look = {"custom.lineWidth": 3}
DASHED: Look = {"custom.lineStyle": {"fill": "dash", "dash": [8, 6]}}
FILLED: Look = {"custom.fillOpacity": 15}
RIGHT: Look = {"custom.axisPlacement": "right"}
LIMIT = DASHED | fixed(BAD) | THIN | {"custom.showPoints": "never"}


def thresholds(steps: Sequence[tuple[float, str]] = (), base: str = PLAIN) -> builders.ThresholdsConfig:
    """From each value upwards, a colour. Below the first, and without a value, it is `base`."""
    levels = [models.Threshold(None, base), *(models.Threshold(value, colour) for value, colour in steps)]
    return builders.ThresholdsConfig().mode(models.ThresholdsMode.ABSOLUTE).steps(levels)


def mappings(texts: Texts) -> list[models.ValueMapping]:
    return [
        models.ValueMap({str(value): models.ValueMappingResult(text=text, color=colour, index=index)})
        for index, (value, (text, colour)) in enumerate(texts.items())
    ]


def properties(look: Look) -> list[models.DynamicConfigValue]:
    return [models.DynamicConfigValue(name, value) for name, value in look.items()]
