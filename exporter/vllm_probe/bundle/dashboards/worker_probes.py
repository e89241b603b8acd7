"""The Worker dashboard's graphs of what the probes measured."""

from vllm_probe.bundle.dashboards.common import FIRST_OUTPUT, FIRST_P95, NO_AUDIO, NO_BUCKETS, RECENT
from vllm_probe.bundle.dashboards.panels import Panel, Series, distribution, graph, timeline
from vllm_probe.bundle.dashboards.states import READY
from vllm_probe.bundle.dashboards.style import (
    BLUE,
    DASHED,
    GREY,
    LIMIT,
    PINK,
    PLAIN,
    PURPLE,
    TEAL,
    THIN,
    WARN,
)
from vllm_probe.bundle.figures import mean

_NO_PAIR = "No data: needs the probe cold-prefix beside long-history, and five runs of each"


def _strictest(budgets: str, legend: str = "budget of {{probe}}") -> Series:
    """For each probe, the lowest budget in any pool of the chosen workers."""
    return Series(f"min by (probe) ({budgets} and on (pool) {READY})", legend, look=LIMIT)


TIMINGS = graph(
    "Timings: $probe",
    "First content's p95, the highest of any chosen worker, should stay under the dashed budget; the "
    "other lines are recent means. The scale is logarithmic. First content well after the first token "
    "means that the model reasons first, or a parser holds tokens back. An audio probe's first content "
    "is its first audio.",
    "s",
    Series(FIRST_P95.by("probe"), "first content p95", BLUE),
    _strictest(f"budget_seconds{FIRST_OUTPUT}", "its budget"),
    Series(mean("first_content_seconds").by("probe", RECENT), "first content", GREY, THIN),
    Series(mean("first_phrase_seconds").by("probe", RECENT), "first phrase", TEAL, DASHED | THIN),
    Series(mean("first_token_seconds").by("probe", RECENT), "first token", PLAIN, DASHED | THIN),
    Series(mean("max_gap_seconds").by("probe", RECENT), "longest gap", PINK, THIN),
    Series(mean("tool_call_seconds").by("probe", RECENT), "tool call", TEAL, THIN),
    Series(mean("duration_seconds").by("probe", RECENT), "whole answer", PURPLE, THIN),
    logarithmic=True,
)


def heatmap(title: str, *metrics: str) -> Panel:
    return distribution(
        f"{title}: $probe",
        "How many samples fell in each range of time. One band that moves up is a slower engine; a second "
        "band above the first is something that hits only some requests. Audio, failed and buffered "
        "streams give no samples between tokens.",
        " or ".join(f"sum by (le) (increase({metric}_bucket[$__interval]))" for metric in metrics),
        empty=NO_BUCKETS,
    )


# The means below cover five minutes, since these probes are too rare for a shorter window.
PREFIX_CACHE = timeline(
    "Does the prefix cache work?",
    "Inert means that a repeated prompt gains nothing over a unique one: caching is off, the prompt "
    "is evicted between probes, or a gateway spreads or rewrites requests.",
    Series("max by (probe) (prefix_cache_inert)", "{{probe}}"),
    texts={0: ("works", BLUE), 1: ("inert", WARN)},
    empty=_NO_PAIR,
)
PREFIX_SAVING = graph(
    "First content by prefix, and the cache's saving",
    "Five-minute means. A reusable prefix should be a hit, and a unique one a miss; it reads unknown "
    "unless vLLM runs with `--enable-prompt-tokens-details`. The saving is a median.",
    "s",
    Series(
        mean("first_content_by_cache_seconds").by("probe, prefix, cached"),
        "{{probe}} {{prefix}} ({{cached}})",
    ),
    Series("min by (probe) (prefix_cache_saving_seconds)", "{{probe}} saving", PLAIN, DASHED),
    colours={"reusable": BLUE, "unique": PURPLE},
    empty=_NO_PAIR,
)
CONNECTIONS = graph(
    "Opening a connection (means)",
    "What a caller without a connection pool pays before its request is sent, over five minutes.",
    "s",
    Series(mean("connection_seconds").by("probe, phase"), "{{probe}} {{phase}}"),
    colours={"dns": TEAL, "connect": BLUE, "tls": PURPLE},
    empty="No data: needs the probe fresh-connection, or another with fresh connections",
)


def _audio(title: str, description: str, unit: str, metric: str, *more: Series) -> Panel:
    lines, parts = (Series(mean(metric).by("probe"), "{{probe}}"), *more), {"model": PURPLE, "decoder": TEAL}
    description += " Each point covers five minutes."
    return graph(f"{title} (mean)", description, unit, *lines, by_probe=True, colours=parts, empty=NO_AUDIO)


AUDIO = [
    _audio(
        "First audio",
        "Where the config names the vLLM backbone behind a wrapper, the model's part is estimated from "
        "the backbone's means, and the decoder's part is the rest.",
        "s",
        "first_audio_seconds",
        Series(mean("first_audio_split_seconds").by("probe, part"), "{{probe}} {{part}}", look=THIN),
    ),
    _audio(
        "Real-time factor",
        "Generation time over the audio's length. Above 1 is slower than speech.",
        "none",
        "real_time_factor",
        _strictest('budget_ratio{budget="real_time_factor"}'),
    ),
    _audio(
        "Underrun",
        "How long a player that starts at the first sample has nothing to play, and so stutters.",
        "s",
        "underrun_seconds",
        _strictest('budget_seconds{budget="underrun"}'),
    ),
    _audio(
        "Audio length",
        "A step means another voice or sample rate, or cut speech.",
        "s",
        "audio_length_seconds",
    ),
]
